"""Honest rows, and ways to spoil a batch of them."""

import numpy as np
import pandas as pd
from scipy.special import expit

COLUMNS = list("abcdef")


def classes(rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, len(COLUMNS))), columns=COLUMNS)
    fraud = rng.random(rows) < expit(3 * X["a"] - 2 * X["b"] - 1)
    return X, pd.Series(np.where(fraud, "fraud", "fine"), name="label")


def numbers(rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, len(COLUMNS))), columns=COLUMNS)
    return X, (2 * X["a"] - X["b"] + rng.normal(0, 0.5, rows)).rename("price")


def flipped(y, rows):
    y = y.copy()
    y.iloc[rows] = np.where(y.iloc[rows] == "fraud", "fine", "fraud")
    return y


def joined(*batches):
    return tuple(pd.concat(parts, ignore_index=True) for parts in zip(*batches, strict=True))


def share(marks, rows):
    """The share of these rows that is marked, and the number of other rows that are."""
    return marks[rows].mean(), int(np.delete(marks, rows).sum())
