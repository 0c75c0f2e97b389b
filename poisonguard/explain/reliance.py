"""Which training rows carry the predictions on another sample, and so what data to collect."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, stats

from poisonguard.data.containers import indexable, is_frame, n_rows, to_pandas
from poisonguard.errors import InputError
from poisonguard.explain.conditions import Condition, cut, meeting, rounded_up, step
from poisonguard.explain.features import Feature, FeatureTable, affordable
from poisonguard.explain.recheck import with_index
from poisonguard.findings import count_rows
from poisonguard.influence import RowInfluence
from poisonguard.utils.formatting import percent
from poisonguard.utils.statistics import some

FALSE_ALARMS = 0.01  # The chance of reporting a gap for a sample like the training rows.
SMALLEST_GAP = 0.1  # In share of rows; a smaller one is not worth collecting data for.
MOST_GAPS = 5
SHARES = ["share_of_training", "share_of_sample", "share_of_carriers", "share_of_influence"]
USUAL = "usual_share"  # Of the influence on the training rows themselves.


@dataclass(frozen=True, eq=False)
class Reliance:
    """What the predictions on a sample rest on.

    `carriers` are the fewest training rows that hold half of the influence on the sample, indexed
    by position, most influential first. `gaps` are the kinds of row that the sample has and the
    training rows lack, each with its share of both, of the carriers and of that influence.
    Both give their `usual_share`, of the influence on the training rows themselves.
    """

    carriers: pd.DataFrame
    gaps: pd.DataFrame
    n_rows: int
    usual_carriers: int  # How many rows hold half of the influence on the training rows.

    @property
    def concentration(self) -> str:
        """How few rows carry the sample, in a sentence that holds no cell's value."""
        count = len(self.carriers)
        return (
            f"Half of the influence on this sample comes from {count_rows(count)}, "
            f"{percent(count / self.n_rows)} of the training data. On the training data itself "
            f"it takes {percent(self.usual_carriers / self.n_rows)}."
        )

    @property
    def advice(self) -> str:
        """What data to collect."""
        if self.gaps.empty:
            return "No column sets the sample apart, so no one kind of row needs collecting."
        gap = self.gaps.iloc[0]
        return (
            f"Collect more rows where {gap.rule}. They are {percent(gap.share_of_sample)} of the "
            f"sample but {percent(gap.share_of_training)} of the training rows, and hold "
            f"{percent(gap.share_of_influence)} of the influence on it, where "
            f"{percent(gap.usual_share)} is usual."
        )

    def __repr__(self) -> str:
        return f"{self.concentration}\n{self.advice}"


def reliance(influence: RowInfluence, X_new: Any) -> Reliance:
    """Compare the training rows with an unlabelled sample from where the model will be used."""
    data, X_new = influence.data, indexable(X_new)
    if not n_rows(X_new):
        raise InputError("The sample has no rows. Pass rows from where the model will be used.")
    scores, usual = influence.scores(X_new), influence.scores()
    rows, shares = _carriers(scores), scores / (scores.sum() or 1.0)
    columns = {"influence": scores[rows], "share": shares[rows], "usual_influence": usual[rows]}
    usual_shares = usual / (usual.sum() or 1.0)
    columns[USUAL] = usual_shares[rows]
    carriers = with_index(pd.DataFrame(columns, pd.Index(rows, name="row")), data)

    training, sample = FeatureTable.of(data.features), FeatureTable.of(_like(data.features, X_new))
    gaps = []
    for condition in _gaps(training, sample):
        here, there = (meeting(t, condition, np.arange(len(t))) for t in (training, sample))
        parts = here.mean(), there.mean(), here[rows].sum() / max(len(rows), 1), shares[here].sum()
        # A gap matters as far as the predictions lean on the few rows inside it.
        usually = usual_shares[here].sum()
        gaps.append((parts[1] - parts[0] + parts[3] - usually, str(condition), *parts, usually))
    worst = [gap[1:] for gap in sorted(gaps, reverse=True)[:MOST_GAPS]]
    table = pd.DataFrame(worst, columns=["rule", *SHARES, USUAL])
    return Reliance(carriers, table, len(data), len(_carriers(usual)))


def _carriers(scores: np.ndarray) -> np.ndarray:
    order = np.argsort(-scores, kind="stable")
    return order[np.cumsum(scores[order]) - scores[order] < scores.sum() / 2]


def _like(features: Any, X_new: Any) -> Any:
    """The sample in the form and with the column names of the training rows."""
    if not isinstance(features, pd.DataFrame):
        return sparse.csr_matrix(X_new)
    frame = to_pandas(X_new.toarray() if sparse.issparse(X_new) else X_new)
    named = is_frame(X_new) and frame.columns.isin(features.columns).any()
    if not named and frame.shape[1] == features.shape[1]:
        return frame.set_axis(features.columns, axis=1)
    return frame[[name for name in features if name in frame]]


def _gaps(training: FeatureTable, sample: FeatureTable) -> Iterator[Condition]:
    """For the columns that differ most, the cut at which the sample has most rows to spare."""
    rng = np.random.default_rng(0)
    features = sample.features(some(np.arange(len(sample)), 2000, rng))
    features = [f for f in features if f.kind == "sparse" or f.column in training.frame]
    size = affordable(len(features))
    here, there = (
        t.values(features, some(np.arange(len(t)), size, rng)) for t in (training, sample)
    )
    # The two-sample Kolmogorov-Smirnov bound, corrected for the number of features tried.
    chance = stats.kstwobign.isf(FALSE_ALARMS / max(len(features), 1))
    smallest = max(SMALLEST_GAP, chance * np.sqrt(1 / len(here) + 1 / len(there)))
    widest = [_widest(*each) for each in zip(features, here.T, there.T, strict=True)]
    for gap, condition in sorted(widest, key=lambda each: -each[0])[: 4 * MOST_GAPS]:
        if gap > smallest:
            yield condition


def _widest(feature: Feature, here: np.ndarray, there: np.ndarray) -> tuple[float, Condition]:
    size = step(feature, np.concatenate([here, there]))
    sides = [np.sort(rounded_up(values[np.isfinite(values)], size)) for values in (here, there)]
    grid = np.unique(np.concatenate(sides))
    if len(grid) < 2:
        return 0.0, Condition(feature)
    counts = [np.searchsorted(side, grid[:-1], side="right") for side in sides]
    below = counts[1] / len(there) - counts[0] / len(here)
    above = len(sides[1]) / len(there) - len(sides[0]) / len(here) - below
    best = int(np.argmax(np.maximum(above, below)))
    at = cut(feature, *(float(f"{v * size:.14g}") for v in grid[best : best + 2]))
    if above[best] > below[best]:
        return float(above[best]), Condition(feature, low=at)
    return float(below[best]), Condition(feature, high=at)
