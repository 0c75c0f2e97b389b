"""The models behind --model.

They are built from scikit-learn, pandas and the standard library alone, so a logged model loads
where poisonguard is not installed, and predicts on the table as pandas reads it.
"""

import sys
from importlib import import_module
from operator import attrgetter, methodcaller
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.base import is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from poisonguard.cli.inputs.task import WORD, Task
from poisonguard.errors import InputError, unknown
from poisonguard.estimators.structure import SINGLE, pipelines
from poisonguard.estimators.validation import check_estimator

ONE_HOT_COLUMNS = 30  # For each column of categories. The rarer ones share a column.
FEWEST_PER_CATEGORY = 5  # A rarer category would let one row set its own coefficient.
SPARSE_WORDS, DENSE_WORDS = 20_000, 300  # The vocabulary of each text column.
SPARSE_FROM = 10**8  # From this many one-hot cells on, 800 MB, a linear model gets them sparse.
MOST_CELLS = 10**9  # Of a dense encoded table: 8 GB, of which a fit holds a few copies.
# Early stopping is off: it would hold out other rows in every refit.
BOOSTING = {"max_iter": 100, "max_leaf_nodes": 15, "l2_regularization": 1, "early_stopping": False}


def build_model(problem: Task, model: str = "linear") -> Pipeline:
    """An unfitted Pipeline for "linear", "boosted" or "module:factory"."""
    classify = problem.task == "classification"
    if model == "linear":
        last = LogisticRegression(max_iter=1000) if classify else Ridge()
    elif model == "boosted":
        boost = HistGradientBoostingClassifier if classify else HistGradientBoostingRegressor
        last = boost(**BOOSTING)
    elif ":" in model:
        last = _from_factory(model, problem.task)
    else:
        raise unknown("model", model, ["linear", "boosted", "module:factory"])
    if not pipelines(last, (*SINGLE, "meta", "guard")):
        return Pipeline([("encoder", _encoder(problem, model == "linear")), ("model", last)])
    if list(problem.X) == list(problem.kinds):
        return last
    return Pipeline([("columns", _step(methodcaller("get", list(problem.kinds)))), ("model", last)])


def _from_factory(model: str, task: str) -> Any:
    module, _, name = model.rpartition(":")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # Last, so that no file here shadows a library.
    try:
        factory = attrgetter(name)(import_module(module))
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"Cannot load --model {model}: {error}. For a function build() in models.py in this "
            "folder, pass --model models:build."
        ) from error
    estimator = factory() if callable(factory) else factory
    check_estimator(estimator)
    if is_classifier(estimator) != (task == "classification"):
        raise InputError(
            f"--model {model} gives a {'classifier' if is_classifier(estimator) else 'regressor'}, "
            f"but the task is {task}. Change the model, or pass --task."
        )
    return estimator


def _encoder(problem: Task, takes_sparse: bool) -> ColumnTransformer:
    def of(kind: str) -> list[str]:
        return [name for name, each in problem.kinds.items() if each == kind]

    one_hot = sum(min(problem.X[name].nunique(), ONE_HOT_COLUMNS) for name in of("category"))
    sparse = takes_sparse and (bool(of("text")) or len(problem.X) * one_hot > SPARSE_FROM)
    width = len(of("number")) + (0 if sparse else one_hot + DENSE_WORDS * len(of("text")))
    if len(problem.X) * width > MOST_CELLS:
        raise InputError(
            f"{len(problem.X):,} rows of {width:,} encoded columns are past the limit of "
            f"{MOST_CELLS:,} cells. Scan fewer rows, or --ignore some columns."
        )
    codes = [name for name in of("category") if _are_digits(problem.X[name])]
    labels = [name for name in of("category") if name not in codes]
    words = SPARSE_WORDS if sparse else DENSE_WORDS
    parts = [
        ("numbers", make_pipeline(*_scaled()), of("number")),
        # pandas reads the postcode 01234 as 1234, so codes are compared as numbers.
        ("codes", make_pipeline(_as("float64"), _one_hot(sparse)), codes),
        ("categories", make_pipeline(_as("str"), _one_hot(sparse)), labels),
        *((f"date{at}", _dates(problem.X[name]), name) for at, name in enumerate(of("date"))),
        *((f"text{at}", _words(words), name) for at, name in enumerate(of("text"))),
    ]
    return ColumnTransformer([part for part in parts if part[2]], sparse_threshold=float(sparse))


def _are_digits(values: pd.Series) -> bool:
    distinct = pd.Series(values.dropna().unique())
    return values.dtype.kind in "iuf" or bool(distinct.str.fullmatch("[0-9]{1,15}").all())


def _scaled() -> list[Any]:
    return [SimpleImputer(keep_empty_features=True), StandardScaler()]


def _one_hot(sparse: bool = False) -> OneHotEncoder:
    return OneHotEncoder(
        handle_unknown="infrequent_if_exist",
        min_frequency=FEWEST_PER_CATEGORY,
        max_categories=ONE_HOT_COLUMNS,
        sparse_output=sparse,
    )


def _dates(dates: pd.Series) -> Pipeline:
    """A trend, and the month, weekday and hour where they vary."""
    cycles = [
        part for part in ("month", "day_of_week", "hour") if getattr(dates.dt, part).nunique() > 1
    ]
    frame = _step(pd.DataFrame)
    return make_pipeline(
        _step(pd.to_datetime, format="ISO8601", utc=True),
        _step(pd.DatetimeIndex),
        make_union(
            make_pipeline(_step(methodcaller("to_julian_date")), frame, *_scaled()),
            *(
                make_pipeline(_step(attrgetter(part)), frame, _as("float64"), _one_hot())
                for part in cycles
            ),
        ),
    )


def _words(count: int) -> Pipeline:
    vectorizer = TfidfVectorizer(token_pattern=WORD, max_features=count, sublinear_tf=True)
    return make_pipeline(_as("str"), _step(methodcaller("fillna", "")), vectorizer)


def _as(dtype: str) -> FunctionTransformer:
    return _step(methodcaller("astype", dtype))


def _step(function: Any, **arguments: Any) -> FunctionTransformer:
    return FunctionTransformer(function, kw_args=arguments or None)
