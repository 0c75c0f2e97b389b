"""The drill's outcomes, against guards whose behaviour is known beforehand."""

import json

import numpy as np
import pandas as pd
import pandera.pandas as pa
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from typer.testing import CliRunner

from poisonguard import PoisonGuard, run_drill
from poisonguard.cli import app
from poisonguard.drill import ATTACKS
from poisonguard.errors import InputError

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(10, 1, (600, 4)), columns=list("abcd"))
y = (3 * X["a"] - 2 * X["b"] + X["c"] + rng.normal(0, 0.5, len(X))).rename("price")
SCHEMA = pa.DataFrameSchema(
    {name: pa.Column(checks=pa.Check.between(0, 50)) for name in [*X, "price"]}
)


def blind(model, **options):
    """A guard that flags nothing for its influence."""
    return PoisonGuard(model, threshold=np.inf, **options)


def test_a_guard_that_does_nothing_repairs_nothing():
    drill = run_drill(blind(Ridge()), X, y)
    assert list(drill.to_frame().index) == list(ATTACKS)
    assert drill.attacks("not applicable") == ["category_trigger", "direction_trigger"]
    assert drill.attacks("harmless") == ["range_trigger", "clean_label_trigger"]
    table = drill.to_frame().loc[drill.attacks("slipped")]
    assert table["damage_left"].eq(1).all()
    assert table["guarded_loss"].equals(table["unguarded_loss"])
    assert not table[["flagged", "held", "honest_flagged"]].any(axis=None)
    assert drill.cost.guarded_loss == drill.cost.unguarded_loss == pytest.approx(0.25, rel=0.3)
    assert str(drill).startswith("Of 14 attacks, 12 slipped through")


def test_a_schema_catches_typos_but_not_flips():
    drill = run_drill(blind(Ridge(), schema=SCHEMA), X, y, attacks=["typos", "random_flips"])
    typos, flips = drill.trials
    assert (typos.outcome, typos.flagged) == ("caught", typos.planted)
    assert typos.damage_left < 0.01
    assert (flips.outcome, flips.flagged) == ("slipped", 0)


@pytest.mark.parametrize("options", [{"refit": False}, {"max_removed": 0}])
def test_poison_that_stays_in_but_fails_the_audit_is_blocked(options):
    guard = PoisonGuard(Ridge(), threshold=0.03, **options)
    (trial,) = run_drill(guard, X, y, attacks="leverage_cluster").trials
    assert (trial.outcome, trial.passed, trial.damage_left) == ("blocked", False, 1)


def test_an_audit_that_fails_anyway_gets_no_credit():
    schema = pa.DataFrameSchema({"d": pa.Column(checks=pa.Check.lt(11))})
    drill = run_drill(blind(Ridge(), schema=schema, max_removed=0), X, y, attacks="typos")
    assert not drill.cost.passed
    assert drill.attacks("slipped") == ["typos"]


def test_an_attack_on_what_the_model_ignores_is_harmless():
    noise = np.random.default_rng(1).normal(size=len(X))
    (trial,) = run_drill(blind(Ridge()), X, noise, attacks="random_flips").trials
    assert (trial.outcome, trial.damage_left) == ("harmless", None)


def test_poison_already_there_does_not_hide_the_attacks():
    dirty = y.mask(y.index % 40 == 0, y * 1000)
    drill = run_drill(blind(Ridge(), schema=SCHEMA), X, dirty, attacks="chosen_flips")
    assert drill.cost.flagged == 15
    assert drill.trials[0].clean_loss < 0.5
    assert drill.trials[0].outcome == "slipped"


def test_a_plain_model_gets_the_default_guard():
    drill = run_drill(Ridge(), X, y, attacks=["masked_cluster", "biased_source"])
    assert drill.attacks("slipped") == drill.attacks("harmless") == []
    assert drill.cost.passed


