"""A vote itemised, in arrays that grow with the voters and not with the rows that they hold."""

from typing import NamedTuple

import numpy as np

from nearwise.knn.corrections import Ratio, Shift
from nearwise.knn.model import KNN, QueryBatch
from nearwise.knn.rule import Rule, weighting_for
from nearwise.knn.weights import Weighting
from nearwise.learn.fit import Fit
from nearwise.learn.fitset import FitSet

Columns = dict[str, np.ndarray]


class Vote(NamedTuple):
    """The weighted voters of m queries, by query and then distance. None may be POOLED."""

    weighting: Weighting
    queries: np.ndarray  # positions in the batch
    voters: np.ndarray  # positions in its Voters
    starts: np.ndarray  # as in Voters
    counts: np.ndarray
    values: np.ndarray
    factors: np.ndarray  # times a row's sample weight, this is its share of the query's weight
    weights: np.ndarray  # the voter's share

    def total(self, amounts: np.ndarray) -> np.ndarray:
        """(m,) sums of an amount per voter."""
        return np.bincount(self.queries, amounts, len(self.weighting.stops)).astype(np.float64)


def vote_of(model: KNN, batch: QueryBatch, rule: Rule | None = None) -> Vote:
    """The vote under a rule, by default the model's own."""
    voters = batch.voters
    weighting = weighting_for(rule or model.learned.rule, voters, model.training)
    queries, ranks = spread_out(weighting.stops - voters.offsets[:-1])
    chosen = voters.offsets[queries] + ranks
    factors, sample_weights = weighting.factors[chosen], voters.sample_weights[chosen]
    totals = np.bincount(queries, factors * sample_weights)
    factors = factors / np.where(totals > 0, totals, 1)[queries]
    starts, counts, values = voters.starts[chosen], voters.counts[chosen], voters.values[chosen]
    return Vote(
        weighting, queries, chosen, starts, counts, values, factors, factors * sample_weights
    )


def spread_out(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For groups of these sizes laid end to end: each item's group, and its rank within it.

    >>> [array.tolist() for array in spread_out(np.array([2, 0, 1]))]
    [[0, 0, 2], [0, 1, 0]]
    """
    groups = np.repeat(np.arange(len(sizes)), sizes)
    return groups, np.arange(len(groups)) - (np.cumsum(sizes) - sizes)[groups]


def first_largest(scores: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """(count,) where each group has its largest score, or ``len(scores)`` if it is empty."""
    largest = np.full(count, -np.inf)
    np.fmax.at(largest, groups, scores)
    hits = np.flatnonzero(scores == largest[groups])
    firsts = np.full(count, len(scores))
    np.minimum.at(firsts, groups[hits], hits)
    return firsts


def trend_correction(fit: Fit) -> Shift | Ratio | None:
    """The correction that restates each neighbour's outcome, if the model has one."""
    correction = fit.learned.correction
    if isinstance(correction, Shift) and correction.gross is not None:
        return correction  # it changes the weights even where no trend is removed
    return correction if isinstance(correction, Shift | Ratio) and correction.strength else None


def detrended(
    fit: Fit, places: np.ndarray, values: np.ndarray, sample_weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The values and weights of rows, or of runs that start at these places in `Outcomes`."""
    if (correction := trend_correction(fit)) is None:
        return values, sample_weights
    return correction.remove(values, sample_weights, fit.knn.trend_by_place[places])


def detrended_batch(fit: Fit, batch: QueryBatch) -> QueryBatch:
    voters = batch.voters
    values, sample_weights = detrended(fit, voters.starts, voters.values, voters.sample_weights)
    return batch._replace(voters=voters._replace(values=values, sample_weights=sample_weights))


def row_names(fits: FitSet, rows: np.ndarray, first: int = 0, prefix: str = "") -> Columns:
    """Training rows by number, counted from `first`, and by ID. Row -1 is missing in both."""
    names = {"row": rows + first}
    if "id" in fits.schema.roles:
        field, values = fits.extras.column(fits.schema.roles["id"])
        names["id"] = field.restore(values[fits.positions(rows)])
    if (rows < 0).any():
        names = {name: np.where(rows < 0, None, column) for name, column in names.items()}
    return {prefix + name: column for name, column in names.items()}
