"""The steps from each neighbour's outcome to its adjusted one, and from a vote to a probability.

They retrace `KNN.estimates`. A step that the model takes with the neighbours' summary is taken
here with each neighbour, which gives the same weighted mean.
"""

import numpy as np
from msgspec.structs import replace
from scipy.special import exprel

from nearwise.diagnostics.explain.shares import Pieces
from nearwise.diagnostics.explain.votes import Vote
from nearwise.io.text import unused_name
from nearwise.knn import summaries
from nearwise.knn.corrections import Odds, Ratio, Shift, softmax
from nearwise.knn.curves import LearnedEncoder
from nearwise.knn.model import KNN, QueryBatch
from nearwise.knn.rule import credibility_of, estimates, local_fit

# The items that are not columns, each with what it means to a reader of a sheet.
BEFORE = {
    "outlier limit": "A wild outcome counts only as much as the largest or smallest of the rest",
    "cap": "Large outcomes count only up to the cap",
    "cap loading": "What the cap takes off is spread over all cases",
}
AFTER = {
    "lookalike averaging": "Equally similar cases are adjusted as one group",
    "trend limit": "The adjustments stop at the highest level seen in the records",
    "slope limit": "The adjustments may not go far past the comparables' own outcomes",
    "credibility": "A few cases are thin evidence, so the figure is moved toward what all the "
    "records suggest",
    "balance": "Keeps the total of all estimates in line with the actual total",
    "range limit": "No estimate leaves the range of the records",
}
OF_CLASSES = {
    "calibration": "How often such a vote has proved right, and what all the records say of "
    "cases like these",
    "label noise": "Some recorded outcomes are wrong, so nothing is certain",
    "exact match": "An identical case is on record, so the vote counts for more",
}
_ROUNDING = 1e-11  # relative to what it is worked out from, a step this small is none
_NODES = 48  # integrate a logistic curve to rounding, over any change in log odds that is likely
_BLOCK_CELLS = 1 << 21  # of the trend's differences at a time


def meanings(columns: list[str]) -> dict[str, str]:
    """What each item that is not a column means."""
    items = BEFORE | AFTER | OF_CLASSES
    return dict(zip(_named(list(items), columns), items.values(), strict=True))


def _named(items: list[str], columns: list[str]) -> list[str]:
    return [unused_name(item, columns) for item in items]


