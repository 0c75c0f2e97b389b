"""Fitting a fresh copy of the user's estimator, the one way that every refit is made."""

from copy import deepcopy
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import clone
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from poisonguard.data.dataset import Dataset
from poisonguard.errors import RefitError
from poisonguard.estimators.structure import SINGLE, library, pipelines


def fit_clone(estimator: Any, X: Any, y: Any, sample_weight: np.ndarray | None = None) -> Any:
    """A new estimator with the same settings, fitted on these rows."""
    weights = {} if sample_weight is None else {weight_parameter(estimator): sample_weight}
    model = clone(estimator)
    model.fit(X, y, **weights)
    return model


def refit(estimator: Any, data: Dataset, keep: np.ndarray) -> Any:
    """The estimator fitted on the rows under the mask `keep`. A failure says which rows went."""
    kept = data.take(keep)
    try:
        return fit_clone(estimator, kept.X, kept.y, kept.sample_weight)
    except (ValueError, ArithmeticError, RuntimeError) as error:
        gone = np.flatnonzero(~keep)
        raise RefitError(
            f"{type(estimator).__name__} could not be refitted without {len(gone):,} of the rows "
            f"(positions {gone[:5].tolist()}{'...' * (len(gone) > 5)}): {error}"
        ) from error


def weight_parameter(estimator: Any) -> str:
    """The `fit` keyword that carries row weights to the model, through Pipelines and searches."""
    if get_config()["enable_metadata_routing"]:
        return "sample_weight"
    steps = (each.steps[-1][0] for each in pipelines(estimator, (*SINGLE, "meta")))
    return "__".join([*steps, "sample_weight"])


def seeded(estimator: Any, seed: int) -> Any:
    """A copy whose fits differ only by their rows: seeded, and never working on them in place."""
    copy = clone(estimator)
    changes: dict[str, Any] = {}
    for path, value in copy.get_params().items():
        name = path.rpartition("__")[2]
        if name == "random_state" and value is None:
            changes[path] = seed
        elif name in ("copy", "copy_X") and value is False:
            changes[path] = True
    return copy.set_params(**changes)


def spare(X: Any, estimator: Any) -> Any:
    """X, or a copy if the estimator has a step of the user's own, which might write to it."""
    steps = [part for part in estimator.get_params().values() if hasattr(part, "transform")]
    ours = (library(step) == "sklearn" and not hasattr(step, "func") for step in steps)
    return X if all(ours) else deepcopy(X)


def tolerant(estimator: Any) -> Any:
    """A seeded copy whose encoders accept a category that went with the rows left out."""
    copy = seeded(estimator, 0)
    for part in copy.get_params().values():
        if isinstance(part, OneHotEncoder) and part.handle_unknown == "error":
            part.set_params(handle_unknown="infrequent_if_exist")
        elif isinstance(part, OrdinalEncoder) and part.handle_unknown == "error":
            part.set_params(handle_unknown="use_encoded_value", unknown_value=-1)
    return copy


def refittable(model: Any) -> bool:
    """False for the stand-in of a bare torch module, which does not say how it was trained."""
    return getattr(model, "refittable", True)
