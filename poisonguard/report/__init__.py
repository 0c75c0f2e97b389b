"""The outcome of an audit: the report, the policy that judges it, and its plots and page."""

from poisonguard.report.policy import Policy
from poisonguard.report.report import Evidence, Report

__all__ = ["Evidence", "Policy", "Report"]
