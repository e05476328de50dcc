"""Weights, groups, splits and classes, however they are passed and combined."""

import warnings

import joblib
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GroupKFold, KFold
from sklearn.preprocessing import OneHotEncoder

from nearwise import AutoKNNRegressor, InputError, KNNClassifier, KNNRegressor, Notice
from nearwise.data.roles import looks_like_codes
from nearwise.data.table import Column, Field

random = np.random.default_rng(0)
X = pd.DataFrame(random.normal(size=(200, 2)), columns=["a", "b"])
Y = X.a.to_numpy() + random.normal(size=200)
GRADES = np.array(["fail", "retest", "pass"])[np.digitize(Y, [-0.7, 0.7])]


def test_a_column_passed_as_weights_is_no_predictor_and_weights_new_rows_too():
    table = X.assign(w=np.arange(200) % 7 + 1.0)
    model = KNNRegressor(5).fit(table[:150], Y[:150], table.w[:150])
    plain = KNNRegressor(5).fit(X[:150], Y[:150], table.w[:150])
    assert model.evaluate(table[150:], Y[150:]) == plain.evaluate(X[150:], Y[150:], table.w[150:])


@pytest.mark.notices("copies")
@pytest.mark.parametrize("copies", ["auto", "exclude"])
def test_copies_in_different_groups_do_not_vouch_for_each_other(copies):
    model = KNNRegressor(copies=copies).fit(
        pd.concat([X, X]), np.tile(Y, 2), groups=np.arange(400) // 2
    )
    assert model.evaluate()["rase"] > 0.9


