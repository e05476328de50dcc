"""A request's rows, or one typed value, read by the rules of the training file."""

import datetime
import math
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import polars as pl

from nearwise.errors import InputError, listed, suggestion
from nearwise.io.entries import read_entries
from nearwise.io.options import ReadOptions
from nearwise.model import TableModel, as_frame

_ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(T[0-9]{2}:[0-9]{2}(:[0-9]{2})?)?")
_MAX_WHOLE = 2**63
_AS_TEXT = object()  # stands for a cell that must be read as a file's would be
place = "rows[{}]".format


def typed_value(model: TableModel, column: str | None, text: str) -> Any:
    """What was typed for a column, or with None for a plain number. A blank is None."""
    form = model.formats.get(column or "", {"type": "number"})
    if form.get("type") not in ("number", "date"):
        return text.strip() or None
    cells = pl.Series("value", [text or None], pl.String).to_frame()
    try:
        value = read_entries(cells, ReadOptions(), {"value": form}, "The value").table.item()
    except InputError:  # whose remedies are for a file
        value = math.nan
    if isinstance(value, float) and not math.isfinite(value):
        wanted = "a date, such as 2024-03-28" if form["type"] == "date" else "a number"
        raise InputError(f"Cannot read {text!r}. Type {wanted}.")
    return str(value) if isinstance(value, datetime.date) else value


class RowReader:
    """A JSON number is that number, and text is read as the training file's cells were.

    The file reader takes milliseconds, so cells that can mean only one thing go around it.
    """

    def __init__(self, model: TableModel, options: ReadOptions) -> None:
        schema, self._options = model.schema, options
        self._formats, self._needed = model.formats, dict.fromkeys(schema.needed)
        # An array's columns match by position, so the unused ones must be there too.
        self._blank = dict.fromkeys(schema.needed if schema.named else schema.inputs)
        fields = {field.name: field for field in (*schema.fields, schema.by) if field}
        self._readers = {name: self._reader(name, fields.get(name)) for name in self._needed}

    def frame(self, rows: list[dict[str, Any]]) -> Any:
        """The rows as a table. Each needed column must be in one at least; others are ignored."""
        given = set().union(*rows)
        if absent := [name for name in self._needed if name not in given]:
            hint = suggestion(absent[0], sorted(given - self._needed.keys())[:1000])
            raise InputError(
                f"The model needs {listed(absent)}, which no row has. "
                f"{hint or 'Add it, as null if it is unknown.'}"
            )
        read = [self._blank.copy() for _ in rows]
        for name, reader in self._readers.items():
            texts = {}
            for position, row in enumerate(rows):
                if (cell := row.get(name)) is not None:
                    read[position][name] = value = reader(cell)
                    if value is _AS_TEXT:
                        texts[position] = _as_text(cell, name, position)
            if texts:
                for position, value in zip(texts, self._typed(name, texts), strict=True):
                    read[position][name] = value
        return as_frame(read, place)

    def _reader(self, name: str, field: Any) -> Callable[[Any], Any]:
        """What takes a cell of this column as it is, or else gives `_AS_TEXT`."""
        form, kind = self._formats.get(name, {}), field.kind if field else "number"
        missing = {*self._options.missing, *(form.get("missing") or "").split("\n")}
        codes = set(ReadOptions(missing=tuple(missing)).numbers("missing"))
        levels = set(field.levels if field else ()) - missing
        of_numbers = form.get("type", kind) == "number"

        def read(cell: Any) -> Any:
            sort = type(cell)
            if _is_number(cell):
                return (None if cell in codes else cell) if of_numbers else _AS_TEXT
            if sort is str:
                if cell in levels:
                    return cell
                if kind == "date" and cell not in missing and _ISO_DATE.fullmatch(cell):
                    with suppress(ValueError):
                        return datetime.datetime.fromisoformat(cell)
            elif sort is list and kind == "vector" and all(map(_is_number, cell)):
                return cell
            return _AS_TEXT

        return read

    def _typed(self, name: str, texts: dict[int, str]) -> list[Any]:
        cells = pl.Series(name, [text or None for text in texts.values()], pl.String).to_frame()
        rows = list(texts)
        reading = read_entries(
            cells, self._options, self._formats, "The request", lambda row: place(rows[row])
        )
        return reading.table.to_series().to_list()


def _is_number(cell: Any) -> bool:
    return type(cell) is float or (type(cell) is int and abs(cell) < _MAX_WHOLE)


def _as_text(cell: Any, name: str, position: int) -> str:
    if isinstance(cell, list | dict):
        raise InputError(
            f"{place(position)}: {name!r} holds {'a list' if type(cell) is list else 'an object'}. "
            "Send a number, text, true, false or null; or for a vector, a list of numbers."
        )
    if isinstance(cell, bool):
        return str(cell).lower()
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
