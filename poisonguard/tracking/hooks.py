"""What `PoisonGuard.fit` asks of MLflow. Nothing here loads MLflow unless it is in use."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from sklearn.base import is_classifier

from poisonguard.audit import History
from poisonguard.data.dataset import Dataset
from poisonguard.errors import InputError
from poisonguard.report import Report
from poisonguard.tracking.autolog import wants_run, watches
from poisonguard.tracking.gate.fingerprint import fingerprint, native_fingerprint
from poisonguard.tracking.guarded import GUARDS, AuditLink, pipeline_fitting
from poisonguard.tracking.interface import interface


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


@contextmanager
def autolog_run(guard: Any) -> Iterator[None]:
    """Where autolog would start a run for the model, start it now, to hold the audit too."""
    with ExitStack() as stack:
        if guard.track == "auto" and wants_run(guard.estimator) and _active_run(guard) is None:
            from poisonguard.tracking.store.runs import new_run

            with _warn_on_failure("No run could be started, so the audit is not logged."):
                stack.enter_context(new_run())
        yield


def is_autologged(guard: Any) -> bool:
    """Whether autolog should see the fit of the guard's final model."""
    return bool(guard.track) and _active_run(guard) is not None and watches(guard.estimator)


def record(guard: Any, data: Dataset) -> None:
    """Note which model the audit covers, and log the audit if a run is active."""
    pipeline, run = pipeline_fitting(guard), _active_run(guard)
    interfaces = {}
    with suppress(RecursionError):  # A model too deep to walk cannot be saved either.
        for model, X in filter(None, [(guard, data.X), pipeline]):
            interfaces[fingerprint(model)] = interface(X, data.y, is_classifier(guard))
    guard._audit = AuditLink(
        covers=[*interfaces, *filter(None, [native_fingerprint(guard)])],
        transformed=pipeline is not None,
        run_id=None if run is None else run.info.run_id,
        id=None,
        interfaces=interfaces,
    )
    GUARDS[id(guard.estimator_)] = guard
    if run is not None:
        from poisonguard.tracking.log.audit import log_audit

        with _warn_on_failure(
            "The model is fitted, but its audit was not logged. "
            "Log it later with poisonguard.log_audit(guard) or poisonguard.log_model(guard)."
        ):
            log_audit(guard)


def record_batch(guard: Any, report: Report, data: Dataset) -> None:
    """Log the report of `check_batch` if a run is active."""
    if (run := _active_run(guard)) is not None:
        from poisonguard.tracking.log.audit import log_report

        with _warn_on_failure("The batch was checked, but its report was not logged."):
            log_report(report, data, run.info.run_id, report.log_rows)


def _active_run(guard: Any) -> Any:
    in_use = guard.track and "mlflow" in sys.modules
    run = sys.modules["mlflow"].active_run() if in_use else None
    if run is None and guard.track and guard.track != "auto":
        raise InputError("track=True needs an active run. Fit inside `with mlflow.start_run():`.")
    return run


@contextmanager
def _warn_on_failure(consequence: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # noqa: BLE001 (S3, Azure and each database raise their own kinds.)
        warnings.warn(f"{consequence} The cause: {error}", stacklevel=5)
