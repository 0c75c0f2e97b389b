"""Each recipe in integrations/ runs for real, on a clean table and on a poisoned one."""

import json
import shutil
import subprocess
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
import yaml
from markdown_it import MarkdownIt
from sklearn.linear_model import LogisticRegression

from integrations.imblearn_sampler import GuardSampler
from poisonguard import PoisonGuard, log_model, register_model
from tests.shell import user_environment

RECIPES = Path(__file__).resolve().parents[2] / "integrations"
TYPOS = 12


def prices(typos=0):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(1, 9, (300, 3)), columns=["area", "rooms", "age"])
    table["price"] = table @ [3, 2, -1] + rng.normal(20, 1, len(table))
    table.iloc[:typos, -1] *= 100
    return table


def run(*command, folder, **settings):
    return subprocess.run(
        list(map(str, command)),
        cwd=folder,
        env=user_environment(**settings),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
    )


def versions(store):
    return store.search_model_versions("name = 'prices'")


@pytest.mark.heavy
def test_the_mlflow_project_registers_only_what_passes(store, tmp_path):
    project = shutil.copytree(RECIPES / "mlflow_project", tmp_path / "project")
    prices(TYPOS).to_parquet(tmp_path / "my rows.parquet")
    command = ["mlflow", "run", project, "--env-manager", "local", "--experiment-name", "project"]
    command += ["-P", "data=my rows.parquet", "-P", "target=price", "-P", "name=prices"]
    settings = {"folder": tmp_path, "MLFLOW_TRACKING_URI": store.tracking_uri}

    refused = run(*command, "-P", "max_removed=0.01", **settings)
    assert refused.returncode == 1
    assert "Blocked: models:/" in refused.stdout
    assert versions(store) == []

    accepted = run(*command, **settings)
    assert accepted.returncode == 0, accepted.stdout
    second, first = store.search_runs([store.get_experiment_by_name("project").experiment_id])
    assert (first.info.status, second.info.status) == ("FAILED", "FINISHED")
    assert second.data.metrics["poisonguard.flagged"] == TYPOS
    assert [version.run_id for version in versions(store)] == [second.info.run_id]


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("table", "code", "outcome"),
    [
        (prices(), 0, "passed"),
        (prices(TYPOS), 1, "blocked"),
        (prices().drop(columns="price"), 2, "could not be audited"),
    ],
)
def test_the_ci_job_gates_on_the_exit_code(table, code, outcome, tmp_path):
    shutil.copy(RECIPES / "ci_job" / "audit.sh", tmp_path)
    (tmp_path / "data").mkdir()
    hostile = {"area": "a\n# ![x](y) <b>", "rooms": "::error::rooms"}
    table.rename(columns=hostile).to_csv(tmp_path / "data" / "train.csv", index=False)
    workflow = yaml.safe_load((RECIPES / "ci_job" / "workflow.yml").read_text())
    (step,) = (step for step in workflow["jobs"]["audit"]["steps"] if step.get("name") == "Audit")

    result = run("bash", "-ec", step["run"], folder=tmp_path, GITHUB_STEP_SUMMARY="step.md")
    assert (result.returncode, result.stdout) == (
        code,
        f"Training data: {outcome}. See summary.md.\n",
    )
    *heading, body = MarkdownIt().parse((tmp_path / "step.md").read_text())
    assert [token.content for token in heading] == ["", f"Training data: {outcome}", ""]
    assert body.type == "code_block"
    assert "::error::rooms" in body.content
    assert (tmp_path / "report.html").exists() == (code != 2)


@pytest.mark.heavy
@pytest.mark.skipif(not shutil.which("airflow"), reason="the airflow command is not on the PATH")
def test_the_airflow_dag_stops_at_the_gate_or_registers(store, tmp_path):
    (tmp_path / "dags").mkdir()
    shutil.copy(RECIPES / "airflow_dag.py", tmp_path / "dags")
    prices(TYPOS).to_csv(tmp_path / "prices.csv", index=False)
    settings = {
        "AIRFLOW_HOME": tmp_path,
        "AIRFLOW__CORE__LOAD_EXAMPLES": False,
        "MLFLOW_TRACKING_URI": store.tracking_uri,
    }

    def airflow(*arguments):
        return run("airflow", *arguments, folder=tmp_path, **settings)

    def trigger(**options):
        params = {"file": str(tmp_path / "prices.csv"), "target": "price", "name": "prices"}
        return airflow("dags", "test", "guarded_training", "--conf", json.dumps(params | options))

    assert airflow("db", "migrate").returncode == 0
    refused = trigger(max_removed=0.01)
    assert refused.returncode == 1
    assert "AirflowFailException: Blocked: models:/" in refused.stdout
    assert versions(store) == []

    accepted = trigger()
    assert accepted.returncode == 0, accepted.stdout
    champion = store.get_model_version_by_alias("prices", "champion")
    assert store.get_run(champion.run_id).data.metrics["poisonguard.flagged"] == TYPOS

    broken = prices(0).assign(price=lambda table: table["price"].to_numpy()[::-1])
    broken.to_csv(tmp_path / "incoming.csv", index=False)
    incoming = str(tmp_path / "incoming.csv")
    stopped = trigger(incoming=incoming, approved_model="models:/prices@champion")
    assert "AirflowFailException: Rejected: " in stopped.stdout
    assert stopped.returncode == 1 and len(versions(store)) == 1


def rare_class():
    rng = np.random.default_rng(0)
    y = pd.Series(np.arange(600) % 10 == 9, name="fraud")
    X = pd.DataFrame(rng.normal(size=(600, 3)) + 2.5 * y.to_numpy()[:, None]).add_prefix("x")
    X.iloc[:6] += 40  # Far on the rare class's side, and labelled as the common one.
    return X, y


def test_the_sampler_cleans_before_oversampling_and_never_filters_predictions():
    pipeline = pytest.importorskip("imblearn.pipeline")
    from imblearn.over_sampling import SMOTE

    X, y = rare_class()
    rest = [SMOTE(random_state=0), LogisticRegression()]
    guard = PoisonGuard(LogisticRegression(), random_state=0)
    guarded = pipeline.make_pipeline(GuardSampler(guard), *rest).fit(X, y)
    assert guarded[0].sample_indices_.tolist() == list(range(6, 600))
    predicted = guarded.predict_proba(X)
    assert predicted == pytest.approx(
        pipeline.make_pipeline(*rest).fit(X[6:], y[6:]).predict_proba(X)
    )


def test_a_guard_around_an_imblearn_pipeline_passes_the_gate(store):
    pipeline = pytest.importorskip("imblearn.pipeline")
    from imblearn.over_sampling import SMOTE

    X, y = (part[:200] for part in rare_class())
    guard = PoisonGuard(pipeline.make_pipeline(SMOTE(), LogisticRegression()), random_state=0)
    with mlflow.start_run():
        model = log_model(guard.fit(X, y))
    assert guard.flagged_[:6].all()
    assert int(register_model(model.model_uri, "fraud").version) == 1


def test_the_sampler_warns_of_rows_that_it_had_to_keep():
    X, y = rare_class()
    sampler = GuardSampler(PoisonGuard(LogisticRegression(), max_removed=0, random_state=0))
    with pytest.warns(UserWarning, match="held"):
        assert sampler.fit_resample(X, y)[0].equals(X)
