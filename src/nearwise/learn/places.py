"""How much a place counts in the distance, beyond what metric learning can tell.

The metric is learned on batches of rows, in which the next street is seldom present, so it misses
how much the very nearest places tell. The inner folds, which search all rows, can see that.
"""

from collections.abc import Callable, Sequence

import numpy as np

from nearwise.data.table import Table
from nearwise.knn.curves import Knots
from nearwise.learn.rule_selection import InnerFold, RuleSearch
from nearwise.stats import mean_and_error

# Each factor costs a search of the folds' test rows.
_STRETCHES = (3.0, 6.0)  # more did no better on tables of house prices
_SHRINK = 0.25  # all but removes a place that does not matter, whose three terms add noise


def place_stretch(
    table: Table,
    knots: Knots,
    search: RuleSearch,
    folds_at: Callable[[np.ndarray], Sequence[InnerFold]],
) -> tuple[np.ndarray, Sequence[InnerFold]]:
    """(slots, 1) factors for the encoder's heights, and the inner folds that `folds_at` gave."""
    is_place = np.array([field.kind == "place" for field in table.fields])
    of_place = knots.by_slot(is_place[knots.fields])

    def tried(stretch: float) -> tuple[np.ndarray, Sequence[InnerFold]]:
        factors = np.where(of_place, stretch, 1.0)
        return factors, folds_at(factors)

    chosen = unstretched = tried(1.0)
    if not (of_place.any() and chosen[1]):
        return chosen
    best, weights = search.row_losses(chosen[1])
    # The one-standard-error rule, in favour of nearer comparables.
    for other in map(tried, _STRETCHES):
        losses = search.row_losses(other[1])[0]
        gain, error = mean_and_error(best - losses, weights)
        if not gain > -error:
            break
        chosen, best = other, losses if gain > 0 else best
    if chosen is not unstretched:
        return chosen
    shrunk = tried(_SHRINK)
    return shrunk if weights @ search.row_losses(shrunk[1])[0] < weights @ best else chosen
