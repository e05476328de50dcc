"""Exposure, offsets, credibility, caps and the scores of a price."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import mean_gamma_deviance, mean_poisson_deviance, mean_tweedie_deviance

from nearwise import InputError, KNNClassifier, KNNRegressor, Notice
from nearwise.evaluate import metrics as ranking

POLICIES = pl.DataFrame({"age": [1.0, 2, 3, 50], "years": [0.1, 0.9, 1.0, 2.0]})
CLAIMS = [1, 0, 1, 0]
NEW = pl.DataFrame({"age": [2.0, 2.0], "years": [1.0, 0.5]})


def portfolio(rows=3000, seed=0):
    random = np.random.default_rng(seed)
    risk, years = random.uniform(0, 1, rows), random.uniform(0.05, 1, rows)
    rate = np.exp(2 * risk - 1)
    X = pl.DataFrame({"risk": risk, "years": years, "zone": random.choice(["n", "s"], rows)})
    return X, random.poisson(rate * years).astype(float), rate


def test_a_rate_is_total_claims_over_total_exposure_and_exposure_is_no_predictor():
    model = KNNRegressor(3, exposure="years", credibility=0)
    assert_allclose(model.fit(POLICIES, CLAIMS).predict(NEW), [2 / 2, 0.5])
    assert_allclose(model.fit(POLICIES, CLAIMS, [3, 1, 1, 1]).predict(NEW)[0], 4 / 2.2)


def test_credibility_shrinks_toward_the_portfolio():
    model = KNNRegressor(3, exposure="years", credibility=6).fit(POLICIES, CLAIMS)
    trust = 2 / (2 + 6)  # two years, where the average row has one
    assert_allclose(model.predict(NEW)[0], trust * 1 + (1 - trust) * 2 / 4)


def test_no_rate_is_zero_by_default():
    X, claims, _ = portfolio()
    assert KNNRegressor(1, exposure="years").fit(X, claims).predict(X).min() > 0


def test_an_offset_is_adjusted_by_actual_over_expected():
    model = KNNRegressor(3, offset="years", credibility=0).fit(POLICIES, [2, 0, 1, 0])
    assert_allclose(model.predict(NEW), [1.5, 0.75])


@pytest.mark.notices("offset")
def test_an_offset_beside_an_exposure_may_be_an_amount_or_a_rate():
    X, claims, rate = portfolio()
    model = KNNRegressor(20, exposure="years", offset="old")
    amounts, rates = X.with_columns(old=rate * X["years"].to_numpy()), X.with_columns(old=rate)
    expected = model.fit(amounts, claims).predict(amounts)
    assert expected.sum() == pytest.approx(claims.sum(), rel=0.03)
    with pytest.warns(Notice, match="behaves as a rate"):
        assert_allclose(model.fit(rates, claims).predict(rates), expected)


def test_a_cap_spreads_the_excess_and_keeps_the_total():
    X, losses = [[0], [1], [2], [3]], [10, 20, 30, 1000]
    predicted = KNNRegressor(1, cap=40).fit(X, losses).predict(X)
    assert_allclose(predicted, np.array([10, 20, 30, 40]) * 1060 / 100)


@pytest.mark.parametrize(
    ("years", "settings", "message"),
    [
        ([0, 1, 1, 1], {}, "row 0: 'years' is 0, but 'y' is 1"),
        ([1, 1, -1, 1], {}, "row 2: 'years' holds -1"),
        ([1, None, 1, 1], {}, "row 1: 'years' is missing"),
        ([1, 1, 1, 1], {"cap": 0.5}, "below every loss"),
        ([1, 1, 1, 1], {"loss": "gamma"}, "row 1: 'y' holds 0"),
    ],
)
def test_impossible_pricing_input_is_refused(years, settings, message):
    with pytest.raises(InputError, match=message):
        KNNRegressor(exposure="years", **settings).fit(
            POLICIES.with_columns(years=pl.Series(years)), CLAIMS
        )


@pytest.mark.notices("rows_left_out")
def test_a_policy_with_no_exposure_and_no_claim_is_absent_and_costs_nothing():
    X = POLICIES.with_columns(years=pl.Series([1.0, 0, 1, 1]))
    assert KNNRegressor(exposure="years").fit(X, CLAIMS).predict(X)[1] == 0


def test_deviances_and_gini_equal_their_definitions():
    X, claims, _ = portfolio(400)
    losses, risk = claims + 0.5, X.select("risk")
    model = KNNRegressor(20).fit(risk[:200], losses[:200])
    actual, expected = losses[200:], model.predict(risk[200:])
    scores = model.evaluate(risk[200:], actual)
    assert scores["poisson_deviance"] == pytest.approx(mean_poisson_deviance(actual, expected))
    assert scores["gamma_deviance"] == pytest.approx(mean_gamma_deviance(actual, expected))
    assert scores["tweedie_deviance"] == pytest.approx(
        mean_tweedie_deviance(actual, expected, power=1.5)
    )
    concordance = np.sign(np.subtract.outer(expected.round(9), expected.round(9))).mean(axis=1)
    assert scores["gini"] == pytest.approx(concordance @ actual / actual.sum())
    assert scores["actual_over_expected"] == pytest.approx(actual.sum() / expected.sum())


def test_tables_split_the_totals_by_rate_by_column_and_against_another_model():
    X, claims, rate = portfolio()
    model = KNNRegressor(100, exposure="years", features=["risk"]).fit(X[:2000], claims[:2000])
    new, actual = X[2000:], claims[2000:]
    expected, truth = model.predict(new), (rate * X["years"].to_numpy())[2000:]
    lift = model.actual_over_expected(new, actual)
    assert_allclose(lift["exposure"], new["years"].sum() / 10, rtol=0.15)
    assert (lift["expected"] / lift["exposure"]).is_sorted()
    zones, north = (
        model.actual_over_expected(new, actual, by="zone"),
        (new["zone"] == "n").to_numpy(),
    )
    assert zones["segment"].to_list() == ["n", "s"]
    assert zones["actual_over_expected"][0] == pytest.approx(
        actual[north].sum() / expected[north].sum()
    )
    scores, double_lift = model.compare(truth, new, actual)
    assert scores["poisson_deviance"] == pytest.approx(mean_poisson_deviance(actual, truth))
    assert (double_lift["expected"] / double_lift["current"]).is_sorted()
    assert_allclose(
        double_lift.select("actual", "current").sum().row(0), [actual.sum(), truth.sum()]
    )


def test_a_ranking_built_in_batches_stays_small_and_keeps_its_area(monkeypatch):
    monkeypatch.setattr(ranking, "MAX_LEVELS", 256)
    scores = np.random.default_rng(0).uniform(size=20_000)
    batched = ranking.Ranking()
    for part in np.split(scores, 40):
        batched.add(part, np.ones(len(part)), part)
    assert len(batched.scores) <= 256
    assert ranking.area_under(*batched.from_the_top()) == pytest.approx(2 / 3, abs=0.005)


@pytest.mark.notices("other_units")
def test_ordered_classes_are_predicted_by_their_median_and_scored_in_steps():
    X, grades = [[1], [2], [3], [4], [5]], ["fail", "fail", "retest", "pass", "pass"]
    assert KNNClassifier(5).fit(X, grades).predict([[0]]) == "fail"
    model = KNNClassifier(5, order=["fail", "retest", "pass"]).fit(X, grades)
    assert model.predict([[0]]) == "retest"
    assert model.evaluate([[0], [0]], ["pass", "retest"])["mean_steps"] == 0.5


@pytest.mark.notices("offset")
def test_a_rate_offset_is_recognised_however_few_the_claims():
    X = pl.DataFrame({"age": np.arange(100.0), "years": [1.0] * 90 + [0.5] * 10, "old": 0.05})
    model = KNNRegressor(30, exposure="years", offset="old").fit(X, np.arange(100) % 50 == 0)
    predicted = model.predict(X[[0, 0, 0]].with_columns(years=pl.Series([1.0, 0.1, 0])))
    assert_allclose(predicted / predicted[0], [1, 0.1, 0])


def test_the_whole_table_bears_one_groups_excess():
    X = pl.DataFrame({"x": np.arange(40.0), "line": ["a", "b"] * 20})
    predicted = KNNRegressor(1, cap=10, by="line").fit(X, [4010] + [10] * 39).predict(X)
    assert_allclose(predicted, 110)


def test_new_claims_with_no_exposure_and_robust_rates_are_refused():
    model = KNNRegressor(3, exposure="years").fit(POLICIES, CLAIMS)
    with pytest.raises(InputError, match="row 1: 'years' is 0"):
        model.evaluate(NEW.with_columns(years=pl.Series([1.0, 0])), [0, 5])
    with pytest.raises(InputError, match="would understate"):
        model.set_params(loss="absolute").fit(POLICIES, CLAIMS)


def test_a_band_of_few_rows_has_no_standard_error():
    random = np.random.default_rng(0)
    table = pl.DataFrame({"x": random.normal(size=60), "kind": ["few"] * 2 + ["many"] * 58})
    model = KNNRegressor(5).fit(table, random.exponential(size=60))
    errors = model.actual_over_expected(by="kind")["standard_error"].to_numpy()
    assert np.isnan(errors).tolist() == [True, False]


def test_huge_amounts_are_scored_without_overflow():
    x = np.arange(60.0)
    with np.errstate(over="raise"):
        plain, huge = (KNNRegressor(2).fit(x[:, None], x * unit).evaluate() for unit in (1, 1e90))
    assert_allclose([huge["r2"], huge["gini"]], [plain["r2"], plain["gini"]])


@pytest.mark.notices("outliers")
def test_the_audit_of_rates_suggests_a_cap_and_no_robust_loss():
    random = np.random.default_rng(0)
    table = pl.DataFrame({"x": random.normal(size=300), "years": random.uniform(0.5, 1, 300)})
    costs = np.append(1e6, random.uniform(90, 110, 299))
    advice = str(KNNRegressor(5, exposure="years").fit(table, costs).audit())
    assert "use cap" in advice and "absolute" not in advice


@pytest.mark.parametrize(
    ("power", "kind"), [(1, "current"), (0, "beats_current"), (None, "ties_current")]
)
def test_the_verdict_on_the_current_model_rests_on_the_paired_deviances(power, kind):
    X, claims, rate = portfolio(6000)
    X, is_test = X.with_columns(claims=claims), np.arange(6000) >= 500
    marks = np.where(is_test, "test", "training")
    model = KNNRegressor(40, exposure="years", loss="poisson", validation=marks).fit(X, "claims")
    ours, years, actual = model.predict(X), X["years"].to_numpy(), claims[is_test]
    theirs = ours * 1.0001 if power is None else (rate / rate.mean()) ** power * rate.mean() * years
    result = model._model.describe(theirs)
    gaps = 2 * (actual * np.log(ours / theirs)[is_test] + (theirs - ours)[is_test])
    assert result["current"]["excess_loss"] == pytest.approx(gaps.mean())
    assert result["current"]["excess_loss_se"] == pytest.approx(gaps.std() / np.sqrt(len(gaps)))
    assert [each["kind"] for each in result["remarks"] if "current" in each["kind"]] == [kind]


def test_a_table_that_lacks_a_column_is_told_what_suits_its_role():
    policies = POLICIES.with_columns(power=pl.col("age") ** 2)
    model = KNNRegressor(3, offset="years", credibility=0).fit(policies, CLAIMS)
    with pytest.raises(InputError, match=r"the offset 'years'.*Add the predictions of the model"):
        model.predict(policies.drop("years"))
    with pytest.raises(InputError, match=r"or fit again with exclude=\['power'\]"):
        model.predict(NEW)


def test_an_offset_is_explained_as_actual_over_expected_and_not_as_a_rate():
    model = KNNRegressor(3, offset="years", credibility=6).fit(POLICIES, [2, 0, 1, 0])
    why = model.explain(NEW[:1])
    assert "Their actual over expected is 1.5" in str(why)
    assert {"expected", "ratio"} <= set(why.neighbor_grid(0).header)
