"""A sheet of an xlsx, xls or ods workbook to a grid."""

import io
import zipfile
from datetime import date

import fastexcel
import numpy as np
import polars as pl

from nearwise.errors import InputError, listed, option, unknown_name
from nearwise.io.formats.sources import Source, damage_reported
from nearwise.io.formats.workbook_size import ods_extent, shared_text_size, xlsx_extent
from nearwise.io.formats.workbook_xml import Range, SheetFacts, sheet_facts, with_plain_errors
from nearwise.io.grid import Grid
from nearwise.io.limits import check_shape, check_unpacked
from nearwise.io.notes import Note
from nearwise.io.options import ReadOptions
from nearwise.io.text import MEANS, SUMS, quoted
from nearwise.wording import counted

_REMEDY = "Save the table as CSV or Parquet."
_FIGURE = r"^\W{0,2}[0-9][^\p{L}]*(?:[eE][-+]?[0-9]+)?$"  # A number, a date or a time
_TOTAL = rf"(?i)\b(?:{SUMS}|{MEANS})\b"  # Its row is known by its empty label columns.
_MARKERS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}


def read_sheet(source: Source, options: ReadOptions) -> Grid:
    """The sheet that was asked for, or else the first visible one that holds a table."""
    with damage_reported(source.name, "workbook"):
        _check_package(source)
        try:
            return _read(source, source.raw, options)
        except fastexcel.CalamineError:
            if not source.raw.startswith(b"PK"):
                raise
            return _read(source, with_plain_errors(source.raw), options)


def _read(source: Source, raw: bytes, options: ReadOptions) -> Grid:
    book = fastexcel.read_excel(raw)
    names = book.sheet_names
    chosen = _named_sheet(names, options.sheet) if options.sheet else _first_table(book)
    facts = sheet_facts(raw, names.index(chosen))
    cells, stored = _cells(book, chosen, facts)
    skipped = options.skip_top or 0
    grid = Grid(source.name, cells.slice(skipped), first_line=skipped + 1, stored_numbers=stored)
    grid.sheet = chosen if len(names) > 1 else ""
    grid.dialect = {"format": "workbook", "sheet": chosen}
    if len(names) > 1 and not options.sheet:
        others = listed(other for other in names if other != chosen)
        finding = f"Read the sheet {quoted(chosen)}"
        choice = f"{finding}; {option('sheet')} chooses among {others}."
        grid.notes.append(Note("sheet", choice, discreet=f"{finding}."))
    if facts.uncomputed:
        finding = (
            f"No result is stored for {counted(len(facts.uncomputed), 'formula')}, first in row "
            f"{facts.uncomputed[0][0] + 1}, so those cells count as missing."
        )
        remedy = "To compute them, open the workbook in a spreadsheet and save it again."
        grid.notes.append(Note.plain("uncomputed_formulas", finding, remedy))
    return grid


def _check_package(source: Source) -> None:
    if not source.raw.startswith(b"PK"):
        if "EncryptedPackage".encode("utf-16-le") in source.raw:
            raise InputError(f"{source.name} has a password. Save a copy without one.")
        return
    with zipfile.ZipFile(io.BytesIO(source.raw)) as package:
        if not _MARKERS & {name.lower() for name in package.namelist()}:
            raise InputError(f"{source.name} is a zip archive, not a workbook. Unpack it first.")
        size = sum(member.file_size for member in package.infolist())
        check_unpacked(source.name, size, len(source.raw), _REMEDY)
        check_unpacked(source.name, int(shared_text_size(package)), len(source.raw), _REMEDY)
        for member in package.infolist():
            # Reading to the end also proves that the member is no larger than it claims.
            with package.open(member) as part:
                rows, columns = (
                    ods_extent if member.filename.lower() == "content.xml" else xlsx_extent
                )(part)
            check_shape(source.name, rows, columns, member.file_size)


def _named_sheet(names: list[str], wanted: str) -> str:
    wanted = str(wanted)
    choices = {str(number): name for number, name in enumerate(names, 1)}
    choices |= {name.strip().casefold(): name for name in names}
    if wanted.strip().casefold() not in choices:
        raise unknown_name("sheet", wanted, names)
    return choices[wanted.strip().casefold()]


def _first_table(book: fastexcel.ExcelReader) -> str:
    """Pass over hidden sheets, empty ones and a cover sheet of one column."""
    heights = {}
    for name in book.sheet_names:
        sheet = book.load_sheet(name, header_row=None, dtypes="string")
        if sheet.visible == "visible":
            if sheet.height > 1 and sheet.width > 1:
                return name
            heights[name] = sheet.height
    return max(heights, key=heights.__getitem__, default=book.sheet_names[0])


