"""What a proposer hands to the judge."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

# How often honest data takes the shape, which decides what a contradiction leads to.
#   clear:     hardly ever. Flagged.
#   copies:    as clear, and so far from any honest shape that the linear model counts too.
#   extreme:   rows beyond the data, where no model can see. The user's model judges each one.
#   deep:      hardly ever, if it lies deep among other answers. Flagged then.
#   mixed:     interleaved with rows of another answer. Flagged if it outvotes them.
#   pocket:    often, as a rare kind of row. Held only if it lies deep among other answers.
#   ambiguous: sometimes. Held.
Shape = Literal["clear", "copies", "extreme", "deep", "mixed", "pocket", "ambiguous"]

PLAIN: tuple[Shape, ...] = ("clear", "copies", "ambiguous")  # Contradiction alone makes a case.

COSTLY = 12.0  # The bar of an extreme set. Honest rows that anchor a heavy tail cost less.
SMALL_SET = 12.0  # In nats: about the log of the number of sets that a proposer picks from.


@dataclass(frozen=True, eq=False)
class Proposal:
    """Suspect rows, by position.

    `bar` is the mean surprise, in nats, that honest sets of this kind stay below. For an extreme
    set it is the loss that a row must cost the others, in ordinary rows' losses. `context` is
    hidden from the models along with the rows, since honest neighbours that stayed in would
    speak against any set. `disguise` lists features that models are also asked to ignore.
    """

    rows: np.ndarray
    kind: str
    reason: str
    shape: Shape
    bar: float
    context: np.ndarray = field(default_factory=lambda: np.empty(0, dtype=int))
    disguise: np.ndarray | None = None
    columns: tuple[str, ...] = ()
    where: str = ""
    retry: bool = False  # Judge it again after each flag: another set may be hiding its harm.


def raised(bar: float, rows: np.ndarray) -> float:
    """The bar for a set picked from many: the smaller it is, the more chance can make of it."""
    return bar + SMALL_SET / max(1, len(rows))
