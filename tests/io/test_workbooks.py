"""What a sheet shows, where its file stores something else."""

import io
import zipfile
from datetime import date, time, timedelta
from pathlib import Path
from struct import pack

import polars as pl
import pytest
import xlsxwriter

from nearwise import read_table
from nearwise.io import write_table


def workbook(write, edit=(b"", b""), **settings):
    with xlsxwriter.Workbook(file := io.BytesIO(), settings) as book:
        book.add_worksheet("Cover").write(0, 0, "Report")
        write(book, book.add_worksheet("Data"))
    with zipfile.ZipFile(file) as old, zipfile.ZipFile(edited := io.BytesIO(), "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(*edit))
    return edited.getvalue()


@pytest.mark.parametrize(("top", "left"), [(0, 0), (2, 3)])
def test_a_merged_label_fills_its_range_but_a_title_does_not(reading, top, left):
    def write(book, sheet):
        def merge(first, column, last, end, text):
            sheet.merge_range(top + first, left + column, top + last, left + end, text)

        merge(0, 0, 0, 2, "Sales by region")
        merge(1, 0, 2, 0, "region")
        merge(1, 1, 1, 2, "Sales")
        sheet.write_row(top + 2, left + 1, ["old", "new"])
        merge(3, 0, 5, 0, "North")
        merge(7, 0, 8, 0, "South")
        for row in range(6):
            sheet.write_row(top + 3 + row, left + 1, [row, row + 0.5])
        merge(10, 0, 12, 2, "Source: our books")

    table = reading(workbook(write)).table
    assert table.columns == ["region", "old", "new"]
    assert table["region"].to_list() == ["North"] * 3 + [None] + ["South"] * 2


def test_a_merged_label_fills_its_range_in_ods(reading):
    def cell(text, more=""):
        opening = f'<table:table-cell office:value-type="string" {more}>'
        return f"{opening}<text:p>{text}</text:p></table:table-cell>"

    rows = [
        cell("region") + cell("n"),
        cell("North", 'table:number-rows-spanned="2"') + cell(1),
        "<table:covered-table-cell/>" + cell(2),
    ]
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile(file := io.BytesIO(), "w") as package:
        package.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        package.writestr("META-INF/manifest.xml", "<manifest/>")
        package.writestr("content.xml", f'<table:table table:name="a">{body}</table:table>')
    assert reading(file.getvalue()).table.rows() == [("North", 1), ("North", 2)]


def formulas(*results):
    def write(book, sheet):
        sheet.write_row(0, 1, ["x", "y"])
        for row, result in enumerate(results, 1):
            sheet.write(row, 1, row)
            sheet.write_formula(row, 2, f"=B{row + 1}>2", None, result)

    return write


@pytest.mark.parametrize("stored", [b"<v>0</v>", b"<v></v>", b"<v />", b""])
def test_formulas_with_no_result_are_reported(reading, stored):
    found = reading(workbook(formulas(0, 0), (b"</f><v>0</v>", b"</f>" + stored)), sheet="Data")
    assert found.table.rows() == [(1, None), (2, None)]
    assert "2 formulas, first in row 2" in str(found.notes[0])


@pytest.mark.parametrize("error", [b"#N/A", b"#SPILL!", b"#CALC!", b"#BUSY!"])
def test_a_stored_error_is_missing(reading, error):
    found = reading(workbook(formulas(0, "#N/A", 5), (b"#N/A", error)))
    assert found.table["y"].to_list() == [0, None, 5]
    assert [note.kind for note in found.notes] == ["sheet"]


@pytest.mark.parametrize("from_1904", [False, True])
def test_times_and_dates_are_alike_in_either_epoch(reading, from_1904):
    def write(book, sheet):
        sheet.write_row(0, 0, ["at", "worked", "day"])
        sheet.write_column(1, 0, [0, 0.75], book.add_format({"num_format": "hh:mm"}))
        sheet.write_column(1, 1, [0.5, 70.25], book.add_format({"num_format": "[h]:mm"}))
        days = [date(1904, 5, 1), date(2024, 1, 31)]
        sheet.write_column(1, 2, days, book.add_format({"num_format": "yyyy-mm-dd"}))

    assert reading(workbook(write, date_1904=from_1904)).table.rows() == [
        (time(0), timedelta(0.5), date(1904, 5, 1)),
        (time(18), timedelta(70.25), date(2024, 1, 31)),
    ]


def test_a_sheet_past_the_size_of_a_plain_zip_is_written(tmp_path, monkeypatch):
    table = pl.DataFrame({"x": range(500), "y": "a"})
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 5000)  # It is 2 GiB.
    write_table(table, tmp_path / "a.xlsx")
    assert read_table(tmp_path / "a.xlsx").equals(table)


