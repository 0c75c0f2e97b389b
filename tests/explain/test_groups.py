import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.svm import SVC, SVR

from poisonguard import Influence
from poisonguard.data.periods import grouped
from poisonguard.errors import InputError


class UnknownModel(LinearRegression):
    """No engine has a formula for a subclass, so its rows' influence is sampled by refits."""

    def fit(self, X, y):
        return super().fit(X, y)


def sources(sizes, bias=(), seed=0, columns=3):
    rng = np.random.default_rng(seed)
    source = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    X = rng.normal(size=(len(source), columns))
    offsets = np.pad(np.array(bias, float), (0, len(sizes) - len(bias)))
    return X, X.sum(axis=1) + rng.normal(size=len(source)) + offsets[source], source


def groups_of(model, X, y, by, **options):
    return Influence(clone(model).fit(X, y), X, y).groups(by, **options)


def unusual(table):
    return set(table.index[table["unusual"]])


def test_influence_is_the_shift_of_a_real_weighted_refit():
    X, y, source = sources([20, 200, 80], bias=[3])
    weights, on = np.linspace(0.5, 2, 300), X[:40] + 2
    model = Ridge().fit(X, y, weights)
    table = Influence(model, X, y, weights).groups(source, on=on)
    for group in range(3):
        keep = source != group
        after = Ridge().fit(X[keep], y[keep], weights[keep])
        shift = np.abs(model.predict(on) - after.predict(on)).mean()
        assert table.loc[group, "influence"] == pytest.approx(shift)
    assert table["rows"].sort_index().tolist() == [20, 200, 80]
    assert table["refitted"].all()


