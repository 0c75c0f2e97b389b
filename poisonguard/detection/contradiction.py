"""How strongly reference models that never saw a set contradict it."""

from dataclasses import dataclass

import numpy as np

from poisonguard.detection.context import SAMPLE_ROWS, SearchContext
from poisonguard.detection.proposal import NOTHING, Proposal
from poisonguard.detection.reference.predictions import MOST_LOSS

SHARES = np.linspace(0, 1, 21)[1:, None]  # Of a scope's rows, that may have been given one target.
SWAYED = 0.25  # A row is outvoted once the set's target gets this chance there.


@dataclass(frozen=True)
class Contradiction:
    """The case against a set with one target.

    `evidence` is the log likelihood ratio of "a share of the scope was given this target" over
    the reference model. `excess_loss` is the set's mean log loss beyond an honest row's.
    `outvoted` counts the rows of other targets that the set sways, for each of its own. `depth`
    is the share of all rows of which the reference model is less sure than of these. `lean`
    is how much likelier it finds the set's target in these rows than in the others.
    """

    evidence: float = 0.0
    excess_loss: float = 0.0
    outvoted: float = 0.0
    depth: float = 0.0
    lean: float = 0.0


def contradiction(context: SearchContext, proposal: Proposal, least: float) -> Contradiction:
    """The stronger case, with and without the masked features. Under `least` excess loss, none.

    The whole scope is hidden, since honest neighbours that stayed would speak against any set.
    """
    contexts = [context, context.blind_to(proposal.masked)] if len(proposal.masked) else [context]
    cases = (_case(each, context, proposal, least * (each is context)) for each in contexts)
    return max(cases, key=lambda case: case.excess_loss)


def _case(
    context: SearchContext, seeing: SearchContext, proposal: Proposal, least: float
) -> Contradiction:
    hidden = proposal.covered
    scope = hidden[:: -(-len(hidden) // SAMPLE_ROWS)]
    own = np.isin(scope, proposal.rows)
    if not own.any():
        return Contradiction()
    like = seeing.linear if context is seeing else None
    linear = context.fit_reference(hidden, like=like).on(scope[own]).excess_loss.mean()
    if linear < least:  # This spares most proposals the forest.
        return Contradiction()
    reference = context.fit_reference(hidden, flexible=True)
    predicted, forced = reference.on(scope), context.target[proposal.rows].typical()
    chance = np.clip(forced.overlap() @ predicted.observed, np.exp(-MOST_LOSS), 1)
    ratios = 1 - SHARES + SHARES * context.target[scope].same(forced) / chance
    others = context.sample[~np.isin(context.sample, proposal.rows)]
    elsewhere = reference.on(others)
    dissenting = np.isin(context.sample, hidden) & ~context.target[context.sample].same(forced)[0]
    # Where the scope has no other target, the forest that saw the set need not be grown.
    sway = seeing.flexible_view.chance_of(forced)[0][dissenting] if dissenting.any() else NOTHING
    return Contradiction(
        float(np.log(np.maximum(ratios, 1e-12)).sum(axis=1).max() - np.log(len(SHARES))),
        float(linear + predicted.excess_loss[own].mean()) / 2,
        # One neighbour is taken off, since honest data has the odd one too.
        float(sway[sway > SWAYED].sum() - 1) / max(1, len(context.sample) - len(others)),
        float(np.mean(elsewhere.sureness < np.median(predicted.sureness[own]))),
        float(predicted.chance_of(forced)[0][own].mean() - elsewhere.chance_of(forced).mean()),
    )
