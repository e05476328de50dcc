"""Tables as CSV."""

import io
from collections.abc import Callable
from typing import Any

import polars as pl

from nearwise.io.formats.formulas import guarded
from nearwise.io.formats.separators import SEPARATORS
from nearwise.io.values.labels import as_text

_BLOCK_ROWS = 100_000


def csv_writer(
    put: Callable[[bytes], object], separator: str, decimal_comma: bool, names: list[str]
) -> Callable[[pl.DataFrame], None]:
    """Write the header, and return a function that adds rows."""

    def write(frame: pl.DataFrame) -> None:
        for block in frame.iter_slices(_BLOCK_ROWS):
            text = io.BytesIO()
            pl.DataFrame([guarded(flattened(column)) for column in block]).write_csv(
                text,
                include_header=False,
                separator=separator,
                decimal_comma=decimal_comma,
                time_format="%T%.f",
            )
            put(text.getvalue())

    header = pl.DataFrame([guarded(pl.Series(names)).to_list()], orient="row")
    # Bare names such as 'a','b' or a;b,c would suggest another quote or separator.
    misleads = names[-1].endswith("'") or any(set(name) & set(SEPARATORS) for name in names)
    style: Any = "always" if misleads else "necessary"
    put(header.write_csv(include_header=False, separator=separator, quote_style=style).encode())
    return write


def flattened(column: pl.Series) -> pl.Series:
    """Spell out the types that neither CSV nor a sheet can hold."""
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
        values = [None if value is None else str(value) for value in column.to_list()]
        return pl.Series(column.name, values, pl.String)
    if column.dtype in (pl.Categorical, pl.Enum, pl.Duration, pl.Null):
        return as_text(column)
    return column
