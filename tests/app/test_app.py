"""`nearwise app` as its user meets it: one real server, driven in browsers and by bare requests."""

import http.client
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest
import xlsxwriter

import nearwise as nw
from nearwise.app.pages import MAX_JSON_BYTES, MAX_UPLOAD_BYTES
from nearwise.cli import main

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
PATIENCE_MS = 300_000  # the first fit may compile the kernels
FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]
MARKUP = "<img src=x>"  # a level of "line": as markup, it would ask the server for x
SLIP = 7  # the row, from 1, whose strength has lost its decimal point
PREDICTORS = ["heat", "line"]


class App(NamedTuple):
    port: int
    token: str

    @property
    def link(self):
        return f"http://127.0.0.1:{self.port}/{self.token}/"

    def __call__(self, path, body=None, token=None, **headers):
        """The status and the JSON of a GET, or of a POST of a dict or of bytes."""
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=300)) as connection:
            connection.request(
                "GET" if body is None else "POST",
                f"/{self.token if token is None else token}/{path}",
                json.dumps(body) if isinstance(body, dict) else body,
                {"content-type": "application/json"} | headers,
            )
            response = connection.getresponse()
            return response.status, json.load(response)

    def bring(self, name, content):
        return self(f"api/files?name={name}", content)[1]["name"]

    def run(self, command, *files, **options):
        job = self("api/jobs", {"command": command, "files": files, "options": options})[1]
        while job["status"] in ("waiting", "running"):
            time.sleep(0.05)
            job = self(f"api/jobs/{job['id']}")[1]
        return job


@contextmanager
def started(folder, *arguments):
    command = [sys.executable, "-m", "nearwise", "app", "--no-browser", *arguments]
    environment = os.environ | {"TMPDIR": str(folder)}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            port, token = re.search(r"127.0.0.1:(\d+)/(.+)/", process.stderr.readline()).groups()
            yield App(int(port), token)
        finally:
            process.terminate()
        assert "Traceback" not in process.stderr.read()


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    with started(tmp_path_factory.mktemp("app")) as app:
        yield app


@pytest.fixture(scope="module")
def batches():
    random, rows = np.random.default_rng(0), 200
    heat, line = random.uniform(50, 90, rows).round(1), random.choice(["A", MARKUP], rows)
    strength = (heat + 10 * (line == "A") + random.normal(0, 2, rows)).round(2)
    strength[SLIP - 1] *= 100
    years = random.uniform(0.5, 3, rows).round(2)
    columns = {"heat": heat, "line": line, "years": years, "strength": strength.round(2)}
    columns["grade"] = np.where(heat + random.normal(0, 6, rows) > 70, "pass", "fail")
    return pl.DataFrame(columns | {"faults": random.poisson(years * heat / 70)})


@pytest.fixture(scope="module")
def files(batches, tmp_path_factory):
    """A workbook with a cover sheet, a title, units in its cells and a total; and new rows."""
    folder = tmp_path_factory.mktemp("files")
    with xlsxwriter.Workbook(folder / "batches.xlsx") as book:
        book.add_worksheet("Cover").write(0, 0, "Confidential")
        sheet = book.add_worksheet("Batches")
        sheet.write(0, 0, "Batches of March")
        sheet.write_row(2, 0, batches.columns)
        for number, (heat, *rest) in enumerate(batches.rows(), 3):
            sheet.write_row(number, 0, [f"{heat} °C", *rest])
        sheet.write_row(number + 1, 0, ["Total", None, *batches.sum().row(0)[2:]])
    new = batches.head(20).select(pl.col("heat") + 0.5, "line", "years")
    new.write_csv(folder / "new.csv")
    return folder


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture
def visit(app, browser):
    """Open the app afresh. The test fails if the page errs, or asks for what is not the app's."""
    trouble, pages = [], []
    expect.set_options(timeout=PATIENCE_MS)

    def visit():
        app("api/draft", {})
        pages.append(page := browser.new_page(reduced_motion="reduce"))  # which spares a core
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("response", lambda each: each.status == 404 and trouble.append(each.url))
        page.on("request", lambda each: each.url.startswith(app.link) or trouble.append(each.url))
        page.goto(app.link)
        return page

    yield visit
    for page in pages:
        page.close()
    assert not trouble


