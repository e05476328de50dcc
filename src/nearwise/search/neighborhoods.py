"""The types that join search to everything above it."""

from typing import NamedTuple

import numpy as np

OPEN_END = 2**63 - 1  # above every key


class Neighborhoods(NamedTuple):
    """The neighbours of a chunk of m queries, with everything tied at the k-th place.

    Identical rows are one *point*, so that a thousand copies cost one entry. Query i owns
    entries ``offsets[i]:offsets[i + 1]``, ascending by distance. k counts rows, not points.
    """

    queries: np.ndarray  # (m,) int64: which of the caller's queries these are
    offsets: np.ndarray  # (m + 1,) int64
    points: np.ndarray  # (entries,) int64: positions in NeighborIndex.points
    distances: np.ndarray  # (entries,) float64
    beyond: np.ndarray  # (m,) float64: the first distance past the ties; inf if none or unasked


class Tolerance(NamedTuple):
    """Query i's distance d ties with its k-th when |d - kth| <= relative * kth + absolute[i]."""

    relative: float
    absolute: np.ndarray  # (queries,) float64


class Exclusion(NamedTuple):
    """Query i may not use the rows whose key is in ``low[i] <= key < high[i]``.

    A key per row leaves one row out, a key per group leaves the group out, and keys in time
    order with `high` at `OPEN_END` allow only earlier rows. Such an exclusion may have `groups`
    too: then query i may not use the group ``own[i]`` either, and keys and groups are below 2³¹.
    """

    keys: np.ndarray  # (rows,) int64, not negative
    low: np.ndarray  # (queries,) int64
    high: np.ndarray  # (queries,) int64
    groups: np.ndarray | None = None  # (rows,) int64, not negative
    own: np.ndarray | None = None  # (queries,) int64

    def take(self, queries: np.ndarray | slice) -> "Exclusion":
        """The exclusion of some of the queries."""
        own = None if self.own is None else self.own[queries]
        return self._replace(low=self.low[queries], high=self.high[queries], own=own)

    def among(self, rows: np.ndarray) -> "Exclusion":
        """The exclusion in an index of some of the rows."""
        groups = None if self.groups is None else self.groups[rows]
        return self._replace(keys=self.keys[rows], groups=groups)

    def lifted(self, free: np.ndarray) -> "Exclusion":
        """The same, but the queries in the (queries,) mask `free` may use every row."""
        own = None if self.own is None else np.where(free, -1, self.own)
        return self._replace(low=np.where(free, OPEN_END, self.low), own=own)

    def bars(self) -> np.ndarray:
        """(queries, rows) whether the query may not use the row."""
        barred = (self.low[:, None] <= self.keys) & (self.keys < self.high[:, None])
        return barred if self.own is None else barred | (self.own[:, None] == self.groups)

    def allows_any(self) -> np.ndarray:
        """(queries,) whether there is a row that the query may use."""
        if self.groups is None:
            return (self.low > self.keys.min()) | (self.high <= self.keys.max())
        first_group = self.groups[self.keys.argmin()]
        of_others = self.keys[self.groups != first_group].min(initial=OPEN_END)
        return self.low > np.where(self.own == first_group, of_others, self.keys.min())
