"""Reading d piecewise-linear curves at n rows' fractional places, and the reverse."""

import numpy as np

from nearwise.compiling import kernel


@kernel
def look_up(places: np.ndarray, heights: np.ndarray, values: np.ndarray) -> None:
    """Fill (n, d) `values` with the (d, places) heights, interpolated at the rows' places.

    `heights` has one place more than any row reaches. `values` may be `places` itself.
    """
    for row in range(len(places)):
        for axis in range(len(heights)):
            below = np.uint32(places[row, axis])
            share = places[row, axis] - np.float32(below)
            low, high = heights[axis, below], heights[axis, below + np.uint32(1)]
            values[row, axis] = low + share * (high - low)


@kernel
def hand_back(places: np.ndarray, gradient: np.ndarray, totals: np.ndarray) -> None:
    """The transpose of `look_up`: add an (n, d) gradient into (d, places) `totals`."""
    for row in range(len(places)):
        for axis in range(len(totals)):
            below = np.uint32(places[row, axis])
            upper = (places[row, axis] - np.float32(below)) * gradient[row, axis]
            totals[axis, below] += gradient[row, axis] - upper
            totals[axis, below + np.uint32(1)] += upper