def go(page, screen):
    page.locator("nav").get_by_role("link", name=screen).click()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def set_up(page, files, target, **roles):
    page.set_input_files("#table", files / "batches.xlsx")
    expect(page.locator(".lead")).to_have_text("200 rows · 6 columns · sheet “Batches”")
    page.get_by_role("link", name="Choose what to predict").click()
    page.select_option("#target", target)
    for name in {"years", "strength", "grade", "faults"} - {target}:
        page.get_by_label(f"Role of {name}").select_option(roles.get(name, "exclude"))


def fit(page):
    press(page, "Fit the model")
    page.wait_for_selector(".score")


def comes_true(page, expression):
    """Playwright's own way to wait is one that the page's security policy forbids."""
    for _ in range(PATIENCE_MS // 50):
        if page.evaluate(expression):
            return True
        page.wait_for_timeout(50)
    return False


def downloaded(page, name):
    with page.expect_download() as download:
        page.get_by_text(name, exact=True).last.click()
    return download.value.path()


@pytest.mark.notices("outliers")
@pytest.mark.parametrize(
    ("target", "estimator", "roles"),
    [
        ("strength", nw.AutoKNNRegressor(), {}),
        ("grade", nw.AutoKNNClassifier(), {}),
        ("faults", nw.AutoKNNRegressor(exposure="years"), {"years": "exposure"}),
    ],
    ids=["amounts", "classes", "rates"],
)
def test_from_a_messy_workbook_to_the_predictions_of_python(
    visit, files, batches, target, estimator, roles
):
    model = estimator.fit(batches[[*PREDICTORS, *roles]], batches[target])
    new = pl.read_csv(files / "new.csv")[[*PREDICTORS, *roles]]
    page = visit()
    set_up(page, files, target, **roles)
    fit(page)
    go(page, "Profiler")
    expect(page.locator(".panel")).to_have_count(2)
    go(page, "Predict")
    page.set_input_files("#rows", files / "new.csv")
    press(page, "Explain row 2")
    expect(page.locator("dialog .answer")).to_contain_text(f"Row 2: '{target}'")
    assert target in downloaded(page, "Sheet to send").read_text(encoding="utf-8")
    press(page, "Close")
    expect(page.locator("dialog")).to_have_count(0)
    expect(page.get_by_role("cell", name=MARKUP).first).to_be_visible()
    found = pl.read_csv(downloaded(page, "CSV"))
    if target == "grade":
        assert found["prediction"].to_list() == list(model.predict(new))
        chances = found["probability_fail", "probability_pass"]
        np.testing.assert_allclose(chances, model.predict_proba(new), rtol=1e-9)
    else:
        np.testing.assert_allclose(found["prediction"], model.predict(new), rtol=1e-9)
        np.testing.assert_allclose(found["lower", "upper"], model.predict_interval(new, 0.9))


@pytest.mark.notices("outliers")
def test_the_same_in_firefox(app, firefox, files, batches):
    app("api/draft", {})
    firefox.ask("Navigate", url=app.link)
    firefox.type("//*[@id='table']", files / "batches.xlsx")
    firefox.click("//a[.='Choose what to predict']")
    firefox.click("//*[@id='target']/option[.='strength']")
    for name in ("years", "grade", "faults"):
        firefox.click(f"//*[@aria-label='Role of {name}']/option[.='Leave out']")
    firefox.click("//button[.='Fit the model']")
    firefox.click("//a[.='Explore']")
    firefox.type("//input[@aria-label='heat']", "e3\ue007")  # then Enter
    firefox.find("//*[.='No real cases are like this']")
    firefox.click("//nav/a[.='Predict']")
    firefox.type("//*[@id='rows']", files / "new.csv")
    firefox.click("//button[.='CSV']")
    found = pl.read_csv(firefox.wait_for("*-predictions*.csv"))
    model = nw.AutoKNNRegressor().fit(batches[PREDICTORS], batches["strength"])
    np.testing.assert_allclose(found["prediction"], model.predict(found[PREDICTORS]), rtol=1e-9)


@pytest.mark.notices("corrections")
def test_a_review_leads_to_a_model_that_the_shown_command_repeats(
    visit, files, batches, tmp_path, monkeypatch
):
    page = visit()
    set_up(page, files, "strength")
    fit(page)
    go(page, "Review")
    press(page, "Look for doubtful rows")
    page.get_by_label(f"Decision on row {SLIP}", exact=True).select_option("correct")
    right = round(batches["strength"][SLIP - 1] / 100, 2)
    with page.expect_response(lambda r: str(right) in (r.request.post_data or "")):
        page.get_by_label(f"New value for row {SLIP}").fill(str(right))
    page.reload()
    expect(page.get_by_label(f"New value for row {SLIP}")).to_have_value(str(right))
    press(page, "Apply and fit again")
    expect(page.locator(".note", has_text="corrected 1 value")).to_be_visible()
    page.get_by_role("button", name="Compare fits").click()
    expect(page.locator("tr.marked")).to_contain_text("Corrections")

    go(page, "Take away")
    words = shlex.split(page.locator("code").inner_text())
    monkeypatch.chdir(tmp_path)
    shutil.copy(files / "batches.xlsx", words[2])
    shutil.copy(downloaded(page, "Decisions"), words[words.index("--corrections") + 1])
    assert main(words[1:]) == 0
    theirs, ours = nw.load(words[words.index("--model") + 1]), nw.load(downloaded(page, "Model"))
    np.testing.assert_array_equal(theirs.predict(batches[5:9]), ours.predict(batches[5:9]))
    assert ours.predict(batches[SLIP - 1])[0] == pytest.approx(right, abs=6)


def test_a_saved_model_is_profiled_by_keyboard_and_mouse(visit, batches, tmp_path):
    clean = batches[SLIP:]
    model = nw.KNNRegressor(10).fit(clean[PREDICTORS], clean["strength"])
    model.save(tmp_path / "saved.nearwise")
    page = visit()

    def tab_to(name):
        wanted = "document.activeElement.ariaLabel ?? document.activeElement.textContent"
        for _ in range(60):
            page.keyboard.press("Tab")
            if page.evaluate(wanted) == name:
                return
        pytest.fail(f"Tab never reaches {name}.")

    def shows(case):
        [wanted] = model.predict([case])
        near = f"Math.abs(document.querySelector('output').value - {wanted}) < 0.006"
        return comes_true(page, near)

    page.set_input_files("#table", tmp_path / "saved.nearwise")
    page.wait_for_selector(".score")
    tab_to("Explore")
    page.keyboard.press("Enter")
    page.wait_for_selector(".panel")
    tab_to("Move heat")
    page.keyboard.press("End")
    tab_to("Lock line")
    page.keyboard.press("Space")
    tab_to("Move line")
    page.keyboard.press("Home")
    assert shows({"heat": clean["heat"].max(), "line": MARKUP})

    box = page.get_by_label("Move heat").bounding_box()
    page.mouse.move(box["x"] + 0.8 * box["width"], box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.4 * box["width"], box["y"] + 50, steps=3)
    page.mouse.up()
    heat = page.get_by_label("heat", exact=True)
    assert 58 < float(heat.input_value()) < 68
    assert shows({"heat": float(heat.input_value()), "line": MARKUP})

    page.get_by_role("button", name="Find the settings").press("Enter")
    best = model.optimize("max", fixed={"line": MARKUP}).row(0, named=True)
    expect(heat).to_have_value(f"{best['heat']:g}")
    heat.fill("300")
    heat.press("Enter")
    expect(page.get_by_text("No real cases are like this")).to_be_visible()
    heat.fill("hot")
    heat.press("Enter")
    expect(page.locator(".panel", has=heat).get_by_role("alert")).to_contain_text("'hot'")


def enter(page, name, text):
    (box := page.get_by_label(name, exact=True)).fill(text)
    box.press("Enter")
    return box


def test_two_european_files_with_two_targets_and_a_constraint(visit, random, tmp_path):
    price, town = random.uniform(1000, 9000, 120).round(2), random.integers(30, size=120)
    columns = {"price": price, "town": [f"Town {each}" for each in town]}
    sales = pl.DataFrame(columns | {"cost": (price / 100 + town).round(1), "days": 60.5 - town})
    for name, part in {"march": sales[:80], "april": sales[80:]}.items():
        part.write_csv(tmp_path / f"{name}.csv", separator=";", decimal_comma=True)
    page = visit()
    page.set_input_files("#table", tmp_path / "march.csv")
    for _ in range(2):  # the same file again adds no rows
        with page.expect_response("**/api/draft"):
            page.set_input_files("#more", tmp_path / "april.csv")
    go(page, "Set up")
    page.get_by_label("Role of cost").select_option("exclude")
    page.select_option("#target", "cost")
    page.get_by_label("Role of days").select_option("target")
    page.get_by_label("Role of price").select_option("increasing")
    fit(page)
    expect(page.locator(".lead")).to_contain_text("120 rows")
    go(page, "Take away")
    assert page.locator("code").inner_text() == (
        "nearwise fit march.csv april.csv --target cost --target days --increasing price "
        "--model cost-model.nearwise"
    )
    model = nw.load(downloaded(page, "Model"))

    go(page, "Profiler")
    expect(enter(page, "price", "2.500")).to_have_value("2500")
    expect(enter(page, "price", "2.500,75")).to_have_value("2500.75")
    rarest = sales["town"].value_counts().sort("count", "town")["town"][0]
    page.get_by_label("town", exact=True).select_option(label=rarest)
    [[cost, _]] = model.predict([{"price": 2500.75, "town": rarest}])
    assert comes_true(page, f"Math.abs(document.querySelector('output').value - {cost}) < 0.006")
    page.get_by_label("Goal").select_option("value")
    page.get_by_label("Wanted cost").fill("60,5")
    press(page, "Find the settings")
    best = model.optimize(60.5).row(0, named=True)
    expect(page.get_by_label("price", exact=True)).to_have_value(f"{best['price']:.10g}")
    page.get_by_label("Target").select_option("days")
    expect(page.locator(".readout")).to_contain_text("Predicted days")
    expect(page.get_by_label("Best settings")).to_have_count(0)


def test_a_place_moves_by_either_column_and_a_text_can_be_typed(visit, random, tmp_path):
    lat, lon = random.uniform(50, 52, 150).round(3), random.uniform(3, 5, 150).round(3)
    words = random.choice(["big", "small", "old", "new", "red", "farm", "house"], (150, 5))
    homes = pl.DataFrame({"lat": lat, "lon": lon, "about": list(map(" ".join, words))})
    model = nw.KNNRegressor(5, location=("lat", "lon"), free_text=["about"])
    model.fit(homes, 100 * lat + 20 * (words == "big").sum(axis=1)).save(tmp_path / "h.nearwise")
    page = visit()
    page.set_input_files("#table", tmp_path / "h.nearwise")
    page.get_by_role("link", name="Explore").click()
    case = {"lat": 51.9, "lon": float(page.get_by_label("lon", exact=True).input_value())}
    enter(page, "lat", "51.9")
    enter(page, "about", "big big house")
    [wanted] = model.predict([case | {"about": "big big house"}])
    near = f"Math.abs(document.querySelector('output')?.value.replace(',', '') - {wanted}) < 0.51"
    assert comes_true(page, near)
    press(page, "Lock lat")
    expect(page.get_by_label("Lock lon")).to_have_attribute("aria-pressed", "true")


def test_a_remedy_applies_any_word_and_a_mended_file_keeps_its_settings(visit, tmp_path):
    lines = ["driver's age,y", *(f"{20 + n},{n % 7}.5" for n in range(60)), "Varies,1.5"]
    (file := tmp_path / "drivers.csv").write_text("\n".join(lines))
    page = visit()
    page.set_input_files("#table", file)
    expect(page.get_by_role("button", name="As text: driver's age", exact=True)).to_be_visible()
    press(page, "Means missing: Varies")
    expect(page.get_by_role("cell", name="20 to 79")).to_be_visible()
    file.write_text("\n".join([*lines, "90,2.5"]))
    page.set_input_files("#table", file)
    expect(page.get_by_role("cell", name="20 to 90")).to_be_visible()


def test_an_error_stands_beside_its_cause_with_a_remedy_that_works(visit, files):
    page = visit()
    set_up(page, files, "faults")
    press(page, "Fit the model")
    expect(page.locator("#fit-task")).to_have_attribute("aria-invalid", "true")
    page.get_by_role("alert").get_by_role("button", name="Kind of target: Amounts").click()
    fit(page)
    page.reload()
    expect(page.locator("h1")).to_have_text("Predicting faults")


def test_a_long_fit_leaves_the_page_alive_and_can_be_cancelled(app, visit, random, tmp_path):
    pl.DataFrame(random.normal(size=(60_000, 12))).write_parquet(tmp_path / "long.parquet")
    page = visit()
    page.set_input_files("#table", tmp_path / "long.parquet")
    page.get_by_role("link", name="Choose what to predict").click()
    page.select_option("#target", "column_0")
    with page.expect_response("**/api/draft"):
        press(page, "Fit the model")
    go(page, "Data")
    go(page, "Set up")
    page.reload()
    expect(page.get_by_role("progressbar")).to_be_visible()
    assert app("api/state")[1]["jobs"][-1]["status"] == "running"
    press(page, "Cancel")
    expect(page.get_by_text("Cancelled.")).to_be_visible()
    assert not [name for name in app("api/state")[1]["files"] if name.startswith("column_0")]
    assert app.run("inspect", "long.parquet", json=True)["result"]["rows"] == 60_000


def test_every_setting_of_fit_has_a_field(app, visit, files):
    page = visit()
    set_up(page, files, "strength")
    options = app("api/state")[1]["commands"]["fit"]["options"].values()
    wanted = {o["name"] for o in options if o["group"] not in ("Parameters", "Reading the file")}
    fields = page.locator("input[id^=fit-], select[id^=fit-]").all()
    assert {field.get_attribute("id").removeprefix("fit-") for field in fields} == wanted
    assert {"within-km", "segment", "features", "n-jobs"} <= wanted


def test_new_rows_are_watched_scored_and_added(visit, files, batches, tmp_path):
    batches[SLIP:].with_columns(pl.col("heat") * 1.8 + 32).write_csv(tmp_path / "april.csv")
    page = visit()
    set_up(page, files, "grade")
    fit(page)
    go(page, "Monitor")
    page.set_input_files("#recent", tmp_path / "april.csv")
    expect(page.get_by_label("Changed columns")).to_contain_text("heat")
    press(page, "Score these rows")
    expect(page.get_by_label("Scores", exact=True)).to_contain_text("Misclassified")
    press(page, "Add these rows")
    expect(page.get_by_text("Added 193 rows. The new model has 393.")).to_be_visible()


@pytest.mark.parametrize("path", ["", "main.js", "api/state", "files/a.csv"])
def test_nothing_is_served_without_the_token_or_to_another_site(app, path):
    for token in ("", "api", app.token[:-1], f"{app.token}x", "%C3%A9"):
        assert app(path, token=token)[0] == 401
    assert app(path, host="other.example")[0] == 403
    assert app(path, sec_fetch_site="cross-site")[0] == 403
    assert app("api/files?name=a.csv", b"a", origin="http://127.0.0.1:1")[0] == 403


def test_no_request_names_a_path_or_another_machine(app, tmp_path):
    own, outside = app.bring("own.csv", b"x,y\n1,2\n"), tmp_path / "outside.csv"
    outside.write_text("x,y\n1,2\n")
    orders = [
        ("inspect", [str(outside)], {}),
        ("describe", [str(outside)], {}),
        ("fit", [own], {"corrections": str(outside)}),
        ("fit", [own], {"model": str(tmp_path / "written")}),
        ("neighbors", [own], {"output": "../written.csv"}),
        ("fit", [own], {"scheduler": f"tcp://127.0.0.1:{app.port}"}),
        ("serve", [own], {}),
        ("inspect", [own, own], {}),
    ]
    for order in orders:
        body = dict(zip(("command", "files", "options"), order, strict=True))
        assert app("api/jobs", body)[0] == 422, order
    assert app("api/files?name=..%2Fa.csv", b"a")[0] == 422
    assert app("api/profile", {"model": str(outside)})[0] == 422
    assert app("api/rows", {"file": str(outside)})[0] == app("../pages.py")[0] == 404
    assert app(f"view/{app.bring('page.html', b'<b>')}")[0] == 404
    assert [app.bring(name, b"a") for name in ("--help", "..", own)] == [
        "_-help",
        "_.",
        "own-2.csv",
    ]
    job = app.run("neighbors", own, id=f"--output={tmp_path / 'written.csv'}", output="found.csv")
    assert job["status"] == "failed" and list(tmp_path.iterdir()) == [outside]


def test_malformed_and_oversized_requests_get_a_clear_refusal(app):
    assert app("api/jobs", b"{")[0] == 400
    assert app("api/jobs", b"{}", content_type="text/plain")[0] == 415
    assert app("api/jobs", {"command": "fit", "files": []})[0] == 422
    assert app("api/jobs/99999")[0] == 404
    status, answer = app("api/draft", b"{}".ljust(MAX_JSON_BYTES + 1))
    assert status == 413 and f"{MAX_JSON_BYTES:,} bytes" in answer["error"]
    assert app("api/files?name=big.csv", b"", content_length=str(MAX_UPLOAD_BYTES + 1))[0] == 413
    broken = app.bring("broken.nearwise", b"PK\x03\x04")
    assert "broken.nearwise" in app.run("describe", broken)["error"]
    status, answer = app("api/profile", {"model": broken})
    assert status == 422 and answer["error"].startswith("broken.nearwise")


def test_no_option_overwrites_a_file_that_was_brought(app):
    table = b"x,y\n" + b"".join(b"%d,%d.5\n" % (n % 20, n) for n in range(40))
    name = app.bring("effects.csv", table)
    job = app.run("fit", name, target=["y"], textbook=True, relativities=name)
    assert job["outputs"] == {"relativities": "effects-2.csv"}
    assert "effect" in app("api/rows", {"file": "effects-2.csv"})[1]["columns"]
    assert app.bring("effects.csv", table) == name


def test_a_correction_is_read_as_its_table_was(app):
    cells = [f"{n};{2000 + 10 * n},5" for n in range(60)]
    name = app.bring("prices.csv", "\n".join(["x;price", *cells, "30,5;230500,5"]).encode())
    settings = {"target": ["price"], "textbook": True}
    model = app.run("fit", name, **settings, model="p.nearwise")["outputs"]["model"]
    review = app.run("audit", name, **settings, review="r.xlsx")["outputs"]["review"]

    def decide(text):
        lines = {0: ("correct", text)}
        return app("api/decisions", {"model": model, "review": review, "lines": lines})[1]

    page = app("api/rows", {"file": decide("2.305")["name"]})[1]
    line = dict(zip(page["columns"], page["written"][0], strict=True))
    assert (line["row"], line["new_value"]) == ("61", "2305")
    assert decide("dear")["error"] == "Row 61: Cannot read 'dear'. Type a number."
    assert decide("")["error"].startswith("Row 61: Type its new value")


def test_a_flag_can_be_set_either_way_and_a_mistyped_number_is_named(app):
    name = app.bring("years.csv", b"2023,2024\n1,2\n3,4\n")
    read = [app.run("inspect", name, header=header, json=True) for header in (True, False)]
    assert [job["result"]["rows"] for job in read] == [2, 3]
    assert app.run("neighbors", name, k="many")["error"].startswith("--k cannot be 'many'. How")


def test_it_starts_from_a_file_and_leaves_no_copy_behind(files, tmp_path, capsys):
    with started(tmp_path, files / "new.csv") as app:
        assert app("api/state")[1]["draft"] == {"first": "new.csv"}
        assert list(tmp_path.glob("*/new.csv"))
    assert not list(tmp_path.glob("nearwise-*"))
    assert main(["app", str(tmp_path / "absent.csv")]) == 2
    assert "absent.csv is not a file" in capsys.readouterr().err
