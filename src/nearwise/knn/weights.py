"""Each voter's weight: its share of the k places, times a function of its distance or rank."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nearwise.compiling import kernel, subroutine
from nearwise.errors import InputError
from nearwise.knn.voters import Voters

# The kernels need the first distance beyond the neighbourhood.
KERNELS = ("triangular", "epanechnikov", "gaussian")
# Positions in WEIGHTS and in TIES.
_UNIFORM, _DISTANCE, _TRIANGULAR, _EPANECHNIKOV, _GAUSSIAN, _OPTIMAL, _EXPONENTIAL = range(7)
_SHARE, _ALL, _RANDOM = range(3)
_MAX_BANDWIDTHS = 200.0  # keeps an exponential weight, and its square, above zero


class Weighting(NamedTuple):
    """Who votes for some k. A voter's vote is its factor × its sample weight."""

    stops: np.ndarray  # (m,) query i's voters are offsets[i]:stops[i]
    factors: np.ndarray  # (voters,) undefined past a query's stop
    coverage: np.ndarray  # (m,) under kriging, how much of the query its neighbours account for


def apply_callable(
    voters: Voters, weighting: Weighting, weights: Callable[[np.ndarray], np.ndarray]
) -> None:
    """Call `weights` as scikit-learn does, on a (queries, neighbours) array of each width."""
    lengths = weighting.stops - voters.offsets[:-1]
    for length in np.unique(lengths[lengths > 0]):
        entries = voters.offsets[:-1][lengths == length, None] + np.arange(length)
        given = np.asarray(weights(voters.distances[entries]), dtype=np.float64)
        if given.shape != entries.shape or not (given >= 0).all():
            raise InputError(
                "The weights function must return an array shaped like its distances, with no "
                "negative or missing value."
            )
        infinite = np.isinf(given)
        given = np.where(infinite.any(axis=1, keepdims=True), infinite, given)
        weighting.factors[entries] *= np.where(given.any(axis=1, keepdims=True), given, 1.0)


@subroutine
def _optimal_total(places: int, k: int, dimensions: int) -> float:
    """The sum of Samworth's (2012) weights over the nearest `places` of k."""
    share = min(places, k) / k
    return share * (1 + dimensions / 2 * (1 - share ** (2 / dimensions)))


@subroutine
def _weigh_by_rank(
    distances: np.ndarray,
    counts: np.ndarray,
    relative: float,
    slack: float,
    last_block: int,
    places: int,
    dimensions: int,
    factors: np.ndarray,
) -> None:
    """Multiply one query's factors by the optimal weights, averaged over each block of tied voters.

    Those from `last_block` on are tied with the k-th.
    """
    block = 0
    before: Any = np.int64(0)  # For a literal, Numba would compile `_optimal_total` twice.
    while block < len(factors):
        stop = len(factors)
        if block < last_block:
            stop, limit = block + 1, distances[block] * (1 + relative) + slack
            while stop < last_block and distances[stop] <= limit:
                stop += 1
        after = before
        for voter in range(block, stop):
            after += counts[voter]
        total = _optimal_total(after, places, dimensions)
        total -= _optimal_total(before, places, dimensions)
        for voter in range(block, stop):
            factors[voter] *= total / (min(after, places) - before)
        block, before = stop, after


@kernel
def weigh(
    voters: Voters,
    k: int,
    kind: int,
    ties: int,
    dimensions: int,
    bandwidth: float,
    exact_match_bonus: float,
    stops: np.ndarray,
    factors: np.ndarray,
) -> None:
    """Fill a weighting's `stops` and `factors`. `kind` indexes WEIGHTS, and `ties` TIES.

    Random ties must have been drawn already. A query with fewer than k allowed rows uses them all.
    """
    distances, counts = voters.distances, voters.counts
    for query in range(len(stops)):
        start, last = voters.offsets[query], voters.offsets[query + 1]
        stop, rows = start, 0
        while stop < last and rows < k:
            rows += counts[stop]
            factors[stop] = 1.0
            stop += 1
        stops[query] = stop
        if stop == start:
            continue

        # The voters tied with the k-th are [tied_start, tied_stop), after `nearer` rows.
        kth, slack = distances[stop - 1], voters.slack[query]
        tolerance = voters.relative * kth + slack
        tied_start, tied_stop, nearer = stop, stop, rows
        while tied_start > start and distances[tied_start - 1] >= kth - tolerance:
            tied_start -= 1
            nearer -= counts[tied_start]
        while tied_stop < last and distances[tied_stop] <= kth + tolerance:
            rows += counts[tied_stop]
            tied_stop += 1
        places = min(k, rows)
        if ties != _RANDOM:
            stop = stops[query] = tied_stop
            share = (places - nearer) / (rows - nearer) if ties == _SHARE else 1.0
            for voter in range(tied_start, stop):
                factors[voter] = share

        if kind == _DISTANCE:
            nearest = distances[start]
            for voter in range(start, stop):
                if nearest > slack:
                    factors[voter] *= nearest / distances[voter]
                elif distances[voter] > slack:
                    factors[voter] = 0.0
        elif kind == _EXPONENTIAL:
            nearest = distances[start]
            for voter in range(start, stop):
                excess = (distances[voter] - nearest) / bandwidth
                excess += exact_match_bonus * (nearest == 0 < distances[voter])
                factors[voter] *= np.exp(-min(excess, _MAX_BANDWIDTHS))
        elif kind == _OPTIMAL:
            _weigh_by_rank(
                distances[start:stop], counts[start:stop], voters.relative, slack,
                tied_start - start, places, dimensions, factors[start:stop],
            )  # fmt: skip
        elif kind != _UNIFORM:
            # With no row beyond, this is infinite and the weights come out uniform.
            width = distances[tied_stop] if tied_stop < last else voters.beyond[query]
            for voter in range(start, stop):
                ratio = distances[voter] / width
                if kind == _TRIANGULAR:
                    factors[voter] *= 1 - ratio
                elif kind == _EPANECHNIKOV:
                    factors[voter] *= 1 - ratio * ratio
                else:
                    factors[voter] *= np.exp(-ratio * ratio / 2)
