"""What the automatic models promise, on simulated tables whose truth is known."""

import numpy as np
import pandas as pd
import pytest

from nearwise import AutoKNNClassifier, AutoKNNRegressor, KNNRegressor, Notice
from nearwise.knn.corrections import Ratio


def distance(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


@pytest.fixture(scope="module")
def clean_error(mixed):
    table, y, mean = mixed
    model = AutoKNNRegressor().fit(table[:700], y[:700])
    with pytest.warns(Notice, match="'junk' is blank"):
        return distance(model.predict(table[700:]), mean[700:])


@pytest.mark.notices("gaps")
def test_it_far_outdoes_the_textbook_model(mixed, clean_error):
    table, y, mean = mixed
    textbook = KNNRegressor().fit(table[:700], y[:700]).predict(table[700:])
    assert clean_error < 0.4 * distance(textbook, mean[700:])


def test_useless_columns_get_little_weight_even_beside_a_pure_interaction():
    random = np.random.default_rng(0)
    X = random.normal(size=(3000, 14))
    y = X[:, 0] * X[:, 1] > 0
    model = AutoKNNClassifier().fit(X[:2000], y[:2000])
    assert model.score(X[2000:], y[2000:]) > 0.93
    assert model.feature_importances_[:2].sum() > 0.8


@pytest.mark.notices("column_left_out")
def test_importances_are_shares_of_the_input_columns(mixed):
    table, y, _ = mixed
    table = table.assign(y=y, name=[f"row {i}" for i in range(len(y))])
    model = AutoKNNRegressor().fit(table, "y")
    shares = pd.Series(model.feature_importances_, model.feature_names_in_)
    assert shares.sum() == pytest.approx(1)
    assert shares[["constant", "name"]].tolist() == [0, 0]
    assert shares[["junk", "day"]].max() < 0.02 < shares[["angle", "shop"]].min()


@pytest.mark.notices("gaps")
def test_wild_cells_hardly_change_the_error(mixed, clean_error):
    table, y, mean = mixed
    spoiled = table[:700].copy()
    spoiled.loc[[3, 40, 77], "angle"] = [1e9, -1e90, 3000]
    predicted = AutoKNNRegressor().fit(spoiled, y[:700]).predict(table[700:])
    assert distance(predicted, mean[700:]) < 1.25 * clean_error


@pytest.mark.notices("gaps")
@pytest.mark.parametrize("loss", ["absolute", "huber"])
def test_a_robust_loss_shrugs_off_extreme_responses(mixed, clean_error, loss):
    table, y, mean = mixed
    spoiled = np.where(np.arange(700) % 20, y[:700], 100 * (y[:700] + 10))
    predicted = AutoKNNRegressor(loss=loss).fit(table[:700], spoiled).predict(table[700:])
    assert distance(predicted, mean[700:]) < 1.5 * clean_error


@pytest.mark.parametrize("segment", ["level", "corner"])
def test_a_robust_loss_keeps_a_costly_segment(segment):
    random = np.random.default_rng(0)
    X = np.column_stack([random.normal(size=(1500, 2)), random.random(1500) < 0.04])
    truth = X[:, 0] + 100 * (X[:, 2] if segment == "level" else (X[:, :2] > 0.5).all(axis=1))
    y = truth + 0.3 * random.normal(size=1500)
    errors = (
        AutoKNNRegressor(loss="absolute").fit(X[:1000], y[:1000]).predict(X[1000:]) - truth[1000:]
    )
    assert np.median(np.abs(errors[truth[1000:] > 50])) < 1
    assert np.median(np.abs(errors)) < 0.2


def test_many_levels_are_told_apart_among_too_many_classes_for_a_trend():
    random = np.random.default_rng(0)
    X = np.column_stack([random.integers(0, 150, 2000), random.normal(size=2000)])
    model = AutoKNNClassifier(categorical=[0]).fit(X[:1500], X[:1500, 0] % 40)
    assert model.score(X[1500:], X[1500:, 0] % 40) > 0.9


def test_wrong_labels_are_outvoted_and_their_rate_is_learned():
    random = np.random.default_rng(0)
    y = random.integers(0, 3, 1500)
    X = random.normal(size=(1500, 4)) + 5 * np.eye(4)[y]
    given = np.where(
        random.random(1000) < 0.2, (y[:1000] + random.integers(1, 3, 1000)) % 3, y[:1000]
    )
    chances = AutoKNNClassifier().fit(X[:1000], given).predict_proba(X[1000:])
    assert np.mean(chances.argmax(axis=1) == y[1000:]) > 0.99
    assert chances.max(axis=1).mean() == pytest.approx(0.8, abs=0.04)


def test_probabilities_are_calibrated():
    random = np.random.default_rng(0)
    X = random.normal(size=(9000, 4))
    truth = 1 / (1 + np.exp(2 - 1.5 * X[:, 0] - X[:, 1] * X[:, 2]))
    model = AutoKNNClassifier().fit(X[:5000], random.random(5000) < truth[:5000])
    chances = model.predict_proba(X[5000:])[:, 1]
    gaps = [(chances - truth[5000:])[fifth].mean() for fifth in np.split(np.argsort(chances), 5)]
    assert np.abs(gaps).mean() < 0.025


@pytest.mark.notices("other_units")
def test_separable_classes_still_get_no_probability_of_zero_or_one():
    y = np.arange(400) % 2
    chances = AutoKNNClassifier().fit(100.0 * y[:, None], y).predict_proba([[0], [100], [1e12]])
    assert chances.argmax(axis=1).tolist() == [0, 1, 1]
    assert 0 < chances.min() < 0.01
    assert chances.max() < 1


@pytest.mark.parametrize("loss", ["squared", "tweedie"])
def test_skewed_claims_keep_their_total_and_no_rate_is_zero(loss):
    random = np.random.default_rng(0)
    X = random.normal(size=(12000, 3))
    costs = random.poisson(np.exp(-1.5 + 0.6 * X[:, 0])) * random.lognormal(7, 1, 12000)
    predicted = AutoKNNRegressor(loss=loss).fit(X, costs).predict(random.normal(size=(12000, 3)))
    assert predicted.sum() == pytest.approx(costs.sum(), rel=0.02)
    assert predicted.min() > 0


@pytest.mark.parametrize("multiplies", [False, True])
def test_effects_are_taken_to_multiply_only_where_they_do(multiplies):
    random = np.random.default_rng(0)
    X = random.uniform(-1, 1, (1400, 8))
    mean = np.exp(0.4 * X.sum(axis=1)) if multiplies else 9 + X.sum(axis=1)
    y = mean * random.normal(1, 0.03, 1400)
    model = AutoKNNRegressor().fit(X[:400], y[:400])
    assert isinstance(model._model._fits.fits[0].learned.correction, Ratio) == multiplies
    assert np.median(np.abs(model.predict(X[400:]) / mean[400:] - 1)) < 0.015


def test_effects_that_multiply_stay_within_the_range_of_the_outcomes():
    random = np.random.default_rng(0)
    X = random.uniform(-1, 1, (1400, 8))
    y = np.clip(np.exp(0.4 * X.sum(axis=1)) * random.normal(1, 0.1, 1400), 0.3, 4)
    model = AutoKNNRegressor().fit(X[:400], y[:400])
    assert isinstance(model._model._fits.fits[0].learned.correction, Ratio)
    predicted = model.predict(2 * X[400:])
    assert 0.3 <= predicted.min() < predicted.max() <= 4


def test_rates_with_exposure_find_an_interaction():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.uniform(-1, 1, (9000, 3)), columns=["a", "b", "c"])
    table["years"] = random.uniform(0.1, 1, 9000)
    expected = table["years"] * np.exp(-0.5 + 0.5 * table["c"] + 1.5 * table["a"] * table["b"])
    model = AutoKNNRegressor(loss="poisson", exposure="years").fit(table, random.poisson(expected))
    additive = table["years"] * np.exp(-0.38 + 0.5 * table["c"])
    assert distance(model.predict(table), expected) < 0.5 * distance(additive, expected)


