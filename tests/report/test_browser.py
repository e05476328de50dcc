"""The page in headless Chromium, opened from its file."""

import re
import shutil

import numpy as np
import polars as pl
import pytest

import nearwise as nw

pytestmark = pytest.mark.brief_learning
playwright = pytest.importorskip("playwright.sync_api")
FEATURES = ["heat", "line", "noise"]
FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]
# Text that leaves its figure, or that runs into other text of the figure.
CLIPPED_OR_CROWDED = """() => [...document.querySelectorAll("svg")].flatMap((svg) => {
  const frame = svg.getBoundingClientRect();
  const texts = [...svg.querySelectorAll("text")].map((t) => [t, t.getBoundingClientRect()]);
  const meet = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
    && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 0.35 * Math.min(a.height, b.height);
  return texts.filter(([text, box]) => box.left < frame.left - 2 || box.right > frame.right + 2
      || box.top < frame.top - 3 || box.bottom > frame.bottom + 3
      || texts.some(([other, theirs]) => other !== text && meet(box, theirs)))
    .map(([text]) => text.textContent);
})"""
SIZES = ("small", "large", "fatal")
# Charts with no mark within their axes, with a dot outside them, or whose ticks read alike.
BLANK_OR_ASTRAY = """() => [...document.querySelectorAll("svg")].filter((svg) => {
  const axes = svg.querySelector("clipPath rect");
  const [x, y, w, h] = ["x", "y", "width", "height"].map((name) => axes[name].baseVal.value);
  const inside = (a, b) => a >= x - 1 && a <= x + w + 1 && b >= y - 1 && b <= y + h + 1;
  const at = (dot, ...names) => names.map((name) => dot[name].baseVal.value);
  const dots = [...svg.querySelectorAll("circle")].map((dot) => at(dot, "cx", "cy"))
    .concat([...svg.querySelectorAll("[clip-path] use")].map((dot) => at(dot, "x", "y")));
  const guides = /#e4e8ec|#5c6875|#e6f1f8/;
  const lines = [...svg.querySelectorAll("path[clip-path]")]
    .filter((line) => !guides.test(line.getAttribute("style")) && line.getTotalLength() > 0);
  const ticks = [...svg.querySelectorAll("text[style*='text-anchor: end']")]
    .map((tick) => tick.textContent);
  return !(dots.length + lines.length) || dots.some((dot) => !inside(...dot))
    || new Set(ticks).size < ticks.length;
}).map((svg) => svg.parentNode.querySelector("figcaption").textContent)"""
# Cells out of view. Long listings may scroll if they keep the names and the first figure together.
CUT_OFF = """() => [...document.querySelectorAll("table")].flatMap((table) => {
  const box = table.closest(".scroll") ?? table.parentNode, frame = box.getBoundingClientRect();
  const isHidden = (cell) => {
    const { left, right, width } = cell.getBoundingClientRect();
    const spills = cell.scrollWidth > cell.clientWidth + 1;
    return width && (left < frame.left - 1 || right > frame.right + 1 || spills);
  };
  const title = table.closest("details")?.querySelector("summary").textContent;
  const mayScroll = table.closest(".case") || title === "Scores at every k";
  const hidden = [...table.querySelectorAll(mayScroll ? "tr > :nth-child(-n + 2)" : "th, td")]
    .filter(isHidden);
  box.scrollLeft = box.scrollWidth;
  hidden.push(...[...table.querySelectorAll("tr > :first-child")].filter(isHidden));
  box.scrollLeft = 0;
  return hidden.map((cell) => cell.textContent);
})"""


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture
def visit(browser):
    """Open a file. The test fails if a page logs anything or asks for anything else."""
    trouble, context = [], browser.new_context(offline=True)

    def open_page(path, width=1200):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", trouble.append)
        page.on("request", lambda r: r.url == path.as_uri() or trouble.append(r.url))
        page.goto(path.as_uri())
        return page

    yield open_page
    context.close()
    assert not trouble


@pytest.fixture(scope="module")
def regression(lots, written):
    with pytest.warns(nw.Notice):
        model = nw.KNNRegressor(features=FEATURES, id="lot").fit(lots, "strength")
    return model, written(model)


def dots_of(page):
    circles = page.locator("figure", has_text="Actual by predicted").locator("circle")
    places = "all => all.map(dot => [dot.cx.baseVal.value, dot.cy.baseVal.value])"
    return np.transpose(circles.evaluate_all(places))


