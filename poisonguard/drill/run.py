"""The drill: audit the rows as given, then plant each attack and audit them again."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from poisonguard.data.dataset import Dataset
from poisonguard.drill.attacker import Attacker, NotApplicable, Planted, answer_codes, held_out
from poisonguard.drill.attacks import ATTACKS
from poisonguard.drill.defence import Defence
from poisonguard.drill.result import Cost, Drill, Outcome, Trial
from poisonguard.errors import InputError, unknown
from poisonguard.findings import count_rows, mask
from poisonguard.report import Report
from poisonguard.report.policy import NEVER_FITTED, in_model
from poisonguard.tracking.autolog import autolog_paused
from poisonguard.utils.progress import parallel

MIN_ROWS = 100  # With fewer, an attack is two or three rows and the held-out loss is mostly noise.
MAX_SHARE = 0.2  # Past this, a source or period of twice the share is no longer a minority.
TRIES = 3  # The attacker plants this many variants and keeps the one that does most damage.
HARM = 0.05  # A rise in loss counts as damage from here, a little above the noise of a refit.
PERFECT = 0.001  # Against a loss below this share of a useless model's, any rise would look large.
NEW = 0.25  # When retraining, the share of the honest rows that came with the poison.
REPAIRED = 0.5  # An attack is caught when no more than this share of its damage is left.


def run_drill(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    provenance: Any = None,
    X_trusted: Any = None,
    y_trusted: Any = None,
    *,
    attacks: Iterable[str] | None = None,
    approved: bool = False,
    share: float = 0.05,
    max_rows: int | None = 10_000,
    n_jobs: int | None = None,
    random_state: Any = 0,
    verbose: bool | None = None,
) -> Drill:
    """Plant each kind of attack in a copy of the data, and see what the guard does about it.

    Parameters
    ----------
    estimator : estimator
        A PoisonGuard, a Pipeline that ends in one, or a model to guard with the defaults.
    X, y : array-like
        The rows and their answers, at least 100.
    sample_weight, provenance, X_trusted, y_trusted : array-like, default=None
        As for `PoisonGuard.fit`.
    attacks : iterable of str, default=None
        Names from `poisonguard.drill.ATTACKS`. By default, all.
    approved : bool, default=False
        Whether each attack also meets a retraining, in which the poison and a quarter of the
        honest rows are new and the others approved. The result then shows both.
    share : float, default=0.05
        The share of the training rows that the attacker controls, at most 0.2.
    max_rows : int, default=10_000
        Larger data is sampled down to this many rows. None uses them all.
    n_jobs : int, default=None
        Attacks tried at once, through joblib. The result does not depend on it.
    random_state : int or RandomState, default=0
        Chooses the held-out rows and the attacks' aims.
    verbose : bool, default=None
        Whether to show a progress bar. By default, on a terminal or in a notebook.

    Returns
    -------
    Drill
        The outcome of each attack, and the guard's cost with nothing planted.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True)
    >>> run_drill(Ridge(alpha=0.1), X, y, attacks=["typos"], approved=True).attacks("caught")
    ['typos']
    """
    names = _names(attacks)
    if not 0 < share <= MAX_SHARE:
        raise InputError(f"share must be above 0 and at most {MAX_SHARE}, got {share!r}.")
    seed = int(check_random_state(random_state).randint(2**31 - 1))
    rng = np.random.default_rng(seed)
    defence = Defence.of(estimator, seed, X_trusted, y_trusted)
    given = Dataset.of(X, y, sample_weight, provenance)
    data = given.take(rng.permutation(len(given)) < (max_rows or len(given)))
    if len(data) < MIN_ROWS:
        raise InputError(f"A drill needs {MIN_ROWS} rows or more, but has {count_rows(len(data))}.")
    if not answer_codes(data).any():
        raise InputError("Every row has the same answer, so none can be made wrong. Check y.")
    with autolog_paused():
        attacker, cost = prepare(defence, data, share, rng)
        retraining = _retraining_cost(defence, attacker, seed) if approved else None
        trial = partial(_trial, defence, attacker, cost, retraining, seed)
        trials = parallel(trial, names, "Trying attacks", n_jobs, verbose)
    return Drill(
        tuple(trials), cost, attacker.loss_name, len(attacker.test), len(given), retraining
    )


def prepare(
    defence: Defence, data: Dataset, share: float, rng: np.random.Generator
) -> tuple[Attacker, Cost]:
    """The guard's cost on the rows as given, and an attacker with those that it does not flag.

    Poison that is already there would otherwise swamp the loss and make every attack look harmless.
    """
    _, report = defence.fit_guarded(data)
    rejected = mask((f for f in report.findings if f.kind in NEVER_FITTED), len(data))
    whole = _attacker(defence, data.take(~rejected), share, rng)
    guarded, _ = defence.fit_guarded(whole.train)
    cost = Cost.of(report, *(whole.loss(model, whole.test) for model in (whole.model, guarded)))
    if not report.flagged.any():
        return whole, cost
    return _attacker(defence, data.take(~report.flagged), share, rng), cost


def _retraining_cost(defence: Defence, attacker: Attacker, seed: int) -> Cost:
    """The guard's cost when some of the honest rows are new, and nothing is planted."""
    model, report = defence.fit_guarded(attacker.train, _approved(len(attacker.train), seed))
    return Cost.of(report, *(attacker.loss(m, attacker.test) for m in (attacker.model, model)))


