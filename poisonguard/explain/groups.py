"""How far the model leans on whole sources and periods, and which of them are unusual.

A group's pull is the sum of its rows' signed influence on a sample of predictions. It costs no
refit, so it can be set beside the pull of thousands of random groups. A bad group bends the
model and makes every other group pull against it, so the worst are set aside first and the rest
are judged again on a model that never saw them.
"""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse, stats

from poisonguard.containers import indexable, n_rows, take, to_pandas
from poisonguard.dataset import Dataset
from poisonguard.errors import InputError, unknown
from poisonguard.explain.features import some
from poisonguard.explain.periods import grouped
from poisonguard.fitting import refit, seeded
from poisonguard.predictions import distance, predictions
from poisonguard.progress import parallel

if TYPE_CHECKING:
    from poisonguard.influence import Influence

FALSE_ALARMS = 0.01  # The chance that any group of ordinary data is called unusual.
CELLS = 8_000_000  # Rows times probes held at once: 32 MB of single precision.
PROBES = (16, 400)  # A mean over 16 probes is within about 20%, and over 400 within 4%.
SHIFT_ROWS = 20_000  # A mean over this many rows is within about 1% of the mean over all.
RANDOM_GROUPS = 1024  # Of each size; enough for a steady 98th percentile.
SMALLEST_EXCESS = 1.5  # Less is of no practical interest, however sure.
ROUNDS = 4  # Of setting groups aside; each costs a fit.
NEAR_WORST = 0.7  # A bad group lends an honest one at most about half of its own excess.
TYPICAL_OF = 15  # The largest groups, whose median shows how much honest groups differ.


