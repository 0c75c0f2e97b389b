"""Proposing suspect rows and sets, and deciding on each by one rule."""

from poisonguard.detection.search import find_poison
from poisonguard.detection.threshold import above_threshold

__all__ = ["above_threshold", "find_poison"]
