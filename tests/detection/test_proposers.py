"""What every proposer must keep to. A new one is tested by being in `PROPOSERS`."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge

from poisonguard.detection.contradiction import Contradiction, contradiction
from poisonguard.detection.decision import Case
from poisonguard.detection.proposers import PROPOSERS
from tests.detection.helpers import context_of
from tests.guard.helpers import embedded, table, with_cluster

EACH = pytest.mark.parametrize("propose", dict.fromkeys(PROPOSERS), ids=lambda each: each.__name__)


def troubled():
    """Copies, a stamp, a box, flips, a bad source and a gross value, side by side."""
    X, y, _ = with_cluster(2500)
    rng, score = np.random.default_rng(2), table(2500)[2]
    source = pd.Series(rng.choice(list("pqrstuvw"), 2500)).radd("secret-")
    stamped = np.flatnonzero(y == 0)[-50:]
    X.loc[stamped, ["f", "g", "h"]], y[stamped] = 2.54321, 1
    y[(X["f"] < -1) & (X["g"] > 0.5) & (rng.random(2500) < 0.7)] = 1
    y[(source == "secret-t") | (rng.random(2500) < 0.05)] = 0
    X.loc[np.argsort(score)[1200:1203], "a"] = 7654.321
    return LogisticRegression(), X, y, source


def reversed_answers():
    X, y, score = table(1500)
    return LogisticRegression(), X, np.where(score > np.quantile(score, 0.96), 0, y), None


def small():
    X, y, _ = table(60, "regression")
    return Ridge(), X[["a", "b", "c", "d", "e"]], y + 12 * (np.arange(60) < 5), None


def leveraged():
    X, y, _ = table(600, "regression")
    X.loc[0, "f"], y[0] = 15, y[0] + 20
    return Ridge(), X, y, None


def words():
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, 600)
    rates = np.full((600, 800), 0.015)
    rates[y == 0, :50] = rates[y == 1, 50:100] = 0.15
    rates[:30], y[:30] = np.arange(800) // 25 == 2, 0
    return (
        LogisticRegression(),
        sparse.csr_matrix(rng.random((600, 800)) < rates, dtype=float),
        y,
        None,
    )


def salad():
    """Influential texts of one length from one stock, among texts of all lengths."""
    rng = np.random.default_rng(0)
    y, rates = rng.integers(0, 2, 900), np.ones((900, 800)) * rng.uniform(0.002, 0.15, (900, 1))
    rates[y == 0, :50] = rates[y == 1, 50:100] = 0.15
    rates[:10], y[:10] = 0.6 * (np.arange(800) // 50 == 1), 0
    X = sparse.csr_matrix(rng.random((900, 800)) < rates, dtype=float)
    return LogisticRegression(), X / 10, y, None  # Small values make the penalty strong.


def wide():
    return LogisticRegression(), *embedded()[:2], None


def awkward():
    """Constant, repeated and all but constant columns, and a class of one row."""
    X, y, _ = table(40)
    y[0] = 2
    return LogisticRegression(), X.assign(k=1.0, twin=X["a"], lone=np.arange(40) == 3), y, None


POISONED = (troubled, reversed_answers, small, leveraged, words, salad, wide)


@cache
def shared_context(make):
    context = context_of(*make())
    # Influence counts as evidence only while the rows that are out had none.
    return replace(context, influence=context.influence * context.present)


@EACH
def test_proposals_are_rows_still_in_with_a_reason_that_holds_no_value(propose):
    count = 0
    for context in map(shared_context, (*POISONED, awkward)):
        for proposal in propose(context):
            count += 1
            assert proposal.rows.dtype.kind == "i"
            assert (np.diff(proposal.rows) > 0).all()
            assert context.present[proposal.covered].all()
            assert proposal.choices >= 0
            assert proposal.evidence is None or not np.isnan(proposal.evidence)
            assert proposal.reason.endswith(".")
            assert not any(value in proposal.reason for value in ("secret", "2.54", "7654"))
    assert count, "Add a table on which this proposer finds something."


@EACH
def test_the_same_rows_give_the_same_proposals_and_stay_unchanged(propose):
    context, fresh = shared_context(reversed_answers), context_of(*reversed_answers())
    before = fresh.points.scaled.copy(), fresh.points.ranked.copy(), fresh.data.digest()
    assert [p.rows.tolist() for p in propose(context)] == [p.rows.tolist() for p in propose(fresh)]
    np.testing.assert_array_equal(fresh.points.scaled, before[0])
    np.testing.assert_array_equal(fresh.points.ranked, before[1])
    assert fresh.data.digest() == before[2]


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
@pytest.mark.parametrize("seed", range(3))
def test_nothing_beats_chance_on_honest_rows(task, seed):
    X, y, _ = table(1000, task, seed)
    source = np.random.default_rng(seed).integers(0, 12, 1000)
    context = context_of(Ridge() if task == "regression" else LogisticRegression(), X, y, source)
    for proposal in (each for propose in PROPOSERS for each in propose(context)):
        asked = proposal.evidence is None and len(proposal.rows)
        against = contradiction(context, proposal, 0) if asked else Contradiction()
        assert not Case(proposal, against).is_suspect
