"""`attest`: tying a model that was trained elsewhere to an audit, on its trainer's word."""

from typing import Any

import numpy as np
import pandas as pd

from poisonguard.data.dataset import Dataset
from poisonguard.errors import InputError
from poisonguard.findings import count_rows
from poisonguard.tracking.gate.attestation import attest_files, recorded
from poisonguard.tracking.guarded import audit_link, fitted_guard_in
from poisonguard.tracking.log.audit import log_audit
from poisonguard.tracking.store.audit_format import Audit
from poisonguard.tracking.store.client import while_reachable
from poisonguard.tracking.store.locations import locate


def attest(model_uri: str, guard: Any, X: Any, y: Any, *, row_ids: Any = None) -> Audit:
    """Declare that a logged model was trained on these rows, which the guard audited and kept.

    This is for a trainer that the guard cannot wrap, such as a PyTorch loop or Spark. The gate
    then judges the model's files, as they are now, by the guard's audit. Nothing shows that the
    model was really trained on these rows, so its version is marked as declared, not verified.
    `Policy(allow_declared=False)` refuses such models.

    Parameters
    ----------
    model_uri : str
        A model of any flavour that was logged in a run.
    guard : PoisonGuard
        Fitted around a stand-in model. Its audit is logged if it has not been.
    X, y : array-like or frame
        The rows that the model was trained on, as the guard saw them: before any scaling or
        conversion. They may be some of the cleaned rows, in any order.
    row_ids : array-like, default=None
        Those rows' ids, if the guard was fitted with `row_ids`.

    Returns
    -------
    Audit
        The logged audit that now covers the model.

    Raises
    ------
    InputError
        If a row was flagged or was never audited, if the guard has `refit=False`, or if the model
        is already known to be one that an audit covers.

    Examples
    --------
    >>> import mlflow, poisonguard
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Lasso, Ridge
    >>> X, y = load_diabetes(return_X_y=True)
    >>> y[:3] *= 100
    >>> with mlflow.start_run():
    ...     guard = poisonguard.PoisonGuard(Ridge(alpha=0.1)).fit(X, y)
    ...     X, y = X[~guard.flagged_], y[~guard.flagged_]
    ...     other = mlflow.sklearn.log_model(Lasso().fit(X, y), name="other", pip_requirements=[])
    ...     audit = attest(other.model_uri, guard, X, y)
    >>> poisonguard.register_model(other.model_uri, "progress").tags["poisonguard.training"]
    'declared, not verified'
    """
    if not isinstance(model_uri, str):
        raise InputError(f"Pass the logged model's .model_uri, not a {type(model_uri).__name__}.")
    guard = fitted_guard_in(guard)
    if guard.report_.trained_on_flagged:
        raise InputError("An audit with refit=False and flagged rows never passes. Fit with refit.")
    hashes, audit = Dataset.of(X, y, row_ids=row_ids).hashes, log_audit(guard)

    def declare() -> Audit:
        _check_rows(hashes, audit.rows["hash"].to_numpy(hashes.dtype), guard)
        model = locate(audit.store, model_uri)
        if (tie := recorded(model)) is not None and tie["basis"] != "declared":
            raise InputError(f"{model_uri} is already tied to its own audit, {tie['audit']}.")
        attest_files(audit.store, model, audit, "declared")
        return audit

    return while_reachable(declare)


def _check_rows(given: np.ndarray, audited: np.ndarray, guard: Any) -> None:
    """Each row must be a cleaned one, and may come no more often than it did there."""
    codes, distinct = pd.factorize(np.r_[given, audited].astype(object))
    ours, theirs = np.split(codes, [len(given)])
    flagged = guard.report_.flagged
    cleaned = np.bincount(theirs[~flagged], minlength=len(distinct))
    surplus = pd.Series(ours).groupby(ours).cumcount().to_numpy() >= cleaned[ours]
    is_flagged = surplus & np.isin(ours, theirs[flagged])
    if is_flagged.any():
        raise InputError(
            f"These rows include {count_rows(is_flagged.sum())} that the audit flagged, first at "
            f"position {is_flagged.argmax()}. Train on the rows where guard.flagged_ is false."
        )
    if surplus.any():
        given_as = "its Pipeline's earlier steps left them" * audit_link(guard)["transformed"]
        raise InputError(
            f"These rows include {count_rows(surplus.sum())} that the audit never saw, first at "
            f"position {surplus.argmax()}. A further copy counts as a new row. Pass the rows as "
            f"{given_as or 'the guard was given them'}, with the same columns, types and row_ids."
        )
