"""What the page says is what its tables and charts show."""

import re

import numpy as np
import polars as pl
import pytest
from matplotlib.colors import to_hex

import nearwise as nw
from nearwise import plots
from nearwise.report.canvas import BLUE, CLASS_COLOURS, short_apart
from nearwise.report.headline import score_text

pytestmark = pytest.mark.brief_learning


def columns_of(case):
    header, *lines = [[cell.text for cell in row.select("th, td")] for row in case.select("tr")]
    return dict(zip(header, zip(*lines, strict=True), strict=True))


def cases_saying(page, words):
    cases = [case for case in page.select(".case") if words in case.summary.text]
    assert cases
    return cases


@pytest.fixture(scope="module")
def islands():
    """One island has one species, one has two far apart, and one is large enough to lend rows."""
    random = np.random.default_rng(0)
    island = np.repeat(["lone", "apart", "mixed"], [52, 168, 124])
    is_other = (random.uniform(size=344) < 0.5) & (island != "lone")
    bill = random.normal(size=344) + is_other * np.where(island == "apart", 20, 2)
    table = pl.DataFrame({"island": island, "bill": bill, "kind": np.where(is_other, "b", "a")})
    return nw.KNNClassifier(by="island").fit(table, "kind")


def test_groups_count_each_row_once_and_method_names_their_models(islands, page_of):
    page = page_of(islands)
    assert "From 344 rows" in page.select_one("#target-1-ranges").text
    assert "by a model for each island: 3 in all" in page.select_one("#record li").text
    assert "small and new groups" in page.select_one("#target-1-k h2").text
    assert "lone" not in page.select_one("#target-1 .findings").text
    assert "no need" in page.select_one("#target-1-groups").text


def test_an_error_of_zero_at_every_k_is_a_flat_line_on_a_scale():
    x = np.repeat([0.0, 100.0], 50) + np.random.default_rng(0).normal(size=100)
    ax = plots.error_by_k(nw.KNNClassifier().fit(x[:, None], x > 50)).axes[0]
    low, high = ax.get_ylim()
    assert not ax.lines[0].get_ydata().any()
    assert low < 0 < 0.01 < high


def test_a_far_row_stands_above_the_rows_that_its_reason_quotes(page_of):
    """The model ignores the column, so its own neighbours would not show the gap."""
    random = np.random.default_rng(0)
    table = pl.DataFrame({f"x{n}": random.normal(size=300) for n in range(9)})
    depth = random.integers(38, 43, 300).astype(float)
    depth[7] = 200
    table = table.with_columns(depth=depth, y=table["x0"] > 0)
    model = nw.KNNClassifier(1, feature_weights={"depth": 0}).fit(table, "y")
    [case] = cases_saying(page_of(model), "mostly in 'depth'")
    columns = columns_of(case)
    own, *others = map(float, columns["depth"])
    assert list(columns)[1] == "depth"
    assert own == 200
    assert f"have about {np.quantile(others, 0.5, method='lower'):g}." in case.summary.text
    assert others == [depth[int(row) - 1] for row in columns["Row"][1:]]


def test_a_doubtful_label_stands_above_rows_that_contradict_it_even_at_k_1(page_of):
    x = np.linspace(0, 1, 200)
    y = np.where(x > 0.5, "high", "low")
    x[41], y[[40, 41]] = x[40] + 1e-6, "high"
    page = page_of(nw.KNNClassifier(1).fit(x[:, None], y))
    for case in cases_saying(page, "point to 'low'"):
        own, *others = list(columns_of(case).values())[1]
        assert own == "high"
        assert others.count("low") > len(others) / 2


@pytest.mark.notices("outliers", "k_at_limit")
def test_an_extreme_claim_stands_above_other_claims_and_not_zeros(page_of):
    random = np.random.default_rng(0)
    y = random.normal(100, 5, 600) * (random.uniform(size=600) < 0.3)
    y[5] = 900
    page = page_of(nw.KNNRegressor(20).fit(random.normal(size=(600, 1)), y))
    [case] = cases_saying(page, "is 900")
    assert "where it is not 0" in case.summary.text
    assert all(80 < float(cell) < 120 for cell in list(columns_of(case).values())[1][1:])


