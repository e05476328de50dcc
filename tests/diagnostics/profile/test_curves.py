import json

import numpy as np
import polars as pl
import pytest

import nearwise as nw
from nearwise.data.table import Field, Table
from nearwise.diagnostics.profile.support import Support
from nearwise.knn.model import KNN


@pytest.fixture(scope="module")
def lots():
    random, n = np.random.default_rng(0), 600
    heat, line = random.normal(70, 4, n).round(1), random.choice(["A", "B"], n, p=[0.6, 0.4])
    columns = {"heat": heat, "passes": random.integers(1, 5, n), "line": line}
    columns["day"] = np.datetime64("2024-01-01") + random.integers(0, 200, n)
    columns["years"] = random.uniform(0.5, 1, n)
    columns["y"] = heat + 5 * (line == "B") + random.normal(size=n)
    return pl.DataFrame(columns)


def moved(case, table):
    return [case | {column: value} for column, value in table.select("column", "value").rows()]


@pytest.mark.parametrize(
    ("estimator", "roles"),
    [
        (nw.KNNRegressor, {}),
        (nw.AutoKNNRegressor, {}),
        (nw.KNNRegressor, {"by": "line"}),
        (nw.KNNRegressor, {"exposure": "years"}),
        (nw.KNNRegressor, {"time": "day"}),
    ],
)
def test_every_line_is_the_prediction_of_the_moved_case(lots, estimator, roles):
    model, case = estimator(**roles).fit(lots, "y"), lots.row(3, named=True)
    table = model.profile(case, level=0.8)
    assert set(table["column"]) == set(lots.columns) - {"y", roles.get("exposure")}
    assert table.columns[:2] == ["column", "value"] and table.columns[-1] == "supported"
    rows = moved(case, table)
    np.testing.assert_allclose(table["prediction"], model.predict(rows))
    np.testing.assert_allclose(table["lower", "upper"], model.predict_interval(rows, 0.8))
    assert str(case["heat"]) in table.filter(column="heat")["value"]
    best = model.optimize()
    np.testing.assert_allclose(best["prediction"], model.predict(best))


def test_classes_get_their_probabilities(lots):
    model = nw.KNNClassifier(15).fit(lots["heat", "line"], lots["y"] > 72)
    table, case = model.profile({"heat": 70}), {"heat": 70, "line": "A"}
    chances = table["probability_false", "probability_true"]
    np.testing.assert_allclose(chances, model.predict_proba(moved(case, table)))


def test_a_case_may_come_in_any_form(lots):
    X = lots["heat", "passes"]
    model, case = nw.KNNRegressor(9).fit(X, lots["y"]), X.row(0, named=True)
    expected = model.profile(case)
    assert expected["value"].dtype == pl.Float64
    pandas, array = X.to_pandas(), X.to_numpy()
    forms = [case], X[0], lots[0], pandas.iloc[0], pandas[:1], array[0], array[:1], X.row(0)
    for form in (*forms, X[0].to_dict(as_series=False)):
        assert model.profile(form).equals(expected)
    unnamed = nw.KNNRegressor(9).fit(array, lots["y"])
    for form in (array[0], X[0], {"x1": case["passes"], "x0": case["heat"]}):
        assert unnamed.profile(form)["prediction"].equals(expected["prediction"])
    of_pandas = nw.KNNRegressor(9).fit(lots["heat", "line"].to_pandas(), lots["y"]).profile()
    assert {70.0, "A"} <= set(of_pandas["value"].map(lambda x: x if x in ("A", "B") else round(x)))


def test_a_hole_in_the_data_is_marked(random):
    x = np.append(random.uniform(0, 3, 300), random.uniform(7, 10, 300))
    X = np.column_stack([x, random.uniform(size=600)])
    table = nw.KNNRegressor(9).fit(X, x).profile([1.5, 0.5]).filter(column="x0")
    values = table["value"]
    assert not table.filter(values.is_between(4.3, 5.7))["supported"].any()
    assert table.filter(~values.is_between(3, 7))["supported"].all()


