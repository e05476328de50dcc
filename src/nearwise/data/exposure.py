"""Weights, exposures and offsets: the columns that say how much each row counts for."""

from collections.abc import Mapping

import numpy as np

from nearwise.data.dataset import Response
from nearwise.data.frame import Frame
from nearwise.data.table import Column, Field
from nearwise.errors import InputError, notify
from nearwise.wording import counted

AMOUNT_ROLES = ("weight", "exposure", "offset")
_MIN_LOG_GAP = 0.1  # a smaller one between two totals may be only the other model's bias


def read_amounts(frame: Frame, name: str, missing: tuple[float, ...] = ()) -> np.ndarray:
    """A column of weights or exposures, which must all be there and not be negative."""
    amounts = frame.conform([Field(name, "number", missing=missing)])[:, 0]
    if len(bad := np.flatnonzero(~(amounts >= 0))):
        held = "is missing" if np.isnan(amounts[bad[0]]) else f"holds {amounts[bad[0]]:g}"
        others = f", as on {counted(len(bad) - 1, 'other row')}" if len(bad) > 1 else ""
        raise InputError(
            f"{frame.place(bad[0])}: {name!r} {held}{others}, but it must be a number from 0 up. "
            "Correct it or remove the row."
        )
    return amounts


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


def choose_multipliers(offset: Column, exposure: Column, outcomes: np.ndarray) -> tuple[str, ...]:
    """The names of those whose product multiplies the rate: the offset is an amount or a rate."""
    names = offset.field.name, exposure.field.name
    is_rate = behaves_as_rate(offset.values, exposure.values, outcomes)
    reading = "behaves as a rate, so it is multiplied by" if is_rate else "already allows for"
    notify("offset", f"The offset {names[0]!r} {reading} the exposure {names[1]!r}.", names)
    return names if is_rate else names[:1]


def behaves_as_rate(predictions: np.ndarray, exposures: np.ndarray, outcomes: np.ndarray) -> bool:
    """Whether another model's predictions of the outcomes are rates, and not amounts.

    An amount grows in proportion to the exposure, and a rate does not. Where the exposures vary too
    little to show which, it is a rate only if that brings its total clearly nearer the outcomes'.
    """
    rows = np.isfinite(predictions + outcomes) & (predictions > 0) & (exposures > 0)
    if not rows.any():
        return False
    predictions, exposures = predictions[rows], exposures[rows]
    x, y = (logs - logs.mean() for logs in (np.log(exposures), np.log(predictions)))
    if len(x) > 2 and np.ptp(x) > 1e-9:
        slope = x @ y / (x @ x)
        standard_error = np.sqrt(np.sum((y - slope * x) ** 2) / (len(x) - 2) / (x @ x))
        if abs(slope - 0.5) > 2 * standard_error:
            return bool(slope < 0.5)
    totals = np.array([predictions.sum(), predictions @ exposures])
    as_amount, as_rate = np.abs(totals - outcomes[rows].sum()) / np.sqrt(totals)
    return bool(as_rate < as_amount and abs(np.log(totals[1] / totals[0])) > _MIN_LOG_GAP)
