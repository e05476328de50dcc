"""NeighborIndex as its users meet it: metrics, extremes, errors, copies and threads."""

import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from nearwise import InputError, NeighborIndex
from nearwise.search import Tolerance
from nearwise.search.duplicates import find_originals

METHODS = ["tree", "scan"]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("width", [3, 12])
@pytest.mark.parametrize(
    ("metric", "p"),
    [("cosine", 2), ("mahalanobis", 2), *(("minkowski", p) for p in (1, 1.2, 1.5, 3, 7, np.inf))],
)
def test_metrics_agree_with_scipy(metric, p, width, method):
    both = normal(5040, width) @ normal(width, width, seed=1) + 1
    X, Q = both[:5000], both[5000:]
    options = {"minkowski": {"p": p}, "mahalanobis": {"VI": np.linalg.inv(np.cov(X.T))}}
    expected = cdist(Q, X, metric, **options.get(metric, {}))
    distances, rows = NeighborIndex(X, metric, p, method=method).query(Q, 7)
    np.testing.assert_array_equal(rows, np.argsort(expected)[:, :7])
    np.testing.assert_allclose(distances, np.sort(expected)[:, :7], rtol=1e-8, atol=1e-15)


def test_cosine_ties_are_in_cosine_distance():
    angles = np.arccos(1 - np.array([0.1, 0.14, 0.16, 0.5]))
    index = NeighborIndex(np.c_[np.cos(angles), np.sin(angles)], "cosine")
    ties = Tolerance(0.2, np.array([0.03]))
    [chunk] = index.map_neighborhoods(lambda c: c, [[5, 0]], 1, ties, beyond=True)
    np.testing.assert_allclose([*chunk.distances, *chunk.beyond], [0.1, 0.14, 0.16])


def test_cosine_puts_a_row_of_zeros_at_distance_one_and_ignores_length():
    index = NeighborIndex([[0, 0], [1e-300, 0], [0, 1e300], [-3, 0]], "cosine")
    distances, rows = index.query([[1, 0], [0, 0]], 4)
    assert rows.tolist() == [[1, 0, 2, 3], [0, 1, 2, 3]]
    assert distances.tolist() == [[0, 1, 1, 2], [0, 1, 1, 1]]


def test_mahalanobis_ignores_units_and_redundant_columns():
    X = normal(300, 3)
    singular = np.c_[X * [1e-150, 1, 1e150], X[:, 0] - X[:, 1], np.full(300, 0.1)]
    expected = NeighborIndex(X, "mahalanobis").query(None, 5)
    distances, rows = NeighborIndex(singular, "mahalanobis").query(None, 5)
    np.testing.assert_array_equal(rows, expected[1])
    np.testing.assert_allclose(distances, expected[0], rtol=1e-9)


def test_mahalanobis_keeps_the_directions_that_a_wild_row_dwarfs():
    X = normal(500, 3)
    X[0] *= 1e8
    whitened = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)[0] * np.sqrt(499)
    distances, rows = NeighborIndex(X, "mahalanobis").query(X[1:20], 3)
    expected = cdist(whitened[1:20], whitened)
    np.testing.assert_array_equal(rows, np.argsort(expected)[:, :3])
    np.testing.assert_allclose(distances, np.sort(expected)[:, :3], atol=1e-6)


def test_mahalanobis_does_not_take_rounding_for_a_direction():
    X = normal(300, 2)
    expected = NeighborIndex(X, "mahalanobis").query(None, 3)[0]
    redundant = NeighborIndex(np.c_[X, X.sum(axis=1) + 1e9], "mahalanobis")
    np.testing.assert_allclose(redundant.query(None, 3)[0], expected, atol=1e-6)


@pytest.mark.parametrize("X", [[[1.0, 2.0]], [[1.0, 2.0]] * 3])
def test_mahalanobis_without_any_variation_is_zero(X):
    assert NeighborIndex(X, "mahalanobis").query([[5, 5]], 1)[0].tolist() == [[0]]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev", "minkowski"])
@pytest.mark.parametrize("exponent", [-1000, -600, -140, 130, 600, 1015])
def test_a_power_of_two_in_the_units_changes_no_neighbour(exponent, metric, method):
    X = normal(4200, 10)
    expected = NeighborIndex(X[20:], metric, 3).query(X[:20], 5)
    X = np.ldexp(X, exponent)
    distances, rows = NeighborIndex(X[20:], metric, 3, method=method).query(X[:20], 5)
    np.testing.assert_array_equal(rows, expected[1])
    np.testing.assert_allclose(distances, np.ldexp(expected[0], exponent), rtol=1e-12)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("width", [1, 12])
def test_the_largest_and_smallest_numbers_can_share_an_index(width, method):
    values = np.r_[1.7e308, -1.7e308, 5e-324, 0, 1e-200, 1 + np.arange(5000)]
    X = np.zeros((len(values), width))
    X[:, 0] = values
    distances, rows = NeighborIndex(X, method=method).query(X[[0, 3, 9]], 3)
    assert rows.tolist() == [[0, 2, 3], [3, 2, 4], [9, 8, 10]]
    assert distances.tolist() == [[0, 1.7e308, 1.7e308], [0, 5e-324, 1e-200], [0, 1, 1]]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("factor", [1e3, 1e7, 1e8, 1e9, 1e10, 1e11, 1e15, 1e150])
