"""A sheet or a text file as cells of text, and the table found in it."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from unicodedata import normalize

import polars as pl

from nearwise.errors import listed
from nearwise.io.notes import Note
from nearwise.io.text import quoted

BLANK = r"^[\s\x1c-\x1f]*$"  # What str.strip leaves empty


@dataclass
class Grid:
    """Every row of a file, blank ones too. An empty cell is null or blank text."""

    name: str
    cells: pl.DataFrame
    unit: str = "row"  # What messages call a row; "line" in a text file.
    first_line: int = 1
    dialect: dict[str, str] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)
    continued: bool = False  # The file goes on, so these last rows are not its footer.
    # In text: the number of cells written in some rows, which tells a short row from a padded one.
    count_cells: Callable[["Grid", pl.Series], pl.Series] | None = None
    multiline: bool = False  # A cell may span lines.
    regular: bool = False  # Polars split the text unaided.
    sheet: str = ""  # Named only if the workbook has several.
    # In a workbook: the columns of real numbers, whose point is certainly a decimal point.
    stored_numbers: frozenset[int] = frozenset()

    @cached_property
    def lines(self) -> pl.Series:
        """The line on which each row starts. In a text file, a quoted cell may span several."""
        lines = pl.int_range(self.cells.height, eager=True) + self.first_line
        if self.multiline:
            for column in self.cells.select(pl.col(pl.String)):
                if column.str.contains("\n", literal=True).any():
                    breaks = column.str.count_matches("\n", literal=True).fill_null(0)
                    lines += breaks.cum_sum().shift(1, fill_value=0)
        return lines

    @property
    def title(self) -> str:
        """The file, and its sheet if it has several."""
        return f"{self.name}, sheet {quoted(self.sheet)}" if self.sheet else self.name

    def note(self, kind: str, what: str, rows: list[int], remedy: str = "") -> Note:
        """A note that names some rows by the first one's line and first cell."""
        first = next(filter(None, texts(self.cells[rows[0]])[0]), "")
        more = f" and {len(rows) - 1:,} more" if rows[1:] else ""
        lead = f"{what}: {self.unit} {self.lines[rows[0]]}"
        discreet = f"{lead}{more}. {remedy}".rstrip()
        return Note(kind, f"{lead} ({quoted(first)}){more}.", (), remedy, discreet)


@dataclass
class Body:
    """The data rows of a grid under their column names. `rows` says where each is in the grid.

    If some `cells` were parsed while they were split, `written` fetches all of them as text.
    """

    grid: Grid
    cells: pl.DataFrame
    rows: pl.Series
    stored_numbers: frozenset[str] = frozenset()
    labelled: frozenset[str] = frozenset()  # Columns whose codes gave way to their value labels.
    header: list[str] | None = None  # The names as the file gives them, in all its columns.
    header_lines: tuple[int, int] = (1, 1)  # The header's first line, and the line after it.
    written: Callable[[], pl.DataFrame] | None = None
    uneven: bool = False  # Some rows have fewer cells than others.
    # Where the grid has an empty row of a spreadsheet between `rows`, as opposed to a blank line.
    spacers: pl.Series = field(default_factory=lambda: pl.Series(dtype=pl.Int64))

    def all_written(self) -> pl.DataFrame:
        return self.written() if self.written else self.cells

    def without_cells(self) -> "Body":
        """Only what says where each row is, which takes little memory."""
        grid = replace(self.grid, cells=pl.DataFrame(), count_cells=None)
        grid.lines = self.grid.lines
        return replace(self, grid=grid, cells=grid.cells, written=None)

    def line(self, row: int) -> int:
        return self.grid.lines[self.rows[int(row)]]

    def place(self, row: int) -> str:
        return f"{self.grid.title}, {self.grid.unit} {self.line(row)}"


def blank(cells: pl.Series) -> pl.Series:
    """Which cells are empty, or hold only spaces."""
    if cells.dtype != pl.String:
        return cells.is_null()
    return cells.str.contains(BLANK).fill_null(True)


def texts(cells: pl.DataFrame) -> list[list[str]]:
    """A few rows as trimmed text, with "" for an empty cell."""
    return [["" if cell is None else str(cell).strip() for cell in row] for row in cells.rows()]


def distinct_names(header: list[str], grid: Grid) -> list[str]:
    """Trim the names, and number those that are absent or repeated."""
    names = [
        re.sub(r"\s*[\r\n\xa0]\s*", " ", normalize("NFC", name).strip().strip("\ufeff\u200b"))
        or f"column {number}"
        for number, name in enumerate(header, 1)
    ]
    # Polars would take * and ^...$ for patterns wherever the column is used.
    names = [name + "_" if re.fullmatch(r"\*|\^.*\$", name) else name for name in names]
    taken, copies, renamed = set(names), Counter[str](), []
    for index, name in enumerate(names):
        copies[name] += 1
        if copies[name] > 1:
            while f"{name}_{copies[name]}" in taken:
                copies[name] += 1
            names[index] = f"{name}_{copies[name]}"
            taken.add(names[index])
            renamed.append(names[index])
    if renamed:
        finding = f"Repeated column names are numbered: {listed(renamed)}."
        grid.notes.append(Note("repeated_names", finding, tuple(renamed), discreet=finding))
    return names