@pytest.mark.notices("outliers")
def test_the_keyboard_moves_k_with_the_scores_and_the_dots(regression, visit, lots):
    model, path = regression
    page = visit(path)
    first = dots_of(page)
    page.get_by_role("slider").focus()
    for key, k in (("Home", 1), ("ArrowRight", 2), ("End", 30)):
        page.keyboard.press(key)
        at_k = nw.KNNRegressor(k, features=FEATURES).fit(lots, "strength")
        assert page.locator(".dial output").inner_text() == f"k = {k}"
        shown = float(page.locator("[data-texts]").first.inner_text())
        assert shown == pytest.approx(at_k.evaluate()["rase"], rel=1e-3)
        x = dots_of(page)[0][np.argsort(at_k.training_predictions_)]
        assert (np.diff(x) >= 0).all()
        assert x[-1] > x[0] + 50
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert page.locator(".dial output").inner_text() == f"k = {model.n_neighbors_}"
    np.testing.assert_allclose(dots_of(page), first, atol=0.11)


def test_the_mouse_moves_k_with_the_confusion_matrix(lots, written, visit):
    page = visit(written(nw.KNNClassifier(15, features=FEATURES).fit(lots, "grade")))
    slider, cells = page.get_by_role("slider"), page.locator("[data-frames] tbody td")
    before = cells.all_inner_texts()
    slider.click(position={"x": 2, "y": 10})
    predicted = nw.KNNClassifier(1, features=FEATURES).fit(lots, "grade").training_predictions_
    grades, actual = ("fail", "pass"), lots["grade"].to_numpy()
    counts = [str(((actual == a) & (predicted == p)).sum()) for a in grades for p in grades]
    assert cells.all_inner_texts() == counts != before
    page.get_by_role("button", name="Reset").click()
    assert cells.all_inner_texts() == before


def test_a_flagged_row_opens_by_mouse_and_by_keyboard(regression, visit):
    page = visit(regression[1])
    case = page.locator("details.case", has=page.locator("summary", has_text="LOT-0017")).first
    neighbours = case.locator("table")
    assert not neighbours.is_visible()
    case.locator("summary").click()
    assert neighbours.is_visible()
    assert neighbours.inner_text().count("LOT-") >= 3
    for key, visible in (("Enter", False), ("Space", True)):
        page.keyboard.press(key)
        assert neighbours.is_visible() == visible


@pytest.mark.notices("outliers")
def test_each_group_has_a_control_of_its_own(lots, written, visit):
    model = nw.KNNRegressor(5, features=["heat"], by="line").fit(lots, "strength")
    page = visit(written(model))
    page.get_by_role("link", name="b", exact=True).click()
    page.locator("article:target").get_by_role("slider").press("End")
    assert page.locator("article:target h2").first.inner_text() == "strength where line is b"
    assert sorted(page.locator(".dial output").all_inner_texts()) == ["k = 30", *["k = 5"] * 3]


def test_awkward_text_appears_as_it_is(odd_table, odd_names, written, visit):
    page = visit(written(nw.KNNClassifier().fit(odd_table, "</title><i>")))
    assert page.title() == page.locator("h1").inner_text() == "Predicting </title><i>"
    assert page.locator("script").count() == 1
    assert set(odd_names) <= set(page.locator("svg text").all_text_contents())
    assert set(odd_names[:4]) <= set(page.locator("td").all_text_contents())


def long_names(random):
    name = "a very long name of the kind that surveys export, without end, number_" * 2 + "{}"
    x, codes = random.normal(size=300), random.integers(0, 5, 300)
    columns = [x, [name.format(code) for code in codes], [name.format(c) for c in codes + (x > 0)]]
    table = pl.DataFrame({name.format(n).replace(" ", "_"): c for n, c in enumerate(columns)})
    return nw.KNNClassifier().fit(table, table.columns[-1])


def many_classes(random):
    y = random.integers(0, 26, 600)
    return nw.KNNClassifier().fit(y[:, None] + random.normal(0, 0.5, (600, 2)), y)


def heavy_tail(random):
    x = random.normal(size=(400, 85))
    return nw.KNNRegressor().fit(x, 1e6 * np.exp(2 * x[:, 0] + random.normal(size=400)))


def large_offset(random):
    x = random.normal(size=(20, 2))
    return nw.KNNRegressor().fit(x + 1.7e9, 1.7e9 + x[:, 0])


@pytest.mark.parametrize("make", [long_names, many_classes, heavy_tail, large_offset])
def test_nothing_is_clipped_on_a_phone_or_a_desktop(make, written, visit):
    path = written(make(np.random.default_rng(0)))
    for width in (360, 1200):
        page = visit(path, width)
        page.locator("details").evaluate_all("all => all.forEach(d => { d.open = true; })")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(CLIPPED_OR_CROWDED) == []


def perfect(random):
    x = np.repeat([0.0, 100.0], 50) + random.normal(size=100)
    return nw.KNNClassifier().fit(x[:, None], np.where(x > 50, "pass", "fail")), {}


