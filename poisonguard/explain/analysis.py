"""`Influence`: the analysis on its own, with no MLflow and no flagging."""

from typing import Any

import pandas as pd

from poisonguard.explain.groups import groups
from poisonguard.explain.prediction import Explanation, explain
from poisonguard.explain.recheck import recheck
from poisonguard.explain.reliance import Reliance, reliance
from poisonguard.explain.rules import rules
from poisonguard.influence import RowInfluence


class Influence(RowInfluence):
    """How far removing each training row would shift a fitted model's predictions.

    The influence of row i on x is f(x) − f₋ᵢ(x), where f₋ᵢ is the same estimator fitted without
    that row. The method is chosen to suit the model, and `engine` names it.

    Parameters
    ----------
    fitted_model : a fitted classifier or regressor, a Pipeline that ends in one, or a torch module
    X, y, sample_weight : what it was fitted on
    norm : the order of the norm of a change in several outputs. By default half the L1 distance
        for probabilities, and the Euclidean norm otherwise.
    n_jobs : workers for refits
    random_state : seeds whatever is sampled. Unset, it is a fixed seed.
    verbose : True always shows progress, False never, and None for long work on a terminal

    The last point pulls this line up, and no other row matters as much:

    >>> from sklearn.linear_model import LinearRegression
    >>> X, y = [[0], [1], [2], [3], [4]], [0, 1, 2, 3, 9]
    >>> influence = Influence(LinearRegression().fit(X, y), X, y)
    >>> int(influence.scores().argmax()), float(influence.local([[4]])[0, 4].round(2))
    (4, 3.0)
    """

    def groups(self, by: Any, on: Any = None, *, max_refits: int = 100) -> pd.DataFrame:
        """The shift from removing each source or period, beside ordinary groups of its size."""
        return groups(self, by, on, max_refits=max_refits)

    def rules(self, on: Any = None) -> pd.DataFrame:
        """Which kinds of row are influential, as rules over the user's own columns."""
        return rules(self, on)

    def recheck(self, top: int | None = 100) -> pd.DataFrame:
        """The rows whose answers to check first, most doubtful first."""
        return recheck(self, top)

    def reliance(self, X_new: Any) -> Reliance:
        """Which training rows carry the predictions on another sample, and what data to collect."""
        return reliance(self, X_new)

    def explain(self, x: Any, top: int = 5) -> Explanation:
        """The training rows that pushed one prediction up and down most."""
        return explain(self, x, top)
