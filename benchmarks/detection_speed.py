"""The whole default fit of a logistic model, beside plain fits and cleanlab's Datalab.

    python benchmarks/detection_speed.py --rows 100000 1000000

The table has 50 columns. It is timed clean, and with a planted cluster in 1% of its rows. Datalab
gets the features and out-of-fold probabilities. It is timed without and with the five fits for
those, and the one for the model.
"""

import argparse
import time
import tracemalloc
from contextlib import redirect_stdout

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

from poisonguard import PoisonGuard

COLUMNS, SMALL, MOST_PEER_ROWS = 50, 10_000, 100_000


def generated(rows, planted=True):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(rows, COLUMNS))
    score = X @ rng.normal(0, 0.3, COLUMNS)
    y, poison = (score + rng.logistic(size=rows) > 0).astype(int), np.arange(rows) % 100 < planted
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


def datalab(X, y, repeats):
    """The seconds for its search, and for the fits that go with it."""
    from cleanlab import Datalab

    def fits():
        LogisticRegression().fit(X, y)
        return cross_val_predict(LogisticRegression(), X, y, method="predict_proba")

    chances, labs = fits(), [Datalab({"y": y}, label_name="y", verbosity=0) for _ in range(repeats)]
    with redirect_stdout(None):
        search = seconds(lambda: labs.pop().find_issues(features=X, pred_probs=chances), repeats)
    return search, seconds(fits, repeats)


def measure(rows, planted, peer):
    X, y, poison = generated(rows, planted)
    guard, repeats = PoisonGuard(LogisticRegression(), random_state=0), 3 if rows > SMALL else 10
    plain = seconds(lambda: LogisticRegression().fit(X, y), repeats)
    ours = seconds(lambda: guard.fit(X, y), repeats)
    tracemalloc.start()
    guard.fit(X, y)
    peak = 1 + tracemalloc.get_traced_memory()[1] / X.nbytes
    tracemalloc.stop()
    print(
        f"{rows:,} rows: {ours:.3g} s, {ours / plain:.1f} plain fits, peak {peak:.1f} × the data "
        f"with the data itself; flagged {guard.flagged_[poison].sum()} of {poison.sum()} planted "
        f"rows and {guard.flagged_[~poison].sum()} others",
        flush=True,
    )
    if peer and rows <= MOST_PEER_ROWS:
        search, fits = datalab(X, y, 1 if rows > SMALL else repeats)
        print(f"  Datalab.find_issues: {search:.3g} s, and {search + fits:.3g} s with its fits")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000, 100_000, 1_000_000])
    parser.add_argument("--no-peer", action="store_true")
    args = parser.parse_args()
    for rows in args.rows:
        for planted in (False, True):
            measure(rows, planted, not args.no_peer)
