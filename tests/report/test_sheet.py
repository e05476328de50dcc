"""The sheet for a case: what it says, and that it adds up as it is printed."""

import io
import json
import re
import shutil
import zipfile

import numpy as np
import polars as pl
import pytest
from bs4 import BeautifulSoup

import nearwise as nw
from nearwise.cli import main
from nearwise.report.sheet import sheet_bytes

pytestmark = [pytest.mark.brief_learning, pytest.mark.filterwarnings("ignore::nearwise.Notice")]
FEATURES = ["area", "age", "type"]


@pytest.fixture(scope="module")
def homes():
    random, count = np.random.default_rng(0), 300
    area, age = random.integers(50, 250, count), random.integers(0, 90, count)
    kind, years = random.choice(["flat", "house"], count), random.uniform(0.2, 1, count).round(2)
    price = 6000 * area * (1 - age / 300) * (1 + 0.3 * (kind == "house"))
    price = (price * random.lognormal(0, 0.1, count)).round(-2)
    return pl.DataFrame(
        {"deed": [f"D{n}" for n in range(count)], "area": area, "age": age, "type": kind}
        | {"years": years, "price": price, "bore": 25.4 + price / 1e9, "gain": price - 9e5}
        | {"claims": random.poisson(years * area / 100), "band": np.where(price > 9e5, "hi", "lo")}
    )


@pytest.fixture(scope="module")
def model(homes):
    return nw.AutoKNNRegressor(id="deed", features=FEATURES).fit(homes[5:], "price")


def pages(model, X=None, **asked):
    return BeautifulSoup(sheet_bytes(model._model, X, **asked), "html.parser").select("article")


def number(text):
    return float(text.replace(",", "").replace("−", "-").removesuffix("%") or 0)


def table(page, name, cells):
    return {
        row.th.text: [cell.text for cell in row.select(cells)]
        for row in page.select(f".{name} tr:has(th[scope=row])")
    }


