"""How large a workbook is once loaded, read from its XML.

The workbook library allocates the whole rectangle around a sheet's cells, so one stray value in
the last cell of a 5 kB file would take hundreds of gigabytes.
"""

import re
import zipfile
from collections.abc import Iterator
from typing import IO

import polars as pl

# A cell that has content: its tag does not close itself.
_CELL = r"""<(?:\w+:)?c\s(?:[^<>]*\s)?r\s*=\s*["'][$A-Za-z]+[0-9]+["'](?:[^<>]*[^/<>])?>"""
_REFERENCE = r"""\sr\s*=\s*["']\$?([A-Za-z]+)\$?([0-9]+)"""
_SHARED_TEXT = r"(?s)<(?:\w+:)?si(?:\s[^<>]*)?(?:/>|>.*?</(?:\w+:)?si>)"
_SHARED_USE = r"""\st\s*=\s*["']s["'][^<>]*>\s*<(?:\w+:)?v>\s*[0-9]+"""
_ODS_TAG = re.compile(rb"<table:(table|table-row|(?:covered-)?table-cell)(?=[\s/>])([^<>]*)>")
_ODS_REPEAT = re.compile(rb"""(?:rows|columns)-repeated\s*=\s*["']\+?(\d{1,30})""")


def xlsx_extent(part: IO[bytes]) -> tuple[int, int]:
    """The last row and column in which a part of an xlsx file has a value."""
    rows = columns = 0
    for xml in _blocks(part):
        cells = xml.str.extract_all(_CELL).explode().str.extract_groups(_REFERENCE)
        letters, numbers = cells.struct.unnest().drop_nulls()
        if len(letters):
            rows = max(rows, numbers.cast(pl.Int64).sort()[-1])
            columns = max(columns, *map(column_number, letters.unique()))
    return rows, columns


def column_number(letters: str) -> int:
    return sum((ord(x) - 64) * 26**place for place, x in enumerate(letters.upper()[::-1][:8]))


def ods_extent(part: IO[bytes]) -> tuple[int, int]:
    """The rows, over all sheets, and the columns that an ods file's repeated cells stand for."""
    rows, columns = {}, 0
    for sheet, row, column, attributes in ods_cells(part.read()):
        if b"value" in attributes or b"formula" in attributes:
            rows[sheet], columns = row, max(columns, column)
    return sum(rows.values()), columns


def ods_cells(xml: bytes) -> Iterator[tuple[int, int, int, bytes]]:
    """Each cell's sheet (from 0), the last row and column that it fills, and its attributes."""
    sheet, row, column = -1, 0, 0
    for tag in _ODS_TAG.finditer(xml):
        repeat = int(found[1]) if (found := _ODS_REPEAT.search(tag[2])) else 1
        if tag[1] == b"table":
            sheet, row = sheet + 1, 0
        elif tag[1] == b"table-row":
            row, column = row + repeat, 0
        else:
            column += repeat
            yield sheet, row, column, tag[2]


def shared_text_size(package: zipfile.ZipFile) -> float:
    """The bytes of text in an xlsx file's cells, which stores each distinct text only once."""
    parts = {name.lower(): name for name in package.namelist()}
    if "xl/sharedstrings.xml" not in parts:
        return 0
    texts = pl.Series([package.read(parts["xl/sharedstrings.xml"]).decode("latin-1")])
    sizes = texts.str.extract_all(_SHARED_TEXT).explode().str.len_chars().cast(pl.Float64)
    if not (sizes > 300).any():  # Then the limit on the sheets' own size is enough.
        return 0
    total = 0.0
    for name in parts.values():
        with package.open(name) as part:
            for xml in _blocks(part):
                uses = xml.str.extract_all(_SHARED_USE).explode().str.extract("([0-9]+)$")
                index = uses.cast(pl.Int64, strict=False)
                total += float(sizes.gather(index.filter(index < len(sizes))).sum())
    return total


def _blocks(part: IO[bytes]) -> Iterator[pl.Series]:
    """A part's XML in blocks, which overlap so that no tag is missed."""
    rest = b""
    while block := part.read(1 << 22):
        yield pl.Series([(rest + block).decode("latin-1")])
        rest = block[-500:]
