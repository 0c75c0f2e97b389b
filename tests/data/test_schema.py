"""Rows that fail a pandera schema."""

import numpy as np
import pandas as pd
import pandera.pandas as pa
import pandera.polars as pap
import polars as pl
import pytest
from pandera.config import ValidationDepth, config_context
from sklearn.linear_model import LogisticRegression, Ridge

from poisonguard import PoisonGuard
from poisonguard.errors import InputError
from tests.guard.helpers import table

SHALLOW = ValidationDepth.SCHEMA_ONLY


@pytest.fixture
def data():
    X, y, _ = table(100, "regression")
    X.loc[[3, 50], "a"], X.loc[[7, 50], "b"] = 99.0, np.nan
    return X[["a", "b"]], y


def schema(module=pa, **options):
    columns = {"a": module.Column(float, module.Check.lt(10)), "b": module.Column(float)}
    return module.DataFrameSchema(columns, **options)


def rejected(schema, X, y, estimator=None):
    guard = PoisonGuard(estimator or Ridge(), schema=schema, threshold=np.inf).fit(X, y)
    return guard, np.flatnonzero(guard.flagged_).tolist()


def test_failing_rows_name_their_check_and_reach_no_fit(data):
    X, y = data
    guard, rows = rejected(schema(), X.set_axis(np.arange(100) // 10), y)
    assert rows == [3, 7, 50]
    assert list(map(str, guard.report_.findings)) == [
        "fails less_than(10): 2 rows failed the schema check less_than on column 'a'.",
        "1 row failed the schema check not_nullable on column 'b'.",
    ]
    plain = Ridge().fit(X.drop(index=rows), np.delete(y, rows))
    np.testing.assert_allclose(guard.estimator_.coef_, plain.coef_)
    assert guard.report_.passed


@pytest.mark.parametrize("module", [pa, pap])
@pytest.mark.parametrize("convert", [pd.DataFrame.copy, pd.DataFrame.to_numpy, pl.from_pandas])
def test_any_schema_with_any_container(data, module, convert):
    assert rejected(schema(module), convert(data[0]), data[1])[1] == [3, 7, 50]


def test_a_model_class_with_a_check_across_columns(data):
    class Rows(pa.DataFrameModel):
        a: float
        b: float

        @pa.dataframe_check
        def close(cls, frame):
            return ~(frame["a"] - frame["b"] > 50)

    assert rejected(Rows, *data)[1] == [3, 7, 50]


def test_options_that_hide_failures_are_overridden(data, monkeypatch):
    columns = {"a": pa.Column(float, pa.Check.lt(10, n_failure_cases=1)), "b": pa.Column(float)}
    given = pa.DataFrameSchema(columns, drop_invalid_rows=True)
    with config_context(validation_enabled=False, validation_depth=SHALLOW):
        assert rejected(given, *data)[1] == [3, 7, 50]
    assert given.drop_invalid_rows


def test_a_cell_of_the_wrong_type_hides_no_other_failure(data):
    X, y = data
    X = X.astype(object)
    X.loc[20, "a"] = "n/a"
    assert rejected(schema(coerce=True), X, y)[1] == [3, 7, 20, 50]


def test_the_target_is_checked_where_the_schema_names_it(data):
    X, y = data
    given = schema().add_columns({"price": pa.Column(float, pa.Check.lt(1000))})
    y[11] = 1e6
    assert rejected(given, X, pd.Series(y, name="price"))[1] == [3, 7, 11, 50]


def test_the_index_is_checked_too(data):
    X, y = data
    given = schema(index=pa.Index(int, pa.Check.ge(0)))
    assert rejected(given, X.set_axis(np.r_[np.arange(99), -1]), y)[1] == [3, 7, 50, 99]


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ({"c": pa.Column(float)}, "column_in_dataframe"),
        ({"a": pa.Column(bool)}, "dtype"),
        ({"a": pa.Column(float, pa.Check(lambda a: a.mean() > 50, name="mean"))}, "mean"),
        ({"a": pa.Column(float, pa.Check.gt(1000))}, "Every row fails"),
    ],
)
def test_a_whole_column_s_failure_is_an_error(data, column, message):
    with pytest.raises(InputError, match=message):
        rejected(pa.DataFrameSchema(column), *data)


