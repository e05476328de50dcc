"""What a prediction must not depend on."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from nearwise import KNNClassifier, KNNRegressor, NeighborIndex

pytestmark = pytest.mark.brief_learning


@st.composite
def tables(draw):
    random = np.random.default_rng(draw(st.integers(0, 10**6)))
    shape = (draw(st.integers(30, 150)), draw(st.integers(1, 4)))
    X = random.integers(0, draw(st.sampled_from([3, 10, 1000])), shape) / 10
    y = X.sum(axis=1) / X.std() + random.normal(size=len(X))
    # Unequal classes, so that no vote falls to label order.
    labels = np.searchsorted(np.sort(y)[[len(y) // 6, len(y) // 2]], y, side="right")
    return X[10:], y[10:], labels[10:], X[:10], random


def answers(X, y, labels, queries, **settings):
    regressor = KNNRegressor(**settings).fit(X, y)
    classifier = KNNClassifier(**settings).fit(X, labels)
    return np.column_stack(
        [regressor.predict(queries), classifier.predict(queries), classifier.predict_proba(queries)]
    )


@pytest.mark.notices("k_at_limit")
@given(tables())
def test_row_order_does_not_matter(table):
    X, y, labels, queries, random = table
    order = random.permutation(len(X))
    assert_allclose(answers(X[order], y[order], labels[order], queries), answers(*table[:4]))


@pytest.mark.notices("k_at_limit")
@given(tables(), st.sampled_from([3, 0.3]))
def test_row_order_does_not_change_the_folds(table, validation):
    X, y, _, _, random = table
    order = random.permutation(len(X))
    first, second = (KNNRegressor(validation=validation).fit(X[o], y[o]) for o in (order, ...))
    assert_allclose(first.scores_["rase"], second.scores_["rase"])
    assert first.evaluate() == pytest.approx(second.evaluate())


@given(tables())
def test_column_order_does_not_matter(table):
    X, y, labels, queries, _ = table
    assert_allclose(answers(X[:, ::-1], y, labels, queries[:, ::-1]), answers(*table[:4]))


@pytest.mark.notices("k_at_limit")
@given(tables(), st.sampled_from(["standard", "robust", "range", "rank"]))
def test_units_do_not_matter(table, scale):
    X, y, labels, queries, random = table
    factors = 10.0 ** random.uniform(-9, 9, X.shape[1])
    shifts = factors * random.choice([0, 273.15, 1e5], X.shape[1])
    converted = answers(X * factors + shifts, y, labels, queries * factors + shifts, scale=scale)
    assert_allclose(converted, answers(*table[:4], scale=scale))


@pytest.mark.notices("copies")
@given(tables())
def test_label_names_do_not_matter(table):
    X, _, labels, queries, _ = table
    if len(set(np.bincount(labels))) == 3:
        names = np.array(["zebra", "mole", "ant"])
        renamed = KNNClassifier().fit(X, names[labels]).predict(queries)
        assert_array_equal(renamed, names[KNNClassifier().fit(X, labels).predict(queries)])


@given(tables())
def test_prediction_is_the_most_probable_class(table):
    X, _, labels, queries, _ = table
    model = KNNClassifier(4).fit(X, labels)
    assert_array_equal(
        model.predict(queries), model.classes_[model.predict_proba(queries).argmax(1)]
    )


@pytest.mark.notices("k_at_limit")
@pytest.mark.parametrize(("method", "n_jobs"), [("tree", 1), ("scan", 1), ("tree", 3), ("scan", 3)])
def test_search_method_and_thread_count_do_not_matter(method, n_jobs, monkeypatch):
    random = np.random.default_rng(0)
    X, y = random.integers(0, 9, (4000, 4)) / 10, random.normal(size=4000)
    problem = X[1000:], y[1000:], (y[1000:] > 0.3).astype(int), X[:1000]
    expected = answers(*problem)
    monkeypatch.setattr("nearwise.knn.model.NeighborIndex", partial(NeighborIndex, method=method))
    assert_allclose(answers(*problem, n_jobs=n_jobs), expected, atol=1e-12)


@given(tables(), st.sampled_from([1e-12, 7.0, 1e12]))
def test_the_unit_of_weights_does_not_matter_and_zero_means_absent(table, unit):
    X, y, _, queries, random = table
    weights = random.choice([0.0, 1.0, 1.0, 3.0], len(X))
    kept = weights > 0
    scaled = KNNRegressor().fit(X, y, weights * unit)
    plain = KNNRegressor().fit(X[kept], y[kept], weights[kept])
    assert_allclose(scaled.predict(queries), plain.predict(queries))
    assert_allclose(scaled.scores_["rase"], plain.scores_["rase"])
    assert scaled.evaluate() == pytest.approx(plain.evaluate())
