"""One column of any library, as a `Column`."""

import datetime
import numbers
from collections.abc import Callable, Hashable, Sequence
from decimal import Decimal
from typing import Any

import narwhals as nw
import numpy as np

from nearwise.errors import InputError, option
from nearwise.space.table import Column, Field, label_of

Place = Callable[[int], str]  # names a row in a message

LARGEST = 1e150  # past this, a squared difference overflows
_EPOCH = datetime.datetime(1970, 1, 1)
_MISSING_TYPES = ("NoneType", "NAType", "NaTType")


def from_series(name: str, native: Any, place: Place, as_levels: bool = False) -> Column:
    """Read a pandas or polars series; `as_levels` makes a category of anything."""
    if nw.dependencies.is_pandas_series(native):  # its usual types are quicker to read directly
        if native.dtype.name.startswith("period"):
            native = native.dt.to_timestamp()
        if native.dtype.kind in "OU":
            return _from_pandas_objects(name, native, place, as_levels)
        if isinstance(native.dtype, np.dtype):
            return from_array(name, native.to_numpy(), place, as_levels)
    series = nw.from_native(native, series_only=True)
    dtype = series.dtype
    if dtype in (nw.String, nw.Categorical, nw.Enum):
        return _from_text(name, series)
    if dtype == nw.Datetime and dtype.time_zone:
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    has_gaps = (dtype.is_integer() or dtype == nw.Boolean) and series.null_count()
    if has_gaps and (as_levels or dtype == nw.Boolean):
        return _from_cells(name, series.to_list(), place, as_levels)
    if has_gaps or dtype == nw.Decimal:
        series = series.cast(nw.Float64)
    return from_array(name, series.to_numpy(), place, as_levels)


def from_array(name: str, array: np.ndarray, place: Place, as_levels: bool = False) -> Column:
    """Read a one-dimensional array; `as_levels` makes a category of anything."""
    kind = array.dtype.kind
    if kind == "c":
        raise InputError(f"Complex data not supported: {name!r} holds complex numbers.")
    if kind not in "biufMm":
        return _from_cells(name, array.tolist(), place, as_levels)
    if kind == "b" or as_levels:
        present = array == array
        distinct, codes = np.unique(array[present], return_inverse=True)
        values = np.full(len(array), np.nan)
        values[present] = codes
        return Column(Field(name, "category", tuple(map(label_of, distinct))), values)
    if kind in "Mm":
        elapsed = array - np.datetime64(0, "s") if kind == "M" else array
        field = Field(name, "date" if kind == "M" else "number")
        return Column(field, elapsed / np.timedelta64(1, "s"))
    refuse_infinite([name], array[:, None], place)
    return Column(number_field(name, array), array.astype(np.float64, copy=False))


def number_field(name: str, array: np.ndarray) -> Field:
    """A number column's field. Whole numbers are exact, whatever type stores them."""
    if array.dtype.kind != "f":
        return Field(name, "number", precision=0.0)
    if array.dtype.itemsize >= 8 or np.array_equal(array, np.rint(array), equal_nan=True):
        return Field(name, "number")
    return Field(name, "number", precision=float(np.finfo(array.dtype).eps) / 2)


def refuse_infinite(names: Sequence[str], values: np.ndarray, place: Place) -> None:
    """Stop at the first number in (rows, names) that no distance can be computed from."""
    if values.dtype.kind != "f" or not values.size:
        return
    ends = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
    if float(ends[0]) < -LARGEST or float(ends[1]) > LARGEST:
        row, column = np.argwhere(np.abs(values.astype(np.float64)) > LARGEST)[0]
        raise InputError(
            f"{place(row)}: {names[column]!r} holds {values[row, column]}, which is infinite or "
            "too large to measure a distance with. Correct it, or blank it to make it missing."
        )


def _from_text(name: str, series: nw.Series) -> Column:
    text = series.cast(nw.String)
    if series.dtype == nw.Enum:
        field = Field(name, "ordered", tuple(series.dtype.categories))  # type: ignore[attr-defined]
    else:
        field = Field(name, "category", tuple(text.drop_nulls().unique().sort().to_list()))
    codes = text.cast(nw.Enum(field.levels)).to_native().to_physical()
    return Column(field, codes.to_numpy().astype(np.float64))


