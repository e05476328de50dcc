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


def test_typed_values_are_read_as_the_training_file_was(run):
    lines = [f"{n + 1}.000,50;1,{n:03};{n + 1:02}/03/2024;{n},5" for n in range(28)]
    Path("eu.csv").write_text("\n".join(["price;dose;day;cost", *lines]))
    assert run("fit eu.csv -t cost --textbook --model m.nearwise").status == 0
    expected = {"price": 2500, "dose": 1.012, "day": "2024-03-02"}
    for typed in ("price=2.500 dose=1,012 day=02/03/2024", "price=2500 dose=1.012 day=2024-03-02"):
        words = " ".join(f"--set {item}" for item in typed.split())
        assert json.loads(run("profile m.nearwise --json", words).out)["case"] == expected
        assert run("predict m.nearwise -o p.parquet", words).status == 0
        [found] = pl.read_parquet("p.parquet")["prediction"]
        assert found == nw.load("m.nearwise").predict([expected])[0]


def test_the_best_settings_are_drawn_and_mistakes_refused(run, model):
    found = json.loads(run("optimize m.nearwise max --json --plot best.png").out)
    assert found["settings"] == model.optimize().to_dicts()
    assert Path("best.png").read_bytes().startswith(b"\x89PNG")
    assert "The nearest give" in run("optimize m.nearwise -5").err
    for words, message in [("--plot p.txt", ".png"), ("most", "'max'"), ("--set haet=1", "'heat'")]:
        result = run("optimize m.nearwise", words)
        assert result.status == 2 and message in result.err
