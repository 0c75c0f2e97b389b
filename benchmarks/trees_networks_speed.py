"""Time all global scores for trees, boosting and networks, in plain fits of the same model.

python benchmarks/trees_networks_speed.py [WORD ...] [--rows N ...] [--columns N] [--auto]
"""

import argparse
import warnings
from functools import partial

import numpy as np
from influence_speed import classes, measure, numbers
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import ensemble, neural_network, tree
from xgboost import XGBClassifier, XGBRegressor

QUIET = {"n_jobs": 1, "verbose": -1}
FAMILIES = {
    "Decision tree": (tree.DecisionTreeClassifier(), tree.DecisionTreeRegressor()),
    "Random forest": (ensemble.RandomForestClassifier(), ensemble.RandomForestRegressor()),
    "Extra trees": (ensemble.ExtraTreesClassifier(), ensemble.ExtraTreesRegressor()),
    "Shallow extra trees": (
        ensemble.ExtraTreesClassifier(max_depth=6),
        ensemble.ExtraTreesRegressor(max_depth=6),
    ),
    "GradientBoosting": (
        ensemble.GradientBoostingClassifier(n_estimators=20),
        ensemble.GradientBoostingRegressor(n_estimators=20),
    ),
    "HistGradientBoosting": (
        ensemble.HistGradientBoostingClassifier(),
        ensemble.HistGradientBoostingRegressor(),
    ),
    "LightGBM": (LGBMClassifier(**QUIET), LGBMRegressor(**QUIET)),
    "XGBoost": (XGBClassifier(n_jobs=1), XGBRegressor(n_jobs=1)),
    "MLP": (neural_network.MLPClassifier(), neural_network.MLPRegressor()),
}


def images(rows, seed):
    """Noisy copies of ten random 28 × 28 patterns."""
    rng = np.random.default_rng(seed)
    y, patterns = rng.integers(10, size=rows), rng.normal(size=(10, 1, 28, 28))
    return (0.1 * patterns[y] + rng.normal(size=(rows, 1, 28, 28))).astype(np.float32), y


def cnn():
    from retraining import CNN_EPOCHS, small_cnn
    from skorch import NeuralNetClassifier
    from torch import nn, optim

    settings = {"max_epochs": CNN_EPOCHS, "lr": 0.003, "train_split": None, "verbose": 0}
    return NeuralNetClassifier(
        small_cnn(), criterion=nn.CrossEntropyLoss, optimizer=optim.Adam, **settings
    )


def cases(columns):
    two, ten = (partial(classes, columns=columns, n_classes=count) for count in (2, 10))
    for family, (classifier, regressor) in FAMILIES.items():
        yield f"{family}, 2 classes", lambda each=classifier: each, two
        yield f"{family}, 10 classes", lambda each=classifier: each, ten
        yield (
            f"{family}, regression",
            lambda each=regressor: each,
            partial(numbers, columns=columns),
        )
    yield "CNN through skorch", cnn, images


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""], help="run the cases named by any of them")
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000, 20_000])
    parser.add_argument("--columns", type=int, default=20)
    parser.add_argument("--auto", action="store_true", help='also time threshold="auto"')
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print('| Model | Rows | Plain fit | Influence | Guard, numeric | Guard, "auto" |')
    for name, estimator, make in cases(options.columns):
        for rows in options.rows if any(word in name for word in options.words) else ():
            thresholds = [np.inf, "auto"] if options.auto else [np.inf]
            measure(name, estimator(), *make(rows, options.seed), thresholds)


if __name__ == "__main__":
    main()
