"""Local linear regression: the neighbours' mean, moved along a ridge fit to where the query is.

A mean is biased toward the side on which most neighbours lie. The fitted slopes undo that. Each
query's own neighbours choose the ridge penalty, by marginal likelihood, so the fit is all but exact
where they lie on a plane and gives way to the mean where they show no slope.
"""

import numpy as np

from nearwise.compiling import kernel, subroutine
from nearwise.knn.voters import Voters
from nearwise.knn.weights import Weighting

_PENALTIES = (1e-9, 1e-3, 0.02, 0.2, 2.0)  # as shares of the neighbours' total variance
_MIN_VOTERS = 2.5  # effective; any two points lie on a line
_MIN_GAIN = 1e-4  # in deviance, so that rounding does not choose the penalty


@kernel
def adjust(
    voters: Voters,
    weighting: Weighting,
    points: np.ndarray,
    point_of_voter: np.ndarray,
    queries: np.ndarray,
    means: np.ndarray,
    power: float,
    whole_points: bool,
    slopes: np.ndarray,
) -> None:
    """Move the (m,) weighted `means` to the (m, width) `queries`. `points` is (distinct, width).

    The slopes are fitted with each factor raised to the power `power`, since they need more
    neighbours than a mean does. A result stays within the voters' range of outcomes, widened on
    each side by its own length. With `whole_points`, identical rows count as one voter even where
    an excluded row parts them. Zeroed (m, width) `slopes` are filled in, unless they have no rows.
    """
    width, longest = points.shape[1], 0
    for query in range(len(means)):
        longest = max(longest, weighting.stops[query] - voters.offsets[query])
    side = min(longest, width)
    rows, work = np.empty((side + 2, max(longest, width))), np.empty((2, side + 2, side))
    centre, offset, votes = np.empty(width), np.empty(width), np.empty(longest)
    solution = np.empty(side if len(slopes) else 0)
    for query in range(len(means)):
        start, stop = voters.offsets[query], weighting.stops[query]
        weight_total = total = squares = mean = spread = variance = run = 0.0
        low, high = np.inf, -np.inf
        for axis in range(width):
            centre[axis] = offset[axis] = 0.0
        for voter in range(start, stop):
            factor, point = weighting.factors[voter], point_of_voter[voter]
            weight = factor * voters.sample_weights[voter]
            vote = votes[voter - start] = factor**power * voters.sample_weights[voter]
            if weight > 0:
                weight_total += weight
                total += vote
                mean += vote / total * (voters.values[voter] - mean)
                if not (whole_points and voter > start and point == point_of_voter[voter - 1]):
                    run = 0.0
                squares += vote * (vote + 2 * run)
                run += vote
                low, high = min(low, voters.values[voter]), max(high, voters.values[voter])
                for axis in range(width):
                    centre[axis] += vote / total * (points[point, axis] - centre[axis])
                    offset[axis] += weight * (queries[query, axis] - points[point, axis])
        if not (low < high and total * total >= _MIN_VOTERS * squares):
            continue
        for voter in range(start, stop):
            vote, point = votes[voter - start], point_of_voter[voter]
            variance += vote * ((voters.values[voter] - mean) / (high - low)) ** 2
            for axis in range(width):
                spread += vote * (points[point, axis] - centre[axis]) ** 2
        if not (0 < spread < np.inf and variance > 0):
            continue

        are_voters = stop - start <= width
        size, length = min(stop - start, width), max(stop - start, width)
        spread, deviation = np.sqrt(spread), np.sqrt(variance) * (high - low)
        for i in range(stop - start):
            voter = start + i
            root, point = np.sqrt(votes[i]), point_of_voter[voter]
            rows[size + are_voters, i] = root * (voters.values[voter] - mean) / deviation
            root /= spread
            for axis in range(width):
                place = (i, axis) if are_voters else (axis, i)
                rows[place] = root * (points[point, axis] - centre[axis])
        for axis in range(width):
            rows[size + 1 - are_voters, axis] = offset[axis] / weight_total / spread
        count = total * total / squares
        shift = _ridge_shift(rows, size, length, are_voters, count, work, solution)
        if shift == shift:
            moved = means[query] + shift * deviation
            means[query] = min(max(moved, 2 * low - high), 2 * high - low)
            if len(slopes) and shift:
                _slopes(rows, size, are_voters, solution, shift, deviation / spread, slopes[query])


