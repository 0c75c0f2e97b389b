"""A set of rows as a rule in the user's own columns."""

from collections.abc import Iterator

import numpy as np

from poisonguard.data.dataset import Dataset
from poisonguard.explain.conditions import Condition, cut, meeting, sentence
from poisonguard.explain.features import Feature, FeatureTable
from poisonguard.findings import count_rows
from poisonguard.utils.statistics import some

NO_DESCRIPTION = "No simple rule picks out these rows."
OUTLIERS = 0.05  # The share of a set that each condition may leave out.
WORTHWHILE = 0.8  # A further condition must drop a fifth of the other rows that still match.
FALSE_ALARMS = 0.01  # The chance that a condition is offered for rows picked at random.
MOST_CONDITIONS = 4  # A trigger in three columns, and its answer.
MOST_FEATURES = 40  # Tried in full; ten for each condition.
SAMPLE = 5000  # Rows on which a condition is chosen; it is then counted on all of them.


def describe(data: Dataset, rows: np.ndarray) -> str:
    """The rows at these positions as a rule, with how well it picks them out."""
    path, inside, others = _search(data, rows)
    if not path:
        return NO_DESCRIPTION
    matched = f"{inside:,} of these {count_rows(len(rows))}"
    if inside == len(rows):
        matched = {1: "this row", 2: "both rows"}.get(len(rows), f"all {count_rows(len(rows))}")
    rest_text = {0: "no others", 1: "1 other"}.get(others, f"{others:,} others")
    return f"{sentence(path)} (true of {matched} and {rest_text})"


def rule_for(data: Dataset, rows: np.ndarray) -> list[Condition]:
    """The conditions that pick out the rows at these positions; none if no simple rule does."""
    return _search(data, rows)[0]


def _search(data: Dataset, rows: np.ndarray) -> tuple[list[Condition], int, int]:
    """The conditions, and how many of these rows and of the others meet them all."""
    labels = data.targets if data.y.dtype.kind == "f" else data.targets.astype(str)
    table, rng = FeatureTable.of(data.features, labels, data.provenance), np.random.default_rng(0)
    inside, others = rows, np.delete(np.arange(len(data)), rows)
    few, many = table.readable(1000), table.readable(SAMPLE)
    features = table.features(some(rows, few, rng))
    tried = 2 * len(features)  # Each from above and from below.
    if len(features) > MOST_FEATURES and len(others):
        features = _narrowest(table, features, some(rows, few, rng), some(others, few, rng))
    path: list[Condition] = []
    while features and len(path) < MOST_CONDITIONS and len(others) > OUTLIERS * len(inside):
        members, rest = (table.values(features, some(each, many, rng)) for each in (inside, others))
        options = [
            o for each in zip(features, members.T, rest.T, strict=True) for o in _fits(*each)
        ]
        left, best = min(options, key=lambda option: option[0], default=(1.0, None))
        if best is None or left > WORTHWHILE:
            break
        matching = others[meeting(table, best, others)]
        # Among many columns, some condition fits a few rows by chance.
        if tried * left ** len(members) > FALSE_ALARMS and (path or len(matching)):
            break
        path.append(best)
        inside, others = inside[meeting(table, best, inside)], matching
    return path if len(others) <= len(inside) else [], len(inside), len(others)


def _narrowest(
    table: FeatureTable, features: list[Feature], inside: np.ndarray, others: np.ndarray
) -> list[Feature]:
    """The features on which the fewest other rows fall within the members' range."""
    members, rest = table.values(features, inside), table.values(features, others)
    spare = int(OUTLIERS * len(members))
    low, high = np.sort(members, axis=0)[[spare, -1 - spare]]
    within = np.mean(~((rest < low) | (rest > high)), axis=0)
    return [features[at] for at in np.argsort(within, kind="stable")[:MOST_FEATURES]]


def _fits(
    feature: Feature, members: np.ndarray, others: np.ndarray
) -> Iterator[tuple[float, Condition]]:
    """Conditions that nearly all members meet, each with the share of others that it leaves."""
    known = np.sort(members[~np.isnan(members)])
    if len(known) < (1 - OUTLIERS) * len(members):
        return
    # Between conditions that do equally well, the one on which the members stand out most wins.
    with np.errstate(all="ignore"):
        finite = others[np.isfinite(others)]
        apart = np.abs(np.median(known) - finite.mean()) / finite.std() if len(finite) else 0
    slack = 1 + 1 / (1 + np.nan_to_num(apart))
    for spare in {0, int(OUTLIERS * len(known))}:
        low, high = known[spare], known[-1 - spare]
        below, above = others[others < low], others[others > high]
        lower = cut(feature, below.max(), low) if len(below) else -np.inf
        upper = cut(feature, high, above.min()) if len(above) else np.inf
        options = [Condition(feature, low=lower), Condition(feature, high=upper)]
        if low == high and not feature.is_flag:
            options.insert(0, Condition(feature, low, high))
        for option in options:
            if np.isfinite(option.low) or np.isfinite(option.high):
                # Leaving out a member costs as much as letting in five times its share of others.
                missed = 1 - option.holds(members).mean()
                yield (option.holds(others).mean() + slack / len(others)) * (1 + 5 * missed), option
