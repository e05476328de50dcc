"""The charts that `TableModel.describe` gives, drawn on matplotlib axes.

Each function takes the axes, then the chart `with_arrays`. The report and `nearwise.plots` share
them.
"""

from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.patches import Patch
from rich.cells import cell_len

from nearwise.report.blocks import Values
from nearwise.report.canvas import (
    AMBER,
    BLUE,
    CLASS_COLOURS,
    DASHES,
    DOTS,
    GREEN,
    GREY,
    GUIDE,
    INK,
    MARKERS,
    ORANGE,
    PALE,
    WASH,
    amount_axis,
    class_colour,
    column_axis,
    fit_height,
    legend,
    share_axis,
    short,
    short_apart,
    tick_text,
)
from nearwise.report.headline import area_text, title
from nearwise.wording import number, percent

MAX_NAMED, HARDEST = len(DASHES), 3  # of more classes than the first, so many are picked out
_MAX_NEIGHBOR_CLASSES = 10
_SPLIT_LOOKS = {"training": (PALE, "^"), "validation": (BLUE, "o"), "test": (INK, "s")}
_ERROR_BAR: dict[str, Any] = {"color": BLUE, "alpha": 0.35, "lw": 3}
_RESIDUAL = "Actual − predicted"
_BY_PREDICTION = "Bands, from low predictions to high"


def error_by_k(ax: Axes, curves: Values) -> None:
    ks, lines, score = curves["ks"], [], title(curves["score"], curves["loss"])
    errors = {split: table[curves["score"]] for split, table in curves["splits"].items()}
    for split, error in errors.items():
        colour, marker = _SPLIT_LOOKS[split if len(errors) > 1 else "validation"]
        stops = curves["stops"].tolist()
        lines += ax.plot(ks, error, color=colour, marker=marker, ms=3.5, lw=1.5, markevery=stops)
    _k_axis(ax, ks)
    everything = np.concatenate(list(errors.values()))
    # An axis that spans next to nothing would make noise look like a pattern.
    everything = np.append(everything, 1.02 * everything.min())
    if score.is_share:
        share_axis(ax, "y", score.name, everything.max(), everything.min())
    else:
        amount_axis(ax, "y", everything, score.name, stretch=False)

    edges = np.concatenate([[ks[0] - 0.2], (ks[1:] + ks[:-1]) / 2, [ks[-1] + 0.5]])
    changes = np.flatnonzero(np.diff(np.isin(ks, curves["as_good"]), prepend=False, append=False))
    for start, stop in edges[changes].reshape(-1, 2):
        ax.axvspan(start, stop, color=WASH, lw=0, zorder=0)
    marks = {curves["in_use"]: ("D", "In use"), curves["best"]: ("o", "Best")}
    labels = [split.capitalize() for split in errors]
    for k, (marker, name) in reversed(marks.items()):
        error = errors[curves["deciding"]][ks == k]
        lines += ax.plot(k, error, marker, ms=10, mfc="none", mec=INK, mew=1.5)
        labels.append(f"{name}: k = {k:,}")
    in_use = errors[curves["deciding"]][ks == curves["in_use"]]
    ax.plot(curves["in_use"], in_use, "o", color=INK, ms=6.5, mew=0, alpha=1, gid=DOTS)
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


# Amounts


def actual_by_predicted(ax: Axes, dots: Values, stop: int = 0) -> None:
    """Draw the dots of one k, on axes that hold those of every k."""
    for which, label in (("x", "Predicted"), ("y", "Actual")):
        amount_axis(
            ax, which, np.array(np.broadcast_arrays(dots["predicted"], dots["actual"])), label
        )
    ax.plot(ax.get_xlim(), ax.get_ylim(), **GUIDE)
    _scatter(
        ax, dots["predicted"][stop], np.broadcast_to(dots["actual"], dots["predicted"].shape)[stop]
    )


def residual_by_predicted(ax: Axes, dots: Values, stop: int = 0) -> None:
    residuals = dots["actual"] - dots["predicted"]
    amount_axis(ax, "x", dots["predicted"], "Predicted")
    amount_axis(ax, "y", np.append(residuals, 0), _RESIDUAL)
    ax.axhline(0, **GUIDE)
    _scatter(ax, dots["predicted"][stop], residuals[stop])


