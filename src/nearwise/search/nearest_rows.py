"""From neighbourhoods of points to exactly k rows, ordered by (distance, row)."""

import numpy as np

from nearwise.search.duplicates import Members
from nearwise.search.neighborhoods import Neighborhoods
from nearwise.search.simd.emitter import Pointer, entry, step
from nearwise.search.simd.vectors import at, prefetch


def write_rows(
    chunk: Neighborhoods, members: Members, askers: Members, distances: np.ndarray, rows: np.ndarray
) -> None:
    """Fill the chunk's part of two (queries, k) arrays.

    Unless `askers` is empty, each query stands for the rows that it lists. If it is `members`
    itself, the neighbourhoods hold k + 1 rows, and each row gets those other than itself.
    """
    own = askers is members
    wanted = rows.shape[1] + own
    spare = np.empty((3, wanted + 1), np.int64)
    _write_rows(*chunk[:4], members, askers, own, distances, rows, np.empty(wanted), spare)


@step
def merge_tied(
    members: Members,
    tied: Pointer,
    size: int,
    out: Pointer,
    wanted: int,
    heap: Pointer,
    ends: Pointer,
) -> int:
    """Write the lowest rows of some points, ascending; returns how many, at most `wanted`.

    The points come in the order of their first rows, and so already form a heap.
    """
    rows, starts = at(members.rows, 0), at(members.starts, 0)
    size = min(size, wanted)
    for index in range(size):
        heap[index], ends[index] = starts[tied[index]], starts[tied[index] + 1]
    written = 0
    while size and written < wanted:
        out[written] = rows[heap[0]]
        written += 1
        place, end = heap[0] + 1, ends[0]
        if place == end:
            size -= 1
            place, end = heap[size], ends[size]
        parent, child = 0, 1
        while child < size:
            child += child + 1 < size and rows[heap[child + 1]] < rows[heap[child]]
            if rows[place] < rows[heap[child]]:
                break
            heap[parent], ends[parent] = heap[child], ends[child]
            parent, child = child, 2 * child + 1
        heap[parent], ends[parent] = place, end
    return written


@entry
def _write_rows(
    queries: np.ndarray,
    offsets: np.ndarray,
    points: np.ndarray,
    distances: np.ndarray,
    members: Members,
    askers: Members,
    own: bool,
    all_distances: np.ndarray,
    all_rows: np.ndarray,
    spare_distances: np.ndarray,
    spare: np.ndarray,
) -> None:
    k, wanted = all_rows.shape[1], len(spare_distances)
    rows, member_rows, collapsed = at(spare, 0), at(members.rows, 0), len(members.starts) > 0
    for number in range(len(queries)):
        coming = queries[min(number + 4, len(queries) - 1)]
        coming = askers.firsts[coming] if len(askers.rows) else coming
        for column in (0, k // 2, k - 1):
            prefetch(at(all_distances, coming * k + column))
            prefetch(at(all_rows, coming * k + column))

        entry, stop = offsets[number], offsets[number + 1]
        near = at(spare_distances, 0) if collapsed else at(distances, entry)
        filled = 0
        while filled < wanted:
            if collapsed:
                size = 1
                while entry + size < stop and distances[entry + size] == distances[entry]:
                    size += 1
                heap, ends = at(spare, wanted + 1), at(spare, 2 * wanted + 2)
                tied, out = at(points, entry), at(rows, filled)
                for _ in range(merge_tied(members, tied, size, out, wanted - filled, heap, ends)):
                    near[filled] = distances[entry]
                    filled += 1
                entry += size
            else:
                rows[filled] = member_rows[at(points, entry)[filled]]
                filled += 1

        first, last = queries[number], queries[number] + 1
        if len(askers.starts):
            first, last = askers.starts[first], askers.starts[last]
        for place in range(first, last):
            target = askers.rows[place] if len(askers.rows) else place
            to_distances, to_rows = at(all_distances, target * k), at(all_rows, target * k)
            skipped = 0
            for column in range(k):
                skipped |= own & (rows[column] == target)
                to_distances[column], to_rows[column] = (
                    near[column + skipped],
                    rows[column + skipped],
                )
