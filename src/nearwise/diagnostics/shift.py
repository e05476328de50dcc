"""How new rows stand to the training rows: whether they repeat them, and where they differ.

A column is counted in bins that are cut from the training rows, so memory does not grow with the
new table. Shares of the two tables are compared by Fisher's exact test: of blanks, of new levels,
of each level, or below each cut. Numbers also get the Wilcoxon rank-sum test, which is keener for a
plain shift. Bonferroni's correction keeps the chance of any false alarm in a table small.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from msgspec.structs import replace

from nearwise.data import geohash
from nearwise.data.blocks import digests
from nearwise.data.columns import LARGEST
from nearwise.data.dataset import TEST, Dataset
from nearwise.data.schema import Queries
from nearwise.data.table import Table, spans
from nearwise.diagnostics.extent import Extent
from nearwise.evaluate.new_rows import TrainingMatcher
from nearwise.evaluate.outcome_check import design_effect
from nearwise.learn.fit import OVERALL, Fit
from nearwise.learn.fitset import FitSet

FALSE_ALARMS = 0.02  # the most that chance alone should flag any of a table's columns
# Cohen's h: from 50% to 62%, or from none to 1.6%. Large tables show smaller changes, to no use.
MIN_SIZE = 0.25
_QUANTILES = np.linspace(0, 1, 21)
_MIN_GAP = 0.2  # between two tables' shares; a smaller one seldom explains a poor score
_ROUNDING = 2.0**-22  # a value that came as float32 still falls on its cut

Aspect = Literal["gaps", "new_levels", "values"]


def has_test_rows(fit: Fit) -> bool:
    return bool(len(fit.splits.rows(TEST)))


class Change(NamedTuple):
    """The clearest difference in one aspect of a column, as a share of each table's rows."""

    aspect: Aspect
    old: float
    new: float
    p_value: float  # corrected for the comparisons within the column; 1 if the change is small
    level: int = 0  # whose share it is, among the "values" of a column of levels


class Histogram:
    """One number per row, counted in training and in new rows.

    A value on a cut has a bin of its own, so the bins of levels are the odd ones. Those of a time
    have its `horizon`, up to which a later time is no change.
    """

    def __init__(
        self, values: np.ndarray, levels: int, groups: np.ndarray | None, horizon: float | None
    ) -> None:
        known = ~np.isnan(values)
        self._has_levels, self._is_time = bool(levels), horizon is not None
        if levels or not known.any():
            cuts = np.arange(float(levels))
        else:
            cuts = np.unique(np.quantile(values[known], _QUANTILES, method="lower"))
            cuts = cuts if horizon is None else np.append(cuts, min(horizon, LARGEST))
        slack = np.minimum(_ROUNDING * np.abs(cuts), np.diff(cuts).min(initial=np.inf) / 4)
        self._lows, self._highs = cuts - slack, cuts + slack
        bins = self._bins(values)
        self.old = np.bincount(bins, minlength=2 * len(cuts) + 2)
        self.new = np.zeros_like(self.old)
        # Rows of one group repeat each other, so they count for fewer.
        self._worth = 1.0 if groups is None else 1 / design_effect(bins, groups)

    def add(self, values: np.ndarray) -> None:
        self.new += np.bincount(self._bins(values), minlength=len(self.old))

    def _bins(self, values: np.ndarray) -> np.ndarray:
        """Missing values have the last."""
        bins = np.searchsorted(self._highs, values) + np.searchsorted(self._lows, values, "right")
        return np.where(np.isnan(values), 2 * len(self._lows) + 1, bins)

    def blanks(self) -> Change:
        return self._clearest("gaps", self.old[-1:], self.new[-1:], self.old.sum(), self.new.sum())

    def new_levels(self) -> Change:
        """Levels that training met once show how often to expect a new one (Good and Turing)."""
        old, new = self.old[:-1], self.new[:-1]
        once, unseen = np.array([[np.sum(old == 1)], [new[old == 0].sum()]])
        return self._clearest("new_levels", once, unseen, self.old.sum(), self.new.sum())

    def values(self) -> Change:
        """Among the rows that have a value, or a known level."""
        old, new = self.old[:-1], self.new[:-1]
        if self._has_levels:
            old, new = old[1::2], np.where(old > 0, new, 0)[1::2]
        n, m = old.sum(), new.sum()
        if not self._has_levels:
            old, new = np.cumsum(old)[:-1], np.cumsum(new)[:-1]
        if self._is_time and len(old):  # only more rows before a cut count, or any past the horizon
            old, new = np.append(old[:-3], n - old[-1]), np.append(new[:-3], m - new[-1])
            return self._clearest("values", old, new, n, m)
        change = self._clearest("values", old, new, n, m, both_ways=True)
        if self._has_levels or abs(_cohens_h(change.old, change.new)) < MIN_SIZE:
            return change
        return change._replace(p_value=min(2 * change.p_value, 2 * self._rank_sum(), 1.0))

    def _clearest(
        self,
        aspect: Aspect,
        old: np.ndarray,
        new: np.ndarray,
        n: int,
        m: int,
        both_ways: bool = False,
    ) -> Change:
        """Of these counts out of n and m, the one that rose, or moved, most clearly."""
        if not (n and m and len(old)):
            return Change(aspect, 0.0, 0.0, 1.0)
        sizes = _cohens_h(old / n, new / m)
        sizes = np.abs(sizes) if both_ways else sizes
        p_values, large = np.ones(len(old)), np.flatnonzero(sizes >= MIN_SIZE)
        if len(large):
            from scipy.stats import hypergeom

            a, b, rows, drawn = (np.rint(x * self._worth) for x in (old[large], new[large], n, m))
            tail = np.where(
                new[large] / m > old[large] / n,
                hypergeom.sf(b - 1, rows + drawn, a + b, drawn),
                hypergeom.sf(a - 1, rows + drawn, a + b, rows),
            )
            p_values[large] = np.fmin(tail * len(old) * (1 + both_ways), 1)
        best = int(np.lexsort([-sizes, p_values])[0])
        return Change(aspect, old[best] / n, new[best] / m, float(p_values[best]), best)

    def _rank_sum(self) -> float:
        from scipy.special import ndtr

        old, new = self.old[:-1], self.new[:-1]
        both, n, m = old + new, old.sum(), new.sum()
        ranks = (np.cumsum(both) - both / 2) / (n + m) - 0.5
        variance = both @ ranks**2 / (n + m - 1) * (1 / n + 1 / m) / self._worth
        # The half row is a correction for continuity, which columns of few values need.
        gap = abs(new @ ranks / m - old @ ranks / n) - 0.25 * (1 / n + 1 / m)
        return float(min(2 * ndtr(-gap / np.sqrt(variance)), 1))


