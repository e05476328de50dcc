"""Intervals, quantiles, tail probabilities and sets for new rows, and how often they cover.

Each function checks its arguments, and returns what `fit_outputs` takes, so that ranges come
from the search that makes the prediction. A fit is calibrated when it is first used.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from nearwise.data.dataset import TEST, Response
from nearwise.errors import InputError, listed, notify, option
from nearwise.knn.model import QueryBatch
from nearwise.knn.rule import weighting_for
from nearwise.learn.calibration import DISTANCE, AmountCalibration, Distribution
from nearwise.learn.conformal import amounts, classes
from nearwise.learn.conformal.features import AMOUNT_DETAIL, amount_features, feature_rule
from nearwise.learn.conformal.scores import bound_below, rows_needed
from nearwise.learn.fit import OVERALL, Fit
from nearwise.learn.fitset import BatchOutput, FitSet, Results, fit_outputs
from nearwise.params import invalid, is_number

Maker = Callable[[Fit], BatchOutput]
_Ranges = tuple[np.ndarray, np.ndarray, np.ndarray]  # intervals or sets, outcomes and weights
_MIN_FOR_A_CHANCE = rows_needed(0.05)


def calibrate(fits: FitSet) -> None:
    """Calibrate every fit, so that a saved model need not do it when it is used."""
    for fit in fits.fits:
        fits.calibrator(fit).calibration(fit)


def check_level(level: Any, name: str = "level") -> float:
    if not (is_number(level) and 0 < level < 1):
        raise invalid(name, level, "a share between 0 and 1, such as 0.9")
    return float(level)


def check_limits(lower: Any, upper: Any) -> None:
    if lower is None and upper is None:
        raise InputError(f"Give a limit: {option('lower')}, {option('upper')} or both.")
    for name, limit in (("lower", lower), ("upper", upper)):
        if limit is not None and not is_number(limit):
            raise invalid(name, limit, "a finite number")
    if lower is not None and upper is not None and lower > upper:
        raise InputError(
            f"The lower limit, {lower}, is above the upper limit, {upper}, so nothing could be "
            "within specification. Swap or correct them."
        )


def intervals(fits: FitSet, level: float) -> Maker:
    """Reads "interval", (m, 2)."""
    level = check_level(level)
    return _quantiles(fits, "interval", amounts.tails_of(level), f"a {_percent(level)} interval")


def quantiles(fits: FitSet, shares: Sequence[float]) -> Maker:
    """Reads "quantiles", (m, shares)."""
    if not len(shares):
        raise invalid("q", shares, "one or more shares between 0 and 1")
    shares = [check_level(share, "q") for share in shares]
    outermost = max(shares, key=lambda share: abs(share - 0.5))
    return _quantiles(fits, "quantiles", shares, f"the {_percent(outermost)} quantile")


def out_of_spec(fits: FitSet, lower: float | None, upper: float | None) -> Maker:
    """Reads "out_of_spec", (m,): the chance of an outcome below `lower` or above `upper`."""
    check_limits(lower, upper)

    def make(fit: Fit) -> BatchOutput:
        calibration = _of_amounts(fits, fit)
        if calibration.overall.count < _MIN_FOR_A_CHANCE:
            what = "the chance of missing a limit"
            _too_few(fit, calibration.overall, what, _MIN_FOR_A_CHANCE, "it is only a guess")

        def answer(features: np.ndarray, values: np.ndarray) -> Results:
            return {"out_of_spec": amounts.chance_past(calibration, lower, upper, features, values)}

        return _amount_readout(fit, calibration, answer)

    return make


def sets(fits: FitSet, level: float) -> Maker:
    """Reads "set", (m, classes) booleans."""
    level = check_level(level)

    def make(fit: Fit) -> BatchOutput:
        if not fit.data.response.classes:
            raise InputError(f"{fit.data.response.name!r} is an amount, and sets are of classes.")
        calibration = fits.calibrator(fit).calibration(fit)
        response, prior = fit.data.response, fit.knn.training.prior
        thresholds, needed = fits.calibrator(fit).thresholds(fit, level), rows_needed(1 - level)
        what = f"a {_percent(level)} set"
        if np.isinf(bound_below(calibration.overall, level)):
            _too_few(fit, calibration.overall, what, needed, "it holds every class")
        elif len(thresholds.rare) and fit.group == OVERALL:
            notify(
                "rare_classes",
                f"Sets of {response.name!r} may miss these classes more often than the others: "
                f"{listed(response.classes[code] for code in thresholds.rare)}. For {what} to "
                f"cover a class, it takes {needed:,} held-out rows of it.",
                columns=[response.name],
            )

        def read(batch: QueryBatch, estimates: np.ndarray, _: np.ndarray | None) -> Results:
            distances = classes.nearest_distances(batch)
            scores = classes.class_scores(estimates, distances, calibration.usual_distance, prior)
            certain = classes.certain_members(response, estimates)
            return {"set": classes.sets_at(response, thresholds, scores, certain, batch.values)}

        return BatchOutput(read)

    return make


def _quantiles(fits: FitSet, name: str, shares: Sequence[float], what: str) -> Maker:
    def make(fit: Fit) -> BatchOutput:
        calibration = _of_amounts(fits, fit)
        scores = amounts.quantile_scores(calibration, shares)
        if np.isinf(scores).any():
            needed = rows_needed(max(min(min(shares), 1 - max(shares)), 1e-300))
            _too_few(fit, calibration.overall, what, needed, "it is unbounded")

        def answer(features: np.ndarray, values: np.ndarray) -> Results:
            return {name: amounts.quantiles_at(calibration, shares, scores, features, values)}

        return _amount_readout(fit, calibration, answer)

    return make


def _of_amounts(fits: FitSet, fit: Fit) -> AmountCalibration:
    if fit.data.response.classes:
        raise InputError(
            f"{fit.data.response.name!r} holds classes, but limits and quantiles are for amounts. "
            "Use the classes' probabilities."
        )
    calibration = fits.calibrator(fit).calibration(fit)
    assert isinstance(calibration, AmountCalibration)
    return calibration


def _amount_readout(
    fit: Fit, calibration: AmountCalibration, answer: Callable[[np.ndarray, np.ndarray], Results]
) -> BatchOutput:
    model, rule = fit.knn, feature_rule(fit.knn, fit.knn)

    def read(batch: QueryBatch, estimates: np.ndarray, exposures: np.ndarray | None) -> Results:
        weighting = weighting_for(rule, batch.voters, model.training)
        features = amount_features(model, batch, weighting, estimates, exposures)
        features[:, DISTANCE] /= calibration.usual_distance
        return answer(features, batch.values)

    return BatchOutput(read, detail=AMOUNT_DETAIL)


def _too_few(fit: Fit, scores: Distribution, what: str, needed: int, result: str) -> None:
    uneven = ", allowing for their uneven weights" if np.ptp(fit.data.weights) else ""
    notify(
        "too_few_rows",
        f"There are too few rows for {what} of {fit.data.response.name!r}, so {result}. It takes "
        f"{needed:,} held-out rows, and there are {int(scores.count + 1e-6):,}{uneven}.",
        columns=[fit.data.response.name],
    )


def _percent(share: float) -> str:
    return f"{100 * share:.10g}%"


class Coverage(NamedTuple):
    """Weighted figures for one level."""

    level: float
    covered: float  # the share of rows whose interval or set held the truth
    size: float  # the mean width, or the mean number of classes
    rows: int


def held_out_coverage(fits: FitSet, response: Response, level: float = 0.9) -> Coverage | None:
    """The coverage of the test rows if any are marked; None if rows are too few for the level.

    Without test rows, each fifth of the held-out rows is judged by a calibration on the others,
    because a calibration covers its own rows by construction.
    """
    level, overall = check_level(level), fits.overall_fit(response)
    if len(tests := overall.splits.rows(TEST)):
        data = overall.data.take(tests)
        name, maker = ("set", sets) if response.classes else ("interval", intervals)
        queries = fits.training_queries().take(data.rows)._replace(is_new=np.ones(len(data), bool))
        read = fit_outputs(fits, response, queries, [maker(fits, level)])
        parts = [(read[name], data.outcomes, data.weights)]
    else:
        parts = list(_cross_validated(fits, overall, level))
    if not parts:
        return None
    ranges, actual, weights = map(np.concatenate, zip(*parts, strict=True))
    if response.classes:
        hits, sizes = ranges[np.arange(len(actual)), actual.astype(np.int64)], ranges.sum(axis=1)
    else:
        hits, sizes = (ranges[:, 0] <= actual) & (actual <= ranges[:, 1]), np.ptp(ranges, axis=1)
    covered, size = (float(np.average(each, weights=weights)) for each in (hits, sizes))
    return Coverage(level, covered, size, len(actual)) if np.isfinite(size) else None


def _cross_validated(fits: FitSet, overall: Fit, level: float) -> Iterator[_Ranges]:
    response, tails = overall.data.response, amounts.tails_of(level)
    for calibration, rows in fits.calibrator(overall).cross_validation:
        if isinstance(calibration, AmountCalibration):
            scores = amounts.quantile_scores(calibration, tails)
            if np.isfinite(scores).all():
                found = amounts.quantiles_at(calibration, tails, scores, rows.features, rows.values)
                yield found, rows.actual, rows.weights
        elif np.isfinite(bound_below(calibration.overall, level)):
            thresholds = classes.thresholds_at(calibration, level)
            found = classes.sets_at(response, thresholds, rows.features, rows.certain, rows.values)
            yield found, rows.actual, rows.weights
