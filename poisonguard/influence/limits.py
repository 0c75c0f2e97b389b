"""Limits on size, checked before any long work."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import is_classifier

from poisonguard.data.containers import n_rows
from poisonguard.errors import InputError
from poisonguard.estimators.structure import SINGLE, comes_from, final, pipelines

KERNELS = ("sklearn.kernel_ridge", "sklearn.gaussian_process")
KERNEL_ROWS = 25_000  # They hold a number for each pair of rows: 5 GB at the limit.
SVM_ROWS = 200_000  # A fit takes a quarter of an hour or more at the limit.
PARAMETERS = 10_000_000  # Classes times columns: about 2 GB for the curvature's strong directions.
PREDICTIONS = 100_000_000  # Rows times classes: 800 MB for one copy of the predictions.


def check_size(estimator: Any, X: Any, y: Any) -> None:
    """Refuse a problem that is too large to analyse. The estimator need not be fitted."""
    rows, last = n_rows(X), final(estimator, (*SINGLE, "meta"))
    most = KERNEL_ROWS if comes_from(last, KERNELS) else np.inf
    most = SVM_ROWS if hasattr(last, "shrinking") else most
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
    linear = comes_from(last, ("sklearn.linear_model",)) or hasattr(last, "intercept_scaling")
    if linear and classes > 2 and not pipelines(estimator) and np.ndim(X) == 2:
        used = len(np.unique(X.tocsr().indices)) if sparse.issparse(X) else np.shape(X)[1]
        check_parameters(classes, used)


def check_parameters(classes: int, columns: int) -> None:
    if classes * columns > PARAMETERS:
        raise InputError(
            f"{classes:,} classes times {columns:,} columns is over the limit of {PARAMETERS:,} "
            "coefficients. Merge rare classes, or keep fewer columns (min_df, max_categories)."
        )
