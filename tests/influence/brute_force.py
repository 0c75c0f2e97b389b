"""Real leave-one-out refits to compare with, and small data to make them on."""

import numpy as np
from sklearn.base import clone, is_classifier


def values(model, X):
    """(rows, outputs) of what influence is measured on."""
    methods = ("predict_proba", "decision_function") if is_classifier(model) else ("predict",)
    found = getattr(model, next(name for name in methods if hasattr(model, name)))(X)
    return np.reshape(np.hstack(found) if isinstance(found, list) else found, (X.shape[0], -1))


def fitted(estimator, X, y, weights=None):
    return clone(estimator).fit(X, y, **({} if weights is None else {"sample_weight": weights}))


def changes(estimator, X, y, weights=None, on=None, rows=None):
    """(rows, on, outputs) of f(x) − f₋ᵢ(x)."""
    on = X if on is None else on
    base, found = values(fitted(estimator, X, y, weights), on), []
    for row in range(len(y)) if rows is None else rows:
        keep = np.arange(len(y)) != row
        without = fitted(estimator, X[keep], y[keep], None if weights is None else weights[keep])
        found.append(base - values(without, on))
    return np.array(found)


def scores(estimator, X, y, weights=None, on=None, rows=None):
    changed = changes(estimator, X, y, weights, on, rows)
    if hasattr(estimator, "predict_proba"):
        return np.abs(changed).sum(axis=2).mean(axis=1) / 2
    return np.linalg.norm(changed, axis=2).mean(axis=1)


def make(kind, rows=40, columns=4, seed=0):
    """X, y and sample weights. `kind` is a number of classes, "number" or "numbers"."""
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(size=(rows, columns)), rng.uniform(0.5, 2, rows)
    signal = X @ rng.normal(size=(columns, 5)) / columns**0.5
    if isinstance(kind, int):
        return X, (2 * signal + rng.gumbel(size=(rows, 5)))[:, :kind].argmax(axis=1), weights
    y = np.exp(signal / 3 + rng.standard_t(5, (rows, 5)) / 4)
    return X, y[:, 0] if kind == "number" else y[:, :2], weights
