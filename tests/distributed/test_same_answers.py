"""Partitioned models against the single machine's, on Dask's own threads."""

import pickle
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

import nearwise as nw
from nearwise.knn.model import KNN

dd = pytest.importorskip("dask.dataframe")
pd = pytest.importorskip("pandas")
pytest.importorskip("distributed")

FEATURES = ["age", "size", "region"]


def both(make, table, *arguments, partitions=3):
    on_dask = make().fit(dd.from_pandas(table, npartitions=partitions), *arguments)
    return on_dask, make().fit(table, *arguments)


@pytest.mark.notices("dominant_column", "gaps", "rows_left_out")
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"weights": "distance", "scale": "range", "credibility": 3},
        {"weights": "triangular", "metric": "manhattan", "scale": "none"},
        {"weights": "optimal", "ties": "all", "metric": "cosine"},
        {"summary": "median"},
        {"summary": "linear", "feature_weights": {"age": 3}},
    ],
    ids=str,
)
def test_regression_is_the_single_machines(claims, small_samples, settings):
    on_dask, plain = both(
        lambda: nw.KNNRegressor(7, features=FEATURES, **settings), claims(2000), "cost", "weight"
    )
    new = claims(300, 1).assign(age=lambda table: table["age"] + table.index % 2 / 2)
    np.testing.assert_allclose(on_dask.predict(new), plain.predict(new), rtol=1e-9)


@pytest.mark.notices("gaps", "rows_left_out")
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_classes_and_tied_votes_are_the_single_machines(claims, small_samples, class_weight):
    table, new = claims(1500), claims(300, 1)
    table.loc[1499, "kind"] = "rare"
    on_dask, plain = both(
        lambda: nw.KNNClassifier(2, features=FEATURES, class_weight=class_weight), table, "kind"
    )
    assert on_dask.classes_.tolist() == ["a", "b", "large", "rare"]
    np.testing.assert_allclose(on_dask.predict_proba(new), plain.predict_proba(new), atol=1e-12)
    assert on_dask.predict(new).tolist() == plain.predict(new).tolist()


@pytest.mark.notices("rows_left_out")
def test_rates_are_the_single_machines(claims, small_samples):
    table = claims(1500).assign(cost=lambda t: t["cost"] * t["weight"])
    table.loc[:499, ["cost", "weight"]] = 0  # a whole partition was never at risk
    on_dask, plain = both(
        lambda: nw.KNNRegressor(5, features=FEATURES, exposure="weight", credibility=4),
        table,
        "cost",
    )
    np.testing.assert_allclose(on_dask.predict(table[-99:]), plain.predict(table[-99:]), rtol=1e-9)


@pytest.mark.parametrize("role", ["exposure", "offset"])
def test_a_table_that_was_never_at_risk_is_refused(claims, role):
    table = dd.from_pandas(claims(100).assign(cost=0.0, years=0.0), 2)
    with pytest.raises(nw.InputError, match="No row has a value of 'cost' and a positive 'years'"):
        nw.KNNRegressor(3, features=FEATURES, **{role: "years"}).fit(table, "cost")


def test_a_median_of_rates_is_refused_as_on_one_machine(claims):
    model = nw.KNNRegressor(3, features=FEATURES, exposure="years", summary="median")
    with pytest.raises(nw.InputError, match="would understate"):
        model.fit(dd.from_pandas(claims(100).assign(years=0.5), 2), "cost")


@pytest.mark.notices("gaps")
def test_the_rarest_levels_are_pooled_by_their_counts_in_all_rows(small_samples):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"code": random.integers(0, 130, 3000), "y": random.normal(size=3000)})
    with pytest.warns(nw.Notice, match="has 130 levels"):
        on_dask, plain = both(lambda: nw.KNNRegressor(3, categorical=["code"]), table, "y")
    new = pd.DataFrame({"code": np.arange(131)})
    np.testing.assert_allclose(on_dask.predict(new), plain.predict(new), atol=1e-12)


