"""Pausing MLflow's autolog. Any layer that refits may use it, since it needs none of them."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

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