@pytest.mark.parametrize(("height", "width"), [(1, 2), (2, 1), (2, 3)])
def test_cells_that_are_merged_for_looks_add_no_rows_or_columns(reading, height, width):
    rows = [("site", "y", "x"), *((f"s{n}", n + 0.5, n % 3) for n in range(6))]

    def write(book, sheet):
        for n, row in enumerate(rows):
            for m, cell in enumerate(row):
                top, left = n * height, m * width
                sheet.merge_range(top, left, top + height - 1, left + width - 1, "")
                sheet.write(top, left, cell)

    table = reading(workbook(write)).table
    assert [tuple(table.columns), *table.rows()] == rows


def test_merged_titles_and_totals_are_left_out_but_a_wide_label_fills(reading):
    def write(book, sheet):
        for row, name in enumerate(["Client", "Project", "Author", "Status", "Site"]):
            sheet.write(row, 0, name)
            sheet.merge_range(row, 1, row, 3, name.lower())
        sheet.write_row(5, 0, ["land", "town", "x", "y"])
        for row in range(6, 26):
            sheet.write_row(row, 0, ["Italy", "Rome", row, row + 0.5])
        sheet.merge_range(26, 0, 26, 1, "Monaco")
        sheet.write_row(26, 2, [1, 2.5])
        sheet.merge_range(27, 0, 27, 2, "Total")
        sheet.write(27, 3, 1234.5)

    table = reading(workbook(write)).table
    assert table.columns == ["land", "town", "x", "y"] and table.height == 21
    assert table.row(-1) == ("Monaco", "Monaco", 1, 2.5)


def binary_workbook():
    """The xlsb file of the table in merged.xls."""

    def record(kind, body=b""):
        head = [kind] if kind < 128 else [kind & 127 | 128, kind >> 7]
        return bytes([*head, len(body)]) + body

    def text(words):
        return pack("<I", len(words)) + words.encode("utf-16-le")

    def cell(column, value):
        place = pack("<II", column, 0)
        is_text = isinstance(value, str)
        return record(6, place + text(value)) if is_text else record(5, place + pack("<d", value))

    rows = [["region", "old", "new"], *([None, row, row + 0.5] for row in range(6))]
    rows[1][0], rows[5][0] = "North", "South"
    sheet = record(129) + record(148, pack("<4I", 0, 6, 0, 2)) + record(145)
    for number, row in enumerate(rows):
        sheet += record(0, pack("<I13x", number))
        sheet += b"".join(cell(*each) for each in enumerate(row) if each[1] is not None)
    sheet += record(146) + record(177, pack("<I", 2))
    sheet += record(176, pack("<4I", 1, 3, 0, 0)) + record(176, pack("<4I", 5, 6, 0, 0))
    book = record(131) + record(143) + record(156, pack("<II", 0, 1) + text("rId7") + text("Data"))
    links = '<Relationships><Relationship Id="rId7" Target="worksheets/one.bin"/></Relationships>'
    with zipfile.ZipFile(file := io.BytesIO(), "w") as package:
        package.writestr(
            "xl/workbook.bin", book + record(144) + record(157, bytes(26)) + record(132)
        )
        package.writestr("xl/_rels/workbook.bin.rels", links)
        package.writestr("xl/worksheets/one.bin", sheet + record(178) + record(130))
    return file.getvalue()


def test_a_merged_label_fills_its_range_in_xls_and_xlsb(reading):
    old = (Path(__file__).parents[1] / "files" / "merged.xls").read_bytes()
    for raw in (old, binary_workbook()):
        table = reading(raw).table
        assert table.columns == ["region", "old", "new"]
        assert table["region"].to_list() == ["North"] * 3 + [None] + ["South"] * 2
