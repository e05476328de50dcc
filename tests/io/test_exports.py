"""Text files as statistical offices, loggers and spreadsheets export them."""

import bz2
import io
import lzma
from datetime import date, time
from pathlib import Path

import polars as pl
import pytest

from nearwise import InputError
from nearwise.io import batches, large_text, read, read_batches

SAMPLES = Path(__file__).parents[1] / "files"
ROWS = "".join(f"{'abc'[n % 3]},{n * 7 % 11}.5,{n * 5 % 13},{n % 4}.25\n" for n in range(30))


def notes(found):
    return {note.kind: str(note) for note in found.notes}


@pytest.mark.parametrize(
    ("file", "rows", "names", "note"),
    [
        ("titles-then-years.csv", 24, "Area Code 2019 2020 2021 2022", "above the table: line 1"),
        ("stray-cells.csv", 100, "a b y", "lines 22, 72"),
        ("units-row.csv", 40, "speed heat wear", "header: line 2"),
        ("aligned.txt", 36, "year month high rain", "header: line 4"),
        ("stars.csv", 40, "x z y", "'***' is read as missing"),
    ],
)
def test_a_sample_gives_its_table_and_a_note(file, rows, names, note):
    found = read(SAMPLES / file)
    assert (found.table.height, found.table.columns) == (rows, names.split())
    assert all(
        dtype.is_numeric() for dtype in found.table.drop("Area", "Code", strict=False).dtypes
    )
    assert note in " ".join(map(str, found.notes))


def test_aligned_values_keep_their_places():
    rain = read(SAMPLES / "aligned.txt").table["rain"]
    assert rain.gather([0, 3, 9, 35]).to_list() == [34.0, None, 36.7, 66.0]


@pytest.mark.parametrize(
    "titles", ["", "Survey of 2024\n", "Source,Us,,\n\nRevised,2024-05-02,,\n\n"]
)
@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("kind,2019,2020,2021", "kind|2019|2020|2021"),
        (",2019,2020,2021", "column 1|2019|2020|2021"),
        ("kind,Jan 2019,Feb 2019,Mar 2019", "kind|Jan 2019|Feb 2019|Mar 2019"),
        ("kind,0-14,15-64,65+", "kind|0-14|15-64|65+"),
        ("kind,2018/19,2019/20,2020/21", "kind|2018/19|2019/20|2020/21"),
        ("kind,x,y,z\n,mm,kg,%", "kind|x|y|z"),
        ("kind,x,y,z\n-,mm,mm,mm", "kind|x|y|z"),
        ("kind,x,y,z\n,-,-,-", "kind|x|y|z"),
        ("kind,x,y,z\n,,[kg],", "kind|x|y|z"),
        ("kind,x,y,z\nTS,mm,kg,s\n,Avg,Max,Avg", "kind|x|y|z"),
        ("kind,x1,x2,x3\ntext,mm,kg,s", "kind|x1|x2|x3"),
        ("kind,2019,2020,2021\n,EUR,EUR,EUR", "kind|2019|2020|2021"),
        ("1,2,3,4\nkind,x,y,z", "kind|x|y|z"),
        ("(1),(2),(3),(4)\nkind,x,y,z\n,mm,kg,s", "kind|x|y|z"),
        ("V1,V2,V3,V4\nkind,x,y,z", "kind|x|y|z"),
        (",X1,X2,Y\nkind,x,y,z", "kind|x|y|z"),
        ("kind,x,y,z\n1,2,3,4", "kind|x|y|z"),
        ("kind,Size,,Cost\n,x,y,z", "kind|x|y|z"),
        ("Item,Size,Size,Cost\nkind,x,y,z", "kind|x|y|z"),
        ("kind,Sales,,Cost\n,2019,2020,2021", "kind|2019|2020|2021"),
        ("kind,Low,Mid,High\n,mm,mm,mm", "kind|Low|Mid|High"),
    ],
)
def test_a_header_may_hold_periods_and_span_rows(reading, titles, header, names):
    found = reading(f"{titles}{header}\n{ROWS}")
    assert found.table.columns == names.split("|")
    assert found.table.rows() == reading(ROWS).table.rows()
    assert found.notes or "\n" not in header


def test_column_numbers_may_look_like_data_and_a_unit_like_a_number(reading):
    assert reading("1,2,3\na,b,c\n4,6,5\n7,9,2\n3,1,8\n").table.columns == ["a", "b", "c"]
    assert reading("a,b,c,d\n$000,kg,m,s\n" + "4,6,5,1\n7,9,2,2\n" * 3).table.height == 6


def test_titles_above_a_table_with_no_header_are_left_out(reading):
    assert reading(f"Source,Us\nRevised,2024-05-02\n\n{ROWS}").table.equals(reading(ROWS).table)


@pytest.mark.parametrize("first", ["d,<0.5,<1,<0.5", "a,none,none,none", "d,1.5,about 5,2.5"])
def test_a_first_row_that_may_be_data_is_not_taken_for_units(reading, first):
    with pytest.raises(InputError, match="line 2") as refusal:
        reading(f"kind,x,y,z\n{first}\n{ROWS}")
    assert "\n" not in str(refusal.value)


def test_a_first_row_of_words_that_mean_missing_is_data(reading):
    text = f"kind,x,y,z\nd,lost,lost,lost\n{ROWS}"
    found = reading(text, missing="lost")
    assert found.table.height == reading(text, found.formats).table.height == 31


def test_columns_that_fail_on_one_line_share_one_error(reading):
    text = f"kind,x,y,z\n{ROWS}again,mm,kg,s\n{ROWS}"
    with pytest.raises(InputError, match=r"^the table, line 32: .* 3 cells .*--skip-line 32.*$"):
        reading(text)
    assert reading(text, skip_line=32).table.height == 60


