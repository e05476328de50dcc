import pickle

import numpy as np
import pytest

from nearwise import InputError, KNNRegressor, NeighborIndex
from nearwise.search import Exclusion, Tolerance


@pytest.fixture(autouse=True)
def _working_interpreter(gpu):
    is_old = gpu.triton.__version__.startswith("3.6.") and gpu.triton.knobs.runtime.interpret
    if is_old and np.lib.NumpyVersion(np.__version__) >= "2.4.0":
        pytest.skip("Triton 3.6's interpreter cannot run a loop under NumPy 2.4 or later")


def normal(rows, width, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, width))


def assert_same_rows(X, Q, k, **settings):
    expected = NeighborIndex(X, **settings).query(Q, k)
    found = NeighborIndex(X, device="cuda", **settings).query(Q, k)
    np.testing.assert_array_equal(found[1], expected[1])
    np.testing.assert_array_equal(found[0], expected[0])


def neighborhoods(index, *arguments):
    by_query = {}
    for chunk in index.map_neighborhoods(lambda chunk: chunk, *arguments):
        for i, query in enumerate(chunk.queries):
            part = slice(*chunk.offsets[i : i + 2])
            by_query[query] = (
                index.points[chunk.points[part]].tolist(),
                chunk.distances[part].tolist(),
                chunk.beyond[i],
            )
    return by_query


@pytest.mark.parametrize(
    ("rows", "queries", "width", "k"),
    [(1, 1, 1, 1), (129, 3, 2, 129), (1201, 131, 17, 5), (777, 9, 131, 3), (2500, 5, 64, 200)],
)
def test_odd_sizes_give_the_processors_neighbours(counts, rows, queries, width, k):
    assert_same_rows(normal(rows, width), normal(queries, width, 1), k)
    assert k <= min(counts) <= max(counts) <= 2 * k + 8


def test_no_queries_give_no_rows(counts):
    assert_same_rows(normal(10, 2), np.empty((0, 2)), 3)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "mahalanobis"])
