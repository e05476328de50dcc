"""How a model did on held-out rows, as it is saved. `evaluate.outcome_check` makes and uses it."""

import numpy as np
from msgspec import Struct

from nearwise.records import require, require_array


class TrackRecord(Struct, frozen=True):
    """What new rows should match. Working it out again would take up to five more fits.

    The terms are a row's loss, and then its residual: one for amounts, or one for each class.
    """

    scores: dict[str, float]
    rows: float  # how many rows of equal weight would be as informative
    unit: float  # what residuals are divided by, so that their powers do not overflow
    means: np.ndarray  # (terms,)
    variances: np.ndarray  # (terms,)
    design_effect: float  # how many rows of one group tell as much as an independent one

    def check(self) -> None:
        require_array(self.means, "f8", None)
        require_array(self.variances, "f8", len(self.means), within=(0, np.inf))
        require(min(self.rows, self.unit, self.design_effect) > 0, "a track record is empty")
