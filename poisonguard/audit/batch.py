"""New rows against approved ones, wherever those are kept, with a rule for each finding."""

import warnings
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from poisonguard.audit.history import History
from poisonguard.data.dataset import Dataset
from poisonguard.data.stacking import stacked
from poisonguard.detection.approved import FEWEST_APPROVED, judge_batch, sampled
from poisonguard.estimators.fitting import spare, tolerant
from poisonguard.estimators.structure import preprocessing
from poisonguard.explain.conditions import sentence
from poisonguard.explain.description import rule_for
from poisonguard.findings import Finding, count_rows, mask
from poisonguard.utils.statistics import some

ENCODED_ROWS = 20_000  # Enough to fit a scaler or a vocabulary on.
LARGE_TRUSTED = 500  # Fewer trusted rows cannot vouch for a whole table, unless it is smaller yet.


def on_new_rows(
    model: Any,
    data: Dataset,
    left: np.ndarray,
    history: History,
    trusted: Dataset | None,
    seed: int,
) -> list[Finding]:
    """The findings on the new rows under the mask. Trusted rows can stand in for approved ones."""
    left = left if data.sample_weight is None else left & (data.sample_weight > 0)
    passed = history.approved(len(data)) | history.kept(len(data))
    if history.seen is not None:  # Without its most surprising rows, a table makes any batch odd.
        passed[history.seen] = True
    new, approved = np.flatnonzero(left & ~passed), np.flatnonzero(left & passed)
    retraining = history.new_rows is not None
    if not len(new) or not (retraining or len(trusted or ()) >= min(LARGE_TRUSTED, len(new))):
        return []
    others = [part for part in (history.absent, trusted) if part is not None]
    if (known := len(approved) + sum(map(len, others))) < FEWEST_APPROVED:
        if retraining:
            warnings.warn(
                f"New rows cannot be tested against only {count_rows(known)}, so they are "
                f"searched as in a first fit. The test needs {FEWEST_APPROVED} approved rows.",
                stacklevel=2,
            )
        return []
    test = partial(_tested, model, data, new, seed, "approved" if retraining else "trusted")
    found = test(approved, others)
    changes = [v.rows[left[v.rows]] for v in history.verdicts if v.keep and v.kind == "change"]
    if not found or not changes:
        return found
    # A person has said that the world changed. The new rows may be like it was, or like it is now.
    before = np.setdiff1d(approved, np.concatenate(changes))
    options = [found, test(changes[-1], [])] if len(changes[-1]) >= FEWEST_APPROVED else [found]
    if known - len(approved) + len(before) >= FEWEST_APPROVED:
        options.append(test(before, others))
    return min(options, key=lambda each: mask(each, len(data)).sum())


def _tested(
    model: Any,
    data: Dataset,
    new: np.ndarray,
    seed: int,
    standard: str,
    approved: np.ndarray,
    others: list[Dataset],
) -> list[Finding]:
    """The findings on the rows at `new`, against those at `approved` and all of the `others`."""
    rng, both = np.random.default_rng(seed), data
    for part in others:
        both = stacked(both, part.take(sampled(np.arange(len(part)), len(new), rng)))
    approved = np.r_[approved, len(data) : len(both)]
    if others or not _is_fitted(model):
        model = _encoding(model, both.take(some(np.r_[new, approved], ENCODED_ROWS, rng)))
    return [_ruled(each, both) for each in judge_batch(model, both, new, approved, seed, standard)]


def _is_fitted(model: Any) -> bool:
    with suppress(NotFittedError):
        check_is_fitted(model)
        return True
    return False


def _encoding(model: Any, sample: Dataset) -> Any:
    """A copy whose steps before the last know the categories and words of all the rows alike."""
    copy = tolerant(model)
    if (steps := preprocessing(copy)) is not None:
        steps.fit(spare(sample.X, copy), sample.y)
    return copy


def _ruled(finding: Finding, data: Dataset) -> Finding:
    if finding.where or finding.kind == "change":
        return finding
    rule = rule_for(data, finding.rows)
    columns = tuple(dict.fromkeys(condition.feature.column for condition in rule))
    return replace(finding, where=sentence(rule), columns=columns)
