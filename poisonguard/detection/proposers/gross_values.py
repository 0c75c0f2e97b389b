"""Gross values: typos, wrong units and codes for "missing", in any column and at any share.

Honest heavy tails trail off: each further factor in size leaves fewer rows, at the least as a
Pareto tail does. Faulty values leave a stretch of sizes that next to no row has. The tail's weight
comes from the rows below that stretch (Hill 1975), so no share of faults can bend it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import betaln

from poisonguard.data.columns import column_kind
from poisonguard.data.containers import as_text
from poisonguard.detection.context import FEWEST, LARGEST, SAMPLE_ROWS, SearchContext
from poisonguard.detection.decision import BAR
from poisonguard.detection.proposal import Form, Proposal
from poisonguard.detection.reference.forest import NeighbourForest
from poisonguard.influence.matrices import over

APART = 3.0  # Most of the far rows are at least this many times as far out as any other row.
GROSS = 10.0  # An order of magnitude, which no measurement is off by.
TAIL_ROWS = 20  # The fewest that a tail's weight is taken from, where there are so many.
LIGHTEST = 0.1  # A normal tail's weight at its 99.9th percentile. Ties would make it zero.
FAR = "Values far beyond the other rows' in {}, like typos, wrong units or a code for 'missing'."
INFLUENTIAL = "Far more influence than the other rows have."


@dataclass(frozen=True)
class Gap:
    """The places beyond a gap in some sizes, and minus the log of its chance."""

    places: np.ndarray
    evidence: float
    toward_zero: bool = False


def gross_values(context: SearchContext) -> Iterator[Proposal]:
    by_column = [(name, list(_gaps(values))) for name, values in _columns(context)]
    gaps = [(name, gap) for name, found in by_column for gap in found]
    if gaps and (joint := _joint_gap(context)):
        gaps.append(("", joint))
    gaps.sort(key=lambda pair: (pair[1].toward_zero, -pair[1].evidence))
    while gaps:
        first = gaps[0][1]
        joined = [(name, gap) for name, gap in gaps if _is_same_fault(first, gap)]
        gaps = [(name, gap) for name, gap in gaps if not _is_same_fault(first, gap)]
        rows = context.rows[np.unique(np.concatenate([gap.places for _, gap in joined]))]
        names = tuple(dict.fromkeys(name for name, _ in joined if name))
        listed = ", ".join(map(repr, names[:3])) + ", ..." * (len(names) > 3) or "several features"
        choices = np.log(2 * len(by_column))
        # Honest amounts can be close to zero, such as the times just after midnight.
        honest = first.toward_zero or first.evidence - choices <= BAR or _is_regime(context, rows)
        # Further columns add to the case for a question, by half since columns go together.
        evidence = (first.evidence + sum(gap.evidence for _, gap in joined)) / 2
        form: Form = "natural" if honest else "impossible"
        reason = FAR.format(listed)
        yield Proposal(rows, "far", reason, choices, evidence, form, context.rows, columns=names)


def influential_rows(context: SearchContext) -> Iterator[Proposal]:
    """A few rows that are far out only in what the model makes of them."""
    gap = gap_in(context.influence[context.rows])
    if gap and len(gap.places) <= FEWEST:
        rows = context.rows[gap.places]
        yield Proposal(rows, "influence", INFLUENTIAL, 0.0, gap.evidence, scope=context.rows)


def gap_in(sizes: np.ndarray) -> Gap | None:
    """The rows that stand apart from the rest by an order of magnitude, if any do.

    >>> gap_in(np.r_[np.linspace(1, 2, 90), np.full(10, 50.0)]).places
    array([90, 91, 92, 93, 94, 95, 96, 97, 98, 99])
    """
    ordered = np.sort(sizes[sizes > 0])[::-1]
    # In a column of mostly zeros, enough other values must be left to say what is usual.
    most = min(int(LARGEST * len(sizes)), len(ordered) - max(TAIL_ROWS // 4, len(ordered) // 5))
    if most < 1 or ordered[0] < GROSS * ordered[min(2 * most, len(ordered) - 1)]:
        return None
    logs, counts = np.log(ordered), np.arange(1, most + 1)
    beyond = np.searchsorted(-logs, -logs[counts] - np.log(APART))
    # Every clean gap is a cut. So is the best place where a few rows lie in the gap, or many.
    surplus = beyond - np.array([[1], [4]]) * (counts - beyond)
    cuts = np.union1d(
        surplus.argmax(axis=1)[surplus.max(axis=1) > 0], np.flatnonzero(beyond == counts)
    )
    evidence = [_evidence(logs, int(counts[cut]), int(beyond[cut])) for cut in cuts]
    if max(evidence, default=0) <= 0:
        return None
    # The farthest rows go first, or they would take the honest tail's end with them.
    best = int(np.argmax(np.array(evidence) >= max(evidence) / 2))
    return Gap(np.flatnonzero(sizes > ordered[counts[cuts[best]]]), evidence[best])


def _evidence(logs: np.ndarray, count: int, far: int) -> float:
    """Minus the log of the chance that `far` of the first `count` sizes lie so far out."""
    rest = logs[count:]
    apart = logs[(count - 1) // 2] - rest[min(count - 1, len(rest) // 2)]
    # A column of sizes such as 10, 100 and 1,000 has such gaps among its ordinary values too.
    steps = -np.diff(rest[len(rest) // 20 : len(rest) // 2 + 1])
    if apart < max(np.log(GROSS), 3 * steps.max(initial=0)):
        return 0.0
    # The far end of the other rows, and more of them, since either may be the heavier.
    near, wide = (
        max(min(size, len(rest) // 2), TAIL_ROWS // 4 - 1)
        for size in (max(TAIL_ROWS, count), max(TAIL_ROWS, len(rest) // 10))
    )
    weight = max(LIGHTEST, *(_hill(rest, size, count) for size in (near, wide)))
    # With the weight estimated from `near` rows, an exponential chance becomes a Lomax one.
    evidence = near * np.log1p(far * (logs[far - 1] - rest[0]) / (near * weight))
    # Less the ways to pick the far rows, and the counts that were tried.
    return float(evidence + betaln(far + 1, count - far + 1) - np.log(count))


def _hill(rest: np.ndarray, size: int, beyond: int) -> float:
    """A tail's weight from the first `size` of these sorted logs, with more rows `beyond` them."""
    return ((rest[:size] - rest[size]).sum() + beyond * (rest[0] - rest[size])) / size