@pytest.mark.parametrize(
    "model",
    [
        Ridge(),
        SVR(),
        KNeighborsRegressor(15),
        RandomForestRegressor(15, min_samples_leaf=5, random_state=0),
        HistGradientBoostingRegressor(max_iter=20, max_leaf_nodes=8),
        UnknownModel(),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_small_biased_source_is_unusual_and_a_large_honest_one_is_not(model, monkeypatch):
    monkeypatch.setattr("poisonguard.influence.refit.MOST_REFITS", 50)
    X, y, source = sources([50, 600, 200, 100, 100], bias=[5])
    table = groups_of(model, X, y, source)
    assert unusual(table) == {0}
    assert table["excess"].idxmax() == 0


@pytest.mark.parametrize("model", [LogisticRegression(), SVC()], ids=["logistic", "SVC"])
def test_a_source_of_flipped_labels_is_unusual(model):
    X, y, source = sources([80, 900, 300, 200, 100])
    labels = np.where((y > 0) ^ (source == 0), "yes", "no")
    assert unusual(groups_of(model, X, labels, source)) == {0}


def test_a_source_that_is_off_in_one_of_several_targets_is_unusual():
    X, y, source = sources([50, 550, 200, 100, 100], bias=[4])
    for targets in (np.c_[y, X[:, 0] + X[::-1, 1]], np.c_[X[:, 0] + X[::-1, 1], y]):
        assert unusual(groups_of(Ridge(), X, targets, source)) == {0}


@pytest.mark.parametrize("sizes", [[200] * 3, [100, 900], [60] * 20])
def test_one_gross_source_does_not_make_the_others_unusual(sizes):
    X, y, source = sources(sizes, bias=[100])
    assert unusual(groups_of(Ridge(), X, y, source)) == {0}


def test_a_gross_source_does_not_hide_a_milder_one():
    X, y, source = sources([100] * 8, bias=[200, 2])
    assert unusual(groups_of(Ridge(), X, y, source)) == {0, 1}


def test_honest_sources_are_seldom_unusual():
    tables = (
        groups_of(Ridge(), *sources([20, 600, 200, 100, 50, 5], seed=seed), max_refits=0)
        for seed in range(20)
    )
    assert sum(table["unusual"].any() for table in tables) <= 1


def test_thousands_of_groups_take_few_refits_and_the_estimates_follow_real_ones():
    X, y, source = sources([8] * 2000, bias=[8])
    model = Ridge().fit(X, y)
    table = Influence(model, X, y).groups(source, max_refits=3)
    assert unusual(table) == {0}
    assert table["refitted"].sum() == 3
    real = [
        np.abs(Ridge().fit(X[source != g], y[source != g]).predict(X) - model.predict(X)).mean()
        for g in range(100, 130)
    ]
    estimates = table.loc[range(100, 130), "influence"]
    assert stats.spearmanr(real, estimates).statistic > 0.98
    np.testing.assert_allclose(estimates, real, rtol=0.12)


def test_a_bad_month_is_found_among_dates_and_missing_dates_are_a_group():
    X, y, _ = sources([1460])
    dates = pd.Series(pd.date_range("2023-01-01", periods=730).repeat(2), name="day")
    y[dates.between("2023-05-01", "2023-05-31")] += 3
    dates[:7] = pd.NaT
    table = groups_of(Ridge(), X, y, dates)
    assert unusual(table) == {pd.Period("2023-05")}
    assert table.index[:-1].is_monotonic_increasing
    assert (len(table), table.index.name, table["rows"].iloc[-1]) == (25, "day", 7)


@pytest.mark.parametrize(
    ("start", "end", "periods"),
    [
        ("2024-01-01", "2024-01-01 23:00", 24),
        ("2024-01-01", "2024-01-20", 20),
        ("2024-01-01", "2024-03-31", 13),
        ("2024-01-01", "2024-12-31", 12),
        ("2015-01-01", "2024-12-31", 40),
        ("1995-01-01", "2024-12-31", 30),
    ],
)
def test_the_period_fits_the_span(start, end, periods):
    assert len(grouped(pd.Series(pd.date_range(start, end, periods=2000)))[1]) == periods


def test_dates_are_known_in_any_spelling():
    days = pd.date_range("2024-01-01", periods=300)
    expected = grouped(pd.Series(days))[0]
    for spelling in (days.strftime("%Y-%m-%d"), days.date, days.tz_localize("Asia/Tokyo")):
        np.testing.assert_array_equal(grouped(pd.Series(spelling))[0], expected)
    assert len(grouped(pd.Series(["2023", "2024", "2024-13-45"]))[1]) == 3
    assert len(grouped(pd.Series(["a", 1, datetime.date(2024, 1, 1), None]))[1]) == 4


@pytest.mark.parametrize("container", [list, np.array, pd.Series, pd.Categorical, pl.Series])
def test_missing_values_form_a_group_in_any_container(container):
    X, y, source = sources([40, 200, 160], bias=[4])
    names = [[None, "a", "b"][code] for code in source]
    table = groups_of(Ridge(), X, y, container(names))
    assert pd.isna(table.index[0])
    assert table[["rows", "unusual"]].iloc[0].tolist() == [40, True]


def test_groups_go_by_position_and_can_be_named_by_column():
    X, y, source = sources([40, 200, 160], bias=[4])
    frame = pd.DataFrame(X, index=np.arange(400)[::-1] // 2).add_prefix("c").assign(site=source)
    by_name = groups_of(Ridge(), frame, y, "site")
    pd.testing.assert_frame_equal(by_name, groups_of(Ridge(), frame, y, frame["site"]))
    assert by_name.loc[0, "rows"] == 40
    with pytest.raises(InputError, match="Did you mean 'site'"):
        groups_of(Ridge(), frame, y, "sites")
    with pytest.raises(InputError, match="400 training rows"):
        groups_of(Ridge(), frame, y, source[1:])


def test_a_group_that_cannot_be_removed_is_estimated():
    X, y, _ = sources([150])
    table = groups_of(LogisticRegression(), X, y > 0, y > 0)
    assert not table["refitted"].any()
    assert np.isfinite(table["influence"]).all()
    assert not groups_of(Ridge(), X, y, np.zeros(150))["unusual"].any()