def outcome_slices(ax: Axes, slices: Values) -> None:
    places = np.arange(1, len(slices["actual"]) + 1)
    ax.vlines(places, slices["actual"], slices["predicted"], color=PALE, lw=1.2)
    lines = ax.plot(places, slices["actual"], "s", color=ORANGE, ms=6)
    lines += ax.plot(places, slices["predicted"], "o-", color=BLUE, ms=6, lw=1.5)
    amount_axis(ax, "y", np.array([slices["actual"], slices["predicted"]]), "Average")
    ax.set(xticks=places, xlabel="Slices of the rows, from low actual values to high")
    ax.grid(axis="x", visible=False)
    legend(ax, lines, ["Actual", "Predicted"])


def residuals_in_order(ax: Axes, residuals: Values) -> None:
    x, y = np.hstack([residuals["dots"], residuals["means"]])
    x = column_axis(ax, residuals["kind"], x, short(residuals["time"] or "Row of the table"))
    count = len(residuals["dots"][0])
    amount_axis(ax, "y", np.append(y, 0), _RESIDUAL)
    ax.axhline(0, **GUIDE)
    _scatter(ax, x[:count], y[:count])
    line = ax.plot(x[count:], y[count:], "s-", color=ORANGE, lw=1.8, ms=3.5, zorder=3)
    legend(ax, line, ["Average of each stretch"])


def _scatter(ax: Axes, x: np.ndarray, y: np.ndarray) -> None:
    size, alpha = (6, 0.75) if len(x) <= 100 else (4.5, 0.45) if len(x) <= 500 else (3.6, 0.3)
    ax.plot(x, y, "o", color=BLUE, ms=size, mew=0, alpha=alpha, gid=DOTS)


def lift(ax: Axes, bands: Values, per: str = "") -> None:
    """`per` names the exposure, if there is one."""
    _rates(ax, bands, ["Actual", "Predicted"], per)
    ax.set_xlabel(_BY_PREDICTION)


def double_lift(ax: Axes, double: Values, per: str = "") -> None:
    _rates(ax, double["bands"], ["Actual", "This model", short(double["rival"], 18)], per)
    ax.set_xlabel("Bands, from where this model says less to more")


def actual_over_expected(ax: Axes, bands: Values) -> None:
    """By decile or by segment, with two standard errors each way."""
    ratios, margin = bands["actual_over_expected"], 2 * bands["standard_error"]
    lows, highs = np.maximum(ratios - margin, 0), ratios + margin
    ends = np.concatenate([lows, highs, ratios, [1]])  # a band of few rows has a ratio only
    places = np.arange(1, len(ratios) + 1)
    if "segment" in bands:
        fit_height(ax, max(2.2, 0.8 + 0.19 * len(places)))
        ax.axvline(1, **GUIDE)
        ax.hlines(places, lows, highs, **_ERROR_BAR)
        ax.plot(ratios, places, "o", color=BLUE, ms=6)
        sizes = zip(bands["segment"], bands["rows"], strict=True)
        names = short_apart(bands["segment"], 20)
        ax.set_yticks(places, [f"{names[label]} ({rows:,})" for label, rows in sizes])
        ax.set_ylim(len(places) + 0.6, 0.4)
    else:
        ax.axhline(1, **GUIDE)
        ax.vlines(places, lows, highs, **_ERROR_BAR)
        ax.plot(places, ratios, "o", color=BLUE, ms=6)
        ax.set(xticks=places, xlabel=_BY_PREDICTION)
    amount_axis(ax, "x" if "segment" in bands else "y", ends, "Actual ÷ predicted")


def _rates(ax: Axes, bands: Values, names: list[str], per: str) -> None:
    totals = [bands[name] for name in ("actual", "expected", "current")[: len(names)]]
    rates, places = np.array(totals) / bands["exposure"], bands["decile"]
    lines = ax.plot(places, rates[0], "s", color=ORANGE, ms=6, zorder=3)
    for rate, look, colour in zip(rates[1:], ("o-", "^--"), (BLUE, GREEN), strict=False):
        lines += ax.plot(places, rate, look, color=colour, ms=5, lw=1.5)
    amount_axis(ax, "y", rates, f"Per unit of {short(per, 16)}" if per else "Average")
    ax.set_xticks(places)
    ax.grid(axis="x", visible=False)
    legend(ax, lines, names)


