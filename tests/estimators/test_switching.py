"""What someone who swaps scikit-learn's KNN for ours will try."""

import inspect

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline

import nearwise as nw

random = np.random.default_rng(0)
X, QUERIES = random.normal(size=(2, 80, 3))
Y = X[:, 0] + random.normal(size=80)


def test_a_grid_over_algorithm_and_leaf_size_runs_unchanged(tmp_path):
    grid = {"n_neighbors": [3, 9], "algorithm": ["kd_tree", "brute"], "leaf_size": [10, 40]}
    ours = GridSearchCV(nw.KNNRegressor(scale="none"), grid, cv=2).fit(X, Y)
    theirs = GridSearchCV(KNeighborsRegressor(), grid, cv=2).fit(X, Y)
    assert_allclose(*(search.cv_results_["mean_test_score"] for search in (ours, theirs)))
    ours.best_estimator_.save(tmp_path / "model.nearwise")
    assert_array_equal(nw.load(tmp_path / "model.nearwise").predict(X), ours.predict(X))
    for name, value in (("algorithm", "fastest"), ("leaf_size", 0)):
        with pytest.raises(nw.InputError, match=f"{name} must be"):
            nw.KNNRegressor(**{name: value}).fit(X, Y)


def test_a_setting_that_only_scikit_learn_has_is_refused_with_advice():
    name = "metric_params"
    advice = f"no setting '{name}'.*Remove it"
    with pytest.raises(nw.InputError, match=advice):
        nw.AutoKNNClassifier(**{name: None})
    search = GridSearchCV(make_pipeline(nw.KNNRegressor()), {f"knnregressor__{name}": [None]})
    with pytest.raises(nw.InputError, match=advice):
        search.fit(X, Y)
    assert "n_neighbors" in inspect.signature(nw.KNNRegressor).parameters


@pytest.mark.parametrize(
    "settings", [{"metric": "l1"}, {"metric": "cityblock"}, {"metric": "l2"}, {"weights": None}]
)
def test_scikit_learns_synonyms_mean_the_same(settings):
    ours, theirs = nw.KNNRegressor(5, scale="none", **settings), KNeighborsRegressor(5, **settings)
    assert_allclose(ours.fit(X, Y).predict(QUERIES), theirs.fit(X, Y).predict(QUERIES))


@pytest.mark.parametrize("library", [pd, pl])
def test_score_takes_column_names_as_fit_does(library):
    weights, labels = random.uniform(size=80), np.where(Y > 0, "up", "down")
    table = library.DataFrame({"a": X[:, 0], "y": Y, "z": X[:, 1], "label": labels, "w": weights})
    for estimator, name, values in [
        (nw.KNNRegressor, "y", Y),
        (nw.KNNRegressor, ["y", "z"], np.column_stack([Y, X[:, 1]])),
        (nw.KNNClassifier, "label", labels),
    ]:
        model = estimator(5, features=["a"]).fit(table, name)
        assert model.score(table, name, "w") == model.score(table, values, weights) < 1


def test_neighbours_need_no_exposure():
    table = pl.DataFrame({"a": X[:, 0], "years": 0.5, "claims": np.abs(Y).round()})
    model = nw.KNNRegressor(3, exposure="years").fit(table, "claims")
    assert_array_equal(model.kneighbors(table.select("a")), model.kneighbors(table))
    with pytest.raises(nw.InputError, match="a column of ones"):
        model.predict(table.select("a"))
    with pytest.raises(nw.InputError, match="by='a'"):
        model.actual_over_expected("a")
    with pytest.raises(nw.InputError, match="Pass X as well"):
        model.actual_over_expected(y=Y)


def test_listing_or_drawing_a_model_computes_nothing():
    pipeline = make_pipeline(nw.AutoKNNRegressor()).fit(X, Y)
    cached = vars(pipeline[0]._model._fits.fits[0])
    before = set(cached)
    assert "n_neighbors_" in dir(pipeline[0])
    assert "AutoKNNRegressor" in pipeline._repr_html_()
    assert set(cached) == before
    assert len(pipeline[0].training_predictions_) == 80
    assert set(cached) > before


def test_score_takes_every_target_that_fit_does():
    gappy = np.where(np.arange(80) % 7, Y, np.nan)
    with pytest.warns(nw.Notice):
        model = nw.KNNRegressor(5).fit(X, gappy)
    known = ~np.isnan(gappy)
    assert model.score(X, gappy) == pytest.approx(r2_score(Y[known], model.predict(X[known])))
    with pytest.raises(nw.InputError, match="nothing to score"):
        model.score(X[~known], gappy[~known])

    bands = pd.DataFrame({"y": pd.cut(Y, 3), "x": pd.cut(X[:, 0], 4)})
    model = nw.KNNClassifier(5).fit(X, bands)
    right = model.predict(X) == bands.astype(str).to_numpy()
    assert 0 < model.score(X, bands) == right.all(axis=1).mean() < 1


def test_a_file_in_place_of_a_table_is_pointed_to_the_reader():
    with pytest.raises(nw.InputError, match="read_table"):
        nw.KNNRegressor().fit("claims.csv", "cost")


@pytest.mark.parametrize("estimator", [nw.KNNRegressor, nw.AutoKNNRegressor])
def test_one_row_is_too_few_for_a_report(estimator, tmp_path):
    with pytest.raises(nw.InputError, match="too few rows"):
        estimator().fit(X[:1], Y[:1]).report(tmp_path / "report.html")
