"""Error against the number of neighbours."""

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from nearwise.report.figures.canvas import BLUE, DOTS, GREEN, INK, ORANGE, WASH, legend
from nearwise.report.figures.scales import amount_axis, share_axis, tick_text
from nearwise.report.numbers.by_k import ErrorCurves
from nearwise.report.titles import Title

_LOOKS = {"training": (GREEN, "^"), "validation": (BLUE, "o"), "test": (ORANGE, "s")}


def error_by_k(ax: Axes, curves: ErrorCurves, title: Title) -> None:
    ks, lines = curves.ks, []
    errors = {split: table[curves.score] for split, table in curves.splits.items()}
    for split, error in errors.items():
        colour, marker = _LOOKS[split if len(errors) > 1 else "validation"]
        stops = curves.stops.tolist()
        lines += ax.plot(ks, error, color=colour, marker=marker, ms=3.5, lw=1.5, markevery=stops)
    _k_axis(ax, ks)
    everything = np.concatenate(list(errors.values()))
    # An axis that spans next to nothing would make noise look like a pattern.
    everything = np.append(everything, 1.02 * everything.min())
    if title.is_share:
        share_axis(ax, "y", title.name, everything.max(), everything.min())
    else:
        amount_axis(ax, "y", everything, title.name, stretch=False)

    edges = np.concatenate([[ks[0] - 0.2], (ks[1:] + ks[:-1]) / 2, [ks[-1] + 0.5]])
    changes = np.flatnonzero(np.diff(np.isin(ks, curves.as_good), prepend=False, append=False))
    for start, stop in edges[changes].reshape(-1, 2):
        ax.axvspan(start, stop, color=WASH, lw=0, zorder=0)
    marks = {curves.in_use: ("D", "In use"), curves.best: ("o", "Best")}
    labels = [split.capitalize() for split in errors]
    for k, (marker, name) in reversed(marks.items()):
        error = errors[curves.deciding][ks == k]
        lines += ax.plot(k, error, marker, ms=10, mfc="none", mec=INK, mew=1.5)
        labels.append(f"{name}: k = {k:,}")
    in_use = errors[curves.deciding][ks == curves.in_use]
    ax.plot(curves.in_use, in_use, "o", color=INK, ms=6.5, mew=0, alpha=1, gid=DOTS)
    legend(ax, lines, labels)


def _k_axis(ax: Axes, ks: np.ndarray) -> None:
    """Logarithmic for a long ladder, and linear where every k was tried."""
    if ks[-1] > 40 and len(ks) < ks[-1]:
        ax.set_xscale("log")
        steps = (1,) if ks[-1] > 1000 else (1, 2, 5)
        ax.xaxis.set(major_locator=ticker.LogLocator(subs=steps), major_formatter=tick_text)
        ax.minorticks_off()
    else:
        ax.xaxis.set_major_locator(ticker.MaxNLocator(8, steps=[1, 2, 5, 10], integer=True))
        ax.set_xlim(0.4 - 0.02 * ks[-1], 0.6 + 1.02 * ks[-1])
    ax.set_xlabel("Number of neighbours, k")
