"""Each query's neighbours as a table whose weights add up to 1, however many rows are tied."""

from functools import partial
from threading import Lock
from typing import NamedTuple

import numpy as np

from nearwise.data import geohash
from nearwise.data.blocks import shared_words
from nearwise.data.dataset import join_in_order, take_rows
from nearwise.diagnostics.explain.adjustments import Adjuster, class_steps
from nearwise.diagnostics.explain.explainer import Explainer, Route, in_order
from nearwise.diagnostics.explain.shares import Pieces
from nearwise.diagnostics.explain.votes import (
    Columns,
    Vote,
    row_names,
    spread_out,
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
_ADJUSTMENT_WIDTH = 12  # cells that a line takes while its table is made
_BLOCK_CELLS = 1 << 20  # encoded at a time, which bounds the memory of a wide table


def neighbor_columns(
    fits: FitSet, routes: list[Route], most: int | None, first: int, suspects: bool = True
) -> Columns:
    """A line per neighbour, nearest first. `Explanation.neighbors` describes the columns.

    Past `most` rows a query, the rest are pooled into one line, or one for each class. `first` is
    the number of the first row. Only `suspects` takes an audit of the neighbours.
    """
    budget = _Budget(8 + 2 * len(fits.table.fields))
    ks = [(len(route.positions), route.explainer.fit.learned.rule.k) for route in routes]
    budget.check(sum(count * min(k, most or k) for count, k in ks))
    lists = [_list_route(route, most, suspects, budget) for route in routes]
    if any("capped" in lines for lines in lists):  # some groups' models may have no outlier
        lists = [{"capped": lines.get("rate", lines["outcome"])} | lines for lines in lists]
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

    fields, held = fits.table.fields, fits.positions(rows)
    by_field = {}  # exactly one each, which is how `value_names` finds them
    for position, field in enumerate(fields):
        values = np.where(rows < 0, np.nan, fits.table.values[held, position])
        if field.kind == "text":
            words = shared_words(fields, position, asked_values(), fits.table.values[held])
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


def adjustment_columns(
    fits: FitSet, routes: list[Route], most: int | None, first: int, numbered: bool = False
) -> Columns:
    """A line per neighbour and item, or for classes per step, as `Explanation.adjustments`.

    If `numbered`, "line" is the neighbour's place among those of its query.
    """
    budget = _Budget(_ADJUSTMENT_WIDTH)
    none = np.empty(0, np.int64)
    parts = [dict.fromkeys(("query", "row", "line"), none) | {"item": none.astype(object)}]
    parts[0] |= dict.fromkeys(("amount", "factor"), np.empty(0))
    for route in routes:
        fit = route.explainer.fit
        limit = most or fit.learned.rule.k + TIES_LISTED
        read = partial(_adjust_batch, route.explainer, limit, budget)
        asked = route.queries.values, [fit.learned.rule], route.exclusion, Detail.RUNS
        for found in fit.knn.map_batches(read, *asked):
            parts.append(found | {"query": route.positions[found["query"]]})
    found = in_order(parts)
    found["row"] = row_names(fits, found["row"], first)["row"]
    found["item"] = found["item"].astype(
        object if len(found["item"]) else str
    )  # text, even if none
    names = ["query", "row", "item", "amount"]
    if routes[0].explainer.fit.data.exposures is not None:
        names.append("factor")
    return {name: found[name] for name in (*names, *(["line"] if numbered else []))}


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
    positions, given, voted = found["position"][listed], found.pop("given"), found.pop("voted")

    def of_listed(column: np.ndarray, otherwise: object) -> np.ndarray:
        whole = np.broadcast_to(otherwise, len(voted)).astype(column.dtype)  # type: ignore[call-overload]
        whole[listed] = column
        return whole

    found |= {"query": route.positions[found["query"]], "row": of_listed(data.rows[positions], -1)}
    found["outcome"] = of_listed(data.outcomes[positions], given)
    if data.exposures is not None:
        found["outcome"] = of_listed(data.outcomes[positions], np.nan)
        found |= {"exposure": of_listed(data.exposures[positions], np.nan), "rate": given}
    if fit.params.cap is not None or data.limited(fit.params).any():
        found["capped"] = voted
    if suspects:
        found["suspect"] = of_listed(explainer.are_suspect(positions), False)
    return found


class _Lines(NamedTuple):
    """Listed rows by distance and then row, then a pool of the rest for each query and class."""

    queries: np.ndarray  # positions in the batch
    positions: np.ndarray  # in the model's data; -1 for a pool
    of_pieces: np.ndarray  # the line of each piece,
    by_rows: np.ndarray  # its share of that line's rows,
    by_weight: np.ndarray  # and of its weight. A pool without weight shows the plain mean.

    def total(self, amounts: np.ndarray) -> np.ndarray:
        return np.bincount(self.of_pieces, amounts, len(self.queries)).astype(np.float64)


def _lines_of(
    explainer: Explainer, batch: QueryBatch, vote: Vote, limit: int, alike: bool = False
) -> tuple[Pieces, _Lines]:
    """Up to `limit` rows a query get lines of their own. `alike` is as for `Shares.pieces`."""
    training, (members, places) = explainer.fit.knn.training, _choose_rows(batch, vote, limit)
    pieces = explainer.shares.pieces(batch, vote, members, places, alike)
    rows, listed = training.outcomes.rows[pieces.starts], np.flatnonzero(pieces.is_named)
    distances = batch.voters.distances[vote.voters[pieces.members]]
    listed = listed[np.lexsort((rows[listed], distances[listed], pieces.queries[listed]))]
    rest = np.flatnonzero(~pieces.is_named)
    keys = pieces.queries[rest]
    if training.n_classes:
        keys = keys * training.n_classes + vote.values[pieces.members[rest]]
    _, firsts, pools = np.unique(keys, return_index=True, return_inverse=True)
    lines = np.empty(len(rows), np.int64)
    lines[listed], lines[rest] = np.arange(len(listed)), len(listed) + pools
    by_rows = pieces.counts / np.bincount(lines, pieces.counts)[lines]
    totals = np.bincount(lines, pieces.weights)[lines]
    by_weight = np.divide(pieces.weights, totals, out=by_rows.copy(), where=totals > 0)
    queries = pieces.queries[np.append(listed, rest[firsts])]
    positions = np.append(rows[listed], np.full(len(firsts), -1))
    return pieces, _Lines(queries, positions, lines, by_rows, by_weight)


def _blocks(batch: QueryBatch, count: int) -> list[slice]:
    step = max(1, _BLOCK_CELLS // max(batch.matrix.shape[1], batch.values.shape[1]))
    return [slice(start, start + step) for start in range(0, count, step)]


def _list_batch(explainer: Explainer, batch: QueryBatch, limit: int) -> Columns:
    model = explainer.fit.knn
    vote = vote_of(model, batch)
    pieces, lines = _lines_of(explainer, batch, vote, limit)

    # A line's distance and parts are the means over its rows.
    weighted = batch.voters.distances[vote.voters[pieces.members]] * lines.by_rows
    rows = model.training.outcomes.rows[pieces.starts]
    parts = np.zeros((len(lines.queries), len(model.data.table.fields)))
    for block in _blocks(batch, len(rows)):
        asked = batch.values[pieces.queries[block]]
        shares = _distance_shares(explainer, asked, model.data.table.values[rows[block]])
        np.add.at(parts, lines.of_pieces[block], shares * weighted[block, None])

    columns = {
        "query": batch.queries[lines.queries],
        "position": lines.positions,
        "count": lines.total(pieces.counts).astype(np.int64),
        "distance": lines.total(weighted),
        "weight": lines.total(pieces.weights),
        "parts": parts,
    }
    if model.training.n_classes:
        labels = np.empty(len(lines.queries))
        labels[lines.of_pieces] = vote.values[pieces.members]
        return columns | {"given": labels, "voted": labels}
    stages = explainer.shares.stages(pieces)
    adjusted = Adjuster(model, batch, vote).adjusted(pieces, stages[-1])
    means = {"given": stages[0], "voted": stages[-2], "adjusted": adjusted}
    return columns | {name: lines.total(lines.by_weight * each) for name, each in means.items()}


def _adjust_batch(explainer: Explainer, limit: int, budget: _Budget, batch: QueryBatch) -> Columns:
    model = explainer.fit.knn
    vote = vote_of(model, batch)
    if model.training.n_classes:
        items, amounts = class_steps(model, batch, vote)
        queries, factors = np.arange(len(amounts)), np.full(amounts.shape, np.nan)
        rows = ranks = np.full(len(amounts), -1)
    else:
        adjuster = Adjuster(model, batch, vote)
        if adjuster.reads_columns:  # pooled rows are then adjusted one by one, unless alike
            budget.check(int(explainer.shares.unlike_rows(vote)[1].sum()))
        pieces, lines = _lines_of(explainer, batch, vote, limit, adjuster.reads_columns)
        items, queries = adjuster.items, lines.queries
        _Budget(2 * len(items)).check(len(queries))
        amounts, factors = np.zeros((2, len(queries), len(items)))
        for block in _blocks(batch, len(pieces.starts)):
            some = take_rows(pieces, block)
            found, factors[lines.of_pieces[block]] = adjuster.steps(
                some, explainer.shares.stages(some)
            )
            np.add.at(amounts, lines.of_pieces[block], found * lines.by_weight[block, None])
        factors[lines.positions < 0] = np.nan
        rows = np.where(lines.positions < 0, -1, model.data.rows[lines.positions])
        ranks = np.empty(len(queries), np.int64)
        ranks[np.argsort(queries, kind="stable")] = spread_out(np.bincount(queries))[1]
    shown = amounts != 0
    if model.data.exposures is not None:  # a row without claims has factors all the same
        shown |= np.nan_to_num(factors, nan=1) != 1
    line, item = np.nonzero(shown)
    return budget.spend(
        {
            "query": batch.queries[queries[line]],
            "row": rows[line],
            "line": ranks[line],
            "item": np.array(items, object)[item],
            "amount": amounts[line, item],
            "factor": factors[line, item],
        }
    )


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
