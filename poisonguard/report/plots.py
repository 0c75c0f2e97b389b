"""The report's plots. Each draws on `ax`, or on a new figure, and returns the axes."""

from textwrap import fill
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, NullFormatter, PercentFormatter

from poisonguard.estimators.predictions import UNITS
from poisonguard.explain.prediction import Explanation, strongest
from poisonguard.report.cleaning import Cleaning
from poisonguard.utils.formatting import number, plain

if TYPE_CHECKING:
    from poisonguard.report.report import Report

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
KEPT, HELD, FLAGGED, ACCENT, GREY = "#8fb4d0", "#e69f00", "#c43d00", "#0072b2", "#5b6570"
AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}  # For words from the data.
TITLE = {"loc": "left", "fontsize": "medium", **AS_TEXT}
LEGEND: dict[str, Any] = {"frameon": False, "columnspacing": 1, "handlelength": 1, "borderpad": 0}
DECADES = 5  # Of influence below the largest; smaller scores share the first bar.
MOST_BARS = 15
MOST_POINTS = 1500


def distribution(report: "Report", ax: Axes | None = None) -> Axes:
    """How many kept, held and flagged rows have each influence, with the threshold."""
    ax, scores = _axes(ax), report.influence
    threshold = None if report.threshold == np.inf else report.threshold
    top = max(scores.max(), threshold or 0) or 1.0
    bottom = max(scores.min(), min(top / 10**DECADES, np.median(scores) / 10 or top / 10**DECADES))
    edges = np.geomspace(min(bottom, threshold or top, top / 10) / 1.1, top * 1.1, 51)
    if threshold:  # No bar should straddle it.
        edges *= threshold / edges[np.abs(np.log(edges / threshold)).argmin()]
        edges[-1] = max(edges[-1], top)
    flagged, held = report.flagged, report.held
    parts = {"kept": (~flagged & ~held, KEPT), "held": (held, HELD), "flagged": (flagged, FLAGGED)}
    for name, (rows, colour) in parts.items():
        if rows.any():
            counts = np.histogram(np.maximum(scores[rows], edges[0]), edges)[0]
            ax.stairs(counts, edges, fill=True, color=colour, alpha=0.85, label=name)
    if threshold:
        ax.axvline(threshold, color="black", linestyle="--", label=f"threshold {number(threshold)}")
    ax.set(xscale="log", yscale="log", xlim=edges[[0, -1]], ylabel="Rows")
    ax.set(ylim=(0.6, None), xlabel=f"Influence of one row ({UNITS[report.output]})")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))
        axis.set_minor_formatter(NullFormatter())
    ax.minorticks_off()
    _legend(ax)
    return ax


def cleaning(report: "Report", ax: Axes | None = None) -> Axes:
    """The predictions before and after cleaning, for a sample of the kept rows."""
    return before_after(Cleaning.of(report), ax)


