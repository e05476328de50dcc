"""Which rows may not vouch for each other in validation: copies, one group, or later rows."""

from typing import NamedTuple

import numpy as np

from nearwise.model.cases import Separation
from nearwise.space.hashing import hash_rows

_FEWEST_COPIES = 5
# Fewer copies than these shares, of the table or of one outcome's rows, hardly move a score.
_TABLE_SHARE = 0.1
_CLASS_SHARE = 0.4


class Keys(NamedTuple):
    """As in `Cases`, with the number of rows that were found to be copies."""

    separation: Separation
    keys: np.ndarray
    groups: np.ndarray | None = None
    copies: int = 0
    ungrouped: int = 0  # rows that left their groups to be with their copies


def separate(
    values: np.ndarray,
    outcomes: np.ndarray,
    groups: np.ndarray | None,
    times: np.ndarray | None,
    copies: str,
    judged: np.ndarray | slice = slice(None),
) -> Keys:
    """Keys for these rows. The test for copies looks at the `judged` rows only."""
    found, ungrouped, units = 0, 0, None
    if groups is not None:
        # A row with no group is a group of its own.
        units = _dense_ranks(np.where(np.isnan(groups), -1 - np.arange(len(groups)), groups))
    if copies == "exclude" or (
        copies == "auto" and has_excess_copies(values[judged], outcomes[judged])
    ):
        alike = _dense_ranks(hash_rows(values, outcomes))
        joined = alike if units is None else _join(units, alike)
        if joined.max() < (len(alike) - 1 if units is None else units.max()):
            found = len(alike) - 1 - int(alike.max())
            if units is not None and copies == "auto" and _swallows(joined, units):
                shared = _in_several_groups(alike, units)
                joined = _dense_ranks(np.where(shared, -1 - alike, units))
                ungrouped = int(shared.sum())
            units = joined
    if times is not None:
        return Keys("time", _dense_ranks(times), units, found, ungrouped)
    if units is not None:
        return Keys("copies" if groups is None else "groups", units, None, found, ungrouped)
    # In order of outcome, identical rows form one ascending run for the robust summaries.
    keys = np.empty(len(outcomes), np.int64)
    keys[np.argsort(outcomes)] = np.arange(len(outcomes))
    return Keys("rows", keys)


def _join(groups: np.ndarray, alike: np.ndarray) -> np.ndarray:
    """Each row's group, once groups that hold copies of one row are made one."""
    from scipy.sparse import coo_array, csgraph

    rows = len(groups)
    links = coo_array((np.ones(rows), (groups, alike + rows)), shape=(2 * rows, 2 * rows))
    return _dense_ranks(csgraph.connected_components(links, directed=False)[1][groups])


def _swallows(joined: np.ndarray, groups: np.ndarray) -> bool:
    """Whether joining made a group of over half the rows, which leaves little to validate from."""
    return bool(np.bincount(joined).max() > max(len(joined) / 2, np.bincount(groups).max()))


def _in_several_groups(alike: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """(n,) whether a row has a copy in another group."""
    pairs = np.unique(alike << 32 | groups)
    return np.bincount(pairs >> 32)[alike] > 1


def has_excess_copies(values: np.ndarray, outcomes: np.ndarray) -> bool:
    """Whether whole rows repeat more than coincidence explains. docs/validation.md has the test."""
    predictors = hash_rows(values)
    rows = _paired(predictors, outcomes)
    whole = _repeats(rows)
    if whole < _FEWEST_COPIES or not _are_many(rows, outcomes):
        return False
    # Only how often values occur goes into the shuffles, so that the verdict cannot depend on the
    # order of rows or columns, on units or on labels.
    random = np.random.default_rng(0)

    def shuffle(counts: np.ndarray) -> np.ndarray:
        return random.permutation(np.repeat(np.arange(len(counts)), counts))

    shuffled_outcomes = shuffle(_frequencies(outcomes))
    shuffled = np.zeros(len(values), np.uint64)
    for counts in sorted(map(_frequencies, values.T), key=np.ndarray.tobytes):
        shuffled = _paired(shuffled, shuffle(counts))
    if whole < 2 * _repeats(_paired(shuffled, shuffled_outcomes)) + _FEWEST_COPIES:
        return False
    alike = _repeats(predictors)
    conflicts = alike - whole
    if not conflicts and alike <= 2 * _repeats(shuffled):
        return False  # a few categories that determine the outcome, as in a tariff
    by_chance = alike - _repeats(hash_rows(shuffle(_frequencies(predictors)), shuffled_outcomes))
    return conflicts <= 0.6 * by_chance


def _are_many(rows: np.ndarray, outcomes: np.ndarray) -> bool:
    """Whether copies are a large part of the table, or of a class that was oversampled."""
    order = np.argsort(rows)
    copied = outcomes[order[1:][np.diff(rows[order]) == 0]]
    if len(copied) >= _TABLE_SHARE * len(rows):
        return True
    classes, copies = np.unique(copied, return_counts=True)
    ordered = np.sort(outcomes)
    sizes = np.searchsorted(ordered, classes, "right") - np.searchsorted(ordered, classes)
    return bool((copies >= np.maximum(4 * _FEWEST_COPIES, _CLASS_SHARE * sizes)).any())


def _paired(hashes: np.ndarray, column: np.ndarray) -> np.ndarray:
    return hash_rows(hashes >> np.uint64(11), column)  # a float64 holds 53 bits


def _frequencies(column: np.ndarray) -> np.ndarray:
    return np.sort(np.unique(column, return_counts=True)[1])


def _repeats(hashes: np.ndarray) -> int:
    """How many values repeat an earlier one."""
    ordered = np.sort(hashes)
    return int(np.count_nonzero(ordered[1:] == ordered[:-1]))


def _dense_ranks(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1].astype(np.int64)
