from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """The measurement data that lies beside a checkout. It is not part of the repository."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the measurement data is not beside this checkout")
    return folder
