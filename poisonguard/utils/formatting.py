"""Numbers and untrusted values as short text."""

import re
from typing import Any

import numpy as np
import pandas as pd

from poisonguard.findings import Output

MISSING = "(missing)"


def plain(value: Any, width: int = 60) -> str:
    r"""A cell's value on one short line. A long text loses its middle, since ends tell names apart.

    >>> plain(1 / 3), plain(1116608.95), plain(None), plain("red\x1b[31m\nalert")
    ('0.333333', '1116608.95', '(missing)', 'red\\x1b[31m alert')
    >>> plain("turnover_in_2024", width=9)
    'turn…2024'
    """
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return MISSING
    if isinstance(value, float | np.floating):
        value = float(value)
        return f"{round(value, 2):.15g}" if abs(value) >= 1e4 else f"{value:.6g}"
    if isinstance(value, tuple):
        value = ", ".join(plain(part, width) for part in value)
    text = str(value).removesuffix(" 00:00:00") if isinstance(value, pd.Timestamp) else str(value)
    text = text if len(text) <= 8 * width else f"{text[: 4 * width]}…{text[-4 * width :]}"
    text = visible(" ".join(text.split()))
    return text if len(text) <= width else f"{text[: width // 2]}…{text[-((width - 1) // 2) :]}"


def visible(text: str) -> str:
    r"""The text with its control and invisible characters spelled out, but for line breaks.

    >>> print(visible("pay\u200bpal"))
    pay\u200bpal
    """
    return text if text.isprintable() else re.sub(r"[^\n -~]", _spelled_out, text)


def _spelled_out(found: re.Match[str]) -> str:
    return found[0] if found[0].isprintable() else found[0].encode("unicode_escape").decode()


def exact(column: pd.Series) -> list[str]:
    """Each cell whole: a text uncut, and a number with as many digits as it takes to tell it.

    >>> exact(pd.Series([0.1, 3, None], dtype="float32")), exact(pd.Series([1 / 3]))
    (['0.1', '3', '(missing)'], ['0.3333333333333333'])
    """
    if column.dtype.kind == "f" and isinstance(column.dtype, np.dtype):
        cells = column.tolist() if column.dtype == float else column.to_numpy()
        texts = [str(cell).removesuffix(".0") for cell in cells]
    elif column.dtype.kind == "M":
        texts = [str(cell).removesuffix(" 00:00:00") for cell in column]
    else:
        texts = [visible(str(cell)) for cell in column.array]
    for place in np.flatnonzero(column.isna()):
        texts[place] = MISSING
    return texts


def number(value: float) -> str:
    """Three significant digits, without an exponent where one can be avoided.

    >>> number(0.031234), number(12345.6), number(0.0000123), number(1.5e-9)
    ('0.0312', '12,346', '0.0000123', '1.5e-09')
    """
    if not 1e-8 <= abs(value) < 1e12:
        return f"{value:.3g}"
    if abs(value) >= 1000:
        return f"{value:,.0f}"
    return np.format_float_positional(value, precision=3, fractional=False, trim="-")


def percent(share: float) -> str:
    """
    >>> percent(0.41), percent(0.031), percent(0.00002), percent(0.9999), percent(0)
    ('41%', '3.1%', '<0.1%', '>99%', '0%')
    """
    if 0 < share < 0.001:
        return "<0.1%"
    if 0.99 < share < 1 - 1e-9:
        return ">99%"
    return f"{share:.{int(0 < share < 0.0995)}%}".replace(".0%", "%")


def amount(shift: float, output: Output) -> str:
    """A shift in the prediction's units.

    >>> amount(0.03, "probability"), amount(2.5, "target")
    ('3 percentage points', "2.5 in the target's units")
    """
    return {
        "probability": f"{number(100 * shift)} percentage points",
        "label": f"{number(100 * shift)}% of labels",
        "decision": f"{number(shift)} in decision function units",
        "target": f"{number(shift)} in the target's units",
    }[output]


def meaning(output: Output, score: float = 0.03) -> str:
    """What an influence score says, in one sentence."""
    moved = {"probability": "predicted probabilities", "decision": "decision scores"}
    return (
        f"An influence of {number(score)} means that refitting without the row moves the model's "
        f"{moved.get(output, 'predictions')} by {amount(score, output)} on average."
    )
