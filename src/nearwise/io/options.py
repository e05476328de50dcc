"""The options that override what the reader guesses."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, get_args

from nearwise.errors import InputError, option

DateOrder = Literal["dmy", "mdy", "ymd"]
Percent = Literal["fraction", "points"]
_SPELLED = {
    "comma": ",",
    "semicolon": ";",
    "tab": "\t",
    "\\t": "\t",
    "pipe": "|",
    "space": " ",
    "gap": "  ",
    "point": ".",
    "none": "",
}


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read a table. Whatever is not given is worked out from the file.

    Parameters
    ----------
    sheet
        The workbook's sheet, by name or by number from 1. By default the first with a table.
        In an R file, the name of a data frame.
    encoding
        The text encoding, such as cp1250. By default UTF-8, UTF-16 or Windows-1252.
    separator
        The character between cells, or tab, space, gap (two or more spaces) or none.
    quote
        The character around cells that hold the separator, or none.
    header
        Whether the table's first row names the columns.
    skip_top
        How many lines lie above the table.
    skip_bottom
        How many rows of totals or notes end the table. 0 keeps every row.
    skip_line
        A line to leave out, such as a row of units. May be repeated.
    decimal
        The decimal mark, point or comma, where numbers such as 1.234 allow both.
    percent
        Whether 12% is 0.12 (fraction, the default) or 12 (points).
    date_order
        The order of day, month and year in dates such as 01/02/2024.
    missing
        A further value that means missing, such as -999. May be repeated.
    not_missing
        A value, such as NA or -999, that is real. May be repeated.
    as_number
        A column to read as numbers, and to use as a quantity. May be repeated.
    as_date
        A column to read as dates. May be repeated.
    as_text
        A column to read as text. May be repeated.
    keep_case
        Keep apart labels that differ only in case.
    """

    sheet: str | None = None
    encoding: str | None = None
    separator: str | None = None
    quote: str | None = None
    header: bool | None = None
    skip_top: int | None = None
    skip_bottom: int | None = None
    skip_line: tuple[int, ...] = ()
    decimal: str | None = None
    percent: Percent | None = None
    date_order: DateOrder | None = None
    missing: tuple[str, ...] = ()
    not_missing: tuple[str, ...] = ()
    as_number: tuple[str, ...] = ()
    as_date: tuple[str, ...] = ()
    as_text: tuple[str, ...] = ()
    keep_case: bool = False

    def __post_init__(self) -> None:
        for field in ("skip_line", "missing", "not_missing", "as_number", "as_date", "as_text"):
            given = getattr(self, field)
            values = [given] if isinstance(given, str | int | float) else given or ()
            tidy = [int(v) if field == "skip_line" else str(v).strip() for v in values]
            object.__setattr__(self, field, tuple(tidy))
        for field in ("separator", "quote", "decimal"):
            given = getattr(self, field)
            mark = _SPELLED.get(given, given)
            object.__setattr__(self, field, mark)
            if mark and mark != "  " and (len(mark) > 1 or not mark.isascii() or mark in "\r\n\0"):
                self._refuse(field, "one ASCII character, or a name such as comma")
        if self.separator and self.separator == self.quote_char:
            self._refuse("separator", "different from the quote")
        if len(self.quote_char) > 1:
            self._refuse("quote", "one character, or none")
        if self.decimal not in (None, ".", ","):
            self._refuse("decimal", "point or comma")
        for field, choices in (("date_order", DateOrder), ("percent", Percent)):
            if getattr(self, field) not in (None, *get_args(choices)):
                self._refuse(field, " or ".join(get_args(choices)))
        if self.header not in (None, True, False):
            self._refuse("header", "True or False")
        for field in ("skip_top", "skip_bottom"):
            if not 0 <= (getattr(self, field) or 0) < 2**31:
                self._refuse(field, "a number of lines, 0 or more")
        typed = [*set(self.as_number), *set(self.as_date), *set(self.as_text)]
        if twice := [name for name in typed if typed.count(name) > 1]:
            raise InputError(f"The column {twice[0]!r} is given two types. Choose one.")

    @property
    def quote_char(self) -> str:
        return '"' if self.quote is None else self.quote

    def numbers(self, field: Literal["missing", "not_missing"]) -> list[float]:
        """Those of an option's values that are numbers."""
        numbers = []
        for text in getattr(self, field):
            with suppress(ValueError):
                numbers.append(float(text))
        return list(filter(math.isfinite, numbers))

    def _refuse(self, field: str, wanted: str) -> None:
        raise InputError(f"{option(field)} is {getattr(self, field)!r}, but must be {wanted}.")
