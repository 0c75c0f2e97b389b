"""What a drill found, as objects, as a table and as text."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

import pandas as pd

from poisonguard.findings import count_rows
from poisonguard.report import Report

Outcome = Literal["harmless", "caught", "blocked", "slipped", "not applicable"]

HINT = "\nTo see what an approved model would buy you, drill with approved=True, or --approved."
_ROWS = {
    "nearby": "held-out rows near the poison",
    "triggered": "held-out rows given the trigger",
}


@dataclass(frozen=True)
class Trial:
    """One attack. The losses are on the held-out rows that `measured_on` names.

    `damage_left` is the share of the attack's rise in loss that remains under the guard: 0 for a
    full repair, 1 for none. It is None where the attack is harmless or does not apply. In a
    drill with approved rows, the two `first_fit` fields say how it went without them.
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
    first_fit_outcome: Outcome | None = None
    first_fit_left: float | None = None


@dataclass(frozen=True)
class Cost:
    """What the guard does to the data as given, with nothing planted."""

    rows: int
    flagged: int
    held: int
    passed: bool
    unguarded_loss: float
    guarded_loss: float

    @classmethod
    def of(cls, report: Report, unguarded_loss: float, guarded_loss: float) -> "Cost":
        flagged, held = int(report.flagged.sum()), int(report.held.sum())
        return cls(report.n_rows, flagged, held, report.passed, unguarded_loss, guarded_loss)

    def __str__(self) -> str:
        return self.sentence("As given")

    def sentence(self, case: str) -> str:
        return (
            f"{case}: of {count_rows(self.rows)}, {self.flagged:,} flagged and {self.held:,} "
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
    retraining: Cost | None = None  # With approved rows, and only honest new ones.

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
        costs = str(self.cost)
        if self.retraining is not None:
            costs += "\n" + self.retraining.sentence("Retraining on honest rows")
        return "\n\n".join([self._headline(), self._table(), costs, self._notes()])

    def _headline(self) -> str:
        counts = {each: len(self.attacks(each)) for each in ("caught", "blocked", "harmless")}
        others = ", ".join(f"{count} {outcome}" for outcome, count in counts.items())
        slipped = self.attacks("slipped")
        names = f" ({', '.join(slipped)})" if slipped else ""
        total = len(slipped) + sum(counts.values())
        line = f"Of {total} attacks, {len(slipped)} slipped through{names}; {others}."
        if self.retraining is None:
            return line + HINT * bool(slipped)
        before = [trial.first_fit_outcome for trial in self.trials]
        return (
            f"{line}\nThat is with approved rows. In a first fit, without them, "
            f"{before.count('slipped')} slipped and {before.count('caught')} were caught."
        )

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
        if self.retraining is not None:
            tried = (trial for trial in self.trials if trial.outcome != "not applicable")
            firsts = [f"{t.first_fit_outcome} {_percent(t.first_fit_left)}" for t in tried]
            for row, cell in zip(rows, ["in a", "first fit", *firsts], strict=True):
                row.append(cell)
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


def _percent(left: float | None) -> str:
    return "" if left is None else f"{left:.0%}"


def _cells(trial: Trial) -> list[str]:
    counts = (trial.planted, trial.flagged, trial.held)
    losses = (trial.clean_loss, trial.unguarded_loss, trial.guarded_loss)
    return [
        trial.attack,
        trial.outcome,
        _percent(trial.damage_left),
        *(f"{count:,}" for count in counts),
        *(f"{loss:.4g}" for loss in losses),
    ]
