"""Two Dask worker processes give the findings of one process, even when one of them is killed."""

import os
import signal
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import joblib
import numpy as np
import pytest
from sklearn.base import BaseEstimator, RegressorMixin

from poisonguard import PoisonGuard
from poisonguard.utils.progress import parallel

distributed = pytest.importorskip("distributed")

from integrations.dask_refits import fit_on_cluster, local_client  # noqa: E402

rng = np.random.default_rng(0)
X = rng.normal(size=(400, 3))
SOURCES = np.arange(len(X)) % 10
y = X @ [3.0, -2, 1] + rng.normal(0, 0.5, len(X)) + 4 * (SOURCES == 3)
y[:3] += 1000
FATAL_FIT = 12  # Well inside each worker's half of the 60 sampled refits.


class Logged(RegressorMixin, BaseEstimator):
    """Least squares that notes which process fits it, and can kill the one worker `victim`."""

    def __init__(self, log, victim=None):
        self.log, self.victim = log, victim

    def fit(self, X, y):
        with Path(self.log).open("a") as log:
            print(os.getpid(), file=log)
        if os.getpid() == self.victim and fitters(self.log).count(self.victim) == FATAL_FIT:
            os.kill(self.victim, signal.SIGKILL)
        self.coef_ = np.linalg.lstsq(np.c_[X, np.ones(len(X))], y)[0]
        return self

    def predict(self, X):
        return np.c_[X, np.ones(len(X))] @ self.coef_


def fitters(log):
    return [int(line) for line in Path(log).read_text().split()]


def outcome(guard):
    findings = [(f.rows.tolist(), f.outcome, f.reason, f.shift) for f in guard.report_.findings]
    return findings, guard.influence_.tolist(), guard.estimator_.coef_.tolist()


@pytest.fixture
def client():
    """Two worker processes with no nanny, so that one that is killed stays dead."""
    with distributed.Client(n_workers=0, host="127.0.0.1", dashboard_address=None) as client:
        command = [sys.executable, "-m", "dask", "worker", client.scheduler.address]
        command += ["--host=127.0.0.1", "--nthreads=1", "--no-nanny", "--no-dashboard"]
        workers = [subprocess.Popen(command, cwd=Path(__file__).parents[2]) for _ in range(2)]
        try:
            client.wait_for_workers(2, timeout=300)
            yield client
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    log = str(tmp_path_factory.mktemp("alone") / "log")
    guard = PoisonGuard(Logged(log), random_state=0).fit(X, y, provenance=SOURCES)
    assert set(fitters(log)) == {os.getpid()}
    assert guard.flagged_[:3].all()
    return outcome(guard)


@pytest.mark.parametrize("kill", [False, True])
def test_two_workers_find_what_one_process_finds(request, alone, kill, tmp_path):
    with nullcontext(request.getfixturevalue("client")) if kill else local_client() as client:
        workers, log = list(client.run(os.getpid).values()), str(tmp_path / "log")
        guard = PoisonGuard(Logged(log, workers[0] if kill else None), random_state=0)
        assert outcome(fit_on_cluster(client, guard, X, y, provenance=SOURCES)) == alone
        assert len(workers) == 2
        assert min(map(fitters(log).count, workers)) >= FATAL_FIT
        assert set(client.run(os.getpid).values()) == set(workers[kill:])


def test_large_items_survive_a_killed_worker(client, tmp_path):
    caller, killed = os.getpid(), tmp_path / "killed"

    def first(rows):
        if rows[0] == 20 and os.getpid() != caller and not killed.exists():
            killed.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return rows[0]

    with joblib.parallel_config(backend="dask", client=client, n_jobs=-1):
        results = parallel(first, [np.full(500, item) for item in range(80)], "Testing")
    assert results == list(range(80))
    assert killed.exists()
