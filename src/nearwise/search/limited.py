"""Exact search among the rows whose *site*, a place and a time, is within each query's *reach*.

A k-d tree splits by site until its nodes are about as small as a reach, and below that by the
points' own coordinates. A search skips each node that is out of reach, excluded, or farther than
what it has found. So a narrow reach costs only the rows near it, and a wide one is still pruned.
"""

from collections.abc import Callable
from functools import cached_property
from math import inf
from typing import Any, NamedTuple

import numpy as np

from nearwise.search.distances import measure
from nearwise.search.duplicates import NO_MEMBERS, Members, collapse
from nearwise.search.exclusions import GROUPS, NO_KEYS, RANGE, KeyMemo, Keys, count_allowed
from nearwise.search.index import NeighborIndex
from nearwise.search.layout import PointLayout
from nearwise.search.nearest_rows import write_rows
from nearwise.search.neighborhoods import Exclusion, Neighborhoods, Tolerance
from nearwise.search.ranking import sort_entries
from nearwise.search.simd.emitter import Pointer, entry, step
from nearwise.search.simd.networks import BLOCK
from nearwise.search.simd.vectors import at, bit_length
from nearwise.threads import map_in_threads, stop_if_abandoned

SITE = 4  # numbers: x, y, z and a time. A reach has x, y, z, a radius, and a first and a last time.
_LEAF = 32  # points, which take about as long to test as a few boxes do
_MAX_DEPTH = 64  # more than halving 2³¹ points can need
_BATCH_QUERIES, _BATCH_ENTRIES = 512, 2**19  # which bound a chunk's time and its memory
_BOX_MARGIN = 1 - 1e-12  # so that rounding never puts a box farther than a point inside it


class _Tree(NamedTuple):
    nodes: np.ndarray  # as in `tree`: in preorder, each with the `end` of its subtree
    boxes: np.ndarray  # (nodes, 2, SITE + width) the lowest and highest site and coordinates
    sites: np.ndarray  # (points, SITE)
    points: np.ndarray  # (points, width)
    members: Members