@pytest.mark.notices("k_at_limit", "rows_left_out")
def test_a_small_table_gets_the_same_k_and_scores(claims):
    table = claims(500)
    X, y = dd.from_pandas(table[FEATURES], 4), dd.from_pandas(table["cost"], 4)
    on_dask, plain = (
        nw.KNNRegressor().fit(X, y),
        nw.KNNRegressor().fit(table[FEATURES], y.compute()),
    )
    assert on_dask.n_neighbors_ == plain.n_neighbors_
    assert on_dask.evaluate() == pytest.approx(plain.evaluate(), nan_ok=True)
    choice = on_dask._model._partitioned.fit.sweep  # as the shards scored it
    np.testing.assert_allclose(choice.mean("loss"), plain.scores_["loss"], rtol=1e-9)


@pytest.mark.parametrize("cuts", [[0, 20, 60, 90], [0, 30, 60, 80], [0, 45, 90]], ids=str)
def test_a_series_that_does_not_pair_with_the_rows_is_refused(cuts):
    table = pd.DataFrame({"x": np.arange(90.0), "y": np.arange(90.0)})

    def as_if_from_files(data, cuts):
        return dd.from_map(
            lambda ends: data[slice(*ends)].reset_index(drop=True), [*pairwise(cuts)]
        )

    X, y = (as_if_from_files(data, [0, 30, 60, 90]) for data in (table[["x"]], table["y"]))
    assert nw.KNNRegressor(1).fit(X, y).predict(table).tolist() == table["y"].tolist()
    with pytest.raises(nw.InputError, match="do not pair up with those of 'y'"):
        nw.KNNRegressor(1).fit(X, as_if_from_files(table["y"], cuts))


def test_series_pair_with_their_rows_whatever_their_source(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).random((90, 8)), columns=list("abcdefgy"))
    for name, columns in ("all", table), ("inputs", table.drop(columns="y")):
        dd.from_pandas(columns, 9).to_parquet(tmp_path / name, write_index=False)
    files, inputs = dd.read_parquet(tmp_path / "all"), dd.read_parquet(tmp_path / "inputs")
    indexed = files.set_index("g")
    for X, y, weights in (
        (files[["a", "b"]], files["y"], files["g"]),
        (indexed[["a"]], indexed["y"], None),
        (inputs, files["y"], inputs["g"]),
        (dd.from_pandas(table[["a"]], 3), dd.from_pandas(table["y"], 2), None),
    ):
        model = nw.KNNRegressor(1).fit(X, y, weights)
        np.testing.assert_allclose(model.predict(table), table["y"])


@pytest.mark.notices("k_at_limit")
def test_k_is_scored_on_a_sample_against_all_other_rows(small_samples):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.random(3000), "y": random.normal(size=3000)})
    model = nw.KNNRegressor(max_neighbors=5).fit(dd.from_pandas(table, 3), "y")
    scored = model._model._partitioned.fit.data
    nearest = np.abs(scored.table.values - table["x"].to_numpy()).argsort(axis=1)[:, 1:6]
    means = table["y"].to_numpy()[nearest].cumsum(axis=1) / np.arange(1, 6)
    expected = np.mean((means - scored.outcomes[:, None]) ** 2, axis=0)
    np.testing.assert_allclose(model.scores_["loss"], expected)
    assert model.n_neighbors_ == expected.argmin() + 1
    assert model.evaluate()["count"] == len(scored) == 80
    assert model.evaluate()["rase"] >= 0.97 * np.sqrt(expected.min())


@pytest.mark.notices("rows_left_out")
def test_the_sample_is_free_of_row_order_and_partitions(claims, small_samples):
    table = claims(1500)
    first, second = (
        nw.KNNRegressor(features=FEATURES, scale="robust").fit(dd.from_pandas(rows, parts), "cost")
        for rows, parts in [
            (table, 3),
            (table.sample(frac=1, random_state=0, ignore_index=True), 4),
        ]
    )
    np.testing.assert_allclose(first.scores_["loss"], second.scores_["loss"], rtol=1e-9)
    np.testing.assert_allclose(first.predict(table), second.predict(table), rtol=1e-9)


