"""Learning the distance: Adam on batches, with priors that hold a small table near its start."""

from typing import NamedTuple

import numpy as np

from nearwise.selection.automatic.axes import Axes
from nearwise.selection.automatic.interpolation import hand_back, look_up
from nearwise.selection.automatic.objective import AmountLoss, ClassLoss, batch_slopes
from nearwise.selection.automatic.trend import Trend
from nearwise.threads import stop_if_abandoned

_BATCH, _QUERIES = 2048, 256
_STEPS = (30, 400)
_RATE = 0.09
_FIRST_SCALE = 5.0  # the root of the coordinates' total variance, in bandwidths
_FIRST_TREND_WEIGHT = 0.4
_MOST_WIDTH, _MOST_TREND_WIDTH = 64, 8


class Parameters(NamedTuple):
    """Departures from the start, so all begin at zero. Each is a view of one flat array."""

    scale: np.ndarray  # (1,) logarithm
    weights: np.ndarray  # (d,) logarithms
    trend_weight: np.ndarray  # (1,) logarithm
    stretches: np.ndarray  # (d, places) logarithms, step by step
    swells: np.ndarray  # (d, places) logarithms, each over a few steps
    moves: np.ndarray  # (d, places)
    mixing: np.ndarray  # (d, width)
    nuisance: np.ndarray  # (1,) the loss's own


class Distance(NamedTuple):
    """What was learned, in a form that can be averaged over folds."""

    weights: np.ndarray  # (d,) logarithms
    trend_weight: float  # logarithm
    stretches: np.ndarray  # (d, places) logarithms
    moves: np.ndarray
    mixing: np.ndarray

    def weighted_heights(self, axes: Axes) -> np.ndarray:
        return axes.heights(np.exp(self.stretches), self.moves) * np.exp(self.weights)[:, None]

    def curves(self, axes: Axes, trend: Trend) -> np.ndarray:
        """(slots, width) heights of the space."""
        own = axes.by_slot(self.weighted_heights(axes), self.mixing)
        joined = trend.curves.heights @ _trend_map(trend) * np.exp(self.trend_weight)
        return np.hstack([own, joined])


def average(distances: list[Distance]) -> Distance:
    """Averaging over folds cancels much of what each learned from its own rows' noise."""
    return Distance(*(np.mean(part, axis=0) for part in zip(*distances, strict=True)))


