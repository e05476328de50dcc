"""Which columns matter, and how."""

import numpy as np
from matplotlib.axes import Axes

from nearwise.report.figures.canvas import (
    BLUE,
    COLOURS,
    INK,
    MARKERS,
    PALE,
    fit_height,
    legend,
    short,
)
from nearwise.report.figures.scales import amount_axis, field_axis, share_axis
from nearwise.report.numbers.effects import Effect
from nearwise.report.numbers.importance import Importance


def effect(ax: Axes, effect: Effect) -> None:
    field, lines = effect.field, []
    looks = zip(effect.means, COLOURS, MARKERS, strict=False)
    fit_height(ax, 3.0)
    if field.has_levels:
        which, order = "x", np.arange(len(effect.values))
        if field.kind == "category":
            order = np.argsort(-effect.means[0], kind="stable")
        levels = field.restore(effect.values[order])
        labels = ["(missing)" if level is None else short(level, 20) for level in levels]
        for means, colour, marker in looks:
            lines += ax.plot(means[order], range(len(order)), marker, color=colour, ms=7)
        ax.set_yticks(range(len(order)), labels)
        ax.set_ylim(len(order) - 0.5, -0.5)
    else:
        which, x = "y", field_axis(ax, field, effect.values, short(field.name, 32))
        for means, colour, marker in looks:
            lines += ax.plot(x, means, marker=marker, color=colour, ms=4, lw=1.8)
    if not effect.classes:
        label = f"Per unit of {short(effect.per, 16)}" if effect.per else "Average prediction"
        amount_axis(ax, which, effect.means, label, stretch=False)
    elif len(lines) == 1:
        share_axis(ax, which, f"Chance of {short(effect.classes[0], 18)}", effect.means.max())
    else:
        share_axis(ax, which, "Chance of the class", effect.means.max())
        legend(ax, lines, [short(label, 18) for label in effect.classes])


def importance(ax: Axes, found: Importance, most: int) -> None:
    """With two standard errors each way. Grey bars may be only noise."""
    rises, reach = found.rises[:most], 2 * found.errors[:most]
    places = np.arange(len(rises))
    fit_height(ax, max(2.0, 0.8 + 0.25 * len(rises)))
    ax.barh(places, rises, 0.65, color=np.where(found.clear[:most], BLUE, PALE).tolist())
    ax.hlines(places, rises - reach, rises + reach, color=INK, lw=1)
    ax.set_yticks(places, [short(name) for name in found.columns[:most]])
    ax.set_ylim(len(rises) - 0.5, -0.5)
    ax.grid(axis="y", visible=False)
    ends, label = np.concatenate([rises - reach, rises + reach, [0]]), "Rise in error when shuffled"
    if found.relative:
        share_axis(ax, "x", label, ends.max(), ends.min())
    else:
        amount_axis(ax, "x", ends, label, stretch=False)
