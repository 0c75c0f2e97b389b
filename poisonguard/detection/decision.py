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

from poisonguard.detection.context import FALSE_ALARMS
from poisonguard.detection.contradiction import Contradiction
from poisonguard.detection.effects import Effect
from poisonguard.detection.proposal import Proposal
from poisonguard.findings import Outcome

BAR = float(np.log(10 / FALSE_ALARMS))  # Each of about ten proposers gets a tenth of the rate.
# The next four lie between what honest and planted sets reached on the tuning tables.
DOUBTFUL, CLEAR = 1.5, 2.2  # Mean excess log loss: targets 4 and 9 times less likely than usual.
OUTVOTED, DEEP = 0.15, 0.25
HARM = 0.03  # The share of the other rows' loss that counts as harm.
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
        if against.evidence - proposal.choices <= BAR or doubt < DOUBTFUL:
            return False
        # An honest kind of row, such as one style of a written digit, lies where the target
        # changes anyway, and has its region to itself.
        is_region = proposal.form == "natural" and not len(proposal.masked)
        return not is_region or against.outvoted > OUTVOTED or against.depth > DEEP

    def outcome(self, effect: Effect) -> Outcome | None:
        """Steps 3 and 4, for a suspect."""
        proposal, form, against = self.proposal, self.proposal.form, self.against
        matters = max(effect.gain, effect.local_gain) > HARM
        if form == "impossible":
            matters |= effect.share <= SMALL and bool(np.median(effect.misfits) > MISFITS)
        elif proposal.evidence is not None or (form == "artificial" and against.depth > DEEP):
            # A set in a small part of the table does its harm in proportion.
            matters |= effect.gain > effect.scope_share / 20
        # Influential and correct is not poison. A stamp's own rows can be correct, though.
        correct = effect.misfits.mean() < FITS and effect.gain < 3 * HARM and not proposal.stamp
        needed = effect.trusted_gain < -TRUSTED or (form == "natural" and effect.local_gain < -HARM)
        if correct or needed:
            return None
        # A set that was made to slip past simple models is still plain to the user's own.
        refuted = effect.gain > HARM and effect.misfits.mean() > 2 * MISFITS
        contradicted = against.excess_loss > CLEAR or (refuted and against.excess_loss > DOUBTFUL)
        clear = form == "impossible" or (form == "artificial" and contradicted)
        if matters and (clear or effect.trusted_gain > TRUSTED):
            return "flagged"
        # Trees wall a planted set in: the others' loss hardly changes, but its corner is wrong.
        walled_in = against.excess_loss > 2 * CLEAR and form == "artificial"
        return "held" if matters or walled_in else None
