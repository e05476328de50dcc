"""The automatic model's steps, in order.

1. `sample`: standardise the rows, place the knots, keep the `cycles` that help, and draw folds.
2. `trend`: fit an additive model to each fold's training rows, and to all the rows.
3. `metric`: learn a metric in each fold, and average them. `places` then weights any place.
4. `boosting`: add interactions to the trend. For classes, it becomes a coordinate too.
5. `rule_selection`: choose the neighbours' weights, k and the rest on the folds' test rows.
6. `drift`: with `time`, carry a steady rise or fall past the last row.
"""

from collections.abc import Callable, Sequence
from functools import partial
from operator import call
from typing import Any

import numpy as np
from msgspec.structs import replace

from nearwise.data.copies import predictors_determine_outcome
from nearwise.data.dataset import Dataset
from nearwise.data.table import Table
from nearwise.knn.corrections import Odds, Ratio, Shift, inlier_weight, softmax
from nearwise.knn.curves import Curves, LearnedEncoder
from nearwise.knn.model import KNN, Learned, overall_estimate
from nearwise.knn.projections import idle_fields
from nearwise.knn.scaled import ScaledEncoder, fit_scaled
from nearwise.learn.boosting import Boosting
from nearwise.learn.cross_validation import Fold
from nearwise.learn.cycles import sample_with_useful_cycles
from nearwise.learn.drift import learn_drift
from nearwise.learn.metric import learn_metric, trend_projection
from nearwise.learn.places import place_stretch
from nearwise.learn.pooling import LogarithmicPool, PoolingWeights
from nearwise.learn.rule_selection import SIGNIFICANT, InnerFold, RuleSearch, SelectedRule
from nearwise.learn.sample import GROSS_ERROR, LearningSample, inner_folds, searched_rows
from nearwise.learn.trend import MAX_CLASSES, Trend, fit_trend, working_residuals
from nearwise.params import Params
from nearwise.stats import mean_and_error
from nearwise.threads import map_in_threads, serial_blas, thread_count

_MIN_SEGMENT_ROWS = 5  # fewer extreme outcomes could share a corner of the table by chance
_SEGMENT_SIZE = GROSS_ERROR / 2  # in units: where such rows are put, so that they keep their weight
_MIN_TEST_ROWS = 30  # for a standard error to choose the link by
_NEGLIGIBLE_VARIANCE = 1e-8  # principal components with a smaller share only repeat the others
_MAX_CELLS, _MIN_WIDTH = 32_000_000, 32  # of the index: a huge table keeps its main components only
# Of the boosted log odds as a coordinate, against all the others. Amounts gained nothing by it.
# It goes by the square of the trees' share, since those that earn little have mostly fitted noise.
_TREND_WEIGHT = 0.85
_PCA_ROWS = 4096  # enough to find the components of at most 72 coordinates


