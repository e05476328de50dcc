"""Votes as an automatic model counts them, with its trend removed from the outcomes."""

import numpy as np

from nearwise.model.corrections import Ratio, Shift
from nearwise.model.fit import Fit
from nearwise.model.model import QueryBatch


def trend_correction(fit: Fit) -> Shift | Ratio | None:
    """The correction that restates each neighbour's outcome, if the model has one."""
    correction = fit.recipe.correction
    if isinstance(correction, Shift) and correction.gross is not None:
        return correction  # it changes the masses even where no trend is removed
    return correction if isinstance(correction, Shift | Ratio) and correction.strength else None


def detrended(
    fit: Fit, places: np.ndarray, values: np.ndarray, masses: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The values and masses of rows, or of runs that start at these places in `Outcomes`."""
    if (correction := trend_correction(fit)) is None:
        return values, masses
    return correction.remove(values, masses, fit.model.trend_by_place[places])


def detrended_batch(fit: Fit, batch: QueryBatch) -> QueryBatch:
    voters = batch.voters
    values, masses = detrended(fit, voters.starts, voters.values, voters.masses)
    return batch._replace(voters=voters._replace(values=values, masses=masses))
