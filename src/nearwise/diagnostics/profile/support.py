"""Do the data support these settings: has anything like them been seen?

The model's own distance cannot say, since it drops the columns that do not predict. So there are
three tests on the standardised columns. Each number lies within its range. Its residual from a
regression on the other columns lies within the range of such residuals, which keeps correlated
columns together however many others there are. That must hold of their normal scores too, since the
large rows of skewed columns leave residuals that would let the small ones go anywhere. And real
rows are about as near as they are to each other, which finds holes and curved shapes.
"""

from collections.abc import Collection

import numpy as np

from nearwise.data.table import Table
from nearwise.knn.scaled import fit_scaled
from nearwise.search import NeighborIndex
from nearwise.threads import serial_blas

_RANK = 5  # the neighbour whose distance counts, so that a lone row supports nothing
_USUAL_QUANTILE = 0.98  # of the rows' own such distances
_MIN_RADIUS = 0.3  # standard deviations; in one or two columns, smaller holes are only chance
_TAIL = 0.01  # a value is wild if it passes these quantiles by more than they lie apart
_STRAY_SHARE = 0.001  # of the rows, whose residuals do not widen the range
_RIDGE = 1e-4  # makes a regression possible where columns add up to a constant
_MIN_SLACK = 0.01  # standard deviations, by which rounded parts may miss that constant
_IMPUTATIONS = 4  # rounds of filling blanks by regression, without which they hide a correlation


def without_wild_values(table: Table) -> Table:
    """The table with blanks for numbers so far out that they would set every scale."""
    values = table.values.copy()
    for field, column in zip(table.fields, values.T, strict=False):
        if field.is_quantity and len(present := column[~np.isnan(column)]) > 1 / _TAIL:
            low = np.quantile(present, _TAIL, method="higher")
            high = np.quantile(present, 1 - _TAIL, method="lower")
            if low < high:
                column[(column < 2 * low - high) | (column > 2 * high - low)] = np.nan
    return Table(table.fields, values)


