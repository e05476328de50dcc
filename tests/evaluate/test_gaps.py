"""Rows that lack a predictor, or have a level or a unit that training did not."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nearwise as nw

EFFECTS = {"u": -16.0, "v": -8.0, "w": 0.0, "x": 24.0}


def draw(random, rows, main="number"):
    X = pd.DataFrame(random.normal(size=(rows, 3)), columns=["main", "second", "idle"])
    y = 10 * X["main"]
    if main == "category":
        X["main"] = random.choice(list(EFFECTS), rows)
        y = X["main"].map(EFFECTS)
    elif main == "date":
        X["main"] = pd.Timestamp("2024-01-01") + pd.to_timedelta((100 * X["main"]).round(), "D")
    return X, (y + 3 * X["second"] + random.normal(size=rows)).to_numpy()


def blank(X, *columns, rows=None):
    chosen = np.arange(len(X)) < (len(X) if rows is None else rows)
    return X.assign(**{column: X[column].mask(chosen) for column in columns})


def rmse(predicted, y):
    return np.sqrt(np.mean((predicted - y) ** 2))


@pytest.mark.notices("gaps")
@pytest.mark.parametrize(
    ("model", "main", "blanks"),
    [
        (nw.KNNRegressor, "number", 0),
        (nw.KNNRegressor, "date", 30),
        (nw.KNNRegressor, "category", 5),
        (nw.AutoKNNRegressor, "number", 3),
    ],
)
def test_intervals_cover_rows_with_gaps(model, main, blanks, random, covered, tmp_path):
    (X, y), (new, actual) = draw(random, 1000, main), draw(random, 1000, main)
    model = model().fit(blank(X, "main", rows=blanks), y)
    usual = np.diff(model.predict_interval(new)).mean()
    assert np.diff(model.predict_interval(blank(new, "idle"))).mean() < 1.25 * usual
    gaps = [blank(new, "main"), blank(new, "main", "second", "idle"), blank(new, "second")]
    for asked in [*gaps, *([new.assign(main="new")] if main == "category" else [])]:
        bounds = model.predict_interval(asked)
        assert 0.85 < covered(bounds, actual) < 0.97
        assert np.diff(bounds).mean() < 4 * actual.std()
    chances = model.predict_out_of_spec(gaps[0], upper=12)
    assert abs(chances.mean() - np.mean(actual > 12)) < 0.05
    model.save(tmp_path / "model.nearwise")
    loaded, mixed = nw.load(tmp_path / "model.nearwise"), blank(new, "main", rows=500)
    assert_allclose(loaded.predict_interval(mixed[:1]), model.predict_interval(mixed)[:1])


@pytest.mark.notices("gaps")
def test_intervals_of_counts_with_an_exposure_cover_rows_with_gaps(random, covered):
    X, _ = draw(random, 2000)
    X["years"] = random.uniform(0.2, 2, 2000)
    y = random.poisson(X["years"] * np.exp(3 + 0.7 * X["main"]))
    model = nw.AutoKNNRegressor(exposure="years").fit(X[:1000], y[:1000])
    asked = blank(X[1000:], "main")
    assert covered(model.predict_interval(asked), y[1000:]) > 0.85
    assert model.predict(asked).sum() == pytest.approx(y[1000:].sum(), rel=0.12)


@pytest.mark.notices("gaps")
def test_a_correlated_column_stands_in_and_the_explanation_agrees(random):
    X, y = draw(random, 2000)
    X["idle"] = X["main"] + 0.3 * random.normal(size=2000)
    model = nw.AutoKNNRegressor().fit(blank(X[:1000], "main", rows=3), y[:1000])
    asked = blank(X[1000:], "main")
    predicted = model.predict(asked)
    assert rmse(predicted, y[1000:]) < 3.5  # the best possible is 3.0
    assert rmse(model.predict(blank(asked, "idle")), y[1000:]) < y[1000:].std()
    explanation = model.explain(asked[:2])
    assert_allclose(explanation.checks["prediction"], predicted[:2])
    assert explanation.sentences() and not explanation.neighbors["part_main"].any()


@pytest.mark.notices("gaps")
def test_informative_blanks_are_used_and_covered(random, covered):
    (X, y), (new, actual) = draw(random, 1000), draw(random, 1000)
    model = nw.AutoKNNRegressor().fit(blank(X, "main", rows=30), y + 30 * (np.arange(1000) < 30))
    assert rmse(model.predict(blank(new, "main")), actual + 30) < 12
    assert covered(model.predict_interval(blank(new, "main")), actual + 30) > 0.85


def test_intervals_cover_routine_blanks(random, covered):
    (X, y), (new, actual) = draw(random, 1000), draw(random, 1000)
    model = nw.AutoKNNRegressor().fit(blank(X, "main", rows=120), y)
    assert covered(model.predict_interval(blank(new, "main")), actual) > 0.85
    assert 0.86 < covered(model.predict_interval(new), actual) < 0.94


@pytest.mark.notices("gaps")
@pytest.mark.parametrize("model", [nw.KNNClassifier, nw.AutoKNNClassifier])
def test_sets_and_probabilities_allow_for_a_gap(model, random):
    (X, y), (new, actual) = draw(random, 1000), draw(random, 1000)
    model, asked, labels = model().fit(X, y > 0), blank(new, "main"), (actual > 0).astype(int)
    assert 0.85 < model.predict_set(asked)[np.arange(1000), labels].mean() < 0.96
    if isinstance(model, nw.AutoKNNClassifier):
        assert np.mean((model.predict_proba(asked)[:, 1] - labels) ** 2) < 0.25


def notices(call, X):
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        call(X)
    return [str(notice.message) for notice in heard]


@pytest.mark.brief_learning
def test_one_notice_names_the_column(random):
    X, y = draw(random, 300, "category")
    X["income"] = random.lognormal(10, 0.6, 300)
    model = nw.KNNClassifier(5).fit(blank(X, "idle", rows=60), y > 0)
    assert not notices(model.predict, blank(X, "idle"))
    for call in (model.predict, model.predict_proba, model.predict_set):
        for asked, words in [
            (blank(X, "second", rows=7), "'second' is blank in 7 of the 300 rows"),
            (X[:1].assign(main="new"), "'main' has a level that training never saw in this row"),
            (X.assign(second=X["second"] * 100), "'second' is far outside its training range"),
            (X.assign(income=X["income"] / 1000), "'income' is far outside its training range"),
        ]:
            (notice,) = notices(call, asked)
            assert words in notice


def wide(random, rows):
    """30 correlated columns, of which the first few matter most."""
    X = random.normal(size=(rows, 30)) + random.normal(size=(rows, 1))
    return X, X @ (0.3 + 3 * 0.6 ** np.arange(30)) + random.normal(size=rows)


@pytest.mark.notices("gaps")
@pytest.mark.parametrize("make", [nw.KNNRegressor, nw.AutoKNNRegressor])
def test_scattered_blanks_in_a_wide_table_share_a_few_models(make, random, covered):
    model, (X, y) = make().fit(*wide(random, 1000)), wide(random, 2000)
    asked = np.where(random.random(X.shape) < 0.1, np.nan, X)
    predicted, fit = model.predict(asked), model._model._fits.fits[0]
    assert fit.with_gaps.cache_info().misses <= 16
    bounds = model.predict_interval(asked)
    assert fit.with_gaps.cache_info().misses <= 100  # the rows have over 1,000 patterns
    blanks = np.isnan(asked).sum(axis=1)
    for rows in (blanks <= 2, blanks >= 5):
        assert 0.85 < covered(bounds[rows], y[rows]) < 0.95
    assert_allclose(np.vstack([model.predict_interval(row[None]) for row in asked[:9]]), bounds[:9])
    assert_allclose(model.explain(asked[:3]).checks["prediction"], predicted[:3])


@pytest.mark.notices("gaps")
def test_correlated_columns_stand_in_for_minor_blanks(random):
    model, (X, y) = nw.AutoKNNRegressor().fit(*wide(random, 1000)), wide(random, 500)
    X[:, 20:] = np.nan
    assert rmse(model.predict(X), y) < 1.8  # the best possible is 1.5, and their means give 3.3


@pytest.mark.parametrize("make", [nw.KNNRegressor, nw.AutoKNNRegressor])
def test_a_row_with_more_blanks_than_training_rows_had_gets_its_own_width(make, random, covered):
    (X, y), (new, actual) = draw(random, 1000), draw(random, 1000)
    model = make().fit(X.mask(random.random(X.shape) < 0.15), y)
    bounds = model.predict_interval(blank(new, *new.columns))
    assert 0.86 < covered(bounds, actual) < 0.94
    assert np.diff(bounds).mean() == pytest.approx(2 * 1.645 * y.std(), rel=0.1)


@pytest.mark.notices("gaps")
@pytest.mark.parametrize("make", [nw.KNNRegressor, nw.AutoKNNRegressor])
@pytest.mark.brief_learning
def test_answers_do_not_depend_on_saving_or_on_earlier_calls(make, random, tmp_path):
    X, y = wide(random, 300)
    asked = np.where(random.random((20, 30)) < 0.1, np.nan, X[:20] + 0.1)
    calls = [
        lambda model: model.predict_interval(asked),
        lambda model: model.predict(asked),
        lambda model: np.asarray(model.scores_["loss"]),
        lambda model: model.predict_out_of_spec(asked[::-1], upper=0),
    ]
    fresh, other = make().fit(X, y), make().fit(X, y)
    pickled = pickle.loads(pickle.dumps(other))
    expected = [call(fresh) for call in calls]
    fresh.save(tmp_path / "model.nearwise")
    for model in (other, pickled, nw.load(tmp_path / "model.nearwise")):
        for call, wanted in zip(calls[::-1], expected[::-1], strict=True):
            assert_allclose(call(model), wanted, rtol=1e-12)


@pytest.mark.notices("gaps")
@pytest.mark.parametrize(("levels", "is_full"), [(20, False), (400, True)])
def test_a_classifier_keeps_its_full_model_where_new_levels_are_usual(levels, is_full, random):
    shops, x = random.integers(levels, size=600), random.normal(size=600)
    y = x + 2 * random.normal(size=levels)[shops] > 0
    model = nw.AutoKNNClassifier(categorical=[0], features=[0, 1]).fit(np.c_[shops, x], y)
    new = np.c_[np.full(50, 1000), x[:50]]
    full = model._model._fits.fits[0].knn.estimate(np.c_[np.full(50, -1.0), x[:50]])
    assert np.allclose(model.predict_proba(new), full) == is_full
