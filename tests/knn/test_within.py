"""`within` equals filtering the training rows by brute force, in every result."""

import json
import tracemalloc

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import nearwise as nw
from nearwise.cli import main
from nearwise.search import limited

pytestmark = [pytest.mark.brief_learning, pytest.mark.notices("widened", "gaps", "k_at_limit")]
BOTH = {"km": 3, "days": 200}
# Only a and b are in the distance, so that rows which the limits tell apart are one point in it.
PLAIN = {
    "scale": "none",
    "location": ("lat", "lon"),
    "feature_weights": {"lat": 0, "lon": 0, "sold": 0},
    "features": ["a", "b", "sold"],
    "as_number": ["a", "b"],
    "copies": "count",
}


def sales(seed, count, coarse=False, blanks=False):
    """If `coarse`, many rows tie, and some are identical."""
    random = np.random.default_rng(seed)
    a, b, north, east = random.normal(size=(4, count)).round(0 if coarse else 3)
    days = random.integers(0, 7, count) * 100 if coarse else random.integers(0, 700, count)
    sold = np.datetime64("2020-01-01") + days
    if blanks:
        north[random.random(count) < 0.1] = np.nan
        sold[random.random(count) < 0.1] = np.datetime64("NaT")
    place = {"lat": (-37.8 + north / 50).round(5), "lon": (145 + east / 50).round(5)}
    price = 100 + 10 * a + 5 * east + days / 50 + random.normal(size=count)
    return pl.DataFrame({"a": a, "b": b, **place, "sold": sold, "price": price})


def km_and_days(cases, table):
    """(cases, rows) by the haversine formula, and how long before each case each row is."""
    (lat, lon), (lats, lons) = (np.radians(t["lat", "lon"].to_numpy().T) for t in (cases, table))
    lat, lon = lat[:, None], lon[:, None]
    h = np.sin((lats - lat) / 2) ** 2 + np.cos(lat) * np.cos(lats) * np.sin((lons - lon) / 2) ** 2
    ages = cases["sold"].to_numpy()[:, None] - table["sold"].to_numpy()
    return 2 * 6371.0088 * np.arcsin(np.sqrt(h)), ages / np.timedelta64(1, "D")


def qualifying(cases, table, within, needed, allowed=True):
    """(cases, rows) who qualifies, and (cases,) who is flagged, as docs/comparables.md has it."""
    kms, ages = km_and_days(cases, table)
    masks, flags = [], []
    present = cases.select(km=pl.col("lat").is_not_nan(), days=pl.col("sold").is_not_null())
    for i, has in enumerate(present.to_dicts()):
        may = np.broadcast_to(allowed, kms.shape)[i]
        own = {unit: limit for unit, limit in within.items() if has[unit]}
        ladder = [{u: limit * 2**n for u, limit in own.items()} for n in range(21)]
        ladder += [{"km": rule["km"]} for rule in ladder if "km" in rule]
        for rule in [*ladder, {}]:
            mask = may & (kms[i] <= rule["km"] if "km" in rule else True)
            mask = mask & ((ages[i] >= 0) & (ages[i] <= rule["days"]) if "days" in rule else True)
            if mask.sum() >= needed:
                break
        masks.append(mask)
        flags.append(rule != within)
    return np.array(masks), flags


def distances_to(cases, table, masks, metric="euclidean"):
    found = cdist(cases["a", "b"].to_numpy(), table["a", "b"].to_numpy(), metric)
    return np.where(masks, found, np.inf)


def means(distances, outcomes, k, weights="uniform"):
    """Rows tied at the k-th place share what is left. With no row, it is the overall mean."""
    results = []
    for row in distances:
        if not (places := min(k, np.isfinite(row).sum())):
            results.append(outcomes.mean())
            continue
        tied = np.isclose(row, kth := np.sort(row)[places - 1], rtol=1e-9, atol=1e-12)
        nearer = (row < kth) & ~tied
        shares = nearer + tied * (places - nearer.sum()) / tied.sum()
        if weights == "triangular":
            width = row[~nearer & ~tied].min(initial=np.inf)
            shares = shares * (1 - np.where(shares > 0, row, 0) / width)
        results.append(np.average(outcomes, weights=shares))
    return results


RULES = st.sampled_from([{"km": 0.5}, {"km": 900}, {"days": 100}, BOTH, {"km": 1, "days": 20}])
SEEDS = st.integers(0, 10**6)


