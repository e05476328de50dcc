"""`nearwise drift`, and what `evaluate` says of new rows' outcomes."""

import json
from pathlib import Path

import polars as pl
import pytest

import nearwise as nw


@pytest.fixture(autouse=True)
def _fitted(run, lots):
    run("fit lots.csv -t strength --id lot --textbook -k 5 --model m.nearwise")
    lots[200:].with_columns(pl.col("heat") * 10).drop("strength").write_csv("spoiled.csv")


def test_the_exit_status_tells_drift_from_none_and_from_a_mistake(run, lots):
    assert run("drift m.nearwise new.csv").status == 0
    spoiled = run("drift m.nearwise spoiled.csv")
    assert spoiled.status == 1 and "as if in other units" in spoiled.out
    assert run("drift m.nearwise spoiled.csv --ignore heat,speed").status == 0
    lots[200:].drop("heat").write_csv("short.csv")
    assert run("drift m.nearwise short.csv").status == 2


def test_json_is_what_python_gives(run, lots):
    found = json.loads(run("drift m.nearwise new.csv --json").out)
    assert found["outcomes"] and found == nw.load("m.nearwise").drift(lots[200:]).to_dict()


def test_the_chart_has_the_format_of_its_name(run):
    assert run("drift m.nearwise spoiled.csv --chart drift.png").status == 1
    assert Path("drift.png").read_bytes().startswith(b"\x89PNG")
    assert run("drift m.nearwise new.csv --chart drift.svg").status == 0
    assert "<svg" in Path("drift.svg").read_text()
    assert ".png, .svg or .pdf" in run("drift m.nearwise new.csv --chart drift.doc").err


def test_evaluate_and_drift_say_the_same_of_outcomes(run, lots):
    lots[200:].with_columns(pl.col("strength") - 15).write_csv("weak.csv")
    drifted, scored = run("drift m.nearwise weak.csv"), run("evaluate m.nearwise weak.csv")
    assert (drifted.status, scored.status) == (1, 0)
    lines = [line for line in drifted.out.splitlines() if line.startswith("  ")]
    assert [line.split(":")[0].strip() for line in lines] == ["Bias", "Score", "Coverage"]
    assert set(lines) <= set(scored.out.splitlines())
