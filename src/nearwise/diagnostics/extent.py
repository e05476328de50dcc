"""The values that the training rows span, and which of a new table's values lie outside them.

`Extent.outside` judges one value, for the flag `far_from_data`. `Unfamiliar` judges a whole column,
for a notice of blanks or of other units, and so lets a few values pass the range by further.
"""

from functools import cached_property
from typing import Self

import numpy as np

from nearwise.data import geohash
from nearwise.data.table import UNSEEN, Table
from nearwise.errors import listed, notify
from nearwise.knn.terms import YEAR
from nearwise.params import Params
from nearwise.wording import as_given, kilometres

_MARGIN = 0.1  # of a column's range: ordinary new rows often pass its ends by a little
_FAR_MARGIN = 2.0  # and this far, a single value is worth a notice
# Later times are what a forecast is for, up to this many training periods ahead and, for dates,
# as many years. One that is later still was probably mistyped, or is in other units.
_HORIZON = 10
_SINGLE_PRECISION = 2.0**-23  # a query may come as float32, and must still match a constant
_ROUTINE_SHARE = 0.05  # of the training rows: a column that is blank so often gets no notice
_MAX_NAMED = 5  # columns in one notice
_JOINED_ROWS = 64


class Extent:
    """Each predictor's range, blanks and levels. The arrays are (predictors,).

    With `leaving_out`, the queries are training rows, so a value counts only if two rows reach it.
    A place is judged by its km from the centre of the training rows. The last rows may have been
    `added` after learning, and an automatic model takes a level that came with them as unseen.
    """

    def __init__(
        self, table: Table, params: Params, leaving_out: bool = False, added: int = 0
    ) -> None:
        self.table, self._taught = table, len(table) - (added if params.automatic else 0)
        places = [j for j, field in enumerate(table.fields) if field.kind == "place"]
        self._centres = {j: geohash.centre(table.values[:, j]) for j in places}
        values = self.measured(table.values)
        time = params.time if isinstance(params.time, str) else None
        self._own_rows = int(leaving_out and len(table) > 2)
        self.lows, self.highs = _by_column(np.fmin, values), _by_column(np.fmax, values)
        self.blanks = _by_column(np.add, np.isnan(values))
        self.used = np.array([params.feature_weights.get(name, 1.0) > 0 for name in table.names])
        for column in np.flatnonzero(len(table) - self.blanks > 2) if self._own_rows else ():
            ends = [1, len(table) - self.blanks[column] - 2]  # NaN sorts last
            self.lows[column], self.highs[column] = np.partition(values[:, column], ends)[ends]
        self.lows[places] *= 0  # no place is too near the centre; one that is always blank has NaN
        self.horizons = {  # by column of times, the latest that is ordinary
            j: self._horizon(j)
            for j, field in enumerate(table.fields)
            if field.kind == "date" or (field.kind == "number" and field.name == time)
        }

    def _horizon(self, column: int) -> float:
        least = YEAR if self.table.fields[column].kind == "date" else 0.0
        period = max(self.highs[column] - self.lows[column], least) or np.inf
        return float(self.highs[column] + _HORIZON * period)

    def not_later(self, values: np.ndarray) -> np.ndarray:
        """The rows as they would be at the end of training, if their times are merely later."""
        values = values.copy() if self.horizons else values
        for column, horizon in self.horizons.items():
            times = values[:, column]
            times[(self.highs[column] < times) & (times <= horizon)] = self.highs[column]
        return values

    def measured(self, values: np.ndarray) -> np.ndarray:
        """(m, predictors) values as they are compared with the range, less any blocks."""
        values = values[:, : len(self.table.fields)]
        values = values.copy() if self._centres else values
        for column, centre in self._centres.items():
            if not np.isnan(centre[0]):
                values[:, column] = geohash.km_between(values[:, column], centre)
        return values

    def area(self, column: int) -> str:
        """Where a place's training rows are, in words."""
        [centre] = geohash.labels(self._centres[column])
        return f"within {kilometres(self.highs[column])} of {centre}"

    def outside(self, values: np.ndarray) -> np.ndarray:
        """(m, predictors) which values are out of range, unseen, or missing as they never were."""
        values = self.measured(self.not_later(values))
        outside = (values < self.lows - self._margins) | (values > self.highs + self._margins)
        for column, seen in self._seen_levels.items():
            outside[:, column] = ~seen[np.nan_to_num(values[:, column]).astype(np.int64)]
        return np.where(np.isnan(values), self.blanks <= self._own_rows, outside) & self.used

    @cached_property
    def notice_limits(self) -> np.ndarray:
        """(4, predictors) the limits of ordinary values, and of those that are not far outside."""
        low, high, span = self.lows, self.highs, self.highs - self.lows
        # Smaller units bring a skewed column near to zero, which its span would hide.
        floor = np.fmax(low - _MARGIN * span, np.where(low > 0, low / 2, -np.inf))
        limits = np.array(
            [floor, high + _MARGIN * span, low - _FAR_MARGIN * span, high + _FAR_MARGIN * span]
        )
        constant, has_levels = ~(span > 0), [field.has_levels for field in self.table.fields]
        limits[::2, constant], limits[1::2, constant] = -np.inf, np.inf  # it is not used
        limits[::2, has_levels], limits[1::2, has_levels] = UNSEEN / 2, np.inf
        if self._taught < len(self.table):  # the levels that came later have the last codes
            categories = [j for j, f in enumerate(self.table.fields) if f.kind == "category"]
            codes = self.table.values[: self._taught, categories]
            limits[1, categories] = np.fmax.reduce(codes, initial=UNSEEN)
        return limits

    @cached_property
    def _margins(self) -> np.ndarray:
        constant = (self.lows == self.highs) & [each.kind == "number" for each in self.table.fields]
        rounding = np.where(constant, _SINGLE_PRECISION * np.abs(self.lows), 0)
        return _MARGIN * (self.highs - self.lows) + rounding

    @cached_property
    def _seen_levels(self) -> dict[int, np.ndarray]:
        """By column, a flag for each code. UNSEEN indexes the last, which is False."""
        seen = {}
        for column, field in enumerate(self.table.fields):
            if field.has_levels:
                rows = self._taught if field.kind == "category" else None
                codes = self.table.values[:rows, column]
                codes = codes[~np.isnan(codes)].astype(np.int64)
                seen[column] = np.bincount(codes, minlength=len(field.levels) + 1) > self._own_rows
        return seen


