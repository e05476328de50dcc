"""A fit's outcomes and predictors as text, with the digits that tell their values apart."""

from typing import Any

import numpy as np

from nearwise.diagnostics.explain.influence import usual_spread
from nearwise.model.fit import Fit, once_per_fit
from nearwise.space.scaling import robust_spread
from nearwise.wording import amount, as_given

_SAMPLE = 1_000  # rows that show how many digits a column needs


def outcome_text(fit: Fit, value: Any) -> str:
    """A training row's class or amount."""
    return as_given(value, 0.0 if fit.cases.response.classes else usual_spread(fit))


def prediction_text(fit: Fit, value: Any) -> str:
    return as_given(value) if fit.cases.response.classes else amount(value, usual_spread(fit))


def value_text(fit: Fit, position: int, value: Any) -> str:
    """A value of the predictor at this position."""
    return as_given(value, _spreads(fit)[position])


@once_per_fit
def _spreads(fit: Fit) -> list[float]:
    values = fit.model.cases.table.values
    present = (column[~np.isnan(column)] for column in values[:: len(values) // _SAMPLE + 1].T)
    return [robust_spread(column) if len(column) else 0.0 for column in present]
