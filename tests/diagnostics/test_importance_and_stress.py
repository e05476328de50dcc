"""Permutation importance and the stress test."""

import numpy as np
import polars as pl
import pytest

import nearwise as nw
from nearwise.diagnostics.stress import best_rules, spoil, stress_test
from nearwise.knn.model import KNN

FEATURES = ["heat", "speed", "supplier"]


def test_importance_is_the_expected_rise_in_squared_error():
    random = np.random.default_rng(0)
    X = random.uniform(0, 1, (3000, 3))
    y = 2 * X[:, 0] + X[:, 2]
    model = nw.KNNRegressor(5).fit(X[:2000], y[:2000])
    for table in (model.permutation_importance(), model.permutation_importance(X[2000:], y[2000:])):
        assert table["column"].to_list() == ["x0", "x2", "x1"]
        # Shuffling a term adds twice its variance.
        assert table["importance"].to_list() == pytest.approx([8 / 12, 2 / 12, 0], 0.1, 0.002)
        assert 0 < table["standard_error"][0] < 0.03


def test_no_column_matters_to_coin_flips_even_with_one_neighbour():
    random = np.random.default_rng(0)
    model = nw.KNNClassifier(1).fit(random.normal(size=(500, 3)), random.integers(2, size=500))
    table = model.permutation_importance()
    assert (table["importance"].abs() < 3 * table["standard_error"]).all()


def test_a_mostly_constant_column_counts_for_the_rows_that_a_shuffle_changes():
    rare = (np.arange(4000) % 10 == 0).astype(float)
    X = np.column_stack([rare, np.ones(4000)])
    table = nw.KNNRegressor(5, copies="count").fit(X, rare).permutation_importance()
    assert table["importance"].to_list() == pytest.approx([2 * 0.1 * 0.9, 0], rel=0.1)


def test_a_category_is_shuffled_as_one_column(lots):
    model = nw.KNNRegressor(features=FEATURES, by="line").fit(lots, "strength", "cases")
    table = model.permutation_importance(max_rows=100)
    assert table["column"].to_list() == ["heat", "supplier", "speed"]


def test_a_wide_table_is_screened_and_its_leading_columns_measured_in_full(monkeypatch):
    X = np.random.default_rng(0).normal(size=(100, 200))
    weights = np.append(np.full(199, 0.05), 1)
    model = nw.KNNRegressor(5, feature_weights=weights).fit(X, X[:, -1])
    monkeypatch.setattr("nearwise.diagnostics.importance._MAX_PREDICTIONS", 8_000)
    full, counts, estimate = model.permutation_importance(repeats=5), [], KNN.estimate
    monkeypatch.setattr(
        KNN,
        "estimate",
        lambda knn, rows, *rest: counts.append(len(rows)) or estimate(knn, rows, *rest),
    )
    screened = model.permutation_importance()
    assert len(screened) == 200 and screened["column"][0] == "x199"
    assert screened.row(0)[1:] == pytest.approx(full.row(0)[1:])
    assert sum(counts) < 4_000 + 30 * 500 + 200  # of the 100,000 that all columns would take


def test_the_stress_test_shows_which_remedy_suits_which_problem():
    random = np.random.default_rng(0)
    X = random.normal(size=(600, 3))
    model = nw.KNNRegressor(5).fit(X, X.sum(axis=1) + random.normal(0, 0.2, 600))
    before, table = model.predict(X), model.stress_test(levels=[0, 0.1])

    def error(problem, level=0.1, scale="standard", k=15, summary="mean"):
        chosen = {"problem": problem, "level": level, "scale": scale, "k": k, "summary": summary}
        return table.filter(**chosen, weights="uniform")["mae"].item()

    clean = error("responses", level=0)
    assert error("responses") > 3 * clean > 2 * error("responses", summary="median")
    assert error("labels", k=1) > error("labels", k=5)
    assert (model.predict(X) == before).all()


def test_predictor_outliers_hurt_standard_scaling_and_not_robust():
    X = np.random.default_rng(0).normal(size=(600, 3))
    model = nw.KNNRegressor(5).fit(X, X.sum(axis=1))
    table = model.stress_test(levels=[0.05]).filter(
        problem="predictors", k=5, weights="uniform", summary="mean"
    )
    errors = dict(table.select("scale", "mae").rows())
    assert errors["standard"] > 2 * errors["robust"]


def test_wrong_labels_cost_one_neighbour_their_own_share(lots):
    X = np.random.default_rng(0).normal(size=(1500, 1))
    model = nw.KNNClassifier(1).fit(X, X[:, 0] > 0)
    table = model.stress_test(levels=[0, 0.2]).filter(problem="labels")
    for lines in (table.filter(scale="model"), table.filter(scale="rank", k=1, weights="uniform")):
        assert lines["misclassification"].to_list() == pytest.approx([0, 0.2], abs=0.04)
    best = pl.DataFrame(
        best_rules(stress_test(model._model._fits, model._model._fits.responses[0], [0, 0.2]))
    )
    assert best["k"][1] > 5
    assert best["misclassification"][1] < 0.03 < best["with_clean_best"][1]


def test_the_stress_test_includes_the_model_itself_unless_told_not_to(lots):
    model = nw.KNNRegressor(3, features=FEATURES).fit(lots, "strength")
    assert "model" in model.stress_test(levels=[0])["scale"]
    assert "model" not in model.stress_test(levels=[0], relearn=False)["scale"]


@pytest.mark.parametrize("problem", ["labels", "responses", "predictors"])
def test_each_level_spoils_its_share_of_a_copy(lots, problem):
    model = nw.KNNRegressor(3, features=["heat", "supplier"]).fit(lots, "strength")
    data = model._model._fits.overall[0].data
    spoiled = spoil(data, problem, 0.1, seed=0)
    moved = (spoiled.table.values != data.table.values).any(axis=1)
    assert (moved | (spoiled.outcomes != data.outcomes)).sum() == 24
    assert moved.any() == (problem == "predictors")


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("data_value", {"depth": 0}),
        ("data_value", {"y": [1]}),
        ("permutation_importance", {"repeats": 0}),
        ("stress_test", {"levels": [5]}),
        ("stress_test", {"levels": 0.1}),
    ],
)
def test_unusable_settings_are_named(lots, method, settings):
    model = nw.KNNRegressor(3, features=FEATURES).fit(lots, "strength")
    with pytest.raises(nw.InputError, match=next(iter(settings))):
        getattr(model, method)(**settings)


def test_the_stress_test_refits_each_group_of_the_model(random):
    X = pl.DataFrame({"x": random.normal(size=300), "line": random.choice(["a", "b"], 300)})
    y = np.where(X["line"] == "a", 5, -5) * X["x"].to_numpy() + random.normal(size=300)
    model = nw.KNNRegressor(5, by="line").fit(X, y)
    own = model.stress_test(levels=[0]).filter(scale="model")["rase"][0]
    assert own == pytest.approx(model.evaluate()["rase"], rel=0.2)
