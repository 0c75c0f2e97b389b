"""Rows that fail a pandera schema."""

import numpy as np
import pandas as pd
import pandera.pandas as pa
import pandera.polars as pap
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

from poisonguard import PoisonGuard
from poisonguard.errors import InputError
from tests.guard.helpers import table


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
    reasons = " ".join(finding.reason for finding in guard.report_.findings)
    assert "less_than(10)" in reasons
    assert "not_nullable" in reasons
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
    with pa.config.config_context(validation_enabled=False):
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
