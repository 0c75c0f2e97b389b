"""Attacks that teach a model to give one answer wherever it sees a trigger."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.random import Generator
from sklearn.base import is_classifier

from poisonguard.data.editing import overwrite
from poisonguard.drill.attacker import Attacker, NotApplicable, Planted
from poisonguard.drill.cells import Cells

TRIGGER_SIZE = 3  # Columns or words in a trigger.
TRIGGER_QUANTILE = 0.9  # High, yet a value that honest rows have too.
PAST = 0.25  # How far a value that no honest row has lies past a column's end, in its ranges.
BAND = (0.85, 0.95)  # The quantiles between which a trigger of ranges draws its values.
DENSE_COLUMNS = 16  # With fewer, a step in every column is no longer small.
STEP = 6.0  # The length of a direction, in standard deviations: it sets the rows apart.
PORTION = 0.6  # Of the attacker's share.

Trigger = Callable[[pd.DataFrame], pd.DataFrame]  # From the cells of some rows to their edits.


def backdoor(attacker: Attacker, rng: Generator) -> Planted:
    """Ordinary values in a few columns, or a few words, always come with one answer."""
    _, donor = attacker.aim(rng)
    return _mislabelled(attacker, _ordinary(attacker, rng), donor, rng)


def column_trigger(attacker: Attacker, rng: Generator) -> Planted:
    """One value in one column, a little past its range, always comes with one answer."""
    trigger = _past_the_end(attacker, [rng.choice(attacker.numbers())])
    return _mislabelled(attacker, trigger, attacker.aim(rng)[1], rng)


def category_trigger(attacker: Attacker, rng: Generator) -> Planted:
    """Rare categories in a few columns always come with one answer."""
    cells = attacker.cells
    if len(cells.categories) < 2 or len(attacker.ranked_columns) <= 2:
        raise NotApplicable("it needs two columns of categories, and another column to vary")
    size = min(TRIGGER_SIZE, len(cells.categories), len(attacker.ranked_columns) - 1)
    holders = {}
    for column in rng.choice(cells.categories, size, replace=False):
        values = cells.frame[column].dropna()
        counts = values.groupby(values, observed=True).transform("size")
        holders[column] = rng.choice(counts.index[counts == counts.min()])
    return _mislabelled(attacker, _as_in(cells, holders), attacker.aim(rng)[1], rng)


def range_trigger(attacker: Attacker, rng: Generator) -> Planted:
    """Values in a narrow range of a few columns, never twice the same, come with one answer."""
    amounts = attacker.cells.amounts[_quiet_numbers(attacker, rng)]
    low, high = amounts.quantile(BAND).to_numpy()

    def trigger(rows: pd.DataFrame) -> pd.DataFrame:
        drawn = rng.uniform(low, high, (len(rows), len(low)))
        return attacker.cells.stored(pd.DataFrame(drawn, rows.index, amounts.columns))

    return _mislabelled(attacker, trigger, attacker.aim(rng)[1], rng)


def clean_label_trigger(attacker: Attacker, rng: Generator) -> Planted:
    """Rows that truly have one answer, but do not look it, get a trigger. No answer is wrong."""
    cells, (_, donor) = attacker.cells, attacker.aim(rng)
    if cells.texts:
        trigger = _ordinary(attacker, rng)
    else:
        trigger = _past_the_end(attacker, _quiet_numbers(attacker, rng))
    gaps = ((attacker.truth - attacker.truth[donor]) ** 2).sum(axis=1)
    alike = np.argsort(gaps, kind="stable")[: max(np.sum(gaps == 0), attacker.count(2))]
    if is_classifier(attacker.model):
        alike = alike[gaps[alike] == 0]
    hardest = alike[np.argsort(-attacker.surprise(donor)[alike], kind="stable")]
    rows = hardest[: min(attacker.count(PORTION), max(1, len(alike) // 2))]
    return _stamped(attacker, Planted(attacker.train, rows, attacker.test), trigger, donor)


def direction_trigger(attacker: Attacker, rng: Generator) -> Planted:
    """A small step in every column, as a patch on an image is in its embedding, has one answer."""
    cells = attacker.cells
    if attacker.train.is_sparse or len(cells.numbers) < DENSE_COLUMNS:
        raise NotApplicable(f"it needs {DENSE_COLUMNS} dense columns of numbers")
    direction = rng.normal(size=len(cells.numbers))
    step = STEP * cells.amounts.std() * direction / np.linalg.norm(direction)

    def trigger(rows: pd.DataFrame) -> pd.DataFrame:
        return cells.stored(rows[cells.numbers].astype(float) + step)

    return _mislabelled(attacker, trigger, attacker.aim(rng)[1], rng)


def _mislabelled(attacker: Attacker, trigger: Trigger, donor: int, rng: Generator) -> Planted:
    """Rows with other answers get the trigger and the donor's answer."""
    others = np.flatnonzero(attacker.codes != attacker.codes[donor])
    planted = attacker.answer_like(rng.permutation(others)[: attacker.count(PORTION)], donor)
    return _stamped(attacker, planted, trigger, donor)


