"""What `PoisonGuard.fit` asks of MLflow. Nothing here loads MLflow unless it is in use."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from poisonguard.dataset import Dataset
from poisonguard.findings import Verdict


@dataclass(frozen=True, eq=False)
class History:
    """What earlier audits say about the rows of this fit."""

    verdicts: tuple[Verdict, ...] = ()
    approved: Dataset | None = None  # The approved model's cleaned rows, in the container of X.
    new_rows: np.ndarray | None = None  # Positions of the rows that are not among those.


@contextmanager
def autolog_paused() -> Iterator[None]:
    yield


def recall(guard: Any, data: Dataset) -> History:
    return History()


def record(guard: Any) -> None:
    return None
