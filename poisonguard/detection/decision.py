"""The one judge of every proposal.

It asks whether models that never saw a set contradict it, and then whether really removing it
moves the user's model more than removing ordinary rows does. Influential and correct is not
poison, and neither is wrong and harmless.
"""

from dataclasses import dataclass

import numpy as np

from poisonguard.detection.context import SearchContext
from poisonguard.detection.effects import Effect
from poisonguard.detection.proposal import COSTLY, PLAIN, Proposal, Shape
from poisonguard.detection.reference.predictions import CrossFitted, Prediction
from poisonguard.findings import Outcome

# The limits lie between what honest and planted sets reached on the tuning tables.
HEARD_ROWS = 2_000  # A larger set is judged on this many of its rows.
NEAR_BAR = 0.6  # The part of the bar that earns a closer look, or a ruling from trusted rows.
MOVES = 1.5  # Times the shift that ordinary rows cause.
MISFIT = 1.1  # Times the others' loss, which the refitted model must have on the set.
SOME_OUTVOTED = 0.12  # Neighbours given the set's answer, per row of the set.
OUTVOTING = 0.8  # That figure times the surprise, for a set near where the answer changes anyway.
# Shares of the rows of which models are less sure than of the set.
INSIDE, HALFWAY, DEEP, DEEPEST = 0.25, 0.45, 0.6, 0.9
GAIN = 0.025  # The share of the other rows' loss that goes with a set that troubles them.
FLAT = 5.0  # A mean surprise, in nats, that leaves no doubt.
HELPS_TRUSTED, HURTS_TRUSTED = 1.2, -2.0  # Changes in the trusted rows' loss, in standard errors.


@dataclass(frozen=True)
class Hearing:
    """What models that never saw a set say of it."""

    surprise: float
    outvoted: float = 0.0
    depth: float = 0.0


def hear(context: SearchContext, proposal: Proposal) -> Hearing | None:
    """The models' case against a set, or None if they have none."""
    if proposal.shape == "extreme":
        return Hearing(np.inf)
    rows = _heard(proposal.rows)
    hidden = np.union1d(proposal.rows, proposal.context)
    bar = proposal.bar * (NEAR_BAR if len(context.trusted) else 1)
    linear = _surprise(
        context, context.fit_reference(hidden, like=context.linear), rows, proposal.disguise
    )
    if linear < NEAR_BAR * bar:
        return None
    model = context.fit_reference(hidden, flexible=True)
    surprise = _surprise(context, model, rows, proposal.disguise)
    if proposal.shape == "copies":
        surprise = max(surprise, (surprise + linear) / 2)
    if surprise < bar:
        return None
    others = ~np.isin(context.sample, proposal.rows)
    answer = context.answers[rows].typical()
    dissenting = (
        np.isin(context.sample, proposal.context) & ~context.flexible_view.answers.same(answer)[0]
    )
    forced = context.flexible_view.chance_of(answer)[0][dissenting]
    forced = forced[forced > 0.25]
    sureness = model.on(context.sample[others]).sureness
    depth = np.mean(sureness < np.median(model.on(rows).sureness))
    return Hearing(surprise, float(forced.sum() - 1) / max(1, int(np.sum(~others))), float(depth))


def still_contradicted(context: SearchContext, proposal: Proposal) -> bool:
    """Whether a flagged set still looks wrong once the other sets are removed."""
    if proposal.shape == "extreme":
        return True
    models = (
        (context.flexible, context.linear) if proposal.shape == "copies" else (context.flexible,)
    )
    rows = _heard(proposal.rows)
    surprise = max(_surprise(context, each, rows, proposal.disguise) for each in models)
    return surprise > NEAR_BAR * proposal.bar / 2


def contradicted(effect: Effect) -> np.ndarray:
    """The rows of an extreme set that the model fitted without it gets wrong.

    Failing any, all of them if they cost the other rows dearly, as by stretching a scaler.
    """
    usual = max(np.quantile(effect.others_loss, 0.9), 3 * effect.others_loss.mean())
    wrong = effect.own_loss > usual
    dear = effect.gain * effect.n_fitted > COSTLY / 2 * np.sqrt(len(wrong))
    return effect.rows[wrong if wrong.any() else wrong | dear]


def decide(
    proposal: Proposal, hearing: Hearing, effect: Effect, ordinary: Effect
) -> Outcome | None:
    """Flag the set, hold it, or let it be. `ordinary` is the effect of removing random rows."""
    # The pulls of unrelated rows add like a random walk.
    by_chance = ordinary.shift * np.sqrt(len(effect.rows) / len(ordinary.rows))
    moves = effect.shift > MOVES * by_chance or effect.own_shift > MOVES * ordinary.own_shift
    fits = effect.own_loss.mean() < MISFIT * effect.others_loss.mean() and proposal.disguise is None
    if not moves or effect.trusted_gain < HURTS_TRUSTED:
        return None
    if proposal.shape == "extreme":
        needed = min(GAIN, proposal.bar * np.sqrt(len(effect.rows)) / effect.n_fitted)
        return "flagged" if effect.gain > needed else None
    if fits:
        return None
    # Removing an honest pocket helps too, if no trusted row happens to lie in it.
    outvotes = proposal.shape == "mixed" and hearing.outvoted > 1.5 * SOME_OUTVOTED
    odd = proposal.shape in PLAIN or hearing.depth > INSIDE or outvotes
    if odd and effect.trusted_gain > HELPS_TRUSTED:
        return "flagged"
    if hearing.surprise < proposal.bar:
        return None
    if _is_clear(proposal.shape, hearing):
        return "flagged"
    if effect.gain < GAIN:
        return None
    if proposal.shape != "ambiguous" and hearing.depth > DEEPEST and hearing.surprise > FLAT:
        return "flagged"
    return "held" if proposal.shape == "ambiguous" or hearing.depth > DEEP else None


def is_suspect(proposal: Proposal, hearing: Hearing) -> bool:
    """Whether a set that cannot be removed on trial is bad enough to hold."""
    if proposal.shape == "extreme":
        return proposal.bar < 0
    telling = proposal.shape in PLAIN or _is_clear(proposal.shape, hearing)
    return telling and hearing.surprise >= proposal.bar


def _is_clear(shape: Shape, hearing: Hearing) -> bool:
    if shape == "mixed":
        inside = hearing.depth > INSIDE and hearing.outvoted > SOME_OUTVOTED
        return inside or hearing.outvoted * hearing.surprise > OUTVOTING
    return shape in ("clear", "copies") or (shape == "deep" and hearing.depth > HALFWAY)


def _heard(rows: np.ndarray) -> np.ndarray:
    return rows[:: -(-len(rows) // HEARD_ROWS)]


def _surprise(
    context: SearchContext, model: CrossFitted, rows: np.ndarray, disguise: np.ndarray | None
) -> float:
    """The mean surprise at the rows, or at the rows with ordinary values in those features."""
    heard = [model.on(rows)]
    if disguise is not None:
        points = context.points[rows]
        donors = context.points[context.rng().choice(context.sample, len(rows))]
        points.scaled[:, disguise] = donors.scaled[:, disguise]
        points.ranked[:, disguise] = donors.ranked[:, disguise]
        heard.append(Prediction(model.model.of(points), model.calibration, heard[0].answers))
    return max(float(each.surprise.mean()) for each in heard)
