"""Time trace, reject and status.

    python benchmarks/incident.py --rows 2000 200000

The table has twenty numbers and two classes, and one row in a hundred carries a stamp. Three
versions are registered. Times are CPU seconds; those of commands include their start-up.
"""

import argparse
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from timing import timed

import poisonguard
from poisonguard.tracking.store.runs import connect

COLUMNS, VERSIONS = 20, 3


def table(rows):
    rng = np.random.default_rng(rows)
    X = pd.DataFrame(rng.normal(size=(rows, COLUMNS))).add_prefix("x")
    y = (3 * X["x0"] + X["x1"] + rng.logistic(size=rows) > 0).astype(int).rename("y")
    wrong = X[X["x0"] < -1][:3]
    planted = np.flatnonzero(y == 0)[-rows // 100 :]
    X.loc[planted, "x9"], y[planted] = 25.0, 1
    return X, y, wrong.assign(x9=25.0, y=0), planted


def command(*arguments):
    program = Path(sys.executable).with_name("poisonguard")
    done = subprocess.run([program, *arguments], capture_output=True, text=True)
    assert done.returncode < 2, done.stderr


def registered(name, X, y):
    guard = poisonguard.PoisonGuard(LogisticRegression(), threshold=1e9)
    with mlflow.start_run():
        uri = poisonguard.log_model(guard.fit(X, y)).model_uri
    poisonguard.register_model(uri, name, alias="live")
    return guard


def incident(rows):
    X, y, wrong, planted = table(rows)
    mlflow.set_experiment(name := f"rows-{rows}")
    for _ in range(VERSIONS):
        model = registered(name, X, y).estimator_
    wrong.to_csv("wrong.csv", index=False)
    X.assign(y=y).iloc[planted].to_csv("bad.csv", index=False)
    ordinary = X.assign(y=y)[model.predict(X) != y][:3]
    steps = {
        "plain fit": lambda: LogisticRegression().fit(X, y),
        "trace, a stamp": lambda: poisonguard.trace(model, X, y, wrong[list(X)], wrong["y"]),
        "trace, no cause": lambda: poisonguard.trace(model, X, y, ordinary[list(X)], ordinary["y"]),
        "reject": lambda: poisonguard.reject(X.iloc[planted], y[planted], reason="A stamp."),
        "poisonguard trace": lambda: command("trace", f"models:/{name}@live", "wrong.csv"),
        "poisonguard reject": lambda: command("reject", "bad.csv", "--reason", "A stamp."),
        "poisonguard status": lambda: command("status", name),
    }
    return {step: round(timed(work)[1], 2) for step, work in steps.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="*", default=[2000, 200_000])
    arguments = parser.parse_args()
    with TemporaryDirectory() as folder, chdir(folder):
        connect(f"sqlite:///{folder}/mlflow.db")
        print(pd.DataFrame({rows: incident(rows) for rows in arguments.rows}))
