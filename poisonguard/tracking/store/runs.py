"""Starting and resuming runs. For a command, MLflow is also made quiet and quick to give up."""

import logging
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

import mlflow
from mlflow.entities import Run

from poisonguard.errors import InputError
from poisonguard.tracking import compat
from poisonguard.tracking.store.client import check_server

DEFAULT_EXPERIMENT = "poisonguard"
COMMAND_DEFAULTS = {
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
CHOOSE_EXPERIMENT = ("MLFLOW_EXPERIMENT_NAME", "MLFLOW_EXPERIMENT_ID", "MLFLOW_RUN_ID")


def connect(tracking_uri: str | None = None) -> None:
    """Prepare MLflow for a command, and fail within seconds if its server is down."""
    for name, value in COMMAND_DEFAULTS.items():
        os.environ.setdefault(name, value)
    logging.getLogger("mlflow").setLevel(os.environ.get("MLFLOW_LOGGING_LEVEL", "ERROR").upper())
    # MLflow 3.1 sets this logger's level anew whenever it opens a database.
    logging.getLogger("alembic.runtime.migration").addFilter(lambda r: r.levelno > logging.INFO)
    if tracking_uri is not None:
        mlflow.set_tracking_uri(tracking_uri)
    try:
        check_server()
    except ConnectionError as error:
        raise InputError(str(error)) from error


@contextmanager
def start_run(experiment: str | None, name: str, tracking_uri: str | None = None) -> Iterator[str]:
    """A run for a command; yields its id. MLflow's variables choose what is not given here."""
    connect(tracking_uri)
    if experiment is not None or not any(map(os.environ.get, CHOOSE_EXPERIMENT)):
        mlflow.set_experiment(experiment or DEFAULT_EXPERIMENT)
    with mlflow.start_run(run_name=None if os.environ.get("MLFLOW_RUN_ID") else name) as run:
        yield run.info.run_id


@contextmanager
def new_run() -> Iterator[None]:
    """A run in the experiment that is set, unless the server is down."""
    check_server()
    with mlflow.start_run():
        yield


@contextmanager
def resumed(run: Run) -> Iterator[Run]:
    """Make the run the active one, whichever experiment is set, and leave it as it had ended."""
    info, client = run.info, mlflow.MlflowClient()
    with compat.in_experiment(info.experiment_id):
        mlflow.start_run(run_id=info.run_id)
        try:
            yield run
        finally:
            mlflow.end_run(info.status)
            if info.end_time is not None:
                client.set_terminated(info.run_id, info.status, info.end_time)


def ui_command() -> str:
    """The command that opens the UI on the current store, or the server's address."""
    uri = mlflow.get_tracking_uri()
    parts = urlsplit(uri)
    if parts.password:
        uri = uri.replace(f":{parts.password}@", ":PASSWORD@")
    if parts.scheme in ("http", "https"):
        return uri
    return f"mlflow server --app-name poisonguard --backend-store-uri {shlex.quote(uri)}"
