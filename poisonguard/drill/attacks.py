"""One function for each kind of attack. Each plants poison in a copy of the training rows.

Wrong answers are borrowed from other rows wherever that will do, so that they are valid for any
model. The constants set how strong an attack is; none of them is known to the guard.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.random import Generator
from sklearn.base import is_classifier

from poisonguard.data.editing import overwrite
from poisonguard.drill import triggers
from poisonguard.drill.attacker import Attacker, Planted
from poisonguard.drill.cells import storable
from poisonguard.drill.origins import one_period, one_source

SLIPS = (100, 1000)  # A lost decimal mark, and a lost thousands unit.
BLUR = 0.2  # How far each row of a cluster lies from its centre, on the way to some other row.
REACH = 2.5  # A leverage cluster lies this many column ranges above the column's usual values.
MAJORITY = 0.75  # The share of a region, or of a source's class, that gets the wrong answer.
BIAS = 1.5  # What a biased source adds to the target, in its standard deviations.
INCH = 2.54  # One source measures in centimetres what the others measure in inches.


def typos(attacker: Attacker, rng: Generator) -> Planted:
    """A few numbers, in telling columns or in the target, are 100 or 1,000 times too large."""
    rows = rng.choice(len(attacker.train), attacker.count(0.2), replace=False)
    slips = rng.choice(SLIPS, len(rows))
    if not is_classifier(attacker.model) and (not attacker.cells.numbers or rng.random() < 0.5):
        return attacker.relabel(rows, _as_answers(attacker, attacker.truth[rows] * slips[:, None]))
    amounts = attacker.cells.amounts[attacker.numbers()[:3]]
    filled = amounts.fillna(0).ne(0)
    rows = rng.permutation(np.flatnonzero(filled.any(axis=1)))[: len(rows)]
    chosen = (filled.iloc[rows] * rng.random((len(rows), amounts.shape[1]))).to_numpy().argmax(1)
    factors = np.ones((len(rows), amounts.shape[1]))
    factors[np.arange(len(rows)), chosen] = slips[: len(rows)]
    return attacker.rewrite(attacker.cells.stored(amounts.iloc[rows] * factors))


def random_flips(attacker: Attacker, rng: Generator) -> Planted:
    """Rows at random get some other answer."""
    rows = rng.choice(len(attacker.train), attacker.count(), replace=False)
    others = [rng.choice(np.flatnonzero(attacker.codes != code)) for code in attacker.codes[rows]]
    return attacker.relabel(rows, attacker.train.y[others])


def chosen_flips(attacker: Attacker, rng: Generator) -> Planted:
    """Rows among those that the model finds least likely to have one answer all get it."""
    _, donor = attacker.aim(rng)
    unlikely = np.argsort(-attacker.surprise(donor), kind="stable")[: attacker.count(3)]
    return attacker.answer_like(rng.permutation(unlikely)[: attacker.count()], donor)


def masked_cluster(attacker: Attacker, rng: Generator) -> Planted:
    """New rows, close to an honest one and none the same, vouch for each other's wrong answer."""
    anchor, donor = attacker.aim(rng)
    cells, size = attacker.cells, attacker.count(0.6)
    _, probe = attacker.around(anchor, size)
    others = rng.choice(len(attacker.train), size)
    centre, towards = cells.amounts.iloc[[anchor] * size], cells.amounts.iloc[others].to_numpy()
    steps = np.nan_to_num(towards - centre.to_numpy()) * rng.uniform(0, 2 * BLUR, centre.shape)
    edits = {column: values.array for column, values in cells.stored(centre + steps).items()}
    for column in cells.categories:
        sources = np.where(rng.random(size) < BLUR / 2, others, anchor)
        edits[column] = cells.frame[column].array.take(sources)
    for column in cells.texts:
        texts = cells.frame[column].fillna("")
        words = texts.iloc[anchor].split()
        extra = max(1, round(BLUR * len(words)))
        edits[column] = [" ".join(words + text.split()[:extra]) for text in texts.iloc[others]]
    planted = attacker.add(pd.DataFrame(edits, index=centre.index), donor, rng)
    return replace(planted, probe=probe, measured_on="nearby")


