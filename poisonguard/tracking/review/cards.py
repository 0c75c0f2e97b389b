"""Findings as markdown cards for the review queue. Whatever comes from the data stays text."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from poisonguard.data.dataset import Dataset
from poisonguard.findings import Finding, count_rows
from poisonguard.report import Report
from poisonguard.report.policy import NEVER_FITTED
from poisonguard.report.summary import subject
from poisonguard.utils.formatting import amount, plain

MAX_CARDS = 25  # About what one person answers with care in a sitting.
PREVIEW_CHARACTERS = 1000  # The width of MLflow's columns for the two halves of a card.
SAMPLE_ROWS = 4
SAMPLE_COLUMNS = 12
NAME_CHARACTERS = 40
LINE_CHARACTERS = 360  # One column's cells together, so that a long text leaves room for others.

_MARKUP = re.compile(r"[\\`*_\[\]<>|!#&~$]")
# Bare addresses become links even when escaped. An invisible word joiner breaks them up.
_ADDRESS = re.compile(r"(?i)(?<=:)(?=/)|(?<=www)(?=\.)|(?=@)")


@dataclass(frozen=True)
class Card:
    """The question on the findings with this outcome among those numbered `first` to `last`."""

    outcome: str
    first: int
    last: int
    reason: str
    sample: str


def cards_for(report: Report, data: Dataset | None) -> list[Card]:
    """At most MAX_CARDS, worst first. Without `data` they show positions only.

    Held findings get their places first, since they block the gate. If they are too many, the
    last card stands for the rest of them.
    """
    numbered = [pair for pair in enumerate(report.findings, 1) if pair[1].kind not in NEVER_FITTED]
    held = [pair for pair in numbered if pair[1].outcome == "held"]
    flagged = [pair for pair in numbered if pair[1].outcome == "flagged"]
    rest = held[MAX_CARDS - 1 :] if len(held) > MAX_CARDS else []
    chosen = sorted((held + flagged)[: MAX_CARDS - bool(rest)])
    cards = [_card(number, finding, report, data) for number, finding in chosen]
    return [*cards, _rest(rest, data)] if rest else cards


def escaped(text: str) -> str:
    r"""One line of text that markdown shows as it is.

    >>> print(escaped("![x](y) | <b>"))
    \!\[x\](y) \| \<b\>
    """
    return _ADDRESS.sub("\u2060", _MARKUP.sub(r"\\\g<0>", text))


def _card(number: int, finding: Finding, report: Report, data: Dataset | None) -> Card:
    state = "Held: it blocks the model" if finding.outcome == "held" else "Flagged"
    head = f"**Finding {number}: {subject(finding)}.** {state}."
    if finding.shift is not None:
        head += f" Removing it moves predictions by **{amount(finding.shift, report.output)}**."
    reason = escaped(plain(finding.reason if data is None else finding, PREVIEW_CHARACTERS))
    text = f"{head}\n\n{reason}"
    text = text if len(text) <= PREVIEW_CHARACTERS else text[: PREVIEW_CHARACTERS - 1] + "…"
    return Card(finding.outcome, number, number, text, _sample(finding.rows, finding.columns, data))


def _rest(rest: list[tuple[int, Finding]], data: Dataset | None) -> Card:
    rows = np.concatenate([finding.rows for _, finding in rest])
    text = (
        f"**The other {len(rest):,} held findings: {count_rows(len(rows))}.** One answer here "
        "covers them all. To answer them one by one, use `poisonguard review`."
    )
    return Card("held", rest[0][0], rest[-1][0], text, _sample(rows, (), data))


def _sample(rows: np.ndarray, named: tuple[str, ...], data: Dataset | None) -> str:
    """Some of the rows side by side, since a card is narrow, with as many columns as fit."""
    shown = rows[np.linspace(0, len(rows) - 1, min(len(rows), SAMPLE_ROWS)).astype(int)]
    columns = [] if data is None else _cells(shown, named, data)
    head = "|" + "".join(f"|row {row}" for row in shown) + "|\n" + "|---" * (len(shown) + 1) + "|"
    more = f"\n\n{len(shown)} of {count_rows(len(rows))}." if len(rows) > len(shown) else ""
    for name, cells in columns:
        texts = [
            plain(name, NAME_CHARACTERS),
            *(plain(c, LINE_CHARACTERS // len(shown)) for c in cells),
        ]
        line = f"\n|{'|'.join(map(escaped, texts))}|"
        head += line if len(head + line + more) <= PREVIEW_CHARACTERS else ""
    return head + more


def _cells(rows: np.ndarray, named: tuple[str, ...], data: Dataset) -> list[tuple[str, list[Any]]]:
    """The answer, the user's own row labels, and the columns that the finding names, first."""
    sample = data.take(rows)
    columns = [(name, cells.tolist()) for name, cells in sample.targets.iloc[:, :2].items()]
    if data.index is not None:
        columns.append(("index", data.index[rows].tolist()))
    if data.is_sparse:
        filled = np.argsort(-sample.features.getnnz(axis=0), kind="stable")[:SAMPLE_COLUMNS]
        others = [(f"x{j}", sample.features[:, j].toarray().ravel()) for j in filled]
    else:
        others = list(sample.features.items())
    others = ([] if sample.provenance is None else list(sample.provenance.items())) + others
    others.sort(key=lambda column: column[0] not in named)
    return columns + [(name, cells.tolist()) for name, cells in others[:SAMPLE_COLUMNS]]
