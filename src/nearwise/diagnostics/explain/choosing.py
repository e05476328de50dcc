"""Which rows to explain."""

from typing import Any

import numpy as np

from nearwise.model.settings import invalid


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
