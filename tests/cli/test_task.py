"""The task and the part of each column, as inferred from a table; and the default models."""

import numpy as np
import pandas as pd
import pytest

from poisonguard.cli.inputs.pipelines import build_model
from poisonguard.cli.inputs.task import KINDS, Task
from poisonguard.errors import InputError
from poisonguard.tables import read_table

N = 240
RANDOM = np.random.default_rng(0)
NOISE = RANDOM.normal(size=N).round(2)
COIN = RANDOM.integers(0, 2, N)
COUNT = (4 + 2 * NOISE).clip(0).astype(int)


@pytest.fixture
def problem(tmp_path):
    def of(columns, target="y", **options):
        pd.DataFrame({"x": NOISE, "y": COIN} | columns).to_csv(tmp_path / "t.csv", index=False)
        return Task.of(read_table(tmp_path / "t.csv"), target, **options)

    return of


@pytest.mark.parametrize(
    ("name", "values", "role"),
    [
        ("age", RANDOM.integers(18, 90, N), "number"),
        ("price", RANDOM.choice(10**6, N, replace=False), "number"),
        ("paid", RANDOM.normal(size=N), "number"),
        ("valid", COIN == 1, "number"),
        ("city", RANDOM.choice(["Ely", "Rye", "Isle of Man"], N), "category"),
        ("zip", RANDOM.choice(["00501", "10001"], N), "category"),
        ("store_id", RANDOM.integers(0, 9, N), "category"),
        ("when", pd.date_range("2024-01-01", periods=N), "date"),
        ("note", [f"order number {i} came late" for i in range(N)], "text"),
        ("note", [f"第{i}号订单迟到了" for i in range(N)], "text"),
        ("", range(N), "id"),
        ("instant", RANDOM.permutation(N) + 1, "id"),
        ("customerId", RANDOM.choice(10**6, N), "id"),
        ("account", RANDOM.choice(10**10, N, replace=False) + 10**10, "id"),
        ("card", [f"{i:020}" for i in range(N)], "id"),
        ("name", [f"Ann Lee{i}" for i in range(N)], "id"),
        ("blank", [None] * N, "empty"),
        ("", ["rest", *[None] * (N - 1)], "unnamed and nearly empty"),
    ],
)
def test_each_column_gets_its_part(problem, name, values, role):
    found = problem({name: values})
    assert list((found.kinds | found.left_out).values()) == ["number", role]
    assert found.X.shape[1] == 1 + (role in KINDS)


def test_the_user_overrules_and_names_columns_in_any_case(problem):
    columns = {"row": range(N), "a": COIN, "b": ["x", *NOISE[1:]], "c": COIN, "d": COIN}
    found = problem(columns, " Y", ignore=["A,b"], provenance=["C"], types=["ROW=number"])
    assert found.kinds == {"x": "number", "row": "number", "d": "number"}
    assert (list(found.X), list(found.provenance)) == (["x", "row", "d"], ["c"])


@pytest.mark.parametrize(
    ("y", "told", "task"),
    [
        (np.array(["spam", "None"])[COIN], None, "classification"),
        (COIN == 1, None, "classification"),
        (np.array([3, 7, 12] * 80), None, "classification"),
        (COIN * 1.0, None, "classification"),
        (np.array(["0.5", "1.5"])[COIN], None, "classification"),
        (np.arange(N) % 50, None, "regression"),
        (np.arange(N) % 50, "classification", "classification"),
        (NOISE, None, "regression"),
        (COUNT, None, "regression"),
        (COUNT, "classification", "classification"),
        (RANDOM.poisson(3, N), None, "regression"),
        (np.array([4, 0, 7, 2, 9, 5, 1, 8, 3, 6] * 2)[COUNT], None, "classification"),
        (np.argsort(np.argsort(NOISE)) // 24, None, "classification"),
        (COIN, "regression", "regression"),
    ],
)
def test_the_task_follows_the_target(problem, y, told, task):
    found = problem({"y": y}, task=told)
    assert (found.task, found.y.tolist()) == (task, y.tolist())
    assert str(found).startswith(f"Task: {task} of 'y'")
    build_model(found).fit(found.X, found.y)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"y": "a"}, {}, "only one class"),
        ({"y": [*COIN[:5], None, *COIN[6:]]}, {}, "missing in 1 row .* position 5"),
        ({"y": ["NA", *np.array(["a", "b"])[COIN[1:]]]}, {}, "If 'NA' is a class"),
        ({"y": [np.inf, *NOISE[1:]]}, {}, "position 0 has 'inf'"),
        ({"y": [*range(N - 1), sum(range(N - 1))]}, {}, "last row holds the total"),
        ({"y": [*COIN[1:], COIN[1:].sum()]}, {}, "last row holds the total"),
        ({"y": ["one", *COIN[1:]]}, {}, "position 0 has 'one'"),
        ({"y": ["Ham", *np.array(["ham", "spam"])[COIN[1:]]]}, {}, "both 'Ham' and 'ham'"),
        ({"y": [f"k{i}" for i in range(N)]}, {}, "too many to be classes"),
        ({"y": np.array(["a", "b"])[COIN]}, {"task": "regression"}, "should hold numbers"),
        ({}, {"ignore": ["x"]}, "No column is left"),
        ({}, {"provenance": ["y"]}, "is the target"),
        ({}, {"types": ["x=numbr"]}, "Did you mean 'number'"),
    ],
)
def test_a_table_that_poses_no_problem_is_refused(problem, columns, options, message):
    with pytest.raises(InputError, match=message):
        problem(columns, **options)


def test_a_table_too_large_for_a_dense_model_is_refused_before_encoding():
    notes = pd.Series(pd.Categorical.from_codes(np.zeros(4_000_000, np.int8), ["a b c"]))
    large = Task(notes.to_frame("note"), notes, None, "regression", {"note": "text"}, {}, {})
    with pytest.raises(InputError, match="4,000,000 rows of 300 encoded columns are past"):
        build_model(large, "boosted")
    assert build_model(large, "linear")[0].sparse_threshold == 1


SIGNALS = {
    "number": np.where(np.arange(N) % 20, COIN * 9 + NOISE, np.nan),
    "category": np.array([None, "b"])[COIN],
    "code": np.array(["007", "008"])[COIN],
    "weekday": pd.Timestamp("2024-01-01") + pd.to_timedelta(7 * np.arange(N) + COIN, "D"),
    "trend": [None, *(pd.Timestamp("2020-01-01") + pd.to_timedelta(1461 * COIN[1:], "D"))],
    "text": [
        None,
        *(f"{'buy' if spam else 'read'} my book {i}" for i, spam in enumerate(COIN[1:])),
    ],
}


@pytest.mark.parametrize("model", ["linear", "boosted"])
@pytest.mark.parametrize("values", SIGNALS.values(), ids=SIGNALS)
def test_the_models_learn_from_each_kind_and_take_the_raw_table(problem, tmp_path, values, model):
    found = problem({"id": range(N), "signal": values})
    fitted = build_model(found, model).fit(found.X, found.y)
    assert fitted.score(found.X, found.y) > 0.95
    raw = pd.read_csv(tmp_path / "t.csv")
    np.testing.assert_allclose(fitted.predict_proba(raw), fitted.predict_proba(found.X))
