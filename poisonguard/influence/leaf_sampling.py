"""Mean shifts from a few probe points, for models whose rows act through leaves.

A plain mean over probes would miss the rows in small leaves. But an upper bound on each row's mean
shift costs one pass over the leaves, on every point. Probes need only say how tight it is.
"""

import numpy as np

# The ratio that is typical of all rows counts for this share of a row's expected evidence.
# Against the mean over all points, 0.1 gave half the error of 0.5.
SHRINKAGE = 0.1


def corrected_bound(
    bound: np.ndarray, probed_bound: np.ndarray, probed_shift: np.ndarray
) -> np.ndarray:
    """Each row's bound on all points, times its ratio of shift to bound on the probes."""
    typical = probed_shift.sum() / probed_bound.sum() if probed_bound.any() else 1.0
    prior = SHRINKAGE * bound
    evidence = np.maximum(probed_bound + prior, np.finfo(float).tiny)
    return bound * (probed_shift + typical * prior) / evidence
