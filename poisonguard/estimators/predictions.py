"""What a model predicts, as numbers, and how far apart two predictions are."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from poisonguard.findings import Output

UNITS: dict[Output, str] = {
    "probability": "probability",
    "decision": "decision function units",
    "label": "share of labels changed",
    "target": "target units",
}


def output_of(model: Any) -> Output:
    """Which of the model's predictions influence is measured on."""
    if not is_classifier(model):
        return "target"
    if hasattr(model, "predict_proba"):
        return "probability"
    return "decision" if hasattr(model, "decision_function") else "label"


def predictions(model: Any, X: Any, classes: np.ndarray | None = None) -> np.ndarray:
    """(rows, outputs) predictions. `classes` keeps a column for a class that a refit lost."""
    output = output_of(model)
    if output == "label":
        known = model.classes_ if classes is None else classes
        return (np.asarray(model.predict(X))[:, None] == known).astype(float)
    method = {"probability": "predict_proba", "decision": "decision_function", "target": "predict"}
    values = getattr(model, method[output])(X)
    values = np.asarray(np.hstack(values) if isinstance(values, list) else values, dtype=float)
    values = values.reshape(len(values), -1)
    if output == "probability" and classes is not None and len(model.classes_) < len(classes):
        return values @ (np.asarray(model.classes_)[:, None] == classes)
    return values


def distance(change: np.ndarray, output: Output, norm: float | None = None) -> np.ndarray:
    """The size of each change in predictions, whose last axis runs over the outputs.

    By default half the L1 distance for probabilities, and the Euclidean norm otherwise.

    >>> distance(np.array([[0.25, -0.25]]), "probability"), distance(np.array([[3, 4]]), "target")
    (array([0.25]), array([5.]))
    """
    if norm is None and output in ("probability", "label"):
        return np.abs(change).sum(axis=-1) / 2
    return np.linalg.norm(change, ord=norm, axis=-1)
