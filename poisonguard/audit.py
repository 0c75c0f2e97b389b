"""One audit: rows, schema, fit, influence, findings, refit, report."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from poisonguard.data.containers import take
from poisonguard.data.dataset import Dataset
from poisonguard.data.schema import rejected_rows
from poisonguard.detection import above_threshold, find_poison
from poisonguard.detection.limits import within_limits
from poisonguard.errors import InputError
from poisonguard.estimators import structure
from poisonguard.estimators.fitting import fit_on, refit, spare, tolerant
from poisonguard.estimators.predictions import distance, output_of, predictions
from poisonguard.estimators.validation import check_sample, check_survivors, check_trusted
from poisonguard.explain.analysis import Influence
from poisonguard.findings import Finding, Verdict, count_rows, mask
from poisonguard.influence import check_size
from poisonguard.report import Evidence, Report

SHIFT_ROWS = 20_000  # A mean over this many rows is within about 1% of the mean over all.


@dataclass(frozen=True)
class Settings:
    """The guard's parameters, checked and resolved."""

    threshold: float | None
    refit: bool
    schema: Any
    max_removed: float
    norm: float | None
    approved_model: str | None
    seed: int
    n_jobs: int | None
    verbose: bool | None


@dataclass(frozen=True, eq=False)
class History:
    """What earlier audits say about the rows of this fit."""

    verdicts: tuple[Verdict, ...] = ()
    approved: Dataset | None = None  # The approved model's cleaned rows, in the container of X.
    new_rows: np.ndarray | None = None  # Positions of the rows that are not among those.

    @classmethod
    def of(cls, approved: Any, n_rows: int) -> "History":
        """The history that the `approved` mask of a fit tells, if it was given one."""
        if approved is None:
            return cls()
        marks = np.asarray(approved)
        if marks.dtype != bool or marks.shape != (n_rows,):
            raise InputError(
                f"approved must be a mask with True or False for each of the {count_rows(n_rows)}, "
                f"but it holds {marks.dtype} values of shape {marks.shape}."
            )
        return cls(new_rows=np.flatnonzero(~marks))

    def with_verdicts(self, more: tuple[Verdict, ...]) -> "History":
        """The history with these verdicts too. Where two cover a row, the later one stands."""
        standing, decided = [], np.empty(0, dtype=int)
        for verdict in sorted((*self.verdicts, *more), key=lambda each: each.time)[::-1]:
            if len(rows := np.setdiff1d(verdict.rows, decided)):
                standing.append(replace(verdict, rows=rows))
                decided = np.r_[decided, rows]
        return replace(self, verdicts=tuple(standing[::-1]))


def audit(
    estimator: Any,
    data: Dataset,
    settings: Settings,
    history: History,
    trusted: Dataset | None,
    X_deploy: Any,
) -> tuple[Any, Report]:
    """The model that should predict, and the report on its training rows."""
    labels = data.y if is_classifier(estimator) and data.y.ndim == 1 else None
    excluded = [] if settings.schema is None else rejected_rows(settings.schema, data)
    excluded += _dropped(history.verdicts, mask(excluded, len(data)))
    gone = mask(excluded, len(data))
    check_survivors(labels, gone, settings.schema, data.target_names)

    rows, valid = np.flatnonzero(~gone), data.take(~gone)
    check_size(estimator, valid.X, valid.y)
    first = fit_on(estimator, data, ~gone)
    if trusted is not None:
        check_trusted(first, valid, trusted)
    if X_deploy is not None:
        check_sample("X_deploy", first, X_deploy)
    analysis = Influence.of(
        first,
        valid,
        norm=settings.norm,
        n_jobs=settings.n_jobs,
        random_state=settings.seed,
        verbose=settings.verbose,
    )
    influence = np.zeros(len(data))
    influence[rows] = scores = analysis.scores()

    cleared = _cleared(history, len(data))[rows]
    if settings.threshold is None:
        found, refits = find_poison(
            first,
            valid,
            scores,
            cleared,
            history.approved if trusted is None else trusted,
            kept=_kept(history.verdicts, rows),
            norm=settings.norm,
            seed=settings.seed,
            verbose=settings.verbose,
        )
    else:
        found, refits = above_threshold(scores, cleared, settings.threshold), 0
    found = [replace(finding, rows=rows[finding.rows]) for finding in found]
    found, over_limit = within_limits(found, gone, labels, settings.max_removed)

    flagged = mask((finding for finding in found if finding.outcome == "flagged"), len(data))
    refitting = settings.refit and bool(flagged.any())
    final = _cleaned(estimator, data, gone, flagged) if refitting else first
    return final, Report(
        findings=(*sorted(found, key=lambda finding: -(finding.shift or 0.0)), *excluded),
        influence=influence,
        output=output_of(first),
        engine=analysis.engine,
        estimator=type(structure.final(estimator, ("pipeline",))).__name__,
        threshold=settings.threshold,
        max_removed=settings.max_removed,
        digest=data.digest(),
        trained_on_flagged=bool(flagged.any()) and not refitting,
        over_limit=over_limit,
        shift=_shift(first, final, valid, settings) if refitting else 0.0,
        refits=refits + refitting,
        schema_checked=settings.schema is not None,
        n_trusted=len(trusted or history.approved or ()),
        verdicts=history.verdicts,
        approved_model=settings.approved_model,
        new_rows=history.new_rows,
        evidence=Evidence(data, rows, analysis, first, final, X_deploy),
    )


def _cleaned(estimator: Any, data: Dataset, gone: np.ndarray, flagged: np.ndarray) -> Any:
    """The fit without the flagged rows. It must still answer a category that only they had."""
    model = refit(estimator, data, ~(gone | flagged), trial=False)
    try:
        model.predict(take(data.X, flagged))
    except ValueError:
        return refit(tolerant(estimator), data, ~(gone | flagged), trial=False)
    return model


def _dropped(verdicts: tuple[Verdict, ...], rejected: np.ndarray) -> list[Finding]:
    rows = np.flatnonzero(mask((v for v in verdicts if not v.keep), len(rejected)) & ~rejected)
    reason = f"{count_rows(len(rows))} dropped by an earlier verdict."
    return [Finding(rows, "verdict", "flagged", reason)] if len(rows) else []


def _kept(verdicts: tuple[Verdict, ...], rows: np.ndarray) -> tuple[Verdict, ...]:
    """The Keep verdicts, with their positions among `rows`."""
    return tuple(replace(v, rows=np.flatnonzero(np.isin(rows, v.rows))) for v in verdicts if v.keep)


def _cleared(history: History, n_rows: int) -> np.ndarray:
    """Rows that nobody is asked about again: kept by a verdict, or part of the approved data."""
    cleared = mask((verdict for verdict in history.verdicts if verdict.keep), n_rows)
    if history.new_rows is not None:
        cleared |= ~np.isin(np.arange(n_rows), history.new_rows)
    return cleared


def _shift(before: Any, after: Any, data: Dataset, settings: Settings) -> float:
    order = np.random.default_rng(settings.seed).permutation(len(data))
    X = take(data.X, np.sort(order[:SHIFT_ROWS]))
    change = predictions(before, spare(X, before)) - predictions(after, X)
    return float(distance(change, output_of(before), settings.norm).mean())
