"""Kriging weights: neighbours that repeat one another share their weight.

Simple kriging takes the weights w that minimise w'Cw - 2w'c, where C holds the neighbours'
covariances and their noise, and c their covariances with the query. So neighbours on the side
where there are few count for more, and the weights add up to less than 1 where all are far.

Here no weight may be negative, so that a prediction stays an average of its neighbours. They are
found by multiplicative updates (Sha, Saul and Lee, 2003) with momentum, which treat tied
neighbours alike in whatever order they come.
"""

import numpy as np

from nearwise.compiling import kernel, subroutine
from nearwise.knn.voters import Voters
from nearwise.knn.weights import Weighting

MAX_NEIGHBORS = 128  # the cost is quadratic in them, so more keep their initial weights
_STEPS, _PLAIN_STEPS = 24, 2  # more changed no error by a thousandth; the first have no momentum
_MAX_SHARE = 0.8  # of the weight, for any neighbour but an exact match
_TINY = 1e-100  # keeps weights, and their products, above zero


@subroutine(inline="always")
def _covariance(distance: float) -> float:
    """Matérn 3/2, averaged over a gamma distribution of lengths. It needs no exponential."""
    inverse = 1 / (1 + distance / 4)
    return (inverse * inverse) ** 2 * (1 + distance * inverse) + _TINY


@kernel(fastmath={"contract", "arcp"})
def krige(
    voters: Voters,
    weighting: Weighting,
    points: np.ndarray,
    point_of_voter: np.ndarray,
    length: float,
    nugget: float,
    exact_match_bonus: float,
) -> None:
    """Turn a uniform weighting into a kriged one, and fill in its `coverage`.

    `nugget` is the noise of a row of weight 1, relative to the variance of the signal.
    """
    longest = 0
    for query in range(len(weighting.stops)):
        longest = max(longest, weighting.stops[query] - voters.offsets[query])
    side, width = min(longest, MAX_NEIGHBORS), points.shape[1]
    axes, covariances = np.empty((width, side)), np.empty((side, side))
    masses, targets, weights = np.empty(longest), np.empty(longest), np.empty(longest)
    products, steps = np.empty(side), np.empty(side)
    for query in range(len(weighting.stops)):
        start, count = voters.offsets[query], weighting.stops[query] - voters.offsets[query]
        own, solved = range(np.uint64(count)), range(np.uint64(count * (count <= side)))
        distances, factors = voters.distances[start:], weighting.factors[start:]
        sample_weights, own_points = voters.sample_weights[start:], point_of_voter[start:]
        for i in own:
            masses[i] = factors[i] * sample_weights[i] + _TINY
            targets[i] = _covariance(distances[i] / length)
            weights[i] = masses[i] * targets[i] / (1 - targets[i] ** 2 + nugget)
        for i in solved:
            for axis in range(width):
                axes[axis, i] = points[own_points[i], axis] / length
        for i in solved:
            row = covariances[i]
            for j in solved:
                row[j] = 0.0
            for axis in range(width):
                line, here = axes[axis], axes[axis, i]
                for j in solved:
                    row[j] += (line[j] - here) ** 2
            for j in solved:
                row[j] = _covariance(np.sqrt(row[j]))
            row[i] += nugget / masses[i]
        for step in range(_STEPS):
            for j in solved:
                products[j] = 0.0
                steps[j] = steps[j] if step > _PLAIN_STEPS else 1.0
            for i in solved:
                row, weight = covariances[i], weights[i]
                for j in solved:
                    products[j] += weight * row[j]
            for j in solved:
                momentum = steps[j] / np.sqrt(np.sqrt(np.sqrt(steps[j])))  # the power 7/8
                steps[j] = targets[j] / products[j] * momentum + _TINY
                weights[j] = max(weights[j] * steps[j], _TINY * masses[j])

        is_match = count > 0 and distances[0] == 0
        total = mass = largest = its_mass = 0.0
        for i in own:
            if is_match and distances[i] > 0:
                weights[i] *= np.exp(-exact_match_bonus)
            total, mass = total + weights[i], mass + masses[i]
            if weights[i] > largest:
                largest, its_mass = weights[i], masses[i]
        excess, room = largest / total - _MAX_SHARE, largest / total - its_mass / mass
        evened = min(excess / room, 1.0) if excess > 0 and room > 0 and not is_match else 0.0
        for i in own:
            factors[i] *= (1 - evened) * weights[i] / total / masses[i] + evened / mass
        weighting.coverage[query] = min(total, 1.0)
