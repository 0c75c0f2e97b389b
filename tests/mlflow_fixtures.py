"""Real MLflow stores and servers for the tests. Loaded as a plugin by conftest.py."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import uuid
from configparser import ConfigParser
from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock

import pytest
import requests

from tests.shell import user_environment

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

START_SECONDS = 180
PASSWORD = uuid.uuid4().hex  # Of every user of a test's server.


@dataclass
class Server:
    url: str
    process: subprocess.Popen

    def send(self, number):
        """Signal the server and its workers, which are a process group of their own."""
        os.killpg(self.process.pid, number)


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


@contextmanager
def tracking_to(uri, artifacts=None):
    """Point MLflow at a new experiment in this store, and leave no setting or run behind."""
    import mlflow

    with (
        mock.patch.dict(os.environ),
        mock.patch("mlflow.tracking.fluent._active_experiment_id", None),
    ):
        before = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
        mlflow.set_tracking_uri(uri)
        experiment = mlflow.create_experiment(f"test-{uuid.uuid4().hex[:8]}", artifacts)
        mlflow.set_experiment(experiment_id=experiment)
        try:
            yield mlflow.MlflowClient()
        finally:
            os.environ["MLFLOW_HTTP_REQUEST_MAX_RETRIES"] = "0"
            while mlflow.active_run():
                mlflow.end_run()
            mlflow.set_tracking_uri(before)


def delete_for_good(client, run_id):
    """Housekeeping on a local store: the run's traces go, then the run, then `mlflow gc` runs."""
    experiment_id = client.get_run(run_id).info.experiment_id
    client.delete_traces(experiment_id, max_timestamp_millis=2**53)
    client.delete_run(run_id)
    command = [sys.executable, "-m", "mlflow", "gc", "--backend-store-uri", client.tracking_uri]
    assert run_id in subprocess.run(command, capture_output=True, text=True, check=True).stdout


@contextmanager
def running_server(folder, database, app="poisonguard", **settings):
    """`mlflow server` on 127.0.0.1, with its files in `folder` and `settings` as variables."""
    port, log = free_port(), folder / "server.log"
    command = [sys.executable, "-m", "mlflow", "server", "--workers", "1", "--port", str(port)]
    command += ["--host", "127.0.0.1", "--backend-store-uri", database]
    command += ["--app-name", app] if app else []
    with log.open("w") as output:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=user_environment(MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false", **settings),
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    server = Server(f"http://127.0.0.1:{port}", process)
    try:
        deadline = time.monotonic() + START_SECONDS
        while not _answers(server.url):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        yield server
    finally:
        if process.poll() is None:
            server.send(signal.SIGKILL)
        process.wait()


def auth_settings(folder, sign_in="mlflow.server.auth:authenticate_request_basic_auth"):
    """The variables for a `poisonguard-auth` server in this folder, whose admin is "admin"."""
    config = ConfigParser()
    config["mlflow"] = {
        "default_permission": "READ",
        "database_uri": "sqlite:///basic_auth.db",
        "admin_username": "admin",
        "admin_password": PASSWORD,
        "authorization_function": sign_in,
        "auth_cache_ttl_seconds": "600",  # Hashing the password would take most of the time.
    }
    with (folder / "auth.ini").open("w") as file:
        config.write(file)
    return {
        "MLFLOW_AUTH_CONFIG_PATH": folder / "auth.ini",
        "MLFLOW_FLASK_SERVER_SECRET_KEY": uuid.uuid4().hex,
    }


def add_user(url, name):
    user, api = {"username": name, "password": PASSWORD}, f"{url}/api/2.0/mlflow/users/create"
    requests.post(api, json=user, auth=("admin", PASSWORD), timeout=60).raise_for_status()


def _answers(url):
    try:
        return requests.get(f"{url}/health", timeout=5).ok
    except requests.RequestException:
        return False


@pytest.fixture(scope="session")
def new_database(tmp_path_factory):
    """`new_database(folder)` puts an empty mlflow.db there and returns its URI.

    Creating MLflow's tables takes seconds, so that is done once and the file is copied.
    """
    import mlflow

    template = tmp_path_factory.mktemp("template") / "mlflow.db"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(template.parent)
        mlflow.MlflowClient(f"sqlite:///{template}").search_registered_models()
    return lambda folder: f"sqlite:///{shutil.copy(template, folder / 'mlflow.db')}"


@pytest.fixture
def store(new_database, tmp_path, monkeypatch):
    """An MlflowClient on an empty store in the test's folder, with an active experiment.

    The MLFLOW_* variables are set, so commands and child processes use the same store.
    POISONGUARD_TEST_STORE names a scratch database to use in place of SQLite.
    """
    monkeypatch.chdir(tmp_path)
    shared = os.environ.get("POISONGUARD_TEST_STORE")
    with tracking_to(shared or new_database(tmp_path), (tmp_path / "mlruns").as_uri()) as client:
        yield client
        for model in client.search_registered_models() if shared else ():
            client.delete_registered_model(model.name)


@pytest.fixture(scope="session")
def gated_server(new_database, tmp_path_factory):
    """One `mlflow server --app-name poisonguard` for the whole test run."""
    folder = tmp_path_factory.mktemp("server")
    with running_server(folder, new_database(folder)) as server:
        yield server


@pytest.fixture
def server(gated_server, tmp_path, monkeypatch):
    """Like `store`, but through the server at `.tracking_uri`, whose registry tests share."""
    monkeypatch.chdir(tmp_path)
    with tracking_to(gated_server.url) as client:
        yield client