# Classes


def confusion(ax: Axes, matrix: Values) -> None:
    """Cells are shaded by their share of the actual class."""
    totals, size = matrix["totals"][0], len(matrix["labels"])
    shares = _row_shares(totals)
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    labels, font = _shortened(matrix["labels"], 14), 9.5 if size <= 12 else 7
    crowded = size * max(map(cell_len, labels)) > 36
    ax.set_xticks(range(size), labels, rotation=90 if crowded else 0, fontsize=font)
    ax.set_yticks(range(size), labels, fontsize=font)
    ax.set(xlabel="Predicted", ylabel="Actual")
    ax.grid(visible=False)
    fit_height(ax, 3.4 if size <= 6 else 5)
    whole = np.array_equal(totals, np.rint(totals))
    for row, column in np.argwhere(totals) if size <= 12 else ():
        text = number(int(totals[row, column]) if whole else totals[row, column], 3)
        colour = "white" if shares[row, column] > 0.55 else INK
        ax.text(column, row, text, ha="center", va="center", color=colour, fontsize=10 - size / 4)


def mosaic(ax: Axes, matrix: Values) -> None:
    """A bar for each actual class, as thick as its share of the rows, split by the prediction."""
    totals, size = matrix["totals"][0], len(matrix["labels"])
    few, shares = size <= len(CLASS_COLOURS), _row_shares(totals)
    tops = np.append(0, np.cumsum(totals.sum(axis=1))) / totals.sum()
    tiles, colours = [], []
    for actual in range(size):
        top, bottom, left = tops[actual], tops[actual + 1], 0.0
        others = [code for code in np.argsort(-shares[actual], kind="stable") if code != actual]
        for code in range(size) if few else [actual, *others]:
            if (right := left + shares[actual, code]) > left:
                tiles.append([(left, top), (right, top), (right, bottom), (left, bottom)])
                colours.append(CLASS_COLOURS[code] if few else BLUE if code == actual else AMBER)
            left = right
    ax.add_collection(PolyCollection(tiles, facecolors=colours, edgecolors="white", linewidths=0.7))
    share_axis(ax, "x", "Share of the class given each prediction")
    height = 3.4 if size <= 12 else 5.2
    fit_height(ax, height)
    middles = (tops[1:] + tops[:-1]) / 2
    named = _uncrowded(middles, np.diff(tops), gap=0.125 / (height - 0.9))
    labels = np.array(_shortened(matrix["labels"], 16))[named]
    ax.set_yticks(middles[named], labels, fontsize=9.5 if size <= 12 else 8.5)
    ax.set(xlim=(0, 1), ylim=(1, 0), ylabel="Actual")
    ax.grid(visible=False)
    keys = {"Right class": BLUE, "Each wrong class": AMBER}
    names = _shortened(matrix["labels"], 21) if few else list(keys)
    legend(ax, [Patch(color=c) for c in (CLASS_COLOURS[:size] if few else keys.values())], names)


def roc(ax: Axes, rankings: list[Values]) -> None:
    ax.plot([0, 1], [0, 1], **GUIDE)
    _curves(
        ax, rankings, [(ranking["false_alarms"], ranking["recall"]) for ranking in rankings], True
    )
    share_axis(ax, "x", "False alarms among the other rows")
    share_axis(ax, "y", "Share of the class found")


def precision_recall(ax: Axes, rankings: list[Values]) -> None:
    for ranking in rankings if len(rankings) <= 2 else ():
        ax.axhline(ranking["share"], **GUIDE)
    _curves(
        ax, rankings, [(ranking["recall"], ranking["precision"]) for ranking in rankings], False
    )
    share_axis(ax, "x", "Share of the class found (recall)")
    share_axis(ax, "y", "Share of alarms that are right")


def calibration(ax: Axes, bins: Values) -> None:
    top = min(1.0, max(bins["stated"].max(), bins["high"].max()))
    ax.plot([0, top], [0, top], **GUIDE)
    of, colour = "the likeliest class", BLUE
    if (label := bins["label"]) is not None:
        of, colour = short_apart(bins["among"])[label], class_colour(label, bins["among"])
    ax.vlines(bins["stated"], bins["low"], bins["high"], **_ERROR_BAR).set_color(colour)
    ax.plot(bins["stated"], bins["observed"], "o-", color=colour, ms=5, lw=1.3)
    share_axis(ax, "x", f"Stated probability of {of}", top)
    share_axis(ax, "y", "How often it came true", top)


