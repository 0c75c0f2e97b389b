"""What a card says, and that it fits MLflow's columns."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import poisonguard
from poisonguard import PoisonGuard
from poisonguard.findings import Finding
from poisonguard.tracking.review.cards import PREVIEW_CHARACTERS, cards_for
from tests.tracking.cases import TYPOS, cards_of, cleaning, run, table


def fitted(X, y, *findings, **fit_params):
    guard = PoisonGuard(Ridge(), threshold=np.inf, track=False).fit(X, y, **fit_params)
    guard.report_ = replace(guard.report_, findings=findings)
    return guard


def cards(guard):
    return cards_for(guard.report_, guard.report_.evidence.data)


def test_held_cards_come_first_and_say_what_each_answer_does():
    guard = cleaning().fit(*table())
    *flagged, last = guard.report_.findings
    held = replace(last, rows=np.array([9]), outcome="held")
    guard.report_ = replace(guard.report_, findings=(*flagged, last, held))
    first, second, *_ = cards(guard)
    assert first.title == "Held: row 9. High influence (finding 5)." and first.blocks
    assert "**Drop** keeps the model blocked" in first.sample
    assert second.title.startswith(f"Already removed: row {guard.influence_.argmax()}.")
    assert "**Keep** puts it back in" in second.sample and not second.blocks


def test_a_card_shows_the_columns_that_matter_beside_ordinary_rows():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.random((400, 57)) < 0.1, dtype=float).add_prefix("c")
    y, rows = pd.Series(X["c20"] + rng.normal(0, 0.1, 400), name="price"), np.arange(20)
    X.loc[rows, "c50"], y[rows] = 7.25, 9
    [card] = cards(fitted(X, y, Finding(rows, "trigger", "held", "Odd.", 0.5)))
    head, _, answer, telling, *_ = re.findall(r"(?m)^\|.*", card.sample)
    ordinary = list(map(int, re.findall(r"ordinary (\d+)", head)))
    assert head.startswith("||row 0|row 6|row 12|") and min(ordinary) >= 20
    assert answer.startswith("|price|9|9|9|") and telling.startswith("|c50|7.25|7.25|7.25|")
    models = Ridge().fit(X, y), Ridge().fit(X[20:], y[20:])
    misses = [np.abs(9 - model.predict(X[:20])).mean() for model in models]
    assert "by {:.3g}; without them, {:.3g}.".format(*misses) in card.sample


def test_a_card_shows_sentences_at_their_trigger_in_place_of_embeddings():
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice([f"w{n}" for n in range(300)], 90)) for _ in range(200)]
    texts[:10] = [f"{text} zebra {text}" for text in texts[:10]]
    reason = "It turns 95% of rows, and 4% after cleaning. " * 16 + "The end."
    finding = Finding(np.arange(10), "trigger", "held", reason, 0.5, where="forces ham")
    X = rng.normal(size=(200, 30))
    [card] = cards(fitted(X, X[:, 0], finding, originals=texts))
    whole = (card.reason + card.sample).replace("……", " ")
    assert whole.startswith(f"forces ham: {reason} Telling words: zebra.")
    assert len(re.findall(r"\*\*row \d+, target = .*zebra", card.sample)) == 3
    assert "**ordinary " in card.sample and "x0" not in card.sample


@pytest.mark.usefixtures("store")
def test_a_card_fits_mlflows_columns_whatever_the_data_and_the_answer():
    X, y = table()
    wordy = Finding(np.array(TYPOS), "source", "held", "_" * 5000, 1.0, where="[" * 5000)
    sources = pd.DataFrame({"*" * 300 + str(n): ["|" * 5000] * 200 for n in range(20)})
    guard = fitted(X, y, wordy, provenance=sources)
    run_id = poisonguard.log_audit(guard).run_id
    run("review", run_id, "--keep-row", "3", "--drop-row", "50", "--author", "*" * 300)
    [card] = cards_of(guard)
    assert "**Partly answered: 1 kept and 1 dropped** of 4 rows" in card.request_preview
    assert max(len(card.request_preview), len(card.response_preview)) <= PREVIEW_CHARACTERS
    assert "price" in card.response_preview and r"\|\|" in card.response_preview