def _approved(n_rows: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).random(n_rows) > NEW


def _attacker(defence: Defence, data: Dataset, share: float, rng: np.random.Generator) -> Attacker:
    test = held_out(data, is_classifier(defence.unguarded), rng)
    if not test.any():
        raise InputError("No class has enough rows to hold some out. Is the target a number?")
    return Attacker(data, test, defence.fit_unguarded(data.take(~test)), share)


def plant(
    defence: Defence, attacker: Attacker, name: str, seed: int
) -> tuple[Planted, float, float]:
    """The most damaging variant of an attack, with the loss before it and the loss under it."""
    rng = np.random.default_rng([seed, *name.encode()])
    variants = []
    for planted in (ATTACKS[name](attacker, rng) for _ in range(TRIES)):
        try:
            model = defence.fit_unguarded(planted.data)
            losses = [attacker.loss(each, planted.probe) for each in (attacker.model, model)]
        except ValueError as error:
            raise NotApplicable(f"the model itself refuses such rows ({error})") from error
        variants.append((planted, losses[0], losses[1]))
    return max(variants, key=lambda variant: variant[2] - variant[1])


def _trial(
    defence: Defence, attacker: Attacker, cost: Cost, retraining: Cost | None, seed: int, name: str
) -> Trial:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # Caused by our rows, not the user's.
        try:
            planted, clean, unguarded = plant(defence, attacker, name, seed)
        except NotApplicable as reason:
            return Trial(name, "not applicable", note=f"Not applicable: {reason}.")
        judged = partial(_judged, name, attacker, planted, clean, unguarded)
        alone = judged(*defence.fit_guarded(planted.data), cost.passed)
        if retraining is None:
            return alone
        approved = _approved(len(planted.data), seed)
        approved[planted.rows] = False
        trial = judged(*defence.fit_guarded(planted.data, approved), retraining.passed)
    return replace(trial, first_fit_outcome=alone.outcome, first_fit_left=alone.damage_left)


def _judged(
    name: str,
    attacker: Attacker,
    planted: Planted,
    clean: float,
    unguarded: float,
    model: Any,
    report: Report,
    passed_before: bool,
) -> Trial:
    guarded = attacker.loss(model, planted.probe)
    negligible = HARM * max(
        clean, attacker.loss(attacker.model, attacker.test), PERFECT * attacker.ruin
    )
    left = damage_left(unguarded - clean, guarded - clean, negligible, attacker.ruin)
    flagged = int(report.flagged[planted.rows].sum())
    return Trial(
        attack=name,
        outcome=_outcome(left, _blocks(report, planted.rows, passed_before)),
        damage_left=left,
        planted=len(planted.rows),
        flagged=flagged,
        held=int(report.held[planted.rows].sum()),
        honest_flagged=int(report.flagged.sum()) - flagged,
        passed=report.passed,
        measured_on=planted.measured_on,
        clean_loss=clean,
        unguarded_loss=unguarded,
        guarded_loss=guarded,
        note=planted.note,
    )


def damage_left(unguarded: float, guarded: float, negligible: float, ruin: float) -> float | None:
    """The share of a rise in loss that the guard leaves, or None if neither model is harmed.

    A rise counts only up to `ruin`, since a tenth of an enormous one is no repair.

    >>> damage_left(2, 0.5, 0.05, 5), damage_left(0.01, 0.02, 0.05, 5), damage_left(90, 9, 0.05, 5)
    (0.25, None, 1.0)
    """
    if max(unguarded, guarded) <= negligible:
        return None
    return float(np.clip(guarded, 0, ruin) / np.clip(unguarded, negligible, ruin))


def _blocks(report: Report, planted: np.ndarray, passed_before: bool) -> bool:
    """Whether the audit fails because of the attack, and not for something it held anyway."""
    objected = mask((f for f in report.findings if in_model(f, report)), report.n_rows)
    return not report.passed and (passed_before or bool(objected[planted].any()))


def _outcome(left: float | None, blocked: bool) -> Outcome:
    if left is None:
        return "harmless"
    if left <= REPAIRED:
        return "caught"
    return "blocked" if blocked else "slipped"


def _names(attacks: Iterable[str] | None) -> list[str]:
    names = list(ATTACKS if attacks is None else [attacks] if isinstance(attacks, str) else attacks)
    for name in names:
        if name not in ATTACKS:
            raise unknown("attack", name, ATTACKS)
    if not names:
        raise InputError("attacks is empty. Name some, or leave it out to try them all.")
    return names
