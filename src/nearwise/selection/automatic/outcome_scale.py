"""The scale on which outcomes are learned, where it takes a trend to tell which is right."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from nearwise.model.corrections import softmax
from nearwise.selection.automatic.judging import CLEARLY
from nearwise.selection.automatic.sample import GROSS, Fold, Sample
from nearwise.selection.automatic.trend import Trend, fit_trend
from nearwise.selection.weighted import mean_and_error
from nearwise.threads import map_in_threads

_FEWEST_ROWS = 5
_LIKELY = 0.5  # the chance of being extreme, from which a row counts as predicted
_SEGMENT_SIZE = GROSS / 2  # in units: where such rows are put, so that they keep their say
_FEWEST_HELD = 30  # rows, to compare two scales on


def fit_trends(
    sample: Sample, folds: Sequence[Fold], may_multiply: bool, n_jobs: int | None
) -> tuple[Sample, list[Trend], Trend]:
    """The sample on its best scale, each fold's trend, and the trend of all the rows.

    The effects on amounts add up, unless the held rows clearly show that they multiply, as those
    on prices often do.
    """
    every_row, kept = np.arange(len(sample.rows)), [fold.kept for fold in folds]
    *sums, whole = map_in_threads(partial(fit_trend, sample), [*kept, every_row], n_jobs)
    enough = sum(len(fold.held) for fold in folds) >= _FEWEST_HELD
    positive = sample.values.min() >= 0 and np.ptp(sample.values) > 0
    if not (may_multiply and sample.kind == "amounts" and positive and enough):
        return sample, sums, whole
    rates = sample.as_rates()
    products = map_in_threads(partial(fit_trend, rates), kept, n_jobs)
    # Squared errors would leave the choice to the few largest amounts.
    saved = _errors(sample, folds, sums) - rates.unit / sample.unit * _errors(
        rates, folds, products
    )
    gain, error = mean_and_error(saved, np.concatenate([sample.masses[f.held] for f in folds]))
    if gain > CLEARLY * error:
        return rates, products, fit_trend(rates, every_row)
    return sample, sums, whole


def _errors(sample: Sample, folds: Sequence[Fold], trends: Sequence[Trend]) -> np.ndarray:
    """The held rows' absolute errors, in units. As in a correction, the trend has its limits."""
    errors = []
    for (kept, held), trend in zip(folds, trends, strict=True):
        expected = trend.expected(sample)
        limited = np.clip(expected[held], sample.outcomes.min(), expected[kept].max())
        errors.append(np.abs(limited - sample.outcomes[held]))
    return np.concatenate(errors)


def admit_segments(sample: Sample) -> Sample:
    """Under a robust loss, widen the unit until extremes that the columns predict are not gross.

    A costly segment and gross errors are both extreme, but only one can be predicted.
    """
    sizes = np.abs(sample.outcomes)
    extreme = sizes > GROSS
    if sample.kind != "robust" or extreme.sum() < _FEWEST_ROWS:
        return sample
    flags = sample._replace(kind="classes", n_classes=2, outcomes=extreme.astype(np.int64))
    trend = fit_trend(flags, np.arange(len(sizes)))
    predicted = extreme & (softmax(trend.linear)[:, 1] > _LIKELY)
    if predicted.sum() < _FEWEST_ROWS:
        return sample
    factor = float(np.quantile(sizes[predicted], 0.75)) / _SEGMENT_SIZE
    return sample._replace(
        outcomes=sample.outcomes / factor, unit=sample.unit * factor, segment=_SEGMENT_SIZE
    )
