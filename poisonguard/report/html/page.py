"""The report as one self-contained HTML page."""

import threading
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from html import escape
from typing import TYPE_CHECKING

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from poisonguard.report import summary
from poisonguard.report.html import findings, records, sections
from poisonguard.report.html.blocks import Block, Text
from poisonguard.tracking.autolog import autolog_paused

if TYPE_CHECKING:
    from poisonguard.report.report import Report

Section = Callable[["Report", bool], Iterator[Block]]

MODEL_SECTIONS: dict[str, Section] = {
    "What cleaning changed": sections.cleaning,
    "Influence of each row": sections.distribution,
    "Sources and time": sections.provenance,
    "Where the model will be used": sections.deployment,
    "Which rows have influence": sections.rules,
    "A second look": sections.doubtful,
}
# What a user's estimator or an odd column raises when a section refits or reads it.
FAILURES = (ValueError, TypeError, LookupError, ArithmeticError, RuntimeError, MemoryError)
RENDERING = threading.Lock()  # Warning filters and matplotlib's settings are shared by threads.


def render(
    report: "Report",
    values: bool,
    logged_as: tuple[str, str] | None = None,
    record_bytes: int = records.MOST_BYTES,
) -> str:
    """The page. Without `values` it holds no cell's value."""
    has_models = report.evidence is not None and report.evidence.final_model is not None
    modelled = report if has_models else replace(report, evidence=None)
    parts: dict[str, Section] = {
        "Findings": findings.findings,
        "Records": partial(records.records, most_bytes=record_bytes),
        **({} if report.batch else MODEL_SECTIONS),
        "About this audit": sections.about,
    }
    with RENDERING, autolog_paused():
        built = {
            title: _built(title, each, modelled if title in MODEL_SECTIONS else report, values)
            for title, each in parts.items()
        }
    return _template().render(
        passed=report.passed,
        headline=summary.headline(report),
        next_step=summary.next_step(report),
        leads=[block for blocks in built.values() for block in blocks if block.kind == "lead"],
        estimator=report.estimator,
        logged=logged_as is not None,
        target="{} --audit {}".format(*logged_as) if logged_as else "RUN_ID",
        sections={title: blocks for title, blocks in built.items() if blocks},
    )


def notebook(report: "Report") -> str:
    """The page in a frame of its own, so that its styles and script stay out of the notebook."""
    page = render(report, report.log_rows, record_bytes=records.NOTEBOOK_BYTES)
    return (
        f'<iframe sandbox="allow-scripts" srcdoc="{escape(page)}" '
        'title="poisonguard report" style="width:100%;height:720px;border:0"></iframe>'
    )


def _built(title: str, section: Section, report: "Report", values: bool) -> list[Block]:
    """The section's blocks. One that fails says so, on the page and in a warning."""
    blocks: list[Block] = []
    try:
        # The first fit has given the estimator's warnings, and a browser has the missing glyphs.
        with warnings.catch_warnings(action="ignore"):
            for block in section(report, values):
                blocks.append(block)
    except FAILURES as error:
        cause = f"{type(error).__name__}: {error}"
        warnings.warn(f"The report's section {title!r} is incomplete. {cause}", stacklevel=3)
        shown = cause[:500] if values else type(error).__name__  # A message can quote a cell.
        blocks.append(Text(f"This section is incomplete; the outcome stands. {shown}", "problem"))
    return blocks


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("poisonguard.report.html"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = records.COMPACT
    return environment.get_template("page.html")
