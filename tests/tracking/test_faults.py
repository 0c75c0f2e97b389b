"""Logging that stops part way never leaves an audit that passes, and never loses the fit."""

import errno
import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import mlflow
import pandas as pd
import pytest

import poisonguard
from poisonguard.tracking.gate.decision import check_model
from poisonguard.tracking.store import client as stores
from tests.mlflow_fixtures import free_port
from tests.tracking.cases import TYPOS, cleaning, folder_of, log_plainly, positions, run, table

NOT_LOGGED = "its audit was not logged"
WRITES = ["log_artifacts", "log_inputs", "log_batch"]

KILLED_BEFORE_THE_LAST_WRITE = """
import os, signal, mlflow
from poisonguard.report import Report
from tests.tracking.cases import cleaning, table

log_batch = mlflow.MlflowClient.log_batch
def dying(client, run_id, **batch):
    if any(tag.key.startswith("poisonguard.audit.") for tag in batch.get("tags", ())):
        os.kill(os.getpid(), signal.SIGKILL)
    log_batch(client, run_id, **batch)
mlflow.MlflowClient.log_batch, Report.to_html = dying, lambda report, **options: ""
with mlflow.start_run():
    cleaning(random_state=0).fit(*table())
"""


def test_a_disk_that_fills_at_any_write_leaves_no_audit(store, monkeypatch):
    writes, room = [], None

    def counted(write):
        def call(*arguments, **options):
            writes.append(write.__name__)
            if room is not None and len(writes) > room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return write(*arguments, **options)

        return call

    for name in WRITES:
        monkeypatch.setattr(mlflow.MlflowClient, name, counted(getattr(mlflow.MlflowClient, name)))
    with mlflow.start_run():
        cleaning().fit(*table())
    assert set(writes) == set(WRITES)
    for limit in range(len(writes)):
        with mlflow.start_run():
            writes.clear()
            room = limit
            with pytest.warns(UserWarning, match=f"{NOT_LOGGED}.*No space left"):
                guard = cleaning().fit(*table())
            with pytest.raises(OSError, match="No space left"):
                poisonguard.log_model(guard)
            room = None
            uri = log_plainly(guard)
            assert "has no audit" in check_model(uri).reasons[0]
            poisonguard.log_audit(guard)
            assert check_model(uri).passed


def test_files_that_really_cannot_be_written_lose_no_fit(store):
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    with mlflow.start_run():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**21, before[1]))
        try:
            with pytest.warns(UserWarning, match=f"{NOT_LOGGED}.*too large"):
                guard = cleaning().fit(*table(100_000))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
        assert "has no audit" in check_model(log_plainly(guard)).reasons[0]


@pytest.mark.heavy
def test_a_process_killed_while_logging_leaves_no_audit(store, tmp_path):
    root = str(Path(__file__).parents[2])
    command = [sys.executable, "-c", KILLED_BEFORE_THE_LAST_WRITE]
    killed = subprocess.run(command, env=os.environ | {"PYTHONPATH": root}, check=False)
    assert killed.returncode == -signal.SIGKILL and list(tmp_path.rglob("audit.json"))
    same_model = cleaning(random_state=0).fit(*table())
    with mlflow.start_run(mlflow.search_runs()["run_id"].item()):
        assert "has no audit" in check_model(log_plainly(same_model)).reasons[0]


@contextmanager
def pointed_at(uri):
    before = mlflow.get_tracking_uri()
    mlflow.set_tracking_uri(uri)
    try:
        yield
    finally:
        mlflow.set_tracking_uri(before)


def test_a_server_that_is_down_costs_a_warning_and_the_audit_is_logged_later(store):
    with mlflow.start_run() as active, pointed_at(f"http://me:hunter2@127.0.0.1:{free_port()}"):
        with pytest.warns(UserWarning, match="does not answer") as caught:
            guard = cleaning().fit(*table())
        assert NOT_LOGGED in str(caught[-1].message) and "hunter2" not in str(caught[-1].message)
        assert positions(guard.flagged_) == TYPOS
        assert run("gate", "models:/homes/1").exit_code == 2
    uri = poisonguard.log_model(guard).model_uri
    assert check_model(uri).audit.run_id == active.info.run_id


def test_a_server_that_accepts_but_never_answers_is_given_up_on(store, monkeypatch):
    monkeypatch.setattr(stores.check_server, "__defaults__", (1,))
    with socket.create_server(("127.0.0.1", 0)) as silent, mlflow.start_run():
        address = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with pointed_at(address), pytest.warns(UserWarning, match="does not answer"):
            assert positions(cleaning().fit(*table()).flagged_) == TYPOS


@pytest.mark.heavy
def test_a_server_that_freezes_part_way_leaves_no_audit(server, gated_server, monkeypatch):
    frozen, done = threading.Event(), threading.Event()

    def freezing(*arguments):
        monkeypatch.setattr(stores, "BUSY_TIMEOUT_SECONDS", 1)
        gated_server.send(signal.SIGSTOP)
        frozen.set()
        done.wait(120)  # A call that gets no answer for as long as the test lasts.
        raise ConnectionError

    monkeypatch.setattr(stores, "BUSY_TIMEOUT_SECONDS", 20)  # Until then, bear a busy machine.
    with mlflow.start_run():
        with monkeypatch.context() as patch:
            patch.setattr(mlflow.MlflowClient, "log_inputs", freezing)
            try:
                with pytest.warns(UserWarning, match=f"{NOT_LOGGED}.*does not answer"):
                    guard = cleaning().fit(*table())
            finally:
                gated_server.send(signal.SIGCONT)
                done.set()
        assert frozen.is_set()
        monkeypatch.setattr(stores, "BUSY_TIMEOUT_SECONDS", 20)
        assert "has no audit" in check_model(log_plainly(guard)).reasons[0]
        assert check_model(poisonguard.log_model(guard).model_uri).passed


@pytest.mark.parametrize("one_run", [False, True])
# When two writers insert one tag, MLflow tries again and succeeds, but SQLAlchemy warns.
@pytest.mark.filterwarnings("ignore:New instance <SqlTag")
def test_concurrent_fits_do_not_mix(store, one_run):
    shared = store.create_run(os.environ["MLFLOW_EXPERIMENT_ID"]).info.run_id if one_run else None

    def fit(seed):
        X, y = table(200 + seed, seed, typos=[seed, 100 + seed])
        with mlflow.start_run(shared):
            guard = cleaning(max_removed=0.2 * (seed % 2)).fit(X, y)
            return guard, poisonguard.log_model(guard).model_uri

    with ThreadPoolExecutor(4) as pool:
        fits = list(pool.map(fit, range(4)))
    for seed, (guard, uri) in enumerate(fits):
        findings = pd.read_parquet(folder_of(guard) / "findings.parquet")
        assert sorted(findings["row"]) == [seed, 100 + seed]
        decision = check_model(uri)
        assert (decision.passed, decision.audit.summary["rows"]) == (seed % 2 == 1, 200 + seed)