def _cohens_h(old: Any, new: Any) -> Any:
    return 2 * (np.arcsin(np.sqrt(new)) - np.arcsin(np.sqrt(old)))


class ColumnTests:
    """The histograms of a table's columns. A place has two, and a vector one for each cell."""

    def __init__(self, table: Table, fit: Fit, data: Dataset) -> None:
        """`table` has the rows of `data`, and starts with its columns."""
        self.fields = table.fields
        horizons = Extent(data.table, fit.params).horizons
        is_grouped = data.separation == "groups" or data.has_groups_in_time
        groups = data.units if is_grouped else None
        self._histograms = [
            [Histogram(view, len(field.levels), groups, horizons.get(j)) for view in views]
            for j, (field, views) in enumerate(zip(self.fields, _views(table), strict=True))
        ]

    def add(self, values: np.ndarray) -> None:
        for histograms, views in zip(
            self._histograms, _views(Table(self.fields, values)), strict=True
        ):
            for histogram, view in zip(histograms, views, strict=True):
                histogram.add(view)

    def changes(self) -> list[list[Change]]:
        """By column, the aspects that changed by more than chance explains."""
        found = []
        for field, histograms in zip(self.fields, self._histograms, strict=True):
            values = min((each.values() for each in histograms), key=lambda c: c.p_value)
            values = values._replace(p_value=min(values.p_value * len(histograms), 1))
            # Most of the allowance goes to the values, whose changes are the hardest to see.
            limit = FALSE_ALARMS / len(self.fields)
            tests = [(histograms[0].new_levels(), 0.1 * limit)] if field.has_levels else []
            tests += [(histograms[0].blanks(), 0.1 * limit), (values, 0.8 * limit)]
            found.append([change for change, allowed in tests if change.p_value < allowed])
        return found


def _views(table: Table) -> list[Sequence[np.ndarray]]:
    """By column, the numbers that stand for it. A text's is a hash, which shows it freezing."""
    views: list[Sequence[np.ndarray]] = []
    for field, (head, *block) in zip(table.fields, spans(table.fields), strict=True):
        values = table.values[:, [head, *block]]
        if field.kind == "place":
            values = geohash.decode(values[:, 0])
        elif field.kind == "vector":
            values = values[:, 1:] + values[:, :1]  # the head is 0, or NaN for a blank
        elif field.kind == "text":
            values = digests(Table((field,), values))
        views.append(list(values.T))
    return views


class ShiftTest:
    """Scored rows, batch by batch: whether they are training rows, and what has shifted far."""

    def __init__(self, fits: FitSet, fit: Fit) -> None:
        data = fit.data.take(fit.splits.pool(refit=True))
        self._fields, self._response = data.table.fields, data.response.field
        self._tests = ColumnTests(data.table.with_column(self._response, data.outcomes), fit, data)
        alone = replace(fits, fits=(replace(fit, group=OVERALL),))  # a group matches its own rows
        self._matcher = TrainingMatcher(alone, data.response)

    def add(self, queries: Queries, actual: np.ndarray) -> Self:
        table = Table(self._fields, queries.values)
        self._tests.add(table.with_column(self._response, actual).values)
        self._matcher.match(queries, actual)
        return self

    @property
    def repeats_training(self) -> bool:
        """Whether more of the rows are training rows than chance explains."""
        return self._matcher.are_training_rows()

    def columns(self) -> list[str]:
        """The predictors and the response that have shifted, the furthest first."""
        gaps = {
            field.name: max((abs(change.new - change.old) for change in changes), default=0.0)
            for field, changes in zip(self._tests.fields, self._tests.changes(), strict=True)
        }
        return sorted((name for name in gaps if gaps[name] > _MIN_GAP), key=lambda n: -gaps[n])