class LimitedIndex(NeighborIndex):
    """An index whose rows have (n, SITE) finite `sites`. Rows at two sites are never one point.

    `spans` is (SITE,): the size of a usual reach along each axis, which affects only the speed.
    """

    def __init__(self, X: np.ndarray, sites: np.ndarray, spans: np.ndarray, **options: Any) -> None:
        super().__init__(X, **options)
        layout = self._layout
        assert isinstance(layout, PointLayout)  # no model measures in bits
        plain_point = layout.members.point_of_row()
        distinct = collapse(np.column_stack([plain_point, sites]))
        table = np.hstack([sites[distinct.firsts], layout.points[plain_point[distinct.firsts]]])
        order, nodes, boxes = _grow(table, spans, layout.tree.nodes.dtype)
        point_of_row = np.argsort(order)[distinct.point_of_row()]
        rows = np.argsort(point_of_row, kind="stable").astype(np.int32)
        starts = np.append(0, np.bincount(point_of_row).cumsum()).astype(np.int32)
        members = Members(rows, starts, rows[starts[:-1]])
        parts = (np.ascontiguousarray(table[order, part]) for part in np.s_[:SITE, SITE:])
        self._tree, self._keys = _Tree._make([nodes, boxes, *parts, members]), KeyMemo()

    @property
    def points(self) -> np.ndarray:
        return self._tree.points

    @cached_property
    def point_of_row(self) -> np.ndarray:
        return self._tree.members.point_of_row()

    def reaches_enough(
        self, reaches: np.ndarray, needed: int, exclusion: Exclusion | None
    ) -> np.ndarray:
        """(m,) whether each of the (m, 6) reaches holds `needed` rows that its query may use."""
        found = np.empty(len(reaches), bool)
        _count(self._tree, *self._barred(exclusion, len(reaches)), reaches, needed, found)
        return found

    def map_reached(
        self,
        function: Callable[[Neighborhoods], Any],
        Q: np.ndarray,
        reaches: np.ndarray,
        k: int,
        tolerance: Tolerance,
        exclusion: Exclusion | None = None,
        beyond: bool = False,
    ) -> list[Any]:
        """As `map_neighborhoods`, among the rows within each of the (m, 6) reaches."""
        return self._map(function, self._queries(Q), reaches, k, tolerance, exclusion, beyond)

    def query_reached(
        self, Q: np.ndarray | None, reaches: np.ndarray, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `query`. Each reach must hold k rows and, if Q is None, its own row as well."""
        members, own, shape = self._tree.members, Q is None, (len(reaches), k)
        distances, rows = np.empty(shape), np.empty(shape, np.int64)
        queries = self.points if Q is None else self._queries(Q)
        askers, reaches = (members, reaches[members.firsts]) if own else (NO_MEMBERS, reaches)

        def write(chunk: Neighborhoods) -> None:
            write_rows(chunk, members, askers, distances, rows)

        self._map(write, queries, reaches, k + own, Tolerance(0.0, np.zeros(len(queries))))
        return distances, rows

    def _barred(self, exclusion: Exclusion | None, count: int) -> tuple[int, Keys, np.ndarray]:
        """The kind of exclusion, the rows' keys, and (m, 2) each query's limits on them."""
        if exclusion is None:
            return 0, NO_KEYS, np.zeros((count, 2), np.int64)
        keys = self._keys.arrange(exclusion, self._tree.members, self._tree.nodes)
        if exclusion.own is None:
            return RANGE, keys, np.column_stack([exclusion.low, exclusion.high])
        return GROUPS, keys, np.column_stack([exclusion.low, exclusion.own])

    def _map(
        self,
        function: Callable[[Neighborhoods], Any],
        queries: np.ndarray,
        reaches: np.ndarray,
        k: int,
        tolerance: Tolerance,
        exclusion: Exclusion | None = None,
        beyond: bool = False,
    ) -> list[Any]:
        assert isinstance(self._layout, PointLayout)
        tree, params = self._tree, self._layout.params.copy()
        params["excluding"], keys, barred = self._barred(exclusion, len(queries))
        params["k"], params["relative"], params["beyond"] = k, tolerance.relative, beyond
        longest, size = len(tree.points) + BLOCK, max(1, min(_BATCH_QUERIES, _BATCH_ENTRIES // k))

        def answer(first: int) -> list[Any]:
            results, stop = [], min(first + size, len(queries))
            floats = np.empty(longest), np.empty(tree.points.shape[1] + 1)
            integers = *np.empty((2, longest), np.int64), np.zeros(_MAX_DEPTH + 1, np.int64)
            while first < stop:  # more than once only if ties fill the room
                stop_if_abandoned()
                room, count = 2 * size * k + longest, stop - first
                arrays = np.zeros(count + 1, np.int64), np.empty(room, np.int64), np.empty(room)
                found = Neighborhoods(np.arange(first, stop), *arrays, np.empty(count))
                asked = queries, reaches, barred, tolerance.absolute
                done = _search(params, tree, keys, *asked, *floats, *integers, found)
                entries = found.offsets[done]
                lengths = done, done + 1, entries, entries, done
                chunk = Neighborhoods(*(a[:n] for a, n in zip(found, lengths, strict=True)))
                results.append(function(chunk))
                first += done
            return results

        parts = map_in_threads(answer, range(0, len(queries), size), self.n_jobs, report=True)
        return [result for part in parts for result in part]


def _grow(
    table: np.ndarray, spans: np.ndarray, node_type: np.dtype
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The order of (points, SITE + width) sites and coordinates, the nodes, and their boxes."""
    order, records, boxes = np.arange(len(table)), [], []

    def split(start: int, stop: int) -> None:
        part, record = table[order[start:stop]], [start, stop, -1, 0]
        records.append(record)
        boxes.append((part.min(axis=0), part.max(axis=0)))
        if stop - start > _LEAF:
            extents = boxes[-1][1] - boxes[-1][0]
            in_spans, half = extents[:SITE] / spans, (stop - start) // 2
            by_site = in_spans.max() > 1 or not extents[SITE:].any()
            record[2] = int(in_spans.argmax() if by_site else SITE + extents[SITE:].argmax())
            order[start:stop] = order[start:stop][np.argpartition(part[:, record[2]], half)]
            del part
            split(start, start + half)
            split(start + half, stop)
        record[3] = len(records)

    split(0, len(table))
    nodes = np.zeros(len(records), node_type)
    nodes["start"], nodes["stop"], nodes["column"], nodes["end"] = np.transpose(records)
    return order, nodes, np.array(boxes)


@step
def _in_reach(lows: Pointer, highs: Pointer, reach: Pointer) -> bool:
    """Whether a box of sites, which may be a single site, meets a reach."""
    squares = 0.0
    for axis in range(3):
        gap = max(lows[axis] - reach[axis], reach[axis] - highs[axis], 0.0)
        squares += gap * gap
    return (squares <= reach[3] * reach[3]) & (highs[3] >= reach[4]) & (lows[3] <= reach[5])


@step
def _may_enter(
    tree: _Tree, node: int, reach: Pointer, kind: int, keys: Keys, barred: Pointer
) -> bool:
    """Whether a node is within reach and, by its span of keys, has a row that is allowed."""
    if kind:
        span, low, limit = at(keys.of_nodes, 3 * node), barred[0], barred[1]
        if kind == RANGE and low <= span[0] and span[1] < limit:
            return False
        if kind == GROUPS and low <= (span[1] if span[2] == limit else span[0]):
            return False
    width = tree.boxes.shape[2]
    lows = at(tree.boxes, 2 * width * node)
    return _in_reach(lows, at(lows, width), reach)


@step
def _allowed_rows(tree: _Tree, point: int, kind: int, keys: Keys, barred: Pointer) -> int:
    start = np.int64(tree.members.starts[point])
    size = tree.members.starts[point + 1] - start
    return count_allowed(kind, keys, start, size, barred[0], barred[1]) if kind else size


@entry
def _count(
    tree: _Tree,
    kind: int,
    keys: Keys,
    all_barred: np.ndarray,
    reaches: np.ndarray,
    needed: int,
    enough: np.ndarray,
) -> None:
    for query in range(len(reaches)):
        reach, barred = at(reaches, query * reaches.shape[1]), at(all_barred, 2 * query)
        index = rows = 0
        while index < len(tree.nodes) and rows < needed:
            node = tree.nodes[index]
            if not _may_enter(tree, index, reach, kind, keys, barred):
                index = node.end
                continue
            if node.column < 0:
                for point in range(node.start, node.stop):
                    site = at(tree.sites, SITE * point)
                    if _in_reach(site, site, reach):
                        rows += _allowed_rows(tree, point, kind, keys, barred)
            index += 1
        enough[query] = rows >= needed


@entry
def _search(
    record: np.ndarray,
    tree: _Tree,
    keys: Keys,
    Q: np.ndarray,
    reaches: np.ndarray,
    all_barred: np.ndarray,
    slack: np.ndarray,
    exact: np.ndarray,
    corner: np.ndarray,
    chosen: np.ndarray,
    sorting: np.ndarray,
    stack: np.ndarray,
    found: Neighborhoods,
) -> int:
    """Fill `found` for as many of its queries as surely fit, and return how many.

    Candidates gather in `chosen` and `exact`. Whenever they have doubled they are sorted and cut,
    which lowers the `bound` on the distances that still matter. `stack[0]` stays 0.
    """
    params, width, kind = record[0], Q.shape[1], record[0].excluding
    firsts, row_bits = at(tree.members.firsts, 0), bit_length(len(tree.members.rows))
    for number in range(len(found.queries)):
        written, asked = found.offsets[number], found.queries[number]
        if written + len(exact) > len(found.points):
            return number
        query, reach = at(Q, asked * width), at(reaches, asked * reaches.shape[1])
        points, distances = at(found.points, written), at(found.distances, written)
        barred = at(all_barred, 2 * asked)
        depth, stack[1], count, size, bound, due = 1, 0, 0, 0, inf, params.k + 1
        while depth:
            index, depth = stack[depth], depth - 1
            node, box = tree.nodes[index], at(tree.boxes, 2 * (SITE + width) * index + SITE)
            enters = _may_enter(tree, index, reach, kind, keys, barred)
            if enters and bound < inf:
                for axis in range(width):
                    corner[axis] = min(max(query[axis], box[axis]), box[SITE + width + axis])
                measure(params, query, at(corner, 0), width, at(stack, 0), 1, at(corner, width))
                enters = corner[width] * _BOX_MARGIN <= bound
            if enters and node.column >= 0:
                near, far = index + 1, np.int64(tree.nodes[index + 1].end)
                own = node.column if node.column < 3 else 5  # a reach's place, or its last time
                value = reach[own] if node.column < SITE else query[node.column - SITE]
                if value > tree.boxes[near, 1, node.column]:
                    near, far = far, near
                stack[depth + 1], stack[depth + 2], depth = far, near, depth + 2
            elif enters:
                first = last = count
                for point in range(node.start, node.stop):
                    site, chosen[last] = at(tree.sites, SITE * point), point
                    if _in_reach(site, site, reach):
                        last += _allowed_rows(tree, point, kind, keys, barred) > 0
                new, out = at(chosen, first), at(exact, first)
                measure(params, query, at(tree.points, 0), width, new, last - first, out)
                for place in range(first, last):
                    chosen[count], exact[count] = chosen[place], exact[place]
                    count += exact[place] <= bound
            if depth and count < due:
                continue

            sort_entries(
                at(exact, 0),
                at(chosen, 0),
                count,
                firsts,
                row_bits,
                at(sorting, 0),
                distances,
                points,
            )
            size = rows = 0
            while size < count and rows < params.k:
                rows += _allowed_rows(tree, points[size], kind, keys, barred)
                size += 1
            if rows >= params.k:
                kth = distances[size - 1]
                bound = kth + (params.relative * kth + slack[asked])
                while size < count and distances[size] <= bound:
                    size += 1
                if params.beyond:
                    bound = distances[size] if size < count else inf
            count = min(count, size + params.beyond)
            for place in range(count):
                chosen[place], exact[place] = points[place], distances[place]
            due = 2 * count + 1
        found.beyond[number] = bound if params.beyond else inf
        found.offsets[number + 1] = written + size
    return len(found.queries)
