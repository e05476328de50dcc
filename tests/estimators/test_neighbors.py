"""The unsupervised neighbours: equal to scikit-learn's, and at home in its tools."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neighbors
from sklearn.cluster import DBSCAN
from sklearn.manifold import TSNE, Isomap
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_limits

import nearwise as nw

random = np.random.default_rng(0)
X, Q = random.normal(size=(2, 150, 4)) * [0.3, 0.5, 1, 2] + 0.1
EXACT = {"rtol": 1e-9, "atol": 1e-9}
METRICS = [
    *(
        {"metric": name}
        for name in ("l1", "l2", "chebyshev", "cosine", "correlation", "sqeuclidean")
    ),
    {},
    {"p": 3},
    {"metric": "haversine"},
    {"p": 3, "metric_params": {"w": np.array([1, 2, 0, 0.5])}},
    {"metric": "seuclidean", "metric_params": {"V": X.var(axis=0)}},
    {"metric": "mahalanobis", "metric_params": {"VI": np.linalg.inv(np.cov(Q.T))}},
]
MIXED = {
    "size": np.where(np.arange(150) % 9, X[:, 0] * 1000, np.nan),
    "age": X[:, 1],
    "kind": [None if row % 11 == 0 else "abc"[row % 3] for row in range(150)],
    "day": np.datetime64("2024-01-01", "us") + random.integers(900, size=150) * 86_400_000_000,
}


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """On tables this small, scikit-learn's threads would spend their time waiting."""
    with threadpool_limits(1):
        yield


