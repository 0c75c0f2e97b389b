"""Artifacts in a bucket, a registry apart from the runs, workspaces, and runs that have ended."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import mlflow
import numpy as np
import pytest
import requests

import poisonguard
from poisonguard import GateError, register_model
from poisonguard.errors import InputError
from poisonguard.tracking import compat
from poisonguard.tracking.gate.decision import check_model
from poisonguard.tracking.store import registry, runs
from tests.mlflow_fixtures import free_port, running_server, tracking_to
from tests.tracking.cases import TYPOS, cleaning, files_of, holding, logged, run, table


@pytest.fixture(scope="module")
def s3_server():
    """The variables that lead to a bucket `models` on 127.0.0.1, and to nowhere else."""
    port = free_port()
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", port, verbose=False)
    server.start()
    url = f"http://127.0.0.1:{port}"
    requests.put(f"{url}/models", timeout=30).raise_for_status()
    yield {
        "MLFLOW_S3_ENDPOINT_URL": url,
        "AWS_ENDPOINT_URL": url,
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    server.stop()


@pytest.fixture
def bucket(s3_server, new_database, tmp_path, monkeypatch):
    """Like `store`, with the artifacts in the bucket."""
    for name, value in s3_server.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    with tracking_to(new_database(tmp_path), f"s3://models/{tmp_path.name}") as client:
        yield client


@contextmanager
def answering(status, body=""):
    """A server on 127.0.0.1 that gives one answer to everything."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode())

        do_PUT = do_POST = do_HEAD = do_GET

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def whole_job(name):
    """Hold, refuse, drop, fit again, register, and serve."""
    X, y = table()
    first = holding()
    with pytest.raises(GateError, match="held"):
        register_model(logged(first), name)
    drops = [part for row in TYPOS for part in ("--drop-row", row)]
    assert run("review", poisonguard.log_audit(first).run_id, *drops).exit_code == 0
    second = cleaning()
    register_model(logged(second), name, alias="live")
    assert [finding.kind for finding in second.report_.findings] == ["verdict"]
    assert check_model(f"models:/{name}@live").passed
    served = mlflow.pyfunc.load_model(f"models:/{name}@live")
    np.testing.assert_allclose(served.predict(X), second.predict(X))
    assert cleaning(approved_model=f"models:/{name}@live").fit(X, y).flagged_[TYPOS].all()


def test_the_whole_job_with_artifacts_in_a_bucket(bucket):
    whole_job("homes")


def test_a_bucket_that_refuses_costs_no_fit_and_passes_no_model(bucket, monkeypatch):
    uri = logged(cleaning())
    with answering(403) as url, monkeypatch.context() as patch:
        patch.setenv("MLFLOW_S3_ENDPOINT_URL", url)
        with mlflow.start_run(), pytest.warns(UserWarning, match="audit was not logged.*403"):
            guard = cleaning().fit(*table())
        assert run("gate", uri).exit_code == 2
    assert guard.flagged_[TYPOS].all()
    assert check_model(poisonguard.log_model(guard).model_uri).passed


@pytest.mark.heavy
def test_a_gated_registry_on_a_server_of_its_own(bucket, s3_server, new_database, tmp_path):
    (folder := tmp_path / "registry").mkdir()
    settings = s3_server | {"POISONGUARD_TRACKING_URI": bucket.tracking_uri}
    with running_server(folder, new_database(folder), **settings) as server:
        mlflow.set_registry_uri(server.url)
        try:
            held = mlflow.get_logged_model(logged(holding()).removeprefix("models:/"))
            with pytest.raises(mlflow.MlflowException, match=r"Blocked.*held"):
                mlflow.MlflowClient().create_model_version("homes", held.artifact_location)
            whole_job("homes")
        finally:
            mlflow.set_registry_uri(None)
    assert not bucket.search_registered_models()


def test_a_registry_in_a_database_of_its_own(store, new_database, tmp_path):
    (folder := tmp_path / "registry").mkdir()
    mlflow.set_registry_uri(new_database(folder))
    try:
        whole_job("homes")
    finally:
        mlflow.set_registry_uri(None)
    assert not store.search_registered_models()


@pytest.mark.heavy
@pytest.mark.skipif(not hasattr(mlflow, "set_workspace"), reason="this MLflow has no workspaces")
def test_a_workspace_with_its_own_proxied_root(new_database, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with running_server(
        tmp_path, new_database(tmp_path), MLFLOW_ENABLE_WORKSPACES="true"
    ) as server:
        workspace = {"name": "team", "default_artifact_root": "mlflow-artifacts:/own"}
        url = f"{server.url}/api/3.0/mlflow/workspaces"
        requests.post(url, json=workspace, timeout=30).raise_for_status()
        monkeypatch.setenv("MLFLOW_WORKSPACE", "team")
        with tracking_to(server.url):
            whole_job("homes")


def test_a_registry_that_serves_its_own_copy_and_takes_no_dots(store, tmp_path, monkeypatch):
    """What MLflow's source says of Unity Catalog, played by a local registry."""
    monkeypatch.setattr(registry, "UNITY_CATALOG", ("sqlite", "postgresql"))
    uri = logged(cleaning())
    assert register_model(uri, "homes", alias="live").tags.keys() == {"poisonguard_audit"}
    copy = mlflow.artifacts.download_artifacts(str(files_of(uri)), dst_path=tmp_path / "copy")
    monkeypatch.setattr(mlflow.MlflowClient, "get_model_version_download_uri", lambda *_: copy)
    assert check_model("models:/homes@live").passed
    (tmp_path / copy / "requirements.txt").write_text("something-else")
    assert "files have changed" in str(check_model("models:/homes@live"))


def test_a_run_is_left_as_it_ended_whichever_experiment_is_set(store):
    with pytest.raises(KeyError), mlflow.start_run() as active:
        guard = cleaning().fit(*table())
        raise KeyError
    before = store.get_run(active.info.run_id).info
    other = mlflow.set_experiment(f"after-{before.run_id}")
    model = poisonguard.log_model(guard)
    after = store.get_run(model.run_id).info
    assert (after.run_id, after.status, after.end_time) == (
        before.run_id,
        "FAILED",
        before.end_time,
    )
    assert check_model(model.model_uri).passed
    with mlflow.start_run() as later:
        assert later.info.experiment_id == other.experiment_id


def test_an_old_server_is_named_as_such(store):
    with answering(200, "2.22.1") as url:
        with pytest.raises(InputError, match=r"runs MLflow 2\.22\.1.*Upgrade the server"):
            runs.connect(url)
        with pytest.raises(ConnectionError, match="Upgrade the server"):
            poisonguard.log_model(cleaning().fit(*table()))


def test_printing_that_the_user_turned_off_stays_off(store, monkeypatch):
    monkeypatch.setattr(compat.MLFLOW_LOGGING_STREAM, "enabled", False)
    register_model(logged(cleaning()), "homes")
    assert not compat.MLFLOW_LOGGING_STREAM.enabled
