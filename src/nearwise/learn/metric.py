"""Metric learning by neighbourhood components analysis (NCA).

Each row is predicted from a softmax over the other rows, and the leave-one-out loss is minimised
by gradient descent. For classes this is NCA (Goldberger et al., 2005), and for amounts it is metric
learning for kernel regression (MLKR; Weinberger and Tesauro, 2007). It departs from both in that:

- The kernel is exp(-distance) and not a Gaussian, as in the fitted model's "exponential" weights.
- The projection acts on learned *axes*: a monotone curve per number, and an embedding per
  category. The additive trend is appended as further coordinates.
- Adam (Kingma and Ba, 2015) runs on mini-batches, under an L2 penalty that shrinks a small table's
  metric toward the initial one.

Gradients are written out by hand, and tested against finite differences.
"""

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from nearwise.knn.curves import interpolate, interpolate_transposed
from nearwise.knn.terms import INTERACTIONS
from nearwise.learn.cross_validation import Fold
from nearwise.learn.knots import ColumnKnots
from nearwise.learn.sample import LearningSample
from nearwise.learn.trend import Trend
from nearwise.params import Params
from nearwise.threads import map_in_threads, stop_if_abandoned

T = TypeVar("T")


class ParameterBlocks(NamedTuple, Generic[T]):
    """One item per block of parameters. Parameters are offsets from the initial metric."""

    log_scale: T  # (1,) of all coordinates: the inverse of the kernel's bandwidth
    log_weights: T  # (d,) of each axis
    log_trend_weight: T  # (1,)
    log_slopes: T  # (d, nodes) of each segment of a number's curve
    smooth_log_slopes: T  # (d, nodes) the same, each spread over neighbouring segments
    embedding: T  # (d, nodes) of levels, and of "missing"
    projection: T  # (d, width)
    nuisance: T  # (1,) the loss's own parameter


# L2 penalties, as precisions of normal priors. Every row informs the scale and the trend's weight,
# so they are nearly free. The projection has d² entries to overfit with, so its penalty is also
# multiplied by d. The loss multiplies that of its nuisance parameter.
_PENALTIES = ParameterBlocks[float](
    log_scale=0.1, log_weights=5, log_trend_weight=1, log_slopes=5, smooth_log_slopes=5,
    embedding=5, projection=20, nuisance=1,
)  # fmt: skip
# Relative learning rates, lower where one parameter moves many distances at once. That of the
# projection is also divided by √d, since each coordinate sums d entries.
_LEARNING_RATES = ParameterBlocks[float](
    log_scale=0.7, log_weights=1, log_trend_weight=1, log_slopes=1, smooth_log_slopes=0.5,
    embedding=0.7, projection=0.5, nuisance=1,
)  # fmt: skip

# Adam. There are few steps, so they are long and its moving averages are short.
_LEARNING_RATE, _BETA_1, _BETA_2 = 0.09, 0.8, 0.95
_STEPS_PER_ROOT_ROW, _MIN_STEPS, _MAX_STEPS = 1.6, 30, 400  # stopping early also regularises
_BATCH_ROWS, _BATCH_QUERIES = 2048, 256  # a step costs their product; few candidates blur detail

# The initial metric.
_INITIAL_SCALE = 5.0  # the coordinates' total deviation, in bandwidths, so the kernel is local
_INITIAL_TREND_WEIGHT = 0.4  # relative to all the axes together, which must still lead
_BASE_WEIGHT = 0.3  # added to a column's relative effect, since it may act only in interactions
_RANK_SHARE = 0.3  # of a number's curve that follows its ranks, which spreads a skewed column
_MISSING_WEIGHT = 0.5  # of the axis for "missing", which should count for less than the value
_FURTHER_AXIS_WEIGHT = 0.8  # after a category's first, so that it does not outweigh a number
_EMBEDDING_SCALE = 1.2  # puts two levels about as far apart as two random values of a number
_RANDOM_EMBEDDING_SCALE = 0.7  # random distances between levels mean nothing, so start them small
_SMOOTHING_SEGMENTS = 2.5  # the Gaussian's deviation, so that a slope can change over a region