def _curves(
    ax: Axes, rankings: list[Values], points: list[tuple[np.ndarray, np.ndarray]], roc: bool
) -> None:
    """Every class's curve; of many, only the hardest are coloured and named."""
    named = list(range(len(rankings)))
    if len(rankings) > MAX_NAMED:
        named = np.argsort([ranking["area"] for ranking in rankings])[:HARDEST].tolist()
    # Precision is not linear between thresholds, so it is drawn in steps.
    style = "default" if roc else "steps-pre"
    for place in set(range(len(rankings))) - set(named):
        ax.plot(*points[place], color=PALE, lw=0.7, drawstyle=style)
    lines, labels = [], []
    for place, dash in zip(named, DASHES, strict=False):
        label, among = rankings[place]["label"], rankings[place]["among"]
        colour = class_colour(label, among)
        lines += ax.plot(*points[place], color=colour, linestyle=dash, lw=1.8, drawstyle=style)
        name = short_apart(among, 30 if len(named) <= HARDEST else 12 if roc else 21)[label]
        labels.append(f"{name} (AUC {area_text(rankings[place]['area'])})" if roc else name)
    if lines:
        legend(ax, lines, labels)


def _shortened(texts: list[str], most: int) -> list[str]:
    shown = short_apart(texts, most)
    return [shown[text] for text in texts]


def _row_shares(totals: np.ndarray) -> np.ndarray:
    sums = totals.sum(axis=1, keepdims=True)
    return totals / np.where(sums > 0, sums, 1)


def _uncrowded(places: np.ndarray, sizes: np.ndarray, gap: float) -> list[int]:
    """The positions whose labels stay `gap` apart, where the larger of two rivals wins."""
    chosen: list[int] = []
    for position in np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]:
        if (np.abs(places[chosen] - places[position]) >= gap).all():
            chosen.append(position)
    return sorted(chosen)


# Any model


def coverage(ax: Axes, found: Values) -> None:
    levels, covered, lows, highs = found["levels"], found["covered"], found["low"], found["high"]
    start = min(levels.min(), lows.min())
    fit_height(ax, 2.8)
    ax.plot([start, 1], [start, 1], **GUIDE)
    ax.vlines(levels, lows, highs, **_ERROR_BAR)
    ax.plot(levels, covered, "o", color=BLUE, ms=6)
    share_axis(ax, "x", "Promised", low=start)
    share_axis(ax, "y", "Held the truth", low=start)


def effect(ax: Axes, effect: Values) -> None:
    lines, names = [], short_apart(effect["among"], 18)
    colours = [class_colour(label, effect["among"]) for label in effect["classes"]] or [BLUE]
    looks = zip(effect["means"], colours, MARKERS, DASHES, strict=False)
    fit_height(ax, 3.0)
    if effect["kind"] in ("category", "ordered"):
        which, order = "x", np.arange(len(effect["values"]))
        if effect["kind"] == "category":
            order = np.argsort(-effect["means"][0], kind="stable")
        levels = np.array(effect["values"], object)[order]
        labels = _shortened([each if isinstance(each, str) else "(missing)" for each in levels], 20)
        for means, colour, marker, _ in looks:
            lines += ax.plot(means[order], range(len(order)), marker, color=colour, ms=7)
        ax.set_yticks(range(len(order)), labels)
        ax.set_ylim(len(order) - 0.5, -0.5)
    else:
        which, x = (
            "y",
            column_axis(ax, effect["kind"], effect["values"], short(effect["column"], 32)),
        )
        for means, colour, marker, dash in looks:
            lines += ax.plot(x, means, marker=marker, color=colour, linestyle=dash, ms=4, lw=1.6)
    if not effect["classes"]:
        label = f"Per unit of {short(effect['per'], 16)}" if effect["per"] else "Average prediction"
        amount_axis(ax, which, effect["means"], label, stretch=False)
    elif len(lines) == 1:
        share_axis(ax, which, f"Chance of {names[effect['classes'][0]]}", effect["means"].max())
    else:
        share_axis(ax, which, "Chance of the class", effect["means"].max())
        legend(ax, lines, [names[label] for label in effect["classes"]])


