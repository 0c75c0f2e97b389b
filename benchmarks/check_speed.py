"""Time the check of a batch against one plain fit, in Python and through the command.

python benchmarks/check_speed.py [--approved 5000 1000000] [--columns 50]

A batch is a hundredth of the approved rows, and at least 500. Times are CPU seconds. The plain fit
is a logistic model on the approved rows; as a command it also starts Python and reads their file.
"""

import argparse
import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from poisonguard.check import check_batch

COMMAND = "from poisonguard.cli import app; app()"
PLAIN = (
    "import sys, pandas; from sklearn.linear_model import LogisticRegression; "
    "X = pandas.read_parquet(sys.argv[1]); y = X.pop('label'); LogisticRegression().fit(X, y)"
)


def table(rows, columns):
    """Correlated columns, as real ones are."""
    rng = np.random.default_rng(0)
    mixing = np.eye(columns) + 0.5 * rng.normal(size=(columns, columns)) / np.sqrt(columns)
    X = rng.normal(size=(rows, columns)) @ mixing
    y = rng.random(rows) < expit(3 * X @ rng.normal(size=columns) / np.sqrt(columns))
    return pd.DataFrame(X).add_prefix("x"), pd.Series(y.astype(int), name="label")


def seconds(work, *arguments, **options):
    start = time.process_time()
    result = work(*arguments, **options)
    return time.process_time() - start, result


def command_seconds(code, *arguments):
    def used():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    start = used()
    done = subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True)
    assert done.returncode in (0, 1), done.stderr
    return used() - start


def measure(n_approved, columns, folder):
    n_new = max(500, n_approved // 100)
    X, y = table(n_approved + n_new, columns)
    approved = {"X_approved": X[n_new:], "y_approved": y[n_new:]}
    plain = min(seconds(LogisticRegression().fit, *approved.values())[0] for _ in range(2))
    old, new = folder / "approved.parquet", folder / "new.parquet"
    X.assign(label=y)[n_new:].to_parquet(old)
    script = command_seconds(PLAIN, old)
    print(f"{n_new:,} new rows against {n_approved:,}: a plain fit takes {plain:.2f} s")
    for case, flips in (("honest", 0), ("a tenth flipped", n_new // 10)):
        labels = y[:n_new].mask(y.index[:n_new] < flips, 1 - y)
        took, report = seconds(check_batch, LogisticRegression(), X[:n_new], labels, **approved)
        X[:n_new].assign(label=labels).to_parquet(new)
        whole = command_seconds(
            COMMAND, "check", new, "--approved", old, "--target", "label", "--no-track"
        )
        print(
            f"  {case}, {'accepted' if report.passed else 'rejected'}: check_batch {took:.2f} s "
            f"({took / plain:.1f} fits); command {whole:.1f} s ({whole / script:.1f} fits)",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--approved", nargs="+", type=int, default=[5_000, 1_000_000])
    parser.add_argument("--columns", type=int, default=50)
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        for rows in options.approved:
            measure(rows, options.columns, Path(folder))
