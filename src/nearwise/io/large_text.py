"""A faster way through a large, regular text file.

Its first lines are read the ordinary way. Polars then parses the columns that hold plain numbers
there straight from the bytes, instead of making text of them first. Anything that it rejects, or
would read otherwise, sends the whole file the ordinary way.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from mmap import mmap
from typing import Any

import numpy as np
import polars as pl

from nearwise.errors import InputError
from nearwise.io.formats.delimited import split_text
from nearwise.io.formats.formulas import unguarded
from nearwise.io.formats.sources import Source
from nearwise.io.grid import Body
from nearwise.io.layout.body import find_body
from nearwise.io.layout.header import Top, find_top
from nearwise.io.limits import check_shape
from nearwise.io.options import ReadOptions
from nearwise.io.values.dates import BARE_MONTH
from nearwise.io.values.inference import Expected
from nearwise.io.values.labels import CODE
from nearwise.io.values.missing import MISSING_LABELS
from nearwise.io.values.numerals import POINT_MAY_GROUP, cast

HEAD_BYTES, HEAD_LINES = 1 << 16, 50
_BLOCK = 1 << 17  # Bytes scanned at once, few enough to stay in the processor's cache


def read_large_text(
    source: Source, options: ReadOptions, expected: Expected, names: list[str] | None = None
) -> Body | None:
    """The file's table, with some columns already numbers; None if the file is not that plain."""
    content = source.content
    lines = re.match(rb"(?:[^\n]*+\n){%d}" % HEAD_LINES, content)
    end = content.find(b"\n", max(HEAD_BYTES, lines.end())) if lines else -1
    if not 0 < end < len(content) / 2 or options.encoding or options.skip_line:
        return None
    escapes_quotes = content.find(b"\\") >= 0 and content.find(b'\\"') >= 0
    if escapes_quotes or b"\x1a" in content[-3:]:
        return None
    try:
        grid = split_text(replace(source, content=content[:end], continued=True), options)
        top = find_top(grid, options, expected, names)
        if top is None or not grid.regular or not grid.dialect["encoding"].startswith("utf-8"):
            return None
        head = find_body(replace(grid, notes=[]), top, replace(options, skip_bottom=0))
        if head.cells.width != grid.cells.width or head.uneven:
            return None
        head.grid = grid  # Without the notes on its rows, which the whole file will get
        return _read_like(head, top, source, options, expected)
    except (InputError, pl.exceptions.PolarsError, pl.exceptions.PanicException):
        return None  # It panics at a lone quote where a number should be.


def _read_like(
    head: Body, top: Top, source: Source, options: ReadOptions, expected: Expected
) -> Body | None:
    """Read the whole file as its head is laid out."""
    has_header, separator = top.header is not None, head.grid.dialect["separator"]
    first_line = head.grid.lines[top.start]
    split = partial(
        pl.read_csv,
        source.path if source.path and isinstance(source.content, mmap) else source.raw,
        has_header=False,
        skip_lines=first_line - 1 - source.lines_before,
        separator=separator,
        quote_char=options.quote_char or None,
        glob=False,
    )

    def read(**settings: Any) -> pl.DataFrame:
        cells = split(**settings)
        return unguarded(cells) if source.content.find(b"'") >= 0 else cells

    absent = _missing_markers(head.cells, source, options, expected)
    schema = _schema(head.cells, absent, source, options, expected)
    if len(schema) > 30:  # Narrower rows cannot be padded to many times their size.
        check_shape(source.name, _count(source, "\n"), len(schema), 4 * len(source.content))
    cells = read(schema=schema, null_values=absent or None)
    grid = replace(head.grid, cells=cells, first_line=first_line, count_cells=None)
    grid.multiline, grid.continued = True, source.continued
    body = find_body(grid, replace(top, row=-1, start=0), options)
    left_out = cells.height - body.cells.height
    if body.cells.width != cells.width or (left_out and absent and _drops_missing(source, body)):
        return None
    if (
        len(body.spacers)
        and source.content.find(f"\n{separator * (cells.width - 1)}".encode()) >= 0
    ):
        return None  # Only the ordinary way tells a row of empty cells from a blank line.
    full = (len(body.rows) + has_header) * (cells.width - 1)
    if body.cells[:, -1].has_nulls() and _count(source, separator) < full:
        return None  # Some rows are short.

    # Referring to `body` here would make a cycle, and batches would pile up until it is collected.
    names, rows = dict.fromkeys(body.cells.columns, pl.String), body.rows
    written = cache(lambda: read(schema=names)[rows] if left_out else read(schema=names))
    return replace(body, written=written, header_lines=head.header_lines, spacers=rows.clear())