@pytest.mark.parametrize("max_hashes", [10**7, 1000])
def test_identical_rows_are_sampled_in_proportion(small_samples, monkeypatch, max_hashes):
    from nearwise.distributed import reading

    monkeypatch.setattr(reading, "MAX_HASHES", max_hashes)
    table = pd.DataFrame({"x": np.arange(6000) // 2000, "y": np.arange(6000) % 2})
    model = nw.KNNClassifier(5, copies="count").fit(dd.from_pandas(table, 3), "y")
    counts = np.bincount(model._model._partitioned.fit.data.table.values[:, 0].astype(int))
    assert counts.sum() == 80 and len(counts) == 3 and counts.min() >= 15


def test_a_code_for_missing_in_the_weights_is_met_outside_the_sample(claims, small_samples):
    table = claims(9000)
    table.loc[8765, "weight"] = 9999
    with pytest.raises(nw.InputError, match="row 8765: 'weight' is missing"):
        nw.KNNRegressor(3, missing=9999).fit(dd.from_pandas(table, 3), "cost", "weight")


def test_a_folder_saved_by_release_0_2_0_gives_the_same_predictions():
    folder = Path(__file__).with_name("saved")
    expected = pd.read_csv(folder / "predictions.csv")
    np.testing.assert_allclose(
        nw.load(folder / "0.2.0").predict(expected), expected["prediction"], rtol=1e-9
    )


@pytest.mark.notices("gaps")
@pytest.mark.parametrize("name", ["amounts", "rates", "classes", "textbook"])
def test_a_folder_saved_by_release_0_3_0_gives_the_same_predictions(name):
    folder = Path(__file__).with_name("saved") / "0.3.0"
    model, expected = nw.load(folder / name), pd.read_csv(folder / "predictions.csv")
    found = model.predict_proba(expected)[:, 0] if name == "classes" else model.predict(expected)
    np.testing.assert_allclose(found, expected[name], rtol=1e-9)


def test_copies_in_other_partitions_are_excluded_in_validation(small_samples):
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(4000, 3)), columns=["a", "b", "y"])
    twice = dd.from_pandas(pd.concat([noise, noise], ignore_index=True), 2)
    with pytest.warns(nw.Notice, match="copies"):
        assert nw.KNNRegressor(1).fit(twice, "y").evaluate()["rase"] > 1


@pytest.mark.parametrize(
    ("estimator", "target"), [(nw.AutoKNNRegressor, "cost"), (nw.AutoKNNClassifier, "kind")]
)
def test_a_distance_learned_on_a_sample_uses_all_rows(claims, small_samples, estimator, target):
    table, new = claims(1500).dropna(subset=target), claims(200, 1)
    model = estimator(features=FEATURES, max_neighbors=40).fit(dd.from_pandas(table, 3), target)
    whole = nw.KNNClassifier if target == "kind" else nw.KNNRegressor
    cases = whole(1, features=FEATURES).fit(table, target)._model._fits.fits[0].data
    fit = model._model._partitioned.fit
    expected = KNN(cases, fit.learned, replace(fit.params)).estimate(
        model._model._queries(new).values
    )
    found = model.predict_proba(new) if target == "kind" else model.predict(new)
    np.testing.assert_allclose(found, expected, rtol=1e-8)


def test_thousands_of_identical_rows_are_sent_as_a_few(small_samples):
    from nearwise.distributed.shards import Block

    table = pd.DataFrame({"x": np.arange(30_000) % 3, "y": np.arange(30_000.0)})
    model = nw.KNNRegressor(5).fit(dd.from_pandas(table, 2), "y")
    assert model.predict(pd.DataFrame({"x": [0, 0.5]})) == pytest.approx([14998.5, 14999])
    sharded = model._model._partitioned.model
    shard, block = sharded.shards[0].compute(), Block(np.array([[0.5]]), [sharded.learned.rule])
    assert shard.fetch(block, shard.search(block))[1].copies.tolist() == [5000, 5000]


