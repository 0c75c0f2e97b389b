"""Each row's loss as the estimator itself counts it, with its class and sample weights."""

from typing import Any

import numpy as np
from scipy.special import xlogy
from sklearn.utils.class_weight import compute_class_weight

from poisonguard.data.dataset import Dataset
from poisonguard.estimators.predictions import output_of
from poisonguard.estimators.structure import final, walk, wrapper_kind

LEAST_CHANCE = 1e-4  # Caps the log loss, which a tree's certainty would make infinite.
# What regressors call their losses, in scikit-learn, LightGBM, XGBoost and CatBoost.
ABSOLUTE = ("absolute", "huber", "epsilon_insensitive", "l1", "mae", "quantile")
POWERS = {"poisson": 1.0, "tweedie": 1.5, "gamma": 2.0}


def row_losses(model: Any, data: Dataset, predicted: np.ndarray, classes: Any = None) -> np.ndarray:
    """The unweighted loss of the model's predictions, whose columns are for `classes` if given.

    >>> from sklearn.dummy import DummyRegressor
    >>> data = Dataset.of([[0], [0]], [1.0, 5.0])
    >>> row_losses(DummyRegressor(), data, np.array([[3.0], [3.0]]))
    array([4., 4.])
    """
    output, y = output_of(model), data.y.reshape(len(data), -1)
    if output == "target":
        return _regression_loss(model, predicted, y.astype(float)).sum(axis=1)
    if output == "decision" and getattr(final(model), "decision_function_shape", "") == "ovo":
        return 1.0 * (model.predict(data.X) != data.y)  # Its scores have no column for each class.
    truth = _truth(model.classes_ if classes is None else classes, y, predicted.shape[1])
    one_each = (truth.sum(axis=1) == 1).all() and truth.shape[1] > 1
    if output == "label":
        return np.abs(predicted - truth).sum(axis=1) / 2
    if output == "probability":
        chances = predicted[truth, None] if one_each else np.where(truth, predicted, 1 - predicted)
        return -np.log(np.maximum(chances, LEAST_CHANCE)).sum(axis=1)
    if not one_each:
        return np.maximum(0, 1 - np.where(truth, predicted, -predicted)).sum(axis=1)
    return np.maximum(0, 1 - predicted[truth] + np.where(truth, -np.inf, predicted).max(axis=1))


def row_weights(model: Any, data: Dataset, y_train: np.ndarray) -> np.ndarray:
    """What each row counts for in a fit on `y_train`: its own weight times its class's."""
    weights = np.ones(len(data)) if data.sample_weight is None else data.sample_weight
    last = final(model)
    if output_of(model) == "target" or data.y.ndim > 1:
        return weights
    if (by_class := getattr(last, "class_weight", None)) is not None:
        by_class = "balanced" if isinstance(by_class, str) else by_class
        classes = np.unique(y_train)
        by_class = compute_class_weight(by_class, classes=classes, y=y_train)
        weights = weights * by_class[np.searchsorted(classes, data.y).clip(max=len(classes) - 1)]
    if (positive := getattr(last, "scale_pos_weight", None)) is not None:
        weights = weights * np.where(data.y == model.classes_[-1], positive, 1)
    return weights


def _regression_loss(model: Any, predicted: np.ndarray, y: np.ndarray) -> np.ndarray:
    for each in walk(model):
        if wrapper_kind(each) == "target":
            predicted, y = (np.asarray(each.transformer_.transform(v)) for v in (predicted, y))
    last = final(model)
    settings = last.get_params()
    named = (settings.get(key) for key in ("loss", "objective", "criterion", "loss_function"))
    name = " ".join([type(last).__name__, *(each for each in named if isinstance(each, str))])
    name, errors = name.lower(), y - predicted
    if "squared" not in name and any(word in name for word in (*ABSOLUTE, "svr")):
        level = settings.get("quantile") or settings.get("alpha") if "quantile" in name else 0.5
        return np.maximum(level * errors, (level - 1) * errors) if level else np.abs(errors)
    power = next((settings.get("power", p) for word, p in POWERS.items() if word in name), 0)
    if power < 1 or (predicted <= 0).any() or (y < 0).any():
        return np.square(errors)
    if power == 1:
        return xlogy(y, y / predicted) - errors
    if power == 2:
        return np.log(predicted / y) + errors / predicted
    less, least = 2 - power, 1 - power
    return y**less / (less * least) - y * predicted**least / least + predicted**less / less


def _truth(classes: Any, y: np.ndarray, width: int) -> np.ndarray:
    """The labels as a mask with the columns of the predictions."""
    if y.shape[1] == 1:
        return (y == classes)[:, -width:]
    if y.shape[1] == width:
        return y == y.max()
    return np.hstack([column[:, None] == known for column, known in zip(y.T, classes, strict=True)])
