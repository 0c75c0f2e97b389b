"""What a fit and a gate check take as an experiment's reviewed audits pile up.

    python benchmarks/history.py [--audits 2 200 2000]

Each audit is a real run on one table, with a new typo, which then gets a Keep or a Drop.
Times are CPU seconds, in a SQLite store. Building 2,000 audits takes about half an hour.
"""

import argparse
from contextlib import chdir
from tempfile import TemporaryDirectory

import mlflow
import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge
from timing import timed

import poisonguard
from poisonguard.tracking.gate.decision import check_model
from poisonguard.tracking.review.verdicts import record_verdict
from poisonguard.tracking.store.runs import connect

ROWS, REPEATS = 200, 5


def fitted(seed):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(ROWS, 3))).add_prefix("x")
    y = (X.sum(axis=1) + rng.normal(size=ROWS)).rename("y")
    y.iloc[0] += 1000 + seed
    return poisonguard.PoisonGuard(Ridge(), threshold=2.0).fit(X, y)


def reviewed(seed):
    with mlflow.start_run():
        audit = poisonguard.log_audit(fitted(seed))
    record_verdict(audit, np.array([0]), keep=seed % 2 == 1, author="reviewer")


def measure(seed):
    with mlflow.start_run():
        fit = timed(lambda: fitted(seed))[1]
    with mlflow.start_run():
        uri = poisonguard.log_model(fitted(seed)).model_uri
    gate = timed(lambda: check_model(uri))[1]
    return {
        "fit in a run": fit,
        "gate check": gate,
        "fit and verdict": timed(lambda: reviewed(seed))[1],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--audits", type=int, nargs="+", default=[2, 200, 2000])
    with TemporaryDirectory() as folder, chdir(folder):
        connect(f"sqlite:///{folder}/mlflow.db")
        mlflow.set_experiment("history")
        done = 0
        for count in parser.parse_args().audits:
            for seed in range(done, count):
                reviewed(seed)
            done = count + REPEATS
            times = pd.DataFrame(map(measure, range(count, done))).min()
            print(f"After {count:,} reviewed audits: {times.round(2).to_dict()}", flush=True)
