"""What poisonguard uses of MLflow beyond its documented API. Check it first on an upgrade.

The server's plugin and the review queue each have a `compat` of their own.
"""

import inspect
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.tracking import fluent
from mlflow.utils.autologging_utils import AUTOLOGGING_INTEGRATIONS
from mlflow.utils.autologging_utils import disable_autologging as disable_autologging
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.logging_utils import MLFLOW_LOGGING_STREAM
from mlflow.utils.rest_utils import http_request

PROGRESS_BAR = "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR"


def server_version(uri: str, timeout: int) -> str:
    """Ask the server twice, with the user's credentials. Empty if it is up but does not say."""
    creds = get_default_host_creds(uri)
    response = http_request(creds, "/version", "GET", max_retries=1, timeout=timeout)
    return response.text if response.ok else ""


def autolog_settings(flavour: str) -> dict[str, Any]:
    """The arguments of the flavour's last `autolog` call."""
    return AUTOLOGGING_INTEGRATIONS.get(flavour, {})


@contextmanager
def in_experiment(experiment_id: str) -> Iterator[None]:
    """`start_run` resumes no run outside the experiment that was set, and none can be unset."""
    before = fluent._active_experiment_id
    fluent._active_experiment_id = experiment_id  # type: ignore[assignment]
    try:
        yield
    finally:
        fluent._active_experiment_id = before


def in_workspace(path: str) -> str:
    """Inside a server: where the request's workspace keeps the proxied artifacts at this path."""
    from mlflow.server import handlers

    scoped = getattr(handlers, "_get_workspace_scoped_repo_path_if_enabled", None)
    return path if scoped is None else scoped(path)


def default_format() -> str:
    """skops, in the releases that can save with it."""
    import mlflow.sklearn

    return getattr(mlflow.sklearn, "SERIALIZATION_FORMAT_SKOPS", "cloudpickle")


def upload(file: Path, folder_uri: str) -> None:
    """Put a file in an artifact folder that belongs to no run."""
    get_artifact_repository(folder_uri).log_artifact(str(file))


def traces_in(experiment_id: str) -> dict[str, Any]:
    """The keyword by which this release's `search_traces` takes an experiment."""
    is_new = "locations" in inspect.signature(MlflowClient.search_traces).parameters
    return {"locations" if is_new else "experiment_ids": [experiment_id]}


@contextmanager
def logging_paused() -> Iterator[None]:
    """Keep MLflow from printing, and then leave its printing as it was."""
    before, MLFLOW_LOGGING_STREAM.enabled = MLFLOW_LOGGING_STREAM.enabled, False
    try:
        yield
    finally:
        MLFLOW_LOGGING_STREAM.enabled = before


@contextmanager
def progress_hidden() -> Iterator[None]:
    """No progress bar for each small file that is fetched, unless the user has asked for them."""
    is_chosen = PROGRESS_BAR in os.environ
    os.environ.setdefault(PROGRESS_BAR, "false")
    try:
        yield
    finally:
        if not is_chosen:
            os.environ.pop(PROGRESS_BAR, None)
