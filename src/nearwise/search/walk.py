"""The filter: walk the tree with a packet of queries, and collect each one's candidates.

Queries come sorted by home leaf. Each searches its home first and then the sibling of every
ancestor, nearest first, as a lone query would; but all that reach a node test its box together,
and all that reach a leaf are scored while it is in the cache.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np
from numba import types

from nearwise.search.bounds import cutoffs_of
from nearwise.search.candidates import Candidates, move_list, tighten
from nearwise.search.exclusions import Keys, count_below, points_allowed, queries_allowed
from nearwise.search.leaves import Leaves
from nearwise.search.simd.emitter import (
    I64,
    Emitter,
    Pointer,
    Record,
    Value,
    entry,
    primitive,
    step,
)
from nearwise.search.simd.vectors import (
    GROUP,
    LEAF,
    PAD,
    at,
    compress,
    count_bits,
    first_bits,
    group_at_most,
    group_positions,
    leaf_at_most,
    leaf_positions,
    lowest_bit,
)
from nearwise.search.tiles import TILE, difference_tile, near_box, product_tile
from nearwise.search.tree import lanes_of

PACKET = 64 * GROUP  # queries that walk together: a mask tells which groups are still in reach
_HOME = 0  # in place of that mask: these queries have their homes in this subtree
_DUE = PACKET + PAD  # where the second row of `active` starts: the queries due for tightening


class FilterQueries(NamedTuple):
    """m queries, in the forms that the filter reads."""

    words: np.ndarray  # (m, Leaves.width), like Leaves.words
    squares: np.ndarray  # (m,) float32, if quantized
    units: np.ndarray  # likewise
    guide: np.ndarray  # (g, m + PAD), like Tree.boxes
    homes: np.ndarray  # (m,) int64, ascending
    absolute: np.ndarray  # (m,) float64: of the tolerance for ties
    barred: np.ndarray  # (2, m + PAD) int64: the two limits that `exclusions` reads


def workspace(height: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The last three arguments of `walk`."""
    stack = np.empty((3 * height + 4, 4), np.int64)
    return stack, np.empty((2, PACKET + PAD), np.int32), np.empty(TILE * LEAF, np.float32)


@primitive(types.int64)
def _push(
    e: Emitter, stack: Value, top: Value, node: Value, begin: Value, end: Value, groups: Value
) -> Value:
    """Stack a visit to a node by the queries begin:end, unless there are none. Returns the top."""
    for place, value in enumerate((node, begin, end, groups)):
        e.store(value, e.offset(stack, e.shl(top, I64(2)), place))
    return e.add(top, e.zext(e.icmp_signed("<", begin, end), I64))


@step
def _open_lists(
    params: Record, found: Candidates, absolute: np.ndarray, first: int, last: int, room: int
) -> None:
    """Give a packet's queries empty lists at the start of the pool, and any radius as a cutoff."""
    for number in range(first, last):
        query = found.queries[number]
        query.start, query.room = (number - first) * room, room
        query.count, query.kept, query.trigger = 0, 0, params.k
        query.absolute = absolute[number]
        found.cutoffs[0, number] = found.cutoffs[1, number] = np.inf
        if params.within:
            radius = sqrt(2 * query.absolute) if params.cosine else query.absolute
            cutoffs = cutoffs_of(params, query, radius * params.scale)
            found.cutoffs[0, number], found.cutoffs[1, number] = cutoffs
            query.trigger = room - LEAF - GROUP


@step
def _close_lists(
    params: Record, found: Candidates, first: int, last: int, room: int, due: Pointer
) -> None:
    """Tighten a packet's lists once more, and clear the start of the pool for the next packet."""
    queries, waiting = found.queries, np.int64(0)  # For a literal, `tighten` would compile twice.
    for number in range(first, last):
        due[waiting] = number
        waiting += queries[number].count > max(queries[number].kept, params.k)
    tighten(params, found, due, waiting)
    if last < len(queries):
        for number in range(first, last):
            if queries[number].room == room and queries[number].count > 0:
                move_list(found, number, np.int64(queries[number].count))


