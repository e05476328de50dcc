"""What a row's neighbours show of its likely error, and the rows that calibration learns from."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from nearwise.compiling import kernel
from nearwise.data.dataset import Dataset, take_rows, to_amounts
from nearwise.data.sampling import hash_rows
from nearwise.knn.corrections import Ratio
from nearwise.knn.model import KNN, QueryBatch
from nearwise.knn.outcomes import Outcomes, run_totals
from nearwise.knn.rule import Rule
from nearwise.knn.voters import Detail, Voters
from nearwise.knn.weights import Weighting
from nearwise.learn.calibration import (
    DISTANCE,
    ESTIMATE,
    EXPOSURE,
    FEATURES,
    NEAR_SPREAD,
    SKEW,
    SPREAD,
)
from nearwise.learn.gaps import MIN_BLANKS

AMOUNT_DETAIL = Detail.RUNS  # pooled voters would hide how their rows disagree
_MAX_NEIGHBORS = 64  # fix a spread to about 10%, and more would slow every interval
_SAMPLED = 16  # rows stand for a longer run of identical ones, which keeps masses of ties cheap
_MIN_SUPPORT = 40  # fewer neighbours are noisy enough, and get no more jitter than so many
_ROUNDING = 1e-13  # of the mean outcome
_PARTS = 5  # folds for cross-validating a calibration


class CalibrationRows(NamedTuple):
    """m rows with their true outcomes."""

    features: np.ndarray  # (m, FEATURES), or (m, classes) scores
    jittered: np.ndarray  # (m, FEATURES), or (m, 0) for classes
    certain: np.ndarray  # (m, classes) as `certain_members` gives them, or (m, 0) for amounts
    values: np.ndarray  # (m, predictors)
    actual: np.ndarray
    weights: np.ndarray
    keys: np.ndarray  # each row's time or group, or else a fingerprint of it

    @property
    def parts(self) -> np.ndarray:
        """(m,) folds in the order of the keys, none of which is divided."""
        return np.searchsorted(np.sort(self.keys), self.keys) * _PARTS // max(1, len(self.keys))

    @property
    def errors(self) -> np.ndarray:
        """(m,) of amounts. One that is only rounding is 0, since its sign follows the row order."""
        errors = self.actual - self.features[:, ESTIMATE]
        rounding = _ROUNDING * np.abs(self.actual).sum() / max(1, len(errors))
        return np.where(np.abs(errors) > rounding, errors, 0.0)

    def take(self, chosen: np.ndarray) -> "CalibrationRows":
        return take_rows(self, chosen)

    def often_blank(self) -> dict[int, np.ndarray]:
        """By predictor, which rows are blank, if enough are to learn from and not all of them."""
        blanks = np.isnan(self.values)
        counts = blanks.sum(axis=0)
        columns = np.flatnonzero((counts >= MIN_BLANKS) & (counts < len(blanks)))
        return {column: blanks[:, column] for column in columns.tolist()}


def feature_rule(model: KNN, final: KNN) -> Rule:
    """Whose outcomes are read. Every fold reads as many as the final model, to be comparable."""
    return replace(model.learned.rule, k=min(final.learned.rule.k, _MAX_NEIGHBORS))


def amount_features(
    model: KNN,
    batch: QueryBatch,
    weighting: Weighting,
    estimates: np.ndarray,
    exposures: np.ndarray | None,
) -> np.ndarray:
    """(m, FEATURES) for a batch of at least AMOUNT_DETAIL. Spreads are per root of exposure."""
    model, correction = model.holder(batch), model.learned.correction
    # What a trend explains is no reason for doubt, so outcomes are read as it corrects them.
    outcomes = (model.training if correction is None else model.detrended).outcomes
    sizes = np.empty(0) if model.data.exposures is None else model.data.exposures
    features = np.empty((len(FEATURES), len(estimates))).T  # each feature in one piece, for speed
    has_long_runs = len(outcomes.sums) > 0 and model.learned.rule.ties != "random"
    points = model.index.point_of_row[: None if has_long_runs else 0]
    are_ratios = isinstance(correction, Ratio)
    _read_spreads(batch.voters, weighting, outcomes, points, sizes, are_ratios, features.T)
    features[:, EXPOSURE] = 1.0 if exposures is None else exposures
    features[:, ESTIMATE] = to_amounts(estimates, exposures)
    return features


def jittered(features: np.ndarray, support: np.ndarray, data: Dataset) -> np.ndarray:
    """The features, each moved at random by about its standard error.

    Among rows with the same neighbours, a leave-one-out feature differs only by the row that was
    left out, and so leaks that row's outcome. Without the noise, widths learn that leak, and 90%
    intervals cover 82% of a table of a few categories.
    """
    noise = np.empty((3, len(data)))
    # Whatever the rows' order. Identical rows may be in different folds, and so differ in features.
    # Rounding can reorder only those whose features are the same, between which it does not matter.
    blend = features @ np.sqrt(np.arange(2, 2 + len(FEATURES))) + support
    order = np.lexsort([blend, hash_rows(data.table.values, data.outcomes)])
    noise[:, order] = np.random.default_rng(0).normal(size=noise.shape)
    noise /= np.sqrt(np.maximum(support, _MIN_SUPPORT))
    noisy = features.copy()
    noisy[:, ESTIMATE] += noise[0] * features[:, SPREAD] * np.sqrt(features[:, EXPOSURE])
    noisy[:, [SPREAD, NEAR_SPREAD]] *= np.exp(noise[1, :, None])
    noisy[:, SKEW] += 2 * noise[2]
    return noisy


@kernel
def _read_spreads(
    voters: Voters,
    weighting: Weighting,
    outcomes: Outcomes,
    point_of_row: np.ndarray,
    exposures: np.ndarray,
    are_ratios: bool,
    features: np.ndarray,
) -> None:
    """Fill in (FEATURES, m): the voters' mean distance, and how their outcomes deviate.

    NEAR_SPREAD weights the deviations as the weighting does. SPREAD and SKEW give near and far the
    same weight, which is steadier. `exposures` is by row, or empty. Deviations of ratios to a trend
    are turned back into amounts. With `point_of_row` empty, every row is read.
    """
    factors, counts, starts, first = weighting.factors, voters.counts, voters.starts, outcomes.first
    values, sample_weights = outcomes.values, outcomes.sample_weights
    sums, rows = outcomes.sums, outcomes.rows
    for query in range(features.shape[1]):
        # Unsigned indices spare each access a test for counting from the end.
        own = range(np.uint64(voters.offsets[query]), np.uint64(weighting.stops[query]))
        plain_votes = distance = votes = moment = 0.0
        for voter in own:
            vote = factors[voter] * voters.sample_weights[voter]
            plain_votes += vote
            distance += vote * voters.distances[voter]
            place = np.uint64(starts[voter])
            weight, total = sample_weights[place], sample_weights[place] * values[place]
            if counts[voter] > 1:
                stop = starts[voter] + counts[voter]
                weight, total = run_totals(values, sample_weights, sums, starts[voter], stop)
            votes += factors[voter] * weight
            moment += factors[voter] * total
        if not (votes > 0 and plain_votes > 0):
            features[:, query] = 0.0
            continue

        mean = moment / votes
        total = spread = near = squares = signed_squares = 0.0
        for voter in own:
            position, stride, stop = float(starts[voter]), 1.0, starts[voter] + counts[voter]
            if len(point_of_row):
                # The sample is fixed by the whole point. One fixed by the run would depend on where
                # the row that is left out cuts it, and so on that row's outcome.
                point = point_of_row[rows[starts[voter]]]
                stride = max(1.0, (first[point + 1] - first[point]) / _SAMPLED)
                turn = np.ceil((position - first[point]) / stride - 0.5)
                position = max(position, first[point] + (turn + 0.5) * stride)
            while position < stop:
                place = np.uint64(np.int64(position))
                position += stride
                weight, deviation = stride * sample_weights[place], values[place] - mean
                if abs(deviation) <= _ROUNDING * abs(mean):
                    deviation = 0.0  # or equal outcomes would have a skew of ±1, by chance
                if len(exposures):
                    deviation *= np.sqrt(exposures[rows[place]])
                size = weight * abs(deviation)
                total += weight
                spread += size
                near += factors[voter] * size
                squares += size * abs(deviation)
                signed_squares += size * deviation
        unit = votes / plain_votes if are_ratios else 1.0  # a ratio's weight has its trend in it
        features[DISTANCE, query] = distance / plain_votes
        features[SPREAD, query] = unit * spread / total if total > 0 else 0.0
        features[NEAR_SPREAD, query] = unit * near / votes
        features[SKEW, query] = signed_squares / squares if 0 < squares < np.inf else 0.0
