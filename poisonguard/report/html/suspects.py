"""The sections of the page that list rows: the findings, and the table of suspects."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from poisonguard.data.containers import take, to_pandas, unique_names
from poisonguard.data.dataset import Dataset
from poisonguard.explain.description import NO_DESCRIPTION, describe
from poisonguard.explain.features import FeatureTable
from poisonguard.explain.prediction import cells
from poisonguard.explain.recheck import as_cells, doubts, with_index
from poisonguard.findings import Finding, count_rows
from poisonguard.report import summary
from poisonguard.report.html.blocks import Block, FindingBlock, Text, grid
from poisonguard.utils.formatting import amount, plain
from poisonguard.utils.statistics import some

if TYPE_CHECKING:
    from poisonguard.report.report import Report

# What one person reads through, and what keeps the page small at any number of rows.
MOST_CARDS = 10
SAMPLE_ROWS = 4
MOST_COLUMNS = 6
MOST_SUSPECTS = 500
MOST_DOUBTFUL = 50
# Fewer than `Influence.recheck` uses, since the page is made on every logged fit.
FOLDS, TREES = 3, 30

TITLES = {
    "far": "Far from the rest of the data",
    "outlier": "An outlier",
    "cluster": "A tight cluster that the rest contradicts",
    "trigger": "A pattern that forces one answer",
    "region": "A region of wrong answers",
    "scattered": "Scattered wrong answers",
    "reversal": "Wrong answers where the right one is obvious",
    "source": "A source or period that is off",
    "schema": "Failed the schema",
    "verdict": "Dropped by an earlier verdict",
    "influence": "High influence",
}


def findings(report: "Report", values: bool) -> Iterator[Block]:
    """One card for each set, and one for all the single rows of a kind."""
    bundles = _bundles(report)
    if not bundles:
        yield Text("No row or set was flagged or held.")
        return
    yield Text(
        "Flagged rows are left out of the cleaned data. Held rows look suspicious but could be "
        "honest, so they stay in until a person decides. A shift is how far removing the rows "
        "moves the predictions on average. Row numbers are positions, from 0.",
        "note",
    )
    for bundle in bundles[:MOST_CARDS]:
        yield _card(report, bundle, values)
    if rest := bundles[MOST_CARDS:]:
        count = count_rows(sum(len(finding.rows) for bundle in rest for finding in bundle))
        yield Text(f"{sum(map(len, rest)):,} more findings, of {count}, are not shown.", "note")


def suspects(report: "Report", values: bool) -> Iterator[Block]:
    """The rows of the findings, then the kept rows whose answers are most in doubt."""
    evidence, scores = report.evidence, report.influence
    held = report.held
    kept = ~held & ~report.flagged
    found = np.flatnonzero(~kept)
    rows = found[np.lexsort((-scores[found], ~held[found]))][:MOST_SUSPECTS]
    doubt = scores if evidence is None else np.full(report.n_rows, np.nan)
    if evidence is not None:
        fitted = evidence.fitted_rows
        doubt[fitted], predicted = doubts(evidence.influence, ~kept[fitted], FOLDS, TREES)
    others = np.flatnonzero(kept)[np.argsort(-doubt[kept], kind="stable")[:MOST_DOUBTFUL]]
    listed = f"the {count_rows(len(found))} of the findings, then " if len(found) else ""
    listed = listed if len(rows) == len(found) else f"{len(rows)} of {listed}"
    which = "with most influence" if evidence is None else "to re-check first"
    yield Text(f"This lists {listed}the {len(others)} kept rows {which}.")
    rows = np.concatenate([rows, others])
    status = np.full(report.n_rows, "kept", dtype=object)
    for finding in report.findings:
        status[finding.rows] = f"{finding.outcome}: {finding.kind}"
    table = pd.DataFrame({"row": rows, "status": status[rows], "influence": scores[rows]}, rows)
    if evidence is not None:
        table["doubt"] = doubt[rows]
        yield Text(_DOUBT[report.output == "target"], "note")
    if evidence is not None and values:
        at = pd.Index(fitted).get_indexer(rows)
        guesses = zip(at, as_cells(predicted[at]), strict=True)
        table["others predict"] = [guess if place >= 0 else "" for place, guess in guesses]
        table = _joined(table, evidence.data, rows, ())
    yield grid(table, scores=["influence", "doubt"], kind="search")
    yield from (Text(note, "note") for note in table.attrs.get("notes", []))


_DOUBT = (
    "Doubt runs from 0 to 1: how sure models that never saw the row are of another label. "
    "Honest data has doubtful rows too.",
    "Doubt is how far the row's target lies from what models that never saw the row predict, in "
    "multiples of a typical error. Honest data has doubtful rows too.",
)


def _bundles(report: "Report") -> list[list[Finding]]:
    bundles = defaultdict(list)
    for finding in summary.worst(report, len(report.findings)):
        single = len(finding.rows) == 1 and finding.kind != "schema"
        bundles[(finding.kind, finding.outcome) if single else finding].append(finding)
    return list(bundles.values())


def _card(report: "Report", bundle: list[Finding], values: bool) -> FindingBlock:
    first, rows = bundle[0], np.concatenate([finding.rows for finding in bundle])
    several = len(bundle) > 1
    subject = f"{len(rows):,} single rows" if several else summary.subject(first)
    title = f"{TITLES.get(first.kind, first.kind.capitalize())}: {subject}"
    shift = "" if first.shift is None else amount(first.shift, report.output)
    shift = shift and f"{'Largest shift' if several else 'Shift'}: {shift}"
    rule = ""
    if report.evidence is not None and values and len(rows) > 1 and first.shift is not None:
        rule = describe(report.evidence.data, rows)
    reason = plain(first if values and first.where not in rule else first.reason, 600)
    blocks: list[Block] = [Text(f"The worst is row {rows[0]}. {reason}" if several else reason)]
    blocks += [Text(rule, "note" if rule == NO_DESCRIPTION else "rule")] * bool(rule)
    # A set's most influential rows need not be typical of it, so its sample spans the range.
    every = 1 if several else max(1, len(rows) // SAMPLE_ROWS)
    shown = rows[np.argsort(-report.influence[rows], kind="stable")[::every][:SAMPLE_ROWS]]
    table = pd.DataFrame({"row": shown, "influence": report.influence[shown]}, shown)
    if report.evidence is not None and values:
        table = _joined(table, report.evidence.data, shown, first.columns)
    if first.shift is None:
        table = table.drop(columns="influence")
    blocks.append(grid(table, scores=["influence"]))
    notes = [f"Showing {len(shown)} of {len(rows):,} rows."] * (len(rows) > len(shown))
    if notes := notes + table.attrs.get("notes", []):
        blocks.append(Text(" ".join(notes), "note"))
    return FindingBlock(first.outcome, title, shift, blocks)


def _joined(
    table: pd.DataFrame, data: Dataset, rows: np.ndarray, named: tuple[str, ...]
) -> pd.DataFrame:
    """The table with the rows' own cells beside it, cut down to the columns that say most."""
    own = cells(data, rows)
    width = 1 if data.is_sparse else data.features.shape[1]
    notes = []
    if width > MOST_COLUMNS + 2:
        places = _telling(data, rows, named)[:MOST_COLUMNS]
        own = own.iloc[:, [*range(own.shape[1] - width), *(places - width)]]
        notes.append(f"Of {width:,} columns, the {MOST_COLUMNS} where these rows stand out most.")
    joined = pd.concat([table, with_index(own, data)], axis=1)
    joined.columns = unique_names(joined.columns)
    joined.attrs["notes"] = notes
    return joined


def _telling(data: Dataset, rows: np.ndarray, named: tuple[str, ...]) -> np.ndarray:
    """Column positions: those that a finding names, then by how far the rows stand out."""
    usual = some(np.arange(len(data)), 1000, np.random.default_rng(0))
    table = FeatureTable.of(to_pandas(take(data.X, np.concatenate([rows, usual]))))
    features = table.features(np.arange(len(table)))
    values = np.ma.masked_invalid(table.values(features, np.arange(len(table))))
    ours, theirs = values[: len(rows)], values[len(rows) :]
    spread = np.ma.maximum(theirs.std(axis=0), 0.1 * values.std(axis=0))
    apart = (np.abs(ours - theirs.mean(axis=0)).mean(axis=0) / spread).filled(0)
    by_column = pd.Series(apart).groupby([feature.column for feature in features]).max()
    columns = data.features.columns
    return np.lexsort((-by_column.reindex(columns, fill_value=0), ~columns.isin(named)))
