"""``nearwise impute``."""

from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import nearwise as nw


@pytest.fixture
def gappy(lots, tmp_path):
    row = pl.int_range(pl.len())
    table = lots.with_columns(
        pl.when(row % 10 != 3).then("heat"), pl.when(row % 15 != 3).then("supplier")
    )
    table.write_csv(tmp_path / "gappy.csv")
    return table


def test_gaps_are_filled_as_in_python_and_marked(run, gappy):
    result = run("impute gappy.csv -k 3 --weights distance")
    imputer = nw.KNNImputer(n_neighbors=3, weights="distance")
    marks = {f"{name}_filled": gappy[name].is_null() for name in ("heat", "supplier")}
    expected = gappy.with_columns(imputer.fit_transform(gappy.drop("lot"))).with_columns(**marks)
    assert_frame_equal(result.table, expected)
    assert "Gaps filled: 24 in 'heat', 16 in 'supplier'." in result.err


@pytest.mark.parametrize("name", ["out.parquet", "out.xlsx"])
def test_typed_files_hold_the_same(run, gappy, name):
    assert run("impute gappy.csv -o", name).status == 0
    assert_frame_equal(nw.read_table(name), run("impute gappy.csv").table, check_dtypes=False)


def test_an_excluded_column_keeps_its_gaps(run, gappy):
    table = run("impute gappy.csv --exclude heat").table
    assert table["heat"].null_count() == 24
    assert "heat_filled" not in table.columns


def test_codes_locale_taken_names_and_other_cells_are_respected(run):
    Path("a.csv").write_text(
        "x;y;y_filled;note\n1,50;2,5;007;\n1,60;-999;007;\n9,10;7,5;008;\n9,30;7,25;008;\n"
    )
    result = run("impute a.csv -k 1 --missing=-999")
    assert result.out.splitlines()[:3] == [
        "x;y;y_filled;note;y_filled_2",
        "1,50;2,5;007;;false",
        "1,60;2,5;007;;true",
    ]
    assert "'note' cannot be filled" in result.err


def test_means_and_times_are_written_plainly_and_free_text_gets_no_remedy(run, random):
    sentence = "the pump was leaking near a valve and its seal broke after one cold night"
    words = sentence.split()
    rows = [
        f"{(0.1, 0.2, 0.6)[row % 3]},08:{row % 7:02},{' '.join(random.choice(words, 12))}\n"
        for row in range(300)
    ]
    Path("a.csv").write_text("x,at,notes\n,,gone\n" + "".join(rows))
    result = run("impute a.csv")
    assert result.out.splitlines()[1] == "0.3,08:03:00,gone,true,true"
    assert "free text" in result.err
    assert "--free-text" not in result.err


@pytest.mark.parametrize("words", ["-k 0", "-o gappy.csv", "--exclude hat"])
def test_a_mistake_is_refused(run, gappy, words):
    assert run("impute gappy.csv", words).status == 2
