"""A rule: the choices that turn voters into an estimate."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from nearwise.knn import kriging, linear, robust, summaries
from nearwise.knn.outcomes import Outcomes
from nearwise.knn.voters import Detail, Voters
from nearwise.knn.weights import KERNELS, Weighting, apply_callable, weigh
from nearwise.params import ROBUST, SUMMARIES, TIES, WEIGHTS
from nearwise.records import require

_SLOPE_WEIGHT_POWER = 1 / 3  # triples the bandwidth for slopes, which need more rows than a mean


class Rule(Struct, frozen=True):
    """How many neighbours vote, with what weights, and how their outcomes are summarised."""

    k: int
    weights: Any = "uniform"  # one of WEIGHTS, "kriging", or a function of distances
    summary: str = "mean"  # for classes, the mean is the share of the vote
    ties: str = "share"
    credibility: float = 0.0  # Bühlmann's k: the prior counts as this many average rows
    bandwidth: float = 1.0  # "exponential" weights fall by a factor of e over this distance
    exact_match_bonus: float = 0.0  # an exact match counts as this many bandwidths nearer still
    nugget: float = 0.0  # of kriging, whose covariance has the bandwidth as its length

    @property
    def detail(self) -> Detail:
        """How finely this rule needs its voters divided."""
        if self.summary in ROBUST:
            return Detail.SORTED
        needs_points = self.summary == "linear" or self.weights == "kriging"
        needs_rows = self.ties == "random" or callable(self.weights)
        return Detail.RUNS if needs_points or needs_rows else Detail.POOLED

    @property
    def looks_beyond(self) -> bool:
        return self.weights in KERNELS

    def check(self) -> None:
        known = self.weights in WEIGHTS or (self.weights == "kriging" and self.nugget > 0)
        named = known and self.summary in SUMMARIES and self.ties in TIES
        sized = (
            1 <= self.k < 2**31
            and self.bandwidth > 0
            and min(self.credibility, self.exact_match_bonus) >= 0
        )
        require(named and sized, "the rule is not a known one")


class TrainingData(NamedTuple):
    """What rules know of the training rows."""

    outcomes: Outcomes
    prior: np.ndarray  # the overall mean, (1,), or the classes' shares, (classes,)
    n_classes: int  # 0 for regression
    dimensions: int  # the number of predictors that have a coordinate
    points: np.ndarray  # (distinct, width) the coordinates that the linear summary fits on
    point_of_row: np.ndarray  # (n,)
    floor: float  # 0 if no outcome is negative, so that no local fit is either; or -inf

    def points_of(self, voters: Voters) -> np.ndarray:
        """(voters,) where each is in `points`. They must not be POOLED."""
        if len(self.points) == len(self.point_of_row):  # no row repeats, so each place is a point
            return voters.starts
        return self.point_of_row[self.outcomes.rows[voters.starts]]


def weighting_for(rule: Rule, voters: Voters, training: TrainingData) -> Weighting:
    """Who votes under a rule, and with what weight."""
    count = len(voters.queries)
    weighting = Weighting(np.empty(count, np.int64), np.empty(len(voters.counts)), np.ones(count))
    kind = WEIGHTS.index(rule.weights if rule.weights in WEIGHTS else "uniform")
    shape: tuple[float, ...] = (
        training.dimensions,
        float(rule.bandwidth),
        float(rule.exact_match_bonus),
    )
    weigh(voters, rule.k, kind, TIES.index(rule.ties), *shape, *weighting[:2])
    if rule.weights == "kriging":
        points, shape = training.points_of(voters), (shape[1], float(rule.nugget), shape[2])
        kriging.krige(voters, weighting, training.points, points, *shape)
    if callable(rule.weights):
        apply_callable(voters, weighting, rule.weights)
    return weighting


def estimates(
    rules: Sequence[Rule],
    voters: Voters,
    training: TrainingData,
    queries: np.ndarray,
    weigh_by: Callable[[Rule], Weighting] | None = None,
    priors: np.ndarray | None = None,
) -> Iterator[np.ndarray]:
    """Each rule's estimates, (m,) or (m, classes), for (m, width) queries.

    Adjacent rules share the steps they can. `weigh_by` stands in for weighing these voters, and
    (m,) `priors` for the overall one.
    """
    for _, alike in groupby(rules, lambda rule: replace(rule, credibility=0.0)):
        same_vote = list(alike)
        rule = same_vote[0]
        weighting = weigh_by(rule) if weigh_by else weighting_for(rule, voters, training)
        local = _summarise(rule.summary, voters, weighting, training)
        if rule.summary == "linear" and not training.n_classes:
            local = local_fit(rule, voters, weighting, training, queries, local)
        for rule in same_vote:
            if rule.credibility:
                z = credibility_of(rule, voters, weighting)[(..., None) if local.ndim > 1 else ...]
                yield z * local + (1 - z) * (training.prior if priors is None else priors)
            else:
                yield local


def local_fit(
    rule: Rule,
    voters: Voters,
    weighting: Weighting,
    training: TrainingData,
    queries: np.ndarray,
    means: np.ndarray,
    slopes: np.ndarray | None = None,
) -> np.ndarray:
    """The (m,) `means` moved to the queries, along fits whose zeroed `slopes` are filled in."""
    power = _SLOPE_WEIGHT_POWER if rule.weights == "exponential" else 1.0
    moved, slopes = means.copy(), np.empty((0, 0)) if slopes is None else slopes
    points = training.points, training.points_of(voters)
    linear.adjust(voters, weighting, *points, queries, moved, power, rule.ties != "random", slopes)
    return np.maximum(moved, training.floor)


def credibility_of(rule: Rule, voters: Voters, weighting: Weighting) -> np.ndarray:
    """(m,) the neighbours' share of each estimate: Bühlmann's factor Z = n / (n + k).

    Kriging has allowed for how many and how far they are, so there they count as one row.
    """
    if not rule.credibility:
        return np.ones(len(voters.queries))
    if rule.weights != "kriging":
        support = summaries.support(voters, weighting)
        return support / (support + rule.credibility)
    is_trusted = rule.exact_match_bonus > 0 and has_exact_match(voters)
    return np.where(is_trusted, 1.0, weighting.coverage / (1 + rule.credibility))


def has_exact_match(voters: Voters) -> np.ndarray:
    """(m,) whether each query has a voter at distance 0."""
    return np.diff(np.append(0, np.cumsum(voters.distances == 0))[voters.offsets]) > 0


def _summarise(
    summary: str, voters: Voters, weighting: Weighting, training: TrainingData
) -> np.ndarray:
    if training.n_classes:
        return summaries.vote(voters, weighting, training.prior)
    if summary in ROBUST:
        kind = ROBUST.index(summary)
        return robust.summarise(voters, weighting, training.outcomes, kind, training.prior[0])
    return summaries.mean(voters, weighting, training.prior[0])
