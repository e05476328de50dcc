"""Explanations of models with a learned distance and a correction."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import nearwise as nw
from nearwise.knn.model import KNN
from nearwise.learn import nested_cv
from nearwise.wording import percent

pytestmark = pytest.mark.brief_learning
FEATURES = ["heat", "speed", "supplier"]


def totals(lines, amounts):
    return np.bincount(lines["query"], lines["weight"] * amounts)


def assert_parts_add_up(lines):
    parts = lines.select(pl.col("^part_.*$")).to_numpy()
    assert (parts >= 0).all()
    assert_allclose(parts.sum(axis=1), lines["distance"])


@pytest.mark.parametrize("settings", [{}, {"by": "line"}, {"summary": "linear"}], ids=str)
def test_amounts_add_up_after_save_and_load(lots, settings, tmp_path):
    model = nw.AutoKNNRegressor(features=FEATURES, **settings).fit(lots[:200], "strength", "cases")
    model.save(tmp_path / "m")
    why = nw.load(tmp_path / "m").explain(lots[200:])
    lines, predictions = why.neighbors, model.predict(lots[200:])
    assert_allclose(totals(lines, lines["outcome"]) + why.checks["correction"], predictions)
    assert_allclose(why.what_if.filter(rule="model")["prediction"], predictions)
    cases = lots["cases"].gather(lines["row"])
    plain = np.bincount(lines["query"], cases * lines["outcome"]) / np.bincount(
        lines["query"], cases
    )
    assert_allclose(why.what_if.filter(rule="mean")["prediction"], plain)
    assert_parts_add_up(lines)
    assert "for 'heat'" in str(why)


def test_the_prediction_without_a_row_keeps_what_was_learned(lots):
    model = nw.AutoKNNRegressor(8, credibility=0, features=FEATURES).fit(lots[:200], "strength")
    why, fit = model.explain(lots[200:210]), model._model._fits.overall[0]
    assert fit.learned.correction.strength
    queries = model._model._queries(lots[200:210]).values
    for query, row in enumerate(why.checks["influential_row"]):
        rest = KNN(fit.data.take(np.delete(np.arange(200), row)), fit.learned, fit.params)
        assert why.checks["prediction_without"][query] == pytest.approx(
            rest.estimate(queries)[query]
        )
    assert_allclose(totals(why.neighbors, why.neighbors["adjusted"]), why.checks["prediction"])


def test_probabilities_add_up(lots):
    model = nw.AutoKNNClassifier(features=FEATURES).fit(lots[:200], "grade")
    why, predictions = model.explain(lots[200:]), model.predict(lots[200:])
    lines = why.neighbors
    votes = totals(lines, lines["outcome"] == pl.Series(predictions[lines["query"]]))
    assert_allclose(votes + why.checks["correction"], model.predict_proba(lots[200:]).max(axis=1))
    assert why.checks["prediction"].to_list() == predictions.tolist()
    assert_parts_add_up(lines)


def test_rates_add_up(lots):
    model = nw.AutoKNNRegressor(exposure="hours", features=FEATURES).fit(lots[:200], "faults")
    why = model.explain(lots[200:])
    amounts = totals(why.neighbors, why.neighbors["rate"]) * lots["hours"][200:].to_numpy()
    assert_allclose(amounts + why.checks["correction"], model.predict(lots[200:]))
    assert why.checks["credibility"].is_between(0, 1).all()
    assert "credibility" in str(why)


def test_a_value_that_the_learned_distance_clamps_is_still_far(lots):
    model = nw.AutoKNNRegressor(features=FEATURES).fit(lots, "strength")
    assert model.explain(lots[:1].with_columns(heat=1e6)).checks["outside"][0] == "heat"
    assert model.permutation_importance()["column"][0] == "heat"
    assert model.data_value()["value"].is_finite().all()
    assert "model" in model.stress_test(levels=[0], max_rows=50)["scale"]


@pytest.mark.filterwarnings("ignore::nearwise.Notice")
@pytest.mark.parametrize(
    "settings",
    [{}, {"by": "line"}, {"validation": 0.3}, {"time": "row"}, {"groups": "supplier"}],
    ids=str,
)
def test_training_rows_are_explained_as_they_are_predicted_out_of_fold(lots, settings):
    lots = lots.with_columns(lots["strength"].clone().scatter(3, None))
    groups = settings.pop("groups", None)
    model = nw.AutoKNNRegressor(features=["heat", "speed"], **settings)
    model.fit(lots, "strength", groups=groups)
    alone, why = model.explain(rows=200).checks["prediction"][0], model.explain(rows=range(1, 240))
    expected = model._model.training_predictions()
    assert alone == pytest.approx(expected[200])
    assert_allclose(why.checks["prediction"], expected[1:])
    assert_allclose(totals(why.neighbors, why.neighbors["adjusted"])[1:], expected[1:])
    assert ("may lean" in " ".join(why.sentences(0))) == ("time" in settings)


def test_a_training_row_is_not_pulled_by_its_own_outcome_and_costs_one_fold(lots, monkeypatch):
    usual = lots["strength"][5]
    wild = lots.with_columns(lots["strength"].clone().scatter(5, usual + 60))
    model = nw.AutoKNNRegressor(features=FEATURES).fit(wild, "strength")
    learn, seen = nested_cv.learn, []

    def spy(data, *rest, **options):
        seen.append(data.rows)
        return learn(data, *rest, **options)

    monkeypatch.setattr(nested_cv, "learn", spy)
    why = model.explain(rows=5)
    assert "learned again without it" in str(why)
    assert why.checks["prediction"][0] == pytest.approx(usual, abs=8)
    struck = model.explain(rows=5, without=why.neighbors["row"][0], changes={"heat": 70})
    assert why.neighbors["row"][0] not in struck.neighbors["row"]
    assert len(seen) == 1 and 5 not in seen[0]

    near = model.explain(wild[5])
    words, share = str(near), near.neighbors.filter("suspect")["weight"].sum()
    assert "correct it and fit again" in words and f"hold {percent(share)} of the weight" in words


@pytest.mark.parametrize("first", [0, 1])
def test_a_limited_outlier_is_named_however_rows_are_counted(first):
    X = np.random.default_rng(0).normal(size=(200, 2))
    y = 100 + 10 * X[:, 0] + X[:, 1]
    y[3] = 1e6
    with pytest.warns(nw.Notice):
        model = nw.AutoKNNRegressor().fit(X[:, :1], y)
    said = " ".join(model._model.explain(X[3:4, :1], first=first).sentences())
    assert f"The 1,000,000 of row {3 + first} is far outside the other outcomes" in said
