"""`drift`: what it names, what it lets pass, and what it says of outcomes."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import nearwise as nw
from nearwise import plots
from nearwise.knn.model import KNN
from nearwise.learn import nested_cv


def lots(rows, seed, days=(0, 365)):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "heat": random.normal(70, 5, rows),
            "speed": random.lognormal(1, 0.5, rows),
            "noise": random.uniform(size=rows),
            "supplier": random.choice(["A", "B", "C"], rows),
            "made": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(*days, rows), "D"),
        }
    )
    return table.assign(y=3 * table.heat + table.speed + random.normal(size=rows))


OLD, NEW = lots(600, 0), lots(200, 1)
X = NEW.drop(columns="y")


@pytest.fixture(scope="module")
def model():
    return nw.KNNRegressor(8).fit(OLD, "y")


def kinds(report):
    return {each["column"]: each["kind"] for each in report.to_dict()["columns"] if each["shifted"]}


def test_rows_like_the_training_rows_pass(model):
    report = model.drift(NEW)
    assert not report.drifted and not report.columns.shifted.any()
    assert sorted(report.columns.column) == sorted(X.columns)
    assert str(report).startswith("No drift in 200 rows")
    assert model.drift(X).outcomes is None


@pytest.mark.parametrize(
    ("column", "values", "kind", "words"),
    [
        ("heat", X.heat + 2.5, "shifted", "has risen"),
        ("heat", 70 + (X.heat - 70) * 2.5, "shifted", "most of it runs from"),
        ("heat", 71.5, "frozen", "is frozen at 71.5"),
        ("heat", X.heat.where(X.index < 100, 71.5), "frozen", "71.5 in 50% of its values"),
        ("speed", X.speed / 1000, "units", "times smaller"),
        ("speed", X.speed.where(X.index >= 20), "gaps", "blank in 10% of the rows"),
        ("speed", np.nan, "gaps", "blank in 100% of the rows"),
        ("supplier", X.supplier.where(X.index >= 20, "D"), "new_levels", "never saw in 10%"),
        ("supplier", X.supplier.where(X.index >= 100, "B"), "shifted", "is 'B' in"),
        ("supplier", "A", "frozen", "frozen at 'A'"),
        ("made", X.made - pd.Timedelta(days=900), "shifted", "gone back"),
        ("made", X.made + pd.Timedelta(days=36_500), "shifted", "leapt ahead"),
    ],
)
def test_each_kind_of_change_is_named(model, column, values, kind, words):
    report = model.drift(X.assign(**{column: values}))
    assert report.drifted and kinds(report) == {column: kind}
    assert words in str(report)


def test_a_count_that_moves_is_not_called_frozen(random):
    rooms = random.binomial(3, 0.5, (500, 1))
    model = nw.KNNRegressor(5).fit(rooms[:300], random.normal(size=300))
    assert kinds(model.drift(rooms[300:] + 0.5)) == {"x0": "shifted"}


def test_columns_are_ranked_by_what_they_do_to_predictions():
    model = nw.AutoKNNRegressor().fit(OLD, "y")
    found = model.drift(X.assign(heat=X.heat + 2.5, noise=X.noise + 5)).columns
    assert list(found.column[:2]) == ["heat", "noise"]
    assert found.effect[0] == pytest.approx(3 * (X.heat.mean() + 2.5 - OLD.heat.mean()), rel=0.2)
    assert found.effect[1] < 0.5


@pytest.mark.parametrize("estimator", [nw.KNNRegressor, nw.AutoKNNRegressor])
@pytest.mark.parametrize("as_number", [False, True])
def test_a_later_time_is_no_drift_and_flags_no_row(estimator, as_number):
    old, new = OLD[:300], lots(100, 2, days=(1400, 1430))
    if as_number:
        old, new = (t.assign(made=(t.made - OLD.made.min()).dt.days) for t in (old, new))
    model = estimator(time="made" if as_number else None).fit(old, "y")
    assert not kinds(model.drift(new.drop(columns="y")))
    model.predict(new)  # a notice would be an error
    assert model.explain(new).checks.far_from_data.mean() < 0.1
    odd = model.explain(new[:5].assign(heat=200.0)).checks
    assert odd.far_from_data.all() and set(odd.outside) == {"heat"}


def test_a_mistyped_year_is_still_far_from_the_data(model):
    typed = X[:1].assign(made=pd.Timestamp("2204-03-01"))
    assert list(model.explain(typed).checks.outside) == ["made"]
    with pytest.warns(nw.Notice, match="'made' is far outside"):
        model.predict(typed)


def test_outcomes_give_the_bias_the_coverage_and_the_expected_score(model):
    y = NEW.y + 10
    report, scores = model.drift(X, y), model.evaluate(X, y)
    low, high = model.predict_interval(X).T
    assert scores["bias"] == pytest.approx((y - model.predict(X)).mean())
    assert scores["coverage"] == pytest.approx(y.between(low, high).mean())
    assert scores["expected_rase"] == model.evaluate()["rase"]
    found = report.outcomes
    assert [found["bias"], found["coverage"], found["value"]] == pytest.approx(
        [scores["bias"], scores["coverage"], scores["rase"]]
    )
    assert report.drifted and not kinds(report) and found["alarms"] == ["bias", "score", "coverage"]
    assert "higher than predicted" in str(report)


def test_the_remedy_ends_the_alarm():
    moved = [t.assign(heat=t.heat + 5, y=t.y + 40) for t in (lots(600, 3), NEW)]
    assert "fit again" in str(nw.KNNRegressor(8).fit(OLD, "y").drift(moved[1]))
    assert not nw.KNNRegressor(8).fit(moved[0], "y").drift(moved[1]).drifted


def test_classes_are_judged_by_their_shares():
    model = nw.KNNClassifier(15).fit(OLD.drop(columns="y"), np.where(OLD.y > 215, "fail", "ok"))
    assert not model.drift(X, np.where(NEW.y > 215, "fail", "ok")).drifted
    y = np.where(NEW.y > 200, "fail", "ok")
    found = model.drift(X, y).outcomes
    chances = model.predict_proba(X)[:, list(model.classes_).index(found["class"])]
    assert found["bias"] == pytest.approx(np.mean(y == found["class"]) - chances.mean())
    assert {"bias", "score"} <= set(found["alarms"])


def test_training_rows_are_no_evidence(model):
    with pytest.warns(nw.Notice, match="training rows"):
        report = model.drift(pd.concat([OLD, NEW]))
    assert not report.drifted and report.outcomes["rows"] == len(NEW)


def test_a_saved_model_knows_what_to_expect_without_learning_again(tmp_path, monkeypatch):
    model = nw.KNNRegressor().fit(OLD, "y")
    model.save(tmp_path / "m")
    expected = model.drift(NEW).to_dict()
    monkeypatch.delattr(nested_cv, "learn")
    for copy in (nw.load(tmp_path / "m"), pickle.loads(pickle.dumps(model))):
        assert copy.drift(NEW).to_dict() == expected


def test_neither_order_nor_batches_change_the_answer(model):
    new = lots(2500, 4).assign(heat=lambda t: t.heat + 3).drop(columns="y")
    whole = model.drift(new).to_dict()
    parts = model._model.drift([new[:1500:-1], new[1500::-1]], None, None, ())
    assert whole["drifted"] and parts.to_dict() == whole


def test_groups_exposures_and_several_targets_are_watched():
    old, new = (
        t.assign(years=0.5 + t.noise / 2, z=t.speed).drop(columns="noise") for t in (OLD, NEW)
    )
    model = nw.KNNRegressor(8, by="supplier", exposure="years").fit(old, ["y", "z"])
    assert not model.drift(new).drifted
    off = new.assign(z=new.z + 50)
    assert not model.drift(off, target="y").drifted
    assert model.drift(off.drop(columns=["y", "z"]), off.z, target="z").outcomes["alarms"]
    for table in (off, off.drop(columns="y")):
        report = model.drift(table)
        assert report.drifted and report.other_outcomes["z"]["alarms"]
        assert "the predictions of 'z' are off" in str(report) and "rows, for 'z':" in str(report)
    spoiled = new.assign(years=new.years * 365, supplier="Z").drop(columns=["y", "z"])
    assert kinds(model.drift(spoiled, target="z")) == {"years": "units", "supplier": "new_levels"}


def test_places_texts_and_vectors_are_watched(random):
    words = [f"word{letter}" for letter in "abcdefghijklmnop"]
    table = pl.DataFrame(
        {
            "lat": random.normal(50, 0.1, 500),
            "lon": random.normal(3, 0.1, 500),
            "note": [" ".join(random.choice(words, 6)) for _ in range(500)],
            "vector": random.normal(size=(500, 4)).tolist(),
        }
    )
    model = nw.KNNRegressor(5, location=("lat", "lon"), free_text=["note"])
    model.fit(table[:300], random.normal(size=300))
    assert not model.drift(table[300:]).drifted
    spoiled = table[300:].with_columns(
        pl.col("lon") + 0.1, pl.col("vector") + 1, note=pl.lit("worda wordb")
    )
    assert kinds(model.drift(spoiled)) == {
        "lat/lon": "shifted",
        "note": "frozen",
        "vector": "shifted",
    }
    assert set(kinds(model.drift(spoiled, ignore=["lat", "note"]))) == {"vector"}


def test_new_groups_are_not_taken_for_drift(random):
    def batches(count):
        batch = np.repeat(np.arange(count), 25)
        level = random.normal(size=(count, 4))[batch]
        return level[:, :3] + random.normal(0, 0.1, (len(batch), 3)), level[:, 3], batch

    old, y, batch = batches(40)
    model = nw.KNNRegressor(30).fit(old, y, groups=batch)
    assert sum(model.drift(*batches(8)[:2]).drifted for _ in range(10)) <= 1


def test_bad_input_is_refused_and_few_rows_get_a_caution(model):
    with pytest.raises(nw.InputError, match="no rows"):
        model.drift(X[:0])
    with pytest.raises(nw.InputError, match="Did you mean 'heat'"):
        model.drift(X, ignore="haet")
    assert "only gross changes" in str(model.drift(NEW[:1]))
    assert model.drift(NEW.assign(y=np.nan)).outcomes is None


def test_names_stay_text_in_a_notebook_and_in_the_chart(random):
    table = pd.DataFrame({"<b>$x^$": random.normal(size=200)})
    report = nw.KNNRegressor(3).fit(table, random.normal(size=200)).drift(table + 2)
    assert "<b>" not in report._repr_html_()
    figure = plots.drift(report)
    assert figure._repr_png_()
    assert [bar.get_width() for bar in figure.axes[0].patches] == list(report.columns.effect)


@pytest.mark.filterwarnings("ignore::nearwise.Notice")
def test_real_tables_raise_few_false_alarms_and_spoiled_columns_are_named(shared):
    alarms = []
    for name, target in {"concrete": "compressive_strength", "medical_charges": "charges"}.items():
        table = pd.read_csv(shared / f"data/real/{name}.csv")
        for seed in range(10):
            new = table.sample(200, random_state=seed)
            model = nw.KNNRegressor(5).fit(table.drop(new.index), target)
            alarms.append(model.drift(new).drifted)
        new = new.drop(columns=target)
        for column in new.select_dtypes("number").columns[:3]:
            old = table[column]
            for values in (new[column] + old.std() / 2, old.median(), new[column] * 2.2):
                assert column in kinds(model.drift(new.assign(**{column: values})))
    assert np.mean(alarms) <= 0.05


@pytest.mark.filterwarnings("ignore::nearwise.Notice")
def test_the_bias_in_the_last_batches_of_chem_yield_is_reported(shared):
    table = pd.read_csv(shared / "data/real/chem_yield.csv")
    model, new = nw.AutoKNNRegressor().fit(table[:-46], "yield"), table[-46:]
    report = model.drift(new)
    assert report.outcomes["bias"] == pytest.approx((new["yield"] - model.predict(new)).mean())
    assert "bias" in report.outcomes["alarms"] and "lower than predicted" in str(report)


def test_scores_and_coverage_come_from_one_search(model, monkeypatch):
    low, high = model.predict_interval(X).T
    model.evaluate(NEW, "y")  # which makes the track record
    search, searched = KNN.map_batches, []

    def spy(self, function, values, *rest):
        searched.append(len(values))
        return search(self, function, values, *rest)

    monkeypatch.setattr(KNN, "map_batches", spy)
    assert model.evaluate(NEW, "y")["coverage"] == pytest.approx(NEW.y.between(low, high).mean())
    assert searched == [len(NEW)]
