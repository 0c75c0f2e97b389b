"""Verdicts last: through housekeeping, changes of layout, damage and races."""

import shutil
from dataclasses import replace
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

import poisonguard
from poisonguard.data.dataset import Dataset
from poisonguard.findings import Finding
from poisonguard.tracking.gate.decision import check_model
from poisonguard.tracking.review.verdicts import new_entry, record_verdict, verdict_log, verdicts_on
from poisonguard.tracking.store.client import Store
from poisonguard.tracking.verdicts import record as records
from poisonguard.tracking.verdicts.collect import Uncollected
from poisonguard.tracking.verdicts.questions import answered, questions_on
from tests.mlflow_fixtures import delete_for_good
from tests.tracking.cases import TYPOS, cards_of, cleaning, click, holding, logged, run, table

pytestmark = pytest.mark.usefixtures("store")


def reviewed(guard=None, *data):
    """The audit of a guard that holds the typos."""
    guard = guard or holding()
    logged(guard, *data)
    return poisonguard.log_audit(guard)


def drop(audit, rows=TYPOS):
    return record_verdict(audit, np.array(rows), False, "ana")


def dropped(audit, X, y, **fit_params):
    verdicts = verdicts_on(Dataset.of(X, y, **fit_params), audit.run.info.experiment_id)
    return sorted(row for verdict in verdicts if not verdict.keep for row in verdict.rows)


def experiment_of(audit):
    return mlflow.get_experiment(audit.run.info.experiment_id)


def files_of(audit):
    return Path(mlflow.artifacts.download_artifacts(records.folder(experiment_of(audit))))


def test_verdicts_outlive_their_run_their_traces_and_gc_with_their_history(store):
    guard = holding()
    audit = reviewed(guard)
    for card in cards_of(guard):
        click(card, keep=True, author="ben")
    drop(audit, [3, 7])
    blind = logged(cleaning(threshold=1e9, track=False))
    delete_for_good(store, audit.run_id)

    assert dropped(audit, *table()) == [3, 7]
    assert "2 rows with a Drop verdict" in check_model(blind).reasons[0]
    history = verdict_log(Store(), audit.run.info.experiment_id).verdicts
    assert [(v.author, v.keep) for v in history] == [("ben", True)] * 4 + [("ana", False)] * 2


def test_a_click_that_nothing_has_read_yet_outlives_its_run(store):
    guard = holding()
    audit = reviewed(guard)
    click(cards_of(guard)[0], keep=False)
    store.delete_run(audit.run_id)
    shutil.rmtree(mlflow.artifacts.download_artifacts(audit.uri))
    assert dropped(audit, *table()) == [guard.influence_.argmax()]


@pytest.mark.parametrize("log_rows", [True, False])
def test_verdicts_follow_rows_into_another_layout(log_rows):
    X, y = table()
    X["rooms"] = (X["rooms"] * 5).astype(int)
    audit = reviewed(holding(log_rows=log_rows), X, y)
    drop(audit)
    for other in [
        X.iloc[:, ::-1],
        X.assign(id=np.arange(200))[["id", *X]],
        X.astype(np.float32),
        X.astype({"rooms": "category", "age": object, "size": "Float64"}),
        X.to_numpy(),
    ]:
        assert dropped(audit, other, y.astype(np.float32)) == TYPOS
    assert dropped(audit, X, y, row_ids=np.arange(200)) == TYPOS
    assert dropped(audit, X.drop(TYPOS), y.drop(TYPOS)) == []
    for other in (X.drop(columns="age"), X * 2, sparse.csr_matrix(X)):
        with pytest.warns(UserWarning, match=r"\(1 of them Drop\) could not be matched"):
            assert dropped(audit, other, y) == []


def test_the_gate_follows_a_drop_to_a_model_of_another_layout():
    X, y = table()
    model = make_pipeline(make_column_transformer(("passthrough", list(X))), Ridge())
    wider = logged(
        cleaning(model, threshold=1e9), X.assign(id=range(200)).iloc[::-1, ::-1], y[::-1]
    )
    assert check_model(wider).passed
    drop(reviewed())
    assert "4 rows with a Drop verdict" in check_model(wider).reasons[0]


