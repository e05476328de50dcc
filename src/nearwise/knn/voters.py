"""Neighbourhoods as voters: sets of allowed rows that are equally far and can vote as one."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from nearwise.compiling import kernel, subroutine
from nearwise.data.sampling import scramble
from nearwise.knn.outcomes import Outcomes, run_totals
from nearwise.search import Exclusion, Neighborhoods, Tolerance
from nearwise.search.simd.vectors import at, prefetch

_AHEAD = 16  # neighbours whose outcomes are fetched early, as a long table outgrows the cache


class Detail(IntEnum):
    """How finely rows are divided into voters. Each level serves whatever the ones before do."""

    POOLED = 0  # all rows of one class at one distance, so that many ties stay cheap
    RUNS = 1  # the consecutive places of one point and class
    SORTED = 2  # runs whose outcomes ascend, for medians and the like


class Voters(NamedTuple):
    """The voters of m queries. Query i owns ``offsets[i]:offsets[i + 1]``, nearest first."""

    queries: np.ndarray  # (m,) which of the caller's queries these are
    offsets: np.ndarray  # (m + 1,)
    distances: np.ndarray  # (voters,)
    counts: np.ndarray  # (voters,) rows
    sample_weights: np.ndarray  # (voters,) their total weight
    values: np.ndarray  # (voters,) their class, or their weighted mean response
    starts: np.ndarray  # (voters,) the first of `counts` places in Outcomes, unless POOLED
    beyond: np.ndarray  # (m,) as in Neighborhoods
    slack: np.ndarray  # (m,) the absolute part of the tie tolerance
    relative: float  # its relative part


def gather(
    chunk: Neighborhoods,
    outcomes: Outcomes,
    tolerance: Tolerance,
    exclusion: Exclusion | None,
    n_classes: int,
    detail: Detail,
) -> Voters:
    """The voters of a chunk; `n_classes` is 0 for regression."""
    queries = chunk.queries
    excluded = np.zeros((3, len(queries)), np.int64)
    excluded[2] = -1
    if exclusion is not None:
        _, low, high, _, own = exclusion.take(queries)
        excluded[0], excluded[1], excluded[2] = low, high, -1 if own is None else own
    ends = outcomes.sorted_ends if detail == Detail.SORTED else outcomes.run_ends
    offsets = np.zeros(len(queries) + 1, np.int64)
    capacity = len(chunk.points) * 5 // 4 + len(queries)  # a guess, which grows if points split
    while True:
        distances, sample_weights, values = np.empty((3, capacity))
        counts, starts = np.empty((2, capacity), np.int64)
        arrays: tuple[Any, ...] = distances, counts, sample_weights, values, starts
        pooled = detail == Detail.POOLED
        if _gather(chunk, outcomes, ends, excluded, n_classes, pooled, offsets, *arrays):
            break
        capacity *= 3
    filled = [array[: offsets[-1]] for array in arrays]
    per_query = chunk.beyond, tolerance.absolute[queries]
    return Voters._make([queries, offsets, *filled, *per_query, tolerance.relative])


@subroutine
def first_at_least(
    array: np.ndarray, start: int, stop: int, bound: float, origin: float = 0
) -> int:
    """The first index in [start, stop) of an ascending array whose value - `origin` >= `bound`."""
    while start < stop:
        middle = (start + stop) // 2
        if array[middle] - origin < bound:
            start = middle + 1
        else:
            stop = middle
    return start


@subroutine(refcounts=False)
def _usable(
    keys: np.ndarray,
    least: np.ndarray,
    greatest: np.ndarray,
    stretches: np.ndarray,
    start: int,
    stop: int,
    low: int,
    high: int,
    own: int,
) -> tuple[int, int]:
    """Where a query must leave the run [start, stop), which may be at once, and where it resumes.

    The blocks that are wholly excluded are one stretch of it, and only those at its edges are read
    key by key. The query's own group, if it is not -1, may cut out other stretches.
    """
    resume = stop
    if low < high:
        cut = first_at_least(greatest, start, stop, low)
        while cut < stop and least[cut] < high and not low <= keys[cut] < high:
            cut += 1
        if cut < stop and least[cut] < high:
            resume = cut + 1
            if least[cut] >= low:
                resume = first_at_least(greatest, resume, stop, high)
            stop = cut
    if own >= 0 and start < stop:
        codes, group = stretches[0], own << 32
        following = first_at_least(codes, np.int64(0), len(codes), group + start + 1)
        is_own = following < len(codes) and codes[following] >> 32 == own
        if is_own and stretches[1, following] < stop:
            return stretches[1, following], codes[following] - group
    return stop, resume


@kernel
def _gather(
    chunk: Neighborhoods,
    outcomes: Outcomes,
    ends: np.ndarray,
    excluded: np.ndarray,
    n_classes: int,
    pooled: bool,
    offsets: np.ndarray,
    distances: np.ndarray,
    counts: np.ndarray,
    sample_weights: np.ndarray,
    values: np.ndarray,
    starts: np.ndarray,
) -> bool:
    """Fill the voters' arrays, or return False if they are too short.

    `excluded` is (3, m): the low, high and own of an Exclusion.
    """
    first, keys, stretches, sums = outcomes.first, outcomes.keys, outcomes.stretches, outcomes.sums
    least, greatest = outcomes.least_keys, outcomes.greatest_keys
    row_values, row_weights = outcomes.values, outcomes.sample_weights
    latest = np.zeros(n_classes + 1, np.int64)  # by class: the last voter made, plus one
    size = 0
    for query in range(excluded.shape[1]):
        low, high, own = excluded[0, query], excluded[1, query], excluded[2, query]
        for entry in range(chunk.offsets[query], chunk.offsets[query + 1]):
            if entry + 2 * _AHEAD < len(chunk.points):
                prefetch(at(first, chunk.points[entry + 2 * _AHEAD]))
                coming = first[chunk.points[entry + _AHEAD]]
                prefetch(at(row_values, coming))
                prefetch(at(row_weights, coming))
            point, distance = chunk.points[entry], chunk.distances[entry]
            start, end = first[point], first[point + 1]
            alone = end - start == 1  # and so allowed, or the search would not have listed it
            while start < end:
                stop = resume = end
                if not alone:
                    stop, resume = _usable(
                        keys, least, greatest, stretches, start, ends[start], low, high, own
                    )
                if start < stop:
                    weight, value = row_weights[start], row_values[start]
                    if stop - start > 1:
                        weight, moment = run_totals(row_values, row_weights, sums, start, stop)
                        if not n_classes and weight > 0:
                            value = moment / weight
                    label = int(value) if n_classes else 0
                    voter = latest[label] - 1
                    if pooled and voter >= offsets[query] and distances[voter] == distance:
                        counts[voter] += stop - start
                        sample_weights[voter] += weight
                        if weight > 0:
                            share = weight / sample_weights[voter]
                            values[voter] += (value - values[voter]) * share
                    elif size == len(counts):
                        return False
                    else:
                        distances[size], counts[size] = distance, stop - start
                        sample_weights[size], values[size], starts[size] = weight, value, start
                        size += 1
                        latest[label] = size
                start = resume
        offsets[query + 1] = size
    return True


def draw_ties(voters: Voters, outcomes: Outcomes, k: int, seeds: np.ndarray) -> Voters:
    """Each query's nearest k rows as voters of their own, with tied rows in a random order.

    `voters` must not be POOLED. `seeds` is (m,) uint64. The first rows drawn do not depend on k.
    """
    offsets = np.zeros_like(voters.offsets)
    sources, places = np.empty((2, k * len(seeds)), np.int64)
    _draw(voters, k, seeds, offsets, sources, places)
    sources, places = sources[: offsets[-1]], places[: offsets[-1]]
    return voters._replace(
        offsets=offsets,
        distances=voters.distances[sources],
        counts=np.ones(len(places), np.int64),
        sample_weights=outcomes.sample_weights[places],
        values=outcomes.values[places],
        starts=places,
    )


@kernel
def _draw(
    voters: Voters,
    k: int,
    seeds: np.ndarray,
    offsets: np.ndarray,
    sources: np.ndarray,
    places: np.ndarray,
) -> None:
    """Fill in, for each row drawn, the voter that it came from and its place in Outcomes."""
    drawn = np.empty(k, np.int64)  # ascending positions, within the tied block, already taken
    size = 0
    for query in range(len(seeds)):
        state = seeds[query]
        start, last = voters.offsets[query], voters.offsets[query + 1]
        while start < last and size - offsets[query] < k:
            limit = voters.distances[start] * (1 + voters.relative) + voters.slack[query]
            stop, tied = start, 0
            while stop < last and voters.distances[stop] <= limit:
                tied += voters.counts[stop]
                stop += 1
            for taken in range(min(tied, k - (size - offsets[query]))):
                state = scramble(state)
                position = np.int64(state % np.uint64(tied - taken))
                slot = 0
                while slot < taken and drawn[slot] <= position:
                    position += 1
                    slot += 1
                for later in range(taken, slot, -1):
                    drawn[later] = drawn[later - 1]
                drawn[slot] = position
                voter = start
                while position >= voters.counts[voter]:
                    position -= voters.counts[voter]
                    voter += 1
                sources[size], places[size] = voter, voters.starts[voter] + position
                size += 1
            start = stop
        offsets[query + 1] = size
