"""A neural network in the same terms, whichever library fitted it.

The algebra on it uses only what numpy arrays and torch tensors share, so that all the work that
grows with the rows runs on the network's own device.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
from scipy.special import expit, logsumexp

from poisonguard.influence import losses

Array = Any  # A numpy array, or a tensor on the network's device.
KINK_BAND = 0.03  # Of a unit's typical input. Against retraining, 0.003 to 0.1 do about as well.


@dataclass(frozen=True)
class Kinks:
    """A layer's ReLUs, each rounded over a narrow band so that its kink has a curvature."""

    outputs: Array  # (rows, raw outputs, units): the derivatives in each unit's own output.
    roots: Array  # (rows, units) of the curvature. Their signs are as good as random.

    @classmethod
    def of(cls, xp: Any, outputs: Array, inputs: Array, weights: Array, summed: Array) -> "Kinks":
        """`summed` is what the ReLUs are given."""
        band = KINK_BAND * ((inputs**2).mean(1)[:, None] * (weights**2).sum(1)) ** 0.5
        depth = (abs(summed) / (band + 1e-20)).clip(max=30)
        roots = xp.exp(-depth / 2) / (2 * band + 1e-20) ** 0.5
        return cls(outputs, roots * xp.sign(xp.sin(100 * depth)) * (depth < 30))


@dataclass(frozen=True)
class Block:
    """The derivatives of some rows' raw outputs in one array of weights.

    For a dense layer they are an outer product, which is left as its two factors.
    """

    outputs: Array  # (rows, raw outputs, units)
    inputs: Array | None = None  # (rows, inputs), or None where `outputs` is the whole derivative.
    kinks: Kinks | None = None  # For a dense layer with a ReLU, and for its bias.

    def total(self, per_unit: Array, power: int = 1) -> Array:
        """(units, inputs): the sum over rows of `per_unit` times a power of the inputs."""
        if self.inputs is None:
            return per_unit.sum(0)[:, None]
        return per_unit.T @ self.inputs**power

    def moves(self, steps: Array) -> Array:
        """(rows, raw outputs, steps): the effect of steps shaped (steps, units, inputs)."""
        rows, outputs, units = self.outputs.shape
        if self.inputs is None:
            return (self.outputs.reshape(-1, units) @ steps[..., 0].T).reshape(rows, outputs, -1)
        per_unit = self.inputs @ steps.reshape(-1, steps.shape[2]).T
        return self.outputs @ per_unit.reshape(rows, -1, units).mT


@dataclass(frozen=True)
class Layout:
    """One array of weights."""

    values: np.ndarray  # (units, inputs). A block without inputs has one column.
    axes: tuple[int, int]  # The units as a matrix, such as a convolution's filters by their taps.
    is_bias: bool


class Network(Protocol):
    xp: Any  # numpy or torch.
    layouts: list[Layout]

    def raw(self, X: Any, flat: np.ndarray | None = None) -> np.ndarray:
        """(rows, raw outputs): logits, or a regression's predictions before any link.

        `flat` is other weights than its own, with all the layouts' values in a row.
        """

    def slope(self, X: Any, gradient: np.ndarray, flat: np.ndarray) -> np.ndarray:
        """The gradient of Σ gradient · raw(X) at these weights."""

    def jacobian(self, X: Any, kinks: bool = False) -> list[Block]:
        """One block for each layout, with its `kinks` if they are asked for."""

    def bend(self, X: Any, gradient: np.ndarray) -> np.ndarray:
        """The Hessian in the weights of Σ gradient · raw(X), which Gauss-Newton leaves out."""

    def put(self, values: np.ndarray) -> Array:
        """The values on the device, in the network's precision."""

    def get(self, values: Array) -> np.ndarray:
        """The values on the host, as float64."""


@dataclass(frozen=True)
class Head:
    """The loss on the raw outputs, the link from them to predictions, and each row's loss."""

    loss: losses.Loss
    link: Callable[[np.ndarray], np.ndarray]
    cumulant: Callable[[np.ndarray], np.ndarray]  # The loss is this less y · f.

    def value(self, f: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.cumulant(f).sum(axis=0) - (y * f).sum(axis=0)


def _half_square(f: np.ndarray) -> np.ndarray:
    return f**2 / 2


_softplus = partial(np.logaddexp, 0)
REGRESSION = Head(losses.squared, losses.IDENTITY.predict, _half_square)
POISSON = Head(partial(losses.tweedie, power=1), losses.LOG.predict, losses.LOG.predict)
BINARY = Head(losses.logistic, losses.LOGIT.predict, _softplus)
MULTICLASS = Head(
    losses.multinomial, losses.SOFTMAX.predict, partial(logsumexp, axis=0, keepdims=True)
)
MULTILABEL = Head(losses.logistic, expit, _softplus)
