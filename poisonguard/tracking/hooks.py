"""What `PoisonGuard.fit` asks of MLflow. Nothing here loads MLflow unless it is in use."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from poisonguard.audit import History
from poisonguard.data.dataset import Dataset
from poisonguard.errors import InputError
from poisonguard.tracking.gate.fingerprint import fingerprint
from poisonguard.tracking.guarded import AuditLink, pipeline_fitting


def recall(guard: Any, data: Dataset, approved: Any) -> History:
    """What the mask `approved`, the approved model and the experiment's verdicts say."""
    history, run = History.of(approved, len(data)), _active_run(guard)
    if guard.approved_model is not None:
        from poisonguard.tracking.review.approved import approved_history

        transformed = pipeline_fitting(guard) is not None
        history = approved_history(guard.approved_model, data, transformed, history)
    if run is not None:
        from poisonguard.tracking.review.verdicts import verdicts_on

        with _warn_on_failure("Earlier verdicts could not be read, so this fit ignores them."):
            history = history.with_verdicts(verdicts_on(data, run.info.experiment_id))
    return history


def record(guard: Any) -> None:
    """Note which model the audit covers, and log the audit if a run is active."""
    pipeline, run = pipeline_fitting(guard), _active_run(guard)
    covers = []
    with suppress(RecursionError):  # A model too deep to walk cannot be saved either.
        covers = [fingerprint(model) for model in (guard, pipeline) if model is not None]
    run_id = None if run is None else run.info.run_id
    guard._audit = AuditLink(
        covers=covers, transformed=pipeline is not None, run_id=run_id, id=None
    )
    if run is not None:
        from poisonguard.tracking.log.audit import log_audit

        with _warn_on_failure(
            "The model is fitted, but its audit was not logged. "
            "Log it later with poisonguard.log_audit(guard) or poisonguard.log_model(guard)."
        ):
            log_audit(guard)


def _active_run(guard: Any) -> Any:
    in_use = guard.track and "mlflow" in sys.modules
    run = sys.modules["mlflow"].active_run() if in_use else None
    if run is None and guard.track and guard.track != "auto":
        raise InputError("track=True needs an active run. Fit inside `with mlflow.start_run():`.")
    return run


@contextmanager
def _warn_on_failure(consequence: str) -> Iterator[None]:
    from poisonguard.tracking.store.client import STORE_ERRORS

    try:
        yield
    except STORE_ERRORS as error:
        warnings.warn(f"{consequence} The cause: {error}", stacklevel=5)
