"""Intervals, quantiles and tail probabilities, by normalised conformal prediction.

A row's nonconformity score is its error over a width that its neighbours suggest (Papadopoulos,
Vovk and Gammerman, 2011). The errors' shape changes with the estimate too, as when small ones are
mostly for zeros, so scores are ranked within bands of the estimate (Mondrian categories).
"""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from nearwise.compiling import kernel
from nearwise.data.dataset import Dataset
from nearwise.knn.voters import first_at_least
from nearwise.learn.calibration import ESTIMATE, EXPOSURE, MAX_BANDS, AmountCalibration
from nearwise.learn.conformal.features import CalibrationRows
from nearwise.learn.conformal.scores import distribution, quantile, share_past
from nearwise.learn.conformal.widths import learn_widths, widths_at
from nearwise.stats import RELATIVE_TIE, effective_count

_ROWS_PER_BAND = 500  # which fix a 5% tail to within a point
_HEAP_SHARE, _HEAP_ROWS = 0.01, 5  # so many rows on an extreme value make it a floor or ceiling
_ROWS_PER_STEP = 10  # on average, for a response to count as taking only the values seen
_SHORT_OF_STEP = 0.05  # of the gap between two such values: a bound so near to one reaches it
_TAIL = 0.25  # quantiles this near to either end bound an interval
_BLANK_ERRORS = 1.5  # standard errors; a low bar, since missing a real effect costs coverage
_MEAN_ERROR = np.sqrt(2 / np.pi)  # of a normal deviation, since a width is a mean absolute error
_MAX_OPTIMISM = 2.0  # a larger ratio of errors comes from a heap of outcomes, not from learning


def calibrate(
    rows: CalibrationRows, usual_distance: float, data: Dataset, outcomes: np.ndarray
) -> AmountCalibration:
    """Calibrate a fit of `data`, whose training `outcomes` show what values are possible."""
    floor, ceiling, steps = _possible_outcomes(outcomes, data.exposures is not None)
    widths, (below, above) = learn_widths(rows, data.table.fields)
    errors = rows.actual - np.clip(rows.features[:, ESTIMATE], floor, ceiling)
    scores, weights = errors / np.where(errors > 0, above, below), rows.weights
    factors = _blank_factors(scores, rows)
    factors = factors[: len(data.table.fields)]  # a block is never blank
    scores /= _blank_widening(factors, rows.values)
    censored = np.select([rows.actual == floor, rows.actual == ceiling], [-1, 1])
    overall = distribution(scores, weights, censored)

    edges = _band_edges(rows.jittered[:, ESTIMATE], weights)
    places = np.searchsorted(edges, rows.jittered[:, ESTIMATE])
    members = [places == band for band in range(len(edges) + 1)]
    bands = tuple(distribution(scores[m], weights[m], censored[m]) for m in members)
    whole = not (outcomes % 1).any()
    return AmountCalibration(
        usual_distance, widths, overall, edges, bands, floor, ceiling, steps, whole, factors
    )


def _blank_factors(scores: np.ndarray, rows: CalibrationRows) -> tuple[float, ...]:
    """By predictor, how much larger the errors are where it is blank, if beyond chance."""
    factors, sizes = np.ones(rows.values.shape[1]), np.abs(scores)
    for column, blank in rows.often_blank().items():
        usual, error = sizes[~blank].mean(), sizes[blank].std() / np.sqrt(blank.sum())
        if usual > 0 and sizes[blank].mean() - usual > _BLANK_ERRORS * error:
            factors[column] = (sizes[blank].mean() + error) / usual  # to err on the wide side
    return tuple(factors.tolist()) if (factors > 1).any() else ()


def _blank_widening(factors: tuple[float, ...], values: np.ndarray) -> np.ndarray | float:
    """(m,) the largest factor among each row's blank predictors, which are often blank together."""
    return (
        np.where(np.isnan(values[:, : len(factors)]), factors, 1.0).max(axis=1) if factors else 1.0
    )


