"""CPU seconds for each explanation and for the report, and how often `groups` is right.

python benchmarks/explain.py speed [--rows 1000 100000 1000000]
python benchmarks/explain.py groups
"""

import argparse
import time

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, Ridge

from poisonguard import Influence, PoisonGuard

LAYOUTS = {
    "6 sources of 40 to 2,000 rows": [40, 2000, 500, 300, 100, 60],
    "3 sources of 200": [200] * 3,
    "24 sources of 100": [100] * 24,
    "600 sources of 5": [5] * 600,
}


def timings(n, columns=50):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, columns))
    y = X[:, :5].sum(axis=1) + rng.logistic(size=n) > 0
    source, shops = rng.integers(0, 20, n), rng.permutation(n) // 20
    y[source == 0] ^= True
    sample = X[X[:, 0] > 1][:1000]
    model = LogisticRegression().fit(X, y)
    influence = Influence(model, X, y)
    threshold = float(np.quantile(influence.scores(), 0.99))
    guard = PoisonGuard(LogisticRegression(), threshold=threshold, random_state=0)
    report = guard.fit(X, y, provenance=source, X_deploy=sample).report_
    jobs = {
        "one plain fit": lambda: LogisticRegression().fit(X, y),
        "20 groups": lambda: influence.groups(source),
        "groups of 20 rows": lambda: influence.groups(shops),
        "recheck": influence.recheck,
        "reliance": lambda: influence.reliance(sample),
        "rules": influence.rules,
        "explain": lambda: influence.explain(X[0]),
        "report page": report.to_html,
    }
    results = {}
    for name, job in jobs.items():
        start = time.process_time()
        output = job()
        results[name] = time.process_time() - start
    return results | {"page size (MB)": len(output.encode()) / 1e6}


def unusual(sizes, bias, seed, columns=10):
    """Which sources are unusual when the first one's targets are off by `bias` times the noise."""
    rng, source = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    X = rng.normal(size=(len(source), columns))
    y = X.sum(axis=1) + rng.normal(size=len(source)) + bias * (source == 0)
    table = Influence(Ridge().fit(X, y), X, y).groups(source, max_refits=0)
    return table["unusual"].sort_index().to_numpy()


def rates(sizes, seeds=range(100, 150)):
    runs = {
        bias: np.array([unusual(sizes, bias, seed) for seed in seeds]) for bias in (0, 1, 3, 30)
    }
    found = {f"found at {bias}": runs[bias][:, 0].mean() for bias in (1, 3, 30)}
    return found | {
        "alarm, no bias": runs[0].any(axis=1).mean(),
        "alarm on others at 30": runs[30][:, 1:].any(axis=1).mean(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "groups"])
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 100_000, 1_000_000])
    options = parser.parse_args()
    if options.what == "speed":
        table = pd.DataFrame({n: timings(n) for n in options.rows})
    else:
        table = pd.DataFrame({name: rates(sizes) for name, sizes in LAYOUTS.items()}).T
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()
