"""Gross faults are found at every share, and heavy tails are not taken for them."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from poisonguard.detection.decision import BAR
from poisonguard.detection.proposers.gross_values import gap_in, gross_values
from tests.detection.helpers import context_of
from tests.guard.helpers import guarded, table


@pytest.mark.parametrize("count", [1, 3, 11, 14, 44, 88])
def test_targets_in_the_wrong_unit(count):
    X, y = load_diabetes(return_X_y=True)
    y[:count] *= 100
    assert np.flatnonzero(guarded(Ridge(alpha=0.1), X, y).flagged_).tolist() == list(range(count))


@pytest.mark.parametrize("share", [0.003, 0.03, 0.2])
@pytest.mark.parametrize("fault", ["unit", "code"])
@pytest.mark.parametrize("task", ["binary", "regression"])
def test_features_in_the_wrong_unit_or_coded_as_missing(share, fault, task):
    X, y, _ = table(1000, task)
    X["a"] += 6
    bad = np.arange(1000) < share * 1000
    X.loc[bad, "a"] = X.loc[bad, "a"] * 1000 if fault == "unit" else -9999
    model = make_pipeline(
        StandardScaler(), Ridge() if task == "regression" else LogisticRegression()
    )
    guard = guarded(model, X, y)
    np.testing.assert_array_equal(guard.flagged_, bad)
    assert guard.report_.findings[0].columns == ("a",)


def test_amounts_a_thousand_times_too_small_are_held():
    X, y, _ = table(1000, "regression")
    y = (y + 20) / np.where(np.arange(1000) < 80, 1000, 1)
    assert np.flatnonzero(guarded(Ridge(), X, y).held_).tolist() == list(range(80))


def test_cents_among_amounts_that_span_orders_of_magnitude():
    """They overlap the honest tail, but end in two zeros."""
    rng = np.random.default_rng(0)
    amounts, bad = rng.lognormal(7, 1.5, 2000).round(), np.arange(2000) < 60
    X = pd.DataFrame({"amount": np.where(bad, 100, 1) * amounts, "age": rng.normal(size=2000)})
    guard = guarded(Ridge(), X, amounts / 1000 + X["age"] + rng.normal(size=2000))
    assert guard.flagged_[bad & (X["amount"] > amounts.max())].all()
    assert not guard.flagged_[~bad].any()


def test_amounts_rounded_to_three_digits_are_no_change_of_unit():
    rng = np.random.default_rng(0)
    amounts = np.array([float(f"{each:.3g}") for each in rng.lognormal(7, 2, 2000)]).round()
    assert not guarded(
        Ridge(), amounts[:, None], np.log1p(amounts) + rng.normal(size=2000)
    ).flagged_.any()


def test_every_column_of_a_wide_target_is_searched():
    X, _, _ = table(500)
    rng = np.random.default_rng(1)
    y = X.to_numpy() @ rng.normal(size=(8, 11)) + rng.normal(0, 0.3, (500, 11))
    y[:20, 3] += 300
    assert np.flatnonzero(guarded(Ridge(), X, y).flagged_).tolist() == list(range(20))


def test_one_far_kind_of_row_is_not_removed():
    """A city among rural districts: its density is gross, but it is one place."""
    X, y, _ = table(800, "regression")
    X["district"] = (np.arange(800) % 50).astype(str)
    city = X["district"] == "7"
    X["density"] = np.where(city, 9000, 100 + 20 * X["h"])
    X["district"] = X["district"].astype("category")
    model = HistGradientBoostingRegressor(max_iter=30)
    assert not guarded(model, X, y + 15 * city).flagged_.any()


@pytest.mark.parametrize("law", ["pareto", "lognormal", "cauchy", "ladder"])
@pytest.mark.parametrize("rows", [100, 5000])
def test_heavy_tails_rarely_show_a_gap(law, rows):
    rng = np.random.default_rng(0)
    draw = {
        "pareto": lambda: rng.pareto(1.0, rows),
        "lognormal": lambda: rng.lognormal(0, 2.5, rows),
        "cauchy": lambda: np.abs(rng.standard_cauchy(rows)),
        "ladder": lambda: rng.choice([1.0, 10, 50, 500, 10_000], rows, p=[0.2, 0.3, 0.2, 0.2, 0.1]),
    }[law]
    gaps = [gap_in(draw()) for _ in range(300)]
    assert sum(gap is not None and gap.evidence > BAR for gap in gaps) <= 1


def test_a_table_too_small_to_search_waits_for_a_person():
    guard = guarded(Ridge(), np.arange(9.0)[:, None], np.r_[np.arange(8.0), 1e6])
    assert guard.held_.all()
    assert not guard.report_.passed


@pytest.mark.parametrize(("large", "is_fault"), [(130, False), (6, True)])
def test_a_mostly_empty_column_is_judged_by_its_known_cells(large, is_fault):
    """A third of the known budgets are a kind of film, though they are 3% of all rows."""
    rng, rows = np.random.default_rng(0), np.arange(3600, 3600 + large)
    budget = np.r_[np.full(3600, np.nan), rng.uniform(1e5, 5e5, 400)]
    budget[rows] = rng.uniform(2e7, 6e7, large)
    X = pd.DataFrame({"budget": budget, "age": rng.normal(size=4000)})
    context = context_of(make_pipeline(SimpleImputer(), Ridge()), X, rng.normal(size=4000))
    assert [each.rows.tolist() for each in gross_values(context)] == [rows.tolist()] * is_fault
