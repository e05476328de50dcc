"""The error bounds that make the low-precision filter safe. docs/search.md derives them.

Lengths here are in the frame's units. For each query, a score s and the true distance D obey

    D <= (sqrt(s + offset + square) + linear) * (1 + relative)
    s <= (D * (1 + relative) + linear)² + square - offset

(without the root and the square for the two norms that sum no squares). The first turns the k-th
score into a radius that surely holds the neighbourhood. The second turns that radius into a
cutoff, above which a score surely belongs to a point outside it.
"""

from math import inf, sqrt

import numpy as np

from nearwise.search.frame import FARTHEST, LENGTH, SMALLEST
from nearwise.search.simd.emitter import Record, entry, step
from nearwise.search.tiles import MAGNITUDES, SQUARES

ROUNDOFF = 2.0**-24  # the relative error of one float32 operation

BOUND = np.dtype(
    [(name, "f8") for name in ("offset", "square", "linear", "relative", "box_linear")]
)


@entry
def bound_errors(
    record: np.ndarray, Q: np.ndarray, center: np.ndarray, squares: np.ndarray, bounds: np.ndarray
) -> None:
    """Fill each query's `BOUND`. `squares` holds the squared lengths of quantized queries."""
    params = record[0]
    width = Q.shape[1]
    rounding = 1.01 * sqrt(width) / (2 * LENGTH) + ROUNDOFF  # of an int16 row, over its length
    floor = 4 * width * SMALLEST  # covers underflow
    widening = sqrt(width) if params.norm == MAGNITUDES else 1.0
    for query in range(len(Q)):
        square = total = 0.0
        for column in range(width):
            coordinate = (Q[query, column] - center[column]) * params.scale
            square += coordinate * coordinate
            total += coordinate
        length = sqrt(square)
        bound = bounds[query]
        bound.offset = bound.square = 0.0
        bound.linear = bound.box_linear = 4 * params.roundoff * widening * length + floor
        bound.relative = params.box_relative
        if not length < FARTHEST:
            bound.linear = inf  # Too far for float32: the filter passes everything.
        elif params.norm == MAGNITUDES and params.roundoff == ROUNDOFF:
            bound.offset = total
            bound.linear += params.box_relative * widening * length
        elif params.quantized and length > 4 * params.radius:
            # Seen from afar, the error grows with the size of the data and not with the distance.
            bound.offset = square
            bound.relative = (width + 8) * 2.0**-50
            bound.square = (
                2.1 * (rounding * length + floor) * params.radius
                + 12 * ROUNDOFF * length * params.radius
                + bound.relative * square
                + floor * floor
            )
            bound.linear = rounding * params.radius + floor
        elif params.quantized:
            bound.offset = squares[query]
            bound.square = 24 * ROUNDOFF * square + floor * floor
            bound.linear = 2.1 * rounding * length + floor
            bound.relative = 2 * rounding + 16 * ROUNDOFF


@step
def radius_of(params: Record, bound: Record, score: float) -> float:
    """No point with this score or less is farther away than the result."""
    length = max(score + bound.offset + bound.square, 0.0)
    if params.norm == SQUARES:
        length = sqrt(length)
    length = (length + bound.linear) * (1 + bound.relative)
    # Past this, the score may be that of a clamped point, which is farther than it seems.
    return length * params.stretch if length < 2 * FARTHEST else inf


@step
def cutoffs_of(params: Record, bound: Record, radius: float) -> tuple[np.float32, np.float32]:
    """The highest score of a point within `radius`, and that of a box that holds one."""
    radius *= params.shrink
    score = radius * (1 + bound.relative) + bound.linear
    box = radius * (1 + params.box_relative) + bound.box_linear
    if params.norm == SQUARES:
        score, box = score * score, box * box
    score += bound.square - bound.offset
    return np.float32(score + 2 * ROUNDOFF * abs(score)), np.float32(box + 2 * ROUNDOFF * box)
