"""Flipped labels found against rows checked: `Influence.recheck` beside its peers.

python benchmarks/recheck.py [FOLDER] [--table spambase] [--model linear] [--picture FILE]
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import pandas as pd
from cleanlab.rank import get_label_quality_scores
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from poisonguard import Influence

FLIPPED = 0.1
CHECKED = (0.05, 0.1, 0.2, 0.3)
MODELS = {
    "linear": make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
    "boosted": HistGradientBoostingClassifier(max_iter=50, max_leaf_nodes=15, random_state=0),
}


def recheck(model, X, y, rng):
    return Influence(clone(model).fit(X, y), X, y).recheck(top=None).index.to_numpy()


def loss(model, X, y, rng):
    return np.argsort(clone(model).fit(X, y).predict_proba(X)[np.arange(len(y)), y])


def cleanlab(model, X, y, rng):
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    proba = cross_val_predict(model, X, y, cv=folds, method="predict_proba")
    return np.argsort(get_label_quality_scores(y, proba))


def random(model, X, y, rng):
    return rng.permutation(len(y))


def load(folder, name):
    entries = json.loads((folder / "manifest.json").read_text())
    entry = next(entry for entry in entries if entry["name"] == name)
    X = pd.read_parquet(folder / entry["file"])
    return X, pd.factorize(X.pop(entry["target"]), sort=True)[0]


def measure(model, X, truth, seeds):
    """For each ranking, the mean share of flips found after each row, and the mean time."""
    curves, seconds = {}, {}
    for seed in range(seeds):
        rng, classes = np.random.default_rng(seed), truth.max() + 1
        flipped = rng.permutation(len(truth)) < FLIPPED * len(truth)
        y = (truth + flipped * rng.integers(1, classes, len(truth))) % classes
        for ranking in (recheck, loss, cleanlab, random):
            name, start = ranking.__name__, time.process_time()
            order = ranking(model, X, y, rng)
            seconds[name] = seconds.get(name, 0) + (time.process_time() - start) / seeds
            curves[name] = curves.get(name, 0) + flipped[order].cumsum() / flipped.sum() / seeds
    return pd.DataFrame(curves), pd.Series(seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path("../shared"))
    parser.add_argument("--table", default="spambase")
    parser.add_argument("--model", choices=MODELS, default="linear")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--picture", type=Path)
    options = parser.parse_args()
    X, y = load(options.folder / "data" / "tables", options.table)
    curves, seconds = measure(MODELS[options.model], X, y, options.seeds)
    table = pd.DataFrame(
        {f"{share:.0%}": curves.iloc[int(share * len(y)) - 1] for share in CHECKED}
    )
    print(table.assign(seconds=seconds).round(3).to_string())
    if options.picture:
        figure = Figure(figsize=(6, 3.4), layout="constrained")
        ax = (100 * curves[: len(y) // 3]).plot(ax=figure.subplots())
        ax.set(xlabel="Rows checked", ylabel="Flipped labels found (%)")
        figure.savefig(options.picture, dpi=110)


if __name__ == "__main__":
    main()
