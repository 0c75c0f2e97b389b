"""Suspect rows beside the ordinary rows most like them, and what sets them apart."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from sklearn.feature_extraction.text import CountVectorizer

from poisonguard.data.columns import column_kind
from poisonguard.data.dataset import Dataset
from poisonguard.explain.features import FeatureTable, as_words
from poisonguard.explain.prediction import cells
from poisonguard.explain.recheck import with_index
from poisonguard.findings import Finding
from poisonguard.utils.formatting import plain
from poisonguard.utils.statistics import some

SHOWN = 4  # Rows of a set; enough to see what they share.
SET_ROWS, ORDINARY_ROWS = 100, 2000  # Samples on which a large difference is plain.
MOST_WORDS = 5
FEWEST_FOR_WORDS = 3  # Any word of one or two texts would seem typical of them.
COMMON, RARER = 0.4, 4  # A telling word is in this share of the set, and so much rarer elsewhere.


@dataclass(frozen=True, eq=False)
class Comparison:
    """Some rows of a finding, and the nearest ordinary row to each, both indexed by position.

    The first `leading` columns say which row it is and give its answer. Then come those that the
    finding names, and the rest by how far its rows stand out. `words` are common only in its texts.
    """

    suspects: pd.DataFrame
    ordinary: pd.DataFrame
    leading: int
    words: list[str]


def compare(data: Dataset, findings: Sequence[Finding], ordinary: np.ndarray) -> list[Comparison]:
    """One comparison for each finding, with the rows under the mask `ordinary`."""
    if not findings:
        return []
    rng, most = np.random.default_rng(0), FeatureTable.of(data.features).readable(ORDINARY_ROWS)
    usual = some(np.flatnonzero(ordinary), most, rng)
    samples = [_spread(finding.rows, SET_ROWS) for finding in findings]
    rows = np.concatenate([usual, *samples])
    shown = with_index(cells(data, rows), data)
    table, everyone = FeatureTable.of(data.take(rows).features), np.arange(len(rows))
    features = table.features(everyone)
    scores = _standardised(table.values(features, everyone), len(usual))
    scores[:, [feature.is_flag for feature in features]] /= 2  # A rare word is no great distance.
    owners = [feature.column for feature in features]
    leading = (data.index is not None) + len(data.target_names)
    sources = [] if data.provenance is None else data.provenance.columns
    texts = [name for name in shown.columns[leading:] if column_kind(shown[name]) == "text"]
    usually = {name: _shares(shown[name][: min(len(usual), 2 * SET_ROWS)]) for name in texts}

    comparisons, ends = [], np.cumsum([len(usual), *map(len, samples)])
    for finding, start, end in zip(findings, ends[:-1], ends[1:], strict=True):
        apart = pd.Series(np.abs(scores[start:end]).mean(axis=0)).groupby(owners).max()
        rest = shown.columns[leading:]
        keys = -apart.reindex(rest, fill_value=0), ~rest.isin(sources), ~rest.isin(finding.columns)
        ordered = shown.iloc[:, np.r_[:leading, leading + np.lexsort(keys)]]
        picked = _spread(np.arange(start, end), SHOWN)
        gaps = cdist(scores[picked], scores[: len(usual)], "cityblock")
        nearest = pd.unique(gaps.argmin(axis=1)) if len(usual) else []
        words = [word for name in texts for word in _words(shown[name][start:end], usually[name])]
        comparisons.append(
            Comparison(ordered.iloc[picked], ordered.iloc[nearest], leading, words[:MOST_WORDS])
        )
    return comparisons


def excerpt(value: object, words: Sequence[str], width: int) -> str:
    """A cell on one line. A long text is cut around the first of these words that it has.

    >>> excerpt("so " * 20 + "buy now" + " so" * 20, ["buy"], 20)
    '…so so buy now so s…'
    """
    if not isinstance(value, str) or len(value) <= width:
        return plain(value, width)
    hits = (re.search(rf"\b{re.escape(word)}\b", value, re.IGNORECASE) for word in words)
    if (hit := next(filter(None, hits), None)) is None:
        return plain(value, width)
    start = min(max(hit.start() - width // 3, 0), len(value) - width + 1)
    end = start + width - 2
    end += end == len(value) - 1
    return f"{'…' * (start > 0)}{plain(value[start:end], width)}{'…' * (end < len(value))}"


def _spread(rows: np.ndarray, most: int) -> np.ndarray:
    return rows[np.linspace(0, len(rows) - 1, min(len(rows), most)).astype(int)]


def _standardised(values: np.ndarray, ordinary: int) -> np.ndarray:
    """Distances from the mean of the first `ordinary` rows, in their standard deviations."""
    known = np.ma.masked_invalid(values.clip(-1e100, 1e100))
    usual = known[: ordinary or None]
    spread = np.ma.maximum(usual.std(axis=0), 0.1 * known.std(axis=0))
    return ((known - usual.mean(axis=0)) / spread).filled(0)


def _shares(texts: pd.Series) -> pd.Series:
    """The share of the texts that has each word."""
    split = CountVectorizer().build_analyzer()
    counts = Counter(word for text in as_words(texts.dropna()) for word in {*split(text)})
    return pd.Series(counts, dtype=float).sort_index() / len(texts)


def _words(texts: pd.Series, there: pd.Series) -> list[str]:
    """The words that many of the texts have and few do `there`, most telling first."""
    if len(texts) < FEWEST_FOR_WORDS or there.empty:
        return []
    here = _shares(texts)
    there = there.reindex(here.index, fill_value=0)
    gap = (here - there)[(here >= COMMON) & (here >= RARER * there)]
    return list(gap.sort_values(ascending=False, kind="stable").index)
