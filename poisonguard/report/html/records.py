"""The section that lists every flagged and held row, whole. The page's script draws it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jinja2.utils import htmlsafe_json_dumps

from poisonguard.data.containers import unique_names
from poisonguard.data.dataset import Dataset
from poisonguard.explain.prediction import cells
from poisonguard.explain.recheck import with_index
from poisonguard.findings import count_rows
from poisonguard.report import summary
from poisonguard.report.html.blocks import Block, Records, Text
from poisonguard.report.html.images import thumbnail
from poisonguard.utils.formatting import exact, number, visible

if TYPE_CHECKING:
    from poisonguard.report.report import Report

MOST_BYTES = 20_000_000  # MLflow shows no file above 50 MiB, and a browser reads this in a second.
NOTEBOOK_BYTES = 1_000_000  # A notebook saves each output, and sends it whole to the browser.
MOST_THUMBNAILS = 2000  # A photograph takes about 5 ms to decode.
COMPACT: dict[str, Any] = {"separators": (",", ":")}
FIRST_BATCH = 20  # Rows. Each batch is twice the last, so that few past the limit are written out.


def records(report: "Report", values: bool, most_bytes: int = MOST_BYTES) -> Iterator[Block]:
    """Held rows first, then flagged ones, for as long as they fit."""
    if not report.findings:
        return
    numbers = {finding: place for place, finding in enumerate(report.findings, 1)}
    findings = summary.worst(report, len(report.findings))
    rows = np.concatenate([finding.rows for finding in findings])
    owners = np.repeat([numbers[each] for each in findings], [len(each.rows) for each in findings])
    data = report.evidence.data if values and report.evidence is not None else None

    table: list[tuple[Any, ...]] = []
    room = most_bytes
    while room >= 0 and len(table) < len(rows):
        batch = slice(len(table), 2 * len(table) + FIRST_BATCH)
        names, lines = _lines(
            report, data, rows[batch], owners[batch], MOST_THUMBNAILS - len(table)
        )
        used = np.cumsum([len(htmlsafe_json_dumps(line, **COMPACT)) for line in lines])
        table += lines[: int(np.sum(used <= room))]
        room -= used[-1]

    if len(table) < len(rows):
        yield Text(
            f"This page holds {most_bytes // 10**6} MB of records: the first {len(table):,} of "
            f"{count_rows(len(rows))}. For the rest, download the audit's flagged.parquet and "
            "cleaned.parquet, whose rows findings.parquet gives by position.",
            "problem",
        )
    listed = set(owners[: len(table)].tolist())
    yield Records(
        names=list(map(visible, names)),
        rows=table,
        findings=[
            (numbers[each], each.outcome, each.kind, summary.title(each), len(each.rows))
            for each in findings
            if numbers[each] in listed
        ],
    )


def _lines(
    report: "Report", data: Dataset | None, rows: np.ndarray, owners: np.ndarray, thumbnails: int
) -> tuple[list[str], list[tuple[Any, ...]]]:
    """The names, and each row's thumbnail, position, finding, influence and own cells."""
    scores = [number(score) if score >= 0 else "" for score in report.influence[rows].tolist()]
    own, images = pd.DataFrame(), [""] * len(rows)
    if data is not None:
        own = with_index(cells(data, rows, entries=None), data)
        if data.sample_weight is not None:
            own.insert(own.shape[1], "weight", data.sample_weight[rows], allow_duplicates=True)
        if data.originals is not None and thumbnails > 0:
            images[:thumbnails] = map(thumbnail, data.originals[rows[:thumbnails]])
    columns = [images, rows.tolist(), owners.tolist(), scores, *(exact(c) for _, c in own.items())]
    names = unique_names(["row", "finding", "influence", *own.columns])
    return names, list(zip(*columns, strict=True))
