"""Each adjusted value is its outcome plus its lines, and their weighted sum is the prediction."""

import runpy
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import nearwise as nw
from nearwise.params import SUMMARIES, TIES, WEIGHTS

pytestmark = [pytest.mark.brief_learning, pytest.mark.filterwarnings("ignore::nearwise.Notice")]
SAVED = Path(__file__).parents[2] / "model_file" / "saved"
FEATURES = ["size", "age", "kind"]
seeds = st.integers(0, 2**16)


def sales(seed, count=150, coarse=False):
    """Coarse rows have many copies of each point. The last 12 have blanks and a new level."""
    random = np.random.default_rng(seed)
    size, age = random.uniform(1, 4, count), random.uniform(0, 3, count)
    if coarse:
        size, age = size.round(), (age > 1.5) * 2.0
    kind, years = random.choice(["a", "b"], count), random.uniform(0.2, 1, count)
    level = np.exp(0.6 * size - 0.3 * age + 0.5 * (kind == "b"))
    price = level * random.lognormal(0, 0.15, count)
    age[random.random(count) < 0.04] = size[-2] = age[-4] = np.nan
    kind[-3] = "z"
    columns = {"size": size, "age": age, "kind": kind, "years": years}
    return pl.DataFrame(
        columns
        | {
            "price": price.round(0 if coarse else 3),
            "gain": 3 * np.log(price) - 4,
            "claims": random.poisson(level * years / 2),
            "grade": np.digitize(price, [3, 6]),
            "cases": random.uniform(0.5, 2, count),
            "zone": random.choice(["n", "s"], count),
            "day": np.datetime64("2024-01-01") + np.arange(count),
        },
        nan_to_null=True,
    )


def assert_adds_up(why, predictions, exposures=1.0):
    lines, steps = why.neighbors, why.adjustments
    base = "rate" if "rate" in lines else "outcome"
    sums = steps.group_by("query", "row").agg(pl.sum("amount"))
    lines = lines.join(
        sums.cast({"row": lines["row"].dtype}), ["query", "row"], "left", nulls_equal=True
    )
    near = {"rtol": 1e-8, "atol": 1e-9 * lines["adjusted"].abs().max() + 1e-12}
    assert steps["amount"].is_finite().all() and (lines["weight"] >= 0).all()
    assert_allclose(lines[base] + lines["amount"].fill_null(0), lines["adjusted"], **near)
    queries = np.unique(lines["query"], return_inverse=True)[1]
    assert_allclose(np.bincount(queries, lines["weight"]), 1)
    totals = np.bincount(queries, lines["weight"] * lines["adjusted"])
    assert_allclose(totals * exposures, predictions, **near)


def assert_only_differences_have_lines(why, table, new):
    steps = why.adjustments.drop_nulls("row")
    for name in FEATURES:
        own = steps.filter(item=name).cast({"row": int})
        assert new[name].gather(own["query"]).ne_missing(table[name].gather(own["row"])).all()


def assert_model_adds_up(model, table, target, listed, multipliers=()):
    past, new = table[:-12], table[-12:]
    model.fit(past[:-8], target, sample_weight="cases").add_rows(past[-8:], target, "cases")
    exposures = np.prod([new[name].to_numpy() for name in multipliers], axis=0)
    why = model.explain(new, max_listed=listed)
    assert_adds_up(why, model.predict(new), exposures)
    assert_only_differences_have_lines(why, past, new)
    struck = model.explain(new, max_listed=listed, without=why.neighbors["row"][0])
    assert_adds_up(struck, struck.checks["prediction"], exposures)
    own = model.explain(rows=range(90, 100), max_listed=listed)
    exposures = np.prod([past[name][90:100].to_numpy() for name in multipliers], axis=0)
    assert_adds_up(own, own.checks["prediction"], exposures)
    return why


listings = st.sampled_from([None, 1, 4])
extras = st.sampled_from([{}, {"by": "zone"}, {"cap": 8}, {"time": "day", "within": {"days": 60}}])


def with_features(extra):
    return {"features": FEATURES + ["day"] * ("time" in extra), **extra}


