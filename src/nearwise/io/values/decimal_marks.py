"""Whether 1.234 is a little over one, or over a thousand."""

import math

import polars as pl

from nearwise.errors import option
from nearwise.io.text import quoted
from nearwise.io.values.column import TextColumn, Undecided
from nearwise.io.values.numerals import parse, typical_size


def settle_mark(column: TextColumn) -> str:
    """The decimal mark of a column in which every mark could as well separate thousands."""
    context, marked = column.context, column.values.str.contains("[.,]")
    row = marked.arg_true()[0]
    seen = "." if "." in column.values[row] else ","
    if seen == "." and column.name in context.body.stored_numbers:
        return "."
    if context.options.decimal:
        return context.options.decimal
    if not context.all_seen:
        raise Undecided
    mark, sure = _likely_mark(column, marked, seen)
    if mark is None:
        raise column.refuse(
            row,
            f"in which {quoted(seen)} may mark decimals or thousands. Say which is the decimal "
            f"mark, with {option('decimal', 'point')} or {option('decimal', 'comma')}.",
        )
    if not sure:
        value = parse(column.values.slice(row, 1), mark).item()
        column.note(
            "decimal_mark",
            f"In {quoted(column.name)}, {quoted(column.values[row])} is read as {value}.",
            f"If that is wrong, pass {option('decimal', 'comma' if mark == '.' else 'point')}.",
        )
    return mark


def _likely_mark(column: TextColumn, marked: pl.Series, seen: str) -> tuple[str | None, bool]:
    """The decimal mark by the best evidence there is, and whether that leaves no doubt."""
    proven, expected = column.context.decimals, column.expected
    other, separator = ",."[seen == ","], column.context.dialect.get("separator")
    if len(proven) == 1:
        return min(proven), seen == "," or seen in proven
    is_typed = column.context.dialect.get("format") == "typed"
    if expected.get("decimal") in (".", ",") and (
        is_typed or expected.get("separator") == separator
    ):
        # Programs, and many people, type a point whatever their files have.
        if is_typed and seen == "." and expected["decimal"] == ",":
            return (".", False) if _fits_as_decimals(column, marked, seen) else (",", True)
        return expected["decimal"], True
    grouped = _has_thousands(column.values, marked)
    if (
        seen == "."
        and not proven
        and (separator in (",", None) or (separator != ";" and not grouped))
    ):
        return ".", not grouped
    if column.fitted_size:
        return seen if _fits_as_decimals(column, marked, seen) else other, False
    if grouped:
        return other, seen == ","
    return "." if separator == "," and not proven else None, False


def _fits_as_decimals(column: TextColumn, marked: pl.Series, mark: str) -> bool:
    """Whether that reading is nearer the size of the training values than thousands would be."""
    as_decimals = typical_size(parse(column.values.filter(marked), mark))
    return as_decimals * math.sqrt(1000) > column.fitted_size


def _has_thousands(values: pl.Series, marked: pl.Series) -> bool:
    """Money has no third decimal, and a writer that drops the decimals of 950 drops 1,230's 0."""
    if values.filter(marked).str.contains("[$£][^.]*$").all():
        return True
    bare = values.filter(~marked)
    return (
        bare.str.contains("^[0-9]{3}$").any()
        and not bare.str.contains("[0-9]{4}").any()
        and values.filter(marked).str.ends_with("0").any()
    )
