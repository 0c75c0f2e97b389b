"""Refusals of input that would give a wrong audit, made before any long work."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.frozen import FrozenEstimator

from poisonguard.dataset import Dataset
from poisonguard.errors import InputError


def check_estimator(estimator: Any) -> None:
    if not hasattr(estimator, "__sklearn_tags__") or isinstance(estimator, type):
        raise InputError(f"estimator must be a scikit-learn estimator instance, got {estimator!r}.")
    if not (is_classifier(estimator) or is_regressor(estimator)):
        raise InputError(
            f"{type(estimator).__name__} is neither a classifier nor a regressor. "
            "Wrap the model that predicts, or a Pipeline that ends in it."
        )
    last = estimator.steps[-1][1] if hasattr(estimator, "steps") else estimator
    if isinstance(last, FrozenEstimator):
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


def check_samples(model: Any, data: Dataset, trusted: Dataset | None, X_deploy: Any) -> None:
    """The trusted rows and the deployment sample must be input of the same kind as X."""
