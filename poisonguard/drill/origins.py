"""A source or a period for an attack to corrupt: the user's own where one fits, else made up."""

import numpy as np
import pandas as pd
from numpy.random import Generator

from poisonguard.drill.attacker import Attacker

PORTION = 2  # A source or period holds twice the attacker's share, as only part of it goes wrong.
LEEWAY = 3  # One of the user's own sources will do if it is within this factor of that size.
DAYS = pd.date_range("2024-01-01", "2024-12-31")
MADE_UP = "The {0}s are made up. The result holds only if such {0}s are given as provenance."


def one_source(attacker: Attacker, rng: Generator) -> tuple[np.ndarray, pd.DataFrame, str]:
    """The source's rows, the provenance to fit with, and a note if the sources are made up."""
    provenance, size = _provenance(attacker), attacker.count(PORTION)
    sources = [
        rows
        for _, column in provenance.select_dtypes(exclude=["datetime", "datetimetz"]).items()
        for rows in column.groupby(column, observed=True).indices.values()
        if size / LEEWAY <= len(rows) <= size * LEEWAY
    ]
    if sources:
        return sources[rng.integers(len(sources))], provenance, ""
    codes = rng.permutation(len(provenance)) // size
    made_up = provenance.assign(drill_source=[f"source {code}" for code in codes])
    return np.flatnonzero(codes == 0), made_up, MADE_UP.format("source")


def one_period(attacker: Attacker, rng: Generator) -> tuple[np.ndarray, pd.DataFrame, str]:
    """The period's rows, the provenance to fit with, and a note if the dates are made up."""
    provenance, size, note = _provenance(attacker), attacker.count(PORTION), ""
    dates = provenance.select_dtypes(["datetime", "datetimetz"])
    usable = [
        column.dropna() for _, column in dates.items() if column.nunique() > len(column) / size
    ]
    if not usable:
        provenance = provenance.assign(drill_date=rng.choice(DAYS, len(provenance)))
        usable, note = [provenance["drill_date"]], MADE_UP.format("date")
    in_order = usable[0].sort_values(kind="stable").index.to_numpy()
    start = rng.integers(max(1, len(in_order) - size))
    return in_order[start : start + size], provenance, note


def _provenance(attacker: Attacker) -> pd.DataFrame:
    given = attacker.train.provenance
    return pd.DataFrame(index=range(len(attacker.train))) if given is None else given
