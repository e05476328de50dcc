"""Reading several files as one table, in which each row still knows its own file and line."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, groupby
from pathlib import Path

import polars as pl

from nearwise.errors import InputError, listed, option, suggestion
from nearwise.io.formats.sources import fetch
from nearwise.io.grid import Body, Grid
from nearwise.io.options import ReadOptions
from nearwise.io.reading import Needed, Reading, find_table, read, with_types
from nearwise.io.values.column import Format
from nearwise.io.values.inference import Expected


@dataclass
class _Joined(Body):
    """The rows of some `parts`, one after another."""

    parts: Sequence[Body] = ()

    def without_cells(self) -> Body:
        parts = [part.without_cells() for part in self.parts]
        return Body.without_cells(replace(self, parts=parts))

    def line(self, row: int) -> int:
        part, row = self._locate(row)
        return part.line(row)

    def place(self, row: int) -> str:
        part, row = self._locate(row)
        return part.place(row)

    def _locate(self, row: int) -> tuple[Body, int]:
        starts = [0, *accumulate(len(part.rows) for part in self.parts)]
        number = bisect_right(starts, row) - 1
        return self.parts[number], row - starts[number]


def read_files(
    paths: Sequence[Path],
    options: ReadOptions,
    expected: Expected | None = None,
    needed: Needed = None,
) -> Reading:
    """As `read`. Each file has its own titles and totals, and its own order of columns.

    Files of one format are typed together, so that a date such as 31/01/2024 in one of them shows
    how to read 01/02/2024 in another.
    """
    if len(paths) == 1:
        return read(paths[0], options, expected, needed)
    expected = expected or {}
    for position, path in enumerate(paths):
        if path.resolve() in map(Path.resolve, paths[:position]):
            raise InputError(f"{path} is given twice. Name each file once.")
    bodies = [find_table(fetch(path, True), options, expected) for path in paths]
    _check_columns(bodies, needed)
    runs = groupby(bodies, lambda body: [*map(body.grid.dialect.get, ("format", "separator"))])
    readings = [with_types(_joined([*run]), options, expected, needed) for _, run in runs]
    whole = readings[0] if len(readings) == 1 else _stacked(readings, _joined(bodies), needed)
    layout = [note.of_file(body.grid.name) for body in bodies for note in body.grid.notes]
    return replace(whole, notes=[*layout, *whole.notes])


def _is_needed(name: str, needed: Needed) -> bool:
    return needed(name) if callable(needed) else needed is None or name in needed


def _check_columns(bodies: Sequence[Body], needed: Needed) -> None:
    owners = {name: body for body in reversed(bodies) for name in body.cells.columns}
    for body in reversed(bodies):  # a column that was renamed is missed in the later file
        names = body.cells.columns
        if absent := [name for name in owners if name not in names and _is_needed(name, needed)]:
            other = owners[absent[0]]
            hint = suggestion(absent[0], [name for name in names if name not in other.cells])
            unused = f", or pass {option('exclude', absent[:8])}" if callable(needed) else ""
            raise InputError(
                f"{body.grid.title} lacks {listed(absent)}, which {other.grid.title} has. "
                f"{hint and f'{hint} '}Give the files the same columns{unused}."
            )


def _joined(bodies: Sequence[Body]) -> Body:
    first, last = (Path(body.grid.name).name for body in (bodies[0], bodies[-1]))
    others = f" and {last}" if len(bodies) == 2 else f" and {len(bodies) - 1:,} more files"
    name = first if len(bodies) == 1 else first + others
    cells = _concatenated([body.all_written() for body in bodies], name)
    return _Joined(
        Grid(name, cells, bodies[0].grid.unit, dialect=bodies[0].grid.dialect),
        cells,
        pl.int_range(len(cells), eager=True),
        stored_numbers=frozenset().union(*(body.stored_numbers for body in bodies)),
        labelled=frozenset().union(*(body.labelled for body in bodies)),
        parts=bodies,
    )


def _concatenated(tables: Sequence[pl.DataFrame], name: str) -> pl.DataFrame:
    try:
        return pl.concat(tables, how="diagonal_relaxed")
    except pl.exceptions.PolarsError as error:
        raise InputError(
            f"{name} cannot be joined, as a column's types differ ({str(error)[:200]}). "
            "Save them with the same types."
        ) from None


def _stacked(readings: Sequence[Reading], body: Body, needed: Needed) -> Reading:
    """Readings of different formats as one, which has the cells of `body`."""
    formats: dict[str, Format] = {}
    sources, tables = {}, []
    for reading in readings:
        blank = [column.name for column in reading.table if not column.count()]
        tables.append(reading.table.with_columns(pl.lit(None).alias(name) for name in blank))
        for name, format in reading.formats.items():
            if not formats.get(name, {}).get("type"):
                formats[name], sources[name] = format, reading.name
            if format["type"] not in (None, formats[name]["type"]) and _is_needed(name, needed):
                raise InputError(
                    f"{name!r} is of the type {formats[name]['type']} in {sources[name]}, but "
                    f"{format['type']} in {reading.name}. Correct it or, if it holds labels, pass "
                    f"{option('as_text', name)}."
                )
    return Reading(
        body.grid.name,
        _concatenated(tables, body.grid.name),
        formats,
        [note for reading in readings for note in reading.notes],
        readings[0].dialect,
        [note for reading in readings for note in reading.other_notes],
        {name: problem for reading in readings for name, problem in reading.problems.items()},
        body,
    )
