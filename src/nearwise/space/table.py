"""Typed columns held as one matrix of floats."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

from nearwise.records import require_array

UNSEEN = -1.0  # the code of a level that the field does not have
Kind = Literal["number", "date", "category", "ordered"]


class Field(Struct, frozen=True, dict=True):
    """What a column holds. Dates are seconds since 1970; levels are coded by position."""

    name: str
    kind: Kind
    levels: tuple[str, ...] = ()
    precision: float = 2.0**-53  # the relative error of storing one value
    indicator: bool = False  # a number that is already a level's 0/1 indicator, and is not scaled

    @property
    def has_levels(self) -> bool:
        return self.kind in ("category", "ordered")

    @cached_property
    def _exact_codes(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.levels)}

    @cached_property
    def _loose_codes(self) -> dict[str, int]:
        return {_loosely(level): code for code, level in enumerate(self.levels)}

    def code(self, label: str) -> float:
        """The label's level, or one that differs only in case, spaces or a number's spelling."""
        exact = self._exact_codes.get(label)
        return self._loose_codes.get(_loosely(label), UNSEEN) if exact is None else exact

    def restore(self, values: np.ndarray) -> np.ndarray:
        """Stored values as the user knows them: labels (None if missing), dates or numbers."""
        if self.has_levels:
            codes = np.nan_to_num(values, nan=UNSEEN).astype(np.int64)
            return np.array([*self.levels, None], dtype=object)[codes]
        if self.kind == "date":
            return np.round(values * 1e6).astype("datetime64[us]")
        return values


class Column(NamedTuple):
    """One column's values, (rows,), with NaN for missing."""

    field: Field
    values: np.ndarray


class Table(Struct, frozen=True):
    """Columns side by side: `values` is (rows, fields) float64, with NaN for missing."""

    fields: tuple[Field, ...]
    values: np.ndarray

    def __len__(self) -> int:
        return len(self.values)

    @property
    def names(self) -> list[str]:
        return [field.name for field in self.fields]

    def column(self, name: str) -> Column:
        position = self.names.index(name)
        return Column(self.fields[position], self.values[:, position])

    def take(self, rows: np.ndarray) -> "Table":
        return Table(self.fields, self.values[rows])

    def check(self) -> None:
        require_array(self.values, "f8", None, len(self.fields), missing=True)
        for field, values in zip(self.fields, self.values.T, strict=True):
            if field.has_levels and ((values < 0) | (values >= len(field.levels))).any():
                raise ValueError(f"{field.name!r} has a code that is not one of its levels")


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
