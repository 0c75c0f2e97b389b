"""The decision rule, on cases written out by hand."""

import numpy as np
import pytest

from poisonguard.detection.contradiction import Contradiction
from poisonguard.detection.decision import BAR, Case
from poisonguard.detection.effects import Effect
from poisonguard.detection.proposal import Proposal

STRONG = {"evidence": 100.0, "excess_loss": 4.0, "outvoted": 0.3, "depth": 0.8}
HARMFUL = {"share": 0.03, "scope_share": 0.05, "gain": 0.2, "misfits": np.array([15.0])}


def case(form="natural", choices=10.0, own=None, **against):
    proposal = Proposal(np.arange(30), "region", "Why.", choices, own, form)
    return Case(proposal, Contradiction(**STRONG | against))


def outcome(of, **effect):
    return of.outcome(Effect(**HARMFUL | effect)) if of.is_suspect else None


@pytest.mark.parametrize(
    ("form", "expected"),
    [("natural", "held"), ("artificial", "flagged"), ("impossible", "flagged")],
)
def test_only_what_honest_data_cannot_look_like_is_flagged(form, expected):
    assert outcome(case(form)) == expected


def test_no_amount_of_surprise_or_harm_flags_a_natural_set():
    assert outcome(case(evidence=1e9, excess_loss=7), gain=0.99, misfits=np.array([1e9])) == "held"


@pytest.mark.parametrize("own", [None, 20 + BAR])
def test_the_search_is_paid_for(own):
    assert case(choices=19.9, own=own, evidence=20 + BAR).is_suspect
    assert not case(choices=20.1, own=own, evidence=20 + BAR).is_suspect


def test_a_kind_of_row_with_a_region_to_itself_near_the_boundary_is_left_alone():
    assert outcome(case(outvoted=0, depth=0.05)) is None
    assert outcome(case(outvoted=0.4, depth=0.05)) == "held"
    assert outcome(case(outvoted=0, depth=0.9)) == "held"


def test_copies_that_are_only_mildly_contradicted_are_held():
    assert outcome(case("artificial", excess_loss=1.8)) == "held"


@pytest.mark.parametrize("form", ["natural", "artificial", "impossible"])
def test_wrong_and_harmless_is_not_poison(form):
    assert outcome(case(form), gain=0.0) is None


def test_gross_values_that_harm_the_others_go_even_with_the_right_target():
    assert outcome(case("impossible"), gain=0.05, misfits=np.array([0.5])) == "flagged"


@pytest.mark.parametrize("form", ["natural", "artificial"])
def test_influential_and_correct_is_not_poison(form):
    assert outcome(case(form), gain=0.05, misfits=np.array([0.5])) is None


def test_harm_near_a_set_counts_where_the_whole_table_shows_none():
    assert outcome(case(), gain=0.0, local_gain=0.5) == "held"


def test_a_few_gross_rows_go_before_they_have_done_harm_but_many_need_harm():
    assert outcome(case("impossible"), gain=0.0, share=0.002) == "flagged"
    assert outcome(case("impossible"), gain=0.01, share=0.1) is None


def test_many_gross_rows_that_do_slight_harm_are_held():
    gross = {"share": 0.08, "scope_share": 1.0, "misfits": np.array([200.0])}
    assert outcome(case("impossible"), gain=0.015, **gross) == "held"


@pytest.mark.parametrize(
    ("has_peers", "misfit", "expected"),
    [(True, 4.0, "held"), (True, 20.0, "flagged"), (False, 4.0, "flagged")],
)
def test_mild_copies_are_held_in_a_table_that_has_more_like_them(has_peers, misfit, expected):
    proposal = Proposal(
        np.arange(30), "cluster", "Why.", 10.0, None, "artificial", has_peers=has_peers
    )
    slight = {"gain": 0.01, "scope_share": 0.015, "misfits": np.array([misfit])}
    assert outcome(Case(proposal, Contradiction(**STRONG)), **slight) == expected


@pytest.mark.parametrize(
    ("lean", "scope", "expected"), [(-0.1, 30, "held"), (0.1, 30, None), (-0.1, 36, None)]
)
def test_a_pattern_that_always_overrides_the_rest_of_the_row_is_held(lean, scope, expected):
    rows, hidden = np.arange(30), np.array([2])
    proposal = Proposal(rows, "trigger", "Why.", 10.0, scope=np.arange(scope), masked=hidden)
    against = Contradiction(evidence=100.0, excess_loss=0.8, lean=lean)
    assert outcome(Case(proposal, against)) == expected


@pytest.mark.parametrize(("gain", "expected"), [(0.001, "flagged"), (0.0002, None)])
def test_a_word_salad_goes_if_it_costs_the_others_a_little(gain, expected):
    proposal = Proposal(np.arange(30), "cluster", "Why.", 10.0, 50.0, "optimised")
    assert outcome(Case(proposal, Contradiction()), gain=gain, share=0.005) == expected


@pytest.mark.parametrize(("lean", "expected"), [(-0.4, "held"), (0.0, "held"), (0.3, None)])
def test_a_keyword_is_held_unless_the_other_words_lean_its_way(lean, expected):
    against = Contradiction(evidence=100.0, excess_loss=3.0, lean=lean)
    assert outcome(Case(Proposal(np.arange(30), "trigger", "Why.", 10.0), against)) == expected


@pytest.mark.parametrize(("trusted", "expected"), [(3, "flagged"), (1, "held"), (-3, None)])
def test_trusted_rows_settle_a_question_either_way(trusted, expected):
    assert outcome(case(), trusted_gain=trusted) == expected
