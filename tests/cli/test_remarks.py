"""What fit, evaluate and the report say of a score, and whether their remedies work."""

import json
import re
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from bs4 import BeautifulSoup

import nearwise as nw

pytestmark = pytest.mark.brief_learning
DATA = Path(__file__).parents[1] / "files"


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def summary(run):
    def summary(*parts):
        status, out, err = run(*parts, "--json")
        assert status == 0, err
        return json.loads(out)

    return summary


def remarks(summary):
    return {remark["kind"]: remark for remark in summary["remarks"]}


def remedy(remark):
    return re.search(r"pass (--.*?)\.$", remark["message"])[1]


def flowing(text):
    return " ".join(text.split())


def page(path="r.html"):
    return flowing(BeautifulSoup(Path(path).read_text("utf-8"), "html.parser").body.text)


def test_the_row_that_decides_a_score_is_the_only_cause_given(run, summary):
    command = "fit", DATA / "one-extreme.csv", "-t y"
    printed = flowing(run(*command, "--report r.html --model m.nearwise").out)
    for text in (printed, page()):
        assert "'y' is 2700 at row 60" in text
        assert not re.search("too weak|no better than|gives 'y' away", text)
    [remark] = summary(*command)["remarks"]
    assert (remark["kind"], remark["rows"], remark["columns"]) == ("deciding_rows", [60], ["y"])
    assert remark["message"] in printed and remark["message"] in page()
    run("report m.nearwise -o private.html --no-rows")
    assert "One row decides" in page("private.html") and "at row 60" not in page("private.html")


def test_evaluate_gives_the_lines_of_the_rows_that_decide_its_score(run, summary, random):
    x = random.uniform(size=400)
    y = 10 * x + random.normal(size=400)
    y[[310, 350]] = 5000, -4000
    pl.DataFrame({"x": x, "y": y})[:300].write_csv("old.csv")
    pl.DataFrame({"x": x, "y": y})[300:].write_csv("new.csv")
    assert not summary("fit old.csv -t y --model m.nearwise")["remarks"]
    [remark] = summary("evaluate m.nearwise new.csv")["remarks"]
    assert remark["rows"] == [11, 51] and "line 12" in remark["message"]


def test_noise_is_too_weak_and_gets_no_remedy_for_its_rare_class(summary, random):
    table = pl.DataFrame({"x": random.normal(size=300), "y": random.uniform(size=300) < 0.1})
    table.write_csv("t.csv")
    [remark] = summary("fit t.csv -t y")["remarks"]
    assert "too weak" in remark["message"]


def test_a_series_is_put_down_to_time_and_time_gives_what_was_promised(summary):
    command = "fit", DATA / "series.csv", "-t stock"
    first = summary(*command)
    assert [finding["kind"] for finding in first["findings"]] == ["time_order"]
    assert remedy(remarks(first)["time_order"]) == "--time date"
    again = summary(*command, "--time date")
    assert again["scores"] == pytest.approx(first["findings"][0]["stricter"])
    assert not again["findings"]


def test_under_time_a_drifting_outcome_is_not_called_too_weak(summary, random):
    y = np.sin(np.arange(200) / 30) + random.normal(0, 0.1, 200)
    pl.DataFrame({"x": random.normal(size=200), "y": y}).write_csv("t.csv")
    said = remarks(summary("fit t.csv -t y --time row"))
    assert "drift" in said and "too weak" not in said["no_better"]["message"]


@pytest.mark.parametrize("moved", ["heat", "y"])
def test_a_shift_in_new_rows_is_named_and_fitting_on_such_rows_ends_it(run, summary, random, moved):
    heat, speed = random.uniform(0, 1, (2, 500))
    later = np.arange(500) >= 300
    heat += later * (moved == "heat")
    y = np.sin(3 * heat) + 3 * later * (moved == "y") + random.normal(0, 0.1, 500)
    table = pl.DataFrame({"heat": heat, "speed": speed, "y": y})
    table[:300].write_csv("old.csv")
    table[400:].write_csv("new.csv")
    table[:400].with_columns(part=np.where(later, "test", "train")[:400]).write_csv("marked.csv")
    run("fit old.csv -t y --model m.nearwise")
    assert "too weak" not in flowing(run("evaluate m.nearwise new.csv").out)
    for command in ("evaluate m.nearwise new.csv", "fit marked.csv -t y --validation part"):
        columns = remarks(summary(command))["shift"]["columns"]
        assert moved in columns and "speed" not in columns
    table[0 if moved == "heat" else 300 : 400].write_csv("recent.csv")
    run("fit recent.csv -t y --model m.nearwise")
    assert not summary("evaluate m.nearwise new.csv")["remarks"]


