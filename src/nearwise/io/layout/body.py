"""From a grid to its table: named columns, and only the rows that are data."""

import re
from collections.abc import Iterator

import polars as pl

from nearwise.errors import InputError, option
from nearwise.io.formats.separators import GAP
from nearwise.io.grid import Body, Grid, blank, distinct_names, texts
from nearwise.io.layout.header import Top, is_word, value_columns
from nearwise.io.layout.non_data import NonData, blank_rows, find_non_data
from nearwise.io.notes import Note
from nearwise.io.options import ReadOptions
from nearwise.io.text import quoted
from nearwise.wording import counted

# The share of rows past which unnamed cells are a column. Before the last name, they may well be
# labels that are written once for each group.
_MAX_STRAYS_BEYOND, _MAX_STRAYS_WITHIN = 0.2, 0.05


class NoRows(InputError):
    """There is a header, or nothing at all, but no data."""


def find_body(grid: Grid, top: Top, options: ReadOptions) -> Body:
    """Leave out titles, blank rows, repeated headers, totals, footnotes and empty columns."""
    start = top.start
    rows = pl.int_range(start, grid.cells.height, eager=True)
    cells = grid.cells.slice(start)
    if options.skip_line:
        kept = ~grid.lines.slice(start).is_in(options.skip_line)
        rows, cells = rows.filter(kept), cells.filter(kept)
    non_data = find_non_data(Body(grid, cells, rows), top.header, options)
    grid.notes += _account(grid, rows, non_data, options)
    others = pl.Series(non_data.repeats + non_data.notes + non_data.other_table, dtype=pl.UInt32)
    dropped = pl.concat([non_data.blanks, others]).unique().sort()
    if len(dropped) == cells.height:
        raise NoRows(
            f"{grid.title} has no rows of data. If its first row is data, pass "
            f"{option('header', False)}."
        )
    body = Body(grid, cells, rows)
    if len(dropped) and dropped[0] == cells.height - len(dropped):  # A footer needs no copy.
        body.cells, body.rows = cells.head(dropped[0]), rows.head(dropped[0])
    elif len(dropped):
        kept = pl.repeat(True, cells.height, eager=True).scatter(dropped, False)
        body.cells, body.rows = cells.filter(kept), rows.filter(kept)
    # Under stacked tables or subtotals, blank rows are part of what is left out.
    if len(non_data.blanks) and not (rows.gather(others) < body.rows[-1]).any():
        _record_blanks(body, rows.gather(non_data.blanks))
    if grid.continued and top.row >= 0:
        body.header_lines = (grid.lines[top.row], grid.lines[top.row + bool(top.header)])
    return _with_names(body, top)


def _account(grid: Grid, rows: pl.Series, found: NonData, options: ReadOptions) -> Iterator[Note]:
    """Tell the user which rows were left out."""
    if repeats := rows.gather(found.repeats).to_list():
        yield grid.note("repeated_header", "Left out as a repeated header", repeats)
    if options.skip_bottom is None and (totals := rows.gather(found.notes).to_list()):
        remedy = f"If it is data, pass {option('skip_bottom', 0)}."
        yield grid.note("totals", "Left out as a total or a note", totals, remedy)
    if other := rows.gather(found.other_table).to_list():
        remedy = "To read that one, save it by itself."
        yield grid.note("other_table", "Left out as another table", other, remedy)
    if found.doubtful is not None:
        remedy = f"If it sums up the other rows, pass {option('skip_bottom', 1)}."
        yield grid.note("possible_total", "Kept as data", [rows[found.doubtful]], remedy)


def _record_blanks(body: Body, blanks: pl.Series) -> None:
    """Note the blank rows within the table, and keep the places of those that have cells."""
    grid = body.grid
    inner = blanks if grid.continued else blanks.filter(blanks < body.rows[-1])
    if len(inner):
        finding = f"Left out {counted(len(inner), 'blank row')} within the table."
        grid.notes.append(Note.plain("blank_rows", finding))
        body.spacers = (
            inner.filter(grid.count_cells(grid, inner) > 1) if grid.count_cells else inner
        )