@step
def _score_leaf(
    params: Record,
    leaf: Record,
    leaves: Leaves,
    keys: Keys,
    batch: FilterQueries,
    found: Candidates,
    active: np.ndarray,
    count: int,
    tile: np.ndarray,
) -> None:
    """Add to the lists of the first `count` active queries the points that pass their cutoffs."""
    start, size = np.int64(leaf.start), leaf.stop - leaf.start
    words, lanes = at(leaves.words, leaf.place * leaves.width), lanes_of(size)
    cutoffs, terms, due = at(found.cutoffs, 0), at(leaves.terms, start), at(active, _DUE)
    lows, limits = at(batch.barred, 0), at(batch.barred, batch.guide.shape[1])
    waiting = np.int64(0)
    for first in range(0, count, TILE):
        four = at(active, first)
        if params.quantized:
            hits = product_tile(
                words, lanes, leaves.width, batch.words, four, cutoffs, tile, terms,
                at(leaves.units, start), batch.units,
            )  # fmt: skip
        else:
            hits = difference_tile(
                words, lanes, leaves.width, batch.words, four, cutoffs, tile, terms, params.norm
            )
        if not hits:
            continue
        hits &= first_bits(count - first)
        while hits:
            place = lowest_bit(hits)
            hits &= hits - 1
            number, row = four[place], at(tile, LEAF * place)
            query = found.queries[np.uint64(number)]
            mask = leaf_at_most(row, cutoffs[number]) & first_bits(size)
            if params.excluding:
                spans, stride = at(keys.of_points, start), keys.of_points.shape[1]
                mask &= points_allowed(
                    params.excluding, spans, stride, lows[number], limits[number]
                )
            tail = query.start + query.count
            compress(at(found.scores, tail), row, mask)
            leaf_positions(at(found.points, tail), start, mask)
            query.count += count_bits(mask)
            due[waiting] = number
            waiting += query.count >= query.trigger
    if waiting:
        tighten(params, found, due, waiting)


@entry
def walk(
    record: np.ndarray,
    nodes: np.ndarray,
    boxes: np.ndarray,
    leaves: Leaves,
    keys: Keys,
    batch: FilterQueries,
    found: Candidates,
    room: int,
    stack: np.ndarray,
    active: np.ndarray,
    tile: np.ndarray,
) -> int:
    """Fill `found`, whose error bounds are set, giving each list `room` to start with.

    Returns how many scores were computed.
    """
    params, queries = record[0], found.queries
    guides, stride = batch.guide.shape
    box_cutoffs = at(found.cutoffs, stride)
    lows, limits = at(batch.barred, 0), at(batch.barred, stride)
    together = PACKET if leaves.width > 4 else PACKET // 4
    found.pool[0] = min(together, len(queries)) * room
    scored = 0

    for packet in range(0, len(queries), together):
        last = min(packet + together, len(queries))
        _open_lists(params, found, batch.absolute, packet, last, room)
        top = _push(stack, 0, 0, packet, last, _HOME)
        while top:
            top -= 1
            task = at(stack, 4 * top)
            index, begin, end, groups = task[0], task[1], task[2], task[3]
            node = nodes[np.uint64(index)]
            whole = node.column < 0 or node.stop - node.start <= params.sweep
            if groups == _HOME and not whole:
                split = begin + count_below(
                    at(batch.homes, begin), end - begin, np.int64(node.right)
                )
                top = _push(stack, top, node.right, begin, split, -1)
                top = _push(stack, top, index + 1, split, end, -1)
                top = _push(stack, top, node.right, split, end, _HOME)
                top = _push(stack, top, index + 1, begin, split, _HOME)
                continue

            # Which queries reach this node, and which child do most of them lean to?
            groups = groups if groups != _HOME else -1
            groups &= first_bits((end - packet + GROUP - 1) >> 4) & ~first_bits(
                (begin - packet) >> 4
            )
            box = at(boxes, 2 * guides * index)
            reaching = leftward = count = 0
            while groups:
                group = lowest_bit(groups)
                groups &= groups - 1
                first = packet + GROUP * group
                guide = at(batch.guide, first)
                mask = near_box(box, guides, guide, stride, at(box_cutoffs, first), params.norm)
                mask &= first_bits(end - first) & ~first_bits(begin - first)
                if params.excluding:
                    span = at(keys.of_nodes, 3 * index)
                    mask &= queries_allowed(
                        params.excluding, span, at(lows, first), at(limits, first)
                    )
                if whole:
                    group_positions(at(active, count), first, mask)
                else:
                    leftward += count_bits(
                        mask & group_at_most(at(guide, node.column * stride), node.cut)
                    )
                reaching |= int(mask != 0) << group
                count += count_bits(mask)
            if not count:
                continue
            if not whole:
                near = index + 1 if 2 * leftward > count else node.right
                top = _push(stack, top, index + 1 + node.right - near, begin, end, reaching)
                top = _push(stack, top, near, begin, end, reaching)
                continue

            for spare in range(TILE - 1):
                at(active, count)[spare] = at(active, count)[-1]
            for leaf_index in range(index, node.end):
                leaf = nodes[np.uint64(leaf_index)]
                if leaf.column < 0:
                    _score_leaf(params, leaf, leaves, keys, batch, found, active, count, tile)
                    scored += count * lanes_of(leaf.stop - leaf.start)
        _close_lists(params, found, packet, last, room, at(active, _DUE))
    return scored
