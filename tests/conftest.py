from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """The measurement data that lies beside a checkout. It is not part of the repository."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the measurement data is not beside this checkout")
    return folder


def pytest_configure(config):
    if (Path(__file__).parent / "mlflow_fixtures.py").exists():
        config.pluginmanager.import_plugin("tests.mlflow_fixtures")