@settings(max_examples=25)
@given(
    SEEDS,
    RULES,
    st.sampled_from([1, 4, 25]),
    st.sampled_from(["euclidean", "cityblock", "chebyshev"]),
    st.sampled_from(["uniform", "triangular"]),
    st.booleans(),
    st.booleans(),
)
def test_predictions_equal_brute_force(seed, within, k, metric, weights, coarse, blanks):
    table, cases = sales(seed, 400, coarse, blanks), sales(seed + 1, 15, coarse, blanks)
    model = nw.KNNRegressor(k, within=within, metric=metric, weights=weights, **PLAIN)
    masks, flags = qualifying(cases, table, within, k)
    distances = distances_to(cases, table, masks, metric)
    expected = means(distances, table["price"].to_numpy(), k, weights)
    assert model.fit(table, "price").predict(cases) == pytest.approx(expected)
    assert model.explain(cases).checks["widened"].to_list() == flags
    found, rows = model.kneighbors(cases)
    assert found == pytest.approx(np.sort(distances)[:, :k])
    assert np.take_along_axis(distances, rows, 1) == pytest.approx(found)


@settings(max_examples=16)
@given(SEEDS, RULES, st.booleans(), st.booleans(), st.booleans())
def test_rows_left_out_equal_brute_force(seed, within, coarse, by_time, by_group):
    table = sales(seed, 150, coarse)
    groups = np.arange(150) % 7 if by_group else np.arange(150)
    allowed = groups[:, None] != groups
    if by_time:
        allowed &= km_and_days(table, table)[1] > 0
    model = nw.KNNRegressor(3, within=within, time="sold" if by_time else None, **PLAIN)
    checks = model.fit(table, "price", groups=groups if by_group else None).explain().checks
    masks, flags = qualifying(table, table, within, 3, allowed)
    expected = means(distances_to(table, table, masks), table["price"].to_numpy(), 3)
    assert checks["prediction"].to_list() == pytest.approx(expected)
    assert checks["widened"].to_list() == flags


def test_validation_chooses_k_under_the_limits():
    table, others = sales(0, 200), ~np.eye(200, dtype=bool)
    model = nw.KNNRegressor(max_neighbors=12, within=BOTH, **PLAIN).fit(table, "price")
    distances = distances_to(table, table, qualifying(table, table, BOTH, 5, others)[0])
    prices = table["price"].to_numpy()
    errors = [np.sqrt(np.mean((means(distances, prices, k) - prices) ** 2)) for k in range(1, 13)]
    assert model.scores_["rase"].to_list() == pytest.approx(errors)
    assert model.n_neighbors_ == np.argmin(errors) + 1
    assert model.kneighbors(n_neighbors=5)[0] == pytest.approx(np.sort(distances)[:, :5])


@pytest.mark.parametrize(
    "options",
    [
        {"metric": "cosine", "scale": "rank"},
        {"metric": "mahalanobis"},
        {"p": 3},
        {"summary": "linear"},
    ],
    ids=str,
)
def test_limits_that_bar_no_row_change_nothing(options):
    table, cases = sales(0, 300), sales(1, 40)
    free, bound = (
        nw.KNNRegressor(9, location=("lat", "lon"), within=within, **options).fit(table, "price")
        for within in (None, {"km": 500})
    )
    assert bound.predict(cases) == pytest.approx(free.predict(cases))
    assert bound.predict_interval(cases) == pytest.approx(free.predict_interval(cases))


@pytest.mark.parametrize(
    "kind", [nw.KNNRegressor, nw.KNNClassifier, nw.AutoKNNRegressor, nw.AutoKNNClassifier]
)
def test_every_model_keeps_to_the_limits_when_saved_and_in_any_order(kind, tmp_path):
    table, cases = sales(0, 300), sales(1, 30, blanks=True)
    if "Classifier" in kind.__name__:
        table = table.with_columns(pl.col("price") > 107)
    model = kind(within=BOTH).fit(table, "price")
    masks, flags = qualifying(cases, table, BOTH, 5)
    why = model.explain(cases)
    assert masks[why.neighbors["query"], why.neighbors["row"]].all()
    assert why.checks["widened"].to_list() == flags and 0 < sum(flags) < len(flags)
    predictions = pytest.approx(why.checks["prediction"].to_list())
    model.save(tmp_path / "m.nearwise")
    assert nw.load(tmp_path / "m.nearwise").predict(cases).tolist() == predictions
    assert kind(within=BOTH).fit(table.reverse(), "price").predict(cases).tolist() == predictions


def test_the_audit_compares_a_row_only_with_those_that_qualify():
    table = sales(0, 300).with_columns(lat=pl.col("lat") + (pl.int_range(300) < 20))
    table = table.with_columns(price=pl.col("price") + 200 * (pl.int_range(300) < 20))
    free, bound = (
        nw.KNNRegressor(5, within=within, **PLAIN).fit(table, "price").audit().rows
        for within in (None, {"km": 50})
    )
    assert free.filter(pl.col("row") < 20)["outcome_flag"].sum() > 10
    assert not bound.filter(pl.col("row") < 20)["outcome_flag"].any()


