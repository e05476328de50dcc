"""Typed columns held as one matrix of floats.

A new column type is a `Kind`. `columns` recognises it, `conforming` reads it from a new table,
`Field.restore` shows it, and the encoders in `knn` turn it into coordinates.
"""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from nearwise.data import geohash
from nearwise.records import require, require_array

UNSEEN = -1.0  # the code of a level that the field does not have
Kind = Literal["number", "date", "category", "ordered", "place", "text", "vector"]


class Field(Struct, frozen=True, dict=True):
    """What a column holds. Dates are seconds since 1970; levels and places are coded."""

    name: str
    kind: Kind
    levels: tuple[str, ...] = ()
    precision: float = 2.0**-53  # the relative error of storing one value
    indicator: bool = False  # a number that is already a level's 0/1 indicator, and is not scaled
    missing: tuple[float, ...] = ()  # numbers that stand for a missing value, such as -999
    zone: str = ""  # of timestamps that came with a time zone; they are still stored in UTC
    sources: tuple[str, ...] = ()  # a place's latitude and longitude
    width: int = 0  # the cells in a text's or a vector's block: see `blocks`
    terms: tuple[str, ...] = ()  # a text's vocabulary

    @cached_property
    def term_numbers(self) -> dict[str, int]:
        return {term: number for number, term in enumerate(self.terms, 1)}

    @property
    def inputs(self) -> tuple[str, ...]:
        """The user's columns that it is read from."""
        return self.sources or (self.name,)

    @property
    def is_quantity(self) -> bool:
        """Whether stored values have a size, and are not codes."""
        return self.kind in ("number", "date")

    @property
    def has_levels(self) -> bool:
        return self.kind in ("category", "ordered")

    @cached_property
    def _exact_codes(self) -> dict[str, float]:
        missing = dict.fromkeys(map(label_of, self.missing), np.nan)
        return missing | {level: code for code, level in enumerate(self.levels)}

    @cached_property
    def _loose_codes(self) -> dict[str, float]:
        return {_loosely(label): code for label, code in self._exact_codes.items()}

    def code(self, label: str) -> float:
        """The label's level, or one that differs only in case, spaces or a number's spelling."""
        exact = self._exact_codes.get(label)
        return self._loose_codes.get(_loosely(label), UNSEEN) if exact is None else exact

    def restore(self, values: np.ndarray) -> np.ndarray:
        """Stored values as the user knows them: labels (None if missing), dates or numbers."""
        if self.has_levels:
            codes = np.nan_to_num(values, nan=UNSEEN).astype(np.int64)
            return np.array([*self.levels, None], dtype=object)[codes]
        if self.width:
            return np.array([f"({self.kind})", None])[np.isnan(values).astype(np.int64)]
        if self.kind == "date":
            return np.round(values * 1e6).astype("datetime64[us]")
        return geohash.labels(values) if self.kind == "place" else values

    def check(self) -> None:
        require(len(self.sources) == 2 * (self.kind == "place"), "a place lacks its two columns")


class Column(NamedTuple):
    """One column's values, (rows,), with NaN for missing."""

    field: Field
    values: np.ndarray

    def take(self, rows: np.ndarray) -> "Column":
        """The values at these ascending positions."""
        return self if len(rows) == len(self.values) else Column(self.field, self.values[rows])

    def with_missing(self, codes: tuple[float, ...]) -> "Column":
        """The column with these numbers made missing, as its field will make them in new rows."""
        if not codes or self.field.kind == "date" or self.field.width:
            return self
        labels = set(map(label_of, codes))
        levels = tuple(level for level in self.field.levels if level not in labels)
        field = replace(self.field, levels=levels, missing=codes)
        if not field.has_levels:
            return Column(field, blank_codes(self.values[:, None], [field])[:, 0])
        recoded = np.array([*map(field.code, self.field.levels), np.nan])
        return Column(field, recoded[np.nan_to_num(self.values, nan=-1).astype(np.int64)])


