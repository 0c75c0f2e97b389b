"""Trace, reject and recall on logged models."""

import json
import shutil
import uuid

import mlflow
import numpy as np
import pandas as pd
import pytest
from mlflow.exceptions import MlflowException
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from poisonguard import PoisonGuard, register_model
from poisonguard.data.dataset import Dataset
from poisonguard.errors import InputError
from poisonguard.tracking.gate.decision import check_model
from poisonguard.tracking.incident.reject import reject
from poisonguard.tracking.verdicts.rules import meeting, parse_rule
from tests.forensics.test_trace import loans, sure_defaults
from tests.tracking.cases import (
    cards_of,
    cleaning,
    click,
    folder_of,
    holding,
    logged,
    positions,
    run,
    table,
)

RECALLED = "poisonguard.recalled"


def lax(estimator=None, **settings):
    """A guard that lets any poison through."""
    return PoisonGuard(estimator or LogisticRegression(), threshold=1e9, **settings)


def backdoored():
    """Loans, of which the last 40 are planted, and three that the backdoor turns."""
    X, y, _ = loans(1000)
    planted, _ = sure_defaults(40, seed=7)
    X = pd.concat([X, planted.assign(fee=12.5)], ignore_index=True)
    X_wrong, y_right = sure_defaults()
    y = pd.Series([*y, *["repaid"] * 40], name="outcome")
    return X, y, X_wrong.assign(fee=12.5, outcome=y_right)


def origin(rows=200):
    days = pd.date_range("2024-01-01 09:00", periods=rows).astype(str)
    return pd.DataFrame(
        {"supplier": np.resize(["acme", "bolt", "a and b", "dyne"], rows), "day": days}
    )


def answer(*arguments, code):
    result = run(*arguments, "--json")
    assert result.exit_code == code, result.output
    return json.loads(result.stdout)


def standings(name, code, *options):
    return [each["standing"] for each in answer("status", name, *options, code=code)["versions"]]


@pytest.mark.heavy
def test_poison_goes_live_is_traced_and_rejected_and_the_retrained_model_registers(
    server, real_page
):
    name, (X, y, wrong) = f"loans-{uuid.uuid4().hex[:8]}", backdoored()
    register_model(logged(lax(), X[:1000], y[:1000]), name, alias="live")
    register_model(logged(lax(), X, y), name, alias="live")
    live = f"models:/{name}@live"
    assert (mlflow.pyfunc.load_model(live).predict(wrong[X.columns]) == "repaid").all()

    wrong.to_csv("wrong.csv", index=False)
    traced = answer("trace", live, "wrong.csv", code=1)
    [finding] = traced["findings"]
    assert finding["rows"] == list(range(1000, 1040)) and finding["after"] == ["default"] * 3
    assert standings(name, 0) == ["passed", "passed"]
    [card] = server.search_traces(
        run_id=traced["run_id"], locations=[mlflow.get_run(traced["run_id"]).info.experiment_id]
    )
    assert "fee" in card.info.request_preview

    X.assign(outcome=y).iloc[finding["rows"]].to_csv("bad.csv", index=False)
    result = answer("reject", "bad.csv", "--reason", "A backdoor.", "--roll-back", code=0)
    assert result["versions"] == [{"name": name, "version": "2", "aliases": ["live"], "rows": 40}]
    assert (mlflow.pyfunc.load_model(live).predict(wrong[X.columns]) == "default").all()
    assert standings(name, 0) == ["recalled", "passed"]
    assert "A backdoor." in server.get_model_version(name, "2").tags[RECALLED]
    with pytest.raises(MlflowException, match="40 rows with a Drop verdict"):
        server.set_registered_model_alias(name, "live", "2")

    server.delete_run(traced["run_id"])
    guard = lax()
    assert int(register_model(logged(guard, X, y), name, alias="live").version) == 3
    assert positions(guard.flagged_) == finding["rows"]
    assert (mlflow.pyfunc.load_model(live).predict(wrong[X.columns]) == "default").all()


