"""The scale, from plain to logarithmic, on which amounts scatter most evenly."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from nearwise.diagnostics.audit.centres import locate
from nearwise.diagnostics.audit.surroundings import RANK_WEIGHTS
from nearwise.diagnostics.audit.trend import FEWEST_FOR_TREND, CrossTrend
from nearwise.model.cases import Cases

_POWERS = (1.0, 2 / 3, 1 / 3, 0.0)


class Scale(NamedTuple):
    """A power of the amounts' size that keeps their sign; power 0 is the logarithm."""

    power: float
    unit: float  # below this size, every power is nearly a straight line

    def forward(self, amounts: np.ndarray) -> np.ndarray:
        if self.power == 1:
            return amounts / self.unit
        logs = np.log1p(np.abs(amounts) / self.unit)
        return np.sign(amounts) * (np.expm1(self.power * logs) / self.power if self.power else logs)

    def back(self, values: np.ndarray) -> np.ndarray:
        sizes = np.abs(values)
        logs = np.log1p(self.power * sizes) / self.power if self.power else sizes
        return np.sign(values) * self.unit * np.expm1(np.minimum(logs, 350))

    def slope(self, amounts: np.ndarray) -> np.ndarray:
        return (1 + np.abs(amounts) / self.unit) ** (self.power - 1) / self.unit


def choose_scale(sample: Cases, neighbors: np.ndarray, ranks: np.ndarray) -> Scale:
    """The power under which the amounts are likeliest, leaving out those extreme under all.

    Each power is tried with the (n, neighbours) amounts around each row and with the trend, since
    the bias of either can hide the shape of the noise.
    """
    amounts = sample.outcomes
    sizes = np.abs(amounts[amounts != 0])
    unit = float(np.quantile(sizes, 0.05)) / 4 if len(sizes) else 1.0
    scales = [Scale(power, unit) for power in _POWERS]
    if len(amounts) < FEWEST_FOR_TREND:
        return scales[0]
    expected = [
        locate(scale.forward(neighbors), ranks, RANK_WEIGHTS[1:2])[0][0] for scale in scales
    ]
    for scale in scales:
        trend = CrossTrend(replace(sample, outcomes=scale.forward(amounts)), folds=1)
        expected.append(trend.at(sample, np.arange(len(sample))))
    scales *= 2
    misses = np.abs(np.subtract([scale.forward(amounts) for scale in scales], expected))
    usual = np.quantile(misses, 0.8, axis=1, keepdims=True, method="lower") / 1.28
    if not usual.all():
        return scales[0]
    kept = (misses < 3 * usual)[: len(_POWERS)].any(axis=0)
    costs = [
        np.log(np.mean(miss[kept] ** 2)) / 2 - np.log(scale.slope(amounts[kept])).mean()
        for scale, miss in zip(scales, np.minimum(misses, 6 * usual), strict=True)
    ]
    return scales[int(np.argmin(costs))]
