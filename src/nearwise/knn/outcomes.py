"""Training outcomes, arranged so that thousands of identical rows cost no more than one."""

from typing import NamedTuple

import numpy as np

from nearwise.compiling import kernel, subroutine

_SHORT_RUN = 8  # summed directly, which is as fast as reading the running sums


class Outcomes(NamedTuple):
    """The n training rows ordered by (point, class, key, outcome); indices into it are *places*.

    A *run* is the places of one point and class. Where rows have groups as well as keys, a group
    that holds many rows of a point has runs of its own, so that it can be skipped at once.

    A median needs ascending outcomes, which many keys would cut into as many pieces. So a run of m
    places may be in *blocks* of 2√m: the blocks are in order of key, and each one's places in order
    of outcome. Otherwise each place is a block.
    """

    rows: np.ndarray  # (n,) the training row at each place
    first: np.ndarray  # (points + 1,) each point's first place
    keys: np.ndarray  # (n,) as in search.Exclusion
    least_keys: np.ndarray  # (n,) of the place's block; they ascend within a run
    greatest_keys: np.ndarray  # (n,) likewise
    groups: np.ndarray  # (n,) as in search.Exclusion, or empty
    stretches: np.ndarray  # (2, s) as `_stretches` gives them
    values: np.ndarray  # (n,) the response, or the class's code
    sample_weights: np.ndarray  # (n,) the row's weight in a vote
    run_ends: np.ndarray  # (n,) where this place's run ends
    sorted_ends: np.ndarray  # (n,) where, within that, the values stop rising
    sums: np.ndarray  # (n + 1, 4) running weight and weight × value, each with its rounding error


def arrange(
    point_of_row: np.ndarray,
    keys: np.ndarray,
    groups: np.ndarray,
    values: np.ndarray,
    sample_weights: np.ndarray,
    are_classes: bool,
    in_blocks: bool,
) -> Outcomes:
    """Arrange the rows. All arrays are (n,), but `groups` may be empty."""
    sizes = np.bincount(point_of_row)
    first = np.concatenate([[0], np.cumsum(sizes)])
    rows = np.empty(len(keys), np.int64)
    rows[first[point_of_row]] = np.arange(len(keys))
    run_ends = sorted_ends = first[1:]
    bounds = None
    if len(sizes) < len(keys):
        run_criteria = [values, point_of_row] if are_classes else [point_of_row]  # lexsort's order
        if len(groups):
            run_criteria.insert(0, _large_groups(point_of_row, groups, sizes))
        shared = np.flatnonzero(sizes[point_of_row] > 1)
        criteria = [keys, *run_criteria] if are_classes else [values, keys, *run_criteria]
        order = np.lexsort([array[shared] for array in criteria])
        rows[np.repeat(sizes > 1, sizes)] = shared[order]
        breaks = np.any([np.diff(array[rows]) != 0 for array in run_criteria], axis=0)
        run_ends = _ends(breaks)
        if in_blocks:
            firsts, lasts = _blocks(run_ends)
            bounds = keys[rows[firsts]], keys[rows[lasts]]
            rows = rows[np.lexsort([values[rows], firsts])]
        sorted_ends = _ends(breaks | (np.diff(values[rows]) < 0))
    keys, values, sample_weights = keys[rows], values[rows], sample_weights[rows]
    least_keys, greatest_keys = bounds or (keys, keys)
    sums = _running_sums(values, sample_weights) if sizes.max() > _SHORT_RUN else np.zeros((0, 4))
    groups = groups[rows] if len(groups) else groups
    return Outcomes(
        rows,
        first,
        keys,
        least_keys,
        greatest_keys,
        groups,
        _stretches(groups),
        values,
        sample_weights,
        run_ends,
        sorted_ends,
        sums,
    )


def with_votes(outcomes: Outcomes, values: np.ndarray, sample_weights: np.ndarray) -> Outcomes:
    """The same places with other (n,) values and weights. Each point's values keep their order."""
    sums = _running_sums(values, sample_weights) if len(outcomes.sums) else outcomes.sums
    return outcomes._replace(values=values, sample_weights=sample_weights, sums=sums)


def _blocks(run_ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(n,) the first and the last place of each place's block."""
    places, run_starts = np.arange(len(run_ends)), np.searchsorted(run_ends, run_ends)
    sizes = (2 * np.sqrt(run_ends - run_starts)).astype(np.int64)
    firsts = places - (places - run_starts) % sizes
    return firsts, np.minimum(firsts + sizes, run_ends) - 1


def _large_groups(point_of_row: np.ndarray, groups: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """(n,) each row's group if it has over √m of its point's m rows, or else -1.

    Such groups are fewer than √m, and any other cuts the shared run in at most √m places.
    """
    _, pairs, counts = np.unique(
        point_of_row << 32 | groups, return_inverse=True, return_counts=True
    )
    return np.where(counts[pairs] ** 2 > sizes[point_of_row], groups, -1)


def _stretches(groups: np.ndarray) -> np.ndarray:
    """(2, s) for each stretch of one group's places: group << 32 | end, ascending; its start."""
    starts = np.flatnonzero(np.diff(groups, prepend=-1))
    codes = groups[starts] << 32 | np.append(starts, len(groups))[1:]
    order = np.argsort(codes)
    return np.array([codes[order], starts[order]])


def _ends(breaks: np.ndarray) -> np.ndarray:
    """For each place, the end of its stretch, given where a stretch breaks after a place."""
    ends = np.append(np.flatnonzero(breaks) + 1, len(breaks) + 1)
    return np.repeat(ends, np.diff(ends, prepend=0))


@kernel
def _running_sums(values: np.ndarray, sample_weights: np.ndarray) -> np.ndarray:
    """`Outcomes.sums`. With the rounding errors, two large sums can be subtracted accurately."""
    sums = np.zeros((len(values) + 1, 4))
    for place in range(len(values)):
        for column in range(0, 4, 2):
            term = sample_weights[place] * (values[place] if column else 1.0)
            before = sums[place, column]
            after = before + term
            added = after - before
            sums[place + 1, column] = after
            error = (before - (after - added)) + (term - added)
            sums[place + 1, column + 1] = sums[place, column + 1] + error
    return sums


@subroutine
def run_totals(
    values: np.ndarray, sample_weights: np.ndarray, sums: np.ndarray, start: int, stop: int
) -> tuple[float, float]:
    """The weight, and the sum of weight × value, of the places from `start` up to `stop`."""
    if stop - start > _SHORT_RUN:
        return (
            (sums[stop, 0] - sums[start, 0]) + (sums[stop, 1] - sums[start, 1]),
            (sums[stop, 2] - sums[start, 2]) + (sums[stop, 3] - sums[start, 3]),
        )
    weight = moment = 0.0
    for place in range(start, stop):
        weight += sample_weights[place]
        moment += sample_weights[place] * values[place]
    return weight, moment
