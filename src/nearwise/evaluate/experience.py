"""Actual against expected amounts: by predicted rate, by a column, and against another model."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from nearwise.data.exposure import behaves_as_rate
from nearwise.data.frame import Frame, side_frame
from nearwise.data.places import coordinates_of
from nearwise.data.table import Column, Field, label_of
from nearwise.errors import InputError, at_command_line, notify, option
from nearwise.evaluate.metrics import Ranking, Tally, rounded
from nearwise.learn.fit import Fit
from nearwise.learn.fitset import FitSet
from nearwise.learn.nested_cv import Predictions

BANDS = 10
MAX_SEGMENTS = 30  # a column's smaller levels are shown as one
_MAX_TRACKED = 100_000  # levels of one column, which bounds the memory
_MIN_FOR_ERROR = 5  # rows; the total of fewer is too far from normal for an error to describe
_POWERS = (0.0, 1.0, 1.5, 2.0)  # of the variance function: normal, Poisson, Tweedie and gamma
_MIN_CLAIMS = 10  # fewer say too little of the dispersion
# The totals of a band: five sums, its variance under each power, and any other model's total.
_EXPOSURE, _ACTUAL, _EXPECTED, _SQUARES, _ROWS, _VARIANCES = range(6)
Rows = dict[str, np.ndarray]  # a table, by column


class Comparison(NamedTuple):
    """Columns to judge predictions by, with a value for each row of the user's table."""

    current: Column | None = None  # another model's predictions
    segments: Sequence[Column] = ()


def read_comparison(
    fits: FitSet, frame: Frame | None, current: Any, segments: Sequence[tuple[str, Any]]
) -> Comparison:
    """For the rows of the frame, or else of the training table.

    `current` and each segment is a column's name or its values. A segment is paired with what to
    call it if it has no name, and may be a table of several.
    """
    rows, columns = frame.height if frame else len(fits.table), []
    for what, given in segments:
        if isinstance(given, str):
            columns.append(frame.column(given) if frame else _training_column(fits, given))
        else:
            side = side_frame(given, what, rows)
            columns += map(side.column, side.names)
    if current is None:
        return Comparison(None, columns)
    if not isinstance(current, str):
        frame = side_frame(current, "current", rows)
        current = frame.names[0]
    if frame is None:
        theirs = _training_column(fits, current)
    else:
        field = Field(frame.resolve(current), "number")
        theirs = Column(field, frame.conform([field])[:, 0])
    if theirs.field.kind != "number":
        raise InputError(f"{current!r} must hold numbers to be scored as a model's predictions.")
    if len(gaps := np.flatnonzero(np.isnan(theirs.values))):
        place = frame.place(gaps[0]) if frame else f"row {gaps[0]}"
        raise InputError(
            f"{place}: {current!r} is missing, but both models must be scored on the same rows. "
            "Fill it in or remove the row."
        )
    return Comparison(theirs, columns)


def _training_column(fits: FitSet, name: str) -> Column:
    for table in (fits.table, fits.extras):
        if name in table.names:
            field = table.column(name).field
            if field.width or field.sources:
                raise InputError(
                    f"{name!r} is a {field.kind}, which has no bands. Name a number or a category."
                )
            return table.column(name)
    for field in fits.table.fields:
        if name in field.sources:
            return coordinates_of(fits.table.column(field.name))[name]
    raise InputError(f"The model holds no column {name!r}. Pass its values, one for each row.")


def no_verdict_message() -> str:
    """Why another model is not judged on training rows, and where it can be."""
    if at_command_line.get():
        remedy = f"Run nearwise evaluate with {option('compare')} on rows that are new to both"
    else:
        remedy = "Call compare(current, X, y) on rows that are new to both"
    return (
        "No verdict on the current model: if it was fitted on these rows, they flatter it. "
        f"{remedy}, or mark such rows 'test' in a column and name it in {option('validation')}."
    )


