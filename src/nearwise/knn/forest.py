"""Boosted oblivious trees as plain arrays: the part of a trend in which columns interact.

An oblivious tree asks the same question at each node of a level, so a row's leaf is the binary
number that its answers spell. Trees read *inputs*: a term's position among its knots, or a
statistic of a category's level, or of a pair of categories' levels.
"""

from functools import reduce

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from nearwise.compiling import kernel, subroutine
from nearwise.records import require, require_array

MAX_DEPTH = 8
_LEVEL_BITS = 21  # of a key, for each of two levels; the input's number has the rest
_BLOCK_ROWS = 512  # whose inputs stay in the cache while every tree reads them
_FEW_ROWS = 4  # up to this, a loop over the rows costs more to start than it saves


class TreeInputs(Struct, frozen=True):
    """The first q inputs are positions, and the others are looked up by key."""

    terms: np.ndarray  # (inputs, 2) what each is read from: two terms, or one twice
    blanks: np.ndarray  # (q,) the position of "missing"
    fills: np.ndarray  # (q,) where that, and an unseen level, is put
    keys: np.ndarray  # (entries,) ascending, as `level_keys` gives them
    statistics: np.ndarray  # (entries,) a key that is not listed has 0

    def __call__(self, positions: np.ndarray) -> np.ndarray:
        """(rows, p) positions as (inputs, rows) float32."""
        count = len(self.fills)
        inputs = np.empty((len(self.terms), len(positions)), np.float32)
        own = positions.T[self.terms[:count, 0]]
        inputs[:count] = np.where(
            (own < 0) | (own >= self.blanks[:, None]), self.fills[:, None], own
        )
        if count < len(inputs):
            keys = level_keys(positions, self.terms[count:], count)
            places = self.keys[:-1].searchsorted(keys)
            inputs[count:] = self.statistics[places] * (self.keys[places] == keys)
        return inputs

    def check(self) -> None:
        require_array(self.terms, "i8", None, 2, within=(0, np.inf))
        require_array(self.fills, "f4", None)
        require_array(self.blanks, "f4", len(self.fills))
        require_array(self.keys, "i8", None)
        require_array(self.statistics, "f4", len(self.keys))
        looked_up = len(self.terms) - len(self.fills)
        require(looked_up == 0 or (looked_up > 0 and len(self.keys)), "an input has no levels")


def level_keys(positions: np.ndarray, terms: np.ndarray, first: int) -> np.ndarray:
    """(inputs, rows) keys of the levels at (inputs, 2) terms, for inputs numbered from `first`."""
    left, right = positions.T[terms.T].astype(np.int64) + 1
    numbers = np.arange(first, first + len(terms))[:, None]
    return (numbers << _LEVEL_BITS | left) << _LEVEL_BITS | right


