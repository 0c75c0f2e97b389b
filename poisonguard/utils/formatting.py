"""Numbers and untrusted values as short text."""

from typing import Any

import numpy as np
import pandas as pd

from poisonguard.findings import Output

MISSING = "(missing)"


def plain(value: Any, width: int = 60) -> str:
    r"""A cell's value on one short line, with control characters spelled out.

    >>> plain(0.123456789), plain(None), plain("red\x1b[31m\nalert"), plain("a" * 9, width=5)
    ('0.123457', '(missing)', 'red\\x1b[31m alert', 'aaaa…')
    """
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return MISSING
    if isinstance(value, float | np.floating):
        value = float(value)
        return f"{value:.{15 if abs(value) >= 1e5 and value % 1 == 0 else 6}g}"
    if isinstance(value, tuple):
        value = ", ".join(plain(part, width) for part in value)
    text = str(value).removesuffix(" 00:00:00") if isinstance(value, pd.Timestamp) else str(value)
    text = " ".join(text[: 4 * width].split())
    text = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    return text if len(text) <= width else text[: width - 1] + "…"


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
