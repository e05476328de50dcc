"""The three flags, and the figures behind them."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import nearwise as nw
from nearwise.data.frame import Frame
from nearwise.diagnostics.explain.explainer import FLAGS, Explainer
from nearwise.diagnostics.explain.far import FarCheck
from nearwise.learn.fitset import fit_outputs

FEATURES = ["heat", "speed", "supplier"]


def at_zero(positions, outcomes, **settings):
    model = nw.KNNRegressor(3, scale="none", **settings)
    return model.fit(np.array(positions)[:, None], outcomes).explain([[0.0]])


def test_a_very_close_200_dominates_under_inverse_distance():
    why = at_zero([0.1, 0.2, 0.4], [200, 20, 21], weights="distance")
    checks = why.checks.row(0, named=True)
    assert checks["dominated"]
    assert checks["influential_row"] == 0
    assert checks["influential_weight"] == pytest.approx(10 / 17.5)
    assert checks["prediction_without"] == pytest.approx(61 / 3)
    assert checks["effective_neighbors"] == pytest.approx(17.5**2 / (100 + 25 + 6.25))
    assert "Dominated: row 0, with 200, holds 57% of the weight" in str(why)


def test_a_distant_200_is_damped_under_inverse_distance():
    why = at_zero([0.1, 0.2, 0.9], [20, 21, 200], weights="distance")
    assert not why.checks["dominated"][0]
    assert why.neighbors["weight"][2] == pytest.approx(10 / 145)
    others = dict(why.what_if.select("rule", "prediction").rows())
    assert others == pytest.approx(
        {"model": 4745 / 145, "mean": 241 / 3, "1/d": 4745 / 145, "median": 21, "k=1": 20}
    )
    assert "The 200 of row 2 stands apart, but is damped by its distance to 6.9%" in str(why)


def test_an_outcome_that_hardly_moves_the_plain_mean_is_not_called_damped():
    y = np.append(np.tile([19.0, 21.0], 25), 26)
    model = nw.KNNRegressor(51, weights="distance").fit(np.arange(1, 52)[:, None], y)
    assert "damped" not in str(model.explain([[0]]))


def test_the_same_200_dominates_a_mean_and_not_a_median():
    assert at_zero([0.1, 0.2, 0.9], [20, 21, 200]).checks["dominated"][0]
    positions, outcomes = [0.1, 0.2, 0.9, 1, 2, 3], [20, 21, 200, 22, 15, 30]
    assert not at_zero(positions, outcomes, summary="median").checks["dominated"][0]


@pytest.mark.parametrize(
    "settings",
    [
        {"n_neighbors": 1},
        {"n_neighbors": 4},
        {"n_neighbors": 4, "weights": "distance"},
        {"n_neighbors": 4, "weights": "triangular"},
        {"n_neighbors": 4, "summary": "median"},
        {"n_neighbors": 9, "summary": "linear"},
    ],
    ids=str,
)
@pytest.mark.parametrize("tied", [False, True])
def test_the_influential_row_is_the_one_whose_refit_moves_most(settings, tied):
    random = np.random.default_rng(1)
    X, queries = random.normal(size=(30, 2)), random.normal(size=(12, 2))
    y, weights = random.gamma(1, size=30), random.uniform(1, 2, 30)
    X = np.sign(X) if tied else X
    model = nw.KNNRegressor(scale="none", **settings)
    refits = np.array(
        [
            model.fit(X, y, np.where(np.arange(30) == row, 0, weights)).predict(queries)
            for row in range(30)
        ]
    )
    checks = model.fit(X, y, weights).explain(queries).checks
    assert_allclose(checks["prediction_without"], refits[checks["influential_row"], range(12)])
    if not tied:
        largest = np.abs(refits - model.predict(queries)).max(axis=0)
        assert_allclose((checks["prediction_without"] - checks["prediction"]).abs(), largest)


def test_a_class_is_dominated_when_one_row_decides_it():
    X, y = [[0.1], [0.2], [0.3], [0.4], [5], [5.1], [5.2], [5.3]], list("ABABCCCA")
    checks = nw.KNNClassifier(3).fit(X, y).explain([[0], [5]]).checks
    assert checks["dominated"].to_list() == [True, False]
    assert checks["prediction_without"].to_list() == ["B", "C"]
    assert_allclose(checks["probability_without"], [1 / 3, 2 / 3])


@pytest.mark.notices("outliers")
def test_an_extreme_row_stands_out_among_thousands_of_identical_ones():
    random = np.random.default_rng(0)
    y, groups = random.normal(size=3000), random.integers(50, size=3000)
    y[1234] = 1e4
    checks = nw.KNNRegressor(5).fit(np.zeros((3000, 1)), y, groups=groups).explain([[0]]).checks
    assert checks["dominated"][0]
    assert checks["influential_row"][0] == 1234
    assert checks["prediction_without"][0] == pytest.approx(np.delete(y, 1234).mean())


def test_the_standard_error_of_a_plain_mean_is_the_usual_one():
    checks = at_zero([0.1, 0.2, 0.9], [20, 21, 200]).checks
    assert checks["standard_error"][0] == pytest.approx(np.std([20, 21, 200], ddof=1) / 3**0.5)


@pytest.mark.notices("outliers")
@pytest.mark.parametrize("task", ["regression", "classification"])
def test_a_planted_outcome_is_suspect_only_nearby(task):
    random = np.random.default_rng(0)
    X = random.uniform(-1, 1, (2000, 2))
    X[7] = 0.6, 0.6
    if task == "regression":
        model, y = nw.KNNRegressor(5), X[:, 0] + random.normal(0, 0.1, 2000)
        y[7] = 30
    else:
        model, y = nw.KNNClassifier(5), X[:, 0] > 0
        y[7] = False
    why = model.fit(X, y).explain([[0.6, 0.6], [-0.6, -0.6]])
    assert why.checks["suspect_outcome"].to_list() == [True, False]
    assert_allclose(why.checks["suspect_weight"], [0.2, 0])
    assert why.neighbors.filter("suspect")["row"].to_list() == [7]
    assert "such as row 7" in " ".join(why.sentences(0))


def test_far_from_data_names_its_reason(lots):
    model = nw.KNNRegressor(5, features=FEATURES).fit(lots, "strength")
    queries = pl.DataFrame(
        {"heat": [70, 120, 70, None, 70], "speed": [4, 4, 4, 4, None], "supplier": list("AAZAA")}
    )
    why = model.explain(queries)
    assert why.checks["far_from_data"].to_list() == [False, True, True, True, False]
    assert why.checks["outside"].to_list() == [None, "heat", "supplier", "heat", None]
    assert "'heat' is 120, outside the training range of" in str(why)
    assert "'supplier' is 'Z', which no training row has" in str(why)


def test_an_unseen_combination_of_ordinary_values_is_far():
    random = np.random.default_rng(0)
    X = random.uniform(-1, 1, (500, 1)) + random.normal(0, 0.02, (500, 2))
    checks = nw.KNNRegressor(5).fit(X, X[:, 0]).explain([[0.5, -0.5], [0.5, 0.5]]).checks
    assert checks["distant"].to_list() == checks["far_from_data"].to_list() == [True, False]
    assert checks["outside"].null_count() == 2


def test_a_setting_between_replicates_is_not_far():
    X = np.repeat([60.0, 70, 80], 20)[:, None]
    checks = nw.KNNRegressor(5).fit(X, np.arange(60)).explain([[74], [95]]).checks
    assert checks["far_from_data"].to_list() == [False, True]


def test_a_training_row_does_not_vouch_for_its_own_value(lots):
    lots[3, "heat"], lots[4, "supplier"] = 500, "Z"
    checks = nw.KNNRegressor(5, features=FEATURES).fit(lots, "strength").explain().checks
    assert checks["outside"][3:6].to_list() == ["heat", "supplier", None]


@pytest.mark.parametrize("width", [1, 4, 30])
def test_few_ordinary_rows_are_flagged(width):
    random = np.random.default_rng(width)
    X = random.normal(size=(4000, width))
    model = nw.KNNRegressor(10).fit(X[:3000], X[:3000, 0] + random.normal(size=3000))
    shares = model.explain(X[3000:]).checks.select(FLAGS).mean().row(0)
    assert max(shares) < 0.03


@pytest.mark.notices("other_units", "outliers")
@pytest.mark.parametrize("summary", ["mean", "linear"])
def test_predicting_with_checks_gives_the_explanation_s_flags(lots, summary):
    lots[[0, 40, 80, 120, 160], "strength"] = 900.0
    lots[205, "heat"] = 200
    model = nw.KNNRegressor(6, summary=summary, by="line", features=FEATURES).fit(
        lots[:200], "strength"
    )
    fits, checks = model._model._fits, model.explain(lots[200:]).checks
    asked = fits, fits.responses[0], model._model._queries(lots[200:])
    found = fit_outputs(*asked, [lambda fit: Explainer(fit).readout()])
    for flag in FLAGS:
        assert checks[flag].any()
        assert found[flag].tolist() == checks[flag].to_list()
    far = fit_outputs(*asked, [lambda fit: FarCheck(fit).readout()])
    assert far["far_from_data"].tolist() == checks[FLAGS[1]].to_list()


def test_a_local_fit_is_dominated_alike_in_predictions_and_explanations():
    random = np.random.default_rng(0)
    X = random.normal(size=(2500, 4))
    y = X.sum(axis=1) + random.standard_t(2, 2500)
    model = nw.KNNRegressor(10, summary="linear").fit(X[:1500], y[:1500])
    [columns] = model._model.batch_predictor(checks=True).predict(Frame(X[1500:])).values()
    assert columns["dominated"].tolist() == model.explain(X[1500:]).checks["dominated"].to_list()


def test_what_if_agrees_with_models_fitted_that_way(lots):
    model = nw.KNNRegressor(8, weights="gaussian", features=FEATURES)
    table = model.fit(lots[:200], "strength").explain(lots[200:]).what_if
    variants = {
        "mean": {"weights": "uniform"},
        "1/d": {"weights": "distance"},
        "median": {"weights": "uniform", "summary": "median"},
        "k=3": {"n_neighbors": 3},
        "k=16": {"n_neighbors": 16},
    }
    for rule, changes in variants.items():
        other = nw.KNNRegressor(**model.get_params() | changes).fit(lots[:200], "strength")
        assert_allclose(table.filter(rule=rule)["prediction"], other.predict(lots[200:]))
