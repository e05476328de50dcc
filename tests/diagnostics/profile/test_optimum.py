import numpy as np
import polars as pl
import pytest

import nearwise as nw


def strength(table):
    peak = -((table["heat"] - 73) ** 2) / 5 - (table["speed"] - 3) ** 2 / 2
    return np.asarray(95 + peak + 4 * (table["supplier"] == "B").cast(int))


@pytest.fixture(scope="module")
def lots():
    random, n = np.random.default_rng(0), 1200
    table = pl.DataFrame(
        {
            "heat": random.uniform(62, 78, n).round(1),
            "speed": random.uniform(1, 9, n).round(2),
            "supplier": random.choice(["A", "B", "C"], n),
            "shift": random.integers(1, 4, n),
        }
    )
    return table.with_columns(y=strength(table) + random.normal(0, 0.7, n))


@pytest.fixture(scope="module")
def model(lots):
    return nw.AutoKNNRegressor().fit(lots, "y")


def test_a_remark_on_one_row_is_neither_typical_nor_a_setting(lots):
    rows = lots[:60].sort("y").with_columns(note=pl.Series([None] * 58 + ["new gauge", "night"]))
    model = nw.KNNRegressor(3).fit(rows, "y")
    assert model._model.typical_case()["note"] is None
    assert model.optimize("max")["note"].is_null().all()


def test_the_known_best_is_found(model, lots):
    best = model.optimize("max")
    assert strength(best)[0] > 99 - 0.03 * np.ptp(strength(lots))
    assert best["prediction"][0] >= model.predict(lots).max() - 1e-4
    assert len(best) == 5 and best["prediction"].is_sorted(descending=True)
    assert set(best["shift"]) <= {1, 2, 3}
    np.testing.assert_allclose(best["prediction"], model.predict(best))
    assert strength(model.optimize("min"))[0] < np.quantile(strength(lots), 0.01)


def test_a_wanted_value_is_met_with_columns_locked(model):
    best = model.optimize(90, fixed={"supplier": "A", "speed": 4.005})
    assert set(best["supplier", "speed"].rows()) == {("A", 4.005)}
    assert abs(best["prediction"][0] - 90) < 0.1 and abs(strength(best)[0] - 90) < 1.5
    with pytest.warns(nw.Notice, match="No settings that the data support give 200"):
        assert model.optimize(200)["prediction"][0] > 97


def test_the_least_chance_of_missing_avoids_the_noisy_way(random):
    X = random.uniform(size=(3000, 2))
    y = 10 * X[:, 0] + random.normal(0, 0.1 + 3 * X[:, 1])
    model = nw.KNNRegressor(40).fit(X, y)
    best = model.optimize(lower=4, upper=6)
    assert abs(best["x0"][0] - 0.5) < 0.06 and best["x1"][0] < 0.2
    chances = model.predict_out_of_spec(best["x0", "x1"], 4, 6)
    np.testing.assert_allclose(best["probability_out_of_spec"], chances)


@pytest.mark.parametrize("others", [0, 12])
def test_it_stays_where_correlated_columns_have_been(random, others):
    X = random.normal(size=(1000, 2 + others))
    X[:, 1] = X[:, 0] + 0.15 * X[:, 1]
    gaps = X[:, 0] - X[:, 1]
    model = nw.KNNRegressor(60, summary="linear").fit(X, gaps + random.normal(0, 0.02, 1000))
    assert model.predict([[2, -2, *[0] * others]])[0] > 0  # leaving would pay
    best = model.optimize("max")
    found = best["x0"] - best["x1"]
    assert np.quantile(gaps, 0.9) < found[0] and found.max() < 1.15 * gaps.max()


def test_it_keeps_skewed_columns_together_among_the_small_rows(random):
    homes = random.lognormal(5, 0.9, 800)
    people, rooms = (homes * random.lognormal(mean, 0.2, 800) for mean in (1, 1.6))
    X, crowding = np.column_stack([homes, people, rooms]), people / homes
    best = nw.KNNRegressor(30, summary="linear").fit(X, np.log(crowding)).optimize("min")
    assert (best["x1"] / best["x0"]).min() > 0.7 * crowding.min()


