"""Interactions, monotone columns, steadiness and relativities."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nearwise as nw
from nearwise.cli import main
from nearwise.learn.averaging import plausibility
from nearwise.learn.trees import Binned, choose_splits, step_leaves


def learned(model):
    return model._model._fits.overall[0].learned


def test_the_chosen_split_has_the_largest_gain():
    random = np.random.default_rng(0)
    bins = random.integers(0, 9, (5, 400)).astype(np.uint8)
    gradient = random.integers(-50, 50, 400) + 40 * (bins[3] > 5)
    curvature = random.integers(1, 9, 400)
    gains = [
        sum(gradient[side].sum() ** 2 / (curvature[side].sum() + 3) for side in (b > c, b <= c))
        for b in bins
        for c in range(8)
    ]
    splits, cuts = np.zeros((2, 1), np.int64)
    leaves = choose_splits(
        Binned(bins, np.full(5, 9), np.zeros(5, np.int64)), np.arange(400, dtype=np.uint32),
        (gradient << 32) + curvature, np.arange(5)[None], np.zeros((1, 5)),
        3.0, 0.0, 0.0, splits, cuts,
    )  # fmt: skip
    assert (splits[0], cuts[0]) == divmod(np.argmax(gains), 8)
    np.testing.assert_array_equal(leaves, bins[splits[0]] > cuts[0])


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([-1, 0, 1]), min_size=1, max_size=5), st.integers(0, 99))
def test_leaves_are_newton_steps_made_monotone(signs, seed):
    random, count = np.random.default_rng(seed), 2 ** len(signs)
    leaves = random.integers(0, count, 60).astype(np.uint8)
    gradient, curvature = random.uniform([[[-1]], [[0.5]]], 1, (2, 1, 60)).astype(np.float32)
    values, linear = np.zeros((1, count), np.float32), np.zeros((1, 60), np.float32)
    step_leaves(leaves, gradient, curvature, np.array(signs), 1.0, 0.0, 0.5, values, linear)
    np.testing.assert_array_equal(linear[0], values[0, leaves])
    cube = values.reshape([2] * len(signs)).T
    assert all((sign * np.diff(cube, axis=level) >= 0).all() for level, sign in enumerate(signs))
    if not any(signs):
        sums, sizes = (np.bincount(leaves, each[0], count) for each in (gradient, curvature))
        np.testing.assert_allclose(values[0], 0.5 * sums / (sizes + 1), atol=1e-6)


def test_plausibility_shares_among_near_ties_and_shuts_out_the_rest():
    noise = np.random.default_rng(0).normal(size=(3, 1000))
    losses = 5 + noise - noise.mean(axis=1, keepdims=True) + [[0], [0.001], [1]]
    np.testing.assert_allclose(plausibility(losses, np.ones(1000)), [0.5, 0.5, 0], atol=0.01)


def test_thresholds_that_interact_are_learned():
    random = np.random.default_rng(0)
    X = random.uniform(size=(4000, 10))
    truth = 10 * ((X[:, 0] > 0.6) & (X[:, 1] < 0.5)) + 6 * ((X[:, 2] > 0.3) & (X[:, 3] > 0.7))
    model = nw.AutoKNNRegressor().fit(X[:3000], truth[:3000] + random.normal(size=3000))
    assert np.abs(model.predict(X[3000:]) - truth[3000:]).mean() < 0.3


def test_pairs_of_large_categories_are_learned():
    random = np.random.default_rng(0)
    a, b = random.integers(0, 20, (2, 5000))
    truth = random.random((20, 20))[a, b] > 0.5
    X = pl.DataFrame({"a": a.astype(str), "b": b.astype(str), "x": random.normal(size=5000)})
    model = nw.AutoKNNClassifier().fit(X[:4000], (truth ^ (random.random(5000) < 0.1))[:4000])
    assert (model.predict(X[4000:]) == truth[4000:]).mean() > 0.95
    assert [0, 1] in np.sort(learned(model).correction.trend.forest.inputs.terms).tolist()


def policies(rows, seed=0):
    """The rate rises with `bonus` but for a dip, and more steeply for the young."""
    random = np.random.default_rng(seed)
    bonus, age = random.integers(0, 20, rows), random.uniform(18, 80, rows).round(1)
    zone, years = random.choice(list("abc"), rows, p=[0.5, 0.3, 0.2]), random.uniform(0.2, 1, rows)
    logs = bonus * np.where(age < 35, 0.09, 0.02) - 0.6 * (bonus // 3 == 4) + 0.4 * (zone == "b")
    related = age + random.normal(size=rows) - 2 * bonus
    X = pl.DataFrame({"bonus": bonus, "age": age, "related": related, "zone": zone, "years": years})
    return X, logs, random


@pytest.mark.notices("gaps", "unfamiliar", "blank", "unseen", "outside")
@pytest.mark.parametrize("kind", ["amounts", "median", "rates", "classes", "first class"])
def test_monotone_columns_hold_for_every_row(kind):
    X, logs, random = policies(1500)
    signs = {"bonus": 1, "age": -1}
    if "class" in kind:
        positive = kind == "classes"
        model = nw.AutoKNNClassifier(monotonic_cst=signs, positive=positive)
        model.fit(X, (3 * logs + random.logistic(size=len(X)) > 1) == positive)
    elif kind == "rates":
        model = nw.AutoKNNRegressor(monotonic_cst=signs, exposure="years")
        model.fit(X, random.poisson(np.exp(logs) * X["years"].to_numpy()))
    else:
        loss = "absolute" if kind == "median" else "squared"
        model = nw.AutoKNNRegressor(monotonic_cst=[1, -1, 0, 0, 0], loss=loss)
        model.fit(X, logs + random.normal(0, 0.2, len(X)))
    assert learned(model).has_trees
    new = policies(30, seed=1)[0]
    rows = pl.concat(
        [X[:30], new, new.with_columns(related=None), new.with_columns(zone=pl.lit("z"))],
        how="vertical_relaxed",
    )
    for name, grid in {"bonus": np.arange(-2, 23, 0.5), "age": np.arange(90, 10, -2.5)}.items():
        tried = rows.drop(name).join(
            pl.DataFrame({name: grid}), how="cross", maintain_order="left_right"
        )
        found = (
            model.predict_proba(tried)[:, int(positive)]
            if "class" in kind
            else model.predict(tried)
        )
        steps = np.diff(found.reshape(len(rows), len(grid)))
        assert steps.min() >= -1e-14 and steps.sum(axis=1).mean() > 0.1


def steps_along(model, rows, name, grid):
    """(rows, values - 1) how each row's prediction changes as one column runs through a grid."""
    values = pl.DataFrame({name: grid})
    tried = rows.drop(name).join(values, how="cross", maintain_order="left_right")
    return np.diff(model.predict(tried).reshape(len(rows), len(grid)))


