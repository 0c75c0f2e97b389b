"""Dates as people write them: 2024-01-31 or 31/01/2024 or 1/31/24 2:30 PM or 31 Jan 2024."""

import pandas as pd

from poisonguard.errors import InputError

_ISO = r"\d{4}-\d\d(-\d\d([T ]\d.*)?)?"
_YEAR_FIRST = r"\d{4}[./-]\d\d?[./-]\d\d?( \d.*)?"
_YEAR_LAST = r"\d\d?[./-]\d\d?[./-]\d{4}(,? \d.*)?"
_SHORT_YEAR = r"(\d\d?[/-]\d\d?[/-]|\d\d\.\d\d\.)\d\d(,? \d.*)?"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(st|nd|rd|th|\.)?"
_NAMED = rf"([a-z]+,? )?({_DAY}[ /-]?{_MONTH}|{_MONTH}[ /-]{_DAY}),?[ /-]?\d\d(\d\d)?(,? \d.*)?"

_DAYS = {"dmy": "%d/%m/{year}", "mdy": "%m/%d/{year}", "ymd": "{year}/%m/%d"}
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p", " %H:%M:%S%z")


def parse_dates(text: pd.Series, order: str | None, name: str) -> pd.Series:
    """The times in UTC that the text spells, and NaT where it spells none."""
    dates = _parse(text.where(text.str.fullmatch(_ISO)), "ISO8601")
    dates = dates.fillna(_parse(text.where(text.str.fullmatch(_NAMED, case=False)), "mixed"))
    dates = dates.fillna(_numeric(text[dates.isna()], _YEAR_FIRST, "ymd", "%Y"))
    return dates.fillna(_in_any_order(text[dates.isna()], order, name))


def _in_any_order(text: pd.Series, order: str | None, name: str) -> pd.Series:
    """Dates such as 01/02/2024, in the one order of day, month and year that fits them all."""
    readings = pd.DataFrame({each: _in_order(text, each) for each in _DAYS})
    best = order or str(readings.count().idxmax())
    dated = readings.notna().any(axis=1)
    if dated.mean() < 0.5:
        return readings[best]
    if (misfits := dated & readings[best].isna()).any():
        raise InputError(
            f"Column {name!r} holds {text[misfits].iloc[0]!r}, which is no date in the order "
            f"{best}. Spell its dates one way and check --dates, or pass --type '{name}=category'."
        )
    for other in () if order else _DAYS:
        differ = dated & (readings[other] != readings[best])
        if readings[other].count() == dated.sum() and differ.any():
            raise InputError(
                f"In column {name!r}, dates such as {text[differ].iloc[0]!r} leave the order of "
                f"day, month and year open. Name it: --dates {best} or --dates {other}."
            )
    return readings[best]


def _in_order(text: pd.Series, order: str) -> pd.Series:
    return _numeric(text, _YEAR_LAST, order, "%Y").fillna(_numeric(text, _SHORT_YEAR, order, "%y"))


def _numeric(text: pd.Series, shape: str, order: str, year: str) -> pd.Series:
    left = text[text.str.fullmatch(shape)]
    left = left.str.replace(r"^(\d+)[./-](\d+)[./-](\d+),?", r"\1/\2/\3", regex=True)
    dates = pd.Series(pd.NaT, index=text.index, dtype="datetime64[us]")
    for clock in _CLOCKS:
        if len(left):
            parsed = _parse(left, _DAYS[order].format(year=year) + clock)
            dates, left = dates.fillna(parsed), left[parsed.isna()]
    return dates


def _parse(text: pd.Series, form: str) -> pd.Series:
    dates = pd.to_datetime(text, format=form, errors="coerce", utc=True)
    return dates.dt.tz_localize(None).astype("datetime64[us]")
