"""The learned distance's parameters, where they start, and how a gradient reaches them.

Each column has one or more *axes*, each with a weight. A number's axis is a rising curve, whose
steps stretch and shrink. A category's axes are an embedding of its levels. A matrix then mixes the
axes, and the trend joins them as further coordinates.
"""

from typing import NamedTuple

import numpy as np

from nearwise.selection.automatic.profiles import Profile
from nearwise.selection.automatic.sample import Sample
from nearwise.selection.automatic.trend import Trend

_EMBEDDING_WIDTH = 4
# Levels past these limits share a place on the axes, and differ in the trend alone.
_MOST_PLACES, _MOST_LEVELS = 4096, (60, 512)  # over all the columns, and its range for one
_FEWEST_ROWS = 3  # of a level with a place of its own, which one row could move to suit itself
_RANK_SHARE = 0.3
_PLAIN_SHARE = 0.3  # of a column's first squared weight, which it has whatever the trend says


class Axis(NamedTuple):
    """Arrays are by *place*: a number's slot, or a category's level once the rare are pooled."""

    profile: Profile
    place_of_slot: np.ndarray
    steps: np.ndarray  # the rise to each knot from the one before
    shares: np.ndarray  # of the rows with a value, at each knot
    start: np.ndarray  # the first heights of the places that are not knots
    weight: float


class Axes:
    """d axes as (d, places) tables, padded with zeros."""

    def __init__(self, sample: Sample, seed: int) -> None:
        random = np.random.default_rng(seed)
        self.sample = sample
        levels = int(np.clip(_MOST_PLACES // len(sample.profiles), *_MOST_LEVELS))
        rows = len(sample.rows)
        self.axes = [a for p in sample.profiles for a in _axes_of(p, rows, levels, random)]
        places = max(len(axis.steps) for axis in self.axes) + 1
        self.steps, self.shares, self.start, self.is_knot, self.is_free = np.zeros(
            (5, len(self.axes), places), np.float32
        )
        for index, axis in enumerate(self.axes):
            size = len(axis.steps)
            knots = size - 1 if axis.steps.any() else 0
            self.steps[index, :size], self.shares[index, :size] = axis.steps, axis.shares
            self.start[index, :size] = axis.start
            self.is_knot[index, :knots] = self.is_free[index, knots:size] = 1
        gaps = np.subtract.outer(np.arange(places), np.arange(places))
        bumps = np.exp(-0.5 * np.minimum((gaps / 2.5) ** 2, 40))
        self.bumps = (bumps / np.linalg.norm(bumps, axis=0)).astype(np.float32)

    def first_weights(self, trend: Trend) -> np.ndarray:
        """(d,) of unit length: between equal weights, and each column's part in the trend."""
        heights = trend.curves.heights
        sizes = {
            p.field: np.sqrt(p.shares @ np.square(heights[p.slots]).sum(axis=1))
            for p in self.sample.profiles
        }
        typical = np.sqrt(np.mean(np.square(list(sizes.values())))) + 1e-10
        weights = np.array(
            [a.weight * np.sqrt(_PLAIN_SHARE + sizes[a.profile.field] / typical) for a in self.axes]
        )
        return weights / np.linalg.norm(weights)

    def places(self) -> np.ndarray:
        """(n, d) float32: each row's fractional place on each axis."""
        places = self.sample.positions.take([axis.profile.field for axis in self.axes], axis=1)
        for index, axis in enumerate(self.axes):
            if axis.profile.scores is None:
                places[:, index] = axis.place_of_slot[places[:, index].astype(np.int64)]
        return places

    def heights(self, stretches: np.ndarray, moves: np.ndarray) -> np.ndarray:
        """(d, places) unweighted heights, with steps multiplied and free places moved."""
        rising = (self.steps * stretches).cumsum(axis=1)
        rising -= (rising * self.shares).sum(axis=1, keepdims=True)
        return rising * self.is_knot + self.start + moves * self.is_free

    def stretch_gradient(self, gradient: np.ndarray, stretches: np.ndarray) -> np.ndarray:
        """A gradient in the heights, as one in the logarithms of the stretches."""
        gradient = gradient * self.is_knot
        gradient -= gradient.sum(axis=1, keepdims=True) * self.shares
        return gradient[:, ::-1].cumsum(axis=1)[:, ::-1] * self.steps * stretches

    def by_slot(self, heights: np.ndarray, mixing: np.ndarray) -> np.ndarray:
        """(slots, width) curves, from the axes' weighted heights and their (d, width) mixing."""
        curves = np.zeros((len(self.sample.knots.values), mixing.shape[1]))
        for axis, own, mix in zip(self.axes, heights, mixing, strict=True):
            along = own[axis.place_of_slot, None].astype(np.float64)
            if axis.steps.any():
                along[-1] *= axis.profile.shares[-1] > 0
            else:
                along = axis.profile.centred(along)
            curves[axis.profile.slots] += along * mix
        return curves


def _axes_of(profile: Profile, rows: int, levels: int, random: np.random.Generator) -> list[Axis]:
    shares, slots = profile.shares, np.arange(len(profile.shares))
    if profile.scores is not None:
        steps = np.concatenate([[0], profile.steps(_RANK_SHARE), [0]])
        present = np.append(shares[:-1] / shares[:-1].sum(), 0)
        zeros = np.zeros(len(slots))
        axes = [Axis(profile, slots, steps, present, zeros, 1.0)]
        if shares[-1]:
            axes.append(Axis(profile, slots, zeros, zeros, (slots == slots[-1]) - shares[-1], 0.5))
        return axes

    common = np.argsort(-shares, kind="stable")[:levels]
    fewest = _FEWEST_ROWS if np.count_nonzero(shares) > _EMBEDDING_WIDTH + 1 else 1
    common = common[shares[common] * rows > fewest - 0.5]
    place_of_slot = np.full(len(slots), len(common))
    place_of_slot[common] = np.arange(len(common))
    shares = np.bincount(place_of_slot, shares)
    size, count = len(shares), max(1, int(np.count_nonzero(shares)) - 1)
    if count <= _EMBEDDING_WIDTH:  # room for every level to be equally far from every other
        embedding = np.linalg.svd((np.eye(size) - shares) * np.sqrt(shares)[:, None])[2][:count]
    else:
        embedding = np.linalg.qr(random.standard_normal((size, _EMBEDDING_WIDTH)))[0].T
        embedding *= 0.7 * np.sqrt(size / _EMBEDDING_WIDTH)
    zeros = np.zeros(size)
    return [
        Axis(profile, place_of_slot, zeros, zeros, 1.2 * (row - shares @ row), 0.8 if i else 1.0)
        for i, row in enumerate(embedding)
    ]
