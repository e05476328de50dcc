"""One partition's rows and index, and how the neighbours found in several are merged."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from nearwise.data.dataset import Dataset, Response
from nearwise.data.sampling import hash_rows
from nearwise.data.table import Field, Table
from nearwise.knn.model import KNN, Learned, QueryBatch, Result
from nearwise.knn.rule import Rule, TrainingData
from nearwise.knn.voters import Detail, gather
from nearwise.params import Params
from nearwise.search import Exclusion, Neighborhoods, Tolerance

# A matrix of *rows* has the predictors, and then these four columns.
VOTE, WEIGHT, COPIES, KEY = range(-4, 0)
_BATCH_QUERIES = 4096  # whose neighbours are summarised at a time


class Totals(Struct, frozen=True):
    """What rules need to know of the whole table, and no part of it can tell."""

    rows: int
    prior: list[float]  # as in TrainingData
    detrended_prior: list[float]
    never_negative: bool


class ShardSpec(Struct, frozen=True):
    """All that the shards have in common."""

    fields: tuple[Field, ...]
    response: Response
    learned: Learned
    params: Params
    totals: Totals

    def data(self, rows: np.ndarray) -> Dataset:
        table = Table(self.fields, np.ascontiguousarray(rows[:, :VOTE]))
        votes, weights = rows[:, VOTE].copy(), rows[:, WEIGHT].copy()
        keys = rows[:, KEY].astype(int)
        places = np.arange(len(rows))
        return _VotingRows(table, self.response, places, votes, weights, None, "groups", keys)


class _VotingRows(Dataset, frozen=True):
    """Rows whose outcomes and weights are already what `votes` gave for the whole table."""

    def votes(self, params: Params) -> tuple[np.ndarray, np.ndarray]:
        return self.outcomes, self.weights


def pooled(rows: np.ndarray, by_class: bool) -> np.ndarray:
    """Rows that are alike as one, with their mean vote, so that many ties take few bytes."""
    hashes = hash_rows(rows[:, :VOTE], rows[:, KEY], rows[:, VOTE] * by_class)
    _, firsts, pools = np.unique(hashes, return_index=True, return_inverse=True)
    if len(firsts) == len(rows):
        return rows
    result = rows[firsts]
    result[:, WEIGHT], result[:, COPIES] = np.bincount(pools, rows[:, WEIGHT]), np.bincount(pools)
    excess = np.bincount(pools, rows[:, WEIGHT] * (rows[:, VOTE] - result[pools, VOTE]))
    result[:, VOTE] += excess / result[:, WEIGHT]
    return result


class Block(NamedTuple):
    """m queries, and the rules that their neighbourhoods must serve."""

    values: np.ndarray  # (m, fields)
    rules: Sequence[Rule]
    excluded: tuple[np.ndarray, np.ndarray] | None = None  # the low and high of an Exclusion


class Found(NamedTuple):
    """Entries in the order of (query, distance), out to each query's k-th row and its ties."""

    queries: np.ndarray  # (entries,)
    distances: np.ndarray
    counts: np.ndarray  # of the rows that the query may use
    points: np.ndarray  # the shard's number << 32 | the point in its index
    beyond: np.ndarray  # (m,) these three are as in Voters
    slack: np.ndarray
    relative: float


class Shard:
    """One partition's rows, and an index of them."""

    def __init__(self, rows: np.ndarray, number: int, spec: ShardSpec) -> None:
        learned = Learned(spec.learned.encoder, spec.learned.rule)
        self.model = KNN(spec.data(rows), learned, spec.params)
        self.number, self.copies = number, rows[:, COPIES].copy()

    def __sizeof__(self) -> int:
        """Dask weighs this to send the queries to the shard, and not the shard to the queries."""
        data = self.model.data
        return data.table.values.nbytes + self.model.index.points.nbytes * 3 // 2 + 100 * len(data)

    def rows(self, which: np.ndarray | slice = slice(None)) -> np.ndarray:
        data = self.model.data
        columns = data.table.values, data.outcomes, data.weights, self.copies, data.keys
        return np.column_stack([column[which] for column in columns])

    def search(self, block: Block) -> Found:
        model, count = self.model, len(block.values)
        beyond, slack, relative = np.empty(count), np.empty(count), np.zeros(1)

        def entries(batch: QueryBatch) -> tuple[np.ndarray, ...]:
            voters, asked = batch.voters, batch.queries
            beyond[asked], slack[asked], relative[0] = voters.beyond, voters.slack, voters.relative
            points = model.training.points_of(voters) | self.number << 32
            return asked.repeat(np.diff(voters.offsets)), voters.distances, voters.counts, points

        exclusion = block.excluded and Exclusion(model.data.keys, *block.excluded)
        chunks = model.map_batches(entries, block.values, block.rules, exclusion, Detail.RUNS)
        queries, distances, counts, points = _ordered([(np.empty(0, int),) * 4, *chunks])
        return Found(queries, distances, counts, points, beyond, slack, float(relative[0]))

    def rows_found(self, found: Found) -> tuple[np.ndarray, np.ndarray]:
        """This shard's rows at the points that were found: each one's point, and the rows."""
        points = found.points[found.points >> 32 == self.number] & (2**32 - 1)
        # An index needs a row, even if no query has a neighbour.
        points = np.unique(np.append(points, 0) if self.number == 0 else points)
        outcomes = self.model.training.outcomes
        starts = outcomes.first[points]
        sizes = outcomes.first[points + 1] - starts
        places = np.arange(sizes.sum()) + (starts - (sizes.cumsum() - sizes)).repeat(sizes)
        return points.repeat(sizes) | self.number << 32, self.rows(outcomes.rows[places])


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


class BlockModel(KNN):
    """It answers only the block that its rows were fetched for, without another search."""

    def __init__(
        self, spec: ShardSpec, found: Found, fetched: Sequence[tuple[np.ndarray, np.ndarray]]
    ) -> None:
        origins, rows = (np.concatenate(column) for column in zip(*fetched, strict=True))
        super().__init__(spec.data(rows), spec.learned, spec.params)
        self.totals, self.copies, self.found = spec.totals, rows[:, COPIES].copy(), found
        self.training = self.training._replace(
            prior=np.array(self.totals.prior), floor=0.0 if self.totals.never_negative else -np.inf
        )
        # Several entries can name one point: it may have several classes, or be in several shards.
        points = self.index.point_of_row[np.searchsorted(origins, found.points)]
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

    @cached_property
    def detrended(self) -> TrainingData:
        return super().detrended._replace(prior=np.array(self.totals.detrended_prior))
