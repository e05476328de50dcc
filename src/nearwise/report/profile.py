"""The profiler's picture: a panel for each column, on one scale."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from nearwise.errors import InputError
from nearwise.report.blocks import Values
from nearwise.report.canvas import (
    BLUE,
    CLASS_COLOURS,
    DASHES,
    GUIDE,
    INK,
    MARKERS,
    RULE,
    Picture,
    amount_axis,
    as_written,
    column_axis,
    draw,
    share_axis,
    short,
)

MAX_PANELS = 24  # of a wider table, the columns that move the prediction most
_ACROSS = 4
_PANEL_SIZE = (2.8, 2.5)  # inches
_LEVEL_LETTERS = 24  # that fit side by side under a panel


def draw_profile(view: Values, ax: Axes | None = None) -> Figure:
    """Draw `TableModel.profile_view`, on a new figure or within the space of `ax`."""
    if not (panels := view["panels"]):
        raise InputError("The model has no number, date or category that varies to profile.")
    chances = sorted(view["classes"], key=lambda c: -view["prediction"][f"probability_{c}"])
    shown = [f"probability_{c}" for c in view["classes"] if c in chances[: len(CLASS_COLOURS)]]
    lines = shown or ["prediction"]
    swings = [max(np.ptp(panel["curve"][line]) for line in lines) for panel in panels]
    panels = [panels[i] for i in np.sort(np.argsort(swings)[::-1][:MAX_PANELS])]
    down = math.ceil(len(panels) / _ACROSS)
    across = math.ceil(len(panels) / down)
    if ax is None:
        size = _PANEL_SIZE[0] * max(2, across), _PANEL_SIZE[1] * down + 0.4
        figure = Picture(figsize=size, layout="constrained")
        axes = [figure.add_subplot(down, across, i + 1) for i in range(len(panels))]
    else:
        ax.set_axis_off()
        corners = [(i % across / across, 1 - (i // across + 1) / down) for i in range(len(panels))]
        axes = [ax.inset_axes((x, y + 0.2 / down, 0.9 / across, 0.8 / down)) for x, y in corners]
    names = shown or ["prediction", "lower", "upper"]
    heights = np.array([x for p in panels for name in names for x in p["curve"][name]], float)
    for position, (each, panel) in enumerate(zip(axes, panels, strict=True)):
        drawn = draw(_panel, view, panel, lines, heights, position % across == 0, ax=each)
    handles: list = list(axes[0].lines[: len(lines)])
    labels = [short(name.removeprefix("probability_"), 18) for name in shown] or ["Prediction"]
    if not shown:
        handles, labels = [*handles, Patch(color=BLUE, alpha=0.2)], [*labels, "Interval"]
    if not all(all(panel["curve"]["supported"]) for panel in panels):
        handles, labels = [*handles, Patch(color=RULE)], [*labels, "No data nearby"]
    if ax is None:
        key = drawn.legend(handles, labels, loc="outside upper right", ncols=4, frameon=False)
    else:
        key = ax.legend(handles, labels, loc="lower right", bbox_to_anchor=(1, 1), ncols=4)
    as_written(key.get_texts())
    for text in key.get_texts():
        text.set_fontsize(9)
    return drawn


def _panel(
    ax: Axes, view: Values, panel: Values, lines: list[str], heights: np.ndarray, labelled: bool
) -> None:
    curve, name = panel["curve"], short(panel["column"], 28)
    has_levels = panel["kind"] in ("category", "ordered")
    if has_levels:
        x = np.arange(len(curve["value"]), dtype=float)
        labels = [short(level, 12) for level in curve["value"]]
        crowded = sum(map(len, labels)) > _LEVEL_LETTERS
        ax.set_xticks(x, labels, rotation=90 if crowded else 0)
        ax.set(xlim=(-0.5, len(x) - 0.5), xlabel=name)
    elif panel["kind"] == "date":
        moments = np.array(curve["value"], "datetime64[us]")
        x = column_axis(ax, "date", moments.astype(float) / 1e6, name)
        ax.tick_params(axis="x", rotation=45)
    else:
        x = column_axis(ax, "number", np.array(curve["value"]), name)
    colours = CLASS_COLOURS if lines[0].startswith("probability_") else [BLUE]
    for line, colour, marker, dash in zip(lines, colours, MARKERS, DASHES, strict=False):
        look = {"marker": marker, "linestyle": "none"} if has_levels else {"linestyle": dash}
        ax.plot(x, curve[line], color=colour, lw=1.8, **look)
    if "lower" in curve:
        low, high = (np.array(curve[end], float) for end in ("lower", "upper"))
        if has_levels:
            ax.vlines(x, low, high, color=BLUE, alpha=0.2, lw=9)
        else:
            ax.fill_between(x, low, high, color=BLUE, alpha=0.2, lw=0)
    ends = ax.get_xlim()
    edges = [ends[0], *(x[1:] + x[:-1]) / 2, ends[1]]
    changes = np.flatnonzero(np.diff([True, *curve["supported"], True]))
    for start, stop in changes.reshape(-1, 2):
        ax.axvspan(edges[start], edges[stop], color=RULE, lw=0, zorder=0)
    if (at := panel["current"]) is not None:
        ax.axvline(float(x[at]), **GUIDE)
        ax.plot([x[at]] * len(lines), [curve[line][at] for line in lines], "o", color=INK, ms=4)
    ax.set_xlim(ends)
    if view["classes"]:
        share_axis(ax, "y", "Chance", heights.max())
    else:
        amount_axis(ax, "y", heights, short(view["target"], 22), stretch=False)
    if not labelled:
        ax.set_ylabel("")
        ax.tick_params(labelleft=False)
