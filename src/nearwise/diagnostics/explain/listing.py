"""A batch's rows as lines whose weights add up to 1: some one by one, and the rest pooled."""

from typing import NamedTuple

import numpy as np

from nearwise.diagnostics.explain.parts import distance_shares
from nearwise.diagnostics.explain.routes import Columns
from nearwise.diagnostics.explain.trend import detrended, trend_correction
from nearwise.diagnostics.explain.votes import Vote, spread_out, vote_of
from nearwise.model.fit import Fit
from nearwise.model.model import QueryBatch

_BLOCK_CELLS = 1 << 20  # of the space, encoded at a time


class _Pools(NamedTuple):
    """The rows that are not listed, in a pool for each query and class."""

    voters: np.ndarray  # positions in the vote that have such rows
    pools: np.ndarray  # the pool of each,
    shares: np.ndarray  # and its share of that pool's rows
    queries: np.ndarray  # from here on, by pool
    counts: np.ndarray
    weights: np.ndarray
    values: np.ndarray


def list_batch(fit: Fit, batch: QueryBatch, limit: int) -> Columns:
    """Up to `limit` rows a query, by distance and then row, followed by the pooled lines."""
    outcomes = fit.model.training.outcomes
    vote = vote_of(fit.model, batch)
    distances = batch.voters.distances[vote.voters]
    seats, places = _choose_rows(batch, vote, limit)
    order = np.lexsort((outcomes.rows[places], distances[seats], vote.queries[seats]))
    seats, places = seats[order], places[order]
    weights, values = vote.factors[seats] * outcomes.masses[places], outcomes.values[places]
    rest = _pool_the_rest(vote, seats, weights, values, fit.model.training.n_classes)

    # A line's distance and parts are the means over its rows.
    voters = np.append(seats, rest.voters)
    lines = np.append(np.arange(len(seats)), rest.pools + len(seats))
    reaches = distances[voters] * np.append(np.ones(len(seats)), rest.shares)
    cases = outcomes.rows[np.append(places, vote.starts[rest.voters])]
    parts = np.zeros((len(seats) + len(rest.counts), batch.values.shape[1]))
    step = max(1, _BLOCK_CELLS // max(batch.matrix.shape[1], batch.values.shape[1]))
    for start in range(0, len(voters), step):
        block = slice(start, start + step)
        asked = batch.values[vote.queries[voters[block]]]
        shares = distance_shares(fit, asked, fit.model.cases.table.values[cases[block]])
        np.add.at(parts, lines[block], shares * reaches[block, None])

    columns = {
        "query": batch.queries[np.append(vote.queries[seats], rest.queries)],
        "case": np.append(outcomes.rows[places], np.full(len(rest.counts), -1)),
        "count": np.append(np.ones(len(seats)), rest.counts).astype(np.int64),
        "distance": np.bincount(lines, reaches).astype(np.float64),
        "weight": np.append(weights, rest.weights),
        "value": np.append(values, rest.values),
        "parts": parts,
    }
    if (correction := trend_correction(fit)) is not None:
        trends = correction.trend(batch.values)[vote.queries[seats]]
        adjusted = correction.unbounded(detrended(fit, places, values, weights)[0], trends)
        columns["adjusted"] = np.append(adjusted, np.full(len(rest.counts), np.nan))
    return columns


def _pool_the_rest(
    vote: Vote, seats: np.ndarray, weights: np.ndarray, values: np.ndarray, classes: int
) -> _Pools:
    """Pool what is left of each voter, once rows of these weights and values are listed."""
    size = len(vote.counts)
    counts = vote.counts - np.bincount(seats, minlength=size)
    left = vote.weights - np.bincount(seats, weights, size)
    moments = vote.weights * vote.values - np.bincount(seats, weights * values, size)
    voters = np.flatnonzero(counts)
    keys = vote.queries[voters] * max(classes, 1) + (vote.values[voters] if classes else 0)
    _, firsts, pools = np.unique(keys, return_index=True, return_inverse=True)

    def total(amounts: np.ndarray) -> np.ndarray:
        return np.bincount(pools, amounts[voters], len(firsts)).astype(np.float64)

    rows, weight, means = total(counts), total(left).clip(0), vote.values[voters[firsts]]
    if not classes:  # a pool without weight shows the plain mean of its rows
        means = total(counts * vote.values) / rows
        np.divide(total(moments), weight, out=means, where=weight > 0)
    queries = vote.queries[voters[firsts]]
    return _Pools(voters, pools, counts[voters] / rows[pools], queries, rows, weight, means)


def _choose_rows(batch: QueryBatch, vote: Vote, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """Up to `limit` rows a query, as positions in the vote and places in `Outcomes`.

    Rows tied at the last place lie in order of outcome, so those listed are spread evenly.
    """
    voters = batch.voters
    lengths = np.bincount(vote.queries, minlength=len(batch.queries))
    distances = voters.distances[vote.voters]
    last = distances[np.cumsum(lengths)[vote.queries] - 1]
    is_nearer = distances < last * (1 - voters.relative) - voters.slack[vote.queries]
    totals, nearer = (vote.total(vote.counts * w).astype(np.int64) for w in (1, is_nearer))
    sizes = np.minimum(totals, limit)
    queries, ranks = spread_out(sizes)
    tied = np.flatnonzero(ranks >= nearer[queries])
    total, size, ahead = (array[queries[tied]] for array in (totals, sizes, nearer))
    ranks[tied] = ahead + (2 * (ranks[tied] - ahead) + 1) * (total - ahead) // (2 * (size - ahead))
    ranks += (np.cumsum(totals) - totals)[queries]
    ends = np.cumsum(vote.counts)
    seats = np.searchsorted(ends, ranks, side="right")
    return seats, vote.starts[seats] + vote.counts[seats] - (ends[seats] - ranks)