def importance(ax: Axes, found: Values, most: int) -> None:
    """With two standard errors each way. Grey bars may be only noise."""
    rises, margin = found["rises"][:most], 2 * found["errors"][:most]
    places = np.arange(len(rises))
    fit_height(ax, max(2.0, 0.8 + 0.25 * len(rises)))
    ax.barh(places, rises, 0.65, color=np.where(found["clear"][:most], BLUE, PALE).tolist())
    ax.hlines(places, rises - margin, rises + margin, color=INK, lw=1)
    ax.set_yticks(places, _shortened(found["columns"][:most], 26))
    ax.set_ylim(len(rises) - 0.5, -0.5)
    ax.grid(axis="y", visible=False)
    ends, label = (
        np.concatenate([rises - margin, rises + margin, [0]]),
        "Rise in error when shuffled",
    )
    if found["relative"]:
        share_axis(ax, "x", label, ends.max(), ends.min())
    else:
        amount_axis(ax, "x", ends, label, stretch=False)


def neighborhood(ax: Axes, found: Values) -> None:
    """Outcome against distance. A dot's area is its weight; tied rows may share a dot."""
    distances, weights, suspect = (np.array(found[n]) for n in ("distance", "weight", "suspect"))
    level: float
    if found["is_class"]:
        heights, level = _class_axis(ax, found["outcomes"], weights, found["level"])
    else:
        heights = np.array(found["outcomes"])
        level = np.nan if found["level"] is None else found["level"]  # no exposure, so no rate
        name = short(found["target"], 20) + (" (rate)" if found["is_rate"] else "")
        amount_axis(ax, "y", np.append(heights, level), name)
    amount_axis(ax, "x", np.append(distances, 0), "Distance from this row", stretch=False)
    handles: list[Any] = [ax.axhline(level, color=INK, lw=1.2, linestyle="--")]
    labels = [f"Predicted: {short(found['prediction'], 16)}"]
    sizes = 12 + 260 * weights / max(weights.max(initial=0), 0.15)
    for chosen, marker, colour, label in (
        (np.logical_not(suspect), "o", BLUE, "Neighbour"),
        (suspect, "X", ORANGE, "Doubtful"),
    ):
        if chosen.any():
            look: dict[str, Any] = {"marker": marker, "color": colour, "alpha": 0.7}
            ax.scatter(distances[chosen], heights[chosen], sizes[chosen], clip_on=False, **look)
            handles += ax.plot([], [], linestyle="", ms=8, **look)
            labels.append(label)
    legend(ax, handles, labels)
    for line in np.argsort(-weights * np.where(suspect, 1e9, 1), kind="stable")[:1]:
        place = (distances[line], heights[line])
        to_left = distances[line] > distances.max() / 2
        ax.annotate(
            f"{found['names'][line]}, {percent(weights[line])} of the weight",
            place,
            (-12 if to_left else 12, 7),
            textcoords="offset points",
            ha="right" if to_left else "left",
            fontsize=9,
            color=GREY,
        )


def _class_axis(
    ax: Axes, outcomes: np.ndarray, weights: np.ndarray, prediction: Any
) -> tuple[np.ndarray, int]:
    """A line for each class with votes. Returns each neighbour's line, and the prediction's."""
    labels, codes = np.unique(np.append(outcomes, prediction), return_inverse=True)
    shares = np.bincount(codes, np.append(weights, 0))
    order = np.argsort(-shares, kind="stable")
    shown = _shortened([str(label) for label in labels], 16)
    names = [f"{shown[code]}, {percent(shares[code])}" for code in order]
    if len(names) > _MAX_NEIGHBOR_CLASSES + 1:
        names[_MAX_NEIGHBOR_CLASSES:] = ["Others"]
    ax.set_yticks(range(len(names)), names)
    ax.set_ylim(len(names) - 0.5, -0.5)
    lines = np.minimum(np.argsort(order), _MAX_NEIGHBOR_CLASSES)[codes]
    return lines[:-1], lines[-1]
