"""A Drop on any rows, whether or not a finding names them."""

import os
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import mlflow
import numpy as np
import pandas as pd
from mlflow.entities import Experiment

from poisonguard.data.dataset import Dataset
from poisonguard.errors import InputError, unknown
from poisonguard.findings import count_rows
from poisonguard.report.policy import Policy
from poisonguard.tracking.gate.decision import current_user
from poisonguard.tracking.incident.standing import SERVING_STAGES, Move, RegisteredModel
from poisonguard.tracking.review.verdicts import add_verdicts, new_entry
from poisonguard.tracking.store.audit_format import Audit
from poisonguard.tracking.store.client import Store, UnreadableError, every, while_reachable
from poisonguard.tracking.store.keys import Layout, keys_of
from poisonguard.tracking.store.runs import DEFAULT_EXPERIMENT
from poisonguard.tracking.verdicts.matching import VerdictLog
from poisonguard.tracking.verdicts.questions import questions_on
from poisonguard.tracking.verdicts.recall import Recall, newest_audit
from poisonguard.tracking.verdicts.record import EVERY_COPY, STORED_KEYS, Entry, Record
from poisonguard.tracking.verdicts.rules import Rule, id_rule, meeting, parse_rule

RECENT_AUDITS = 5  # Those in which rows are looked up. Each may mean reading a whole table.


@dataclass(frozen=True, eq=False)
class Rejection:
    """What `reject` did.

    Attributes
    ----------
    rows : int
        How many of the rows are in the experiment's recent audits, at most in any one.
    versions : DataFrame
        The registered versions that were trained on them: `name`, `version`, the `aliases` that
        each had, and the number of those `rows`.
    moves : list of Move
        With `roll_back`, each alias's `name`, `alias`, `old` version and `new` one, or None.
    in_use : list of str
        The aliases and stages that are still on such a version.
    """

    rows: int
    versions: pd.DataFrame
    moves: list[Move]
    in_use: list[str]

    def __str__(self) -> str:
        lines = [f"Recorded a Drop. Recent audits hold {count_rows(self.rows)} that it covers."]
        return "\n".join(lines + self.recall_lines())

    def recall_lines(self) -> list[str]:
        """The recalled versions and what became of their aliases, in words."""
        lines = [
            f"Recalled: {name} version {version}{''.join(f' @{alias}' for alias in aliases)}, "
            f"trained on {count_rows(rows)}."
            for name, version, aliases, rows in self.versions.itertuples(index=False)
        ] or ["No registered version is known to be trained on them."]
        lines += map(str, self.moves)
        if self.in_use:
            step = (
                "Fit again" if self.moves else "Fit again, or `poisonguard status NAME --roll-back`"
            )
            lines.append(f"Still in use: {', '.join(self.in_use)}. {step}.")
        return lines

    @classmethod
    def of(
        cls, store: Store, recall: Recall, rows: int = 0, roll_back: bool = False
    ) -> "Rejection":
        """The result of a recall, after rolling its aliases back if that is asked for."""
        # A search does not give a version's aliases.
        versions = [store.client.get_model_version(v.name, v.version) for v, _ in recall.found]
        lines = [
            (version.name, str(version.version), list(version.aliases), count)
            for version, (_, count) in zip(versions, recall.found, strict=True)
        ]
        moves: list[Move] = []
        for name in dict.fromkeys(version.name for version in versions) if roll_back else ():
            own = [version for version in versions if version.name == name]
            moves += RegisteredModel(store, name, Policy()).roll_back(own)
        moved = {(move.name, move.alias) for move in moves if move.new is not None}
        in_use = [f"{v.name}@{a}" for v in versions for a in v.aliases if (v.name, a) not in moved]
        in_use += [
            f"{v.name}/{v.current_stage}" for v in versions if v.current_stage in SERVING_STAGES
        ]
        frame = pd.DataFrame(lines, columns=["name", "version", "aliases", "rows"])
        return cls(rows, frame, moves, in_use)


def reject(
    X: Any = None,
    y: Any = None,
    *,
    row_ids: Any = None,
    where: str | Mapping[str, Any] | None = None,
    reason: str,
    experiment: str | None = None,
    roll_back: bool = False,
) -> Rejection:
    """Record a Drop on any rows, and recall the registered versions that were trained on them.

    Every later fit in the experiment leaves the rows out. The gate blocks the versions, and each
    gets the tag `poisonguard.recalled`.

    Parameters
    ----------
    X, y : array-like, default=None
        The rows by content, with the answers that they had in training. All copies are covered.
    row_ids : array-like, default=None
        Alone, the rows by the `row_ids` of a fit or by a named index of X. With X and y, their ids.
    where : str or dict, default=None
        The rows by provenance or any other column: `"supplier == 'acme' and day >= '2024-03-01'"`,
        or `{"supplier": "acme", "day": slice("2024-03-01", None)}`. A list is any of its values.
        Like ids, it also covers rows that arrive later.
    reason : str
        Why, in words. It is recorded with the author and the time.
    experiment : str, default=None
        Its name or id. By default the active one.
    roll_back : bool, default=False
        Whether to move those versions' aliases to the newest version that still passes.

    Returns
    -------
    Rejection
        Its `versions` is a frame of the affected versions: `name`, `version`, `aliases`, `rows`.

    Warns
    -----
    UserWarning
        If no recent audit has such rows, a version could not be checked, or an alias has nowhere
        to go.

    Examples
    --------
    >>> import mlflow, poisonguard
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> _ = getfixture("store")  # An empty MLflow store.
    >>> X, y = load_diabetes(return_X_y=True)
    >>> with mlflow.start_run():
    ...     guard = poisonguard.PoisonGuard(Ridge(), threshold=100).fit(X, y)
    ...     model = poisonguard.log_model(guard, registered_model_name="diabetes")
    >>> reject(X[:5], y[:5], reason="Measured with a broken scale.").versions
           name version aliases  rows
    0  diabetes       1      []     5
    """
    if not isinstance(reason, str) or not reason.strip():
        raise InputError("A rejection needs a reason in words.")
    if not isinstance(roll_back, bool):
        raise InputError(f"roll_back must be True or False, got {roll_back!r}.")
    chosen = _chosen(X, y, row_ids, where)
    active = mlflow.active_run()
    named = experiment or (active and active.info.experiment_id) or None
    result, problems = while_reachable(lambda: _reject(chosen, reason, named, roll_back))
    for problem in problems:
        warnings.warn(problem, stacklevel=2)
    return result


