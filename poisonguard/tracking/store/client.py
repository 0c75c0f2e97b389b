"""Reaching the MLflow store: its files, its paged lists, and a server that may be gone."""

import hashlib
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass, field
from multiprocessing.pool import ThreadPool
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar
from urllib.parse import urlsplit

import mlflow
from mlflow.exceptions import MlflowException

from poisonguard.tracking import compat

T = TypeVar("T")

# Left alone, MLflow retries one call for four minutes. Each health check is tried twice, and a fit
# makes two before it starts any work, so either wait adds up to under 15 seconds.
IDLE_TIMEOUT_SECONDS = 3
BUSY_TIMEOUT_SECONDS = 6
CHECK_EVERY_SECONDS = 2
OLDEST_SERVER = (3, 1)
PROXIED_SCHEMES = ("mlflow-artifacts", "http", "https")
PROXY_ROUTE = "/api/2.0/mlflow-artifacts/artifacts"


class UnreadableError(Exception):
    """Something that poisonguard stored is missing, damaged, or from a later release."""


STORE_ERRORS = (MlflowException, OSError, UnreadableError)


@dataclass(frozen=True)
class Store:
    """The current MLflow store. Inside a server, `served_from` is its artifact destination."""

    client: mlflow.MlflowClient = field(default_factory=mlflow.MlflowClient)
    served_from: str | None = None

    @contextmanager
    def fetched(self, uri: str) -> Iterator[Path]:
        """The file or folder at this URI on local disk, for reading only."""
        uri = self._direct(uri)
        with TemporaryDirectory() as folder:
            in_place = urlsplit(uri).scheme in ("", "file")
            with _as_store_error(), compat.progress_hidden():
                path = mlflow.artifacts.download_artifacts(
                    uri,
                    dst_path=None if in_place else folder,
                    tracking_uri=self._proxy(uri),
                )
            yield Path(path)

    def tag_experiment(self, experiment_id: str, key: str, value: str) -> None:
        """Set the tag, even while another process is setting it for the first time."""
        try:
            self.client.set_experiment_tag(experiment_id, key, value)
        except MlflowException:  # Both tried to insert it. Now it is there, and is updated.
            self.client.set_experiment_tag(experiment_id, key, value)

    def sizes(self, uri: str) -> dict[str, int | None]:
        """The size in bytes of each entry in the folder at this URI."""
        uri = self._direct(uri)
        with _as_store_error():
            entries = mlflow.artifacts.list_artifacts(uri, tracking_uri=self._proxy(uri))
        return {entry.path.rpartition("/")[2]: entry.file_size for entry in entries}

    def upload(self, file: Path, uri: str) -> None:
        """Put the file in the folder at this URI, which need not be a run's."""
        with _as_store_error():
            compat.upload(file, self._direct(uri))

    def _proxy(self, uri: str) -> str | None:
        """The server behind a proxied URI. For a bucket, MLflow 3.1 would take it for a key."""
        return self.client.tracking_uri if urlsplit(uri).scheme in PROXIED_SCHEMES else None

    def _direct(self, uri: str) -> str:
        """A server reads its own artifacts from where it keeps them, and calls no one by HTTP."""
        parts = urlsplit(uri)
        if self.served_from is None or parts.scheme not in PROXIED_SCHEMES:
            return uri
        path = parts.path.rpartition(PROXY_ROUTE)[2]
        if not self.served_from or ".." in path.split("/") or "%" in path:
            raise UnreadableError(f"This server does not hold the files at {uri}.")
        return f"{self.served_from.rstrip('/')}/{compat.in_workspace(path.lstrip('/'))}"


@contextmanager
def _as_store_error() -> Iterator[None]:
    """The clients of S3, Azure and the like have errors of their own, which MLflow lets by."""
    try:
        yield
    except STORE_ERRORS:
        raise
    except Exception as error:
        raise OSError(f"The artifact store failed: {error}") from error


def every(search: Callable[..., Any], **query: Any) -> Iterator[Any]:
    """The results of an MLflow search, across all its pages."""
    page = search(**query)
    yield from page
    while page.token:
        page = search(**query, page_token=page.token)
        yield from page


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_server(timeout: int = IDLE_TIMEOUT_SECONDS) -> None:
    """Raise ConnectionError within seconds if the store is a server that is silent or too old."""
    if not _is_server():
        return
    uri = mlflow.get_tracking_uri()
    host = urlsplit(uri).netloc.rpartition("@")[2]  # The URI may hold a password.
    try:
        release = re.fullmatch(r"(\d+)\.(\d+)\S*", compat.server_version(uri, timeout))
    except MlflowException as error:
        raise ConnectionError(
            f"The MLflow server at {host} does not answer. Start it, or check MLFLOW_TRACKING_URI."
        ) from error
    if release and tuple(map(int, release.groups())) < OLDEST_SERVER:
        raise ConnectionError(
            f"The server at {host} runs MLflow {release[0]}, and poisonguard needs "
            f"{'.'.join(map(str, OLDEST_SERVER))} or later. Upgrade the server."
        )


def while_reachable(work: Callable[[], T]) -> T:
    """Do the work, however long it takes, but stop waiting for it once the server is gone."""
    if not _is_server():
        return work()
    check_server()
    with ThreadPool(1) as pool:  # Unlike an executor's, its thread does not hold up the exit.
        result = pool.apply_async(copy_context().run, (work,))
        result.wait(CHECK_EVERY_SECONDS)
        while not result.ready():
            check_server(BUSY_TIMEOUT_SECONDS)
            result.wait(CHECK_EVERY_SECONDS)
        return result.get()


def _is_server() -> bool:
    return urlsplit(mlflow.get_tracking_uri()).scheme in ("http", "https")
