"""New rows' bias, interval coverage and score, beside those that validation led one to expect.

Each is a two-sample test against the held-out rows, whose own figures are uncertain too. A
difference counts only if it is both beyond chance and large enough to act on.
"""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Self

import numpy as np

from nearwise.data.dataset import Response
from nearwise.errors import InputError, Notice
from nearwise.evaluate import uncertainty
from nearwise.evaluate.metrics import measure
from nearwise.evaluate.new_rows import RangeMaker, Scored
from nearwise.evaluate.out_of_fold import scored_predictions
from nearwise.learn.fit import Fit
from nearwise.learn.fitset import BatchOutput, FitSet
from nearwise.learn.nested_cv import Predictions
from nearwise.learn.track_record import TrackRecord
from nearwise.stats import effective_count
from nearwise.wording import amount, percent

LEVEL = 0.9  # of the intervals or sets that are checked
_FALSE_ALARMS = 0.003  # the chance of one from each of the three tests
_MIN_BIAS = 0.2, 0.1  # of the residuals' spread; or of the mean outcome, as matters for rare events
_MIN_LOSS_RATIO = 1.2  # a typical error that is a tenth larger
_MIN_SHORTFALL = 0.05  # of coverage
_MIN_ROWS = 10  # fewer get their figures, but no verdict
_SCORES = ("rase", "r2", "mae", "misclassification", "brier", "log_loss", "loss")


def track_record(fits: FitSet, response: Response) -> TrackRecord | None:
    """Made on first use, and saved with the model. None if there are too few rows to score."""
    fit = fits.overall_fit(response)
    if fit.track_record is None:
        with suppress(InputError), warnings.catch_warnings(action="ignore", category=Notice):
            learned_from = fits.record_sources.get(response.name, fits)
            fit.track_record = _held_out(learned_from, response)
        fits.record_sources.pop(response.name, None)  # which frees the earlier rows
    return fit.track_record


def ranges_to_check(fits: FitSet, response: Response) -> RangeMaker | None:
    """What `score_batches` must read for an `OutcomeCheck`, if there is a record to check by."""
    if track_record(fits, response) is None:
        return None
    make = (uncertainty.sets if response.classes else uncertainty.intervals)(fits, LEVEL)

    def quietly(fit: Fit) -> BatchOutput:
        """Remarks on the ranges are for those who ask for ranges."""
        with warnings.catch_warnings(action="ignore", category=Notice):
            return make(fit)

    return quietly


def _held_out(fits: FitSet, response: Response) -> TrackRecord:
    fit, predicted = fits.overall_fit(response), scored_predictions(fits, response)
    scores = measure(predicted, fit)
    unit = 1.0 if response.classes else float(np.abs(predicted.actual - predicted.amounts).max())
    terms = _terms(predicted, response, unit or 1.0)
    means = np.average(terms, 0, predicted.weights)
    units = fit.data.units[np.searchsorted(fit.data.rows, predicted.rows)]
    is_grouped = fit.data.separation == "groups" or fit.data.has_groups_in_time
    return TrackRecord(
        {name: scores[name] for name in _SCORES if np.isfinite(scores.get(name, np.nan))},
        effective_count(predicted.weights),
        unit or 1.0,
        means,
        np.average((terms - means) ** 2, 0, predicted.weights),
        design_effect(terms[:, -1], units) if is_grouped else 1.0,
    )


def design_effect(values: np.ndarray, groups: np.ndarray) -> float:
    """How many times larger the variance of the values' mean is for their coming in groups."""
    centred = values - values.mean()
    totals = np.bincount(np.unique(groups, return_inverse=True)[1], centred)
    return max(float(totals @ totals / (centred @ centred or 1.0)), 1.0)


def _terms(predicted: Predictions, response: Response, unit: float) -> np.ndarray:
    """(m, terms) the squared error or the mistake, and then the residuals."""
    if response.classes:
        is_class = predicted.actual[:, None] == np.arange(len(response.classes))
        wrong = response.decide(predicted.estimates) != predicted.actual
        return np.column_stack([wrong, is_class - predicted.estimates])
    residuals = (predicted.actual - predicted.amounts) / unit
    return np.column_stack([residuals**2, residuals])


