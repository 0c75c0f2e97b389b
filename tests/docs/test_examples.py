import json
import re
import runpy
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    yield lambda name: runpy.run_path(str(EXAMPLES / f"{name}.py"))
    plt.close("all")


def test_one_outlier(run):
    names = run("one_outlier")
    assert np.flatnonzero(names["guard"].flagged_).tolist() == [17]
    assert names["before"].coef_[0] < 4
    assert names["guard"].estimator_.coef_[0] == pytest.approx(9, abs=0.5)
    assert Path("one_outlier.png").exists()


def test_two_hospitals(run, capsys):
    top = run("two_hospitals")["rules"].iloc[0]
    assert re.search(r"Collect more rows where age > [56]\d\.", capsys.readouterr().out)
    assert re.fullmatch(r"age > [67]\d", top.rule)
    assert top.share_of_influence > 10 * top.share_of_rows


def test_supplier_and_month(run):
    names = run("supplier_and_month")
    found = [table.index[table["unusual"]] for table in (names["suppliers"], names["months"])]
    assert [list(map(str, each)) for each in found] == [["F"], ["2024-03"]]


def test_spam_text(run, capsys):
    guard = run("spam_text")["guard"]
    printed = capsys.readouterr().out
    assert printed.partition("Pushed down most by:")[2].count("zephyr") >= 3
    assert (guard.flagged_ | guard.held_)[1000:].mean() > 0.9
    assert re.search('text contains "(kind|regards|zephyr)"', printed)
    assert not guard.flagged_[:1000].any()


def test_churn_lightgbm(run, store):
    pytest.importorskip("lightgbm")
    from mlflow.pyfunc import scoring_server

    names = run("churn_lightgbm")
    guard, served, X = names["guard"], names["served"], names["X_test"]
    assert guard.flagged_[:60].all() and guard.estimator_.best_iteration_ < 400
    assert names["version"].tags["poisonguard.holdout"] == "not audited"
    request = json.dumps({"dataframe_records": X.to_dict("records")})
    schema = served.metadata.get_input_schema()
    answer = scoring_server.invocations(request, "application/json", served, schema)
    predictions = json.loads(answer.response)["predictions"]
    assert predictions == names["model"].predict(X).tolist() != guard.predict(X).tolist()
    assert not served.predict(names["X"][:1]).any()


def test_pytorch_loop(run, store):
    pytest.importorskip("torch")
    import mlflow

    names = run("pytorch_loop")
    assert names["guard"].flagged_[:3].all()
    assert names["version"].tags["poisonguard.training"] == "declared, not verified"
    served = mlflow.pyfunc.load_model("models:/progression/1")
    errors = served.predict(names["X_clean"].astype(np.float32)).ravel() - names["y_clean"]
    assert errors.std() < 0.8 * names["y_clean"].std()
