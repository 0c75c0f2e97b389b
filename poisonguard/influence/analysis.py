"""The influence of single rows, by whichever engine suits the model."""

from dataclasses import replace
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.utils import check_random_state, get_tags

from poisonguard.data.containers import indexable, n_rows, take
from poisonguard.data.dataset import Dataset
from poisonguard.errors import InputError
from poisonguard.estimators.fitting import spare
from poisonguard.estimators.predictions import output_of, predictions
from poisonguard.estimators.routing import routed
from poisonguard.estimators.structure import Guard, comes_from
from poisonguard.estimators.validation import check_estimator
from poisonguard.influence.engine import Fit, Method
from poisonguard.influence.limits import check_size
from poisonguard.influence.probing import shown
from poisonguard.influence.refit import Refits
from poisonguard.influence.registry import TORCH, choose, engine_module
from poisonguard.influence.reproduction import as_fitted, check_reproducible

LOCAL_CELLS = 2**21  # Numbers in one block of local scores: 16 MB beside the result.


class RowInfluence:
    """The scores of single rows. `poisonguard.Influence` documents it, and adds explanations."""

    def __init__(
        self,
        fitted_model: Any,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        norm: float | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool | None = None,
        **fit_params: Any,
    ) -> None:
        if comes_from(fitted_model, ("torch",)):
            modules = engine_module(TORCH)
            fitted_model, y = modules.as_estimator(fitted_model, X, y), modules.on_host(y)
        _check_model(fitted_model)
        data = routed(fitted_model, Dataset.of(X, y, sample_weight, **fit_params))
        data = as_fitted(fitted_model, data)
        self._prepare(fitted_model, data, norm, n_jobs, random_state, verbose)
        if isinstance(self._engine, Refits) or not self.method.checks_rows:
            check_reproducible(self._fit)

    @classmethod
    def of(
        cls,
        model: Any,
        data: Dataset,
        norm: float | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool | None = None,
        quick: bool = False,
    ) -> Self:
        """For a model that the caller has just fitted on `data`, so that no refit need prove it.

        `quick` allows estimates in place of many refits, where no threshold is put on the scores.
        """
        _check_model(model)
        influence = cls.__new__(cls)
        data = replace(data, X=spare(data.X, model))
        influence._prepare(model, data, norm, n_jobs, random_state, verbose, quick)
        return influence

    def _prepare(
        self,
        model: Any,
        data: Dataset,
        norm: float | None,
        n_jobs: int | None,
        random_state: Any,
        verbose: bool | None,
        quick: bool = False,
    ) -> None:
        if norm is not None and not (isinstance(norm, Real) and float(norm) >= 1):
            raise InputError(f"norm must be None or a number >= 1, such as 2, got {norm!r}.")
        self.model, self.data = model, _checked(model, data)
        self.output, self.norm = output_of(model), norm
        self.n_jobs, self.random_state, self.verbose = n_jobs, random_state, verbose
        self.seed = int(check_random_state(random_state or 0).randint(2**31 - 1))
        check_size(self.model, self.data.X, self.data.y)
        self._fit = Fit(self.model, self.data, norm, n_jobs, self.seed, verbose, quick)
        self._engine = choose(self._fit)

    def __getstate__(self) -> dict[str, Any]:
        """The engine is large and quick to make again, so it is not stored."""
        return {name: value for name, value in vars(self).items() if name != "_engine"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _engine=choose(state["_fit"]))

    def __repr__(self) -> str:
        return f"<Influence of {len(self.data):,} rows on {type(self.model).__name__}>"

    @property
    def engine(self) -> str:
        """The method in words, with whatever it holds fixed or samples."""
        return str(self.method)

    @property
    def method(self) -> Method:
        return self._engine.method

    def scores(self, on: Any = None) -> np.ndarray:
        """Each training row's mean shift of the predictions when it is removed.

        Parameters
        ----------
        on : array-like, default=None
            The rows whose predictions count. By default, the training rows.

        Returns
        -------
        ndarray of shape (n,)
            In the predictions' own units.

        Examples
        --------
        >>> from sklearn.linear_model import LinearRegression
        >>> from poisonguard import Influence
        >>> X, y = [[0], [1], [2], [3], [4]], [0, 1, 2, 3, 9]
        >>> influence = Influence(LinearRegression().fit(X, y), X, y)
        >>> influence.scores(on=[[4]]).round(2).tolist()[-1]
        3.0
        """
        if on is None or on is self.data.X:
            return self._training_scores.copy()
        return self._engine.scores(self._sample(on))

    def errors(self, on: Any = None) -> np.ndarray | None:
        """Each score's error bar, where the scores come from sampled refits.

        Parameters
        ----------
        on : array-like, default=None
            The rows whose predictions count. By default, the training rows.

        Returns
        -------
        ndarray of shape (n,) or None
            None if nothing was sampled in that way.

        Examples
        --------
        >>> from sklearn.linear_model import LinearRegression
        >>> from poisonguard import Influence
        >>> X, y = [[0], [1], [2], [3], [4]], [0, 1, 2, 3, 9]
        >>> influence = Influence(LinearRegression().fit(X, y), X, y)
        >>> influence.errors() is None
        True
        """
        if isinstance(self._engine, Refits) and self._engine.sampled:
            return self.scores(on) * self._engine.plan.error
        return None

    def local(self, X_new: Any) -> np.ndarray:
        """Signed f(x) − f₋ᵢ(x): positive where row i pushes the prediction for x up.

        For two classes this is the positive class's value, and for more the predicted class's.

        Parameters
        ----------
        X_new : array-like
            The m rows to predict for.

        Returns
        -------
        ndarray of shape (m, n)
            With several targets the shape is (m, n, outputs).

        Examples
        --------
        >>> from sklearn.linear_model import LinearRegression
        >>> from poisonguard import Influence
        >>> X, y = [[0], [1], [2], [3], [4]], [0, 1, 2, 3, 9]
        >>> influence = Influence(LinearRegression().fit(X, y), X, y)
        >>> influence.local([[0], [4]])[:, 4].round(2).tolist()
        [-1.0, 3.0]
        """
        X_new = self._sample(X_new)
        base, changes = predictions(self.model, X_new), self._engine.changes(X_new)
        pick: Any = np.s_[:, :, -1]
        if self.data.y.ndim > 1:
            pick = np.s_[:]
        elif base.shape[1] > 2:
            pick = np.s_[:, np.arange(len(base)), base.argmax(axis=1)]
        local = np.empty((len(self.data), *base[None][pick].shape[1:]))
        for rows in shown(np.arange(len(self.data)), base.size, self._fit, LOCAL_CELLS):
            local[rows] = changes(rows)[pick]
        return local.swapaxes(0, 1)

    @cached_property
    def _training_scores(self) -> np.ndarray:
        return self._engine.scores(self.data.X)

    def _sample(self, X: Any) -> Any:
        X = indexable(X)
        if getattr(X, "ndim", 1) == 0 or isinstance(X, str) or n_rows(X) == 0:
            raise InputError("The sample has no rows. Pass rows like X's, such as X[:1] for one.")
        _check_predicts(self.model, X)
        return X


def _check_model(model: Any) -> None:
    if isinstance(model, Guard):
        raise InputError(
            "A PoisonGuard holds its rows' scores in .influence_. To analyse the cleaned model, "
            "pass its .estimator_ and the rows that are not .flagged_."
        )
    check_estimator(model)
    if get_tags(model).input_tags.pairwise:
        raise InputError(
            "A row cannot be removed from a precomputed kernel or distance matrix. "
            "Pass the features, and give the model the kernel or metric as a function."
        )


def _checked(model: Any, data: Dataset) -> Dataset:
    if data.y.shape[1:] == (1,) and get_tags(model).target_tags.single_output:
        data = replace(data, y=data.y[:, 0])
    _check_predicts(model, data.X)
    if is_classifier(model) and data.y.ndim == 1:
        strangers = set(pd.unique(data.y)) - set(model.classes_)
        if strangers:
            raise InputError(
                f"y holds the label {min(map(str, strangers))!r}, which the model does not know. "
                "Pass the rows and targets that it was fitted on."
            )
    return data


def _check_predicts(model: Any, X: Any) -> None:
    try:
        predictions(model, take(X, np.arange(1)))
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"The model cannot predict for these rows: {error}") from error
