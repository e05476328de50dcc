"""A fit's conformal calibration, as it is saved. `learn.conformal` makes and uses it."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from nearwise.data.table import Field
from nearwise.knn.drift import Drift
from nearwise.records import require, require_array

# What is read off each query's neighbourhood. A curve's source is one of these, or a predictor.
FEATURES = ESTIMATE, SPREAD, NEAR_SPREAD, SKEW, DISTANCE, EXPOSURE = range(6)
MAX_BANDS = 8  # of the estimate; the widths follow any finer change


class Distribution(Struct, frozen=True):
    """The nonconformity scores of n rows."""

    scores: np.ndarray  # (n,) ascending
    shares: np.ndarray  # (n + 1,) the share of the weight before each score, and then 1
    count: float  # how many rows of equal weight would be as informative

    def check(self) -> None:
        require_array(self.scores, "f8", None)
        require_array(self.shares, "f8", len(self.scores) + 1, within=(0, 1))
        rising = (np.diff(self.scores) >= 0).all() and (np.diff(self.shares) >= 0).all()
        require(rising and self.shares[-1] == 1, "the scores are out of order")
        require(
            (self.count > 0) == bool(len(self.scores)) and self.count >= 0, "the count is wrong"
        )


class Widths(Struct, frozen=True):
    """How far an outcome typically falls below its estimate, and above.

    Each is (spread + spread_offset) × √exposure × exp(the sum of some piecewise-linear curves).
    """

    spread_offset: float  # the median error, so that neighbours who agree still give a width
    sources: np.ndarray  # (curves,) a feature, or len(FEATURES) + a predictor's position
    starts: np.ndarray  # (curves + 1,) curve i owns knots[starts[i]:starts[i + 1]]
    knots: np.ndarray
    effects: np.ndarray  # (knots, 2) below and above

    def check(self) -> None:
        require_array(self.sources, "i8", None, within=(0, np.inf))
        require_array(self.knots, "f8", None)
        require_array(self.starts, "i8", len(self.sources) + 1, within=(0, len(self.knots)))
        require_array(self.effects, "f8", len(self.knots), 2)
        require((np.diff(self.starts) > 0).all(), "a curve has no knot")
        require(0 < self.spread_offset < np.inf, "the widths are not positive")


class AmountCalibration(Struct, frozen=True, tag="amounts"):
    """A score is an error divided by the width on its side."""

    usual_distance: float  # the model's usual distance to its neighbours
    widths: Widths
    overall: Distribution
    edges: np.ndarray  # (bands - 1,) estimates that divide the rows into bands
    bands: tuple[Distribution, ...]
    floor: float | None  # no outcome lies below this
    ceiling: float | None
    steps: np.ndarray  # every value that the response takes, if they are few
    whole: bool = False  # whether every outcome is a whole number
    blank_factors: tuple[float, ...] = ()  # by predictor: what a blank multiplies the widths by
    drift: Drift | None = None  # which widens them for rows after the last in training

    def check(self) -> None:
        require(all(1 <= each < np.inf for each in self.blank_factors), "a factor is out of range")
        require_array(self.edges, "f8", len(self.bands) - 1)
        require(len(self.bands) <= MAX_BANDS, "there are too many bands")
        require_array(self.steps, "f8", None)
        require(0 < self.usual_distance < np.inf, "the usual distance is not positive")


class ClassCalibration(Struct, frozen=True, tag="classes"):
    """A score is the probability that the right class was given."""

    usual_distance: float
    overall: Distribution
    by_class: tuple[Distribution, ...] = ()  # files of formats 1 and 2 have none
    blank_columns: tuple[int, ...] = ()  # the predictors that were often blank
    by_blank: tuple[Distribution, ...] = ()  # of the rows that are blank in each

    def check(self) -> None:
        require(len(self.blank_columns) == len(self.by_blank), "a column has no scores")
        require(0 < self.usual_distance < np.inf, "the usual distance is not positive")


Calibration = AmountCalibration | ClassCalibration


def with_levels(calibration: Calibration, fields: Sequence[Field]) -> Calibration:
    """For fields that may have gained levels, which get the widths of an unseen one."""
    if isinstance(calibration, ClassCalibration):
        return calibration
    widths = calibration.widths
    for curve, position in enumerate((widths.sources - len(FEATURES)).tolist()):
        start, stop = widths.starts[curve : curve + 2]
        is_category = position >= 0 and fields[position].kind == "category"
        if is_category and len(fields[position].levels) > widths.knots[stop - 1] + 1:
            new = np.arange(widths.knots[stop - 1] + 1, len(fields[position].levels))
            widths = replace(
                widths,
                starts=widths.starts + len(new) * (np.arange(len(widths.starts)) > curve),
                knots=np.insert(widths.knots, stop, new),
                effects=np.insert(widths.effects, [stop] * len(new), widths.effects[start], axis=0),
            )
    return replace(calibration, widths=widths)


def check_calibration(calibration: Calibration, predictors: int, classes: int) -> None:
    """Require that a calibration belongs to a model of this kind."""
    of_classes = isinstance(calibration, ClassCalibration)
    require(of_classes == bool(classes), "the calibration is foreign")
    if isinstance(calibration, AmountCalibration):
        known = calibration.widths.sources < len(FEATURES) + predictors
        require(known.all(), "a curve belongs to no column")
        require(
            not calibration.drift or calibration.drift.field < predictors, "a drift has no time"
        )
        require(len(calibration.blank_factors) in (0, predictors), "a factor has no column")
    else:
        require(len(calibration.by_class) in (0, classes), "the scores are of other classes")
        require(set(calibration.blank_columns) <= set(range(predictors)), "scores have no column")
