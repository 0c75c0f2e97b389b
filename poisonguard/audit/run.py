"""The steps of an audit, in order."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from poisonguard.audit.history import History
from poisonguard.audit.inquiry import Inquiry
from poisonguard.audit.settings import Settings
from poisonguard.data.containers import take
from poisonguard.data.dataset import Dataset
from poisonguard.data.schema import rejected_rows
from poisonguard.detection.limits import within_limits
from poisonguard.estimators import structure
from poisonguard.estimators.fitting import fit_on, refit, tolerant
from poisonguard.estimators.predictions import output_of
from poisonguard.estimators.validation import check_sample, check_survivors, check_trusted
from poisonguard.explain.analysis import Influence
from poisonguard.findings import mask
from poisonguard.influence import check_size
from poisonguard.report import Evidence, Report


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
    dropped = history.dropped(mask(excluded, len(data)))
    excluded += dropped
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
        quick=settings.threshold is None,
        norm=settings.norm,
        n_jobs=settings.n_jobs,
        random_state=settings.seed,
        verbose=settings.verbose,
    )
    influence = np.zeros(len(data))
    influence[rows] = analysis.scores()

    inquiry = Inquiry(estimator, data, ~gone, first, settings, history, trusted)
    found = inquiry.findings(influence)
    n_dropped = int(mask(dropped, len(data)).sum())
    found, over_limit = within_limits(found, gone, labels, settings.max_removed, n_dropped)

    flagged = mask((finding for finding in found if finding.outcome == "flagged"), len(data))
    refitting = settings.refit and bool(flagged.any())
    final = inquiry.fitted_on(~(gone | flagged)) if refitting else first
    if is_new := final is None:
        final = _cleaned(estimator, data, gone, flagged)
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
        shift=inquiry.shift(final) if refitting else 0.0,
        refits=inquiry.refits + is_new,
        schema_checked=settings.schema is not None,
        n_trusted=inquiry.n_trusted,
        verdicts=history.verdicts,
        approved_model=settings.approved_model,
        new_rows=history.new_rows,
        inherits=history.inherits,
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