@pytest.mark.notices("copies")
@pytest.mark.parametrize("groups", [np.arange(400) // 200, np.arange(400) % 7])
def test_copies_that_link_all_groups_still_do_not_vouch_for_each_other(groups):
    with pytest.warns(Notice, match="400 rows have copies in other groups"):
        model = KNNRegressor(1).fit(pd.concat([X, X]), np.tile(Y, 2), groups=groups)
    assert_allclose(model.evaluate()["rase"], KNNRegressor(1).fit(X, Y).evaluate()["rase"])


def test_a_model_in_time_order_gains_no_groups_from_joblib(tmp_path):
    model = KNNRegressor(time=np.arange(200) // 20).fit(X, Y)
    joblib.dump(model, tmp_path / "model")  # which does not keep two arrays as one
    assert not joblib.load(tmp_path / "model")._model._fits.fits[0].data.has_groups_in_time


@pytest.mark.parametrize("validation", ["loo", 4, 0.25])
def test_a_learned_model_takes_no_skill_from_groups_that_recur_in_time(validation):
    draw, groups = np.random.default_rng(2), np.arange(1500) % 30
    traits = draw.normal(size=(30, 6))[groups] + draw.normal(0, 0.01, (1500, 6))
    by_group = draw.normal(size=30)[groups] + draw.normal(0, 0.1, 1500)
    model = AutoKNNRegressor(time="row", validation=validation).fit(traits, by_group, groups=groups)
    assert model.evaluate()["r2"] < 0.1


@pytest.mark.parametrize("estimator", [KNNRegressor, AutoKNNRegressor])
def test_groups_that_recur_in_time_cost_no_real_skill(estimator):
    places, groups = np.random.default_rng(2).normal(size=(1500, 2)), np.arange(1500) % 30
    scores = estimator(time="row").fit(places, places.sum(axis=1), groups=groups).evaluate()
    assert scores["r2"] > 0.95
    assert scores["count"] == 750  # the later half, whatever the group


@pytest.mark.parametrize("distinct", [2, 3000, 10**9])
def test_earlier_rows_of_other_groups_are_found_when_one_group_holds_half_the_table(distinct):
    draw = np.random.default_rng(3)
    groups, times = draw.integers(-500, 500, 30_000).clip(0), draw.integers(0, 2000, 30_000)
    x, y = draw.integers(0, distinct, 30_000) + (groups > 0) * (distinct // 2), draw.random(30_000)
    model = KNNRegressor(4, ties="all", scale="none", time=times).fit(x[:, None], y, groups=groups)
    predictions = model.training_predictions_
    for row in np.flatnonzero(times > 1)[:200]:
        allowed = (times < times[row]) & (groups != groups[row])
        distances = np.abs(x[allowed] - x[row])
        expected = y[allowed][distances <= np.sort(distances)[:4][-1]].mean()
        assert predictions[row] == pytest.approx(expected)


def test_the_automatic_model_learns_with_a_splitters_folds_apart():
    groups = np.arange(400) // 10
    draw = np.random.default_rng(1)
    places = draw.normal(size=(40, 2))[groups] + draw.normal(0, 0.01, (400, 2))
    y = draw.normal(size=40)[groups] + draw.normal(0, 0.1, 400)
    model = AutoKNNRegressor(validation=list(GroupKFold(5).split(places, y, groups)))
    assert model.fit(places, y).evaluate()["r2"] > -0.35


@pytest.mark.notices("rows_left_out")
def test_a_class_seen_only_in_test_rows_changes_nothing():
    labels = np.where(Y > 0, "high", "low")
    model = KNNClassifier(validation=["train"] * 150 + ["test"] * 50, threshold=0.3)
    with pytest.warns(Notice, match="class of 1 test row"):
        assert model.fit(X, [*labels[:-1], "typo"]).classes_.tolist() == ["high", "low"]


def test_costs_are_read_by_label_and_keep_the_steps_of_ordered_classes():
    order = ["fail", "retest", "pass"]
    matrix = pd.DataFrame([[0, 1, 20], [1, 0, 1], [2, 1, 0]], order, order)
    labelled = KNNClassifier(15, costs=matrix).fit(X, GRADES)
    listed = KNNClassifier(15, order=order, costs={("fail", "pass"): 20}).fit(X, GRADES)
    assert labelled.evaluate()["loss"] == listed.evaluate()["loss"]


@pytest.mark.notices("column_left_out")
def test_arrow_keeps_what_pandas_knows_of_categories_and_its_index_stays_out():
    order = ["fail", "retest", "pass"]
    table = X.assign(
        size=pd.Categorical(random.choice(order, 200), order, ordered=True),
        zone=pd.Categorical(random.choice([1, 2, 30], 200)),
        grade=pd.Categorical(GRADES, order, ordered=True),
    ).sample(frac=1, random_state=0)
    expected = KNNClassifier(5).fit(table, "grade").evaluate()
    assert "mean_steps" in expected
    arrow = pa.Table.from_pandas(table)
    assert KNNClassifier(5).fit(arrow, "grade").evaluate() == pytest.approx(expected)
    for y in (table.grade.array, arrow["grade"]):
        assert KNNClassifier(5).fit(table.drop(columns="grade"), y).evaluate() == expected


def test_one_column_may_split_the_model_and_order_the_rows():
    table = X.assign(t=np.arange(200) // 50)
    assert len(KNNRegressor(5, id="t", time="t").fit(table, Y).predict(table)) == 200
    with pytest.raises(InputError, match="cannot both"):
        KNNRegressor(5, by="t", exposure="t").fit(table.assign(t=table.t + 1), np.abs(Y))


def test_time_may_be_periods_or_iso_text():
    months = pd.period_range("2001-01", periods=200, freq="M").to_series()
    expected = KNNRegressor(time="row").fit(X, Y).evaluate()
    for time in (months, months.dt.strftime("%Y-%m-01")):
        assert KNNRegressor(time=time).fit(X, Y).evaluate() == expected


def test_splits_may_be_a_generator_and_p_alone_sets_the_distance():
    first, second = (KNNRegressor(validation=v).fit(X, Y) for v in (KFold().split(X), KFold()))
    assert first.scores_.equals(second.scores_)
    manhattan = KNNRegressor(3, metric="manhattan").fit(X, Y)
    assert_allclose(KNNRegressor(3, p=1).fit(X, Y).predict(X + 0.1), manhattan.predict(X + 0.1))


@pytest.mark.parametrize("scale", ["standard", "robust", "rank"])
def test_a_sparse_encoding_predicts_as_the_categories_that_it_came_from(scale):
    table = X.assign(kind=np.minimum(np.random.default_rng(4).geometric(0.15, 200), 20))
    encoder = make_column_transformer(
        (OneHotEncoder(), ["kind"]), remainder="passthrough", sparse_threshold=1
    )
    encoded = encoder.fit_transform(table)
    direct = KNNRegressor(scale=scale, categorical=["kind"]).fit(table, Y)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*indicators")
        model = KNNRegressor(direct.n_neighbors_, scale=scale).fit(encoded, Y)
    assert_allclose(model.predict(encoded), direct.predict(table))


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_a_dense_encoding_gets_a_notice_against_scaling_it(output):
    encoder = OneHotEncoder(sparse_output=False).set_output(transform=output)
    with pytest.warns(Notice, match="scale='none'"):
        KNNRegressor(1).fit(encoder.fit_transform(np.arange(200)[:, None] % 20), Y)


def test_a_number_named_as_a_count_is_not_suspected_of_holding_codes():
    counts = ["Bedrooms", "NumFullBath", "n_child", "claim count"]
    others = ["line", "status", "process", "diagnosis", "rooms type"]
    values = np.arange(100.0) % 5
    found = [n for n in counts + others if looks_like_codes(Column(Field(n, "number"), values))]
    assert found == others