def test_too_many_rejected_rows_fail_the_audit(data):
    guard, rows = rejected(schema().update_column("a", checks=[pa.Check.lt(0)]), *data)
    assert len(rows) > 20
    assert not guard.report_.passed


def test_a_class_is_not_lost_unnoticed(data):
    y = np.arange(100) % 2
    y[3] = 2
    with pytest.raises(InputError, match="Every row of class 2"):
        rejected(schema(), data[0], y, LogisticRegression())


def test_a_reason_holds_no_value_of_a_check(data):
    checks = [pa.Check.notin([99.0]), pa.Check(lambda a: a > -2, error="under the secret -2")]
    findings = rejected(schema().update_column("a", checks=checks), *data)[0].report_.findings
    assert [finding.reason.partition("failed ")[2] for finding in findings[:2]] == [
        "the schema check notin on column 'a'.",
        "a custom schema check on column 'a'.",
    ]
    assert "secret" in findings[1].where


DAYS = pd.date_range("2020", periods=100)
INDEXES = {
    "plain": pd.RangeIndex(100),
    "shuffled": pd.Index(np.random.default_rng(0).permutation(100)),
    "repeated days": DAYS[np.arange(100) // 4],
    "two levels": pd.MultiIndex.from_arrays([np.arange(100) % 7, np.arange(100) % 2 / 2]),
}


@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.parametrize(
    "rule",
    [
        lambda a: a <= a.quantile(0.98),
        lambda a: a.diff().fillna(0).abs() < 2,
        lambda a: (a < 1) | (a.index == a.index[3]),
    ],
)
def test_a_check_that_reads_other_rows_or_the_index_sees_them_all_once(data, rule, index):
    X = data[0].set_axis(INDEXES[index])
    check = pa.Check(rule)
    given = pa.DataFrameSchema({"a": pa.Column(float, check), "c": pa.Column(float, check)})
    X = X[["a"]].assign(c=X["a"])
    assert rejected(given, X, data[1])[1] == np.flatnonzero(~rule(X["a"])).tolist()


@pytest.mark.parametrize("index", INDEXES)
def test_a_parser_may_sort_but_not_forget_the_rows(data, index):
    X, y = data[0].set_axis(INDEXES[index]), data[1]
    assert rejected(schema(parsers=pa.Parser(lambda f: f.sort_values("a"))), X, y)[1] == [3, 7, 50]
    forgetful = pa.Parser(lambda frame: frame.sort_values("a", ignore_index=True))
    with pytest.raises(InputError, match="keep the index"):
        rejected(schema(parsers=forgetful), X, y)


def test_index_levels_are_found_by_name_and_are_no_columns(data):
    X, y = data
    shops = np.where(np.arange(100) == 20, "z", "u")
    numbers = np.r_[np.arange(98), 0, -1]
    X = X.set_axis(pd.MultiIndex.from_arrays([numbers, shops], names=["number", "shop"]))
    levels = [
        pa.Index(str, pa.Check.isin(["u"]), name="shop"),
        pa.Index(int, pa.Check.ge(0), name="number"),
    ]
    index = pa.MultiIndex(levels, ordered=False, unique=["number", "shop"])
    numeric = pa.Check(lambda frame: frame.fillna(0).sum(axis=1) < 1000)
    given = schema(index=index, strict=True, checks=numeric)
    assert rejected(given, X, y)[1] == [0, 3, 7, 20, 50, 98, 99]
    with pytest.raises(InputError, match="as a whole"):
        rejected(schema(index=pa.MultiIndex(levels)), X, y)
    with pytest.raises(InputError, match="as a whole"):
        rejected(schema(index=pa.Index(int, name="id")), *data)
