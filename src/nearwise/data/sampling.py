"""Samples and shuffles that depend on the rows' content, and never on their order."""

from collections.abc import Sequence

import numpy as np

from nearwise.compiling import kernel, subroutine

_ROWS_AT_ONCE = 32  # whose chains of multiplications overlap in the processor
_CONVERTED_CELLS = 1 << 18


@subroutine
def scramble(state: np.uint64) -> np.uint64:
    """One step of SplitMix64: a one-to-one mixing of all 64 bits."""
    state += np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@kernel
def _mix_in(values: np.ndarray, hashes: np.ndarray) -> None:
    """Mix each row of (rows, columns) float64 into its hash. Every NaN is alike, as are ±0."""
    for top in range(0, len(values), _ROWS_AT_ONCE):
        for column in range(values.shape[1]):
            for row in range(top, min(top + _ROWS_AT_ONCE, len(values))):
                value = values[row, column]
                plain = np.float64(value + 0.0 if value == value else np.inf)
                hashes[row] = scramble(hashes[row] ^ plain.view(np.uint64))


def hash_rows(*blocks: np.ndarray, seed: int = 0) -> np.ndarray:
    """(rows,) uint64 fingerprints of the rows of columns and matrices set side by side."""
    hashes = np.full(len(blocks[0]), seed, np.uint64)
    for block in blocks:
        matrix = block[:, None] if block.ndim == 1 else block
        step = 1 + _CONVERTED_CELLS // max(1, matrix.shape[1])
        for top in range(0, len(matrix), step):
            rows = slice(top, top + step)
            _mix_in(np.require(matrix[rows], np.float64, ["C", "W"]), hashes[rows])
    return hashes


def sample_rows(
    size: int, *blocks: np.ndarray, seed: int = 0, ties: Sequence[np.ndarray] = ()
) -> np.ndarray:
    """The ascending positions of a simple random sample of up to `size` rows.

    The rows are those of the columns and matrices set side by side. The same ones are drawn in
    whatever order they come, if the columns in `ties` tell apart any that are otherwise equal.
    """
    if len(blocks[0]) <= size:
        return np.arange(len(blocks[0]))
    order = sort_hashes(hash_rows(*blocks, seed=seed), ties)
    return np.sort(np.random.default_rng(seed).choice(order, size, replace=False))


def shuffle_rows(*blocks: np.ndarray, seed: int = 0) -> np.ndarray:
    """Positions that put the rows in one random order, whatever order they come in."""
    return shuffle_hashes(hash_rows(*blocks, seed=seed), seed)


def shuffle_hashes(hashes: np.ndarray, seed: int) -> np.ndarray:
    """As `shuffle_rows`. Sorting by hash alone would always put identical rows together."""
    return np.argsort(hashes)[np.random.default_rng(seed).permutation(len(hashes))]


def sort_hashes(hashes: np.ndarray, ties: Sequence[np.ndarray]) -> np.ndarray:
    """Positions that sort the hashes, and equal ones by the columns in `ties`."""
    order = np.argsort(hashes)
    if ties and len(order):
        repeats = np.diff(hashes[order]) == 0
        tied = np.append(repeats, False) | np.append(False, repeats)
        rows = order[tied]
        order[tied] = rows[np.lexsort([each[rows] for each in (*ties, hashes)])]
    return order