@pytest.mark.notices("outliers")
def test_an_expectation_that_the_nearest_rows_do_not_show_is_explained(page_of):
    """The flagged row lies past the end of a slope, so its neighbours are all below its due."""
    random = np.random.default_rng(0)
    x = np.append(random.uniform(0, 10, 299), 10.5)
    y = 100 + 10 * x + random.normal(0, 0.5, 300)
    y[-1] = 260
    [case] = cases_saying(page_of(nw.KNNRegressor(5).fit(x[:, None], y)), "is 260")
    others = np.array(list(columns_of(case).values())[1][1:], float)
    pattern = r"about ([\d.]+)\. That allows .* median of the nearest 12 is ([\d.]+)\.$"
    expected, median = map(float, re.search(pattern, case.summary.text).groups())
    assert expected > others.max()
    assert median == pytest.approx(np.median(others), abs=0.1)


@pytest.mark.parametrize("held_out", ["loo", 0.6])
def test_totals_state_their_rows_and_a_far_segment_is_on_the_first_screen(page_of, held_out):
    random = np.random.default_rng(0)
    area, years = random.choice(list("ABCDEF"), 3000), random.uniform(0.2, 1, 3000)
    claims = random.poisson(years * np.where(area == "D", 1.5, 1.0))
    table = pl.DataFrame({"age": random.normal(size=3000), "years": years, "claims": claims})
    model = nw.KNNRegressor(60, exposure="years", validation=held_out).fit(table, "claims")
    luck = pl.Series("luck", random.choice(list("uvwxyz"), 3000))
    page = page_of(model, segments=[pl.Series("area", area), luck])
    rows = "all 3,000 rows" if held_out == "loo" else "1,800 of the 3,000 rows"
    assert rows in page.select_one("#target-1-total").text
    assert (rows in page.select_one(".verdict").text) == (held_out != "loo")
    [finding] = [each for each in page.select(".findings li") if "beyond noise" in each.text]
    assert finding.text.startswith("Where “area” is “D”")
    assert finding.text.startswith(page.select_one(finding.a["href"]).text)


@pytest.mark.parametrize("most", [12, 14, 20, 30])
def test_long_labels_stay_distinct(most):
    form = "Returned by the customer {} the delivery date, with a {} defect of the outer casing"
    labels = [form.format(when, size) for when in ("before", "after") for size in ("big", "small")]
    labels += ["温度" * 20 + mark + "温度" * 20 for mark in "高低"] + ["short"]
    shown = short_apart(labels, most)
    assert len(set(shown.values())) == len(labels)
    assert max(map(len, shown.values())) <= most
    assert shown == short_apart(labels[::-1], most)
    pair = short_apart(labels[0:3:2], most)
    assert ["before" in pair[labels[0]], "after" in pair[labels[2]]] == [True, True]


def test_the_audit_tells_long_labels_apart():
    x = np.linspace(0, 1, 200)
    labels = np.array(["x" * 70 + f" {side} " + "y" * 20 for side in ("low", "high")])
    model = nw.KNNClassifier(9).fit(x[:, None], labels[((x > 0.5) | (x == x[40])).astype(int)])
    [reason] = model.audit().review["reason"]
    assert re.search("high.*point to.*low", reason)


@pytest.fixture(scope="module")
def loans():
    """Debt has a few huge values, a blank income is a bad sign, and one loan is far from all."""
    random = np.random.default_rng(0)
    score, debt, income = random.normal(size=(3, 500))
    is_bad = 2 * score + random.normal(size=500) > 1.3
    income[is_bad & (random.uniform(size=500) < 0.3)] = np.nan
    debt[:3], is_bad[np.argsort(score)[:4]] = (120, 200, 310), True
    table = {"score": score, "debt": debt, "income": income}
    return pl.DataFrame(table | {"status": np.where(is_bad, "bad", "good")})


@pytest.fixture(scope="module")
def loans_page(loans, page_of):
    model = nw.KNNClassifier(15).fit(loans, "status")
    return model, page_of(model)


def test_each_link_lands_on_its_finding(loans_page):
    page = loans_page[1]
    landings = {
        each.text: page.select_one(each.a["href"]).text
        for each in page.select(".findings li:has(a)")
    }
    for said, found in {
        "a label that similar rows contradict": "Doubtful labels",
        "far from those of all other rows": "Far from all others",
        "inflate the spread": "'debt' has 3 values",
        "being missing predicts": "Where 'income' is missing",
    }.items():
        [landing] = [text for finding, text in landings.items() if said in finding]
        assert landing.strip().startswith(found)


