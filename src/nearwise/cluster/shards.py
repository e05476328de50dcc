"""One partition's rows and index, and how the neighbours found in several are merged."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from nearwise.model.cases import Cases, Response
from nearwise.model.model import Model, QueryBatch
from nearwise.model.recipe import Recipe
from nearwise.model.settings import Settings
from nearwise.rules.rule import Rule
from nearwise.rules.voters import Detail
from nearwise.search import Exclusion
from nearwise.space.hashing import hash_rows
from nearwise.space.table import Field, Table

# A matrix of *rows* has the predictors, and then these four columns.
VOTE, MASS, COPIES, KEY = range(-4, 0)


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
    recipe: Recipe
    settings: Settings
    totals: Totals

    def cases(self, rows: np.ndarray) -> Cases:
        table = Table(self.fields, np.ascontiguousarray(rows[:, :VOTE]))
        votes, masses, keys = rows[:, VOTE].copy(), rows[:, MASS].copy(), rows[:, KEY].astype(int)
        places = np.arange(len(rows))
        return _Weighed(table, self.response, places, votes, masses, None, "groups", keys)


class _Weighed(Cases, frozen=True):
    """Cases whose outcomes and weights are already votes and masses, in the whole table's units."""

    def votes(self, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
        return self.outcomes, self.weights


def pooled(rows: np.ndarray, by_class: bool) -> np.ndarray:
    """Rows that are alike as one, with their mean vote, so that masses of ties travel light."""
    hashes = hash_rows(rows[:, :VOTE], rows[:, KEY], rows[:, VOTE] * by_class)
    _, firsts, pools = np.unique(hashes, return_index=True, return_inverse=True)
    if len(firsts) == len(rows):
        return rows
    result = rows[firsts]
    result[:, MASS], result[:, COPIES] = np.bincount(pools, rows[:, MASS]), np.bincount(pools)
    excess = np.bincount(pools, rows[:, MASS] * (rows[:, VOTE] - result[pools, VOTE]))
    result[:, VOTE] += excess / result[:, MASS]
    return result


class Block(NamedTuple):
    """m queries, and the rules that their neighbourhoods must serve."""

    values: np.ndarray  # (m, fields)
    rules: Sequence[Rule]
    barred: tuple[np.ndarray, np.ndarray] | None = None  # the low and high of an Exclusion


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
    def __init__(self, rows: np.ndarray, number: int, spec: ShardSpec) -> None:
        recipe = Recipe(spec.recipe.space, spec.recipe.rule)
        self.model = Model(spec.cases(rows), recipe, spec.settings)
        self.number, self.copies = number, rows[:, COPIES].copy()

    def __sizeof__(self) -> int:
        """Dask weighs this to send the queries to the shard, and not the shard to the queries."""
        cases = self.model.cases
        return (
            cases.table.values.nbytes + self.model.index.points.nbytes * 3 // 2 + 100 * len(cases)
        )

    def rows(self, which: np.ndarray | slice = slice(None)) -> np.ndarray:
        cases = self.model.cases
        columns = cases.table.values, cases.outcomes, cases.weights, self.copies, cases.keys
        return np.column_stack([column[which] for column in columns])

    def search(self, block: Block) -> Found:
        model, count = self.model, len(block.values)
        beyond, slack, relative = np.empty(count), np.empty(count), np.zeros(1)

        def entries(batch: QueryBatch) -> tuple[np.ndarray, ...]:
            voters, asked = batch.voters, batch.queries
            beyond[asked], slack[asked], relative[0] = voters.beyond, voters.slack, voters.relative
            points = model.training.points_of(voters) | self.number << 32
            return asked.repeat(np.diff(voters.offsets)), voters.distances, voters.counts, points

        exclusion = block.barred and Exclusion(model.cases.keys, *block.barred)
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
    kept = np.flatnonzero(~outside)
    return Found(
        queries[kept], distances[kept], counts[kept], points[kept], beyond, slack, relative
    )


def _ordered(parts: Sequence[tuple[np.ndarray, ...]]) -> tuple[np.ndarray, ...]:
    """Columns of entries, joined and sorted by the first two."""
    columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
    # Complex numbers sort by both halves, and the stable sort only has to merge ascending runs.
    pairs = np.empty(len(columns[0]), complex)
    pairs.real, pairs.imag = columns[:2]
    order = np.argsort(pairs, kind="stable")
    return tuple(column[order] for column in columns)