def _from_pandas_objects(name: str, series: Any, place: Place, as_levels: bool) -> Column:
    if getattr(series.dtype, "ordered", False):
        field = Field(name, "ordered", tuple(map(label_of, series.cat.categories)))
        return Column(field, np.where(series.cat.codes < 0, np.nan, series.cat.codes))
    try:
        codes, distinct = series.factorize()
    except (TypeError, NotImplementedError):  # cells such as lists, which are refused by name
        return _from_cells(name, series.tolist(), place, as_levels=False)

    def first_place(code: int) -> str:
        return place(int(np.argmax(codes == code)))

    as_levels |= series.dtype.name.startswith(("category", "dictionary"))
    field, values = _from_cells(name, distinct.tolist(), first_place, as_levels)
    return Column(field, np.append(values, np.nan)[codes])


def _from_cells(name: str, cells: list[Any], place: Place, as_levels: bool) -> Column:
    """Type a column of Python objects by what its cells are."""
    kinds = {_kind_of(cell_type) for cell_type in set(map(type, cells))}
    if kinds == {"number"} and not as_levels:
        return from_array(name, np.array(cells, dtype=np.float64), place)
    if kinds != {"text"}:
        cells = [None if _is_missing(cell) else cell for cell in cells]
        kinds = {_kind_of(cell_type) for cell_type in set(map(type, cells))} - {"missing"}
    if "other" in kinds and not (as_levels and all(isinstance(cell, Hashable) for cell in cells)):
        row = next(row for row, cell in enumerate(cells) if _kind_of(type(cell)) == "other")
        raise CellTypeError(
            f"{place(row)}: {name!r} holds a {type(cells[row]).__name__}, but each cell of the "
            "argument must be a string, a date or a number. Convert the column or leave it out."
        )
    if as_levels or kinds == {"text"}:
        labels = {cell: label_of(cell) for cell in set(cells) if cell is not None}
        field = Field(name, "category", tuple(sorted(set(labels.values()))))
        codes = {cell: field.code(label) for cell, label in labels.items()}
        return Column(field, np.array(list(map(codes.get, cells)), dtype=np.float64))
    if len(kinds) > 1:
        raise _mixed_cells(name, cells, place)
    if kinds <= {"number"}:
        return from_array(name, np.array(cells, dtype=np.float64), place)
    seconds = np.array([None if cell is None else to_seconds(cell) for cell in cells], np.float64)
    return Column(Field(name, "date" if kinds == {"date"} else "number"), seconds)


class CellTypeError(InputError, TypeError):
    """A cell of a type that has no distance. scikit-learn expects a TypeError for it."""


def _mixed_cells(name: str, cells: list[Any], place: Place) -> InputError:
    kinds = [_kind_of(type(cell)) for cell in cells]
    rarest, *_, usual = sorted(set(kinds) - {"missing"}, key=lambda kind: (kinds.count(kind), kind))
    row = kinds.index(rarest)
    return InputError(
        f"{place(row)}: {name!r} holds {cells[row]!r}, but most of its values are of the kind "
        f"'{usual}'. Correct it, or pass {option('categorical', [name])} if they are all labels."
    )


def _kind_of(cell_type: type) -> str:
    if issubclass(cell_type, str | bytes | bool | np.bool_):
        return "text"
    if cell_type.__name__ in _MISSING_TYPES:
        return "missing"
    if issubclass(cell_type, datetime.date | np.datetime64):
        return "date"
    if issubclass(cell_type, datetime.timedelta | datetime.time | np.timedelta64):
        return "duration"
    return "number" if issubclass(cell_type, float | int | numbers.Real | Decimal) else "other"


def _is_missing(cell: Any) -> bool:
    kind = _kind_of(type(cell))
    return kind == "missing" or (kind != "other" and bool(cell != cell))


def to_seconds(moment: Any) -> float:
    """Seconds since 1970 of a date (UTC unless it says otherwise), or the length of a time."""
    if isinstance(moment, np.datetime64):
        moment = moment - np.datetime64(0, "s")
    if isinstance(moment, np.timedelta64):
        return float(moment / np.timedelta64(1, "s"))
    if isinstance(moment, datetime.time):
        moment = datetime.datetime.combine(_EPOCH, moment.replace(tzinfo=None))
    elif isinstance(moment, datetime.date) and not isinstance(moment, datetime.datetime):
        moment = datetime.datetime.combine(moment, datetime.time())
    if isinstance(moment, datetime.datetime):
        moment = moment - _EPOCH.replace(tzinfo=datetime.UTC if moment.tzinfo else None)
    return moment.total_seconds()
