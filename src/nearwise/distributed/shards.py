"""One partition's rows and index, and how the neighbours found in several are merged."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from nearwise.data.dataset import Dataset
from nearwise.data.table import UNSEEN, Field
from nearwise.diagnostics.explain.votes import spread_out
from nearwise.distributed.rows import Rows
from nearwise.errors import InputError
from nearwise.knn.model import KNN, Learned, QueryBatch, Result
from nearwise.knn.rule import Rule, TrainingData
from nearwise.knn.voters import Detail, gather
from nearwise.params import ROBUST, Params
from nearwise.search import Exclusion, Neighborhoods, Tolerance

MAX_CELLS = 2**28  # of the rows that are brought to one machine at a time: 2 GB
_BATCH_QUERIES = 4096  # whose neighbours are summarised at a time


class Totals(Struct, frozen=True):
    """What rules need to know of the whole table, and no part of it can tell."""

    rows: int
    prior: list[float]  # as in TrainingData
    detrended_prior: list[float]
    never_negative: bool
    table_rows: int = 0  # with those that were left out
    mean_weight: float | None = None  # as in TablePart. Folders of version 1 hold only votes.


class ShardSpec(Struct, frozen=True):
    """All that the shards have in common."""

    learned: Learned
    params: Params
    totals: Totals


class Block(NamedTuple):
    """m queries, and the rules that their neighbourhoods must serve."""

    values: np.ndarray  # (m, fields)
    rules: Sequence[Rule]
    excluded: Exclusion | None = None  # without the rows' keys and groups, which each shard has
    detail: Detail = Detail.POOLED  # that the caller needs, besides the rules

    @property
    def pools(self) -> bool:
        """Whether identical rows can be sent as one."""
        return not self.detail and not any(rule.summary in ROBUST for rule in self.rules)


class Found(NamedTuple):
    """Entries in the order of (query, distance), out to each query's k-th row and its ties."""

    queries: np.ndarray  # (entries,)
    distances: np.ndarray
    counts: np.ndarray  # of the rows that the query may use
    points: np.ndarray  # the shard's number << 32 | the point in its index
    beyond: np.ndarray  # (m,) these three are as in Voters
    slack: np.ndarray
    relative: float


Fetched = tuple[np.ndarray, Rows]  # each row's point, as in Found, and the rows


class Shard:
    """One partition's rows, and an index of them."""

    def __init__(self, rows: Rows, number: int, spec: ShardSpec) -> None:
        learned = Learned(spec.learned.encoder, spec.learned.rule)
        self.rows, self.number, self.model = rows, number, KNN(rows.data, learned, spec.params)

    def __sizeof__(self) -> int:
        """Dask weighs this to send the queries to the shard, and not the shard to the queries."""
        data = self.model.data
        return data.table.values.nbytes + self.model.index.points.nbytes * 3 // 2 + 100 * len(data)

    def search(self, block: Block) -> Found:
        model, count = self.model, len(block.values)
        beyond, slack, relative = np.empty(count), np.empty(count), np.zeros(1)

        def entries(batch: QueryBatch) -> tuple[np.ndarray, ...]:
            voters, asked = batch.voters, batch.queries
            beyond[asked], slack[asked], relative[0] = voters.beyond, voters.slack, voters.relative
            points = model.training.points_of(voters) | self.number << 32
            return asked.repeat(np.diff(voters.offsets)), voters.distances, voters.counts, points

        exclusion = block.excluded and _among(block.excluded, model.data)
        chunks = model.map_batches(entries, block.values, block.rules, exclusion, Detail.RUNS)
        queries, distances, counts, points = _ordered([(np.empty(0, int),) * 4, *chunks])
        return Found(queries, distances, counts, points, beyond, slack, float(relative[0]))

    def fetch(self, block: Block, found: Found) -> Fetched | None:
        """This shard's rows at the points that were found, if it has any."""
        positions = self._positions(found.points)
        if not len(found.points) and self.number == 0:  # an index needs a row
            positions = np.zeros(1, np.int64)
        if not len(positions):
            return None
        rows = self.rows._replace(ids=None).take(positions)
        if block.pools:
            firsts, rows = rows.pooled(self.model.params, by_key=block.excluded is not None)
            positions = positions[firsts]
        return self.model.index.point_of_row[positions] | self.number << 32, rows

    def excerpt(self, points: np.ndarray, most: int | None, ids: Sequence[str]) -> Rows:
        """The first `most` rows at each of these points, and the rows with these IDs.

        Any outliers come too, since their presence decides which columns an explanation has.
        """
        chosen = self.model.data.is_outlier
        chosen[self._positions(points, most)] = True
        chosen[0] |= self.number == 0  # an index needs a row
        if ids and self.rows.ids is not None:
            wanted = Field("", "category", tuple(ids))
            chosen |= [wanted.code(label) != UNSEEN for label in self.rows.ids.tolist()]
        return self.rows.take(np.flatnonzero(chosen))

    def _positions(self, points: np.ndarray, most: int | None = None) -> np.ndarray:
        """Ascending, of the rows at those of the points that are this shard's."""
        points = np.unique(points[points >> 32 == self.number] & (2**32 - 1))
        outcomes = self.model.training.outcomes
        starts = outcomes.first[points]
        owners, ranks = spread_out(outcomes.first[points + 1] - starts)
        positions = outcomes.rows[starts[owners] + ranks]
        if most is not None:
            positions = positions[np.lexsort([positions, owners])][ranks < most]
        return np.sort(positions)