@pytest.mark.notices("gaps", "rows_left_out")
@pytest.mark.parametrize("partitioned", [False, True])
def test_predictions_of_a_dask_dataframe_are_lazy_and_keep_its_index(claims, partitioned):
    models = both(lambda: nw.KNNClassifier(20, features=FEATURES), claims(300), "kind")
    new, touched = claims(90, 1).set_axis(np.arange(90) * 2), []

    def touch(part):
        touched.append(len(part))
        return part[part.index >= 60]  # which empties the first partition

    lazy = dd.from_pandas(new, 3).map_partitions(touch, meta=new[:0])
    labels, shares = models[not partitioned].predict(lazy), models[0].predict_proba(lazy)
    assert not touched
    assert labels.compute().to_dict() == dict(
        zip(new.index[30:], models[1].predict(new[30:]), strict=True)
    )
    assert list(shares.columns) == ["a", "b", "large"]
    np.testing.assert_allclose(shares.compute(), models[1].predict_proba(new[30:]), atol=1e-12)
    with pytest.raises(nw.InputError, match="needs 'age'"):
        models[not partitioned].predict(lazy.drop(columns="age"))


def test_assigned_predictions_stay_with_their_rows_when_each_file_restarts_the_index(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).random((90, 2)), columns=["x", "y"])
    dd.from_pandas(table, 9).to_parquet(tmp_path, write_index=False)
    files = dd.read_parquet(tmp_path)
    on_dask, plain = both(lambda: nw.KNNRegressor(1), table, "y")
    indexed = files.set_index("x", drop=False)
    for model, data in (plain, files), (on_dask, files), (on_dask, indexed):
        joined = data.assign(prediction=model.predict(data[["x"]])).compute()
        assert joined["prediction"].tolist() == pytest.approx(joined["y"].tolist())


@pytest.mark.notices("rows_left_out")
def test_what_needs_one_machine_says_so(claims):
    table = claims(100)
    data = dd.from_pandas(table, 2)
    for settings in ({"by": "region"}, {"validation": 5}, {"ties": "random"}, {"cap": 99}):
        with pytest.raises(nw.InputError, match="on a cluster cannot have"):
            nw.KNNRegressor(**settings).fit(data, "cost")
    model = nw.KNNRegressor(3, features=FEATURES).fit(data, "cost")
    for method in (model.kneighbors, model.explain, model.audit):
        with pytest.raises(nw.InputError, match="needs all the training rows"):
            method()
    with pytest.raises(nw.InputError, match="cannot be pickled"):
        pickle.dumps(model)
    with pytest.raises(nw.InputError, match="take a Dask dataframe"):
        model.evaluate(data)
    assert "training_predictions_" not in dir(model)
    assert model.fit(table, "cost").kneighbors(table)[1].shape == (100, 3)


def test_a_bad_cell_is_placed_in_the_whole_table(claims, small_samples):
    table = claims(9000)
    table.loc[8765, "size"] = np.inf
    with pytest.raises(nw.InputError, match="row 8765: 'size'"):
        nw.KNNRegressor(features=FEATURES).fit(dd.from_pandas(table, 3), "cost")


@pytest.mark.notices("gaps", "rows_left_out")
def test_a_folder_is_replaced_only_if_it_is_a_models_and_damage_is_reported(claims, tmp_path):
    table, folder = claims(200), tmp_path / "model"
    model = nw.KNNRegressor(3, features=FEATURES).fit(dd.from_pandas(table, 2), "cost")
    model.save(folder)
    nw.load(folder).save(folder)
    assert len(list(folder.iterdir())) == 4
    np.testing.assert_allclose(nw.load(folder).predict(table), model.predict(table), rtol=1e-12)
    with pytest.raises(nw.InputError, match="holds other files"):
        model.save(tmp_path)
    shard = next(folder.glob("shard-*"))
    shard.write_bytes(shard.read_bytes()[:-9])
    with pytest.raises(nw.InputError, match="is damaged"):
        nw.load(folder)
    shard.unlink()
    with pytest.raises(nw.InputError, match="cannot read"):
        nw.load(folder)