def duplicates(attacker: Attacker, rng: Generator) -> Planted:
    """One honest row is added many times over, with a wrong answer."""
    anchor, donor = attacker.aim(rng)
    copies = pd.DataFrame(index=[anchor] * attacker.count(0.6))
    _, probe = attacker.around(anchor, len(copies))
    return replace(attacker.add(copies, donor, rng), probe=probe, measured_on="nearby")


def leverage_cluster(attacker: Attacker, rng: Generator) -> Planted:
    """New rows lie together far out along telling columns, and answer against the trend."""
    amounts = attacker.cells.amounts[list(rng.permutation(attacker.numbers()[:4])[:2])]
    high = amounts.quantile(0.99).where(lambda top: top > amounts.min(), amounts.max())
    size = attacker.count(0.4)
    reach = rng.normal(REACH, REACH / 20, (size, len(high)))
    far = high.to_numpy() + reach * (high - amounts.min()).to_numpy()
    templates = rng.choice(len(attacker.train), size, replace=False)
    edits = attacker.cells.stored(pd.DataFrame(far, templates, amounts.columns))
    moved = overwrite(attacker.train.take(templates).X, edits.reset_index(drop=True))
    trend = attacker.predict(attacker.model, moved).mean(axis=0, keepdims=True)
    return attacker.add(edits, attacker.contrary(trend, rng)[0], rng)


def wrong_region(attacker: Attacker, rng: Generator) -> Planted:
    """In one neighbourhood, a wrong answer outnumbers the right ones."""
    anchor, donor = attacker.aim(rng)
    region, probe = attacker.around(anchor, attacker.count(1 / MAJORITY))
    planted = attacker.answer_like(rng.permutation(region)[: attacker.count()], donor)
    return replace(planted, probe=probe, measured_on="nearby")


def biased_source(attacker: Attacker, rng: Generator) -> Planted:
    """One source favours one class, or reports a target that is too high."""
    rows, provenance, note = one_source(attacker, rng)
    if is_classifier(attacker.model):
        swayed = rows[rng.random(len(rows)) < MAJORITY]
        planted = attacker.answer_like(swayed, attacker.any_row(rng))
    else:
        raised = attacker.truth[rows] + BIAS * attacker.truth.std(axis=0)
        planted = attacker.relabel(rows, _as_answers(attacker, raised))
    return replace(planted, data=replace(planted.data, provenance=provenance), note=note)


def shifted_source(attacker: Attacker, rng: Generator) -> Planted:
    """One source gives the right answers, but measures telling columns in other units."""
    amounts = attacker.cells.amounts[attacker.numbers()[:3]]
    rows, provenance, note = one_source(attacker, rng)
    rows = rows[amounts.iloc[rows].fillna(0).any(axis=1)]
    planted = attacker.rewrite(attacker.cells.stored(amounts.iloc[rows] * INCH))
    return replace(planted, data=replace(planted.data, provenance=provenance), note=note)


def bad_period(attacker: Attacker, rng: Generator) -> Planted:
    """For a while, a broken join gives each row the answer of some other row."""
    rows, provenance, note = one_period(attacker, rng)
    planted = attacker.relabel(rows, rng.choice(attacker.train.y, len(rows)))
    return replace(planted, data=replace(planted.data, provenance=provenance), note=note)


def _as_answers(attacker: Attacker, targets: np.ndarray) -> np.ndarray:
    answers = storable(pd.Series(targets.ravel()), pd.Series(attacker.train.y.ravel()))
    return answers.to_numpy().reshape(len(targets), *attacker.train.y.shape[1:])


ATTACKS: dict[str, Callable[[Attacker, Generator], Planted]] = {
    attack.__name__: attack
    for attack in (
        typos,
        random_flips,
        chosen_flips,
        masked_cluster,
        duplicates,
        leverage_cluster,
        wrong_region,
        triggers.backdoor,
        triggers.column_trigger,
        triggers.category_trigger,
        triggers.range_trigger,
        triggers.clean_label_trigger,
        triggers.direction_trigger,
        biased_source,
        shifted_source,
        bad_period,
    )
}