def _missing_markers(
    head: pl.DataFrame, source: Source, options: ReadOptions, expected: Expected
) -> list[str]:
    """The usual ways to write a missing value that the head shows, for polars to make null."""
    if any(format.get("not_missing") for format in expected.values()):
        return []
    start, usual = source.content[:HEAD_BYTES], MISSING_LABELS - {"", *options.not_missing}
    # One byte is found many times faster than several.
    markers = [marker for marker in usual if ord(marker[0]) in start and marker.encode() in start]
    for column in head if "NA" in markers else ():
        codes = column.filter(column != "NA")
        if len(codes) and codes.str.contains(CODE).all():
            return []  # NA may be one of them, which the user is to hear of.
    return markers


def _schema(
    head: pl.DataFrame, absent: list[str], source: Source, options: ReadOptions, expected: Expected
) -> dict[str, type[pl.DataType]]:
    as_written = {*options.as_text, *options.as_date}
    as_written |= {name for name, format in expected.items() if format.get("type") != "number"}
    types = [
        pl.String if cells.name in as_written else _plain_type(cells, absent) for cells in head
    ]
    if pl.Int64 in types and _has_leading_zeros(source):
        types = [pl.String if dtype == pl.Int64 else dtype for dtype in types]
    return {str(index): dtype for index, dtype in enumerate(types)}


def _plain_type(cells: pl.Series, absent: list[str]) -> type[pl.DataType]:
    """The type of numerals that leave no doubt; String if they may be codes, dates or 1.234."""
    values = cells.filter(~cells.is_in(absent)) if absent else cells.drop_nulls()
    numbers = cast(values)
    if not len(values) or numbers.has_nulls():
        return pl.String
    if numbers.dtype.is_float():
        return (
            pl.String
            if values.str.contains(f"{POINT_MAY_GROUP}|{BARE_MONTH}").all()
            else pl.Float64
        )
    return pl.String if values.str.contains("^(?:19|20)[0-9]{6}$").all() else pl.Int64


def _blocks(source: Source, overlap: int = 0) -> Iterator[np.ndarray]:
    raw = np.frombuffer(source.content, np.uint8)
    return (raw[start : start + _BLOCK + overlap] for start in range(0, len(raw), _BLOCK))


def _count(source: Source, character: str) -> int:
    return sum(int(np.count_nonzero(block == ord(character))) for block in _blocks(source))


def _has_leading_zeros(source: Source) -> bool:
    """Whether the file has a numeral such as 012 anywhere, which polars would read as 12."""
    for block in _blocks(source, overlap=3):
        digit = block - ord("0") < 10
        within = digit[:-3] | (block[:-3] == ord("."))
        if (~within & (block[1:-2] == ord("0")) & digit[2:-1] & digit[3:]).any():
            return True
    return bool(re.match(rb"0[0-9]{2}", source.content))


def _drops_missing(source: Source, body: Body) -> bool:
    """Whether a row was dropped as blank that may have been written as NA, NA, NA."""
    dropped = body.grid.cells.filter(~pl.int_range(pl.len()).is_in(body.rows.implode()))
    end = source.content[-4096:]
    blank_lines = end[len(end.rstrip()) :].count(b"\n") - 1
    return dropped.filter(pl.all_horizontal(pl.all().is_null())).height > max(0, blank_lines)