def test_either_copy_makes_up_for_the_other_and_the_loss_of_both_blocks(tmp_path):
    audit = reviewed()
    drop(audit, [3])
    drop(audit, [50, 120, 199])
    uri, folder = logged(cleaning()), files_of(audit)
    backup = shutil.copytree(folder, tmp_path / "backup")
    everything, newest = folder / "all.zip", max(set(folder.iterdir()) - {folder / "all.zip"})
    content = everything.read_bytes()
    for damaged in (b"", content[:60] + b"x" * 9 + content[69:], content[:-400] + b"x" * 400):
        everything.write_bytes(damaged)
        assert dropped(audit, *table()) == TYPOS and everything.read_bytes() != damaged
    newest.unlink()
    assert dropped(audit, *table()) == TYPOS

    for lose in (everything.unlink, lambda: shutil.rmtree(folder)):
        lose()
        assert "2 verdicts can be read. Restore the folder" in check_model(uri).reasons[0]
    assert run("review", uri, "--keep-row", "3").exit_code == 2
    with mlflow.start_run(), pytest.warns(UserWarning, match="verdicts could not be read"):
        cleaning().fit(*table())
    shutil.copytree(backup, folder)
    assert check_model(uri).passed and dropped(audit, *table()) == TYPOS


def test_writers_who_race_lose_nothing():
    audit = reviewed()
    experiment, store = experiment_of(audit), Store()
    stale = records.read(store, experiment)
    for row in TYPOS:
        new = answered(questions_on(audit, np.array([row])), new_entry(False, "ana", ""))
        records.append(store, experiment, stale, new)
    assert dropped(audit, *table()) == TYPOS


def test_recorded_cards_are_not_read_again_yet_no_click_is_missed():
    guard = holding()
    audit, card, row = reviewed(guard), cards_of(guard)[0], guard.influence_.argmax()
    click(card, keep=False)
    assert dropped(audit, *table()) == [row]
    assert not Uncollected.find(Store(), experiment_of(audit)).cards
    record_verdict(audit, np.array([row]), True, "ana")
    assert dropped(audit, *table()) == []
    click(card, keep=False, author="ben")
    assert dropped(audit, *table()) == [row]
    assert not Uncollected.find(Store(), experiment_of(audit)).cards
    click(card, keep=True, author="cy")
    assert dropped(audit, *table()) == []


def test_a_verdict_knows_the_kind_and_the_share_of_its_finding():
    guard = holding().fit(*table())
    sets = [
        Finding(np.arange(20), "source", "held", "A."),
        Finding(np.r_[30:40], "region", "held", "B."),
    ]
    guard.report_ = replace(guard.report_, findings=tuple(sets))
    audit = poisonguard.log_audit(guard)
    record_verdict(audit, np.r_[0:10, 30:40, 99], True, "ana")
    verdicts = verdicts_on(Dataset.of(*table()), audit.run.info.experiment_id)
    assert {(v.kind, v.share, len(v.rows)) for v in verdicts} == {
        ("source", 0.1, 10),
        ("region", 0.05, 10),
        ("", 0.005, 1),
    }


@pytest.mark.parametrize("container", [pd.DataFrame, sparse.csr_matrix])
def test_an_audit_gives_its_rows_back_in_order(container):
    X, y = table()
    guard, extras = cleaning(), {"sample_weight": np.linspace(1, 2, 200), "provenance": y > 0}
    logged(guard, container(X), y, **extras)
    given = Dataset.of(container(X), y, **extras)
    stored = poisonguard.log_audit(guard).dataset()
    assert guard.flagged_.any() and (stored.hashes == given.hashes).all()
    assert (stored.sample_weight == given.sample_weight).all()
    assert (stored.provenance.to_numpy() == given.provenance.to_numpy()).all()
