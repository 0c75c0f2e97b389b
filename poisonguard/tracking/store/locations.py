"""From any URI of a model to its files and the run that logged them."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from mlflow.entities import LoggedModel, Run
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from poisonguard.errors import GateError, InputError
from poisonguard.tracking.store.client import Store, every
from poisonguard.tracking.store.registry import is_unity_catalog

MODEL_ID = re.compile(r"(?<=/)m-[0-9a-f]{32}(?=/|$)")
RUN_ID = re.compile(r"(?<=/)[0-9a-f]{32}(?=/)")
RUNS_URI = re.compile(r"runs:/(\w+)/([^'%?#]+)")
VERSION_URI = re.compile(r"models:/([^/]+)([/@])([^/@]+)")
NOT_FOUND = ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE", "NOT_FOUND")
LOG_IT = "Fit it with PoisonGuard and log it with poisonguard.log_model."


@dataclass(frozen=True)
class Location:
    """`uri` always means these very files, which an alias or a run's model name does not."""

    uri: str
    files: str
    run: Run
    model_id: str | None = None

    @property
    def key(self) -> str:
        """The model's name among its run's tags."""
        return self.model_id or hashlib.sha256(self.uri.encode()).hexdigest()[:32]


def locate(store: Store, model: str | ModelVersion) -> Location:
    """Raises InputError if there is no such model, and GateError if no run accounts for it."""
    version = version_at(store, model) if isinstance(model, str) else model
    uri = model if isinstance(model, str) else f"models:/{model.name}/{model.version}"
    with must_exist(f"model at {uri}"):
        if version is not None and is_unity_catalog():  # Its copy must match the logged files.
            copy = f"models:/{version.name}/{version.version}"
            return replace(locate(store, str(version.source)), files=copy)
        if version is not None:  # Not its run_id or model_id, which are what a caller claimed.
            uri = store.client.get_model_version_download_uri(version.name, version.version)
        return _locate(store, uri.rstrip("/"))


def version_at(store: Store, uri: str) -> ModelVersion | None:
    """The registered version that a URI names by number, alias or stage, if it is such a URI."""
    if (match := VERSION_URI.fullmatch(uri.rstrip("/"))) is None:
        return None
    name, separator, which = match.groups()
    with must_exist(f"model at {uri}"):
        if separator == "@":
            return store.client.get_model_version_by_alias(name, which)
        if which.isdigit():
            return store.client.get_model_version(name, which)
        newest = store.client.get_registered_model(name).latest_versions or []
        staged = [v for v in newest if which.lower() in ("latest", str(v.current_stage).lower())]
        if not staged:
            raise MlflowException.invalid_parameter_value(f"No version is in stage {which}")
    return max(staged, key=lambda version: int(version.version))


def versions_of(registry: Any, name: str) -> list[ModelVersion]:
    """All versions of a model, oldest first. A search misses prompts and odd names."""
    latest = registry.get_registered_model(name).latest_versions or []
    versions = []
    for number in range(1, max((int(each.version) for each in latest), default=0) + 1):
        try:
            versions.append(registry.get_model_version(name, str(number)))
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":  # Else it was deleted.
                raise
    return versions


@contextmanager
def must_exist(what: str) -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if error.error_code not in NOT_FOUND:
            raise
        raise InputError(
            f"There is no {what}: {error.message.rstrip('.')}. Check the spelling, and that "
            "MLFLOW_TRACKING_URI names its store."
        ) from error


def _locate(store: Store, uri: str) -> Location:
    client = store.client
    if match := RUNS_URI.fullmatch(uri):
        return _in_run(store, client.get_run(match[1]), match[2])
    if ids := MODEL_ID.findall(uri):
        model = client.get_logged_model(ids[-1])
        if _plain(uri) in (model.model_uri, _plain(model.artifact_location.rstrip("/"))):
            return _logged(store, model)
    elif ids := RUN_ID.findall(uri):
        run = client.get_run(ids[-1])
        if _plain(uri).startswith(root := f"{_plain(run.info.artifact_uri)}/"):
            return _among_artifacts(run, _plain(uri).removeprefix(root))
    if urlsplit(uri).scheme in ("", "models", "runs") and not Path(uri).exists():
        raise InputError(
            f"{uri} is not a model's URI. Give one such as models:/m-1a2b…, models:/NAME/1, "
            "models:/NAME@ALIAS or runs:/RUN_ID/model."
        )
    raise GateError(f"No run in this store logged these files, so no audit covers them. {LOG_IT}")


def _plain(uri: str) -> str:
    """A local folder as its path, whether or not it is spelled as a file URI."""
    is_local = uri.startswith("file:///") and not set("?#") & set(uri)
    return url2pathname(uri.removeprefix("file://")) if is_local else uri


def _in_run(store: Store, run: Run, path: str) -> Location:
    """MLflow loads the run's files at this path, merged with its model of this name."""
    name = path.partition("/")[0]
    query = {"experiment_ids": [run.info.experiment_id], "filter_string": f"name = '{name}'"}
    named = every(store.client.search_logged_models, **query)
    model, *others = [model for model in named if model.source_run_id == run.info.run_id] or [None]
    if model is not None and others:  # MLflow loads the newest, but registers the highest step.
        raise GateError(
            f"Its run has {len(others) + 1} models named {name!r}. Give one by its own URI, "
            f"such as {model.model_uri}, the newest."
        )
    own = _among_artifacts(run, path)
    has_files = bool(store.sizes(own.files))
    if model is None and not has_files:
        raise MlflowException.invalid_parameter_value(f"The run has no model named {path!r}")
    if model is not None and (has_files or name != path):
        raise GateError(f"It mixes a run's files with a logged model. Use {model.model_uri}.")
    return own if model is None else _logged(store, model)


def _among_artifacts(run: Run, path: str) -> Location:
    if ".." in path.split("/") or "%" in path:
        raise InputError(f"The path {path!r} leaves its run's folder.")
    return Location(f"runs:/{run.info.run_id}/{path}", f"{run.info.artifact_uri}/{path}", run)


def _logged(store: Store, model: LoggedModel) -> Location:
    if not model.source_run_id:
        raise GateError(f"It was logged outside any run, so it has no audit. {LOG_IT}")
    run = store.client.get_run(model.source_run_id)
    return Location(model.model_uri, model.artifact_location, run, model.model_id)
