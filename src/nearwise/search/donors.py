"""For each gap in a query, the nearest rows that have a value there: its *donors*.

Two rows are compared on the columns that both have, and the sum of squares is scaled up to all
columns (Dixon, 1979), as in scikit-learn's `nan_euclidean`. That is no metric, so the tree's walk
cannot serve. Its leaves and their boxes can: they filter in float32, and float64 then decides.
"""

from math import inf, sqrt
from typing import NamedTuple

import numpy as np
from numba import types

from nearwise.search.bounds import ROUNDOFF
from nearwise.search.frame import FARTHEST, SMALLEST, scale_for
from nearwise.search.simd.emitter import F32, I64, Emitter, Value, Vector, entry, primitive, step
from nearwise.search.simd.vectors import LEAF, PAD, at, leaf_at_most, lowest_bit, padded
from nearwise.search.tree import grow_tree
from nearwise.threads import map_in_threads, thread_count

MISMATCH = 2.0  # the squared distance between two levels, as between their indicators
_LEVEL_STEP = 2.0**17  # in the frame: more than the distance between two levels
_SPLIT_COLUMNS = 16  # in more, boxes rule out nothing
_BOX_LANES = 16


class Leaves(NamedTuple):
    """The rows, 64 similar ones to a leaf."""

    exact: np.ndarray  # (leaves × LEAF, d) float64
    rows: np.ndarray  # (leaves × LEAF,) int64: where each was in X
    words: np.ndarray  # (leaves, d, LEAF) float32, in the frame
    present: np.ndarray  # (leaves, d) int64: the mask of the rows that have the column
    boxes: np.ndarray  # (leaves, d, 2) float32: infinite if some rows lack the column, NaN if all
    caps: np.ndarray  # (d,) float32: `MISMATCH` in the frame, or infinity for a number


