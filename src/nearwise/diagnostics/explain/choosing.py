"""Which rows to explain, and whether they are the training table's own."""

from typing import Any

import numpy as np

from nearwise.model.cases import Response
from nearwise.model.fitset import FitSet, Queries
from nearwise.model.settings import invalid
from nearwise.scoring.new_rows import read_actual
from nearwise.space.frame import Frame
from nearwise.space.hashing import hash_rows


def chosen_rows(name: str, given: Any, count: int, first: int = 0) -> np.ndarray:
    """Positions from one row number, several, or a mask. `first` is the first row's number."""
    rows = np.atleast_1d(given)
    if rows.dtype == bool and rows.shape == (count,):
        return np.flatnonzero(rows)
    wanted = f"a row number from {first} to {count - 1 + first:,}"
    if rows.ndim > 1 or (rows.size and rows.dtype.kind not in "iu"):
        raise invalid(name, given, f"{wanted}, or a list of them")
    if len(bad := rows[(rows < first) | (rows >= count + first)]):
        raise invalid(name, int(bad[0]), wanted)
    return rows.astype(np.int64) - first


def recognised_rows(
    fits: FitSet, response: Response, queries: Queries, frame: Frame
) -> np.ndarray | None:
    """If this is the training table, in any order: which of its rows each query is.

    Rows with the same predictors are told apart by their outcomes, where the table has those.
    """
    own = fits.training_rows(queries)
    if own is None or response.name not in frame.names:
        return own
    cases, trained = fits.overall_fit(response).cases, np.full(len(own), np.nan)
    trained[cases.rows] = cases.outcomes
    actual = read_actual(frame, response.name, response)

    def agrees() -> bool:
        return bool((np.isnan(trained[own]) | np.isnan(actual) | (trained[own] == actual)).all())

    if not agrees():
        twins = hash_rows(*(array for array in queries if array is not None))
        own[np.lexsort((actual, twins))] = own[np.lexsort((trained[own], twins))]
    return own if agrees() else None  # the same settings, run again with other results
