"""The section that shows each finding: its reason, some of its rows, and ordinary ones."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from poisonguard.data.containers import unique_names
from poisonguard.data.dataset import Dataset
from poisonguard.explain.comparison import SHOWN, Comparison, compare, excerpt
from poisonguard.explain.description import NO_DESCRIPTION, describe
from poisonguard.findings import Finding, count_rows
from poisonguard.report import summary
from poisonguard.report.html.blocks import CELL_WIDTH, Block, FindingBlock, Text, grid
from poisonguard.report.html.images import thumbnail
from poisonguard.report.removal import with_and_without
from poisonguard.utils.formatting import amount, plain, visible

if TYPE_CHECKING:
    from poisonguard.report.report import Report

MOST_CARDS = 10  # What one person reads through.
MOST_COLUMNS = 7  # Beside the answer; what fits the page's width.


def findings(report: "Report", values: bool) -> Iterator[Block]:
    """One card for each set, and one for all the single rows of a kind."""
    bundles = _bundles(report)
    if not bundles:
        return
    notes = {
        "flagged": "Flagged rows are left out of the cleaned data.",
        "held": "Held rows look suspicious but could be honest, so a person decides.",
    }
    outcomes = {finding.outcome for finding in report.findings}
    yield Text(
        " ".join(note for outcome, note in notes.items() if outcome in outcomes)
        + " A shift is how far removing the rows moves the predictions on average. Row numbers "
        "are positions, from 0.",
        "note",
    )
    shown = bundles[:MOST_CARDS]
    joined = [replace(each[0], rows=np.concatenate([f.rows for f in each])) for each in shown]
    data = report.evidence.data if values and report.evidence is not None else None
    comparisons = [] if data is None else compare(data, joined, ~report.flagged & ~report.held)
    for place, (bundle, whole) in enumerate(zip(shown, joined, strict=True)):
        blocks = list(_reasons(report, bundle, whole.rows, values))
        if data is None:
            more = ", …" * (len(whole.rows) > SHOWN)
            blocks.append(Text(f"Rows: {', '.join(map(str, whole.rows[:SHOWN]))}{more}", "note"))
        else:
            blocks += _rows(comparisons[place], data)
        yield _card(report, bundle, whole, blocks)
    if rest := [finding for bundle in bundles[MOST_CARDS:] for finding in bundle]:
        count = count_rows(sum(len(finding.rows) for finding in rest))
        yield Text(f"{len(rest):,} more findings, of {count}, are under Records.", "note")


def _bundles(report: "Report") -> list[list[Finding]]:
    bundles = defaultdict(list)
    for finding in summary.worst(report, len(report.findings)):
        single = len(finding.rows) == 1 and finding.kind != "schema"
        bundles[(finding.kind, finding.outcome) if single else finding].append(finding)
    return list(bundles.values())


def _card(
    report: "Report", bundle: list[Finding], whole: Finding, blocks: list[Block]
) -> FindingBlock:
    shift = "" if whole.shift is None else amount(whole.shift, report.output)
    if len(bundle) > 1:
        subject, label = f"{len(bundle):,} single rows", "Largest shift"
        choice = f"{whole.outcome} {whole.kind}"
    else:
        choice = str(report.findings.index(bundle[0]) + 1)
        subject, label = f"{summary.subject(whole)} (finding {choice})", "Shift"
    title, link = (
        f"{summary.title(whole)}: {subject}",
        f"Read {count_rows(len(whole.rows))} in full",
    )
    return FindingBlock(whole.outcome, title, shift and f"{label}: {shift}", blocks, link, choice)


def _reasons(
    report: "Report", bundle: list[Finding], rows: np.ndarray, values: bool
) -> Iterator[Block]:
    first, rule = bundle[0], NO_DESCRIPTION
    if report.evidence is not None and values and len(rows) > 1 and first.shift is not None:
        rule = describe(report.evidence.data, rows)
    reason = visible(str(first) if values and first.where not in rule else first.reason)
    effect = with_and_without(report, first) if values else ""
    yield Text(f"{f'The worst is row {rows[0]}. ' * (len(bundle) > 1)}{reason} {effect}".strip())
    if rule != NO_DESCRIPTION:
        yield Text(rule, "rule")


def _rows(comparison: Comparison, data: Dataset) -> Iterator[Block]:
    if comparison.words:
        words = ", ".join(f"“{plain(word)}”" for word in comparison.words)
        yield Text(f"Words common in these rows and rare elsewhere: {words}")
    table = pd.concat([comparison.suspects, comparison.ordinary])
    width = table.shape[1] - comparison.leading
    table = table.iloc[:, : comparison.leading + MOST_COLUMNS]
    for name in table.columns[[kind.kind == "O" for kind in table.dtypes]]:
        table[name] = [excerpt(cell, comparison.words, CELL_WIDTH) for cell in table[name]]
    images = [] if data.originals is None else list(map(thumbnail, data.originals[table.index]))
    table = table.set_axis(unique_names(["row", *table.columns])[1:], axis=1).reset_index()
    divider = len(comparison.suspects), "Ordinary rows most like them"
    yield replace(grid(table), images=images * any(images), divider=divider)
    if width > MOST_COLUMNS:
        yield Text(f"Of {width:,} columns, the {MOST_COLUMNS} that say most about them.", "note")
