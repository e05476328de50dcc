"""Search gives what float64 NumPy gives, on data made to break a low-precision filter."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nearwise.search import OPEN_END, Exclusion, NeighborIndex, Tolerance


def shell(random, shape):
    """Points whose distances from the origin differ only far beyond float32's digits."""
    X = random.standard_normal(shape)
    X *= (1 + 1e-12 * random.random((shape[0], 1))) / np.linalg.norm(X, axis=1, keepdims=True)
    X[-3:] = 0
    return X


def wild_rows(random, shape):
    X = random.standard_normal(shape)
    X[random.integers(shape[0], size=3)] *= 10.0 ** random.integers(3, 60, (3, 1))
    return X


def tight_clusters(random, shape):
    centers = random.standard_normal((4, shape[1])) * 10.0 ** random.integers(1, 13)
    return centers[random.integers(4, size=shape[0])] + random.standard_normal(shape)


def low_rank(random, shape):
    hidden = random.standard_normal((shape[0], 3))
    return hidden @ random.standard_normal((3, shape[1])) + 1e-3 * random.standard_normal(shape)


KINDS = {
    "gaussian": lambda random, shape: random.standard_normal(shape),
    "heavy tails": lambda random, shape: random.standard_t(0.5, shape),
    "small integers": lambda random, shape: random.integers(0, 3, shape).astype(float),
    "rare ones": lambda random, shape: (random.random(shape) < 0.04).astype(float),
    "decimals": lambda random, shape: random.integers(0, 8, shape) / 10,
    "copies": lambda random, shape: random.random(shape)[
        random.integers(9, size=shape[0]) ** 2 % shape[0]
    ],
    "timestamps": lambda random, shape: 1.7e9 + random.integers(0, 1000, shape) / 8,
    "mixed units": lambda random, shape: (
        random.random(shape) * 10.0 ** random.integers(-9, 9, shape[1])
    ),
    "sorted": lambda random, shape: np.sort(random.standard_normal(shape), axis=0),
    "geometric": lambda random, shape: 1.3 ** random.integers(-150, 150, shape),
    "shell": shell,
    "wild rows": wild_rows,
    "tight clusters": tight_clusters,
    "low rank": low_rank,
}
POWERS = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf}


@st.composite
def cases(draw, kind):
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    rows = draw(st.sampled_from([700, 2, 3, 63, 64, 65, 200, 1500, 2500, 5000]))
    width = draw(st.sampled_from([9, 1, 2, 3, 7, 16, 33, 140]))
    queries = draw(st.sampled_from([37, 1, 5, 300]))
    both = KINDS[kind](random, (rows + queries, width))
    X, Q = both[:rows], both[rows:] * draw(st.sampled_from([1, 1, 1, 30, 1e5]))
    metric = draw(st.sampled_from(["euclidean", *POWERS]))
    method = draw(st.sampled_from(["tree", "scan", "auto"]))
    k = min(draw(st.sampled_from([10, 1, 2, 17, 70, 300])), rows - 1)
    copy = draw(st.booleans())
    index = NeighborIndex(X if copy else X.copy(), metric, method=method, n_jobs=1, copy=copy)
    return random, index, X, Q if draw(st.booleans()) or X.size > 50_000 else None, k


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=20)
@given(data=st.data())
def test_query_equals_numpy(reference, kind, data):
    _, index, X, Q, k = data.draw(cases(kind))
    reference.check_query(index, X, Q, k, POWERS[index.metric])


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=10)
@given(data=st.data())
def test_neighborhoods_equal_numpy_under_any_tolerance_and_exclusion(reference, kind, data):
    random, index, X, Q, k = data.draw(cases(kind))
    queries = len(X if Q is None else Q)
    relative, absolute = data.draw(st.sampled_from([(1e-9, 0), (0, 0), (0.05, 0), (1e-9, 0.1)]))
    tolerance = Tolerance(relative, absolute * random.random(queries))
    keys = data.draw(
        st.sampled_from(
            [np.arange(len(X)), random.integers(3, size=len(X)), (X[:, 0] > X[0, 0]).astype(int)]
        )
    )
    low = keys if Q is None else random.choice(keys, queries)
    high = data.draw(st.sampled_from([low + 1, np.full(queries, OPEN_END), None]))
    exclusion = None if high is None else Exclusion(keys, low, high)
    if high is not None and high[0] == OPEN_END and data.draw(st.booleans()):
        groups = random.integers(3, size=len(X)) * (X[:, 0] > X[0, 0])
        exclusion = exclusion._replace(groups=groups, own=random.integers(-1, 3, queries))
    reference.check_neighborhoods(index, X, Q, k, tolerance, exclusion, POWERS[index.metric])


@pytest.mark.parametrize("metric", POWERS)
@pytest.mark.parametrize("method", ["tree", "scan"])
@pytest.mark.parametrize("shape", [(8, 2), (200, 7), (4104, 3), (4104, 13)])
def test_answers_do_not_depend_on_what_fresh_memory_holds(
    reference, monkeypatch, shape, method, metric
):
    def poisoned(*arguments, empty=np.empty, **options):
        array = empty(*arguments, **options)
        array.reshape(-1).view(np.uint8)[:] = 0xFF  # NaN as a float
        return array

    X = np.random.default_rng(0).standard_normal(shape)
    NeighborIndex(X, metric, method=method).query(X[:1], 1)  # Numba compiles only the real one.
    monkeypatch.setattr(np, "empty", poisoned)
    reference.check_query(NeighborIndex(X, metric, method=method), X, X[-70:], 5, POWERS[metric])


@pytest.mark.parametrize("gap", [0, 1e9])
def test_an_index_may_take_over_its_matrix_even_if_it_is_laid_out_twice(reference, gap):
    random = np.random.default_rng(0)
    X = low_rank(random, (9000, 16)) + gap * low_rank(random, (4, 16))[np.arange(9000) % 4]
    X[::50] = X[1::50]
    given = X.copy()
    index = NeighborIndex(given, n_jobs=1, copy=False)
    assert np.shares_memory(index.points, given)
    reference.check_query(index, X, X[:40] + 0.1, 5, 2)


@pytest.mark.parametrize(
    ("width", "gap", "precision"),
    [(3, 0, "float32"), (3, 1e9, "float64"), (12, 0, "int16"), (12, 1e4, "float32")],
)
def test_precision_rises_only_for_tight_clusters_far_apart(width, gap, precision):
    random = np.random.default_rng(0)
    X = random.standard_normal((9000, width))
    X += gap * random.standard_normal((5, width))[np.arange(9000) % 5]
    leaves = NeighborIndex(X, method="tree", n_jobs=1)._layout.leaves
    assert ("int16" if len(leaves.units) else leaves.words.dtype.name) == precision
