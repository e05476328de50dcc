import json
from pathlib import Path

import polars as pl
import pytest

import nearwise as nw


@pytest.fixture
def model(run, lots):
    assert run("fit lots.csv -t strength --id lot --textbook --model m.nearwise").status == 0
    return nw.load("m.nearwise")


def test_profile_agrees_with_python(run, model):
    expected, words = model.profile({"heat": 71.5}), "profile m.nearwise --set heat=71.5"
    assert run(words).table["prediction"].to_list() == pytest.approx(expected["prediction"])
    view = json.loads(run(words, "--json --plot p.svg").out)
    assert view["case"]["heat"] == 71.5 and len(view["nearest"]) == 5
    assert "<svg" in Path("p.svg").read_text()


@pytest.mark.parametrize(
    ("words", "arguments"),
    [("", {}), ("min", {"goal": "min"}), ("85", {"goal": 85}), ("--lower 90", {"lower": 90})],
)
def test_optimize_agrees_with_python(run, model, words, arguments):
    result = run("optimize m.nearwise --fixed supplier=A -o best.parquet", words)
    assert pl.read_parquet("best.parquet").equals(
        model.optimize(fixed={"supplier": "A"}, **arguments)
    )
    assert ["supplier", *"AAAAA"] in map(str.split, result.out.splitlines())


def test_the_best_settings_are_drawn_and_mistakes_refused(run, model):
    found = json.loads(run("optimize m.nearwise max --json --plot best.png").out)
    assert found["settings"] == model.optimize().to_dicts()
    assert Path("best.png").read_bytes().startswith(b"\x89PNG")
    assert "The nearest give" in run("optimize m.nearwise -5").err
    for words, message in [("--plot p.txt", ".png"), ("most", "'max'"), ("--set haet=1", "'heat'")]:
        result = run("optimize m.nearwise", words)
        assert result.status == 2 and message in result.err