def test_the_drill_shows_what_approved_rows_buy():
    labels, model = y > y.median(), LogisticRegression()
    drill = run_drill(model, X, labels, attacks="random_flips", approved=True, share=0.08)
    (trial,), (alone,) = (
        drill.trials,
        run_drill(model, X, labels, attacks="random_flips", share=0.08).trials,
    )
    assert (trial.first_fit_outcome, trial.first_fit_left) == (alone.outcome, alone.damage_left)
    assert trial.outcome == "caught" and trial.flagged > 0.7 * trial.planted
    assert drill.retraining.passed and not drill.retraining.flagged
    assert "first fit" in str(drill) and "Retraining on honest rows" in str(drill)


def test_a_guard_may_be_the_last_step_and_is_left_untouched():
    labels, weights = y > y.median(), np.arange(len(X)) % 3 + 1
    inside = make_pipeline(StandardScaler(), blind(LogisticRegression(), track=True))
    around = blind(make_pipeline(StandardScaler(), LogisticRegression()))
    attacks = ["duplicates", "bad_period"]
    results = [run_drill(each, X, labels, weights, attacks=attacks) for each in (inside, around)]
    assert results[0] == results[1]
    assert results[0] != run_drill(around, X, labels, attacks=attacks)
    assert inside[-1].track is True
    assert not hasattr(inside[-1], "estimator_")


def test_a_trial_depends_on_the_seed_alone():
    guard = blind(Ridge())
    both = run_drill(guard, X, y, attacks=["typos", "backdoor"], n_jobs=2)
    assert run_drill(guard, X, y, attacks="backdoor").trials == both.trials[1:]
    assert run_drill(guard, X, y, attacks="backdoor", random_state=1).trials != both.trials[1:]


def test_the_summary_says_what_was_sampled_skipped_and_made_up():
    drill = run_drill(blind(Ridge()), X[["a"]], y, attacks=["backdoor", "bad_period"], max_rows=200)
    assert (drill.cost.rows, drill.attacks("not applicable")) == (200, ["backdoor"])
    for words in ("sample of the 600 rows", "backdoor: Not applicable", "dates are made up"):
        assert words in str(drill)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"attacks": ["backdor"]}, "Did you mean 'backdoor'"),
        ({"attacks": []}, "attacks is empty"),
        ({"share": 0.5}, "share must be"),
        ({"max_rows": 50}, "100 rows or more"),
        ({"y": y[:-1]}, "inconsistent"),
        ({"y": np.ones(len(X))}, "same answer"),
        ({"estimator": StandardScaler()}, "neither a classifier"),
    ],
)
def test_bad_input_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        run_drill(**{"estimator": Ridge(), "X": X, "y": y} | change)


@pytest.fixture
def table(tmp_path):
    shops = np.array(list("ABCDEFGHIJ"))[np.arange(len(X)) % 10]
    X.assign(price=y, shop=shops).to_csv(tmp_path / "prices.csv", index=False)
    return ["drill", str(tmp_path / "prices.csv"), "--target", "price", "--provenance", "shop"]


def test_the_command_prints_json_and_uses_the_tables_sources(table):
    result = CliRunner().invoke(app, [*table, "--attack", "biased_source", "--json", "--strict"])
    assert result.exit_code == 0, result.output
    drill = json.loads(result.stdout)
    (trial,) = drill["trials"]
    assert (drill["cost"]["rows"], drill["slipped"], trial["note"]) == (600, [], "")
    assert trial["unguarded_loss"] > 2 * trial["clean_loss"]


def test_the_command_fails_on_a_slip_only_if_strict(table, monkeypatch):
    monkeypatch.setattr("poisonguard.cli.inputs.pipelines.build_model", lambda *_: blind(Ridge()))
    for flags, code in ([], 0), (["--strict"], 1):
        result = CliRunner().invoke(app, [*table, "--attack", "chosen_flips", *flags])
        assert result.exit_code == code
        assert "1 slipped through (chosen_flips)" in result.stdout


def test_the_command_refuses_an_unknown_attack(table):
    result = CliRunner().invoke(app, [*table, "--attack", "typo"])
    assert result.exit_code == 2
    assert "Did you mean 'typos'?" in result.stderr
