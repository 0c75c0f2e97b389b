"""A numeric threshold: the rows whose own influence exceeds it."""

import numpy as np

from poisonguard.findings import Finding


def above_threshold(influence: np.ndarray, cleared: np.ndarray, threshold: float) -> list[Finding]:
    """One finding for each such row that is not `cleared`, most influential first."""
    rows = np.flatnonzero((influence > threshold) & ~cleared)
    rows = rows[np.argsort(-influence[rows], kind="stable")]
    reason = f"Removing this row shifts predictions by more than the threshold of {threshold:.3g}."
    return [
        Finding(row, "influence", "flagged", reason, shift)
        for row, shift in zip(rows[:, None], influence[rows].tolist(), strict=True)
    ]
