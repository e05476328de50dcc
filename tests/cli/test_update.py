"""``nearwise update``, and ``fit`` with several files."""

import json
import stat
from pathlib import Path

import polars as pl
import pytest
from numpy.testing import assert_allclose

import nearwise as nw
from nearwise.errors import InputError

OPTIONS = "-t strength --textbook -k 3 --id lot"


@pytest.fixture
def saved(run, lots):
    """The bytes of m.nearwise."""
    assert run(f"fit lots.csv {OPTIONS} --model m.nearwise").status == 0
    return Path("m.nearwise").read_bytes()


def models():
    return sorted(path.name for path in Path().glob("*.nearwise"))


def test_an_update_predicts_as_a_fit_of_both_files_and_keeps_each_old_model(run, lots, saved):
    lots[200:220].write_csv("may.csv")
    lots[220:].write_csv("june.csv")
    Path("m.nearwise").chmod(0o600)
    done = run("update m.nearwise may.csv")
    assert done.out == "Added 20 rows. The model has 220. No refit is due.\n"
    assert "The old one is m.old-1.nearwise" in done.err
    between = Path("m.nearwise").read_bytes()
    assert (
        json.loads(run("update m.nearwise june.csv --json").out)["old_model"] == "m.old-2.nearwise"
    )
    assert [Path(f"m.old-{n}.nearwise").read_bytes() for n in (1, 2)] == [saved, between]
    assert stat.S_IMODE(Path("m.old-2.nearwise").stat().st_mode) == 0o600
    assert run(f"fit lots.csv may.csv june.csv {OPTIONS} --model all").status == 0
    assert_allclose(nw.load("m.nearwise").predict(lots), nw.load("all").predict(lots))


def test_an_output_leaves_the_model_alone(run, saved):
    assert run("update m.nearwise new.csv -o next.nearwise").status == 0
    for output in ("m.nearwise", "new.csv"):
        assert "also an input" in run("update m.nearwise new.csv -o", output).err
    assert models() == ["m.nearwise", "next.nearwise"] and Path("m.nearwise").read_bytes() == saved


def test_a_failure_leaves_the_old_model_and_no_copy(run, saved, monkeypatch):
    Path("bad.csv").write_text(Path("new.csv").read_text() + "L9,hot,1,A,1,80\nL8,70,1,A,1,80\n")
    done = run("update m.nearwise bad.csv")
    assert done.status == 2 and "bad.csv, line 42: 'heat' holds 'hot'" in done.err

    def disk_is_full(fits, file, name):
        file.write(b"half")
        raise InputError("No space left on device.")

    monkeypatch.setattr("nearwise.model_file.write", disk_is_full)
    assert run("update m.nearwise new.csv").status == 2
    assert models() == ["m.nearwise"] and Path("m.nearwise").read_bytes() == saved


def test_a_second_run_adds_nothing_unless_asked(run, saved):
    run("update m.nearwise new.csv")
    done = run("update m.nearwise new.csv")
    assert done.out.startswith("Added 0 rows") and "(new.csv, line 2)" in done.err
    assert models() == ["m.nearwise", "m.old-1.nearwise"]
    assert "has 280" in run("update m.nearwise new.csv --repeats").out


def test_the_advised_refit_can_be_made(run, lots):
    lots[:100].write_csv("first.csv")
    run("fit first.csv -t strength --textbook --model m.nearwise")
    done = run("update m.nearwise new.csv --json")
    assert json.loads(done.out)["refit"] == ["the model has 40% more rows than it learned from"]
    assert "Name the old and the new files in nearwise fit" in done.err
    summary = json.loads(run("fit first.csv new.csv -t strength --textbook --json").out)
    assert (summary["file"], summary["rows"]) == ("first.csv and new.csv", 140)


def days(month, count):
    return "day;x;y\n" + "".join(f"{d:02}/{month:02}/2024;{d},5;{d}\n" for d in range(1, count + 1))


def test_files_are_read_by_each_others_rules(run):
    Path("long.csv").write_text(days(1, 30).replace(";5,5;", ";n.b.;"))
    Path("short.csv").write_text(days(2, 12).replace(";7,5;", ";n.b.;"))  # day or month first?
    fit = "-t y --textbook -k 1 --missing n.b. --model"
    assert run("fit short.csv long.csv", fit, "both").status == 0
    assert run("fit long.csv", fit, "updated").status == 0
    assert run("update updated short.csv").status == 0
    for name in ("both", "updated"):
        field, values = nw.load(name)._model._fits.table.column("day")
        assert str(field.restore(values).max()).startswith("2024-02-12")


def test_files_may_differ_in_format_layout_and_order_of_columns(run, lots):
    lots[200:220].select(reversed(lots.columns)).write_parquet("may.parquet")
    june = lots[220:].write_csv(separator=";", decimal_comma=True)
    Path("june.csv").write_text(f"Lots of June\n\n{june}")
    done = run(f"fit lots.csv may.parquet june.csv {OPTIONS} --predictions p.csv --model m")
    assert done.status == 0 and "note: june.csv: " in done.err
    assert pl.read_csv("p.csv", infer_schema=False)["lot"].equals(lots["lot"])
    whole = nw.KNNRegressor(3, id="lot").fit(lots, "strength")
    assert_allclose(nw.load("m").predict(lots), whole.predict(lots))


def spoiled(column, value):
    return lambda t: t.with_columns(t[column].cast(pl.String).scatter(4, value))


@pytest.mark.parametrize(
    ("change", "words", "message"),
    [
        (spoiled("heat", "hot"), "", "more.csv, line 6: 'heat' holds 'hot'"),
        (spoiled("speed", "-1"), "--weight speed", "more.csv, line 6: 'speed' holds -1"),
        (
            lambda t: t.rename({"heat": "Heat"}),
            "",
            "more.csv lacks 'heat', which lots.csv has. Did",
        ),
        (lambda t: t, "./lots.csv", "lots.csv is given twice"),
        (lambda t: t, "--model more.csv", "also an input"),
        (lambda t: t, "--tagret y", "Unknown option"),
    ],
)
def test_an_error_names_the_right_file_and_line(run, lots, change, words, message):
    change(lots[200:]).write_csv("more.csv")
    done = run("fit lots.csv more.csv", words, OPTIONS)
    assert done.status == 2 and message in done.err


def test_the_advice_for_files_that_differ_works(run, lots):
    lots[200:].drop("speed").with_columns(line=pl.lit("north")).write_parquet("more.parquet")
    line = f"fit lots.csv more.parquet {OPTIONS}"
    assert "pass --exclude speed" in run(line).err
    assert "pass --as-text line" in run(line, "--exclude speed").err
    assert run(line, "--exclude speed --as-text line").status == 0


def test_the_report_of_an_updated_model_counts_the_added_rows(run, lots, saved):
    lots[200:220].write_csv("may.csv")
    run("update m.nearwise may.csv")
    assert run("report m.nearwise --output r.html").status == 0
    assert "since it was fitted: 20 rows" in Path("r.html").read_text("utf-8")