@pytest.mark.parametrize("rows", [60, 2500])
def test_without_signal_it_stays_near_the_mean(rows):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(rows, 10)), random.normal(size=rows)
    model = AutoKNNRegressor().fit(X, y)
    assert model.n_neighbors_ >= min(rows - 1, 1000)
    assert distance(model.predict(random.normal(size=(200, 10))), y.mean()) < 3 / np.sqrt(rows)


def test_shuffled_outcomes_are_reported_as_unpredictable(mixed):
    table, y, _ = mixed
    shuffled = np.random.default_rng(0).permutation(y)
    assert AutoKNNRegressor().fit(table, shuffled).evaluate()["r2"] <= 0.02


@pytest.mark.notices("copies")
def test_where_cases_recur_an_exact_match_is_trusted():
    random = np.random.default_rng(0)
    X, y, drawn = random.normal(size=(200, 4)), random.normal(size=200), np.arange(500) % 200
    assert AutoKNNRegressor().fit(X[drawn], (X[:, 0] + y)[drawn]).score(X, X[:, 0] + y) > 0.95
    beside = []
    for labels in (y > 0, *(random.random((3, 200)) < 0.5)):  # one draw can show a chance pattern
        model = AutoKNNClassifier().fit(X[drawn], labels[drawn])
        assert np.abs(model.predict_proba(X)[:, 1] - labels).max() < 0.25
        beside.append(np.abs(model.predict_proba(X + 0.01)[:, 1] - 0.5))
    assert np.mean(beside) < 0.1


