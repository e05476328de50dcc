"""``nearwise inspect``."""

import warnings
from typing import TYPE_CHECKING

from nearwise.cli import console
from nearwise.cli.options import Data, Flag, ReadingOptions
from nearwise.errors import InputError, Notice
from nearwise.io.options import ReadOptions
from nearwise.params import Params
from nearwise.wording import counted

if TYPE_CHECKING:
    import polars as pl

    from nearwise.io import Reading

_FIRST_ROWS = 8
_MARKS = {",": "commas", ";": "semicolons", "\t": "tabs", " ": "spaces", "  ": "gaps", "|": "bars"}
_ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}


def inspect(data: Data, /, *, json: Flag = False, reading: ReadingOptions = ReadOptions()) -> None:
    """Show how a file is read, and what a model would make of each column.

    Parameters
    ----------
    data
        The table: CSV, a workbook, Parquet and more, or - for standard input.
    json
        Print the results as JSON.
    """
    from nearwise.io import read
    from nearwise.model import TableModel, as_frame

    # No column is needed, so that trouble in one does not hide the others.
    found = read(data, reading, needed=(), copy=False)
    with warnings.catch_warnings(record=True) as remarks:
        warnings.simplefilter("always", Notice)
        given = {"as_number": reading.as_number, "not_missing": reading.numbers("not_missing")}
        params = Params.given("regression", True, given)
        roles, blanks = TableModel.column_roles(as_frame(found.table, found.place), params)
    table = found.table.with_columns(
        found.table[name].clone().scatter(rows, None) for name, rows in blanks.items()
    )
    notes = list(map(str, [*found.notes, *found.other_notes, *(r.message for r in remarks)]))
    columns = [
        {
            "name": column.name,
            "type": _type(column.name, found),
            "missing": column.null_count(),
            "distinct": _distinct(column),
            "role": "unreadable" if column.name in found.problems else roles[column.name],
            "values": _values(column),
        }
        for column in table
    ]
    if json:
        about = {"file": found.name, **found.dialect, "rows": found.table.height}
        about |= {"columns": columns, "first_rows": _first_rows(table)}
        console.say_json(about | {"notes": notes, "problems": found.problems})
    else:
        size = f"{counted(found.table.height, 'row')}, {counted(found.table.width, 'column')}"
        console.say(f"{found.name}: {size}; {_form(found.dialect)}.", "")
        header = ("column", "type", "missing", "distinct", "role", "values")
        console.say_table(header, [list(column.values()) for column in columns])
        for note in notes:
            console.tell(f"note: {note}")
    if found.problems:
        raise InputError("\n".join(dict.fromkeys(found.problems.values())))


def _first_rows(table: "pl.DataFrame") -> "pl.DataFrame":
    """As numbers and text, without the columns that are neither."""
    import polars as pl

    from nearwise.io.values.labels import as_text

    shown = [
        c for c in table.head(_FIRST_ROWS) if not (c.dtype.is_nested() or c.dtype == pl.Binary)
    ]
    return pl.DataFrame([c if c.dtype.is_float() else as_text(c) for c in shown])


def _form(dialect: dict[str, str]) -> str:
    if "sheet" in dialect:
        return f"workbook, sheet {dialect['sheet']!r}"
    if "separator" not in dialect:
        return dialect["format"]
    text, mark = f"text in {dialect['encoding']}", dialect["separator"]
    return f"{text}, separated by {_MARKS.get(mark, repr(mark))}" if mark else text


def _type(name: str, found: "Reading") -> str:
    format = found.formats[name]
    details = [
        format["type"] or "empty",
        "decimal comma" if format.get("decimal") == "," else "",
        {"fraction": "12% is 0.12", "points": "12% is 12"}.get(format.get("percent") or ""),
        (format.get("unit") or "").replace("#", " ").strip(),
        _ORDERS.get(format.get("order") or ""),
    ]
    return ", ".join(filter(None, details))


def _distinct(cells: "pl.Series") -> int | None:
    import numpy as np

    if cells.dtype.is_float() and cells.count():  # NumPy sorts them several times faster.
        return len(np.unique(cells.drop_nulls().to_numpy()))
    return None if cells.dtype.is_nested() else cells.drop_nulls().n_unique()


def _values(cells: "pl.Series") -> str:
    """The range of numbers and dates, or the commonest labels."""
    from nearwise.io.values.labels import as_text

    cells = cells.drop_nulls()
    if not len(cells) or cells.dtype.is_nested():
        return ""
    if cells.dtype.is_numeric():
        return f"{cells.min():.12g} to {cells.max():.12g}"  # type: ignore[str-bytes-safe]
    if cells.dtype.is_temporal():
        ends = as_text(cells.gather([cells.arg_min() or 0, cells.arg_max() or 0]))
        return " to ".join(ends.str.strip_suffix(".000000"))
    counts = cells.alias("label").value_counts().sort("count", "label", descending=[True, False])
    labels = map(str, counts["label"][:3])
    shown = ", ".join(label if len(label) <= 20 else f"{label[:20]}..." for label in labels)
    return shown if len(counts) <= 3 else f"{shown}, ..."
