"""The environment for commands that a test runs as a user would."""

import os
import sys
from pathlib import Path


def user_environment(**settings):
    """This Python's commands come first on the PATH, and no MLflow store or run is chosen."""
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith("MLFLOW_")
    }
    return inherited | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "MPLBACKEND": "agg",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        **{name: str(value) for name, value in settings.items()},
    }
