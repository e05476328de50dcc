"""The four models' distance, handed on as coordinates or as a graph."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.cluster import DBSCAN
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nearwise as nw

random = np.random.default_rng(0)
X = random.normal(size=(150, 3))
Y = X[:, 0] ** 2 + random.normal(size=150) / 5
TABLE = pl.DataFrame(X, ["a", "b", "c"]).with_columns(kind=pl.Series(list("xyz") * 50))


@pytest.mark.parametrize(
    "estimator", [nw.KNNRegressor, nw.KNNClassifier, nw.AutoKNNRegressor, nw.AutoKNNClassifier]
)
def test_coordinates_and_graph_hold_the_models_own_distances(estimator):
    model = estimator(7).fit(TABLE, Y if "Regressor" in estimator.__name__ else Y > 1)
    coordinates = model.transform(TABLE)
    assert coordinates.shape == (150, len(model.get_feature_names_out()))
    graph = model.kneighbors_graph(mode="distance")
    pairs = cdist(coordinates, coordinates) + np.diag([np.inf] * 150)
    assert_allclose(graph.data, np.sort(pairs)[:, :7].ravel(), atol=1e-12)
    assert_array_equal(graph.indices, model.kneighbors()[1].ravel())
    radius = graph.data[6::7].min()
    labels = DBSCAN(radius, min_samples=3, metric="precomputed").fit_predict(graph)
    assert_array_equal(labels < 0, DBSCAN(radius, min_samples=3).fit_predict(coordinates) < 0)


def test_the_graph_equals_scikit_learns():
    ours, theirs = nw.KNNRegressor(4, scale="none").fit(X, Y), KNeighborsRegressor(4).fit(X, Y)
    for arguments in ((), (X[:9] + 1, 2, "distance")):
        assert_allclose(*(each.kneighbors_graph(*arguments).toarray() for each in (ours, theirs)))
    with pytest.raises(nw.InputError, match="mode"):
        ours.kneighbors_graph(mode="distances")


@pytest.mark.notices("rows_left_out")
def test_the_graph_has_a_column_for_every_row_of_the_training_table():
    graph = nw.KNNRegressor(4, by="kind").fit(TABLE, np.append(Y[:-1], np.nan)).kneighbors_graph()
    assert graph.shape == (150, 150)
    assert not graph[:, -1].nnz


def test_a_pipeline_that_sets_its_output_still_takes_a_model():
    pipeline = make_pipeline(StandardScaler(), nw.KNNRegressor(4)).set_output(transform="polars")
    assert pipeline.fit(X, Y).predict(X).shape == (150,)
    assert pipeline.transform(X).columns == [f"knnregressor{n}" for n in range(3)]