class Forest(Struct, frozen=True):
    """t trees. A row's value is the sum of its leaves, times `outputs`."""

    inputs: TreeInputs
    splits: np.ndarray  # (t, depth) the input that each level asks about; -1 past a tree's last
    thresholds: np.ndarray  # (t, depth) an input above this sets the level's bit
    leaves: np.ndarray  # (t, c, 2^depth)
    outputs: np.ndarray  # (c, width)
    curve_shares: np.ndarray  # (p,) how much of each term's additive curve stands beside the trees

    def at(self, positions: np.ndarray) -> np.ndarray:
        """(rows, width) values at the positions that `Knots.locate` gave."""
        sums = np.zeros((self.leaves.shape[1], len(positions)))
        trees, found = (self.splits, self.thresholds, self.leaves), np.empty(_BLOCK_ROWS, np.uint32)
        _add_leaves(self.inputs(positions), *trees, found, sums)
        # Not a matrix product, whose rounding would depend on the other rows.
        return reduce(np.add, map(np.multiply.outer, sums, self.outputs))

    def times(self, matrix: np.ndarray) -> "Forest":
        """The forest whose values are this one's, multiplied by a (width, any) matrix."""
        return replace(self, outputs=self.outputs @ matrix)

    def differences(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """(pairs, p, width): each term's part of the change between paired (pairs, p) positions.

        In each tree, the answers that differ are changed one at a time, from the root down and
        from the leaves up, and the two are averaged. For up to two, that is the Shapley value.
        A term in which the rows agree gets nothing.
        """
        terms = self.inputs.terms
        by_input = np.zeros((len(start), len(terms), self.leaves.shape[1]))
        first, last = self.inputs(start), self.inputs(end)
        _add_changes(first, last, self.splits, self.thresholds, self.leaves, by_input)
        differs = (start != end)[:, terms]
        shares = differs / np.maximum(differs.sum(axis=2, keepdims=True), 1)
        by_input = np.einsum("pic,cw->piw", by_input, self.outputs)
        parts = np.zeros((*start.shape, self.outputs.shape[1]))
        for number, pair in enumerate(terms.tolist()):
            for side, term in enumerate(pair):
                parts[:, term] += shares[:, number, side, None] * by_input[:, number]
        return parts

    def check(self) -> None:
        require_array(self.splits, "i8", None, None, within=(-1, len(self.inputs.terms) - 1))
        trees, depth = self.splits.shape
        require(depth <= MAX_DEPTH, "a tree is too deep")
        require_array(self.thresholds, "f4", trees, depth)
        require_array(self.outputs, "f8", None, None)
        require_array(self.leaves, "f4", trees, len(self.outputs), 2**depth)
        require_array(self.curve_shares, "f8", None, within=(1e-6, 1))
        known = (self.inputs.terms < len(self.curve_shares)).all()
        require(known and len(self.outputs), "a tree reads no column")


@subroutine(inline="always")
def _leaf(
    inputs: np.ndarray, row: int, splits: np.ndarray, thresholds: np.ndarray, tree: int
) -> int:
    """Where one row of (inputs, rows) inputs ends in a tree."""
    leaf = 0
    for level in range(splits.shape[1]):
        if splits[tree, level] >= 0:
            leaf |= (inputs[splits[tree, level], row] > thresholds[tree, level]) << level
    return leaf


@kernel(refcounts=False)
def _add_leaves(
    inputs: np.ndarray,
    splits: np.ndarray,
    thresholds: np.ndarray,
    leaves: np.ndarray,
    found: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add to (c, rows) `sums`, for (inputs, rows) inputs. `found` is room for a block's leaves."""
    if inputs.shape[1] <= _FEW_ROWS:
        for row in range(inputs.shape[1]):
            for tree in range(len(splits)):
                leaf = _leaf(inputs, row, splits, thresholds, tree)
                for output in range(len(sums)):
                    sums[output, row] += leaves[tree, output, leaf]
        return
    for top in range(0, inputs.shape[1], _BLOCK_ROWS):
        rows = range(np.uint64(min(_BLOCK_ROWS, inputs.shape[1] - top)))
        for tree in range(len(splits)):
            for row in rows:
                found[row] = 0
            for level in range(splits.shape[1]):
                if splits[tree, level] < 0:
                    break
                values, threshold = inputs[splits[tree, level], top:], thresholds[tree, level]
                bit = np.uint32(1 << level)
                for row in rows:
                    found[row] |= bit if values[row] > threshold else np.uint32(0)
            for output in range(len(sums)):
                own, totals = leaves[tree, output], sums[output, top:]
                for row in rows:
                    totals[row] += own[found[row]]


@kernel(refcounts=False)
def _add_changes(
    start: np.ndarray,
    end: np.ndarray,
    splits: np.ndarray,
    thresholds: np.ndarray,
    leaves: np.ndarray,
    changes: np.ndarray,
) -> None:
    """Add to (pairs, inputs, c) `changes`, for (inputs, pairs) inputs."""
    for tree in range(len(splits)):
        for pair in range(len(changes)):
            first = _leaf(start, pair, splits, thresholds, tree)
            last = _leaf(end, pair, splits, thresholds, tree)
            differing = first ^ last
            for level in range(splits.shape[1] if differing else 0):
                bit = 1 << level
                if differing & bit:
                    earlier = differing & (bit - 1)
                    down, up = first ^ earlier, last ^ earlier ^ bit
                    for output in range(leaves.shape[1]):
                        own = leaves[tree, output]
                        step = np.float64(own[down ^ bit]) - own[down] + own[up ^ bit] - own[up]
                        changes[pair, splits[tree, level], output] += step / 2
