"""Correlate a network's local scores with retraining from its fitted weights.

python benchmarks/retraining.py [WORD ...] [--shared FOLDER] [--seed N]

The points are the 9th to 13th worst predicted of 100 held-out rows. Each of a point's 100 most
influential rows is given weight 0 in turn and training goes on, with the same batches as in a run
that keeps every row. The difference between the two runs is the true change. Each cell gives the
median over the points, and their range. Further runs show how far retraining agrees with itself: a
CNN's take the batches in another order, and those of a converged ReLU network start from weights
moved by 1%.
"""

from copy import deepcopy
from functools import partial

import numpy as np
import pandas as pd
import torch
from removal_test import REMOVED, options, table
from sklearn.neural_network import MLPClassifier, MLPRegressor
from torch import nn

from poisonguard import Influence
from poisonguard.estimators.predictions import predictions

ROWS, TOP, POINTS = 1000, 100, slice(8, 13)
CONVERGED = {"solver": "lbfgs", "alpha": 1, "tol": 1e-8, "max_iter": 2000}
# Each MLP's settings, and the epochs or iterations of retraining.
MLPS = {
    "MLP, Adam, 20 more epochs": ({}, 20),
    "MLP, Adam, 100 more epochs": ({}, 100),
    "MLP, tanh, L-BFGS": (CONVERGED | {"hidden_layer_sizes": (10,), "activation": "tanh"}, 500),
    "MLP, ReLU, L-BFGS": (CONVERGED | {"hidden_layer_sizes": (10,)}, 500),
}
NUDGE = 0.01
TABLES = ("adult", "segment", "california_housing")
CNN_ROWS, CNN_EPOCHS, CNN_RATE = 2000, 20, 0.003
# Whether the rate falls to zero in each run, the epochs of retraining, and the orders of batches.
CNNS = {"CNN, steady rate": (False, 2, 5), "CNN, falling rate": (True, 10, 1)}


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


def compare(influence, new, answers, retrainings, seed):
    """The correlations, and the removal test's ratio."""
    base, n = predictions(influence.model, new), len(influence.data)
    misses = abs(base[:, 0] - answers) if base.shape[1] == 1 else 1 - base[range(len(new)), answers]
    points = np.argsort(-misses)[POINTS]
    x, columns = new[points], base[points].argmax(axis=1) if base.shape[1] > 2 else -1
    local, each = influence.local(x), np.arange(len(points))

    def falls(retrained, sets):
        before, *after = (retrained(1.0 - np.isin(range(n), gone), x) for gone in [[], *sets])
        return (before - np.array(after))[:, each, columns].T

    highest = np.argsort(-abs(local))[:, :TOP]
    rows, true = np.unique(highest), np.zeros((len(retrainings), *local.shape))
    true[..., rows] = [falls(retrained, rows) for retrained in retrainings]

    def agreement(a, b):
        found = [np.corrcoef(a[k, top], b[k, top])[0, 1] for k, top in enumerate(highest)]
        return f"{np.median(found):.2f} ({min(found):.2f} to {max(found):.2f})"

    rng = np.random.default_rng(seed)
    chance = falls(retrainings[0], [rng.choice(n, REMOVED, replace=False) for _ in range(5)])
    aimed = np.diag(falls(retrainings[0], np.argsort(-local)[:, :REMOVED]))
    text = f"{agreement(local, true[0])}, removal {aimed.mean() / abs(chance).mean():.0f}"
    if len(true) == 1:
        return text
    mean, second = agreement(local, true.mean(axis=0)), agreement(true[0], true[1])
    return f"{text}; with the mean of {len(true)} runs {mean}; one run with another {second}"


def mlp(settings, more, X, y, regression, seed):
    X, y, new, answers = X[:ROWS], y[:ROWS], X[ROWS:][:100], y[ROWS:][:100]
    model = (MLPRegressor if regression else MLPClassifier)(**settings, random_state=seed).fit(X, y)

    def retrained(run, weights, x):
        further = deepcopy(model).set_params(warm_start=True, max_iter=more, n_iter_no_change=10**6)
        rng, nudge = np.random.default_rng(run), NUDGE * (run > 0)
        further.coefs_ = [each * rng.normal(1, nudge, each.shape) for each in further.coefs_]
        return predictions(further.fit(X, y, sample_weight=weights), x)

    kinked = model.solver == "lbfgs" and model.activation == "relu"
    retrainings = [partial(retrained, run) for run in range(3 if kinked else 1)]
    return compare(Influence(model, X, y), new, answers, retrainings, seed)


def cnn(falling, more, runs, shared, seed):
    X, y = mnist(shared, seed)
    X, y, new, answers = X[:CNN_ROWS], y[:CNN_ROWS], X[CNN_ROWS:][:100], y[CNN_ROWS:][:100]
    torch.manual_seed(seed)
    module = train(small_cnn(), X, y, torch.ones(len(y)), CNN_EPOCHS, falling, seed)

    def retrained(order, weights, x):
        further = train(module, X, y, torch.tensor(weights).float(), more, falling, order)
        return further(x).softmax(dim=1).detach().numpy()

    retrainings = [partial(retrained, seed + 1 + run) for run in range(runs)]
    return compare(Influence(module, X, y), new, answers.numpy(), retrainings, seed)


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
