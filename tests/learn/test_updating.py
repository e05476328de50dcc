"""Adding rows to a fitted model."""

import copy
import pickle
import warnings

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import KFold

import nearwise as nw
from nearwise.data.table import UNSEEN
from nearwise.errors import InputError

pytestmark = pytest.mark.brief_learning
OLD, NEW, ASKED = slice(200), slice(200, 230), slice(230, None)


def lots(rows=260, seed=0):
    random = np.random.default_rng(seed)
    heat, supplier = random.normal(size=rows), random.choice(["B", "C", "D"], rows)
    return pl.DataFrame(
        {
            "lot": [f"L{seed}-{number}" for number in random.permutation(rows)],
            "heat": heat,
            "speed": pl.Series(random.normal(size=rows)).scatter(range(5, rows, 12), None),
            "supplier": supplier,
            "years": random.uniform(0.5, 1, rows),
            "site": random.choice([f"S{number}" for number in range(30)], rows),
            "day": np.datetime64("2024-01-01") + np.sort(random.integers(0, 300, rows)),
            "y": 20 + 3 * heat + 4 * (supplier == "D") + random.normal(size=rows),
        }
    ).with_columns(grade=pl.when(pl.col("y") > 21).then(pl.lit("pass")).otherwise(pl.lit("fail")))


LOTS = lots()
# Supplier A, which sorts first, comes only with the new rows.
WITH_A = LOTS.with_columns(LOTS["supplier"].clone().scatter([*range(200, 260, 2)], "A"))
FEATURES = ["heat", "speed", "supplier"]