def test_ties_and_duplicates_fall_as_on_the_processor(counts, metric):
    X = np.random.default_rng(0).integers(0, 6, (1500, 4)) / 10
    assert_same_rows(X, X[:40] + 0.05, 7, metric=metric)
    assert_same_rows(X[:300] // 0.2, None, 4, metric=metric)
    assert min(counts) > 0


def test_differences_too_fine_for_float16_still_decide(counts):
    X = normal(30, 8).repeat(30, axis=0) + 1e-3 * normal(900, 8, 1)
    assert_same_rows(X, normal(60, 8, 2), 5)
    assert min(counts) > 0


@pytest.mark.parametrize(("offset", "unit"), [(1.7e9, 1), (0, 1e-100), (0, 1e100)])
def test_offsets_and_units_do_not_blunt_the_filter(counts, offset, unit):
    assert_same_rows(offset + unit * normal(600, 5), offset + unit * normal(20, 5, 1), 3)
    assert 3 <= min(counts) <= max(counts) <= 12


def test_outliers_cost_only_their_own_queries(counts):
    X, Q = normal(900, 6), normal(30, 6, 1)
    X[:4, 0] = 1e4, 1e9, 1.1e9, -1e300
    Q[:3, 0] = 3e4, 1.06e9, -1e300
    assert_same_rows(X, Q, 2)
    assert 2 <= min(counts[3:]) <= max(counts[3:]) <= 10


def test_masses_of_ties_are_left_to_the_processor(counts):
    X = np.unpackbits(np.arange(2048, dtype=">u2").view(np.uint8)).reshape(-1, 16)[:, 5:] * 1.0
    Q = np.vstack([X[:3], np.full(11, 0.5), X[3:5]])  # the centre of a cube ties with every corner
    keys = np.arange(len(X))
    arguments = Q, 2, Tolerance(1e-9, np.zeros(6)), Exclusion(keys, keys[:6], keys[:6] + 1), True
    found = neighborhoods(NeighborIndex(X, device="cuda"), *arguments)
    assert found == neighborhoods(NeighborIndex(X), *arguments)
    assert [count < 0 for count in counts] == [False, False, False, True, False, False]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("piece", [2**20, 300])
def test_exclusions_tolerances_and_pieces(gpu, counts, monkeypatch, metric, piece):
    monkeypatch.setattr(gpu, "PIECE_POINTS", piece)
    monkeypatch.setattr(gpu, "spare_bytes", lambda device: 20_000)  # room for one small piece
    random = np.random.default_rng(0)
    X = random.integers(0, 12, (1300, 3)) / 3
    keys = random.integers(0, 100, len(X)) + 2**40
    low = keys[:50] - random.integers(0, 30, 50)
    high = np.where(np.arange(50) % 2, keys[:50] + 1, 2**63 - 1)
    low[0] = 0  # nothing is allowed
    tolerance = Tolerance(0.05, random.uniform(0, 0.3 if metric == "euclidean" else 0.01, 50))
    index = NeighborIndex(X, metric, device="cuda")
    for beyond in (False, True):
        arguments = X[:50], 4, tolerance, Exclusion(keys, low, high), beyond
        expected = neighborhoods(NeighborIndex(X, metric), *arguments)
        assert neighborhoods(index, *arguments) == expected
    assert min(counts) == 0 and max(counts) < 300


@pytest.mark.parametrize("base", [0, 2**31 - 5, 2**31 - 4, 2**32 - 2, 2**62])
def test_keys_of_any_size_bar_the_same_rows_in_32_bits(gpu, counts, base):
    X, keys = normal(200, 3), base + np.arange(200) % 4
    low = np.array([base, base + 1, base + 3, -(2**32) + 1, base + 2, 2**63 - 1])
    high = np.array([base + 1, base + 3, 2**63 - 1, base + 2, base + 2**32, 2**63 - 1])
    arguments = X[:6], 3, Tolerance(1e-9, np.zeros(6)), Exclusion(keys, low, high), True
    found = neighborhoods(NeighborIndex(X, device="cuda"), *arguments)
    assert found == neighborhoods(NeighborIndex(X), *arguments)
    assert 3 <= min(counts) <= max(counts) < 20
    [piece] = gpu.Card(X, "cuda").spread_keys(np.array([keys, keys])).pieces
    assert piece.element_size() == 4


def run_out(monkeypatch, gpu, name, is_too_much):
    """Make a method of the card run out of memory. Returns how often it has, as a list."""
    import torch

    method, failures = getattr(gpu.Card, name), []

    def limited(card, *arguments):
        if is_too_much(card, *arguments):
            failures.append(name)
            raise torch.cuda.OutOfMemoryError("CUDA out of memory.")
        return method(card, *arguments)

    monkeypatch.setattr(gpu.Card, name, limited)
    return failures


def test_a_batch_that_runs_out_of_memory_is_halved_for_good(gpu, counts, monkeypatch):
    monkeypatch.setattr(gpu, "LARGEST_BATCH", 512)
    failures = run_out(monkeypatch, gpu, "_minima", lambda _, arrays, *__: len(arrays[0]) > 128)
    X, keys = normal(700, 3), np.arange(700)
    arguments = X, 2, Tolerance(1e-9, np.linspace(0, 0.1, 700)), Exclusion(keys, keys, keys + 1)
    found = neighborhoods(NeighborIndex(X, n_jobs=1, device="cuda"), *arguments)
    assert found == neighborhoods(NeighborIndex(X), *arguments)
    assert len(failures) == 2 and len(counts) == 700 and min(counts) > 0


def test_points_that_leave_no_memory_are_cut_smaller_or_leave_the_card(gpu, counts, monkeypatch):
    X, Q = normal(900, 3), normal(9, 3, 1)
    with monkeypatch.context() as patch:
        failures = run_out(patch, gpu, "_round_piece", lambda _, points: len(points) > 300)
        assert_same_rows(X, Q, 3)
        assert len(failures) == 2
    monkeypatch.setattr(gpu, "PIECE_POINTS", 300)
    failures = run_out(monkeypatch, gpu, "_open", lambda card, *_: card._on_card > 1)
    assert_same_rows(X, Q, 3)
    assert len(failures) == 2 and min(counts) > 0


@pytest.mark.parametrize("step", ["_round_piece", "_minima"])
def test_a_card_with_no_memory_at_all_is_a_clear_error(gpu, monkeypatch, step):
    run_out(monkeypatch, gpu, step, lambda *_: True)
    with pytest.raises(InputError, match=r"too little free memory.*device='cpu'"):
        NeighborIndex(normal(300, 2), device="cuda").query(normal(200, 2), 1)


def test_scores_stay_within_the_bound(gpu):
    import torch

    from nearwise.search.gpu.bounds import Bound

    sizes = np.geomspace(1e-9, 300, 256)[:, None]
    X, Q = normal(256, 3) * sizes, normal(256, 3, 1) * sizes
    card = gpu.Card(X, "cuda")
    queries = card.grid.round(Q)
    unread = torch.zeros(4, 256, dtype=torch.int32, device=card.device)
    scores = card._minima((queries, *card.pieces[0], *unread), 1, False).T
    distances = np.linalg.norm(X[:, None] - Q, axis=2) * card.grid.scale
    distances, bound = torch.tensor(distances, device=card.device), Bound(queries)
    assert (distances <= bound.farthest(scores)).all()
    assert (scores <= bound.cutoffs(distances)).all()


def test_an_index_survives_pickling(counts):
    X = normal(200, 3)
    index = pickle.loads(pickle.dumps(NeighborIndex(X, device="cuda")))
    assert index.query(X[:5], 1)[1].ravel().tolist() == [0, 1, 2, 3, 4]
    assert len(counts) == 5


@pytest.mark.notices("k_at_limit")
def test_a_model_chooses_the_same_k_and_predicts_the_same(counts):
    X = normal(260, 3).round(1)
    y = X[:, 0] + normal(260, 1, 1)[:, 0]
    on_card, plain = (
        KNNRegressor(max_neighbors=12, weights="triangular", device=device).fit(X, y)
        for device in ("cuda", "cpu")
    )
    assert on_card.n_neighbors_ == plain.n_neighbors_
    np.testing.assert_allclose(on_card.scores_["rase"], plain.scores_["rase"], rtol=1e-12)
    np.testing.assert_array_equal(on_card.predict(X[:9] + 0.05), plain.predict(X[:9] + 0.05))
    assert len(counts) >= 269 and min(counts) > 0


def test_an_exclusion_by_time_and_group_is_searched_on_the_processor(gpu):
    random = np.random.default_rng(0)
    X, times, groups = random.random((1300, 3)), np.arange(1300), random.integers(0, 3, 1300)
    exclusion = Exclusion(times, times[-50:], np.full(50, 2**63 - 1), groups, groups[-50:])
    arguments = X[-50:], 4, Tolerance(1e-9, np.zeros(50)), exclusion, False
    expected = neighborhoods(NeighborIndex(X), *arguments)
    assert neighborhoods(NeighborIndex(X, device="cuda"), *arguments) == expected
