"""A model of the errors' size on each side of the estimate, which normalises the scores.

It starts from the spread of the neighbours' outcomes. A penalised additive gamma regression then
corrects that, with a curve for each feature and for each of the few predictors that still explain
the sizes, which are all there is to go on when k is 1.

`learn.trend` cannot serve: this has two sides, takes features that are not columns of the table,
and is fitted six times for each calibration, so its penalties are fixed and not estimated.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nearwise.compiling import kernel
from nearwise.data.sampling import hash_rows, sample_rows
from nearwise.data.table import UNSEEN, Field
from nearwise.learn.calibration import EXPOSURE, FEATURES, SPREAD, Widths
from nearwise.learn.conformal.features import CalibrationRows
from nearwise.stats import in_rows

_KNOT_SHARES = (0.005, 0.1, 0.3, 0.5, 0.7, 0.9, 0.995)  # the ends leave out wild values
_MAX_LEVELS, _MAX_PREDICTORS, _SCREENED_CELLS = 40, 6, 4_000_000  # which keep calibrating quick
_PENALTY = 60.0  # in rows: the evidence that it takes to bend a curve
_ASYMMETRY_PENALTY = 4.0  # times as much, to bend it one way below and the other above
_CONSTANT_PENALTY = 0.02  # times as much, or about one row, which keeps an empty fit solvable
_ITERATIONS, _STEP = 20, 0.8  # of Fisher scoring, damped so that it does not overshoot
_MAX_RATIO = 10.0  # of an error to its width: a wilder one has no larger gradient
_MIN_ERROR = 0.01  # of the median error: exact hits must not drive a width to nothing
_MAX_EFFECT, _MIN_KNOT_GAP = 30.0, 1e-300  # which keep widths and slopes finite
_SAME_SIZE, _SAME_PLACE = 1e-13, 1e-9  # knots this near, for their size or their range, are one


class _Curve(NamedTuple):
    source: int
    knots: np.ndarray
    basis: np.ndarray  # (rows, knots) each knot's part in each row's value
    penalty: np.ndarray  # (knots, knots)


def widths_at(widths: Widths, features: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(2, m) widths below and above, from (m, FEATURES) features and (m, predictors) values."""
    sums = np.zeros((2, len(features)))
    for source, (start, stop) in zip(widths.sources.tolist(), pairwise(widths.starts), strict=True):
        position = source - len(FEATURES)
        column = np.ascontiguousarray(features[:, source] if position < 0 else values[:, position])
        _add_curve(widths.knots[start:stop], widths.effects[start:stop], column, sums)
    spreads = (features[:, SPREAD] + widths.spread_offset) * np.sqrt(features[:, EXPOSURE])
    return _factors(sums) * spreads


@kernel
def _add_curve(
    knots: np.ndarray, effects: np.ndarray, column: np.ndarray, sums: np.ndarray
) -> None:
    """Add a curve to the (2, m) sums. It is flat past its ends, and 0 at a missing value.

    Unlike `knn.curves`, it keeps double precision and needs no search: with so few knots, adding a
    ramp for each lets the loops run on vectors.
    """
    for side in range(2):
        total = sums[side]
        for row in range(len(column)):
            total[row] += 0.0 if np.isnan(column[row]) else effects[0, side]
        for knot in range(1, len(knots)):
            start, gap = knots[knot - 1], knots[knot] - knots[knot - 1]
            slope = (effects[knot, side] - effects[knot - 1, side]) / max(gap, _MIN_KNOT_GAP)
            for row in range(len(column)):
                along = column[row] - start
                along = along if along > 0 else 0.0
                total[row] += slope * (along if along < gap else gap)


def learn_widths(rows: CalibrationRows, fields: Sequence[Field]) -> tuple[Widths, np.ndarray]:
    """The widths, and (2, m) each row's own as learned without its part of the rows."""
    features, weights = rows.features, in_rows(rows.weights)
    errors = rows.errors
    sizes = np.abs(errors) / np.sqrt(features[:, EXPOSURE])
    offset = float(np.median(sizes[sizes > 0])) if sizes.any() else 1.0
    ratios = np.maximum(sizes, _MIN_ERROR * offset) / (features[:, SPREAD] + offset)
    signs = np.sign(errors)

    curves = _choose_curves(rows, fields, signs, ratios, weights)
    basis, penalty = _design(curves)
    sources = np.array([curve.source for curve in curves])
    starts = np.cumsum([0, *(len(curve.knots) for curve in curves)])
    knots = np.concatenate([curve.knots for curve in curves])

    def learned_from(some: np.ndarray | slice) -> Widths:
        effects = _regress(basis[some], penalty, signs[some], ratios[some], weights[some])
        return Widths(offset, sources, starts, knots, effects)

    own, parts = np.empty((2, len(errors))), rows.parts
    if 2 * np.bincount(parts, minlength=1).max() > len(parts):  # one group or time has most rows
        parts = rows._replace(keys=hash_rows(rows.values, rows.actual)).parts
    for part in np.unique(parts):
        test = parts == part
        own[:, test] = widths_at(learned_from(~test), features[test], rows.values[test])
    return learned_from(slice(None)), own


