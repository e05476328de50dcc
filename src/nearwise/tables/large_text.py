"""A faster way through a large, regular text file.

Its first lines are read the ordinary way. Polars then parses the columns that hold plain numbers
there straight from the bytes, instead of making text of them first. Anything that it rejects
sends the whole file the ordinary way.
"""

import re
from dataclasses import replace
from functools import cache, partial

import polars as pl

from nearwise.errors import InputError
from nearwise.tables.formats.delimited import split_text
from nearwise.tables.formats.sources import Source
from nearwise.tables.grid import Body
from nearwise.tables.layout.body import find_body
from nearwise.tables.layout.header import find_top
from nearwise.tables.limits import check_shape
from nearwise.tables.options import ReadOptions
from nearwise.tables.values.inference import Expected
from nearwise.tables.values.missing import MISSING_LABELS
from nearwise.tables.values.numerals import POINT_MAY_GROUP, cast

HEAD_BYTES, HEAD_LINES = 1 << 16, 50


def quick_body(source: Source, options: ReadOptions, expected: Expected) -> Body | None:
    """The file's table, with some columns already numbers; None if the file is not that plain."""
    raw = source.raw
    lines = re.match(rb"(?:[^\n]*+\n){%d}" % HEAD_LINES, raw)
    end = raw.find(b"\n", max(HEAD_BYTES, lines.end())) if lines else -1
    if not 0 < end < len(raw) / 2 or options.encoding or options.skip_line:
        return None
    if b"\\" in raw and b'\\"' in raw:  # Polars would drop escaped quotes.
        return None
    try:
        return _read(source, replace(source, raw=raw[:end], continued=True), options, expected)
    except (InputError, pl.exceptions.PolarsError):
        return None


def _read(source: Source, head: Source, options: ReadOptions, expected: Expected) -> Body | None:
    grid = split_text(head, options)
    top = find_top(grid, options, expected)
    if top is None or not grid.regular or not grid.dialect["encoding"].startswith("utf-8"):
        return None
    first = find_body(replace(grid, notes=[]), top, replace(options, skip_bottom=0))
    if first.cells.width != grid.cells.width or first.grid.uneven:
        return None
    separator, start = grid.dialect["separator"], top.row + (top.header is not None)
    read = partial(
        pl.read_csv,
        source.raw,
        has_header=False,
        skip_lines=grid.lines[start] - 1 - source.lines_before,
        separator=separator,
        quote_char=options.quote_char or None,
    )
    markers = sorted(MISSING_LABELS - {"", *options.not_missing})
    absent = [marker for marker in markers if marker.encode() in head.raw]
    if any(format.get("not_missing") for format in expected.values()):
        absent = []
    as_written = {*options.as_text, *options.as_date}
    as_written |= {name for name, format in expected.items() if format.get("type") != "number"}
    schema = {
        str(index): pl.String if column.name in as_written else _plain_type(column, absent)
        for index, column in enumerate(first.cells)
    }
    if len(schema) > 30:  # Narrower rows cannot be padded to many times their size.
        check_shape(source.name, source.raw.count(b"\n"), len(schema), 4 * len(source.raw))
    cells = read(schema=schema, null_values=absent or None)
    whole = replace(grid, cells=cells, first_line=grid.lines[start], fields=None)
    whole.multiline, whole.continued = True, source.continued
    body = find_body(whole, replace(top, row=-(top.header is not None)), options)
    body.header_lines = first.header_lines
    left_out = cells.height - body.cells.height
    if body.cells.width != cells.width or b"\x1a" in source.raw[-3:]:
        return None
    if left_out and absent and _drops_missing(source, cells, body):
        return None
    if body.cells[:, -1].has_nulls():
        marks = source.raw.count(separator.encode())
        if marks < (len(body.rows) + bool(top.header)) * (cells.width - 1):
            return None  # Some rows are short.

    # Referring to `body` here would make a cycle, and batches would pile up until it is collected.
    names, rows = dict.fromkeys(body.cells.columns, pl.String), body.rows
    body.written = cache(lambda: read(schema=names)[rows] if left_out else read(schema=names))
    return body


def _drops_missing(source: Source, cells: pl.DataFrame, body: Body) -> bool:
    """Whether a row was dropped as blank that may have been written as NA, NA, NA."""
    kept = pl.int_range(cells.height).is_in(body.rows.implode())
    end = source.raw[-4096:]
    blank_lines = end[len(end.rstrip()) :].count(b"\n") - 1
    return cells.filter(~kept, pl.all_horizontal(pl.all().is_null())).height > max(0, blank_lines)


def _plain_type(cells: pl.Series, absent: list[str]) -> type[pl.DataType]:
    """The type of numerals that leave no doubt; String if they may be codes, dates or 1.234."""
    values = cells.filter(~cells.is_in(absent)) if absent else cells.drop_nulls()
    numbers = cast(values)
    if not len(values) or numbers.has_nulls():
        return pl.String
    if numbers.dtype.is_float():
        return pl.String if values.str.contains(f"{POINT_MAY_GROUP}|^[0-9]+$").all() else pl.Float64
    widths = values.str.len_bytes()
    padded = values.str.contains("^0[0-9]").any() or (widths.n_unique() == 1 and widths[0] > 2)
    return pl.String if padded else pl.Int64