def groups(
    influence: "Influence",
    by: Any,
    on: Any = None,
    *,
    max_refits: int = 100,
    rounds: int = ROUNDS,
) -> pd.DataFrame:
    """One line for each group of `by`: periods in order of time, sources most unusual first.

    `influence` is the mean shift in the predictions on `on` when the whole group is removed. It
    is measured by a refit for up to `max_refits` groups, marked `refitted`, and estimated for the
    rest. `excess` is the group's pull over that of a random group of its size. Unusual groups are
    set aside for a fresh fit up to `rounds` times.
    """
    data = influence.data
    codes, labels = grouped(_column(data, by))
    sizes, rng = np.bincount(codes), np.random.default_rng(0)
    if len(sizes) < 2:
        raise InputError("Every row is in the same group, so there is none to compare it with.")
    sample = data.X if on is None else indexable(on)
    everyone = np.arange(n_rows(sample))
    probes = take(sample, some(everyone, int(np.clip(CELLS // len(data), *PROBES)), rng))
    changes = _changes(influence, probes)
    shifts = _pulls(changes, codes, len(sizes)) / (1 - (sizes - 1) / len(data))
    excess, unusual = _compare(influence, codes, probes, changes, rounds, rng)

    chosen = np.lexsort((-shifts, ~unusual))[:max_refits]
    refittable = [group for group in chosen if _can_fit(influence, codes != group)]
    if refittable:
        X = take(sample, some(everyone, SHIFT_ROWS, rng))
        measure = partial(_shift, influence.model, data, codes, X, influence.output, influence.norm)
        shifts[refittable] = parallel(
            measure, refittable, "Removing groups", influence.n_jobs, influence.verbose
        )
    columns = {"rows": sizes, "influence": shifts, "excess": excess, "unusual": unusual}
    frame = pd.DataFrame(columns | {"refitted": np.isin(range(len(sizes)), refittable)}, labels)
    if isinstance(labels, pd.PeriodIndex):
        return frame
    return frame.sort_values(["unusual", "excess"], ascending=False)


def _column(data: Dataset, by: Any) -> pd.Series:
    if isinstance(by, str):
        names = [] if data.is_sparse else data.features.columns
        if by not in names:
            raise unknown("column", by, names)
        return data.features[by]
    frame = to_pandas(pd.Series(by) if isinstance(by, list | pd.Index | pd.Categorical) else by)
    if frame.shape != (len(data), 1):
        raise InputError(
            f"by must be a column's name or one value for each of the {len(data):,} training "
            f"rows, but its shape is {frame.shape}."
        )
    return frame.iloc[:, 0].rename(None if frame.columns[0] in ("x0", "text") else frame.columns[0])


def _changes(influence: "Influence", probes: Any) -> np.ndarray:
    """(rows, probes): each row's signed influence on each probe."""
    return np.ascontiguousarray(influence.local(probes).T, dtype=np.float32)


def _pulls(changes: np.ndarray, codes: np.ndarray, n_groups: int) -> np.ndarray:
    entries = np.ones(len(codes), np.float32), codes, np.arange(len(codes) + 1)
    members = sparse.csc_array(entries, shape=(n_groups, len(codes)))
    return np.abs(members @ changes).mean(axis=1, dtype=float)


def _compare(
    influence: "Influence",
    codes: np.ndarray,
    probes: Any,
    changes: np.ndarray,
    rounds: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Each group's excess, and whether it is unusual."""
    sizes = np.bincount(codes)
    z = stats.norm.isf(FALSE_ALARMS / 2 / len(sizes))
    excess, limit, typical, reach = np.ones((4, len(sizes)))
    aside = np.zeros(len(sizes), dtype=bool)
    for attempt in range(ROUNDS + 1):
        rest = codes[~aside[codes]]
        changes -= changes.mean(axis=0, dtype=float).astype(np.float32)
        ordinary, typical[~aside], limit[~aside] = _random_groups(changes, sizes[~aside], z, rng)
        pulls = _pulls(changes, rest, len(sizes))[~aside]
        excess[~aside] = np.divide(pulls, ordinary, out=np.ones(len(pulls)), where=ordinary > 0)
        reach[~aside] = (sizes * (1 - sizes / len(rest)))[~aside]
        worst = _worst(np.where(aside, 0, excess / limit), sizes, len(rest) - len(codes) / 2)
        if attempt == ROUNDS or not worst.any():
            aside |= (excess > limit) & (2 * sizes <= len(codes))
            break
        aside |= worst
        if attempt < rounds and _can_fit(influence, ~aside[codes]):
            changes = _changes(_without(influence, aside[codes]), probes)
        else:
            changes = changes[~aside[rest]]
    # Honest sources and months differ a little too, and that grows with their size.
    largest = np.argsort(-sizes, kind="stable")[:TYPICAL_OF]
    beyond_chance = (excess**2 - typical**2)[largest] / np.maximum(reach[largest], 1)
    between = max(np.quantile(beyond_chance, 0.5, method="lower"), 0) / stats.chi2.median(1)
    return excess, aside & (excess**2 > limit**2 + z**2 * between * reach)


def _worst(over_limit: np.ndarray, sizes: np.ndarray, room: float) -> np.ndarray:
    """The groups to set aside next. Half the rows must stay, to say what is ordinary."""
    over_limit = np.where(sizes <= room, over_limit, 0)
    order = np.argsort(-over_limit, kind="stable")
    chosen = (over_limit[order] > max(1, NEAR_WORST * over_limit.max())) & (
        sizes[order].cumsum() <= room
    )
    return np.isin(np.arange(len(sizes)), order[chosen])


def _random_groups(
    changes: np.ndarray, sizes: np.ndarray, z: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean pull of random groups of each size; over that, their 80th percentile and limit.

    Groups of twice the size are sums of two smaller ones. The limit lies `z` normal deviations
    out, on a gamma tail (normal in the cube root) through the 80th and 98th percentiles.
    """
    levels, pool, n = [], changes, len(changes)
    for _ in range(int(np.log2(sizes.max())) + 2):
        pulls = np.abs(pool[:: max(1, len(pool) // 16_384)]).mean(axis=1, dtype=float)
        levels.append([pulls.mean(), *np.quantile(pulls, [0.8, 0.98])])
        order = rng.permutation(np.resize(np.arange(len(pool)), max(len(pool), 2 * RANDOM_GROUPS)))
        pool = pool[order[: len(order) // 2]] + pool[order[-(len(order) // 2) :]]
        pool -= pool.mean(axis=0)
    logs = np.log(np.maximum(levels, np.finfo(np.float32).tiny))
    mean, high, higher = (np.interp(np.log2(sizes), range(len(logs)), each) for each in logs.T)
    near, far = stats.norm.ppf([0.8, 0.98])
    high, higher = np.exp((high - mean) / 3), np.exp((higher - mean) / 3)
    limit = (high + (higher - high) * (z - near) / (far - near)) ** 3
    ordinary = np.exp(mean) * np.sqrt(1 - sizes / n) * (np.max(levels) > 0)
    return ordinary, high**3, np.maximum(limit, SMALLEST_EXCESS)


def _can_fit(influence: "Influence", keep: np.ndarray) -> bool:
    """Whether a model of the same kind exists without the other rows: no class may be lost."""
    y = influence.data.y
    if influence.output == "target" or y.ndim > 1:
        return bool(keep.sum() > 1)
    return len(pd.unique(y[keep])) == len(influence.model.classes_)


def _without(influence: "Influence", gone: np.ndarray) -> "Influence":
    rest = influence.data.take(~gone)
    model = refit(seeded(influence.model, 0), influence.data, ~gone)
    settings = {"norm": influence.norm, "n_jobs": influence.n_jobs, "verbose": influence.verbose}
    return type(influence)(model, rest.X, rest.y, rest.sample_weight, **settings)


def _shift(
    model: Any, data: Dataset, codes: np.ndarray, X: Any, output: Any, norm: Any, group: int
) -> float:
    after = refit(seeded(model, 0), data, codes != group)
    return float(distance(predictions(model, X) - predictions(after, X), output, norm).mean())