def test_queries_may_lie_any_distance_outside_the_data(reference, factor, metric, method):
    X = normal(4200, 3) @ normal(3, 12, seed=1)
    index = NeighborIndex(X, metric, method=method)
    reference.check_query(index, X, factor * normal(9, 12), 4, 2 if metric == "euclidean" else 1)


def test_every_row_can_be_asked_for(reference):
    X = normal(2500, 2).round(1)
    reference.check_query(NeighborIndex(X), X, X[:5], 2500)
    reference.check_query(NeighborIndex(X[:70]), X[:70], None, 69)


def test_repeated_queries_each_get_their_answer(reference):
    both = np.random.default_rng(0).integers(0, 4, (2500, 3)).astype(float)
    reference.check_query(NeighborIndex(both[:500]), both[:500], both[500:], 20)


def test_no_queries_give_empty_answers():
    index, none = NeighborIndex(normal(900, 2)), np.empty((0, 2))
    assert [part.shape for part in index.query(none, 3)] == [(0, 3), (0, 3)]
    assert index.map_neighborhoods(len, none, 3, Tolerance(0, np.empty(0))) == []


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        np.ndarray.tolist,
        lambda X: X.astype(np.int8),
        lambda X: X.astype(">f4"),
        lambda X: np.repeat(X, 2, axis=1)[:, ::2],
        lambda X: np.frombuffer(X.tobytes()).reshape(X.shape),
    ],
)
def test_any_array_of_numbers_is_accepted(reference, convert):
    X = (10 * normal(400, 3)).round()
    np.testing.assert_equal(
        NeighborIndex(convert(X)).query(convert(X), 3), NeighborIndex(X).query(X, 3)
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: NeighborIndex([[1, 2], [3, np.nan]]), r"X\[1, 1\] is nan"),
        (lambda: NeighborIndex([[np.inf], [np.inf]]), r"X\[0, 0\] is inf"),
        (lambda: NeighborIndex([[1], [-np.inf]], "cosine"), r"X\[1, 0\] is -inf"),
        (lambda: NeighborIndex([[1]]).query([[0], [np.nan]], 1), r"Q\[1, 0\] is nan"),
        (lambda: NeighborIndex([[1, 2]]).query([[1]], 1), "Q has 1 columns, but the index has 2"),
        (lambda: NeighborIndex([1, 2]), r"shape \(2,\)"),
        (lambda: NeighborIndex(np.empty((0, 2))), "no rows"),
        (lambda: NeighborIndex([["a"]]), "real numbers"),
        (lambda: NeighborIndex(np.ma.masked_equal([[0], [-999]], -999)), "masked"),
        (lambda: NeighborIndex(np.array([["NaT"]], "datetime64[s]")), "datetime64"),
        (lambda: NeighborIndex([[10**400]]), "too large"),
        (lambda: NeighborIndex([[1j]]), "complex"),
        (lambda: NeighborIndex([[1], [2, 3]]), "real numbers"),
        (lambda: NeighborIndex([[1]]).query([[1]], 0), "k is 0"),
        (lambda: NeighborIndex([[1]]).query([[1]], 1.0), "k is 1.0"),
        (lambda: NeighborIndex([[1], [2]]).query([[1]], 3), "only 2 rows"),
        (lambda: NeighborIndex([[1], [2]]).query(None, 2), "only 1 other rows"),
        (lambda: NeighborIndex([[1]], "manhatan"), "Did you mean 'manhattan'"),
        (lambda: NeighborIndex([[1]], "minkowski", 0.5), "p is 0.5"),
        (lambda: NeighborIndex([[1]], method="ball"), "no method 'ball'"),
        (lambda: NeighborIndex([[1]], device="tpu"), "tpu"),
        (lambda: NeighborIndex([[1]], n_jobs=0), "n_jobs is 0"),
    ],
)
def test_bad_input_gets_a_clear_error(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize("method", METHODS)
def test_changing_the_matrix_later_changes_nothing(method):
    X = normal(500, 3)
    index = NeighborIndex(X, method=method)
    expected = index.query(None, 2)
    X[:] = 0
    np.testing.assert_equal(index.query(None, 2), expected)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "mahalanobis"])
def test_an_index_survives_pickling(metric):
    X = normal(5000, 3) @ normal(3, 12)
    index = NeighborIndex(X, metric)
    np.testing.assert_equal(
        pickle.loads(pickle.dumps(index)).query(X[:9], 4), index.query(X[:9], 4)
    )


def test_threads_can_share_an_index():
    X = normal(6000, 10)
    index = NeighborIndex(X, n_jobs=2)
    expected = [index.query(X[:1500], k) for k in range(1, 7)]
    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_equal(
            list(pool.map(lambda k: index.query(X[:1500], k), range(1, 7))), expected
        )


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_an_index_works_after_a_fork():
    index = NeighborIndex(normal(6000, 10), n_jobs=2)
    expected = index.query(None, 3)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_equal(index.query(None, 3), expected), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize("levels", [3, 60, 5000])
@pytest.mark.parametrize("hashes", [[-1], [-1, -2, 0], [-(2**k) for k in range(28)]])
def test_copies_are_found_even_if_hashes_collide_at_the_end_of_the_table(levels, hashes):
    values = np.random.default_rng(0).integers(levels, size=255)
    distinct, originals = find_originals(
        values[:, None].astype(float), np.int32(hashes)[values % len(hashes)]
    )
    _, firsts, inverse = np.unique(values, return_index=True, return_inverse=True)
    assert distinct.tolist() == sorted(firsts)
    assert originals.tolist() == firsts[inverse].tolist()
