import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

from poisonguard import PoisonGuard
from poisonguard.detection.search import Result
from poisonguard.errors import InputError
from poisonguard.findings import Finding
from tests.retraining.batches import classes, flipped, numbers, share

APPROVED = np.arange(1200) < 900


def guard(model=None, **settings):
    return PoisonGuard(model or Ridge(), random_state=0, **settings)


def test_poison_among_new_rows_is_removed_and_its_shift_measured():
    X, y = numbers(1200, 0)
    bad = np.arange(900, 1200, 5)
    y[bad] += 3
    fitted = guard().fit(X, y, approved=APPROVED)
    found, others = share(fitted.flagged_, bad)
    assert found > 0.95 and others < 5 and fitted.report_.passed
    (finding,) = fitted.report_.findings
    without = Ridge().fit(X[~fitted.flagged_], y[~fitted.flagged_])
    shift = np.abs(Ridge().fit(X, y).predict(X) - without.predict(X)).mean()
    assert finding.shift == pytest.approx(shift) == fitted.report_.shift
    assert fitted.report_.new_rows.tolist() == list(range(900, 1200))


def test_an_inverted_batch_blocks_whether_the_others_are_approved_or_trusted():
    X, y = classes(1200, 1)
    y = flipped(y, np.arange(900, 1200))
    retrained = guard(LogisticRegression()).fit(X, y, approved=APPROVED)
    assert (retrained.held_ | retrained.flagged_).tolist() == (~APPROVED).tolist()
    trusted = {"X_trusted": X[APPROVED], "y_trusted": y[APPROVED]}
    alone = guard(LogisticRegression()).fit(X[~APPROVED], y[~APPROVED], **trusted)
    assert (alone.held_ | alone.flagged_).all()
    assert not retrained.report_.passed and not alone.report_.passed


def test_approval_is_no_amnesty():
    X, y = numbers(1200, 2)
    y[[10, 20, 30]] += 5000
    assert share(guard().fit(X, y, approved=APPROVED).flagged_, [10, 20, 30]) == (1, 0)


def test_a_question_that_the_approved_rows_raised_is_not_asked_again(monkeypatch):
    def hold_a_region(model, data, *_, **__):
        rows = np.flatnonzero(data.X["c"] > 1.2)
        return Result([Finding(rows, "region", "held", "")] * int(len(rows) > fewest))

    monkeypatch.setattr("poisonguard.audit.inquiry.find_poison", hold_a_region)
    X, y = numbers(1200, 3)
    fewest = 0
    assert guard().fit(X, y, approved=APPROVED).report_.passed
    fewest = np.sum(X["c"][APPROVED] > 1.2)  # Now it shows only with the new rows.
    assert guard().fit(X, y, approved=APPROVED).held_.tolist() == (X["c"] > 1.2).tolist()


def test_rows_past_the_limit_are_held():
    X, y = numbers(1200, 4)
    y[900:960] += 4
    fitted = guard(max_removed=0.01).fit(X, y, approved=APPROVED)
    assert fitted.held_[900:960].mean() > 0.9 and not fitted.report_.passed


def test_too_few_approved_rows_are_said_to_be_so():
    with pytest.warns(UserWarning, match="only 10 rows"):
        guard().fit(*numbers(200, 5), approved=pd.Series(np.arange(200) < 10))


@pytest.mark.parametrize("approved", [[0, 5, 7], np.ones(199, bool), np.ones(200, int)])
def test_only_a_mask_is_taken(approved):
    with pytest.raises(InputError, match="True or False for each of the 200 rows"):
        guard().fit(*numbers(200, 6), approved=approved)