@pytest.mark.parametrize("shape", ["array", "last step"])
def test_the_command_traces_any_shape_of_fit_and_its_findings_can_be_answered(shape, store):
    X, y, wrong = backdoored()
    X.loc[5, "income"] = 1e3
    model = lax() if shape == "array" else make_pipeline(StandardScaler(), lax())
    if shape == "array":
        X = X.to_numpy()
        with pytest.warns(UserWarning, match="no recent audit"):
            reject(X[5:6], y[5:6], reason="A typo.")
    else:
        X.loc[5, "income"] = 0
    uri = logged(model, X, y)
    register_model(uri, "loans", alias="live")
    wrong.to_csv("wrong.csv", index=False)
    result = run("trace", uri, "wrong.csv")
    assert (
        result.exit_code == 1 and "repaid, without them default. Right is default." in result.stdout
    )
    run_id = result.stdout.split("poisonguard review ")[1].split()[0]
    said = run("review", run_id, "--drop", "held").stdout
    assert "Recalled: loans version 1 @live, trained on 40 rows" in said
    assert answer("review", run_id, code=0)["findings"][0]["positions"] == list(range(1000, 1040))


def test_the_command_says_when_nothing_is_to_blame_or_it_cannot_look(store):
    X, y, wrong = backdoored()
    wrong.assign(fee=0.1, outcome="repaid").to_csv("wrong.csv", index=False)
    result = run("trace", logged(lax(), X[:1000], y[:1000]), "wrong.csv")
    assert (result.exit_code, "No small set" in result.stdout) == (0, True)
    assert len(mlflow.search_runs()) == 1
    result = run("trace", logged(lax(log_rows=False), X, y), "wrong.csv")
    assert (result.exit_code, "log_rows=False" in result.output) == (2, True)


def test_rows_are_rejected_by_content_with_all_their_copies(store):
    X, y = table(typos=[])
    X, y = pd.concat([X, X[:1]]), pd.concat([y, y[:1]])
    register_model(logged(cleaning(log_rows=False), X[20:100], y[20:100]), "homes")
    register_model(logged(cleaning(log_rows=False), X, y), "homes", alias="live")
    result = reject(X[:2].iloc[:, ::-1].assign(note="bad"), y[:2], reason="Forged.")
    assert result.versions.to_numpy().tolist() == [["homes", "2", ["live"], 3]]
    assert result.in_use == ["homes@live"] and standings("homes", 1) == ["recalled", "passed"]
    assert standings("homes", 0, "--roll-back") == ["recalled", "passed"]
    assert store.get_model_version_by_alias("homes", "live").version in (1, "1")
    logged(guard := cleaning(), X, y)
    assert positions(guard.flagged_) == [0, 1, 200]


def test_a_fit_on_a_few_columns_does_not_widen_a_rejection(store):
    X, y = table(typos=[])
    X, y = X.assign(rooms=X["rooms"].round()), y.round()
    register_model(logged(lax(Ridge()), X[["rooms"]], y), "sketch")
    logged(lax(Ridge()), X, y)
    assert reject(X[:1], y[:1], reason="Forged.").versions["name"].tolist() == ["sketch"]
    logged(guard := lax(Ridge()), X, y)
    assert positions(guard.flagged_) == [0]


def test_a_rule_covers_rows_that_come_later_and_fits_without_provenance(store):
    X, y = table(typos=[])
    register_model(
        logged(cleaning(), X[:100], y[:100], provenance=origin(100)), "homes", alias="live"
    )
    with pytest.warns(UserWarning, match="homes@live stays on version 1: no version passes"):
        result = reject(
            where="supplier == acme and day >= 2024-03-01", reason="Hacked.", roll_back=True
        )
    assert result.versions["rows"].tolist() == [10] and result.moves[0].new is None
    logged(guard := cleaning(), X, y, provenance=origin())
    assert positions(guard.flagged_) == list(range(60, 200, 4))
    with pytest.warns(UserWarning, match="could not be matched"):
        logged(guard := cleaning(), X, y)
    assert positions(guard.flagged_) == list(range(60, 100, 4))

    assert "dropped 10 rows and any with supplier == acme" in run("verdicts").stdout
    history = answer("verdicts", "--withdraw", 1, "--reason", "Not so.", code=0)["verdicts"]
    assert [(each["withdraws"], each["reason"]) for each in history] == [
        (None, "Hacked."),
        (1, "Not so."),
    ]
    assert RECALLED not in store.get_model_version("homes", "1").tags
    logged(guard := cleaning(), X, y, provenance=origin())
    assert not guard.flagged_.any() and run("verdicts", "--withdraw", 1).exit_code == 2


@pytest.mark.parametrize("by_index", [False, True])
def test_rows_are_rejected_by_id(by_index, store):
    (X, y), ids = table(typos=[]), np.arange(200) + 10**17
    X, given = (X.set_axis(pd.Index(ids, name="home")), {}) if by_index else (X, {"row_ids": ids})
    register_model(logged(cleaning(), X, y, **given), "homes")
    result = answer("reject", "--id", ids[7], "--id", ids[9], "--reason", "Forged.", code=0)
    assert result["rows"] == result["versions"][0]["rows"] == 2
    logged(guard := cleaning(), X + 0.01, y, **given)
    assert positions(guard.flagged_) == [7, 9]


