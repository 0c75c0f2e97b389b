"""Influence in neural networks."""
