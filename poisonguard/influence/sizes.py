"""Limits on size, checked before any long work."""

from typing import Any


def check_size(estimator: Any, X: Any, y: Any) -> None:
    """Refuse a problem that is too large to analyse. The estimator need not be fitted."""
