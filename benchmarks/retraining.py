"""Correlate a network's local scores with retraining from its fitted weights.

python benchmarks/retraining.py [WORD ...] [--shared FOLDER] [--seed N]

The point is the eleventh worst predicted of 100 held-out rows. Each of its 100 most influential
rows is given weight 0 in turn and training goes on, with the same batches as in a run that keeps
every row. The difference between the two runs is the true change.
"""

from copy import deepcopy

import numpy as np
import pandas as pd
import torch
from removal_test import REMOVED, options, table
from sklearn.neural_network import MLPClassifier, MLPRegressor
from torch import nn

from poisonguard import Influence
from poisonguard.predictions import predictions

ROWS, TOP = 1000, 100
CONVERGED = {"solver": "lbfgs", "alpha": 1, "tol": 1e-8, "max_iter": 2000}
# Each MLP's settings, and the epochs or iterations of retraining.
MLPS = {
    "MLP, Adam, 20 more epochs": ({}, 20),
    "MLP, Adam, 100 more epochs": ({}, 100),
    "MLP, tanh, L-BFGS": (CONVERGED | {"hidden_layer_sizes": (10,), "activation": "tanh"}, 500),
    "MLP, ReLU, L-BFGS": (CONVERGED | {"hidden_layer_sizes": (10,)}, 500),
}
TABLES = ("adult", "segment", "california_housing")
CNN_ROWS, CNN_EPOCHS, CNN_RATE = 2000, 20, 0.003
# Whether the rate falls to zero in each run, and the epochs of retraining.
CNNS = {"CNN, steady rate": (False, 2), "CNN, falling rate": (True, 10)}


def small_cnn():
    """2,386 weights and tanh, like the one of Koh and Liang."""
    return nn.Sequential(
        *(nn.Conv2d(1, 8, 5, stride=2), nn.Tanh(), nn.Conv2d(8, 12, 3, stride=2), nn.Tanh()),
        *(nn.Conv2d(12, 12, 3, stride=2), nn.Tanh(), nn.Flatten(), nn.Linear(48, 10)),
    )


def train(module, X, y, weights, epochs, falling, seed):
    """A copy trained by Adam with weight decay."""
    module, order = deepcopy(module), torch.Generator().manual_seed(seed)
    optimizer = torch.optim.Adam(module.parameters(), CNN_RATE, weight_decay=1e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    for _ in range(epochs):
        for batch in torch.randperm(len(y), generator=order).split(100):
            losses = nn.functional.cross_entropy(module(X[batch]), y[batch], reduction="none")
            optimizer.zero_grad()
            (losses * weights[batch]).mean().backward()
            optimizer.step()
        if falling:
            schedule.step()
    return module


def mnist(shared, seed):
    frame = pd.read_parquet(shared / "data/tables/mnist_5k.parquet")
    frame = frame.sample(frac=1, random_state=seed)
    y = torch.tensor(frame.pop("digit").to_numpy(int))
    return torch.tensor(frame.to_numpy(np.float32)).reshape(-1, 1, 28, 28) / 255, y


def compare(influence, new, answers, retrained, seed):
    """The correlation, the slope of true on estimated changes, and the removal test's ratio."""
    base, n = predictions(influence.model, new), len(influence.data)
    misses = abs(base[:, 0] - answers) if base.shape[1] == 1 else 1 - base[range(len(new)), answers]
    point = np.argsort(-misses)[10]
    x, column = new[point : point + 1], base[point].argmax() if base.shape[1] > 2 else -1
    local, before = influence.local(x)[0], retrained(np.ones(n), x)[0, column]

    def fall(gone):
        return before - retrained(1.0 - np.isin(np.arange(n), gone), x)[0, column]

    rows, rng = np.argsort(-abs(local))[:TOP], np.random.default_rng(seed)
    true = np.array([fall(row) for row in rows])
    chance = np.mean([abs(fall(rng.choice(n, REMOVED, replace=False))) for _ in range(5)])
    slope = true @ local[rows] / (local[rows] @ local[rows])
    ratio = fall(np.argsort(-local)[:REMOVED]) / chance
    return f"{np.corrcoef(local[rows], true)[0, 1]:.2f} (slope {slope:.1f}, removal {ratio:.0f})"


def mlp(settings, more, X, y, regression, seed):
    X, y, new, answers = X[:ROWS], y[:ROWS], X[ROWS:][:100], y[ROWS:][:100]
    model = (MLPRegressor if regression else MLPClassifier)(**settings, random_state=seed).fit(X, y)

    def retrained(weights, x):
        further = deepcopy(model).set_params(warm_start=True, max_iter=more, n_iter_no_change=10**6)
        return predictions(further.fit(X, y, sample_weight=weights), x)

    return compare(Influence(model, X, y), new, answers, retrained, seed)


def cnn(falling, more, shared, seed):
    X, y = mnist(shared, seed)
    X, y, new, answers = X[:CNN_ROWS], y[:CNN_ROWS], X[CNN_ROWS:][:100], y[CNN_ROWS:][:100]
    torch.manual_seed(seed)
    module = train(small_cnn(), X, y, torch.ones(len(y)), CNN_EPOCHS, falling, seed)

    def retrained(weights, x):
        further = train(module, X, y, torch.tensor(weights).float(), more, falling, seed + 1)
        return further(x).softmax(dim=1).detach().numpy()

    return compare(Influence(module, X, y), new, answers.numpy(), retrained, seed)


def main():
    given = options(__doc__)
    print("| Model |", " | ".join(TABLES), "|")
    for name, (settings, more) in MLPS.items():
        if any(word in name for word in given.words):
            tables = (table(given.shared, each, given.seed) for each in TABLES)
            cells = [mlp(settings, more, *each, given.seed) for each in tables]
            print(f"| {name} |", " | ".join(cells), "|", flush=True)
    for name, settings in CNNS.items():
        if any(word in name for word in given.words):
            print(f"{name}, on mnist_5k:", cnn(*settings, given.shared, given.seed), flush=True)


if __name__ == "__main__":
    main()
