import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import nearwise as nw
from nearwise.data.schema import Queries
from nearwise.errors import InputError
from nearwise.evaluate.uncertainty import calibrate, held_out_coverage
from nearwise.knn.rule import weighting_for
from nearwise.learn.calibration import FEATURES, NEAR_SPREAD, SKEW, SPREAD, Widths
from nearwise.learn.conformal.calibrator import Calibrator
from nearwise.learn.conformal.features import AMOUNT_DETAIL, amount_features
from nearwise.learn.conformal.scores import BEYOND, bound_below, distribution, quantile
from nearwise.learn.conformal.widths import widths_at
from nearwise.learn.fitset import BatchOutput, model_outputs


@given(st.integers(1, 300), st.integers(1, 99), st.sampled_from([1, 0.1, 1e9]))
def test_equal_weights_give_the_split_conformal_rank(count, percent, unit):
    scores = distribution(np.arange(1.0, count + 1)[::-1], np.full(count, unit))
    rank = -(-percent * (count + 1) // 100)
    place = percent * (count + 1) / 100
    expected = place if 1 <= place <= count else math.inf if percent >= 50 else -math.inf
    assert quantile(scores, percent / 100) == pytest.approx(expected)
    assert bound_below(scores, percent / 100) == (count + 1 - rank if rank <= count else -math.inf)


def test_a_censored_score_hands_its_weight_to_those_beyond_it():
    censored = np.array([0, -1, 0, 0, 1])
    scores = distribution(np.array([-3.0, -2, -1, 1, 2]), np.ones(5), censored)
    assert scores.scores.tolist() == [-3, -1, 1, BEYOND]
    np.testing.assert_allclose(np.diff(scores.shares), [0.4, 0.2, 0.2, 0.2])


def test_features_equal_numpy(fan, random):
    (X, y), weights, queries = fan(300), random.uniform(1, 3, 300), fan(20)[0]
    estimator = nw.KNNRegressor(7, weights="distance").fit(X, y, weights)
    model = estimator._model._fits.fits[0].knn

    def read(batch, estimates, _):
        weighting = weighting_for(model.learned.rule, batch.voters, model.training)
        return {"features": amount_features(model, batch, weighting, estimates, None)}

    readout = BatchOutput(read, detail=AMOUNT_DETAIL)
    features = model_outputs(model, Queries(queries, None, None), [readout])["features"]
    distances, rows = estimator.kneighbors(queries)
    deviations, masses = y[rows] - estimator.predict(queries)[:, None], weights[rows]
    expected = [
        np.average(np.abs(deviations), 1, masses),
        np.average(np.abs(deviations), 1, masses / distances),
        np.average(np.sign(deviations), 1, masses * deviations**2),
    ]
    np.testing.assert_allclose(features[:, [SPREAD, NEAR_SPREAD, SKEW]].T, expected, atol=1e-12)


@pytest.mark.parametrize("k", [1, 3])
def test_intervals_on_a_grid_do_not_follow_the_rounding_of_the_weights(random, k):
    X = random.normal(size=(1200, 2)).round(1)
    y, weights = (X.prod(axis=1) + random.normal(size=1200) / 4).round() / 10, 1 + X[:, 0] ** 2
    first, second = (
        nw.KNNRegressor(k, weights="distance", scale="none")
        .fit(X[:900], y[:900], weights[:900] * unit)
        .predict_interval(X[900:].clip(-2, 2))
        for unit in (1, 1 + 1e-15)
    )
    np.testing.assert_allclose(first, second, rtol=1e-7, atol=1e-9)


def test_widths_equal_numpy(random):
    knots, effects = np.sort(random.normal(size=6)), random.normal(size=(6, 2))
    widths = Widths(2.0, np.array([len(FEATURES)]), np.array([0, 6]), knots, effects)
    column = np.r_[random.normal(scale=2, size=50), np.nan]
    curves = np.nan_to_num([np.interp(column, knots, side) for side in effects.T])
    found = widths_at(widths, np.ones((51, len(FEATURES))), column[:, None])
    np.testing.assert_allclose(found, 3 * np.exp(curves))


def test_fitting_and_predicting_do_not_calibrate(fan):
    X, y = fan(100)
    model = nw.KNNRegressor().fit(X, y)
    model.predict(X)
    assert model._model._fits.fits[0].calibration is None


@pytest.mark.notices("k_at_limit")
@pytest.mark.parametrize("of_classes", [False, True])
@pytest.mark.parametrize("calibrated", [False, True])
def test_a_saved_model_gives_the_same_ranges(of_classes, calibrated, fan, tmp_path, monkeypatch):
    X, y = fan(1300)
    table = pd.DataFrame(X, columns=["a", "b"]).assign(line=np.arange(1300) // 1250)
    model = (nw.KNNClassifier if of_classes else nw.KNNRegressor)(by="line")
    model.fit(table, y > 1 if of_classes else y)
    if calibrated:
        calibrate(model._model._fits)
        monkeypatch.delattr(Calibrator, "_learn")  # so that calibrating again would fail
    model.save(tmp_path / "model.nearwise")
    method = "predict_set" if of_classes else "predict_interval"
    first, second = (
        getattr(m, method)(table) for m in (model, nw.load(tmp_path / "model.nearwise"))
    )
    np.testing.assert_allclose(first, second)


def test_a_calibration_on_counts_can_be_saved(random, tmp_path):
    X = random.uniform(size=(300, 1))
    model = nw.KNNRegressor().fit(X, random.poisson(X[:, 0]))
    bounds = model.predict_interval(X)
    model.save(tmp_path / "model.nearwise")
    np.testing.assert_array_equal(nw.load(tmp_path / "model.nearwise").predict_interval(X), bounds)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda c: replace(c, widths=replace(c.widths, sources=c.widths.sources + 99)),
        lambda c: replace(c, widths=replace(c.widths, starts=c.widths.starts + 1)),
        lambda c: replace(c, edges=np.zeros(3)),
        lambda c: replace(c, overall=replace(c.overall, shares=c.overall.shares[1:])),
    ],
)
def test_a_damaged_calibration_is_refused(spoil, fan, tmp_path):
    model = nw.KNNRegressor().fit(*fan(100))
    calibrate(model._model._fits)
    fit = model._model._fits.fits[0]
    fit.calibration = spoil(fit.calibration)
    model.save(tmp_path / "model.nearwise")
    with pytest.raises(InputError, match="damaged"):
        nw.load(tmp_path / "model.nearwise")


def coverage_of(model):
    return held_out_coverage(model._model._fits, model._model._fits.responses[0])


@pytest.mark.notices("k_at_limit")
def test_held_out_coverage_is_near_the_level_or_absent(fan):
    X, y = fan(1500)
    for model, target in ((nw.KNNRegressor(), y), (nw.KNNClassifier(), y > 1)):
        coverage = coverage_of(model.fit(X, target))
        assert coverage.rows == 1500 and 0.88 < coverage.covered < 0.92
        assert coverage_of(model.fit(X[:8], target[:8])) is None


def test_held_out_coverage_shows_when_the_intervals_fail(fan, random):
    X, y = fan(1500)
    marks = np.repeat(["train", "test"], [1000, 500])
    shifted = coverage_of(nw.KNNRegressor(validation=marks).fit(X, y + 4 * (marks == "test")))
    assert shifted.rows == 500 and shifted.covered < 0.4
    ever_wilder = random.normal(scale=np.geomspace(1, 1000, 1500))
    assert coverage_of(nw.KNNRegressor(time="row").fit(X, ever_wilder)).covered < 0.8