def test_chem_yields_later_rows_have_shifted(run, shared):
    table = pl.read_csv(shared / "data/real/chem_yield.csv", infer_schema_length=None)
    table[:130].write_csv("old.csv")
    table[130:].write_csv("new.csv")
    nw.AutoKNNRegressor().fit(table[:130], "yield").save("m.nearwise")
    said = flowing(run("evaluate m.nearwise new.csv").out)
    assert "have shifted from the training rows" in said and "too weak" not in said


def test_excluding_a_giveaway_ends_the_finding(summary, random):
    x = random.normal(size=200)
    y = 3 * x + random.normal(0, 0.01, 200)
    pl.DataFrame({"x": x, "billed": 1.2 * y, "y": y}).write_csv("t.csv")
    [remark] = summary("fit t.csv -t y --textbook")["remarks"]
    assert remedy(remark) == "--exclude billed"
    assert not summary("fit t.csv -t y --textbook", remedy(remark))["remarks"]


def test_group_gives_what_was_promised(summary, random):
    lot = random.permutation(300) // 10
    x = random.normal(size=300)
    y = x + 2 * random.normal(size=30)[lot] + random.normal(0, 0.3, 300)
    pl.DataFrame({"x": x, "lot": [f"L{n}" for n in lot], "y": y}).write_csv("t.csv")
    first = summary("fit t.csv -t y")
    again = summary("fit t.csv -t y", remedy(remarks(first)["repeated_id"]))
    assert again["scores"] == pytest.approx(first["findings"][0]["stricter"])
    assert not again["findings"]


def test_the_textbook_remedy_gives_the_textbook_column(summary, random):
    x = random.normal(size=300)
    pl.DataFrame({"x": x, "y": np.sin(3 * x) + random.normal(size=300)}).write_csv("t.csv")
    first = summary("fit t.csv -t y --n-neighbors 1 --summary mean --credibility 0")
    assert remedy(remarks(first)["textbook"]) == "--textbook, without --n-neighbors or --summary"
    again = summary("fit t.csv -t y --textbook --credibility 0")
    assert again["scores"] == pytest.approx(first["textbook"])
    assert "textbook" not in remarks(again)


@pytest.fixture
def loans(random, tmp_path):
    x = random.normal(size=900)
    risk = x + random.logistic(size=900)
    table = pl.DataFrame({"x": x, "y": np.where(risk > 2.8, "late", "fine")})
    table.write_csv(tmp_path / "loans.csv")
    grades = np.array(["low", "mid", "high"])[np.digitize(risk, [-0.3, 0.3])]
    table.with_columns(y=grades).write_csv(tmp_path / "grades.csv")
    return table


def test_each_remedy_for_a_rare_class_finds_it(summary, loans):
    first = summary("fit loans.csv -t y")
    offered = re.split(", | or ", remedy(remarks(first)["rare_class"]))
    assert len(offered) == 3 and first["scores"]["recall"] < 0.2
    for option in offered:
        again = summary("fit loans.csv -t y", option)
        assert again["scores"]["recall"] > 0.5 and not again["findings"]


@pytest.mark.parametrize(
    ("options", "lead", "costs"),
    [
        ("loans.csv --costs late:fine=20", "your --costs, the mean cost", [[0, 1], [20, 0]]),
        ("loans.csv --threshold 0.2", "--threshold 0.2 (a miss costs 0.8", [[0, 0.2], [0.8, 0]]),
        ("loans.csv --class-weight late=9", "your --class-weight, the mean", [[0, 1], [9, 0]]),
        (
            "grades.csv --order low mid high",
            "your --order, the mean number of steps",
            [[0, 1, 2], [1, 0, 1], [2, 1, 0]],
        ),
    ],
)
def test_the_score_that_a_setting_aims_at_leads(run, summary, loans, options, lead, costs):
    result = summary("fit", options, "-t y --model m.nearwise --report r.html")
    confusion = np.array(result["confusion"])
    assert result["scores"]["loss"] == pytest.approx((confusion * costs).sum() / 900)
    assert result["baseline"]["loss"] == pytest.approx((confusion.sum(axis=1) @ costs).min() / 900)
    assert nw.load("m.nearwise").evaluate()["loss"] == pytest.approx(result["scores"]["loss"])
    assert lead in result["aim"]["message"] and result["aim"]["message"] in page()
    assert "is right for" not in page()
    printed = flowing(run("evaluate m.nearwise", options.split()[0]).out)
    assert f"scored {result['aim']['message']}" in printed
    assert "automatic baseline mean " in printed


