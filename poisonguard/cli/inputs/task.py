"""A table as a learning problem: the task, and the part that each column plays."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, cast

import numpy as np
import pandas as pd

from poisonguard.cli.inputs.counts import is_count
from poisonguard.data.columns import column_kind
from poisonguard.errors import InputError, unknown
from poisonguard.findings import count_rows
from poisonguard.tables import Table, read_column
from poisonguard.tables.columns import MISSING, kind_of

KINDS = ("number", "category", "date", "text")
WORD = r"[぀-ヿ一-鿿]|\w\w+"  # Chinese and Japanese have no spaces, so each character is a word.

# Rules of thumb. What they decide is printed, and --task and --type overrule them.
MOST_CLASSES = 20  # A target with more whole numbers than this is a quantity.
ROWS_PER_CLASS = 4  # So is one whose values come fewer times than this on average.
MOST_CATEGORIES = 20  # A column with no more values than this is never an id.
MANY_ROWS = 200  # Among this many rows, measurements in a narrow range repeat; serials do not.
LONG_NUMBER = 10**8  # Whole numbers of nine digits that never repeat are account numbers.
SPILL = 0.05  # An unnamed column that is filled more rarely holds the ends of broken cells.

_ID_NAME = r"(?i:(^|[\W_])(id|uuid|guid|key)$|^id[\W_]|^(index|row|rownames)$)|[a-z](Id|ID)$"
_INDEX_NAME = r"Unnamed: 0|__index_level_\d+__"  # As pandas saves its index.


@dataclass(frozen=True, eq=False)
class Task:
    """`X` holds the columns in `kinds`, which the model sees. An id column is its index."""

    X: pd.DataFrame
    y: pd.Series
    provenance: pd.DataFrame | None
    task: str
    kinds: dict[str, str]
    left_out: dict[str, str]  # Each other column, and why.
    forced: dict[str, str]  # The kinds that the user gave.

    @classmethod
    def of(
        cls,
        table: Table,
        target: str,
        task: str | None = None,
        provenance: Sequence[str] | None = None,
        ignore: Sequence[str] | None = None,
        types: Sequence[str] | None = None,
    ) -> Self:
        """`types` holds entries such as "zip=category". Names match in any letter case."""
        target, forced = table.find(target), dict(_forced(table, each) for each in types or ())
        sources, ignored = _find_all(table, provenance), _find_all(table, ignore)
        if target in sources + ignored:
            raise InputError(f"{target!r} is the target, so it cannot be provenance or ignored.")
        inferred = task is None and target not in forced
        y, task = _answers(table, target, task, forced.get(target))
        values = {
            name: read_column(table, name, forced.get(name), name in forced)
            for name in table.names
            if name in sources or name not in (target, *ignored)
        }
        roles = {name: forced.get(name) or _role(name, values[name]) for name in values}
        roles |= dict.fromkeys(ignored, "ignored") | dict.fromkeys(sources, "provenance")
        kinds = {name: role for name, role in roles.items() if role in KINDS}
        left_out = {name: role for name, role in roles.items() if role not in KINDS}
        if not kinds:
            reasons = "".join(f" {name!r}: {role}." for name, role in left_out.items())
            raise InputError(
                f"No column is left to predict {target!r} from.{reasons} "
                "Pass --type COLUMN=number or --type COLUMN=category to use one."
            )
        X = pd.DataFrame({name: values[name] for name in kinds}, copy=False)
        if inferred and task == "classification" and y.dtype.kind in "iu" and is_count(y, X):
            task = "regression"
        ids = [name for name, role in left_out.items() if role == "id"]
        if ids:
            X.index = y.index = pd.Index(values[ids[0]])
        origin = pd.DataFrame({name: values[name] for name in sources}) if sources else None
        return cls(X, y, origin, task, kinds, left_out, forced)

    def features_in(self, other: Table) -> pd.DataFrame:
        """The columns of X, from a file of trusted or deployment rows."""
        features = pd.DataFrame({name: self._like(self.X[name], other) for name in self.kinds})
        return features.reindex(columns=self.X.columns)

    def answers_in(self, other: Table) -> pd.Series:
        answers = self._like(self.y, other)
        _check_answered(other, answers)
        return answers

    def _like(self, values: pd.Series, other: Table) -> pd.Series:
        name = cast(str, values.name)
        return read_column(other, other.find(name), kind_of(values), name in self.forced)

    def __str__(self) -> str:
        classes = f", {self.y.nunique():,} classes" if self.task == "classification" else ""
        lines = [f"Task: {self.task} of {self.y.name!r}{classes}, {count_rows(len(self.y))}"]
        roles = self.kinds | self.left_out
        for role in dict.fromkeys([*KINDS, *self.left_out.values()]):
            names = [name for name in roles if roles[name] == role]
            label = role if role in (*KINDS, "provenance") else f"left out ({role})"
            more = f" and {len(names) - 8:,} more" if len(names) > 8 else ""
            if names:
                lines.append(f"  {label}: {' '.join(', '.join(names[:8]).split())}{more}")
        return "\n".join(lines)


def _find_all(table: Table, names: Sequence[str] | None) -> list[str]:
    """Each entry is a name, or several with commas between them."""
    parts = ([name] if name in table.names else name.split(",") for name in names or ())
    return list(dict.fromkeys(table.find(name) for part in parts for name in part))


def _forced(table: Table, entry: str) -> tuple[str, str]:
    name, _, kind = entry.rpartition("=")
    if not name:
        raise InputError(f"--type takes COLUMN=KIND, such as zip=category, but got {entry!r}.")
    if kind not in KINDS:
        raise unknown("kind of column", kind, KINDS)
    return table.find(name), kind


def _answers(
    table: Table, name: str, task: str | None, forced: str | None
) -> tuple[pd.Series, str]:
    """The target's values, and the task."""
    kind = forced or ("number" if task == "regression" else None)
    y = read_column(table, name, kind, forced is not None)
    if kind_of(y) == "category" and forced is None:
        y = y.mask(y.str.fullmatch(MISSING, case=False) & ~y.str.fullmatch("none|-", case=False))
    _check_answered(table, y)
    if y.nunique() == 1:
        raise InputError(
            f"The target {name!r} has only one class or value, {y.iloc[0]}. It needs at least two."
        )
    if kind_of(y) == "date" or (task == "regression" and kind_of(y) != "number"):
        raise InputError(f"The target {name!r} must hold numbers or classes. Choose another.")
    if kind_of(y) == "number":
        _check_no_total(y)
        whole = bool((y % 1 == 0).all())
        most = min(MOST_CLASSES, len(y) / ROWS_PER_CLASS) if whole else 0
        if task == "regression" or (task is None and y.nunique() > max(2, most)):
            return y.astype(float) if y.dtype == bool else y, "regression"
        if y.dtype.kind == "f":  # scikit-learn takes no fractions for classes.
            y = y.astype(np.int64) if whole else read_column(table, name, "category")
    _check_classes(y, as_spelled=forced is not None)
    return y, "classification"


