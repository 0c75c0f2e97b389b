"""Proposing suspect rows and sets, and judging each by removing it."""

from poisonguard.detection.search import find_poison
from poisonguard.detection.threshold import above_threshold

__all__ = ["above_threshold", "find_poison"]
