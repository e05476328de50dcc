"""`inspect`, `fit`, `neighbors` and Python make the same of each column."""

import json
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import nearwise as nw

pytestmark = pytest.mark.brief_learning
DATA = Path(__file__).parents[1] / "files"
GAS = DATA / "code-for-missing.csv"
random = np.random.default_rng(0)
ROWS = np.arange(300)


def whole(low, high, size=300):
    return random.integers(low, high, size)


CATEGORIES = {
    **dict.fromkeys(["store_id", "StoreID", "storeid", "id_store", "store"], whole(1, 31)),
    **dict.fromkeys(["lot no", "Machine Number", "product_code", "check_in_id"], whole(1, 9)),
    **dict.fromkeys(["zip", "ZipCode", "home postcode"], random.choice(whole(1e4, 1e5, 40), 300)),
    **dict.fromkeys(["PolicyNum", "ref_no", "Number"], whole(41e4, 42e4, 100).repeat(3)),
    "policy_id": [f"P{row // 3}" for row in ROWS],
}
IDENTIFIERS = {
    **dict.fromkeys(["claim_id", "PolicyNum", "Serial", "ref no", "column 1"], whole(1e6, 1e7)),
    **dict.fromkeys(["lot no", "Sample No"], random.permutation(400)[:300] + 500),
    **dict.fromkeys(["n", "X"], ROWS + 1),
    "Unnamed: 0": ROWS % 100,
    "Sample code number": np.append(whole(6e4, 1e6, 110), whole(1e6, 14e5, 190)),
    "row_id": ROWS // 2,
}
QUANTITIES = {
    **dict.fromkeys(["Number", "number of visits", "visitor number", "paid"], whole(300, 9000)),
    **dict.fromkeys(["cetane number", "week_number", "ID mm", "id_count"], whole(30, 53)),
    **dict.fromkeys(["claim_num", "lines of code", "num_store"], random.geometric(0.4, 300) - 1),
    **dict.fromkeys(["day", "cycle number"], ROWS + 1),
    "Reynolds number": random.choice([20_000, 40_000, 60_000, 80_000], 300),
    "year_no": whole(1990, 2020),
    "column 1": random.lognormal(11, 2, 300).astype(int),
}
CASES = [
    pytest.param(name, values, role, id=f"{name}-{role}")
    for role, group in [
        ("category", CATEGORIES),
        ("left out", IDENTIFIERS),
        ("quantity", QUANTITIES),
    ]
    for name, values in group.items()
]


def roles(run, file):
    return {c["name"]: c["role"] for c in json.loads(run("inspect --json", file).out)["columns"]}


def r2(result):
    assert result.status == 0, result.err
    return json.loads(result.out)["scores"]["r2"]


@pytest.mark.notices("codes_as_categories", "column_left_out")
@pytest.mark.parametrize(("name", "values", "role"), CASES)
def test_codes_are_categories_counts_are_numbers_and_ids_are_left_out(run, name, values, role):
    x, y = np.random.default_rng(1).normal(size=(2, 300))
    table = pl.DataFrame({name: values, "column 2": x, "column 3": y})
    table.write_parquet("t.parquet")
    assert roles(run, "t.parquet")[name].startswith(role)
    settings = {"category": {"categorical": [name]}, "left out": {"features": ["column 2"]}}
    X = table[:, :2].to_numpy() if role == "quantity" else table[:, :2]
    expected = nw.KNNRegressor(3, **settings.get(role, {})).fit(X, y).kneighbors()[0]
    assert_allclose(nw.KNNRegressor(3).fit(table, "column 3").kneighbors()[0], expected)
    listed = run("neighbors t.parquet -k 3 --exclude", Path("column 3")).table
    assert_allclose(listed["distance"], expected.ravel(), atol=1e-6)


@pytest.mark.parametrize("shape", ["rounded", "skewed", "rising", "bent"])
def test_large_measurements_without_a_header_are_quantities(run, shape):
    prices, noise = whole(200_000, 390_000), random.normal(size=300)
    columns = {
        "rounded": [prices.round(-2), noise],
        "skewed": [random.lognormal(13, 0.5, 300).astype(int), noise],
        "rising": [prices, prices / 50_000 + noise],
        "bent": [prices, ((prices - 295_000) / 40_000) ** 2 + noise],
    }
    pl.DataFrame(columns[shape]).write_csv("t.csv", include_header=False)
    assert roles(run, "t.csv")["column 1"] == "quantity"


