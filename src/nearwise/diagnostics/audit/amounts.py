"""Scores and flags for amounts: is a response extreme for its neighbourhood?

The score is a standardised residual. After a Box-Cox transformation, a row's expected value is the
out-of-fold trend plus a robust mean of its neighbours' residuals from that trend. The unit is the
scatter around the row. Where many responses are zero, as with claims, an amount is compared with
other amounts only.
"""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from nearwise.compiling import kernel
from nearwise.data.dataset import Dataset
from nearwise.diagnostics.audit.limits import tail_limit
from nearwise.diagnostics.audit.neighbors import RankedNeighbors, calibration_rows, ranked_neighbors
from nearwise.diagnostics.audit.trend import MIN_TREND_ROWS, OutOfFoldTrend
from nearwise.knn.model import KNN
from nearwise.stats import mad_spread

# The local mean and scatter.
_BIWEIGHT = 4.685  # Tukey's constant: 95% as efficient as the mean on normal data
# The deviation that scales the biweight is taken at this quantile, and not at the median, which is
# zero among grades. Then follows its value for normal data.
_SCALE_QUANTILE, _NORMAL_AT_SCALE = 0.6, 0.84
_CLIP = 3.0  # deviations: a larger residual counts as this, so that an outlier decides nothing
_MIN_SCATTER_ROWS = 8  # with fewer neighbours, the table's overall scatter is used

# The transformation and the expected value, which are chosen from these.
_POWERS = (1.0, 2 / 3, 1 / 3, 0.0)  # for normal, Poisson, gamma and lognormal noise
_OFFSET_QUANTILE, _OFFSET_SHARE = 0.05, 0.25  # an offset too small to bend the log of most amounts
_TREND_SHARES = (0.0, 0.5, 1.0)
_PRIOR_ROWS = (0.0, 4.0, 40.0)  # shrink the neighbours' mean by nothing, a fifth or most of it
_BULK_QUANTILE, _NORMAL_AT_BULK = 0.8, 1.28  # residuals up to here are compared as they are

# The unit of the score.
_LOCAL_SHARE = 0.8  # of the scatter; the rest is the table's, for neighbours that all agree
# The residuals' size is a power of that scatter, fitted by a ridge regression of their logarithms.
_LOG_OFFSET = 0.2  # deviations, added so that a residual near zero has no huge logarithm
_ATTENUATION = 1.2  # undoes the flattening of the slope by that offset
_PRIOR_SLOPE, _RIDGE = 0.6, 5.0  # decide the slope only where the scatter hardly varies
_STEP_SPREAD = 0.6  # of one step of a count or grade, which so scores under 2
_MIN_RECURRING = 0.8  # with this share of repeated values, the amounts are counts or grades
_TREND_ERROR = 0.25  # of the trend's step from a row's neighbours, which a wild predictor inflates
_MAX_RAISE, _RAISE_POWER = 8.0, 1 / 3  # large values of a skewed response score up to twice as high
_MIN_SPREAD = 1e-3  # of the amounts' own, so that an exact fit is not measured by its rounding

# The flags.
_NORMAL_LIMIT, _MIN_LIMIT = 3.0, 2.0  # standard deviations: 0.3% of normal residuals pass 3
_MIN_SCORE_SPREAD = 0.5  # where most residuals are zero, as among grades
_MIN_ZERO_SHARE = 0.04  # from this share up, zero is an answer of its own and not a slip
_SECOND_MODE_SHARE, _SECOND_MODE_ROWS = 0.06, 20  # more past one limit are a pattern, not slips
_USUAL_RANGE, _RANGE_MARGIN = (0.002, 0.998), 0.05  # about three deviations of the whole column


def is_zero_inflated(outcomes: np.ndarray) -> bool:
    zeros = outcomes == 0
    return bool(zeros.sum() > 1 and _MIN_ZERO_SHARE <= zeros.mean() < 1)