def test_new_rows_of_a_short_wide_table_are_mostly_supported(random):
    X = random.normal(size=(110, 45))
    model = nw.KNNRegressor(5).fit(X[:80], X[:80, 0])._model
    inside = X[80:].clip(X[:80].min(axis=0), X[:80].max(axis=0))
    assert np.mean([model.profile_view(row)["prediction"]["supported"] for row in inside]) > 0.8


def test_it_stays_on_a_ring_and_in_a_mixture(random):
    angles, radii = random.uniform(0, 2 * np.pi, 1000), random.uniform(0.9, 1.1, 1000)
    X = radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    best = nw.KNNRegressor(20, summary="linear").fit(X, radii).optimize("min")
    assert np.hypot(best["x0"], best["x1"]).min() > 0.65

    parts, ideal = random.dirichlet([2, 2, 2], 1000), [0.5, 0.3, 0.2]
    best = nw.KNNRegressor(9).fit(parts, ((parts - ideal) ** 2).sum(axis=1)).optimize("min")
    np.testing.assert_allclose(best["x0", "x1", "x2"].sum_horizontal(), 1, atol=0.01)
    np.testing.assert_allclose(best.row(0)[:3], ideal, atol=0.05)


def test_a_small_experiment_gets_its_best_corner():
    X = np.array([[a, b, c] for a in (-1, 1) for b in (-1, 1) for c in (-1, 1)] * 3)
    model = nw.KNNRegressor(3, copies="count").fit(X, X @ [1, -2, 3])
    assert model.optimize().row(0)[:4] == (1, -1, 1, 6)
    assert model.profile(model.optimize()[0])["prediction"].max() == 6


def test_classes_aim_at_a_probability(lots):
    grades = np.array(["fail", "retest", "pass"])[np.digitize(lots["y"], [85, 93])]
    model = nw.KNNClassifier(20).fit(lots.drop("y"), grades)
    assert strength(model.optimize("pass"))[0] > 93
    assert model.optimize("min", of="fail")["probability_fail"][0] == 0
    assert model.optimize(0.5, of="fail")["probability_fail"][0] == pytest.approx(0.5)
    with pytest.raises(ValueError, match="Give the class"):
        model.optimize("max")
    ordered = nw.KNNClassifier(20, order=["fail", "retest", "pass"]).fit(lots.drop("y"), grades)
    assert [ordered.optimize(end)["prediction"][0] for end in ("min", "max")] == ["fail", "pass"]
    two = nw.KNNClassifier(20).fit(lots.drop("y"), lots["y"] > 93)
    assert [two.optimize(goal)["prediction"][0] for goal in ("max", "min", False)] == [1, 0, 0]


def test_a_rate_is_not_raised_by_its_exposure(random):
    age, years = random.uniform(20, 80, 2000), random.uniform(0.1, 3, 2000)
    table = pl.DataFrame({"age": age, "years": years, "n": random.poisson(years * 100 / age)})
    model = nw.KNNRegressor(100, exposure="years").fit(table, "n")
    best, longer = model.optimize(), model.optimize(fixed={"years": 2})
    assert best["age"][0] < 25 and best["years"][0] == 1
    assert longer["prediction"][0] == pytest.approx(2 * best["rate"][0])


def test_mistakes_get_clear_errors(model):
    for arguments, message in [
        ({"goal": "best"}, "'max', 'min' or a number"),
        ({"goal": "min", "upper": 3}, "Leave out 'min'"),
        ({"lower": 5, "upper": 3}, "above the upper limit"),
        ({"fixed": {"sped": 3}}, "Did you mean 'speed'"),
        ({"fixed": {"heat": 200}}, "No rows are like the fixed values of 'heat'"),
        ({"of": "pass"}, "is an amount"),
        ({"count": 0}, "count must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.optimize(**arguments)


def test_no_alternative_is_worse_than_the_typical_settings(model, lots):
    fixed = {"heat": 73, "supplier": "B", "shift": 2}
    typical = model.predict([fixed | {"speed": lots["speed"].median()}])[0]
    best = model.optimize("max", fixed=fixed)
    assert len(best) > 1 and best["prediction"].min() >= typical - 0.01
