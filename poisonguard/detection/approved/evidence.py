"""How strongly the rows say that some of them are new more often than chance allows.

If new rows are like approved ones, whether a row is new is a coin toss with known odds, whatever
its answer. Bets on those tosses then have an expected return of 1, so they multiply the stake by
1/a with a chance of at most a, at whichever row they stop (Ville's inequality). Evidence is the
log of that return.
"""

import numpy as np
from scipy.special import logsumexp

FALSE_ALARMS = 0.01  # The chance that an honest batch gets a finding.
BETS = np.log([2.5, 6, 25, 1000])  # On how many times the odds of being new are too high.


def bar(tests: float) -> float:
    """The evidence that each of this many tests needs, if they share `FALSE_ALARMS` equally."""
    return float(np.log(tests / FALSE_ALARMS))


def returns(is_new: np.ndarray, odds: np.ndarray, bet: np.ndarray) -> np.ndarray:
    """Each row's log return on a bet that its odds of being new are exp(`bet`) times `odds`."""
    return is_new * bet + np.log1p(odds) - np.log1p(odds * np.exp(bet))


def excess(is_new: np.ndarray, odds: np.ndarray) -> float:
    """The evidence that too many of the first rows are new, up to whichever row shows it best.

    >>> even = np.ones(40)
    >>> round(excess(np.arange(40) < 20, even), 1), round(excess(np.arange(40) % 2 == 1, even), 1)
    (12.9, 0.0)
    """
    running = returns(is_new, odds, BETS[:, None]).cumsum(axis=1)
    return float(logsumexp(running, axis=0, b=1 / len(BETS)).max(initial=0))


def leading(is_new: np.ndarray, odds: np.ndarray, times: float) -> int:
    """How many first rows it takes until new ones are no longer `times` as common as expected.

    Each approved row stands for `odds` honest new ones. With `times` at 2, a new row before the
    cut is more likely poison than not. A longer cut must be better by a standard error. Where drift
    makes new rows common, a run of them is often luck, so each such stretch must gain two.

    >>> leading(~np.isin(np.arange(14), [3, 10, 13]), np.full(14, 0.5), times=2)
    13
    >>> leading(np.ones(14, bool), np.repeat([0.1, 2], 7), times=2)
    7
    """
    gain = np.r_[0, np.where(is_new, 1, -times * odds).cumsum()]
    noise = np.r_[0, np.where(is_new, 0, odds + (times * odds) ** 2).cumsum()]
    luck = np.r_[0, (np.maximum(times * odds - 1, 0) * (1 + times * odds * ~is_new)).cumsum()]
    gain, cut = gain[: (gain - np.sqrt(noise)).argmax() + 1], 0
    for end in np.flatnonzero(gain >= np.maximum.accumulate(gain)):
        if gain[end] - gain[cut] > 2 * np.sqrt(luck[end] - luck[cut]):
            cut = int(end)
    return cut
