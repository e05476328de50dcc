"""The chart of `drift`: each changed column's effect on predictions, and any outcomes' figures."""

import textwrap
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from nearwise.io.files import replacing
from nearwise.report.blocks import Values
from nearwise.report.canvas import (
    BLUE,
    GREY,
    ORANGE,
    amount_axis,
    draw,
    fit_height,
    share_axis,
    short,
)

_MAX_BARS = 15
_LINE_WIDTH = 62  # letters of the text above the bars
_LABELS = {"new_levels": "new levels", "units": "other units"}


def drift(ax: Axes, found: Values) -> None:
    """`found` is a report's ``to_dict()``. Likely faults are orange, and other changes blue."""
    shifted = [each for each in found["columns"] if each["shifted"]][:_MAX_BARS]
    sentences = [found["headline"], *(found["outcomes"] or {}).get("sentences", ())]
    lines = [part for each in sentences for part in textwrap.wrap(each, _LINE_WIDTH)]
    # Set from the right, the text has the width of the columns' names too.
    ax.set_title("\n".join(lines), loc="right", ma="left", fontsize=9, linespacing=1.4)
    fit_height(ax, 0.2 * len(lines) + (0.9 + 0.25 * len(shifted) if shifted else 0.4))
    if not shifted:
        ax.set_axis_off()
        return
    places, effects = np.arange(len(shifted)), np.array([each["effect"] for each in shifted])
    kinds = [each["kind"] for each in shifted]
    colours = [ORANGE if kind in ("frozen", "units", "gaps") else BLUE for kind in kinds]
    bars = ax.barh(places, effects, 0.65, color=colours)
    ax.bar_label(bars, [_LABELS.get(k, k) for k in kinds], padding=4, fontsize=9, color=GREY)
    ax.set_yticks(places, [short(each["column"]) for each in shifted])
    ax.set_ylim(len(shifted) - 0.5, -0.5)
    ax.grid(axis="y", visible=False)
    end = 1.35 * effects.max() or 1.0  # with room for the longest bar's label
    if found["task"] == "classification":
        share_axis(ax, "x", "Average move in probability", end)
    else:
        label = f"Average move in predicted {short(found['target'], 16)}"
        amount_axis(ax, "x", np.array([0, end]), label, stretch=False)
    ax.set_xlim(left=0)


def write_chart(found: Values, path: Path) -> None:
    """In the format that the file's suffix names."""
    with replacing(path) as file:
        draw(drift, found).savefig(file, format=path.suffix[1:].lower(), dpi=150)
