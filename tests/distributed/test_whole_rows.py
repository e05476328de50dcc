"""Neighbours, explanations, intervals, groups and times, against one machine that learned alike."""

import copy
import sys
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

import nearwise as nw
from nearwise.knn.corrections import Ratio, Shift
from nearwise.model import TableModel

dd = pytest.importorskip("dask.dataframe")
pd = pytest.importorskip("pandas")
pytest.importorskip("distributed")

pytestmark = pytest.mark.notices("gaps", "rows_left_out", "k_at_limit")
FEATURES = ["a", "b", "zone"]
FROM_THE_SAMPLE = ["suspect", "suspect_outcome", "suspect_weight", "distance_limit"]
FROM_THE_SAMPLE += ["distant", "far_from_data", "dominated"]


def policies(rows, seed=0):
    """With an interaction, some identical rows, recurring firms and days, and unusable rows."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "a": random.normal(size=rows).round(1),
            "b": random.normal(size=rows).round(1),
            "zone": random.choice(["north", "south", "east"], rows),
            "policy": [f"P{number}" for number in random.permutation(rows)],
            "firm": random.choice([None, *(f"F{number}" for number in range(60))], rows),
            "day": pd.Timestamp("2024") + pd.to_timedelta(random.integers(0, 90, rows), "D"),
            "weight": random.integers(0, 9, rows) / 2,
            "years": random.uniform(0.5, 2, rows),
        }
    )
    signal = 3 * table.a * table.b * (table.zone != "east") + np.sin(2 * table.a) + table.b
    table["y"] = signal + random.normal(size=rows) / 4
    table["claims"] = random.poisson(table.years * np.exp(signal.clip(-4, 4) / 2)) * 1.0
    table["kind"] = np.where(table.y > 1, "high", np.where(table.y < -1, "low", "mid"))
    return table


def fitted(model, table, target="y", *roles):
    return copy.copy(model).fit(dd.from_pandas(table, 3), target, *roles)


def twin(on_dask, table, target="y", *roles):
    """The model of the whole table on one machine, with what was learned and calibrated on Dask."""
    theirs, settings = on_dask._model._partitioned.fit, on_dask._model.params
    shared = {name: getattr(settings, name) for name in ("features", "id", "time", "exposure")}
    kind = nw.KNNClassifier if target == "kind" else nw.KNNRegressor
    plain = kind(1, **{name: v for name, v in shared.items() if v}).fit(table, target, *roles)
    fits = plain._model._fits
    fit = replace(fits.fits[0], params=settings, learned=theirs.learned)
    fit.calibration = on_dask._model._fits.calibrator(theirs).calibration(theirs)
    plain._fitted = TableModel(replace(fits, fits=(fit,)), "pandas")
    return plain


def assert_same_explanations(found, expected, skipped=()):
    for name in ("neighbors", "adjustments", "checks", "what_if"):
        ours, theirs = (
            getattr(each, name).drop(columns=list(skipped), errors="ignore")
            for each in (found, expected)
        )
        pd.testing.assert_frame_equal(ours, theirs, rtol=1e-7, atol=1e-9, obj=name)


def assert_same_answers(on_dask, plain, new):
    for ours, theirs in zip(on_dask.kneighbors(new, 9), plain.kneighbors(new, 9), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12)
    is_class = hasattr(plain, "classes_")
    # Equally near rows of one class are equally influential. Their weight and effect are compared.
    tied = ["influential_row", "influential_id"] if is_class else []
    assert_same_explanations(on_dask.explain(new), plain.explain(new), FROM_THE_SAMPLE + tied)
    for name in ("predict_proba", "predict_set") if is_class else ("predict", "predict_interval"):
        ours, theirs = (np.asarray(getattr(each, name)(new), float) for each in (on_dask, plain))
        np.testing.assert_allclose(ours, theirs, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (nw.KNNRegressor(6, weights="distance", credibility=2), "y"),
        (nw.KNNRegressor(1, weights="triangular"), "y"),
        (nw.KNNRegressor(7, summary="median"), "y"),
        (nw.KNNRegressor(8, exposure="years", credibility=4), "claims"),
        (nw.KNNClassifier(6, class_weight="balanced", copies="count"), "kind"),
    ],
    ids=["shrunk", "kernel", "median", "rates", "classes"],
)
def test_a_textbook_model_answers_as_on_one_machine(small_samples, model, target):
    table, model = policies(1200), model.set_params(features=FEATURES, id="policy")
    on_dask = fitted(model, table, target, "weight")
    assert_same_answers(on_dask, twin(on_dask, table, target, "weight"), policies(40, 1))


def test_kernel_weights_reach_past_a_mass_of_ties(small_samples):
    table = pd.DataFrame({"x": np.arange(900) // 30, "y": np.arange(900.0) % 7})
    model = nw.KNNRegressor(3, weights="triangular", copies="count")
    table.loc[0, "x"], new = -1, pd.DataFrame({"x": [-0.7]})
    ours, theirs = fitted(model, table).explain(new), model.fit(table, "y").explain(new)
    np.testing.assert_allclose(ours.neighbors["weight"].max(), theirs.neighbors["weight"].max())
    np.testing.assert_allclose(ours.what_if["prediction"], theirs.what_if["prediction"])


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (nw.AutoKNNRegressor(), "y"),
        (nw.AutoKNNRegressor(monotonic_cst={"b": 1}, exposure="years"), "claims"),
        (nw.AutoKNNClassifier(copies="count"), "kind"),
    ],
    ids=["trees", "monotone rates", "classes"],
)
def test_an_automatic_model_answers_as_on_one_machine(small_samples, monkeypatch, model, target):
    monkeypatch.setattr("nearwise.distributed.reading.SAMPLE_ROWS", 900)
    monkeypatch.setattr("nearwise.distributed.partitioned.BLOCK_ENTRIES", 20_000)
    table, new = policies(1500), policies(15, 1)
    on_dask = fitted(model.set_params(features=FEATURES, max_neighbors=30), table, target)
    partitioned = on_dask._model._partitioned
    assert partitioned.fit.learned.has_trees or target == "claims"
    if target == "y":  # whatever was chosen, so that kriging is tried
        rule = replace(partitioned.fit.learned.rule, weights="kriging", nugget=0.3, credibility=0.1)
        partitioned.model = partitioned.fit.knn = partitioned.model.with_rule(rule)
        partitioned.fit.learned = partitioned.model.learned
    plain = twin(on_dask, table, target)
    assert_same_answers(on_dask, plain, new)
    lazy = on_dask.predict(dd.from_pandas(new, 2)).compute()
    assert lazy.tolist() == pytest.approx(plain.predict(new).tolist())
    if target == "claims":
        assert isinstance(partitioned.fit.learned.correction, Shift | Ratio)
        rising = on_dask.predict(new.iloc[[0] * 30].assign(b=np.linspace(-3, 3, 30)))
        assert (np.diff(rising) >= -1e-12).all() and rising[-1] > rising[0]


def test_a_small_table_gets_every_check_sentence_and_interval_of_one_machine():
    table, new = policies(300), policies(12, 1)
    table.loc[7, ["y", "weight"]], new.loc[0, "a"], new.loc[1, "b"] = (12, 1), 9, np.nan
    new.loc[2, FEATURES] = table.loc[7, FEATURES]
    model = nw.KNNRegressor(features=FEATURES, id="policy", max_neighbors=8)
    on_dask, plain = fitted(model, table, "y", "weight"), model.fit(table, "y", "weight")
    with pytest.warns(nw.Notice):
        np.testing.assert_allclose(on_dask.predict_interval(new), plain.predict_interval(new))
    ours, theirs = on_dask.explain(new), plain.explain(new)
    assert_same_explanations(ours, theirs)
    assert ours.checks[["suspect_outcome", "far_from_data"]].any().all()
    assert repr(ours) == repr(theirs)
    assert ours.sheet(1)["upper"] == pytest.approx(theirs.sheet(1)["upper"])
    graphs = (each.kneighbors_graph(new).toarray() for each in (on_dask, plain))
    np.testing.assert_array_equal(*graphs)


@pytest.mark.parametrize("role", ["policy", None])
def test_comparables_are_struck_out_and_values_changed(small_samples, role):
    table, new = policies(900), policies(3, 1)
    model = nw.KNNRegressor(3, features=FEATURES, id=role)
    on_dask, plain = fitted(model, table, "y", "weight"), model.fit(table, "y", "weight")
    struck = plain.explain(new).neighbors["id" if role else "row"].tolist()
    ours, theirs = (each.explain(new, without=struck) for each in (on_dask, plain))
    assert_same_explanations(ours, theirs, FROM_THE_SAMPLE)
    assert ours.sentences()[:3] == theirs.sentences()[:3]
    ours, theirs = (each._model.explain(new, [1], changes={"a": -2}) for each in (on_dask, plain))
    assert ours.sentences()[:3] == theirs.sentences()[:3]
    with pytest.raises(nw.InputError, match="no training row has" if role else "from 0 to 899"):
        on_dask.explain(new, without=[900])


def test_a_value_that_only_the_sample_lacks_is_not_far_from_the_data(small_samples):
    table = policies(3000)
    table.loc[2500, ["zone", "a", "b"]] = "island", 40, np.nan
    model = fitted(nw.KNNRegressor(1, features=FEATURES), table)
    assert model._model._partitioned.fit.data.table.values[:, 0].max() < 40
    new = pd.concat([table[2500:2501], table[:1].assign(a=50)])
    assert model.explain(new).checks["outside"].fillna("").tolist() == ["", "a"]


@pytest.mark.notices("possible_missing_code")
def test_a_wild_outcome_outside_the_sample_is_limited_and_suspect(small_samples):
    table = policies(2000)
    table.loc[1234, "y"], case = 1e6, table[1234:1235]
    with pytest.warns(nw.Notice, match="row 1234"):
        model = fitted(nw.AutoKNNRegressor(features=FEATURES), table)
    assert model._model._partitioned.fit.data.outcomes.max() < 1e6
    why = model.explain(case)
    assert why.neighbors.set_index("row").loc[1234, "suspect"]
    assert why.neighbors["suspect"].mean() < 0.2
    assert "of row 1234 is far outside the other outcomes" in repr(why)
    assert why.neighbors.eval("weight * adjusted").sum() == pytest.approx(model.predict(case)[0])
    assert why.sheet()["upper"] == pytest.approx(model.predict_interval(case)[0, 1])


@pytest.mark.parametrize("damage", ["ids", "groups", "weights", "matrix"])
def test_a_shard_of_another_shape_is_reported(tmp_path, damage):
    from numpy.lib import recfunctions

    model = nw.KNNRegressor(3, features=FEATURES, id="policy", time="day")
    fitted(model, policies(90), "y", None, "firm").save(tmp_path / "model")
    records = np.load(path := next((tmp_path / "model").glob("shard-*")))
    if damage == "weights":
        records["weights"][0] = -1
    else:
        records = (
            records["values"] if damage == "matrix" else recfunctions.drop_fields(records, damage)
        )
    np.save(path, records)
    with pytest.raises(nw.InputError, match="is damaged"):
        nw.load(tmp_path / "model")


def test_intervals_cover_new_rows(small_samples, monkeypatch):
    monkeypatch.setattr("nearwise.distributed.reading.SAMPLE_ROWS", 4000)
    monkeypatch.setattr("nearwise.distributed.partitioned.BLOCK_ENTRIES", 20_000)
    model, new = fitted(nw.KNNRegressor(8, features=FEATURES), policies(8000)), policies(3000, 1)
    lower, upper = model.predict_interval(new, 0.9).T
    assert 0.87 < ((lower <= new.y) & (new.y <= upper)).mean() < 0.93


ROLES = [("firm", None), (None, "day"), ("firm", "day"), (None, "row")]


@pytest.mark.parametrize(("group", "time"), ROLES)
def test_a_small_table_is_validated_by_group_and_time_as_on_one_machine(group, time):
    table, new = policies(400), policies(9, 1)
    model = nw.KNNRegressor(features=FEATURES, time=time, max_neighbors=6)
    on_dask, plain = fitted(model, table, "y", None, group), model.fit(table, "y", None, group)
    np.testing.assert_allclose(
        on_dask._model._partitioned.fit.sweep.mean("loss"), plain.scores_["loss"]
    )
    assert on_dask.evaluate() == pytest.approx(plain.evaluate(), nan_ok=True)
    np.testing.assert_allclose(on_dask.predict_interval(new), plain.predict_interval(new))


@pytest.mark.parametrize(("group", "time"), ROLES)
def test_a_scored_row_uses_no_partitions_rows_of_its_group_or_later(
    small_samples, tmp_path, group, time
):
    table = policies(1500).assign(a=lambda t: t.a + t.index / 1e6)  # which tells the rows apart
    model = nw.KNNRegressor(4, features=FEATURES, time=time, id="policy")
    fitted(model, table, "y", None, group).save(tmp_path / "model")
    loaded = nw.load(tmp_path / "model")
    partitioned = loaded._model._partitioned
    whole = model.fit(table, "y", None, group)._model._fits.fits[0]
    scored = np.flatnonzero(np.isin(table.a, partitioned.fit.data.table.values[:, 0]))
    expected = whole.knn.estimate_training_rows(whole.data.take(scored))
    assert len(scored) > 20
    np.testing.assert_allclose(partitioned.held_out.estimates, expected)
    assert loaded.describe()["rows"] == 1500
    ours, theirs = (each.explain(policies(3, 1)).neighbors["id"] for each in (loaded, model))
    assert ours.tolist() == theirs.tolist()


@pytest.mark.parametrize(("group", "time"), ROLES[:3])
def test_copies_are_left_out_whatever_their_group_and_time(small_samples, group, time):
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(1000, 3)), columns=["a", "b", "y"])
    twice = pd.concat([noise, noise], ignore_index=True)
    twice = twice.assign(firm=twice.index // 2, day=twice.index)
    model = nw.KNNRegressor(1, features=["a", "b"], time=time, copies="exclude")
    scored = fitted(model, twice, "y", None, group)._model._partitioned.held_out
    assert len(scored.rows) > 20 and (scored.estimates != scored.actual).all()


@pytest.mark.parametrize("kind", [nw.KNNRegressor, nw.AutoKNNRegressor])
@pytest.mark.parametrize(("group", "time"), [("year", None), (None, "year")])
def test_the_scored_rows_may_all_be_of_one_group_or_time(small_samples, kind, group, time):
    table, new = policies(1200).assign(year=lambda t: 2020 + t.index // 300), policies(4, 1)
    model = fitted(kind(features=FEATURES, time=time, max_neighbors=9), table, "y", None, group)
    scored = model._model._partitioned.fit.data
    assert np.ptp(scored.keys) == 0 and model.evaluate()["count"] == len(scored)
    assert model.n_neighbors_ > 1 and np.isfinite(model.predict_interval(new)).all()
    assert not model.explain(new).checks["suspect_outcome"].all()


def test_an_automatic_model_takes_groups_as_a_series_and_times(small_samples):
    data = dd.from_pandas(policies(1200), 3)
    model = nw.AutoKNNRegressor(time="day", max_neighbors=20)
    model.fit(data[[*FEATURES, "day"]], data["y"], groups=data["firm"])
    new = policies(200, 1)
    lower, upper = model.predict_interval(new, 0.8).T
    assert model.score(new, new.y) > 0.5 and ((lower <= new.y) & (new.y <= upper)).mean() > 0.6


def test_bad_groups_and_times_are_refused(small_samples):
    table = policies(900)
    with pytest.raises(nw.InputError, match="the table has one group"):
        fitted(nw.KNNRegressor(3, features=FEATURES), table.assign(firm="F"), "y", None, "firm")
    with pytest.raises(nw.InputError, match="'zone' holds text"):
        fitted(nw.KNNRegressor(3, features=["a"], time="zone"), table)
    table.loc[777, "day"] = None
    with pytest.raises(nw.InputError, match="row 777: the time 'day' is missing"):
        fitted(nw.KNNRegressor(3, features=FEATURES, time="day"), table)


@pytest.mark.notices("too_few_rows")
def test_too_many_identical_rows_are_refused_only_where_each_is_needed(small_samples, monkeypatch):
    monkeypatch.setattr("nearwise.distributed.shards.MAX_CELLS", 500)
    table = pd.DataFrame({"x": np.arange(3000) % 3, "y": np.arange(3000.0)})
    model, new = fitted(nw.KNNRegressor(3), table), table[1:2]
    assert model.predict(new) == pytest.approx([1499.5])
    assert model.kneighbors(new)[1].tolist() == [[1, 4, 7]]
    for method in (model.explain, model.predict_interval):
        with pytest.raises(nw.InputError, match="neighbours on one machine, which is too many"):
            method(new)


def test_no_queries_give_empty_answers():
    table = policies(200)
    model = fitted(nw.KNNRegressor(3, features=FEATURES), table)
    assert model.kneighbors(table[:0])[1].shape == (0, 3)
    assert model.predict_interval(table[:0]).shape == (0, 2)
    assert len(model.explain(table[:0]).neighbors) == 0


def test_an_earlier_releases_folder_says_what_it_lacks_and_can_be_saved_again(tmp_path):
    folder = Path(__file__).with_name("saved")
    model, new = nw.load(folder / "0.2.0"), pd.read_csv(folder / "predictions.csv")
    for method in (model.kneighbors, model.explain, model.predict_interval):
        with pytest.raises(nw.InputError, match="Fit the model again"):
            method(new)
    model.save(tmp_path / "again")
    np.testing.assert_allclose(nw.load(tmp_path / "again").predict(new), new["prediction"])


def test_a_change_in_dasks_private_names_costs_speed_or_is_an_error(monkeypatch, tmp_path):
    from nearwise.distributed import internals

    table = policies(90)
    dd.from_pandas(table, 3).to_parquet(tmp_path, write_index=False)
    files = dd.read_parquet(tmp_path)
    assert internals.share_partitions(files[["a"]], files["y"])
    assert "years" in internals.parquet_schema(files).names
    with pytest.raises(nw.InputError, match="cannot get a Parquet file's types from Dask"):
        internals.parquet_schema(dd.from_pandas(table, 3))
    monkeypatch.setattr(sys.modules["dask.dataframe.dask_expr._expr"], "are_co_aligned", None)
    assert not internals.share_partitions(files[["a"]], files["y"])
    monkeypatch.undo()  # Dask needs that name itself
    monkeypatch.setattr("nearwise.distributed.reading.share_partitions", lambda *_: False)
    for data in (files, files.set_index("policy")):
        model = nw.KNNRegressor(1).fit(data[["years"]], data["y"])
        np.testing.assert_allclose(model.predict(table), table["y"])