def test_a_threshold_that_no_row_reaches_is_not_blamed_on_too_few_rows(summary, loans):
    result = summary("fit loans.csv -t y --threshold 0.99")
    assert result["scores"]["roc_auc"] > 0.65
    assert "under this setting" in remarks(result)["no_better"]["message"]


@pytest.mark.parametrize("options", ["", "--textbook --validation 5"])
def test_balanced_weights_lead_with_balanced_accuracy(summary, loans, options):
    result = summary("fit loans.csv -t y --class-weight balanced", options)
    assert result["scores"]["loss"] == pytest.approx(1 - result["scores"]["balanced_accuracy"])
    assert "against 50.0% for always predicting 'fine'" in result["aim"]["message"]


@pytest.fixture
def rival(random, tmp_path):
    """A current model that has learned the first 200 rows by heart."""
    x = random.normal(size=300)
    y = 20 + x + random.normal(size=300)
    table = pl.DataFrame({"x": x, "glm": np.where(np.arange(300) < 200, y - 0.1, 21), "y": y})
    table[:200].write_csv(tmp_path / "old.csv")
    table[:120].write_csv(tmp_path / "some.csv")
    table[200:].write_csv(tmp_path / "new.csv")
    table.with_columns(part=np.repeat(["train", "test"], [200, 100])).write_csv(tmp_path / "t.csv")
    return table


def test_no_verdict_on_a_current_model_until_the_rows_are_new_to_both(run, rival):
    fit = "fit old.csv -t y --textbook --compare glm --model m.nearwise --report r.html"
    evaluate = "evaluate m.nearwise {}.csv --compare glm".format
    for command in (fit, evaluate("old"), evaluate("some")):
        printed = flowing(run(command).out)
        assert "No verdict on the current model" in printed
        assert not re.search("current baseline|does better|Double lift", printed)
    assert "No verdict" in page() and not re.search("Current model|does better", page())
    for command in (evaluate("new"), fit.replace("old.csv", "t.csv --validation part")):
        printed = flowing(run(command).out)
        assert "current baseline" in printed and "Double lift" in printed
        assert "No verdict" not in printed
    assert "Current model" in page()


def test_a_current_model_that_does_better_on_new_rows_is_said_to(run, rival):
    run("fit new.csv -t y --textbook --exclude glm --model m.nearwise")
    assert "current model does better" in run("evaluate m.nearwise old.csv --compare glm").out


def test_compare_in_python_warns_unless_the_rows_are_new_to_both(rival):
    old, new = rival[:200], rival[200:]
    model = nw.KNNRegressor(9, features=["x"]).fit(old, "y")
    for arguments in ([old["glm"]], ["glm", old], ["glm", old.reverse()[:150]]):
        with pytest.warns(nw.Notice) as caught:
            model.compare(*arguments)
        assert any("No verdict" in str(each.message) for each in caught)
    marks = np.repeat(["train", "test"], [200, 100])
    marked = nw.KNNRegressor(9, features=["x"], validation=marks).fit(rival, "y")
    with warnings.catch_warnings(action="error"):
        assert model.compare("glm", new)[0] == pytest.approx(marked.compare(rival["glm"])[0])


@pytest.mark.parametrize("whole", [False, True])
def test_a_code_in_the_target_is_blamed_in_place_of_a_weak_pattern(summary, random, whole):
    x = random.normal(size=300)
    y = (10 + 2 * x).round().clip(6, 14) if whole else 50 + 10 * x
    pl.DataFrame({"x": x, "y": np.where(np.arange(300) % 16, y, -999)}).write_csv("coded.csv")
    said = " ".join(
        r["message"] for r in summary("fit coded.csv -t y --task regression")["remarks"]
    )
    assert "--missing -999" in said and "too weak" not in said
    assert summary("fit coded.csv -t y --task regression --missing -999")["scores"]["r2"] > 0.95
