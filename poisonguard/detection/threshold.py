"""A numeric threshold: the rows whose own influence exceeds it."""

from typing import Any

import numpy as np

from poisonguard.dataset import Dataset
from poisonguard.findings import Finding


def above_threshold(
    model: Any, data: Dataset, influence: np.ndarray, cleared: np.ndarray, threshold: float
) -> tuple[list[Finding], int]:
    """One finding for each such row, most influential first. It takes no refit."""
    rows = np.flatnonzero((influence > threshold) & ~cleared)
    rows = rows[np.argsort(-influence[rows], kind="stable")]
    reason = f"Removing this row shifts predictions by more than the threshold of {threshold:.3g}."
    return [
        Finding(row, "influence", "flagged", reason, shift)
        for row, shift in zip(rows[:, None], influence[rows].tolist(), strict=True)
    ], 0
