"""The rows under a header that are not data: blanks, repeated headers, notes, totals and
other tables.

A row that could be data is kept. Only a few suspect rows are looked at one by one.
"""

import re
from dataclasses import dataclass, field, replace
from itertools import dropwhile

import polars as pl

from nearwise.io.grid import Body, blank, texts
from nearwise.io.layout.header import filled, is_value, is_word, opens_table, value_columns
from nearwise.io.layout.totals import (
    UsualRows,
    is_total,
    leads_with_total,
    names_summary,
    subtotals,
)
from nearwise.io.options import ReadOptions

_CREDIT = re.compile(r"(?i)(?:(?:data )?sources?|notes?|quelle|fuente|fonte)\s*:")
_NOTE = re.compile(
    rf"{_CREDIT.pattern}|[*†©]+ ?\w+ \w|#+ \w"
    r"|(?:generated|exported|printed|downloaded|created|last updated)(?::| on| at| by| from| \d)"
    r"|\(?[\d,]+ (?:rows?|records?|row\(s\))(?: \w+)?\)?\.?$|end of (?:report|file|data)"
)
_RULE = re.compile(r"[-=_*`~+ ]{3,}")
_UNDERLINE = re.compile(r"[-=_*`~+: ]+")  # What database clients draw under the header
_TAIL, _SUSPECTS = 30, 200  # How many last rows, and rows of each other kind, are looked at
_TITLE_ROWS = 5  # Above a second table, with any blank ones


@dataclass
class NonData:
    """Positions of the rows to leave out, and of a last row that is kept despite its label."""

    blanks: pl.Series
    repeats: list[int]
    notes: list[int] = field(default_factory=list)
    doubtful: int | None = None
    other_table: list[int] = field(default_factory=list)


