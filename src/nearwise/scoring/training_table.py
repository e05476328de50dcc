"""Whether a table is the one that a model learned from, whose rows must not predict themselves."""

from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from nearwise.model.fitset import FitSet
from nearwise.space.frame import Frame


def training_rows(
    fits: FitSet, frame: Frame, targets: Mapping[str, str] | None = None, blanks: bool = True
) -> np.ndarray | None:
    """If this is the training table, in any order: which of its rows each one is.

    `targets` names the frame's column of outcomes, by response. Those tell apart rows with the same
    predictors, and the training table from a repeat of its settings with other results. With
    `blanks`, the frame may lack some. In the training table's own order, the rows that were
    corrected for the fit may differ.
    """
    count = len(fits.table)
    if frame.height != count:
        return None
    ours, theirs = fits.training_queries(), fits.queries(frame)
    our_keys, their_keys = ours.fingerprints(), theirs.fingerprints()
    learned, given = _outcomes(fits, frame, targets or {})

    def agree(rows: np.ndarray) -> np.ndarray:
        alike = (learned[rows] == given) | np.isnan(learned[rows]) | (blanks & np.isnan(given))
        return (our_keys[rows] == their_keys) & alike.all(axis=1)

    rows = np.arange(count)
    same = agree(rows)
    if same.any() and np.isin(rows[~same], fits.origin.corrected_rows).all():
        return rows
    if our_keys.sum() != their_keys.sum():  # spares most other tables the sorting
        return None
    rows[:] = -1
    _pair(rows, ours.fingerprints(*learned.T), theirs.fingerprints(*given.T))
    _pair(rows, our_keys, their_keys)
    return rows if (rows >= 0).all() and agree(rows).all() else None


def _outcomes(
    fits: FitSet, frame: Frame, targets: Mapping[str, str]
) -> tuple[np.ndarray, np.ndarray]:
    """(rows, targets) outcomes in training and in the frame, with NaN where there is none."""
    learned, given = np.full((2, frame.height, len(targets)), np.nan)
    for position, (name, column) in enumerate(targets.items()):
        cases = fits.overall_fit(fits.response(name)).cases
        learned[cases.rows, position] = cases.outcomes
        given[:, position] = frame.conform([replace(cases.response.field, name=column)])[:, 0]
    return learned, given


def _pair(rows: np.ndarray, our_keys: np.ndarray, their_keys: np.ndarray) -> None:
    """Where `rows` is -1, put an unused training row that has the same key, while any is left."""
    ours, theirs = np.setdiff1d(np.arange(len(rows)), rows), np.flatnonzero(rows < 0)
    ours = ours[np.argsort(our_keys[ours], kind="stable")]
    theirs = theirs[np.argsort(their_keys[theirs], kind="stable")]
    offered, wanted = our_keys[ours], their_keys[theirs]
    earlier_twins = np.arange(len(wanted)) - np.searchsorted(wanted, wanted)
    places = np.searchsorted(offered, wanted) + earlier_twins
    found = places < np.searchsorted(offered, wanted, side="right")
    rows[theirs[found]] = ours[places[found]]
