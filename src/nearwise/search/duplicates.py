"""Collapse identical rows into points, and list the rows of each point."""

from typing import NamedTuple

import numpy as np
from numba import types

from nearwise.search.simd.emitter import I1, I32, I64, Emitter, Value, entry, primitive
from nearwise.search.simd.vectors import at, bit_length, float_bits, prefetch, squared_distance

_MIXERS = 0x2545F4914F6CDD1D, 0x5851F42D4C957F2D
_LOW_HALF = 2**32 - 1
_WINDOW = 8  # slots looked at together
_AHEAD = 32  # rows between asking for memory and using it


class Members(NamedTuple):
    """Point p is the rows ``rows[starts[p]:starts[p + 1]]``, ascending.

    Where no two rows are alike, `starts` is empty and point p is ``rows[p]``.
    """

    rows: np.ndarray  # (n,) int32
    starts: np.ndarray  # (points + 1,) or (0,) int32
    firsts: np.ndarray  # (points,) int32: each point's first row

    def point_of_row(self) -> np.ndarray:
        points = np.arange(len(self.firsts))
        result = np.empty(len(self.rows), np.int64)
        result[self.rows] = points.repeat(np.diff(self.starts)) if len(self.starts) else points
        return result


NO_MEMBERS = Members(*np.empty((3, 0), np.int32))


@entry
def hash_rows(X: np.ndarray, center: np.ndarray, hashes: np.ndarray, lengths: np.ndarray) -> int:
    """Give equal rows equal int32 hashes, and return the bits of the largest |x - center|.

    As integers, infinities and NaN rank above all finite numbers, so they show in the result.
    Unless empty, `lengths` takes the leading 32 bits of each row's squared distance from `center`.
    """
    rows, width = X.shape
    largest = 0
    for row in range(rows):
        values = at(X, row * width)
        total = 0
        for column in range(width):
            largest = max(largest, float_bits(abs(values[column] - center[column])))
            bits = float_bits(values[column] + 0.0)  # Adding zero turns -0.0 into 0.0.
            mixed = ((bits ^ (bits >> 32)) + column * _MIXERS[0]) * _MIXERS[1]
            total += mixed ^ (mixed >> 29)
        hashes[row] = (total * _MIXERS[0]) >> 32
        if len(lengths):
            lengths[row] = float_bits(squared_distance(values, center, width)) >> 32
    return largest


def collapse(X: np.ndarray) -> Members:
    """The distinct rows of a finite matrix, as points in the order of their first rows."""
    hashes = np.empty(len(X), np.int32)
    hash_rows(X, np.zeros(X.shape[1]), hashes, hashes[:0])
    return list_members(*find_originals(X, hashes))


def find_originals(X: np.ndarray, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows that copy no earlier row, and for every row the first that equals it.

    The second array is empty where no two rows are alike.
    """
    table = np.zeros(2 * len(X) + _WINDOW, np.int32)
    table[-_WINDOW:] = 2**31 - 1  # past the end: neither empty nor any earlier row
    distinct, originals = np.empty(len(X), np.int32), np.empty(len(X), np.int32)
    count, piece = 0, max(1, 2**24 // X.shape[1])
    for start in range(0, len(X), piece):  # in pieces, so that Ctrl-C is heard
        stop = min(start + piece, len(X))
        count = _enter_rows(X, hashes, table, start, stop, count, distinct, originals)
    return (distinct[:count].copy(), originals) if count < len(X) else (distinct, NO_MEMBERS.rows)


@primitive(types.int64)
def _skip_others(e: Emitter, table: Value, slot: Value, tag: Value, shift: Value) -> Value:
    """The first slot from here that is empty or has the tag, or else the window's last.

    A branch for each slot would be mispredicted for every third row.
    """
    slots = e.read(table, _WINDOW, slot)
    tags, shifts = (e.splat(e.trunc(value, I32), _WINDOW) for value in (tag, shift))
    stops = (
        e.bits(e.icmp_signed("==", values, slots.type(None)))
        for values in (slots, e.lshr(e.xor(slots, tags), shifts))
    )
    return e.add(slot, e.cttz(e.or_(e.or_(*stops), I64(1 << _WINDOW - 1)), I1(1)))


@entry
def _enter_rows(
    X: np.ndarray,
    hashes: np.ndarray,
    table: np.ndarray,
    start: int,
    stop: int,
    count: int,
    distinct: np.ndarray,
    originals: np.ndarray,
) -> int:
    """Look rows up in an open hash table, adding the new ones to it and to `distinct`.

    A slot holds a row number plus one, and some bits of the hash in whatever room is left.
    """
    rows, width = X.shape
    shift = bit_length(rows)
    for row in range(start, stop):
        coming = hashes[min(row + _AHEAD, rows - 1)] & _LOW_HALF
        prefetch(at(table, coming * rows >> 31))
        prefetch(at(table, (coming * rows >> 31) + _WINDOW - 1))
        slot = (hashes[row] & _LOW_HALF) * rows >> 31
        tag = (hashes[row] << shift) & (_LOW_HALF >> 1)
        original = row
        if 2 * count > row:  # A copy is most often in its own slot.
            slot = _skip_others(table, slot, tag, shift)
        while table[slot]:
            other = (table[slot] ^ tag) - 1
            if other < row:
                mine, theirs = at(X, row * width), at(X, other * width)
                differences = 0
                for column in range(width):
                    differences += mine[column] != theirs[column]
                if not differences:
                    original = other
                    break
            slot = _skip_others(table, slot + 1 if slot + 1 < 2 * rows else 0, tag, shift)
        originals[row] = original
        if original == row:
            table[slot] = tag | (row + 1)
            distinct[count] = row
            count += 1
    return count


def list_members(firsts: np.ndarray, originals: np.ndarray) -> Members:
    """The rows of each point, given each point's first row and each row's original."""
    if not len(originals):
        return Members(firsts, np.empty(0, np.int32), firsts)
    members = Members(np.empty_like(originals), np.zeros(len(firsts) + 1, np.int32), firsts)
    _sort_by_point(originals, np.zeros_like(originals), *members)
    return members


@entry
def _sort_by_point(
    originals: np.ndarray,
    places: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    firsts: np.ndarray,
) -> None:
    for row in range(len(originals)):
        places[originals[row]] += 1
    for point in range(len(firsts)):
        starts[point + 1] = starts[point] + places[firsts[point]]
        places[firsts[point]] = starts[point]
    for row in range(len(originals)):
        rows[places[originals[row]]] = row
        places[originals[row]] += 1
