"""A user's array or dataframe, whatever library it comes from."""

import math
import os
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import narwhals as nw
import numpy as np
from msgspec.structs import replace

from nearwise.data import blocks, geohash
from nearwise.data.columns import (
    FEW_ROWS,
    LARGEST,
    CellTypeError,
    from_array,
    from_arrow,
    from_cells,
    from_pandas,
    from_polars,
    level_of,
    number_field,
    refuse_infinite,
)
from nearwise.data.columns import Place as Place
from nearwise.data.conforming import conform_column, level_code
from nearwise.data.table import UNSEEN, Column, Field, Table, blank_codes, stack
from nearwise.errors import InputError, listed, option, suggestion, unknown_name
from nearwise.search.sphere import require_degrees
from nearwise.threads import require_polars_threads

_MAX_SPARSE_CELLS = 2**28  # 2 GiB once dense
MAX_SPARSE_WIDTH = 1000  # beyond this, sparse products are faster than our search of dense rows
_READERS = {"pandas": from_pandas, "polars": from_polars, "pyarrow": from_arrow}
# Cells of these types are the whole truth about a level, or a number. A float is not, for a level:
# it may have been a float32.
_PLAIN_LEVELS = {str, int, bool, type(None)}
_PLAIN_NUMBERS = {float, int}
_PLAIN_POLARS = {"String", "Categorical", "Enum", "Float32", "Float64"}
_PLAIN_POLARS |= {f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)}