def test_the_first_screen_has_the_answer_the_classes_and_their_misses(loans, loans_page):
    model, page = loans_page
    summary = model.describe()
    (found, missed), _ = summary["confusion"]
    assert page.select_one(".verdict").text == summary["answer"]
    share = (loans["status"] == "bad").mean()
    said = f"“bad” ({share:.0%} of rows, {missed / (found + missed):.0%} of them missed)"
    assert said in page.select_one(".method").text
    assert "“good”" in page.select_one(".method").text


def test_a_spread_that_the_model_does_not_use_is_no_finding(loans, page_of):
    page = page_of(nw.KNNClassifier(15, scale="rank").fit(loans, "status"))
    assert "spread" not in page.select_one(".findings").text
    assert "'debt' has 3 values" in page.text


@pytest.mark.parametrize("count", [2, 7])
def test_a_class_keeps_one_colour(count):
    random = np.random.default_rng(0)
    y = random.integers(0, count, 400)
    table = pl.DataFrame({"x": y + random.normal(0, 0.2 + y / 10), "y": [f"c{n}" for n in y]})
    model = nw.KNNClassifier(9).fit(table, "y")
    colours = {f"c{n}": colour for n, colour in enumerate(CLASS_COLOURS)}
    keys = plots.mosaic(model).axes[0].get_legend()
    for text, patch in zip(keys.texts, keys.get_patches(), strict=True):
        assert to_hex(patch.get_facecolor()) == colours[text.get_text()] != BLUE
    for figure in (plots.roc(model), plots.precision_recall(model), plots.effect(model, "x")):
        ax = figure.axes[0]
        keys = ax.get_legend()
        pairs = zip(keys.texts, keys.get_lines(), strict=True) if keys else []
        named = {text.get_text()[:2]: line for text, line in pairs} or {"c1": ax.lines[-1]}
        assert all(line.get_color() == colours[name] for name, line in named.items())
    if count == 2:
        assert plots.calibration(model).axes[0].lines[-1].get_color() == colours["c1"]


@pytest.mark.notices("outliers")
def test_insurance_sections_need_an_exposure_an_offset_or_a_comparison(lots, page_of):
    plain = nw.KNNRegressor(5, features=["heat", "line"]).fit(lots, "strength")
    assert not re.search(r"(?i)\b(lift|expected|gini|exposure)\b", page_of(plain).main.text)
    assert page_of(plain, segments=["line"]).select("#target-1-totals")
    offset = nw.KNNRegressor(5, features=["line"], offset="heat").fit(lots, "strength")
    assert "Double lift" in page_of(offset).text


@pytest.mark.parametrize("centre", [(-37.8, -144.9), (0, 0), (10, 179.999), (89.99, 20)])
@pytest.mark.parametrize("spread", [2e-4, 0.05])
def test_each_area_of_a_place_has_a_label_of_its_own(centre, spread):
    north, east = (centre + np.random.default_rng(0).normal(0, spread, (200, 2))).T
    table = pl.DataFrame({"latitude": north.clip(max=90), "longitude": (east + 180) % 360 - 180})
    model = nw.KNNRegressor(5, location=table.columns).fit(table, north)
    labels = [each.get_text() for each in plots.effect(model, "latitude").axes[0].get_yticklabels()]
    assert len(set(labels)) == len(labels) > 1
    assert "…" not in "".join(labels)


@pytest.mark.parametrize(
    ("settings", "named", "drawn"),
    [({}, "bad", ["good", "bad"]), ({"positive": "good"}, "good", ["good"])],
)
def test_the_curves_show_the_class_that_the_headline_speaks_of(settings, named, drawn):
    x = np.random.default_rng(0).normal(size=(2, 200))
    table = pl.DataFrame({"x": x[0], "y": np.where(x.sum(axis=0) > 1, "bad", "good")})
    model = nw.KNNClassifier(9, **settings).fit(table, "y")
    assert f"of the rows that are {named!r}" in model.describe()["answer"]
    keys = [text.get_text().split(" ", 1) for text in plots.roc(model).axes[0].get_legend().texts]
    assert [label for label, _ in keys] == drawn
    assert len({area for _, area in keys}) == 1


def test_only_a_perfect_ranking_is_shown_as_perfect():
    shown = [score_text("roc_auc", area, 3) for area in (0.8512, 0.99983, 1.0)]
    assert shown == ["0.851", "0.9998", "1.000"]
