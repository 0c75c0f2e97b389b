"""What an audit is asked to do."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Settings:
    """The guard's parameters, checked and resolved."""

    threshold: float | None
    refit: bool
    schema: Any
    max_removed: float
    norm: float | None
    approved_model: str | None
    seed: int
    n_jobs: int | None
    verbose: bool | None