class AmountScorer:
    """Calibrated on a sample of a model's rows. It then scores any row of the fit."""

    def __init__(self, model: KNN) -> None:
        data = self._data = model.data
        zeros = data.outcomes == 0
        self._zero_inflated = is_zero_inflated(data.outcomes)
        self._amounts = np.where(zeros & self._zero_inflated, np.nan, data.outcomes)
        usable = np.flatnonzero(~np.isnan(self._amounts))
        rows = usable[calibration_rows(data.take(usable))]
        sample = data.take(rows)
        neighbors = ranked_neighbors(model, sample)

        self._step = _step_between(sample.outcomes)
        self._power = fit_power(sample.outcomes, self._amounts[neighbors.rows], neighbors.weights)
        values = self._power.forward(self._amounts)
        self._median = float(np.median(values[rows]))
        self._trend = OutOfFoldTrend(replace(sample, outcomes=values[rows] - self._median))
        self._trends = self._trend.predict(data, np.arange(len(data)))
        self._fit_expectation(values - self._median, rows, neighbors)
        self._fit_limits(values[rows], self._trends[rows], neighbors)

    def score(
        self, data: Dataset, neighbors: RankedNeighbors
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Scores, flags and typical amounts for the rows ``neighbors.queries`` of `data`."""
        rows, amounts = neighbors.queries, data.outcomes[neighbors.queries]
        trends = self._trends[rows] if data is self._data else self._trend.predict(data, rows)
        expected, scatters = self._expect(trends, neighbors)
        residuals = self._power.forward(amounts) - expected
        residuals /= self._spreads(expected, scatters, trends, neighbors)
        flags = (residuals > self._high) | (residuals < -self._low)
        flags &= (amounts < self._unflagged[0]) | (amounts > self._unflagged[1])
        typical = self._power.inverse(expected)
        # On a log scale, a third is as far off as a triple, but the triple moves a mean further.
        compression = self._power.slope(typical) / self._power.slope(amounts)
        scores = np.abs(residuals) * np.clip(compression, 1, _MAX_RAISE) ** _RAISE_POWER
        present = neighbors.weights > 0
        if self._zero_inflated:
            # A zero scores the normal deviate that is as improbable, and 0 if zeros are the rule.
            zeros = (present & np.isnan(self._amounts[neighbors.rows])).sum(axis=1)
            surprise = np.log((present.sum(axis=1) + 1) / (2 * zeros + 1))
            of_zero = np.sqrt(2 * surprise.clip(0))
            # Where others have no claim, a count of one is no stranger than theirs.
            is_single = (zeros > 0) & (amounts > 0) & (amounts <= np.minimum(self._step, typical))
            scores = np.where(is_single, np.minimum(scores, of_zero), scores)
            scores = np.where(amounts == 0, of_zero, scores)
            flags &= (amounts != 0) & ~is_single
        compared = present[:, 0]
        return scores * compared, (flags & compared) | data.is_outlier[rows], typical

    def _fit_expectation(
        self, values: np.ndarray, rows: np.ndarray, neighbors: RankedNeighbors
    ) -> None:
        """Choose the trend's share and the shrinkage that have the least clipped absolute error."""
        errors = {}
        for share in _TREND_SHARES if len(rows) >= MIN_TREND_ROWS else (0.0,):
            detrended = values - share * self._trends
            local = local_summary(detrended[neighbors.rows], neighbors.weights)
            for prior in _PRIOR_ROWS:
                errors[share, prior] = np.abs(detrended[rows] - local.shrunk(prior))
        cap = _CLIP * min(map(_bulk_spread, errors.values()))
        best = min(errors, key=lambda choice: np.minimum(errors[choice], cap).mean())
        self._share, self._prior = best
        self._detrended = values - self._share * self._trends

    def _fit_limits(
        self, values: np.ndarray, trends: np.ndarray, neighbors: RankedNeighbors
    ) -> None:
        """Measure the residuals' usual size, and where each of their tails ends."""
        expected, scatters = self._expect(trends, neighbors)
        residuals = values - expected
        size = np.median(np.abs(values - self._median)) or _MIN_SPREAD * (abs(self._median) or 1)
        least = _MIN_SPREAD * size
        self._spread = max(mad_spread(residuals), least)
        known = scatters[~np.isnan(scatters)]
        self._scatter = max(np.median(known) if len(known) else 0.0, least)
        x = np.log(self._relative(scatters))
        x -= x.mean()
        y = np.log(np.abs(residuals) / self._spread + _LOG_OFFSET)
        slope = (x @ y + _RIDGE * _PRIOR_SLOPE) / (x @ x + _RIDGE)
        self._scatter_power = np.clip(_ATTENUATION * slope, 0, 1)

        residuals /= self._spreads(expected, scatters, trends, neighbors)
        spread = max(mad_spread(residuals), _MIN_SCORE_SPREAD)
        limits = np.array([tail_limit(sign * residuals, spread, _NORMAL_LIMIT) for sign in (1, -1)])
        # One long tail may be slips. Two are the noise's own, and run further than they show.
        limits *= np.sqrt(max(limits.min() / (_NORMAL_LIMIT * spread), 1))
        self._high, self._low = np.maximum(limits, _MIN_LIMIT)

        # A second mode means that a predictor is missing. Only amounts that are rare in the whole
        # column are then flagged.
        self._unflagged = np.array([np.inf, -np.inf])
        above, below = residuals > self._high, residuals < -self._low
        if max(above.sum(), below.sum()) > max(_SECOND_MODE_SHARE * len(values), _SECOND_MODE_ROWS):
            low, high = np.quantile(values[~above & ~below], _USUAL_RANGE)
            margin = _RANGE_MARGIN * (high - low)
            self._unflagged = self._power.inverse(np.array([low - margin, high + margin]))

    def _expect(
        self, trends: np.ndarray, neighbors: RankedNeighbors
    ) -> tuple[np.ndarray, np.ndarray]:
        """The expected transformed values, and the scatter of the neighbours."""
        local = local_summary(self._detrended[neighbors.rows], neighbors.weights)
        return self._median + self._share * trends + local.shrunk(self._prior), local.scatters

    def _relative(self, scatters: np.ndarray) -> np.ndarray:
        return 1 - _LOCAL_SHARE + _LOCAL_SHARE * np.nan_to_num(scatters / self._scatter, nan=1.0)

    def _spreads(
        self,
        expected: np.ndarray,
        scatters: np.ndarray,
        trends: np.ndarray,
        neighbors: RankedNeighbors,
    ) -> np.ndarray:
        """The standard deviation of each residual: of the noise, of rounding and of the trend."""
        noise = self._spread * self._relative(scatters) ** self._scatter_power
        rounding = _STEP_SPREAD * self._step * self._power.slope(self._power.inverse(expected))
        totals = neighbors.weights.sum(axis=1)
        nearby = (neighbors.weights * self._trends[neighbors.rows]).sum(axis=1)
        extrapolation = self._share * (trends - nearby / np.where(totals, totals, 1))
        return np.hypot(noise, np.hypot(rounding, _TREND_ERROR * extrapolation))


class PowerTransform(NamedTuple):
    """The Box-Cox transformation, for either sign (John and Draper, 1980). Power 0 is the log."""

    power: float
    offset: float  # below this size, every power is nearly a straight line

    def forward(self, amounts: np.ndarray) -> np.ndarray:
        if self.power == 1:
            return amounts / self.offset
        logs = np.log1p(np.abs(amounts) / self.offset)
        return np.sign(amounts) * (np.expm1(self.power * logs) / self.power if self.power else logs)

    def inverse(self, values: np.ndarray) -> np.ndarray:
        sizes = np.abs(values)
        logs = np.log1p(self.power * sizes) / self.power if self.power else sizes
        largest = np.log(np.finfo(float).max) / 2  # whose square is still finite
        return np.sign(values) * self.offset * np.expm1(np.minimum(logs, largest))

    def slope(self, amounts: np.ndarray) -> np.ndarray:
        return (1 + np.abs(amounts) / self.offset) ** (self.power - 1) / self.offset


def fit_power(amounts: np.ndarray, nearby: np.ndarray, weights: np.ndarray) -> PowerTransform:
    """The power under which the residuals from the (n, neighbours) `nearby` amounts are likeliest.

    This is the profile likelihood of Box and Cox (1964), without the rows that are outliers under
    every power.
    """
    sizes = np.abs(amounts[amounts != 0])
    offset = _OFFSET_SHARE * float(np.quantile(sizes, _OFFSET_QUANTILE)) if len(sizes) else 1.0
    candidates = [PowerTransform(power, offset) for power in _POWERS]
    errors = np.abs(
        [c.forward(amounts) - local_summary(c.forward(nearby), weights).means for c in candidates]
    )
    limits = _CLIP * np.array([[_bulk_spread(row)] for row in errors])
    if len(amounts) < MIN_TREND_ROWS or not limits.all():
        return candidates[0]
    inliers = (errors < limits).any(axis=0)
    # A row that another power explains counts against this one, but only so far.
    variances = np.mean(np.minimum(errors, 2 * limits)[:, inliers] ** 2, axis=1)
    log_jacobians = [np.log(c.slope(amounts[inliers])).mean() for c in candidates]
    return candidates[int(np.argmin(np.log(variances) / 2 - log_jacobians))]


class LocalSummary(NamedTuple):
    """Robust summaries of the neighbours of m rows. With no neighbour they are 0, 0 and NaN."""

    means: np.ndarray
    counts: np.ndarray  # effective numbers of neighbours
    scatters: np.ndarray  # mean clipped absolute deviations

    def shrunk(self, prior_rows: float) -> np.ndarray:
        """The means, shrunk toward zero by Bühlmann's credibility."""
        return self.means * self.counts / (self.counts + prior_rows) if prior_rows else self.means


def local_summary(values: np.ndarray, weights: np.ndarray) -> LocalSummary:
    """Summarise each row of (m, neighbours) values, leaving out NaN and weights of zero."""
    return LocalSummary(*_biweight(values, weights, np.argsort(values, axis=1)))


@kernel
def _biweight(
    values: np.ndarray, weights: np.ndarray, order: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One step of Tukey's biweight from the weighted median. `order` sorts each row of values."""
    means, counts = np.zeros(len(values)), np.zeros(len(values))
    scatters = np.full(len(values), np.nan)
    ascending, their_weights = np.empty(values.shape[1]), np.empty(values.shape[1])
    for query in range(len(values)):
        count, total, squares = 0, 0.0, 0.0
        for place in order[query]:
            value, weight = values[query, place], weights[query, place]
            if weight > 0 and not np.isnan(value):
                ascending[count], their_weights[count] = value, weight
                count, total, squares = count + 1, total + weight, squares + weight**2
        if not count:
            continue
        middle, below = 0, their_weights[0]
        while below < total / 2:
            middle += 1
            below += their_weights[middle]
        median = ascending[middle]

        # Walking outward from the median meets the absolute deviations in ascending order.
        low, high, deviation = middle, middle, 0.0
        for _ in range(int(_SCALE_QUANTILE * (count - 0.5))):
            down = median - ascending[low - 1] if low > 0 else np.inf
            up = ascending[high + 1] - median if high + 1 < count else np.inf
            deviation = min(down, up) / _NORMAL_AT_SCALE
            low, high = (low - 1, high) if down < up else (low, high + 1)
        moment = inlier_weight = scatter = 0.0
        for place in range(count):
            gap = ascending[place] - median
            if abs(gap) < _BIWEIGHT * deviation:
                weight = their_weights[place] * (1 - (gap / (_BIWEIGHT * deviation)) ** 2) ** 2
                moment += weight * gap
                inlier_weight += weight
            scatter += min(abs(gap), _CLIP * deviation)
        means[query] = median + (moment / inlier_weight if inlier_weight > 0 else 0.0)
        counts[query] = total**2 / squares
        if count >= _MIN_SCATTER_ROWS:
            scatters[query] = scatter / count
    return means, counts, scatters


def _bulk_spread(errors: np.ndarray) -> float:
    """A standard deviation from absolute errors. Unlike their median, it sees a skewed tail."""
    return float(np.quantile(errors, _BULK_QUANTILE, method="lower")) / _NORMAL_AT_BULK


def _step_between(amounts: np.ndarray) -> float:
    """The smallest gap between amounts that recur, as counts and grades do; otherwise 0."""
    distinct, counts = np.unique(amounts, return_counts=True)
    gaps = np.diff(distinct[counts > 1])
    if len(gaps) and counts[counts > 1].sum() > _MIN_RECURRING * len(amounts):
        return float(gaps.min())
    # Counts that are nearly all the same, such as 1, 1, 1, 2, have no second value that recurs.
    return 1.0 if len(distinct) in (2, 3) and distinct[1] - distinct[0] == 1 else 0.0