def find_non_data(body: Body, header: list[str] | None, options: ReadOptions) -> NonData:
    """Find the rows under the header that are not data."""
    cells, ends = body.cells, not body.grid.continued
    blanks = blank_rows(cells)
    found = NonData(blanks, _repeated_headers(cells, header) if header else [])
    rows = pl.int_range(cells.height, dtype=pl.UInt32, eager=True)
    if len(blanks) or found.repeats:
        rows = rows.filter(~rows.is_in(blanks.implode()) & ~rows.is_in(found.repeats))
    if not len(rows):
        return found
    first = texts(cells[rows.head(min(max(10, 30_000 // cells.width), 100, len(rows) - 1 or 1))])
    usual = UsualRows(cells, first, max(map(filled, [header or [], *first])))
    if ends and options.skip_bottom is None and (end := _first_table_end(usual, header, blanks)):
        found = find_non_data(replace(body, cells=cells.head(end)), header, options)
        found.blanks = pl.concat([found.blanks, blanks.filter(blanks >= end)])
        found.other_table = rows.filter(rows > end).to_list() + found.other_table
        return found
    if usual.width == 1:  # With one column, a blank line is a missing value.
        found.blanks = blanks.filter((blanks > rows[-1]) & cells[blanks, 0].is_null() & ends)
    if options.skip_bottom is not None:
        found.notes = rows.tail(options.skip_bottom if ends else 0).to_list()
    elif len(rows) > 1:
        notes = {*subtotals(usual), *_interruptions(usual, blanks)}
        notes.update(_footer(usual, body, rows, blanks) if ends else ())
        notes.update(row for repeat in found.repeats[:_SUSPECTS] for row in _titles(usual, repeat))
        underline = _UNDERLINE.fullmatch("".join(first[0])) and any(map(_RULE.search, first[0]))
        if underline or (ends and leads_with_total(usual, rows[0], notes)):
            notes.add(rows[0])
        found.notes = sorted(notes)
        if ends and rows[-1] not in notes and names_summary(usual, usual.row(rows[-1])):
            found.doubtful = rows[-1]
    return found


def blank_rows(cells: pl.DataFrame) -> pl.Series:
    first, *others = sorted(cells, key=lambda cells: (cells.null_count(), cells.dtype == pl.String))
    rows = blank(first).arg_true()
    for column in others:
        if not len(rows):
            break
        rows = rows.filter(blank(column.gather(rows)))
    return rows


def _repeated_headers(cells: pl.DataFrame, header: list[str]) -> list[int]:
    named = [(column, name) for column, name in zip(cells, header, strict=True) if name]
    # A row of numbers, or the one cell of a row of labels, may equal the header by chance.
    if not any(is_word(name) for _, name in named) or any(c.dtype != pl.String for c, _ in named):
        return []
    if len(named) == 1 and not value_columns(texts(cells.head(50))):
        return []
    rows = named[0][0].str.contains(named[0][1], literal=True).arg_true()
    for column, name in named:
        if not len(rows):
            break
        trimmed = column.gather(rows).str.strip_prefix("\ufeff").str.strip_chars()
        rows = rows.filter(trimmed.str.strip_chars('"') == name)
    return rows.to_list()


def _first_table_end(usual: UsualRows, header: list[str] | None, blanks: pl.Series) -> int:
    """The blank row under which a shorter table stands, with a header of its own; or else 0."""
    height = usual.cells.height
    if not header or 5 * len(blanks) > height:
        return 0
    for end in blanks.filter(2 * blanks > height).head(_SUSPECTS):
        below = texts(usual.cells.slice(end, _TITLE_ROWS + 2))
        rows = list(dropwhile(lambda row: filled(row) < 2 and not any(map(is_value, row)), below))
        if rows[1:] and opens_table(rows[0], header, usual.valued) and any(map(is_value, rows[1])):
            return end
    return 0


def _titles(usual: UsualRows, header: int) -> list[int]:
    """The title of a second table that is stacked under the first."""
    titles = []
    for index in range(header - 1, max(header - 1 - _TITLE_ROWS, 0), -1):
        if any(row := usual.row(index)):
            if not _is_note(usual, row, apart=True):
                break
            titles.append(index)
    return titles


def _interruptions(usual: UsualRows, blanks: pl.Series) -> list[int]:
    """Comments that begin with #, and the titles of sections, which follow a blank row."""
    first = usual.cells.to_series(0)
    if first.dtype != pl.String or not usual.valued:
        return []
    hashed = first.str.starts_with("#").arg_true()
    # Where most rows begin so, as colours and order numbers do, it marks no comment.
    coded = 2 * sum(row[0][:1] == "#" and filled(row) > 1 for row in usual.rows) >= len(usual.rows)
    suspects = set(hashed.head(0 if coded else _SUSPECTS))
    if 10 * len(blanks) < len(first):
        suspects.update(blanks.filter(blanks < len(first) - 1).head(_SUSPECTS) + 1)
    rows = zip(sorted(suspects), texts(usual.cells[sorted(suspects)]), strict=True)
    return [
        index
        for index, row in rows
        if row[0] and not any(map(is_value, row)) and _is_note(usual, row, apart=filled(row) == 1)
    ]


def _footer(usual: UsualRows, body: Body, rows: pl.Series, blanks: pl.Series) -> list[int]:
    """The totals and notes that end the table."""
    tail = rows.slice(1).tail(_TAIL).to_list()
    cells = dict(zip(tail, texts(usual.cells[tail]), strict=True))
    gaps = set(blanks.filter(blanks.is_between(tail[0] - 1, tail[-1])).tail(1000))
    # In a double-spaced file, a blank line sets nothing apart.
    spaced = 3 * (blanks < tail[len(tail) // 2]).sum() > len(rows) - len(tail) // 2
    found = []
    for index in reversed(tail):
        apart = not spaced and any(index - 10 <= gap < index for gap in gaps)
        if body.grid.count_cells and not apart and filled(cells[index]) == 1:
            # A line with no separators stands apart too.
            apart = body.grid.count_cells(body.grid, body.rows.slice(index, 1)).item() == 1
        if not _is_note(usual, cells[index], apart):
            # A total may lie under other totals, which it does not count.
            above = [other for other in tail if index - 5 < other < index]
            end = next((other for other in above if names_summary(usual, cells[other])), index)
            if not is_total(usual, cells[index], end, apart):
                break
        found.append(index)
    return found


def _is_note(usual: UsualRows, row: list[str], apart: bool) -> bool:
    """Whether a row at the edge of the table is prose. `apart` says that a blank sets it off."""
    first = next(index for index, cell in enumerate(row) if cell)
    text, partial = row[first], filled(row) < usual.width
    if is_value(text) or not any(map(is_word, row)):
        return False
    has_values = any(is_value(row[column]) for column in usual.valued)
    if _NOTE.match(text) and not any(
        _NOTE.match(x[first]) for x in usual.rows[:50] if x != row and filled(x) == usual.width
    ):
        prose = not has_values and (partial or usual.misfits(row))
        return apart or prose or bool(_CREDIT.match(text))
    if filled(row) > usual.width and usual.misfits(row) and not has_values:
        return True  # A sentence with commas in it
    if has_values or not partial:
        return False
    if filled(row) > 1:
        return apart and (usual.misfits(row) or text.endswith(":"))
    if usual.count(first, text) > 2:
        return False
    longest = max((len(other[first]) for other in usual.rows if other != row), default=len(text))
    if _RULE.fullmatch(text) or (text.count(" ") >= 3 and len(text) > 1.5 * longest):
        return True
    return (apart or first in usual.valued) and (usual.width > 2 or " " in text)
