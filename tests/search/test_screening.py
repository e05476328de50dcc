"""The int8 screen never drops what the int16 tile would keep, and does drop most of the rest."""

import numpy as np
import pytest
from numba import njit

from nearwise.search import NeighborIndex
from nearwise.search.frame import Coordinates
from nearwise.search.leaves import encode_rows
from nearwise.search.neighborhoods import OPEN_END, Exclusion, Tolerance
from nearwise.search.screening import processor_screens, round_queries, screen_leaf, screen_space
from nearwise.search.simd.vectors import LEAF, PAD
from nearwise.search.tiles import TILE, product_tile
from nearwise.search.tree import lanes_of

QUERIES = 41
needs_screen = pytest.mark.skipif(not processor_screens(), reason="needs AVX-512 VNNI")


@njit
def score(leaf, lanes, width, words, four, cutoffs, scores, squares, units, query_units):
    product_tile(leaf, lanes, width, words, four, cutoffs, scores, squares, units, query_units)


@njit
def screen(leaf, size, squares, units, words, query_units, active, cutoffs, space, passed):
    count, width = words.shape
    round_queries(words, width, query_units, count, space)
    return screen_leaf(leaf, size, width, squares, units, active, count, cutoffs, space, passed)


def screened(X, Q, lowered_by=0.0):
    """The queries that pass when each one's cutoff is its best int16 score, less a share of it."""
    frame = Coordinates(np.zeros(X.shape[1]), 1.0)
    (points, *parts), (words, _, query_units) = encode_rows(X, frame), encode_rows(Q, frame)
    squares, units = (np.pad(part, (0, PAD)) for part in parts)
    lanes, width = lanes_of.py_func(len(X)), words.shape[1]
    leaf = np.pad(points[np.arange(lanes).clip(max=len(X) - 1)].T.ravel(), (0, PAD))
    cutoffs, scores = np.full(len(Q), np.inf, np.float32), np.empty(TILE * LEAF, np.float32)
    for query in range(len(Q)):
        four = np.full(TILE, query, np.int32)
        score(leaf, lanes, width, words, four, cutoffs, scores, squares, units, query_units)
        cutoffs[query] = scores[: len(X)].min()
    cutoffs -= lowered_by * np.linalg.norm(Q, axis=1) * np.linalg.norm(X, axis=1).max()
    active = np.pad(np.arange(len(Q), dtype=np.int32)[::-1], (0, PAD))
    space, passed = screen_space(len(Q), width), np.empty_like(active)
    count = screen(leaf, len(X), squares, units, words, query_units, active, cutoffs, space, passed)
    return sorted(passed[:count].tolist())


def worst_for_rounding(random, shape):
    """Rows all but parallel, whose bytes all round down by nearly a half."""
    X = random.integers(20, 40) + random.integers(2, size=shape) + 0.45
    X[:, 0] = 127
    return X


def of_one_length(X):
    return X / np.linalg.norm(X, axis=1, keepdims=True)


ROWS = {
    "gaussian": lambda random, shape: random.standard_normal(shape),
    "one length": lambda random, shape: of_one_length(random.standard_normal(shape)),
    "heavy tails": lambda random, shape: random.standard_t(0.5, shape),
    "heavy tails of one length": lambda random, shape: of_one_length(random.standard_t(1, shape)),
    "rare ones": lambda random, shape: 1.0 * (random.random(shape) < 0.05),
    "any length": lambda random, shape: (
        random.standard_normal(shape) * 10.0 ** random.integers(-20, 13, (shape[0], 1))
    ),
    "worst rounding": worst_for_rounding,
}


@needs_screen
@pytest.mark.parametrize("kind", ROWS)
def test_a_query_passes_if_an_int16_score_is_just_within_its_cutoff(kind):
    random = np.random.default_rng(0)
    for width in 10, 11, 13, 16, 64, 385:
        for size, stretch in (64, 1), (64, -1), (64, 1e4), (49, 1e-3), (17, 1), (1, -1):
            both = ROWS[kind](random, (size + QUERIES, width))
            assert screened(both[:size], stretch * both[size:]) == list(range(QUERIES))


@needs_screen
@pytest.mark.parametrize("kind", ["gaussian", "one length", "heavy tails of one length"])
@pytest.mark.parametrize("stretch", [1, 100])
def test_no_query_passes_whose_cutoff_is_well_below_its_scores(kind, stretch):
    both = ROWS[kind](np.random.default_rng(0), (LEAF + QUERIES, 30))
    assert screened(both[:LEAF], stretch * both[LEAF:], lowered_by=0.15) == []


@pytest.mark.parametrize("method", ["scan", "tree"])
def test_screened_searches_keep_every_allowed_tie(method):
    X = np.random.default_rng(0).integers(2, size=(12_000, 40)).astype(float)
    Q, keys = X[:400], np.arange(len(X))
    earlier = Exclusion(keys, 30 * keys[:400], np.full(400, OPEN_END))
    index, ties = NeighborIndex(X, method=method, n_jobs=1), Tolerance(1e-9, np.zeros(400))
    for chunk in index.map_neighborhoods(lambda chunk: chunk, Q, 4, ties, earlier):
        for query, found in zip(
            chunk.queries, np.split(chunk.points, chunk.offsets[1:-1]), strict=True
        ):
            squares = X[: 30 * query] @ (1 - 2 * Q[query])
            near = np.flatnonzero(squares <= np.sort(squares)[:4].max(initial=-np.inf))
            assert sorted(found) == sorted(index.point_of_row[near])


@pytest.mark.parametrize("method", ["scan", "tree"])
@pytest.mark.parametrize("kind", list(ROWS)[:-1])
def test_searches_large_enough_to_be_screened_equal_numpy(reference, kind, method):
    random = np.random.default_rng(0)
    both = ROWS[kind](random, (20_400, 21))
    X, Q = both[:20_000], both[20_000:]
    X[::7], Q[::5] = X[3::7][0], X[: len(Q[::5])]
    X[11] *= 1e6
    Q[1::3] *= 100
    index = NeighborIndex(X, method=method, n_jobs=1)
    distances, rows = index.query(Q, 3)
    for query in range(0, len(Q), 13):
        expected = reference.distances(X, Q[[query]])[0]
        near = np.flatnonzero(expected <= np.partition(expected, 2)[2])
        near = near[np.argsort(expected[near], kind="stable")[:3]]
        assert rows[query].tolist() == near.tolist()
        assert distances[query].tolist() == expected[near].tolist()
