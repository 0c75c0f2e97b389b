"""The scikit-learn step."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, is_classifier
from sklearn.utils import Tags, check_random_state, get_tags
from sklearn.utils.metadata_routing import MetadataRouter
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from poisonguard.audit import Settings, audit
from poisonguard.data.dataset import Dataset
from poisonguard.errors import InputError
from poisonguard.estimators.fitting import fit_on, seeded
from poisonguard.estimators.routing import routed, router
from poisonguard.estimators.structure import Guard
from poisonguard.estimators.validation import check_classes, check_estimator
from poisonguard.report import Report
from poisonguard.tracking import hooks
from poisonguard.tracking.autolog import autolog_paused


def _inner_has(method: str) -> Callable[["PoisonGuard"], bool]:
    return lambda guard: hasattr(getattr(guard, "estimator_", guard.estimator), method)


class PoisonGuard(Guard, MetaEstimatorMixin, BaseEstimator):
    """Fit an estimator, find the training rows that poison it, and refit without them.

    It then predicts exactly as the cleaned model does.

    Parameters
    ----------
    estimator : estimator
        A classifier or regressor, or a Pipeline or search that ends in one.
    threshold : "auto" or float, default="auto"
        "auto" flags or holds rows and sets that shift the predictions and that the rest of the
        data contradicts. A number flags the rows whose influence exceeds it.
    refit : bool, default=True
        Whether `estimator_` is fitted again on the cleaned rows.
    schema : pandera DataFrameSchema or DataFrameModel, default=None
        Rows that fail it are flagged and kept out of every fit.
    max_removed : float, default=0.2
        The share of rows that may be flagged. Past it, rows are held and the audit fails.
    track : "auto" or bool, default="auto"
        "auto" logs the audit to the active MLflow run if there is one, True requires one, and
        False never touches MLflow.
    log_rows : bool, default=True
        False logs positions and hashes in place of row values.
    approved_model : str, default=None
        The URI of the last approved model. Rows that it was not trained on are tested against
        those that it was, and its flags and verdicts carry over.
    norm : float, default=None
        The order of the norm between two predictions. By default half the L1 distance for
        probabilities, and the Euclidean norm otherwise.
    n_jobs : int, default=None
        Parallel refits, through joblib. The findings do not depend on it.
    random_state : int or RandomState, default=None
        Seeds the audit, and every `random_state` that the estimator leaves unset.
    verbose : bool, default=None
        Whether long work shows a progress bar. By default, on a terminal or in a notebook.

    Attributes
    ----------
    estimator_ : estimator
        The model that predicts.
    influence_ : ndarray of shape (n,)
        The mean shift in the predictions when the row is removed.
    flagged_ : ndarray of bool of shape (n,)
        The rows left out of the cleaned data.
    held_ : ndarray of bool of shape (n,)
        Suspicious rows that stay in until a person decides.
    report_ : Report
        The findings, with `passed` and `reasons`.

    See Also
    --------
    Influence : The scores alone, for a model that is already fitted.
    log_model : Log the cleaned model, tied to its audit.

    Examples
    --------
    Three misplaced decimal points are found, and the model is fitted without them:

    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True)
    >>> y[:3] *= 100
    >>> guard = PoisonGuard(Ridge(alpha=0.1), random_state=0).fit(X, y)
    >>> np.flatnonzero(guard.flagged_)
    array([0, 1, 2])
    >>> round(guard.score(X[3:], y[3:]), 2)
    0.51
    """

    # With metadata routing on, these reach `fit` without a `set_fit_request` call.
    __metadata_request__fit = dict.fromkeys(
        [
            *("sample_weight", "provenance", "X_trusted", "y_trusted", "X_deploy"),
            *("row_ids", "approved", "originals"),
        ],
        True,
    )

    def __init__(
        self,
        estimator: Any,
        *,
        threshold: float | str = "auto",
        refit: bool = True,
        schema: Any = None,
        max_removed: float = 0.2,
        track: bool | str = "auto",
        log_rows: bool = True,
        approved_model: str | None = None,
        norm: float | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool | None = None,
    ) -> None:
        self.estimator = estimator
        self.threshold = threshold
        self.refit = refit
        self.schema = schema
        self.max_removed = max_removed
        self.track = track
        self.log_rows = log_rows
        self.approved_model = approved_model
        self.norm = norm
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        provenance: Any = None,
        X_trusted: Any = None,
        y_trusted: Any = None,
        X_deploy: Any = None,
        row_ids: Any = None,
        approved: Any = None,
        originals: Any = None,
        **fit_params: Any,
    ) -> Self:
        """Audit the rows, fit on the cleaned ones, and log the audit to the active MLflow run.

        Parameters
        ----------
        X : array-like, sparse matrix, pandas or polars frame, or list of texts or records
            The training rows. The estimator gets them in the same kind of container.
        y : array-like of shape (n,) or (n, targets)
            Labels of any type, or numbers.
        sample_weight : array-like of shape (n,), default=None
            Enters every fit and score.
        provenance : Series or frame of n rows, default=None
            Each row's source or time. The model never sees it.
        X_trusted, y_trusted : like X and y, default=None
            Rows known to be right. They settle unclear findings, and are not trained on.
        X_deploy : like X, default=None
            Unlabelled rows from where the model will be used, for the report.
        row_ids : array-like of shape (n,), default=None
            Identify rows across fits, where earlier Pipeline steps change their values.
        approved : array-like of bool of shape (n,), default=None
            The rows that an earlier audit passed. The others are tested against them.
        originals : array-like of shape (n,), default=None
            Each row's text or image path where X holds embeddings, to show to whoever reviews it.
            The model never sees it, and it is no part of a row's identity.
        **fit_params
            For every fit of the estimator, such as `eval_set`, `groups` or `step__name`. Those
            with one entry per row follow the rows.

        Returns
        -------
        self : PoisonGuard

        Examples
        --------
        The search splits by group in every fit, with or without the typo's row:

        >>> from sklearn.linear_model import Ridge
        >>> from sklearn.model_selection import GridSearchCV, GroupKFold
        >>> X = np.random.default_rng(0).normal(size=(200, 2))
        >>> y = X @ [3, 2] + np.where(np.arange(200) == 7, 900, 0)
        >>> search = GridSearchCV(Ridge(), {"alpha": [0.1, 1]}, cv=GroupKFold(4))
        >>> guard = PoisonGuard(search, threshold=1).fit(X, y, groups=np.arange(200) // 10)
        >>> np.flatnonzero(guard.flagged_)
        array([7])
        """
        settings = self._settings()
        data = Dataset.of(X, y, sample_weight, provenance, row_ids, originals, **fit_params)
        data = routed(self.estimator, data)
        if is_classifier(self.estimator):
            check_classes(data.y)
        if (X_trusted is None) != (y_trusted is None):
            raise InputError("Pass X_trusted and y_trusted together.")
        trusted = None if X_trusted is None else _trusted(X_trusted, y_trusted)
        with hooks.autolog_run(self):
            history = hooks.recall(self, data, approved)
            with autolog_paused():
                estimator = seeded(self.estimator, settings.seed)
                model, report = audit(estimator, data, settings, history, trusted, X_deploy)
            if hooks.is_autologged(self):
                model = _fitted_again(model, report)
            self.estimator_, self.report_ = model, replace(report, log_rows=bool(self.log_rows))
            self.influence_ = report.influence
            self.flagged_, self.held_ = report.flagged, report.held
            hooks.record(self, data)
        return self

    def predict(self, X: Any, **params: Any) -> Any:
        """The cleaned model's predictions for every row of X."""
        return self._model.predict(X, **params)

    @available_if(_inner_has("predict_proba"))
    def predict_proba(self, X: Any, **params: Any) -> Any:
        """The cleaned model's probabilities for every row of X."""
        return self._model.predict_proba(X, **params)

    @available_if(_inner_has("predict_log_proba"))
    def predict_log_proba(self, X: Any, **params: Any) -> Any:
        """The cleaned model's log probabilities for every row of X."""
        return self._model.predict_log_proba(X, **params)

    @available_if(_inner_has("decision_function"))
    def decision_function(self, X: Any, **params: Any) -> Any:
        """The cleaned model's decision values for every row of X."""
        return self._model.decision_function(X, **params)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The cleaned model's own score on every row of X."""
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        return self._model.score(X, y, **weights)

    def get_metadata_routing(self) -> MetadataRouter:
        """The guard's own requests and the estimator's, for scikit-learn's metadata routing."""
        return router(self)

    @property
    def classes_(self) -> np.ndarray:
        return self._model.classes_

    @property
    def n_features_in_(self) -> int:
        return self._model.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        return self._model.feature_names_in_

    @property
    def _model(self) -> Any:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self.estimator_

    def __sklearn_is_fitted__(self) -> bool:
        return "estimator_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inner = deepcopy(get_tags(self.estimator))
        tags.estimator_type = inner.estimator_type
        tags.classifier_tags, tags.regressor_tags = inner.classifier_tags, inner.regressor_tags
        tags.input_tags, tags.target_tags = inner.input_tags, inner.target_tags
        tags.target_tags.required = True
        return tags

    def _settings(self) -> Settings:
        check_estimator(self.estimator)
        if self.threshold != "auto" and not _between(self.threshold, 0, np.inf):
            raise InputError(f"threshold must be 'auto' or a number >= 0, got {self.threshold!r}.")
        if not _between(self.max_removed, 0, 1):
            raise InputError(f"max_removed must be a share from 0 to 1, got {self.max_removed!r}.")
        if self.track not in ("auto", True, False):
            raise InputError(f"track must be 'auto', True or False, got {self.track!r}.")
        for name in ("refit", "log_rows"):
            if not isinstance(value := getattr(self, name), Integral | np.bool):
                raise InputError(f"{name} must be True or False, got {value!r}.")
        if isinstance(self.verbose, str):
            raise InputError(f"verbose must be True, False or None, got {self.verbose!r}.")
        if self.norm is not None and not _between(self.norm, 1, np.inf):
            raise InputError(f"norm must be None or a number >= 1, got {self.norm!r}.")
        return Settings(
            threshold=None if self.threshold == "auto" else float(self.threshold),
            refit=self.refit,
            schema=self.schema,
            max_removed=self.max_removed,
            norm=self.norm,
            approved_model=self.approved_model,
            seed=int(check_random_state(self.random_state).randint(2**31 - 1)),
            n_jobs=self.n_jobs,
            verbose=self.verbose,
        )


def _fitted_again(model: Any, report: Report) -> Any:
    """Which fit is the final one is known only after it, so it is repeated for autolog to see."""
    assert report.evidence is not None
    rows = report.evidence.fitted_rows if report.trained_on_flagged else ~report.flagged
    return fit_on(model, report.evidence.data.take(rows))


def _trusted(X: Any, y: Any) -> Dataset:
    try:
        return Dataset.of(X, y)
    except InputError as error:
        raise InputError(f"In X_trusted and y_trusted: {error}") from error


def _between(value: Any, low: float, high: float) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and low <= float(value) <= high
