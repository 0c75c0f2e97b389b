"""The rule that says whether an audit passes."""

import math
import re
from dataclasses import dataclass, fields
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from poisonguard.errors import InputError, unknown
from poisonguard.findings import Finding, count_rows

if TYPE_CHECKING:
    from poisonguard.report.report import Report

FORMAT = 1  # Of policy files.
NEVER_FITTED = ("schema", "verdict")  # The kinds of finding whose rows go before the first fit.


def in_model(finding: Finding, report: "Report") -> bool:
    """Whether the model that predicts was trained on the finding's rows."""
    kept_in = report.trained_on_flagged and finding.kind not in NEVER_FITTED
    return finding.outcome == "held" or kept_in


@dataclass(frozen=True)
class Tally:
    """All that a policy looks at, whether the audit is in memory or stored and since reviewed."""

    rows: int
    flagged: int
    held: int  # Held rows that still await a verdict.
    over_limit: int  # Those of them that are held only because of `max_removed`.
    flagged_in_model: int
    dropped_in_model: int
    max_removed: float
    shift: float
    threshold: float | None
    schema_checked: bool
    n_trusted: int
    dropped: int = 0  # Those of the flagged rows that a person's verdict left out.
    uncompared: int = 0  # Later Drops that the audit lacks the values or columns to be checked for.

    @classmethod
    def of(cls, report: "Report") -> "Tally":
        left_in = report.findings if report.trained_on_flagged else ()
        return cls(
            rows=report.n_rows,
            flagged=int(report.flagged.sum()),
            held=int(report.held.sum()),
            over_limit=report.over_limit,
            flagged_in_model=sum(
                len(f.rows) for f in left_in if f.outcome == "flagged" and in_model(f, report)
            ),
            dropped_in_model=0,
            max_removed=report.max_removed,
            shift=report.shift,
            threshold=report.threshold,
            schema_checked=report.schema_checked,
            n_trusted=report.n_trusted,
            dropped=sum(len(f.rows) for f in report.findings if f.kind == "verdict"),
        )


