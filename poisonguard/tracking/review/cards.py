"""Findings as markdown cards for the review queue. Whatever comes from the data stays text.

A card has two halves. The queue's list shows the start of each unrendered, so both open plainly.
"""

import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from poisonguard.data.dataset import Dataset
from poisonguard.findings import Finding, count_rows
from poisonguard.report import Report, summary
from poisonguard.report.policy import NEVER_FITTED, in_model
from poisonguard.tracking.review.markdown import escaped, listing, table
from poisonguard.utils.formatting import amount, plain

if TYPE_CHECKING:
    from poisonguard.explain.comparison import Comparison

MAX_CARDS = 25  # About what one person answers with care in a sitting.
PREVIEW_CHARACTERS = 1000  # The width of MLflow's columns for the two halves of a card.
RESERVED = 360  # Of the first half, for the standing answer and the link to the report.
SUSPECTS, ORDINARY = 3, 2  # Rows; a card is narrow.
MOST_COLUMNS = 10
SHORT = 24  # Characters. Longer cells need a line each, and shorter ones can stand side by side.

_CHOICES = {
    "held": "**Keep** leaves {0} in, and lifts this hold on the model. **Drop** keeps the model "
    "blocked, and every later fit leaves {0} out.",
    "removed": "**Keep** puts {0} back in at the next fit. **Drop** keeps {0} out of every "
    "later fit. Neither changes this model.",
    "flagged": "**Keep** accepts {0} in this model and later ones. **Drop** keeps the model "
    "blocked, and every later fit leaves {0} out.",
}
_STATES = {"held": "Held", "removed": "Already removed", "flagged": "Flagged but in the model"}


@dataclass(frozen=True)
class Card:
    """The question on the findings with this outcome among those numbered `first` to `last`."""

    outcome: str
    first: int
    last: int
    title: str
    reason: str
    sample: str
    blocks: bool  # Whether the gate waits for its answer.


def cards_for(report: Report, data: Dataset | None) -> list[Card]:
    """At most MAX_CARDS: held findings, then flagged ones. Without `data` they show no values.

    If the held findings are too many, the last card stands for the rest of them.
    """
    numbered = [pair for pair in enumerate(report.findings, 1) if pair[1].kind not in NEVER_FITTED]
    held = [pair for pair in numbered if pair[1].outcome == "held"]
    flagged = [pair for pair in numbered if pair[1].outcome == "flagged"]
    spans = [(number, number, finding) for number, finding in (held + flagged)[:MAX_CARDS]]
    if len(held) > MAX_CARDS:
        rest = held[MAX_CARDS - 1 :]
        rows = np.concatenate([finding.rows for _, finding in rest])
        reason = "One answer here covers them all. The report lists them one by one."
        kind = f"the other {len(rest):,} held findings"
        spans[-1] = rest[0][0], rest[-1][0], Finding(rows, kind, "held", reason)
    if data is None:
        return [_card(report, *span[:2], replace(span[2], where=""), None) for span in spans]

    from poisonguard.explain.comparison import compare  # The gate need not load scikit-learn.

    comparisons = compare(data, [span[2] for span in spans], ~report.flagged & ~report.held)
    return [_card(report, *span, each) for span, each in zip(spans, comparisons, strict=True)]


def _card(
    report: Report, first: int, last: int, finding: Finding, comparison: "Comparison | None"
) -> Card:
    from poisonguard.report.removal import with_and_without

    blocks, them = in_model(finding, report), "it" if len(finding.rows) == 1 else "them"
    state = finding.outcome if blocks else "removed"
    number = f" (finding {first})" * (first == last)
    title = f"{_STATES[state]}: {summary.subject(finding)}. {summary.title(finding)}{number}."
    reason = plain(finding, PREVIEW_CHARACTERS)
    words = [] if comparison is None else comparison.words
    if any(word not in finding.where for word in words):
        reason += f" Telling words: {', '.join(plain(word, 20) for word in words)}."
    # What the first half cannot hold opens the second.
    reason, more = _split(escaped(reason), PREVIEW_CHARACTERS - RESERVED - len(title))

    effect = "" if comparison is None else escaped(with_and_without(report, finding))
    if finding.shift is not None:
        shift = amount(finding.shift, report.output)
        effect = f"Removing {them} moves all predictions by {shift} on average. {effect}".strip()
    opening = "\n\n".join(filter(None, [_split(more, PREVIEW_CHARACTERS // 3)[0], effect]))
    choices = _CHOICES[state].format(them)
    room = PREVIEW_CHARACTERS - len(opening + choices) - 4
    if comparison is None:
        rows = f"Positions: {plain(', '.join(map(str, finding.rows[:50])), 120)}."
    else:
        rows = _rows(comparison, len(finding.rows), room)
    sample = "\n\n".join(filter(None, [opening, rows, choices]))
    return Card(finding.outcome, first, last, title, reason, sample, blocks)


def _split(text: str, most: int) -> tuple[str, str]:
    """The words that fit, and the rest. No escape is parted from its character."""
    if len(text) <= most:
        return text, ""
    head = re.sub(r"\s\S{0,40}$|\\+$", "", text[: most - 1])
    return f"{head}…", f"…{text[len(head) :].lstrip()}"


def _rows(comparison: "Comparison", size: int, room: int) -> str:
    """Suspect and ordinary rows, with as much of the columns that matter as there is room for."""
    from poisonguard.explain.comparison import excerpt

    suspects, ordinary = comparison.suspects[:SUSPECTS], comparison.ordinary[:ORDINARY]
    cells = pd.concat([suspects, ordinary]).iloc[:, :MOST_COLUMNS].astype(object)
    cells.index = [f"row {n}" for n in suspects.index] + [f"ordinary {n}" for n in ordinary.index]
    note = f"{len(suspects)} of the {count_rows(size)}" if size > len(suspects) else "Shown"
    note += " beside the most similar ordinary ones." if len(ordinary) else "."

    is_long = cells.map(lambda cell: len(plain(cell)) > SHORT).any().to_numpy()
    has_text = is_long[comparison.leading :][:3].any()
    widest = comparison.leading + 1 + is_long[comparison.leading :].argmax()
    for columns in range(widest if has_text else cells.shape[1], 0, -1):
        for width in range(300, 0, -10) if has_text else [SHORT]:
            texts = cells.iloc[:, :columns].map(excerpt, words=comparison.words, width=width)
            text = f"{listing(texts) if has_text else table(texts.T)}\n\n{note}"
            if len(text) <= room:
                return text
    return ""
