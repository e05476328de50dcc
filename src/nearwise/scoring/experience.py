"""Actual against expected amounts: by predicted rate, by a column, and against another model."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from nearwise.errors import InputError, notify
from nearwise.fitting.exposure import behaves_as_rate
from nearwise.model.fit import Fit
from nearwise.scoring.evaluation import Predicted
from nearwise.scoring.metrics import Tally
from nearwise.scoring.ranking import Ranking, rounded
from nearwise.space.frame import Frame
from nearwise.space.table import Column, Field, label_of

BANDS = 10
MOST_SEGMENTS = 30  # a column's smaller levels are shown as one
_MOST_TRACKED = 100_000
_FEWEST_FOR_ERROR = 5  # rows; fewer may all be close by luck
Rows = dict[str, np.ndarray]  # a table, by column


class Comparison(NamedTuple):
    """Columns to judge predictions by, with a value for each row of the user's table."""

    current: Column | None = None  # another model's predictions
    segments: Sequence[Column] = ()


def read_comparison(frame: Frame, compare: str | None, segments: Sequence[str]) -> Comparison:
    current = None
    if compare is not None:
        field = Field(frame.resolve(compare), "number")
        current = Column(field, frame.conform([field])[:, 0])
        if len(gaps := np.flatnonzero(np.isnan(current.values))):
            raise InputError(
                f"{frame.place(gaps[0])}: {field.name!r} is missing, but both models must be "
                "scored on the same rows. Fill it in or remove the row."
            )
    return Comparison(current, [frame.column(frame.resolve(name)) for name in segments])


class Experience:
    """The tables, added up batch by batch. Bands hold equal exposure, the lowest first."""

    def __init__(self, fit: Fit) -> None:
        if fit.cases.response.classes:
            raise InputError(
                f"Actual over expected needs amounts, but {fit.cases.response.name!r} is "
                "classified. Fit it as a regression."
            )
        self.current = Tally(fit)  # the other model's scores
        self._current_is_rate: bool | None = None  # the first batch decides
        self._lift, self._double_lift = Ranking(), Ranking()
        self._segments: dict[str, _Segments] = defaultdict(_Segments)

    def add(self, predicted: Predicted, comparison: Comparison | None = None) -> Self:
        current, segments = comparison or Comparison()
        weights, expected = predicted.weights, predicted.amounts
        errors = (weights * (predicted.actual - expected)) ** 2
        amounts = [weights * array for array in (predicted.sizes, predicted.actual, expected)]
        amounts += [errors, np.ones(len(weights))]
        self._lift.add(rounded(expected / predicted.sizes), *amounts)
        for field, values in segments:
            self._segments[field.name].add(Column(field, values[predicted.rows]), amounts)
        if current is not None:
            theirs = self._amounts(current, predicted)
            self.current.add(predicted.of_amounts(theirs))
            with np.errstate(divide="ignore", invalid="ignore"):
                ratios = np.where(expected == theirs, 1.0, expected / theirs)
            self._double_lift.add(rounded(ratios), *amounts, weights * theirs)
        return self

    def _amounts(self, current: Column, predicted: Predicted) -> np.ndarray:
        """The other model's predictions as amounts. Beside an exposure they may come as rates."""
        theirs, exposures = current.values[predicted.rows], predicted.at_risk
        if exposures is None:
            return theirs
        if self._current_is_rate is None:
            # Dividing by our own rates removes what the predictors explain of theirs.
            relative = _ratio(theirs * exposures, predicted.amounts)
            self._current_is_rate = behaves_as_rate(relative, exposures, exposures)
            if self._current_is_rate:
                name = current.field.name
                notify(f"{name!r} behaves as a rate, so it is multiplied by the exposure.")
        return theirs * exposures if self._current_is_rate else theirs

    def lift(self) -> Rows:
        """Actual over expected by decile of the predicted rate."""
        lows, highs, totals = self._lift.bands(BANDS)
        return {"decile": np.arange(1, len(lows) + 1), "from": lows, "to": highs, **_rows(totals)}

    def double_lift(self) -> Rows:
        """Both models by decile of ours over theirs, where they disagree the most at the ends."""
        lows, highs, totals = self._double_lift.bands(BANDS)
        rows = {"decile": np.arange(1, len(lows) + 1), "from": lows, "to": highs, **_rows(totals)}
        return rows | {"current": totals[5], "actual_over_current": _ratio(totals[1], totals[5])}

    def segments(self) -> dict[str, Rows]:
        """Actual over expected by each named column's levels, or by deciles of its numbers."""
        return {name: segments.rows() for name, segments in self._segments.items()}


class _Segments:
    def __init__(self) -> None:
        self._numbers = Ranking()
        self._levels: dict[str, np.ndarray] = {}
        self._field = Field("", "number")

    def add(self, column: Column, amounts: list[np.ndarray]) -> None:
        field, values = column
        named = np.isnan(values) | field.has_levels
        if not named.all():
            self._field = field
            self._numbers.add(values[~named], *(amount[~named] for amount in amounts))
        codes, inverse = np.unique(values[named], return_inverse=True)
        totals = np.array([np.bincount(inverse, amount[named]) for amount in amounts])
        for code, total in zip(codes, totals.T, strict=True):
            label = "(missing)" if np.isnan(code) else field.levels[int(code)]
            if len(self._levels) >= _MOST_TRACKED and label not in self._levels:
                label = "(others)"
            self._levels[label] = self._levels.get(label, 0) + total

    def rows(self) -> Rows:
        levels = {}
        if len(scores := self._numbers.scores):
            few = scores, scores, self._numbers.totals
            lows, highs, totals = (
                few if len(scores) <= MOST_SEGMENTS else self._numbers.bands(BANDS)
            )
            for low, high, total in zip(lows, highs, totals.T, strict=True):
                levels[" to ".join(dict.fromkeys(map(self._spell, (low, high))))] = total
        by_size = sorted(self._levels, key=lambda label: (-self._levels[label][0], label))
        levels |= {label: self._levels[label] for label in sorted(by_size[:MOST_SEGMENTS])}
        for label in by_size[MOST_SEGMENTS:]:
            levels["(others)"] = levels.get("(others)", 0) + self._levels[label]
        totals = np.transpose(list(levels.values()))
        return {"segment": np.array(list(levels), dtype=object), **_rows(totals)}

    def _spell(self, value: float) -> str:
        if self._field.kind == "date":
            return str(np.datetime_as_string(np.datetime64(round(value), "s"), unit="auto"))
        return label_of(value)


def _rows(totals: np.ndarray) -> Rows:
    exposure, actual, expected, errors, rows = totals[:5]
    spreads = _ratio(np.sqrt(errors), np.abs(expected))
    return {
        "rows": rows.astype(np.int64),
        "exposure": exposure,
        "actual": actual,
        "expected": expected,
        "actual_over_expected": _ratio(actual, expected),
        "standard_error": np.where(rows < _FEWEST_FOR_ERROR, np.nan, spreads),
    }


def _ratio(over: np.ndarray, under: np.ndarray) -> np.ndarray:
    return over / np.where(under == 0, np.nan, under)
