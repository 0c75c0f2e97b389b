"""Propose, judge, remove, and repeat until nothing clear is left."""

from typing import Any

import numpy as np

from poisonguard.dataset import Dataset
from poisonguard.findings import Finding


def search(
    model: Any,
    data: Dataset,
    influence: np.ndarray,
    cleared: np.ndarray,
    trusted: Dataset | None,
    seed: int,
    n_jobs: int | None,
) -> tuple[list[Finding], int]:
    """The findings, and the number of refits that they took."""
    from poisonguard.detection.threshold import above_threshold

    return above_threshold(model, data, influence, cleared, 30 * float(influence.mean()))
