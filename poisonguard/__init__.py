"""Find poisoned training rows, refit without them, and gate model registration on the result."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from poisonguard.check import check_batch as check_batch
    from poisonguard.drill import run_drill as run_drill
    from poisonguard.errors import GateError as GateError
    from poisonguard.explain.analysis import Influence as Influence
    from poisonguard.forensics.trace import trace as trace
    from poisonguard.guard import PoisonGuard as PoisonGuard
    from poisonguard.report.policy import Policy as Policy
    from poisonguard.tracking.gate.decision import register_model as register_model
    from poisonguard.tracking.gate.declaration import attest as attest
    from poisonguard.tracking.incident.reject import reject as reject
    from poisonguard.tracking.log.audit import log_audit as log_audit
    from poisonguard.tracking.log.model import log_model as log_model

# Each name loads on first use, so that `poisonguard --help` waits for no heavy library.
_HOMES = {
    "GateError": "errors",
    "check_batch": "check",
    "attest": "tracking.gate.declaration",
    "Influence": "explain.analysis",
    "PoisonGuard": "guard",
    "Policy": "report.policy",
    "log_audit": "tracking.log.audit",
    "log_model": "tracking.log.model",
    "register_model": "tracking.gate.decision",
    "reject": "tracking.incident.reject",
    "run_drill": "drill",
    "trace": "forensics.trace",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'poisonguard' has no attribute {name!r}")
    return getattr(import_module(f"poisonguard.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
