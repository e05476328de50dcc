"""The rows that the automatic model learns from, standardised, and their inner folds."""

from collections.abc import Collection
from itertools import product
from typing import Literal, NamedTuple

import numpy as np
from msgspec.structs import replace

from nearwise.data.dataset import Dataset
from nearwise.data.sampling import hash_rows
from nearwise.data.table import spans
from nearwise.knn.curves import Knots
from nearwise.knn.projections import Projection, idle_fields
from nearwise.knn.terms import CYCLES
from nearwise.learn.cross_validation import Fold, folds
from nearwise.learn.knots import ColumnKnots, place_knots, varying_columns
from nearwise.learn.projections import learn_projection
from nearwise.params import Params
from nearwise.search import Exclusion
from nearwise.stats import in_rows

GROSS_ERROR = 6.0  # in units: under a robust loss, a residual of this size halves a row's weight
_MAX_ROWS = 120_000  # bounds the time of learning; every row is still a neighbour
_MIN_SIZE, _CAPPING_ROUNDS = 0.05, 8  # no row's chance is far below the mean, and none above 1
_SKEWED = 2.0  # amounts with this coefficient of variation, as claims have, are modelled as rates
# Each fold costs a fit. A small sample is tested on all four, and a larger one on some of five.
_FOLDS, _HOLDOUT_PARTS = 4, 5
_TWO_PARTS_ROWS, _ONE_PART_ROWS = 2_400, 12_000
_MAX_TEST_ROWS, _MAX_TEST_CELLS = 8_000, 2_000_000  # rows × classes; they bound a search's memory
# Median and mean absolute deviations times these are near the standard deviation of normal data.
_MEDIAN_FACTOR, _MEAN_FACTOR = 1.5, 1.25

# The likelihood: multinomial, normal, Huber's, or Tweedie's with a log link.
Family = Literal["classes", "amounts", "robust", "rates"]


class LearningSample(NamedTuple):
    """n rows in order of outcome, then of content. Arrays are (n,) unless they say otherwise."""

    family: Family
    n_classes: int
    power: float  # of the mean, to which the variance of rates is proportional
    rows: np.ndarray  # positions in the dataset
    positions: np.ndarray  # (n, p) as `Knots.locate` gives them
    values: np.ndarray  # class codes, amounts or rates
    outcomes: np.ndarray  # class codes, or the values less `centre`, in units of `unit`
    centre: float
    unit: float
    sample_weights: np.ndarray  # their sum is the effective number of rows
    excluded: Exclusion | None  # None where each row excludes only itself
    knots: Knots
    columns: list[ColumnKnots]
    signs: dict[int, int]  # by term: 1 where predictions may only rise with it, or -1
    segment_size: float = 0.0  # of extreme outcomes that the columns predict, if there are any

    @property
    def is_sparse(self) -> bool:
        """Whether the outcomes are rates that are mostly zero, as claims are."""
        return self.family == "rates" and np.mean(self.values > 0) <= 0.5

    def scored(self, rows: np.ndarray) -> "LearningSample":
        """Enough of the rows at these positions to work out their losses and gradients."""
        outcomes, weights = self.outcomes[rows], self.sample_weights[rows]
        return self._replace(rows=self.rows[rows], outcomes=outcomes, sample_weights=weights)

    def as_rates(self) -> "LearningSample":
        """The same amounts, none of them negative, with effects that multiply."""
        outcomes, centre, unit = _standardised(self.values, self.sample_weights, "rates")
        return self._replace(family="rates", outcomes=outcomes, centre=centre, unit=unit)


def draw_sample(
    data: Dataset,
    params: Params,
    without: Collection[tuple[int, str]] = (),
    projections: tuple[Projection, ...] | None = None,
) -> LearningSample:
    """A systematic sample along the outcome, which stratifies it.

    Unlike `sample_rows`, it hashes positions among the knots, so that units do not change it.
    `projections` are those of an earlier sample of the same rows, which spares learning them again.
    """
    monotone = [j for j, name in enumerate(data.table.names) if name in params.monotonic_cst]
    without = {*without, *product(monotone, CYCLES)}
    blocks = [j for j, field in enumerate(data.table.fields) if field.width]
    if projections is None:
        found = (learn_projection(_merge_copies(data, [j])[0], j, params) for j in blocks)
        projections = tuple(filter(None, found))
    idle = idle_fields(data.table, projections)
    data, distinct = _merge_copies(data, [j for j in blocks if j not in idle])
    values, sample_weights = data.votes(params)
    knots, scores = place_knots(data.table, params.feature_weights, projections, without)
    positions = knots.locate(data.table.values)
    weights = (data.weights / data.weights.max()).astype(np.float32)  # whatever their unit
    hashed = positions[:, ~np.isin(knots.fields, idle)] if idle else positions
    hashes = hash_rows(hashed, weights, seed=params.random_state)
    rows = np.lexsort([data.keys, data.sizes, hashes, data.outcomes])
    family = _family_of(data, values, params)
    if len(rows) > _MAX_ROWS:
        chances = _chances(values[rows], sample_weights[rows], family)
        sample_weights = sample_weights.copy()
        sample_weights[rows] /= chances
        rows = rows[np.diff(np.rint(chances.cumsum()), prepend=0) > 0]
    positions, values = positions[rows], values[rows]
    sample_weights = in_rows(sample_weights[rows]).astype(np.float32)
    outcomes, centre, unit = _standardised(values, sample_weights, family)
    excluded = data.excluded_from(data).among(rows).take(rows)
    signs = [params.monotonic_cst.get(data.table.names[field]) for field in knots.fields]
    toward = 2 * data.response.positive - 1  # log odds are of the second class
    return LearningSample(
        family=family,
        n_classes=len(data.response.classes),
        power=params.variance_power or 1.0,
        rows=distinct[rows],
        positions=positions,
        values=values,
        outcomes=outcomes,
        centre=centre,
        unit=unit,
        sample_weights=sample_weights,
        excluded=None if data.separation == "rows" else excluded,
        knots=knots,
        columns=varying_columns(knots, scores, positions),
        signs={term: sign * toward for term, sign in enumerate(signs) if sign},
    )


