"""Reading a table, from its file to its typed columns."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from nearwise.errors import InputError, option
from nearwise.io.formats.delimited import split_text
from nearwise.io.formats.sources import Readable, Source, fetch
from nearwise.io.grid import Body
from nearwise.io.large_text import read_large_text
from nearwise.io.layout.body import NoRows, find_body
from nearwise.io.layout.header import find_top
from nearwise.io.notes import Note, notify_all
from nearwise.io.options import ReadOptions
from nearwise.io.values.column import Format
from nearwise.io.values.inference import Expected, type_columns
from nearwise.threads import require_polars_threads

Needed = Collection[str] | Callable[[str], bool] | None


@dataclass(frozen=True)
class Reading:
    """A table, and how it was read.

    Attributes
    ----------
    name : str
        The file, as messages call it.
    table : polars.DataFrame
        The typed columns. A missing value is null.
    formats : dict
        For each column, how it was typed. Pass it to `read` as `expected`.
    notes : list of Note
        The guesses and omissions that the user should hear of; none for a clean file.
    dialect : dict
        The file's "format" and, where they apply, "encoding", "separator", "decimal", "sheet".
    other_notes : list of Note
        The notes on columns that were not needed.
    problems : dict
        For each column that was not needed and stayed text, the error that it would have raised.
    fraction_done : float or None
        How much of the file is read with this batch; None if its length is unknown.
    """

    name: str
    table: pl.DataFrame
    formats: dict[str, Format]
    notes: list[Note]
    dialect: dict[str, str]
    other_notes: list[Note]
    problems: dict[str, str]
    _body: Body = field(repr=False)
    fraction_done: float | None = 1.0

    @property
    def cells(self) -> pl.DataFrame:
        """The same rows and columns as `table`, as they were written."""
        return self._body.all_written()

    @property
    def has_empty_rows(self) -> bool:
        """Whether the file has rows of empty cells, which `table` lacks, between those of data."""
        return len(self._body.spacers) > 0

    def lined_up(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Put the file's rows of empty cells back into a frame that has the rows of `table`."""
        rows, spacers = self._body.rows, self._body.spacers
        return pl.concat([frame, frame.clear(len(spacers))])[pl.concat([rows, spacers]).arg_sort()]

    def keeping(self, names: Collection[str]) -> "Reading":
        """With only these columns and no `cells`, so that the rest of the file can be freed."""
        table = pl.DataFrame([column for column in self.table if column.name in names])
        return replace(self, table=table, _body=self._body.without_cells())

    def place(self, row: int) -> str:
        """Where a row of `table` (from 0) is in the file, such as "claims.csv, line 18"."""
        return self._body.place(row)


def read(
    source: Readable,
    options: ReadOptions | None = None,
    expected: Expected | None = None,
    needed: Needed = None,
    copy: bool = True,
) -> Reading:
    """Read a table and keep the account of how. The caller passes on its notes.

    Parameters
    ----------
    source : path, "-" or open file
    options : ReadOptions, optional
    expected : dict, optional
        The `formats` of an earlier reading, whose types these columns must have.
    needed : collection of names, or function of a name, optional
        The columns whose trouble is an error. The others stay text instead. By default all.
    copy : bool, default True
        Keep the file's bytes, so that `cells` stays true if the file changes. False is faster.
    """
    options, expected = options or ReadOptions(), expected or {}
    file = fetch(source, copy)
    return with_types(find_table(file, options, expected), options, expected, needed)


def with_types(body: Body, options: ReadOptions, expected: Expected, needed: Needed) -> Reading:
    """The last step of reading: from the table's cells to its typed columns."""
    grid, name = body.grid, body.grid.name
    is_needed = needed if callable(needed) else lambda name: needed is None or name in needed
    typed = type_columns(body, options, expected, is_needed)
    marks = {format["decimal"] for format in typed.formats.values() if "decimal" in format}
    dialect = grid.dialect | ({"decimal": str(marks.pop())} if len(marks) == 1 else {})
    notes = [note.of_file(name) for note in grid.notes + typed.notes]
    others = [note.of_file(name) for note in typed.other_notes]
    return Reading(name, typed.table, typed.formats, notes, dialect, others, typed.problems, body)


def find_table(
    file: Source, options: ReadOptions, expected: Expected, names: list[str] | None = None
) -> Body:
    """The first steps of reading: from a file's bytes to the cells of its table."""
    if options.sheet and file.format not in ("workbook", "R"):
        raise InputError(
            f"{file.name} is not a workbook, so it has no sheets. Leave out {option('sheet')}."
        )
    if file.format == "text":
        if body := read_large_text(file, options, expected, names):
            return body
        grid = split_text(file, options)
    elif file.format == "workbook":
        from nearwise.io.formats.workbooks import read_sheet

        grid = read_sheet(file, options)
    else:
        from nearwise.io.formats.typed_files import read_typed

        return read_typed(file, options, expected)
    top = find_top(grid, options, expected, names)
    if top is None:
        raise NoRows(f"{grid.title} is empty.")
    return find_body(grid, top, options)


def read_table(source: Readable, **options: Any) -> pl.DataFrame:
    """Read a table as people save it, into typed columns.

    Reads separated text (also compressed), xlsx, xls, ods, Parquet, Arrow, JSON Lines, ARFF and,
    with ``nearwise[stats]`` installed, R, SAS, SPSS and Stata. Titles, totals and footnotes are
    left out. Each such guess is reported as a `Notice`.

    Parameters
    ----------
    source : path or open file
        "-" is standard input.
    **options
        Overrides of the guesses, as in `nearwise.io.ReadOptions`: `sheet`, `encoding`,
        `separator`, `quote`, `header`, `skip_top`, `skip_bottom`, `skip_line`, `decimal`,
        `percent`, `date_order`, `missing`, `not_missing`, `as_number`, `as_date`, `as_text`
        and `keep_case`.

    Returns
    -------
    polars.DataFrame of shape (n_rows, n_columns)
        A missing value is null.

    Raises
    ------
    InputError
        If the file is damaged or ambiguous. The message names the line and the option to pass.

    Examples
    --------
    >>> import io
    >>> read_table(io.StringIO("item;price\\ntea;1.234,50 €\\nrice;?\\n")).rows()
    [('tea', 1234.5), ('rice', None)]
    """
    require_polars_threads("Read the file")
    reading = read(source, ReadOptions(**options), copy=False)
    notify_all(reading.notes)
    return reading.table