@pytest.mark.parametrize(
    ("file", "name", "role"),
    [
        ("count-named-number.csv", "Number", "quantity"),
        ("policy-number.csv", "PolicyNum", "category"),
        ("headless-id.csv", "column 1", "left out: identifies rows"),
    ],
)
def test_ids_and_counts_in_files(run, file, name, role):
    assert roles(run, DATA / file)[name] == role


def test_a_store_code_predicts_and_can_be_made_a_quantity(run):
    stores, x = whole(0, 200, 3000), random.normal(size=3000)
    y = random.normal(0, 2, 200)[stores] + x + random.normal(0, 0.3, 3000)
    table = pl.DataFrame({"store_id": stores, "x": x, "y": y})
    with pytest.warns(nw.Notice, match=r"as_number=\['store_id'\]"):
        assert nw.AutoKNNRegressor().fit(table[:2500], "y").score(table[2500:], "y") > 0.95
    table.write_csv("t.csv")
    assert "--as-number store_id" in run("inspect t.csv").err
    plain = nw.KNNRegressor(5).fit(table[:, :2].to_numpy(), y).evaluate()["r2"]
    assert nw.KNNRegressor(5, as_number=["store_id"]).fit(table, "y").evaluate()["r2"] == plain
    assert r2(run("fit t.csv -t y --textbook -k 5 --json --as-number store_id")) == plain


def test_the_advised_time_column_gives_the_promised_score(run):
    days = np.arange(760)
    size = random.uniform(90, 110, 760)
    price = size * 1.08 ** (days / 365) * random.normal(1, 0.01, 760)
    table = pl.DataFrame({"date": np.datetime64("2021-01-01") + days, "size": size, "y": price})
    table[:730].write_csv("past.csv")
    table[730:].write_csv("next.csv")
    finding = json.loads(run("fit past.csv -t y --json").out)["findings"][0]
    assert "--time date" in finding["message"]
    timed = run("fit past.csv -t y --json --time date --model m")
    assert r2(timed) == pytest.approx(finding["figures"]["stricter"], abs=0.01)
    assert r2(run("evaluate m next.csv --json")) > 0.9
    assert r2(run("fit past.csv -t y --json --time date --exclude date")) < 0.7


@pytest.mark.notices("missing_code", "rows_left_out")
def test_a_shared_code_for_missing_is_read_so_by_every_command(run):
    fitted = run("fit -t gas --json", GAS)
    assert r2(fitted) == pytest.approx(0.91, abs=0.01)
    for result in (fitted, run("inspect", GAS), run("neighbors", GAS)):
        assert "-200 is read as missing in 'temp', 'humidity', 'gas'" in result.err
    assert "-200" not in run("inspect", GAS).out
    assert run("neighbors", GAS).out == run("neighbors --missing -200", GAS).out
    assert nw.AutoKNNRegressor().fit(nw.read_table(GAS), "gas").evaluate()["r2"] == r2(fitted)
    undone = run("fit -t gas --json", GAS, re.search(r"--not-missing -\d+", fitted.err)[0])
    assert r2(undone) < 0.1 and "-200" not in undone.err


@pytest.mark.notices("gaps")
def test_a_code_in_the_target_alone_is_named_and_the_remedy_reaches_new_rows(run):
    table = nw.read_table(GAS)
    table.filter(pl.col("temp") != -200).write_csv("t.csv")
    remedy = re.search(r"pass (--missing -200)\.", run("fit t.csv -t gas").err)[1]
    assert remedy in run("inspect t.csv").err
    assert r2(run("fit t.csv -t gas --json --model m", remedy)) > 0.9
    loaded = nw.load("m")
    assert loaded.get_params()["missing"] == [-200]
    expected = loaded.predict(nw.read_table(GAS, missing=-200))
    assert_allclose(loaded.predict(table), expected)
    assert_allclose(run("predict m", GAS).table["prediction"], expected, rtol=1e-6)


def test_a_missing_zero_leaves_false_alone(run):
    flags = ROWS % 2 == 0
    pl.DataFrame({"flag": flags, "y": 5 + flags + random.random(300)}).write_csv("t.csv")
    uses = json.loads(run("fit t.csv -t y --textbook --missing 0 --json").out)["columns"]
    assert uses["flag"] == "category, 2 levels"