class OutcomeCheck:
    """Adds up one response's new rows, batch by batch. Training rows among them are passed over."""

    def __init__(self, fits: FitSet, response: Response) -> None:
        self._fits, self._response = fits, response
        self._rows, self._weight_unit, self._squared_weights = 0, 0.0, 0.0
        self._sums: dict[str, Any] = {}  # weighted

    def add(self, part: Scored) -> Self:
        predicted, response = part.predicted, self._response
        if part.training_rows is not None or not len(predicted.rows):
            return self
        if (record := track_record(self._fits, response)) is None:
            return self
        self._weight_unit = self._weight_unit or float(predicted.weights.max())
        weights = predicted.weights / self._weight_unit
        self._rows += len(weights)
        self._squared_weights += float(weights @ weights)
        with np.errstate(over="ignore"):  # an absurd outcome then shows as an infinite error
            terms = _terms(predicted, response, record.unit)
            each = {"one": np.ones(len(weights)), "terms": terms, "squares": terms**2}
            each["predicted"] = predicted.amounts.reshape(len(weights), -1)
            each["covered"], each["bounded"] = self._coverage(part)
            for name, values in each.items():
                self._sums[name] = self._sums.get(name, 0.0) + weights @ values
        return self

    def _coverage(self, part: Scored) -> tuple[np.ndarray, np.ndarray]:
        """Whether each row's interval or set held its outcome, and whether it has bounds at all."""
        ranges, actual = part.ranges, part.predicted.actual
        assert ranges is not None
        if self._response.classes:
            held = ranges[np.arange(len(actual)), actual.astype(np.int64)] & (actual >= 0)
            return held, np.ones(len(actual))
        low, high = ranges.T
        bounded = np.isfinite(high - low)
        return (low <= actual) & (actual <= high) & bounded, bounded

    def result(self) -> dict[str, Any] | None:
        """Plain values, or None without new rows. "alarms" names the figures that are amiss."""
        if not self._rows or (record := track_record(self._fits, self._response)) is None:
            return None
        classes, sums = self._response.classes, self._sums
        means, predicted = sums["terms"] / sums["one"], sums["predicted"] / sums["one"]
        count = sums["one"] ** 2 / self._squared_weights
        gaps = means - record.means
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            # A few skewed amounts understate their own spread, so the larger one counts.
            variances = np.fmax(sums["squares"] / sums["one"] - means**2, record.variances)
            noise = record.design_effect * (1 / count + 1 / record.rows)
            errors = np.nan_to_num(gaps / np.sqrt(variances * noise))
        # Of three or more classes, the one whose share is most clearly off.
        which = self._response.positive if len(classes) == 2 else int(np.abs(errors[1:]).argmax())
        score = "misclassification" if classes else "rase"
        found: dict[str, Any] = {
            "rows": self._rows,
            "score": score,
            "value": float(means[0] if classes else np.sqrt(means[0]) * record.unit),
            "expected": record.scores,
            "bias": float(means[1 + which] * record.unit),
            "mean_predicted": float(predicted[which]),
            "level": LEVEL,
            "coverage": float(sums["covered"] / sums["bounded"]) if sums["bounded"] else None,
        } | ({"class": classes[which]} if classes else {})
        spread, size = np.sqrt(record.variances[1 + which]), abs(predicted[which]) / record.unit
        shortfall = LEVEL - (LEVEL if found["coverage"] is None else found["coverage"])
        tests = {  # whether it is large, its standard errors, and the ways that it could err
            "bias": (
                min(abs(gaps[1 + which]), abs(means[1 + which]))
                > min(_MIN_BIAS[0] * spread, _MIN_BIAS[1] * size),
                abs(errors[1 + which]),
                2 * (len(classes) if len(classes) > 2 else 1),
            ),
            "score": (means[0] > _MIN_LOSS_RATIO * record.means[0], errors[0], 1),
            "coverage": (
                shortfall > _MIN_SHORTFALL,
                (shortfall - 0.5 / count) / np.sqrt(LEVEL * (1 - LEVEL) * noise),
                1,
            ),
        }
        from scipy.special import stdtr

        freedom = max(min(count, record.rows) - 1, 1)
        found["alarms"] = [
            name
            for name, (is_large, z, ways) in tests.items()
            if self._rows >= _MIN_ROWS and is_large and ways * stdtr(freedom, -z) < _FALSE_ALARMS
        ]
        return found | {"sentences": list(_sentences(found, self._response.name))}


def as_scores(found: dict[str, Any] | None) -> dict[str, float]:
    """What an `OutcomeCheck`'s result adds to a dict of scores."""
    if found is None:
        return {}
    scores = {name: found[name] for name in ("bias", "coverage") if found[name] is not None}
    return scores | {f"expected_{name}": value for name, value in found["expected"].items()}


def _sentences(found: dict[str, Any], target: str) -> Iterator[str]:
    def verdict(name: str, amiss: str) -> str:
        return f", which is {amiss}." if name in found["alarms"] else "."

    bias, predicted, value = found["bias"], found["mean_predicted"], found["value"]
    expected = found["expected"].get(found["score"], np.nan)
    if "class" in found:
        lean = (
            f"{percent(max(predicted + bias, 0), 1)} of the rows are {found['class']!r}, against "
            f"{percent(predicted, 1)} predicted"
        )
        score = f"{percent(value, 1)} are misclassified, against {percent(expected, 1)} expected"
    else:
        side = "higher" if bias > 0 else "lower"
        lean = (
            f"on average {target!r} is {amount(abs(bias))} {side} than predicted "
            f"({amount(predicted + bias, abs(bias))} against {amount(predicted, abs(bias))})"
        )
        score = f"the typical error (RMSE) is {amount(value)}, against {amount(expected)} expected"
    yield f"Bias: {lean}{verdict('bias', 'more than chance')}"
    yield f"Score: {score}{verdict('score', 'clearly worse')}"
    if found["coverage"] is not None:
        ranges = "sets" if "class" in found else "intervals"
        held = f"the {percent(LEVEL)} {ranges} hold {percent(found['coverage'])} of the outcomes"
        yield f"Coverage: {held}{verdict('coverage', 'too few')}"
