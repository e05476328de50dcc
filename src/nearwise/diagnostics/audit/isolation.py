"""Predictor outliers: rows far from all others, and the column that puts them there.

The score is the mean distance to the nearest rows (Angiulli and Pizzuti, 2002), times the square
root of its ratio to those rows' own, as in the local outlier factor (Breunig et al., 2000).

The model's own space cannot be used. One wild value shrinks a standardised column until nothing in
it looks far, and a learned space clamps such values and drops columns. So the columns are scaled
robustly, and long tails are compressed so that a skewed column's large values are not all outliers.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from nearwise.data import geohash
from nearwise.data.sampling import shuffle_rows
from nearwise.data.table import Table
from nearwise.diagnostics.audit.limits import tail_limit
from nearwise.knn.scaled import fit_scaled
from nearwise.search import NeighborIndex
from nearwise.stats import mad_spread

N_NEIGHBORS = 12  # so that a few outliers together are still far from most of theirs
MAX_REFERENCE_ROWS = 6000  # a larger table is compared with a sample, which keeps the cost linear
_MAX_NEIGHBOR_SHARE = 0.25  # of a small table's rows, so that neighbours are still local
_BLOCK_CELLS = 1 << 20  # bounds the memory of encoding
# Where rows have copies, distances are zero. So this share of the median distance, and this many
# spreads, are added to each before one is divided by another.
_RELATIVE_FLOOR, _ABSOLUTE_FLOOR = 0.1, 0.02
_NORMAL_LIMIT = 5.0  # standard deviations, as even a normal cloud's distances have a long tail
# In few dimensions the edge of any cloud is relatively far, so a flag also needs a distance that
# passes the upper quartile by this many spreads: more than the √2 that a rare level makes alone.
_MIN_GAP = 1.5
_SMALL_TABLE_GAP = 6.0  # or 1 + this / √rows, as a small table's spreads are uncertain
# A tail is measured between these quantiles of one side of the median, where outliers are not yet.
_TAIL_QUANTILES, _NORMAL_TAIL = (0.7, 0.92), 0.71  # and their distance for normal data
_MIN_TAIL_ROWS = 21  # so that the upper quantile does not depend on the largest value
# A column's spread is a winsorised standard deviation. The quartiles or the MAD would rank rows as
# well, but flag 2.2% of the rows of clean 30-row tables, against 1.2%.
_CAP_QUANTILE = 0.96  # of the absolute deviations; never the largest, however small the table
_CLIPPED_AT, _DROPPED_AT = 1.5, 4.0  # in caps; the first is 3 deviations of normal data
_MIN_SPREAD = 0.4  # of the median nonzero deviation, for a column that is mostly one value


class Isolation(NamedTuple):
    """All but the last are (rows,)."""

    scores: np.ndarray  # about 1 for a typical row
    flags: np.ndarray
    columns: np.ndarray  # the field that differs most from the neighbours', or -1
    usual: np.ndarray  # for flagged rows, the neighbours' median of that field
    nearest: np.ndarray  # (flagged rows, neighbours) positions in the table


def isolation_of(table: Table, n_jobs: int | None) -> Isolation:
    """Score and flag every row of the table."""
    count = len(table)
    scores, gaps, columns = np.ones(count), np.zeros(count), np.full(count, -1)
    usual = np.full(count, np.nan)
    if count < 3:
        return Isolation(scores, np.zeros(count, bool), columns, usual, np.empty((0, 0), int))
    # The search breaks ties by position and by rounding, so the rows get an order set by content.
    order = shuffle_rows(table.values)
    encoder, reference = _OutlierEncoder(table.take(order)), order[:MAX_REFERENCE_ROWS]
    points = encoder.encode(table.values[reference])
    index = NeighborIndex(points, n_jobs=n_jobs)
    k = int(np.clip(_MAX_NEIGHBOR_SHARE * len(points), 1, N_NEIGHBORS))
    reference_gaps = index.query(None, k)[0].mean(axis=1)
    floor = _RELATIVE_FLOOR * np.median(reference_gaps) + _ABSOLUTE_FLOOR

    nearest = np.empty((count, k), np.int32)
    step = max(1, _BLOCK_CELLS // points.shape[1])
    for start in range(0, count, step):
        rows = slice(start, start + step)
        queries = encoder.encode(table.values[rows])
        distances, found = index.query(queries, k + 1)
        # An exact match stands for the row itself, so that copies fare alike in a sample or not.
        others = np.arange(k) + (distances[:, :1] == 0)
        nearest[rows] = near = np.take_along_axis(found, others, axis=1)
        gaps[rows] = np.take_along_axis(distances, others, axis=1).mean(axis=1)
        ratios = (gaps[rows] + floor) / (np.median(reference_gaps[near], axis=1) + floor)
        scores[rows] = (gaps[rows] + floor) * np.sqrt(ratios)
        centres = reduce(np.add, (points[column] for column in near.T)) / k
        columns[rows] = encoder.most_different(queries, centres)

    deviations = scores - np.median(scores)
    flags = deviations > tail_limit(deviations, mad_spread(scores), _NORMAL_LIMIT)
    flags &= gaps - np.quantile(gaps, 0.75) > max(_MIN_GAP, 1 + _SMALL_TABLE_GAP / np.sqrt(count))
    flagged = np.flatnonzero(flags)
    theirs = table.values[reference[nearest[flagged]], columns[flagged, None]]
    middles = (np.count_nonzero(~np.isnan(theirs), axis=1) - 1).clip(0) // 2
    usual[flagged] = np.sort(theirs, axis=1)[np.arange(len(flagged)), middles]
    return Isolation(scores / np.median(scores), flags, columns, usual, reference[nearest[flagged]])


class _OutlierEncoder:
    """The textbook encoder with winsorised spreads, and each number's long tails compressed."""

    def __init__(self, table: Table) -> None:
        encoder = fit_scaled(table, "robust", {f.name: 0.0 for f in table.fields if f.width})
        factors = encoder.factors.copy()
        self._tails = []  # each has a coordinate, a side, where it starts and what it shrinks by
        for position in np.flatnonzero(encoder.coordinates >= 0).tolist():
            column = table.values[:, position]
            offsets = column[~np.isnan(column)] - np.nanmedian(column)
            factors[position] = 1 / _winsorised_spread(offsets)
            for sign in (-1, 1):
                side = sign * offsets[sign * offsets > 0] * factors[position]
                if len(side) >= _MIN_TAIL_ROWS:
                    start, end = np.quantile(side, _TAIL_QUANTILES)
                    shrink = _NORMAL_TAIL / max(end - start, _NORMAL_TAIL)
                    self._tails.append((encoder.coordinates[position], sign, start, shrink))
        for position, centre in encoder.places.items():
            sizes = np.linalg.norm(geohash.vectors(table.values[:, position]) - centre, axis=1)
            if len(sizes := sizes[sizes >= 0]) and sizes.any():
                factors[position] = 1 / _winsorised_spread(np.append(sizes, -sizes))
        self._encoder = replace(encoder, factors=factors)

    def encode(self, values: np.ndarray) -> np.ndarray:
        matrix = self._encoder.encode(values)
        for coordinate, sign, start, shrink in self._tails:
            excess = np.maximum(sign * matrix[:, coordinate] - start, 0)
            matrix[:, coordinate] -= sign * (1 - shrink) * excess
        return matrix

    def most_different(self, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        """For paired rows of coordinates, the field with the largest part of their distance."""
        owners = self._encoder.owners
        starts = np.flatnonzero(np.diff(owners, prepend=-1))
        parts = np.add.reduceat((ours - theirs) ** 2, starts, axis=1)
        differs = parts.max(axis=1) > 1e-18  # by more than the rounding in a mean of equal values
        return np.where(differs, owners[starts][parts.argmax(axis=1)], -1)


def _winsorised_spread(offsets: np.ndarray) -> float:
    """The spread of a column that is not constant, from its values less their median."""
    if ((offsets == offsets.min()) | (offsets == offsets.max())).all():
        return float(np.ptp(offsets) / np.sqrt(2))  # two values lie as far apart as two levels
    sizes = np.abs(offsets)
    typical = float(np.quantile(sizes[sizes > 0], 0.5, method="lower"))
    cap = max(float(np.quantile(sizes, _CAP_QUANTILE, method="lower")), typical)
    clipped = np.minimum(sizes[sizes <= _DROPPED_AT * cap] / cap, _CLIPPED_AT)
    return max(cap * float(np.sqrt(np.mean(clipped**2))), _MIN_SPREAD * typical)
