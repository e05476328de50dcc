"""Find the value of a given rank among float32 numbers, by counting instead of moving them."""

import numpy as np

from nearwise.search.simd.emitter import Pointer, helper
from nearwise.search.simd.vectors import extent, survey


@helper
def value_of_rank(
    values: Pointer, count: int, rank: int, slack: int
) -> tuple[np.float32, int, int]:
    """One of the values with at least `rank` (from 1) at or below it, and at most `slack` more.

    Only ties can exceed the slack. Returns the value, how many are at or below it, and, when
    ties did exceed the slack, how many are below it.
    """
    low, high = extent(values, count)
    below, through = 0, count
    while low < high and through > rank + slack:
        # Interpolate, but never so near an end that skewed values would make progress slow.
        share = np.float32(rank + slack // 2 - below) / np.float32(through - below)
        share = min(max(share, np.float32(0.125)), np.float32(0.875))
        guess = low + share * (high - low)
        found, under, over = survey(values, count, guess if guess < high else low)
        if found >= rank:
            high, through = under, found
        else:
            low, below = over, found
    return high, through, below
