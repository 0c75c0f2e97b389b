"""One audit: rows, schema, fit, influence, findings, refit, report."""

from poisonguard.audit.history import History
from poisonguard.audit.run import audit
from poisonguard.audit.settings import Settings

__all__ = ["History", "Settings", "audit"]