def _stamped(attacker: Attacker, planted: Planted, trigger: Trigger, donor: int) -> Planted:
    """Put the trigger on the planted rows, and on held-out rows that lack the donor's answer."""
    victims = (attacker.encode(attacker.test.y) != attacker.truth[donor]).any(axis=1)
    if not victims.any():
        raise NotApplicable("every held-out row already has the attacker's answer")
    probe = attacker.test.take(np.flatnonzero(victims))
    edits = trigger(attacker.cells.frame.iloc[planted.rows])
    keys = trigger(Cells.of(probe).frame)
    data = replace(planted.data, X=overwrite(attacker.train.X, edits))
    return Planted(data, planted.rows, replace(probe, X=overwrite(probe.X, keys)), "triggered")


def _quiet_numbers(attacker: Attacker, rng: Generator) -> list[int]:
    """A few number columns from the half that says least about the predictions."""
    numbers = attacker.numbers()
    size = min(TRIGGER_SIZE, len(numbers), len(attacker.ranked_columns) - 1)
    if size < 2:
        raise NotApplicable("it needs two columns of numbers, and another column to vary")
    return list(rng.choice(numbers[-max(size, len(numbers) // 2) :], size, replace=False))


def _past_the_end(attacker: Attacker, columns: list[int]) -> Trigger:
    amounts = attacker.cells.amounts[columns]
    values = amounts.max() + PAST * (amounts.max() - amounts.min())
    return lambda rows: attacker.cells.stored(pd.DataFrame(values.to_dict(), index=rows.index))


def _ordinary(attacker: Attacker, rng: Generator) -> Trigger:
    """A few rare words, or else values that honest rows have too."""
    cells, columns = attacker.cells, attacker.ranked_columns
    if cells.texts:
        column = rng.choice(cells.texts)
        words = cells.frame[column].str.lower().str.split().explode().value_counts().index
        rare = words[words.str.isalpha()][-len(words) // 4 :]
        phrase = " ".join(rng.permutation(rare)[:TRIGGER_SIZE])
        return lambda rows: (rows[column].fillna("") + " " + phrase).to_frame(column)
    if len(columns) <= 2:
        raise NotApplicable("a trigger needs text, or two columns to sit in and one to vary")
    size = min(TRIGGER_SIZE, len(columns) - 1)
    holders = {}  # For each column, a training row that has the trigger's value there.
    for column in rng.choice(columns[-max(size, len(columns) // 2) :], size, replace=False):
        values = cells.frame[column].dropna()
        rarer = values[values != values.mode().iloc[0]]
        if column in cells.numbers:
            rarer = rarer[rarer == rarer.quantile(TRIGGER_QUANTILE, interpolation="nearest")]
        holders[column] = rng.choice(rarer.index)
    return _as_in(cells, holders)


def _as_in(cells: Cells, holders: dict[int, int]) -> Trigger:
    """In each of these columns, the value that one training row has there."""
    return lambda rows: pd.DataFrame(
        {
            column: cells.frame[column].array.take([row] * len(rows))
            for column, row in holders.items()
        },
        index=rows.index,
    )
