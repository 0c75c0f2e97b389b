"""The gate inside a real `mlflow server`, tried with MLflow's own client and with bare HTTP."""

import json
import pickle
import uuid
from pathlib import Path

import mlflow
import pytest
import requests
from mlflow.exceptions import MlflowException
from sklearn.linear_model import Ridge

import poisonguard
from tests.mlflow_fixtures import PASSWORD, add_user, auth_settings, running_server, tracking_to
from tests.tracking.cases import cards_of, cleaning, click, holding, log_plainly, logged, run, table

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.filterwarnings("ignore:.*transition_model_version_stage.*:FutureWarning"),
]
OVERRIDE = "poisonguard.override"


@pytest.fixture
def name(server):
    return server.create_registered_model(f"homes-{uuid.uuid4().hex[:8]}").name


def refused(because):
    return pytest.raises(MlflowException, match=f"PERMISSION_DENIED: Blocked.*{because}")


def test_versions_aliases_and_stages_follow_the_audit(server, name):
    guard = holding()
    uri = logged(guard)
    with refused("Review the 4 rows held"):
        mlflow.register_model(uri, name)
    for card in cards_of(guard):
        click(card, keep=True)
    version = mlflow.register_model(uri, name).version
    server.set_registered_model_alias(name, "live", version)
    server.transition_model_version_stage(name, version, "Staging")
    assert server.copy_model_version(f"models:/{name}@live", f"{name}-copy").version == "1"
    assert "poisonguard.audit" in server.get_model_version(name, version).tags

    assert run("review", uri, "--drop", "1").exit_code == 0
    with refused("Drop verdict"):
        server.set_registered_model_alias(name, "next", version)
    with refused("Drop verdict"):
        server.transition_model_version_stage(name, version, "Production")
    with refused("Drop verdict"):
        server.copy_model_version(f"models:/{name}/1", f"{name}-copy")
    server.set_model_version_tag(name, version, "mlflow.prompt.is_prompt", "true")
    with refused(""):
        server.set_registered_model_alias(name, "next", version)
    server.delete_model_version_tag(name, version, "mlflow.prompt.is_prompt")
    server.delete_registered_model_alias(name, "live")
    assert server.transition_model_version_stage(name, version, "Archived")


class Tripwire:
    """Leaves a file behind wherever it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_the_server_never_loads_a_model(server, name, tmp_path):
    with mlflow.start_run():
        uri = log_plainly(cleaning().fit(*table()))
        trap = log_plainly(Tripwire(tmp_path / "loaded"), "trap")
    for each in (uri, trap):
        with refused(f"poisonguard gate {each}"):
            mlflow.register_model(each, name)
    assert not (tmp_path / "loaded").exists()
    assert run("gate", uri).exit_code == 0
    assert mlflow.register_model(uri, name).version == "1"

    (tmp_path / "model.pkl").write_bytes(pickle.dumps(Ridge().fit(*table())))
    server.log_model_artifact(uri.removeprefix("models:/"), str(tmp_path / "model.pkl"))
    with refused("files have changed"):
        server.set_registered_model_alias(name, "live", "1")


def test_every_way_of_asking_meets_the_gate(server, name, tmp_path):
    good, bad = (mlflow.get_logged_model(logged(g())[8:]) for g in (cleaning, holding))
    good_ids = {"run_id": good.source_run_id, "model_id": good.model_id}

    def create(body, prefix="api"):
        url = f"{server.tracking_uri}/{prefix}/2.0/mlflow/model-versions/create"
        return requests.post(url, json=body, timeout=60).status_code

    request = {"name": name, "source": bad.model_uri, "modelId": bad.model_id}
    assert create(request) == create(request, "ajax-api") == create(json.dumps(request)) == 403
    for source in [
        bad.model_uri,
        bad.artifact_location,
        f"runs:/{bad.source_run_id}/model",
        f"{good.artifact_location}/other",
        f"{good.artifact_location}/../../{bad.model_id}/artifacts",
        str(tmp_path / good.model_id),
        "",
    ]:
        assert create({"name": name, "source": source, **good_ids}) == 403, source
    as_prompt = [{"key": "mlflow.prompt.is_prompt", "value": "true"}]
    assert create(request | {"tags": as_prompt}) == 403
    assert create([request]) == create({"name": 5}) == 400
    assert not server.search_model_versions(f"name = '{name}'")
    assert create({"name": name, "source": good.artifact_location, **good_ids}) == 200
    in_run = {"source": f"runs:/{good.source_run_id}/model", "run_id": good.source_run_id}
    assert create({"name": name, **in_run}) == 200
    assert server.get_model_version(name, "2").source == good.model_uri
    assert create(json.dumps({"name": name, **in_run})) == 400
    with pytest.raises(MlflowException, match="RESOURCE_DOES_NOT_EXIST"):
        server.set_registered_model_alias(name, "live", "7")


def test_an_override_needs_a_reason_and_is_recorded(server, name):
    uri = log_plainly(Ridge().fit(*table()))
    with refused("needs a reason"):
        mlflow.register_model(uri, name, tags={"poisonguard.override": " "})
    mlflow.register_model(uri, name, tags={"poisonguard.override": "Trained before the gate."})
    server.set_registered_model_alias(name, "live", "1")
    tags = server.get_model_version(name, "1").tags
    assert tags["poisonguard.override"] == "Trained before the gate."
    assert "no audit" in tags["poisonguard.override.despite"]
    assert tags["poisonguard.override.time"]


def test_a_click_is_recorded_at_once_and_outlives_its_trace(server, name):
    guard = holding()
    logged(guard)
    blind = logged(cleaning(threshold=1e9))
    mlflow.register_model(blind, name)
    click(card := cards_of(guard)[0], keep=False)
    assert server.get_experiment(card.experiment_id).tags["poisonguard.verdicts"] == "1"
    server.delete_traces(card.experiment_id, trace_ids=[card.trace_id])
    with refused("1 row with a Drop verdict"):
        server.set_registered_model_alias(name, "live", "1")


def test_the_server_does_not_start_where_it_could_not_gate(monkeypatch):
    from poisonguard.tracking import server
    from poisonguard.tracking.plugin.compat import flask_app

    monkeypatch.delitem(flask_app().view_functions, "_transition_stage")
    with pytest.raises(SystemExit, match="has no endpoint _transition_stage"):
        server.create_app()


def test_a_wrong_setting_ends_the_server_command(new_database, tmp_path):
    with (
        pytest.raises(AssertionError, match=r"cannot start. Set MLFLOW_FLASK_SERVER_SECRET_KEY"),
        running_server(tmp_path, new_database(tmp_path), "poisonguard-auth"),
    ):
        pass
    assert "Uvicorn running" not in (tmp_path / "server.log").read_text()


def test_prompts_are_left_alone(server):
    prompt = mlflow.genai.register_prompt(f"greeting-{uuid.uuid4().hex[:8]}", "Hello, {{name}}.")
    mlflow.genai.set_prompt_alias(prompt.name, "live", prompt.version)
    assert mlflow.genai.load_prompt(f"prompts:/{prompt.name}@live").template == "Hello, {{name}}."


BEARER = """
import flask
from mlflow.server.auth import authenticate_request_basic_auth
from werkzeug.datastructures import Authorization

