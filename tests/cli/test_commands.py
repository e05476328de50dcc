"""fit, predict, evaluate and neighbors, as a user runs them."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

import nearwise as nw
from nearwise.cli.options import DistanceOptions, MachineOptions, ModelOptions
from nearwise.io import ReadOptions

pytestmark = pytest.mark.brief_learning
FIT = "fit lots.csv --target strength --textbook --model m.nearwise"
PREDICTORS = ["heat", "speed", "supplier", "line"]


def test_commands_agree_with_python(run, lots):
    fitted = run(FIT, "--json --predictions own.parquet")
    model = nw.KNNRegressor().fit(lots[:200, PREDICTORS], lots[:200, "strength"])
    summary = json.loads(fitted.out)
    assert summary["k"] == model.n_neighbors_
    assert summary["scores"] == pytest.approx(model.evaluate())
    assert_allclose(pl.read_parquet("own.parquet")["prediction"], model.training_predictions_)
    predicted = run("predict m.nearwise new.csv").table
    assert predicted.drop("prediction").equals(lots[200:])
    assert_allclose(predicted["prediction"], model.predict(lots[200:]))
    assert_allclose(nw.load("m.nearwise").predict(lots[200:]), model.predict(lots[200:]))
    scores = json.loads(run("evaluate m.nearwise new.csv --json").out)["scores"]
    assert scores == pytest.approx(model.evaluate(lots[200:], lots[200:, "strength"]))


def test_fit_says_what_it_did(run, lots):
    _, out, err = run(FIT)
    for said in ("left out: it identifies rows", "category, 3 levels", "<- best", "baseline"):
        assert said in out
    assert "--categorical line" in err
    assert "no better than the baseline" not in out
    assert (
        "no better than the baseline"
        in run("fit lots.csv --target heat --features line --textbook").out
    )


def test_classes_get_a_confusion_matrix_and_probabilities(run, lots):
    assert (
        "Confusion matrix"
        in run("fit lots.csv --target supplier --textbook --model m.nearwise").out
    )
    predicted = run("predict m.nearwise new.csv --probabilities").table
    shares = predicted.select("probability_A", "probability_B", "probability_C").to_numpy()
    assert predicted["prediction"].to_list() == ["ABC"[code] for code in shares.argmax(axis=1)]


def test_a_few_whole_numbers_need_a_task(run, lots):
    status, _, err = run("fit lots.csv --target line --textbook")
    assert (status, "--task" in err) == (2, True)
    assert "Confusion" in run("fit lots.csv --target line --textbook --task classification").out
    assert "RASE" in run("fit lots.csv --target line --textbook --task regression").out


def test_the_training_table_is_recognised_in_any_order(run, lots):
    honest = json.loads(run(FIT, "--json").out)["scores"]
    lots[:200].reverse().write_csv("again.csv")
    scored = run("evaluate m.nearwise again.csv --json")
    assert json.loads(scored.out)["scores"] == pytest.approx(honest)
    assert "--predictions" in run("predict m.nearwise again.csv").err


@pytest.mark.notices("k_at_limit")
def test_by_and_several_targets(run, lots):
    fitted = run("fit lots.csv --target strength,heat --by supplier --textbook --model m.nearwise")
    assert fitted.out.count("A model for each supplier") == 2
    predicted = run("predict m.nearwise new.csv").table.filter(supplier="B")
    group = lots[:200].filter(supplier="B")
    for target in ("strength", "heat"):
        alone = nw.KNNRegressor().fit(group.select("speed", "line"), group[target])
        assert_allclose(predicted[f"prediction_{target}"], alone.predict(predicted))


def test_features_and_exclude_choose_the_same_columns_and_the_file_holds_no_other(run, lots):
    run(FIT, "--features heat speed")
    chosen, content = run("predict m.nearwise new.csv").out, Path("m.nearwise").read_bytes()
    run(FIT, "--exclude supplier,line")
    assert run("predict m.nearwise new.csv").out == chosen
    assert b"L0007" not in content
    assert b"supplier" not in content


def test_a_row_number_stays_out_whatever_it_is_called(run, lots):
    lots[:200].with_row_index("n", 1).write_csv("lots.csv")
    assert json.loads(run(FIT, "--json").out)["columns"]["n"] == "left out: it numbers the rows"


def test_predict_keeps_an_existing_prediction_column(run, lots):
    run(FIT)
    lots[200:].with_columns(prediction=pl.lit("mine")).write_csv("new.csv")
    predicted = run("predict m.nearwise new.csv").table
    assert (predicted["prediction"] == "mine").all()
    assert predicted["prediction_2"].is_not_null().all()


def test_neighbors_count_rows_from_one(run):
    Path("a.csv").write_text("name,x\np,0\nq,1\nr,5\n")
    Path("b.csv").write_text("x\n4.5\n")
    own = run("neighbors a.csv -k 1 --id name --scale none").table
    assert own.rows() == [(1, "p", 1, 2, "q", 1), (2, "q", 1, 1, "p", 1), (3, "r", 1, 2, "q", 4)]
    asked = run("neighbors a.csv --query b.csv -k 2 --features x --scale none").table
    assert asked.select("neighbor", "distance").rows() == [(3, 0.5), (2, 3.5)]


def test_neighbors_take_the_power_as_fit_does(run):
    Path("a.csv").write_text("x,y\n0,0\n3,4\n")
    for options, distance in {"": 5, "--p 1": 7, "--p inf": 4}.items():
        assert run("neighbors a.csv -k 1 --scale none", options).table[0, "distance"] == distance


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        (None, "--target strenght", "Did you mean 'strength'"),
        (None, "--target strength --exclude haet", "Did you mean 'heat'"),
        (None, "--target strength -k 999", "--n-neighbors 999 is more than the 200"),
        (None, "--target strength --weights far", "--weights must be one of"),
        (
            None,
            "--target strength --task regression --threshold 0.3",
            "does not apply to regression",
        ),
        (None, "--target strength --nonsense", "--nonsense"),
        (None, "--target strength --predictions lots.csv", "also an input"),
        ("x,y\n1,a\n2,a\n3,a\n", "--target y", "only one class"),
        ("x,y\n1,a\ninf,b\n3,a\n", "--target y", "lots.csv, line 3: 'x' holds inf"),
        ("x,z,y\n1,,a\n1,,b\n1,,a\n", "--target y", "no usable predictor"),
    ],
)
def test_a_mistake_exits_with_2_and_writes_nothing(run, lots, content, arguments, message):
    if content:
        Path("lots.csv").write_text(content)
    status, out, err = run("fit lots.csv --textbook --model m.nearwise", arguments)
    assert (status, out) == (2, "")
    assert message in err
    assert not Path("m.nearwise").exists()


def test_predict_names_an_absent_column_and_a_damaged_model(run, lots):
    run(FIT)
    lots.drop("heat").write_csv("short.csv")
    assert "needs 'heat'" in run("predict m.nearwise short.csv --output p.csv").err
    Path("m.nearwise").write_bytes(Path("m.nearwise").read_bytes()[:-200])
    assert "damaged" in run("predict m.nearwise new.csv --output p.csv").err
    assert not Path("p.csv").exists()


def test_every_estimator_setting_has_an_option():
    groups = (ModelOptions, DistanceOptions, MachineOptions, ReadOptions)
    options = {name for group in groups for name in group.__annotations__}
    spelled_otherwise = {"within_km": "within", "increasing": "monotonic_cst"}
    options = {spelled_otherwise.get(name, name) for name in options}
    options |= {"algorithm", "leaf_size"}  # which scikit-learn's grids pass, and change nothing
    for estimator in (nw.KNNRegressor, nw.KNNClassifier, nw.AutoKNNRegressor, nw.AutoKNNClassifier):
        assert set(estimator().get_params()) <= options


@pytest.mark.parametrize(
    ("command", "unwanted"),
    [("--help", {"numpy", "polars"}), (FIT, {"sklearn", "matplotlib", "pandas", "torch"})],
)
def test_commands_import_only_what_they_need(run, lots, command, unwanted):
    script = "import sys; from nearwise.cli import main; assert not main(); print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script, *command.split()], capture_output=True, text=True, check=True
    )
    assert not unwanted & set(done.stdout.splitlines()[-1].split())


def test_every_real_table_fits_and_predicts(run, shared):
    for table in pl.read_csv(shared / "data/real/index.csv").iter_rows(named=True):
        path = shared / "data/real" / table["file"]
        fit = (
            f"--target {table['target']} --task {table['task']} --textbook --model m.nearwise -k 5"
        )
        assert run("fit", path, fit, "--max-neighbors 5").status == 0, table["name"]
        assert run("predict m.nearwise", path, "--output p.parquet").status == 0
        predictions = pl.read_parquet("p.parquet")["prediction"].drop_nulls()
        assert len(predictions) == table["rows"]
        assert table["task"] != "regression" or np.isfinite(predictions.to_numpy()).all()


def test_a_file_in_many_batches_gives_the_results_of_one(run, lots, monkeypatch):
    run(FIT)
    pl.concat([lots[200:]] * 9).write_csv("long.csv")
    commands = "predict m.nearwise {} --interval 0.8 --checks", "evaluate m.nearwise {} --json"
    predicted, scored = (run(command.format("long.csv")) for command in commands)
    Path("parts").mkdir()
    for number in range(3):
        pl.concat([lots[200:]] * 3).write_parquet(f"parts/{number}.parquet")
    monkeypatch.setattr("nearwise.io.batches.BATCH_CELLS", 300)
    assert_frame_equal(run(commands[0].format("parts")).table, predicted.table)
    scores = json.loads(run(commands[1].format("parts")).out)["scores"]
    assert scores == pytest.approx(json.loads(scored.out)["scores"])


def test_evaluate_says_when_its_rows_were_trained_on(run, lots):
    run(FIT)
    lots.write_csv("all.csv")
    assert "200 of these 240 rows are training rows" in run("evaluate m.nearwise all.csv").err
    assert "training rows" not in run("evaluate m.nearwise new.csv").err


def test_a_typed_case_is_predicted_as_the_same_row_in_a_file(run, lots):
    run(FIT)
    typed = " ".join(f"--set {name}={lots[200, name]}" for name in PREDICTORS)
    extra = "--interval 0.9 --lower 80"
    expected = run("predict m.nearwise new.csv", extra).table[0]
    found = run("predict m.nearwise", typed, extra).table
    assert_frame_equal(found, expected.select(found.columns))
    assert "Did you mean 'heat'" in run("predict m.nearwise --set haet=70").err
    refusal = run("predict m.nearwise --set heat=hot").err
    assert "--set" in refusal and "'hot'" in refusal and "line" not in refusal.split("error")[1]
    assert run("predict m.nearwise new.csv --lower 90 --upper 80").status == 2


def test_a_workbook_has_intervals_flags_and_neighbours(run, lots):
    run(FIT, "--id lot")
    assert run("predict m.nearwise new.csv --output lots.xlsx").status == 0
    sheets = pl.read_excel("lots.xlsx", sheet_id=0)
    predicted, neighbours = sheets["predictions"], sheets["neighbours"]
    assert {"lower", "upper", "suspect_outcome", "far_from_data", "dominated"} < {
        *predicted.columns
    }
    rebuilt = neighbours.group_by("query", maintain_order=True).agg(pl.col("weight").dot("outcome"))
    assert_allclose(rebuilt["weight"], predicted["prediction"])


def test_a_workbook_keeps_the_empty_rows_of_its_input(run, lots):
    run(FIT)
    lines = Path("new.csv").read_text().splitlines()
    Path("gap.csv").write_text("\n".join([*lines[:3], ",,,,,", *lines[3:6]]))
    assert run("predict m.nearwise gap.csv -o gap.xlsx").status == 0
    sheets = pl.read_excel("gap.xlsx", sheet_id=0, drop_empty_rows=False)
    assert sheets["predictions"]["prediction"].is_null().arg_true().to_list() == [2]
    assert sheets["neighbours"]["query"].unique().sort().to_list() == [1, 2, 4, 5, 6]


def test_every_kind_of_input_reaches_a_workbook_and_an_explanation(run, lots):
    run(FIT)
    Path("parts").mkdir()
    lots[200:220].write_parquet("parts/1.parquet")
    lots[220:].write_parquet("parts/2.parquet")
    expected = run("predict m.nearwise new.csv").table["prediction"]
    typed = " ".join(f"--set {name}={lots[200, name]}" for name in PREDICTORS)
    for source, rows in {"parts": 40, typed: 1}.items():
        assert run("predict m.nearwise", source, "-o p.xlsx").status == 0
        assert_allclose(pl.read_excel("p.xlsx")["prediction"], expected[:rows])
    in_folder, in_file = (run(f"explain m.nearwise {n} --row 30") for n in ("parts", "new.csv"))
    assert (in_folder.status, in_folder.out) == (0, in_file.out)


def test_predict_counts_the_rows_outside_the_data(run, lots):
    run(FIT)
    lots[:3].with_columns(heat=pl.Series([70, 700, 7000])).write_csv("odd.csv")
    assert "2 of the 3 rows" in run("predict m.nearwise odd.csv").err


def test_pricing_tables_compare_with_a_column_that_is_no_predictor(run, lots):
    lots.with_columns(old=pl.col("heat") + 18).write_csv("lots.csv")
    summary = json.loads(run(FIT, "--json --compare old --segment supplier").out)
    assert "old" not in nw.load("m.nearwise").feature_names_in_
    errors = (lots["strength"] - lots["heat"] - 18).to_numpy()
    assert summary["current"]["mae"] == pytest.approx(np.abs(errors).mean())
    assert summary["segments"]["supplier"]["segment"] == ["A", "B", "C"]
    assert sum(summary["double_lift"]["actual"]) == pytest.approx(lots["strength"].sum())


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit . --target strength", "is a folder. Name one file"),
        ("predict new.csv m.nearwise", "That is a model"),
        ("audit m.nearwise -t strength", "That is a model"),
        ("predict m.nearwise", "Give a file of rows"),
        ("predict m.nearwise new.csv --probabilities", "predicts amounts"),
        ("predict m.nearwise new.csv --set heat=70", "already has 'heat'"),
        ("predict m.nearwise new.csv --set heat=", "no value"),
        ("predict m.nearwise --set heat=", "Give a file of rows"),
        ("explain . --row 1", "is not the folder of a model"),
        ("report . -o page.html", "needs a model file"),
        ("report m.nearwise -o m.nearwise", "also an input"),
    ],
)
def test_a_misplaced_argument_is_named(run, lots, command, message):
    run(FIT)
    status, out, err = run(command)
    assert (status, out) == (2, "")
    assert message in err


def test_a_saved_model_gets_a_report(run, lots):
    run(FIT, "--id lot")
    assert run("report m.nearwise -o all.html").status == 0
    assert run("report m.nearwise -o none.html --no-rows").status == 0
    with_rows, without = (Path(name).read_text("utf-8") for name in ("all.html", "none.html"))
    assert "strength" in without
    assert ("L0" in with_rows, ">L0" in without) == (True, False)


@pytest.mark.parametrize("rows", [range(1, 13), range(3, 600, 7)], ids=["few", "filtered"])
def test_row_names_are_no_predictor(run, rows):
    lines = [f'"{row}",{row % 5},{row / 3}' for row in rows]
    Path("r.csv").write_text("\n".join(['"","x","y"', *lines]))
    uses = json.loads(run("fit r.csv -t y --textbook --json").out)["columns"]
    assert uses["column 1"].startswith("left out")
    assert "left out" in run("inspect r.csv").out
    with pytest.warns(nw.Notice, match="'column 1' is left out"):
        nw.KNNRegressor(1).fit(nw.read_table("r.csv"), "y")

    Path("bare.csv").write_text("\n".join(f"{3 * row},{row % 5},{row / 3}" for row in rows))
    uses = json.loads(run("fit bare.csv --textbook --json -t", Path("column 3")).out)["columns"]
    assert uses["column 1"].startswith("number")


def test_a_counter_is_no_predictor_though_some_rows_lack_an_outcome(run):
    x = np.arange(60)
    pl.DataFrame({"n": x, "x": x % 7, "y": np.where(x % 9, x / 2, np.nan)}).write_csv("t.csv")
    uses = json.loads(run("fit t.csv -t y --textbook --json").out)["columns"]
    assert uses["n"] == "left out: it numbers the rows"


def test_rows_without_exposure_are_not_said_to_lack_an_outcome(run):
    x = np.arange(40)
    pl.DataFrame({"x": x % 7, "years": x % 10, "claims": x % 10 // 3}).write_csv("t.csv")
    said = run("fit t.csv -t claims --exposure years --textbook").err
    assert "Left out 4 rows with an exposure or offset of 0" in said and "usable" not in said


def test_evaluate_matches_several_targets_by_name(run, lots):
    run("fit lots.csv -t strength,heat --textbook --model m.nearwise")
    plain = run("evaluate m.nearwise lots.csv --json")
    assert plain.status == 0
    for targets in ("-t heat -t strength", "-t strength,heat"):
        assert run("evaluate m.nearwise lots.csv --json", targets).out == plain.out
