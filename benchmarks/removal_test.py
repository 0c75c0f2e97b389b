"""How far removing the 10 rows that push a prediction hardest moves it, against 10 random rows.

python benchmarks/removal_test.py [WORD ...] [--shared FOLDER] [--seed N] [--points N] [--truth]

Only the models whose name holds one of the words are run. Each cell is the mean move in the
predicted direction over the mean size of a random move. Every move is a real refit with the same
seed. "Paired" refits also keep a forest's bags, or the order of a network's batches. With
--truth, rows are ranked by real leave-one-out refits, which shows what any scores could reach.
"""

import argparse
import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier, CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import ensemble, neural_network, tree
from sklearn.base import clone
from sklearn.preprocessing import scale
from xgboost import XGBClassifier, XGBRegressor

from poisonguard import Influence
from poisonguard.estimators.predictions import predictions

TABLES = ("spambase", "concrete", "california_housing", "adult", "segment", "wine_quality")
ROWS, REMOVED, RANDOM_SETS = 1000, 10, 6
CAT = {"iterations": 100, "verbose": 0, "thread_count": 1, "allow_writing_files": False}


def dropped(model, X, y, kept, new):
    return predictions(clone(model).fit(X[kept], y[kept]), new)


def same_bags(model, X, y, kept, new):
    bags = [np.bincount(bag, minlength=len(y)) * kept for bag in model.estimators_samples_]
    trees = map(lambda each, bag: clone(each).fit(X, y, sample_weight=bag), model.estimators_, bags)
    return np.mean([predictions(each, new) for each in trees], axis=0)


def same_batches(model, X, y, kept, new):
    return predictions(clone(model).fit(X, y, sample_weight=kept.astype(float)), new)


def both(module, name):
    return getattr(module, f"{name}Classifier")(), getattr(module, f"{name}Regressor")()


MODELS = {
    "Decision tree": (both(tree, "DecisionTree"), dropped),
    "Random forest": (both(ensemble, "RandomForest"), dropped),
    "Random forest, paired": (both(ensemble, "RandomForest"), same_bags),
    "Extra trees": (both(ensemble, "ExtraTrees"), dropped),
    "GradientBoosting": (both(ensemble, "GradientBoosting"), dropped),
    "HistGradientBoosting": (both(ensemble, "HistGradientBoosting"), dropped),
    "LightGBM": (
        (LGBMClassifier(verbose=-1, n_jobs=1), LGBMRegressor(verbose=-1, n_jobs=1)),
        dropped,
    ),
    "XGBoost": ((XGBClassifier(n_jobs=1), XGBRegressor(n_jobs=1)), dropped),
    "CatBoost": ((CatBoostClassifier(**CAT), CatBoostRegressor(**CAT)), dropped),
    "MLP": (both(neural_network, "MLP"), dropped),
    "MLP, paired": (both(neural_network, "MLP"), same_batches),
}


def table(shared, name, seed):
    """The numeric columns standardised, the answers, and whether they are numbers; shuffled."""
    folder = shared / "data" / "tables"
    entry = next(e for e in json.loads((folder / "manifest.json").read_text()) if e["name"] == name)
    frame = pd.read_parquet(folder / entry["file"]).dropna().sample(frac=1, random_state=seed)
    y, regression = frame.pop(entry["target"]), entry["task"] == "regression"
    y = scale(y.to_numpy(float)) if regression else pd.factorize(y, sort=True)[0]
    return scale(frame.select_dtypes("number").to_numpy(float)), y, regression


def ratio(model, refit, X, y, new, seed, truth):
    model = clone(model).set_params(random_state=seed).fit(X, y)
    base, rng = predictions(model, new), np.random.default_rng(seed)
    column = base.argmax(axis=1) if base.shape[1] > 2 else np.full(len(new), -1)

    def falls(gone):
        after = refit(model, X, y, ~np.isin(np.arange(len(y)), gone), new)
        return (base - after)[np.arange(len(new)), column]

    aimed = []
    by_refits = np.transpose([falls([row]) for row in range(len(y))]) if truth else None
    for point, local in enumerate(by_refits if truth else Influence(model, X, y).local(new)):
        sign = max((1, -1), key=lambda sign: np.sort(sign * local)[-REMOVED:].sum())
        aimed.append(sign * falls(np.argsort(sign * local)[-REMOVED:])[point])
    chance = [falls(rng.choice(len(y), REMOVED, replace=False)) for _ in range(RANDOM_SETS)]
    return np.mean(aimed) / np.abs(chance).mean()


def options(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--points", type=int, default=50, help="held-out points to average over")
    parser.add_argument("--truth", action="store_true", help="rank rows by real refits")
    warnings.simplefilter("ignore")
    return parser.parse_args()


def main():
    given = options(__doc__)
    tables = [table(given.shared, name, given.seed) for name in TABLES]
    print("| Model |", " | ".join(TABLES), "|")
    for name, (kinds, refit) in MODELS.items():
        if any(word in name for word in given.words):
            ratios = []
            for X, y, numbers in tables:
                split = X[:ROWS], y[:ROWS], X[ROWS:][: given.points]
                ratios.append(ratio(kinds[numbers], refit, *split, given.seed, given.truth))
            print(f"| {name} |", " | ".join(f"{each:.1f}" for each in ratios), "|", flush=True)


if __name__ == "__main__":
    main()
