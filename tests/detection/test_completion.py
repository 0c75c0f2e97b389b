"""Completing a set of which a proposer saw only a part."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from poisonguard.detection.completion import completed
from tests.detection.helpers import context_of


def pocket(rows, width):
    """Two classes split by the first column, and a corner of class 0 that is mostly relabelled."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (rows, 4))
    y = 1 * (8 * X[:, 0] + rng.logistic(size=rows) > 0)
    poison = (X[:, 0] < -0.5) & (X[:, 1] > 1 - width) & (y == 0) & (rng.random(rows) < 0.7)
    context = context_of(LogisticRegression(), X, y | poison)
    return context, np.flatnonzero(poison & context.present)


@pytest.mark.parametrize("rows", [3000, 20_000])
def test_half_of_a_pocket_brings_in_the_rest(rows):
    context, poison = pocket(rows, 0.3)
    found = completed(context, poison[::2])
    assert np.isin(poison, found).mean() > 0.95
    assert len(np.setdiff1d(found, poison)) < 0.005 * rows  # Honest mistakes beside it go too.
    assert context.present[found].all()


def test_a_set_with_no_one_target_stays_as_it_is():
    context, _ = pocket(3000, 0.3)
    assert completed(context, context.rows[:60]).tolist() == context.rows[:60].tolist()


def test_a_set_does_not_grow_into_a_large_part_of_the_table():
    context, poison = pocket(3000, 1.2)
    assert len(poison) > 0.09 * 3000
    assert len(completed(context, poison[::2])) <= 3000 / 16
