"""The search benchmark's results: as tables, and as a chart."""

from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean
from textwrap import fill
from typing import NamedTuple

from markdown_tables import print_table
from search_peers import installed_distributions
from search_shapes import Shape

SHAPE_HEADINGS = ["Data", "Rows × columns", "Queries", "k"]
WIDE = 64  # columns


class Result(NamedTuple):
    shape: Shape
    method: str
    seconds: float
    better_method_seconds: float
    peer: str
    peer_seconds: float
    peer_right: float  # the share of checked queries
    scikit_learn_seconds: float
    scikit_learn_measured: bool  # or else estimated

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.seconds

    def cells(self) -> list[str]:
        over_scikit_learn = self.scikit_learn_seconds / self.seconds
        return [
            *_describe(self.shape),
            f"{self.method} {1000 * self.seconds:.1f}",
            f"{self.peer} {1000 * self.peer_seconds:.1f}" + "†" * bool(self.peer_right < 0.999),
            f"**{self.ratio:.1f}**",
            f"{'' if self.scikit_learn_measured else '~'}{over_scikit_learn:.0f}",
            f"{self.seconds / self.better_method_seconds:.2f}",
        ]


class Growth(NamedTuple):
    """Each list is at the shape's size, and at ten times the rows."""

    shape: Shape
    seconds: list[float]
    peaks: list[tuple[int, int]]  # bytes at the peak without the output, and of the matrix

    def cells(self) -> list[str]:
        memory = [f"{peak / 1e6:.0f} MB ({peak / matrix:.1f}×)" for peak, matrix in self.peaks]
        return [*_describe(self.shape), *memory, f"{self.seconds[1] / self.seconds[0]:.1f}×"]


def _describe(shape: Shape) -> list[str]:
    data = shape.kind + ("" if shape.metric == "euclidean" else f", {shape.metric}")
    queries = "each row" if shape.queries is None else f"{shape.queries:,}"
    return [data, f"{shape.rows:,} × {shape.width}", queries, str(shape.k)]


def print_results(results: list[Result]) -> None:
    ratios = [result.ratio for result in results]
    versions = ", ".join(f"{name} {version(name)}" for name in installed_distributions())
    summary = (
        f"Over {len(results)} shapes, `NeighborIndex` is **{geometric_mean(ratios):.1f} times** as "
        "fast as the fastest other library for each, in the geometric mean. "
    )
    if wide := [result.ratio for result in results if result.shape.width >= WIDE]:
        summary += (
            f"Over the {len(wide)} of {WIDE} columns or more it is "
            f"**{geometric_mean(wide):.1f} times**. "
        )
    summary += (
        f"The worst is **{min(ratios):.1f} times** and the best {max(ratios):.1f}. "
        f"The others are {versions}."
    )
    print(fill(summary, 100), end="\n\n")
    headings = ["nearwise", "Fastest other", "Ratio", "To scikit-learn", "Auto / better"]
    print_table(SHAPE_HEADINGS + headings, map(Result.cells, results))


def print_growth(results: list[Growth]) -> None:
    headings = ["Peak memory", "At 10× the rows", "Time at 10× the rows"]
    print_table(SHAPE_HEADINGS + headings, map(Growth.cells, results))


def draw(results: list[Result], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    ordered = sorted(results, key=lambda result: result.ratio)
    labels = ["{}, {}, k = {}".format(*_describe(r.shape)[:2], r.shape.k) for r in ordered]
    figure = Figure(figsize=(9, 1 + 0.22 * len(ordered)), layout="constrained")
    axes = figure.subplots()
    axes.barh(range(len(ordered)), [r.ratio - 1 for r in ordered], left=1, color="#2a6f97")
    for place, r in enumerate(ordered):
        axes.text(
            1.02 * max(r.ratio, 1), place, f"{r.ratio:.1f}× {r.peer}", va="center", fontsize=8
        )
    axes.set_yticks(range(len(ordered)), labels, fontsize=8)
    axes.set(xscale="log", xlabel="times as fast as the fastest other library (log scale)")
    axes.set_xticks([1, 2, 4, 8, 16, 32], ["1×", "2×", "4×", "8×", "16×", "32×"])
    axes.set(xlim=(min(1, ordered[0].ratio), 2 * ordered[-1].ratio), ylim=(-0.7, len(ordered)))
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "nearwise"}):
        figure.savefig(path, metadata={"Date": None})
