"""Neighbourhoods under duplicates, ties and exclusions, and the work that they cost."""

import numpy as np
import pytest

from nearwise.search import OPEN_END, Exclusion, NeighborIndex, Tolerance, searching
from nearwise.threads import reporting_progress


def ties(queries):
    return Tolerance(1e-9, np.zeros(queries))


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


@pytest.fixture
def work(monkeypatch):
    """Counts the leaves scored and the exact distances computed, from its last `clear`."""
    counts = {}
    original = searching.Search.filter

    def counting(*arguments, **options):
        found, scored = original(*arguments, **options)
        counts["leaves"] = counts.get("leaves", 0) + scored / 64
        counts["exact"] = counts.get("exact", 0) + found.queries["count"].clip(0).sum()
        return found, scored

    monkeypatch.setattr(searching.Search, "filter", counting)
    return counts


def test_a_million_copies_are_one_entry():
    X = np.zeros((1_000_002, 2))
    X[:2], X[5] = 1, -0.0
    index = NeighborIndex(X)
    [chunk] = index.map_neighborhoods(lambda c: c, [[0.1, 0]], 500, ties(1))
    assert len(index.points) == 2
    assert chunk.points.tolist() == [index.point_of_row[5]]


def test_fewer_allowed_rows_than_k_gives_all_there_are():
    index, times = NeighborIndex([[0], [1], [1], [5]]), np.arange(4)
    earlier = Exclusion(times, times, np.full(4, 99))
    [chunk] = index.map_neighborhoods(lambda c: c, None, 10**12, ties(4), earlier, beyond=True)
    assert np.diff(chunk.offsets).tolist() == [0, 1, 2, 2]
    assert np.isinf(chunk.beyond).all()


def test_keys_changed_in_place_are_read_afresh(reference):
    X, keys, barred = normal(900, 2), np.arange(900) % 2, np.zeros(9, int)
    index = NeighborIndex(X)
    for _ in range(2):
        reference.check_neighborhoods(index, X, X[:9], 3, None, Exclusion(keys, barred, barred + 1))
        keys ^= 1


@pytest.mark.parametrize("method", ["tree", "scan"])
@pytest.mark.parametrize("pool", [300, 20_000])
def test_thousands_of_ties_cut_the_chunks_short(reference, monkeypatch, pool, method):
    monkeypatch.setattr(searching, "POOL", pool)
    angles = np.random.default_rng(0).random(3000) * 2 * np.pi
    X = np.c_[np.cos(angles), np.sin(angles)]
    Q = normal(300, 2)
    Q[::3] = 0  # The centre of a circle ties with all of it.
    index = NeighborIndex(X, method=method)
    reference.check_neighborhoods(index, X, Q, 3)
    reference.check_query(index, X, Q, 3)
    sizes = index.map_neighborhoods(lambda chunk: len(chunk.points), Q, 3, ties(300))
    assert sum(sizes) > 100 * 3000
    assert max(sizes) <= max(pool, 4 * 3000)


@pytest.mark.parametrize("width", [2, 12])
def test_chunks_do_not_depend_on_the_number_of_threads(width):
    X = normal(20_000, width).round(1)
    one, many = (
        NeighborIndex(X, n_jobs=threads).map_neighborhoods(tuple, X[:9000], 5, ties(9000))
        for threads in (1, 3)
    )
    assert len(one) > 1
    np.testing.assert_equal(many, one)


def test_a_long_search_reports_its_progress():
    calls = []
    with reporting_progress(lambda *call: calls.append(call)):
        NeighborIndex(normal(20_000, 2), n_jobs=2).query(None, 5)
    assert len(calls) > 1
    assert calls == sorted(calls)
    assert calls[-1][0] == calls[-1][1]


def test_exclusions_do_not_defeat_the_tree(work):
    X = normal(50_000, 2)
    index, halves, times = NeighborIndex(X), (X[:, 0] > 0).astype(int), np.arange(len(X))
    earlier = Exclusion(times, times, np.full(len(X), OPEN_END))
    both = earlier._replace(groups=halves, own=halves)
    for exclusion in Exclusion(halves, halves, halves + 1), earlier, both:
        work.clear()
        index.map_neighborhoods(len, None, 5, ties(len(X)), exclusion)
        assert work["leaves"] < 30 * len(X)  # of about 800 for each query


def with_code(X):
    """A code for a missing value, left in as a number."""
    return np.c_[np.where(X[:, 0] > 0.3, -9999999, X[:, 0]), X[:, 1:]]


def far_apart(X, gap):
    return X + gap * normal(5, X.shape[1], seed=1)[np.arange(len(X)) % 5]


@pytest.mark.parametrize("method", ["tree", "scan"])
@pytest.mark.parametrize(
    "change",
    [
        lambda X, Q: (X + 1e9, Q + 1e9),
        lambda X, Q: (np.r_[X, 1e12 * X[:1]], Q),
        lambda X, Q: (X, 1e4 * Q),
        lambda X, Q: (far_apart(X, 3e3), far_apart(Q, 3e3)),
        lambda X, Q: (far_apart(X, 1e10), far_apart(Q, 1e10)),
        lambda X, Q: (with_code(X), with_code(Q)),
        lambda X, Q: (np.r_[X, 1e300 * X[:3]], Q),
    ],
    ids=["offset", "wild row", "far queries", "clusters", "tight clusters", "code", "wildest rows"],
)
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_the_filter_stays_sharp_on_awkward_data(reference, work, change, method, metric):
    X, Q = change(normal(6000, 16), normal(100, 16, seed=2))
    index = NeighborIndex(X, metric, method=method)
    work.clear()
    index.query(Q, 10)
    assert work["exact"] < (15 if metric == "euclidean" else 50) * len(Q)
    with np.errstate(over="ignore"):
        reference.check_query(index, X, Q, 10, 2 if metric == "euclidean" else 1)


def test_the_method_is_chosen_from_the_data_and_not_its_width(work):
    assert NeighborIndex(normal(20_000, 64)).method == "scan"
    X = normal(20_000, 4) @ normal(4, 64, seed=1)
    index = NeighborIndex(X)
    work.clear()
    index.query(X[:100], 5)
    assert index.method == "tree"
    assert work["leaves"] < 10 * 100  # of about 300 for each query
