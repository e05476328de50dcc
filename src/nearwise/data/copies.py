"""Which rows validation keeps apart, to prevent leakage: copies, one group, or later rows.

A row is never left out with just the neighbours that agree with it, which would bias its score.
So its copies are all the rows with its predictors, unless there is proof of which are the same
case: an ID, an amount that chance would not repeat, or a table that was pasted several times.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from nearwise.data.dataset import Separation
from nearwise.data.sampling import hash_rows, sort_hashes

_MIN_COPIES = 5  # fewer repeat by coincidence in many tables
_MIN_CLASS_COPIES = 20  # a small class has fewer by coincidence
# Fewer copies than these shares, of the table or of one outcome's rows, hardly move a score.
_TABLE_SHARE = 0.1
_CLASS_SHARE = 0.4
_MIN_DISTINCT = 20  # fewer distinct rows are a table of categories, or share a factor by chance
_MAX_TIE_CHANCE = 0.02  # leaving out so few of a row's lookalikes moves its error by as little
_MAX_CONFLICTS = 0.1  # of those under shuffled outcomes, where rows should always agree
_LOOKALIKE_CONFLICTS = 0.3  # likewise, where some different cases may lie among the copies
_MIN_CROWDING = 1.25  # times that of shuffled columns; below it, lookalikes outnumber copies
_TRUSTED_CONFLICTS = 0.02  # per repeated row; with more, an exact match is often a lookalike
_PAIR_ERRORS = 2.5  # standard errors, which under 1% of tables of lookalikes pass
_BALANCED_SHARE = 0.75  # of a design's settings have the same number of runs, though some are lost
_SPARE = np.uint64(11)  # the bits of a hash that a float64 cannot hold


class ValidationKeys(NamedTuple):
    """As in `Dataset`, with the number of rows that were found to be copies."""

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
    ids: Iterable[np.ndarray] = (),
    roles: Sequence[np.ndarray] = (),
) -> ValidationKeys:
    """Keys for these rows. The test for copies looks at the `judged` rows only.

    `ids` are columns that name the rows, and `roles` the other columns that are not predictors,
    such as weights and exposures. Keys follow the rows' content, and never their order.
    """
    found, ungrouped, units = 0, 0, None
    if groups is not None:
        units = _dense_ranks(_own_if_missing(groups, values, outcomes, roles))
    alike = _find_copies(values, outcomes, judged, ids, roles) if copies == "auto" else None
    if copies == "exclude":
        alike = copy_keys(values, outcomes, outcomes_identify(values[judged], outcomes[judged]))
    if alike is not None:
        alike = _dense_ranks(alike)
        joined = alike if units is None else _join(units, alike)
        if joined.max() < (len(alike) - 1 if units is None else units.max()):
            found = len(alike) - 1 - int(alike.max())
            if units is not None and copies == "auto" and _makes_giant_group(joined, units):
                shared = _in_several_groups(alike, units)
                joined = _dense_ranks(np.where(shared, -1 - alike, units))
                ungrouped = int(shared.sum())
            units = joined
    if times is not None:
        return ValidationKeys("time", _dense_ranks(times), units, found, ungrouped)
    if units is not None:
        separation: Separation = "copies" if groups is None else "groups"
        return ValidationKeys(separation, units, None, found, ungrouped)
    return ValidationKeys("rows", _content_ranks(values, outcomes, roles))


def has_excess_copies(values: np.ndarray, outcomes: np.ndarray) -> bool:
    """Whether whole rows repeat more than coincidence explains."""
    return _find_copies(values, outcomes, slice(None), (), ()) is not None


def copy_keys(values: np.ndarray, outcomes: np.ndarray, by_outcome: bool) -> np.ndarray:
    """(n,) hashes that copies share. `by_outcome` is what `outcomes_identify` said."""
    return hash_rows(values, outcomes) if by_outcome else hash_rows(values)


def outcomes_identify(values: np.ndarray, outcomes: np.ndarray) -> bool:
    """Whether rows with the same predictors hardly ever have the same outcome by chance.

    Chance would tie a pair half as often as it puts them one step of rounding apart.
    """
    predictors = hash_rows(values)
    _, first, sizes = np.unique(_paired(predictors, outcomes), True, return_counts=True)
    distinct, counts = np.unique(outcomes, return_counts=True)
    tie_chance = np.sum((counts / len(outcomes)) ** 2) - 1 / len(first)
    if len(distinct) < 2 or tie_chance > _MAX_TIE_CHANCE:
        return False
    order = np.lexsort([outcomes[first], predictors[first]])
    first, sizes = first[order], sizes[order]
    near = np.diff(outcomes[first]) < 1.5 * np.diff(distinct).min()
    near &= np.diff(predictors[first]) == 0
    return bool(sizes @ (sizes - 1) / 2 >= 2 * (sizes[1:] * sizes[:-1]) @ near)


def predictors_determine_outcome(values: np.ndarray, outcomes: np.ndarray) -> bool:
    """Whether rows with equal predictors all but always have an equal outcome."""
    predictors = hash_rows(values)
    repeated = np.count_nonzero(_frequencies(predictors) > 1)
    return bool(_conflicts(predictors, outcomes) <= _TRUSTED_CONFLICTS * repeated)


def _content_ranks(
    values: np.ndarray, outcomes: np.ndarray, roles: Sequence[np.ndarray]
) -> np.ndarray:
    """(n,) distinct ranks: by outcome, then by a hash of the predictors, then by the roles.

    In order of outcome, identical rows form one ascending run for the robust summaries.
    """
    order = sort_hashes(hash_rows(values), roles)
    places, ranks = np.arange(len(outcomes)), np.empty(len(outcomes), np.int64)
    # Far quicker than a stable sort of the outcomes, and the same.
    ranks[order[np.sort(_dense_ranks(outcomes[order]) << 32 | places) & 0xFFFFFFFF]] = places
    return ranks


def _own_if_missing(
    codes: np.ndarray, values: np.ndarray, outcomes: np.ndarray, roles: Sequence[np.ndarray]
) -> np.ndarray:
    """A row with no group or ID has one of its own."""
    codes, rows = codes.astype(np.float64), np.isnan(codes)
    if rows.any():
        codes[rows] = -0.5 - _content_ranks(values[rows], outcomes[rows], [r[rows] for r in roles])
    return codes


def _join(groups: np.ndarray, alike: np.ndarray) -> np.ndarray:
    """Each row's group, once groups that hold copies of one row are made one."""
    from scipy.sparse import coo_array, csgraph

    rows = len(groups)
    links = coo_array((np.ones(rows), (groups, alike + rows)), shape=(2 * rows, 2 * rows))
    return _dense_ranks(csgraph.connected_components(links, directed=False)[1][groups])