class Adjuster:
    """Adjusts the neighbours of one batch of queries, for amounts or rates."""

    def __init__(self, model: KNN, batch: QueryBatch, vote: Vote) -> None:
        self._model, self._batch = model, batch
        rule, correction, count = model.learned.rule, model.learned.correction, len(batch.queries)
        voters, training, priors = batch.voters, model.training, None
        self._correction = correction if isinstance(correction, Shift | Ratio) else None
        self._multiplies = isinstance(correction, Ratio)
        if isinstance(correction, Shift | Ratio):
            trends = model.trend_by_place[voters.starts]
            values, weights = correction.remove(voters.values, voters.sample_weights, trends)
            voters = voters._replace(values=values, sample_weights=weights)
            training, priors = model.detrended, correction.priors(batch.trend)
        self._priors = np.broadcast_to(training.prior if priors is None else priors, count)
        self._credibility = np.nan_to_num(credibility_of(rule, voters, vote.weighting))
        self._slopes, self._slope_limits = None, np.zeros(count)
        if rule.summary == "linear":
            self._slopes = np.zeros((count, batch.matrix.shape[1]))
            means = summaries.mean(voters, vote.weighting, training.prior[0])
            fit = batch.matrix, means, self._slopes
            moved = local_fit(rule, voters, vote.weighting, training, *fit)
            weights = vote.factors * voters.sample_weights[vote.voters]
            shifts = vote.total(weights * self._moves(vote.queries, vote.starts))
            shifts /= np.maximum(vote.total(weights), np.finfo(float).tiny)
            self._slope_limits = _unless_rounding(moved - means - shifts, means, shifts)
        self._unbounded = self._bounded = np.zeros(count)
        if self._correction:
            asked = batch.matrix, lambda _: vote.weighting, priors
            summary = next(estimates([rule], voters, training, *asked))
            self._unbounded = self._correction.unbounded(summary, batch.trend)
            self._bounded = self._correction.restore(summary, batch.trend)
        names = model.data.table.names
        self.items = [*_named(list(BEFORE), names), *names, *_named(list(AFTER), names)]
        self.reads_columns = bool(self._correction and self._correction.strength)

    def adjusted(self, pieces: Pieces, votes: np.ndarray) -> np.ndarray:
        """What the pieces, which hold these votes, say of their queries."""
        return self._path(pieces, votes)[-1]

    def steps(self, pieces: Pieces, stages: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(pieces, items) amounts, and factors where an item multiplies. See `Shares.stages`."""
        model, correction, queries = self._model, self._correction, pieces.queries
        rows = model.data.table.values[model.training.outcomes.rows[pieces.starts]]
        asked, count = self._batch.values[queries], len(model.data.table.fields)
        path, votes = self._path(pieces, stages[-1]), stages[-1]

        # The trend's change: by column, then for lookalikes, then for its limit.
        trend = np.zeros((len(rows), count + 2))
        if correction and correction.strength:
            trend[:, :count] = correction.trend.differences(rows, asked)[..., 0]
            ours, theirs = self._batch.trend[queries, 0], model.trend_by_place[pieces.starts]
            own = correction.trend(rows)[:, 0]
            undone = (votes - stages[-2]) / correction.strength  # as KNN does for a median
            sizes = own, ours, np.where(undone, votes, 0.0)
            trend[:, count] = _unless_rounding(own - theirs + undone, *sizes)
            trend *= correction.strength
            if isinstance(correction, Ratio):
                whole = np.log(self._scales(ours) / self._scales(theirs))
                limit = whole - correction.strength * (ours - theirs)
                trend[:, -1] = _unless_rounding(limit, whole, 1.0)
        factors = np.full((len(rows), len(self.items)), np.nan)
        columns = slice(len(BEFORE), len(BEFORE) + count + 2)
        if isinstance(correction, Ratio):
            # Shared in proportion to their logarithms, the factors' amounts depend on no order.
            factors[:, columns], factors[:, -2] = np.exp(trend), correction.balance
            trend *= (votes * exprel(trend.sum(axis=1)))[:, None]
        scales = self._scales(self._batch.trend[:, :1].sum(axis=1))[queries]
        if self._slopes is not None:
            trend[:, :count] += self._moves_by_column(queries, rows, asked) * scales[:, None]
            factors[:, columns] = np.nan
        limit = self._slope_limits[queries] * scales
        amounts = [np.diff(stages[:-1], axis=0).T, trend, limit, np.diff(path, axis=0).T]
        return np.column_stack(amounts), factors

    def _path(self, pieces: Pieces, votes: np.ndarray) -> np.ndarray:
        """(4, pieces) the votes once moved to their queries, shrunk, balanced and limited."""
        correction, queries = self._correction, pieces.queries
        if correction:
            votes = correction.remove(votes, votes, self._model.trend_by_place[pieces.starts])[0]
        if self._slopes is not None:
            votes = votes + self._moves(queries, pieces.starts) + self._slope_limits[queries]
        trust = self._credibility[queries]
        shrunk = trust * votes + (1 - trust) * self._priors[queries]
        if not correction:
            return np.array([votes, shrunk, shrunk, shrunk])
        trend = self._batch.trend[queries]
        level = replace(correction, balance=float(self._multiplies))
        moved, balanced = level.unbounded(votes, trend), correction.unbounded(shrunk, trend)
        before, after = self._unbounded[queries], self._bounded[queries]
        shares = np.ones(len(votes))
        if self._multiplies:  # in proportion, so that no rate turns negative
            np.divide(balanced, before, out=shares, where=before > 0)
        limited = balanced + shares * (after - before)
        return np.array([moved, level.unbounded(shrunk, trend), balanced, limited])

    def _scales(self, trend: np.ndarray) -> np.ndarray:
        """What a vote without its trend is multiplied by, at these (n,) values of the trend."""
        ones = np.ones(len(trend))
        return self._correction.remove(ones, ones, trend)[1] if self._multiplies else ones  # type: ignore[union-attr]

    def _moves(self, queries: np.ndarray, places: np.ndarray) -> np.ndarray:
        """How far the local fits rise from these places to their queries."""
        assert self._slopes is not None
        training, moves = self._model.training, np.zeros(len(queries))
        points = training.point_of_row[training.outcomes.rows[places]]
        for axis, slopes in enumerate(self._slopes.T):
            gaps = self._batch.matrix[queries, axis] - training.points[points, axis]
            moves += slopes[queries] * gaps
        return moves

    def _moves_by_column(
        self, queries: np.ndarray, rows: np.ndarray, asked: np.ndarray
    ) -> np.ndarray:
        assert self._slopes is not None
        encoder, slopes = self._model.learned.encoder, self._slopes[queries]
        if isinstance(encoder, LearnedEncoder):
            return np.einsum("pfw,pw->pf", encoder.curves.differences(rows, asked), slopes)
        moves = np.zeros((len(self._model.data.table.fields), len(rows)))
        np.add.at(
            moves, encoder.owners, (slopes * (encoder.encode(asked) - encoder.encode(rows))).T
        )
        return moves.T


def _unless_rounding(steps: np.ndarray, *sizes: np.ndarray | float) -> np.ndarray:
    return np.where(np.abs(steps) > _ROUNDING * sum(map(np.abs, sizes)), steps, 0.0)


def class_steps(model: KNN, batch: QueryBatch, vote: Vote) -> tuple[list[str], np.ndarray]:
    """The items, and (m, items) steps from the predicted class's vote to its probability."""
    rule, odds, names = model.learned.rule, model.learned.correction, model.data.table.names
    rules = [replace(rule, credibility=0.0), rule]
    votes, shrunk = estimates(rules, batch.voters, model.training, batch.matrix)
    final = next(model.estimates([rule], batch))
    chosen = np.arange(len(final)), model.data.response.decide(final)
    columns, tilted, blurred = np.zeros((len(final), len(names))), shrunk, shrunk
    if isinstance(odds, Odds):
        tilted = replace(odds, noise=0.0).restore(shrunk, batch.trend)
        blurred = odds.restore(shrunk, batch.trend)
        if odds.strength and odds.trend.heights.shape[1] > 1:
            tilts = odds.strength * _mean_differences(model, odds, batch, vote)
            columns = _probability_steps(np.log(tilted + 1e-300), tilts, chosen[1])
    path = np.diff([each[chosen] for each in (votes, shrunk, tilted, blurred, final)], axis=0)
    path[1] -= columns.sum(axis=1)
    first, second, *last = _named(["credibility", *OF_CLASSES], names)
    return [first, second, *names, *last], np.column_stack([path[:2].T, columns, path[2:].T])


def _mean_differences(model: KNN, odds: Odds, batch: QueryBatch, vote: Vote) -> np.ndarray:
    """(m, fields, classes) each column's part of the trend's change from neighbours to query."""
    table, rows = model.data.table, model.training.outcomes.rows[vote.starts]
    means = np.zeros((len(batch.queries), len(table.fields), len(odds.floors)))
    step = max(1, _BLOCK_CELLS // means[0].size)
    for block in (slice(start, start + step) for start in range(0, len(rows), step)):
        queries = vote.queries[block]
        parts = odds.trend.differences(table.values[rows[block]], batch.values[queries])
        np.add.at(means, queries, parts * vote.weights[block, None, None])
    return means


def _probability_steps(logits: np.ndarray, tilts: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """(m, fields) what each tilt adds to a class's probability, on the way to these logits.

    All are applied together (integrated gradients), so that no order of the columns matters.
    """
    every, whole, steps = np.arange(len(logits)), tilts.sum(axis=1), np.zeros(tilts.shape[:2])
    for node, weight in zip(*np.polynomial.legendre.leggauss(_NODES), strict=True):
        chances = softmax(logits - (1 - node) / 2 * whole)
        gains = tilts[every, :, chosen] - np.einsum("mfc,mc->mf", tilts, chances)
        steps += weight / 2 * chances[every, chosen, None] * gains
    return steps
