"""What the trees read: each term's position, and statistics of levels and of pairs of levels.

A level's statistic is its shrunken mean outcome. In training, each row gets that of the rows
before it in a random order, so that no row sees its own outcome (ordered target statistics;
Prokhorenkova et al., 2018). A pair of categories is offered if its cells differ beyond the
additive trend.
"""

from collections.abc import Collection
from itertools import combinations

import numpy as np
from msgspec.structs import replace

from nearwise.knn.forest import TreeInputs, level_keys
from nearwise.learn.knots import ColumnKnots
from nearwise.learn.sample import LearningSample
from nearwise.learn.trend import Trend, gradient_and_curvature, targets_of

_MIN_BLANKS = 10  # fewer cannot show what a blank means, so it is put at the median
_MIN_LEVELS, _MIN_COUNTED_LEVELS = 3, 13  # for a mean outcome, and for a count of rows as well
_PRIOR_ROWS = 2.0  # that the overall mean counts as in a level's
_MAX_TARGETS = 3  # the commonest classes, each with statistics of its own
_MAX_PAIRED, _MAX_PAIRS = 20, 32  # categories and their pairs, which bound the time
_MIN_PAIR_Z = 2.0  # pairs that chance explains cost a table of a few categories up to 2%
_ROBUST_LIMIT = 4  # in units: under a robust loss, outcomes are clipped to this


