"""The built index: distinct points in leaf order, with the tree and leaves that filter them."""

from dataclasses import dataclass, field, replace
from math import inf, sqrt

import numpy as np

from nearwise.search.bounds import ROUNDOFF
from nearwise.search.checks import require_finite
from nearwise.search.duplicates import Members, find_originals, hash_rows, list_members
from nearwise.search.exclusions import KeyMemo
from nearwise.search.frame import SMALLEST, Coordinates, Guide, scale_for, write_guide
from nearwise.search.leaves import Leaves, gather_rows, reorder_rows, store_leaves
from nearwise.search.metrics import filter_norm
from nearwise.search.parameters import PARAMETERS
from nearwise.search.simd.vectors import PAD, padded
from nearwise.search.tree import Tree, enclose_finely, flat_tree, grow_tree
from nearwise.threads import map_in_threads

NO_GUIDE = Guide(np.empty(0, np.int64))
WIDE = 10  # columns, from which int16 products are quicker than float32 differences
_PIECE = 2**18  # coordinates that a thread takes at a time


@dataclass(frozen=True)
class InputMatrix:
    """The caller's matrix, with what one pass over it shows."""

    X: np.ndarray
    frame: Coordinates
    distinct: np.ndarray  # int32: the rows that copy no earlier row
    originals: np.ndarray  # (n,) int32: the first row that equals each; empty if all differ
    lengths: np.ndarray  # (n,) int32, in the order of the distances from the centre; or empty
    power: float
    cosine: bool
    in_place: bool  # whether X is to be reordered, and serve as the layout's points

    def of_distinct(self, X: np.ndarray) -> "InputMatrix":
        """The source for some of the distinct rows."""
        rows = np.arange(len(X), dtype=np.int32)
        none = rows[:0]
        return replace(self, X=X, distinct=rows, originals=none, lengths=none, in_place=False)

    def outward(self) -> np.ndarray:
        """The distinct rows, from the centre outward where lengths are known.

        In many columns the central rows are near to most queries, so a scan that starts with them
        has low cutoffs early. And `screening` is quicker on rows of like length.
        """
        if not len(self.lengths):
            return self.distinct
        keys = self.lengths[self.distinct].astype(np.int64) << 32 | self.distinct
        keys.sort()
        return keys.astype(np.int32)

    def order(self, firsts: np.ndarray) -> np.ndarray:
        """(n,) int32: the distinct rows in the given order, and then the copies."""
        copies = np.flatnonzero(self.originals != np.arange(len(self.originals)))
        return np.concatenate([firsts, copies], dtype=np.int32)

    def restore(self, layout: "PointLayout") -> None:
        """Undo what laying out did to X, which ends the use of that layout."""
        if self.in_place:
            reorder_rows(self.X, np.argsort(self.order(layout.members.firsts)).astype(np.int32))


@dataclass(frozen=True)
class PointLayout:
    points: np.ndarray  # (points, d) float64
    members: Members
    frame: Coordinates
    guide: Guide
    tree: Tree
    leaves: Leaves
    params: np.ndarray  # (1,) PARAMETERS, without the request
    keys: KeyMemo = field(default_factory=KeyMemo)


