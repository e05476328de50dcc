"""Which rows calibrate each fit, and the calibrations that they give.

Each fold's model learns its own distance and k, so its features come in units of its own. They are
converted to the final model's by comparing the two models on one reference sample, whose own
outcomes play no part in the comparison.
"""

from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from nearwise.data.dataset import Dataset, join_rows, take_optional, take_rows
from nearwise.data.sampling import hash_rows
from nearwise.knn.model import KNN, QueryBatch
from nearwise.knn.rule import weighting_for
from nearwise.knn.summaries import support
from nearwise.knn.voters import Detail
from nearwise.learn.calibration import (
    DISTANCE,
    NEAR_SPREAD,
    SPREAD,
    AmountCalibration,
    Calibration,
    ClassCalibration,
)
from nearwise.learn.conformal import amounts, classes
from nearwise.learn.conformal.features import (
    AMOUNT_DETAIL,
    CalibrationRows,
    amount_features,
    feature_rule,
    jittered,
)
from nearwise.learn.cross_validation import sample
from nearwise.learn.fit import OVERALL, Fit, GapFit
from nearwise.learn.gaps import Pattern

_MAX_ROWS = 20_000  # of one fold: more would move the coverage by under a quarter of a point
_MAX_CELLS = 10_000_000  # rows × classes
_REFERENCE_ROWS = 2_000  # which fix a typical distance or spread to within a few percent
_MIN_IN_GROUP = 100  # out-of-fold rows; a smaller `by` group is calibrated with the others


class _Searched(NamedTuple):
    """What one model's search shows of m training rows."""

    queries: np.ndarray
    answered: np.ndarray  # whether the row may use any other
    distances: np.ndarray
    features: np.ndarray  # (m, FEATURES), or (m, classes) probabilities
    support: np.ndarray | None  # for amounts, the effective number of neighbours

    @property
    def usual_distance(self) -> float:
        distances = self.distances[self.answered & (self.distances > 0)]
        return float(np.median(distances)) if len(distances) else 1.0


