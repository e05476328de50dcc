"""Choose the layout from the data: tree or scan, which guide, and which precision.

The choices rest on counts of work done for a few probe queries, never on a clock, so the same
rows always give the same index.
"""

from math import log2, sqrt

import numpy as np

from nearwise.search.bounds import ROUNDOFF
from nearwise.search.candidates import DROPPED, Candidates
from nearwise.search.frame import LENGTH, Guide
from nearwise.search.guides import MAX_COLUMNS, directions, principal_axes, widest_columns
from nearwise.search.layout import NO_GUIDE, WIDE, InputMatrix, PointLayout, lay_out, made_finer
from nearwise.search.metrics import filter_norm
from nearwise.search.screening import processor_screens
from nearwise.search.searching import Search
from nearwise.search.simd.vectors import LEAF
from nearwise.search.tiles import SQUARES

METHODS = ("auto", "tree", "scan")

_FEW_POINTS = 256  # up to this, there is nothing for a tree to prune
_WORTH_PROBING = 4096  # below this, probing would cost more than a wrong choice
_WORTH_CHECKING = 1024  # and below this, more than too low a precision
_NARROW = 4  # columns: a tree on these always prunes
_PROBES = 32


def choose_layout(source: InputMatrix, method: str, threads: int) -> PointLayout:
    """The fastest layout that `method` allows, in the lowest precision that tells points apart."""
    points, width = len(source.distinct), source.X.shape[1]
    squares = filter_norm(source.power, width)[0] == SQUARES
    guide, share = _choose_guide(source, method, may_rotate=squares)
    quantized = squares and width >= WIDE and points >= _WORTH_CHECKING
    layout = lay_out(source, guide, np.int16 if quantized else np.float32, threads)
    if len(guide.columns) and share > 0.5:
        layout.params["sweep"] = 4 * LEAF  # The lowest boxes would cost more than they save.
    if points < _WORTH_CHECKING or not _too_coarse(layout):
        return layout
    if quantized and not _too_coarse(layout := made_finer(layout, np.float32, threads)):
        return layout
    if guide.axes is not None:
        source.restore(layout)
        del layout  # Its memory is needed for the next.
        layout = lay_out(source, _choose_guide(source, method, False)[0], np.float32, threads)
    return made_finer(layout, np.float64, threads)


def _choose_guide(source: InputMatrix, method: str, may_rotate: bool) -> tuple[Guide, float]:
    """The guide, or `NO_GUIDE` for a scan, and the share of points that it left in a trial."""
    points, width = len(source.distinct), source.X.shape[1]
    if method == "scan":
        return NO_GUIDE, 1.0
    if points < _WORTH_PROBING or width <= _NARROW:
        pointless = method == "auto" and (points <= _FEW_POINTS or width > MAX_COLUMNS)
        return NO_GUIDE if pointless else Guide(np.arange(min(width, MAX_COLUMNS))), 0.0
    guide, share = _best_guide(source, may_rotate)
    # Pruning grows with depth: once there is a level for each column, it pays in any case.
    # A scan that screens in int8 is twice as quick, and takes more pruning to beat.
    screens = may_rotate and width >= WIDE and processor_screens()
    max_share, spare_columns = (0.8, -4) if screens else (0.92, 1)
    shallow = len(guide.columns) > log2(points) + spare_columns
    pointless = method == "auto" and share > max_share and shallow
    return NO_GUIDE if pointless else guide, share


def _best_guide(source: InputMatrix, may_rotate: bool) -> tuple[Guide, float]:
    """The guide that prunes best in a tree on a sample, and the share of points left to score."""
    points, width = len(source.distinct), source.X.shape[1]
    size = max(min(points // 8, 4096, 2**18 // width), 1024)
    sample = source.X[source.distinct[_spaced(points, size)]]
    rows = directions(sample[:: size // 256], source.frame)
    guides = [widest_columns(rows, points)]
    if may_rotate and (axes := principal_axes(rows, points)) is not None:
        guides.append(axes)
    elif width <= 2 * _NARROW:
        return guides[0], 0.0

    def tried(guide: Guide) -> tuple[Guide, float]:
        scored = _probe(lay_out(source.of_distinct(sample), guide, np.float32, 1), k=2)[1]
        return guide, scored / _PROBES / size

    # A wider guide costs more at each box.
    return min(map(tried, guides), key=lambda trial: trial[1] * (2 * width + len(trial[0].columns)))


def _too_coarse(layout: PointLayout, k: int = 8) -> bool:
    """Whether rounding lets too many points through, as in tight clusters that lie far apart."""
    # The more points there are, the smaller a share of them can make a costly cluster.
    cheap = len(layout.guide.columns) and not layout.params["sweep"][0]
    probes = min(max(len(layout.points) // 2000, _PROBES), 1024) if cheap else _PROBES
    if len(layout.guide.columns) and _roomy(layout, 4 * probes):
        return False
    queries = _probe(layout, k, probes)[0].queries
    if queries["count"].min() > 0 and queries["count"].max() < 4 * k:
        return False
    kth = (queries["kth"] + queries["offset"]).clip(0)
    if layout.params["norm"][0] == SQUARES:
        kth = np.sqrt(kth)
    blurred = 10 * np.sqrt(queries["square"]) + 100 * queries["linear"] > kth
    counts = np.where(queries["count"] == DROPPED, len(layout.points), queries["count"])
    return bool(counts[blurred & (queries["linear"] < np.inf)].sum() > 4 * k * probes)


def _roomy(layout: PointLayout, count: int) -> bool:
    """Whether a sample of boxes are all far wider than rounding, so that none holds a blur."""
    boxes = layout.tree.boxes[:: max(len(layout.tree.boxes) // count, 1)]
    sides, corners = boxes[..., 1] - boxes[..., 0], boxes[..., 1]
    quantized = layout.params["quantized"][0]
    error = 4 * (sqrt(layout.points.shape[1]) / (2 * LENGTH) if quantized else ROUNDOFF)
    return bool(((sides * sides - (64 * error * corners) ** 2).sum(axis=1) > 0).all())


def _probe(layout: PointLayout, k: int, probes: int = _PROBES) -> tuple[Candidates, int]:
    """Filter for some of the points themselves: their candidates, and the scores computed."""
    search = Search(layout, layout.points, k, picks=_spaced(len(layout.points), probes))
    which, homes = search.sort_by_home(probes, 1)
    rows = search.rows(which)
    return search.filter(rows, search.encode(rows, which, homes), pool=2**16 + 128 * probes)


def _spaced(total: int, count: int) -> np.ndarray:
    return (2 * np.arange(count) + 1) * total // (2 * count)
