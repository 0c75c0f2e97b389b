"""Statistics that several proposers share."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from scipy.special import xlogy
from scipy.stats import median_abs_deviation


def excess(hits: Any, tries: Any, rate: Any) -> Any:
    """The binomial log likelihood ratio of the observed rate over `rate`; 0 if it is not higher.

    >>> float(excess(10, 10, 0.5).round(2)), float(excess(1, 10, 0.5))
    (6.93, 0.0)
    """
    rate = np.clip(rate, 1e-4, 1 - 1e-4)
    seen = np.maximum(hits / np.maximum(tries, 1), rate)
    return xlogy(hits, seen / rate) + xlogy(tries - hits, np.maximum(1 - seen, 1e-12) / (1 - rate))


def robust_spread(values: np.ndarray, about_zero: bool = False) -> np.ndarray:
    """The standard deviation along the first axis, from the median absolute deviation.

    >>> float(robust_spread(np.array([-1.0, 0.0, 1.0, 1.0, 500.0])).round(2))
    1.48
    """
    centre = (lambda values, axis: np.zeros(())) if about_zero else np.median
    return median_abs_deviation(values, axis=0, center=centre, scale="normal")


def distinct(sets: Iterable[np.ndarray], size: int, most: int) -> Iterator[tuple[int, np.ndarray]]:
    """The first `most` sets, with their places, that are not mostly inside earlier ones.

    >>> [place for place, _ in distinct(map(np.array, [[0, 1, 2], [1, 2], [2, 3, 4]]), 5, 9)]
    [0, 2]
    """
    seen = np.zeros(size, dtype=bool)
    for place, rows in enumerate(sets):
        if most and len(rows) and seen[rows].mean() <= 0.5:
            seen[rows], most = True, most - 1
            yield place, rows
        if not most:
            return


def some(rows: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """The rows, or a random `most` of them, in order."""
    return rows if len(rows) <= most else np.sort(rng.choice(rows, most, replace=False))
