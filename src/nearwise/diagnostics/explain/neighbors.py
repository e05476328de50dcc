"""Each query's neighbours as a table whose weights add up to 1, however many rows are tied."""

from threading import Lock
from typing import NamedTuple

import numpy as np

from nearwise.data import geohash
from nearwise.data.blocks import shared_words
from nearwise.data.dataset import join_in_order
from nearwise.diagnostics.explain.explainer import Explainer, Route, in_order
from nearwise.diagnostics.explain.votes import (
    Columns,
    Vote,
    detrended,
    row_names,
    spread_out,
    trend_correction,
    vote_of,
)
from nearwise.errors import InputError
from nearwise.io.text import unused_name
from nearwise.knn.curves import LearnedEncoder
from nearwise.knn.model import QueryBatch
from nearwise.knn.voters import Detail
from nearwise.learn.fitset import FitSet
from nearwise.search.metrics import power_of, unit_rows

TIES_LISTED = 50  # beyond k, so that a small tie is listed whole
MAX_CELLS = 250_000_000  # 2 GB
_BLOCK_CELLS = 1 << 20  # encoded at a time, which bounds the memory of a wide table


def neighbor_columns(
    fits: FitSet, routes: list[Route], most: int | None, first: int, suspects: bool = True
) -> Columns:
    """A line per neighbour, nearest first. docs/explain.md describes the columns.

    Past `most` rows a query, the rest are pooled into one line, or one for each class. `first` is
    the number of the first row. Only `suspects` takes an audit of the neighbours.
    """
    budget = _Budget(8 + 2 * len(fits.table.fields))
    ks = [(len(route.positions), route.explainer.fit.learned.rule.k) for route in routes]
    budget.check(sum(count * min(k, most or k) for count, k in ks))
    lists = [_list_route(route, most, suspects, budget) for route in routes]
    if any("adjusted" in lines for lines in lists):  # some groups' models may have no trend
        lists = [{"adjusted": np.full(len(lines["row"]), np.nan)} | lines for lines in lists]
    if any("capped" in lines for lines in lists):  # or no outlier
        lists = [{"capped": lines["outcome"]} | lines for lines in lists]
    found = in_order(lists)
    rows, asked = found["row"], found["query"]
    columns = {"query": asked + first, "rank": spread_out(np.bincount(asked))[1] + 1}
    columns |= row_names(fits, rows, first)
    columns |= {name: found[name] for name in ("count", "distance", "weight")}
    columns["outcome"] = routes[0].explainer.fit.data.response.restore(found["outcome"])
    columns |= {
        n: found[n] for n in ("exposure", "rate", "capped", "adjusted", "suspect") if n in found
    }
    parts = {f"part_{n}": part for n, part in zip(fits.table.names, found["parts"].T, strict=True)}
    taken = {*columns, *parts}

    def unused(name: str) -> str:
        if name in taken:
            name = unused_name(f"value_{name}", {*taken, *fits.table.names})
        taken.add(name)
        return name

    def asked_values() -> np.ndarray:
        values = [route.queries.values for route in routes]
        return join_in_order(values, [route.positions for route in routes])[asked]

    fields = fits.table.fields
    by_field = {}  # exactly one each, which is how `value_names` finds them
    for position, field in enumerate(fields):
        values = np.where(rows < 0, np.nan, fits.table.values[rows, position])
        if field.kind == "text":
            words = shared_words(fields, position, asked_values(), fits.table.values[rows])
            by_field[unused(field.name)] = np.where(rows < 0, np.array(None), words)
            continue
        if field.kind != "place":
            by_field[unused(field.name)] = field.restore(values)
            continue
        columns |= zip(map(unused, field.sources), geohash.decode(values).T, strict=True)
        is_alone = sum(each.kind == "place" for each in fits.table.fields) == 1
        name = unused_name("km" if is_alone else f"km_{field.name}", {*taken, *fits.schema.needed})
        by_field[unused(name)] = geohash.km_between(values, asked_values()[:, position])
    return columns | by_field | parts


def value_names(columns: Columns, fields: int) -> list[str]:
    """Each predictor's column in the table of neighbours: its value, or a place's km."""
    return list(columns)[-2 * fields : -fields]


class _Budget:
    """Counts lines as they are made, because ties decide how many there are."""

    def __init__(self, width: int) -> None:
        self._width, self._made, self._counting = width, 0, Lock()

    def check(self, lines: int) -> None:
        if lines * self._width > MAX_CELLS:
            raise InputError(
                f"The table of neighbours would have {lines:,} lines or more, past the limit of "
                f"{MAX_CELLS:,} cells. Explain fewer rows at a time, or list fewer neighbours."
            )

    def spend(self, columns: Columns) -> Columns:
        with self._counting:
            self._made += len(columns["query"])
        self.check(self._made)
        return columns