def sign_in():
    if flask.request.headers.get("Authorization") == "Bearer let-me-in":
        return Authorization("basic", {"username": "admin"})
    return authenticate_request_basic_auth()
"""


@pytest.fixture(scope="module")
def auth_server(new_database, tmp_path_factory):
    """It gates two names under a strict policy, and also takes one bearer token."""
    folder = tmp_path_factory.mktemp("auth")
    (folder / "policy.yaml").write_text("max_removed: 0.01")
    (folder / "bearer.py").write_text(BEARER)
    settings = auth_settings(folder, "bearer:sign_in") | {
        "POISONGUARD_MODELS": "prod-*, churn",
        "POISONGUARD_POLICY": folder / "policy.yaml",
    }
    with running_server(folder, new_database(folder), "poisonguard-auth", **settings) as server:
        yield server


@pytest.fixture
def admin(auth_server, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "admin")
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", PASSWORD)
    with tracking_to(auth_server.url) as client:
        yield client


def test_with_basic_auth_chosen_names_and_a_policy(admin):
    uri, api = logged(cleaning()), f"{admin.tracking_uri}/api/2.0/mlflow"
    assert mlflow.register_model(uri, "sketch").version == "1"
    with pytest.raises(poisonguard.GateError, match="more than max_removed"):
        poisonguard.register_model(uri, "Churn")
    claim = {"poisonguard.override": "Known outage.", "poisonguard.override.by": "someone"}
    mlflow.register_model(uri, "prod-homes", tags=claim)
    poisonguard.register_model(uri, "prod-homes", override="Known outage.")
    url, body = (
        f"{api}/model-versions/create",
        {"name": "prod-homes", "source": uri, "model_id": uri[8:]},
    )
    tags = {"tags": [{"key": key, "value": value} for key, value in claim.items()]}
    bearer = {"Authorization": "Bearer let-me-in"}
    requests.post(url, json=body | tags, headers=bearer, timeout=60).raise_for_status()
    for number in "13":
        assert admin.get_model_version("prod-homes", number).tags[f"{OVERRIDE}.by"] == "admin"

    add_user(admin.tracking_uri, "guest")
    assert requests.post(url, json=body, timeout=60).status_code == 401
    as_guest = requests.post(url, json=body, auth=("guest", PASSWORD), timeout=60)
    assert as_guest.status_code == 403 and "max_removed" not in as_guest.text


def test_an_override_does_not_travel_to_a_gated_name(admin):
    tags = {OVERRIDE: "Only a try."}
    mlflow.register_model(logged(cleaning()), "sandbox", tags=tags)
    with refused("only under the name"):
        admin.copy_model_version("models:/sandbox/1", "prod-copy")
    with refused("only under the name"):
        admin.rename_registered_model("sandbox", "prod-sandbox")
    assert poisonguard.register_model("models:/sandbox/1", "prod-copy", override="Only a try.")

    mlflow.register_model(logged(cleaning(), *table(typos=[])), "fine", tags=tags)
    admin.copy_model_version("models:/fine/1", "prod-fine-copy")
    admin.rename_registered_model("fine", "prod-fine")
    for name in ("prod-fine-copy", "prod-fine"):
        assert OVERRIDE not in admin.get_model_version(name, "1").tags


def test_a_rename_checks_every_version_whatever_the_old_name(admin):
    good, bad = logged(cleaning(), *table(typos=[])), log_plainly(Ridge().fit(*table()))
    for old in ("team\\churn", 'the "best" one', "it's", "prompt"):
        for uri in (good, bad, good):
            mlflow.register_model(uri, old)
        admin.delete_model_version(old, "1")
        if old == "prompt":
            admin.set_model_version_tag(old, "2", "mlflow.prompt.is_prompt", "true")
        with refused(""):
            admin.rename_registered_model(old, "prod-renamed")
