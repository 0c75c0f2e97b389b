"""What one week's audit hands on to the next, and the check of incoming rows."""

import json

import mlflow
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import poisonguard
from poisonguard import PoisonGuard
from poisonguard.check import check_batch
from poisonguard.tracking.review.approved import approved_audit
from poisonguard.tracking.review.verdicts import record_verdict
from tests.retraining.batches import joined, numbers
from tests.tracking.cases import logged, positions, run

pytestmark = pytest.mark.usefixtures("store")

BASE, BAD = numbers(400, 0), list(range(400, 420))


def week(seed, shift=0.0, rows=20):
    X, y = numbers(100, 10 + seed)
    y[:rows] += shift
    return X, y


def fitted(approved, *weeks, **settings):
    guard = PoisonGuard(Ridge(), approved_model=approved, random_state=0, **settings)
    return guard, logged(guard, *joined(BASE, *weeks))


def answer(uri, *options):
    assert run("review", uri, *options).exit_code in (0, 1)


@pytest.fixture
def first():
    return fitted(None)[1]


def test_flagged_rows_stay_out_until_a_person_keeps_them(first):
    weeks = [week(1, shift=4)]
    guard, second = fitted(first, *weeks)
    assert positions(guard.flagged_) == BAD
    guard, third = fitted(second, *weeks, week(2), threshold=np.inf)
    assert positions(guard.flagged_) == BAD
    _, fourth = fitted(third, week(2))  # They are gone for a week, and then come back.
    guard, fifth = fitted(fourth, *weeks, week(2))
    assert positions(guard.flagged_) == BAD
    assert [finding.kind for finding in guard.report_.findings] == ["carried"]

    answer(fifth, "--keep", "1")
    guard, _ = fitted(fifth, *weeks, week(2))
    assert not guard.flagged_.any() and guard.report_.passed


def test_thresholds_and_exploratory_fits_bind_no_later_fit(first):
    strict, approved = fitted(None, threshold=0.006)
    assert strict.flagged_.any()
    assert fitted(None, threshold=0.004, max_removed=0)[0].held_.any()
    assert fitted(first, week(1), threshold=0.004, max_removed=0)[0].held_.any()
    assert not fitted(approved, week(1))[0].report_.findings


def test_a_held_row_never_passes_by_waiting_and_an_answer_ends_the_question(first):
    changed = week(1, shift=1, rows=100)
    guard, _ = fitted(first, changed)
    assert positions(guard.held_) == list(range(400, 500))
    later = numbers(2000, 2)  # Among these, that week no longer shows.
    guard, blocked = fitted(first, changed, later)
    assert guard.held_[400:500].all() and not guard.report_.passed

    answer(blocked, "--keep", "held")
    assert fitted(first, changed, later)[0].report_.passed


def test_a_change_that_was_kept_is_not_asked_about_again(first):
    weeks = [week(seed, shift=1.5, rows=100) for seed in (1, 2)]
    _, second = fitted(first, weeks[0])
    answer(second, "--keep", "held")
    assert fitted(second, *weeks)[0].report_.passed


def test_a_drop_on_approved_rows_does_not_stop_the_next_retraining(first):
    record_verdict(approved_audit(first), np.array([3, 4]), keep=False, author="reviewer")
    assert run("gate", first).exit_code == 1
    mlflow.set_experiment("another")
    guard, _ = fitted(first, week(1))
    assert positions(guard.flagged_) == [3, 4] and guard.report_.passed


def test_a_fit_on_new_rows_alone_is_tested_against_the_stored_ones(first):
    guard = PoisonGuard(Ridge(), approved_model=first, max_removed=0.5).fit(*week(1, shift=3))
    assert guard.flagged_[:20].all() and guard.report_.n_trusted == 400


def test_a_check_is_recorded_and_covers_no_model(first):
    with mlflow.start_run() as active:
        report = check_batch(Ridge(), *week(1, shift=4), approved_model=first)
    assert positions(report.flagged) == list(range(20)) and not report.passed
    logged_run = mlflow.get_run(active.info.run_id)
    assert logged_run.data.metrics["poisonguard.flagged"] == 20
    assert logged_run.data.tags["poisonguard.status"] == "blocked"
    assert poisonguard.register_model(first, "prices").version


def saved(path, X, y, **more):
    pd.concat([X, y], axis=1).assign(**more).to_csv(path, index=False)
    return path


@pytest.mark.usefixtures("real_page")
def test_the_command_checks_against_a_model_or_a_file(first, tmp_path):
    good, bad = saved(tmp_path / "a.csv", *week(1)), saved(tmp_path / "b.csv", *week(1, shift=4))
    old = ["--approved", saved(tmp_path / "old.csv", *BASE), "--target", "price"]
    for against in (["--approved-model", first], old):
        assert run("check", good, *against, "--no-track").exit_code == 0
        result = run("check", bad, *against, "--json")
        answers = json.loads(result.stdout)
        assert (result.exit_code, answers["flagged"]) == (1, list(range(20)))
        assert mlflow.get_run(answers["run_id"]).data.metrics["poisonguard.passed"] == 0

    files = ["--accepted", tmp_path / "rest.csv", "--report", tmp_path / "check.html"]
    assert run("check", bad, *old, *files, "--no-track").stdout.startswith("Rejected: 20 of 100")
    assert pd.read_csv(tmp_path / "rest.csv").equals(pd.read_csv(bad)[20:].reset_index(drop=True))
    assert "Rejected" in (tmp_path / "check.html").read_text()


def test_the_command_names_a_source_that_only_the_new_rows_record(first, tmp_path):
    shops = np.repeat(list("ABCDE"), 20)
    bad = saved(tmp_path / "b.csv", *week(1, shift=4), shop=shops)
    assert "shop = A" in run("check", bad, "--approved-model", first, "--provenance", "shop").stdout


def test_the_command_refuses_what_it_cannot_check(first, tmp_path):
    X, y = week(1)
    file, short = saved(tmp_path / "a.csv", X, y), saved(tmp_path / "b.csv", X.iloc[:, 1:], y)
    for arguments, message in [
        ([file], "Pass either"),
        ([file, "--approved", short], "--target"),
        ([short, "--approved-model", first], "'a'"),
        ([file, "--approved-model", fitted(None, log_rows=False)[1]], "--approved FILE"),
    ]:
        result = run("check", *arguments)
        assert result.exit_code == 2 and message in result.stderr
