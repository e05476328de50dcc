"""How the level of amounts moves after the last training row, and how unsure that makes it."""

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from nearwise.knn.corrections import Ratio, Shift
from nearwise.records import require


class Drift(Struct, frozen=True):
    """Levels are amounts, or their logarithms. Times are as the time column stores them."""

    field: int  # the time column
    last: float  # the latest time in training
    reach: float  # how long after it the slope is carried; the level then stays
    slope: float  # per unit of time; 0 unless forward validation supports it
    is_log: bool
    step_variance: float  # per unit of time, of the level as a random walk
    slope_variance: float
    strength: float = 1.0  # the share of the slope that estimates follow

    def deviations(self, values: np.ndarray) -> np.ndarray:
        """(m,) the root mean square error that lying ahead adds to these rows' levels."""
        leads = np.fmax(values[:, self.field] - self.last, 0)
        missed = self.slope * (leads - self.strength * np.minimum(leads, self.reach))
        return np.sqrt(self.step_variance * leads + self.slope_variance * leads**2 + missed**2)

    def carried(self, correction: Shift | Ratio) -> Shift | Ratio:
        """The correction with one more knot, at the end of the reach, and limits that allow it."""
        if not self.slope:
            return correction
        knots, heights = correction.trend.knots, correction.trend.heights
        term = int(np.searchsorted(knots.fields, self.field))  # a field's first term is its value
        end = knots.starts[term + 1] - 1  # the slot of "missing"
        time = self.last + self.reach
        if time <= knots.values[end - 1]:
            return correction
        rise = self.slope * (time - knots.values[end - 1])
        starts = knots.starts + (np.arange(len(knots.starts)) > term)
        knots = replace(knots, starts=starts, values=np.insert(knots.values, end, time))
        trend = replace(
            correction.trend,
            knots=knots,
            heights=np.insert(heights, end, heights[end - 1] + rise, axis=0),
        )
        up, down = max(rise, 0.0), min(rise, 0.0)
        if isinstance(correction, Ratio):
            low, high = correction.low * np.exp(down), correction.high
            high = high and float(high * np.exp(up))
            ceiling = float(correction.ceiling + up)
            return replace(correction, trend=trend, ceiling=ceiling, low=float(low), high=high)
        # Amounts that never crossed zero do not start to.
        low = max(correction.low + down, 0.0 if correction.low >= 0 else -np.inf)
        high = min(correction.high + up, 0.0 if correction.high <= 0 else np.inf)
        return replace(correction, trend=trend, low=float(low), high=float(high))

    def check(self) -> None:
        sizes = self.field, self.reach, self.step_variance, self.slope_variance, self.strength
        require(min(sizes) >= 0, "the drift is out of range")
