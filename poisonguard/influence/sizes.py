"""Limits on size, checked before any long work."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from poisonguard.containers import n_rows
from poisonguard.errors import InputError

# By package. The first two hold a number for each pair of rows: 5 GB at the limit. An SVM's fit
# takes a quarter of an hour or more at its limit.
KERNEL_ROWS = {"sklearn.kernel_ridge": 25_000, "sklearn.gaussian_process": 25_000}
SVM_ROWS = 200_000
PARAMETERS = 10_000_000  # Classes times columns: about 2 GB for the curvature's strong directions.
PREDICTIONS = 100_000_000  # Rows times classes: 800 MB for one copy of the predictions.


def check_size(estimator: Any, X: Any, y: Any) -> None:
    """Refuse a problem that is too large to analyse. The estimator need not be fitted."""
    rows, last = n_rows(X), _innermost(estimator)
    most = SVM_ROWS if hasattr(last, "shrinking") else KERNEL_ROWS.get(_package(last), np.inf)
    if rows > most:
        raise InputError(
            f"{type(last).__name__} is a kernel model, and {rows:,} rows are over its limit of "
            f"{most:,}. Use fewer rows, or scikit-learn's Nystroem step and a linear model."
        )
    if not is_classifier(estimator) or np.ndim(y) != 1:
        return
    classes = len(pd.unique(np.asarray(y)))
    if rows * classes > PREDICTIONS:
        raise InputError(
            f"{rows:,} rows times {classes:,} classes is over the limit of {PREDICTIONS:,}. "
            "Merge rare classes, or use a regressor if the target is a number."
        )
    linear = _package(last) == "sklearn.linear_model" or hasattr(last, "intercept_scaling")
    if linear and classes > 2 and not isinstance(estimator, Pipeline) and np.ndim(X) == 2:
        used = len(np.unique(X.tocsr().indices)) if sparse.issparse(X) else np.shape(X)[1]
        check_parameters(classes, used)


def check_parameters(classes: int, columns: int) -> None:
    if classes * columns > PARAMETERS:
        raise InputError(
            f"{classes:,} classes times {columns:,} columns is over the limit of {PARAMETERS:,} "
            "coefficients. Merge rare classes, or keep fewer columns (min_df, max_categories)."
        )


def _innermost(estimator: Any) -> Any:
    if isinstance(estimator, Pipeline):
        return _innermost(estimator[-1])
    if _package(estimator) == "sklearn.ensemble":  # Its members may see only a few of the rows.
        return estimator
    inner = getattr(estimator, "estimator", getattr(estimator, "regressor", None))
    return estimator if inner is None else _innermost(inner)


def _package(estimator: Any) -> str:
    modules = (base.__module__ for base in type(estimator).__mro__)
    return next((".".join(m.split(".")[:2]) for m in modules if m.startswith("sklearn.")), "")
