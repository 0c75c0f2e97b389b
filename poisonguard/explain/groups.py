"""How far the model leans on whole sources and periods, and which of them are unusual.

A bad group bends the model and makes every other group pull against it. So the worst groups are
set aside first, and the rest are judged again on a model that never saw them.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from poisonguard.data.containers import indexable, n_rows, take, to_pandas
from poisonguard.data.dataset import Dataset
from poisonguard.data.periods import grouped
from poisonguard.errors import InputError, unknown
from poisonguard.estimators.removal import Refitter
from poisonguard.influence import RowInfluence
from poisonguard.influence.groups import (
    ROUNDS,
    GroupInfluence,
    Judge,
    compare,
    refitted,
    renumbered,
    row_changes,
    summed,
)
from poisonguard.utils.statistics import some

FALSE_ALARMS = 0.01  # The chance that any group of ordinary data is called unusual.
CELLS = 8_000_000  # Rows times probes held at once: 32 MB of single precision.
PROBES = (16, 400)  # A mean over 16 probes is within about 20%, and over 400 within 4%.
SHIFT_ROWS = 20_000  # A mean over this many rows is within about 1% of the mean over all.
MOST_REFITS = 100  # Of the same order as `Influence` spends on an estimator with no formula.
LEADING = 10  # Where groups are too many to refit, the ones that a reader looks at.


def groups(
    influence: RowInfluence,
    by: Any,
    on: Any = None,
    *,
    max_refits: int = MOST_REFITS,
    fresh_fits: int = ROUNDS,
) -> pd.DataFrame:
    """One line for each group of `by`: periods in order of time, sources most unusual first.

    `influence` is the mean shift in the predictions on `on` when the whole group is removed. It
    is measured by a refit, and marked `refitted`, for all of up to `max_refits` groups and for the
    leading few of more. `excess` is the group's pull over that of a random group of its size.
    After `fresh_fits` rounds, groups are set aside by taking out their mean pull, with no refit.
    """
    data = influence.data
    codes, labels = grouped(_column(data, by))
    sizes, rng = np.bincount(codes), np.random.default_rng(0)
    z = stats.norm.isf(FALSE_ALARMS / 2 / len(sizes))
    sample = data.X if on is None else indexable(on)
    X, probes = (
        take(sample, some(np.arange(n_rows(sample)), most, rng))
        for most in (SHIFT_ROWS, int(np.clip(CELLS // len(data), *PROBES)))
    )
    refitter = Refitter(influence.model, data, n_jobs=influence.n_jobs, verbose=influence.verbose)
    # Sampled changes do not add up to a group's. Nor do a support vector's: others take its place.
    by_refits = (len(sizes) <= MOST_REFITS and influence.errors() is not None) or (
        len(sizes) <= max_refits and influence.method.by_support_vectors
    )
    if by_refits:
        judge = _by_refits(refitter, X, influence.norm, codes, z, rng)
    else:
        judge = _by_sums(influence, refitter, probes, codes, z, rng)
    shifts, excess, unusual = compare(judge, sizes, z, fresh_fits)

    measured = by_refits & ~np.isnan(shifts)
    if not by_refits:
        chosen = np.lexsort((-shifts, ~unusual))[:max_refits]
        chosen = chosen if len(sizes) <= max_refits else chosen[:LEADING]
        real = refitter.shifts(
            [np.flatnonzero(codes == group) for group in chosen], X, influence.norm
        )
        measured[chosen] = ~np.isnan(real)
        shifts[chosen] = np.where(measured[chosen], real, shifts[chosen])
    columns = {"rows": sizes, "influence": shifts, "excess": excess, "unusual": unusual}
    frame = pd.DataFrame(columns | {"refitted": measured}, labels)
    if isinstance(labels, pd.PeriodIndex):
        return frame
    return frame.sort_values(["unusual", "excess"], ascending=False)


def _column(data: Dataset, by: Any) -> pd.Series:
    if isinstance(by, str):
        names = [] if data.is_sparse else data.features.columns
        if by not in names:
            raise unknown("column", by, names)
        return data.features[by]
    frame = to_pandas(pd.Series(by) if isinstance(by, list | pd.Index | pd.Categorical) else by)
    if frame.shape != (len(data), 1):
        raise InputError(
            f"by must be a column's name or one value for each of the {len(data):,} training "
            f"rows, but its shape is {frame.shape}."
        )
    return frame.iloc[:, 0].rename(None if frame.columns[0] in ("x0", "text") else frame.columns[0])


def _by_sums(
    influence: RowInfluence,
    refitter: Refitter,
    probes: Any,
    codes: np.ndarray,
    z: float,
    rng: np.random.Generator,
) -> Judge:
    changes = row_changes(influence, probes)

    def judge(aside: np.ndarray, fresh: bool) -> GroupInfluence:
        keep, gone = ~aside[codes], np.flatnonzero(aside[codes])
        if fresh and refitter.possible(gone):
            rest = influence.data.take(keep)
            analysis = type(influence)(
                refitter.without(gone),
                rest.X,
                rest.y,
                rest.sample_weight,
                n_jobs=influence.n_jobs,
                verbose=influence.verbose,
            )
            changes[keep] = row_changes(analysis, probes)
        return summed(changes[keep] if len(gone) else changes, renumbered(codes, aside), z, rng)

    return judge


def _by_refits(
    refitter: Refitter,
    X: Any,
    norm: float | None,
    codes: np.ndarray,
    z: float,
    rng: np.random.Generator,
) -> Judge:
    def judge(aside: np.ndarray, fresh: bool) -> GroupInfluence:
        if not refitter.possible(np.flatnonzero(aside[codes])):
            return GroupInfluence(*np.ones((4, np.sum(~aside))))
        rest = replace(refitter, data=refitter.data.take(~aside[codes]))
        return refitted(partial(rest.shifts, X=X, norm=norm), renumbered(codes, aside), z, rng)

    return judge
