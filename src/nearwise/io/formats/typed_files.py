"""Files that name and type their own columns: all but text and workbooks."""

import io
import re
from dataclasses import replace

import numpy as np
import polars as pl

from nearwise.errors import InputError
from nearwise.io.formats.arff import read_arff
from nearwise.io.formats.decoding import decode
from nearwise.io.formats.r_data import read_r
from nearwise.io.formats.sources import Source, damage_reported
from nearwise.io.formats.statistical import READERS, read_statistical
from nearwise.io.grid import Body, Grid, distinct_names
from nearwise.io.limits import check_shape
from nearwise.io.notes import Note
from nearwise.io.options import ReadOptions
from nearwise.io.text import quoted
from nearwise.io.values.inference import Expected

_MAX_DEPTH = 20
_DAYS = (-719_162, 2_932_896)  # The years 1 to 9999, counted from 1970.
_NOT_JSON = {"NaN": "null", "Infinity": '"inf"', "-Infinity": '"-inf"'}
_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'


def read_typed(source: Source, options: ReadOptions, expected: Expected) -> Body:
    """The file's columns, with the types that it gives them."""
    labelled: frozenset[str] = frozenset()
    notes: list[Note] = []
    with damage_reported(source.name, source.format):
        if source.format in READERS:
            cells, labelled = read_statistical(source, options, expected, notes)
        elif source.format == "R":
            cells = read_r(source, options, notes)
        elif source.format == "ARFF":
            cells = read_arff(source, options)
        elif source.format == "JSON":
            cells = _read_json(source, options)
        else:
            from nearwise.io.formats.arrow import read_columnar  # pyarrow loads slowly.

            cells = read_columnar(source)
    if cells.width and not cells.height:
        raise InputError(f"{source.name} has no rows of data.")
    if source.format in (*READERS, "R", "ARFF"):
        cells = cells.with_columns(map(_whole, cells.select(pl.col(pl.Float64))))
    body = replace(typed_body(source.name, source.format, cells), labelled=labelled)
    body.grid.notes += notes
    return body


def _whole(numbers: pl.Series) -> pl.Series:
    """Some formats store every number as a float, which would name the classes 0.0 and 1.0."""
    numbers = numbers.fill_nan(None)
    is_whole = ((numbers == numbers.round()) & (numbers.abs() <= 2**53)).all()
    return numbers.cast(pl.Int64) if is_whole else numbers


def typed_body(name: str, format: str, cells: pl.DataFrame, rows_before: int = 0) -> Body:
    if not cells.width:
        raise InputError(f"{name} has no columns.")
    check_shape(name, 0, cells.width, 0)
    grid = Grid(name, cells, first_line=rows_before + 1, dialect={"format": format})
    cells = cells.rename(dict(zip(cells.columns, distinct_names(cells.columns, grid), strict=True)))
    body = Body(grid, cells, pl.int_range(cells.height, eager=True))
    for column in cells.select(pl.col(pl.Date), pl.selectors.datetime()):
        if (far := ~column.cast(pl.Date).cast(pl.Int32).is_between(*_DAYS)).any():
            raise InputError(
                f"{body.place(far.arg_true()[0])}: {quoted(column.name)} holds a date outside the "
                "years 1 to 9999. Correct it."
            )
    return body


def _read_json(source: Source, options: ReadOptions) -> pl.DataFrame:
    text = decode(source, options.encoding)[0].strip().replace("\r", "\n")
    if "NaN" in text or "Infinity" in text:  # Python writes them, though JSON has neither.
        text = re.sub(f"{_STRING}?|-?Infinity|NaN", lambda x: _NOT_JSON.get(x[0], x[0]), text)
    whole = pl.Series([text])
    brackets = np.frombuffer(whole.str.replace_all(_STRING, "").item().encode(), np.uint8) | 32
    brackets = brackets[(brackets == ord("{")) | (brackets == ord("}"))]  # With | 32, [ is {.
    if np.where(brackets == ord("{"), 1, -1).cumsum().max(initial=0) > _MAX_DEPTH:
        raise InputError(
            f"{source.name} is nested more than {_MAX_DEPTH} deep, so it is not a table."
        )
    keys = whole.str.extract_all(r'"[^"]*"\s*:').explode().n_unique()
    check_shape(source.name, len(brackets) // 2, keys, 4 * len(text))
    read = pl.read_json if text.startswith("[") else pl.read_ndjson
    cells = read(io.BytesIO(text.encode()), infer_schema_length=None)
    while nested := [name for name, dtype in cells.schema.items() if dtype == pl.Struct]:
        cells = cells.unnest(nested, separator=".")
    return cells