# Limits on size, which bound the time of a step and of every later search.
_EMBEDDING_WIDTH, _MAX_WIDTH, _MAX_TREND_WIDTH = 4, 64, 8
_PCA_ROWS = 1024  # enough to find the directions to start from
# Rarer levels share one node, and differ in the trend alone.
_LEVEL_BUDGET, _LEVELS_PER_COLUMN = 4096, (60, 512)  # over all columns, and its range for one
_MIN_LEVEL_ROWS = 3  # with fewer, a row could move its own level to fit its outcome

# The losses.
_SOFTENING = 0.01  # added to squared distances, since the root has no derivative at zero
_EXCLUDED = 1e6  # the distance to a row that a query may not use
_MIN_LOG_WEIGHT = -30  # avoids subnormal numbers, which are slow
_UNADJUSTED_SHARE = 0.1  # of the loss without the trend, so that neighbours are alike in it too
_VARIANCE_UPDATE = 0.2  # a batch's part in the moving average that normalises the gradient
_MIN_RELATIVE_RATE = 0.1  # of the mean, so that no row's inverse variance dominates a batch
_WINSOR_FACTOR, _MIN_WINSOR_LIMIT = 4, 0.1  # upper quartiles of |residual|; a floor for exact fits


def learn_metric(
    sample: LearningSample,
    folds: Sequence[Fold],
    trends: Sequence[Trend],
    overall_trend: Trend,
    params: Params,
) -> tuple[list[np.ndarray], np.ndarray]:
    """The (slots, width) heights of each fold's encoder, and those of the final one.

    The final metric is the folds' average, which cancels much of the noise that each has fitted.
    With too few rows for a fold, it is the initial metric. So it is for sparse rates: a batch has
    too few claims to learn from, and its noise would move every quote with the seed.
    """
    axes = FeatureAxes(sample)
    positions, adjusts = axes.positions(), params.summary == "auto"
    projection = axes.initial_projection(positions, overall_trend)

    def learn_fold(index: int) -> LearnedMetric:
        learner = MetricLearner(axes, positions, projection, trends[index], adjusts)
        if sample.is_sparse:
            return learner.initial_metric()
        return learner.fit(folds[index].train, np.random.default_rng([params.random_state, index]))

    metrics = map_in_threads(learn_fold, range(len(folds)), params.n_jobs)
    averaged = metrics or [
        MetricLearner(axes, positions, projection, overall_trend, adjusts).initial_metric()
    ]
    final = LearnedMetric(*(np.mean(part, axis=0) for part in zip(*averaged, strict=True)))
    by_fold = [axes.encoder_heights(*pair) for pair in zip(metrics, trends, strict=True)]
    return by_fold, axes.encoder_heights(final, overall_trend)


class LearnedMetric(NamedTuple):
    """A metric in a form that can be averaged. Shapes are as in `ParameterBlocks`."""

    log_weights: np.ndarray
    log_trend_weight: float
    log_slopes: np.ndarray
    embedding: np.ndarray
    projection: np.ndarray


class FeatureAxis(NamedTuple):
    """Arrays are by *node*: a number's slot, or a category's level once the rare are pooled."""

    column: ColumnKnots
    node_of_slot: np.ndarray
    rises: np.ndarray  # to each knot from the one before; all zero for an embedding
    shares: np.ndarray  # of the rows with a value, at each knot
    embedding: np.ndarray  # the initial heights of the nodes that are not knots
    weight: float