def first_mixing(axes: Axes, places: np.ndarray, trend: Trend) -> np.ndarray:
    """(d, width): the identity or, if that is too wide, the first axes' principal directions."""
    count = len(axes.axes)
    if count <= _MOST_WIDTH:
        return np.eye(count, dtype=np.float32)
    values = places[:: 1 + len(places) // 1024].copy()
    look_up(values, axes.heights(np.ones_like(axes.steps), 0 * axes.steps), values)
    weighted = values * axes.first_weights(trend)
    return np.linalg.svd(weighted, full_matrices=False)[2][:_MOST_WIDTH].T.astype(np.float32)


class Learner:
    """The loss and its gradient, for one fold's trend."""

    def __init__(
        self, axes: Axes, places: np.ndarray, mixing: np.ndarray, trend: Trend, corrects: bool
    ) -> None:
        self.axes, self.places, self.mixing = axes, places, mixing
        sample = axes.sample
        self.loss = ClassLoss(sample) if sample.n_classes else AmountLoss(sample, trend, corrects)
        self.weights = np.log(_FIRST_SCALE * axes.first_weights(trend)).astype(np.float32)
        self.trend = (trend.fitted @ _trend_map(trend)).astype(np.float32)
        table = axes.steps.shape
        self.shapes = [(1,), table[:1], (1,), table, table, table, mixing.shape, (1,)]
        self.stops = np.cumsum([np.prod(shape) for shape in self.shapes])

    def learn(self, rows: np.ndarray, random: np.random.Generator) -> Distance:
        """Learn from these rows of the sample."""
        count = len(self.axes.axes)
        # Precisions of normal priors, and relative step sizes, in the order of `Parameters`.
        priors = self._each(0.1, 5, 1, 5, 5, 5, 20 * count, self.loss.nuisance_prior)
        priors /= max(float(self.axes.sample.masses[rows].sum()), 1.0)
        rates = self._each(0.7, 1, 1, 1, 0.5, 0.7, 0.5 / np.sqrt(count), self.loss.nuisance_rate)
        flat, momentum, energy = np.zeros((3, self.stops[-1]), np.float32)
        parameters, mixing_energy = self.unpack(flat), self.unpack(energy).mixing
        steps = int(np.clip(1.6 * np.sqrt(len(rows)), *_STEPS))
        for step in range(1, steps + 1):
            stop_if_abandoned()
            batch = random.choice(rows, min(len(rows), _BATCH), replace=False)
            gradient = self.gradient(parameters, batch)[1] + priors * flat
            momentum += 0.2 * (gradient - momentum)
            energy += 0.05 * (gradient * gradient - energy)
            # Entries of the mixing that the data hardly pull on should hardly move.
            mixing_energy += 0.05 * (mixing_energy.mean() - mixing_energy)
            rate = _RATE * min(1, 2 * (1 - step / (steps + 1)))
            rate *= (1 - 0.95**step) ** 0.5 / (1 - 0.8**step)
            flat -= rate * rates * momentum / (np.sqrt(energy) + 1e-9)
        return self.distance(parameters)

    def start(self) -> Distance:
        """The distance before any learning."""
        return self.distance(self.unpack(np.zeros(self.stops[-1], np.float32)))

    def unpack(self, flat: np.ndarray) -> Parameters:
        parts = zip(np.split(flat, self.stops[:-1]), self.shapes, strict=True)
        return Parameters(*(part.reshape(shape) for part, shape in parts))

    def distance(self, parameters: Parameters) -> Distance:
        trend_weight = float((parameters.scale + parameters.trend_weight)[0])
        return Distance(
            weights=self.weights + parameters.weights + parameters.scale,
            trend_weight=trend_weight + float(np.log(_FIRST_SCALE * _FIRST_TREND_WEIGHT)),
            stretches=parameters.stretches + parameters.swells @ self.axes.bumps,
            moves=parameters.moves,
            mixing=self.mixing + parameters.mixing,
        )

    def gradient(self, parameters: Parameters, batch: np.ndarray) -> tuple[float, np.ndarray]:
        """The batch's loss, and its gradient as a flat array."""
        axes, distance = self.axes, self.distance(parameters)
        heights, places = distance.weighted_heights(axes), self.places[batch]
        values = np.empty_like(places)
        look_up(places, heights, values)
        trend = self.trend[batch] * np.float32(np.exp(distance.trend_weight))
        coordinates = np.hstack([values @ distance.mixing, trend])
        nuisance = self.loss.first_nuisance + float(parameters.nuisance[0])
        queries = min(len(batch), _QUERIES)
        slopes = batch_slopes(axes.sample, self.loss, batch, queries, coordinates, nuisance)

        in_mixed, in_trend = np.split(slopes.coordinates, [distance.mixing.shape[1]], axis=1)
        in_heights = np.zeros_like(heights)
        hand_back(places, in_mixed @ distance.mixing.T, in_heights)
        in_weights, in_trend_weight = (in_heights * heights).sum(axis=1), (in_trend * trend).sum()
        in_heights *= np.exp(distance.weights)[:, None]
        in_stretches = axes.stretch_gradient(in_heights, np.exp(distance.stretches))
        parts = [
            in_weights.sum() + in_trend_weight,
            in_weights,
            in_trend_weight,
            in_stretches,
            in_stretches @ axes.bumps.T,
            in_heights * axes.is_free,
            values.T @ in_mixed,
            slopes.nuisance,
        ]
        return slopes.loss, np.concatenate(parts, axis=None, dtype=np.float32)

    def _each(self, *values: float) -> np.ndarray:
        """A flat array with one value for each kind of parameter."""
        return np.repeat(np.array(values, np.float32), np.diff(self.stops, prepend=0))


def _trend_map(trend: Trend) -> np.ndarray:
    """(trend's width, coordinates): from the trend to coordinates of unit total variance."""
    width = trend.fitted.shape[1]
    mapping = np.array([[-1.0], [1.0]]) if width == 2 else np.eye(width)
    if width > _MOST_TREND_WIDTH:
        return mapping[:, :0]
    return mapping / (np.sqrt((trend.fitted @ mapping).var(axis=0).sum()) + 1e-9)
