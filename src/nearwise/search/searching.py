"""One search of a layout: order the queries, cut them into batches, and filter and rank each."""

from collections.abc import Callable, Iterator
from threading import get_ident
from typing import Any

import numpy as np

from nearwise.search.bounds import bound_errors
from nearwise.search.candidates import (
    DROPPED,
    Candidates,
    count_candidates,
    new_candidates,
    room_for,
)
from nearwise.search.exclusions import GROUPS, NO_KEYS, RANGE
from nearwise.search.frame import write_columns, write_guide
from nearwise.search.layout import PointLayout
from nearwise.search.leaves import encode_rows, gather_rows
from nearwise.search.neighborhoods import Exclusion, Neighborhoods, Tolerance
from nearwise.search.ranking import rank_candidates
from nearwise.search.simd.networks import BLOCK
from nearwise.search.simd.vectors import GROUP, PAD, padded
from nearwise.search.tiles import TILE
from nearwise.search.tree import find_homes
from nearwise.search.walk import FilterQueries, walk, workspace
from nearwise.threads import map_in_threads, stop_if_abandoned

POOL = 2**21  # candidates in a batch, unless a single query needs more
_LARGEST_BATCH = 8192
# Coordinates that a batch scores: enough to be worth a thread, and done in a fraction of a second.
_LEAST_WORK, _MAX_WORK = 2**25, 2**34
_NONE = np.empty(0, np.float32)
_NOTHING_BARRED = np.empty((2, 0), np.int64)


