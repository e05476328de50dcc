"""Sheets as a workbook: a worksheet for each page, set up to print on one."""

import io
import re
import textwrap
from collections.abc import Sequence
from functools import cache
from typing import Any

import xlsxwriter

from nearwise.io.text import printable
from nearwise.report.sheet_layout import Cell, Line, Page

_WIDTHS = 24, 15  # characters: of the labels' column, and of each of the others
_LAST = 7  # the last column
_LINE_HEIGHT = 15  # points
_AXIS_ROWS = 3  # that the chart takes besides a row for each bar, whose label then fits
_GREY, _BLUE, _ORANGE, _WASH = "#5c6875", "#0072b2", "#d55e00", "#e6f1f8"
_MAX_TEXT = 1_000  # characters in a cell, well within what a workbook allows


def workbook(pages: Sequence[Page]) -> bytes:
    packed = io.BytesIO()
    book = xlsxwriter.Workbook(packed, {"in_memory": True})
    style = cache(lambda **look: book.add_format({"valign": "top", **look}))
    for number, page in enumerate(pages, 1):
        name = re.sub(r"[\[\]:*?/\\']", " ", printable(f"{number} {page.name}"))[:31].strip()
        _Writer(book, book.add_worksheet(name), style).write(page)
    book.close()
    return packed.getvalue()


class _Writer:
    """Fills one worksheet from the top."""

    def __init__(self, book: Any, sheet: Any, style: Any) -> None:
        self._book, self._sheet, self._style, self._row = book, sheet, style, 0
        sheet.hide_gridlines(2)
        sheet.fit_to_pages(1, 1)
        sheet.set_column(0, 0, _WIDTHS[0])
        sheet.set_column(1, _LAST, _WIDTHS[1])

    def write(self, page: Page) -> None:
        self._paragraph(page.name, 14, bold=True)
        if page.facts:
            self._paragraph(";  ".join(map(": ".join, page.facts)), font_color=_GREY)
        self._paragraph(f"{page.title}: {page.estimate}", 18, bold=True, font_color=_BLUE)
        for text in (page.spread, *page.notes):
            self._paragraph(text)
        self._heading("Why this figure")
        self._paragraph(page.story)
        if not page.grid:
            return
        self._bridge(page.bridge)
        self._heading("The comparables")
        self._paragraph(page.guide)
        self._cells("", list(map(Cell, page.header)), bold=True, bottom=1)
        for line in page.grid:
            notes = [Cell(cell.note) for cell in line.cells]
            if has_notes := any(note.text for note in notes):
                self._cells(line.label, notes, font_color=_GREY)
            if any(cell.text for cell in line.cells):
                label = "    adjustment" if has_notes else line.label
                self._cells(label, line.cells, **self._look(line))
        self._heading("Can it be trusted?")
        for check in page.checks:
            color = "#000000" if check["passes"] else _ORANGE
            self._paragraph(f"{check['question']} {check['answer']}", font_color=color)
        self._row += 1
        self._paragraph(page.footer, font_color=_GREY)

    def _bridge(self, lines: Sequence[Line]) -> None:
        top, column = self._row, len(lines[0].cells)
        for line in lines:
            self._merged(column + 1, line.why, 11, font_color=_GREY, align="left", indent=1)
            self._cells(line.label, line.cells, **self._look(line))
        if len(lines) <= 2:
            return
        steps = self._sheet.name, top + 1, column, self._row - 2, column
        chart = self._book.add_chart({"type": "bar"})
        colors = [_BLUE if (line.cells[-1].value or 0) > 0 else _ORANGE for line in lines[1:-1]]
        chart.add_series(
            {
                "categories": [steps[0], steps[1], 0, steps[3], 0],
                "values": list(steps),
                "points": [{"fill": {"color": color}} for color in colors],
                "gap": 40,
            }
        )
        chart.set_y_axis({"reverse": True, "label_position": "low", "interval_unit": 1})
        chart.set_x_axis({"num_format": lines[1].cells[-1].format})
        chart.set_legend({"none": True})
        rows = len(colors) + _AXIS_ROWS
        chart.set_size({"width": 900, "height": 20 * rows})
        self._sheet.insert_chart(self._row, 0, chart, {"description": "The adjustments"})
        self._row += rows

    @staticmethod
    def _look(line: Line) -> dict[str, Any]:
        return {"bold": True, "bg_color": _WASH} if line.is_total else {}

    def _heading(self, text: str) -> None:
        self._row += 1
        self._paragraph(text, 13, bold=True)

    def _paragraph(self, text: str, size: int = 11, **look: Any) -> None:
        self._merged(0, text, size, **look)
        self._row += 1

    def _merged(self, first: int, text: str, size: int, **look: Any) -> None:
        """A merged cell does not grow with its text, so its row is given the height."""
        style = self._style(text_wrap=True, font_size=size, **look)
        self._sheet.merge_range(self._row, first, self._row, _LAST, "", style)
        self._text(first, text, style)
        room = (_LAST - first + 1) * _WIDTHS[1] * 11 // size
        self._sheet.set_row(self._row, (len(text) // room + 1) * _LINE_HEIGHT * size / 11)

    def _cells(self, label: str, cells: Sequence[Cell], **look: Any) -> None:
        self._text(0, label, self._style(text_wrap=True, **look))
        texts = (cell.text[:_MAX_TEXT] for cell in cells if cell.value is None)
        lines = max((len(textwrap.wrap(text, _WIDTHS[1])) for text in texts), default=1)
        if lines > 1:  # not every program makes a row grow with its text
            self._sheet.set_row(self._row, lines * _LINE_HEIGHT)
        for column, cell in enumerate(cells, 1):
            if cell.value is None:
                self._text(column, cell.text, self._style(align="right", text_wrap=True, **look))
            else:
                style = self._style(num_format=cell.format, **look)
                self._sheet.write_number(self._row, column, cell.value, style)
        self._row += 1

    def _text(self, column: int, text: str, style: Any) -> None:
        text = printable(text)[:_MAX_TEXT]
        # The library would copy text between <r> and </r> into the file as XML.
        self._sheet.write_string(
            self._row, column, f"{text} " if text.endswith("</r>") else text, style
        )