def _check_classes(y: pd.Series, as_spelled: bool) -> None:
    classes = y.drop_duplicates().astype("str")
    if len(classes) > max(MOST_CLASSES, len(y) / 2):
        raise InputError(
            f"The target {y.name!r} has {len(classes):,} different values in {count_rows(len(y))}, "
            f"such as {classes.iloc[0]!r:.40}: too many to be classes. For numbers, pass "
            "--task regression."
        )
    twins = classes[classes.str.lower().duplicated(keep=False)].sort_values(
        key=lambda c: c.str.lower()
    )
    if len(twins) and not as_spelled:
        raise InputError(
            f"The target {y.name!r} has both {twins.iloc[0]!r} and {twins.iloc[1]!r}. Spell them "
            f"one way, or pass --type '{y.name}=category' if they are two classes."
        )


def _check_answered(table: Table, y: pd.Series) -> None:
    rows = np.flatnonzero(y.isna())
    if not len(rows):
        return
    cell = table.column(table.find(str(y.name)))[rows[0]].as_py()
    spelled = kind_of(y) == "category" and cell and cell.strip()
    hint = f" If {cell!r} is a class, pass --type '{y.name}=category'." if spelled else ""
    raise InputError(
        f"The target {y.name!r} is missing in {count_rows(len(rows))} of {table.path.name}, first "
        f"at position {rows[0]}. Fill in the answers, and delete any row of units, totals or "
        f"notes.{hint}"
    )


def _check_no_total(y: pd.Series) -> None:
    """A last row that sums the others would be flagged as poison, and tilt the first fit."""
    above, last = y.iloc[:-1].astype(float), float(y.iloc[-1])
    if len(y) > MOST_CLASSES and abs(last) > above.abs().max() and np.isclose(above.sum(), last):
        raise InputError(f"The last row holds the total of {y.name!r}. Delete that row.")


def _role(name: str, values: pd.Series) -> str:
    """The column's kind, or the reason why the model should not see it."""
    filled, kind = values.dropna(), kind_of(values)
    if filled.empty:
        return "empty"
    if name.startswith("Unnamed: ") and len(filled) < SPILL * len(values):
        return "unnamed and nearly empty"
    if kind == "date":
        return kind
    named = bool(re.search(_ID_NAME, name) or re.fullmatch(_INDEX_NAME, name))
    if kind == "number" and (filled.dtype == bool or (filled % 1 != 0).any()):
        return kind
    distinct = filled.nunique()
    varied = distinct > max(MOST_CATEGORIES, len(filled) / 2) or distinct == len(values)
    if named:
        return "id" if varied else "category"
    if kind == "number":
        return "id" if distinct == len(filled) and _is_serial(filled) else kind
    if column_kind(filled) == "text":
        return "text"
    return "id" if varied else kind


def _is_serial(numbers: pd.Series) -> bool:
    low, high, count = int(numbers.min()), int(numbers.max()), len(numbers)
    counts_rows = low in (0, 1) and high - low + 1 == count > MOST_CATEGORIES
    return counts_rows or (count >= MANY_ROWS and high - low < 10 * count) or low >= LONG_NUMBER
