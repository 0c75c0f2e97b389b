import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import mlflow
import numpy as np
import pytest
import skops.io
import yaml
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import poisonguard
from poisonguard import GateError, Policy, register_model
from poisonguard.errors import InputError
from poisonguard.tracking.compat import default_format
from poisonguard.tracking.gate.decision import check_model
from tests.tracking.cases import (
    TYPOS,
    cleaning,
    files_of,
    folder_of,
    holding,
    log_plainly,
    logged,
    run,
    table,
)

pytestmark = pytest.mark.usefixtures("store")
needs_skops = pytest.mark.skipif(default_format() != "skops", reason="this MLflow lacks skops")

SHAPES = {
    "guard": cleaning,
    "around a pipeline": lambda: cleaning(make_pipeline(StandardScaler(), Ridge())),
    "last step": lambda: make_pipeline(StandardScaler(), cleaning()),
    "after a lambda": lambda: make_pipeline(FunctionTransformer(lambda X: -X), cleaning()),
    "searched": lambda: GridSearchCV(cleaning(), {"estimator__alpha": [1]}, cv=2),
    "searched pipeline": lambda: GridSearchCV(
        make_pipeline(StandardScaler(), cleaning()), {"poisonguard__refit": [True]}, cv=2
    ),
    "around a search": lambda: cleaning(GridSearchCV(Ridge(), {"alpha": [1]}, cv=2)),
}


def blocked(model_uri, because, **options):
    with pytest.raises(GateError, match=because):
        register_model(model_uri, "refused", **options)
    assert not mlflow.search_registered_models(filter_string="name = 'refused'")


@pytest.mark.parametrize("shape", SHAPES)
def test_the_audited_model_registers_however_it_was_wrapped_and_logged(shape):
    (X, y), model = table(), SHAPES[shape]()
    with mlflow.start_run():
        model.fit(X, y)
        uris = [poisonguard.log_model(model).model_uri, log_plainly(model)]
    for uri in uris:
        version = register_model(uri, "homes", alias="live")
        assert version.tags["poisonguard.audit"].startswith("runs:/")
        served = mlflow.pyfunc.load_model("models:/homes@live").predict(X)
        np.testing.assert_allclose(served, model.predict(X), rtol=1e-12)
    assert "PoisonGuard" not in repr(mlflow.sklearn.load_model(uris[0]))


@needs_skops
def test_the_logged_model_is_the_cleaned_one_and_needs_no_poisonguard():
    X, y = table()
    files = files_of(logged(make_pipeline(StandardScaler(), cleaning())))
    assert "poisonguard" not in (files / "requirements.txt").read_text()
    script = (
        "import sys, skops.io; sys.modules['poisonguard'] = None;"
        "print(skops.io.load(sys.argv[1])[-1].intercept_)"
    )
    intercept = float(
        subprocess.check_output([sys.executable, "-c", script, files / "model.skops"])
    )
    scaled = np.delete(StandardScaler().fit_transform(X), TYPOS, axis=0)
    assert intercept == pytest.approx(Ridge().fit(scaled, y.drop(TYPOS)).intercept_)


@needs_skops
def test_the_guard_itself_passes_in_mlflows_default_format():
    with mlflow.start_run():
        guard = cleaning().fit(*table())
        trusted = skops.io.get_untrusted_types(data=skops.io.dumps(guard))
        uri = log_plainly(guard, serialization_format="skops", skops_trusted_types=trusted)
    assert check_model(uri).passed


def test_a_model_that_autolog_logged_passes(monkeypatch):
    monkeypatch.setattr(mlflow.models, "infer_pip_requirements", lambda *_, fallback: fallback)
    mlflow.sklearn.autolog(silent=True, log_datasets=False)
    try:
        make_pipeline(StandardScaler(), cleaning()).fit(*table())
    finally:
        mlflow.sklearn.autolog(disable=True)
    [run_id] = mlflow.search_runs()["run_id"]
    assert register_model(f"runs:/{run_id}/model", "homes").source.startswith("models:/m-")


