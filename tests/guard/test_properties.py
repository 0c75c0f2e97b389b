"""Properties that hold for any small table."""

import numpy as np
import pandas as pd
import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge

from poisonguard import Influence, PoisonGuard
from poisonguard.data.dataset import Dataset

quick = settings(max_examples=25, derandomize=True, deadline=None, database=None)


@st.composite
def tables(draw):
    """Rows with ties, repeats, heavy tails and a few wrong answers."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    rows, columns = draw(st.integers(4, 160)), draw(st.integers(1, 6))
    X = rng.standard_t(draw(st.sampled_from([2, 30])), (rows, columns))
    X = X.round(draw(st.sampled_from([0, 1, 8])))
    y = X @ rng.normal(size=columns) + rng.normal(0, draw(st.sampled_from([0, 0.3, 3])), rows)
    repeats = draw(st.integers(0, rows // 4))
    X[:repeats], y[:repeats] = X[0], y[0] + draw(st.sampled_from([0, 20]))
    return X, y


def task(y, classify):
    if not classify:
        return Ridge(), y
    return LogisticRegression(max_iter=2000), y.argsort().argsort() * 3 // len(y)


@quick
@given(tables(), st.booleans(), st.sampled_from(["auto", 0.0, 0.01]))
def test_findings_partition_the_rows(table, classify, threshold):
    X, y = table
    model, y = task(y, classify)
    guard = PoisonGuard(model, threshold=threshold, random_state=0).fit(X, y)
    rows = [row for finding in guard.report_.findings for row in finding.rows]
    assert sorted(rows) == np.flatnonzero(guard.flagged_ ^ guard.held_).tolist()
    assert guard.flagged_.mean() <= guard.max_removed
    cleaned = model.fit(X[~guard.flagged_], y[~guard.flagged_])
    np.testing.assert_allclose(guard.estimator_.coef_, cleaned.coef_, atol=1e-9)
    assert not classify or len(guard.classes_) == len(set(y))


@quick
@given(tables(), st.booleans(), st.integers(0, 99))
def test_the_same_seed_gives_the_same_findings_with_any_n_jobs(table, classify, seed):
    X, y = table
    model, y = task(y, classify)
    one, other = (PoisonGuard(model, n_jobs=n, random_state=seed).fit(X, y) for n in (1, 2))
    listed = [
        [(f.rows.tolist(), f.outcome, f.reason, f.shift) for f in guard.report_.findings]
        for guard in (one, other)
    ]
    assert listed[0] == listed[1]


@quick
@given(tables(), st.sampled_from([np.asarray, pd.DataFrame, pl.DataFrame, np.ndarray.tolist]))
def test_exact_scores_ignore_row_order_and_container(table, convert):
    X, y = table
    X = np.c_[X, np.arange(len(y)) % 3] if X.shape[0] == X.shape[1] else X
    order = np.random.default_rng(0).permutation(len(y))
    scores = Influence(Ridge().fit(X, y), X, y).scores()
    X, y = convert(X[order]), y[order]
    moved = Influence(Ridge().fit(X, y), X, y).scores()
    np.testing.assert_allclose(moved, scores[order], rtol=1e-5, atol=1e-9)


@quick
@given(tables(), st.integers(0, 3))
def test_hashes_follow_content_and_nothing_else(table, row):
    X, y = table
    data = Dataset.of(X, y)
    np.testing.assert_array_equal(
        Dataset.of(pd.DataFrame(X[::-1]), y[::-1]).hashes[::-1], data.hashes
    )
    for convert in (np.asarray, sparse.csr_matrix):
        before, changed = Dataset.of(convert(X), y), X.copy()
        changed[row, -1] += 1e-6
        after = Dataset.of(convert(changed), y)
        assert np.flatnonzero(after.hashes != before.hashes).tolist() == [row]
        assert after.digest() != before.digest()