class Calibrator:
    """Calibrates one fit. `family` has the calibrators of all its response's fits, by group."""

    def __init__(self, fit: Fit, family: dict[int, "Calibrator"]) -> None:
        self._fit, self._family = fit, family

    def calibration(self, fit: Fit) -> Calibration:
        """That of this fit or one of its `GapFit`s. It is made once, and saved with the fit."""
        if fit.calibration is None:
            calibration = self._with_gaps(fit) if isinstance(fit, GapFit) else self._learned
            if isinstance(calibration, AmountCalibration) and (drift := self._fit.learned.drift):
                # The neighbours may run later than the rows that were learned from.
                last = float(self._fit.knn.data.table.values[:, drift.field].max())
                reach = max(0.0, drift.reach - (last - drift.last))
                calibration = replace(calibration, drift=replace(drift, last=last, reach=reach))
            fit.calibration = calibration
        return fit.calibration

    def thresholds(self, fit: Fit, level: float) -> classes.Thresholds:
        """For the sets of this fit or one of its `GapFit`s."""
        saved = self.calibration(fit)
        assert isinstance(saved, ClassCalibration)
        if not saved.by_class:
            assert isinstance(self._learned, ClassCalibration)
            return classes.upgraded_thresholds(saved, self._learned, level)
        own = classes.thresholds_at(saved, level)
        if not isinstance(fit, GapFit):
            return own
        # Its rows took part in learning, and a gap must never make a class harder to admit.
        usual, gaps = self.thresholds(self._fit, level), dict(fit.pattern.gaps)
        by_blank = {column: each for column, each in usual.by_blank.items() if column not in gaps}
        return classes.Thresholds(np.minimum(usual.by_class, own.by_class), by_blank, usual.rare)

    @cached_property
    def cross_validation(self) -> list[tuple[Calibration, CalibrationRows]]:
        """Each part of the rows, with a calibration on the others or, in time order, the earlier.

        With `by`, the rows are those behind the groups' calibrations.
        """
        routed, pairs = self._groups or [self], []
        large = [each for each in routed if each._has_enough]
        sources = [(each, each._rows, np.ones(len(each._rows.actual), bool)) for each in large]
        if len(sources) < len(routed):
            # A larger group that lends its rows is judged by its own calibration, and only once.
            rows, sizes = self._small_groups_rows(), [len(each._rows.actual) for each in routed]
            is_small = np.repeat([not each._has_enough for each in routed], sizes)
            sources.append((self, rows, is_small[: len(rows.actual)]))
        for each, rows, judged in sources:
            parts, in_time = rows.parts, each._fit.data.separation == "time"
            for part in np.unique(parts[judged]):
                others = rows.take(parts < part if in_time else parts != part)
                pairs.append((each._learn(others), rows.take((parts == part) & judged)))
        return pairs

    def _learn(self, rows: CalibrationRows, usual_distance: float = 1.0) -> Calibration:
        fit = self._fit
        if fit.data.response.classes:
            return classes.calibrate(rows, usual_distance)
        pool = fit.splits.pool(refit=True)
        outcomes = fit.data.outcomes[pool][~fit.data.is_outlier[pool]]
        return amounts.calibrate(rows, usual_distance, fit.data, outcomes)

    @cached_property
    def _learned(self) -> Calibration:
        usual_distance = self._reference[1].usual_distance
        if self._has_enough:
            return self._learn(self._rows, usual_distance)
        return replace(self._family[OVERALL]._of_small_groups, usual_distance=usual_distance)

    # Groups of the `by` column

    @property
    def _groups(self) -> Sequence["Calibrator"]:
        """The smallest first."""
        groups = (each for group, each in self._family.items() if group != OVERALL)
        return sorted(groups, key=lambda each: len(each._fit.pool))

    @property
    def _has_enough(self) -> bool:
        return self._fit.group == OVERALL or len(self._rows.actual) >= _MIN_IN_GROUP

    @cached_property
    def _of_small_groups(self) -> Calibration:
        return self._learn(self._small_groups_rows())

    def _small_groups_rows(self) -> CalibrationRows:
        """The rows of all groups that lack enough, and of the next smallest if those are few."""
        pieces, count = [], 0
        for each in self._groups:
            if count >= (_MAX_ROWS if len(each._fit.pool) < _MIN_IN_GROUP else _MIN_IN_GROUP):
                break
            pieces.append(each._rows)
            count += len(each._rows.actual)
        return join_rows(pieces)

    # Rows with gaps

    def _with_gaps(self, fit: GapFit) -> Calibration:
        """Calibrate on training rows that are given the same gaps.

        This is missing data augmentation (Zaffran et al., 2023).
        """
        if not fit.pattern.needs_calibration:
            return self.calibration(self._fit)
        rows, usual_distance = self._probed(fit.pattern)
        for other in self._groups if fit.group != OVERALL else ():
            if other is not self and len(rows.actual) < _MIN_IN_GROUP:
                rows = join_rows([rows, other._probed(fit.pattern)[0]])
        calibration = self._learn(rows, usual_distance)
        if isinstance(calibration, ClassCalibration) or not fit.params.automatic:
            return calibration
        return amounts.widened(calibration, rows, self._optimism(fit.learned.has_trees))

    @cached_property
    def _optimism(self) -> Callable[[bool], float]:
        """How much error trying the model on its own rows hides, with its trees or without."""
        calibration, knn = self.calibration(self._fit), self._fit.knn
        assert isinstance(calibration, AmountCalibration)

        def measure(has_trees: bool) -> float:
            rows = self._probed(Pattern(), knn if has_trees else knn.additive)[0]
            return amounts.optimism(calibration, rows)

        return cache(measure)

    def _probed(self, pattern: Pattern, model: KNN | None = None) -> tuple[CalibrationRows, float]:
        """Training rows with these gaps, each left out of its search; and their usual distance."""
        data, model = self._fit.gaps.probe_with(pattern), model or self._fit.gaps.model(pattern)
        if data.response.classes:  # whose scores cannot be widened afterwards
            model = model.additive
        found = _search(model, model, data)
        return _calibration_rows(data, found, self._scaled(found, found)), found.usual_distance

    # Out-of-fold rows

    @cached_property
    def _rows(self) -> CalibrationRows:
        pieces = [self._fold_rows(model, data) for model, data in self._fit.out_of_fold.models()]
        return join_rows(pieces) if pieces else self._probed(Pattern())[0].take(np.arange(0))

    @cached_property
    def _reference(self) -> tuple[Dataset, _Searched]:
        """A sample of the neighbours, and how the final model sees it."""
        data = sample(self._fit.knn.data, _REFERENCE_ROWS, seed=0)
        return data, _search(self._fit.knn, self._fit.knn, data)

    def _fold_rows(self, model: KNN, data: Dataset) -> CalibrationRows:
        n_classes, (reference, final) = len(data.response.classes), self._reference
        data = sample(data, min(_MAX_ROWS, _MAX_CELLS // max(1, n_classes)), seed=0)
        found, usual = (_search(model, self._fit.knn, rows) for rows in (data, reference))
        features = self._scaled(found, usual)
        if n_classes:
            ours, theirs = self._scaled(usual, usual), self._scaled(final, final)
            return _calibration_rows(data, found, classes.same_rank(features, ours, theirs))
        for spread in (SPREAD, NEAR_SPREAD):
            own, wanted = usual.features[:, spread].mean(), final.features[:, spread].mean()
            features[:, spread] *= wanted / own if own > 0 else 0.0
        return _calibration_rows(data, found, features)

    def _scaled(self, found: _Searched, usual: _Searched) -> np.ndarray:
        """Features or class scores, with distances in units of the usual one."""
        if self._fit.data.response.classes:
            prior = self._fit.knn.training.prior
            return classes.class_scores(
                found.features, found.distances, usual.usual_distance, prior
            )
        features = found.features.copy()
        features[:, DISTANCE] /= usual.usual_distance
        return features


def _search(model: KNN, final: KNN, data: Dataset) -> _Searched:
    """Search for training rows, each among the rows that it may use."""
    own, rule = model.learned.rule, feature_rule(model, final)

    def read(batch: QueryBatch) -> _Searched:
        voters = batch.voters
        weigh_by = cache(partial(weighting_for, voters=voters, training=model.training))
        estimates = next(model.estimates([own], batch, weigh_by))
        answered = np.diff(voters.offsets) > 0
        if data.response.classes:
            distances = classes.nearest_distances(batch)
            return _Searched(batch.queries, answered, distances, estimates, None)
        exposures = take_optional(data.exposures, batch.queries)
        features = amount_features(model, batch, weigh_by(rule), estimates, exposures)
        counts = support(voters, weigh_by(rule))
        return _Searched(batch.queries, answered, features[:, DISTANCE], features, counts)

    of_amounts = not data.response.classes
    rules, detail = ([own, rule], AMOUNT_DETAIL) if of_amounts else ([own], Detail.POOLED)
    exclusion = data.excluded_from(model.data)
    found = join_rows(model.map_batches(read, data.table.values, rules, exclusion, detail))
    return take_rows(found, np.argsort(found.queries))


def _calibration_rows(data: Dataset, found: _Searched, features: np.ndarray) -> CalibrationRows:
    values, keys = data.table.values, data.keys
    if data.separation not in ("groups", "time"):
        keys = hash_rows(values, data.outcomes)
    if found.support is None:
        noisy, certain = features[:, :0], classes.certain_members(data.response, found.features)
    else:
        noisy, certain = jittered(features, found.support, data), features[:, :0]
    arrays = features, noisy, certain, values, data.outcomes, data.weights, keys.astype(float)
    return CalibrationRows(*arrays).take(found.answered & ~data.is_outlier)
