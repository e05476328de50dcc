"""The centre and scatter of each row's neighbouring amounts, which wrong ones cannot move."""

import numpy as np

from nearwise.compiling import kernel
from nearwise.diagnostics.audit.surroundings import RANK_WEIGHTS

_BIWEIGHT = 4.685  # Tukey's: 95% as efficient as the mean on normal data


def locate(
    values: np.ndarray, ranks: np.ndarray, factors: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Robust summaries of each row of (m, neighbours) values, of which NaN have no say.

    Returns (reaches, m) centres, (reaches, m) effective counts, and (m,) scatters. With no
    neighbour these are 0, 0 and NaN.
    """
    order = np.argsort(values, axis=1)
    return _locate(values, order, ranks, factors, RANK_WEIGHTS[-1])


@kernel
def _locate(
    values: np.ndarray, order: np.ndarray, ranks: np.ndarray, factors: np.ndarray, wide: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One step of Tukey's biweight from the weighted median. `order` sorts each row of values."""
    centres, supports = np.zeros((len(factors), len(values))), np.zeros((len(factors), len(values)))
    scatters = np.full(len(values), np.nan)
    ascending, weights = np.empty(values.shape[1]), np.empty(values.shape[1])
    places = np.empty(values.shape[1], np.int64)
    for query in range(len(values)):
        count = 0
        for place in order[query]:
            if wide[ranks[query, place]] > 0 and not np.isnan(values[query, place]):
                ascending[count], places[count] = values[query, place], ranks[query, place]
                count += 1
        if not count:
            continue
        for reach in range(len(factors)):
            total = squares = 0.0
            for place in range(count):
                weights[place] = factors[reach, places[place]]
                total += weights[place]
                squares += weights[place] ** 2
            middle, below = 0, weights[0]
            while below < total / 2:
                middle += 1
                below += weights[middle]
            median = ascending[middle]

            # The nearest 60% of the values, taken from both sides, bound the others' deviations.
            low, high, bound = middle, middle, 0.0
            for _ in range(int(0.6 * (count - 1) + 0.3)):
                down = median - ascending[low - 1] if low > 0 else np.inf
                up = ascending[high + 1] - median if high + 1 < count else np.inf
                bound = min(down, up)
                low, high = (low - 1, high) if down < up else (low, high + 1)
            deviation = bound / 0.84
            moment = mass = spread = spread_mass = 0.0
            for place in range(count):
                gap = ascending[place] - median
                if abs(gap) < _BIWEIGHT * deviation:
                    weight = weights[place] * (1 - (gap / (_BIWEIGHT * deviation)) ** 2) ** 2
                    moment += weight * gap
                    mass += weight
                spread += wide[places[place]] * min(abs(gap), 3 * deviation)
                spread_mass += wide[places[place]]
            centres[reach, query] = median + (moment / mass if mass > 0 else 0.0)
            supports[reach, query] = total * total / squares
            if count >= 8:
                scatters[query] = spread / spread_mass
    return centres, supports, scatters
