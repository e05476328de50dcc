"""The rank-weighted neighbours that each training row's outcome is compared with.

They are found in the model's space, but not by its rule: at k = 1, or under distance weights, two
wrong rows side by side would confirm each other.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearwise.compiling import kernel
from nearwise.data.dataset import Dataset
from nearwise.data.sampling import hash_rows, sample_rows
from nearwise.diagnostics.audit.influence import TotalInfluence
from nearwise.knn.model import KNN, QueryBatch
from nearwise.knn.rule import Rule
from nearwise.knn.voters import Detail, Voters, draw_ties

N_NEIGHBORS = 48  # enough to measure the scatter around a row
# Weights fall by a factor of e over this many ranks. That is worth 16 equal neighbours, and the
# nearest two hold under a quarter of the weight.
RANK_BANDWIDTH = 8.0
MAX_CALIBRATION_ROWS = 5000  # so that explaining a few rows of a large table stays quick


class RankedNeighbors(NamedTuple):
    """The nearest allowed rows of m queries, nearest first."""

    queries: np.ndarray  # (m,) positions among the rows that were asked about
    rows: np.ndarray  # (m, N_NEIGHBORS) positions in the model's data
    weights: np.ndarray  # (m, N_NEIGHBORS), zero where the allowed rows have run out


def map_neighbors(
    function: Callable[[RankedNeighbors], None],
    model: KNN,
    data: Dataset,
    influence: TotalInfluence | None = None,
) -> None:
    """Call `function` on chunks of the rows, and add the same search to any `influence`.

    A row's copies and its group are excluded, as in validation. Later rows are not: they cannot
    predict it, but they can show that it is wrong.
    """
    outcomes = model.training.outcomes

    def visit(batch: QueryBatch) -> None:
        voters = _sort_ties(batch.voters, model)
        drawn = draw_ties(voters, outcomes, N_NEIGHBORS, hash_rows(batch.values))
        function(RankedNeighbors(batch.queries, *_weigh_by_rank(drawn, outcomes.rows)))
        if influence:
            influence.add(batch)

    rules = [Rule(N_NEIGHBORS), *(influence.rules if influence else ())]
    model.map_batches(visit, data.table.values, rules, data.apart_from(model.data), Detail.RUNS)


def ranked_neighbors(model: KNN, data: Dataset) -> RankedNeighbors:
    """The neighbours of all these rows, in their order."""
    shape = len(data), N_NEIGHBORS
    rows, weights = np.empty(shape, np.int64), np.empty(shape)

    def store(chunk: RankedNeighbors) -> None:
        rows[chunk.queries], weights[chunk.queries] = chunk.rows, chunk.weights

    map_neighbors(store, model, data)
    return RankedNeighbors(np.arange(len(data)), rows, weights)


def calibration_rows(data: Dataset) -> np.ndarray:
    """The positions of the rows on which a scorer is calibrated."""
    return sample_rows(MAX_CALIBRATION_ROWS, *data.contents)


def _sort_ties(voters: Voters, model: KNN) -> Voters:
    """Give tied voters one distance, and sort them by content and not by row order."""
    firsts = _first_tied(voters)
    tied = np.flatnonzero(np.bincount(firsts)[firsts] > 1)
    points = model.training.points_of(voters._replace(starts=voters.starts[tied]))
    # Along an arbitrary direction. A hash would change with the rounding in a column's mean.
    direction = np.random.default_rng(0).random(model.training.points.shape[1])
    distinct, codes = np.unique(points, return_inverse=True)
    heights = (model.training.points[distinct] @ direction)[codes]
    order = np.arange(len(firsts))
    order[tied] = tied[np.lexsort([heights, firsts[tied]])]
    return voters._replace(
        distances=voters.distances[firsts], counts=voters.counts[order], starts=voters.starts[order]
    )


@kernel
def _first_tied(voters: Voters) -> np.ndarray:
    """For each voter, the first that ties with it."""
    firsts = np.empty(len(voters.distances), np.int64)
    for query in range(len(voters.queries)):
        first, limit = 0, -np.inf
        for voter in range(voters.offsets[query], voters.offsets[query + 1]):
            if voters.distances[voter] > limit:
                first = voter
                limit = voters.distances[voter] * (1 + voters.relative) + voters.slack[query]
            firsts[voter] = first
    return firsts


@kernel
def _weigh_by_rank(drawn: Voters, row_at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows and weights of single-row voters. Tied rows share their mean rank."""
    rows = np.zeros((len(drawn.queries), N_NEIGHBORS), np.int64)
    weights = np.zeros(rows.shape)
    by_half_rank = np.empty(2 * N_NEIGHBORS)
    for half_rank in range(len(by_half_rank)):  # An array expression is slow to compile.
        by_half_rank[half_rank] = np.exp(-half_rank / 2 / RANK_BANDWIDTH)
    for query in range(len(rows)):
        first = drawn.offsets[query]
        start, count = 0, drawn.offsets[query + 1] - first
        while start < count:
            stop = start + 1
            while stop < count and drawn.distances[first + stop] == drawn.distances[first + start]:
                stop += 1
            for place in range(start, stop):
                rows[query, place] = row_at[drawn.starts[first + place]]
                weights[query, place] = by_half_rank[start + stop - 1]
            start = stop
    return rows, weights