def test_predict_names_the_widened_rows_and_explain_says_how_far():
    table = sales(0, 300)
    model = nw.KNNRegressor(3, within={"km": 3}).fit(table, "price")
    cases = sales(1, 3).with_columns(lat=pl.Series([-37.8, -37.7, None]), lon=145.0)
    with pytest.warns(nw.Notice) as heard:
        model.predict(cases)
    assert [each.message.rows for each in heard if each.message.kind == "widened"] == [(1, 2)]
    why = model.explain(cases)
    assert why.checks["within_km"].to_list()[:2] == [3, 12]
    assert "It is compared only with cases within 3 km." in " ".join(why.sentences(0))
    assert "3 km, so it is compared with cases within 12 km" in " ".join(why.sentences(1))
    assert "has no 'lat/lon', so no limit applies" in " ".join(why.sentences(2))
    assert len(model.predict(cases[:0])) == len(model.explain(cases[:0]).checks) == 0


def test_ties_do_not_cost_rows_times_queries_in_memory(monkeypatch):
    monkeypatch.setattr(limited, "_BATCH_QUERIES", 200)
    table = sales(0, 4000).with_columns(a=(pl.col("a") > 0).cast(float), b=0.0)
    model = nw.KNNRegressor(3, within={"km": 500}, n_jobs=1, **PLAIN).fit(table, "price")
    expected = table[:400].join(table.group_by("a").mean(), on="a", maintain_order="left")
    model.predict(table[:1])
    tracemalloc.start()
    predictions, peak = model.predict(table[:400]), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert predictions == pytest.approx(expected["price_right"].to_numpy())
    assert peak < 200 * 2000 * 8  # less than one batch's distances


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"within": 2}, "km, days or both"),
        ({"within": {"miles": 2}}, "km, days or both"),
        ({"within": {"km": 0}}, r"within\['km'\] must be a positive number, but it is 0"),
        ({"within": {"days": "year"}}, "positive number"),
        ({"within": {"km": 2}, "exclude": ["lat"]}, "none was found. Name its latitude"),
        ({"within": {"days": 2}, "exclude": ["sold"]}, "no predictor holds dates"),
        ({"within": {"days": 2}, "time": "a"}, "not a predictor that holds dates"),
    ],
)
def test_unusable_limits_are_refused(options, message):
    with pytest.raises(nw.InputError, match=message):
        nw.KNNRegressor(3, **options).fit(sales(0, 30), "price")


def test_a_model_on_a_cluster_refuses_limits():
    table = pytest.importorskip("dask.dataframe").from_pandas(sales(0, 30).to_pandas())
    with pytest.raises(nw.InputError, match=r"cluster cannot have within\['km'\]"):
        nw.KNNRegressor(3, within=BOTH).fit(table, "price")


def test_time_and_location_say_which_of_several_columns_are_limited():
    table = sales(0, 200)
    other = sales(1, 200).select(built="sold", shop_lat="lat", shop_lon="lon")
    wide = other.hstack(table)
    with pytest.raises(nw.InputError, match=r"several: 'shop_lat/shop_lon', 'lat/lon'.*location"):
        nw.KNNRegressor(3, within=BOTH).fit(wide, "price")
    with pytest.raises(nw.InputError, match=r"several: 'built', 'sold'. Name it in time"):
        nw.KNNRegressor(3, within=BOTH, location=("lat", "lon")).fit(wide, "price")
    model = nw.KNNRegressor(3, within=BOTH, location=("lat", "lon"), time="sold")
    rows = model.fit(wide, "price").kneighbors(wide[:20])[1]
    assert np.take_along_axis(qualifying(table[:20], table, BOTH, 3)[0], rows, 1).all()


def test_the_commands_agree_with_python(tmp_path, capsys):
    table, cases = sales(0, 200), sales(1, 8)
    old, new, saved, out = (str(tmp_path / n) for n in ("a.csv", "b.csv", "m.nearwise", "o.csv"))
    table.write_csv(old)
    cases.write_csv(new)
    model = nw.KNNRegressor(3, within=BOTH).fit(table, "price")
    limits = ["--within-km", "3", "--within-days", "200"]
    assert not main(["fit", old, "-t", "price", "--textbook", "-k", "3", *limits, "--model", saved])
    assert not main(["predict", saved, new, "-o", out])
    why = model.explain(cases)
    assert pl.read_csv(out)["prediction"].to_list() == pytest.approx(why.checks["prediction"])
    assert pl.read_csv(out)["widened"].to_list() == why.checks["widened"].to_list()
    struck = why.neighbors["row"][0]
    capsys.readouterr()
    assert not main(["explain", saved, new, "--row", "1", "--without", f"{struck + 1}", "--json"])
    [checks] = json.loads(capsys.readouterr().out)["checks"]
    expected = model.explain(cases, without=struck).checks["prediction"][0]
    assert checks["prediction"] == pytest.approx(expected) != why.checks["prediction"][0]
