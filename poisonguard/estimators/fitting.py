"""Fitting a fresh copy of the user's estimator, the one way that every refit is made."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from poisonguard.data.dataset import Dataset
from poisonguard.data.fit_params import bare
from poisonguard.errors import RefitError
from poisonguard.estimators import boosters
from poisonguard.estimators.routing import keywords
from poisonguard.estimators.splits import follow_splits, listed_splits
from poisonguard.estimators.structure import comes_from, final, library


def fit_on(
    estimator: Any, data: Dataset, keep: np.ndarray | None = None, trial: bool = False
) -> Any:
    """A new estimator with the same settings, fitted on the rows under the mask `keep`, or on all.

    Splits that the estimator holds as positions count the rows of `data`. A `trial` fit is one
    that the user does not get: it prints nothing, and leaves the user's callbacks as they were.
    """
    model = fresh(estimator)
    if keep is None or keep.all():
        data = replace(data, X=spare(data.X, model))
    else:
        if trial and is_classifier(model) and data.y.ndim == 1 and boosters.held_by(model):
            data, keep = _with_every_class(data, keep)
        follow_splits(model, keep)
        data = data.take(keep)
    if data.fit_params.rounds is not None:
        boosters.stop_at(final(model), data.fit_params.rounds)
    params = keywords(model, data)
    with boosters.fitting(model, params, trial):
        model.fit(data.X, data.y, **params)
    return model


def fit_clone(estimator: Any, X: Any, y: Any, sample_weight: np.ndarray | None = None) -> Any:
    """A new estimator with the same settings, fitted on these rows."""
    return fit_on(estimator, Dataset(X, y, sample_weight))


def refit(estimator: Any, data: Dataset, keep: np.ndarray, trial: bool = True) -> Any:
    """`fit_on` after a fit on all the rows has worked. A failure says which rows went."""
    failures: tuple[type[Exception], ...] = (
        ValueError,
        ArithmeticError,
        RuntimeError,
        *boosters.errors(),
    )
    try:
        return fit_on(estimator, data, keep, trial)
    except failures as error:
        gone = np.flatnonzero(~keep)
        raise RefitError(
            f"{type(estimator).__name__} could not be refitted without {len(gone):,} of the rows "
            f"(positions {gone[:5].tolist()}{'...' * (len(gone) > 5)}): {error}"
        ) from error


def fresh(estimator: Any) -> Any:
    """scikit-learn's `clone`, which on its own refuses a CatBoost model given a list."""
    if type(estimator) in (list, tuple):
        return type(estimator)(map(fresh, estimator))
    if not hasattr(estimator, "get_params") or isinstance(estimator, type):
        return clone(estimator, safe=False)
    parts = (estimator, *estimator.get_params().values())
    if not any(comes_from(part, ("catboost",)) for part in parts):
        return clone(estimator)
    settings = estimator.get_params(deep=False)
    return type(estimator)(**{name: fresh(value) for name, value in settings.items()})


def _with_every_class(data: Dataset, keep: np.ndarray) -> tuple[Dataset, np.ndarray]:
    """A booster refuses a gap in its labels, so one row of a lost class stays, with no weight."""
    lost = np.flatnonzero(~np.isin(data.y, data.y[keep]))
    if not len(lost):
        return data, keep
    weights = keep * (1.0 if data.sample_weight is None else data.sample_weight)
    keep = keep.copy()
    keep[lost[np.unique(data.y[lost], return_index=True)[1]]] = True
    return replace(data, sample_weight=weights), keep


def seeded(estimator: Any, seed: int) -> Any:
    """A copy whose fits differ only by their rows: seeded, and never working on them in place."""
    listed_splits(estimator)
    copy = fresh(estimator)
    changes: dict[str, Any] = {}
    for path, value in copy.get_params().items():
        name = bare(path)
        if name == "random_state" and value is None:
            changes[path] = seed
        elif name in ("copy", "copy_X") and value is False:
            changes[path] = True
    return copy.set_params(**changes) if changes else copy


def trials_are_exact(estimator: Any, data: Dataset) -> bool:
    """Whether a `tolerant` trial fit of a `seeded` estimator is just what the user would get."""
    return not (
        data.fit_params.values or boosters.held_by(estimator) or _strict_encoders(estimator)
    )


def spare(X: Any, estimator: Any) -> Any:
    """X, or a copy if the estimator has a step of the user's own, which might write to it."""
    steps = [part for part in estimator.get_params().values() if hasattr(part, "transform")]
    ours = (library(step) == "sklearn" and not hasattr(step, "func") for step in steps)
    return X if all(ours) else deepcopy(X)


def tolerant(estimator: Any) -> Any:
    """A seeded copy whose encoders accept a category that went with the rows left out."""
    copy = seeded(estimator, 0)
    for part in _strict_encoders(copy):
        if isinstance(part, OneHotEncoder):
            part.set_params(handle_unknown="infrequent_if_exist")
        else:
            part.set_params(handle_unknown="use_encoded_value", unknown_value=-1)
    return copy


def _strict_encoders(estimator: Any) -> list[Any]:
    parts = estimator.get_params().values()
    encoders = (part for part in parts if isinstance(part, OneHotEncoder | OrdinalEncoder))
    return [encoder for encoder in encoders if encoder.handle_unknown == "error"]


def refittable(model: Any) -> bool:
    """False for the stand-in of a bare torch module, which does not say how it was trained."""
    return getattr(model, "refittable", True)