def _makes_giant_group(joined: np.ndarray, groups: np.ndarray) -> bool:
    """Whether joining made a group of over half the rows, which leaves little to validate from."""
    return bool(np.bincount(joined).max() > max(len(joined) / 2, np.bincount(groups).max()))


def _in_several_groups(alike: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """(n,) whether a row has a copy in another group."""
    pairs = np.unique(alike << 32 | groups)
    return np.bincount(pairs >> 32)[alike] > 1


def _find_copies(
    values: np.ndarray,
    outcomes: np.ndarray,
    judged: np.ndarray | slice,
    ids: Iterable[np.ndarray],
    roles: Sequence[np.ndarray],
) -> np.ndarray | None:
    """(n,) keys that copies share, if the `judged` rows have many."""
    predictors = hash_rows(values)
    rows, y = _paired(predictors, outcomes), outcomes[judged]
    if not _are_many(rows[judged], y):
        return None
    by_outcome = outcomes_identify(values[judged], y)
    if (pasted := _pasted(rows, outcomes, judged, roles)) is not None:
        return copy_keys(values, outcomes, True) if by_outcome else pasted
    numbered = False
    for column in ids:
        keys = _paired(predictors, _own_if_missing(column, values, outcomes, roles))
        if _are_many(keys[judged], y) and _copies_agree(keys[judged], y):
            return keys
        numbered |= _repeats(column[judged]) < _MIN_COPIES
    _, first, sizes = np.unique(rows[judged], True, return_counts=True)
    # A heap repeats a few rows. Where IDs differ, only widespread repeats suggest renumbering.
    twice = np.append(first, first[sizes > 1])
    if (sizes > 1).sum() < _MIN_COPIES or (
        numbered and not _are_many(rows[judged][twice], y[twice], _MIN_COPIES)
    ):
        return None
    if _are_lookalikes(values[judged], y, first, by_outcome) and not _come_in_pairs(
        sizes, predictors[judged]
    ):
        return None
    return copy_keys(values, outcomes, by_outcome)


def _pasted(
    rows: np.ndarray, outcomes: np.ndarray, judged: np.ndarray | slice, roles: Sequence[np.ndarray]
) -> np.ndarray | None:
    """Keys, if every row of the table or of a class comes a multiple of r times.

    Equal rows are dealt into sets of r, so that each keeps the lookalikes of its original.
    """
    _, first, sizes = np.unique(rows[judged], True, return_counts=True)
    if len(first) < _MIN_DISTINCT:
        return None
    times = np.full(len(rows), np.gcd.reduce(sizes))
    of_first = outcomes[judged][first]
    classes, counts = np.unique(of_first, return_counts=True)
    of_class = np.zeros(len(classes), np.int64)
    np.gcd.at(of_class, np.searchsorted(classes, of_first), sizes)
    for code in np.flatnonzero((counts >= _MIN_DISTINCT) & (of_class > times[0])):
        times[outcomes == classes[code]] = of_class[code]
    if times.max() == 1:
        return None
    unjudged = np.ones(len(rows), bool)
    unjudged[judged] = False
    order = np.lexsort([*roles, unjudged, rows])
    turns = np.empty(len(rows), np.int64)
    turns[order] = np.arange(len(rows)) - np.searchsorted(rows[order], rows[order])
    return _paired(rows, turns // times)


def _are_lookalikes(
    values: np.ndarray, outcomes: np.ndarray, distinct: np.ndarray, by_outcome: bool
) -> bool:
    """Whether different cases would repeat as these rows do. `distinct` has one of each row."""
    predictors, shuffled = hash_rows(values), _shuffled(values)
    coincide = _crowding(predictors) < _MIN_CROWDING * _crowding(shuffled)
    if by_outcome:  # only a tariff, of a few categories, gives different cases the same amount
        return coincide and _copies_agree(predictors, outcomes)
    sizes = _frequencies(predictors)
    if coincide or len(sizes) < _MIN_DISTINCT:
        return True
    # Among coarse columns, copies also meet different cases by chance, and disagree with those.
    coincidences = _conflicts(_shuffled(values[distinct]), outcomes[distinct])
    by_chance = _chance_conflicts(predictors, outcomes)
    allowed = _LOOKALIKE_CONFLICTS * by_chance
    allowed += min(allowed, 2 * coincidences)
    return _conflicts(predictors, outcomes) > min(allowed, np.count_nonzero(sizes > 1) / 2)


def _come_in_pairs(sizes: np.ndarray, predictors: np.ndarray) -> bool:
    """Whether more rows come exactly twice than coincidence allows, as when some were pasted.

    The counts of independent rows are a mixture of Poissons, so 2 f2² is at most 3 f1 f3, where fj
    rows come j times. A designed experiment breaks that too, but has as many runs of each setting.
    """
    runs = np.bincount(_frequencies(predictors))
    once, twice, thrice = np.bincount(sizes, minlength=4)[1:4] + 0.5
    excess = np.log(2 * twice**2 / (3 * once * thrice))
    error = np.sqrt(1 / once + 4 / twice + 1 / thrice)
    return bool(excess > _PAIR_ERRORS * error and runs.max() < _BALANCED_SHARE * runs.sum())


def _copies_agree(keys: np.ndarray, outcomes: np.ndarray) -> bool:
    """Whether rows with one key all but never disagree, where shuffled outcomes would."""
    return _conflicts(keys, outcomes) <= _MAX_CONFLICTS * _chance_conflicts(keys, outcomes)


def _chance_conflicts(keys: np.ndarray, outcomes: np.ndarray) -> int:
    return _conflicts(_shuffled(keys), _shuffled(outcomes, seed=1) >> _SPARE)


def _conflicts(keys: np.ndarray, outcomes: np.ndarray) -> int:
    """How many more different outcomes than one the keys have, in all."""
    return _repeats(keys) - _repeats(_paired(keys, outcomes))


def _crowding(keys: np.ndarray) -> float:
    """The sum, over rows, of the log of how many share their key. No one heap can dominate it."""
    sizes = _frequencies(keys)
    return float(sizes @ np.log(sizes))


def _shuffled(columns: np.ndarray, seed: int = 0) -> np.ndarray:
    """(n,) hashes of the rows, after shuffling each column on its own.

    Only how often values occur is used, so the order of rows and columns, units and labels are not.
    """
    random, hashes = np.random.default_rng(seed), np.zeros(len(columns), np.uint64)
    frequencies = map(_frequencies, columns.reshape(len(columns), -1).T)
    for counts in sorted(frequencies, key=np.ndarray.tobytes):
        hashes = _paired(hashes, random.permutation(np.repeat(np.arange(len(counts)), counts)))
    return hashes


def _are_many(rows: np.ndarray, outcomes: np.ndarray, in_class: int = _MIN_CLASS_COPIES) -> bool:
    """Whether copies are a large part of the table, or of a class that was oversampled."""
    if _repeats(rows) < _MIN_COPIES:
        return False
    order = np.lexsort([outcomes, rows])
    copied = outcomes[order[1:][np.diff(rows[order]) == 0]]
    if len(copied) >= _TABLE_SHARE * len(rows):
        return True
    classes, copies = np.unique(copied, return_counts=True)
    ordered = np.sort(outcomes)
    sizes = np.searchsorted(ordered, classes, "right") - np.searchsorted(ordered, classes)
    return bool((copies >= np.maximum(in_class, _CLASS_SHARE * sizes)).any())


def _paired(hashes: np.ndarray, column: np.ndarray) -> np.ndarray:
    return hash_rows(hashes >> _SPARE, column)


def _frequencies(column: np.ndarray) -> np.ndarray:
    return np.sort(np.unique(column, return_counts=True)[1])


def _repeats(hashes: np.ndarray) -> int:
    """How many values repeat an earlier one."""
    ordered = np.sort(hashes)
    return int(np.count_nonzero(ordered[1:] == ordered[:-1]))


def _dense_ranks(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1].astype(np.int64)
