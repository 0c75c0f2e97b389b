"""What format 1 stored must open whole in every later release. Never regenerate format_1/.

It is the audit of 40 generated rows, of which 3, 17 and 29 are held. Files keep the first and
drop the second, and a card asks about the third. The attested model is a stand-in, never loaded.
"""

import json
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from poisonguard.audit import History
from poisonguard.data.dataset import Dataset
from poisonguard.tracking.gate.decision import check_model
from poisonguard.tracking.gate.fingerprint import fingerprint
from poisonguard.tracking.review.approved import approved_history
from poisonguard.tracking.review.verdicts import verdict_log
from poisonguard.tracking.store.audit_format import parse
from poisonguard.tracking.store.client import Store, UnreadableError
from tests.mlflow_fixtures import delete_for_good
from tests.tracking.cases import cleaning, positions, run
from tests.versions import HAS_QUEUES

STORED = Path(__file__).parent / "format_1"


@pytest.fixture
def model_uri(store):
    """The stored files and tags, put back into a run."""
    if not HAS_QUEUES:
        pytest.skip("format 1 was written with review queues, which this MLflow lacks")
    with mlflow.start_run() as active:
        model = mlflow.initialize_logged_model(name="model")
        store.log_model_artifacts(model.model_id, str(STORED / "model"))
        mlflow.log_artifacts(str(STORED / "run"))
        text = (STORED / "tags.json").read_text().replace("RUN_ID", active.info.run_id)
        tags = json.loads(text.replace("MODEL_ID", model.model_id))
        mlflow.set_tags(tags["run"])
    card = store.start_trace("card", tags=tags["card"])
    store.end_trace(card.trace_id)
    mlflow.flush_trace_async_logging()
    mlflow.log_feedback(trace_id=card.trace_id, name="poisonguard_verdict", value=True)
    return model.model_uri


def stored_rows():
    rows = pd.read_parquet(next(STORED.rglob("cleaned.parquet")))
    return rows.drop(columns="price"), rows["price"]


def test_the_audit_its_verdicts_its_seal_and_the_policy_still_open(model_uri):
    [reason] = check_model(model_uri, STORED / "policy.yaml").reasons
    assert "trained on 1 row with a Drop verdict" in reason
    findings = json.loads(run("review", model_uri, "--json").stdout)["findings"]
    assert {f["positions"][0]: f["kept"] for f in findings} == {3: 1, 17: 0, 29: 1}

    X, y = stored_rows()
    model = make_pipeline(make_column_transformer(("passthrough", [0, 1, 2])), Ridge())
    with mlflow.start_run():
        guard = cleaning(model, threshold=1.2).fit(X[::-1], y[::-1])
    assert positions(guard.flagged_[::-1]) == [17] and len(guard.report_.verdicts) == 3

    run("review", model_uri, "--keep-row", "17")
    assert not len(approved_history(model_uri, Dataset.of(X, y), False, History()).new_rows)


def test_its_verdicts_move_to_the_record_and_then_outlive_their_run_and_a_new_layout(
    model_uri, store
):
    run_id = check_model(model_uri).audit.run_id
    delete_for_good(store, run_id)
    X, y = stored_rows()
    model = make_pipeline(make_column_transformer(("passthrough", list(X)[:3])), Ridge())
    with mlflow.start_run():
        guard = cleaning(model, threshold=1.2).fit(X.iloc[:, ::-1].astype({X.columns[0]: "f4"}), y)
    assert {v.rows[0]: v.keep for v in guard.report_.verdicts} == {3: True, 17: False, 29: True}


def test_of_a_run_that_was_deleted_before_the_upgrade_only_the_drops_apply(model_uri, store):
    store.delete_run(mlflow.last_active_run().info.run_id)
    log = verdict_log(Store(), mlflow.last_active_run().info.experiment_id)
    assert log.on(Dataset.of(*stored_rows()))[["row", "keep"]].to_numpy().tolist() == [[17, False]]


def test_verdicts_that_were_damaged_before_the_upgrade_block_until_restored(model_uri):
    audit = Path(mlflow.artifacts.download_artifacts(mlflow.last_active_run().info.artifact_uri))
    verdict = next(audit.rglob("2c864b0580b3.json"))
    content = verdict.read_bytes()
    verdict.write_bytes(b"")
    assert "Restore that run's artifacts" in check_model(model_uri).reasons[0]
    verdict.write_bytes(content)
    assert "Drop verdict" in check_model(model_uri).reasons[0]


class Fitted(BaseEstimator):
    __module__ = "example"


def test_a_fingerprint_is_still_taken_the_same_way():
    model = Fitted()
    model.coef_, model.names_ = np.array([[0.5, -2.0]]), np.array(["a", "é"], dtype=object)
    model.state_ = {"n": np.int64(3), "tolerance": 1e-3, "parts": (None, True, {1, 2})}
    assert fingerprint(model) == "e2893875fc87dd1f1a3eaae4d3131717afe11e55a417789cee9407606445262d"


def test_a_later_format_is_refused_rather_than_misread():
    with pytest.raises(UnreadableError, match="Upgrade poisonguard"):
        parse('{"format": 3}', "audit.json")
