"""What the automatic models do to the neighbours' summary: one stated correction.

Each rests on a *trend*, the sum of one curve per column, and of any boosted trees. For amounts, the
trend is removed from each neighbour's outcome before the summary, and the query's own is restored
after it. So a neighbour that is a little larger than the query counts for a little less.
"""

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from nearwise.knn.curves import Curves
from nearwise.records import require, require_array

Votes = tuple[np.ndarray, np.ndarray]  # values and weights
_MAX_LOG = 30.0  # keeps a ratio finite and above zero


class Shift(Struct, frozen=True, tag="shift"):
    """A neighbour votes for its outcome, plus the query's trend, minus its own."""

    trend: Curves
    strength: float  # the share of the trend that is used
    low: float  # no estimate leaves the range of the training outcomes
    high: float
    centre: float = 0.0  # the trend's intercept
    gross: float | None = None  # under a robust loss, a residual of this size halves a weight
    balance: float = 0.0  # added to every estimate, to keep the total
    level: float | None = None  # plus the whole trend, this is what credibility shrinks toward

    def priors(self, trend: np.ndarray) -> np.ndarray | None:
        """(m,) the votes that `restore` turns into the trend's own estimates, if it has a level."""
        return None if self.level is None else self.level + (1 - self.strength) * trend[:, 0]

    def remove(self, values: np.ndarray, sample_weights: np.ndarray, trend: np.ndarray) -> Votes:
        """The votes without the trend. All arrays are (n,)."""
        if self.gross is not None:
            residuals = values - self.centre - trend
            sample_weights = sample_weights * inlier_weight(residuals / self.gross)
        return values - self.strength * trend, sample_weights

    def restore(self, summaries: np.ndarray, trend: np.ndarray) -> np.ndarray:
        """(m,) estimates, from summaries of such votes and the queries' (m, 1) trend."""
        return np.clip(self.unbounded(summaries, trend), self.low, self.high)

    def unbounded(self, summaries: np.ndarray, trend: np.ndarray) -> np.ndarray:
        return summaries + self.strength * trend[:, 0] + self.balance

    def check(self) -> None:
        ordered = self.low <= self.high and (self.gross is None or self.gross > 0)
        require(0 <= self.strength <= 2 and ordered, "the correction is out of range")


class Ratio(Struct, frozen=True, tag="ratio"):
    """The neighbours' actual over expected multiplies the query's expected. The trend is a log."""

    trend: Curves
    strength: float
    ceiling: float  # the trend is cut off at its largest in training, as its terms can pile up
    balance: float = 1.0  # multiplies every estimate, to keep the total
    low: float = 0.0  # no estimate leaves the range of the training outcomes or rates
    high: float | None = None
    level: float | None = None  # times the whole trend, this is what credibility shrinks toward

    def priors(self, trend: np.ndarray) -> np.ndarray | None:
        """As for `Shift`."""
        rest = replace(self, strength=1 - self.strength)
        return None if self.level is None else self.level * rest._factors(trend[:, 0])

    def remove(self, values: np.ndarray, sample_weights: np.ndarray, trend: np.ndarray) -> Votes:
        """Ratios to the trend, weighted by it, so that their mean is a ratio of totals."""
        factors = self._factors(trend)
        return values / factors, sample_weights * factors

    def restore(self, summaries: np.ndarray, trend: np.ndarray) -> np.ndarray:
        """(m,) estimates, from summaries of such votes and the queries' (m, 1) trend."""
        return np.clip(self.unbounded(summaries, trend), self.low, self.high)

    def unbounded(self, summaries: np.ndarray, trend: np.ndarray) -> np.ndarray:
        return summaries * self._factors(trend[:, 0]) * self.balance

    def check(self) -> None:
        ordered = self.balance > 0 and (self.high is None or self.low <= self.high)
        require(0 <= self.strength <= 2 and ordered, "the correction is out of range")

    def _factors(self, trend: np.ndarray) -> np.ndarray:
        logs = self.strength * np.minimum(trend, self.ceiling)
        return np.exp(np.clip(logs, -_MAX_LOG, _MAX_LOG))


class Odds(Struct, frozen=True, tag="odds"):
    """Logarithmic pooling: each class's share is raised to a power, and tilted by the trend."""

    trend: Curves  # log odds by class; one column of zeros if there are too many classes
    strength: float
    power: float
    floors: np.ndarray  # (classes,) added to the shares, so that no class is ruled out
    offsets: np.ndarray  # (classes,)
    noise: float  # the chance that a label was drawn at random

    def restore(self, shares: np.ndarray, trend: np.ndarray) -> np.ndarray:
        """(m, classes) probabilities, none of them 0 or 1."""
        logits = self.power * np.log(shares + self.floors) + self.strength * trend + self.offsets
        return (1 - self.noise) * softmax(logits) + self.noise / len(self.floors)

    def check(self) -> None:
        require_array(self.floors, "f8", None, within=(1e-300, 1))
        require_array(self.offsets, "f8", len(self.floors))
        require(self.trend.heights.shape[1] in (1, len(self.floors)), "the trend does not fit")
        within = 0 <= self.strength <= 10 and 0 <= self.power <= 10 and 0 < self.noise < 1
        require(within, "the calibration is out of range")


def inlier_weight(errors: np.ndarray) -> np.ndarray:
    """A redescending weight, 1 / (1 + error⁴). It is a half at an error of 1, and never zero."""
    return 1 / (1 + np.square(np.square(np.minimum(np.abs(errors), 100))))


def softmax(logits: np.ndarray, axis: int = 1) -> np.ndarray:
    """Log odds as probabilities."""
    odds = np.exp(logits - logits.max(axis=axis, keepdims=True))
    return odds / odds.sum(axis=axis, keepdims=True)