def _among(excluded: Exclusion, data: Dataset) -> Exclusion:
    return excluded._replace(keys=data.keys, groups=None if excluded.own is None else data.groups)


def require_room(points: np.ndarray, counts: np.ndarray, width: int) -> None:
    """Refuse to fetch more rows than one machine should hold. The arrays are as in Found."""
    rows = int(counts[np.unique(points, return_index=True)[1]].sum())
    if rows * width > MAX_CELLS:
        raise InputError(
            f"This needs {rows:,} neighbours on one machine, which is too many. Ask about fewer "
            "rows at a time. If most training rows are identical to thousands of others, fit on a "
            "sample, which loses little: X.sample(frac=0.01).compute()."
        )


def merge(k: int, *parts: Found) -> Found:
    """What one search of all the parts' shards would have found.

    No part's k-th row is nearer than the merged one, so each has listed all that can tie with it.
    """
    queries, distances, counts, points = _ordered([part[:4] for part in parts])
    slack, relative = parts[0].slack, parts[0].relative
    bounds = np.searchsorted(queries, np.arange(len(slack) + 1))
    before = np.append(0, counts.cumsum())
    places = np.searchsorted(before, before[bounds[:-1]] + k) - 1
    kth = np.append(distances, np.inf)[np.where(places < bounds[1:], places, -1)]
    outside = distances > (kth + (relative * kth + slack))[queries]
    beyond = np.min([part.beyond for part in parts], axis=0)
    np.minimum.at(beyond, queries[outside], distances[outside])
    entries = (column[~outside] for column in (queries, distances, counts, points))
    return Found._make((*entries, beyond, slack, relative))


def _ordered(parts: Sequence[tuple[np.ndarray, ...]]) -> tuple[np.ndarray, ...]:
    """Columns of entries, joined and sorted by the first two."""
    columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
    # Complex numbers sort by both halves, and the stable sort only has to merge ascending runs.
    pairs = np.empty(len(columns[0]), complex)
    pairs.real, pairs.imag = columns[:2]
    order = np.argsort(pairs, kind="stable")
    return tuple(column[order] for column in columns)


class PartialModel(KNN):
    """An ordinary model of some of the table's rows, which shrinks toward the table's figures."""

    def __init__(self, data: Dataset, spec: ShardSpec) -> None:
        super().__init__(data, spec.learned, spec.params)
        self.totals = spec.totals
        self.training = self.training._replace(
            prior=np.array(self.totals.prior), floor=0.0 if self.totals.never_negative else -np.inf
        )

    @cached_property
    def detrended(self) -> TrainingData:
        return super().detrended._replace(prior=np.array(self.totals.detrended_prior))


class BlockModel(PartialModel):
    """It answers only the block that its rows were fetched for, without another search."""

    def __init__(self, spec: ShardSpec, found: Found, fetched: Sequence[Fetched | None]) -> None:
        of_shards, parts = zip(*filter(None, fetched), strict=True)
        origins, firsts = np.unique(np.concatenate(of_shards), return_index=True)
        rows = Rows.join(parts)
        super().__init__(rows.data, spec)
        self.found = found
        self.copies = np.ones(len(rows.data)) if rows.copies is None else rows.copies
        # Several entries can name one point: it may have several classes, or be in several shards.
        points = self.index.point_of_row[firsts[np.searchsorted(origins, found.points)]]
        self.entries = np.sort(np.unique(found.queries << 32 | points, return_index=True)[1])
        self.points = points[self.entries]

    def map_batches(
        self,
        function: Callable[[QueryBatch], Result],
        values: np.ndarray,
        rules: Sequence[Rule],
        exclusion: Exclusion | None = None,
        detail: Detail = Detail.POOLED,
    ) -> list[Result]:
        found, outcomes, n_classes = self.found, self.training.outcomes, self.training.n_classes
        detail = max(Detail.RUNS, detail, *(rule.detail for rule in rules))
        offsets = np.searchsorted(found.queries[self.entries], np.arange(len(values) + 1))
        distances, tolerance = found.distances[self.entries], Tolerance(found.relative, found.slack)
        copies_before = np.append(0, self.copies[outcomes.rows].cumsum()).astype(np.int64)
        results = []
        for start in range(0, len(values), _BATCH_QUERIES):
            queries = np.arange(start, min(start + _BATCH_QUERIES, len(values)))
            own = offsets[start : queries[-1] + 2]
            part = slice(own[0], own[-1])
            chunk = Neighborhoods(
                queries, own - own[0], self.points[part], distances[part], found.beyond[queries]
            )
            voters = gather(chunk, outcomes, tolerance, exclusion, n_classes, detail)
            counts = copies_before[voters.starts + voters.counts] - copies_before[voters.starts]
            asked = values[queries]
            matrix = self.learned.encoder.encode(asked)
            results.append(function(self.batch_of(voters._replace(counts=counts), asked, matrix)))
        return results
