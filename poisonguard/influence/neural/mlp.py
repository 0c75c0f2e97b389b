"""scikit-learn's MLPClassifier and MLPRegressor."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.utils import check_array

from poisonguard.data.containers import n_rows, take
from poisonguard.estimators.predictions import predictions
from poisonguard.influence.engine import Engine, Fit
from poisonguard.influence.neural.base import (
    BINARY,
    MULTICLASS,
    MULTILABEL,
    POISSON,
    REGRESSION,
    Block,
    Head,
    Kinks,
    Layout,
)
from poisonguard.influence.neural.engine import network_engine
from poisonguard.utils.blocks import blocks

Function = Callable[[np.ndarray], np.ndarray]

HEADS = {
    "identity": REGRESSION,
    "exp": POISSON,
    "logistic": BINARY,
    "softmax": MULTICLASS,
}
# Each activation, and its derivative as a function of its own output.
ACTIVATIONS: dict[str, tuple[Function, Function]] = {
    "identity": (lambda z: z, np.ones_like),
    "logistic": (expit, lambda a: a * (1 - a)),
    "tanh": (np.tanh, lambda a: 1 - a * a),
    "relu": (lambda z: np.maximum(z, 0), lambda a: a > 0),
}
LOSS_MARGIN = 1.1  # The recorded loss is a mean over the last epoch. Past this, refits decide.
DIFFERENCE = 1e-7  # Near the square root of float64's precision, where a difference errs least.


def build(fit: Fit) -> Engine | None:
    if type(fit.model) not in (MLPClassifier, MLPRegressor):
        return None
    head = HEADS[fit.model.out_activation_]
    if head is BINARY and fit.model.n_outputs_ > 1:
        head = MULTILABEL
    engine = network_engine(fit, Perceptron(fit.model), head, fit.weights)
    return engine and replace(engine, checks_rows=_gives_loss(fit, head))  # type: ignore[type-var]


def _gives_loss(fit: Fit, head: Head) -> bool:
    """Whether the rows give no worse a loss than training ended on, or no refit could tell."""
    model, y = fit.model, fit.data.y
    is_resumed = model.warm_start or len(getattr(model, "loss_curve_", ())) > model.n_iter_
    if is_resumed or head not in (REGRESSION, BINARY, MULTICLASS):
        return True
    values = predictions(model, fit.data.X)
    if head is REGRESSION:
        each = ((values - y.reshape(len(y), -1)) ** 2).mean(axis=1) / 2
    else:
        each = -np.log(values[y.reshape(-1, 1) == model.classes_].clip(1e-15))
    return bool(np.average(each, weights=fit.weights) <= LOSS_MARGIN * model.loss_)


class Perceptron:
    """The forward and backward passes, from the model's public weights."""

    xp: Any = np

    def __init__(self, model: Any) -> None:
        self._activation, self._slope = ACTIVATIONS[model.activation]
        self._rectified = model.activation == "relu"
        self.layouts = [
            Layout(np.array(values, float).reshape(len(bias), -1), (1, len(bias)), values is bias)
            for matrix, bias in zip(model.coefs_, model.intercepts_, strict=True)
            for values in (matrix.T, bias)
        ]
        self._exact = [layout.values for layout in self.layouts]
        self._quick = list(map(self.put, self._exact))

    def raw(self, X: Any, flat: np.ndarray | None = None) -> np.ndarray:
        weights = self._exact if flat is None else self._shaped(flat)
        parts = blocks(np.arange(n_rows(X)), sum(map(len, weights)), 2**22)
        return np.vstack([self._forward(_numbers(take(X, p), float), weights)[-1] for p in parts])

    def slope(self, X: Any, gradient: np.ndarray, flat: np.ndarray) -> np.ndarray:
        weights = self._shaped(flat)
        layers = self._forward(_numbers(X, float), weights)
        parts = self._backward(layers, weights, gradient[:, None])
        return np.concatenate([part.total(part.outputs[:, 0]).ravel() for part in parts])

    def jacobian(self, X: Any, kinks: bool = False) -> list[Block]:
        X = _numbers(X, np.float32)
        layers = self._forward(X.toarray() if sparse.issparse(X) else X, self._quick)
        rows, outputs = layers[-1].shape
        each_output = np.tile(np.eye(outputs, dtype=np.float32), (rows, 1, 1))
        jacobian = self._backward(layers, self._quick, each_output)
        for i in range(0, len(jacobian) - 2, 2) if kinks and self._rectified else ():
            (matrix, bias, onward), inputs = self._quick[i : i + 3], layers[i // 2]
            outputs, summed = jacobian[i + 2].outputs @ onward, inputs @ matrix.T + bias.T
            found = Kinks.of(np, outputs, inputs, matrix, summed)
            jacobian[i : i + 2] = (replace(block, kinks=found) for block in jacobian[i : i + 2])
        return jacobian

    def bend(self, X: Any, gradient: np.ndarray) -> np.ndarray:
        X, flat = _numbers(X, float), np.concatenate([each.ravel() for each in self._exact])
        moved = [self.slope(X, gradient, each) for each in flat + DIFFERENCE * np.eye(len(flat))]
        columns = (moved - self.slope(X, gradient, flat)) / DIFFERENCE
        return (columns + columns.T) / 2

    def put(self, values: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(values, np.float32)

    def get(self, values: np.ndarray) -> np.ndarray:
        return values.astype(float)

    def _shaped(self, flat: np.ndarray) -> list[np.ndarray]:
        pieces = np.split(flat, np.cumsum([each.size for each in self._exact])[:-1])
        return [piece.reshape(like.shape) for piece, like in zip(pieces, self._exact, strict=True)]

    def _forward(self, X: Any, weights: list[np.ndarray]) -> list[Any]:
        """Each layer's input, and then the raw outputs."""
        layers = [X]
        for i in range(0, len(weights), 2):
            summed = layers[-1] @ weights[i].T + weights[i + 1].T
            layers.append(summed if i + 2 == len(weights) else self._activation(summed))
        return layers

    def _backward(
        self, layers: list[Any], weights: list[np.ndarray], outputs: np.ndarray
    ) -> list[Block]:
        jacobian: list[Block] = []
        for i in reversed(range(len(layers) - 1)):
            jacobian = [Block(outputs, layers[i]), Block(outputs), *jacobian]
            if i:
                before = outputs.reshape(-1, outputs.shape[2]) @ weights[2 * i]
                outputs = before.reshape(*outputs.shape[:2], -1) * self._slope(layers[i])[:, None]
        return jacobian


def _numbers(X: Any, dtype: Any) -> Any:
    return check_array(X, accept_sparse="csr", dtype=dtype)