def _with_names(body: Body, top: Top) -> Body:
    cells, header = body.cells, top.header or [""] * body.cells.width
    used = [i for i, name in enumerate(header) if name or not blank(cells.to_series(i)).all()]
    body.header = top.header
    if top.header is None:  # Columns that are known by position keep it, even if empty.
        used = list(range(used[-1] + 1 if used else 1))
    else:
        used = _without_strays(body, top, used)
        cells = body.cells
    if body.grid.count_cells:
        header = _check_widths(body, top, header, used[-1] + 1)
    names = distinct_names(header[: used[-1] + 1], body.grid)
    body.stored_numbers = frozenset(names[i] for i in used if i in body.grid.stored_numbers)
    body.cells = pl.DataFrame([cells.to_series(index).alias(names[index]) for index in used])
    if len(used) == 1 and body.grid.count_cells and re.search(r"\w[,;:^~]\w", names[used[0]]):
        finding = f"There is only one column, {quoted(names[used[0]])}."
        remedy = f"If there should be more, check {option('separator')} and {option('quote')}."
        body.grid.notes.append(Note.plain("one_column", finding, remedy))
    return body


def _without_strays(body: Body, top: Top, used: list[int]) -> list[int]:
    """Leave out unnamed columns of a few cells, such as remarks and sums beside the table."""
    grid, cells, header = body.grid, body.cells, top.header or []
    width = max(index for index, name in enumerate(header) if name) + 1
    unnamed = {index: ~blank(cells.to_series(index)) for index in used if not header[index]}
    strays = {
        index: held
        for index, held in unnamed.items()
        if held.sum() <= len(held) * (_MAX_STRAYS_BEYOND if index >= width else _MAX_STRAYS_WITHIN)
    }
    if not strays:
        return used
    stray = pl.select(pl.any_horizontal(strays.values())).to_series()
    if grid.count_cells and used[-1] >= grid.count_cells(grid, pl.Series([top.row])).item():
        # A separator within a cell also makes a line too long, but it pushes a value out.
        ends = cells[:, width - 1 : width + 1]
        pairs = texts(ends.filter(stray).unique())
        if 0 not in value_columns(texts(ends.head(100))) or any(
            is_word(last) or not is_word(extra) for last, extra in pairs
        ):
            return used
    lines = [str(line) for line in grid.lines.gather(body.rows.filter(stray).head(6))]
    more = f" and {stray.sum() - 5:,} more" if lines[5:] else ""
    finding = (
        f"Left out stray cells in columns with no name: {grid.unit}{'s' if lines[1:] else ''} "
        f"{', '.join(lines[:5])}{more}."
    )
    remedy = "If they are data, give their columns names."
    grid.notes.append(Note.plain("stray_cells", finding, remedy))
    used = [index for index in used if index not in strays]
    kept = pl.repeat(True, cells.height, eager=True).scatter(blank_rows(cells[:, used]), False)
    body.cells, body.rows = cells.filter(kept), body.rows.filter(kept)
    return used


def _check_widths(body: Body, top: Top, header: list[str], width: int) -> list[str]:
    """Report rows with too many or too few cells, whose values may be in the wrong columns."""
    grid, cells = body.grid, body.cells
    assert grid.count_cells
    sample = pl.Series([top.row]) if top.header else body.rows.head(100)
    written = grid.count_cells(grid, sample).mode().sort()[-1]
    if width > written:
        beyond = ~blank(cells.to_series(written))
        for index in range(written + 1, width):
            beyond |= ~blank(cells.to_series(index))
        if not beyond.any():
            return header
        body.uneven = top.header is not None and width == written + 1
        # R writes row names so, in quotes. With bare commas, a decimal comma is more likely.
        from_r = body.uneven and (grid.multiline or grid.dialect["separator"] != ",")
        if from_r and 2 * beyond.sum() > len(beyond) and cells[:, 0].is_unique().all():
            finding = "The header is one name short, so the first column is row names."
            grid.notes.append(Note.plain("row_names", finding))
            return ["", *header[:-1]]
        raise _uneven(body, beyond.arg_true()[0], written, "more")
    ends_empty = cells.to_series(width - 1).is_null()
    if width > 1 and ends_empty.any():
        short = ends_empty.arg_true().filter(
            grid.count_cells(grid, body.rows.filter(ends_empty)) < width
        )
        if len(short) and grid.dialect["separator"] in (" ", GAP):
            raise _uneven(body, short[0], width, "fewer")
        if len(short):
            body.uneven = True
            finding = (
                f"{counted(len(short), 'row')} had fewer than {width} cells, first on line "
                f"{body.line(short[0])}. The last columns count as missing there."
            )
            grid.notes.append(Note.plain("short_rows", finding))
    return header


def _uneven(body: Body, row: int, width: int, how: str) -> InputError:
    separator = body.grid.dialect["separator"]
    return InputError(
        f"{body.place(row)}: the row has {how} cells than the table's {width}, when split at "
        f"{quoted(separator)}. Quote any cell that holds the separator, give the right "
        f"{option('separator')}, or pass {option('skip_line', body.line(row))}."
    )
