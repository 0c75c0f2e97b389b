"""The report as one self-contained HTML page."""

from html import escape
from typing import TYPE_CHECKING

from poisonguard.report import summary

if TYPE_CHECKING:
    from poisonguard.report.report import Report


def render(report: "Report", rows: bool = True) -> str:
    """The page. With `rows=False` it holds no cell's value."""
    return (
        '<!doctype html><meta charset="utf-8"><title>poisonguard report</title>'
        f"<h1>{escape(summary.headline(report))}</h1><p>{escape(summary.next_step(report))}</p>"
    )


def notebook(report: "Report") -> str:
    """The page in a frame of its own, so that its styles and script stay out of the notebook."""
    return (
        f'<iframe sandbox="allow-scripts" srcdoc="{escape(render(report))}" '
        'title="poisonguard report" style="width:100%;height:720px;border:0"></iframe>'
    )
