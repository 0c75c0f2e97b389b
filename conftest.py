"""What the tests and the doctests share."""

import pytest

from tests.versions import HAS_QUEUES

pytest_plugins = ["tests.mlflow_fixtures"]


# What the old libraries warn of by themselves, and the one warning that poisonguard then gives.
OLD_MLFLOW = [
    "ignore::DeprecationWarning:mlflow",
    "ignore::FutureWarning:mlflow",
    "ignore::pydantic.warnings.PydanticDeprecationWarning",
    "ignore:.*UBJSON",
    "ignore:The Query.get",
    "ignore:invalid escape sequence",
    "ignore:No review queue was made",
]


def pytest_configure(config):
    for line in () if HAS_QUEUES else OLD_MLFLOW:
        config.addinivalue_line("filterwarnings", line)


@pytest.fixture(autouse=True)
def store_for_doctests(request):
    """A doctest that uses MLflow gets a scratch store, so that its text needs no setup."""
    test = getattr(request.node, "dtest", None)
    if test is not None and any("mlflow" in example.source for example in test.examples):
        request.getfixturevalue("store")
