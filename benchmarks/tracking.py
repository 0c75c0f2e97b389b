"""Time logging and the gate, beside what MLflow alone takes to log the same rows and model.

python benchmarks/tracking.py [ROWS ...]
"""

import subprocess
import sys
import time
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow
import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

import poisonguard
from poisonguard.tracking.gate.decision import check_model
from poisonguard.tracking.store.runs import connect

COLUMNS = 20
TYPO_SHARE = 0.01


def table(rows):
    rng = np.random.default_rng(rows)
    X = pd.DataFrame(rng.normal(size=(rows, COLUMNS))).add_prefix("x")
    y = X @ rng.normal(size=COLUMNS) + rng.normal(size=rows)
    y.iloc[:: round(1 / TYPO_SHARE)] += 100
    return X, y.rename("y")


def command(*arguments):
    program = Path(sys.executable).with_name("poisonguard")
    subprocess.run([program, *arguments], capture_output=True, check=True)


def mlflow_alone(X, y, model):
    """The rows as a file, their lineage, and the model, all with MLflow's defaults."""
    with mlflow.start_run():
        rows = X.assign(y=y)
        rows.to_parquet("rows.parquet")
        mlflow.log_artifact("rows.parquet")
        mlflow.log_input(mlflow.data.from_pandas(rows, targets="y"))
        mlflow.sklearn.log_model(model, name="model")


def measure(rows, warming=False):
    seconds = {}

    def timed(step, work):
        start = time.perf_counter()
        result = work()
        seconds[step] = time.perf_counter() - start
        return result

    X, y = table(rows)
    mlflow.set_experiment(f"{rows} rows")
    # A numeric threshold makes each typo a finding of its own, which is the hard case to log.
    guard = poisonguard.PoisonGuard(Ridge(), threshold=120 / rows)
    timed("fit, no run", lambda: guard.fit(X, y))
    timed("report.html alone", guard.report_.to_html)
    with mlflow.start_run():
        timed("fit in a run", lambda: guard.fit(X, y))
        uri = timed("log_model", lambda: poisonguard.log_model(guard)).model_uri
    timed("register_model", lambda: poisonguard.register_model(uri, "model"))
    if not warming:
        timed("poisonguard gate", lambda: command("gate", uri))
        timed("poisonguard review", lambda: command("review", uri, "--drop", "1-10"))
        timed("gate after verdicts", lambda: check_model(uri))
        timed("MLflow alone", lambda: mlflow_alone(X, y, guard.estimator_))
    return seconds | {"findings": len(guard.report_.findings)}


if __name__ == "__main__":
    sizes = [int(size) for size in sys.argv[1:]] or [1_000, 100_000, 1_000_000]
    with TemporaryDirectory() as folder, chdir(folder):
        connect(f"sqlite:///{folder}/mlflow.db")
        measure(500, warming=True)
        print(pd.DataFrame({f"{size:,}": measure(size) for size in sizes}).round(2))
