"""Hamming and Jaccard search: rows packed into bits, and a scan that counts those that differ.

Each column's values are numbered, and bit b of every number goes in *plane* b. Two rows differ in
a column if they do in any plane, so one population count compares 32 columns.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import types

from nearwise.errors import InputError
from nearwise.search.duplicates import Members, collapse
from nearwise.search.neighborhoods import Neighborhoods
from nearwise.search.simd.emitter import F32, I32, I64, Emitter, Value, Vector, entry, primitive
from nearwise.search.simd.networks import BLOCK, LAST_KEY, sort_keys
from nearwise.search.simd.vectors import LEAF, at, first_bits, lowest_bit
from nearwise.threads import map_in_threads, stop_if_abandoned

BIT_METRICS = ("hamming", "jaccard")
MAX_COLUMNS = 2**16  # so that 32 bits tell any two distances apart
_POINT_BITS = 30
_POOL = 2**16  # entries in a chunk, beyond those of its last query
_WORK = 2**26  # words that a batch compares: a fraction of a second
_LANES = 32  # points scored at once: with their totals, they fit in 16 registers


class Packing(NamedTuple):
    """Turns rows into (rows, words × planes) 32-bit words, held as float64."""

    levels: tuple[np.ndarray, ...]  # each column's sorted values; none for Jaccard's sets
    planes: int

    @classmethod
    def of(cls, X: np.ndarray, metric: str) -> "Packing":
        if X.shape[1] > MAX_COLUMNS:
            raise InputError(
                f"X has {X.shape[1]:,} columns, but the limit for {metric} is {MAX_COLUMNS:,}."
            )
        if metric == "jaccard":
            return cls((), 1)
        levels = tuple(np.unique(column) for column in X.T)
        return cls(levels, max(map(len, levels)).bit_length())  # with a number for unseen values

    def __call__(self, X: np.ndarray) -> np.ndarray:
        words = np.zeros((-(-X.shape[1] // 32), self.planes, len(X)), np.uint32)
        for position, column in enumerate(X.T):
            codes = np.ascontiguousarray(column) != 0
            if self.levels:
                levels = self.levels[position]
                codes = np.searchsorted(levels, column)
                codes[levels.take(codes, mode="clip") != column] = len(levels)
            for plane, word in enumerate(words[position // 32]):
                word |= (codes.astype(np.uint32) >> plane & 1) << position % 32
        return np.ascontiguousarray(words.reshape(len(words) * self.planes, -1).T, np.float64)


class BitLayout(NamedTuple):
    """The distinct packed rows, in the order of their first rows."""

    points: np.ndarray  # (points, words × planes) float64
    members: Members
    leaves: np.ndarray  # (leaves, words × planes, LEAF) int32
    sizes: np.ndarray  # (leaves, LEAF) int32: the members of each set, for Jaccard
    planes: int
    columns: int  # Hamming's denominator, or 0 for Jaccard

    @classmethod
    def of(cls, X: np.ndarray, packing: Packing) -> "BitLayout":
        packed = packing(X)
        members = collapse(packed)
        points = packed[members.firsts]
        words, sizes = _words(np.pad(points, ((0, -len(points) % LEAF), (0, 0))))
        leaves = words.reshape(-1, LEAF, words.shape[1]).transpose(0, 2, 1).copy()
        return cls(points, members, leaves, sizes, packing.planes, len(packing.levels))


def _words(packed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    words = packed.astype(np.uint32)
    return words.view(np.int32), np.bitwise_count(words).sum(axis=1, dtype=np.int32)


class BitSearch(NamedTuple):
    """Finds each query's first k points by (distance, first row), or all within its radius."""

    layout: BitLayout
    Q: np.ndarray
    k: int
    radii: np.ndarray | None = None

    def map(self, function: Callable[[Neighborhoods], Any], threads: int | None) -> list[Any]:
        layout, count = self.layout, len(self.Q)
        size, total = min(max(_WORK // layout.leaves.size, 1), 1024), len(layout.points)
        k = min(self.k, total) if self.radii is None else total
        radii = np.ones(count) if self.radii is None else np.minimum(self.radii, 1)

        def answer(first: int) -> list[Any]:
            last, results = min(first + size, count), []
            keys, exact = np.empty(total + BLOCK, np.int64), np.empty(total)
            points, distances = np.empty(_POOL + k, np.int64), np.empty(_POOL + k)
            while first < last:
                stop_if_abandoned()
                offsets = np.zeros(last - first + 1, np.int64)
                done = _scan(
                    *layout[2:], *_words(self.Q[first:last]), k, radii[first:last],
                    keys, exact, np.empty(LEAF, np.int32), offsets, points, distances,
                )  # fmt: skip
                found = points[: offsets[done]].copy(), distances[: offsets[done]].copy()
                which, beyond = np.arange(first, first + done), np.full(done, np.inf)
                results.append(function(Neighborhoods(which, offsets[: done + 1], *found, beyond)))
                first += done
            return results

        parts = map_in_threads(answer, range(0, count, size), threads, report=True)
        return [result for part in parts for result in part]


@primitive(types.int64)
def _bit_tile(
    e: Emitter,
    leaf: Value,
    query: Value,
    width: Value,
    planes: Value,
    sizes: Value,
    slope: Value,
    intercept: Value,
    counts: Value,
) -> Value:
    """Count the columns in which a leaf's points differ from the query.

    Returns the mask of those whose count is at most ``slope * size + intercept``.
    """
    words, floats, mask = Vector(I32, _LANES), Vector(F32, _LANES), I64(0)
    for first in range(0, LEAF, _LANES):
        total, word = e.variable(words(None)), e.variable(I64(0))
        with e.loop(width):
            differing = e.variable(words(None))
            with e.loop(planes):
                place = e.load(word)
                block = e.read(leaf, _LANES, e.mul(place, I64(LEAF)), first)
                e.update(differing, e.or_, e.xor(block, e.splat(e.item(query, place), _LANES)))
                e.update(word, e.add, I64(1))
            e.update(total, e.add, e.named(f"llvm.ctpop.v{_LANES}i32", words, e.load(differing)))
        e.write(e.load(total), counts, first)
        size = e.sitofp(e.read(sizes, _LANES, first), floats)
        most = e.multiply_add(size, e.splat(slope, _LANES), e.splat(intercept, _LANES))
        near = e.bits(e.fcmp_ordered("<=", e.sitofp(e.load(total), floats), most))
        mask = e.or_(mask, e.shl(near, I64(first)))
    return mask


@entry
def _scan(
    leaves: np.ndarray,
    sizes: np.ndarray,
    planes: int,
    columns: int,
    Q: np.ndarray,
    query_sizes: np.ndarray,
    k: int,
    radii: np.ndarray,
    keys: np.ndarray,
    exact: np.ndarray,
    counts: np.ndarray,
    offsets: np.ndarray,
    points: np.ndarray,
    distances: np.ndarray,
) -> int:
    """Write queries' neighbourhoods until the pool is full, and return how many were written."""
    total, width = len(exact), Q.shape[1]
    for number in range(len(Q)):
        limit, own_size, kept = radii[number], query_sizes[number], 0
        for start in range(0, total, LEAF):
            # Sets of sizes a and b that differ in h members are 2h / (a + b + h) apart.
            slope = 0.0 if columns else limit / (2 - limit)
            intercept = (limit * columns if columns else slope * own_size) + 0.05  # for rounding
            mask = first_bits(total - start) & _bit_tile(
                at(leaves, start * width), at(Q, number * width), width // planes, planes,
                at(sizes, start), np.float32(slope), np.float32(intercept), counts,
            )  # fmt: skip
            while mask:
                lane = lowest_bit(mask)
                mask &= mask - 1
                point, count = start + lane, counts[lane]
                distance = count / (columns or max((own_size + sizes[point] + count) // 2, 1))
                if distance <= limit:
                    exact[point] = distance
                    keys[kept] = np.int64(distance * 2.0**32) << _POINT_BITS | point
                    kept += 1
            if kept >= 2 * k or start + LEAF >= total:
                for spare in range(BLOCK):
                    keys[kept + spare] = LAST_KEY
                sort_keys(at(keys, 0), kept)
                if kept >= k:  # A later point that only ties with the k-th comes after it.
                    kept, limit = k, exact[keys[k - 1] & (2**_POINT_BITS - 1)] - 2.0**-40
        written = offsets[number]
        for place in range(kept):
            point = keys[place] & (2**_POINT_BITS - 1)
            points[written + place], distances[written + place] = point, exact[point]
        offsets[number + 1] = written + kept
        if written + kept > _POOL:
            return number + 1
    return len(Q)
