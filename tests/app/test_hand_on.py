"""From a real lot, by clicking, to the pages that an engineer hands on."""

import re
import shutil
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import nearwise as nw

playwright = pytest.importorskip("playwright.sync_api")
FLAGS = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture
def page(tmp_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    heat, ore = np.random.default_rng(0).uniform(0, 9, (2, 80)).round(2)
    lots = pl.DataFrame({"heat": heat, "ore": ore, "yield": heat + ore})
    nw.KNNRegressor(3).fit(lots, "yield").save(saved := tmp_path / "m.nearwise")
    command = [sys.executable, "-m", "nearwise", "app", "--no-browser", saved]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as app:
        try:
            with playwright.sync_playwright() as driver:
                page = driver.chromium.launch(executable_path=chromium, args=FLAGS).new_page()
                page.set_default_timeout(300_000)  # the first search may compile the kernels
                page.goto(re.search(r"http://\S+", app.stderr.readline())[0])
                yield page
        finally:
            app.terminate()


def test_settings_for_a_real_lot_s_material_and_a_sheet_in_plain_words(page):
    def downloaded(name):
        with page.expect_download() as download:
            page.get_by_role("button", name=name).click()
        return download.value.path().read_text("utf-8")

    page.get_by_role("link", name="Explore").click()
    lot = page.get_by_label("Nearest cases").locator("tr:has(button)").last
    lot.wait_for()
    values = {cell.strip() for cell in lot.locator("td").all_inner_texts()[2:]}
    lot.get_by_role("button").click()
    assert (ore := page.get_by_label("ore", exact=True).input_value()) in values
    page.get_by_label("Lock ore").click()
    page.get_by_role("button", name="Find the settings").click()
    page.wait_for_selector(".answers")

    page.get_by_role("button", name="Explain this case").click()
    page.get_by_text("Plain words for the sheet").click()
    page.get_by_label("Label", exact=True).fill("ore=Iron content")
    page.keyboard.press("Enter")
    assert "Iron content" in downloaded("Sheet to send")
    page.keyboard.press("Escape")
    page.get_by_role("link", name="Take away").click()
    page.get_by_role("heading", name="The best settings").wait_for()
    assert re.search(rf"ore <small>\(kept as set\).*\s*<td>{ore}<", downloaded("Page to send"))