class Frame:
    """Columns by name. An array's columns are called x0, x1, ... and match by position.

    A list of dicts is a row each, in which a key that only other rows have is blank.
    """

    def __init__(self, data: Any, place: Place = "row {}".format) -> None:
        self.place = place
        self.flat = False  # whether this was a single vector
        self.library = "polars"  # where result tables are made
        self._frame: Any = None  # pandas, polars or Arrow
        self._array: np.ndarray | None = None
        native = None if isinstance(data, np.ndarray | list) else _dataframe(data)
        self.sparse = native is None and hasattr(data, "toarray")
        self._records = isinstance(data, list | tuple) and bool(data) and _is_record(data[0])
        if self._records:
            self.names, self._array = _from_records(data, place)
            self.height, self.named = len(data), True
        elif native is None:
            self._array = _array(data)
            self.height, width = self._array.shape
            self.names = [f"x{position}" for position in range(width)]
            self.named = False
        else:
            self._frame, self.library = native
            labels = self._frame.column_names if self.library == "pyarrow" else self._frame.columns
            labels = labels.tolist() if self.library == "pandas" else labels
            self._labels, self.height, self.names = labels, len(self._frame), _names(labels)
            self.named = not all(isinstance(label, int | np.integer) for label in labels)
        self._positions = {name: position for position, name in enumerate(self.names)}

    def resolve(self, column: str | int) -> str:
        """The name of a column given by name or position."""
        if isinstance(column, int | np.integer) and 0 <= column < len(self.names):
            return self.names[column]
        if column not in self._positions:
            raise unknown_name("column", column, self.names)
        return str(column)

    def resolve_all(self, given: Any) -> list[str]:
        """Column names, from None, a name, or names, positions or a mask."""
        if given is None:
            return []
        items: list[Any] = [given] if isinstance(given, str | int) else list(given)
        if len(items) == len(self.names) and all(isinstance(i, bool | np.bool_) for i in items):
            items = np.flatnonzero(items).tolist()
        return list(dict.fromkeys(map(self.resolve, items)))

    def column(self, name: str, as_levels: bool = False) -> Column:
        """A column. `as_levels` makes a category of anything."""
        return self._read(self.resolve(name), as_levels or None)

    def predictor(self, name: str, as_levels: bool = False) -> Column:
        """As `column`, but it may be of vectors, whose block `with_blocks` then adds."""
        try:
            return self.column(name, as_levels)
        except CellTypeError as refusal:
            cells = self.cells(name, np.arange(self.height))
            return blocks.vector_column(name, cells, self.place, refusal)

    def with_blocks(self, fields: Sequence[Field], plain: np.ndarray) -> np.ndarray:
        """The values of these fields, given those of all but the texts and vectors."""
        every = np.arange(self.height)
        found = {
            position: blocks.read_texts(field, self._read(field.name, True))
            if field.kind == "text"
            else blocks.read_vectors(field, self.cells(field.name, every), self.place)
            for position, field in enumerate(fields)
            if field.width
        }
        return blocks.joined(fields, plain, found)

    def _read(self, name: str, as_levels: bool | None) -> Column:
        if self._frame is not None:
            return _READERS[self.library](name, self._series(name), self.place, as_levels)
        assert self._array is not None
        cells = self._array[:, self._positions[name]]
        if cells.dtype.kind in "US" and not as_levels:
            with suppress(ValueError):  # NumPy makes text of every column if one is text
                cells = cells.astype(np.float64)
        return from_array(name, cells, self.place, bool(as_levels))

    def cells(self, name: str, rows: np.ndarray) -> list[Any]:
        """Some of a column's values, as the Python objects that they are."""
        if self._frame is not None:
            series = self._series(name)
            if self.library == "pyarrow":
                return [series[row].as_py() for row in rows.tolist()]
            return (series.iloc if self.library == "pandas" else series)[rows].to_list()
        assert self._array is not None
        return self._array[rows, self._positions[name]].tolist()

    def table(self, names: Sequence[str], categorical: Sequence[str] = ()) -> Table:
        """The named columns, copied."""
        if not categorical and (numbers := self._numbers(names)) is not None:
            fields = list(map(number_field, names, numbers.T))
            values = np.array(numbers, dtype=np.float64, order="C")
        else:
            read = Table.of([self.predictor(n, n in categorical) for n in names], self.height)
            fields, values = list(read.fields), read.values
        if self.sparse:  # which only an encoder makes, so its 0/1 columns stand for levels
            binary = ((values == 0) | (values == 1)).all(axis=0)
            for position in np.flatnonzero(binary):
                if fields[position].kind == "number":
                    fields[position] = replace(fields[position], indicator=True)
        return Table(tuple(fields), values)

    def match(self, names: Sequence[str], named: bool) -> "Frame":
        """Take the training table's column names, by position unless both tables have names."""
        if self._records and set(self.names) == set(names):  # keys come in any order
            return self
        if not (named and self.named):
            require_width(len(self.names), len(names))
            self.names = list(names)
            self._positions = {name: position for position, name in enumerate(names)}
        return self

    def conform(self, fields: Sequence[Field], are_predictors: bool = False) -> np.ndarray:
        """The values of these fields, (rows, fields), coded as the training table's were."""
        names = [name for field in fields for name in field.inputs]
        if absent := [name for name in names if name not in self._positions]:
            remedy = f"Add or rename {'it' if len(absent) == 1 else 'them'}"
            if are_predictors and len(absent) < len(names):
                remedy += f", or fit again with {option('exclude', absent)}"
            hint = suggestion(absent[0], sorted(set(self.names) - set(names))) or f"{remedy}."
            raise InputError(f"The model needs {listed(absent)}, which this table lacks. {hint}")
        if len(plain := [field for field in fields if not field.width]) < len(fields):
            return self.with_blocks(fields, self.conform(plain))
        only_numbers = all(field.kind == "number" for field in fields)
        if only_numbers and (numbers := self._numbers(names)) is not None:
            return blank_codes(np.require(numbers, np.float64, ["C", "W"]), fields)
        few = self._few_cells(fields) if 0 < self.height <= FEW_ROWS else {}
        read = [self._conformed(field, few.get(field.name, [])) for field in fields]
        if few and read:
            return blank_codes(np.array(read, np.float64).T.copy(), fields)
        return blank_codes(stack(read, self.height), fields)

    def degrees(self, place: Field) -> np.ndarray:
        """(rows, 2) a place's latitudes and longitudes, checked."""
        numbers = [Field(name, "number", missing=place.missing) for name in place.sources]
        degrees = self.conform(numbers)
        remedy = "Correct it, or blank it to make the place missing."
        require_degrees(degrees, self.cell_names(place.sources), remedy)
        return degrees

    def cell_names(self, names: Sequence[str]) -> Callable[[int, int], str]:
        """What an error calls the cell in a row and in one of these columns."""
        return lambda row, column: f"{self.place(row)}: {names[column]!r}"

    def _few_cells(self, fields: Sequence[Field]) -> dict[str, list[Any]]:
        """By name, columns as Python's objects, which for a few rows are far quicker to read."""
        if self._records:
            assert self._array is not None
            return dict(zip(self.names, self._array.T.tolist(), strict=True))
        if self.library == "pandas":
            # Arrow holds more than Python can.
            with suppress(NotImplementedError, OverflowError, ValueError):
                cells = self._frame.to_numpy(dtype=object).T.tolist()
                return dict(zip(self.names, cells, strict=True))
        elif self.library == "polars" and self._frame is not None:
            columns, types = self._frame.get_columns(), self._frame.dtypes
            places = (self._positions[field.inputs[0]] for field in fields)
            plain = (j for j in places if type(types[j]).__name__ in _PLAIN_POLARS)
            return {self.names[j]: columns[j].to_list() for j in plain}
        return {}

    def _conformed(self, field: Field, cells: list[Any]) -> Any:
        """A field's values, as an array or a list. Its `cells` are given if there are few."""
        if field.kind == "place":
            return geohash.encode(self.degrees(field))
        if cells and None not in (coded := [_plain_value(cell, field) for cell in cells]):
            return coded
        name, plain = field.name, _PLAIN_LEVELS if field.has_levels else _PLAIN_NUMBERS
        if cells and self.library == "pandas" and plain.issuperset(map(type, cells)):
            column = from_cells(name, cells, self.place, field.has_levels)
        else:
            # Dicts may spell a number as text in only some rows. Labels are read one by one.
            spelled = self._records and str in map(type, self.cells(name, np.arange(self.height)))
            column = self._read(name, field.has_levels or spelled)
        values = conform_column(column, field, self.place)
        if self.library == "pandas" and field.has_levels and UNSEEN in values:
            self._match_periods(field, values)
        return values

    def _match_periods(self, field: Field, codes: np.ndarray) -> None:
        """Give a period that is no level the code of its start, in a model of dates."""
        rows = np.flatnonzero(codes == UNSEEN)
        if hasattr(self._series(field.name).array[rows[0]], "to_timestamp"):
            periods = self.cells(field.name, rows)
            starts = {p: p.to_timestamp() for p in set(periods) if hasattr(p, "to_timestamp")}
            found = {p: level_code(level_of(s), field, 0.0) for p, s in starts.items()}
            codes[rows] = [found.get(period, UNSEEN) for period in periods]

    def _series(self, name: str) -> Any:
        return self._frame[self._labels[self._positions[name]]]

    def _numbers(self, names: Sequence[str]) -> np.ndarray | None:
        """The named columns at once, if this is an array of numbers."""
        if self._array is None or self._array.dtype.kind not in "iuf":
            return None
        numbers = self._array
        if names != self.names:
            numbers = numbers[:, [self._positions[name] for name in names]]
        refuse_infinite(names, numbers, self.place)
        return numbers


