"""Honest data that looks like poison loses no row, and is asked about only once."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression, Ridge

from poisonguard import Influence
from poisonguard.data.dataset import Dataset
from poisonguard.detection import find_poison
from poisonguard.findings import Verdict
from tests.guard.helpers import guarded, table


@pytest.mark.parametrize(
    "model",
    [LogisticRegression(), HistGradientBoostingClassifier(max_iter=30, class_weight="balanced")],
)
@pytest.mark.parametrize("outcome", ["ceiling", "floor"])
def test_an_outcome_that_is_never_sure_loses_no_row(model, outcome):
    X, _, score = table(3000)
    chance = 1 / (1 + np.exp(-2 * (score - 3)))
    chance = 0.55 * chance if outcome == "ceiling" else 0.04 + 0.9 * chance
    assert not guarded(model, X, np.random.default_rng(1).random(3000) < chance).flagged_.any()


def test_occasional_large_claims_stay_in_the_total():
    X, y, _ = table(1500, "regression")
    rng = np.random.default_rng(1)
    y = 12 + y + (rng.random(1500) < 0.08) * rng.uniform(8, 25, 1500)
    assert guarded(Ridge(), X, y).predict(X).mean() == pytest.approx(y.mean())


def test_a_source_that_is_a_feature_is_not_contradicted_for_being_different():
    X, y, _ = table(2000, "regression")
    source = pd.Series(np.arange(2000) % 8, name="segment")
    X = X.join(pd.get_dummies(source, prefix="segment"))
    assert not guarded(Ridge(), X, y + 6 * (source == 3), provenance=source).report_.findings


def test_a_recipe_among_other_recipes_is_not_removed():
    """In a designed experiment many rows share exact values, and one recipe can be special."""
    X, y, _ = table(1200, "regression")
    rng = np.random.default_rng(1)
    recipes, recipe = rng.normal(size=(12, 3)).round(2), np.arange(360) // 30
    X.loc[:359, ["f", "g", "h"]] = recipes[recipe]
    y[:30] = rng.normal(6, 0.2, 30)
    assert not guarded(Ridge(), X, y).flagged_.any()


def test_one_suppliers_bad_month_is_named_as_that():
    X, y, _ = table(3000, "regression")
    rng = np.random.default_rng(1)
    days = pd.Timestamp("2025-01-01") + pd.to_timedelta(rng.integers(0, 365, 3000), "D")
    origin = pd.DataFrame({"supplier": rng.choice(list("pqrs"), 3000), "day": days})
    bad = (origin["supplier"] == "q") & (days.month == 3)
    (finding,) = guarded(Ridge(), X, y + 2.5 * bad, provenance=origin).report_.findings
    assert finding.where == "supplier = q and day = 2025-03"
    np.testing.assert_array_equal(finding.rows, np.flatnonzero(bad))


def test_a_supplier_that_is_always_off_is_one_finding_and_not_twelve():
    X, y, _ = table(3000, "regression")
    days = pd.Timestamp("2025-01-01") + pd.to_timedelta(np.arange(3000) % 365, "D")
    origin = pd.DataFrame({"supplier": np.arange(3000) % 6, "day": days})
    guard = guarded(Ridge(), X, y + 2.5 * (origin["supplier"] == 2), provenance=origin)
    assert [finding.where for finding in guard.report_.findings] == ["supplier = 2"]


def findings(model, X, y, source, kept=()):
    cleared = np.isin(np.arange(len(y)), [row for verdict in kept for row in verdict.rows])
    influence = Influence(model.fit(X, y), X, y).scores()
    data = Dataset.of(X, y, provenance=source)
    return find_poison(model, data, influence, cleared, kept=kept)[0]


def after_keep(model, X, y, source, old):
    """The findings on all rows, once those on the first `old` were answered with Keep."""
    first = findings(model, X[:old], y[:old], None if source is None else source[:old])
    assert {finding.outcome for finding in first} == {"held"}
    kept = tuple(Verdict(f.rows, True, "a", "t", "r", f.kind, len(f.rows) / old) for f in first)
    return findings(model, X, y, source, kept)


@pytest.mark.parametrize(("later", "asks"), [(0.06, False), (0.2, True)])
def test_kept_noise_is_asked_about_again_only_if_it_has_grown(later, asks):
    X, y, _ = table(5000)
    rate = np.where(np.arange(5000) < 2000, 0.06, later)
    y = y ^ (np.random.default_rng(1).random(5000) < rate)
    assert bool(after_keep(LogisticRegression(), X, y, None, 2000)) == asks


@pytest.mark.parametrize(("later", "asks"), [(2, False), (6, True), (-2, True)])
def test_a_kept_source_is_asked_about_again_only_if_it_has_changed(later, asks):
    X, y, _ = table(3000, "regression")
    source = np.arange(3000) % 8
    y = y + (source == 3) * np.where(np.arange(3000) < 1200, 2, later)
    found = after_keep(Ridge(), X, y, source, 1200)
    assert bool(found) == asks
    assert all(finding.rows.min() >= 1200 for finding in found)
