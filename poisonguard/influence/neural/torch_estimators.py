"""PyTorch: a bare module, seen as a fitted estimator, and skorch's networks."""

from typing import Any, NoReturn

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from torch import nn

from poisonguard.data.containers import indexable, n_rows
from poisonguard.errors import InputError
from poisonguard.estimators.structure import library
from poisonguard.influence.engine import Engine, Fit
from poisonguard.influence.neural.base import BINARY, MULTICLASS, REGRESSION, Head
from poisonguard.influence.neural.engine import network_engine
from poisonguard.influence.neural.torch_network import TorchNetwork
from poisonguard.influence.probing import sample

SEEN_ROWS = 256  # If this many rows' outputs are all probabilities, the module ends in a squash.

# For each loss that skorch can train by: its head, and whether the module gives probabilities.
CRITERIA = {
    nn.MSELoss: (REGRESSION, False),
    nn.BCEWithLogitsLoss: (BINARY, False),
    nn.BCELoss: (BINARY, True),
    nn.CrossEntropyLoss: (MULTICLASS, False),
    nn.NLLLoss: (MULTICLASS, True),  # skorch takes the logarithm itself.
}
SKORCH_NETS = ("NeuralNetClassifier", "NeuralNetBinaryClassifier", "NeuralNetRegressor")


class FittedModule(BaseEstimator):
    """A trained torch module as an estimator that can only predict."""

    refittable = False

    def __init__(self, network: TorchNetwork, head: Head, classes: Any = None) -> None:
        self.network, self.head, self.classes = network, head, classes

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> NoReturn:
        raise InputError(
            "This needs a refit, and a bare torch module does not say how it is trained. "
            "Wrap it in skorch's NeuralNetClassifier or NeuralNetRegressor."
        )

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_clone__(self) -> "FittedModule":
        return self

    def _predict(self, X: Any) -> np.ndarray:
        return self.head.link(self.network.raw(indexable(X)).T).T


class ModuleRegressor(RegressorMixin, FittedModule):
    def predict(self, X: Any) -> np.ndarray:
        values = self._predict(X)
        return values[:, 0] if values.shape[1] == 1 else values


class ModuleClassifier(ClassifierMixin, FittedModule):
    @property
    def classes_(self) -> np.ndarray:
        return self.classes

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._predict(X)

    def predict(self, X: Any) -> np.ndarray:
        return self.classes[self._predict(X).argmax(axis=1)]


def on_host(values: Any) -> Any:
    return values.detach().cpu().numpy() if isinstance(values, torch.Tensor) else values


def as_estimator(module: nn.Module, X: Any, y: Any) -> FittedModule:
    """The module with the usual loss for its outputs and targets.

    Several outputs and one label a row mean cross-entropy, and so do one output and targets that
    are all 0 or 1. Anything else is a regression by squared error.
    """
    if next(module.parameters(), None) is None:
        raise InputError("The module has no parameters, so no training row can have shaped it.")
    X, y = indexable(X), np.asarray(on_host(y))
    try:
        network = TorchNetwork(module, X)
    except (RuntimeError, TypeError) as error:
        raise InputError(
            f"The module cannot run on a batch of rows from X: {error}. Pass X as one array or "
            "tensor, shaped as the module takes it."
        ) from error
    seen = network.raw(sample(X, SEEN_ROWS, 0))
    outputs, columns = seen.shape[1], y.reshape(n_rows(y), -1).shape[1]
    classes = _classes(y, outputs, columns)
    if classes is None:
        return ModuleRegressor(network, REGRESSION)
    in_range = ((seen >= 0) & (seen <= 1)).all()
    if in_range and (outputs == 1 or np.allclose(seen.sum(axis=1), 1, atol=1e-3)):
        network = TorchNetwork(module, X, squashed=True)
    return ModuleClassifier(network, BINARY if outputs == 1 else MULTICLASS, classes)


def _classes(y: np.ndarray, outputs: int, columns: int) -> np.ndarray | None:
    """The label of each probability, or None for a regression."""
    labels, numbered = np.unique(y), np.arange(max(2, outputs))
    numeric = y.dtype.kind in "biuf"
    if columns == 1 and numeric and np.isin(labels, numbered).all():
        return numbered
    if columns == 1 and len(labels) == len(numbered) and (outputs > 1 or not numeric):
        return labels
    if columns == outputs and numeric and not np.isin(labels, (0, 1)).all():
        return None
    raise InputError(
        f"The module's {outputs} outputs do not fit y, shaped {y.shape} with {len(labels):,} "
        "distinct values. For a classifier pass each row's class number, from 0; for a regressor, "
        "one column for each output."
    )


def build(fit: Fit) -> Engine | None:
    model = fit.model
    if isinstance(model, FittedModule):
        engine = network_engine(fit, model.network, model.head, fit.weights)
        if engine is None:
            raise InputError("The module's outputs on X are not all finite. Check X for NaN.")
        return engine
    criterion = model.criterion_
    if not (library(model) == "skorch" and type(model).__name__ in SKORCH_NETS):
        return None
    if type(criterion) not in CRITERIA or getattr(criterion, "label_smoothing", False):
        return None
    head, squashed = CRITERIA[type(criterion)]
    weights = fit.weights
    if getattr(criterion, "weight", None) is not None and head is MULTICLASS:
        weights = weights * on_host(criterion.weight)[fit.data.y.astype(int)]
    if getattr(criterion, "pos_weight", None) is not None:
        weights = weights * np.where(fit.data.y == 1, criterion.pos_weight.item(), 1)
    return network_engine(fit, TorchNetwork(model.module_, fit.data.X, squashed), head, weights)
