"""From a model's scores to probabilities, allowing for targets that ignore the features.

    P(level k | x) = (1 − Σ floor) · softmax(Σⱼ slopeⱼ · scoreⱼ(x) + bias)ₖ + floorₖ

The floor is the share of rows that give level k whatever their features say. It is near zero in
honest data, where mistakes die out as the model grows sure.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

# Shares of the rows, least likely to give a level, whose rate of that level caps its floor.
SUREST = np.array([0.25, 0.08, 0.025, 0.008])
MOST_WRONG = 0.35  # A larger floor cannot be told from features that say little.
PRIOR = 0.5  # A weak pull of slopes and biases to neutral, which matters only in tiny tables.


@dataclass(frozen=True)
class Calibration:
    slopes: np.ndarray
    bias: np.ndarray
    floor: np.ndarray
    likelihood: float

    @classmethod
    def fit(cls, scores: np.ndarray, levels: np.ndarray, floor: bool = True) -> "Calibration":
        """Maximum likelihood on (kinds, levels, rows) log scores."""
        kinds, count, n_rows = scores.shape
        neutral = np.r_[np.full(kinds, 1 / kinds), np.zeros(count)]
        flat, given = scores.reshape(kinds, -1), levels * n_rows + np.arange(n_rows)
        unit = 0.3 / np.sqrt(count)  # Puts the floors on the scale of the other parameters.

        def cost(theta: np.ndarray) -> tuple[float, np.ndarray]:
            slopes, bias, odds = np.split(theta, [kinds, kinds + count])
            odds = odds * unit
            p = _softmax(scores, slopes, bias).ravel()
            total = p[given] + odds[levels] + 1e-6
            trust = (p[given] / total).astype(np.float32)
            error = p.reshape(count, n_rows) * trust
            error.ravel()[given] -= trust
            by_odds = n_rows / (1 + odds.sum()) - np.bincount(levels, 1 / total, count)
            pull = theta[: kinds + count] - neutral
            gradient = np.r_[flat @ error.ravel(), error.sum(axis=1)] + 2 * PRIOR * pull
            value = PRIOR * pull @ pull - np.log(total).sum() + n_rows * np.log1p(odds.sum())
            return value / n_rows, np.r_[gradient, by_odds * unit] / n_rows

        most = _rate_where_surest(scores, levels) * floor
        most = most / max(1 - most.sum(), most.sum() * (1 / MOST_WRONG - 1)) / unit
        bounds = [(0.0, 8.0)] * kinds + [(None, None)] * count + [(0.0, top) for top in most]
        options = {"maxiter": 60, "ftol": 0.01 / n_rows}
        start = np.r_[neutral, most / 2]
        best = minimize(cost, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        slopes, bias, odds = np.split(best.x, [kinds, kinds + count])
        return cls(slopes, bias, odds * unit / (1 + odds.sum() * unit), -best.fun * n_rows)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """(levels, rows): what an honest row would give."""
        return _softmax(scores, self.slopes, self.bias)


def _softmax(scores: np.ndarray, slopes: np.ndarray, bias: np.ndarray) -> np.ndarray:
    logits = np.tensordot(slopes.astype(np.float32), scores, 1) + bias.astype(np.float32)[:, None]
    logits -= logits.max(axis=0)
    np.exp(np.maximum(logits, -40, out=logits), out=logits)
    logits /= logits.sum(axis=0)
    return logits


def _rate_where_surest(scores: np.ndarray, levels: np.ndarray) -> np.ndarray:
    kinds, count, n_rows = scores.shape
    chances = _softmax(scores, np.full(kinds, 1 / kinds), np.zeros(count))
    hits = (levels[np.argsort(chances, axis=1)] == np.arange(count)[:, None]).cumsum(axis=1)
    few = np.maximum(1, (SUREST * n_rows).astype(int))
    seen = hits[:, few - 1]
    # The smaller shares are noisy, so they count only with a margin of two standard errors.
    return ((seen + (SUREST.max() > SUREST) * (2 * np.sqrt(seen) + 2)) / few).min(axis=1)