def require_width(width: int, expected: int) -> None:
    if width != expected:
        raise InputError(
            f"X has {width} features, but nearwise is expecting {expected} features as input. "
            "Without column names on both, columns match by position."
        )


def _plain_value(cell: Any, field: Field) -> float | None:
    """What a field stores for a cell, or None if it takes the general reader to tell."""
    kind = type(cell)
    if field.kind == "number" and kind in _PLAIN_NUMBERS:
        return None if abs(cell) > LARGEST else cell
    if kind is str and field.has_levels and (code := field.code(cell)) != UNSEEN:
        return code
    return None


def _is_record(row: Any) -> bool:
    return type(row) is dict or isinstance(row, Mapping)


def _from_records(rows: Sequence[Any], place: Place) -> tuple[list[str], np.ndarray]:
    """The keys, and a matrix of the cells as the objects that they are."""
    for position, row in enumerate(rows):
        if not _is_record(row):
            raise InputError(
                f"{place(position)} is a {type(row).__name__}, but the first row is a dict. Give "
                "every row as a dict of its values by column."
            )
    keys = list(dict.fromkeys(chain.from_iterable(rows)))
    cells = np.fromiter(chain.from_iterable(map(row.get, keys) for row in rows), object)
    return _names(keys), cells.reshape(len(rows), len(keys))


def side_frame(data: Any, name: str, rows: int) -> Frame:
    """What is passed beside X (a series, a vector or a table), called `name` unless it has one."""
    if type(data).__module__.startswith("pandas") and hasattr(data, "categories"):
        data = sys.modules["pandas"].Series(data)
    if type(data).__module__.startswith("pyarrow") and hasattr(data, "null_count"):
        frame = Frame(sys.modules["pyarrow"].table({name: data}))
        frame.flat = True
    elif nw.dependencies.is_pandas_series(data) or nw.dependencies.is_polars_series(data):
        frame = Frame(data.to_frame(str(getattr(data, "name", None) or name)))
        frame.flat = True
    elif not isinstance(data, np.ndarray | list) and _dataframe(data):
        frame = Frame(data)
    else:
        array = np.atleast_1d(as_array(data))
        frame = Frame(array[:, None] if array.ndim == 1 else array)
        frame.flat = array.ndim == 1
        numbered = [f"{name}{position}" for position in range(len(frame.names))]
        frame.match([name] if len(numbered) == 1 else numbered, named=False)
    if frame.height != rows:
        raise InputError(f"{name} has {frame.height:,} rows, but X has {rows:,}. They must match.")
    return frame


