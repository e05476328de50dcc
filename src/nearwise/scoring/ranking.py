"""Totals in order of a score: what ROC curves, Gini and lift tables are made from."""

from typing import Self

import numpy as np

MOST_LEVELS = 2**16


class Ranking:
    """Amounts summed by score, in bounded memory however many batches are added.

    One batch is kept exactly. Past that, neighbouring scores are merged down to MOST_LEVELS.
    """

    def __init__(self) -> None:
        self.scores = np.empty(0)  # (levels,) ascending
        self.totals = np.empty((0, 0))  # (amounts, levels)

    def add(self, scores: np.ndarray, *amounts: np.ndarray) -> Self:
        columns = np.array(amounts, dtype=np.float64)
        merging = len(self.scores) > 0
        if merging:
            scores, columns = np.append(self.scores, scores), np.hstack([self.totals, columns])
        self.scores, levels = np.unique(scores, return_inverse=True)
        if merging and len(self.scores) > MOST_LEVELS:
            # By weight, the first amount, so that repeated merging cannot snowball.
            bands = _bands(np.bincount(levels, np.abs(columns[0])), MOST_LEVELS)
            self.scores = self.scores[np.flatnonzero(np.diff(bands, prepend=-1))]
            levels = bands[levels]
        self.totals = np.array([np.bincount(levels, column) for column in columns])
        return self

    def from_the_top(self) -> np.ndarray:
        """(amounts, levels + 1): running totals from 0, the highest score first."""
        return np.pad(np.cumsum(self.totals[:, ::-1], axis=1), ((0, 0), (1, 0)))

    def bands(self, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Up to `count` bands with equal parts of the first amount: lows, highs and totals."""
        bands = _bands(self.totals[0], count)
        starts = np.flatnonzero(np.diff(bands, prepend=-1))
        ends = np.append(starts[1:], len(bands)) - 1
        return self.scores[starts], self.scores[ends], np.add.reduceat(self.totals, starts, axis=1)


def _bands(sizes: np.ndarray, count: int) -> np.ndarray:
    """A band number for each level, consecutive from 0. Equal scores are never parted."""
    middles = (np.cumsum(sizes) - sizes / 2) / sizes.sum()
    return np.unique(np.minimum(middles * count, count - 1).astype(int), return_inverse=True)[1]


def rounded(scores: np.ndarray) -> np.ndarray:
    """Scores without the last bits, in which tied votes and the order of addition differ."""
    fractions, exponents = np.frexp(scores)  # float32's precision, without its narrow range
    return np.ldexp(fractions.astype(np.float32).astype(np.float64), exponents)


def area_under(across: np.ndarray, up: np.ndarray) -> float:
    """The area under one running total against another, both scaled to end at 1."""
    if not (across[-1] and up[-1]):
        return np.nan
    return float(np.trapezoid(up / up[-1], across / across[-1]))
