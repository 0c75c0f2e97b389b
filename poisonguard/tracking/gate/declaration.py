"""`attest`: tying a model that was trained elsewhere to an audit, on its trainer's word."""

from typing import Any

import numpy as np
import pandas as pd

from poisonguard.data.dataset import Dataset
from poisonguard.errors import InputError
from poisonguard.findings import count_rows
from poisonguard.tracking.gate.attestation import attest_files, recorded
from poisonguard.tracking.guarded import fitted_guard_in
from poisonguard.tracking.log.audit import log_audit
from poisonguard.tracking.store.audit_format import Audit
from poisonguard.tracking.store.client import while_reachable
from poisonguard.tracking.store.keys import Layout, keys_of
from poisonguard.tracking.store.locations import locate

AS_AUDITED = "Pass the rows as they reached the guard, with its row_ids if it had any."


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
        encoding. They may be some of the cleaned rows, in any order.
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
    data, audit = Dataset.of(X, y, row_ids=row_ids), log_audit(guard)

    def declare() -> Audit:
        _check_rows(*_keys(data, audit), guard.report_.flagged)
        model = locate(audit.store, model_uri)
        if (tie := recorded(model)) is not None and tie["basis"] != "declared":
            raise InputError(f"{model_uri} is already tied to its own audit, {tie['audit']}.")
        attest_files(audit.store, model, audit, "declared")
        return audit

    return while_reachable(declare)


def _keys(data: Dataset, audit: Audit) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The keys of the given rows and of the audited ones. No given column may be unaudited."""
    own = Layout.of(data)
    if (audited := audit.keys(own)) is not None and (given := keys_of(data, own)) is not None:
        return given, audited
    is_wider = len(own.columns) > len(audit.layout.columns)
    if is_wider or (given := keys_of(data, audit.layout)) is None:
        raise InputError(f"The audit never saw rows with these columns. {AS_AUDITED}")
    return given, audit.rows


def _check_rows(given: pd.DataFrame, audited: pd.DataFrame, flagged: np.ndarray) -> None:
    """Each row must be a cleaned one, and may come no more often than it did there."""
    copies = audited["hash"][~flagged].value_counts().reindex(given["hash"], fill_value=0)
    surplus = given["copy"].to_numpy() >= copies.to_numpy()
    is_flagged = surplus & given["hash"].isin(audited["hash"][flagged]).to_numpy()
    if is_flagged.any():
        raise InputError(
            f"These rows include {count_rows(int(is_flagged.sum()))} that the audit flagged, first "
            f"at position {is_flagged.argmax()}. Train on the rows where guard.flagged_ is false."
        )
    if surplus.any():
        raise InputError(
            f"These rows include {count_rows(int(surplus.sum()))} that the audit never saw, first "
            f"at position {surplus.argmax()}. A further copy counts as a new row. {AS_AUDITED}"
        )
