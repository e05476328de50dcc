import re

import matplotlib as mpl
import numpy as np
import polars as pl
import pytest
from bs4 import BeautifulSoup

import nearwise as nw
from nearwise.cli import main
from nearwise.diagnostics.charts import MAX_BRIEF

pytestmark = pytest.mark.brief_learning
FEATURES = ["heat", "line", "noise"]


def cells_of(table):
    return [[cell.text for cell in row.select("th, td")] for row in table.select("tr")]


def run(*arguments):
    try:
        status = main([str(argument) for argument in arguments])
    except SystemExit as stop:
        status = stop.code
    assert not status


def test_the_first_screen_has_the_honest_scores_of_three_models(lots, page_of):
    table = lots.filter(lots["strength"] < 100)
    models = [kind(features=FEATURES) for kind in (nw.AutoKNNRegressor, nw.KNNRegressor)]
    scores = [model.fit(table, "strength").evaluate()["rase"] for model in models]
    page = page_of(models[0])
    labels, _, shown = zip(*cells_of(page.select_one(".cards table")), strict=True)
    assert labels == ("This model", "Textbook model", "Baseline")
    expected = [*scores, table["strength"].std(ddof=0)]
    np.testing.assert_allclose(np.array(shown, float), expected, rtol=5e-3)
    assert page.select_one(".verdict").text == models[0].describe()["answer"]
    titles = {title.text for title in page.select("figcaption")}
    assert "heat" in titles
    assert not {"Double lift", "Lift"} & titles


def test_a_useless_model_and_a_leak_are_called_so(lots, page_of):
    useless = page_of(nw.KNNClassifier(features=["noise"]).fit(lots, "grade"))
    assert "no better than always giving" in useless.select_one(".serious").text
    leaky = lots.with_columns(code=pl.col("grade") + "ed")
    page = page_of(nw.KNNClassifier(features=["heat", "code"]).fit(leaky, "grade"))
    assert "'code' gives 'grade' away" in page.select_one(".serious").text


@pytest.fixture
def private_file(lots, tmp_path):
    """A file with columns that have no role, and cells that the reader's notes quote."""
    table = lots.select(
        pl.format("PATIENT-{}", pl.int_range(300)).alias("patient"),
        "lot",
        *FEATURES,
        pl.format("0077{}", pl.int_range(300) + 1000).alias("phone"),
        pl.lit("SECRET").alias("remark"),
        "strength",
    )
    path = tmp_path / "lots.csv"
    path.write_text("Export for SECRET\n\n" + table.write_csv())
    return path


def test_columns_without_a_role_stay_off_the_page(private_file, tmp_path):
    report = tmp_path / "report.html"
    options = ["--target", "strength", "--id", "lot", "--exclude", "remark", "--textbook"]
    run("fit", private_file, *options, "--report", report)
    html = report.read_text("utf-8")
    assert "LOT-0017" in html
    assert "Left out above the table: line 1." in html
    assert "--exclude remark" in html
    assert not re.search("SECRET|PATIENT-|00771", html)


@pytest.mark.notices("outliers")
def test_without_rows_no_record_shows(lots, page_of):
    table = lots.with_columns(lots["noise"].clone().scatter(40, 54321.0))
    model = nw.KNNRegressor(features=FEATURES, id="lot").fit(table, "strength")
    records = r"LOT-|987\.[67]|54,?321|[Rr]ows? (18|41)\b"
    assert len({found[0][:3] for found in re.finditer(records, page_of(model).text)}) >= 4
    page = page_of(model, rows=False)
    assert not re.search(records, page.text)
    assert max(len(cloud.select("circle")) for cloud in page.select(".dots")) <= 300 / 5


@pytest.mark.notices("k_at_limit", "outliers")
def test_several_targets_get_an_overview_and_a_chapter_each(lots, page_of):
    model = nw.KNNRegressor(features=["heat", "line"]).fit(lots, ["strength", "noise"])
    page = page_of(model)
    overview = cells_of(page.select_one("table"))[1:]
    for line, (name, scores) in zip(overview, model.evaluate().items(), strict=True):
        assert (line[0], float(line[3])) == (name, pytest.approx(scores["rase"], rel=1e-3))
    assert [title.text for title in page.select(".chapter")] == ["strength", "noise"]
    ids = [element["id"] for element in page.select("[id]")]
    assert len(ids) == len(set(ids))
    assert {link["href"][1:] for link in page.select("a")} <= set(ids)


@pytest.mark.notices("k_at_limit")
def test_many_groups_leave_the_page_small(written):
    random = np.random.default_rng(0)
    x, groups = random.normal(size=3000), random.integers(0, 24, 3000)
    table = pl.DataFrame({"x": x, "group": groups, "y": x + random.normal(size=3000)})
    path = written(nw.KNNRegressor(by="group").fit(table, "y"))
    assert path.read_text("utf-8").count('class="chapter"') == MAX_BRIEF
    assert path.stat().st_size < 3_000_000


@pytest.mark.notices("outliers")
@pytest.mark.parametrize(
    "settings",
    [
        {"validation": "part", "weights": "distance", "max_neighbors": 12},
        {"validation": 0.3, "scale": "robust", "loss": "absolute", "feature_weights": {"heat": 2}},
        {"time": "row", "exposure": "heat", "by": "line"},
    ],
)
def test_the_code_on_the_page_makes_the_same_model(lots, page_of, settings):
    model = nw.KNNRegressor(features=FEATURES, **settings).fit(lots, "strength", "heat")
    again = eval(
        page_of(model).select_one("pre").text, {"nearwise": nw, "X": lots, "y": "strength"}
    )
    np.testing.assert_array_equal(again.predict(lots), model.predict(lots))