def result_table(content: Mapping[str, Any], library: str) -> Any:
    """A dataframe of the given library. NaN and None become its missing value."""
    if library == "pandas":
        import pandas as pd

        return pd.DataFrame(dict(content))
    import polars as pl

    frame = pl.DataFrame(
        [
            pl.Series(name, values.tolist(), strict=False)
            if getattr(values, "dtype", None) == np.dtype(object)
            else pl.Series(name, values, nan_to_null=True)
            for name, values in content.items()
        ]
    )
    if library == "pyarrow":  # by column, since the frame's own `to_arrow` hangs after a fork
        import pyarrow as pa

        return pa.table({series.name: series.to_arrow() for series in frame})
    return frame


def as_array(data: Any) -> np.ndarray:
    """An array in which a list's numbers stay numbers beside its text."""
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise InputError(f"The rows must all have the same length: {error}") from None
    was_converted = array.dtype.kind in "US" and not isinstance(data, np.ndarray)
    return np.array(data, dtype=object) if was_converted else array


def _dataframe(data: Any) -> tuple[Any, str] | None:
    if nw.dependencies.is_dask_dataframe(data):
        raise InputError(
            "Only fit, predict and predict_proba take a Dask dataframe. Pass X.compute(), or "
            "X.sample(frac=0.01).compute() if it is large."
        )
    if nw.dependencies.is_pandas_dataframe(data):
        return data, "pandas"
    if nw.dependencies.is_polars_lazyframe(data):
        require_polars_threads("Call .collect()")
        data = data.collect()
    if nw.dependencies.is_polars_dataframe(data):
        return data, "polars"
    is_arrow = hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema")
    if is_arrow and type(data).__module__.startswith("pyarrow"):
        return sys.modules["pyarrow"].table(data), "pyarrow"
    if type(data) is dict:
        data = dict(zip(_names(list(data)), data.values(), strict=True))
    elif not is_arrow:
        return None
    import polars as pl

    try:
        return pl.DataFrame(data, strict=False), "polars"
    except pl.exceptions.PolarsError as error:
        raise InputError(f"This is not a table: {error}") from None


def _names(labels: list[Any]) -> list[str]:
    """Column labels as text, which is how a model knows its columns."""
    names = list(map(str, labels))
    # Labels such as 1 and 1.0 differ as text, but pandas takes them for one.
    if len(set(names)) < len(names) or len(set(labels)) < len(labels):
        as_text, as_given = Counter(names), Counter(labels)
        alike = [label for label in labels if as_text[str(label)] > 1 or as_given[label] > 1]
        shown = {repr(label): label for label in alike}.values()
        raise InputError(
            f"More than one column is called {listed(shown)}. Rename them, so that they differ "
            "as text."
        )
    return names


def fits_when_dense(matrix: Any) -> bool:
    return math.prod(matrix.shape) <= _MAX_SPARSE_CELLS


def _array(data: Any) -> np.ndarray:
    if hasattr(data, "toarray"):  # sparse, as scikit-learn's OneHotEncoder makes by default
        if not fits_when_dense(data):
            raise InputError(
                f"This sparse matrix of shape {data.shape} is too large to make dense, which this "
                "model, setting or method needs. Give an automatic model the text and categories "
                "from before their encoding, or put TruncatedSVD(100) before it. KNNClassifier and "
                "KNNRegressor predict from the matrix as it is, and can be pickled, under the "
                "euclidean, manhattan or cosine metric with no scaling."
            )
        data = data.toarray()
    if nw.dependencies.is_pandas_series(data):
        raise InputError(
            "X must be a table, but it is a Series. Reshape your data: pass table.iloc[[4]] for "
            "one row, or table[['name']] for one column."
        )
    if isinstance(data, str | os.PathLike):
        raise InputError("X must be a table, not a file's name. Read it with nearwise.read_table.")
    array = as_array(data)
    if np.ma.isMaskedArray(data):
        array = np.where(np.ma.getmaskarray(data), np.nan, array)
    if array.ndim != 2:
        raise InputError(
            f"X must be a table of rows by columns, but its shape is {array.shape}. Reshape your "
            "data with X.reshape(-1, 1) for one column, or X.reshape(1, -1) for one row."
        )
    return array