def test_every_kind_of_uri_reaches_the_same_audit(store):
    guard = cleaning()
    uri = logged(guard)
    audit = poisonguard.log_audit(guard)
    register_model(uri, "homes", alias="live")
    store.copy_model_version("models:/homes/1", "copy")
    mlflow.sklearn.save_model(guard.estimator_, "saved", pip_requirements=[])
    store.log_artifacts(audit.run_id, "saved", "by/hand")
    in_run = [f"runs:/{audit.run_id}/{name}" for name in ("model", "by/hand")]
    for each in ["models:/homes/1", "models:/homes@live", "models:/copy/latest", *in_run]:
        assert check_model(each).audit.id == audit.id
    assert check_model(f"models:/hand/{register_model(in_run[1], 'hand').version}").passed
    blocked("saved", "No run in this store")


def test_a_model_without_an_audit_is_blocked_without_being_loaded(monkeypatch):
    monkeypatch.delattr(mlflow.sklearn, "load_model")
    model = Ridge().fit(*table())
    blocked(log_plainly(model), "no audit.*poisonguard.log_model")
    with mlflow.start_run():
        blocked(log_plainly(model), "has no audit.*poisonguard.log_model")


def test_other_models_in_an_audited_run_are_blocked():
    X, y = table()
    with mlflow.start_run() as active:
        guard = cleaning().fit(X, y)
        assert check_model(
            log_plainly(guard.estimator_, serialization_format=default_format())
        ).passed
        blocked(log_plainly(Ridge().fit(X, y)), "another model")
        blocked(f"runs:/{active.info.run_id}/model", "2 models named 'model'")
        blocked(log_plainly(make_pipeline(FunctionTransformer(np.negative), guard)), "another")


def test_a_passing_audit_does_not_lend_itself_to_a_failing_one():
    with mlflow.start_run():
        bad, good = holding().fit(*table()), cleaning(threshold=1e9).fit(*table())
        assert (bad.estimator_.coef_ == good.estimator_.coef_).all()
        blocked(poisonguard.log_model(bad).model_uri, "Review the 4 rows held")
        blocked(log_plainly(bad), "Review the 4 rows held")


def test_a_model_trained_on_flagged_rows_is_blocked():
    blocked(logged(cleaning(refit=False)), "trained on 4 rows that the audit flagged.*refit=True")


@pytest.mark.parametrize(
    "change",
    [
        lambda model, X, y: model[-1].estimator_.fit(X.to_numpy(), y),
        lambda model, X, y: model[-1].estimator_.coef_.fill(0),
        lambda model, X, y: model[0].fit(X[:50]),
    ],
)
def test_a_model_changed_after_its_audit_is_blocked(change):
    X, y = table()
    model = make_pipeline(StandardScaler(), cleaning()).fit(X, y)
    change(model, X, y)
    with mlflow.start_run():
        with pytest.warns(UserWarning, match="The gate will block"):
            blocked(poisonguard.log_model(model).model_uri, "refitted or altered")
        blocked(log_plainly(model), "refitted or altered")


def test_files_changed_after_logging_are_blocked():
    guard = cleaning()
    uri = logged(guard)
    register_model(uri, "homes")
    with mlflow.start_run(poisonguard.log_audit(guard).run_id):
        swapped, rerouted, cut = (log_plainly(guard, name) for name in ("a", "b", "c"))
    (files_of(uri) / "requirements.txt").write_text("something-else")
    blocked(uri, "files have changed")
    blocked("models:/homes/1", "files have changed")
    (files_of(swapped) / "model.pkl").write_bytes(pickle.dumps(Ridge().fit(*table())))
    blocked(swapped, "another model")
    settings = yaml.safe_load((files_of(rerouted) / "MLmodel").read_text())
    settings["flavors"]["python_function"]["model_path"] = "other.pkl"
    (files_of(rerouted) / "MLmodel").write_text(yaml.safe_dump(settings))
    blocked(rerouted, "not a plain scikit-learn model")
    (files_of(cut) / "model.pkl").write_bytes(b"\x80")
    blocked(cut, "cannot be loaded")


def test_an_audit_that_cannot_be_read_blocks(store):
    guard = cleaning()
    uri = logged(guard)
    folder = folder_of(guard)
    for name in ("audit.json", "findings.parquet", "cleaned.parquet", "report.html"):
        content = (folder / name).read_bytes()
        (folder / name).write_bytes(content[:-9])
        blocked(uri, f"cannot be read.*{name}")
        (folder / name).unlink()
        blocked(uri, f"cannot be read.*{name}")
        (folder / name).write_bytes(content)
    assert check_model(uri).passed