def _columns(context: SearchContext) -> Iterator[tuple[str, np.ndarray]]:
    data, rows = context.data, slice(None) if context.present.all() else context.rows
    if context.target.values is not None:
        yield context.target.name, data.targets[context.target.name].to_numpy(float)[rows]
    scaled = context.points.scaled
    if context.points.is_sparse:
        lengths = sparse.linalg.norm(scaled, axis=1)[rows]
        yield "", np.where(lengths > 0, lengths, np.nan)  # An empty text is like an empty cell.
    elif data.is_sparse:
        for place, column in enumerate(scaled.T):
            yield context.space.name(place), column[rows]
    if not data.is_sparse:
        for name, column in data.features.items():
            if column_kind(column) == "number":
                yield name, np.ascontiguousarray(column.to_numpy(float, na_value=np.nan)[rows])


def _gaps(values: np.ndarray) -> Iterator[Gap]:
    """Values too far from the median, and in a column of amounts those too close to zero."""
    if not (known := np.isfinite(values)).all():  # Empty cells say nothing of what is usual.
        places = np.flatnonzero(known)
        yield from (replace(gap, places=places[gap.places]) for gap in _gaps(values[places]))
        return
    if not len(values) or (len(values) > 4 * SAMPLE_ROWS and _is_compact(values)):
        return
    middle = np.median(values)
    yield from filter(None, (gap_in(np.abs(values - middle)), _rescaled(np.abs(values))))
    # Amounts thin out slowly toward zero, so that side asks for wider gaps.
    if values.min() >= 0 < middle and (gap := gap_in(over(values / middle) ** (2 / 3))):
        yield replace(gap, toward_zero=True)


