"""With `time`, a steady rise or fall is carried past the last row, and nothing else is."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nearwise as nw

MONTHS, ROWS = 36, 1200


def sales(level, months, seed=0):
    """A table, its prices and their means, for sales so many months from the start."""
    random = np.random.default_rng(seed)
    when = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.round(months * 30.44), "D")
    X = pd.DataFrame({"when": when, "size": random.uniform(60, 140, len(months))})
    mean = 2000 * X["size"].to_numpy() * level(months)
    return X, mean * random.normal(1, 0.05, len(months)), mean


def fitted(level, seed=0, **settings):
    X, y, _ = sales(level, np.linspace(0, MONTHS, ROWS), seed)
    return nw.AutoKNNRegressor(time="when", **settings).fit(X, y)


def ahead(level, months, rows=400):
    return sales(level, np.full(rows, MONTHS + float(months)), seed=99)


def rising(months):
    return 1.01**months


def walk(seed):
    steps = np.random.default_rng([seed, 1]).normal(0, 0.03 / np.sqrt(10), 500)
    return lambda months: np.exp(np.interp(months, np.arange(500) / 10, steps.cumsum()))


@pytest.fixture(scope="module")
def model():
    return fitted(rising)


@pytest.mark.parametrize("rate", [1.01, 0.99])
@pytest.mark.parametrize("loss", ["squared", "absolute", "gamma"])
def test_prices_that_move_by_one_percent_a_month_are_predicted_three_months_ahead(rate, loss):
    X, _, mean = ahead(lambda months: rate**months, 3)
    found = fitted(lambda months: rate**months, loss=loss).predict(X)
    assert found.sum() == pytest.approx(mean.sum(), rel=0.02)


def test_the_time_may_be_a_year_and_estimates_may_leave_the_training_range():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"year": np.repeat(np.arange(2012, 2024), 50), "x": random.random(600)})
    y = 10 * (X.year - 2018) + X.x + random.normal(size=600)
    model = nw.AutoKNNRegressor(time="year").fit(X, y)
    later = pd.DataFrame({"year": [2024, 2025], "x": 0.5})
    assert_allclose(model.predict(later), [60.5, 70.5], atol=1)
    assert "per unit of 'year' is carried on to 2026" in model.describe()["columns"]["year"]


def test_each_group_has_a_slope_of_its_own():
    rates, months = {"up": 1.01, "down": 0.99}, np.linspace(0, MONTHS, ROWS)
    X, y, _ = sales(np.ones_like, months)
    X["town"] = np.resize(list(rates), ROWS)
    model = nw.AutoKNNRegressor(time="when", by="town").fit(
        X, y * X.town.map(rates).array ** months
    )
    for town, rate in rates.items():
        later, _, mean = ahead(np.ones_like, 3)
        found = model.predict(later.assign(town=town)).sum()
        assert found == pytest.approx(mean.sum() * rate ** (MONTHS + 3), rel=0.02)


@pytest.mark.notices("gaps")
def test_rows_with_blanks_still_rise(model):
    X, _, mean = ahead(rising, 6)
    assert model.predict(X.assign(size=np.nan)).mean() == pytest.approx(mean.mean(), rel=0.03)
    assert np.isfinite(np.asarray(model.predict_interval(X.assign(when=pd.NaT), 0.9))).all()


def test_the_rise_stops_after_a_quarter_of_the_training_period(model):
    found = [model.predict(ahead(rising, months, 1)[0])[0] for months in (3, 8, 10, 20)]
    assert found[0] < found[1] < found[2] == found[3]


@pytest.mark.parametrize(
    "level", [np.ones_like, lambda months: rising(np.minimum(months, 24)), *map(walk, range(4))]
)
def test_a_flat_level_a_rise_that_has_ended_and_random_walks_are_not_carried(level):
    model = fitted(level)
    near, far = (model.predict(ahead(level, months, 20)[0]) for months in (1, 6))
    assert_allclose(near, far, rtol=0.005)


def test_intervals_widen_with_the_horizon_and_keep_their_cover():
    widths, covers = np.zeros((2, 8, 3))
    for seed in range(8):
        model = fitted(walk(seed), seed)
        for column, months in enumerate((0.1, 3, 9)):
            X, y, _ = ahead(walk(seed), months)
            lower, upper = np.asarray(model.predict_interval(X, 0.9))[:, -2:].T
            widths[seed, column] = np.mean(upper - lower)
            covers[seed, column] = np.mean((lower <= y) & (y <= upper))
    assert (np.diff(widths) > 0).all()
    assert_allclose(covers.mean(axis=0), 0.9, atol=0.08)


def test_the_reported_score_is_true_of_the_next_months(model):
    X, y, _ = sales(rising, np.linspace(MONTHS, MONTHS + 3, 1000), seed=5)
    recent = sales(rising, np.linspace(0, MONTHS, ROWS))[1][ROWS // 2 :]
    promised = model.evaluate()["rase"] / recent.mean()
    assert np.sqrt(np.mean((model.predict(X) - y) ** 2)) / y.mean() == pytest.approx(promised, 0.1)


def test_explain_adds_up_and_names_the_rise():
    model = fitted(rising, credibility=0, weights="uniform", n_neighbors=200)
    X = ahead(rising, 3, 1)[0]
    explanation = model.explain(X)
    lines = explanation.neighbors
    assert lines["weight"].dot(lines["adjusted"]) == pytest.approx(model.predict(X)[0])
    for text in (str(explanation), model.describe()["columns"]["when"]):
        assert "% a month is carried on to 2023-" in text


def test_the_drift_is_saved_and_ignores_the_order_of_rows(model, tmp_path):
    X, later = sales(rising, np.linspace(0, MONTHS, ROWS)), ahead(rising, 6, 5)[0]
    expected = model.predict_interval(later, 0.9)
    model.save(tmp_path / "model")
    assert_array_equal(nw.load(tmp_path / "model").predict_interval(later, 0.9), expected)
    backwards = nw.AutoKNNRegressor(time="when").fit(X[0][::-1], X[1][::-1])
    assert_allclose(backwards.predict_interval(later, 0.9), expected, rtol=1e-6)
