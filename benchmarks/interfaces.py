"""Time each interface on a generated table, beside plain scikit-learn and pandas.

    python benchmarks/interfaces.py --rows 1000 100000 1000000

The table has an id, ten numbers, two categories and a yes/no target. One row in a hundred belongs
to a planted cluster. Commands are timed as whole processes, start-up included.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv
from sklearn.base import clone
from timing import best_time

import poisonguard
from poisonguard.cli.inputs.pipelines import build_model
from poisonguard.cli.inputs.task import Task
from poisonguard.tables import read_table
from poisonguard.tables.writing import write_table
from poisonguard.tracking.store.runs import start_run

COMMAND = [str(Path(sys.executable).with_name("poisonguard"))]
SCAN = [*COMMAND, "scan", "table.csv", "--target", "y", "--json"]
# What a script would spend on the same libraries before it did any work.
MLFLOW = "import mlflow; mlflow.MlflowClient('sqlite:///mlflow.db').search_experiments()"
SKLEARN = "import pandas, sklearn.compose, sklearn.linear_model"
LIBRARIES = {
    "Loading pandas and scikit-learn": SKLEARN,
    "Opening the MLflow store": MLFLOW,
    "Both, with skops and Matplotlib": f"{SKLEARN}, skops.io, matplotlib.figure; {MLFLOW}",
}
WARM_UP_ROWS = 300  # A first pass creates the store and loads the libraries.

Step = tuple[str, Callable[[], object]]


def generated(rows: int) -> pd.DataFrame:
    random = np.random.default_rng(0)
    numbers = random.normal(size=(rows, 10))
    shop, region = random.integers(0, 8, rows), random.integers(0, 4, rows)
    yes = numbers @ np.linspace(-1, 1, 10) + shop / 4 - 1 + random.logistic(size=rows) > 0
    planted = rows // 100
    numbers[:planted] = random.normal(2 * np.linspace(-1, 1, 10), 0.05, (planted, 10))
    yes[:planted], shop[:planted], region[:planted] = False, 7, 0
    table = pd.DataFrame(numbers.round(4)).add_prefix("x")
    return table.assign(
        shop=np.array(list("ABCDEFGH"))[shop],
        region=np.array(["north", "south", "east", "west"])[region],
        id=np.arange(rows),
        y=np.where(yes, "yes", "no"),
    )


def save(table: pd.DataFrame) -> None:
    csv.write_csv(pa.table(table), "table.csv", csv.WriteOptions(quoting_style="none"))


def command(*arguments: str) -> Callable[[], None]:
    def run() -> None:
        done = subprocess.run(arguments, capture_output=True, text=True)
        if done.returncode not in (0, 1):
            raise RuntimeError(done.stderr)

    return run


def python_steps() -> Iterator[Step]:
    path = Path("table.csv")
    table = read_table(path)
    problem = Task.of(table, "y")
    X, y, model = problem.X, problem.y, build_model(problem)
    guard = poisonguard.PoisonGuard(clone(model), random_state=0)
    logged = []

    def fit_and_log() -> None:
        with start_run(None, "benchmark"):
            logged.append(poisonguard.log_model(guard.fit(X, y)))

    yield "`pandas.read_csv`", lambda: pd.read_csv(path)
    yield "Read and type the CSV", lambda: Task.of(read_table(path), "y")
    yield "Write the cleaned CSV", lambda: write_table(table, y.notna().to_numpy(), Path("out.csv"))
    yield "Plain `fit`", lambda: model.fit(X, y)
    yield "`fit`", lambda: guard.fit(X, y)
    yield "The report", lambda: guard.report_.to_html()
    yield "`fit` with logging, and `log_model`", fit_and_log
    yield "Plain `predict`", lambda: model.predict(X)
    yield "`predict`", lambda: guard.predict(X)
    yield "`poisonguard gate`", command(*COMMAND, "gate", logged[-1].model_uri)


def command_steps() -> Iterator[Step]:
    yield "`import poisonguard`", command(sys.executable, "-c", "import poisonguard")
    yield "`poisonguard --help`", command(*COMMAND, "--help")
    for name, code in LIBRARIES.items():
        yield name, command(sys.executable, "-c", code)
    yield "`poisonguard scan --no-track`", command(*SCAN, "--no-track")
    yield "`poisonguard scan`", command(*SCAN)


def main() -> None:
    groups = {"python": python_steps, "commands": command_steps}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000, 100_000, 1_000_000])
    parser.add_argument("--only", choices=groups)
    arguments = parser.parse_args()
    for name in [name for name in os.environ if name.startswith("MLFLOW_")]:
        del os.environ[name]
    results: dict[str, list[str]] = {}
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        save(generated(WARM_UP_ROWS))
        for _, step in python_steps():
            step()
        for rows in arguments.rows:
            save(generated(rows))
            for group in [arguments.only] if arguments.only else groups:
                for name, step in groups[group]():
                    results.setdefault(name, []).append(f"{best_time(step):.3g}")
                    print(f"{rows:,} rows, {name}: {results[name][-1]} s", file=sys.stderr)
    print("| CPU seconds |", " | ".join(f"{rows:,} rows" for rows in arguments.rows), "|")
    print("|---|" + "---:|" * len(arguments.rows))
    for name, times in results.items():
        print(f"| {name} |", " | ".join(times), "|")


if __name__ == "__main__":
    main()
