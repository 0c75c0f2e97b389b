"""What a drill found, as objects, as a table and as text."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

import pandas as pd

from poisonguard.findings import count_rows

Outcome = Literal["harmless", "caught", "blocked", "slipped", "not applicable"]

_ROWS = {
    "nearby": "held-out rows near the poison",
    "triggered": "held-out rows given the trigger",
}


@dataclass(frozen=True)
class Trial:
    """One attack. The losses are on the held-out rows that `measured_on` names.

    `damage_left` is the share of the attack's rise in loss that remains under the guard: 0 for a
    full repair, 1 for none. It is None where the attack is harmless or does not apply.
    """

    attack: str
    outcome: Outcome
    damage_left: float | None = None
    planted: int = 0
    flagged: int = 0  # Planted rows that the guard removed.
    held: int = 0  # Planted rows that the guard held for review.
    honest_flagged: int = 0
    passed: bool | None = None
    measured_on: str = "all"
    clean_loss: float | None = None
    unguarded_loss: float | None = None
    guarded_loss: float | None = None
    note: str = ""


@dataclass(frozen=True)
class Cost:
    """What the guard does to the data as given, with nothing planted."""

    rows: int
    flagged: int
    held: int
    passed: bool
    unguarded_loss: float
    guarded_loss: float

    def __str__(self) -> str:
        return (
            f"As given: of {count_rows(self.rows)}, {self.flagged:,} flagged and {self.held:,} "
            f"held; the audit {'passes' if self.passed else 'is blocked'}. Held-out loss is "
            f"{self.unguarded_loss:.4g} without the guard and {self.guarded_loss:.4g} with it."
        )


@dataclass(frozen=True)
class Drill:
    """The result of `run_drill`. Print it for a summary."""

    trials: tuple[Trial, ...]
    cost: Cost
    loss: str
    held_out: int
    rows_given: int

    def attacks(self, outcome: Outcome) -> list[str]:
        """The names of the attacks with this outcome."""
        return [trial.attack for trial in self.trials if trial.outcome == outcome]

    def to_frame(self) -> pd.DataFrame:
        """One row for each attack."""
        return pd.DataFrame(self.trials).set_index("attack")

    def to_dict(self) -> dict[str, Any]:
        """Everything, as values that JSON can hold."""
        return asdict(self) | {"slipped": self.attacks("slipped")}

    def __str__(self) -> str:
        return "\n\n".join([self._headline(), self._table(), str(self.cost), self._notes()])

    def _headline(self) -> str:
        counts = {each: len(self.attacks(each)) for each in ("caught", "blocked", "harmless")}
        others = ", ".join(f"{count} {outcome}" for outcome, count in counts.items())
        slipped = self.attacks("slipped")
        names = f" ({', '.join(slipped)})" if slipped else ""
        total = len(slipped) + sum(counts.values())
        return f"Of {total} attacks, {len(slipped)} slipped through{names}; {others}."

    def _table(self) -> str:
        rows = [["", "", "damage", "rows", "", "", "loss", "", ""]]
        rows += [
            [
                "attack",
                "outcome",
                "left",
                "planted",
                "flagged",
                "held",
                "clean",
                "unguarded",
                "guarded",
            ]
        ]
        rows += [_cells(trial) for trial in self.trials if trial.outcome != "not applicable"]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    def _notes(self) -> str:
        notes: dict[str, list[str]] = {}
        notes[f"The loss is the {self.loss} on {self.held_out:,} held-out rows."] = []
        if self.cost.rows < self.rows_given:
            notes[f"The drill ran on a sample of the {self.rows_given:,} rows."] = []
        for trial in self.trials:
            if trial.measured_on != "all":
                notes.setdefault(f"Measured on {_ROWS[trial.measured_on]}.", []).append(
                    trial.attack
                )
            if trial.note:
                notes.setdefault(trial.note, []).append(trial.attack)
        return "\n".join(
            f"{', '.join(names)}: {note}" if names else note for note, names in notes.items()
        )


def _cells(trial: Trial) -> list[str]:
    left = "" if trial.damage_left is None else f"{trial.damage_left:.0%}"
    counts = (trial.planted, trial.flagged, trial.held)
    losses = (trial.clean_loss, trial.unguarded_loss, trial.guarded_loss)
    return [
        trial.attack,
        trial.outcome,
        left,
        *(f"{count:,}" for count in counts),
        *(f"{loss:.4g}" for loss in losses),
    ]