@pytest.mark.notices("k_at_limit")
@parametrize_with_checks(
    [
        nw.NearestNeighbors(),
        nw.KNeighborsTransformer(),
        nw.LocalOutlierFactor(),
        nw.LocalOutlierFactor(novelty=True),
        nw.KNNImputer(),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "name", ["NearestNeighbors", "KNeighborsTransformer", "LocalOutlierFactor"]
)
def test_parameters_and_attributes_are_scikit_learns(name):
    table = pd.DataFrame(X, columns=list("abcd"))
    ours, theirs = (vars(getattr(home, name)().fit(table)) for home in (nw, neighbors))
    public = [{k: v for k, v in each.items() if k[0] != "_"} for each in (ours, theirs)]
    for each in public:
        each.pop("negative_outlier_factor_", None)
    np.testing.assert_equal(*public)


@pytest.mark.parametrize(
    "settings", METRICS, ids=lambda each: f"{each.get('metric')}{each.get('p')}"
)
def test_results_equal_scikit_learns(settings):
    width = 2 if settings.get("metric") == "haversine" else 4
    train, new = X[:, :width], Q[:, :width]
    ours, theirs = (home.NearestNeighbors(**settings).fit(train) for home in (nw, neighbors))
    radius = 1.01 * np.median(theirs.kneighbors()[0])
    for queries in (new, None):
        assert_allclose(ours.kneighbors(queries), theirs.kneighbors(queries), **EXACT)
        found = (
            each.radius_neighbors(queries, radius, sort_results=True) for each in (ours, theirs)
        )
        assert_allclose(*([np.concatenate(part) for part in pair] for pair in found), **EXACT)
        for mode in ("connectivity", "distance"):
            graphs = [each.radius_neighbors_graph(queries, radius, mode) for each in (ours, theirs)]
            assert type(graphs[0]) is type(graphs[1])
            assert_allclose(*(graph.toarray() for graph in graphs), **EXACT)
    kth = ours.kneighbors(new)[0][:, -1]
    assert {len(rows) for rows in ours.radius_neighbors(new, kth)[1]} == {5}

    ours, theirs = (home.KNeighborsTransformer(**settings).fit(train) for home in (nw, neighbors))
    assert_allclose(ours.transform(new).toarray(), theirs.transform(new).toarray(), **EXACT)

    ours, theirs = (
        home.LocalOutlierFactor(novelty=True, contamination=0.1, **settings).fit(train)
        for home in (nw, neighbors)
    )
    assert_allclose(ours.negative_outlier_factor_, theirs.negative_outlier_factor_, **EXACT)
    assert_allclose(ours.decision_function(new), theirs.decision_function(new), **EXACT)
    for queries in (new, None):
        assert_allclose(ours.kneighbors(queries), theirs.kneighbors(queries), **EXACT)


@pytest.mark.parametrize("metric", ["hamming", "jaccard"])
def test_hamming_and_jaccard_distances_equal_scikit_learns(metric, random):
    sets = random.random((200, 70)) < 0.3
    theirs = neighbors.NearestNeighbors(metric=metric).fit(sets).kneighbors()[0]
    for given in (sets, sparse.csr_array(sets), pd.DataFrame(sets)):
        assert_allclose(nw.NearestNeighbors(metric=metric).fit(given).kneighbors()[0], theirs)


@pytest.mark.parametrize("include_self", [False, True])
def test_the_graph_functions_equal_scikit_learns(include_self):
    for name in ("kneighbors_graph", "radius_neighbors_graph"):
        graphs = (
            getattr(home, name)(X, 2, p=1, include_self=include_self) for home in (nw, neighbors)
        )
        assert_array_equal(*(graph.toarray() for graph in graphs))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"metric": lambda a, b: 0}, "A callable metric is not supported"),
        ({"metric": "pyfunc"}, "'pyfunc' is not supported"),
        ({"metric_params": {"V": 1}}, "takes no 'V'"),
        ({"metric_params": {"w": [1, 2]}}, "has the shape"),
        ({"p": 1, "metric_params": {"w": [1, 2, 3, -1]}}, "positive weights"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(settings, message):
    with pytest.raises(nw.InputError, match=message):
        nw.NearestNeighbors(**settings).fit(X)


@pytest.mark.filterwarnings("ignore:Mind that for 0 < p < 1")
@pytest.mark.parametrize(
    ("settings", "message"),
    [({"metric": "canberra"}, "'canberra' is not supported"), ({"p": 0.5}, "p is 0.5")],
)
def test_metrics_that_the_index_lacks_serve_numbers_but_no_mixed_table(settings, message):
    ours, theirs = (home.NearestNeighbors(**settings).fit(X) for home in (nw, neighbors))
    assert_allclose(ours.kneighbors(Q), theirs.kneighbors(Q))
    assert_allclose(*(each.radius_neighbors_graph(Q, 2).toarray() for each in (ours, theirs)))
    with pytest.raises(nw.InputError, match=message):
        ours.fit(pl.DataFrame(MIXED))
    ours.set_params(metric="minkowski", p=2).fit(pl.DataFrame(MIXED))
    assert ours.kneighbors()[1].shape == (150, 5)


def test_wide_sparse_rows_are_never_made_dense():
    words = sparse.random_array((60, 30), density=0.5, format="csr", rng=0)
    wide = sparse.hstack([words, sparse.csr_array((60, 5_000_000))], format="csr")
    first, second = (
        nw.LocalOutlierFactor(5, metric="cosine", novelty=True).fit(each[:50]).score_samples(each)
        for each in (words, wide)
    )
    assert_allclose(first, second, **EXACT)


@pytest.mark.parametrize("library", [pd, pl])
def test_a_mixed_table_has_the_textbook_models_neighbours(library):
    table = library.DataFrame(MIXED)
    model = nw.KNNRegressor(5).fit(table, X[:, 3])
    search = pickle.loads(pickle.dumps(nw.NearestNeighbors().fit(table)))
    assert_allclose(search.kneighbors(), model.kneighbors(), **EXACT)
    reordered = table[["day", "kind", "age", "size"]]
    assert_allclose(search.kneighbors(reordered), model.kneighbors(table), **EXACT)
    assert nw.kneighbors_graph(table, 3, include_self=True).diagonal().all()

    ours = nw.LocalOutlierFactor(novelty=True).fit(table[:100])
    coordinates = nw.KNNRegressor(5).fit(table[:100], X[:100, 3]).transform(table)
    theirs = neighbors.LocalOutlierFactor(novelty=True).fit(coordinates[:100])
    assert_allclose(ours.score_samples(table[100:]), theirs.score_samples(coordinates[100:]))


def test_hamming_counts_the_columns_of_a_mixed_table_that_differ():
    table = pl.DataFrame({"a": ["x", "x", None, None], "b": [1, 2, 2, 3]})
    graph = nw.kneighbors_graph(table, 3, mode="distance", metric="hamming").toarray()
    assert_array_equal(graph * 2, [[0, 1, 2, 2], [1, 0, 1, 2], [2, 1, 0, 1], [2, 2, 1, 0]])
    with pytest.raises(nw.InputError, match="'a' holds none"):
        nw.NearestNeighbors(metric="jaccard").fit(table)


def test_outlier_factors_do_not_depend_on_row_order_or_threads(random):
    tied, order = random.integers(9, size=(300, 3)), random.permutation(300)
    for table in (pd.DataFrame(tied), pd.DataFrame(tied).astype({0: str})):
        first = nw.LocalOutlierFactor(n_jobs=1).fit(table).negative_outlier_factor_
        second = nw.LocalOutlierFactor(n_jobs=3).fit(table.iloc[order]).negative_outlier_factor_
        assert_array_equal(first[order], second)


def test_copies_that_spoil_the_factors_get_a_notice_whose_remedy_works():
    copied = np.vstack([X, X[[0] * 25]])
    with pytest.warns(nw.Notice, match="Increase the number of neighbors"):
        nw.LocalOutlierFactor().fit(copied)
    assert nw.LocalOutlierFactor(30).fit(copied).negative_outlier_factor_.min() > -100


def test_graphs_feed_tsne_isomap_and_dbscan():
    tsne = {"perplexity": 4, "init": "random", "random_state": 0, "max_iter": 250}
    for k, method in (
        (13, TSNE(metric="precomputed", **tsne)),
        (8, Isomap(n_neighbors=8, metric="precomputed", eigen_solver="dense")),
    ):
        ours, theirs = (
            make_pipeline(home.KNeighborsTransformer(n_neighbors=k), method).fit_transform(X[:60])
            for home in (nw, neighbors)
        )
        assert_allclose(ours, theirs, atol=1e-6)
    graph = nw.NearestNeighbors(radius=0.7).fit(X).radius_neighbors_graph(X, mode="distance")
    labels = DBSCAN(0.7, metric="precomputed").fit_predict(graph)
    assert_array_equal(labels, DBSCAN(0.7).fit_predict(X))
    assert labels.max() > 0


def test_smote_makes_the_same_rows():
    smote, rare = pytest.importorskip("imblearn.over_sampling").SMOTE, X[:, 0] > 0.3
    ours = smote(k_neighbors=nw.NearestNeighbors(n_neighbors=6), random_state=0)
    assert_array_equal(
        ours.fit_resample(X, rare)[0], smote(random_state=0).fit_resample(X, rare)[0]
    )


def test_a_precomputed_graph_gives_the_same_outliers():
    steps = nw.KNeighborsTransformer(n_neighbors=20), nw.LocalOutlierFactor(metric="precomputed")
    assert_array_equal(make_pipeline(*steps).fit_predict(X), nw.LocalOutlierFactor().fit_predict(X))


@pytest.mark.parametrize(
    "job",
    [
        lambda X: nw.LocalOutlierFactor(n_jobs=2).fit(X),
        lambda X: nw.radius_neighbors_graph(X, 0.5, n_jobs=2),
        lambda X: nw.kneighbors_graph(X.round(1), 5, metric="hamming", n_jobs=2),
        lambda X: nw.KNNImputer().fit_transform(np.where(X > 1.5, np.nan, X)),
    ],
    ids=["outliers", "radius", "hamming", "imputer"],
)
def test_memory_is_far_below_a_byte_for_each_pair(job, random):
    rows = random.normal(size=(15_000, 6))
    job(rows[:2000])  # which loads the kernels
    tracemalloc.start()
    job(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(rows) ** 2 / 4