class InputMaker:
    """The inputs of one sample, without the terms in `unused`."""

    def __init__(self, sample: LearningSample, trend: Trend, unused: Collection[int]) -> None:
        self.sample = sample
        columns = [column for column in sample.columns if column.field not in unused]
        targets, weights = targets_of(sample), sample.sample_weights
        if sample.family == "robust":
            targets = targets.clip(-_ROBUST_LIMIT, _ROBUST_LIMIT)
        targets = targets[np.argsort(-targets @ weights, kind="stable")[:_MAX_TARGETS]]
        centred = weights * (targets - np.average(targets, axis=1, weights=weights)[:, None])

        # A monotone column's levels keep their own order, which their statistics might turn round.
        free = [column for column in columns if column.field not in sample.signs]
        categories = [column for column in free if _levels(column) >= _MIN_LEVELS]
        singles = [(column.field, column.field) for column in categories]
        counted = [(c.field, c.field) for c in categories if _levels(c) >= _MIN_COUNTED_LEVELS]
        # By input: its terms, and what is added up over a level's rows; None to count them.
        self._looked_up: list[tuple[tuple[int, int], np.ndarray | None]] = [
            *(
                (terms, each)
                for terms in singles + _pairs(sample, trend, categories)
                for each in centred
            ),
            *((terms, None) for terms in counted),
        ]
        self._cells = {terms: _cells(sample, terms) for terms in dict(self._looked_up)}
        plain = np.array([[column.field] * 2 for column in columns], np.int64).reshape(-1, 2)
        blanks = np.array([len(column.shares) - 1 for column in columns], np.float32)
        fills = np.array([_fill(column, len(weights)) for column in columns], np.float32)
        self._plain = TreeInputs(plain, blanks, fills, np.empty(0, np.int64), blanks[:0])
        self.terms = np.vstack([plain, *(terms for terms, _ in self._looked_up)])

    def fitted(self, train: np.ndarray) -> TreeInputs:
        """With the statistics of the rows at these positions."""
        keys, statistics = [self._plain.keys], [self._plain.statistics]
        for number, (terms, amounts) in enumerate(self._looked_up, len(self._plain.terms)):
            firsts, cells = self._cells[terms]
            seen = np.unique(cells[train])
            levels = self.sample.positions[np.ix_(firsts[seen], terms)]
            keys.append(level_keys(levels, np.array([[0, 1]]), number)[0])
            statistics.append(self._by_cell(terms, amounts, train)[seen].astype(np.float32))
        return replace(
            self._plain,
            terms=self.terms,
            keys=np.concatenate(keys),
            statistics=np.concatenate(statistics),
        )

    def for_training(
        self, train: np.ndarray, test: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        """(inputs, rows) of the training rows, and then of the test rows as if they were new."""
        rows = np.append(train, test)
        inputs = np.empty((len(self.terms), len(rows)), np.float32)
        inputs[: len(self._plain.terms)] = self._plain(self.sample.positions[rows])
        weights, shuffled = self.sample.sample_weights, random.permutation(len(train))
        for own, (terms, amounts) in zip(
            inputs[len(self._plain.terms) :], self._looked_up, strict=True
        ):
            cells = self._cells[terms][1]
            own[:] = self._by_cell(terms, amounts, train)[cells[rows]]
            if amounts is None:
                own[: len(train)] -= 1
                continue
            order = shuffled[np.argsort(cells[train[shuffled]], kind="stable")]
            ordered = train[order]
            total, size = (_before(each[ordered], cells[ordered]) for each in (amounts, weights))
            own[order] = total / (size + _PRIOR_ROWS)
        return inputs

    def _by_cell(
        self, terms: tuple[int, int], amounts: np.ndarray | None, train: np.ndarray
    ) -> np.ndarray:
        """Shrunken means, or counts. Those ignore weights, which may depend on the outcome."""
        firsts, cells = self._cells[terms]
        if amounts is None:
            return np.bincount(cells[train], minlength=len(firsts))
        total, size = (
            np.bincount(cells[train], each[train], len(firsts))
            for each in (amounts, self.sample.sample_weights)
        )
        return total / (size + _PRIOR_ROWS)


def _levels(column: ColumnKnots) -> int:
    is_category = column.scores is None and column.view == "value"
    return int(np.count_nonzero(column.shares)) if is_category else 0


def _fill(column: ColumnKnots, rows: int) -> int:
    if _levels(column) or column.shares[-1] * rows >= _MIN_BLANKS:
        return len(column.shares) - 1
    return int(np.searchsorted(column.shares.cumsum(), 0.5))


def _cells(sample: LearningSample, terms: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """A row of each combination of levels, in the order of their keys, and each row's number."""
    keys = level_keys(sample.positions, np.array([terms]), 0)[0]
    _, firsts, cells = np.unique(keys, return_index=True, return_inverse=True)
    return firsts, cells.astype(np.min_scalar_type(len(firsts)))  # short integers sort by radix


def _before(amounts: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """For rows sorted by cell, the total of the cell's earlier rows."""
    totals = amounts.cumsum(dtype=np.float64) - amounts
    is_first = np.append(True, cells[1:] != cells[:-1])
    return totals - totals[is_first][is_first.cumsum() - 1]


def _pairs(
    sample: LearningSample, trend: Trend, categories: list[ColumnKnots]
) -> list[tuple[int, int]]:
    """The pairs in whose cells the trend's residuals agree most, by a score test."""
    heights = trend.curves.heights
    by_effect = sorted(categories, key=lambda c: -float((c.shares @ heights[c.slots] ** 2).sum()))
    residuals = gradient_and_curvature(sample, targets_of(sample), trend.predictor)[0]
    residuals = residuals.astype(np.float64)
    scores = {}
    for pair in combinations([column.field for column in by_effect[:_MAX_PAIRED]], 2):
        cells = _cells(sample, pair)[1].astype(np.intp)
        shrinkage, agreement, variance = 1 / (np.bincount(cells) + _PRIOR_ROWS), 0.0, 1e-12
        for own in residuals:
            squares = own * own
            sums, second, fourth = (np.bincount(cells, each) for each in (own, squares, squares**2))
            agreement += (sums**2 - second) @ shrinkage
            variance += 2 * (second**2 - fourth).clip(0) @ shrinkage**2
        scores[pair] = agreement / np.sqrt(variance)
    best = sorted(scores, key=lambda pair: -scores[pair])[:_MAX_PAIRS]
    return [pair for pair in best if scores[pair] > _MIN_PAIR_Z]
