"""The textbook models search a wide sparse matrix as it is, and answer as if it were dense."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.decomposition import TruncatedSVD
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline

import nearwise as nw
from nearwise.knn import sparse as search
from nearwise.learn import sparse as fitting
from nearwise.sparse_model import SparseModel

random = np.random.default_rng(0)
COUNTS = random.poisson(1.5 / np.arange(1, 21), (100, 20))  # so that many distances tie
COUNTS[[3, 4, 90]], COUNTS[[6, 91]] = 0, COUNTS[5]  # empty texts, and repeated ones
COUNTS[:80, -1] = 0  # a word that only new texts have
AMOUNTS = COUNTS[:, 0] + random.normal(size=100)
CLASSES = np.array(["a", "b", "c"])[AMOUNTS.argsort().argsort() * 3 // 100]
REALS = sparse.random_array((100, 20), density=0.5, format="csr", rng=0)
# Far too wide to make dense.
HUGE = sparse.hstack([REALS, sparse.csr_array((100, 4_000_000))], format="csr")


@pytest.fixture
def both(monkeypatch):
    """Fit a model to 80 rows as if they were wide, and again as the narrow rows that they are."""
    monkeypatch.setattr(search, "_CHUNK_PAIRS", 1000)

    def fit(kind, settings, X, y, **roles):
        dense = kind(**settings).fit(X[:80], y[:80], **roles)
        with monkeypatch.context() as patch:
            patch.setattr(fitting, "fits_when_dense", lambda _: False)
            wide = kind(**settings).fit(X[:80], y[:80], **roles)
        assert isinstance(wide._fitted, SparseModel)
        return wide, dense

    return fit


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
@pytest.mark.parametrize("weights", ["uniform", "distance", "triangular", "optimal"])
def test_ties_weights_and_the_choice_of_k_are_those_of_the_dense_rows(both, metric, weights):
    X = sparse.csr_matrix(COUNTS)
    wide, dense = both(nw.KNNClassifier, {"metric": metric, "weights": weights}, X, CLASSES)
    assert wide.n_neighbors_ == dense.n_neighbors_
    assert_allclose(*(model.scores_.drop("split", "loss_se") for model in (wide, dense)))
    assert_allclose(wide.predict_proba(X), dense.predict_proba(X), atol=1e-12)
    assert_array_equal(wide.predict(X), dense.predict(X))
    assert wide.score(X, CLASSES) == dense.score(X, CLASSES)


@pytest.mark.notices("rows_left_out")
@pytest.mark.parametrize("summary", ["mean", "median"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_groups_row_weights_and_targets_with_gaps_are_as_for_dense_rows(both, summary, dtype):
    X = sparse.csc_array(COUNTS * 0.1, dtype=dtype)
    y = np.c_[AMOUNTS, np.where(np.arange(100) % 7, -AMOUNTS, np.nan)]
    roles = {"sample_weight": np.arange(80) % 4, "groups": np.arange(80) // 8}
    wide, dense = both(nw.KNNRegressor, {"summary": summary}, X, y, **roles)
    assert_array_equal(wide.n_neighbors_, dense.n_neighbors_)
    assert_allclose(wide.predict(X), dense.predict(X), atol=1e-12)
    assert_array_equal(pickle.loads(pickle.dumps(wide)).predict(X), wide.predict(X))
    if dtype == np.float64:
        assert_allclose(
            wide.kneighbors(None, 4, target="y1")[0], dense.kneighbors(None, 4, target="y1")[0]
        )


def test_a_large_shared_value_costs_no_digits(both):
    X = sparse.hstack([REALS, np.full((100, 1), 1e7)], format="csr")
    with pytest.warns(nw.Notice, match="'x20' has far larger") as notices:
        wide, dense = both(nw.KNNRegressor, {"n_neighbors": 3}, X, AMOUNTS)
    assert len(notices) == 2
    for queries in (X, None):
        assert_allclose(wide.kneighbors(queries), dense.kneighbors(queries), rtol=1e-14)


def test_all_else_is_answered_by_the_dense_rows(both):
    with pytest.warns(nw.Notice, match="best k .* at the edge") as notices:
        wide, dense = both(nw.KNNRegressor, {}, REALS, AMOUNTS)
    assert len(notices) == 2
    assert wide.evaluate() == dense.evaluate()
    assert str(wide.explain(REALS[80:82])) == str(dense.explain(REALS[80:82]))
    assert_array_equal(wide.predict(REALS.toarray().tolist()), dense.predict(REALS))


def test_a_matrix_too_large_to_make_dense_is_tuned_pickled_and_shown_as_by_scikit_learn():
    grid = {"n_neighbors": [3, 8], "p": [1, 2]}
    ours = GridSearchCV(nw.KNNRegressor(), grid, cv=2).fit(HUGE[:80], AMOUNTS[:80])
    theirs = GridSearchCV(KNeighborsRegressor(), grid, cv=2).fit(REALS[:80], AMOUNTS[:80])
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    model = pickle.loads(pickle.dumps(ours.best_estimator_))
    assert_allclose(model.predict(HUGE[80:]), theirs.predict(REALS[80:]))
    assert_array_equal(model.kneighbors()[1], theirs.best_estimator_.kneighbors()[1])
    assert "n_features_in_" in dir(model)
    assert model.predict(HUGE[:0]).shape == (0,)
    with pytest.raises(nw.InputError, match="X has 20 features, but nearwise is expecting 4000020"):
        model.predict(REALS)


def test_what_needs_dense_rows_is_refused_with_a_remedy_that_works(monkeypatch):
    monkeypatch.setattr("nearwise.data.frame._MAX_SPARSE_CELLS", 15_000)
    X = sparse.random_array((100, 200), density=0.1, format="csr", rng=0)
    for refused in (
        lambda: nw.KNNRegressor(3).fit(X, AMOUNTS).explain(X[:1]),
        lambda: nw.KNNRegressor(3, scale="standard").fit(X, AMOUNTS),
        lambda: nw.AutoKNNRegressor().fit(X, AMOUNTS),
    ):
        with pytest.raises(nw.InputError, match=r"too large to make dense.*TruncatedSVD\(100\)"):
            refused()
    reduced = make_pipeline(TruncatedSVD(100), nw.KNNRegressor(1)).fit(X, AMOUNTS)
    assert_allclose(reduced.predict(X), AMOUNTS)


def test_an_automatic_model_warns_of_wide_rows_before_it_learns():
    X = sparse.hstack([REALS, sparse.csr_array((100, 1000))])
    with pytest.raises(nw.Notice, match="1,020 sparse columns dense"):  # as tests raise notices
        nw.AutoKNNRegressor().fit(X, AMOUNTS)
