"""The textbook encoder: scaled numbers, and an indicator for each level."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from nearwise.compiling import kernel
from nearwise.data import geohash
from nearwise.data.table import Table
from nearwise.knn.projections import Projection, scaled_projection
from nearwise.records import require, require_array
from nearwise.search.sphere import EARTH_RADIUS
from nearwise.stats import robust_spread

MAX_LEVELS = 100  # of one category; each is a coordinate, and slows every search
_ROUNDING = 2.0**-52  # of the subtraction and the product that scale a value
_FARTHEST = 1e150  # keeps a wild query's squared distance finite
_PLACE_SIZE = 4.0  # times `_ROUNDING`, more than sines and cosines can move a point on the sphere
_MIN_DOMINANCE = 10  # a column this many times another's size has 99% of their squared distance


class ScaledEncoder(Struct, frozen=True, tag="scaled"):
    """How each of a table's p fields becomes coordinates.

    A field may have one coordinate for its scaled value, and indicators for its levels. Field j's
    indicators are ``indicators[first_level[j]:first_level[j + 1]]``: the coordinate of each level,
    then that of "missing", with -1 for those that training never saw. A place has the three
    coordinates of a point on the unit sphere, which share one factor.
    """

    owners: np.ndarray  # (width,) the field that each coordinate comes from
    coordinates: np.ndarray  # (p,) where each field's scaled value goes, or -1
    origins: np.ndarray  # (p,)
    factors: np.ndarray  # (p,) the field's weight over its spread
    centres: np.ndarray  # (p,)
    precisions: np.ndarray  # (p,)
    weights: np.ndarray  # (p,) the height of the field's indicators
    first_level: np.ndarray  # (p + 1,)
    indicators: np.ndarray
    ranks: dict[int, np.ndarray]  # by field: the values and ranks to interpolate between
    places: dict[int, np.ndarray] = {}  # by field: the (3,) centre, where a missing place sits
    projections: tuple[Projection, ...] = ()  # of texts and vectors, whose coordinates come last

    def encode(self, values: np.ndarray) -> np.ndarray:
        """(rows, p) values as (rows, width) coordinates."""
        if self.ranks:
            values = values.copy()
            for position, (distinct, ranks) in self.ranks.items():
                values[:, position] = np.interp(values[:, position], distinct, ranks)
        matrix = np.zeros((len(values), len(self.owners)))
        _encode(
            values,
            self.coordinates,
            self.origins,
            self.factors,
            self.centres,
            self.weights,
            self.first_level,
            self.indicators,
            matrix,
        )
        for position, centre in self.places.items():
            offsets = np.nan_to_num(geohash.vectors(values[:, position]) - centre)
            matrix[:, self.owners == position] = offsets * self.factors[position]
        if self.projections:
            found = np.hstack([each.scaled(values) for each in self.projections])
            matrix[:, -found.shape[1] :] = found
        return matrix

    def rounding(self, matrix: np.ndarray, p: float) -> tuple[float, np.ndarray]:
        """How far rounding the inputs can move a distance from each encoded row, in the p-norm.

        Returns a share of the distance, and an amount per row to add to that. A neighbour's own
        values are no farther from the query's than the distance, hence the first part.
        """
        scaled = self.coordinates[self.owners] == np.arange(len(self.owners))
        for position in self.places:
            scaled |= self.owners == position
        precisions = self.precisions[self.owners] * scaled
        offsets = self.origins[self.owners] * self.factors[self.owners]
        fixed = np.broadcast_to(matrix, matrix.shape)  # always read-only, so compiled once
        amounts = _rounding(fixed, precisions, offsets, p < 2)
        return 2 * float(precisions.max()), amounts

    def variances(self, values: np.ndarray) -> np.ndarray:
        """(p,) the total variance of each field's coordinates among these rows."""
        return np.bincount(self.owners, self.encode(values).var(axis=0), len(self.weights))

    def reads(self, field: int) -> bool:
        """Whether a field's block is used."""
        return any(each.field == field for each in self.projections)

    def check_fields(self, table: Table) -> None:
        count, width = len(table.fields), len(self.owners)
        require_array(self.owners, "i8", width, within=(0, count - 1))
        require_array(self.coordinates, "i8", count, within=(-1, width - 1))
        for array in (self.origins, self.factors, self.centres, self.weights):
            require_array(array, "f8", count)
        require_array(self.precisions, "f8", count, within=(0, 0.001))
        require_array(self.indicators, "i8", None, within=(-1, width - 1))
        require_array(self.first_level, "i8", count + 1, within=(0, len(self.indicators)))
        for projection in self.projections:
            projection.check_fields(table)
            require(not projection.scores.size, "a textbook distance has no scores")
        projected = sum(len(each.centre) for each in self.projections)
        require(
            width > 0 and 0 <= width - projected <= count * 2 * MAX_LEVELS,
            "the space has the wrong width",
        )
        for position, ranks in self.ranks.items():
            require_array(ranks, "f8", 2, None)
            require(0 <= position < count and ranks.size, "ranks belong to no column")
        for position, centre in self.places.items():
            require_array(centre, "f8", 3)
            require((self.owners == position).sum() == 3, "a place lacks its coordinates")


