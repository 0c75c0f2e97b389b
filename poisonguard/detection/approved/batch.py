"""From the user's approved and new rows to findings on the new ones."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from poisonguard.data.containers import take
from poisonguard.data.dataset import Dataset
from poisonguard.data.periods import grouped
from poisonguard.detection.approved import shapes
from poisonguard.detection.approved.comparison import Cause, Comparison, Suspects, compare
from poisonguard.detection.approved.expectation import Expectation
from poisonguard.detection.approved.families import Families
from poisonguard.detection.features import embed
from poisonguard.findings import Finding, Outcome, count_rows
from poisonguard.utils.formatting import plain
from poisonguard.utils.statistics import some

FEWEST_APPROVED = 30  # Fewer rows say nothing about which answers to expect.
# Approved rows compared, at least and for each new row. Beyond that, nearly all of the chance in
# a count lies with the new rows.
COMPARED_ROWS, PER_NEW_ROW = 20_000, 3
SCALE_ROWS = 5_000
MOST_OUTPUTS = 8  # Columns of a wider y are tested at even steps.

_TOO_MANY = (
    "{rows} with answers that the {standard} rows contradict, where chance would give {usual}."
)
WORDING: dict[Cause, tuple[str, Outcome, str]] = {
    "poison": ("new", "flagged", _TOO_MANY),
    "unclear": ("new", "held", _TOO_MANY + " Many may be honest, so a person should decide."),
    "gross": (
        "new",
        "flagged",
        "{rows} with a value many times beyond any in the {standard} rows.",
    ),
    "stamp": (
        "new",
        "flagged",
        "{rows} with one answer, and the same values in several columns, as hardly any "
        "{standard} row has.",
    ),
    "unfamiliar": (
        "unfamiliar",
        "held",
        "{rows} unlike the {standard} rows, with answers that those do not lead one to expect. "
        "A new kind of row can be honest, so a person should decide.",
    ),
    "restless": (
        "unfamiliar",
        "held",
        "{rows} with answers that the {standard} rows do not lead one to expect. Those too vary "
        "from one stretch of rows to the next, so a person should decide.",
    ),
    "change": (
        "change",
        "held",
        "Across {rows}, the answers differ from what the {standard} rows lead one to expect. "
        "Keep them if the world has changed, and drop them if the data is broken.",
    ),
}


def sampled(approved: np.ndarray, n_new: int, rng: np.random.Generator) -> np.ndarray:
    """As many of these approved rows, at random, as add to a test of `n_new` new ones."""
    return some(approved, max(COMPARED_ROWS, PER_NEW_ROW * n_new), rng)


def judge_batch(
    model: Any,
    data: Dataset,
    new: np.ndarray,
    approved: np.ndarray,
    seed: int = 0,
    standard: str = "approved",
) -> list[Finding]:
    """The findings on the rows at the positions `new`, tested against those at `approved`.

    The fitted `model` only says how rows become features. `standard` is what the reasons call
    the approved rows. No finding has its shift yet.
    """
    rng = np.random.default_rng(seed)
    order = rng.permutation(np.r_[new, sampled(approved, len(new), rng)])
    is_new, X = np.isin(order, new), take(data.X, order)
    # A few new rows must count too, or a value that only they have would be lost.
    sample = np.union1d(np.arange(min(len(order), SCALE_ROWS)), np.flatnonzero(is_new)[:100])
    points = embed(model, X, sample)[1]
    features = shapes.without_clocks(points, is_new)
    families = Families.of(features.ranked, is_new, rng)
    dated, tested = features is not points, order[families.tested]
    if not families.tested.all():
        points, features = points[families.tested], features[families.tested]
        is_new = is_new[families.tested]
    provenance = {} if data.provenance is None else data.provenance
    sources = {str(name): grouped(column)[0][tested] for name, column in provenance.items()}
    y = data.y.reshape(len(data), -1)[tested]
    outputs = y.T[:: -(-y.shape[1] // MOST_OUTPUTS)]
    old, open, findings = np.flatnonzero(~is_new), np.ones(len(order), dtype=bool), []
    for answers in (column for column in outputs if (column != column[0]).any()):
        expected = Expectation.of(points, answers, is_classifier(model), old, rng)
        rows = Comparison(
            points=features,
            expected=expected,
            is_new=is_new,
            odds=np.ones(len(y)),
            open=open[families.tested],
            outputs=len(outputs),
            restless=expected.wanders(old[np.argsort(tested[old])]),
            dated=dated,
        )
        for found in _suspects(rows, sources, rng):
            members = families.whole(found.rows)
            if len(members := members[open[members]]):
                open[members] = False
                placed = replace(found, rows=np.sort(order[members]))
                findings.append(_finding(placed, data, standard))
    return findings


def _suspects(
    rows: Comparison, sources: dict[str, np.ndarray], rng: np.random.Generator
) -> list[Suspects]:
    """Each test sees only the rows that the earlier ones left."""

    def contradicting(rows: Comparison) -> list[Suspects]:
        return [shapes.settled(rows, each) for each in compare(rows, sources, rng)]

    found: list[Suspects] = []
    for test in (shapes.gross, shapes.stamps, contradicting, shapes.far_out):
        for each in list(test(rows)):
            found.append(each)
            rows = rows.without(each.rows)
    for cause in ("change", "restless", "unfamiliar"):  # All of them ask: has the world moved on?
        if any(each.cause == cause for each in found):
            asked = [each for each in found if WORDING[each.cause][0] != "new"]
            one = Suspects(np.concatenate([each.rows for each in asked]), cause)
            return [*(each for each in found if WORDING[each.cause][0] == "new"), one]
    return found


def _finding(found: Suspects, data: Dataset, standard: str) -> Finding:
    kind, outcome, reason = WORDING[found.cause]
    count, usual = len(found.rows), round(found.expected)
    reason = reason.format(
        rows=count_rows(count).replace(" ", " new " if standard == "approved" else " "),
        standard=standard,
        usual=f"about {usual:,}" if usual else "none",
    )
    if found.source is None or data.provenance is None:
        return Finding(found.rows, kind, outcome, reason)
    groups, labels = grouped(data.provenance[found.source])
    where = f"{plain(found.source)} = {plain(labels[groups[found.rows[0]]])}"
    reason += f" They have the same {plain(found.source)}, and the others' rows are not like this."
    return Finding(found.rows, kind, outcome, reason, columns=(found.source,), where=where)