def experiment_named(store: Store, name: str | None) -> Experiment:
    """By its name or id. By default the one that is set, or else the default one with an audit."""
    name = name or os.getenv("MLFLOW_EXPERIMENT_ID") or os.getenv("MLFLOW_EXPERIMENT_NAME")
    if name is None:
        defaults = map(store.client.get_experiment_by_name, (DEFAULT_EXPERIMENT, "Default"))
        audited = [each for each in defaults if each and recent_audits(store, each)]
        if len(audited) != 1:
            raise InputError("Name the experiment whose fits should leave these rows out.")
        return audited[0]
    found = store.client.get_experiment_by_name(str(name))
    if found is not None and found.lifecycle_stage == "active":
        return found
    known = list(every(store.client.search_experiments))
    if by_id := [each for each in known if each.experiment_id == str(name)]:
        return by_id[0]
    raise unknown("experiment", name, [each.name for each in known])


def recent_audits(store: Store, experiment: Experiment) -> list[Audit]:
    """The readable ones among those of the newest runs, newest first."""
    query, audits = "metrics.`poisonguard.rows` > 0", []
    for run in store.client.search_runs(
        [experiment.experiment_id], query, max_results=RECENT_AUDITS
    ):
        with suppress(UnreadableError):
            if (audit := newest_audit(store, run)) is not None:
                audit.check_whole()
                audits.append(audit)
    return audits


def _chosen(X: Any, y: Any, row_ids: Any, where: Any) -> Dataset | Rule:
    has_content = X is not None or y is not None
    if (where is not None) == (has_content or row_ids is not None):
        raise InputError("Pick the rows in one way: by X and y, by row_ids, or by where.")
    if has_content and (X is None or y is None):
        raise InputError("Pass X and y together: a row is known by its features and its answer.")
    if has_content:
        return Dataset.of(X, y, row_ids=row_ids)
    if where is None and not np.size(row_ids):
        raise InputError("row_ids is empty.")
    return id_rule(row_ids) if where is None else parse_rule(where)


def _reject(
    chosen: Dataset | Rule, reason: str, name: str | None, roll_back: bool
) -> tuple[Rejection, list[str]]:
    store = Store()
    experiment = experiment_named(store, name)
    audits, entry = recent_audits(store, experiment), new_entry(False, current_user(), reason)
    if isinstance(chosen, Dataset):
        parts, count = _by_content(chosen, audits, entry)
    else:
        entry = replace(entry, rule=chosen)
        parts, count = _by_rule(chosen, audits)
    keys = pd.concat([Record().keys, *(p.keys.assign(entry=entry.id)[STORED_KEYS] for p in parts)])
    verdict = Record([entry], keys.drop_duplicates(), Record.union(parts).layouts)
    recall = add_verdicts(store, experiment.experiment_id, verdict)
    result = Rejection.of(store, recall, count, roll_back)
    problems = recall.problems + [str(move) for move in result.moves if move.new is None]
    if not count and not recall.found:
        problems.append(
            f"The Drop is recorded, but no recent audit in the experiment {experiment.name!r} is "
            "known to have such rows. Check that they are given as the guard saw them."
        )
    return result, problems


def _by_content(data: Dataset, audits: list[Audit], entry: Entry) -> tuple[list[Record], int]:
    """The rows' keys in their own layout and in those of the audits, with their landmarks."""
    own = Layout.of(replace(data, row_ids=None))
    layouts = {each.id: each for each in (*(a.layout for a in audits), own, Layout.of(data))}
    for audit in audits[:1]:
        if own.columns and set(own.columns) < set(audit.layout.columns):
            lacking = sorted(set(audit.layout.columns) - set(own.columns))
            raise InputError(
                f"X lacks the column {lacking[0]!r}, without which other rows match too."
            )
    keyed = {id: keys for id, each in layouts.items() if (keys := keys_of(data, each)) is not None}
    keys = pd.concat(keys.assign(layout=id, copy=EVERY_COPY) for id, keys in keyed.items())
    given = Record([entry], keys.assign(entry=entry.id), {id: layouts[id] for id in keyed})
    parts, count = [given], 0
    for audit in audits:
        if len(rows := VerdictLog(given).on(audit)["row"].to_numpy()):
            parts.append(questions_on(audit, rows))
            count = max(count, len(rows))
    return parts, count


def _by_rule(rule: Rule, audits: list[Audit]) -> tuple[list[Record], int]:
    """The keys of the audited rows that meet the rule, for fits that come without provenance."""
    parts, counts, errors = [], [], []
    for audit in map(replace, audits):  # Copies, so that only one table is in memory at a time.
        if (data := audit.dataset()) is None:
            continue
        try:
            rows = meeting(data, rule)
        except InputError as error:
            errors.append(error)
            continue
        parts.append(questions_on(audit, rows))
        counts.append(len(rows))
    if errors and not counts:
        raise errors[0]
    return parts, max(counts, default=0)
