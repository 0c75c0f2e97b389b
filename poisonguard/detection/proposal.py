"""What a proposer hands to the decision rule."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

# What the rows' values show by themselves, before any model is asked.
#   natural:    honest data takes this form too, such as a region or a source.
#   artificial: it hardly ever does, as with near-copies or a stamp, but such rows may be right.
#   optimised:  texts that a program made to pull a model, whatever the other rows say of them.
#   impossible: no measurement gives them, as with a gap of orders of magnitude.
Form = Literal["natural", "artificial", "optimised", "impossible"]

NOTHING = np.empty(0, dtype=int)


@dataclass(frozen=True, eq=False)
class Proposal:
    """Suspect rows, by position, and why.

    Most sets give one target where the rest of the data expects another. The decision rule tests
    that among the rows of the `scope`, which the set was picked from by its target alone. A
    proposer that looks for something else gives its own test's `evidence`, in nats. Either way
    `choices`, the log of the number of sets that the proposer could have picked, is taken off.

    `masked` lists features that the reference models should also try to do without. `stamp` lists
    the columns of X whose values would carry a trigger over to other rows. A set `is_partial` if
    it was picked by how unlikely each row looks, which misses rows that vouch for each other. It
    `has_peers` if the table holds another set of its form and about its size.
    """

    rows: np.ndarray
    kind: str
    reason: str
    choices: float
    evidence: float | None = None
    form: Form = "natural"
    scope: np.ndarray = field(default_factory=lambda: NOTHING)
    masked: np.ndarray = field(default_factory=lambda: NOTHING)
    stamp: tuple[int, ...] = ()
    columns: tuple[str, ...] = ()
    where: str = ""
    is_partial: bool = False
    has_peers: bool = False

    @property
    def is_keyword(self) -> bool:
        """Whether the rows are texts that one word or phrase marks."""
        return self.kind == "trigger" and not self.stamp and self.evidence is None

    @property
    def covered(self) -> np.ndarray:
        """The set and its scope."""
        return np.union1d(self.rows, self.scope)
