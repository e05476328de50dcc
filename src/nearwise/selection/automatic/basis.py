"""The terms that the trend is a weighted sum of, in groups that are shrunk together."""

from typing import NamedTuple

import numpy as np

from nearwise.selection.automatic.interpolation import look_up
from nearwise.selection.automatic.profiles import Profile, spread_over_slots
from nearwise.selection.automatic.sample import Sample

SLOPE, BENDS, LEVELS = range(3)
_MOST_TERMS = 600  # which are solved for at once, at a cost that is cubic in them
_MOST_DENSE_LEVELS = 48


class Group(NamedTuple):
    """A number's slope or its bends, or a column's levels, of which "missing" is one."""

    profile: Profile
    kind: int
    heights: np.ndarray  # (slots, terms), centred


class Basis(NamedTuple):
    """m terms, and then the constant."""

    groups: list[Group]
    group_of_term: np.ndarray  # (m,)
    design: np.ndarray  # (n, m + 1) float32: each term at each row of the sample
    wide: list[Profile]  # categories with too many levels for a term each


def build_basis(sample: Sample) -> Basis:
    """Every column's terms or, if they are too many, those that look the most useful."""
    groups, wide = [], []
    for profile in sample.profiles:
        if profile.scores is None and np.count_nonzero(profile.shares) > _MOST_DENSE_LEVELS:
            wide.append(profile)
        else:
            groups += _groups_of(profile)
    if sum(group.heights.shape[1] for group in groups) > _MOST_TERMS:
        groups = _screened(groups, sample)
    group_of_term = np.repeat(np.arange(len(groups)), [group.heights.shape[1] for group in groups])
    return Basis(groups, group_of_term, _design(groups, group_of_term, sample), wide)


def _design(groups: list[Group], group_of_term: np.ndarray, sample: Sample) -> np.ndarray:
    slots = max((len(group.heights) for group in groups), default=0)
    heights = np.zeros((len(group_of_term), slots + 1), np.float32)
    for index, group in enumerate(groups):
        heights[group_of_term == index, : len(group.heights)] = group.heights.T
    fields = [groups[index].profile.field for index in group_of_term]
    design = sample.positions.take([*fields, 0], axis=1)
    look_up(design, heights, design)
    design[:, -1] = 1
    return design


def _groups_of(profile: Profile) -> list[Group]:
    slots, present = len(profile.shares), profile.shares[:-1]
    if profile.scores is None:
        return [Group(profile, LEVELS, profile.centred(np.eye(slots)[:, profile.shares > 0]))]

    def at_knots(heights: np.ndarray) -> np.ndarray:
        """Centred, with a missing value at the centre."""
        centred = heights - np.average(heights, axis=0, weights=present)
        return np.vstack([centred, np.zeros_like(centred[0])])

    slope = at_knots(profile.scores[:, None])
    groups = [Group(profile, SLOPE, slope / max(np.sqrt(profile.shares @ slope[:, 0] ** 2), 0.3))]
    if slots > 3:
        # Ramps of these heights make the prior a random walk along the column.
        ramps = np.tri(slots - 1, slots - 2, -1) * np.sqrt(np.abs(profile.steps(0.5)))
        groups.append(Group(profile, BENDS, at_knots(ramps)))
    if profile.shares[-1]:
        missing = (np.arange(slots) == slots - 1)[:, None] - profile.shares[-1]
        groups.append(Group(profile, LEVELS, missing))
    return groups


def _screened(groups: list[Group], sample: Sample) -> list[Group]:
    """The groups that explain the most per term, each on its own, up to the limit."""
    outcomes = sample.outcomes
    if sample.n_classes:
        targets = (outcomes == np.unique(outcomes)[:, None]).astype(np.float64)
    else:
        targets = np.clip(outcomes[None], -4, 4).astype(np.float64)
    targets -= targets.mean(axis=1, keepdims=True)
    merits = []
    for profile, _, heights in groups:
        positions = sample.positions[:, profile.field]
        sums = np.array([spread_over_slots(positions, row, profile.slots) for row in targets])
        explained = np.square(sums @ heights).sum() / (profile.shares @ heights**2 + 1e-12).sum()
        merits.append(explained / np.sqrt(heights.shape[1]))
    order = np.argsort(-np.array(merits), kind="stable")
    fitting = np.cumsum([groups[index].heights.shape[1] for index in order]) <= _MOST_TERMS
    return [groups[index] for index in np.sort(order[fitting])]
