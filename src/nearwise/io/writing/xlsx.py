"""Tables as the sheets of a workbook."""

import io
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, BinaryIO

import polars as pl

from nearwise.errors import InputError
from nearwise.io.text import quoted
from nearwise.io.writing.delimited import flattened

_SHEET_ROWS, _SHEET_COLUMNS, _SHEET_CELL = 1_048_575, 16_384, 32_767
_SHEET_DAYS = (-25_508, 2_932_896)  # From March 1900 to the end of 9999, counted from 1970.
_SHOWN = {pl.Date: "yyyy-mm-dd", pl.Datetime: "yyyy-mm-dd hh:mm:ss", pl.Time: "hh:mm:ss"}


@contextmanager
def sheet_writer(file: BinaryIO) -> Iterator[Callable[[pl.DataFrame], None]]:
    """Yield a function that adds rows to the one sheet of a workbook."""
    frames: list[pl.DataFrame] = []

    def write(frame: pl.DataFrame) -> None:
        frames.append(frame)
        check_sheet_size(sum(map(len, frames)), frame.width)

    yield write
    file.write(workbook({"Sheet1": pl.concat(frames or [pl.DataFrame()], how="vertical_relaxed")}))


def check_sheet_size(rows: int, columns: int) -> None:
    if rows > _SHEET_ROWS or columns > _SHEET_COLUMNS:
        raise InputError(
            f"A sheet holds at most {_SHEET_ROWS:,} rows and {_SHEET_COLUMNS:,} columns, and this "
            "table is larger. Write .csv or .parquet instead."
        )


def workbook(sheets: Mapping[str, pl.DataFrame]) -> bytes:
    """An xlsx file with a sheet for each table."""
    import xlsxwriter

    packed = io.BytesIO()
    settings = {"in_memory": True, "remove_timezone": True, "use_zip64": True}
    book = xlsxwriter.Workbook(packed, settings)
    bold = book.add_format({"bold": True})
    styles: dict[object, object] = {
        dtype: book.add_format({"num_format": shown}) for dtype, shown in _SHOWN.items()
    }
    for name, frame in sheets.items():
        check_sheet_size(*frame.shape)
        sheet = book.add_worksheet(name)
        # Left to itself, the library makes formulas and links of text that looks like them.
        sheet.add_write_handler(str, _write_text)
        sheet.write_row(0, 0, frame.columns, bold)
        sheet.freeze_panes(1, 0)
        for index, column in enumerate(map(_for_sheet, frame)):
            style = styles.get(column.dtype.base_type())
            sheet.set_column(index, index, min(40, max(19 if style else 10, len(column.name) + 2)))
            sheet.write_column(1, index, _values(column), style)
    book.close()
    return packed.getvalue()


def _values(column: pl.Series) -> list[object]:
    """A sheet has no infinite numbers, so they are written as the text inf."""
    values = column.to_list()
    for row in column.is_infinite().arg_true() if column.dtype.is_float() else ():
        values[row] = str(values[row])
    return values


def _write_text(sheet: Any, row: int, column: int, text: str, style: object = None) -> int:
    if text.startswith("<r>") and text.endswith("</r>"):  # It would be copied in as raw XML.
        return sheet.write_rich_string(row, column, text[0], text[1], text[2:])
    return sheet.write_string(row, column, text, style)


def _for_sheet(column: pl.Series) -> pl.Series:
    """Turn to text what a sheet would spoil: long whole numbers, and dates before March 1900."""
    column = flattened(column)
    if column.dtype.is_float():
        return column.fill_nan(None)
    if column.dtype.is_integer() and (column.cast(pl.Float64).abs() >= 1e15).any():
        return column.cast(pl.String)
    if column.dtype in (pl.Date, pl.Datetime):
        days = column.cast(pl.Date).cast(pl.Int32)
        return column if days.is_between(*_SHEET_DAYS).all() else column.cast(pl.String)
    if column.dtype == pl.String and (column.str.len_chars() > _SHEET_CELL).any():
        raise InputError(
            f"{quoted(column.name)} holds text longer than the {_SHEET_CELL:,} characters that "
            "fit in a sheet's cell. Write .csv or .parquet instead."
        )
    return column