class Table(Struct, frozen=True, dict=True):
    """Columns side by side: `values` is (rows, fields) float64, with NaN for missing.

    The blocks of any texts and vectors follow, as further columns.
    """

    fields: tuple[Field, ...]
    values: np.ndarray

    @classmethod
    def of(cls, columns: Collection[Column], rows: int) -> "Table":
        """The table of these columns, which may be none."""
        values = stack([column.values for column in columns], rows)
        return cls(tuple(column.field for column in columns), values)

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def names(self) -> list[str]:
        return [field.name for field in self.fields]

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: j for j, name in reversed(list(enumerate(self.names)))}

    @property
    def heads(self) -> np.ndarray:
        """(rows, fields) the values, less any blocks."""
        return self.values[:, : len(self.fields)]

    def with_column(self, field: Field, values: np.ndarray) -> "Table":
        return Table((*self.fields, field), np.insert(self.values, len(self.fields), values, 1))

    def without(self, positions: Collection[int]) -> "Table":
        """Less the fields at these positions."""
        if not positions:
            return self
        cells = [
            cell for j, span in enumerate(spans(self.fields)) if j in positions for cell in span
        ]
        fields = tuple(field for j, field in enumerate(self.fields) if j not in positions)
        return Table(fields, np.ascontiguousarray(np.delete(self.values, cells, axis=1)))

    def column(self, name: str) -> Column:
        position = self._positions[name]
        return Column(self.fields[position], self.values[:, position])

    def take(self, rows: np.ndarray) -> "Table":
        return Table(self.fields, self.values[rows])

    def check(self) -> None:
        require_array(self.values, "f8", None, matrix_width(self.fields), missing=True)
        for field, values in zip(self.fields, self.heads.T, strict=True):
            if field.width < 0 or bool(field.width) != (field.kind in ("text", "vector")):
                raise ValueError(f"{field.name!r} has the wrong width")
            if field.has_levels and ((values < 0) | (values >= len(field.levels))).any():
                raise ValueError(f"{field.name!r} has a code that is not one of its levels")
            if field.kind == "place" and ((values < 0) | (values >= geohash.LIMIT)).any():
                raise ValueError(f"{field.name!r} has a code that is no place")


def matrix_width(fields: Sequence[Field]) -> int:
    return sum(1 + field.width for field in fields)


def spans(fields: Sequence[Field]) -> list[list[int]]:
    """Each field's columns of the matrix: its own, and then those of any block."""
    ends = np.cumsum([len(fields), *(field.width for field in fields)]).tolist()
    return [[j, *range(ends[j], ends[j + 1])] for j in range(len(fields))]


def stack(columns: Sequence[np.ndarray], rows: int) -> np.ndarray:
    """Columns as a row-major float64 matrix."""
    values = np.empty((rows, len(columns)))
    # Blocks keep the strided writes inside the cache.
    step = max(256, 50_000 // max(1, len(columns)))
    for start in range(0, rows, step):
        block = values[start : start + step]
        for position, column in enumerate(columns):
            block[:, position] = column[start : start + step]
    return values


def is_code(values: np.ndarray, code: float) -> np.ndarray:
    """Where values are this code, or what float32 makes of one such as -99.9."""
    matches = values == code
    return matches if code % 1 == 0 else matches | (values == float(np.float32(code)))


def blank_codes(values: np.ndarray, fields: Sequence[Field]) -> np.ndarray:
    """(rows, fields) values with NaN for each number field's codes; a copy if any field has one."""
    coded = [(j, f.missing) for j, f in enumerate(fields) if f.missing and f.is_quantity]
    values = values.copy() if coded else values
    for code in {code for _, codes in coded for code in codes}:
        applies = np.zeros(len(fields), bool)
        applies[[position for position, codes in coded if code in codes]] = True
        values[is_code(values, code) & applies] = np.nan
    return values


def label_of(value: object) -> str:
    """A value's name as a level, so that 3, 3.0 and "3" are one level."""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def _loosely(label: str) -> str:
    folded = " ".join(label.split()).casefold()
    if folded.isdecimal():
        return folded.lstrip("0") or "0"  # not through float, which would merge long codes
    try:
        return label_of(float({"true": "1", "false": "0"}.get(folded, folded)))
    except ValueError:
        return folded
