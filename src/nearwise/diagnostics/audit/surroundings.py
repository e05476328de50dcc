"""The other rows around each training row, which is all that its outcome is judged by."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearwise.compiling import kernel
from nearwise.model.cases import Cases
from nearwise.model.model import Model, QueryBatch
from nearwise.rules.rule import Rule
from nearwise.rules.voters import Detail, Voters, draw_ties
from nearwise.space.hashing import hash_rows

NEIGHBORS = 48  # whatever k the model uses: at k = 1, two wrong rows would vouch for each other
# A neighbour's say falls by a factor of e over this many ranks. Under the shortest reach, the
# nearest two still hold less than half of it.
REACHES = np.array([3.0, 8.0, 32.0])
# (reaches, doubled ranks), so that tied rows can share a rank. The last is for an empty place.
RANK_WEIGHTS = (
    np.exp(-np.arange(2 * NEIGHBORS) / 2 / REACHES[:, None]) * np.r_[[1] * (2 * NEIGHBORS - 1), 0]
)
EMPTY = 2 * NEIGHBORS - 1
CALIBRATION_ROWS = 5000


class Surroundings(NamedTuple):
    """The nearest allowed rows of m queries."""

    queries: np.ndarray  # (m,) which of the caller's cases these are
    rows: np.ndarray  # (m, NEIGHBORS) positions in the model's cases
    ranks: np.ndarray  # (m, NEIGHBORS) columns of RANK_WEIGHTS


def map_surroundings(
    function: Callable[[Surroundings], None],
    model: Model,
    cases: Cases,
    also: Callable[[QueryBatch], None] | None = None,
    rules: tuple[Rule, ...] = (),
) -> None:
    """Call `function` on chunks of the cases, and `also` on the same search, made for `rules`.

    A row's copies and its group are left out, as in validation. Later rows are not: they cannot
    predict it, but they can show that it is wrong.
    """
    outcomes = model.training.outcomes

    def visit(batch: QueryBatch) -> None:
        # Where more rows tie than there are places, a draw keeps the file's order from choosing.
        drawn = draw_ties(batch.voters, outcomes, NEIGHBORS, hash_rows(batch.values))
        function(Surroundings(batch.queries, *_tabulate(drawn, outcomes.rows)))
        if also:
            also(batch)

    barred = cases.apart_from(model.cases)
    model.map_batches(visit, cases.table.values, [Rule(NEIGHBORS), *rules], barred, Detail.RUNS)


def surroundings_of(model: Model, cases: Cases) -> Surroundings:
    """All chunks joined, in the cases' order."""
    rows, ranks = np.empty((2, len(cases), NEIGHBORS), np.int64)

    def store(chunk: Surroundings) -> None:
        rows[chunk.queries], ranks[chunk.queries] = chunk.rows, chunk.ranks

    map_surroundings(store, model, cases)
    return Surroundings(np.arange(len(cases)), rows, ranks)


def spaced_sample(most: int, *blocks: np.ndarray) -> np.ndarray:
    """Ascending positions of at most `most` rows, chosen by their content and not their order."""
    count = len(blocks[0])
    if count <= most:
        return np.arange(count)
    return np.sort(np.argsort(hash_rows(*blocks))[np.arange(most) * count // most])


@kernel
def _tabulate(drawn: Voters, row_at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Single-row voters as the rows and ranks of `Surroundings`. Tied rows get their mean rank."""
    rows = np.zeros((len(drawn.queries), NEIGHBORS), np.int64)
    ranks = np.full((len(drawn.queries), NEIGHBORS), EMPTY, np.int64)
    for query in range(len(rows)):
        first = drawn.offsets[query]
        start, count = 0, drawn.offsets[query + 1] - first
        while start < count:
            limit = drawn.distances[first + start] * (1 + drawn.relative) + drawn.slack[query]
            stop = start + 1
            while stop < count and drawn.distances[first + stop] <= limit:
                stop += 1
            for place in range(start, stop):
                rows[query, place] = row_at[drawn.starts[first + place]]
                ranks[query, place] = start + stop - 1
            start = stop
    return rows, ranks