class FeatureAxes:
    """The d axes of all the columns, as (d, nodes) arrays padded with zeros."""

    def __init__(self, sample: LearningSample) -> None:
        random, rows = np.random.default_rng(0), len(sample.rows)
        max_levels = int(np.clip(_LEVEL_BUDGET // len(sample.columns), *_LEVELS_PER_COLUMN))
        self.sample = sample
        self.axes: list[FeatureAxis] = []
        for column in sample.columns:
            if column.view in INTERACTIONS:  # neighbours in its parts are already alike in it
                continue
            if column.angles is not None:
                self.axes += _cycle_axes(column, column.angles)
            elif column.scores is None:
                self.axes += _category_axes(column, rows, max_levels, random)
            else:
                self.axes += _number_axes(column)
        nodes = max(len(axis.rises) for axis in self.axes) + 1
        self.rises, self.shares, self.embedding, self.is_knot, self.is_embedded = np.zeros(
            (5, len(self.axes), nodes), np.float32
        )
        for index, axis in enumerate(self.axes):
            size = len(axis.rises)
            knots = size - 1 if axis.rises.any() else 0
            self.rises[index, :size], self.shares[index, :size] = axis.rises, axis.shares
            self.embedding[index, :size] = axis.embedding
            self.is_knot[index, :knots] = self.is_embedded[index, knots:size] = 1
        gaps = np.subtract.outer(np.arange(nodes), np.arange(nodes)) / _SMOOTHING_SEGMENTS
        smoother = np.exp(-0.5 * np.minimum(gaps**2, 40))  # the cap avoids subnormal numbers
        self.smoother = (smoother / np.linalg.norm(smoother, axis=0)).astype(np.float32)

    def positions(self) -> np.ndarray:
        """(n, d) float32: each row's fractional node on each axis."""
        positions = self.sample.positions.take([axis.column.field for axis in self.axes], axis=1)
        for index, axis in enumerate(self.axes):
            if axis.column.scores is None:
                slots = np.rint(positions[:, index]).astype(np.int64)
                positions[:, index] = axis.node_of_slot[slots]
        return positions

    def initial_weights(self, trend: Trend) -> np.ndarray:
        """(d,) of unit length: between equal weights, and each column's effect in the trend."""
        heights = trend.curves.heights
        effects = {
            column.field: np.sqrt(column.shares @ np.square(heights[column.slots]).sum(axis=1))
            for column in self.sample.columns
        }
        typical = np.sqrt(np.mean(np.square(list(effects.values())))) + 1e-10
        relative = np.array([effects[axis.column.field] for axis in self.axes]) / typical
        weights = [axis.weight for axis in self.axes] * np.sqrt(_BASE_WEIGHT + relative)
        return weights / np.linalg.norm(weights)

    def initial_projection(self, positions: np.ndarray, trend: Trend) -> np.ndarray:
        """(d, width): the identity or, if that is too wide, the axes' principal components."""
        if len(self.axes) <= _MAX_WIDTH:
            return np.eye(len(self.axes), dtype=np.float32)
        values = positions[:: 1 + len(positions) // _PCA_ROWS].copy()
        zeros = np.zeros_like(self.rises)
        interpolate(values, self._heights(zeros, zeros), values)
        weighted = values * self.initial_weights(trend)
        return np.linalg.svd(weighted, full_matrices=False)[2][:_MAX_WIDTH].T.astype(np.float32)

    def weighted_heights(self, metric: LearnedMetric) -> np.ndarray:
        """(d, nodes) each axis's value at each node, before the projection."""
        heights = self._heights(metric.log_slopes, metric.embedding)
        return heights * np.exp(metric.log_weights)[:, None]

    def slope_gradient(self, gradient: np.ndarray, log_slopes: np.ndarray) -> np.ndarray:
        """Backpropagate a gradient in the unweighted heights to the log slopes."""
        gradient = gradient * self.is_knot
        gradient -= gradient.sum(axis=1, keepdims=True) * self.shares
        return gradient[:, ::-1].cumsum(axis=1)[:, ::-1] * self.rises * np.exp(log_slopes)

    def encoder_heights(self, metric: LearnedMetric, trend: Trend) -> np.ndarray:
        """(slots, width): the axes, the projection and the trend, as one set of curves."""
        curves = np.zeros((len(self.sample.knots.values), metric.projection.shape[1]))
        heights = self.weighted_heights(metric)
        for axis, by_node, direction in zip(self.axes, heights, metric.projection, strict=True):
            by_slot = by_node[axis.node_of_slot, None].astype(np.float64)
            if axis.rises.any():
                by_slot[-1] *= axis.column.shares[-1] > 0  # an unseen "missing" sits at the centre
            else:
                by_slot = axis.column.centred(by_slot)
            curves[axis.column.slots] += by_slot * direction
        of_trend = trend.curves.heights @ trend_projection(trend)
        return np.hstack([curves, of_trend * np.exp(metric.log_trend_weight)])

    def _heights(self, log_slopes: np.ndarray, embedding: np.ndarray) -> np.ndarray:
        curves = (self.rises * np.exp(log_slopes)).cumsum(axis=1)
        curves -= (curves * self.shares).sum(axis=1, keepdims=True)
        return curves * self.is_knot + self.embedding + embedding * self.is_embedded


def _number_axes(column: ColumnKnots) -> list[FeatureAxis]:
    """A monotone curve, and an indicator if any value is missing."""
    shares, slots = column.shares, np.arange(len(column.shares))
    rises, zeros = np.concatenate([[0], column.gaps(_RANK_SHARE), [0]]), np.zeros(len(slots))
    present = np.append(shares[:-1] / shares[:-1].sum(), 0)
    axes = [FeatureAxis(column, slots, rises, present, zeros, 1.0)]
    if shares[-1]:
        indicator = (slots == slots[-1]) - shares[-1]
        axes.append(FeatureAxis(column, slots, zeros, zeros, indicator, _MISSING_WEIGHT))
    return axes


def _cycle_axes(column: ColumnKnots, angles: np.ndarray) -> list[FeatureAxis]:
    """An embedding that starts as a circle. Its two ends share a node, so that it stays closed."""
    steps = len(angles) - 1
    node_of_slot, zeros = np.append(np.arange(steps), [0, steps]), np.zeros(steps + 1)
    circle = [np.append(wave(angles[:-1]), 0) for wave in (np.cos, np.sin)]
    return [FeatureAxis(column, node_of_slot, zeros, zeros, each, 1.0) for each in circle]


def _category_axes(
    column: ColumnKnots, rows: int, max_levels: int, random: np.random.Generator
) -> list[FeatureAxis]:
    """An embedding of the levels: a regular simplex if that fits, and otherwise a random one."""
    common = np.argsort(-column.shares, kind="stable")[:max_levels]
    min_rows = _MIN_LEVEL_ROWS if np.count_nonzero(column.shares) > _EMBEDDING_WIDTH + 1 else 1
    common = common[column.shares[common] * rows > min_rows - 0.5]
    node_of_slot = np.full(len(column.shares), len(common))
    node_of_slot[common] = np.arange(len(common))
    shares = np.bincount(node_of_slot, column.shares)
    size, width = len(shares), max(1, int(np.count_nonzero(shares)) - 1)
    if width <= _EMBEDDING_WIDTH:
        embedding = np.linalg.svd((np.eye(size) - shares) * np.sqrt(shares)[:, None])[2][:width]
    else:
        embedding = np.linalg.qr(random.standard_normal((size, _EMBEDDING_WIDTH)))[0].T
        embedding *= _RANDOM_EMBEDDING_SCALE * np.sqrt(size / _EMBEDDING_WIDTH)
    axes, zeros = [], np.zeros(size)
    for index, row in enumerate(embedding):
        centred = _EMBEDDING_SCALE * (row - shares @ row)
        weight = _FURTHER_AXIS_WEIGHT if index else 1.0
        axes.append(FeatureAxis(column, node_of_slot, zeros, zeros, centred, weight))
    return axes


def trend_projection(trend: Trend) -> np.ndarray:
    """(trend's width, coordinates): from the trend to coordinates of unit total variance."""
    width = trend.fitted.shape[1]
    projection = np.array([[-1.0], [1.0]]) if width == 2 else np.eye(width)
    if width > _MAX_TREND_WIDTH:
        return projection[:, :0]
    return projection / (np.sqrt((trend.fitted @ projection).var(axis=0).sum()) + 1e-9)


class MetricLearner:
    """The optimiser for one fold. All the parameters are views of one flat array."""

    def __init__(
        self,
        axes: FeatureAxes,
        positions: np.ndarray,
        projection: np.ndarray,
        trend: Trend,
        adjusts: bool,
    ) -> None:
        self.axes, self.positions, self.projection = axes, positions, projection
        sample = axes.sample
        self.loss = NCALoss(sample) if sample.n_classes else MLKRLoss(sample, trend, adjusts)
        self.log_weights = np.log(_INITIAL_SCALE * axes.initial_weights(trend)).astype(np.float32)
        self.trend = (trend.fitted @ trend_projection(trend)).astype(np.float32)
        by_node = axes.rises.shape
        self.shapes = [(1,), by_node[:1], (1,), by_node, by_node, by_node, projection.shape, (1,)]
        self.stops = np.cumsum([np.prod(shape) for shape in self.shapes])

    def fit(self, train: np.ndarray, random: np.random.Generator) -> LearnedMetric:
        """Run Adam on these rows of the sample."""
        d = len(self.axes.axes)
        penalties = self._per_parameter(
            _PENALTIES._replace(projection=_PENALTIES.projection * d, nuisance=self.loss.penalty)
        )
        penalties /= max(float(self.axes.sample.sample_weights[train].sum()), 1.0)
        rates = self._per_parameter(
            _LEARNING_RATES._replace(
                projection=_LEARNING_RATES.projection / np.sqrt(d), nuisance=self.loss.learning_rate
            )
        )
        flat, first_moment, second_moment = np.zeros((3, self.stops[-1]), np.float32)
        parameters, of_projection = self.unpack(flat), self.unpack(second_moment).projection
        steps = int(np.clip(_STEPS_PER_ROOT_ROW * np.sqrt(len(train)), _MIN_STEPS, _MAX_STEPS))
        for step in range(1, steps + 1):
            stop_if_abandoned()
            batch = random.choice(train, min(len(train), _BATCH_ROWS), replace=False)
            gradient = self.loss_and_gradient(parameters, batch)[1] + penalties * flat
            first_moment += (1 - _BETA_1) * (gradient - first_moment)
            second_moment += (1 - _BETA_2) * (gradient * gradient - second_moment)
            # The projection's entries share a second moment, or Adam would amplify their noise.
            of_projection += (1 - _BETA_2) * (of_projection.mean() - of_projection)
            rate = _LEARNING_RATE * min(1, 2 * (1 - step / (steps + 1)))  # decays from halfway
            rate *= (1 - _BETA_2**step) ** 0.5 / (1 - _BETA_1**step)
            flat -= rate * rates * first_moment / (np.sqrt(second_moment) + 1e-9)
        return self._metric(parameters)

    def initial_metric(self) -> LearnedMetric:
        return self._metric(self.unpack(np.zeros(self.stops[-1], np.float32)))

    def unpack(self, flat: np.ndarray) -> ParameterBlocks[np.ndarray]:
        parts = zip(np.split(flat, self.stops[:-1]), self.shapes, strict=True)
        return ParameterBlocks(*(part.reshape(shape) for part, shape in parts))

    def loss_and_gradient(
        self, parameters: ParameterBlocks[np.ndarray], batch: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """The batch's loss without the penalty, and its gradient as a flat array."""
        axes, metric = self.axes, self._metric(parameters)
        heights, positions = axes.weighted_heights(metric), self.positions[batch]
        values = np.empty_like(positions)
        interpolate(positions, heights, values)
        trend = self.trend[batch] * np.float32(np.exp(metric.log_trend_weight))
        coordinates = np.hstack([values @ metric.projection, trend])
        nuisance = self.loss.initial + float(parameters.nuisance[0])
        loss, d_coordinates, d_nuisance = leave_one_out_loss(
            axes.sample, self.loss, batch, coordinates, nuisance
        )

        d_projected, d_trend = np.split(d_coordinates, [metric.projection.shape[1]], axis=1)
        d_heights = np.zeros_like(heights)
        interpolate_transposed(positions, d_projected @ metric.projection.T, d_heights)
        d_weights, d_trend_weight = (d_heights * heights).sum(axis=1), (d_trend * trend).sum()
        d_heights *= np.exp(metric.log_weights)[:, None]
        d_slopes = axes.slope_gradient(d_heights, metric.log_slopes)
        gradient = ParameterBlocks(
            log_scale=d_weights.sum() + d_trend_weight,
            log_weights=d_weights,
            log_trend_weight=d_trend_weight,
            log_slopes=d_slopes,
            smooth_log_slopes=d_slopes @ axes.smoother.T,
            embedding=d_heights * axes.is_embedded,
            projection=values.T @ d_projected,
            nuisance=d_nuisance,
        )
        return loss, np.concatenate(gradient, axis=None, dtype=np.float32)

    def _metric(self, offsets: ParameterBlocks[np.ndarray]) -> LearnedMetric:
        of_trend = float((offsets.log_scale + offsets.log_trend_weight)[0])
        return LearnedMetric(
            log_weights=self.log_weights + offsets.log_weights + offsets.log_scale,
            log_trend_weight=of_trend + float(np.log(_INITIAL_SCALE * _INITIAL_TREND_WEIGHT)),
            log_slopes=offsets.log_slopes + offsets.smooth_log_slopes @ self.axes.smoother,
            embedding=offsets.embedding,
            projection=self.projection + offsets.projection,
        )

    def _per_parameter(self, by_block: ParameterBlocks[float]) -> np.ndarray:
        return np.repeat(np.array(by_block, np.float32), np.diff(self.stops, prepend=0))


class NCALoss:
    """Log loss under uniform label noise. The nuisance parameter is the log odds of the noise."""

    # It starts near 5%, and is free to move fast, since tables differ by orders of magnitude.
    initial, penalty, learning_rate = -3.0, 0.1, 2.0

    def __init__(self, sample: LearningSample) -> None:
        self.labels, self.chance = sample.outcomes.astype(np.int16), 1 / sample.n_classes

    def __call__(
        self, batch: np.ndarray, kernel: np.ndarray, query_weights: np.ndarray, nuisance: float
    ) -> tuple[float, np.ndarray, float]:
        """The loss, and its gradients in the (queries, batch) kernel's log and in the nuisance.

        The queries are the batch's first rows, and `query_weights` add up to 1.
        """
        labels = self.labels[batch]
        same_class = (labels[: len(kernel), None] == labels).astype(np.float32)
        totals = kernel.sum(axis=1)
        p_correct = np.einsum("ij,ij->i", same_class, kernel) / totals
        noise = float(1 / (1 + np.exp(-nuisance)))
        likelihood = (1 - noise) * p_correct + noise * self.chance
        d_correct = query_weights * (1 - noise) / likelihood  # of the log likelihood
        gradient = same_class  # in place, since it is the largest array
        gradient -= p_correct[:, None]
        gradient *= (-d_correct / totals)[:, None]
        gradient *= kernel
        loss = -query_weights @ np.log(likelihood)
        return float(loss), gradient, noise * float(d_correct @ (p_correct - self.chance))


class MLKRLoss:
    """Half the log of the mean squared error, which frees the gradient of the outcome's unit.

    The nuisance parameter is the share of the trend by which neighbours' outcomes are adjusted.
    """

    # It starts halfway, and a firm penalty and short steps keep it near the range from 0 to 1.
    initial, penalty, learning_rate = 0.5, 3.0, 0.5

    def __init__(self, sample: LearningSample, trend: Trend, adjusts: bool) -> None:
        outcomes, expected = sample.outcomes, trend.expected(sample)
        self.precisions, self.robust = np.ones_like(outcomes), sample.family == "robust"
        if sample.family == "rates":
            floored = np.maximum(expected, _MIN_RELATIVE_RATE)
            self.precisions = (floored**-sample.power).astype(np.float32)
        elif self.robust:  # a large residual is winsorised, and a gross one dropped
            residuals = outcomes - expected
            sizes = np.abs(residuals)
            limit = _WINSOR_FACTOR * np.quantile(sizes, 0.75)
            limit = max(limit, _MIN_WINSOR_LIMIT, sample.segment_size)
            is_gross = sizes >= _WINSOR_FACTOR * limit
            outcomes = expected + np.clip(residuals, -limit, limit) * ~is_gross
        targets = [outcomes, expected * adjusts, np.ones_like(expected)]
        self.targets = np.column_stack(targets).astype(np.float32)
        self.variances = np.zeros(2)  # moving averages, of the adjusted and the unadjusted errors

    def __call__(
        self, batch: np.ndarray, kernel: np.ndarray, query_weights: np.ndarray, nuisance: float
    ) -> tuple[float, np.ndarray, float]:
        """As for `NCALoss`."""
        targets, queries = self.targets[batch], len(kernel)
        sums = kernel @ targets
        means = sums[:, :2] / sums[:, 2:]
        unadjusted, trend_gaps = (means - targets[:queries, :2]).T
        errors = np.array([unadjusted - nuisance * trend_gaps, unadjusted])
        weighted = errors * query_weights * self.precisions[batch[:queries]]
        if self.robust:  # so that large errors have the gradient of an absolute loss
            sizes = np.abs(errors)
            weighted /= 1 + sizes / (sizes.mean(axis=1, keepdims=True) + 1e-9)
        variances = (weighted * errors).sum(axis=1) + 1e-8
        update = _VARIANCE_UPDATE if self.variances[0] else 1
        self.variances += (variances - self.variances) * update
        d_adjusted, d_unadjusted = weighted / self.variances[:, None]
        d_outcome = d_adjusted + _UNADJUSTED_SHARE * d_unadjusted
        d_means = np.column_stack([d_outcome, -nuisance * d_adjusted])
        d_sums = np.column_stack([d_means, -(d_means * means).sum(axis=1)]) / sums[:, 2:]
        gradient = d_sums.astype(np.float32) @ targets.T
        gradient *= kernel
        loss = np.log(variances) @ [0.5, 0.5 * _UNADJUSTED_SHARE]
        return float(loss), gradient, -float(d_adjusted @ trend_gaps)


def leave_one_out_loss(
    sample: LearningSample,
    loss: NCALoss | MLKRLoss,
    batch: np.ndarray,
    coordinates: np.ndarray,
    nuisance: float,
) -> tuple[float, np.ndarray, float]:
    """Predict the batch's first rows from those in it that they may use.

    Returns the mean loss, and its gradients in the (batch, width) coordinates and in the nuisance.
    """
    queries = slice(_BATCH_QUERIES)
    norms = np.einsum("ij,ij->i", coordinates, coordinates)
    ones = np.ones_like(norms)
    # With two more columns on each side, one product gives |a|² - 2ab + |b|².
    left = np.column_stack([-2 * coordinates[queries], ones[queries], norms[queries] + _SOFTENING])
    right = np.column_stack([coordinates, norms, ones])
    distances = left @ right.T
    np.sqrt(np.maximum(distances, _SOFTENING / 2, out=distances), out=distances)
    np.fill_diagonal(distances, _EXCLUDED)
    if (excluded := sample.excluded) is not None:
        np.putmask(distances, excluded.among(batch).take(batch[queries]).bars(), _EXCLUDED)

    nearest = distances.min(axis=1, keepdims=True)
    kernel = nearest - distances
    np.exp(np.maximum(kernel, _MIN_LOG_WEIGHT, out=kernel), out=kernel)
    sample_weights = np.maximum(sample.sample_weights[batch], 1e-6)
    if sample_weights.min() < sample_weights.max():
        kernel *= sample_weights
    query_weights = sample_weights[queries] * (nearest[:, 0] < _EXCLUDED)
    query_weights /= query_weights.sum() or 1
    value, d_log_kernel, d_nuisance = loss(batch, kernel, query_weights, nuisance)

    # The gradient of a pair's distance is the unit vector between the two.
    d_log_kernel /= distances
    sums = d_log_kernel.T @ right[queries]
    gradient = sums[:, :-2] - sums[:, -1:] * coordinates
    sums = d_log_kernel @ right
    gradient[queries] += sums[:, :-2] - sums[:, -1:] * coordinates[queries]
    return value, gradient, d_nuisance
