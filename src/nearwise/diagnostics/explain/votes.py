"""A vote itemised, in arrays that grow with the voters and not with the rows that they hold."""

from typing import NamedTuple

import numpy as np

from nearwise.model.model import Model, QueryBatch
from nearwise.rules.rule import Rule, weighting_for
from nearwise.rules.weights import Weighting


class Vote(NamedTuple):
    """The weighted voters of m queries, by query and then distance. None may be POOLED."""

    weighting: Weighting
    queries: np.ndarray  # positions in the batch
    voters: np.ndarray  # positions in its Voters
    starts: np.ndarray  # as in Voters
    counts: np.ndarray
    values: np.ndarray
    factors: np.ndarray  # times a row's mass, this is its share of the query's weight
    weights: np.ndarray  # the voter's share

    def total(self, amounts: np.ndarray) -> np.ndarray:
        """(m,) sums of an amount per voter."""
        return np.bincount(self.queries, amounts, len(self.weighting.stops)).astype(np.float64)


def vote_of(model: Model, batch: QueryBatch, rule: Rule | None = None) -> Vote:
    """The vote under a rule, by default the model's own."""
    voters = batch.voters
    weighting = weighting_for(rule or model.recipe.rule, voters, model.training)
    queries, ranks = spread_out(weighting.stops - voters.offsets[:-1])
    chosen = voters.offsets[queries] + ranks
    factors, masses = weighting.factors[chosen], voters.masses[chosen]
    totals = np.bincount(queries, factors * masses)
    factors = factors / np.where(totals > 0, totals, 1)[queries]
    starts, counts, values = voters.starts[chosen], voters.counts[chosen], voters.values[chosen]
    return Vote(weighting, queries, chosen, starts, counts, values, factors, factors * masses)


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
