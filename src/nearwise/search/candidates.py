"""Each query's list of candidates: the points that the filter could not rule out.

Candidates are only appended. Every so often the list is *tightened*: its k-th score gives a new
cutoff, and whatever exceeds that is dropped. No exact distance is computed until the end.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np

from nearwise.search.bounds import BOUND, cutoffs_of, radius_of
from nearwise.search.simd.emitter import Pointer, Record, entry, helper, step
from nearwise.search.simd.networks import select_of_16, select_of_32
from nearwise.search.simd.order_statistics import value_of_rank
from nearwise.search.simd.vectors import (
    GROUP,
    LEAF,
    PAD,
    at,
    compress,
    copy_words,
    count_bits,
    extent,
    first_bits,
    leaf_at_most,
    survey,
)

QUERY = np.dtype(
    [
        *BOUND.descr,
        ("absolute", "f8"),  # of the tolerance for ties
        ("start", "i8"),  # where its list is in the pool
        ("room", "i4"),
        ("count", "i4"),  # DROPPED once the pool has no room for it
        ("kept", "i4"),  # the count after the last tightening,
        ("trigger", "i4"),  # and the count that calls for the next
        ("kth", "f8"),  # its k-th score
    ]
)
DROPPED = -1


class Candidates(NamedTuple):
    """The lists of a batch of queries. Each has a stretch of one pool, and moves to grow."""

    queries: np.ndarray  # (m,) QUERY
    cutoffs: np.ndarray  # (2, m + PAD) float32: for points, and for boxes
    scores: np.ndarray  # (pool + PAD,) float32
    points: np.ndarray  # (pool + PAD,) int32
    pool: np.ndarray  # (2,) int64: how much of the pool was asked for, and its size


def room_for(k: int) -> int:
    """The room that a list starts with: enough, unless there are many ties."""
    return (2 * k + LEAF + 2 * GROUP) // GROUP * GROUP


def new_candidates(queries: int, pool: int, used: Candidates | None = None) -> Candidates:
    """Empty lists. Taking over a `used` pool saves the cost of touching fresh memory."""
    if used is not None and len(used.scores) >= pool + PAD:
        scores, points = used.scores, used.points
    else:
        # One block, which malloc keeps for the next search. Two would go back to the system.
        words = np.empty((2, pool + PAD), np.int32)
        scores, points = words[0].view(np.float32), words[1]
    cutoffs = np.empty((2, queries + PAD), np.float32)
    return Candidates(np.empty(queries, QUERY), cutoffs, scores, points, np.array([0, pool]))


@entry
def count_candidates(queries: np.ndarray) -> tuple[int, int]:
    """The total and the greatest length of the lists."""
    total = longest = 0
    for number in range(len(queries)):
        total += max(queries[number].count, 0)
        longest = max(longest, queries[number].count)
    return total, longest


@step
def _kth_score(scores: Pointer, count: int, k: int) -> np.float32:
    """The k-th least score, or for large k one slightly above it."""
    if k == 1:
        return extent(scores, count)[0]
    if k <= 16:
        return select_of_16(scores, count, k)
    if k <= 32:
        return select_of_32(scores, count, k)
    return value_of_rank(scores, count, k, k >> 4)[0]


@step
def move_list(found: Candidates, number: int, room: int) -> None:
    """Give a query's list a fresh stretch of the pool, or drop the query if none is left."""
    query, start = found.queries[np.uint64(number)], found.pool[0]
    found.pool[0] += room
    if found.pool[0] > found.pool[1]:
        query.count = DROPPED
        found.cutoffs[0, number] = found.cutoffs[1, number] = np.nan  # Nothing is at most NaN.
    else:
        copy_words(at(found.scores, start), at(found.scores, query.start), query.count)
        copy_words(at(found.points, start), at(found.points, query.start), query.count)
        query.start, query.room = start, room


@helper
def tighten(params: Record, found: Candidates, due: Pointer, total: int) -> None:
    """Lower the cutoffs of the `due` queries, and drop the candidates that now fail.

    Each must have at least k. It is left room to reach its next trigger, or else is dropped.
    The stages are separate loops, so that the processor overlaps one query's waits with the next's.
    """
    cutoffs, box_cutoffs = at(found.cutoffs, 0), at(found.cutoffs, found.cutoffs.shape[1])
    lowered = 0 if params.within else total  # A radius stays as it is, and its list only grows.
    for place in range(lowered):
        query = found.queries[np.uint64(due[place])]
        query.kth = _kth_score(at(found.scores, query.start), np.int64(query.count), params.k)

    for place in range(lowered):
        number = np.int64(due[place])
        query = found.queries[np.uint64(number)]
        radius = radius_of(params, query, query.kth)
        if params.cosine:
            tie = 2 * query.absolute * params.scale * params.scale
            radius = sqrt(radius * radius * (1 + params.relative) + tie)
        else:
            radius += params.relative * radius + query.absolute * params.scale
        for_points, for_boxes = cutoffs_of(params, query, radius)
        if params.beyond:
            # The best of those surely outside the neighbourhood bounds the first one beyond it.
            outside = survey(at(found.scores, query.start), query.count, for_points)[2]
            radius = radius_of(params, query, np.float64(outside))
            for_points, for_boxes = cutoffs_of(params, query, radius)
        if for_points < cutoffs[number]:  # Not so for an unfiltered query's infinity or NaN.
            cutoffs[number], box_cutoffs[number] = for_points, for_boxes

    for place in range(total):
        number = np.int64(due[place])
        query = found.queries[np.uint64(number)]
        scores, points = at(found.scores, query.start), at(found.points, query.start)
        kept = 0
        for first in range(0, query.count, LEAF):
            mask = leaf_at_most(at(scores, first), cutoffs[number]) & first_bits(
                query.count - first
            )
            compress(at(scores, kept), at(scores, first), mask)
            compress(at(points, kept), at(points, first), mask)
            kept += count_bits(mask)
        query.count = query.kept = kept
        query.trigger = kept + kept // 2 + 1
        if query.trigger + LEAF + GROUP > query.room:
            move_list(found, number, 2 * query.trigger + LEAF + GROUP)
