"""Tables as the sheets of a workbook."""

import io
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any, BinaryIO

import polars as pl

from nearwise.errors import InputError
from nearwise.io.text import quoted
from nearwise.io.writing.delimited import flattened

_SHEET_ROWS, _SHEET_COLUMNS, _SHEET_CELL = 1_048_575, 16_384, 32_767
_SHEET_DAYS = (-25_508, 2_932_896)  # From March 1900 to the end of 9999, counted from 1970.
_SHOWN = {pl.Date: "yyyy-mm-dd", pl.Datetime: "yyyy-mm-dd hh:mm:ss", pl.Time: "hh:mm:ss"}
_DIGITS = 4  # that a computed number shows at least, as in a sentence
_TYPED_DIGITS = 10  # a longer number was computed
_MAX_DECIMALS, _MAX_PLAIN = 12, 1e15  # past these, an exponent is easier to read
_GENERAL_WIDTH, _MAX_WIDTH = 11, 60  # characters: the most that a number without a format shows

Formats = Mapping[str, Mapping[str, str]]  # number formats, by sheet and column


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


def workbook(sheets: Mapping[str, pl.DataFrame], formats: Formats | None = None) -> bytes:
    """An xlsx file with a sheet for each table. Formats round only what is shown."""
    import xlsxwriter

    packed = io.BytesIO()
    settings = {"in_memory": True, "remove_timezone": True, "use_zip64": True}
    book = xlsxwriter.Workbook(packed, settings)
    bold = book.add_format({"bold": True})
    style = cache(lambda shown: book.add_format({"num_format": shown}) if shown else None)
    for name, frame in sheets.items():
        check_sheet_size(*frame.shape)
        sheet = book.add_worksheet(name)
        # Left to itself, the library makes formulas and links of text that looks like them.
        sheet.add_write_handler(str, _write_text)
        sheet.write_row(0, 0, frame.columns, bold)
        sheet.freeze_panes(1, 0)
        for index, column in enumerate(map(_for_sheet, frame)):
            shown = (formats or {}).get(name, {}).get(column.name) or _format(column)
            width = max(len(column.name), _width(column, shown)) + 2
            sheet.set_column(index, index, min(width, _MAX_WIDTH))
            sheet.write_column(1, index, _values(column), style(shown))
    book.close()
    return packed.getvalue()


def rounded_format(values: pl.Series) -> str:
    """A format with four digits of a typical value, or as many as show a tenth of their spread."""
    values = values.cast(pl.Float64).filter(values.is_finite() & (values != 0))
    if values.is_empty():
        return "0"
    if _largest(values) >= _MAX_PLAIN:
        return "0.000E+00"
    size, spread = pl.select(size=pl.lit(values).abs().median(), sd=pl.lit(values).std(0)).row(0)
    decimals = _DIGITS - 1 - math.floor(math.log10(size))
    if spread > size / 10**_TYPED_DIGITS:  # any less is only rounding
        decimals = max(decimals, 1 - math.floor(math.log10(spread)))
    if decimals > _MAX_DECIMALS:
        return "0.000E+00"
    return f"#,##0.{'0' * decimals}".rstrip(".")


def _format(column: pl.Series) -> str:
    """Numbers that may have been typed are shown as they are, and computed ones are rounded."""
    if column.dtype.is_integer():
        return "0"  # or a long one would get an exponent
    if column.dtype.is_float():
        finite = column.cast(pl.Float64).filter(column.is_finite())
        if (finite == finite.round()).all() and _largest(finite) < _MAX_PLAIN:
            return "0"
        is_typed = finite.is_close(finite.round_sig_figs(_TYPED_DIGITS), rel_tol=1e-14).all()
        return "" if is_typed else rounded_format(column)
    return _SHOWN.get(column.dtype.base_type(), "")


def _width(column: pl.Series, shown: str) -> int:
    """The characters of the longest cell. A number or a date that does not fit shows as ####."""
    if column.dtype == pl.String:
        return int(_largest(column.str.len_chars()))
    if column.dtype.is_numeric() and shown and "E" not in shown:
        return len(f"-{_largest(column):,.0f}") + len(shown.removeprefix("#,##"))
    return len(shown) or _GENERAL_WIDTH


def _largest(column: pl.Series) -> float:
    sizes = column.cast(pl.Float64).abs()
    return float(sizes.filter(sizes.is_finite()).to_numpy().max(initial=0))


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