@subroutine
def _slopes(
    rows: np.ndarray,
    size: int,
    are_voters: bool,
    solution: np.ndarray,
    shift: float,
    scale: float,
    slopes: np.ndarray,
) -> None:
    """Fill in the (width,) `slopes` that give `_ridge_shift`'s `shift`, times `scale`."""
    offset, missed, squares = rows[size + 1 - are_voters], shift, 0.0
    for axis in range(len(slopes)):
        for i in range(size):
            slopes[axis] += solution[i] * (rows[i, axis] if are_voters else i == axis)
        missed -= slopes[axis] * offset[axis]
        squares += offset[axis] ** 2
    for axis in range(len(slopes)):  # the least change that undoes a tiny penalty's rounding
        slopes[axis] = scale * (slopes[axis] + (missed * offset[axis] / squares if squares else 0))


@subroutine
def _ridge_shift(
    rows: np.ndarray,
    size: int,
    length: int,
    are_voters: bool,
    count: float,
    work: np.ndarray,
    solution: np.ndarray,
) -> float:
    """How far the likeliest ridge fit moves the mean, in deviations of the outcomes.

    ``rows[:size, :length]`` is the weighted and centred design, of unit norm. It has a row per
    voter or one per coordinate, whichever are fewer. Row `size` is multiplied with it, and row
    ``size + 1`` is taken as it is: the query and the outcomes, or the other way round.
    `count` is the effective number of voters, and `work` is (2, size + 2, size) or larger.
    Unless it is empty, `solution` gets the fit's coefficient for each row of the design.
    """
    gram, factor = work[0], work[1]
    for i in range(size):
        for j in range(i + 1):
            gram[i, j] = _dot(rows, i, rows, j, length)
        gram[size, i] = _dot(rows, size, rows, i, length)
        gram[size + 1, i] = rows[size + 1, i]
    best = shift = 0.0  # the plain mean's
    for penalty in _PENALTIES:
        # Cholesky's recurrence, run on through the two extra rows, also solves for them.
        log_determinant = 0.0
        for j in range(size):
            pivot = max(gram[j, j] + penalty - _dot(factor, j, factor, j, j), penalty)
            log_determinant += np.log(pivot / penalty)
            scale = 1 / np.sqrt(pivot)
            for i in range(j + 1, size + 2):
                factor[i, j] = (gram[i, j] - _dot(factor, i, factor, j, j)) * scale
        if are_voters:
            unexplained = penalty * _dot(factor, size + 1, factor, size + 1, size)
        else:
            unexplained = 1 - _dot(factor, size, factor, size, size)
        deviance = (count - 1) * np.log(max(unexplained, penalty / (1 + penalty))) + log_determinant
        if deviance < best - _MIN_GAIN:
            best, shift = deviance, _dot(factor, size, factor, size + 1, size)
            for i in range(min(size, len(solution)) - 1, -1, -1):  # back substitution
                rest = factor[size + are_voters, i]
                for j in range(i + 1, size):
                    rest -= factor[j, i] * solution[j]
                pivot = max(gram[i, i] + penalty - _dot(factor, i, factor, i, i), penalty)
                solution[i] = rest / np.sqrt(pivot)
    return shift


@subroutine(fastmath={"reassoc", "contract"})
def _dot(a: np.ndarray, i: int, b: np.ndarray, j: int, length: int) -> float:
    """The product of the starts of a's row i and b's row j."""
    total = 0.0
    for position in range(length):
        total += a[i, position] * b[j, position]
    return total