def exact_amounts(random):
    x = np.repeat([1.1, 2.3, 3.7], 40)
    table = pl.DataFrame({"x": x, "z": random.normal(0, 1e-3, 120), "y": x * 0.1})
    return nw.KNNRegressor(scale="none").fit(table, "y"), {}


def one_class_in_a_group(random):
    site, x = np.repeat(["north", "south"], [60, 140]), random.normal(size=200)
    y = np.where((site == "south") & (x > 0), "b", "a")
    return nw.KNNClassifier(by="site").fit(pl.DataFrame({"site": site, "x": x, "y": y}), "y"), {}


def long_labels(random):
    form = "Returned by the customer, who found a {} defect in the outer casing on delivery"
    labels, codes = np.array([form.format(size) for size in SIZES]), random.integers(0, 3, 200)
    outcomes = labels[np.where(random.uniform(size=200) < 0.9, codes, 0)]
    table = {"x": codes + random.normal(0, 0.5, 200), "reason": labels[codes], "y": outcomes}
    return nw.KNNClassifier().fit(pl.DataFrame(table), "y"), {}


def costs(random):
    x = random.normal(size=(300, 2))
    y = np.where(x[:, 0] + random.normal(size=300) > 1.5, "bad", "good")
    return nw.KNNClassifier(costs={("bad", "good"): 5}).fit(x, y), {}


def prices_by_group(random):
    x, years = random.normal(size=400), random.uniform(0.2, 1, 400)
    amounts, area = 1e6 * random.gamma(2, years * np.exp(x / 2)), random.choice(["in", "out"], 400)
    table = pl.DataFrame({"x": x, "years": years, "area": area, "y": amounts})
    marks = np.where(np.arange(400) % 4, "train", "test")
    model = nw.KNNRegressor(exposure="years", by="area", validation=marks).fit(table, "y")
    return model, {"current": 2e6 * years, "segments": ["area"]}


@pytest.mark.notices("k_at_limit", "outliers")
@pytest.mark.parametrize(
    "make", [perfect, exact_amounts, one_class_in_a_group, long_labels, costs, prices_by_group]
)
def test_varied_reports_are_drawn_whole_and_their_counts_agree(make, written, visit):
    model, options = make(np.random.default_rng(0))
    page, summary = visit(written(model, **options)), model.describe()
    page.locator("details").evaluate_all("all => all.forEach(d => { d.open = true; })")
    for width in (1200, 390):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(CLIPPED_OR_CROWDED) == []
        assert page.evaluate(BLANK_OR_ASTRAY) == []
        assert page.evaluate(CUT_OFF) == []
    for slider in page.get_by_role("slider").all():
        slider.press("End")
    assert page.evaluate(BLANK_OR_ASTRAY) == []

    scored, whole = summary["scores"]["count"], page.locator("#target-1")
    assert whole.locator(".verdict").inner_text() == summary["answer"]
    assert page.locator(".source").inner_text().startswith(f"{summary['rows']} rows")
    assert f"From {scored} rows" in whole.locator("#target-1-ranges").inner_text()
    for matrix in page.locator("figure:has(.matrix)").all():
        stated = re.search(r"\d+", matrix.locator(".caption").inner_text())[0]
        assert total(matrix.locator("tbody td")) == int(stated)
    for bands in whole.locator("figure", has=page.locator("figcaption", has_text="Totals")).all():
        assert total(bands.locator("td:nth-child(2)")) == scored
    if "by" in summary:
        assert total(page.locator("#target-1-groups td:nth-child(2)")) == summary["rows"]
    if make is long_labels:
        for chart in page.locator("svg", has_text="…").all():
            texts = chart.locator("text", has_text="…").all_text_contents()
            assert all(any(size in text for size in SIZES) for text in texts)


def total(cells):
    return sum(int(text.replace(",", "") or 0) for text in cells.all_text_contents())


def test_a_link_brings_its_finding_into_view(regression, visit):
    page = visit(regression[1], 390)
    page.locator(".findings li", has_text="an outcome far").get_by_role("link").click()
    playwright.expect(page.locator(":target")).to_be_in_viewport(ratio=1)
    assert page.locator(":target").inner_text().startswith("Extreme for their neighbourhood")


def test_printing_opens_the_tables_and_closes_them_again(regression, visit):
    page = visit(regression[1])
    page.evaluate(
        "addEventListener('beforeprint', () => "
        "{ window.printed = document.querySelector('details').open; })"
    )
    assert page.pdf().startswith(b"%PDF")
    assert page.evaluate("window.printed")
    assert page.locator("details[open]").count() == 0