def learn_automatic(data: Dataset, params: Params) -> Learned:
    """Learn the encoder, the rule and the correction, whatever the order of rows or the threads."""
    data = data.take(np.flatnonzero(~data.set_aside(params.cap)))
    with serial_blas():
        sample = sample_with_useful_cycles(data, params)
        if not sample.columns:
            return _without_predictors(sample, data, params)
        used = data.table.without(idle_fields(data.table, sample.knots.projections))
        folds = inner_folds(sample, replace(data, table=used), params.random_state)
        sample, trends, overall_trend = _fit_trends(_admit_segments(sample), folds, params)
        drift = learn_drift(sample, data, params, overall_trend)
        # The latest level is carried forward, so time stays out of the trees.
        timed = [int(np.searchsorted(sample.knots.fields, drift.field))] if drift else []
        if drift and drift.slope * sample.signs.get(timed[0], 0) < 0:
            drift = replace(drift, slope=0.0)
        boosting = Boosting(sample, overall_trend, timed, params.random_state)
        half = max(1, thread_count(params.n_jobs) // 2)
        steps: list[Callable[[], Any]] = [
            partial(
                learn_metric, sample, folds, trends, overall_trend, replace(params, n_jobs=half)
            ),
            partial(boosting.validate, folds if _has_trend(sample, params) else [], trends, half),
        ]
        (fold_heights, heights), trends = map_in_threads(call, steps, params.n_jobs)

        has_copies = data.separation == "copies" and params.copies == "auto" and not sample.signs
        trusts = has_copies and predictors_determine_outcome(used.values, data.outcomes)
        search = RuleSearch(params, sample, len(data), trusts, bool(drift and drift.slope))

        encoder_of = partial(_encoder, sample, data, params, _TREND_WEIGHT * boosting.blend.mix**2)

        def folds_at(stretch: np.ndarray) -> list[InnerFold]:
            return [
                _inner_fold(
                    sample,
                    data,
                    params,
                    search.initial,
                    fold,
                    trend,
                    encoder_of(own * stretch, trend),
                )
                for fold, trend, own in zip(folds, trends, fold_heights, strict=True)
            ]

        stretch, inner = place_stretch(data.table, sample.knots, search, folds_at)
        selected = search.select(inner)
        del inner  # whose indexes are as large as the table
        trend = boosting.final(params.n_jobs) if selected.trusts_trend else overall_trend
        correction: Shift | Ratio | Odds | None
        if sample.n_classes:
            pool = LogarithmicPool(overall_estimate(data, params), len(data))
            correction = pool.correction(selected.pooling, trend.curves, trend.constant)
        else:
            correction = _adjustment(sample, data, params, trend, selected)
        if drift:
            drift = replace(drift, strength=selected.candidate.strength)
            if isinstance(correction, Shift | Ratio):
                correction = drift.carried(correction)
        encoder = encoder_of(heights * stretch, trend)
        return Learned(encoder, selected.candidate.rule, correction, drift)


def _has_trend(sample: LearningSample, params: Params) -> bool:
    """A summary that the user gave is not adjusted, and very many classes have no trend."""
    return params.summary == "auto" and sample.n_classes <= MAX_CLASSES


def importances(encoder: LearnedEncoder | ScaledEncoder, table: Table) -> np.ndarray:
    """(p,) each field's share of the squared distance between two of the table's rows.

    They are equal shares if all the rows are at one point.
    """
    totals = encoder.variances(table.values)
    return totals / totals.sum() if totals.any() else np.full(len(totals), 1 / len(totals))


def _admit_segments(sample: LearningSample) -> LearningSample:
    """Under a robust loss, widen the unit until extremes that the columns predict are not gross.

    A costly segment and gross errors are both extreme, but a classifier can tell only the first.
    """
    sizes = np.abs(sample.outcomes)
    extreme = sizes > GROSS_ERROR
    if sample.family != "robust" or extreme.sum() < _MIN_SEGMENT_ROWS:
        return sample
    flags = sample._replace(family="classes", n_classes=2, outcomes=extreme.astype(np.int64))
    predicted = extreme & (softmax(fit_trend(flags, np.arange(len(sizes))).linear)[:, 1] > 0.5)
    if predicted.sum() < _MIN_SEGMENT_ROWS:
        return sample
    factor = float(np.quantile(sizes[predicted], 0.75)) / _SEGMENT_SIZE
    return sample._replace(
        outcomes=sample.outcomes / factor, unit=sample.unit * factor, segment_size=_SEGMENT_SIZE
    )


def _fit_trends(
    sample: LearningSample, folds: Sequence[Fold], params: Params
) -> tuple[LearningSample, list[Trend], Trend]:
    """The sample under its best link, each fold's trend, and the trend of all the rows.

    Amounts keep the identity link, unless the test rows clearly favour the log, as prices often do.
    """
    every_row, trains = np.arange(len(sample.rows)), [fold.train for fold in folds]
    *trends, overall = map_in_threads(
        partial(fit_trend, sample), [*trains, every_row], params.n_jobs
    )
    enough = sum(len(fold.test) for fold in folds) >= _MIN_TEST_ROWS
    positive = sample.values.min() >= 0 and np.ptp(sample.values) > 0
    if not (params.summary == "auto" and sample.family == "amounts" and positive and enough):
        return sample, trends, overall
    rates = sample.as_rates()
    log_trends = map_in_threads(partial(fit_trend, rates), trains, params.n_jobs)
    # Squared errors would leave the choice to the few largest amounts.
    log_errors = rates.unit / sample.unit * _absolute_errors(rates, folds, log_trends)
    weights = np.concatenate([sample.sample_weights[fold.test] for fold in folds])
    gain, error = mean_and_error(_absolute_errors(sample, folds, trends) - log_errors, weights)
    if gain > SIGNIFICANT * error:
        return rates, log_trends, fit_trend(rates, every_row)
    return sample, trends, overall


def _absolute_errors(
    sample: LearningSample, folds: Sequence[Fold], trends: Sequence[Trend]
) -> np.ndarray:
    """Of the test rows, in units. The trend is clipped, as it is in a correction."""
    errors = []
    for (train, test), trend in zip(folds, trends, strict=True):
        expected = trend.expected(sample)
        clipped = np.clip(expected[test], sample.outcomes.min(), expected[train].max())
        errors.append(np.abs(clipped - sample.outcomes[test]))
    return np.concatenate(errors)


def _inner_fold(
    sample: LearningSample,
    data: Dataset,
    params: Params,
    initial: SelectedRule,
    fold: Fold,
    trend: Trend,
    encoder: LearnedEncoder | ScaledEncoder,
) -> InnerFold:
    correction = _adjustment(sample, data, params, trend, initial)
    if isinstance(correction, Ratio):  # whose limits would hide how far a rule tends to overshoot
        correction = replace(correction, low=0.0, high=None)
    learned = Learned(encoder, initial.candidate.rule, correction)
    test = searched_rows(sample, fold)
    linear = trend.linear[test]
    weights = np.maximum(sample.sample_weights[test], 1e-30, dtype=np.float64)
    if sample.family == "robust":  # gross errors do not choose a rule
        weights *= inlier_weight((sample.outcomes[test] - linear[:, 0]) / GROSS_ERROR)
    return InnerFold(KNN(data, learned, params), sample.rows[test], linear, weights)


def _encoder(
    sample: LearningSample,
    data: Dataset,
    params: Params,
    trend_weight: float,
    heights: np.ndarray,
    trend: Trend,
) -> LearnedEncoder | ScaledEncoder:
    """The principal components of these (slots, width) heights, under the user's own weights."""
    names = data.table.names
    given = np.array([params.feature_weights.get(name, 1.0) for name in names])
    given *= [name not in params.monotonic_cst for name in names]
    heights = heights * sample.knots.by_slot(given[sample.knots.fields])
    positions = sample.positions[:: 1 + len(sample.rows) // _PCA_ROWS].copy()
    points = Curves(sample.knots, heights).at(positions)
    points -= points.mean(axis=0)
    variances, components = np.linalg.eigh(points.T @ points)
    needed = np.cumsum(variances) >= _NEGLIGIBLE_VARIANCE * variances.sum()
    needed[-1] = True
    needed[: -max(_MIN_WIDTH, _MAX_CELLS // len(data))] = False
    curves = Curves(sample.knots, heights @ components[:, needed][:, ::-1])
    if params.scale == "auto":
        if sample.n_classes and trend.curves.forest and (given == 1).all():
            spread = np.sqrt(variances.sum() / len(points))
            curves = curves.beside(
                trend.curves.times(trend_projection(trend) * spread * trend_weight)
            )
        return LearnedEncoder(curves, curves.variances(positions).argmax(axis=0))
    by_term = curves.variances(positions)
    # A given scale fixes each column's shape, which leaves its weight to be learned.
    weights = np.sqrt(sample.knots.by_field(by_term.sum(axis=1))).tolist()
    return fit_scaled(data.table, params.scale, dict(zip(names, weights, strict=True)))


def _adjustment(
    sample: LearningSample, data: Dataset, params: Params, trend: Trend, selected: SelectedRule
) -> Shift | Ratio | None:
    """How neighbours' amounts are adjusted. A summary that the user gave has no adjustment."""
    if sample.n_classes or params.summary != "auto":
        return None
    strength, values = selected.candidate.strength, data.votes(params)[0]
    low, high = float(values.min()), float(values.max())
    if sample.family == "rates":
        whole = Ratio(trend.curves, 1.0, float(trend.fitted.max()), 1 + selected.balance, low, high)
        ratios, weights = whole.remove(sample.values, sample.sample_weights, trend.fitted[:, 0])
        return replace(whole, strength=strength, level=float(np.average(ratios, weights=weights)))
    centre = sample.centre + sample.unit * float(trend.constant[0])
    residuals, weights = working_residuals(sample, trend)
    level = centre + sample.unit * float(np.average(residuals, weights=weights))
    gross = GROSS_ERROR * sample.unit if sample.family == "robust" else None
    curves = trend.curves.times(np.array([[sample.unit]]))
    return Shift(
        curves,
        strength,
        low,
        high,
        centre,
        gross,
        selected.balance,
        level if selected.trusts_trend else None,
    )


def _without_predictors(sample: LearningSample, data: Dataset, params: Params) -> Learned:
    """No column varies, so every row is as near as any other."""
    encoder = fit_scaled(data.table, "standard", params.feature_weights)
    rule = RuleSearch(params, sample, len(data), trusts_copies=False).initial.candidate.rule
    if not sample.n_classes:
        return Learned(encoder, rule)
    flat = Curves(sample.knots, np.zeros((len(sample.knots.values), 1)))
    prior_only = PoolingWeights(np.array([0.0, 0.0, 1.0]))
    pool = LogarithmicPool(overall_estimate(data, params), len(data))
    return Learned(encoder, rule, pool.correction(prior_only, flat, np.zeros(1)))
