"""Exposures and offsets: the columns that a neighbourhood's rate is multiplied by."""

from collections.abc import Mapping

import numpy as np

from nearwise.errors import InputError, notify
from nearwise.model.cases import Response
from nearwise.space.frame import Frame
from nearwise.space.table import Column


def choose_multipliers(columns: Mapping[str, Column], outcomes: np.ndarray) -> tuple[str, ...]:
    """The names of the columns whose product multiplies the rate.

    An offset beside an exposure is either another model's amount, which grows in proportion to the
    exposure, or its rate, which does not. The two columns alone tell which.
    """
    given = [columns[role] for role in ("offset", "exposure") if role in columns]
    names = tuple(column.field.name for column in given)
    if len(given) < 2:
        return names
    offsets, exposures = (column.values for column in given)
    rows = ~np.isnan(outcomes) & (offsets * exposures > 0)
    offsets, exposures, logs = offsets[rows], exposures[rows], np.log(exposures[rows])
    if len(logs) and np.ptp(logs) > 0:
        is_rate = np.polyfit(logs, np.log(offsets), 1)[0] < 0.5
    else:  # with one exposure for all, the totals tell
        totals = np.array([offsets.sum(), offsets @ exposures])
        is_rate = np.argmin(np.abs(totals - outcomes[rows].sum()) / np.sqrt(totals)) == 1
    reading = "behaves as a rate, so it is multiplied by" if is_rate else "already allows for"
    notify(f"The offset {names[0]!r} {reading} the exposure {names[1]!r}.")
    return names if is_rate else names[:1]


def at_risk_only(
    frame: Frame, columns: Mapping[str, Column], response: Response, outcomes: np.ndarray
) -> np.ndarray:
    """The outcomes, with NaN for rows whose exposure or offset is zero."""
    for field, amounts in (columns[role] for role in ("exposure", "offset") if role in columns):
        if len(bad := np.flatnonzero((amounts == 0) & (np.abs(outcomes) > 0))):
            raise InputError(
                f"{frame.place(bad[0])}: {field.name!r} is 0, but {response.name!r} is "
                f"{outcomes[bad[0]]:g}, an infinite rate. Correct it or remove the row."
            )
        outcomes = np.where(amounts > 0, outcomes, np.nan)
    return outcomes