def before_after(change: Cleaning, ax: Axes | None = None) -> Axes:
    ax, shown = _axes(ax), slice(None, None, 1 + len(change.rows) // MOST_POINTS)
    ax.plot(change.before[shown], change.after[shown], ".", color=ACCENT, alpha=0.35, markersize=4)
    middle = float(np.median(change.before))
    ax.axline((middle, middle), slope=1, color=GREY, linewidth=1, label="unchanged")
    ax.set_title(fill(f"The {change.subject}, for kept rows", 55), **TITLE)
    ax.set(xlabel="Before cleaning", ylabel="After cleaning")
    ax.legend(frameon=False, loc="upper left")
    return ax


def sources(groups: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """The groups of `Influence.groups` that pull hardest for their size."""
    ax = _axes(ax)
    shown = groups.sort_values(["unusual", "excess"], ascending=False).head(MOST_BARS)
    places = -np.arange(len(shown))
    ax.barh(places, shown["excess"], color=np.where(shown["unusual"], FLAGGED, KEPT))
    names = [f"{plain(name, 21)} ({rows:,})" for name, rows in shown["rows"].items()]
    ax.set_yticks(places, names, **AS_TEXT)
    ax.axvline(1, color=GREY, linewidth=1, label="random")
    ax.set(xlabel="Pull, against a random group of its size")
    ax.set_ylabel(f"{plain(groups.index.name or 'group', 28)} (rows)", **AS_TEXT)
    _legend(ax, [Patch(color=FLAGGED, label="unusual")] if shown["unusual"].any() else [])
    return ax


def time_curve(groups: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """How far the predictions shift without each period of `Influence.groups`, oldest first."""
    ax, dated = _axes(ax), groups[groups.index.notna()]
    periods = isinstance(dated.index, pd.PeriodIndex)
    places = dated.index.asi8 if periods else np.arange(len(dated))
    shift, unusual = dated["influence"].to_numpy(), dated["unusual"].to_numpy()
    ax.plot(places, shift, "o-", color=ACCENT, markersize=4)
    if unusual.any():
        ax.plot(places[unusual], shift[unusual], "o", color=FLAGGED, markersize=9, label="unusual")
    every = slice(None, None, 1 + (len(dated) - 1) // 4 or 1)
    names = [plain(period).partition("/")[0] for period in dated.index[every]]
    ax.set_xticks(places[every], names, **AS_TEXT)
    ax.set_xlabel(plain(groups.index.name or "period"), **AS_TEXT)
    ax.set(ylim=(0, None), ylabel="Shift without the period")
    _legend(ax)
    return ax


def shares(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """The shares of rows and of influence for each line of `Influence.rules` or `Reliance.gaps`."""
    ax, columns = _axes(ax), [name for name in table if name.startswith("share_of_")]
    places, height = -np.arange(len(table)), 0.8 / len(columns)
    for at, (name, colour) in enumerate(
        zip(columns[::-1], (ACCENT, KEPT, HELD, GREY), strict=False)
    ):
        label = name.removeprefix("share_of_")
        ax.barh(places + (at + 0.5) * height - 0.4, table[name], height, color=colour, label=label)
    names = [plain(rule, 150).replace(" and ", "\nand ") for rule in table["rule"]]
    ax.set_yticks(places, names, **AS_TEXT)
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.set(xlabel="Share")
    _legend(ax)
    return ax


def pushes(explanation: Explanation, ax: Axes | None = None) -> Axes:
    """The rows of `Influence.explain`, as bars that point the way they pushed."""
    ax, push = _axes(ax), explanation.rows["push"]
    places = -np.arange(len(push))
    ax.barh(places, push, color=np.where(push > 0, ACCENT, FLAGGED))
    ax.set_yticks(places, [f"row {row}" for row in push.index])
    ax.axvline(0, color=GREY, linewidth=1)
    ax.set_xlabel(f"Push on the {explanation.subject}", **AS_TEXT)
    return ax


def image_grid(
    local: np.ndarray,
    images: Any,
    query: Any,
    *,
    labels: Any = None,
    top: int = 5,
    ax: Axes | None = None,
) -> Axes:
    """The `query` image beside the training images that pushed its prediction up and down most.

    `local` is one row of `Influence.local`, and `images[i]` is anything that `imshow` takes.
    """
    ax, width = _axes(ax), 1 / (top + 1.5)
    ax.set_axis_off()
    _image(ax, query, (0, 0.25, 0.92 * width, 0.4), "query", "black")
    for sign, bottom, colour in ((1, 0.52, ACCENT), (-1, 0.0, FLAGGED)):
        side: dict[str, Any] = {"rotation": 90, "va": "center", "transform": ax.transAxes}
        word = "pushed up" if sign > 0 else "pushed down"
        ax.text(1.25 * width, bottom + 0.19, word, color=colour, fontsize="small", **side)
        for place, row in enumerate(strongest(sign * np.asarray(local), top)):
            label = "" if labels is None else f"{plain(np.asarray(labels)[row], 12)}  "
            box = ((1.5 + place) * width, bottom, 0.92 * width, 0.38)
            _image(ax, images[row], box, f"{label}{local[row]:+.2g}", colour)
    return ax


def _image(
    ax: Axes, image: Any, box: tuple[float, float, float, float], title: str, colour: str
) -> None:
    cell = ax.inset_axes(box)
    cell.imshow(image, cmap="gray")
    cell.set_title(title, fontsize="small", color=colour, pad=3, **AS_TEXT)
    cell.set_axis_off()


def _axes(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(7, 3.2), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _legend(ax: Axes, extra: list[Patch] | None = None) -> None:
    """Above the plot, where it hides nothing."""
    handles = ax.get_legend_handles_labels()[0] + (extra or [])
    if handles:
        ax.legend(handles=handles, loc="lower left", bbox_to_anchor=(0, 1), ncols=4, **LEGEND)