def test_two_levels_are_monotone_when_some_are_blank():
    X, logs, random = policies(700)
    alarm = random.choice(["no", "yes", None], 700, p=[0.45, 0.45, 0.1])
    y = logs + (alarm == "yes") * np.where(X["zone"] == "b", 0.8, -0.7)
    X = X.with_columns(alarm=pl.Series(alarm.tolist()))
    model = nw.AutoKNNRegressor(monotonic_cst={"alarm": 1}).fit(X, y)
    assert learned(model).has_trees
    assert steps_along(model, X[:100], "alarm", ["no", "yes"]).min() >= 0


def test_random_ties_leave_a_column_monotone():
    X, logs, random = policies(500)
    X, y = X.select("bonus", "zone"), logs + random.normal(0, 0.2, 500)
    model = nw.AutoKNNRegressor(monotonic_cst={"bonus": 1}, ties="random").fit(X, y)
    steps = steps_along(model, X[:20], "bonus", np.arange(0, 19, 0.5))
    assert steps.min() >= 0 and steps.sum(axis=1).min() > 0.1


@pytest.mark.notices("training_rows")
@pytest.mark.parametrize("loss", ["absolute", "huber"])
def test_a_median_adjusts_each_row_for_its_own_monotone_column(random, loss):
    X = pl.DataFrame({"size": random.lognormal(size=600), "zone": random.choice(list("abc"), 600)})
    truth = 10 * X["size"].to_numpy()
    y = truth + random.normal(size=600)
    model = nw.AutoKNNRegressor(loss=loss, monotonic_cst={"size": 1}).fit(X[:500], y[:500])
    predictions, explained = model.predict(X[500:]), model.explain(X[500:503])
    assert np.median(np.abs(predictions - truth[500:])) < 0.4
    lines = explained.neighbors
    totals = np.bincount(lines["query"], lines["weight"] * lines["adjusted"])
    np.testing.assert_allclose(totals, predictions[:3])
    amounts = explained.adjustments.group_by("query", "row").agg(pl.sum("amount"))
    named = lines.join(amounts, on=["query", "row"])
    np.testing.assert_allclose(named["outcome"] + named["amount"], named["adjusted"])
    assert len(named) > 100
    assert not {"cap loading", "lookalike averaging"} & set(explained.adjustments["item"])


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"monotonic_cst": {"zone": 1}}, "as a category, its values have no order"),
        ({"monotonic_cst": {"zone": 1}, "by": "zone"}, "a model of its own"),
        ({"monotonic_cst": {"age": 2}}, "1, -1 or 0"),
        ({"monotonic_cst": [1, 0]}, "5 numbers"),
        ({"monotonic_cst": {"age": 1}, "exclude": ["age"]}, "not a predictor"),
        ({"monotonic_cst": {"age": 1}, "summary": "mean"}, "through the trend"),
    ],
)
def test_a_constraint_that_cannot_hold_is_refused(settings, words):
    X, logs, _ = policies(60)
    with pytest.raises(nw.InputError, match=words):
        nw.AutoKNNRegressor(**settings).fit(X, logs)


