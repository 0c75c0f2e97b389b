"""Doctests that use MLflow get a scratch store, so that their text needs no setup."""

import pytest

pytest_plugins = ["tests.mlflow_fixtures"]


@pytest.fixture(autouse=True)
def store_for_doctests(request):
    test = getattr(request.node, "dtest", None)
    if test is not None and any("mlflow" in example.source for example in test.examples):
        request.getfixturevalue("store")
