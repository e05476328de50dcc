"""What the workbook library does not tell, read from the XML of an xlsx or ods file."""

import io
import re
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
_SPANS = [re.compile(rb"""%s-spanned=["'](\d{1,7})""" % axis) for axis in (b"rows", b"columns")]


@dataclass
class SheetFacts:
    merged: list[Range] = field(default_factory=list)
    uncomputed: list[tuple[int, int]] = field(default_factory=list)  # Formulas with no result
    may_count_from_1904: bool = True


def sheet_facts(raw: bytes, index: int) -> SheetFacts:
    """The facts about the sheet at this position. Nothing is known of a binary workbook's."""
    if not raw.startswith(b"PK"):
        return SheetFacts()
    with zipfile.ZipFile(io.BytesIO(raw)) as package:
        parts = {name.lower(): name for name in package.namelist()}
        if "content.xml" in parts:
            merged = list(_ods_merged(package.read(parts["content.xml"]), index))
            return SheetFacts(merged, may_count_from_1904=False)
        if "xl/workbook.xml" not in parts:
            return SheetFacts()
        book = package.read(parts["xl/workbook.xml"])
        sheet = fromstring(book).findall("{*}sheets/{*}sheet")[index]
        link = next(value for key, value in sheet.items() if key.endswith("}id"))
        links = fromstring(package.read(parts["xl/_rels/workbook.xml.rels"]))
        target = next(each.attrib["Target"] for each in links if each.get("Id") == link)
        xml = package.read(parts["xl/" + target.lower().removeprefix("/").removeprefix("xl/")])
    return SheetFacts(
        [(*_cell(*found[:2]), *_cell(*found[2:])) for found in _MERGED.findall(xml)],
        _uncomputed(xml, b"fullCalcOnLoad" in book),
        bool(re.search(rb"""date1904=["'](?:1|true)""", book)),
    )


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