def test_the_target_cannot_be_monotone():
    with pytest.raises(nw.InputError, match="it is the target"):
        nw.AutoKNNRegressor(monotonic_cst={"age": 1}).fit(policies(60)[0], "age")


def test_three_classes_cannot_be_monotone():
    with pytest.raises(nw.InputError, match="3 classes"):
        nw.AutoKNNClassifier(monotonic_cst={"age": 1}).fit(policies(60)[0], "zone")


def test_quotes_hardly_move_with_the_seed():
    X, logs, random = policies(12_000)
    y = random.poisson(0.06 * np.exp(logs) * X["years"].to_numpy())
    first, second = (
        nw.AutoKNNRegressor(exposure="years", random_state=seed).fit(X, y).predict(X[:2000])
        for seed in (0, 1)
    )
    assert np.mean(np.abs(second / first - 1) > 0.1) <= 0.08


def test_the_trees_do_not_remember_a_mistyped_amount(random):
    X = random.uniform(size=(1500, 5))
    y = 10 * ((X[:, 0] > 0.6) & (X[:, 1] < 0.5)) + 6 * X[:, 2] * X[:, 3] + random.normal(size=1500)
    mistyped = y + 60 * (np.arange(1500) == 7)
    before, after = (learned(nw.AutoKNNRegressor().fit(X, each)) for each in (y, mistyped))
    assert after.has_trees
    moves = (after.correction.trend(X) - before.correction.trend(X))[:, 0]
    assert np.abs(moves).max() < 60 / 8


@pytest.mark.notices("column_left_out", "copies", "gaps", "training_rows")
def test_only_an_exact_match_decides_a_used_cars_price(shared):
    if not (path := shared / "data/varied/used_cars_cardekho.csv.gz").exists():
        pytest.skip("needs the table of used cars")
    cars = pl.read_csv(path, infer_schema_length=None)
    test, train = cars[: len(cars) // 3 + 1], cars[len(cars) // 3 + 1 :]
    lines = nw.AutoKNNRegressor().fit(train, "selling_price").explain(test).neighbors
    lines, hashes = lines.filter(pl.col("row") >= 0), cars.drop("selling_price").hash_rows()
    lines = lines.with_columns(asked=hashes[lines["query"]], car=hashes[len(test) + lines["row"]])
    with_copies = lines.group_by("query", "asked", "car").agg(pl.sum("weight"))
    deciding = with_copies.filter(pl.col("weight") > 0.9)
    assert len(deciding) > 50 and (deciding["car"] == deciding["asked"]).all()


def test_relativities_recover_a_tariff_and_are_exported(tmp_path):
    X, logs, random = policies(4000)
    X = X.with_columns(claims=random.poisson(3 * np.exp(logs) * X["years"].to_numpy()))
    X.write_csv(data := tmp_path / "policies.csv")
    saved, exported = tmp_path / "m.nearwise", tmp_path / "tariff.xlsx"
    options = ["--exposure", "years", "--increasing", "bonus", "--relativities", str(exported)]
    assert main(["fit", str(data), "-t", "claims", "--model", str(saved), *options]) == 0
    table = nw.load(saved).relativities()
    written = nw.read_table(exported, as_text=["value"])
    np.testing.assert_allclose(written["effect"], table["effect"])
    assert written["value"][:3].to_list() == ["0", "1", "2"]
    zones, bonus = (table.filter(column=name) for name in ("zone", "bonus"))
    assert zones["value"].to_list() == ["a", "b", "c"] and zones["rows"].sum() == 4000
    np.testing.assert_allclose(zones["effect"], [1, np.exp(0.4), 1], rtol=0.06)
    assert zones["exposure"].sum() == pytest.approx(X["years"].sum())
    assert len(bonus) == 20 and (np.diff(bonus["effect"]) >= 0).all()