def fit_scaled(
    table: Table,
    scale: str,
    feature_weights: Mapping[str, float],
    level_counts: Mapping[int, np.ndarray] | None = None,
    keep_constants: bool = False,
) -> ScaledEncoder:
    """Fit on training rows. Constant columns and those of weight zero get no coordinate.

    If the table is a sample, `level_counts` has the whole's for each category, with "missing" last.
    `keep_constants` gives constant numbers a coordinate after all, unscaled.
    """
    count = len(table.fields)
    weights = np.array([feature_weights.get(name, 1.0) for name in table.names], dtype=np.float64)
    # A level's code is exact, whatever type held the level.
    precisions = np.array(
        [min(f.precision, _ROUNDING) if f.has_levels else f.precision for f in table.fields]
    )
    scalings = np.tile(Scaling(0.0, 1.0, 0.0), (count, 1))
    coordinates = np.full(count, -1)
    owners: list[int] = []
    indicators = [np.empty(0, np.int64)] * count
    ranks, centres_of_places = {}, {}
    for position in np.flatnonzero(weights).tolist():
        field, column = table.fields[position], table.values[:, position].copy()
        missing = np.isnan(column)
        present = column[~missing] if missing.any() else column
        varies = len(present) and present.min() < present.max()
        if field.kind == "place":
            if varies:
                owners += [position] * 3
                centres_of_places[position], spread = _scale_place(geohash.vectors(present), scale)
                scalings[position], precisions[position] = (_PLACE_SIZE, spread, 0.0), _ROUNDING
        elif field.kind != "category" and varies:
            coordinates[position] = len(owners)
            owners.append(position)
            if field.indicator:
                scalings[position] = fit_scaling(present, "none")
            elif scale == "rank" and not field.has_levels:
                ranks[position], precisions[position] = _fit_ranks(present), 0.0
            else:
                scalings[position] = fit_scaling(present, scale)
        elif keep_constants and len(present) and not (field.has_levels or field.width):
            coordinates[position] = len(owners)
            owners.append(position)
            scalings[position] = Scaling(0.0, 1.0, present[0])
        if field.has_levels:
            counts = np.zeros(len(field.levels) + 1, np.int64)
            counts[-1] = missing.sum()
            if field.kind == "category":
                counts[:-1] = np.bincount(present.astype(np.int64), minlength=len(field.levels))
            if counts.max() < len(column):  # not constant
                places = _place_levels((level_counts or {}).get(position, counts))
                indicators[position] = np.where(places < 0, -1, places + len(owners))
                owners += [position] * int(places.max() + 1)
    with_blocks = [j for j in np.flatnonzero(weights).tolist() if table.fields[j].width]
    found = (scaled_projection(table, j, scale, float(weights[j])) for j in with_blocks)
    projections = tuple(each for each in found if each is not None)
    owners += [each.field for each in projections for _ in each.centre]
    origins, spreads, centres = scalings.T.copy()
    return ScaledEncoder(
        owners=np.array(owners or [0]),  # with only constants, every row sits at zero
        coordinates=coordinates,
        origins=origins,
        factors=weights / spreads,
        centres=centres,
        precisions=precisions,
        weights=weights,
        first_level=np.cumsum([0, *map(len, indicators)]),
        indicators=np.concatenate(indicators),
        ranks=ranks,
        places=centres_of_places,
        projections=projections,
    )


class Scaling(NamedTuple):
    """A value x becomes (x - origin) / spread, and a missing one is first set to `centre`."""

    origin: float
    spread: float
    centre: float


def fit_scaling(values: np.ndarray, scale: str) -> Scaling:
    """Measure a column that has no missing value and is not constant.

    Under "rank" only ordered levels come here. They are ranks already, and are standardised.
    """
    if scale == "robust":
        median = float(np.median(values))
        return Scaling(median, robust_spread(values), median)
    low, width = float(values.min()), float(np.ptp(values))
    unit = (values - low) / width  # so that neither tiny nor huge units overflow when squared
    mean = low + width * float(unit.mean())
    if scale in ("standard", "rank"):
        return Scaling(mean, width * float(unit.std(ddof=1)), mean)
    return Scaling(low, width, mean) if scale == "range" else Scaling(0.0, 1.0, mean)


