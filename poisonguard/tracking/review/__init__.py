"""Verdicts: asking for them, recording them, and applying them to later fits."""
