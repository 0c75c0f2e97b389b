"""Refusals of input that would give a wrong audit, made before any long work."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.base import is_classifier, is_regressor
from sklearn.frozen import FrozenEstimator

from poisonguard.data.containers import indexable, n_rows, take
from poisonguard.data.dataset import Dataset
from poisonguard.errors import InputError
from poisonguard.estimators.structure import final, pipelines

COMPARED_ROWS = 2_000
LEAST_GAP = 0.25  # A gap in distribution that poison within `max_removed` cannot open.
SHARE_APART = 0.25  # The share of the columns with such a gap that means another scale.
UNTRANSFORMED = (
    "It must be like the X that reaches the guard. A Pipeline passes it to its last step "
    "untransformed: put the Pipeline inside the guard, as PoisonGuard(make_pipeline(...))."
)


def check_estimator(estimator: Any) -> None:
    if not hasattr(estimator, "__sklearn_tags__") or isinstance(estimator, type):
        raise InputError(
            f"estimator must be a scikit-learn estimator instance, got {estimator!r}. "
            "Wrap a PyTorch module in skorch."
        )
    if not (is_classifier(estimator) or is_regressor(estimator)):
        raise InputError(
            f"{type(estimator).__name__} is neither a classifier nor a regressor. "
            "Wrap the model that predicts, or a Pipeline that ends in it."
        )
    if isinstance(final(estimator, ("pipeline",)), FrozenEstimator):
        raise InputError("A FrozenEstimator cannot be refitted. Pass its .estimator instead.")


def check_classes(y: np.ndarray) -> None:
    if (y == y.flat[0]).all():
        raise InputError(
            f"y has only one class, {y.flat[0]}. A classifier needs rows of at least two."
        )


def check_survivors(
    labels: np.ndarray | None, gone: np.ndarray, schema: Any, target_names: tuple[str, ...]
) -> None:
    """The schema and earlier verdicts may not remove a class, unless the schema rules it out."""
    if labels is None or not gone.any():
        return
    schema = schema.to_schema() if hasattr(schema, "to_schema") else schema
    lost = np.setdiff1d(labels[gone], labels[~gone])
    if len(lost) and target_names[0] not in getattr(schema, "columns", ()):
        raise InputError(
            f"Every row of class {lost[0]} fails the schema or was dropped by a verdict. "
            "Mend those rows, or remove the class from the data yourself."
        )
    check_classes(labels[~gone])


def check_sample(name: str, model: Any, X: Any) -> None:
    """Other rows must be input of the same kind as the training rows."""
    X = indexable(X)
    first = np.arange(min(n_rows(X), COMPARED_ROWS))
    if not len(first):
        raise InputError(f"{name} has no rows. Leave it out, or pass some.")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "X has feature names, but")
            model.predict(take(X, first))
    except (ValueError, TypeError, KeyError, AttributeError, UserWarning) as error:
        raise InputError(f"The model cannot read {name} ({error}). {UNTRANSFORMED}") from error


def check_trusted(model: Any, data: Dataset, trusted: Dataset) -> None:
    """Trusted rows decide what is removed, so they must not be on another scale unnoticed."""
    check_sample("X_trusted", model, trusted.X)
    if trusted.y.size // len(trusted) != data.y.size // len(data):
        raise InputError("y_trusted must have as many columns as y.")
    if (
        is_classifier(model)
        and not (known := pd.Index(trusted.y.ravel()).isin(data.y.ravel())).all()
    ):
        raise InputError(
            f"y_trusted has the class {trusted.y.ravel()[~known][0]!r}, which y lacks."
        )
    if pipelines(model):
        return
    ours, theirs = _numbers(data), _numbers(trusted)
    if ours.shape[1] != theirs.shape[1] or not ours.shape[1]:
        return
    gaps = np.array([_gap(*columns) for columns in zip(ours.T, theirs.T, strict=True)])
    # Kolmogorov's bound on the gap between two samples of one distribution, over all columns.
    chance = np.sqrt(np.log(2e3 * len(gaps)) / 2 * (1 / len(ours) + 1 / len(theirs)))
    if np.mean(gaps > max(chance, LEAST_GAP)) >= SHARE_APART:
        raise InputError(f"X_trusted is on another scale than X. {UNTRANSFORMED}")


def _numbers(data: Dataset) -> np.ndarray:
    """The numeric columns of an even sample of the rows; of a sparse matrix, the rows' lengths."""
    features = data.take(np.arange(0, len(data), -(-len(data) // COMPARED_ROWS))).features
    if data.is_sparse:
        return np.sqrt(np.asarray(features.multiply(features).sum(axis=1), dtype=float))
    return features.select_dtypes("number").to_numpy(float, na_value=np.nan)


def _gap(one: np.ndarray, other: np.ndarray) -> float:
    """The largest gap between two empirical distribution functions, rounding error aside."""
    both = np.r_[one, other]
    order = np.argsort(both)
    # Values that differ only by rounding share a rank, and so do missing ones.
    steps = ~np.isclose(both[order], np.roll(both[order], 1), rtol=1e-6, atol=0, equal_nan=True)
    both[order] = np.cumsum(steps)
    with np.errstate(divide="ignore"):  # Samples of one row have no p-value, which is not used.
        return float(stats.ks_2samp(*np.split(both, [len(one)]), method="asymp").statistic)