def _list_route(route: Route, most: int | None, suspects: bool, budget: _Budget) -> Columns:
    explainer, fit = route.explainer, route.explainer.fit
    model, rule = fit.knn, fit.learned.rule
    limit = most or rule.k + TIES_LISTED
    # With no queries, a training row still shows what the columns are.
    values = route.queries.values if len(route.positions) else model.data.table.values[:1]
    found = in_order(
        model.map_batches(
            lambda batch: budget.spend(_list_batch(explainer, batch, limit)),
            values,
            [rule],
            route.exclusion,
            Detail.RUNS,
        )
    )
    if not len(route.positions):
        found = {name: column[:0] for name, column in found.items()}
    data, listed = model.data, np.flatnonzero(found["position"] >= 0)
    positions, voted = found["position"][listed], found.pop("value")

    def of_listed(column: np.ndarray, otherwise: object) -> np.ndarray:
        whole = np.broadcast_to(otherwise, len(voted)).astype(column.dtype)  # type: ignore[call-overload]
        whole[listed] = column
        return whole

    found |= {"query": route.positions[found["query"]], "row": of_listed(data.rows[positions], -1)}
    restated = data.exposures is not None or fit.params.cap is not None
    limits_votes = data.limited(fit.params).any()
    found["outcome"] = of_listed(data.outcomes[positions], np.nan if restated else voted)
    if data.exposures is not None:
        found |= {"exposure": of_listed(data.exposures[positions], np.nan), "rate": voted}
    elif restated or limits_votes:
        found["capped"] = voted
    if limits_votes:
        found.setdefault("adjusted", voted)
    if suspects:
        found["suspect"] = of_listed(explainer.are_suspect(positions), False)
    return found


class _Pools(NamedTuple):
    """The rows that are not listed, in a pool for each query and class."""

    voters: np.ndarray  # positions in the vote that have such rows
    pools: np.ndarray  # the pool of each,
    shares: np.ndarray  # and its share of that pool's rows
    queries: np.ndarray  # from here on, by pool
    counts: np.ndarray
    weights: np.ndarray
    values: np.ndarray


def _list_batch(explainer: Explainer, batch: QueryBatch, limit: int) -> Columns:
    """Up to `limit` rows a query, by distance and then row, followed by the pooled lines."""
    fit = explainer.fit
    outcomes, vote = fit.knn.training.outcomes, vote_of(fit.knn, batch)
    distances = batch.voters.distances[vote.voters]
    members, places = _choose_rows(batch, vote, limit)
    order = np.lexsort((outcomes.rows[places], distances[members], vote.queries[members]))
    members, places = members[order], places[order]
    weights, values = (
        vote.factors[members] * outcomes.sample_weights[places],
        outcomes.values[places],
    )
    rest = _pool_the_rest(vote, members, weights, values, fit.knn.training.n_classes)

    # A line's distance and parts are the means over its rows.
    voters = np.append(members, rest.voters)
    lines = np.append(np.arange(len(members)), rest.pools + len(members))
    weighted = distances[voters] * np.append(np.ones(len(members)), rest.shares)
    data = outcomes.rows[np.append(places, vote.starts[rest.voters])]
    parts = np.zeros((len(members) + len(rest.counts), len(fit.data.table.fields)))
    step = max(1, _BLOCK_CELLS // max(batch.matrix.shape[1], batch.values.shape[1]))
    for start in range(0, len(voters), step):
        block = slice(start, start + step)
        asked = batch.values[vote.queries[voters[block]]]
        shares = _distance_shares(explainer, asked, fit.knn.data.table.values[data[block]])
        np.add.at(parts, lines[block], shares * weighted[block, None])

    columns = {
        "query": batch.queries[np.append(vote.queries[members], rest.queries)],
        "position": np.append(outcomes.rows[places], np.full(len(rest.counts), -1)),
        "count": np.append(np.ones(len(members)), rest.counts).astype(np.int64),
        "distance": np.bincount(lines, weighted).astype(np.float64),
        "weight": np.append(weights, rest.weights),
        "value": np.append(values, rest.values),
        "parts": parts,
    }
    if (correction := trend_correction(fit)) is not None:
        trends = batch.trend[vote.queries[members]]
        adjusted = correction.unbounded(detrended(fit, places, values, weights)[0], trends)
        columns["adjusted"] = np.append(adjusted, np.full(len(rest.counts), np.nan))
    return columns


def _pool_the_rest(
    vote: Vote, members: np.ndarray, weights: np.ndarray, values: np.ndarray, classes: int
) -> _Pools:
    """Pool what is left of each voter, once rows of these weights and values are listed."""
    size = len(vote.counts)
    counts = vote.counts - np.bincount(members, minlength=size)
    left = vote.weights - np.bincount(members, weights, size)
    moments = vote.weights * vote.values - np.bincount(members, weights * values, size)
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
    members = np.searchsorted(ends, ranks, side="right")
    return members, vote.starts[members] + vote.counts[members] - (ends[members] - ranks)


def _distance_shares(explainer: Explainer, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """(pairs, fields) shares of the distance between paired rows of values; 0 for equal rows.

    A share is of the sum that the metric takes: of squares, for euclidean distance.
    """
    fit = explainer.fit
    encoder, metric = fit.learned.encoder, fit.params.metric
    if isinstance(encoder, LearnedEncoder):
        return _as_shares(encoder.parts(a, b))
    a, b = encoder.encode(a), encoder.encode(b)
    differences = a - b
    if metric == "cosine":
        differences = (unit_rows(a) - unit_rows(b))[:, :-1]
    elif metric == "mahalanobis":
        differences = differences @ explainer.decorrelation
    sizes = np.abs(differences)
    largest = sizes.max(axis=1, keepdims=True)
    terms = (sizes / np.where(largest > 0, largest, 1)) ** power_of(metric, float(fit.params.p))
    by_field = np.zeros((len(fit.data.table.fields), len(terms)))
    order = np.argsort(encoder.owners, kind="stable")
    fields, starts = np.unique(encoder.owners[order], return_index=True)
    by_field[fields] = np.add.reduceat(terms.T[order], starts)
    return _as_shares(by_field.T)


def _as_shares(terms: np.ndarray) -> np.ndarray:
    totals = terms.sum(axis=1, keepdims=True)
    return terms / np.where(totals > 0, totals, 1)
