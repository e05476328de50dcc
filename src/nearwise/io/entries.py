"""Values that were typed or sent, read by the rules of a model's training file."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import polars as pl

from nearwise.io.grid import Body, Grid
from nearwise.io.notes import notify_all
from nearwise.io.options import ReadOptions
from nearwise.io.reading import Reading, with_types
from nearwise.io.values.inference import Expected

_ABOUT_VALUES = ("decimal", "percent", "date_order", "missing", "not_missing")  # not about a file


@dataclass
class _Entries(Body):
    name_row: Callable[[int], str] = str

    def place(self, row: int) -> str:
        return self.name_row(int(row))


def read_entries(
    cells: pl.DataFrame,
    options: ReadOptions,
    expected: Expected,
    source: str,
    place: Callable[[int], str] | None = None,
) -> Reading:
    """Type text cells. Notices name their `source`, and errors do too, or else a row's `place`."""
    # The training file's separator stands for its locale, and so for its reading of 02/03/2024.
    separators = (expected.get(name, {}).get("separator") for name in cells.columns)
    dialect = {"format": "typed", "separator": next(filter(None, separators), ",")}
    rows = pl.int_range(len(cells), eager=True)
    body = _Entries(
        Grid(source, cells, dialect=dialect), cells, rows, name_row=place or (lambda _: source)
    )
    about_values = ReadOptions(**{name: getattr(options, name) for name in _ABOUT_VALUES})
    reading = with_types(body, about_values, expected, None)
    notify_all(reading.notes)
    return replace(reading, dialect=reading.dialect | {"separator": ","})  # for writing them
