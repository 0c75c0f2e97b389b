"""What `PoisonGuard.fit` asks of MLflow. Nothing here loads MLflow unless it is in use."""

import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from poisonguard.dataset import Dataset
from poisonguard.errors import InputError
from poisonguard.findings import Verdict
from poisonguard.tracking.fingerprint import fingerprint
from poisonguard.tracking.wrappers import pipeline_fitting

_pause_lock = threading.Lock()
_pause = ExitStack()
_pause_depth = 0


@dataclass(frozen=True, eq=False)
class History:
    """What earlier audits say about the rows of this fit."""

    verdicts: tuple[Verdict, ...] = ()
    approved: Dataset | None = None  # The approved model's cleaned rows, in the container of X.
    new_rows: np.ndarray | None = None  # Positions of the rows that are not among those.


@contextmanager
def autolog_paused() -> Iterator[None]:
    """Keep autolog from logging inner fits. MLflow's switch does not nest, so this counts."""
    global _pause_depth
    if "mlflow" not in sys.modules:
        yield
        return
    from mlflow.utils.autologging_utils import disable_autologging

    with _pause_lock:
        if _pause_depth == 0:
            _pause.enter_context(disable_autologging())
        _pause_depth += 1
    try:
        yield
    finally:
        with _pause_lock:
            _pause_depth -= 1
            if _pause_depth == 0:
                _pause.close()


def recall(guard: Any, data: Dataset) -> History:
    """The verdicts of the active run's experiment on these rows, and the approved model's data."""
    history, run = History(), _active_run(guard)
    if guard.approved_model is not None:
        from poisonguard.tracking.approved import approved_rows

        transformed = pipeline_fitting(guard) is not None
        history = History((), *approved_rows(guard.approved_model, data, transformed))
    if run is not None:
        from poisonguard.tracking.verdicts import verdicts_on

        with _warn_on_failure("Earlier verdicts could not be read, so this fit ignores them."):
            history = replace(history, verdicts=verdicts_on(data, run.info.experiment_id))
    return history


def record(guard: Any) -> None:
    """Note which model the audit covers, and log the audit if a run is active."""
    pipeline, run = pipeline_fitting(guard), _active_run(guard)
    covers = []
    with suppress(RecursionError):  # A model too deep to walk cannot be saved either.
        covers = [fingerprint(model) for model in (guard, pipeline) if model is not None]
    # A plain dict, so that a saved guard needs no further class to be trusted.
    guard._audit = {
        "covers": covers,
        "transformed": pipeline is not None,
        "run_id": None if run is None else run.info.run_id,
        "id": None,
    }
    if run is not None:
        from poisonguard.tracking.audits import log_audit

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
    from poisonguard.tracking.store import STORE_ERRORS

    try:
        yield
    except STORE_ERRORS as error:
        warnings.warn(f"{consequence} The cause: {error}", stacklevel=5)
