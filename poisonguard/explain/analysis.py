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
    fitted_model : estimator or torch.nn.Module
        A fitted classifier or regressor, or a Pipeline or search that ends in one.
    X, y : array-like, sparse matrix or frame
        The rows that it was fitted on, and their answers.
    sample_weight : array-like of shape (n,), default=None
        The weights that it was fitted with.
    norm : float, default=None
        The order of the norm of a change in several outputs. By default half the L1 distance for
        probabilities, and the Euclidean norm otherwise.
    n_jobs : int, default=None
        Parallel refits, through joblib.
    random_state : int or RandomState, default=None
        Seeds whatever is sampled. Unset, it is a fixed seed.
    verbose : bool, default=None
        Whether long work shows a progress bar. By default, on a terminal or in a notebook.
    **fit_params
        The other keywords that it was fitted with, such as `eval_set` or `init_score`.

    Raises
    ------
    InputError
        If what is given does not account for the model, so that the scores would be another's.

    See Also
    --------
    PoisonGuard : Find the rows that poison a model, and fit it without them.

    Examples
    --------
    The last point pulls this line up, and no other row matters as much:

    >>> from sklearn.linear_model import LinearRegression
    >>> X, y = [[0], [1], [2], [3], [4]], [0, 1, 2, 3, 9]
    >>> influence = Influence(LinearRegression().fit(X, y), X, y)
    >>> int(influence.scores().argmax()), float(influence.local([[4]])[0, 4].round(2))
    (4, 3.0)
    """

    def groups(self, by: Any, on: Any = None, *, max_refits: int = 100) -> pd.DataFrame:
        """The shift from removing each source or period, beside ordinary groups of its size.

        Parameters
        ----------
        by : str or array-like of shape (n,)
            A column's name, or each row's source or date. Dates are cut into periods.
        on : array-like, default=None
            The rows whose predictions count. By default, the training rows.
        max_refits : int, default=100
            Up to this many groups are each refitted without. Of more, only the leading few are.

        Returns
        -------
        DataFrame
            For each group: `rows`, `influence`, `excess`, `unusual` and `refitted`.

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> from sklearn.linear_model import LinearRegression
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> source = X.index % 5
        >>> y = y + 200 * (source == 3)
        >>> influence = Influence(LinearRegression().fit(X, y), X, y)
        >>> influence.groups(source).query("unusual").index.tolist()
        [3]
        """
        return groups(self, by, on, max_refits=max_refits)

    def rules(self, on: Any = None) -> pd.DataFrame:
        """Which kinds of row are influential, as rules over the user's own columns.

        Parameters
        ----------
        on : array-like, default=None
            The rows whose predictions count. By default, the training rows.

        Returns
        -------
        DataFrame
            The leaves of a shallow tree, most influential first, with a readable `rule`.

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> from sklearn.linear_model import LinearRegression
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> influence = Influence(LinearRegression().fit(X, y), X, y)
        >>> int(influence.rules()["rows"].sum())
        442
        """
        return rules(self, on)

    def recheck(self, top: int | None = 100) -> pd.DataFrame:
        """The rows whose targets to check first, most doubtful first.

        Parameters
        ----------
        top : int or None, default=100
            How many rows to list. None lists all.

        Returns
        -------
        DataFrame
            Indexed by position, with each row's `doubt` and what the other rows predict for it.

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> from sklearn.linear_model import LinearRegression
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> y[7] = 2000
        >>> influence = Influence(LinearRegression().fit(X, y), X, y)
        >>> influence.recheck(top=1).index.tolist()
        [7]
        """
        return recheck(self, top)

    def reliance(self, X_new: Any) -> Reliance:
        """Which training rows carry the predictions on another sample, and what data to collect.

        Parameters
        ----------
        X_new : array-like
            Rows from where the model will be used. They need no targets.

        Returns
        -------
        Reliance
            It prints as a summary.

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> from sklearn.linear_model import LinearRegression
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> influence = Influence(LinearRegression().fit(X, y), X, y)
        >>> type(influence.reliance(X[:50])).__name__
        'Reliance'
        """
        return reliance(self, X_new)

    def explain(self, x: Any, top: int = 5) -> Explanation:
        """The training rows that pushed one prediction up and down most.

        Parameters
        ----------
        x : array-like
            One row, in the same kind of container as X, such as `X[:1]`.
        top : int, default=5
            How many rows to list on each side.

        Returns
        -------
        Explanation
            It prints as a summary.

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> from sklearn.linear_model import LinearRegression
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> influence = Influence(LinearRegression().fit(X, y), X, y)
        >>> type(influence.explain(X[:1], top=2)).__name__
        'Explanation'
        """
        return explain(self, x, top)
