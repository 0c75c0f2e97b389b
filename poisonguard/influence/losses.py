"""Each loss of a linear model and each link from raw scores to predictions, stated once.

Raw scores f are shaped (..., outputs, rows), and so are the targets y.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

HINGE_BAND = 0.02  # Rounding then moves the decision values by about 1% of the margin.
LARGEST_EXPONENT = 80.0  # Its exponential still fits in a float32.


@dataclass(frozen=True)
class Derivatives:
    """A loss's gradient, and its curvature across outputs: diag(diagonal) + sign · outer outerᵀ."""

    gradient: np.ndarray
    diagonal: np.ndarray
    outer: np.ndarray | None = None
    sign: float = 0.0

    def weighted(self, weights: np.ndarray) -> "Derivatives":
        outer = None if self.outer is None else self.outer * np.sqrt(weights)
        return Derivatives(self.gradient * weights, self.diagonal * weights, outer, self.sign)

    def at(self, rows: np.ndarray) -> "Derivatives":
        outer = None if self.outer is None else self.outer[:, rows]
        return Derivatives(self.gradient[:, rows], self.diagonal[:, rows], outer, self.sign)

    @property
    def own(self) -> np.ndarray:
        """The curvature in each output taken alone."""
        return self.diagonal if self.outer is None else self.diagonal + self.sign * self.outer**2

    @property
    def apart(self) -> np.ndarray:
        """What stands for the curvature where the outputs are solved one at a time.

        A step that raises one class lowers its rivals, each by its share, and that doubles the
        curvature if there is one rival.
        """
        if self.outer is None or self.sign > 0:
            return self.own
        rest, squares = (each.sum(axis=0) - each for each in (self.diagonal, self.diagonal**2))
        return self.own * (1 + np.clip(squares / np.maximum(rest**2, np.finfo(float).tiny), 0, 1))

    def along(self, step: np.ndarray) -> np.ndarray:
        """Each row's curvature along a step in its raw scores."""
        bend = (self.diagonal * step * step).sum(axis=-2)
        if self.outer is None:
            return bend
        return bend + self.sign * (self.outer * step).sum(axis=-2) ** 2

    def summed_along(self, steps: np.ndarray) -> np.ndarray:
        """`along` summed over the rows, for each of many steps and in their precision."""
        total = np.square(steps).reshape(len(steps), -1) @ self.diagonal.ravel().astype(steps.dtype)
        if self.outer is None:
            return total
        across = np.einsum("skr,kr->sr", steps, self.outer.astype(steps.dtype))
        return total + self.sign * np.vecdot(across, across)


Loss = Callable[[np.ndarray, np.ndarray], Derivatives]


def squared(f: np.ndarray, y: np.ndarray) -> Derivatives:
    """½ (y − f)²"""
    return Derivatives(f - y, np.ones_like(f))


def logistic(f: np.ndarray, y: np.ndarray) -> Derivatives:
    """log(1 + exp f) − y f"""
    p = _expit(f)
    return Derivatives(p - y, p * (1 - p))


def multinomial(f: np.ndarray, y: np.ndarray) -> Derivatives:
    """log Σ exp f − y·f"""
    p = softmax(f, axis=-2)
    return Derivatives(p - y, p, p, -1.0)


def tweedie(f: np.ndarray, y: np.ndarray, power: float) -> Derivatives:
    """Half the deviance at μ = exp f: μ^(2−p) / (2−p) − y μ^(1−p) / (1−p)"""
    mean, answer = _exp((2 - power) * f), y * _exp((1 - power) * f)
    return Derivatives(mean - answer, (2 - power) * mean - (1 - power) * answer)


def huber(f: np.ndarray, y: np.ndarray, epsilon: float) -> Derivatives:
    """σ (1 + H((y − f) / σ)), with H(z) = z² up to ε and linear beyond. Output 2 is the scale σ."""
    scale = np.maximum(f[..., 1:, :], np.finfo(np.float32).tiny)
    z = (y - f[..., :1, :]) / scale
    clipped = np.clip(z, -epsilon, epsilon)
    root = np.sqrt(2 / scale) * (z == clipped)
    gradient = np.concatenate([-2 * clipped, 1 - clipped**2], axis=-2)
    return Derivatives(gradient, np.zeros_like(f), np.concatenate([root, root * clipped], -2), 1.0)


def squared_hinge(f: np.ndarray, y: np.ndarray) -> Derivatives:
    """max(0, 1 − y f)², for y = ±1"""
    inside = 2.0 * (y * f < 1)
    return Derivatives(inside * (f - y), inside)


def rounded_hinge(f: np.ndarray, y: np.ndarray) -> Derivatives:
    """max(0, 1 − y f), with its corner rounded over a band just inside the margin."""
    depth = (1 - y * f) / HINGE_BAND
    return Derivatives(-y * np.clip(depth, 0, 1), ((depth > -0.01) & (depth < 1)) / HINGE_BAND)


def squared_tube(f: np.ndarray, y: np.ndarray, epsilon: float) -> Derivatives:
    """max(0, |y − f| − ε)²"""
    excess = f - y - np.clip(f - y, -epsilon, epsilon)
    return Derivatives(2 * excess, 2.0 * (np.abs(f - y) >= epsilon))


@dataclass(frozen=True)
class Link:
    """`predict(f)`, and `slope(f)`: a function from a small step in f to the step in that."""

    predict: Callable[[np.ndarray], np.ndarray]
    slope: Callable[[np.ndarray], Callable[[np.ndarray], np.ndarray]]


def _exp(f: np.ndarray) -> np.ndarray:
    return np.exp(np.minimum(f, LARGEST_EXPONENT))


def _expit(f: np.ndarray) -> np.ndarray:
    """Several times faster than scipy's, which is not vectorised."""
    return 1 / (1 + _exp(-f))


def _same(f: np.ndarray) -> np.ndarray:
    return f


def _first(f: np.ndarray) -> np.ndarray:
    return f[..., :1, :]


def _both_classes(f: np.ndarray) -> np.ndarray:
    p = _expit(f)
    return np.concatenate([1 - p, p], axis=-2)


def _softmax_slope(f: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    p = softmax(f, axis=-2)
    return lambda step: p * (step - np.einsum("...km,km->...m", step, p)[..., None, :])


def _shares(f: np.ndarray) -> np.ndarray:
    p = _expit(f)
    return p / p.sum(axis=-2, keepdims=True)


def _shares_slope(f: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """The shares are a softmax of the probabilities' logarithms."""
    through, rest = _softmax_slope(np.log(_expit(f))), _expit(-f)
    return lambda step: through(rest * step)


IDENTITY = Link(_same, lambda f: _same)
FIRST = Link(_first, lambda f: _first)
LOG = Link(_exp, lambda f: lambda step: _exp(f) * step)
LOGIT = Link(_both_classes, lambda f: lambda step: _expit(f) * _expit(-f) * step * [[-1], [1]])
SOFTMAX = Link(lambda f: softmax(f, axis=-2), _softmax_slope)
SHARES = Link(_shares, _shares_slope)  # One logistic model for each class, scaled to sum to one.