class Unfamiliar:
    """Counts blanks, unseen levels and values out of range over batches, to say so once."""

    def __init__(self, extent: Extent) -> None:
        self._extent, self._rows = extent, 0
        self._counts = np.zeros((3, len(extent.lows)), np.int64)  # blank, outside, far

    def add(self, values: np.ndarray) -> Self:
        low, high, far_low, far_high = self._extent.notice_limits
        values = self._extent.measured(self._extent.not_later(values))
        self._rows += len(values)
        if not ((low <= values) & (values <= high)).all():
            self._counts[0] += _by_column(np.add, np.isnan(values))
            self._counts[1] += _by_column(np.add, (values < low) | (values > high))
            self._counts[2] += _by_column(np.add, (values < far_low) | (values > far_high))
        return self

    def notify(self, of_gaps: bool = True) -> None:
        if not self._counts.any():
            return
        extent, (blank, outside, far), gaps, ranges = self._extent, self._counts, [], []
        remedy = "Such predictions are less sure. Fill in what you can."
        for column in np.flatnonzero(self._counts.any(axis=0) & extent.used).tolist():
            field, rows = extent.table.fields[column], self._of_rows(outside[column])
            if blank[column] and extent.blanks[column] / len(extent.table) < _ROUTINE_SHARE:
                gaps.append((field.name, f"is blank in {self._of_rows(blank[column])}"))
            if field.has_levels and outside[column]:
                gaps.append((field.name, f"has a level that training never saw in {rows}"))
                if extent.highs[column] > extent.notice_limits[1, column]:
                    remedy += f" Only a refit learns the levels of {field.name!r} that were added."
            elif field.kind == "place" and (far[column] or 2 * outside[column] > self._rows):
                area = extent.area(column)
                ranges.append((field.name, f"is far outside its training area, {area}, in {rows}"))
            # Earlier times are no sign of other units, so only far ones count.
            elif far[column] or (
                column not in extent.horizons and 2 * outside[column] > self._rows
            ):
                ends = field.restore(np.array([extent.lows[column], extent.highs[column]]))
                span = " to ".join(map(as_given, ends))
                ranges.append((field.name, f"is far outside its training range, {span}, in {rows}"))
        if of_gaps:
            _notify_of("gaps", gaps, remedy)
        _notify_of("other_units", ranges, "Check that the units are the same as in training.")

    def _of_rows(self, count: int) -> str:
        return "this row" if self._rows == 1 else f"{count:,} of the {self._rows:,} rows"


def _by_column(operation: np.ufunc, values: np.ndarray) -> np.ndarray:
    """Reduce each column. NumPy takes a row at a time, so short rows are first set end to end."""
    if not (whole := len(values) // _JOINED_ROWS * _JOINED_ROWS) or not values.flags.c_contiguous:
        return operation.reduce(values)
    parts = operation.reduce(values[:whole].reshape(whole // _JOINED_ROWS, -1))
    return operation.reduce(np.vstack([parts.reshape(_JOINED_ROWS, -1), values[whole:]]))


def _notify_of(kind: str, findings: list[tuple[str, str]], remedy: str) -> None:
    if not findings:
        return
    names = [name for name, _ in findings]
    text = "; ".join(f"{name!r} {finding}" for name, finding in findings[:_MAX_NAMED])
    if rest := names[_MAX_NAMED:]:
        text += f"; likewise {listed(rest)}"
    notify(kind, f"{text}.", columns=dict.fromkeys(names), remedy=remedy)
