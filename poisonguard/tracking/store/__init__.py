"""Reaching an MLflow store, and reading what is stored there."""