@pytest.mark.parametrize("under", ["", ",mm,mm,kg,kg\n"])
def test_repeated_names_take_their_groups_in_every_batch(reading, monkeypatch, under):
    monkeypatch.setattr(large_text, "HEAD_BYTES", 1000)
    monkeypatch.setattr(batches, "BLOCK", 1024)
    monkeypatch.setattr(batches, "BATCH_BYTES", 4096)
    text = f"kind,Size,,Mass,\n,min,max,min,max\n{under}" + ROWS.replace("\n", ",1\n") * 30
    whole = reading(text)
    assert whole.table.columns == ["kind", "Size min", "Size max", "Mass min", "Mass max"]
    assert whole.table.height == 900 and reading(text, whole.formats).table.equals(whole.table)
    parts = [part.table for part in read_batches(io.BytesIO(text.encode()))]
    assert len(parts) > 1 and pl.concat(parts).equals(whole.table)


def test_a_remark_past_the_last_cell_is_left_out_but_a_shifted_value_is_refused(reading):
    found = reading(f"kind,x,y,z\n{ROWS}d,1.5,2,3.5,check this\n{ROWS}")
    assert found.table.shape == (61, 4) and "line 32" in notes(found)["stray_cells"]
    with pytest.raises(InputError, match="more cells"):
        reading(f"kind,x,y,z\n{ROWS}d,e,1.5,2,3.5\n{ROWS}")


def test_stray_cells_are_left_out_on_either_side_and_keep_no_row_alive(reading):
    rows = "".join(f",{line},,\n" for line in ROWS.splitlines())
    found = reading(f",kind,x,y,z,,\n{rows}new,d,1.5,2,3.5,,\n,,,,,,7\n{rows}")
    assert found.table.shape == (61, 4) and "lines 32, 33" in notes(found)["stray_cells"]


def test_a_full_column_with_no_name_is_kept(reading):
    assert reading(f"kind,x,y,\n{ROWS}").table.columns[-1] == "column 4"


def test_stars_and_footnote_marks_are_labels_where_they_are_the_values(column):
    assert column(["1.5", "*", "2.5#", "#####", "3", "4"]) == [1.5, None, 2.5, None, 3, 4]
    assert column(["*", "***", "**"]) == ["*", "***", "**"]
    assert column(["3*", "4*", "5*"]) == ["3*", "4*", "5*"]


def test_times_may_be_written_with_points(column):
    table = read(SAMPLES / "dotted-times.csv").table
    assert table.row(13)[:2] == (date(2023, 6, 13), time(13))
    assert column(["10.05.30", "10.45.00"]) == [time(10, 5, 30), time(10, 45)]
    assert column(["10.05.30"], {"type": "time"}) == [time(10, 5, 30)]
    assert column(["13.05.24", "01.06.24"]) == [date(2024, 5, 13), date(2024, 6, 1)]
    assert column(["1.10.12", "2.11.30"]) == ["1.10.12", "2.11.30"]


@pytest.mark.parametrize("times", [1, 9000])
@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("a;b;;,,,,,\n", "1,5;2;;,,,,,\n3;4,5;;,,,,,\n"),
        ("a;b,,\r\n", "1,5;2,\r\n3;4,5,\r\n"),
        ("a,b;;\n", "1.5,2;;\n3,4.5;;\n"),
    ],
)
def test_padding_with_another_separator_is_no_column(reading, header, rows, times):
    table = reading(header + rows * times).table
    assert table.to_dict(as_series=False) == {"a": [1.5, 3] * times, "b": [2, 4.5] * times}


@pytest.mark.parametrize("packer", [bz2, lzma])
def test_any_usual_compression_is_undone(reading, packer):
    assert reading(packer.compress(ROWS.encode())).table.equals(reading(ROWS).table)


def test_no_installed_library_guesses_an_encoding(reading, monkeypatch):
    monkeypatch.setattr("bs4.dammit._chardet_dammit", lambda _: "cp1125")
    with pytest.raises(InputError, match="is not text in"):
        reading("a,n\nŤ,1\nť,2\n".encode("cp1250"))


def test_a_header_that_is_wider_than_most_lines_is_no_sentence(reading):
    rows = [f"p{n},north,{'' if n == 9 else n}{',late' * (n % 6 == 2)}\n" for n in range(40)]
    table = reading("name,city,score,comment\n" + "".join(rows)).table
    assert table.shape == (40, 4) and table["comment"].count() == 7


def test_a_first_row_like_those_below_but_for_its_digits_is_data(reading):
    rows = "".join(
        f"{'C' * (n % 5 == 0)}{500 + n},{n * 71}{'A' * (n % 4 == 0)}\n" for n in range(40)
    )
    assert reading(f"invoice,stock\n{rows}").table.height == 40
    rows = "".join(f"S{n},{n}.5,{n % 7}\n" for n in range(1, 40))
    with pytest.raises(InputError, match="line 2"):
        reading(f"sample,lead,zinc\nS0,ND,ND\n{rows}")


def test_a_row_of_data_that_runs_evenly_by_chance_is_no_header(reading):
    assert reading("3,5,4,\n" * 3 + "1,2,3,4\n" + "5,1,3,3\n4,4,2,1\n" * 15).table.height == 34


@pytest.mark.parametrize("header", ["kind,x,y,z\n,°C,,", ",a,a,b\n,min,max,sum\nkind,,,"])
def test_a_header_row_may_hold_one_cell(reading, header):
    assert reading(f"{header}\n{ROWS}").table.rows() == reading(ROWS).table.rows()


def test_pointed_dates_with_the_month_first_are_no_times(column):
    assert column(["05.13.24", "06.01.24"]) == [date(2024, 5, 13), date(2024, 6, 1)]