@dataclass(frozen=True)
class Policy:
    """What an audit must show. No policy passes a model with held, flagged or dropped rows in it.

    Parameters
    ----------
    max_removed : float, default=None
        The share of rows that may go. By default the guard's own setting, which does not count
        the rows that a person dropped.
    max_shift : float, default=None
        How far cleaning may move the predictions on average, in their own units.
    require_auto : bool, default=False
        Refuse audits with a numeric threshold, which can be set so high that it flags nothing.
    require_schema, require_trusted : bool, default=False
        Refuse audits made without a schema, or without trusted rows.
    allow_override : bool, default=True
        Whether a blocked model may be registered all the same, with a stated reason.
    allow_declared : bool, default=True
        Whether a model may pass that only `attest` ties to its audit.
    allow_holdout : bool, default=True
        Whether a calibrator or threshold may pass that was fitted, after the audit, on other rows.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> from poisonguard import PoisonGuard
    >>> guard = PoisonGuard(Ridge(), threshold=100).fit(*load_diabetes(return_X_y=True))
    >>> Policy(require_schema=True).objections(guard.report_)
    ['The policy requires a schema. Fit again with schema=.']
    """

    max_removed: float | None = None
    max_shift: float | None = None
    require_auto: bool = False
    require_schema: bool = False
    require_trusted: bool = False
    allow_override: bool = True
    allow_declared: bool = True
    allow_holdout: bool = True

    def __post_init__(self) -> None:
        _check_number("max_removed", self.max_removed, 1, "a share from 0 to 1, such as 0.05")
        _check_number("max_shift", self.max_shift, math.inf, "a number >= 0")
        for name in (field.name for field in fields(self) if field.type is bool):
            if not isinstance(getattr(self, name), bool):
                raise InputError(f"{name} must be true or false, got {getattr(self, name)!r}.")

    @classmethod
    def read(cls, path: str | Path) -> "Policy":
        """The policy in a YAML or JSON file, whose keys are these settings and `format: 1`."""
        import yaml

        try:
            settings = yaml.safe_load(Path(path).read_bytes())
            if not isinstance(settings, dict):
                raise InputError("It must hold settings, such as 'max_removed: 0.05'.")
            if (version := settings.pop("format", FORMAT)) != FORMAT:
                raise InputError(
                    f"It has format {version!r}, and this release reads format {FORMAT}. "
                    "Upgrade poisonguard."
                )
            known = [field.name for field in fields(cls)]
            if strange := [name for name in settings if name not in known]:
                raise unknown("setting", strange[0], known)
            return cls(**{name: _with_exponent(value) for name, value in settings.items()})
        except (OSError, yaml.YAMLError, InputError) as error:
            raise InputError(f"The policy file {path} cannot be used. {error}") from error

    def objections(self, audit: "Report | Tally") -> list[str]:
        """Why the audit does not pass, each with the next step. Empty when it does."""
        tally = audit if isinstance(audit, Tally) else Tally.of(audit)
        rules = [
            (
                tally.dropped_in_model > 0,
                f"The model was trained on {count_rows(tally.dropped_in_model)} with a Drop "
                "verdict. Fit again in the same experiment, and the guard leaves them out.",
            ),
            (
                tally.flagged_in_model > 0,
                f"The model was trained on {count_rows(tally.flagged_in_model)} that the audit "
                "flagged. Fit again with refit=True.",
            ),
            (
                tally.held > 0,
                f"Review the {count_rows(tally.held)} held: answer Keep or Drop in the run's "
                "review queue in MLflow, or with `poisonguard review`.",
            ),
            self._removal(tally),
            (
                self.max_shift is not None and not tally.shift <= self.max_shift,
                f"Cleaning moved the predictions by {tally.shift:.3g}, more than the policy's "
                f"max_shift of {self.max_shift}. Mend the data at its source and fit again.",
            ),
            (
                self.require_auto and tally.threshold is not None,
                "The policy allows no numeric threshold. Fit again with threshold='auto'.",
            ),
            (
                self.require_schema and not tally.schema_checked,
                "The policy requires a schema. Fit again with schema=.",
            ),
            (
                self.require_trusted and not tally.n_trusted,
                "The policy requires trusted rows. Fit again with X_trusted and y_trusted.",
            ),
        ]
        return [objection for broken, objection in rules if broken]

    def objections_to(self, basis: str) -> list[str]:
        """Why a model does not pass that its audit covers on these grounds."""
        if basis == "declared" and not self.allow_declared:
            return [
                "The policy allows no model that is only declared to be trained on audited rows. "
                "Fit it inside PoisonGuard."
            ]
        if basis == "holdout" and not self.allow_holdout:
            return [
                "The policy allows no calibrator or threshold fitted on rows that were not "
                "audited. Put it inside PoisonGuard."
            ]
        return []

    def _removal(self, tally: Tally) -> tuple[bool, str]:
        limit = tally.max_removed if self.max_removed is None else self.max_removed
        going = tally.flagged + tally.over_limit - tally.dropped * (self.max_removed is None)
        return going > limit * tally.rows + 1e-9, (
            f"{going:,} of {count_rows(tally.rows)} had to go, more than max_removed allows "
            f"({100 * limit:.3g}%). Mend the data at its source, or raise max_removed."
        )


def _with_exponent(value: Any) -> Any:
    """The YAML reader takes a number such as 1e-3 for text."""
    is_number = isinstance(value, str) and re.fullmatch(r"\d+(\.\d*)?[eE][-+]?\d+", value)
    return float(value) if is_number else value


def _check_number(name: str, value: Any, most: float, expected: str) -> None:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if value is not None and not (is_number and 0 <= value <= most):
        raise InputError(f"{name} must be {expected}, got {value!r}.")
