"""Sources and dates as groups."""

import numpy as np
import pandas as pd

FEWEST_PERIODS = 6  # Fewer leave too little to compare a period with.
MOST_PERIODS = 60  # Five years of months; more cannot be read off one curve.
ISO_DATE = r"\d{4}-\d\d-\d\d"


def grouped(values: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Each row's group number and the groups' labels. Missing values form a group.

    >>> days = pd.Series(pd.date_range("2024-01-01", "2024-12-31"))
    >>> str(grouped(days)[1][0]), grouped(pd.Series(["b", None, "a", "b"]))[0].tolist()
    ('2024-01', [1, 2, 0, 1])
    """
    mixed = pd.api.types.infer_dtype(values, skipna=True) in ("mixed", "mixed-integer")
    codes, labels = pd.factorize(values, sort=not mixed, use_na_sentinel=False)
    dates = as_dates(pd.Series(labels))
    if dates is not None:
        merged, labels = pd.factorize(_periods(dates), sort=True, use_na_sentinel=False)
        codes = merged[codes]
    if isinstance(labels, pd.CategoricalIndex):
        labels = pd.Index(labels.tolist())
    return codes, labels.rename(values.name)


def as_dates(values: pd.Series) -> pd.Series | None:
    """The values as local times, if they are dates or ISO 8601 text. Otherwise None."""
    kind = pd.api.types.infer_dtype(values, skipna=True)
    if kind == "string" and values.dropna().str.match(ISO_DATE).all() and values.notna().any():
        dates = pd.to_datetime(values, format="ISO8601", errors="coerce", utc=True)
    elif values.dtype.kind == "M" or kind in ("date", "datetime"):
        dates = pd.to_datetime(values, errors="coerce", utc=values.dtype == object)
    else:
        return None
    return dates.dt.tz_localize(None) if dates.count() == values.count() else None


def _periods(dates: pd.Series) -> pd.Series:
    """Months where there are enough of them and not too many, otherwise the nearest unit."""
    months = dates.dt.to_period("M")
    if months.nunique() > MOST_PERIODS:
        quarters = dates.dt.to_period("Q")
        return quarters if quarters.nunique() <= MOST_PERIODS else dates.dt.to_period("Y")
    distinct = dates.nunique()
    for unit in ("M", "W", "D", "h", "min"):
        periods = dates.dt.to_period(unit)
        if periods.nunique() >= min(FEWEST_PERIODS, distinct):
            break
    return periods