@settings(max_examples=8)
@pytest.mark.parametrize("summary", SUMMARIES)
@given(seeds, st.booleans(), listings, extras, st.data())
def test_textbook_amounts_add_up(summary, seed, coarse, listed, extra, data):
    chosen = {
        "weights": data.draw(st.sampled_from([*WEIGHTS, lambda d: 1 / (1 + d)])),
        "ties": data.draw(st.sampled_from(TIES)),
        "credibility": data.draw(st.sampled_from([0, 3])),
        "metric": data.draw(st.sampled_from(["euclidean", "manhattan", "cosine", "mahalanobis"])),
    }
    k = data.draw(st.sampled_from([1, 2, 4, 10, 25]))
    model = nw.KNNRegressor(k, summary=summary, **chosen, **with_features(extra))
    assert_model_adds_up(model, sales(seed, coarse=coarse), "price", listed)


@settings(max_examples=3)
@pytest.mark.parametrize(
    "chosen",
    [
        {},
        {"summary": "linear"},
        {"summary": "huber", "credibility": 2},
        {"loss": "absolute"},
        {"monotonic_cst": {"size": 1}},
    ],
    ids=str,
)
@given(seeds, st.booleans(), listings, extras, st.sampled_from(["price", "gain"]))
def test_automatic_amounts_add_up(chosen, seed, coarse, listed, extra, target):
    table = sales(seed, coarse=coarse)
    table[int(seed % 100), target] = 1e6
    if target == "gain" or "monotonic_cst" in chosen:
        extra = {name: value for name, value in extra.items() if name == "by"}
    model = nw.AutoKNNRegressor(**chosen, **with_features(extra))
    assert_model_adds_up(model, table, target, listed)


@settings(max_examples=5)
@pytest.mark.parametrize("kind", [nw.KNNRegressor, nw.AutoKNNRegressor])
@given(seeds, st.booleans(), listings, extras, st.sampled_from(["exposure", "offset"]))
def test_rates_add_up(kind, seed, coarse, listed, extra, role):
    model = kind(
        credibility=4, **{role: "years"}, **with_features(extra | {"cap": 3} if seed % 2 else extra)
    )
    assert_model_adds_up(model, sales(seed, coarse=coarse), "claims", listed, ["years"])


def assert_steps_reach_the_probability(model, new):
    why, count = model.explain(new), len(new)
    lines, steps, predicted = why.neighbors, why.adjustments, model.predict(new)
    is_for = lines["outcome"].to_numpy() == predicted[lines["query"]]
    votes = np.bincount(lines["query"], lines["weight"] * is_for)
    chances = model.predict_proba(new)[range(count), np.searchsorted(model.classes_, predicted)]
    assert_allclose(votes + np.bincount(steps["query"], steps["amount"], count), chances)


@settings(max_examples=4)
@pytest.mark.parametrize("kind", [nw.KNNClassifier, nw.AutoKNNClassifier])
@given(seeds, st.booleans(), st.sampled_from([{}, {"by": "zone"}, {"class_weight": "balanced"}]))
def test_steps_lead_from_the_vote_to_the_probability(kind, seed, coarse, extra):
    table = sales(seed, coarse=coarse)
    model = kind(features=FEATURES, **extra).fit(table[:-12], "grade")
    assert_steps_reach_the_probability(model, table[-14:])


@pytest.mark.parametrize("path", sorted(SAVED.glob("*.nearwise")), ids=lambda path: path.stem)
def test_saved_models_add_up(path):
    compound = runpy.run_path(SAVED.parent / "make_saved.py")["with_compound_columns"]
    model, new = nw.load(path), compound(pl.read_csv(SAVED / "queries.csv", try_parse_dates=True))
    if "classes" in path.name:
        assert_steps_reach_the_probability(model, new)
    else:
        exposures = new["years"].to_numpy() if "rates" in path.name else 1.0
        assert_adds_up(model.explain(new, max_listed=3), model.predict(new), exposures)