class DonorIndex:
    """An index of an (n, d) matrix with NaN for gaps. `is_level` marks the columns of codes."""

    def __init__(self, X: np.ndarray, is_level: np.ndarray, n_jobs: int | None = None) -> None:
        self.is_level, self.n_jobs = is_level, n_jobs
        sample = np.sort(X[:: -(-len(X) // 255)], axis=0)  # with its gaps last
        middles = (~np.isnan(sample)).sum(axis=0, keepdims=True) // 2
        self.center = np.nan_to_num(np.take_along_axis(sample, middles, 0)[0]) * ~is_level
        ends = np.array([np.fmin.reduce(X), np.fmax.reduce(X)]) - self.center
        largest = np.fmax.reduce(np.abs(ends[:, ~is_level]), None, initial=float(is_level.any()))
        self.scale = scale_for(float(largest), 0.0)
        coarse = self._in_frame(X)
        caps = np.where(is_level, min(self.scale, _LEVEL_STEP) ** 2 * MISMATCH, inf)

        # Leaves in a random order bring every query near its donors early in the scan.
        order = np.pad(self._spatial_order(coarse), (0, -len(X) % LEAF), constant_values=-1)
        order = np.random.default_rng(0).permutation(order.reshape(-1, LEAF)).ravel()
        coarse = coarse[order]
        coarse[order < 0] = np.nan
        words = padded(coarse.size, np.float32)[:-PAD].reshape(-1, X.shape[1], LEAF)
        words[:] = coarse.reshape(-1, LEAF, X.shape[1]).transpose(0, 2, 1)
        present = np.packbits(words == words, axis=2, bitorder="little").view("<i8")[..., 0]
        boxes = np.stack([words.min(axis=2), words.max(axis=2)], axis=2)
        boxes[(present != 0) & (present != -1)] = -inf, inf
        self.leaves = Leaves(X[order], order, words, present.copy(), boxes, caps.astype(np.float32))

    def _in_frame(self, X: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            scaled = (X - self.center) * np.where(self.is_level, _LEVEL_STEP, self.scale)
        return scaled.clip(-FARTHEST, FARTHEST, out=scaled).astype(np.float32)

    def _spatial_order(self, coarse: np.ndarray) -> np.ndarray:
        """The rows as a k-d tree orders them, with gaps set apart from the values."""
        sample = np.nan_to_num(coarse[:: -(-len(coarse) // 1024)])
        spreads = np.where(self.is_level, self.scale, sample.std(axis=0, dtype=np.float64))
        columns = np.argsort(-spreads)[:_SPLIT_COLUMNS]
        guide = np.zeros((len(columns), len(coarse) + PAD), np.float32)
        for values, column in zip(guide, columns, strict=True):
            apart = -4 * float(np.abs(sample[:, column]).max()) - 1
            values[:-PAD] = np.nan_to_num(coarse[:, column], nan=apart)
        rows = padded(len(coarse), np.int32)
        rows[:-PAD] = np.arange(len(coarse))
        grow_tree(guide, rows, thread_count(self.n_jobs))
        return rows[:-PAD].astype(np.int64)

    def query(self, Q: np.ndarray, wanted: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """(cells, k) distances and rows by (distance, row), for each cell of ``wanted.nonzero()``.

        Where fewer than k rows can give a value and share a column, the rest are inf and -1.
        """
        columns = wanted.nonzero()[1].copy()
        firsts = np.append(0, wanted.sum(axis=1).cumsum())
        squares, rows = np.full((len(columns), k), inf), np.full((len(columns), k), -1, np.int64)
        cutoffs = np.full(len(columns), inf, np.float32)

        def answer(first: int) -> None:
            exact = Q[first : first + LEAF].copy()
            coarse = np.full((LEAF, Q.shape[1]), np.nan, np.float32)
            coarse[: len(exact)] = self._in_frame(exact)
            lengths = np.sqrt(np.nansum(coarse[:, ~self.is_level].astype(float) ** 2, axis=1))
            slack = 4 * ROUNDOFF * lengths + 4 * Q.shape[1] * SMALLEST
            _find(
                self.leaves, self.scale, exact, coarse, coarse.T.copy(), slack, firsts[first:],
                columns, cutoffs, squares, rows, np.full((3, LEAF), inf, np.float32),
            )  # fmt: skip

        map_in_threads(answer, range(0, len(Q), LEAF), self.n_jobs, report=True)
        return np.sqrt(squares * Q.shape[1]), rows


@primitive(types.int64)
def _near_box(
    e: Emitter, box: Value, caps: Value, width: Value, queries: Value, cutoffs: Value, shared: Value
) -> Value:
    """Which of (width, 64) queries may be within their cutoffs, for a mean square, of a leaf.

    `shared` takes the most columns that each can share with a row there.
    """
    zero, mask = Vector(F32, _BOX_LANES)(None), I64(0)
    for first in range(0, LEAF, _BOX_LANES):
        total, count = e.variable(zero), e.variable(zero)
        with e.loop(width) as column:
            values = e.read(queries, _BOX_LANES, e.mul(column, I64(LEAF)), first)
            low, high = (e.splat(e.item(box, column, column, end), _BOX_LANES) for end in range(2))
            gap = e.greater(e.fsub(low, values), e.fsub(values, high))
            both = e.fcmp_ordered("ord", gap, gap)
            e.update(count, e.fadd, e.select(both, e.splat(F32(1), _BOX_LANES), zero))
            gap = e.greater(gap, zero)
            cap = e.splat(e.item(caps, column), _BOX_LANES)
            e.update(total, e.fadd, e.lesser(e.fmul(gap, gap), cap))
        e.write(e.load(count), shared, first)
        mean = e.fdiv(e.load(total), e.load(count))  # NaN, and so not near, if none is shared
        near = e.bits(e.fcmp_ordered("<=", mean, e.read(cutoffs, _BOX_LANES, first)))
        mask = e.or_(mask, e.shl(near, I64(first)))
    return mask


@primitive()
def _score_leaf(
    e: Emitter, leaf: Value, caps: Value, width: Value, query: Value, scores: Value
) -> None:
    """Each row's sum of squares over the columns that it shares with the query."""
    zero = Vector(F32, LEAF)(None)
    total = e.variable(zero)
    with e.loop(width) as column:
        cap, value = e.item(caps, column), e.splat(e.item(query, column), LEAF)
        start = e.offset(leaf, e.mul(column, I64(LEAF)))
        with e.if_else(e.fcmp_ordered("<", cap, F32(inf)), likely=False) as (level, number):
            with level:
                differs = e.fcmp_ordered("!=", e.read(start, LEAF), value)
                e.update(total, e.fadd, e.select(differs, e.splat(cap, LEAF), zero))
            with number:
                gap, before = e.fsub(e.read(start, LEAF), value), e.load(total)
                e.store(e.greater(e.multiply_add(gap, gap, before), before), total)  # skips NaN
    e.write(e.load(total), scores)


@step
def _mean_square(leaves: Leaves, place: int, Q: np.ndarray, number: int) -> float:
    width = Q.shape[1]
    row, query, caps = at(leaves.exact, place * width), at(Q, number * width), at(leaves.caps, 0)
    total, count = 0.0, 0
    for column in range(width):
        square = (row[column] - query[column]) ** 2
        term = square if caps[column] == inf else MISMATCH * (square > 0)
        total += term if square == square else 0.0
        count += square == square
    return total / count


@entry
def _find(
    leaves: Leaves,
    scale: float,
    Q: np.ndarray,
    coarse: np.ndarray,
    transposed: np.ndarray,
    slack: np.ndarray,
    firsts: np.ndarray,
    columns: np.ndarray,
    cutoffs: np.ndarray,
    all_squares: np.ndarray,
    all_rows: np.ndarray,
    spare: np.ndarray,
) -> None:
    """Scan the leaves for up to 64 queries. Query i has the cells ``firsts[i]:firsts[i + 1]``."""
    width, k = Q.shape[1], all_rows.shape[1]
    widest, shared, scores = at(spare, 0), at(spare, LEAF), at(spare, 2 * LEAF)
    relative = 1 + 2 * (width + 8) * ROUNDOFF  # with `slack`, the bound on float32 differences
    for leaf in range(len(leaves.words)):
        box, present = at(leaves.boxes, 2 * width * leaf), at(leaves.present, width * leaf)
        words = at(leaves.words, width * leaf * LEAF)
        near = _near_box(box, leaves.caps, width, transposed, widest, shared)
        while near:
            number = lowest_bit(near)
            near &= near - 1
            query = at(coarse, number * width)
            _score_leaf(words, leaves.caps, width, query, scores)
            if not leaf_at_most(scores, widest[number] * shared[number]):
                continue
            cells, hits, comparable = range(firsts[number], firsts[number + 1]), 0, 0
            for cell in cells:
                passed = leaf_at_most(scores, cutoffs[cell] * shared[number])
                hits |= passed & present[columns[cell]]
            for column in range(width if hits else 0):
                comparable |= present[column] if query[column] == query[column] else 0
            hits &= comparable
            while hits:
                lane = lowest_bit(hits)
                hits &= hits - 1
                square = _mean_square(leaves, leaf * LEAF + lane, Q, number)
                row, widest[number] = leaves.rows[leaf * LEAF + lane], 0
                for cell in cells:
                    squares, rows, place = at(all_squares, cell * k), at(all_rows, cell * k), k
                    while place and present[columns[cell]] >> lane & 1:
                        if (square, row) > (squares[place - 1], rows[place - 1]):
                            break
                        place -= 1
                        if place + 1 < k:
                            squares[place + 1], rows[place + 1] = squares[place], rows[place]
                    if place < k:
                        squares[place], rows[place] = square, row
                        radius = sqrt(squares[k - 1]) * scale * relative + slack[number]
                        cutoffs[cell] = radius * radius
                    widest[number] = max(widest[number], cutoffs[cell])