def _rescaled(sizes: np.ndarray) -> Gap | None:
    """The largest values, if they alone end in the zeros that a change of unit leaves.

    In a heavy-tailed column they leave no gap. Honest numbers are rounded as they grow too, but
    lose one digit at a time.
    """
    ordered = np.sort(sizes[sizes > 0])[::-1]
    if len(ordered) < 2 * TAIL_ROWS or ordered[0] < GROSS * ordered[len(ordered) // 2]:
        return None
    values = np.unique(ordered[: int(2 * LARGEST * len(ordered))])[::-1]
    in_units = (values * 10.0**digits for digits in range(5))
    whole = next((each for each in in_units if np.allclose(each, each.round(), 1e-12, 1e-6)), None)
    if whole is None or whole[0] > 2**50:
        return None
    count = int(np.argmax(whole.round() % 100 > 0))
    rows, below = (
        int(np.sum(sizes > values[count])),
        whole[count : 2 * count + TAIL_ROWS].round(),
    )
    if (
        not count
        or np.mean(below % 10 == 0) > 0.5
        or ordered[rows // 2] < GROSS * ordered[min(4 * rows, len(ordered) - 1)]
    ):
        return None
    by_chance = (np.sum(below % 100 == 0) + 1) / (len(below) + 2)
    return Gap(np.flatnonzero(sizes > values[count]), -count * np.log(by_chance))


def _is_compact(values: np.ndarray) -> bool:
    """Whether a glance at a long column shows that no value is gross, which spares it a sort."""
    few, low, high = values[:: len(values) // SAMPLE_ROWS], values.min(), values.max()
    middle = np.median(few)
    near_zero = low >= 0 and low * GROSS < middle
    return not near_zero and max(high - middle, middle - low) < 0.9 * GROSS * np.median(
        np.abs(few - middle)
    )


def _joint_gap(context: SearchContext) -> Gap | None:
    """A few rows that are far in three columns at once, which one heavy tail would excuse."""
    if context.points.is_sparse or min(len(context.rows) // 10, context.points.scaled.shape[1]) < 6:
        return None
    sizes = np.abs(context.points.scaled[context.rows])
    sizes *= over(np.partition(sizes, -2 * FEWEST, axis=0)[-2 * FEWEST])
    return gap_in(np.partition(sizes, -3, axis=1)[:, -3])


def _is_same_fault(first: Gap, other: Gap) -> bool:
    """One fault often strikes several columns of its rows."""
    shared = np.isin(other.places, first.places).sum()
    return first.toward_zero == other.toward_zero and 2 * shared > len(other.places)


def _is_regime(context: SearchContext, rows: np.ndarray) -> bool:
    """Whether the other columns tell these rows apart, as they would a kind of honest row."""
    if context.points.is_sparse or len(rows) < 2:
        return False
    own = rows[: len(context.sample) // 4]
    both = np.r_[own, np.setdiff1d(context.sample, rows)]
    inside, scaled = np.arange(len(both)) < len(own), context.points.scaled[both]
    for _, column in () if context.data.is_sparse else context.data.features.iloc[both].items():
        if column_kind(column) == "category":  # The model may lump a rare one with others.
            codes = pd.factorize(as_text(column), use_na_sentinel=False)[0]
            alike = codes == np.bincount(codes[inside]).argmax()
            if 2 * np.sum(alike & inside) > max(2, np.sum(alike | inside)):
                return True
    low, high = np.quantile(scaled[~inside], [0.01, 0.99], axis=0)
    usual = ((scaled[inside] >= low) & (scaled[inside] <= high)).mean(axis=0) > 0.5
    if not usual.any():
        return False
    ranks = np.ascontiguousarray(context.points[both].ranked[:, usual])
    forest = NeighbourForest.grow(ranks, 1.0 * inside[:, None], context.rng())
    return bool(forest.average(forest.unseen, inside)[inside].mean() > 0.5)