class RivalTally(Tally):
    """Another model's scores. Its predictions come with this model's as their baseline."""

    def scores(self) -> dict[str, float]:
        scores, (gain, error) = super().scores(), self.gain()
        return scores | {"excess_loss": -gain, "excess_loss_se": error}


class Experience:
    """The tables, added up batch by batch. Bands hold equal exposure, the lowest first.

    A standard error is the one under the model's expectation, as in a quasi-likelihood GLM: a row's
    variance is dispersion × exposure × rate^power. A band's own outcomes would not do, because
    one without claims would seem to have almost no error.
    """

    def __init__(self, fit: Fit) -> None:
        if fit.data.response.classes:
            raise InputError(
                f"Actual over expected needs amounts, but {fit.data.response.name!r} is "
                "classified. Fit it as a regression."
            )
        self.current = RivalTally(fit)
        data = fit.data.take(fit.pool)
        self._powers = _possible_powers(data.outcomes, fit.params.variance_power)
        self._claims, self._claim_size = 0, _claim_size(data.outcomes)
        self._current_is_rate: bool | None = None  # the first batch decides
        self._lift, self._double_lift = Ranking(), Ranking()
        self._segments: dict[str, _Segments] = defaultdict(_Segments)

    def add(self, predicted: Predictions, comparison: Comparison | None = None) -> Self:
        current, segments = comparison or Comparison()
        weights, expected = predicted.weights, predicted.amounts
        errors = (weights * (predicted.actual - expected)) ** 2
        amounts = [weights * array for array in (predicted.sizes, predicted.actual, expected)]
        amounts += [errors, np.ones(len(weights))]
        rates = expected / predicted.sizes
        amounts += [weights**2 * predicted.sizes * rates.clip(0) ** power for power in _POWERS]
        self._claims += int(np.count_nonzero(predicted.actual))
        self._lift.add(rounded(rates), *amounts)
        for field, values in segments:
            self._segments[field.name].add(Column(field, values[predicted.rows]), amounts)
        if current is not None:
            theirs = self._amounts(current, predicted)
            self.current.add(predicted.of_amounts(theirs)._replace(baseline=predicted.estimates))
            with np.errstate(divide="ignore", invalid="ignore"):
                ratios = np.where(expected == theirs, 1.0, expected / theirs)
            self._double_lift.add(rounded(ratios), *amounts, weights * theirs)
        return self

    def _amounts(self, current: Column, predicted: Predictions) -> np.ndarray:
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
                finding = f"{name!r} behaves as a rate, so it is multiplied by the exposure."
                notify("rate", finding, columns=[name])
        return theirs * exposures if self._current_is_rate else theirs

    def lift(self) -> Rows:
        """Actual over expected by decile of the predicted rate."""
        lows, highs, totals = self._lift.bands(BANDS)
        bands = {"decile": np.arange(1, len(lows) + 1), "from": lows, "to": highs}
        return bands | self._rows(totals)

    def double_lift(self) -> Rows:
        """Both models by decile of ours over theirs, where they disagree the most at the ends."""
        lows, highs, totals = self._double_lift.bands(BANDS)
        bands = {"decile": np.arange(1, len(lows) + 1), "from": lows, "to": highs}
        theirs = {"current": totals[-1], "actual_over_current": _ratio(totals[_ACTUAL], totals[-1])}
        return bands | self._rows(totals) | theirs

    def segments(self) -> dict[str, Rows]:
        """Actual over expected by each named column's levels, or by deciles of its numbers."""
        tables = {}
        for name, segments in self._segments.items():
            labels, totals = segments.totals()
            tables[name] = {"segment": labels, **self._rows(totals)}
        return tables

    def _rows(self, totals: np.ndarray) -> Rows:
        power, dispersion = self._variance_function()
        errors = np.sqrt(dispersion * _variances(totals, power))
        errors = _ratio(errors, np.abs(totals[_EXPECTED]))
        return {
            "rows": totals[_ROWS].astype(np.int64),
            "exposure": totals[_EXPOSURE],
            "actual": totals[_ACTUAL],
            "expected": totals[_EXPECTED],
            "actual_over_expected": _ratio(totals[_ACTUAL], totals[_EXPECTED]),
            "standard_error": np.where(totals[_ROWS] < _MIN_FOR_ERROR, np.nan, errors),
        }

    def _variance_function(self) -> tuple[float, float]:
        """The power with the best normal pseudo-likelihood over the deciles, and its dispersion.

        The dispersion is a ratio of sums, since one claim on a tiny expectation would decide
        Pearson's mean of ratios.
        """
        if self._claim_size and self._claims < _MIN_CLAIMS:
            return 1.0, self._claim_size
        totals = self._lift.bands(BANDS)[2]
        bands = totals[:, _variances(totals, max(self._powers)) > 0]

        def misfit(power: float) -> float:
            variances, rows = _variances(bands, power), bands[_ROWS]
            scale = np.average(bands[_SQUARES] / variances, weights=rows)
            return float(np.average(np.log(scale * variances), weights=rows))

        power = min(self._powers, key=misfit) if bands[_SQUARES].any() else self._powers[0]
        return power, float(_ratio(totals[_SQUARES].sum(), _variances(totals, power).sum()))


