"""Weighted medians, trimmed means and Huber means.

Each voter is a run of ascending outcomes, so a question about a threshold takes one binary search
per voter. Nothing is sorted or expanded, however many rows are tied.
"""

import numpy as np

from nearwise.compiling import kernel, subroutine
from nearwise.knn.outcomes import Outcomes, run_totals
from nearwise.knn.voters import Voters, first_at_least
from nearwise.knn.weights import Weighting
from nearwise.stats import DEVIATIONS_PER_MAD

_MEDIAN, _TRIMMED = 0, 1  # positions in ROBUST
TRIM = 0.2  # the share of the weight cut from each end
HUBER_LIMIT = 1.345  # in standard deviations: 95% as efficient as the mean on normal data
# Relative. It is below RELATIVE_TIE since it also ends an iteration, and so sets a result's digits.
_TOLERANCE = 1e-12
_MAX_ITERATIONS = 100  # a backstop: Newton's method ends once no value changes side
_MIN_CURVATURE = 0.51  # keeps Newton's step under twice the plain one, which ensures convergence

# One query's voters: (factors, starts, counts).
Runs = tuple[np.ndarray, np.ndarray, np.ndarray]


@kernel
def summarise(
    voters: Voters, weighting: Weighting, outcomes: Outcomes, kind: int, fallback: float
) -> np.ndarray:
    """(m,) summaries of SORTED voters; `kind` indexes ROBUST. `fallback` where nobody votes."""
    summaries = np.empty(len(weighting.stops))
    for query in range(len(summaries)):
        start, stop = voters.offsets[query], weighting.stops[query]
        runs = weighting.factors[start:stop], voters.starts[start:stop], voters.counts[start:stop]
        if start == stop:
            summaries[query] = fallback
        elif kind == _MEDIAN:
            summaries[query] = _plain_quantile(runs, outcomes, 0.5)
        elif kind == _TRIMMED:
            summaries[query] = _trimmed_mean(runs, outcomes)
        else:
            summaries[query] = _huber_mean(runs, outcomes)
    return summaries


@kernel
def bands(voters: Voters, weighting: Weighting, outcomes: Outcomes, kind: int) -> np.ndarray:
    """(m, 2) the values between which `summarise` takes outcomes as they are.

    They are the trimmed mean's quantiles, the Huber mean's limits, or the median's middle values.
    """
    found = np.zeros((len(weighting.stops), 2))
    for query in range(len(found)):
        start, stop = voters.offsets[query], weighting.stops[query]
        runs = weighting.factors[start:stop], voters.starts[start:stop], voters.counts[start:stop]
        if start == stop:
            continue
        median = _plain_quantile(runs, outcomes, 0.5)
        _, below, above = _split(runs, outcomes, np.float64(0), np.bool_(False), median)
        low, high = below, below if below == median else above
        limit = _huber_limit(runs, outcomes, median)
        if kind == _TRIMMED:
            low = _plain_quantile(runs, outcomes, TRIM)
            high = _plain_quantile(runs, outcomes, 1 - TRIM)
        elif kind != _MEDIAN and limit > 0:
            centre = _huber_mean(runs, outcomes)
            low, high = centre - limit, centre + limit
        found[query, 0], found[query, 1] = low, high
    return found


@subroutine
def _split(
    runs: Runs, outcomes: Outcomes, centre: float, folded: bool, bound: float
) -> tuple[float, float, float]:
    """The vote of rows whose size is at most `bound`, and the sizes just below and above it.

    A row's size is its value minus `centre`; if `folded`, the magnitude of that.
    """
    factors, starts, counts = runs
    values, sample_weights, sums = outcomes.values, outcomes.sample_weights, outcomes.sums
    past = np.nextafter(bound, np.inf)
    total, below, above = 0.0, -np.inf, np.inf
    for voter in range(len(factors)):
        if factors[voter] > 0:
            start, stop = starts[voter], starts[voter] + counts[voter]
            low = first_at_least(values, start, stop, -bound, centre) if folded else start
            high = first_at_least(values, low, stop, past, centre)
            if low < high:
                total += factors[voter] * run_totals(values, sample_weights, sums, low, high)[0]
                below = max(below, values[high - 1] - centre)
                if folded:
                    below = max(below, centre - values[low])
            if high < stop:
                above = min(above, values[high] - centre)
            if start < low:
                above = min(above, centre - values[low - 1])
    return total, below, above


@subroutine
def _quantile(runs: Runs, outcomes: Outcomes, centre: float, folded: bool, share: float) -> float:
    """The size that has `share` of the vote below it; the midpoint if it falls between two."""
    total, high, _ = _split(runs, outcomes, centre, folded, np.inf)
    _, _, low = _split(runs, outcomes, centre, folded, 0.0 if folded else -np.inf)
    if folded:
        low = 0.0
    while low < high:
        middle = low / 2 + high / 2
        weight, below, above = _split(
            runs, outcomes, centre, folded, middle if middle < high else low
        )
        if abs(weight - share * total) <= _TOLERANCE * total:
            return below / 2 + above / 2
        if weight > share * total:
            high = below
        else:
            low = above
    return high


@subroutine
def _clipped_mean(runs: Runs, outcomes: Outcomes, low: float, high: float) -> tuple[float, float]:
    """The mean of the values clipped to [low, high], and the share of the vote left unclipped."""
    factors, starts, counts = runs
    values, sample_weights, sums = outcomes.values, outcomes.sample_weights, outcomes.sums
    total = moment = inside = 0.0
    for voter in range(len(factors)):
        start, stop = starts[voter], starts[voter] + counts[voter]
        first = first_at_least(values, start, stop, low, 0.0)
        last = first_at_least(values, first, stop, high, 0.0)
        under = run_totals(values, sample_weights, sums, start, first)[0]
        weight, middle = run_totals(values, sample_weights, sums, first, last)
        over = run_totals(values, sample_weights, sums, last, stop)[0]
        total += factors[voter] * (under + weight + over)
        moment += factors[voter] * (under * low + middle + over * high)
        inside += factors[voter] * weight
    return moment / total, inside / total


@subroutine
def _plain_quantile(runs: Runs, outcomes: Outcomes, share: float) -> float:
    # Not literals, for each of which Numba would compile `_quantile` again.
    return _quantile(runs, outcomes, np.float64(0), np.bool_(False), share)


@subroutine
def _trimmed_mean(runs: Runs, outcomes: Outcomes) -> float:
    low, high = _plain_quantile(runs, outcomes, TRIM), _plain_quantile(runs, outcomes, 1 - TRIM)
    clipped = _clipped_mean(runs, outcomes, low, high)[0]
    return min(max((clipped - TRIM * (low + high)) / (1 - 2 * TRIM), low), high)


@subroutine
def _huber_limit(runs: Runs, outcomes: Outcomes, median: float) -> float:
    deviation = DEVIATIONS_PER_MAD * _quantile(runs, outcomes, median, np.bool_(True), 0.5)
    return HUBER_LIMIT * deviation


@subroutine
def _huber_mean(runs: Runs, outcomes: Outcomes) -> float:
    estimate = _plain_quantile(runs, outcomes, 0.5)
    limit = _huber_limit(runs, outcomes, estimate)
    for _ in range(_MAX_ITERATIONS if limit > 0 else 0):
        clipped, inside = _clipped_mean(runs, outcomes, estimate - limit, estimate + limit)
        step = (clipped - estimate) / max(inside, _MIN_CURVATURE)
        estimate += step
        if abs(step) <= _TOLERANCE * limit:
            break
    return estimate