def examine(
    X: np.ndarray, power: float, cosine: bool, threads: int, owned: bool = False
) -> InputMatrix:
    """Check that X is finite, and find its frame and distinct rows. If `owned`, it may change."""
    sample = np.sort(X[:: -(-len(X) // 63)], axis=0)
    center = sample[len(sample) // 2].copy()
    hashes = np.empty(len(X), np.int32)
    lengths = np.empty(len(X) if X.shape[1] >= WIDE else 0, np.int32)
    piece = max(1, 4 * _PIECE // X.shape[1])

    def hash_piece(start: int) -> int:
        part = slice(start, start + piece)
        return hash_rows(X[part], center, hashes[part], lengths[part])

    bits = max(map_in_threads(hash_piece, range(0, len(X), piece), threads))
    largest = float(np.int64(bits).view(np.float64))
    if not largest < inf:
        require_finite(X, "X")
        center, largest = np.zeros_like(center), np.finfo(float).max  # Differences overflowed.
    quarter = len(sample) // 4
    typical = float((sample[-1 - quarter] / 2 - sample[quarter] / 2).max())
    frame = Coordinates(center, scale_for(largest, typical))
    distinct, originals = find_originals(X, hashes)
    in_place = owned and len(distinct) >= 0.9 * len(X)  # Copies would be kept too, unused.
    return InputMatrix(X, frame, distinct, originals, lengths, power, cosine, in_place)


def lay_out(source: InputMatrix, guide: Guide, precision: type, threads: int) -> PointLayout:
    """Build a tree on `guide`, or with `NO_GUIDE` the layout for a plain scan.

    `precision` is int16 or float32.
    """
    if len(guide.columns):
        tree, firsts = _sort_into_tree(source, guide, threads)
    else:
        tree, firsts = flat_tree(len(source.distinct)), source.outward()
    if source.in_place:
        reorder_rows(source.X, source.order(firsts))
        points, pending = source.X[: len(firsts)], None
    else:
        points, pending = np.empty((len(firsts), source.X.shape[1])), (source.X, firsts)
    frame, norm = source.frame, filter_norm(source.power, points.shape[1])[0]
    leaves = store_leaves(points, tree.nodes, frame, norm, precision, threads, pending)
    members = list_members(firsts, source.originals)
    return PointLayout(
        points, members, frame, guide, tree, leaves, _parameters(source, guide, leaves)
    )


def made_finer(layout: PointLayout, precision: type, threads: int) -> PointLayout:
    """The same layout in float32, or in float64 if its guide is not rotated."""
    points, frame, tree, params = layout.points, layout.frame, layout.tree, layout.params.copy()
    params["quantized"] = False
    if precision is np.float64:
        params["roundoff"] = 2.0**-52
        tree = tree._replace(boxes=np.empty(tree.boxes.shape))
        enclose_finely(
            tree.nodes, points, frame.center, frame.scale, layout.guide.columns, tree.boxes
        )
    leaves = store_leaves(points, tree.nodes, frame, int(params["norm"][0]), precision, threads)
    return replace(layout, tree=tree, leaves=leaves, params=params)


def _sort_into_tree(source: InputMatrix, guide: Guide, threads: int) -> tuple[Tree, np.ndarray]:
    X, count = source.X, len(source.distinct)
    rows = padded(count, np.int32)
    rows[:count] = source.distinct
    coordinates = np.empty((len(guide.columns), count + PAD), np.float32)
    piece = max(1, _PIECE // X.shape[1])

    def write_piece(start: int) -> None:
        block = X[start : min(start + piece, count)]
        if count < len(X):
            block = np.empty_like(block)
            gather_rows(X, rows[start : start + len(block)], block)
        write_guide(block, source.frame, guide, coordinates, start)

    map_in_threads(write_piece, range(0, count, piece), threads)
    return grow_tree(coordinates, rows, threads), rows[:count]


def _parameters(source: InputMatrix, guide: Guide, leaves: Leaves) -> np.ndarray:
    width = source.X.shape[1]
    record = np.zeros(1, PARAMETERS)
    params = record[0]
    params["power"], params["cosine"], params["scale"] = (
        source.power,
        source.cosine,
        source.frame.scale,
    )
    params["norm"], params["stretch"], params["shrink"] = filter_norm(source.power, width)
    params["roundoff"], params["box_relative"] = ROUNDOFF, 2 * (width + 8) * ROUNDOFF
    params["sweep"] = 0 if len(guide.columns) else len(source.X)
    if len(leaves.units):
        # Rounding changes a row's length by far less than a tenth.
        params["quantized"], params["radius"] = (
            True,
            1.1 * sqrt(leaves.terms.max()) + SMALLEST * width,
        )
    return record