@pytest.mark.parametrize(
    ("estimator", "target"),
    [
        (nw.AutoKNNRegressor(), "price"),
        (nw.AutoKNNRegressor(), "bore"),
        (nw.KNNRegressor(9, summary="linear", credibility=2), "gain"),
        (nw.KNNRegressor(6, summary="huber", cap=1e6), "price"),
        (nw.AutoKNNRegressor(exposure="years"), "claims"),
        (nw.AutoKNNClassifier(), "band"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_every_table_adds_up_as_printed(homes, estimator, target):
    model = estimator.set_params(features=FEATURES).fit(homes[5:], target)
    exact = model.predict_proba(homes[:4]).max(1) * 100 if target == "band" else None
    if exact is None:
        exact = model.predict(homes[:4]) / (homes["years"][:4] if target == "claims" else 1)
    for page, truth in zip(pages(model, homes[:4]), exact, strict=True):
        *steps, end = (number(cells[-2]) for cells in table(page, "bridge", "td").values())
        unit = number(page.footer.text.split("nearest ")[1].split(", ")[0])
        assert sum(steps) == pytest.approx(end, abs=unit / 100)
        assert abs(end - truth) <= unit / 1.99
        *lines, weights, parts = table(page, "grid", "span").values()
        weights, (total, *parts) = list(map(number, weights[1:])), map(number, parts)
        assert sum(weights) == pytest.approx(100)
        assert sum(parts) == pytest.approx(total, abs=unit / 100)
        assert total == (steps[0] if target == "band" else end)
        if target != "band":
            *lines, adjusted = (
                [*map(number, line[1:])] for line in lines[2 * (target == "claims") :]
            )
            assert np.sum(lines, axis=0) == pytest.approx(adjusted, abs=unit / 100)
            assert np.multiply(adjusted, weights) / 100 == pytest.approx(parts, abs=1.5 * unit)


def test_a_page_names_rows_by_id_and_has_the_range_and_the_checks(homes, model):
    [page], why = pages(model, homes[:1], level=0.8), model.explain(homes[:1])
    heaviest = why.neighbors.sort("weight", descending=True)["id"][:5].to_list()
    others = f"{why.checks['neighbors'][0] - 5} others"
    assert page.h1.text == "D0"
    assert [th.text for th in page.select("thead th")] == ["This case", *heaviest, others]
    ends = page.select("p")[1].text.removesuffix(".").split("between ")[1].split(" and ")
    assert list(map(number, ends)) == pytest.approx(model.predict_interval(homes[:1], 0.8)[0], 0.02)
    assert len(page.select("li")) == 3 and page.select("svg circle")
    [far] = pages(model, homes[:1], changes={"area": 900}, without=heaviest[0])
    assert "'area' is 900, outside" in far.select_one("li.warning").text
    assert "struck out" in far.text and heaviest[0] not in far.thead.text


@pytest.fixture(scope="module")
def sales():
    """Houses in nine suburbs, with more columns than a grid has rows, and no `id` setting."""
    random, count = np.random.default_rng(1), 400
    east, north = random.integers(0, 3, (2, count))
    sizes = {f"x{j}": random.normal(size=count).round(2) for j in range(12)}
    rooms = random.integers(1, 4, count)
    return pl.DataFrame(
        {"address": [f"{n} Elm St" for n in random.permutation(count)]}
        | {"agent": random.choice(list("ABC"), count), "rooms": rooms}
        | sizes
        | {"suburb": [f"S{e}{n}" for e, n in zip(east, north, strict=True)]}
        | {"lat": -37.8 + (north + random.random(count)) / 50}
        | {"lon": 145 + (east + random.random(count)) / 50}
        | {"sold": np.datetime64("2024-01-01") + random.integers(0, 300, count)}
        | {"price": 3e5 * rooms + 2e4 * sum(sizes.values()) + random.normal(0, 1e4, count)}
    )


@pytest.fixture(scope="module")
def valuer(sales):
    settings = {"feature_weights": {"rooms": 20}, "location": ("lat", "lon")}
    model = nw.KNNRegressor(40, summary="linear", credibility=10, **settings)
    return model.fit(sales[1:], "price")


def test_a_page_says_which_case_it_is_and_where_and_when_the_comparables_were(sales, valuer):
    [page] = pages(valuer, sales[:1])
    facts = {dt.text: dt.find_next("dd").text for dt in page.select("dt")}
    assert page.h1.text == sales["address"][0]
    assert (facts["suburb"], facts["sold"]) == (sales["suburb"][0], str(sales["sold"][0]))
    assert f"the same rooms ({sales['rooms'][0]})" in page.text
    notes = table(page, "grid", "small")
    rows = [int(th.text.removeprefix("Row ")) + 1 for th in page.select("thead th")[1:-1]]
    assert list(notes)[1:4] == ["suburb", "Location", "sold"]
    assert notes["suburb"][1:] == sales["suburb"].gather(rows).to_list()
    assert notes["sold"][1:] == list(map(str, sales["sold"].gather(rows)))
    assert len(notes["Location"]) == 5 and all("km away" in note for note in notes["Location"])


def test_smaller_adjustments_and_credibility_are_spelled_out_in_figures(sales, valuer):
    [page] = pages(valuer, sales[:1])
    steps = table(page, "bridge", "td")
    why, size, _ = steps["Smaller adjustments"]
    assert sum(number(part.split()[-1]) for part in why.split("; ")) == number(size)
    largest = set(table(page, "grid", "small")["Smaller adjustments"])
    assert largest and largest <= {f"e.g. {name}" for name in sales.columns}
    trust, wider = re.search(r"(\d+)%.* suggest ([\d,]+)", steps["Second opinion"][0]).groups()
    assert int(trust) == 100 * 40 / (40 + 10)
    assert number(wider) == pytest.approx(sales["price"][1:].mean(), abs=100)


def test_labels_replace_names_and_codes_everywhere_and_move_no_figure(homes):
    rows = homes.select("band", "area", kind=pl.col("type").replace({"flat": "u:1", "house": "h"}))
    model = nw.KNNClassifier(9, feature_weights={"kind": 0.01}).fit(rows, "band")
    labels = {"kind": "Home", "kind:u:1": "unit", ("kind", "h"): "house", "area": "Floor"}
    labels |= {"band": "Class", "band:hi": "dear", "band:lo": "cheap"}
    [plain], [worded] = (
        pages(model, rows=0, changes={"area": 900, "kind": "u:1"}, labels=each)
        for each in (None, labels)
    )
    raw = re.compile(r"\b(kind|u:1|h|area|band|hi|lo)\b")
    assert raw.search(plain.get_text(" ")) and not raw.search(worded.get_text(" "))
    assert "'Floor' were 900 and 'Home' were unit" in worded.text
    assert table(worded, "grid", "span")["Weight"] == table(plain, "grid", "span")["Weight"]
    for key, message in {"knd": "'kind'", "kind:x": "'u:1'", "area:big": "a number"}.items():
        with pytest.raises(nw.InputError, match=message):
            pages(model, rows=0, labels={key: "word"})


def test_a_flag_or_a_labelled_number_is_not_averaged(homes):
    rows = homes.select(
        "price", "area", pool=(homes["type"] == "house").cast(int), grade=homes["age"] // 30
    )
    weights = {"pool": 0.01, "grade": 0.01}
    model = nw.KNNRegressor(40, summary="linear", feature_weights=weights).fit(rows, "price")
    [page] = pages(model, rows=0, changes={"pool": 1, "grade": 0}, labels={"grade:0": "new"})
    steps = table(page, "bridge", "td")
    assert steps["pool"][0].startswith("“1” here, but “0” in ")
    assert steps["grade"][0].startswith("“new” here, but something else in ")


def test_a_page_says_what_the_case_lacks(homes, model):
    whole, lacking = pages(model, homes[:2].with_columns(area=pl.Series([90, None])))
    assert "No value was given for area, so" in lacking.text and "No value" not in whole.text


def test_a_long_fraction_is_rounded(homes, model):
    [page] = pages(model, homes[:1], changes={"age": 0.249770432})
    assert table(page, "grid", "small")["age"][0] == "0.2498"


def test_a_case_with_a_blank_id_is_named_by_its_row(homes, model):
    case = homes[:1].to_pandas().astype({"deed": "string"})
    case.loc[0, "deed"] = None
    assert pages(model, case)[0].h1.text == "Row 0"


def test_a_training_row_s_range_is_around_its_out_of_fold_estimate(homes):
    table = homes.with_columns(homes["price"].clone().scatter(7, 4e6))
    model = nw.AutoKNNRegressor(features=FEATURES).fit(table, "price")
    sheet = model.explain(rows=7).sheet()
    assert sheet["estimate"] == pytest.approx(model._model.training_predictions()[7])
    assert sheet["estimate"] / 2 < sheet["lower"] < sheet["estimate"] < sheet["upper"] < 3e6


def test_the_workbook_holds_the_page_s_figures_as_numbers(homes, model, tmp_path):
    model.sheet(tmp_path / "s.xlsx", homes[:2])
    sheets = pl.read_excel(tmp_path / "s.xlsx", sheet_id=0, has_header=False)
    assert list(sheets) == ["1 D0", "2 D1"]
    for sheet, page in zip(sheets.values(), pages(model, homes[:2]), strict=True):
        [row] = (row[2:] for row in sheet.rows() if row[0] == "Adjusted")
        assert list(map(float, row)) == list(
            map(number, table(page, "grid", "span")["Adjusted"][1:])
        )


def test_a_user_s_text_stays_text():
    names = ["=1+1", "<script>x</script>", "<r><t>x</t></r>", "a/b:'c'"]
    rows = pl.DataFrame({"id": names, "<b>": names[::-1], "x": range(4), "y": [1.0, 2, 3, 4]})
    model = nw.KNNRegressor(3, id="id", features=["<b>", "x"]).fit(rows, "y")
    found = pages(model)
    assert [page.h1.text for page in found] == names
    assert not any(page.select("script, r, th b") for page in found)
    with zipfile.ZipFile(io.BytesIO(sheet_bytes(model._model, kind="xlsx"))) as book:
        assert not any(b"<f>" in book.read(n) or b"<r>" in book.read(n) for n in book.namelist())


def test_a_case_that_nothing_may_be_compared_with_still_has_a_page(homes):
    model = nw.KNNRegressor(3, time="n", features=FEATURES).fit(homes.with_row_index("n"), "price")
    assert "No past case" in pages(model, rows=0)[0].text
    assert sheet_bytes(model._model, kind="xlsx", rows=0)


def test_a_wrong_name_or_too_many_cases_is_refused_and_writes_nothing(model, tmp_path):
    with pytest.raises(nw.InputError, match=r"\.html or \.xlsx"):
        model.sheet(tmp_path / "s.pdf", rows=0)
    with pytest.raises(nw.InputError, match="1 to 200 cases"):
        model.sheet(tmp_path / "s.html")
    assert not list(tmp_path.iterdir())


def test_the_command_writes_a_sheet_and_asks_what_if(homes, model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model.save("m")
    homes[:5].write_csv("new.csv")
    homes[:5].drop("age").write_csv("ageless.csv")
    assert main(["explain", "m", "new.csv", "--output", "s.html", "--label", "age=Years"]) == 0
    written = BeautifulSoup((tmp_path / "s.html").read_text("utf-8"), "html.parser")
    assert [h1.text for h1 in written.select("h1")] == homes["deed"][:5].to_list()
    assert "Years" in [dt.text for dt in written.select("dt")]

    def predicted(*words):
        capsys.readouterr()
        assert main(["explain", "m", *words, "--set", "area=75", "--set", "age=3", "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    expected = model.predict(homes[1].with_columns(area=75, age=3))[0]
    for name in ("new.csv", "ageless.csv"):
        assert predicted(name, "--row", "2")["checks"][0]["prediction"] == pytest.approx(expected)
    own = predicted("--row", "2")
    assert 2 not in [line["row"] for line in own["neighbors"]] and own["adjustments"]
    assert "if 'area' were 75 and 'age' were 3" in " ".join(own["sentences"][0])


def test_a_crowded_sheet_prints_on_one_page(tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    X = np.random.default_rng(0).normal(size=(300, 12))
    rows = pl.DataFrame(X, [f"a column with a long name, number {j}" for j in range(12)])
    rows = rows.with_columns(
        y=np.exp(X.sum(1) / 4) * 1e6, id=pl.format("{} " + "Long St " * 9, pl.row_index())
    )
    model = nw.KNNRegressor(40, summary="linear", credibility=3, cap=2e6, id="id").fit(rows, "y")
    model.sheet(
        tmp_path / "s.html", rows=[0, 1], without=rows["id"][9], changes={rows.columns[0]: 99}
    )
    with playwright.sync_playwright() as driver:
        flags = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
        browser = driver.chromium.launch(executable_path=chromium, args=flags)
        page = browser.new_context(offline=True).new_page()
        page.goto((tmp_path / "s.html").as_uri())
        for paper in ("A4", "Letter"):
            assert len(re.findall(rb"/Type /Page\b", page.pdf(format=paper))) == 2
