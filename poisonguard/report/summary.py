"""The report as a few lines of text: the outcome, the next step, and the worst findings."""

from typing import TYPE_CHECKING

from poisonguard.findings import Finding, count_rows
from poisonguard.utils.formatting import amount, number, percent, plain

if TYPE_CHECKING:
    from poisonguard.report.report import Report

FINDINGS_SHOWN = 5


def headline(report: "Report") -> str:
    """The outcome in one sentence. It holds nothing from the data but counts."""
    flagged, held = int(report.flagged.sum()), int(report.held.sum())
    total = count_rows(report.n_rows)
    done = "flagged but still in the model" if report.trained_on_flagged else "flagged and removed"
    if flagged:
        found = f"{flagged:,} of {total} ({percent(flagged / report.n_rows)}) {done}"
        found += f", {held:,} held for review" if held else ""
    elif held:
        found = f"{held:,} of {total} held for review"
    else:
        found = f"nothing flagged in {total}"
    return f"{'Passed' if report.passed else 'Blocked'}: {found}."


def next_step(report: "Report") -> str:
    """What the reader should do now. It holds nothing from the data but counts."""
    if not report.passed:
        return " ".join(report.reasons)
    if report.flagged.any():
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


def subject(finding: Finding) -> str:
    """The position of a finding's one row, or the size of its set."""
    return f"row {finding.rows[0]}" if len(finding.rows) == 1 else count_rows(len(finding.rows))


def _line(finding: Finding) -> str:
    shift = "" if finding.shift is None else f", shift {number(finding.shift)}"
    return f"  - {finding.outcome.capitalize()} {subject(finding)}{shift}. {plain(finding, 400)}"
