"""Small models of what honest rows answer, apart from the user's own."""

import warnings

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge

from poisonguard.forensics.mistakes import Rival
from poisonguard.forensics.views import Views
from poisonguard.utils.statistics import robust_spread

FITTED_ROWS = 8_000  # A linear model of tens of columns learns little from more.
MOST_CLASSES = 30  # Rarer ones are pooled.
TREES = 32  # Half of them have not seen a given row, which is enough for a rough share.
GROSS = 3  # Standard deviations at which a residual is cut, so that one row makes no region.
SURPRISING = 0.25  # Honest rows would give a blamed set's answer at most this often.
DOUBT = 0.02  # Added to each answer's variance, since the linear model is too sure of some.
SHRUNK = 0.55  # Smaller values strengthen a penalty, whose own parameter differs between releases.


def residuals(views: Views, rival: Rival, trusted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far each answer leans the wrong way, against a fit on the trusted rows; its variance."""
    if rival.sign:
        surprise = np.clip(rival.sign * standardised(views, trusted), -GROSS, GROSS)
        return surprise, np.ones(len(surprise))
    chance = linear_chance(views, rival.side, trusted, np.arange(len(trusted)), views.data.y)
    return rival.side - chance, chance * (1 - chance) + DOUBT


def standardised(views: Views, trusted: np.ndarray) -> np.ndarray:
    """The linear errors in robust standard deviations."""
    errors = linear_errors(views, trusted)
    return errors / (robust_spread(errors) or errors.std() or 1)


def linear_errors(views: Views, trusted: np.ndarray) -> np.ndarray:
    """How far each numeric answer lies above a linear fit on the trusted rows."""
    Z, y = views.dense[0].ranked, views.data.y.astype(float)
    rows = views.sample(np.flatnonzero(trusted if trusted.any() else ~trusted), FITTED_ROWS)
    bounded = np.clip(y[rows], *np.quantile(y[rows], [0.005, 0.995]))
    return y - Ridge().fit(Z[rows].astype(float), bounded).predict(Z)


def linear_chance(
    views: Views, event: np.ndarray, trusted: np.ndarray, on: np.ndarray, labels: np.ndarray | None
) -> np.ndarray:
    """The event's chance at the rows `on`. Telling other classes apart gives it a truer shape."""
    Z, rows = views.dense[0].ranked, views.sample(np.flatnonzero(trusted), FITTED_ROWS)
    if event[rows].all() or not event[rows].any():
        return np.full(len(on), float(event[rows].any()))
    others = np.zeros(len(rows), int) if labels is None else pd.factorize(labels[rows])[0]
    classes = np.where(event[rows], 0, 1 + np.minimum(others, MOST_CLASSES))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        model = LogisticRegression(max_iter=60, tol=1e-3).fit(SHRUNK * Z[rows], classes)
    return model.predict_proba(SHRUNK * Z[on])[:, 0]


def smoothed(
    Z: np.ndarray, values: np.ndarray, fitted: np.ndarray, columns: float, seed: int
) -> np.ndarray:
    """A forest's estimate for every row of Z. The `fitted` rows, whose values these are, do not
    see their own."""
    forest = ExtraTreesRegressor(
        TREES,
        bootstrap=True,
        max_samples=0.7,
        min_samples_leaf=3,
        max_features=columns,
        oob_score=True,
        random_state=seed,
    )
    with warnings.catch_warnings():  # Of a handful of rows, one may be in every tree.
        warnings.simplefilter("ignore", UserWarning)
        forest.fit(Z[fitted], values)
    estimates, others = np.empty(len(Z)), np.delete(np.arange(len(Z)), fitted)
    estimates[fitted] = forest.oob_prediction_
    if len(others):
        estimates[others] = forest.predict(Z[others])
    return estimates