def _choose_curves(
    rows: CalibrationRows,
    fields: Sequence[Field],
    signs: np.ndarray,
    ratios: np.ndarray,
    weights: np.ndarray,
) -> list[_Curve]:
    """A constant, each feature that varies, and the predictors that explain what those leave."""
    constant = _Curve(0, np.zeros(1), np.ones((len(signs), 1)), np.full((1, 1), _CONSTANT_PENALTY))
    candidates = (_curve(source, rows.jittered[:, source]) for source in FEATURES if len(signs))
    curves = [constant, *(curve for curve in candidates if len(curve.knots) > 1)]
    basis, penalty = _design(curves)
    below, above = (basis @ _regress(basis, penalty, signs, ratios, weights)).T
    residuals = _residuals(ratios, np.where(signs > 0, above, below))
    return curves + _screen_predictors(rows, fields, residuals, weights)


def _factors(effects: np.ndarray) -> np.ndarray:
    return np.exp(np.clip(effects, -_MAX_EFFECT, _MAX_EFFECT))


def _curve(source: int, column: np.ndarray, levels: int = 0) -> _Curve:
    """A curve over a number, whose steps are penalised, or over so many unordered levels."""
    present = ~np.isnan(column)
    if levels or not present.any():
        knots = np.arange(UNSEEN, levels)
        penalty = np.eye(len(knots))
    else:
        knots = np.unique(np.quantile(column[present], _KNOT_SHARES, method="inverted_cdf"))
        # Equal distances on a grid differ by rounding, and a step between them would go by chance.
        repeats = np.isclose(knots[1:], knots[:-1], _SAME_SIZE, _SAME_PLACE * np.ptp(knots))
        knots = knots[np.append(True, ~repeats)]
        steps = np.diff(np.eye(len(knots)), axis=0)
        penalty = steps.T @ steps + np.eye(len(knots)) / len(knots) ** 2
    places = np.interp(column, knots, np.arange(len(knots)))
    basis = np.fmax(1 - np.abs(places[:, None] - np.arange(len(knots))), 0)
    return _Curve(source, knots, basis, penalty)


def _design(curves: Sequence[_Curve]) -> tuple[np.ndarray, np.ndarray]:
    basis = np.hstack([curve.basis for curve in curves])
    penalty, start = np.zeros((basis.shape[1],) * 2), 0
    for curve in curves:
        stop = start + len(curve.knots)
        penalty[start:stop, start:stop], start = _PENALTY * curve.penalty, stop
    return basis, penalty


def _residuals(ratios: np.ndarray, effects: np.ndarray) -> np.ndarray:
    """How much larger than its width each error is: the slope of the gamma likelihood."""
    return np.minimum(ratios / _factors(effects), _MAX_RATIO) - 1


def _regress(
    basis: np.ndarray,
    penalty: np.ndarray,
    signs: np.ndarray,
    ratios: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """(knots, 2) effects below and above: a part that the sides share, minus or plus another."""
    weighted = basis.T * weights
    across = (weighted * signs) @ basis
    gram = np.block([[weighted @ basis, across], [across, (weighted * signs**2) @ basis]])
    penalty = np.kron(np.diag([1, _ASYMMETRY_PENALTY]), penalty)
    inverse = np.linalg.inv(gram + penalty)
    effects = np.zeros((2, basis.shape[1]))
    for iteration in range(_ITERATIONS):
        shared, asymmetry = effects @ basis.T
        fitted = shared + signs * asymmetry
        # Least squares on the logs gives a start from which Fisher's steps do not overshoot.
        slopes = _STEP * _residuals(ratios, fitted) if iteration else np.log(ratios)
        gradient = np.concatenate([weighted @ slopes, weighted @ (slopes * signs)])
        effects += (inverse @ (gradient - _STEP * penalty @ effects.ravel())).reshape(2, -1)
    return np.column_stack([effects[0] - effects[1], effects[0] + effects[1]])


def _screen_predictors(
    rows: CalibrationRows, fields: Sequence[Field], residuals: np.ndarray, weights: np.ndarray
) -> list[_Curve]:
    """Curves for the predictors with the best score tests, if the best of so many would be rare."""
    values = rows.values
    some = sample_rows(_SCREENED_CELLS // len(fields), values, rows.actual)
    residuals, weights = residuals[some], weights[some]
    if len(residuals) < _PENALTY or not (variance := residuals.var()):
        return []
    levels = [len(field.levels) * (field.kind == "category") for field in fields]
    gains = np.zeros(len(fields))
    for position in np.flatnonzero(np.array(levels) <= _MAX_LEVELS).tolist():
        _, _, basis, penalty = _curve(position, values[some, position], levels[position])
        gram, slope = (basis.T * weights) @ basis, (weights * residuals) @ basis
        inverse = np.linalg.inv(gram + _PENALTY * penalty)
        chance = np.trace(inverse @ gram) + 2 + 2 * np.log(len(fields))
        gains[position] = slope @ inverse @ slope / variance - chance
    best = np.argsort(-gains, kind="stable")[:_MAX_PREDICTORS]
    return [_curve(len(FEATURES) + p, values[:, p], levels[p]) for p in best if gains[p] > 0]