def test_trees_are_itemised_by_column_with_nothing_left_over():
    random = np.random.default_rng(0)
    X = random.uniform(-1, 1, (1500, 4))
    y = 5 * X[:, 0] * X[:, 1] + 3 * np.sign(X[:, 2]) * X[:, 3] + random.normal(0, 0.3, 1500)
    model = nw.AutoKNNRegressor().fit(X[20:], y[20:])
    assert model._model._fits.overall[0].learned.has_trees
    why = model.explain(X[:20], max_listed=5)
    assert_adds_up(why, model.predict(X[:20]))
    assert why.adjustments.columns == ["query", "row", "item", "amount"]
    plain = {"credibility", "balance", "range limit"}
    assert set(why.adjustments["item"]) - plain == {"x0", "x1", "x2", "x3"}


@pytest.mark.parametrize("k", [4, 30], ids=["fewer rows than columns", "more"])
def test_a_local_fit_adjusts_by_each_column_s_slope(k):
    X = np.random.default_rng(0).normal(size=(200, 5))
    slopes = np.array([2.0, -3.0, 0.5, 0.0, 1.0])
    model = nw.KNNRegressor(k, summary="linear").fit(X[5:], X[5:] @ slopes)
    why = model.explain(X[:5])
    assert_adds_up(why, model.predict(X[:5]))
    assert set(why.adjustments["item"]) <= {f"x{j}" for j in range(5)}
    if k > 5:
        for query, row, item, amount in why.adjustments.rows():
            j = int(item[1])
            assert amount == pytest.approx(slopes[j] * (X[query, j] - X[5 + row, j]), abs=1e-5)


@pytest.mark.parametrize(
    ("summary", "outcomes", "weights"),
    [
        ("median", [1, 9, 4, 100, 2], [0, 0, 1, 0, 0]),
        ("median", [1, 9, 4, 100], [0, 0.5, 0.5, 0]),
        ("trimmed", [1, 9, 4, 100, 2], [0, 1 / 3, 1 / 3, 0, 1 / 3]),
    ],
)
def test_a_robust_summary_moves_weight_and_adjusts_nothing(summary, outcomes, weights):
    model = nw.KNNRegressor(len(outcomes), summary=summary)
    why = model.fit(np.arange(len(outcomes))[:, None], outcomes).explain([[-1]])
    assert_allclose(why.neighbors["weight"], weights, atol=1e-12)
    assert why.adjustments.is_empty()


def test_a_rate_s_factors_multiply_it_even_without_a_claim():
    table = sales(0, 400)
    model = nw.AutoKNNRegressor(exposure="years", credibility=0, features=FEATURES)
    why = model.fit(table[20:-12], "claims").explain(table[:3])
    factors = why.adjustments.group_by("query", "row").agg(pl.col("factor").product())
    lines = why.neighbors.join(factors, ["query", "row"])
    assert_allclose(lines["rate"] * lines["factor"], lines["adjusted"])
    assert (lines.filter(rate=0)["factor"] != 1).any()


def test_an_item_never_takes_a_column_s_name():
    table = pl.DataFrame({"cap": [1.0, 2, 3], "y": [1.0, 2, 30]})
    why = nw.KNNRegressor(3, cap=10).fit(table, "y").explain(pl.DataFrame({"cap": [0.0]}))
    assert set(why.adjustments["item"]) == {"cap_2", "cap loading"}


@pytest.mark.parametrize(
    ("model", "link", "item"),
    [
        (nw.KNNRegressor(20, summary="linear"), np.asarray, "slope limit"),
        (nw.AutoKNNRegressor(), np.asarray, "range limit"),
        (nw.AutoKNNRegressor(loss="poisson"), np.exp, "trend limit"),
    ],
    ids=["slope", "range", "trend"],
)
def test_a_limit_has_a_line_of_its_own(model, link, item):
    random = np.random.default_rng(0)
    X, corner = random.uniform(-1, 1, (300, 5)), np.full((1, 5), 30.0)
    why = model.fit(X, link(X.sum(axis=1) + random.normal(0, 0.1, 300))).explain(corner)
    assert_adds_up(why, model.predict(corner))
    assert (why.adjustments.filter(item=item)["amount"] < 0).sum() == len(why.neighbors)
