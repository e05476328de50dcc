"""Fill each gap from the nearest rows that have a value there (Troyanskaya et al., 2001)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nearwise.data.sampling import hash_rows
from nearwise.knn.scaled import Scaling, fit_scaling
from nearwise.search.donors import DonorIndex
from nearwise.search.duplicates import collapse

_BLOCK = 2**22  # donors held at a time, at most


class Imputer:
    """Learns from an (n, d) matrix with NaN for gaps.

    A number gets its donors' mean, a category their vote, and a date or an ordered level their
    median. Without `kinds`, all columns are numbers. `weights` is as in scikit-learn.
    """

    def __init__(
        self,
        values: np.ndarray,
        k: int,
        weights: Any,
        kinds: Sequence[str] = (),
        scale: str = "none",
        n_jobs: int | None = None,
    ) -> None:
        # In an order that their content decides, so that ties do not fall to the table's.
        order = np.argsort(hash_rows(values))
        self.values = values = values.astype(np.float64, copy=False).take(order, axis=0)
        self.k, self.weights = k, weights
        self.kinds = np.array(kinds or ["number"] * values.shape[1])
        self.counts = (~np.isnan(values)).sum(axis=0)
        scalings = [
            _scaling(column, "none" if kind == "category" else scale)
            for column, kind in zip(values.T, self.kinds, strict=True)
        ]
        self.origins, self.spreads, _ = np.array(scalings).T
        self.index = DonorIndex(self._scaled(values), self.kinds == "category", n_jobs)

    def _scaled(self, values: np.ndarray) -> np.ndarray:
        return (values - self.origins) / self.spreads

    def fill(self, values: np.ndarray) -> np.ndarray:
        """A float64 copy without gaps, except in columns that were empty in training."""
        filled = np.array(values, np.float64, order="C")
        rows = np.flatnonzero((np.isnan(filled) & (self.counts > 0)).any(axis=1))
        if not len(rows):
            return filled
        copies = collapse(np.nan_to_num(filled[rows], nan=np.finfo(float).max))
        distinct = filled[rows[copies.firsts]]
        k = min(self.k, len(self.values))
        size = max(_BLOCK // (k * filled.shape[1]), 1)
        for first in range(0, len(distinct), size):
            self._fill_block(distinct[first : first + size], k)
        filled[rows] = distinct[copies.point_of_row()]
        return filled

    def _fill_block(self, block: np.ndarray, k: int) -> None:
        gaps = np.isnan(block) & (self.counts > 0)
        distances, donors = self.index.query(self._scaled(block), gaps, k)
        rows, columns = gaps.nonzero()
        by_column = np.split(np.argsort(columns, kind="stable"), gaps.sum(axis=0).cumsum())
        for column in np.flatnonzero(gaps.any(axis=0)):
            cells, known, kind = by_column[column], self.values[:, column], self.kinds[column]
            alone = donors[cells, 0] < 0  # with no column in common with any donor
            if alone.any():
                every = known[None, ~np.isnan(known)]
                block[rows[cells[alone]], column] = _summary(kind, every, np.ones(every.shape))
            if len(cells := cells[~alone]):
                some = cells, slice(self.counts[column])
                found = donors[some] >= 0
                weights = self._weigh(np.where(found, distances[some], np.nan))
                given = np.where(found, known[donors[some]], 0)
                block[rows[cells], column] = _summary(kind, given, np.where(found, weights, 0))

    def _weigh(self, distances: np.ndarray) -> np.ndarray:
        if callable(self.weights) and (given := self.weights(distances)) is not None:
            return np.nan_to_num(given)
        if self.weights != "distance":
            return np.ones(distances.shape)
        nearest = distances[:, :1]
        # Exact matches take all the weight.
        return np.divide(nearest, distances, out=np.ones(distances.shape), where=distances > 0)


def _scaling(column: np.ndarray, scale: str) -> Scaling:
    if scale != "none" and np.fmin.reduce(column) < np.fmax.reduce(column):
        return fit_scaling(column[~np.isnan(column)], scale)
    return Scaling(0.0, 1.0, 0.0)


def _summary(kind: str, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(m,) from (m, k) values, nearest first."""
    if kind == "number":
        return (values * weights).sum(axis=1) / weights.sum(axis=1)
    rows, order = np.arange(len(values)), np.argsort(values, axis=1, kind="stable")
    ranked, weights = values[rows[:, None], order], weights[rows[:, None], order]
    if kind != "category":
        totals = weights.cumsum(axis=1)
        return ranked[rows, (totals >= totals[:, -1:] / 2).argmax(axis=1)]
    runs = (np.diff(ranked, prepend=np.nan) != 0).cumsum() - 1
    votes = np.empty(values.shape)
    votes[rows[:, None], order] = np.bincount(runs, weights.ravel())[runs].reshape(values.shape)
    return values[rows, votes.argmax(axis=1)]  # of tied levels, the nearer
