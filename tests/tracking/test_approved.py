import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import poisonguard
from poisonguard.audit import History
from poisonguard.data.containers import to_pandas
from poisonguard.data.dataset import Dataset
from poisonguard.errors import InputError
from poisonguard.tracking.review.approved import approved_history
from tests.tracking.cases import TYPOS, cleaning, holding, logged, positions, table

pytestmark = pytest.mark.usefixtures("store")

CLEAN = np.delete(np.arange(200), TYPOS)


def grown():
    """The table, a hundred new rows with one typo, and all of it in reverse order."""
    (X, y), (new_X, new_y) = table(), table(100, seed=1, typos=[10])
    return pd.concat([X, new_X])[::-1], pd.concat([y, new_y])[::-1]


NEW = sorted(299 - row for row in [*TYPOS, *range(200, 300)])


def test_retraining_trusts_the_approved_rows_and_reports_the_new_ones():
    poisonguard.register_model(logged(cleaning()), "homes", alias="live")
    guard = cleaning(approved_model="models:/homes@live")
    logged(guard, *grown())
    assert guard.report_.new_rows.tolist() == NEW and guard.report_.n_trusted == 196
    assert positions(guard.flagged_) == sorted(299 - row for row in [*TYPOS, 210])
    summary = poisonguard.log_audit(guard).summary
    assert (summary["approved_model"], summary["new_rows"]) == ("models:/homes@live", 104)


def test_an_approved_row_that_returns_much_heavier_counts_as_new():
    weights = np.ones(200)
    weights[[CLEAN[0], CLEAN[1]]] = 3, 1000
    guard = cleaning(approved_model=logged(cleaning())).fit(*table(), sample_weight=weights)
    assert guard.report_.new_rows.tolist() == sorted([*TYPOS, CLEAN[1]])


def as_text(X):
    return [
        f"size{round(size)} age{round(age)}" for size, age in zip(X["size"], X["age"], strict=True)
    ]


@pytest.mark.parametrize(
    "container",
    [
        lambda X: X.set_axis([10, 20, 30], axis=1),
        np.asarray,
        pl.from_pandas,
        lambda X: sparse.csc_array(X.to_numpy()),
        as_text,
    ],
)
def test_the_reference_comes_in_the_container_of_the_new_rows(container):
    (X, y), (new_X, new_y) = table(), table(50, seed=2, typos=[])
    model = make_pipeline(CountVectorizer(), Ridge()) if container is as_text else Ridge()
    uri = logged(cleaning(model), container(X), y)
    history = approved_history(uri, Dataset.of(container(new_X), new_y), False, History())
    reference, new = history.absent, history.new_rows
    expected = container(X)
    assert new.tolist() == list(range(50)) and reference.y.tolist() == y.tolist()
    assert type(reference.X) is type(expected)
    if sparse.issparse(expected):
        assert (expected != reference.X).nnz == 0
    else:
        pd.testing.assert_frame_equal(to_pandas(reference.X), to_pandas(expected))


def test_without_logged_values_the_reference_is_the_rows_that_are_still_there():
    uri = logged(cleaning(log_rows=False))
    guard = cleaning(approved_model=uri).fit(*grown())
    assert guard.report_.new_rows.tolist() == NEW and guard.report_.n_trusted == 196
    with pytest.raises(InputError, match="No row of this fit"):
        guard.fit(*table(seed=5))


def test_after_a_scaler_rows_are_matched_by_id():
    ids = np.arange(300)
    uri = logged(
        make_pipeline(StandardScaler(), cleaning()), *table(), poisonguard__row_ids=ids[:200]
    )
    model = make_pipeline(StandardScaler(), cleaning(approved_model=uri))
    with pytest.raises(InputError, match="row_ids"):
        model.fit(*grown())
    model.fit(*grown(), poisonguard__row_ids=ids[::-1])
    assert model[-1].report_.new_rows.tolist() == NEW


def test_a_reference_that_does_not_fit_is_refused():
    X, y = table()
    with pytest.raises(InputError, match=r"must pass the gate.*4 rows held"):
        cleaning(approved_model=logged(holding())).fit(X, y)
    with pytest.raises(InputError, match="other columns"):
        cleaning(approved_model=logged(cleaning())).fit(X.drop(columns="age"), y)
    with pytest.raises(InputError, match="There is no model"):
        cleaning(approved_model="models:/homes@live").fit(X, y)