def _scale_place(points: np.ndarray, scale: str) -> tuple[np.ndarray, float]:
    """The centre of (n, 3) points, and one spread for all directions, so that a km is a km."""
    robust = scale in ("robust", "rank")
    centre = np.median(points, axis=0) if robust else points.mean(axis=0)
    sizes = np.linalg.norm(points - centre, axis=1)
    if robust:
        spread = np.median(sizes) or sizes.mean()
    elif scale == "standard":
        spread = np.sqrt(sizes @ sizes / (len(sizes) - 1))
    else:
        spread = np.linalg.norm(np.ptp(points, axis=0)) if scale == "range" else 1 / EARTH_RADIUS
    return centre, float(spread) or 1.0  # two codes may be one pole


def dominant_column(table: Table) -> str | None:
    """The number column with the largest values, if they dwarf those of most other columns.

    Zeros are not counted, so that a common word does not seem to dwarf the rare ones.
    """
    values = table.heads
    nonzero = np.count_nonzero(values > 0, axis=0) + np.count_nonzero(values < 0, axis=0)
    totals = values.sum(axis=0, where=values > 0) - values.sum(axis=0, where=values < 0)
    sizes = totals / np.maximum(nonzero, 1)
    sizes[[not field.is_quantity for field in table.fields]] = 1.0  # the height of an indicator
    others = np.sort(sizes[sizes > 0])[:-1]
    if len(others) and sizes.max() > _MIN_DOMINANCE * others[(len(others) - 1) // 2]:
        field = table.fields[int(sizes.argmax())]
        return field.name if field.is_quantity else None
    return None


def _fit_ranks(values: np.ndarray) -> np.ndarray:
    """(2, distinct): each value and its mid-rank, scaled to a standard deviation near 1."""
    distinct, counts = np.unique(values, return_counts=True)
    shares = (np.cumsum(counts) - counts / 2) / len(values)
    return np.array([distinct, (shares - 0.5) * np.sqrt(12)])


def unpooled_levels(counts: np.ndarray) -> int:
    """How many levels keep an indicator of their own: past MAX_LEVELS, about that many.

    Levels that are equally common fare alike, or their names would decide. So the cut moves to
    the nearest place where the counts differ.
    """
    if (occurring := int(np.count_nonzero(counts))) <= MAX_LEVELS:
        return occurring
    wanted = MAX_LEVELS - 1
    last = np.sort(counts)[-wanted]
    fewer, more = int((counts > last).sum()), int((counts >= last).sum())
    return more if more - wanted <= wanted - fewer else fewer


def _place_levels(counts: np.ndarray) -> np.ndarray:
    """Number the levels that occur. Those that are pooled share the last number."""
    occurring = np.count_nonzero(counts)
    places = np.full(len(counts), -1)
    by_frequency = np.argsort(-counts, kind="stable")[:occurring]
    places[by_frequency] = np.minimum(np.arange(occurring), unpooled_levels(counts))
    return places


@kernel
def _encode(
    values: np.ndarray,
    coordinates: np.ndarray,
    origins: np.ndarray,
    factors: np.ndarray,
    centres: np.ndarray,
    weights: np.ndarray,
    first_level: np.ndarray,
    indicators: np.ndarray,
    matrix: np.ndarray,
) -> None:
    """Fill `matrix`, which starts as zeros. An unseen level sets no indicator."""
    for row in range(len(values)):
        for field in range(len(coordinates)):
            value = values[row, field]
            levels = first_level[field + 1] - first_level[field] - 1
            known = value == value and not (levels >= 0 and value < 0)
            if coordinates[field] >= 0:
                scaled = ((value if known else centres[field]) - origins[field]) * factors[field]
                matrix[row, coordinates[field]] = min(max(scaled, -_FARTHEST), _FARTHEST)
            if levels >= 0 and not (value < 0 or value >= levels):
                place = indicators[first_level[field] + (int(value) if known else levels)]
                if place >= 0:
                    matrix[row, place] = weights[field]


@kernel
def _rounding(
    matrix: np.ndarray, precisions: np.ndarray, offsets: np.ndarray, summed: bool
) -> np.ndarray:
    """Per row, the norm of its coordinates' errors, times two points in two distances."""
    amounts = np.empty(len(matrix))
    for row in range(len(matrix)):
        total = 0.0
        for place in range(len(offsets)):
            value = matrix[row, place]
            error = precisions[place] * abs(value + offsets[place]) + _ROUNDING * abs(value)
            total += error if summed else error * error
        amounts[row] = 4 * (total if summed else np.sqrt(total))
    return amounts