def test_a_deleted_run_or_experiment_is_blocked_with_the_way_back(store):
    guard = cleaning()
    uri = logged(guard)
    register_model(uri, "homes")
    info = poisonguard.log_audit(guard).run.info
    uris = (uri, "models:/homes/1", f"runs:/{info.run_id}/model")
    store.delete_run(info.run_id)
    for each in uris:
        blocked(each, f"was deleted.*mlflow runs restore --run-id {info.run_id}")
    store.delete_experiment(info.experiment_id)
    for each in uris:
        blocked(each, f"was deleted.*experiments restore --experiment-id {info.experiment_id}")
    store.restore_experiment(info.experiment_id)
    assert all(check_model(each).passed for each in uris)


@pytest.mark.parametrize("location", [str, Path.as_uri])
def test_a_models_own_folder_passes_as_a_path_and_as_a_file_uri(location, tmp_path):
    own = mlflow.create_experiment(tmp_path.name, location(tmp_path / "a b"))
    mlflow.set_experiment(experiment_id=own)
    folder = files_of(logged(cleaning()))
    assert check_model(str(folder)).passed and check_model(folder.as_uri()).passed


def test_editing_the_outcome_opens_nothing(store):
    guard, other = holding(), cleaning()
    uri, _ = logged(guard), logged(other)
    store.set_tag(poisonguard.log_audit(guard).run_id, "poisonguard.status", "passed")
    blocked(uri, "Review the 4 rows")
    shutil.copytree(folder_of(other), folder_of(guard), dirs_exist_ok=True)
    blocked(uri, "not the file that was logged")


def test_a_model_logged_in_a_later_run_keeps_its_audit():
    with mlflow.start_run() as first:
        guard = cleaning().fit(*table())
    with mlflow.start_run():
        info = poisonguard.log_model(guard, registered_model_name="homes")
    assert (
        check_model(f"models:/homes/{info.registered_model_version}").audit.run_id
        == first.info.run_id
    )
    with pytest.raises(GateError):
        poisonguard.log_model(holding().fit(*table()), registered_model_name="homes")
    assert len(mlflow.search_model_versions()) == 1


def test_an_override_needs_a_reason_and_is_recorded(store):
    uri = logged(holding())
    blocked(uri, "needs a reason", override=" ")
    blocked(uri, "allows no override", override="Urgent.", policy=Policy(allow_override=False))
    tags = register_model(uri, "homes", override="Checked by phone.").tags
    assert tags["poisonguard.override"] == "Checked by phone."
    assert "4 rows held" in tags["poisonguard.override.despite"] and tags["poisonguard.override.by"]


@pytest.mark.parametrize("model", [Ridge(), cleaning(), make_pipeline(StandardScaler(), Ridge())])
def test_log_model_wants_a_fitted_guard(model):
    with pytest.raises(InputError, match="not a fitted PoisonGuard"):
        poisonguard.log_model(model)


def test_the_command_exits_0_1_or_2(store, tmp_path):
    good, bad = logged(cleaning()), logged(holding())
    (tmp_path / "strict.yaml").write_text("format: 1\nmax_removed: 0.01")
    (tmp_path / "bad.yaml").write_text("max_remove: 0.01")
    for arguments, code, text in [
        ([good], 0, "Passed"),
        ([bad, "--register", "homes", "--alias", "live"], 1, "poisonguard review"),
        ([good, "--policy", "strict.yaml"], 1, "more than max_removed allows (1%)"),
        ([good, "--policy", "bad.yaml"], 2, "Did you mean 'max_removed'?"),
        ([good, "--alias", "live"], 2, "--register"),
        ([good, "--override", "Why not."], 2, "--register"),
        (["nonsense"], 2, "not a model's URI"),
        (["models:/m-" + "0" * 32], 2, "There is no model"),
        (["models:/nobody@live"], 2, "There is no model"),
        ([f"runs:/{'0' * 32}/model"], 2, "There is no model"),
        ([good, "--register", "homes", "--alias", "live"], 0, "homes version 1, alias live"),
        (["models:/homes/1", "--alias", "next"], 0, "homes version 1, alias next"),
    ]:
        result = run("gate", *arguments)
        assert (result.exit_code, text in result.output) == (code, True), result.output
    assert set(store.get_model_version("homes", "1").aliases) == {"live", "next"}
    answer = json.loads(
        run("gate", bad, "--register", "homes", "--override", "Ok.", "--json").stdout
    )
    assert (answer["passed"], answer["overridden"], answer["version"]) == (False, True, "2")
