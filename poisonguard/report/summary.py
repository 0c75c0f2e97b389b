"""The report as a few lines of text: the outcome, the next step, and the worst findings."""

from typing import TYPE_CHECKING

from poisonguard.findings import Finding, count_rows
from poisonguard.report.policy import Tally
from poisonguard.utils.formatting import amount, number, percent, plain

if TYPE_CHECKING:
    from poisonguard.report.report import Report

FINDINGS_SHOWN = 5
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
    "unsearched": "Too few rows to search",
    "new": "New rows that the approved ones contradict",
    "change": "A change in the answers of the whole batch",
    "unfamiliar": "A new kind of row whose answers do not fit",
    "carried": "Flagged for the approved model",
    "traced": "The cause of wrong predictions",
}


def headline(report: "Report") -> str:
    """The outcome in one sentence. It holds nothing from the data but counts."""
    counts = Tally.of(report)
    if not report.batch:
        return outcome(counts, report.passed)
    total = count_rows(counts.rows).replace(" ", " new ")
    if report.passed:
        return f"Accepted: nothing suspicious in {total}."
    return f"Rejected: {counts.flagged:,} of {total} flagged, {counts.held:,} held."


def outcome(counts: Tally, passed: bool, kept: int = 0) -> str:
    """Where an audit stands, once a person has `kept` so many of its held rows."""
    parts = {
        "flagged and removed": counts.flagged - counts.flagged_in_model,
        "flagged but still in the model": counts.flagged_in_model,
        "dropped but still in the model": counts.dropped_in_model,
        "held for review": counts.held,
        "kept after review": kept,
    }
    found: list[str] = []
    total = count_rows(counts.rows)
    for state, count in parts.items():
        share = f" ({percent(count / counts.rows)})" * state.startswith("flagged")
        if count:
            found.append(f"{count:,} {state}" if found else f"{count:,} of {total}{share} {state}")
    text = ", ".join(found) or f"nothing flagged in {total}"
    return f"{'Passed' if passed else 'Blocked'}: {text}."


def next_step(report: "Report") -> str:
    """What the reader should do now. It holds nothing from the data but counts."""
    if report.batch and report.passed:
        return "The rows can be added to the training data."
    if report.batch:
        return "Keep these rows out of the training data, and find out where they came from."
    return " ".join(report.reasons) or after_passing(Tally.of(report))


def after_passing(counts: Tally) -> str:
    if counts.flagged > counts.dropped:
        return "The cleaned model can be registered. Find out where the flagged rows came from."
    return "The model can be registered."


def cleaning(report: "Report") -> str:
    """How far the refit moved the predictions; empty if there was none."""
    if not report.shift:
        return ""
    return f"Cleaning moved the predictions by {amount(report.shift, report.output)} on average."


def text(report: "Report") -> str:
    """The outcome, the next step and the worst findings, safe to print on a terminal."""
    lines = [headline(report), f"Next: {next_step(report)}", cleaning(report)]
    shown = worst(report, FINDINGS_SHOWN)
    lines += [_line(finding) for finding in shown]
    if len(report.findings) > len(shown):
        lines.append(f"  ... and {len(report.findings) - len(shown):,} more.")
    return "\n".join(filter(None, lines))


def worst(report: "Report", most: int) -> list[Finding]:
    """The findings to show first: those that wait for a person, then the rest, worst first."""
    return sorted(report.findings, key=lambda finding: finding.outcome != "held")[:most]


def title(finding: Finding) -> str:
    """The kind of finding, in words."""
    return TITLES.get(finding.kind, finding.kind.capitalize())


def subject(finding: Finding) -> str:
    """The position of a finding's one row, or the size of its set."""
    return f"row {finding.rows[0]}" if len(finding.rows) == 1 else count_rows(len(finding.rows))


def _line(finding: Finding) -> str:
    shift = "" if finding.shift is None else f", shift {number(finding.shift)}"
    return f"  - {finding.outcome.capitalize()} {subject(finding)}{shift}. {plain(finding, 1000)}"
