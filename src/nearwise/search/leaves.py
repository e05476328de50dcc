"""Store the points in leaf order: once exactly, and once in the filter's low precision."""

from typing import NamedTuple

import numpy as np

from nearwise.search.frame import Coordinates, coordinate, quantize
from nearwise.search.simd.emitter import entry
from nearwise.search.simd.vectors import at, copy_words, padded, prefetch
from nearwise.search.tiles import MAGNITUDES
from nearwise.search.tree import lanes_of
from nearwise.threads import map_in_threads

_PIECE = 2**17  # coordinates handled at a time: few enough to stay in the cache
_NONE = np.empty(0, np.float32)


class Leaves(NamedTuple):
    """The leaf with `place` p starts at ``words[p * width]``, and is stored column by column."""

    words: np.ndarray  # float64, float32, or pairs of int16 in the guise of float32
    width: int
    terms: np.ndarray  # (points + PAD,) float32: the part of a score that needs no query, if any
    units: np.ndarray  # what each point's integers count in; empty unless quantized


def encode_rows(X: np.ndarray, frame: Coordinates) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The int16 form of rows: their words, squared lengths and units."""
    rows, width = X.shape
    even = width + width % 2
    integers = np.empty(rows * even + 8, np.int16)[:-8].reshape(rows, even)
    squares, units = np.empty(rows, np.float32), np.empty(rows, np.float32)
    quantize(X, frame.center, frame.scale, np.empty((8, width + 8)), integers, squares, units)
    return integers.view(np.float32), squares, units


def store_leaves(
    points: np.ndarray,
    nodes: np.ndarray,
    frame: Coordinates,
    norm: int,
    precision: type,
    threads: int,
    source: tuple[np.ndarray, np.ndarray] | None = None,
) -> Leaves:
    """Encode `points` as int16, float32 or float64.

    With a `source` (X, rows), first fill them from those rows of X.
    """
    count, width = points.shape
    quantized, summed = precision is np.int16, precision is np.float32 and norm == MAGNITUDES
    words = (width + 1) // 2 if quantized else width
    # Tiles read past a short leaf, where a NaN would hide its neighbours: leave nothing unwritten.
    lanes = int(nodes["place"][-1]) + lanes_of.py_func(count - int(nodes["start"][-1]))
    terms = padded(count, np.float32) if quantized or summed else _NONE
    units = padded(count, np.float32) if quantized else _NONE
    leaves = Leaves(
        padded(lanes * words, np.float32 if quantized else precision), words, terms, units
    )
    piece = max(2, len(nodes) * _PIECE // points.size)

    def store(first: int) -> None:
        some = nodes[first : first + piece]
        end = first + len(some)
        start, stop = int(some["start"][0]), count
        if end < len(nodes):
            stop = int(nodes["start"][end])
        block = points[start:stop]
        if source is not None:
            gather_rows(source[0], source[1][start:stop], block)
        if quantized:
            encoded, terms[start:stop], units[start:stop] = encode_rows(block, frame)
            _transpose_words(some, encoded, start, leaves.words)
        else:
            _transpose_points(some, points, frame.center, frame.scale, leaves.words)
            if summed:
                _sum_rows(block, frame.center, frame.scale, terms[start:stop])

    map_in_threads(store, range(0, len(nodes), piece), threads)
    return leaves


@entry
def gather_rows(X: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """``out[:] = X[rows]``, asking for rows ahead of their use."""
    width = X.shape[1]
    ahead = 2 + 128 // (width + 4)
    for index in range(len(rows)):
        coming = at(X, rows[min(index + ahead, len(rows) - 1)] * width)
        prefetch(at(coming, width - 1))
        for column in range(0, width, 8):
            prefetch(at(coming, column))
        source, target = at(X, rows[index] * width), at(out, index * width)
        for column in range(width):
            target[column] = source[column]


def reorder_rows(X: np.ndarray, rows: np.ndarray) -> None:
    """``X[:] = X[rows]`` without a second matrix. `rows` is an int32 permutation, and is spoilt."""
    _follow_cycles(X, rows, np.empty(X.shape[1]))


@entry
def _follow_cycles(X: np.ndarray, rows: np.ndarray, spare: np.ndarray) -> None:
    width = X.shape[1]
    for first in range(len(rows)):
        if rows[first] == first:
            continue
        copy_words(spare, at(X, first * width), 2 * width)
        place = np.int64(first)
        while rows[place] != first:
            source = np.int64(rows[place])
            prefetch(at(X, rows[source] * width))
            copy_words(at(X, place * width), at(X, source * width), 2 * width)
            rows[place] = place
            place = source
        copy_words(at(X, place * width), spare, 2 * width)
        rows[place] = place


@entry
def _sum_rows(X: np.ndarray, center: np.ndarray, scale: float, sums: np.ndarray) -> None:
    for row in range(len(X)):
        total = 0.0
        for column in range(X.shape[1]):
            total += coordinate(X[row, column], center[column], scale)
        sums[row] = total


@entry
def _transpose_points(
    nodes: np.ndarray, points: np.ndarray, center: np.ndarray, scale: float, words: np.ndarray
) -> None:
    width = points.shape[1]
    for index in range(len(nodes)):
        node = nodes[index]
        size = node.stop - node.start
        lanes = lanes_of(size)
        for column in range(width if node.column < 0 else 0):
            source = at(points, node.start * width + column)
            target, middle = at(words, node.place * width + column * lanes), center[column]
            for lane in range(lanes):
                target[lane] = coordinate(source[min(lane, size - 1) * width], middle, scale)


@entry
def _transpose_words(nodes: np.ndarray, encoded: np.ndarray, first: int, words: np.ndarray) -> None:
    width = encoded.shape[1]
    for index in range(len(nodes)):
        node = nodes[index]
        size = node.stop - node.start
        lanes = lanes_of(size)
        for column in range(width if node.column < 0 else 0):
            source = at(encoded, (node.start - first) * width + column)
            target = at(words, node.place * width + column * lanes)
            for lane in range(lanes):
                target[lane] = source[min(lane, size - 1) * width]
