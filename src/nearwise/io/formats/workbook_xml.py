"""What the workbook library does not tell, read from the parts of the file."""

import io
import re
import struct
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.etree.ElementTree import fromstring

from nearwise.io.formats.workbook_size import column_number, ods_cells

Range = tuple[int, int, int, int]  # The first row and column and the last, counted from 0

_REFERENCE = rb"([A-Z]{1,3})([0-9]{1,7})"
_MERGED = re.compile(rb"""mergeCell\s+ref=["']%s:%s""" % (_REFERENCE, _REFERENCE))
_F = rb"<(?:\w+:)?f\b(?:[^<>]*/>|[^<>]*+>[^<]*+</(?:\w+:)?f>)\s*"
_FORMULA = re.compile(
    rb""" r=["']%s["']([^<>]*+)>\s*%s(?:<(?:\w+:)?v>([^<]*))?""" % (_REFERENCE, _F)
)
_ERROR = re.compile(rb"""(t=["']e["'][^<>]*+>\s*(?:%s)?<(?:\w+:)?v>)#[^<]*""" % _F)
# The records of an xlsb file: BrtBundleSh as far as its link, and the BrtMergeCell of a sheet.
_XLSB_SHEET = re.compile(rb"(?s)\x9c\x01[\x80-\xff]?[\0-\x7f][\0-\2]\0{3}..\0\0(.)\0{3}")
_XLSB_MERGED = re.compile(rb"(?s)\xb1\x01\x04.{4}((?:\xb0\x01\x10.{16})++)\xb2\x01\0")
_SPANS = [re.compile(rb"""%s-spanned=["'](\d{1,7})""" % axis) for axis in (b"rows", b"columns")]


@dataclass
class SheetFacts:
    merged: list[Range] = field(default_factory=list)
    uncomputed: list[tuple[int, int]] = field(default_factory=list)  # Formulas with no result
    may_count_from_1904: bool = True


def sheet_facts(raw: bytes, index: int) -> SheetFacts:
    """The facts about the sheet at this position."""
    if not raw.startswith(b"PK"):
        return SheetFacts(_xls_merged(raw, index))
    with zipfile.ZipFile(io.BytesIO(raw)) as package:
        parts = {name.lower(): name for name in package.namelist()}
        if "content.xml" in parts:
            merged = list(_ods_merged(package.read(parts["content.xml"]), index))
            return SheetFacts(merged, may_count_from_1904=False)
        kind = "xml" if "xl/workbook.xml" in parts else "bin"
        book = package.read(parts[f"xl/workbook.{kind}"])
        links = fromstring(package.read(parts[f"xl/_rels/workbook.{kind}.rels"]))
        link = _sheet_links(book, kind)[index]
        target = next(each.attrib["Target"] for each in links if each.get("Id") == link)
        xml = package.read(parts["xl/" + target.lower().removeprefix("/").removeprefix("xl/")])
    if kind == "bin":
        listed = _XLSB_MERGED.search(xml)
        ranges = struct.iter_unpack("<3x4I", listed[1] if listed else b"")
        return SheetFacts([(top, left, bottom, right) for top, bottom, left, right in ranges])
    return SheetFacts(
        [(*_cell(*found[:2]), *_cell(*found[2:])) for found in _MERGED.findall(xml)],
        _uncomputed(xml, b"fullCalcOnLoad" in book),
        bool(re.search(rb"""date1904=["'](?:1|true)""", book)),
    )


def _sheet_links(book: bytes, kind: str) -> list[str]:
    """For each sheet, the name of the link to its part."""
    if kind == "xml":
        sheets = fromstring(book).findall("{*}sheets/{*}sheet")
        return [value for sheet in sheets for key, value in sheet.items() if key.endswith("}id")]
    return [
        book[found.end() : found.end() + 2 * found[1][0]].decode("utf-16-le")
        for found in _XLSB_SHEET.finditer(book)
    ]


def _xls_merged(raw: bytes, index: int) -> list[Range]:
    import xlrd

    try:
        book = xlrd.open_workbook(
            file_contents=raw, logfile=io.StringIO(), formatting_info=True, on_demand=True
        )
        ranges = book.sheet_by_index(index).merged_cells
    except Exception:  # It is stricter than the library that reads the cells, which has the say.
        return []
    return [(top, left, below - 1, beyond - 1) for top, below, left, beyond in ranges]


def _cell(letters: bytes, number: bytes) -> tuple[int, int]:
    return int(number) - 1, column_number(letters.decode()) - 1


def _uncomputed(xml: bytes, computes_on_opening: bool) -> list[tuple[int, int]]:
    """A program that writes formulas stores no result for them, or else 0 for all."""
    formulas = _FORMULA.findall(xml) if re.search(rb"f[ >]", xml) else []
    all_zero = computes_on_opening and all(result in (b"", b"0") for *_, result in formulas)
    return [
        _cell(letters, number)
        for letters, number, kind, result in formulas
        if all_zero or not (result or b"str" in kind.lower())  # The result may be an empty text.
    ]


def _ods_merged(xml: bytes, index: int) -> Iterator[Range]:
    for sheet, row, column, attributes in ods_cells(xml):
        if sheet == index and b"spanned" in attributes:
            rows, columns = (int(x[1]) if (x := span.search(attributes)) else 1 for span in _SPANS)
            yield row - 1, column - 1, row + rows - 2, column + columns - 2


def with_plain_errors(raw: bytes) -> bytes:
    """An xlsx file with #N/A for every error. The library refuses newer ones, such as #SPILL!."""
    with (
        zipfile.ZipFile(io.BytesIO(raw)) as old,
        zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new,
    ):
        for name in dict.fromkeys(old.namelist()):
            new.writestr(name, _ERROR.sub(rb"\1#N/A", old.read(name)))
    return file.getvalue()
