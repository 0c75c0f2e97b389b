"""Whether a target of a few whole numbers counts something, or names classes."""

import re

import numpy as np
import pandas as pd

MOST_GRADES = 5  # Up to this many values do well as classes, even if they are ordered.
THIN_TAIL = 0.25  # A count's rarest value is far rarer than its commonest. Digits are balanced.
IN_ORDER = 0.7  # Of the differences between classes, their codes' order explains about 1 / classes.
SAMPLE_ROWS = 5000  # Enough to tell those shares apart.

_CLASS_NAME = r"(?i)class|label|digit|categor|type|kind|code|cluster|group|species|(^|[\W_])id$"


def is_count(y: pd.Series, X: pd.DataFrame) -> bool:
    """Whether some values are rare, and the other columns rise or fall along their order.

    This is the test for a linear trend in an analysis of variance, on ranks, over all columns.
    """
    sizes = y.value_counts()
    named = re.search(_CLASS_NAME, str(y.name))
    if named or len(sizes) <= MOST_GRADES or sizes.min() > THIN_TAIL * sizes.max():
        return False

    from poisonguard.explain.features import FeatureTable  # It loads scikit-learn.

    rows = np.random.default_rng(0).permutation(len(y))[:SAMPLE_ROWS]
    table, values = FeatureTable.of(X.reset_index(drop=True)), y.to_numpy()[rows]
    ranks = pd.DataFrame(table.values(table.features(rows), rows)).rank(na_option="top")
    ranks = ((ranks - ranks.mean()) / ranks.std()).dropna(axis=1)
    order = pd.Series(values).rank()
    trend = (((order - order.mean()) / order.std()) @ ranks) ** 2 / len(rows)
    between = (ranks.groupby(values).transform("mean") ** 2).sum()
    # With no link to the target, `between` is about chi-squared with this many degrees of freedom.
    free = order.nunique() - 1
    linked = between > free + 4 * np.sqrt(2 * free)
    return bool((trend - 1)[linked].sum() >= IN_ORDER * (between - free)[linked].sum())
