"""The whole default fit of a logistic model, beside plain fits and cleanlab's Datalab.

    python benchmarks/detection_speed.py --rows 100000 1000000

The table has 50 columns, and 1% of its rows are a planted cluster. Datalab gets the features and
out-of-fold probabilities, whose five fits are not counted against it.
"""

import argparse
import time
import tracemalloc

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

from poisonguard import PoisonGuard

COLUMNS, MOST_PEER_ROWS = 50, 100_000


def generated(rows):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(rows, COLUMNS))
    score = X @ rng.normal(0, 0.3, COLUMNS)
    y, poison = (score + rng.logistic(size=rows) > 0).astype(int), np.arange(rows) % 100 == 0
    centre = X[np.argsort(score)[rows // 20]]
    X[poison], y[poison] = rng.normal(centre, 0.1, (poison.sum(), COLUMNS)), 1
    return X, y, poison


def seconds(work, repeats=1):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def datalab(X, y):
    from cleanlab import Datalab

    chances = cross_val_predict(LogisticRegression(), X, y, method="predict_proba")
    lab = Datalab({"y": y}, label_name="y", verbosity=0)
    return seconds(lambda: lab.find_issues(features=X, pred_probs=chances))


def measure(rows, peer):
    X, y, poison = generated(rows)
    guard = PoisonGuard(LogisticRegression(), random_state=0)
    plain = seconds(lambda: LogisticRegression().fit(X, y), repeats=3)
    ours = seconds(lambda: guard.fit(X, y), repeats=2)
    tracemalloc.start()
    guard.fit(X, y)
    peak = 1 + tracemalloc.get_traced_memory()[1] / X.nbytes
    tracemalloc.stop()
    print(
        f"{rows:,} rows: {ours:.2f} s, {ours / plain:.0f} plain fits, peak {peak:.1f} × the data "
        f"with the data itself; flagged {guard.flagged_[poison].mean():.1%} of the cluster and "
        f"{guard.flagged_[~poison].sum()} other rows",
        flush=True,
    )
    if peer and rows <= MOST_PEER_ROWS:
        theirs = datalab(X, y)
        print(f"  Datalab.find_issues: {theirs:.2f} s, {theirs / ours:.1f} times as long")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000, 100_000, 1_000_000])
    parser.add_argument("--no-peer", action="store_true")
    args = parser.parse_args()
    for rows in args.rows:
        measure(rows, not args.no_peer)
