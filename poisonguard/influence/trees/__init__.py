"""Influence in trees, forests and boosting."""