def _cells(
    book: fastexcel.ExcelReader, name: str, facts: SheetFacts
) -> tuple[pl.DataFrame, frozenset[int]]:
    """The sheet as text, and the columns in which it stores numbers with decimals."""
    sheets = [
        book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype)
        for dtype in ("string", "float", "boolean")
    ]
    text, numbers, truths = (sheet.to_polars() for sheet in sheets)
    columns, stored = {}, set()
    for index, (shown, number, truth) in enumerate(zip(text, numbers, truths, strict=True)):
        # Only real numbers convert to booleans. As text they are rounded to nine decimals.
        fractional = (truth.is_not_null() & (number != number.round())).fill_null(False)
        if fractional.any():
            stored.add(index)
        cells = number.cast(pl.String).zip_with(fractional, shown)
        columns[str(index)] = _without_padding(cells, facts.may_count_from_1904)
    table = pl.DataFrame(columns)
    if table.width and (facts.merged or facts.uncomputed):
        table = _as_shown(table, facts, sheets[0].selected_columns[0].absolute_index)
    return table, frozenset(stored)


def _as_shown(cells: pl.DataFrame, facts: SheetFacts, first_column: int) -> pl.DataFrame:
    """Blank the formulas that have no result, and let each merged cell fill its range.

    Cells are also merged for looks, to centre a title or to widen a column. So a value goes down
    only into rows that hold something else, and across only in data, into columns of its own kind.
    """
    height, width = cells.shape
    filled, figures, totals = (
        np.pad(cells.select(test.fill_null(False)).to_numpy(), ((0, 0), (first_column, 0)))
        for test in (pl.all().is_not_null(), *map(pl.all().str.contains, (_FIGURE, _TOTAL)))
    )
    used_rows, data_rows = filled.sum(axis=1) > 0, figures.sum(axis=1) > 0
    used_columns = filled.sum(axis=0) > 0
    of_figures = 2 * figures.sum(axis=0) > filled.sum(axis=0)
    # For each cell, where its value is among all cells, which are followed by one null.
    origin = np.arange(-first_column * height, width * height).reshape(-1, height).T
    for row, column in facts.uncomputed:
        origin[row : row + 1, column : column + 1] = width * height
    for top, left, bottom, right in _within(facts.merged, *origin.shape):
        if not filled[top, left] or filled[top : bottom + 1].sum() == 1:
            continue
        down, across = slice(top, bottom + 1), slice(left, right + 1)
        alike = used_columns[across] & (of_figures[across] == figures[top, left])
        reached = np.outer(data_rows[down], alike & ~totals[top, left])
        reached[:, :1] = used_rows[down, None]
        origin[down, across][reached] = origin[top, left]
    values = pl.concat([*cells, pl.Series([None], dtype=pl.String)], rechunk=True)
    return pl.DataFrame({n: values.gather(origin[:, first_column + int(n)]) for n in cells.columns})


def _within(ranges: list[Range], height: int, width: int) -> list[Range]:
    """The ranges that begin in the sheet's cells. Only overlapping ones can cover more of them."""
    inside = [x for x in ranges if 0 <= x[0] < height and x[1] < width]
    if sum(max(0, min(x[2] + 1, height) - x[0]) for x in inside) > height * width:
        raise ValueError("its merged cells overlap")
    return inside


def _durations(cells: pl.Series, zero: date) -> pl.Series:
    """Excel holds 38:31 as a moment just after its day zero. It gives 1900 a 29 February."""
    day = cells.str.head(10).str.to_date("%F", strict=False)
    days = (day - zero).dt.total_days().clip(0) + ((day >= date(1900, 3, 1)) & (zero.year < 1900))
    return (days.cast(pl.String) + " days" + cells.str.slice(10)).fill_null(cells)


def _without_padding(cells: pl.Series, may_count_from_1904: bool) -> pl.Series:
    """Take Excel's day zero off times of day, and midnight off a column of dates."""
    moments = cells.filter(cells.str.contains(r"^\d{4}-\d\d-\d\d \d\d:"))
    if not len(moments):
        return cells
    zero, near = date(1899, 12, 31), "^1899-12-3|^1900"
    if may_count_from_1904 and moments.str.starts_with("1904").all():
        zero, near = date(1904, 1, 1), "^1904"
    if moments.str.contains(near).all() and (moments.str.head(10) > str(zero)).any():
        return _durations(cells, zero)
    cells = cells.str.replace(rf"^(?:1899-12-30|{zero}) (\d\d:)", "$1")
    if moments.str.ends_with(" 00:00:00").all():
        return cells.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "$1")
    return cells
