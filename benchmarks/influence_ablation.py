"""What each refinement of the sampled linear scores earns.

python benchmarks/influence_ablation.py [--shared FOLDER]

Each cell is the rank correlation with full solves on 200 random rows, and the CPU seconds.
"""

import argparse
import warnings
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np
from influence_fidelity import load
from influence_speed import classes
from scipy.stats import spearmanr
from sklearn.linear_model import LogisticRegression, Ridge
from timing import timed

from poisonguard import Influence
from poisonguard.influence.linear import scores
from poisonguard.influence.linear.probes import Probes, linearised

LOGISTIC = LogisticRegression(max_iter=1000)
BY_SQUARES = Probes._by_squares


def plain(self, probes, Z, weights, curvature):
    return linearised(self.engine, curvature, self.rows, Z, weights)


WITHOUT = {
    "nothing": nullcontext,
    "drawing in": lambda: patch.object(Probes, "_by_squares", lambda *a: BY_SQUARES(*a)[:2]),
    "the sum of squares": lambda: patch.object(
        Probes, "_by_squares", lambda *a: BY_SQUARES(*a)[:1]
    ),
    "the signed mean": lambda: patch.object(Probes, "_by_signed_mean", plain),
    "the refined curvature": lambda: patch.object(scores, "FEWER", 10**9),
    "symmetry": lambda: patch.object(scores, "_symmetric", lambda *_: None),
}


def cases(shared):
    yield "Logistic, 200,000 × 50", LOGISTIC, *classes(200_000, 7)
    yield "Logistic, adult", LOGISTIC, *load(shared, "adult", 10_000)
    yield "Ten classes, pendigits", LOGISTIC, *load(shared, "pendigits", 10_000)
    yield "Ten classes, 20,000 × 50", LOGISTIC, *load(shared, "generated classes", 20_000)
    yield "Ridge, 20,000 × 50", Ridge(), *load(shared, "generated numbers", 20_000)
    yield "Ridge, 200,000 × 50", Ridge(), *load(shared, "generated numbers", 200_000)
    yield "Text, 20,000 rows", LOGISTIC, *load(shared, "generated text", 20_000)
    yield "Text, five classes", LOGISTIC, *load(shared, "generated text 5", 5_000)


def cells(model, X, y):
    model = model.fit(X, y)
    rows = np.sort(np.random.default_rng(0).choice(len(y), 200, replace=False))
    engine = Influence(model, X, y)._engine
    probes = Probes(engine, engine.problem.Z)
    truth = probes.closely(rows, engine.changes_at(probes.many, engine.solves.solve(rows)))
    for without in WITHOUT.values():
        with without():
            found, seconds = timed(lambda: Influence(model, X, y).scores())
        yield f"{spearmanr(found[rows], truth).statistic:.3f}, {seconds:.2f} s"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    shared = parser.parse_args().shared
    warnings.simplefilter("ignore")
    print("| Without |", " | ".join(WITHOUT), "|")
    for name, *case in cases(shared):
        print(f"| {name} |", " | ".join(cells(*case)), "|", flush=True)