def test_python_finds_a_repeated_id_and_says_what_describe_says(page_of):
    random = np.random.default_rng(0)
    lot = np.repeat(np.arange(60), 5)
    x, y = random.normal(size=(2, 60))[:, lot] + random.normal(0, 0.01, (2, 300))
    table = pl.DataFrame({"lot": [f"L{number}" for number in lot], "x": x, "y": y})
    model = nw.KNNRegressor(id="lot").fit(table.sample(300, shuffle=True, seed=0), "y")
    said = {remark["kind"]: remark["message"] for remark in model.describe()["remarks"]}
    assert "groups='lot'" in said["repeated_id"]
    assert [each.text for each in page_of(model).select(".serious")] == list(said.values())


def test_the_page_depends_on_neither_matplotlib_settings_nor_saving(lots, written, tmp_path):
    model = nw.KNNClassifier(features=FEATURES).fit(lots, "grade")
    first = written(model).read_bytes()
    model.save(tmp_path / "model.nearwise")
    with mpl.rc_context({"text.usetex": True, "savefig.bbox": "tight", "axes.facecolor": "k"}):
        assert written(nw.load(tmp_path / "model.nearwise")).read_bytes() == first


@pytest.mark.parametrize("rows", [True, False])
@pytest.mark.parametrize(
    ("kind", "x", "y"),
    [
        (nw.KNNRegressor, [0, 1, 3], [1, 2, 4]),
        (nw.KNNRegressor, range(12), [5] * 12),
        (nw.KNNRegressor, [1] * 12, range(-6, 6)),
        (nw.KNNClassifier, [0, 1, 2, 3, 4, np.nan], list("aaaaab")),
        (nw.AutoKNNClassifier, range(8), list("aaaabbbb")),
    ],
)
def test_degenerate_tables_get_a_page_without_nonsense(page_of, kind, x, y, rows):
    page = page_of(kind().fit(np.array(x, float)[:, None], list(y)), rows=rows)
    assert page.select("svg")
    assert not re.search(r"\b(nan|inf)\b", str(page.main))


def test_a_failed_report_keeps_the_earlier_file(tmp_path):
    path = tmp_path / "report.html"
    path.write_text("earlier")
    with pytest.raises(nw.InputError, match="too few rows"):
        nw.KNNRegressor(1).fit([[0.0]], [1.0]).report(path)
    assert path.read_text() == "earlier"


def test_a_total_that_is_far_off_and_a_blend_are_on_the_first_screen(page_of):
    x, y = np.arange(100.0)[:, None], np.tile([1, 1, 1, 1, 6.0], 20)
    page = page_of(nw.KNNRegressor(9, summary="median").fit(x, y))
    assert "total is 200.0% of the predicted" in page.select_one(".findings").text
    assert "blended" not in page.select_one(".method").text
    page = page_of(nw.KNNRegressor(9, credibility=50).fit(x, y))
    assert "blended with the overall figure" in page.select_one(".method").text


def test_python_compares_with_a_current_model_and_by_segments(lots, page_of):
    model = nw.KNNRegressor(5, features=["heat", "line"], validation="part").fit(lots, "strength")
    current = 20 + 3 * lots["heat"]
    page = page_of(
        model, current=current, segments=["line", lots["part"], lots["grade"].to_numpy()]
    )
    shown = {label: text for label, _, text in cells_of(page.select_one(".cards table"))}
    assert float(shown["Current model"]) == pytest.approx(model.compare(current)[0]["rase"], 5e-3)
    titles = {caption.text for caption in page.select("figcaption")}
    assert {"Double lift", "Totals by line", "Totals by part", "Totals by segment 3"} <= titles


@pytest.mark.notices("outliers")
@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("grade", {"segments": "line"}, "classifies"),
        ("strength", {"current": "line"}, "'line' must hold numbers"),
        ("strength", {"current": [1.0, 2.0]}, "2 rows"),
        ("strength", {"segments": ["part"]}, "holds no column 'part'"),
    ],
)
def test_a_comparison_that_cannot_be_made_is_refused(lots, written, target, options, message):
    kind = nw.KNNClassifier if target == "grade" else nw.KNNRegressor
    with pytest.raises(nw.InputError, match=message):
        written(kind(5, features=["heat", "line"]).fit(lots, target), **options)


@pytest.mark.notices("rate")
def test_the_current_model_scores_the_same_in_the_report_as_a_rate_or_an_amount(tmp_path):
    random = np.random.default_rng(0)
    age, years = random.uniform(18, 80, 2000), random.uniform(0.1, 1, 2000)
    rate = 20 / age
    table = pl.DataFrame({"age": age, "years": years, "claims": random.poisson(rate * years)})
    marks = np.where(np.arange(2000) % 4, "train", "test")
    model, tables = nw.KNNRegressor(50, exposure="years", validation=marks).fit(table, "claims"), []
    for current in (rate, rate * years):
        model.report(path := tmp_path / "report.html", current=current)
        page = BeautifulSoup(path.read_text(encoding="utf-8"), "html.parser")
        tables.append([cells_of(each) for each in page.select("table")])
    assert any("Current model" in row for cells in tables[0] for row in cells)
    assert tables[0] == tables[1]
