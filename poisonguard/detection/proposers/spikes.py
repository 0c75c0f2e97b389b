"""Spikes: exact values that far more rows hold than the values around them."""

import numpy as np

from poisonguard.detection.context import FEWEST, SearchContext
from poisonguard.detection.proposal import NOTHING

MEASURED = 6  # With fewer distinct values, a column of numbers is a code and not a measurement.
TALL = 4  # Times the count of each of the nearest other values.


def spike_rows(context: SearchContext) -> np.ndarray:
    """Rows that hold a spike too small to show in the sample. Every row is counted."""
    found = [NOTHING]
    if len(context.rows) > len(context.sample) and not context.data.is_sparse:
        visible = TALL * FEWEST * len(context.rows) / len(context.sample)
        for _, column in context.data.features.select_dtypes("number").items():
            cells = column.to_numpy(float, na_value=np.nan)
            with np.errstate(over="ignore"):
                ordered = np.sort(cells.astype(np.float32))  # Twice as fast, and it keeps each tie.
            if not np.any(ordered[FEWEST - 1 :] == ordered[: 1 - FEWEST]):
                continue
            values, counts = np.unique_counts(cells[context.present & ~np.isnan(cells)])
            small = np.flatnonzero(are_spikes(values, counts) & (counts < visible))
            for value in values[small[np.argsort(-counts[small])[:3]]]:
                found.append(np.flatnonzero(context.present & (cells == value))[: 16 * FEWEST])
    return np.concatenate(found)


def are_spikes(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Which of a column's sorted values far more rows hold than any of the nearest others.

    So is a value past the end of the range, further from the next than the others are.
    """
    spikes, finite = np.zeros(len(values), bool), np.flatnonzero(np.isfinite(values))
    if len(finite) >= MEASURED and counts.max() >= FEWEST:
        places, steps = finite[counts[finite] >= FEWEST], np.diff(values[finite])
        around = np.clip(places[:, None] + np.array([-2, -1, 1, 2]), 0, len(values) - 1)
        usual = np.where(around != places[:, None], counts[around], 0).max(axis=1, initial=1)
        spikes[places] = counts[places] >= TALL * usual
        ends = finite[[0, -1]]
        spikes[ends] |= (steps[[0, -1]] > 1.2 * np.median(steps)) & (counts[ends] >= FEWEST)
    return spikes