class Search:
    """Query i is ``Q[i]``, or ``Q[picks[i]]`` where there are `picks`.

    Only the layout's own points can be picked: ascending, or else one for each of its rows.
    """

    def __init__(
        self,
        layout: PointLayout,
        Q: np.ndarray,
        k: int,
        tolerance: Tolerance | None = None,
        exclusion: Exclusion | None = None,
        beyond: bool = False,
        picks: np.ndarray | None = None,
    ) -> None:
        self.layout, self.Q, self.picks = layout, Q, picks
        self.tolerance, self.exclusion = tolerance, exclusion
        self.params = layout.params.copy()
        params = self.params[0]
        params["k"] = min(k, len(layout.members.rows) + 1)
        self.room = room_for(min(k, len(layout.points)))
        self.keys = NO_KEYS
        self._used: dict[int, Candidates] = {}  # by thread
        if tolerance is not None:
            params["relative"], params["beyond"] = tolerance.relative, beyond
        if exclusion is not None:
            params["excluding"] = RANGE if exclusion.groups is None else GROUPS
            self.keys = layout.keys.arrange(exclusion, layout.members, layout.tree.nodes)

    @classmethod
    def within(
        cls, layout: PointLayout, Q: np.ndarray, k: int, radii: np.ndarray, picks: np.ndarray | None
    ) -> "Search":
        """A search for about k points a query: all within its radius, and perhaps a few beyond."""
        search = cls(layout, Q, k, Tolerance(0.0, radii), picks=picks)
        search.params["within"], search.params["k"] = True, len(layout.members.rows) + 1
        return search

    def map(self, function: Callable[[Neighborhoods], Any], threads: int | None) -> list[Any]:
        """Call `function` on each chunk. The chunks do not depend on the number of threads."""
        count = len(self.Q if self.picks is None else self.picks)
        order, homes = self.sort_by_home(count, threads)
        size = self._batch_size(count)

        def answer(first: int) -> list[Any]:
            part = slice(first, first + size)
            return [function(chunk) for chunk in self._chunks(order[part], homes[part])]

        parts = map_in_threads(answer, range(0, count, size), threads, report=True)
        return [result for part in parts for result in part]

    def sort_by_home(self, count: int, threads: int | None) -> tuple[np.ndarray, np.ndarray]:
        """The queries' numbers in the order of their home leaves, and those leaves."""
        layout = self.layout
        if not len(layout.guide.columns):
            return np.arange(count), np.zeros(count, np.int64)
        if self.Q is layout.points:
            by_row = self.picks is not None and count == len(layout.members.rows)
            order = layout.members.rows.astype(np.int64) if by_row else np.arange(count)
            points = order if self.picks is None else self.picks[order]
            nodes = layout.tree.nodes
            leaves = np.flatnonzero(nodes["column"] < 0)
            before = np.searchsorted(points, nodes["stop"][leaves])
            return order, leaves.repeat(np.diff(before, prepend=0))
        homes = np.empty(count, np.int64)
        piece = max(1, 2**17 // self.Q.shape[1])

        def find(first: int) -> None:
            part = slice(first, first + piece)
            find_homes(layout.tree.nodes, self._guide(self.Q[part]), homes[part])

        map_in_threads(find, range(0, count, piece), threads)
        if count == 1:
            return np.zeros(1, np.int64), homes
        homes <<= 32
        homes |= np.arange(count)
        homes.sort()
        return homes & (2**32 - 1), homes >> 32

    def _batch_size(self, count: int) -> int:
        """Large enough to share each leaf among many queries, small enough to share out."""
        if count <= 1:
            return 1
        layout = self.layout
        cost = layout.points.size * (1 if len(layout.leaves.units) else 3)
        if len(layout.guide.columns):
            # In few dimensions a query meets few leaves, however many points there are.
            cost = min(cost, 16 * self.room << min(layout.points.shape[1], 40))
        # Models, which give a tolerance, then spend Python calls on each chunk for every k.
        plenty = 256 if self.tolerance is None else 1024
        size = max(count // 16, min(count // 4, plenty), 64, _LEAST_WORK // cost)
        cached = max(2**16 // layout.leaves.width, 128)
        size = min(size, cached, _LARGEST_BATCH, POOL // (2 * self.room), _MAX_WORK // cost)
        batches = -(-count // max(size, 1))
        batches += batches % 2 if batches > 1 else 0
        size = -(-count // batches)
        return size if size < GROUP else -(-size // TILE) * TILE

    def _chunks(self, which: np.ndarray, homes: np.ndarray) -> Iterator[Neighborhoods]:
        """Answer a batch. Queries whose ties overflow the pool are retried in smaller company."""
        size, pool = len(which), min(len(which) * self.room * 16 + 2**12, POOL)
        while len(which):
            stop_if_abandoned()
            pool = max(pool, size * self.room)
            rows = self.rows(which[:size])
            batch = self.encode(rows, which[:size], homes[:size])
            found, _ = self.filter(rows, batch, pool)
            chunk = self.rank(rows, batch, found, which[:size])
            if found.pool[0] <= pool:
                which, homes = which[size:], homes[size:]
                yield chunk
                continue
            done = found.queries["count"] != DROPPED
            if done.any():
                offsets = np.append(0, chunk.offsets[1:][done])
                queries, beyond = chunk.queries[done], chunk.beyond[done]
                yield chunk._replace(queries=queries, offsets=offsets, beyond=beyond)
            which, homes = (np.append(a[:size][~done], a[size:]) for a in (which, homes))
            if pool < POOL or size == 1:
                pool = max(POOL, 4 * pool * (size == 1))
            else:
                size = max(1, min(size // 2, max(int(done.sum()), size // 8)))

    def rows(self, which: np.ndarray) -> np.ndarray:
        rows = np.empty((len(which), self.Q.shape[1]))
        gather_rows(
            self.Q, (which if self.picks is None else self.picks[which]).astype(np.int32), rows
        )
        return rows

    def _guide(self, rows: np.ndarray) -> np.ndarray:
        layout = self.layout
        width, stride = len(layout.guide.columns), (len(rows) + PAD + GROUP) // GROUP * GROUP
        # Starting each group on a cache line speeds up its box tests, but takes microseconds.
        allocate = padded if len(rows) > GROUP else np.empty
        guide = allocate(width * stride, layout.tree.boxes.dtype)[: width * stride]
        guide = guide.reshape(width, stride)
        if len(guide):
            write_guide(rows, layout.frame, layout.guide, guide)
        return guide

    def encode(self, rows: np.ndarray, which: np.ndarray, homes: np.ndarray) -> FilterQueries:
        frame, (count, width) = self.layout.frame, rows.shape
        if len(self.layout.leaves.units):
            words, squares, units = encode_rows(rows, frame)
        else:
            words, squares, units = (
                np.empty(rows.shape, self.layout.leaves.words.dtype),
                _NONE,
                _NONE,
            )
            write_columns(rows, frame.center, frame.scale, np.arange(width), words, 0, width, 1)
        absolute = np.zeros(count) if self.tolerance is None else self.tolerance.absolute[which]
        barred = _NOTHING_BARRED
        if self.exclusion is not None:
            barred = np.zeros((2, count + PAD), np.int64)
            asked = self.exclusion.take(which)
            barred[:, :count] = asked.low, asked.high if asked.own is None else asked.own
        return FilterQueries(words, squares, units, self._guide(rows), homes, absolute, barred)

    def filter(self, rows: np.ndarray, batch: FilterQueries, pool: int) -> tuple[Candidates, int]:
        """Each query's candidates, and how many scores were computed to find them."""
        layout, tree = self.layout, self.layout.tree
        found = new_candidates(len(rows), pool, self._used.get(get_ident()))
        self._used[get_ident()] = found
        bound_errors(self.params, rows, layout.frame.center, batch.squares, found.queries)
        shared = self.params, tree.nodes, tree.boxes, layout.leaves, self.keys
        return found, walk(*shared, batch, found, self.room, *workspace(tree.height, batch))

    def rank(
        self, rows: np.ndarray, batch: FilterQueries, found: Candidates, which: np.ndarray
    ) -> Neighborhoods:
        entries, longest = count_candidates(found.queries)
        spare = longest + BLOCK
        offsets, beyond = np.empty(len(rows) + 1, np.int64), np.empty(len(rows))
        points, distances = np.empty(entries, np.int64), np.empty(entries)
        rank_candidates(
            self.params, self.layout.points, self.layout.members, self.keys,
            rows, batch.barred, found, np.empty(spare), np.empty(spare, np.int64),
            offsets, points, distances, beyond,
        )  # fmt: skip
        return Neighborhoods(
            which, offsets, points[: offsets[-1]], distances[: offsets[-1]], beyond
        )
