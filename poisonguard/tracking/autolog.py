"""MLflow's autolog. Any layer that refits may pause it, since this needs none of them."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_pause_lock = threading.Lock()
_pause = ExitStack()
_pause_depth = 0


@contextmanager
def autolog_paused() -> Iterator[None]:
    """Keep autolog from logging inner fits. MLflow's switch does not nest, so this counts."""
    global _pause_depth
    if "mlflow" not in sys.modules:
        yield
        return
    from poisonguard.tracking.compat import disable_autologging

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


def watches(estimator: Any) -> bool:
    """Whether autolog is on, and not paused, for the library of the estimator or a part of it."""
    return bool(_settings(estimator))


def wants_run(estimator: Any) -> bool:
    """Whether autolog would log the estimator's fit to a run that someone else has started."""
    return any(not each.get("exclusive") for each in _settings(estimator))


def _settings(estimator: Any) -> list[dict[str, Any]]:
    if "mlflow" not in sys.modules or _pause_depth:
        return []
    from poisonguard.tracking.compat import autolog_settings

    parts = [part for part in (estimator, *estimator.get_params().values()) if hasattr(part, "fit")]
    used = {type(part).__module__.partition(".")[0] for part in parts}
    return [each for each in map(autolog_settings, used) if not each.get("disable", True)]
