"""One clean table, saved again in every form, reads the same and predicts the same."""

import csv
import gzip
import io
import zipfile
from datetime import timedelta
from xml.sax.saxutils import escape

import polars as pl
import pytest
import xlsxwriter
from polars.testing import assert_frame_equal

from nearwise import InputError, read_table
from nearwise.cli import main

pytestmark = pytest.mark.brief_learning


def text(table, **settings):
    return table.write_csv(datetime_format="%Y-%m-%d %H:%M:%S", **settings)


def spelled(table, **spellings):
    return table.with_columns(
        pl.Series(name, [spell(value) for value in table[name]])
        for name, spell in spellings.items()
    )


def american(table):
    cells = spelled(
        table,
        day=lambda day: f"{day.month}/{day.day}/{day.year}",
        seen=lambda seen: f"{seen:%m/%d/%Y %I:%M %p}",
        rate=lambda rate: f"{rate:.1%}",
        amount=lambda amount: f"${amount:,.2f}" if amount > 0 else f"(${-amount:,.2f})",
    )
    return text(cells, null_value="#N/A", line_terminator="\r\n").encode("utf-8-sig")


def german(table):
    cells = spelled(
        table,
        day=lambda day: f"{day:%d.%m.%Y}",
        open=lambda truth: "WAHR" if truth else "FALSCH",
        amount=lambda amount: f"{amount:,.2f} €".translate(str.maketrans(",.", ".,")),
    )
    return text(cells, separator=";", decimal_comma=True).encode("cp1252")


def report(table):
    shouted = pl.int_range(table.height) % 10 == 3
    region = pl.when(shouted).then(pl.col("region").str.to_uppercase() + " ").otherwise("region")
    header, *rows = text(table.with_columns(region=region), null_value="?").splitlines()
    header = header.replace(",", " , ")
    total = f"Total,,,,,,{table['amount'].sum():.2f}"
    lines = ["Claims report", "", header, *rows[:30], "", header, *rows[30:], total, "Source: us"]
    return "".join(line + ",,\n" for line in lines).encode()


