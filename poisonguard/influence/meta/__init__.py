"""Influence in estimators that hold other estimators."""