def _variances(totals: np.ndarray, power: float) -> np.ndarray:
    return totals[_VARIANCES + _POWERS.index(power)]


def _possible_powers(outcomes: np.ndarray, of_loss: float | None) -> tuple[float, ...]:
    """Those that suit the training outcomes. A deviance names its own, to the nearest half."""
    if of_loss is not None:
        return (min(_POWERS, key=lambda power: abs(power - of_loss)),)
    if outcomes.min() < 0:
        return (0.0,)
    if outcomes.min() == 0 and (outcomes == 1).any() and (outcomes == np.rint(outcomes)).all():
        return (1.0,)  # counts
    return _POWERS[1:] if _claim_size(outcomes) else _POWERS


def _claim_size(outcomes: np.ndarray) -> float:
    """Σy² / Σy, a compound Poisson's variance over its mean, if most outcomes are 0. Or else 0."""
    if outcomes.min() < 0 or not 0 < np.count_nonzero(outcomes) < len(outcomes) / 2:
        return 0.0
    return float(np.average(outcomes, weights=outcomes))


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
            if len(self._levels) >= _MAX_TRACKED and label not in self._levels:
                label = "(others)"
            self._levels[label] = self._levels.get(label, 0) + total

    def totals(self) -> tuple[np.ndarray, np.ndarray]:
        """The segments' labels, and their (amounts, segments) totals."""
        levels = {}
        if len(scores := self._numbers.scores):
            few = scores, scores, self._numbers.totals
            lows, highs, totals = few if len(scores) <= MAX_SEGMENTS else self._numbers.bands(BANDS)
            for low, high, total in zip(lows, highs, totals.T, strict=True):
                levels[" to ".join(dict.fromkeys(map(self._spell, (low, high))))] = total
        by_size = sorted(self._levels, key=lambda label: (-self._levels[label][0], label))
        levels |= {label: self._levels[label] for label in sorted(by_size[:MAX_SEGMENTS])}
        for label in by_size[MAX_SEGMENTS:]:
            levels["(others)"] = levels.get("(others)", 0) + self._levels[label]
        return np.array(list(levels), dtype=object), np.transpose(list(levels.values()))

    def _spell(self, value: float) -> str:
        if self._field.kind == "date":
            return str(np.datetime_as_string(np.datetime64(round(value), "s"), unit="auto"))
        return label_of(value)


def _ratio(over: np.ndarray, under: np.ndarray) -> np.ndarray:
    return over / np.where(under == 0, np.nan, under)
