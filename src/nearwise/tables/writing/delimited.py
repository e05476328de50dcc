"""Tables as CSV."""

import io
from collections.abc import Callable

import polars as pl

from nearwise.tables.values.labels import as_text
from nearwise.tables.values.numerals import EITHER

_FORMULA = r"^[\s\x00-\x1f]*[-=+@\uff1d\uff0b\uff0d\uff20]|^[\t\r]"
_BLOCK_ROWS = 100_000


def csv_writer(
    put: Callable[[bytes], object], separator: str, decimal_comma: bool, names: list[str]
) -> Callable[[pl.DataFrame], None]:
    """Write the header, and return a function that adds rows."""

    def write(frame: pl.DataFrame) -> None:
        for block in frame.iter_slices(_BLOCK_ROWS):
            text = io.BytesIO()
            pl.DataFrame([_guarded(flattened(column)) for column in block]).write_csv(
                text, include_header=False, separator=separator, decimal_comma=decimal_comma
            )
            put(text.getvalue())

    header = pl.DataFrame([_guarded(pl.Series(names)).to_list()], orient="row")
    put(header.write_csv(include_header=False, separator=separator).encode())
    return write


def flattened(column: pl.Series) -> pl.Series:
    """Spell out the types that neither CSV nor a sheet can hold."""
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
        values = [None if value is None else str(value) for value in column.to_list()]
        return pl.Series(column.name, values, pl.String)
    if column.dtype in (pl.Categorical, pl.Enum, pl.Duration, pl.Null):
        return as_text(column)
    return column


def _guarded(text: pl.Series) -> pl.Series:
    """Put an apostrophe before text that a spreadsheet would run. Numbers stay as they are."""
    if text.dtype != pl.String:
        return text
    risky = text.str.contains(_FORMULA) & ~text.str.contains(r"^-[0-9]+(?:[.,][0-9]+)?$")
    if not risky.any():
        return text
    number = text.str.strip_chars(" ").str.contains(f"{EITHER}|^[-+]+$")
    harmless = number & ~text.str.contains("[A-DF-Za-df-z]")  # +kr5 would refer to a cell.
    return ("'" + text).zip_with(risky & ~harmless, text).alias(text.name)
