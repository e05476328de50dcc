"""Statistics of the whole table, combined exactly from a census of each partition."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed
from msgspec.structs import replace

from nearwise.data.dataset import Dataset
from nearwise.data.table import Table
from nearwise.distributed.rows import raw_weights
from nearwise.distributed.shards import Totals
from nearwise.distributed.tasks import each, results
from nearwise.knn.corrections import Ratio, Shift
from nearwise.knn.model import KNN, overall_estimate
from nearwise.knn.scaled import ScaledEncoder, fit_scaled, fit_scaling
from nearwise.learn.fit import Fit
from nearwise.params import Params


class Census(NamedTuple):
    """The counts and sums of one partition's rows."""

    rows: int
    moments: np.ndarray  # (fields, 5): the count, minimum, maximum, mean and deviation of each
    levels: dict[int, np.ndarray]  # by category field, each level's count
    weights: np.ndarray  # the total of weight × exposure: (1,), or by class
    inlier_weight: float  # that total without any outliers
    inlier_sum: float  # the total of weight × outcome, likewise
    min_outcome: float


def take_census(data: Dataset, params: Params) -> Census:
    moments, levels = np.zeros((len(data.table.fields), 5)), {}
    for position, field in enumerate(data.table.fields):
        column = data.table.values[:, position]
        present = column[~np.isnan(column)]
        if len(present):
            low, high = present.min(), present.max()
            mean, deviation, _ = fit_scaling(present, "standard") if low < high else (low, 0, 0)
            moments[position] = len(present), low, high, mean, deviation
        if field.kind == "category":
            levels[position] = np.bincount(present.astype(np.int64), minlength=len(field.levels))
    weights, inliers, outcomes = raw_weights(data, params), ~data.is_outlier, data.outcomes
    if data.outliers is not None and params.automatic:
        outcomes = data.outliers.limits
    totals = data.class_totals(weights) if data.response.classes else weights.sum(keepdims=True)
    sums = float(weights[inliers].sum()), float((data.weights * inliers) @ outcomes)
    return Census(len(data), moments, levels, totals, *sums, outcomes.min(initial=np.inf))


def level_counts(censuses: Sequence[Census]) -> dict[int, np.ndarray]:
    """By category field, the count of each level and then of "missing"."""
    rows = sum(census.rows for census in censuses)
    totals = {j: np.sum([c.levels[j] for c in censuses], axis=0) for j in censuses[0].levels}
    return {j: np.append(counts, rows - counts.sum()) for j, counts in totals.items()}


def scaled_encoder(sample: Table, censuses: Sequence[Census], params: Params) -> ScaledEncoder:
    """What `fit_scaled` would give on all rows, except that quantiles come from the sample."""
    rows, levels = sum(census.rows for census in censuses), level_counts(censuses)
    moments = np.stack([census.moments for census in censuses], axis=2)
    keep = params.keeps_constants
    if len(sample) == rows:
        return fit_scaled(sample, params.scale, params.feature_weights, keep_constants=keep)

    # With these added, the sample has each column's extremes, and every level that occurs.
    added = []
    for position, (counts, lows, highs, _, _) in enumerate(moments):
        seen = np.append(lows[counts > 0], highs[counts > 0])
        values = [seen.min(), seen.max()] if len(seen) else []
        if position in levels:
            values = np.flatnonzero(levels[position][:-1]).tolist()
        added.append([*values, np.nan] if counts.sum() < rows else [*values])
    extra = np.zeros((max(map(len, added)), sample.values.shape[1]))
    for position, values in enumerate(added):
        if sample.fields[position].width:  # a text or a vector is measured on the sample alone
            values = []
        extra[:, position] = values[0] if sample.fields[position].has_levels else np.nan
        extra[: len(values), position] = values
    table = Table(sample.fields, np.concatenate([sample.values, extra]))
    encoder = fit_scaled(table, params.scale, params.feature_weights, levels, keep)

    origins, factors, centres = map(np.copy, (encoder.origins, encoder.factors, encoder.centres))
    for position in np.flatnonzero(encoder.coordinates >= 0).tolist():
        if params.scale != "robust" and position not in encoder.ranks:
            centres[position], deviation = _mean_and_deviation(*moments[position])
            if params.scale in ("standard", "rank"):
                origins[position] = centres[position]
                factors[position] = encoder.weights[position] / deviation
    return replace(encoder, origins=origins, factors=factors, centres=centres)


def _mean_and_deviation(*moments: np.ndarray) -> tuple[float, float]:
    """Of a column that varies, from its partitions' moments. Units of its range cannot overflow."""
    counts, lows, highs, means, deviations = (array[moments[0] > 0] for array in moments)
    low, width = lows.min(), highs.max() - lows.min() or 1.0
    means, deviations = (means - low) / width, deviations / width
    mean = np.average(means, weights=counts)
    squares = (counts - 1) @ deviations**2 + counts @ (means - mean) ** 2
    return low + width * mean, width * np.sqrt(squares / (counts.sum() - 1))


def with_class_weights(
    params: Params, sample: Dataset, censuses: Sequence[Census]
) -> tuple[Params, np.ndarray]:
    """Spell out "balanced", which a sample or a shard would otherwise work out for itself."""
    if not (sample.response.classes and params.class_weight):
        return params, np.ones(len(censuses[0].weights))
    totals = np.sum([census.weights for census in censuses], axis=0)
    by_class = replace(sample, outcomes=np.arange(len(totals)), weights=totals)
    weights = by_class.class_weights(params)
    by_label = dict(zip(sample.response.field.levels, weights.tolist(), strict=True))
    return replace(params, class_weight=by_label), weights


def table_totals(
    fit: Fit,
    sample: Dataset,
    parts: Sequence[Delayed],
    censuses: Sequence[Census],
    class_weights: np.ndarray,
    table_rows: int,
) -> Totals:
    """The overall estimates that rules shrink toward. A median comes from the sample."""
    if sample.response.classes:
        weights = np.sum([census.weights for census in censuses], axis=0) * class_weights
        prior = weights / weights.sum()
    elif fit.params.robust:
        prior = overall_estimate(sample, fit.params)
    else:
        total, weight = np.sum([(c.inlier_sum, c.inlier_weight) for c in censuses], axis=0)
        prior = np.array([total / weight])
    detrended, correction = prior, fit.learned.correction
    if isinstance(correction, Shift | Ratio) and fit.params.robust:
        detrended = KNN(sample, fit.learned, replace(fit.params, device="cpu")).detrended.prior
    elif isinstance(correction, Shift | Ratio):
        weight, total = np.sum(results(each(_detrended_sums, parts, shared=[correction])), axis=0)
        detrended = np.array([total / weight])
    count, lowest = sum(c.rows for c in censuses), min(c.min_outcome for c in censuses)
    mean_weight = float(sum(census.weights @ class_weights for census in censuses)) / count
    priors = prior.tolist(), detrended.tolist()
    return Totals(count, *priors, bool(lowest >= 0), table_rows, mean_weight)


def _detrended_sums(data: Dataset, correction: Shift | Ratio) -> tuple[float, float]:
    trend = correction.trend(data.table.values)[:, 0]
    votes, weights = correction.remove(
        data.rates, data.weights * data.sizes * ~data.is_outlier, trend
    )
    return weights.sum(), float(weights @ votes)