@pytest.mark.parametrize("blank", [0, 0.2])
def test_leaving_a_correlation_is_marked_among_many_columns(random, blank):
    X = random.normal(size=(1500, 15))
    X[:, 1] = X[:, 0] + 0.1 * X[:, 1]
    X[random.random(1500) < blank, 1] = np.nan
    X[0, 0] = 1e6  # a wild value sets neither the axis nor the scale
    table = nw.KNNRegressor(9).fit(X, X[:, 2]).profile(np.zeros(15)).filter(column="x0")
    sizes = table["value"].abs()
    assert sizes.max() < 5
    assert not table.filter(sizes > 0.6)["supported"].any()
    assert table.filter(sizes < 0.2)["supported"].all()


@pytest.mark.filterwarnings("ignore::nearwise.Notice")
def test_unseen_levels_and_values_out_of_range_are_not_supported(lots):
    model = nw.KNNRegressor(9).fit(lots["heat", "line"], lots["y"])
    assert not model.profile({"line": "Z"}).filter(column="heat")["supported"].any()
    assert not model.profile({"heat": 90}).filter(column="line")["supported"].any()
    assert model.profile({"heat": None})["prediction"].is_finite().all()


def test_the_view_has_the_nearest_rows_and_takes_one_search(lots, monkeypatch):
    model = nw.KNNRegressor(9, by="line", exposure="years").fit(lots, "y")
    case = lots.row(7, named=True)
    view = model._model.profile_view(case)
    assert json.loads(json.dumps(view, allow_nan=False)) == view
    assert view["prediction"]["prediction"] == pytest.approx(model.predict([case])[0])
    assert [each["row"] for each in view["nearest"]] == model.kneighbors([case], 5)[1][0].tolist()
    assert view["nearest"][0]["values"] == view["case"]
    assert view["nearest"][0]["outcome"] == case["y"]
    for panel in view["panels"]:
        assert panel["curve"]["value"][panel["current"]] == view["case"][panel["column"]]
    assert model._model.profile_view(view["case"]) == view

    searches, search = [], KNN.map_batches
    monkeypatch.setattr(KNN, "map_batches", lambda *a: searches.append(a) or search(*a))
    model._model.profile_view(case | {"heat": 71})
    assert len(searches) == 2  # one for each line's model


def test_a_wide_table_gets_fewer_values_of_each_number(monkeypatch):
    X = np.random.default_rng(0).normal(size=(60, 8))
    monkeypatch.setattr("nearwise.diagnostics.profile.curves._ALL_POINTS", 40)
    monkeypatch.setattr("nearwise.diagnostics.relativities._PREDICTIONS", 480)
    model = nw.KNNRegressor(3).fit(X, X[:, 0])
    for table in (model.profile(), model.relativities()):
        values = table.filter(column="x7")["value"].to_list()
        assert len(values) == 6  # for a profile, five and the case's own
        assert (values[0], values[-1]) == (X[:, 7].min(), X[:, 7].max())


@pytest.mark.parametrize("rows", [12, 40])
def test_support_regresses_each_number_on_the_rest_with_few_rows_or_many(rows):
    values = np.random.default_rng(0).normal(size=(rows, 20))
    support = Support(Table(tuple(Field(f"x{j}", "number") for j in range(20)), values), [], 1)
    precision = np.linalg.inv(np.cov(support.points(values).T, bias=True) + 1e-4 * np.eye(20))
    slopes = support._linear._slopes[:, :20]
    np.testing.assert_allclose(slopes, precision / precision.diagonal(), atol=1e-8)


def test_mistakes_get_clear_errors(lots, monkeypatch):
    model = nw.KNNRegressor(9).fit(lots, "y")
    for case, message in [
        ({"haet": 3}, "Did you mean 'heat'"),
        ({"heat": "warm"}, "The case: 'heat' holds 'warm'"),
        (lots[:2], "one row"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.profile(case)
    monkeypatch.setattr("nearwise.diagnostics.profile.profiler.MAX_COLUMNS", 4)
    for method in (model.profile, model.optimize):
        with pytest.raises(ValueError, match="up to 4 predictors"):
            method()
