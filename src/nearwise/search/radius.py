"""Radius search: a walk whose cutoffs are known from the start, and an answer of unknown size."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nearwise.errors import InputError
from nearwise.search.duplicates import Members
from nearwise.search.nearest_rows import merge_tied
from nearwise.search.neighborhoods import Neighborhoods
from nearwise.search.simd.emitter import entry
from nearwise.search.simd.vectors import at
from nearwise.threads import map_in_threads

_BYTES_PER_PAIR = 32  # a distance and a row, held twice while they are put in order
_ALWAYS_FITS = 2**22  # pairs
_SAMPLES = (16, 256, 4096)  # of queries, each tried only if the last leaves a doubt
_MAX_SURPLUS = 1.1  # candidates kept for each pair; under some metrics the filter passes far more
_USUAL_COUNT = 32  # neighbours to make room for, without a sample

# (which queries or None for all, the neighbours to expect of each, what to do with each chunk)
MapChunks = Callable[[np.ndarray | None, int, Callable[[Neighborhoods], None]], object]


class Within(NamedTuple):
    """Query i's neighbours are the entries ``offsets[i]:offsets[i + 1]``, as in a CSR matrix."""

    distances: np.ndarray  # (pairs,) float64
    rows: np.ndarray  # (pairs,) int64
    offsets: np.ndarray  # (queries + 1,) int64

    def split(self, values: np.ndarray) -> np.ndarray:
        """(pairs,) values as an array of each query's array."""
        ends = self.offsets.tolist()
        parts = [values[start:stop] for start, stop in pairwise(ends)]
        return np.fromiter(parts, object, len(parts))


def rows_within(
    search: MapChunks, radii: np.ndarray, members: Members, own: bool, n_jobs: int | None
) -> Within:
    """The rows within each query's radius. If `own`, query i is row i, and does not list itself."""
    limit = _max_pairs(len(radii) * len(members.rows))
    expected = _expected_count(search, radii, members, limit)
    offsets = np.zeros(len(radii) + 1, np.int64)
    chunks: list[Neighborhoods] = []
    totals: list[int] = []

    def keep(chunk: Neighborhoods) -> None:
        counts = _counts(chunk, radii[chunk.queries], members) - own
        offsets[chunk.queries + 1] = counts
        totals.append(int(counts.sum()))
        if (total := sum(totals)) > limit:  # which a sample can miss
            raise _too_many("at least", total, limit)
        is_loose = len(chunk.points) > _MAX_SURPLUS * counts.sum()
        chunks.append(_trimmed(chunk, radii[chunk.queries]) if is_loose else chunk)

    search(None, expected, keep)
    np.cumsum(offsets, out=offsets)
    found = Within(np.empty(offsets[-1]), np.empty(offsets[-1], np.int64), offsets)

    def write(_: int) -> None:
        chunk = chunks.pop()
        longest = int((offsets[chunk.queries + 1] - offsets[chunk.queries]).max()) + 1
        _write(*chunk[:4], members, own, found, np.empty((3, longest), np.int64))

    map_in_threads(write, range(len(chunks)), n_jobs)
    return found


def _trimmed(chunk: Neighborhoods, radii: np.ndarray) -> Neighborhoods:
    inside = np.flatnonzero(chunk.distances <= radii.repeat(np.diff(chunk.offsets)))
    offsets = np.searchsorted(inside, chunk.offsets)
    return chunk._replace(
        offsets=offsets, points=chunk.points[inside], distances=chunk.distances[inside]
    )


def _max_pairs(possible: int) -> int:
    if possible <= _ALWAYS_FITS:
        return possible
    from psutil import virtual_memory

    return virtual_memory().available // _BYTES_PER_PAIR


def _expected_count(search: MapChunks, radii: np.ndarray, members: Members, limit: int) -> int:
    """The mean number of neighbours in a sample. It refuses an answer that is surely too large."""
    queries, mean = len(radii), float(_USUAL_COUNT)
    for size in _SAMPLES:
        if 8 * size > queries:
            break
        which = (2 * np.arange(size) + 1) * queries // (2 * size)
        counts = _sample_counts(search, which, int(mean), radii[which], members)
        mean, error = counts.mean(), counts.std() / np.sqrt(size)
        if (mean - 3 * error) * queries > limit:
            raise _too_many("about", mean * queries, limit)
        if 10 * mean * queries < limit:
            break
    return int(mean) + 1


def _sample_counts(
    search: MapChunks, which: np.ndarray, expected: int, radii: np.ndarray, members: Members
) -> np.ndarray:
    counts = np.empty(len(which), np.int64)

    def count(chunk: Neighborhoods) -> None:
        counts[chunk.queries] = _counts(chunk, radii[chunk.queries], members)

    search(which, expected + 1, count)
    return counts


def _too_many(roughly: str, pairs: float, limit: int) -> InputError:
    needed, free = (count * _BYTES_PER_PAIR / 1e9 for count in (pairs, limit))
    return InputError(
        f"This radius takes in {roughly} {pairs:,.0f} pairs of rows, which need {needed:,.1f} GB, "
        f"but {free:,.1f} GB of memory is free. Use a smaller radius, or fewer queries at a time."
    )


def _counts(chunk: Neighborhoods, radii: np.ndarray, members: Members) -> np.ndarray:
    counts = np.empty(len(radii), np.int64)
    _count(chunk.offsets, chunk.points, chunk.distances, radii, members.starts, counts)
    return counts


@entry
def _count(
    offsets: np.ndarray,
    points: np.ndarray,
    distances: np.ndarray,
    radii: np.ndarray,
    starts: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Count each query's rows, less the few that the filter let through from beyond the radius."""
    for number in range(len(radii)):
        first, stop = offsets[number], offsets[number + 1]
        while stop > first and distances[stop - 1] > radii[number]:
            stop -= 1
        counts[number] = 0 if len(starts) else stop - first
        for place in range(first, stop if len(starts) else first):
            counts[number] += starts[points[place] + 1] - starts[points[place]]


@entry
def _write(
    queries: np.ndarray,
    offsets: np.ndarray,
    points: np.ndarray,
    distances: np.ndarray,
    members: Members,
    own: bool,
    found: Within,
    spare: np.ndarray,
) -> None:
    rows, heap, ends = at(spare, 0), at(spare, spare.shape[1]), at(spare, 2 * spare.shape[1])
    to_distances, to_rows = at(found.distances, 0), at(found.rows, 0)
    firsts, near, chosen = at(members.firsts, 0), at(distances, 0), at(points, 0)
    for number in range(len(queries)):
        query, place, stop = queries[number], offsets[number], offsets[number + 1]
        written, end = found.offsets[query], found.offsets[query + 1]
        itself = query if own else -1
        while written < end and not len(members.starts):
            to_distances[written], to_rows[written] = near[place], firsts[chosen[place]]
            written += to_rows[written] != itself
            place += 1
        while written < end:
            size = 1
            while place + size < stop and near[place + size] == near[place]:
                size += 1
            tied, wanted = at(points, place), end - written + 1
            for index in range(merge_tied(members, tied, size, rows, wanted, heap, ends)):
                if rows[index] != itself:
                    to_distances[written], to_rows[written] = near[place], rows[index]
                    written += 1
            place += size
