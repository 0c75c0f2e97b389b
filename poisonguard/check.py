"""Accepting or rejecting incoming rows, before any model is trained on them."""

from dataclasses import replace
from typing import Any

import numpy as np

from poisonguard.audit.batch import on_new_rows
from poisonguard.audit.history import among
from poisonguard.data.dataset import Dataset
from poisonguard.data.schema import rejected_rows
from poisonguard.detection.approved import FEWEST_APPROVED
from poisonguard.errors import InputError
from poisonguard.estimators.predictions import output_of
from poisonguard.estimators.structure import final
from poisonguard.findings import count_rows, mask
from poisonguard.guard import PoisonGuard
from poisonguard.report import Evidence, Report
from poisonguard.tracking import hooks
from poisonguard.tracking.autolog import autolog_paused


def check_batch(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    X_approved: Any = None,
    y_approved: Any = None,
    approved_model: str | None = None,
    provenance: Any = None,
    schema: Any = None,
    track: bool | str = "auto",
    log_rows: bool = True,
    random_state: Any = 0,
) -> Report:
    """Test incoming rows against approved ones, without training a model on them.

    A batch that is drawn like the approved rows is rejected with a chance of at most 1%.

    Parameters
    ----------
    estimator : classifier or regressor, or a Pipeline that ends in one
        Fitted or not. It says whether the answers are classes, and how rows become features.
        Only its steps before the last are fitted, on a copy.
    X, y : array-like
        The incoming rows and their answers, in any container that the estimator takes.
    X_approved, y_approved : array-like, default=None
        Rows that an audit has passed, at least 30.
    approved_model : str, default=None
        The URI of an approved model, whose training rows stand in for those. Rows that were
        flagged for it, or dropped by a verdict, are flagged again.
    provenance : Series or frame, default=None
        Each incoming row's source or time. Each source is then also tested by itself.
    schema : pandera DataFrameSchema or DataFrameModel, default=None
        Rows that fail it are flagged.
    track : "auto" or bool, default="auto"
        "auto" logs the report to the active MLflow run if there is one, True requires one, and
        False logs nothing.
    log_rows : bool, default=True
        False logs positions and hashes in place of row values.
    random_state : int or RandomState, default=0
        The same seed gives the same findings.

    Returns
    -------
    Report
        On the incoming rows alone. `passed` is false if any is `flagged` or `held`.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> old = np.arange(len(y)) % 4 > 0
    >>> approved = {"X_approved": X[old], "y_approved": y[old]}
    >>> check_batch(LogisticRegression(), X[~old], y[~old], **approved).passed
    True
    >>> print(check_batch(LogisticRegression(), X[~old], 1 - y[~old], **approved).findings[0].kind)
    change
    """
    if isinstance(estimator, PoisonGuard):
        schema = estimator.schema if schema is None else schema
        estimator = estimator.estimator
    if (X_approved is None) != (y_approved is None):
        raise InputError("Pass X_approved and y_approved together.")
    if (X_approved is None) == (approved_model is None):
        raise InputError("Pass either X_approved and y_approved, or approved_model.")
    guard = PoisonGuard(estimator, approved_model=approved_model, track=track, log_rows=log_rows)
    seed = guard.set_params(random_state=random_state)._settings().seed
    data = Dataset.of(X, y, provenance=provenance)
    history = hooks.recall(guard, data, np.zeros(len(data), dtype=bool))
    if X_approved is not None:
        history = replace(history, absent=_approved(X_approved, y_approved))
    known = len(history.absent or ()) + int(history.approved(len(data)).sum())
    if known < FEWEST_APPROVED:
        raise InputError(
            f"A check needs {FEWEST_APPROVED} approved rows or more, but has {count_rows(known)}."
        )

    found = [] if schema is None else rejected_rows(schema, data)
    found += history.dropped(mask(found, len(data)))
    found += among(history.carried, ~(mask(found, len(data)) | history.kept(len(data))))
    with autolog_paused():
        found += on_new_rows(estimator, data, ~mask(found, len(data)), history, None, seed)
    report = Report(
        findings=tuple(found),
        influence=np.full(len(data), np.nan),
        output=output_of(estimator),
        engine="none",
        estimator=type(final(estimator, ("pipeline",))).__name__,
        threshold=None,
        max_removed=0.0,
        digest=data.digest(),
        schema_checked=schema is not None,
        n_trusted=known,
        verdicts=history.verdicts,
        approved_model=approved_model,
        evidence=Evidence.of_rows(data),
        batch=True,
        log_rows=log_rows,
    )
    hooks.record_batch(guard, report, data)
    return report


def _approved(X: Any, y: Any) -> Dataset:
    try:
        return Dataset.of(X, y)
    except InputError as error:
        raise InputError(f"In X_approved and y_approved: {error}") from error