def _band_edges(estimates: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Edges that give each band about as many rows, and never few, however the estimates tie."""
    count = int(min(effective_count(weights) / _ROWS_PER_BAND + RELATIVE_TIE, MAX_BANDS))
    distinct, sizes = np.unique(estimates, return_counts=True)
    totals, edges, done = np.cumsum(sizes), [], 0
    for band in range(count, 1, -1):
        last = np.searchsorted(totals, done + (len(estimates) - done) / band)
        done = totals[last]
        if len(estimates) - done < len(estimates) / count / 2:
            break
        edges.append(distinct[last] / 2 + distinct[last + 1] / 2)
    return np.array(edges)


def _possible_outcomes(
    outcomes: np.ndarray, exposed: bool
) -> tuple[float | None, float | None, np.ndarray]:
    """The response's floor and ceiling where it has them, and its values if they are few."""
    values, counts = np.unique(outcomes, return_counts=True)
    heaped = counts >= max(_HEAP_ROWS, _HEAP_SHARE * len(outcomes))
    heaped &= not exposed  # another exposure would move the heap
    floor = float(values[0]) if heaped[0] else 0.0 if values[0] >= 0 else None
    is_never_positive = values[0] < 0 and values[-1] <= 0
    ceiling = float(values[-1]) if heaped[-1] else 0.0 if is_never_positive else None
    return floor, ceiling, values if len(values) * _ROWS_PER_STEP <= len(outcomes) else values[:0]


def optimism(calibration: AmountCalibration, training: CalibrationRows) -> float:
    """How much larger the square of the typical error is out of fold than on these rows."""
    out_of_fold = np.abs(calibration.overall.scores)
    errors = training.errors
    if not (len(out_of_fold) and errors.any()):
        return 0.0
    below, above = widths_at(calibration.widths, training.features, training.values)
    scores = np.abs(errors) / np.where(errors > 0, above, below)
    ratio = np.median(out_of_fold) / np.median(scores[scores > 0])
    return float((np.clip(ratio, 1, _MAX_OPTIMISM) ** 2 - 1) * np.abs(errors).mean() ** 2)


def widened(
    calibration: AmountCalibration, training: CalibrationRows, optimism: float
) -> AmountCalibration:
    """A calibration on rows that took part in learning, with the error that this hid added back."""
    sizes = np.abs(training.errors)
    effects = calibration.widths.effects.copy()
    if sizes.any():
        effects[0] += np.log1p(optimism / sizes.mean() ** 2) / 2  # the constant
    return replace(calibration, widths=replace(calibration.widths, effects=effects))


def tails_of(level: float) -> tuple[float, float]:
    """The quantiles that bound an interval, which misses as often below as above."""
    return (1 - level) / 2, (1 + level) / 2


def quantile_scores(calibration: AmountCalibration, shares: Sequence[float]) -> np.ndarray:
    """(bands, shares) the score at each quantile."""
    scores = np.empty((len(calibration.bands), len(shares)))
    for column, share in enumerate(shares):
        outermost = max if share >= 0.5 else min
        for row, band in enumerate(calibration.bands):
            score = quantile(band, share)
            if np.isinf(score):  # all rows together may be enough where one band's are not
                ends = *band.scores[:1], *band.scores[-1:]
                score = outermost([quantile(calibration.overall, share), *ends])
            scores[row, column] = score
    return scores


def quantiles_at(
    calibration: AmountCalibration,
    shares: Sequence[float],
    scores: np.ndarray,
    features: np.ndarray,
    values: np.ndarray,
) -> np.ndarray:
    """(m, shares) quantiles, given their `quantile_scores`."""
    centres, widths, bands = _locate(calibration, features, values)
    quantiles = np.empty((len(centres), scores.shape[1]))
    _fill_quantiles(
        centres, widths, bands, scores, calibration.steps, *_range(calibration), quantiles
    )
    return _whole(quantiles, centres[:, None], shares) if calibration.whole else quantiles


def _whole(quantiles: np.ndarray, centres: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    """The quantiles rounded toward the (m, 1) estimates, which shuts out no whole outcome.

    An interval that held its estimate still does.
    """
    nearest = np.rint(centres)
    whole = nearest + np.trunc(quantiles - nearest)
    whole += np.greater_equal(shares, 1 - _TAIL) & (quantiles >= centres) & (whole < centres - 1e-9)
    whole -= np.less_equal(shares, _TAIL) & (quantiles <= centres) & (whole > centres + 1e-9)
    return whole


@kernel
def _fill_quantiles(
    centres: np.ndarray,
    widths: np.ndarray,
    bands: np.ndarray,
    scores: np.ndarray,
    steps: np.ndarray,
    floor: float,
    ceiling: float,
    quantiles: np.ndarray,
) -> None:
    """Fill the (m, shares) quantiles: each row's centre, plus its band's score times a width.

    One that just falls short of a step reaches it: a grade of 5.01 or more would shut out every 5.
    """
    for share in range(scores.shape[1]):
        for row in range(len(centres)):
            score = scores[bands[row], share]
            width = widths[1, row] if score > 0 else widths[0, row]
            # With no exposure there is no width, and the outcome is 0 however few rows there were.
            amount = centres[row] + (score * width if width > 0 else 0.0)
            above = first_at_least(steps, np.int64(0), len(steps), amount)
            if 0 < above < len(steps):
                low, high = steps[above - 1], steps[above]
                if score < 0 and amount - low < _SHORT_OF_STEP * (high - low):
                    amount = low
                elif score > 0 and high - amount < _SHORT_OF_STEP * (high - low):
                    amount = high
            quantiles[row, share] = min(max(amount, floor), ceiling)


def _range(calibration: AmountCalibration) -> tuple[float, float]:
    floor, ceiling = calibration.floor, calibration.ceiling
    return -np.inf if floor is None else floor, np.inf if ceiling is None else ceiling


def chance_past(
    calibration: AmountCalibration,
    lower: float | None,
    upper: float | None,
    features: np.ndarray,
    values: np.ndarray,
) -> np.ndarray:
    """(m,) the chance of an outcome below `lower` or above `upper`. One on a limit is within it."""
    centres, widths, bands = _locate(calibration, features, values)
    floor, ceiling = _range(calibration)
    chances = np.zeros(len(centres))
    for limit, above in ((lower, False), (upper, True)):
        if limit is None or (limit >= ceiling if above else limit <= floor):
            continue
        if limit < floor or limit > ceiling:
            return np.ones(len(centres))
        gaps = _between_steps(calibration.steps, limit, above) - centres
        width = np.where(gaps > 0, widths[1], widths[0])
        certain = width == 0  # a row with no exposure
        scores = gaps / np.where(certain, 1.0, width)
        chances += certain & (limit < 0 if above else limit > 0)
        for position, band in enumerate(calibration.bands):
            rows = np.flatnonzero((bands == position) & ~certain)
            chances[rows] += share_past(band, scores[rows], above)
    return np.minimum(chances, 1.0)


def _locate(
    calibration: AmountCalibration, features: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's estimate, its (2, m) widths and its band."""
    estimates = np.ascontiguousarray(features[:, ESTIMATE])
    bands = np.zeros(len(estimates), np.uint8)
    for edge in calibration.edges:  # for so few edges, several times faster than a binary search
        bands += estimates > edge
    centres = np.clip(estimates, *_range(calibration))
    widths = widths_at(calibration.widths, features, values)
    widths *= _blank_widening(calibration.blank_factors, values)
    if drift := calibration.drift:
        sizes = centres if drift.is_log else features[:, EXPOSURE]
        widths = np.hypot(widths, _MEAN_ERROR * np.abs(sizes) * drift.deviations(values))
    return centres, widths, bands


def _between_steps(steps: np.ndarray, limit: float, above: bool) -> float:
    """The limit, moved to halfway between the last value within it and the first one past it.

    Widths smear a response of whole numbers, so "below 5" is best asked as "below 4.5".
    """
    place = np.searchsorted(steps, limit, "right" if above else "left")
    return float(steps[place - 1 : place + 1].mean()) if 0 < place < len(steps) else limit
