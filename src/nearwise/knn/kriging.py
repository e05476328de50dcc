"""Kriging weights: neighbours that repeat one another share their weight.

Simple kriging takes the weights w that minimise w'Cw - 2w'c, where C holds the neighbours'
covariances and their noise, and c their covariances with the query. So neighbours on the side
where there are few count for more, and the weights add up to less than 1 where all are far.

Here no weight may be negative, so that a prediction stays an average of its neighbours. They are
found by multiplicative updates (Sha, Saul and Lee, 2003) with momentum, which treat tied
neighbours alike in whatever order they come.
"""

from typing import Any

import numpy as np

from nearwise.compiling import kernel, subroutine
from nearwise.knn.voters import Voters
from nearwise.knn.weights import Weighting
from nearwise.search.simd.emitter import F64, Emitter, Value, Vector, primitive
from nearwise.search.simd.vectors import at, prefetch

MAX_NEIGHBORS = 128  # the cost is quadratic in them, so more keep their initial weights
_STEPS, _PLAIN_STEPS = 24, 2  # more changed no error by a thousandth; the first have no momentum
_MAX_SHARE = 0.8  # of the weight, for any neighbour but an exact match
_TINY = 1e-100  # keeps weights, and their products, above zero
_LANES = 32  # neighbours whose sums stay in registers. Rows of the matrices are padded to it.


@subroutine(inline="always")
def _covariance(distance: float) -> float:
    """Matérn 3/2, averaged over a gamma distribution of lengths. It needs no exponential."""
    inverse = 1 / (1 + distance / 4)
    return (inverse * inverse) ** 2 * (1 + distance * inverse) + _TINY


def _column_sums(squared_gaps: bool) -> Any:
    """Numba's own loops would spend longer starting and ending than on rows this short."""

    @primitive()
    def sums(
        e: Emitter, out: Value, matrix: Value, rows: Value, stride: Value, by_row: Value
    ) -> None:
        """Each column's dot product with a (rows,) vector, or its squared distance from it."""
        total = e.variable(Vector(F64, _LANES)(None))
        with e.loop(stride, _LANES) as column:
            e.store(Vector(F64, _LANES)(None), total)
            with e.loop(rows) as row:
                a = e.read(matrix, _LANES, e.mul(row, stride), column)
                b = e.splat(e.item(by_row, row), _LANES)
                if squared_gaps:
                    a = b = e.fsub(a, b)
                e.store(e.multiply_add(a, b, e.load(total)), total)
            e.write(e.load(total), out, column)

    return sums


_products, _squared_distances = _column_sums(False), _column_sums(True)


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
    `points` must be row-major.
    """
    longest = 0
    for query in range(len(weighting.stops)):
        longest = max(longest, weighting.stops[query] - voters.offsets[query])
    side, width = min(longest, MAX_NEIGHBORS), points.shape[1]
    padded = side + _LANES
    axes, covariances = np.empty(width * padded), np.empty(side * padded)
    masses, targets, weights = np.empty(longest), np.empty(longest), np.empty(longest)
    products, steps = np.empty(padded), np.empty(side)
    for query in range(len(weighting.stops)):
        start, count = voters.offsets[query], weighting.stops[query] - voters.offsets[query]
        own, solved = range(np.uint64(count)), range(np.uint64(count * (count <= side)))
        distances, factors = voters.distances[start:], weighting.factors[start:]
        sample_weights, own_points = voters.sample_weights[start:], point_of_voter[start:]
        for i in own:
            masses[i] = factors[i] * sample_weights[i] + _TINY
            targets[i] = _covariance(distances[i] / length)
            weights[i] = masses[i] * targets[i] / (1 - targets[i] ** 2 + nugget)
        size = count * (count <= side)
        stride = (size + _LANES - 1) // _LANES * _LANES
        for i in range(stride):
            point = own_points[min(i, size - 1)]
            for axis in range(width):
                axes[np.uint64(axis * stride + i)] = points[point, axis]
        for i in range(size):
            # The next query's neighbours are fetched meanwhile, a cache line at a time.
            coming = point_of_voter[min(voters.offsets[query + 1] + i, len(point_of_voter) - 1)]
            for axis in range(0, width + 7, 8):
                prefetch(at(points, coming * width + axis))
            here = at(points, own_points[i] * width)
            _squared_distances(at(covariances, i * stride), axes, width, stride, here)
        for cell in range(np.uint64(size * stride)):
            covariances[cell] = _covariance(np.sqrt(covariances[cell]) / length)
        for i in range(size):
            covariances[i * stride + i] += nugget / masses[i]
        for step in range(_STEPS):
            _products(products, covariances, size, stride, weights)
            for j in solved:
                root = np.sqrt(steps[j] if step > _PLAIN_STEPS else 1.0)
                momentum = root * np.sqrt(root * np.sqrt(root))  # the power 7/8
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