class Support:
    """Learned from a sample of rows. Texts, vectors and the `ignored` columns are not judged."""

    def __init__(self, sample: Table, ignored: Collection[str], n_jobs: int | None) -> None:
        judged = [not (field.width or field.name in ignored) for field in sample.fields]
        weights = dict(zip(sample.names, map(float, judged), strict=True))
        self._encoder = fit_scaled(sample, "standard", weights)
        is_number = np.array([field.is_quantity for field in sample.fields]) & judged
        self._numbers = np.flatnonzero(is_number & (self._encoder.coordinates >= 0))
        self._coordinates = self._encoder.coordinates[self._numbers]
        numbers = sample.values[:, self._numbers]
        self._range = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
        points = self._encoder.encode(sample.values)
        for _ in range(_IMPUTATIONS if np.isnan(numbers).any() else 1):
            self._linear = _Regressions(points, self._coordinates)
            self._impute(points, sample.values)
        self._linear.set_bounds(points)
        self._ranks = [_normal_scores(column) for column in points.T[self._coordinates]]
        scores = self._scores(points)
        self._ranked = _Regressions(scores, self._coordinates)
        self._ranked.set_bounds(scores)

        # Replicates count once, so that the step between two settings says what is usual.
        distinct = np.unique(points, axis=0)
        self._index = NeighborIndex(distinct, n_jobs=n_jobs)
        self._rank = max(1, min(_RANK, len(distinct) // _RANK))
        usual = self._index.query(distinct, min(self._rank + 1, len(distinct)))[0][:, -1]
        self._radius = max(_MIN_RADIUS, np.quantile(usual, _USUAL_QUANTILE) * (1 + 1e-9))

    def points(self, values: np.ndarray) -> np.ndarray:
        """(m, width) the settings, standardised."""
        return self._impute(self._encoder.encode(values), values)

    def remoteness(self, values: np.ndarray) -> np.ndarray:
        """(m,) how far the settings are from the data. Up to 1, they are supported."""
        points, numbers, (lows, highs) = self.points(values), values[:, self._numbers], self._range
        distances = self._index.query(points, self._rank)[0][:, -1] / self._radius
        residuals = np.maximum(
            self._linear.excess(points), self._ranked.excess(self._scores(points))
        )
        outside = ((numbers < lows) | (numbers > highs)).any(axis=1)
        return np.maximum(distances, residuals) + outside

    def _scores(self, points: np.ndarray) -> np.ndarray:
        scores = points.copy()
        for coordinate, ranks in zip(self._coordinates, self._ranks, strict=True):
            scores[:, coordinate] = np.interp(points[:, coordinate], *ranks)
        return scores

    def _impute(self, points: np.ndarray, values: np.ndarray) -> np.ndarray:
        blanks = np.isnan(values[:, self._numbers])
        for number in np.flatnonzero(blanks.any(axis=0)).tolist() * _IMPUTATIONS:
            rows = blanks[:, number]
            residuals = self._linear.residuals(points[rows], slice(number, number + 1))
            points[rows, self._coordinates[number]] -= residuals[:, 0]
        return points


class _Regressions:
    """Each of the `coordinates` on all the others, and then on its closest partner alone.

    Without the second, extreme values of other columns could excuse a pair that is pulled apart.
    """

    def __init__(self, points: np.ndarray, coordinates: np.ndarray) -> None:
        self._centre = points.mean(axis=0)
        centred, (rows, width) = points - self._centre, points.shape
        own, each = centred[:, coordinates], np.arange(len(coordinates))
        units = 1.0 * (np.arange(width)[:, None] == coordinates)
        with serial_blas():
            if rows < width:  # Woodbury's identity gives a multiple of it, from the smaller system
                gram = centred @ centred.T + rows * _RIDGE * np.eye(rows)
                precision = units - centred.T @ np.linalg.solve(gram, own)
            else:
                covariance = centred.T @ centred / rows + _RIDGE * np.eye(width)
                precision = np.linalg.solve(covariance, units)
            among = own.T @ own / rows + _RIDGE * np.eye(len(each))
        self._slopes = precision / precision[coordinates, each]
        if len(coordinates) > 2:
            explained = among**2 / np.diag(among)
            np.fill_diagonal(explained, -1)
            partners = explained.argmax(axis=1)
            slopes = among[each, partners] / among[partners, partners]
            self._slopes = np.hstack([self._slopes, units - slopes * units[:, partners]])

    def residuals(self, points: np.ndarray, numbers: slice = slice(None)) -> np.ndarray:
        with serial_blas():
            return (points - self._centre) @ self._slopes[:, numbers]

    def set_bounds(self, points: np.ndarray) -> None:
        # A new row's residual is larger than a fitted one's, by the mean leverage.
        rows, width = points.shape
        residuals = self.residuals(points) * rows / max(1, rows - width)
        low = np.quantile(residuals, _STRAY_SHARE, axis=0, method="lower")
        high = np.quantile(residuals, 1 - _STRAY_SHARE, axis=0, method="higher")
        # Two standard errors of the regression itself.
        slack = 2 * residuals.std(axis=0) * np.sqrt(width / rows) + _MIN_SLACK
        self._middles, self._reaches = (high + low) / 2, (high - low) / 2 + slack

    def excess(self, points: np.ndarray) -> np.ndarray:
        """(m,) the largest residual of each point, as a multiple of its bound."""
        shares = np.abs(self.residuals(points) - self._middles) / self._reaches
        return shares.max(axis=1, initial=0)


def _normal_scores(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values, and the normal quantiles of their ranks. Each tail shares one score."""
    from scipy.special import ndtri

    values, counts = np.unique(column, return_counts=True)
    shares = (np.cumsum(counts) - counts / 2) / len(column)
    return values, ndtri(shares.clip(2 * _STRAY_SHARE, 1 - 2 * _STRAY_SHARE))
