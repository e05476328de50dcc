"""From candidates to answers: exact distances, their order, and the cut at the k-th row."""

from math import inf

import numpy as np

from nearwise.search.candidates import Candidates
from nearwise.search.distances import measure
from nearwise.search.duplicates import Members
from nearwise.search.exclusions import Keys, count_allowed
from nearwise.search.simd.emitter import Pointer, entry, step
from nearwise.search.simd.networks import BLOCK, LAST_KEY, sort_keys
from nearwise.search.simd.vectors import at, bit_length, float_bits, prefetch


@step
def sort_entries(
    exact: Pointer,
    chosen: Pointer,
    count: int,
    firsts: Pointer,
    row_bits: int,
    keys: Pointer,
    distances: Pointer,
    points: Pointer,
) -> None:
    """Write the entries to `distances` and `points`, in the order of (distance, first row).

    A key holds a distance's leading bits, the row and the entry's place. That nearly always
    settles it. If not, two stable passes follow: on the distances' last bits, and on the rest.
    """
    place_bits = bit_length(count)
    places, both_bits = (1 << place_bits) - 1, place_bits + row_bits
    for index in range(BLOCK):
        keys[count + index] = LAST_KEY
    for index in range(count):
        leading = float_bits(exact[index]) >> both_bits << both_bits
        keys[index] = leading | np.int64(firsts[chosen[index]]) << place_bits | index
    for attempt in range(3):
        sort_keys(keys, count)
        previous, disordered = 0.0, False
        for index in range(count):
            place = keys[index] & places
            distance = exact[place]
            distances[index], points[index] = distance, chosen[place]
            disordered |= distance < previous
            previous = distance
        if not disordered:
            break
        for index in range(count):
            exact[index], chosen[index] = distances[index], points[index]
            bits = float_bits(distances[index])
            keys[index] = (bits & ~places if attempt else (bits & places) << place_bits) | index


@entry
def rank_candidates(
    record: np.ndarray,
    all_points: np.ndarray,
    members: Members,
    row_keys: Keys,
    Q: np.ndarray,
    barred: np.ndarray,
    found: Candidates,
    exact: np.ndarray,
    keys: np.ndarray,
    offsets: np.ndarray,
    all_chosen: np.ndarray,
    all_distances: np.ndarray,
    beyond: np.ndarray,
) -> None:
    """Write the last four arguments as in `Neighborhoods`, ties in the order of their first rows.

    `exact` and `keys` are room for the longest list + `BLOCK`. A dropped query gets no entries.
    """
    params, width = record[0], Q.shape[1]
    firsts, starts = at(members.firsts, 0), at(members.starts, 0)
    row_bits = bit_length(len(members.rows))
    offsets[0] = written = 0
    for number in range(len(Q)):
        following = found.queries[min(number + 2, len(Q) - 1)]
        for index in range(min(following.count, BLOCK)):
            point = at(found.points, following.start)[index]
            prefetch(at(all_points, point * width))
            prefetch(at(firsts, point))
        query = found.queries[number]
        count, chosen = max(int(query.count), 0), at(found.points, query.start)
        points, distances = at(all_chosen, written), at(all_distances, written)
        measure(
            params, at(Q, number * width), at(all_points, 0), width, chosen, count, at(exact, 0)
        )
        if count == 1:
            points[0], distances[0] = chosen[0], exact[0]
        else:
            sort_entries(
                at(exact, 0), chosen, count, firsts, row_bits, at(keys, 0), distances, points
            )

        # Count rows up to the k-th, and then take in its ties.
        size = rows = 0 if len(members.starts) else min(params.k, count)
        while size < count and rows < params.k:
            start = starts[points[size]]
            copies = starts[points[size] + 1] - start
            if params.excluding and copies > 1:
                low, limit_key = barred[0, number], barred[1, number]
                copies = count_allowed(params.excluding, row_keys, start, copies, low, limit_key)
            rows += copies
            size += 1
        if size < count:
            kth = distances[size - 1]
            limit = kth + (params.relative * kth + query.absolute)
            while size < count and not distances[size] > limit:
                size += 1
        beyond[number] = distances[size] if params.beyond and size < count else inf
        written += size
        offsets[number + 1] = written
