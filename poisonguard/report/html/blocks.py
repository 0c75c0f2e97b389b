"""What a section of the page is made of. All text in a block is escaped by the template."""

import base64
import io
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from poisonguard.utils.formatting import number, percent, plain

CELL_WIDTH = 240  # Characters; enough to recognise a message. The records have it whole.
NAME_WIDTH = 200
FIGURE_INCHES = 5.2  # Narrow enough for its text to be read on a phone.
STYLE = {"svg.fonttype": "none", "svg.hashsalt": "poisonguard", "font.size": 10.5}


@dataclass(frozen=True)
class Cell:
    """`bar` is a share to draw behind the text."""

    text: str
    is_number: bool = False
    bar: float | None = None


@dataclass(frozen=True)
class Text:
    text: str
    kind: str = "text"  # Or "note", "rule", "heading", "problem", or "lead" for the header.


@dataclass(frozen=True)
class Picture:
    source: str
    description: str
    kind: str = "picture"


@dataclass(frozen=True)
class Grid:
    """A table. With `kind="folded"` it opens on a click."""

    columns: list[str]
    numeric: list[bool]
    rows: list[tuple[Cell, ...]]
    kind: str = "grid"
    images: list[str] = field(default_factory=list)  # A thumbnail for each row.
    divider: tuple[int, str] | None = None  # A caption above the row at this position.


@dataclass(frozen=True)
class Records:
    """Rows for the script: a thumbnail, then the cells that have `names`.

    A finding is its number, outcome, kind, title and size.
    """

    names: list[str]
    rows: list[tuple[Any, ...]]
    findings: list[tuple[int, str, str, str, int]]
    kind: str = "records"


@dataclass(frozen=True)
class FindingBlock:
    outcome: str
    title: str
    shift: str
    blocks: list["Block"]
    link: str
    choice: str  # What the link picks in the records' filter.
    kind: str = "card"


Block = Text | Picture | Grid | Records | FindingBlock


def grid(
    frame: pd.DataFrame,
    *,
    scores: Iterable[str] = (),
    shares: Iterable[str] = (),
    kind: str = "grid",
) -> Grid:
    """The frame's cells as short text: `scores` to three digits, and `shares` as bars."""
    formats = dict.fromkeys(scores, _score) | dict.fromkeys(shares, _share)
    columns = [list(map(formats.get(name, _cell), cells)) for name, cells in frame.items()]
    numeric = [any(cell.is_number for cell in column) for column in columns]
    names = [plain(name, NAME_WIDTH) for name in frame.columns]
    return Grid(names, numeric, list(zip(*columns, strict=True)), kind)


def picture(
    plot: Callable[..., Any], subject: Any, description: str, height: float = 2.7
) -> Picture:
    """A plot as an image, in which no script can run and nothing can be fetched."""
    from matplotlib import style
    from matplotlib.figure import Figure

    buffer = io.BytesIO()
    with style.context(["default", STYLE]):
        figure = Figure(figsize=(FIGURE_INCHES, height), layout="constrained")
        plot(subject, ax=figure.subplots())
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    return Picture(source, description)


def _cell(value: Any) -> Cell:
    is_number = isinstance(value, int | float | np.number) and not isinstance(value, bool)
    return Cell(plain(value, CELL_WIDTH), is_number)


def _score(value: Any) -> Cell:
    return Cell("") if pd.isna(value) else Cell(number(value), True)


def _share(value: Any) -> Cell:
    return Cell(percent(value), True, float(value))