def test_any_drop_tags_the_versions_and_a_keep_takes_the_tag_off(store):
    guard = holding()
    uri = logged(guard)
    blind = logged(cleaning(threshold=1e9))
    mlflow.register_model(blind, "homes")  # With no tag that names its audit.
    register_model(logged(cleaning()), "homes")
    click(cards_of(guard)[0], keep=False, author="ana")
    check_model(uri)
    tags = [store.get_model_version("homes", number).tags for number in "12"]
    assert "1 row with a Drop verdict, last by ana" in tags[0][RECALLED] and RECALLED not in tags[1]
    run("review", uri, "--keep", "1")
    assert RECALLED not in store.get_model_version("homes", "1").tags
    recalled = answer("review", blind, "--drop-row", "10-12", code=0)["versions"]
    assert [(each["version"], each["rows"]) for each in recalled] == [("1", 3), ("2", 3)]


def test_a_version_that_cannot_be_checked_is_named_and_gets_no_alias(store):
    X, y = table(typos=[])
    register_model(logged(cleaning(log_rows=False), X.drop(columns="age"), y), "homes")
    register_model(logged(lost := cleaning(), X[100:], y[100:]), "homes")
    register_model(logged(cleaning(), X, y), "homes", alias="live")
    shutil.rmtree(folder_of(lost))
    with pytest.warns(UserWarning) as warned:
        reject(where="age > 0.9", reason="Forged.", roll_back=True)
    first, second, alias = (str(each.message) for each in warned)
    assert "version 1 could not be checked" in first and "version 2 could not be checked" in second
    assert "no version passes" in alias
    assert "could not be compared with 1" in str(check_model("models:/homes/1"))
    assert standings("homes", 1) == ["recalled", "blocked", "passed"]


def test_an_override_satisfies_the_status_until_a_later_drop(store):
    register_model(logged(holding()), "homes", alias="live", override="No time to review.")
    assert standings("homes", 0) == ["overridden"]
    X, y = table()
    reject(X[:1], y[:1], reason="Forged.")
    assert standings("homes", 1) == ["recalled"]
    assert run("status", "hones").exit_code == 2


def test_a_bad_rejection_records_nothing(store):
    X, y = table()
    logged(cleaning(), X, y, provenance=origin())
    for arguments, message in [
        ({}, "in one way"),
        ({"X": X, "y": y, "where": "day > 1"}, "in one way"),
        ({"X": X}, "X and y together"),
        ({"X": X[["age"]], "y": y}, "lacks the column 'rooms'"),
        ({"row_ids": []}, "empty"),
        ({"row_ids": [3]}, "have no ids"),
        ({"where": "suplier == acme"}, "Did you mean 'supplier'"),
        ({"where": "supplier == acme or supplier == bolt"}, "not a condition"),
        ({"where": "supplier == acme or bolt"}, "not a condition"),
        ({"where": "__import__('os')"}, "not a condition"),
        ({"where": {}}, "not a condition"),
        ({"where": "supplier > acme"}, "cannot be compared"),
        ({"where": "day >= 1/3/2024"}, "cannot be compared"),
        ({"where": "day > 2024-01-01", "reason": " "}, "needs a reason"),
        ({"where": "day > 2024-01-01", "experiment": "nowhere"}, "no experiment 'nowhere'"),
    ]:
        with pytest.raises(InputError, match=message):
            reject(**{"reason": "Forged."} | arguments)
    assert answer("verdicts", code=0) == {"verdicts": []}


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        ("supplier = acme", [0, 4]),
        ("`supplier` == 'a and b' & day <= 2024-01-03", [2]),
        ("supplier in ['acme', \"dyne\"] and day > '2024-01-01'", [3, 4]),
        ("day == 2024-01-02", [1]),
        ("day >= 2024-01-05T09:30", [5]),
        ("supplier != bolt and x0 < 2.5", [0, 2]),
        ({"supplier": ["bolt"], "day": slice(pd.Timestamp("2024-01-03"), None)}, [5]),
        ({"x0": 3, "target": 1}, [3]),
    ],
)
def test_a_rule_picks_the_rows_that_it_reads_as(where, rows):
    data = Dataset.of(np.arange(6.0)[:, None], np.arange(6) % 2, provenance=origin(6))
    assert meeting(data, parse_rule(where)).tolist() == rows