def packed(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def xlsx(table):
    def write(file):
        with xlsxwriter.Workbook(file) as book:
            book.add_worksheet("Cover").write(0, 0, "Claims")
            sheet = book.add_worksheet("Data")
            sheet.write(0, 1, "Claims report")
            table.write_excel(book, sheet, position="B3")

    return packed(write)


def ods(table):
    def cell(value):
        if value is None:
            return "<table:table-cell/>"
        kind, key, shown = "float", "value", value
        if isinstance(value, str):
            inner = f'office:value-type="string"><text:p>{escape(value)}</text:p>'
            return f"<table:table-cell {inner}</table:table-cell>"
        if isinstance(value, bool):
            kind, key, shown = "boolean", "boolean-value", str(value).lower()
        elif hasattr(value, "isoformat"):
            kind, key, shown = "date", "date-value", value.isoformat()
        return f'<table:table-cell office:value-type="{kind}" office:{key}="{shown}"/>'

    def write(file):
        rows = ("".join(map(cell, row)) for row in [table.columns, *table.rows()])
        body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
        with zipfile.ZipFile(file, "w") as package:
            package.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
            package.writestr("META-INF/manifest.xml", "<manifest/>")
            package.writestr("content.xml", f'<table:table table:name="a">{body}</table:table>')

    return packed(write)


FORMS = {
    "plain.csv": lambda table: text(table).encode(),
    "american.csv": american,
    "german.csv": german,
    "report.csv": report,
    "mac.csv": lambda table: text(table, line_terminator="\r").encode(),
    "quoted.csv": lambda table: text(table, quote_style="always").encode(),
    "unicode.txt": lambda table: text(table, separator="\t").encode("utf-16"),
    "misnamed.xls": lambda table: text(table, separator="\t").encode(),
    "bars.txt": lambda table: text(table, separator="|").encode(),
    "spaces.dat": lambda table: text(
        table, separator=" ", null_value="NA", quote_style="non_numeric"
    ).encode(),
    "packed.csv.gz": lambda table: gzip.compress(german(table)),
    "book.xlsx": xlsx,
    "book.ods": ods,
    "table.parquet": lambda table: packed(table.write_parquet),
    "table.arrow": lambda table: packed(table.write_ipc),
    "table.arrows": lambda table: packed(table.write_ipc_stream),
    "table.jsonl": lambda table: table.write_ndjson().replace("null", "NaN").encode(),
    "table.json": lambda table: table.write_json().encode(),
}


@pytest.mark.notices("encoding", "merged_labels", "repeated_header", "sheet", "titles", "totals")
@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_as_the_clean_table(claims, tmp_path, form):
    (tmp_path / form).write_bytes(FORMS[form](claims))
    assert_frame_equal(read_table(tmp_path / form), claims, check_exact=True)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_fits_and_predicts_alike(claims, tmp_path, form):
    def predictions(fitted, new):
        (tmp_path / fitted).write_bytes(FORMS[fitted](claims[:50]))
        (tmp_path / f"new-{new}").write_bytes(FORMS[new](claims[20:]))
        model, output = str(tmp_path / "model"), str(tmp_path / "out.parquet")
        fit = ["fit", str(tmp_path / fitted), "--target", "rate", "--textbook", "--model", model]
        assert main(fit) == 0
        assert main(["predict", model, str(tmp_path / f"new-{new}"), "--output", output]) == 0
        return pl.read_parquet(output)["prediction"].to_list()

    plain = predictions("plain.csv", "plain.csv")
    assert predictions(form, "plain.csv") == plain == predictions("plain.csv", form)


def test_a_workbook_keeps_every_digit_and_late_text(reading):
    values = [0.123456789012345, 1e-12, 1.234, *range(2000)]
    table = pl.DataFrame({"x": values, "y": "1,5"}, strict=False)
    assert reading(xlsx(table)).table["x"].to_list() == values

    def write(file):
        with xlsxwriter.Workbook(file) as book:
            book.add_worksheet().write_column(0, 0, ["x", *values, "late"])

    with pytest.raises(InputError, match="row 2005: 'x' holds 'late'"):
        reading(packed(write), skip_bottom=0)


def test_a_workbooks_point_is_decimal_in_numbers_but_not_always_in_text(reading):
    table = pl.DataFrame({"number": [1.234, 2.345], "text": "1.234", "other": "2,5"})
    assert reading(xlsx(table)).table.row(0) == (1.234, 1234, 2.5)


@pytest.mark.parametrize("days", [[0.5, 1.25, 70.75], [1.5, 2.0]])
def test_hours_past_a_day_in_a_workbook_are_durations(reading, days):
    def write(file):
        with xlsxwriter.Workbook(file) as book:
            hours = book.add_format({"num_format": "[h]:mm"})
            book.add_worksheet().write_column(0, 0, ["worked", *days], hours)

    assert reading(packed(write)).table["worked"].to_list() == list(map(timedelta, days))


def test_an_arrow_file_of_rows_with_no_columns_is_refused(reading):
    with pytest.raises(InputError, match="has no columns"):
        reading(packed(pl.DataFrame({"a": [1, 2, 3]}).drop("a").write_ipc))


def test_a_sheet_is_chosen_by_name_or_number(reading, claims):
    assert reading(xlsx(claims), sheet="data").table.equals(reading(xlsx(claims), sheet=2).table)
    with pytest.raises(InputError, match="Did you mean 'Data'"):
        reading(xlsx(claims), sheet="Date")


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_value_labels_take_the_place_of_codes(tmp_path, suffix):
    write = getattr(pytest.importorskip("pyreadstat"), f"write_{suffix}")
    table = pl.DataFrame({"sex": [1.0, 2.0] * 20, "age": [*map(float, range(20, 59)), 99.0]})
    labels = {"sex": {1: "man", 2: "woman"}, "age": {99: "Refused"}}
    write(table, path := tmp_path / f"survey.{suffix}", variable_value_labels=labels)
    with pytest.raises(InputError, match=r"row 40: 'age' holds 'Refused'.*--as-number age"):
        read_table(path)
    assert read_table(path, missing="Refused").rows()[-2:] == [("man", 58), ("woman", None)]
    assert read_table(path, as_number=["sex", "age"]).equals(table)


@pytest.mark.parametrize("suffix", ["sav", "dta", "xport"])
def test_statistical_files_keep_dates_and_missing_values(claims, tmp_path, suffix):
    write = getattr(pytest.importorskip("pyreadstat"), f"write_{suffix}")
    table = claims.drop("open")
    write(table.cast({"age": pl.Float64}), path := tmp_path / f"claims.{suffix}")
    assert_frame_equal(read_table(path), table)


def test_public_clean_tables_read_as_polars_reads_them(shared, reading):
    for path in sorted((shared / "data/real").glob("*.csv*")):
        if path.name != "index.csv":
            found = reading(path.read_bytes())
            expected = pl.read_csv(path, infer_schema_length=None)
            assert_frame_equal(found.table, expected, check_exact=True)
            assert not found.notes


@pytest.mark.notices(
    "decimal_mark",
    "encoding",
    "merged_labels",
    "no_header",
    "repeated_header",
    "repeated_names",
    "sheet",
    "titles",
    "totals",
)
def test_public_untidy_files_read_as_their_index_says(shared):
    folder = shared / "data/wild"
    with pytest.raises(InputError, match=r"line 239: 'Total Fat .* '3 2'"):
        read_table(folder / "starbucks.csv")
    for entry in csv.DictReader((folder / "index.csv").read_text("utf-8").splitlines()):
        table = read_table(folder / entry["file"], missing=["3 2", "varies", "Varies"])
        numeric = [column.name.removesuffix("_2") for column in table if column.dtype.is_numeric()]
        assert table.shape == (int(entry["rows"]), int(entry["columns"]))
        assert numeric == entry["numeric_columns"].split("|")
        assert sum(table.null_count().row(0)) == int(entry["missing_cells"])
        target, summary = table[entry["target"].split(" (first")[0]], entry["target_mean_or_counts"]
        if entry["task"] == "regression":
            assert target.mean() == pytest.approx(float(summary), abs=1e-6)
        else:
            assert {f"{x}={n}" for x, n in target.value_counts().rows()} == set(summary.split("|"))
