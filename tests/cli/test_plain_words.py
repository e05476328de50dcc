"""What `fit` and `audit` print leads with the answer, and notes give advice that fits."""

import json
from pathlib import Path

import numpy as np
import polars as pl

from nearwise.wording import amount, percent

FIT = "fit lots.csv --target strength --textbook --model m.nearwise"


def paragraphs(text):
    return [" ".join(paragraph.split()) for paragraph in text.split("\n\n")]


def test_the_answer_comes_first_in_the_targets_units_and_the_method_last(run, lots):
    printed = paragraphs(run(FIT, "-k 5 --report r.html --predictions own.csv").out)
    own = pl.read_csv("own.csv")
    misses = (own["prediction"] - own["strength"]).abs()
    shares = misses / own["strength"]
    assert printed[1].startswith(f"Predictions of 'strength' are off by {amount(misses.mean())} on")
    assert f"within {percent(shares.median())} of the true value" in printed[1]
    assert f"{percent((shares <= 0.1).mean())} are within 10%" in printed[1]
    assert printed[1] == json.loads(run(FIT, "-k 5 --json").out)["answer"]
    assert "RMSE (RASE)" in printed[2] and f"within 10% {(shares <= 0.1).mean():.1%}" in printed[2]
    assert [each.split()[0] for each in printed[3:]] == ["Columns", "Each", "strength"]
    page = Path("r.html").read_text("utf-8")
    assert all(name in page for name in ("Median % error", "Within 10%", "RMSE"))
    assert "Half are within" in paragraphs(run("evaluate m.nearwise new.csv").out)[0]


def test_an_automatic_model_keeps_its_method_for_json(run, lots):
    printed = run("fit lots.csv -t strength").out
    assert "similar row" in paragraphs(printed)[-1]
    assert "by k" not in printed and "learned distance" not in printed


def test_a_remark_follows_the_answer(run, lots):
    assert paragraphs(run("fit lots.csv -t heat --features line --textbook").out)[2][:5] == "Look:"


def test_of_two_classes_the_answer_says_how_the_rarer_fares(run, lots):
    grades = np.where(lots["strength"] < 80, "fail", "pass")
    lots.with_columns(strength=grades).write_csv("lots.csv")
    summary = json.loads(run(FIT, "--json").out)
    (found, missed), (false_alarms, _) = summary["confusion"]
    assert missed != false_alarms
    assert f"finds {found / (found + missed):.0%} of the rows that are 'fail'" in summary["answer"]
    assert f"right {found / (found + false_alarms):.0%} of the time" in summary["answer"]


def test_for_rates_the_answer_is_in_totals_and_rates(run):
    random = np.random.default_rng(0)
    x, years = random.uniform(0.2, 1, (2, 400))
    claims = random.poisson(2 * x * years)
    pl.DataFrame({"x": x, "years": years, "claims": claims}).write_csv("t.csv")
    summary = json.loads(run("fit t.csv -t claims --exposure years --textbook -k 40 --json").out)
    rates = np.divide(summary["lift"]["actual"], summary["lift"]["exposure"])
    assert f"the true values to {claims.sum()}." in summary["answer"]
    assert summary["answer"].endswith(f"from {amount(rates[0])} to {amount(rates[-1])}.")


def test_a_wide_table_lists_its_columns_by_use(run):
    values = np.random.default_rng(0).normal(size=(50, 101))
    pl.DataFrame(values, ["y", *(f"x{n}" for n in range(100))]).write_csv("t.csv")
    printed = run("fit t.csv -t y --textbook -k 3").out
    [columns] = [each for each in printed.split("\n\n") if each.startswith("Columns")]
    assert len(columns.splitlines()) < 6
    assert "x29 and 70 more" in " ".join(columns.split()) and "target: y" in columns


def test_the_audit_leads_with_the_rows_to_check(run, lots):
    audit = "audit lots.csv -t strength --id lot --textbook -k 9 --scale robust"
    clean = run(audit).out
    assert "none of 200 rows is flagged" in clean and "Row" not in clean
    lots[3, "strength"], lots[5, "heat"] = 900.0, 7000.0
    lots[:200].write_csv("lots.csv")
    printed = run(audit).out
    counts = "2 with an extreme outcome, 1 with unusual predictors, counting 1 with both"
    assert f"check 2 of 200 rows ({counts})" in printed.splitlines()[0]
    assert "Row 6 (ID L0005): 'heat' is 7000;" in printed
    assert "Row 4 (ID L0003) moves other rows' predictions" in printed
    assert "scaling" not in printed  # which this model's scale already withstands
    assert "--scale robust" in run(audit.removesuffix(" --scale robust")).out


def test_a_typed_value_gets_the_readers_notes(run, lots):
    run(FIT)
    lots[200:].drop("heat").write_csv("short.csv")
    for rows in ("", "short.csv"):
        assert "'70%' is read as 70" in run("predict m.nearwise", rows, "--set heat=70%").err
    assert "This row is outside" in run("predict m.nearwise --set heat=900").err


def test_neighbors_advises_free_text_for_a_text_column(run):
    row = np.arange(60)
    notes = [f"the {'pump leaks' if n % 2 else 'belt slips'} again on visit {n}" for n in row]
    pl.DataFrame({"x": np.sin(row) / 100, "note": notes}).write_csv("t.csv")
    said = run("neighbors t.csv -k 1").err
    assert "pass --free-text note." in said and "identifies" not in said
    found = run("neighbors t.csv -k 1 --scale none --free-text note").table
    assert (found["row"] % 2 == found["neighbor"] % 2).all()


def test_the_summary_says_which_limits_hold(run, lots):
    lots.with_columns(made=pl.date(2024, 1, 1) + pl.duration(days=pl.row_index())).write_csv(
        "d.csv"
    )
    words = " ".join(run("fit d.csv -t strength --textbook --within-days 90").out.split())
    assert "Only rows up to 90 days earlier are used." in words