@pytest.mark.notices("copies")
def test_copies_of_rows_teach_the_trend_nothing_more(mixed):
    table, y, _ = mixed
    twice = np.arange(400) % 200
    once, pasted = (
        AutoKNNRegressor()
        .fit(table.iloc[rows], y[rows])
        ._model._fits.fits[0]
        .learned.correction.trend
        for rows in (np.arange(200), twice)
    )
    np.testing.assert_allclose(once.heights, pasted.heights, atol=1e-4)


@pytest.mark.notices("gaps")
def test_thousands_of_levels_help_when_they_matter_and_leak_nothing_when_they_do_not():
    random = np.random.default_rng(0)
    codes, effects = random.integers(0, 2000, 10000), random.normal(size=2000)
    table = pd.DataFrame({"shop": codes, "x": random.normal(size=10000)})
    noise = random.normal(size=10000)
    model = AutoKNNRegressor(categorical=["shop"]).fit(
        table[:8000], (effects[codes] + noise / 2)[:8000]
    )
    assert distance(model.predict(table[8000:]), effects[codes[8000:]]) < 0.4
    model.fit(table[:8000], noise[:8000])
    assert model.score(table[:8000], noise[:8000]) < 0.02


def test_hundreds_of_columns_and_a_hundred_classes_are_learned():
    random = np.random.default_rng(0)
    X = random.normal(size=(500, 300))
    assert (
        AutoKNNRegressor()
        .fit(X[:400], X[:400, 7] - X[:400, 200])
        .score(X[400:], X[400:, 7] - X[400:, 200])
        > 0.9
    )
    y = np.arange(1500) % 100
    X = 5 * random.normal(size=(100, 6))[y] + random.normal(size=(1500, 6))
    assert AutoKNNClassifier().fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) > 0.93


@pytest.mark.parametrize(("size", "widens"), [(0.3, True), (3.0, False)])
def test_a_long_list_of_neighbours_is_kept_for_a_faint_signal(size, widens):
    random = np.random.default_rng(0)
    X = random.uniform(-1, 1, (15_000, 2))
    y = size * (X[:, 0] * X[:, 1] + X[:, 0]) + random.normal(size=len(X))
    assert (AutoKNNRegressor(summary="mean").fit(X, y).n_neighbors_ > 128) == widens
