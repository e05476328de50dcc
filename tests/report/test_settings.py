"""The page that hands on the best settings."""

import numpy as np
import polars as pl
import pytest
from bs4 import BeautifulSoup

import nearwise as nw
from nearwise.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::nearwise.Notice")


@pytest.fixture(scope="module")
def runs():
    random = np.random.default_rng(0)
    heat, line = random.integers(60, 66, 120), random.choice(["A", "<b>B"], 120)
    strength = heat + 3 * (line == "A") + random.normal(0, 0.2, 120).round(2)
    day = np.datetime64("2024-01-01") + random.integers(0, 9, 120)
    return pl.DataFrame({"heat": heat, "lower": line, "day": day, "strength": strength})


def written(model, folder, *words):
    model.save(folder / "m")
    assert main(["optimize", str(folder / "m"), *words, "-o", str(folder / "p.html")]) == 0
    page = BeautifulSoup((folder / "p.html").read_text("utf-8"), "html.parser")
    rows = page.table.select("tr:has(th[scope=row])")
    return page, {row.th.text: [cell.text for cell in row.select("td")] for row in rows}


def test_it_sets_the_answers_beside_the_typical_case(runs, tmp_path):
    model = nw.KNNRegressor(5, feature_weights={"day": 0.01}).fit(runs, "strength")
    page, lines = written(model, tmp_path, "--lower", "64.5", "--fixed", "lower=<b>B")
    best = model.optimize(lower=64.5, fixed={"lower": "<b>B"})
    assert page.h1.text == "Settings for strength of at least 64.5"
    assert lines["heat (60 to 65)"][1:] == [f"{heat:g}" for heat in best["heat"]]
    assert set(lines["lower (kept as set)"]) == {"<b>B"} and not page.select("td b")
    typical, *answers = map(float, lines["Predicted strength"])
    assert answers == pytest.approx(best["prediction"], abs=0.01)
    assert typical == pytest.approx(float(lines["heat (60 to 65)"][0]), abs=0.3)
    chance = float(lines["The chance of missing a limit is"][1].strip("%")) / 100
    assert chance == pytest.approx(best["probability_out_of_spec"][0], abs=0.01)
    assert "what has been tried: heat" in page.text and "Actual strength" in page.text


def test_of_classes_it_gives_the_chance_that_was_asked_about(runs, tmp_path):
    rows = runs.select("heat", grade=np.where(runs["heat"] > 62, "pass", "fail"))
    model = nw.KNNClassifier(5).fit(rows.to_pandas(), "grade")
    page, lines = written(model, tmp_path, "min", "--of", "fail")
    model.optimize("min", of="fail", page=tmp_path / "python.html")
    assert (tmp_path / "python.html").read_bytes() == (tmp_path / "p.html").read_bytes()
    assert page.h1.text == "Settings for the lowest chance that grade is fail"
    assert float(lines["Chance of fail"][1].strip("<%")) < 10
