"""Totals over runs of identical rows, of amounts that the rules keep no sums of."""

import numpy as np

from nearwise.knn.model import KNN


class RunSums:
    """Sums an amount per place in `Outcomes` over runs of places, however long, in one step."""

    def __init__(self, amounts: np.ndarray, model: KNN) -> None:
        self._amounts = amounts.astype(np.float64)
        has_runs = len(model.training.outcomes.first) <= len(amounts)
        terms = self._amounts if has_runs else self._amounts[:0]
        self._running = np.cumsum(np.append(0, terms))
        # What each addition rounded away (Knuth's two-sum) survives subtracting two large sums.
        before, after = self._running[:-1], self._running[1:]
        added = after - before
        self._lost = np.cumsum(np.append(0, (before - (after - added)) + (terms - added)))

    def __call__(self, starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
        sums, long = self._amounts[starts], np.flatnonzero(counts > 1)
        first, stop = starts[long], starts[long] + counts[long]
        sums[long] = sum(each[stop] - each[first] for each in (self._running, self._lost))
        return sums
