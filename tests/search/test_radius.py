"""Radius search, and the Hamming and Jaccard metrics, against all pairs."""

import pickle
import tracemalloc
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from nearwise import InputError, NeighborIndex
from nearwise.search import searching

random = np.random.default_rng(0)
TABLES = {
    "narrow": random.normal(size=(1500, 2)),
    "wide": random.normal(size=(1300, 24)),
    "ties and copies": random.integers(4, size=(900, 4)).astype(float),
    "far clusters": random.normal(size=(1300, 12)) + 1e7 * random.integers(3, size=(1300, 1)),
}


def assert_lists_all(index, Q, radius, pairs):
    distances, rows = index.query_radius(Q, radius)
    assert len(rows) == len(pairs)
    for query, limit in enumerate(np.broadcast_to(radius, len(pairs))):
        row = pairs[query]
        inside = np.flatnonzero(row <= limit)
        inside = inside[inside != query] if Q is None else inside
        expected = inside[np.argsort(row[inside], kind="stable")]
        assert np.array_equal(rows[query], expected)
        assert np.array_equal(distances[query], row[expected])


@pytest.mark.parametrize(
    ("metric", "p"), [("euclidean", 2), ("manhattan", 1), ("chebyshev", np.inf)]
)
@pytest.mark.parametrize("name", TABLES)
def test_every_row_within_the_radius_is_listed_in_order(name, metric, p):
    X = TABLES[name]
    index, pairs = NeighborIndex(X, metric), np.linalg.norm(X[:200, None] - X, p, axis=2)
    on_boundary = np.sort(pairs, axis=1)[np.arange(200), np.arange(200) ** 2 % len(X)]
    for radius in (0, on_boundary, np.inf):
        assert_lists_all(index, X[:200], radius, pairs)


@pytest.mark.parametrize("name", ["narrow", "ties and copies"])
def test_without_queries_a_row_lists_its_copies_but_not_itself(name):
    X = TABLES[name]
    for radius in (0, 1, 50):  # of which the last overflows the pool
        assert_lists_all(NeighborIndex(X), None, radius, np.linalg.norm(X[:, None] - X, axis=2))


@pytest.mark.parametrize("metric", ["cosine", "mahalanobis", "haversine", "minkowski"])
def test_a_radius_equal_to_the_kth_distance_gives_the_k_nearest(metric):
    X = TABLES["narrow"] * 20
    index = NeighborIndex(X, metric, p=3)
    distances, rows = index.query(None, 9)
    found = index.query_radius_flat(None, distances[:, -1])
    assert_array_equal(found.rows, rows.ravel())
    assert_array_equal(found.distances, distances.ravel())


@pytest.mark.parametrize("radius", [-1, np.nan, "1", None, [1, 2, 3]])
def test_a_bad_radius_is_refused(radius):
    with pytest.raises(InputError, match="radius"):
        NeighborIndex([[0], [1]]).query_radius(None, radius)


@pytest.mark.parametrize("metric", ["euclidean", "hamming"])
def test_no_queries_have_no_neighbours(metric):
    assert len(NeighborIndex([[0], [1]], metric).query_radius(np.empty((0, 1)), 1)[1]) == 0


def test_an_answer_that_would_not_fit_is_refused_before_it_is_made(random):
    index = NeighborIndex(random.normal(size=(200_000, 2)))
    tracemalloc.start()
    with pytest.raises(InputError, match=r"about 40,000,000,000 pairs.*smaller radius"):
        index.query_radius(None, 100)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300e6
    assert len(index.query_radius(None, 0.001)[1]) == 200_000


def test_candidates_beyond_the_radius_do_not_pile_up(random, monkeypatch):
    monkeypatch.setattr(searching, "POOL", 2**15)
    # So far away that the filter passes every point.
    index, Q = NeighborIndex(random.normal(size=(2000, 2)), n_jobs=1), np.full((1000, 2), 1e30)
    index.query_radius(Q[:5], 1)  # which loads the kernels
    tracemalloc.start()
    found = index.query_radius_flat(Q, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(found.rows) == 0
    assert peak < 2 * 2000 * 1000


def test_a_large_answer_that_the_sample_misses_is_refused_too(random, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1e6))
    radii = np.where(np.arange(4000) < 50, np.inf, 0)
    with pytest.raises(InputError, match="at least"):
        NeighborIndex(random.normal(size=(4000, 2))).query_radius(None, radii)


@pytest.mark.parametrize(
    ("metric", "levels", "width"),
    [
        ("hamming", 2, 6),
        ("hamming", 7, 40),
        ("hamming", 500, 3),
        ("jaccard", 2, 5),
        ("jaccard", 3, 150),
    ],
)
def test_hamming_and_jaccard_equal_scipys(metric, levels, width, random):
    X = random.integers(levels, size=(700, width)) / 2
    Q = random.integers(levels + 1, size=(150, width)) / 2  # with values that X lacks
    index = pickle.loads(pickle.dumps(NeighborIndex(X, metric)))
    for queries, rows in ((Q, Q), (None, X)):
        pairs = cdist(rows, X, metric) if metric == "hamming" else cdist(rows > 0, X > 0, metric)
        for radius in (np.median(pairs), np.inf):
            assert_lists_all(index, queries, radius, pairs)
        if queries is None:
            np.fill_diagonal(pairs, np.inf)
        for k in (1, 10, 699):
            distances, found = index.query(queries, k)
            assert_array_equal(found, np.argsort(pairs, kind="stable")[:, :k])
            assert_allclose(distances, np.sort(pairs)[:, :k], rtol=1e-15)
