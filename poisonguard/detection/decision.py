"""The one rule that turns every proposal into a flag, a hold, or nothing.

1. Could chance give it? Its evidence, less the log of the number of sets that were searched, must
   pass `BAR`. A likelihood ratio exceeds k with a chance of at most 1/k (Markov), so where the
   reference models hold, all the proposers together raise a false alarm in under `FALSE_ALARMS`
   of audits.
2. Is it just a kind of row that the reference models do not know? Those are left alone.
3. Does it matter? The user's model is refitted without it.
4. Flag it if honest data could not look like this, or trusted rows confirm it. Hold it otherwise.
"""

from dataclasses import dataclass

import numpy as np

from poisonguard.detection.context import FALSE_ALARMS, FEWEST
from poisonguard.detection.contradiction import Contradiction
from poisonguard.detection.effects import Effect
from poisonguard.detection.proposal import Proposal
from poisonguard.findings import Outcome

BAR = float(np.log(10 / FALSE_ALARMS))  # Each of about ten proposers gets a tenth of the rate.
# The next four lie between what honest and planted sets reached on the tuning tables.
DOUBTFUL, CLEAR = 1.5, 2.2  # Mean excess log loss: targets 4 and 9 times less likely than usual.
OUTVOTED, DEEP = 0.15, 0.25
ALWAYS = 0.95  # The share of a pattern's rows that give one target, if it overrides all else.
LEANS = 0.1  # Two standard errors of the mean chance of a target in 40 random texts.
HARM = 0.03  # The share of the other rows' loss that counts as harm.
AIMED = 0.1  # What each row of an optimised set costs the others, in an average row's losses.
SMALL = 0.01  # Removing up to this share of the rows cannot cost a model much of its data.
FITS, MISFITS = 1.25, 10.0  # Times the others' mean loss: the model has rows right, or badly wrong.
TRUSTED = 2.0  # A change in the trusted rows' loss, in standard errors, that settles a question.


@dataclass(frozen=True)
class Case:
    """A proposal with what the reference models say of it, if they were asked."""

    proposal: Proposal
    against: Contradiction

    @property
    def is_suspect(self) -> bool:
        """Steps 1 and 2."""
        proposal, against = self.proposal, self.against
        if proposal.evidence is not None:
            return proposal.evidence - proposal.choices > BAR
        # Rows that it outvotes are contradicted along with it.
        doubt = against.excess_loss * (1 + max(0, against.outvoted))
        # In a noisy table no target is that unlikely, but an honest rule's rows lean its way.
        always = len(proposal.masked) and len(proposal.rows) > ALWAYS * len(proposal.scope)
        overrides = always and against.lean < 0
        if against.evidence - proposal.choices <= BAR or not (doubt >= DOUBTFUL or overrides):
            return False
        if proposal.is_keyword:  # The other words of an honest keyword's texts lean its way too.
            return against.lean < LEANS
        # An honest kind of row, such as one style of a written digit, lies where the target
        # changes anyway, and has its region to itself.
        is_region = proposal.form == "natural" and not len(proposal.masked)
        return not is_region or against.outvoted > OUTVOTED or against.depth > DEEP

    def outcome(self, effect: Effect) -> Outcome | None:
        """Steps 3 and 4, for a suspect."""
        if self._is_cleared(effect):
            return None
        if not self._matters(effect):
            return "held" if self._may_matter(effect) else None
        # Where jobs or recordings repeat, one more group of copies must be grave to be flagged.
        grave = effect.gain > HARM or effect.misfits.mean() > MISFITS
        sure = self._is_clear(effect) and (grave or not self.proposal.has_peers)
        sure = sure or effect.trusted_gain > TRUSTED
        return "flagged" if sure else "held"

    def _is_cleared(self, effect: Effect) -> bool:
        """Whether trusted rows or its own neighbours need the set, or it is simply right."""
        form = self.proposal.form
        if effect.trusted_gain < -TRUSTED or (form == "natural" and effect.local_gain < -HARM):
            return True
        # Gross values and stamps do their harm even on rows with the right target.
        right = effect.misfits.mean() < FITS and effect.gain < 3 * HARM
        return bool(right and form != "impossible" and not self.proposal.stamp)

    def _matters(self, effect: Effect) -> bool:
        if max(effect.gain, effect.local_gain) > HARM:
            return True
        if self.proposal.form == "optimised":  # It may be aimed at rows that training lacks.
            return effect.gain > AIMED * effect.share
        if self.proposal.form == "impossible":
            return effect.share <= SMALL and bool(np.median(effect.misfits) > MISFITS)
        # A plain case in a small part of the table does its harm in proportion.
        plain = self._is_clear(effect) and self.against.depth > DEEP
        return (
            plain or self.proposal.evidence is not None
        ) and effect.gain > effect.scope_share / 20

    def _may_matter(self, effect: Effect) -> bool:
        """Whether the set is so odd that the others' loss, on fitted rows, may mislead."""
        if self.proposal.form == "impossible":
            many = len(self.proposal.rows) >= FEWEST
            return many and effect.gain > HARM / 3 and bool(np.median(effect.misfits) > MISFITS)
        # Trees wall a planted set in: the others' loss hardly changes, but its corner is wrong.
        return self.proposal.form == "artificial" and self.against.excess_loss > 2 * CLEAR

    def _is_clear(self, effect: Effect) -> bool:
        """Whether honest data could not look like this."""
        if self.proposal.form != "artificial":
            return self.proposal.form != "natural"
        # A set that was made to slip past simple models is still plain to the user's own.
        refuted = effect.gain > HARM and effect.misfits.mean() > 2 * MISFITS
        return self.against.excess_loss > (DOUBTFUL if refuted else CLEAR)