def inner_folds(sample: LearningSample, data: Dataset, seed: int) -> list[Fold]:
    """Four folds of a small sample, down to one of a large or time-ordered one. Perhaps none.

    Independent rows are dealt in the sample's order. That stratifies amounts and is free of units,
    which `folds` is not.
    """
    size = len(sample.rows)
    telling = np.count_nonzero(sample.values) // 2 if sample.is_sparse else size
    count, used = (_FOLDS, _FOLDS) if telling < _TWO_PARTS_ROWS else (_HOLDOUT_PARTS, 2)
    if telling >= _ONE_PART_ROWS or data.separation == "time":
        used = 1
    if sample.excluded is None:
        dealt = np.arange(size) % count
        from_middle = sorted(range(count), key=lambda fold: abs(2 * fold + 1 - count))
        masks = [(dealt != fold, dealt == fold) for fold in from_middle]  # which favours no tail
    else:
        masks = [
            (np.isin(sample.rows, train), np.isin(sample.rows, test))
            for train, test in folds(data, count, seed)
        ]
    usable = []
    for train, test in masks:
        if sample.excluded is not None and data.separation == "time":
            test = test & sample.excluded.allows_any()
        if train.sum() > 1 and test.any():
            usable.append(Fold(np.flatnonzero(train), np.flatnonzero(test)))
    return usable[:used]


def searched_rows(sample: LearningSample, fold: Fold) -> np.ndarray:
    """As many of a fold's test rows as choosing a rule can afford to find neighbours for."""
    limit = min(_MAX_TEST_ROWS, _MAX_TEST_CELLS // max(1, sample.n_classes))
    return fold.test[_systematic(len(fold.test), limit)]


def _merge_copies(data: Dataset, blocks: list[int]) -> tuple[Dataset, np.ndarray]:
    """One row for each set of copies, with the weight of them all, and those rows' positions.

    A copy is no new evidence, and would weaken every penalty as if it were. Copies may differ in
    their texts, and stay apart if they do in the fields at the positions `blocks`.
    """
    if data.separation != "copies" or data.exposures is not None:
        return data, np.arange(len(data))
    texts = (data.table.values[:, spans(data.table.fields)[j]] for j in blocks)
    copies = hash_rows(data.keys, data.outcomes, *texts)  # a key may also hold rows that disagree
    _, first, original = np.unique(copies, return_index=True, return_inverse=True)
    weights = np.bincount(original, data.weights / data.weights.max())[original]
    first.sort()
    if len(first) == len(np.unique(data.keys)):
        data = replace(data, separation="rows")
    return replace(data, weights=weights).take(first), first


def _chances(values: np.ndarray, sample_weights: np.ndarray, family: Family) -> np.ndarray:
    """Each row's chance of being drawn, larger for rare classes and claims, which tell the most.

    Weighting rows by the inverse leaves every total unbiased (Horvitz and Thompson, 1952).
    """
    sizes = np.ones(len(values))
    if family == "classes":
        labels = values.astype(np.int64)
        sizes = 1 / np.sqrt(np.bincount(labels)[labels])
    elif family == "rates":
        sizes = sample_weights * (values + 2 * np.average(values, weights=sample_weights))
        sizes += _MIN_SIZE * sizes.mean()
    for _ in range(_CAPPING_ROUNDS):
        sizes = np.minimum(sizes * (_MAX_ROWS / sizes.sum()), 1)
    return sizes


def _systematic(size: int, limit: int) -> np.ndarray:
    """Up to `limit` evenly spaced positions."""
    count = min(size, limit)
    return ((np.arange(count) + 0.5) * (size / count)).astype(np.int64)


def _family_of(data: Dataset, values: np.ndarray, params: Params) -> Family:
    if data.response.classes:
        return "classes"
    if params.robust:
        return "robust"
    if values.min() < 0 or not values.any():
        return "amounts"
    asked = data.exposures is not None or params.variance_power is not None
    return "rates" if asked or np.std(values / values.mean()) > _SKEWED else "amounts"


def _standardised(
    values: np.ndarray, sample_weights: np.ndarray, family: Family
) -> tuple[np.ndarray, float, float]:
    """The outcomes, their centre and their unit. A spread ignores the values at the centre."""
    if family == "classes":
        return values.astype(np.int64), 0.0, 1.0
    if family == "rates":
        centre, unit = 0.0, float(np.average(values, weights=sample_weights))
    else:
        robust = family == "robust"
        centre = float(np.median(values) if robust else values.mean())
        values = values - centre
        sizes = np.abs(values[values != 0]) if values.any() else np.ones(1)
        unit = float(np.median(sizes) * _MEDIAN_FACTOR if robust else sizes.mean() * _MEAN_FACTOR)
    # The limit matters only under a robust loss, and keeps squares finite in single precision.
    return np.clip(values / (unit or 1.0), -1e9, 1e9).astype(np.float32), centre, unit or 1.0
