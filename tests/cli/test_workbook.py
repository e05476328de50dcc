"""How the workbook of `predict` looks when it is opened."""

from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from zipfile import ZipFile

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_series_equal

from nearwise.io import write_table

FIT = "fit lots.csv --textbook --id lot --model m.nearwise"


class Look(NamedTuple):
    format: str
    width: float


def looks(path, number=1):
    """By column of a sheet, the number format of its first cell and its width."""
    with ZipFile(path) as book:
        styles, sheet = (
            ElementTree.fromstring(book.read(f"xl/{part}.xml"))
            for part in ("styles", f"worksheets/sheet{number}")
        )
    assert sheet.find(".//{*}pane").get("state") == "frozen"
    codes = {"0": "General", "1": "0"}
    codes |= {
        each.get("numFmtId"): each.get("formatCode") for each in styles.iterfind("*/{*}numFmt")
    }
    formats = [codes[style.get("numFmtId")] for style in styles.find("{*}cellXfs")]
    widths = [
        float(span.get("width"))
        for span in sheet.find("{*}cols")
        for _ in range(int(span.get("min")), int(span.get("max")) + 1)
    ]
    cells = zip(sheet.find("{*}sheetData")[1], widths, strict=True)
    found = [Look(formats[int(cell.get("s", 0))], width) for cell, width in cells]
    return dict(zip(pl.read_excel(path, sheet_id=number).columns, found, strict=True))


@pytest.mark.parametrize(
    ("values", "format", "widest"),
    [
        ([978525.858468131, -123456789012.3456, None], "#,##0", "-123,456,789,012"),
        ([1 / 3, 2 / 3, np.nan], "#,##0.0000", "0.6667"),
        ([25.4 + 1 / 3000, 25.4 + 2 / 3000], "#,##0.00000", "25.40067"),
        ([1 / 3, 1 / 3 + 1e-16], "#,##0.0000", "0.3333"),
        ([1e-20 / 3, 0.0], "0.000E+00", "3.333E-21"),
        ([1e300 / 3, 0.5], "0.000E+00", "3.333E+299"),
        ([-37.80999, 0.1 + 0.2], "General", "-37.80999"),
        ([2019.0, 123456789012345.0], "0", "123456789012345"),
        (["007", "=a long text that is no formula"], "General", "=a long text that is no formula"),
    ],
)
def test_only_computed_numbers_look_rounded_and_every_value_is_kept(
    tmp_path, values, format, widest
):
    table = pl.DataFrame({"a": values, "b": 1})
    write_table(table, path := tmp_path / "t.xlsx")
    look = looks(path)["a"]
    assert look.format == format and look.width > len(widest)
    kept = pl.read_excel(path, schema_overrides={"a": table["a"].dtype})["a"]
    assert_series_equal(kept, table.fill_nan(None)["a"], rel_tol=1e-15, abs_tol=0)


def test_a_prediction_and_its_range_are_rounded_alike_under_any_name(run, lots):
    lots = lots.with_columns(strength=pl.col("strength") * 10_000.01)
    lots[:200].write_csv("lots.csv")
    lots[200:].with_columns(lower=0.125).write_csv("new.csv")
    run(FIT, "-t strength -k 7")
    assert run("predict m.nearwise new.csv --lower 800000 -o p.xlsx").status == 0
    formats = {name: look.format for name, look in looks("p.xlsx").items()}
    assert {formats[name] for name in ("prediction", "lower_2", "upper")} == {"#,##0"}
    assert (formats["lower"], formats["probability_out_of_spec"]) == ("General", "0.00%")
    exact = run("predict m.nearwise new.csv").table["prediction"]
    assert_allclose(pl.read_excel("p.xlsx")["prediction"], exact, rtol=1e-15)


def test_neighbours_are_named_and_their_columns_do_not_grow_with_the_table(run, lots):
    run(FIT, "-t strength -k 12")
    lots[:1].with_columns(lot=pl.lit("007"), heat=lots[0, "heat"] + 0.5).write_csv("new.csv")
    run("predict m.nearwise new.csv -o p.xlsx")
    sheet = pl.read_excel("p.xlsx", sheet_name="neighbours")
    assert not set(lots.columns) & set(sheet.columns) and sheet.width == 12
    assert sheet["query_id"].to_list() == ["007"] * 11
    assert sheet[0, "id"] == "L0000"
    assert sheet["differs_most_in"][[0, -1]].to_list() == [
        f"heat: {lots[0, 'heat']:g}",
        "(2 more rows)",
    ]
    assert looks("p.xlsx", 2)["weight"].format == "0.00%"


@pytest.mark.parametrize(
    "options", ["-t supplier", "-t strength,heat --by supplier", "-t strength --exposure speed"]
)
def test_every_kind_of_model_gets_its_sheets(run, lots, options):
    run(FIT, options, "-k 12")
    lots[200:].drop("lot").write_csv("new.csv")
    assert run("predict m.nearwise new.csv -o p.xlsx").status == 0
    _, *sheets = pl.read_excel(Path("p.xlsx"), sheet_id=0).values()
    assert len(sheets) == options.count(",") + 1
    for sheet in sheets:
        assert_allclose(sheet.group_by("query").agg(pl.sum("weight"))["weight"], np.ones(40))