def heard(call, *arguments, **options):
    """The notices that a call gives, by kind."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call(*arguments, **options)
    return {each.message.kind: each.message for each in caught}


def textbook(**settings):
    return nw.KNNRegressor(**{"n_neighbors": 5, "features": FEATURES} | settings)


@pytest.fixture(scope="module")
def fitted():
    """Pickles of an automatic regressor and classifier, whose intervals are not calibrated yet."""
    kinds = {"y": nw.AutoKNNRegressor, "grade": nw.AutoKNNClassifier}
    models = {y: kind(features=FEATURES, id="lot").fit(LOTS[OLD], y) for y, kind in kinds.items()}
    return {target: pickle.dumps(model) for target, model in models.items()}


@pytest.fixture
def automatic(fitted):
    return pickle.loads(fitted["y"])


@pytest.mark.notices("gaps", "small_groups")
@pytest.mark.parametrize(
    ("settings", "passed"),
    [
        ({"scale": "none"}, {}),
        ({"scale": "robust", "weights": "distance"}, {"sample_weight": "years"}),
        ({"exposure": "years", "credibility": 2.0, "cap": 22.0, "by": "supplier"}, {}),
        ({"time": "day", "id": "lot"}, {"groups": "site"}),
        ({"time": "row", "validation": 3, "summary": "median"}, {}),
    ],
)
def test_a_textbook_model_with_a_given_k_predicts_as_its_refit(settings, passed, tmp_path):
    updated = textbook(**settings).fit(WITH_A[OLD], "y", **passed)
    updated.add_rows(WITH_A[200:205], "y").add_rows(WITH_A[205:230])
    refitted = textbook(**settings).fit(WITH_A[:230], "y", **passed)
    assert_allclose(updated.predict(WITH_A[ASKED]), refitted.predict(WITH_A[ASKED]))
    assert updated.evaluate()["mae"] == pytest.approx(refitted.evaluate()["mae"])
    updated.save(tmp_path / "model")
    loaded = nw.load(tmp_path / "model")
    assert_array_equal(loaded.predict_interval(WITH_A), updated.predict_interval(WITH_A))


def test_arrays_with_several_targets_and_weights_that_training_lacked(random):
    X, Y, weights = random.normal(size=(90, 3)), random.normal(size=(90, 2)), np.ones(90)
    weights[60:] = random.integers(0, 4, 30)
    updated = nw.KNNRegressor(4, scale="none").fit(X[:60], Y[:60])
    assert updated.add_rows(X[60:], Y[60:], weights[60:]) is updated
    refitted = nw.KNNRegressor(4, scale="none").fit(X, Y, weights)
    assert_allclose(updated.predict(X + 0.1), refitted.predict(X + 0.1))
    with pytest.raises(InputError, match="Pass sample_weight to add_rows"):
        updated.add_rows(X[:3] + 1, Y[:3])


@pytest.mark.notices("gaps")
@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_textbook_classifier_takes_a_new_class(library):
    table = LOTS.with_columns(LOTS["grade"].clone().scatter([203, 210], "check"))
    table = table.to_pandas() if library == "pandas" else table
    updated = nw.KNNClassifier(3, features=FEATURES).fit(table[OLD], "grade")
    updated.predict_set(table[ASKED])
    said = heard(updated.add_rows, table[NEW], table["grade"][NEW])
    assert "row 3: 'grade' holds 'check'" in str(said["new_class"])
    refitted = nw.KNNClassifier(3, features=FEATURES).fit(table[:230], "grade")
    assert updated.classes_.tolist() == ["check", "fail", "pass"]
    assert_allclose(updated.predict_proba(table), refitted.predict_proba(table))


def test_an_automatic_classifier_refuses_a_new_class_and_is_unchanged(fitted):
    model = pickle.loads(fitted["grade"])
    before = pickle.dumps(model)
    wrong = LOTS[NEW].with_columns(LOTS["grade"][NEW].clone().scatter(4, "pas"))
    with pytest.raises(InputError, match=r"row 4: 'grade' holds 'pas'.*Did you mean 'pass'"):
        model.add_rows(wrong)
    assert pickle.dumps(model) == before


@pytest.mark.notices("gaps")
@pytest.mark.parametrize("target", ["y", "grade"])
def test_an_automatic_model_learns_nothing_but_uses_the_new_rows(fitted, target, monkeypatch):
    model, shuffled = pickle.loads(fitted[target]), pickle.loads(fitted[target])
    monkeypatch.delattr("nearwise.learn.automatic.learn_automatic")
    model.add_rows(LOTS[NEW], target)
    shuffled.add_rows(LOTS[NEW].reverse(), target)
    estimate = "predict" if target == "y" else "predict_proba"
    assert_allclose(getattr(model, estimate)(LOTS), getattr(shuffled, estimate)(LOTS))
    assert (model.kneighbors(LOTS[201], 1)[0] == 0).all()
    assert LOTS["lot"][201] in model.explain(LOTS[201]).neighbors["id"]


@pytest.mark.notices("gaps", "refit_due")
def test_a_new_level_keeps_its_name_and_is_not_taken_for_another(automatic, tmp_path):
    before = automatic._model._fits.overall[0].learned
    said = heard(automatic.add_rows, WITH_A[NEW])
    assert "has not learned the effect of 'A' in 'supplier'" in str(said["refit_due"])
    automatic.add_rows(WITH_A[230:232].with_columns(supplier=pl.lit("E"))).save(tmp_path / "model")
    fit = nw.load(tmp_path / "model")._model._fits.overall[0]
    assert fit.data.table.fields[2].levels == ("B", "C", "D", "A", "E")
    values = fit.data.table.values
    unseen = np.where([False, False, True] & (values > 2), UNSEEN, values)
    assert_array_equal(fit.learned.encoder.encode(values), before.encoder.encode(unseen))
    assert_array_equal(fit.learned.correction.trend(values), before.correction.trend(unseen))


@pytest.mark.notices("gaps")
def test_a_new_level_does_not_get_the_interval_of_the_last_one(random):
    line = random.choice(["calm", "wild"], 1000)
    table = pl.DataFrame({"x": random.normal(size=1000), "line": line})
    y = random.normal(size=1000) * np.where(line == "wild", 9, 1)
    model = nw.KNNRegressor(2, feature_weights={"line": 1e-6}).fit(table, y)
    model.add_rows({"x": [0.0], "line": ["new"]}, [0.0])
    calm, new, wild = (
        np.diff(model.predict_interval(table.with_columns(line=pl.lit(each)))).mean()
        for each in ("calm", "new", "wild")
    )
    assert calm < new < 0.7 * wild


@pytest.mark.notices("gaps")
def test_intervals_do_not_depend_on_earlier_calls_or_on_pickling():
    asked, unasked = (textbook(by="supplier").fit(LOTS[OLD], "y") for _ in range(2))
    asked.predict_interval(LOTS[ASKED])
    for model in (asked, unasked):
        model.add_rows(LOTS[200:215]).add_rows(LOTS[215:230])
    expected = asked.predict_interval(LOTS[ASKED])
    assert_array_equal(copy.deepcopy(unasked).predict_interval(LOTS[ASKED]), expected)
    assert_array_equal(unasked.predict_interval(LOTS[ASKED]), expected)


@pytest.mark.notices("gaps", "training_rows")
def test_scores_and_the_audit_cover_the_added_rows(automatic, tmp_path):
    spoiled = LOTS[NEW].with_columns(LOTS["y"][NEW].clone().scatter(3, 45.0))
    summary = automatic.add_rows(spoiled).describe()
    assert (summary["scores"]["count"], summary["method"]["added_rows"]) == (230, 30)
    assert LOTS["lot"][203] in automatic.audit().review["id"]
    assert automatic.evaluate(pl.concat([spoiled, LOTS[OLD]])) == pytest.approx(
        automatic.evaluate()
    )


def test_a_wild_new_outcome_is_named_and_harms_no_total(automatic):
    complete = LOTS[ASKED].drop_nulls()
    before = automatic.predict(complete)
    spoiled = LOTS[NEW].with_columns(LOTS["y"][NEW].clone().scatter(3, 2e7))
    assert "20,000,000 (row 3)" in str(heard(automatic.add_rows, spoiled)["outliers"])
    assert_allclose(automatic.predict(complete), before, atol=2)
    assert not heard(automatic.add_rows, LOTS[230:235])


def test_rows_with_a_known_id_are_added_once(automatic):
    automatic.add_rows(LOTS[200:210])
    assert len(heard(automatic.add_rows, LOTS[:220])["already_added"].rows) == 210
    assert automatic._model.n_rows == 220
    assert not heard(automatic.add_rows, LOTS[:2], repeats=True)
    assert automatic._model.n_rows == 222


def test_an_id_with_other_values_is_pointed_out(automatic):
    notice = heard(automatic.add_rows, LOTS[7].with_columns(y=21.0))["reused_ids"]
    assert repr(LOTS["lot"][7]) in str(notice)


def test_without_ids_a_repeated_update_is_passed_over_and_an_overlap_is_pointed_out():
    model = textbook(time="row").fit(LOTS[OLD], "y").add_rows(LOTS[NEW])
    assert set(heard(model.add_rows, LOTS[NEW])) == {"already_added"}
    assert model._model.n_rows == 230
    assert heard(model.add_rows, LOTS[220:240])["repeated_rows"].rows == tuple(range(10))
    assert model._model.n_rows == 250


def test_of_a_table_that_has_grown_only_the_new_rows_are_added():
    model = textbook().fit(LOTS[OLD], "y")
    assert len(heard(model.add_rows, LOTS[[*range(230), 0]].reverse())["already_added"].rows) == 200
    assert model._model.n_rows == 231


@pytest.mark.notices("rows_left_out")
def test_a_case_may_come_again_with_its_outcome():
    unsettled = LOTS[OLD].with_columns(LOTS["y"][OLD].clone().scatter(7, None))
    assert not heard(textbook(id="lot").fit(unsettled, "y").add_rows, LOTS[7])
    both = textbook(id="lot").fit(unsettled, ["y", "years"])  # whose 'years' would count twice
    assert "reused_ids" in heard(both.add_rows, LOTS[7])


def test_rows_that_are_equal_by_coincidence_are_all_added(random):
    X, y = random.integers(0, 3, (600, 2)), random.integers(0, 2, 600)
    model = nw.KNNClassifier(5).fit(X[:300], y[:300]).add_rows(X[300:550], y[300:550])
    assert model.add_rows(X[550:], y[550:])._model.n_rows == 600


def test_a_refit_is_due_once_the_additions_pass_a_quarter(automatic):
    assert not heard(automatic.add_rows, LOTS[NEW])
    model = pickle.loads(pickle.dumps(automatic))
    assert "30% more rows" in str(heard(model.add_rows, LOTS[ASKED])["refit_due"])
    assert not heard(textbook().fit(LOTS[:100], "y").add_rows, LOTS[100:])


def test_a_refit_is_due_for_outcomes_past_the_learned_range(automatic):
    said = heard(automatic.add_rows, LOTS[NEW].with_columns(pl.col("y") + 12))
    assert "the range that the model learned" in str(said["refit_due"])


@pytest.mark.notices("k_at_limit")
def test_a_new_group_is_predicted_from_all_rows_until_a_refit():
    model = nw.KNNRegressor(features=["heat"], by="supplier").fit(WITH_A[OLD], "y")
    assert "enough rows of 'A'" in str(heard(model.add_rows, WITH_A[NEW])["refit_due"])
    assert model.kneighbors(WITH_A[200], 1)[1] == 200
    assert pickle.loads(pickle.dumps(model))._model.refit_reasons() == model._model.refit_reasons()


@pytest.mark.notices("gaps")
@pytest.mark.parametrize("validation", [0.3, KFold(3)])
def test_new_rows_are_neighbours_and_held_out_rows_stay_held_out(validation):
    model = textbook(validation=validation).fit(LOTS[OLD], "y")
    count = model.evaluate()["count"]
    assert model.add_rows(LOTS[NEW]).evaluate()["count"] == count
    assert model.kneighbors(LOTS[NEW], 1)[1].ravel().tolist() == list(range(200, 230))


@pytest.mark.notices("gaps")
def test_new_rows_may_be_marked_as_test_rows():
    table = LOTS.with_columns(part=np.where(np.arange(260) % 5, "train", "test"))
    model = textbook(validation="part").fit(table[OLD], "y").add_rows(table[NEW])
    assert model.add_rows(LOTS[ASKED]).evaluate()["count"] == 46


@pytest.mark.notices("gaps")
def test_text_places_and_vectors_are_read_as_in_training(random, tmp_path):
    words = ["dented door", "cracked glass", "bent wheel", "torn seat"]
    table = pl.DataFrame(
        {
            "lat": random.uniform(50, 51, 60),
            "lon": random.uniform(3, 4, 60),
            "note": [" and ".join(random.choice(words, 2)) for _ in range(60)],
            "vector": random.normal(size=(60, 3)).tolist(),
            "y": random.normal(size=60),
        }
    )
    model = nw.KNNRegressor(1, location=("lat", "lon"), free_text="note").fit(table[:50], "y")
    model.add_rows(table[50:]).save(tmp_path / "model")
    assert_allclose(nw.load(tmp_path / "model").predict(table[50:]), table["y"][50:])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.drop("heat"), "needs 'heat'"),
        (lambda t: t.drop("y"), "no column 'y'"),
        (lambda t: t.drop("site"), "lack 'site', the model's group column"),
        (lambda t: t.with_columns(y=None), "No new row has a usable value"),
        (lambda t: t.with_columns(years=0.0), "row 0: 'years' is 0"),
        (lambda t: t.with_columns(t["day"].clone().scatter(2, None)), "row 2: the time 'day'"),
    ],
)
def test_bad_rows_are_refused_and_change_nothing(change, message):
    model = textbook(exposure="years", time="day", credibility=1.0)
    before = pickle.dumps(model.fit(LOTS[OLD], "y", groups="site"))
    with pytest.raises(InputError, match=message):
        model.add_rows(change(LOTS[NEW]))
    assert pickle.dumps(model.add_rows(LOTS[:0])) == before


def test_other_units_and_blank_outcomes_are_pointed_out():
    new = LOTS[NEW].with_columns(LOTS["y"][NEW].clone().scatter(1, None), pl.col("heat") * 1000)
    said = heard(textbook().fit(LOTS[OLD], "y").add_rows, new)
    assert said["other_units"].columns == ("heat",) and said["rows_left_out"].rows == (1,)


def test_a_level_that_only_added_rows_have_is_unseen_until_a_refit(automatic):
    heard(automatic.add_rows, WITH_A[NEW], "y")
    case = WITH_A[230]
    assert "Only a refit learns the levels of 'supplier'" in str(
        heard(automatic.predict, case)["gaps"]
    )
    assert automatic.explain(case).checks["outside"][0] == "supplier"
    with warnings.catch_warnings(action="ignore"):
        unknown = case.with_columns(supplier=pl.lit("Z"))
        assert_allclose(automatic.predict_interval(case), automatic.predict_interval(unknown))
    plain = textbook().fit(WITH_A[OLD], "y").add_rows(WITH_A[NEW], "y")
    assert not heard(plain.predict, case) and plain.explain(case).checks["outside"][0] is None


@pytest.mark.parametrize("pickled", [False, True])
def test_the_expected_score_does_not_depend_on_earlier_calls(pickled):
    asked, fresh = (textbook().fit(LOTS[OLD], "y") for _ in range(2))
    expected = asked.evaluate(LOTS[ASKED], "y")["expected_rase"]
    for model in (asked, fresh):
        model.add_rows(LOTS[200:215], "y").add_rows(LOTS[215:230], "y", np.full(15, 2.0))
        model = pickle.loads(pickle.dumps(model)) if pickled else model
        assert model.evaluate(LOTS[ASKED], "y", np.ones(30))["expected_rase"] == expected


def test_a_new_class_gets_a_new_track_record():
    model = nw.KNNClassifier(5, features=FEATURES).fit(LOTS[OLD], "grade")
    before = model.evaluate(LOTS[ASKED], "grade")["expected_misclassification"]
    heard(model.add_rows, LOTS[NEW].with_columns(grade=pl.lit("scrap")), "grade")
    after = model.evaluate(LOTS[ASKED], "grade")["expected_misclassification"]
    assert before < after == model.evaluate()["misclassification"]
