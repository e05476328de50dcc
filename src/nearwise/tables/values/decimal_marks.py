"""The two doubts that change a number's size: 1.234 (one, or a thousand) and 12% (12, or 0.12)."""

import math

import polars as pl

from nearwise.errors import option
from nearwise.tables.text import quoted
from nearwise.tables.values.column import Column, Undecided
from nearwise.tables.values.numerals import parse


def typical_size(numbers: pl.Series) -> float:
    """The median size of the values that are not zero; 0 if there are none."""
    sizes = numbers.gather_every(len(numbers) // 1000 | 1).cast(pl.Float64).abs()
    sizes = sizes.filter(sizes > 0).sort()
    return sizes[len(sizes) // 2] if len(sizes) else 0.0


def _fitted_size(column: Column) -> float:
    try:
        size = float(column.expected.get("size") or 0)
    except ValueError:
        return 0.0
    return size if 0 < size < math.inf else 0.0


def settle_mark(column: Column) -> str:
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
        column.notes.append(
            f"In {quoted(column.name)}, {quoted(column.values[row])} is read as {value}. If that "
            f"is wrong, pass {option('decimal', 'comma' if mark == '.' else 'point')}."
        )
    return mark


def _likely_mark(column: Column, marked: pl.Series, seen: str) -> tuple[str | None, bool]:
    """The decimal mark by the best evidence there is, and whether that leaves no doubt."""
    proven, expected = column.context.decimals, column.expected
    other, separator = ",."[seen == ","], column.context.dialect.get("separator")
    if len(proven) == 1:
        return min(proven), seen == "," or seen in proven
    if expected.get("decimal") in (".", ",") and expected.get("separator") == separator:
        return expected["decimal"], True
    grouped = _has_thousands(column.values, marked)
    if (
        seen == "."
        and not proven
        and (separator in (",", None) or (separator != ";" and not grouped))
    ):
        return ".", not grouped
    if size := _fitted_size(column):
        as_decimals = typical_size(parse(column.values.filter(marked), seen))
        return seen if as_decimals * math.sqrt(1000) > size else other, False
    if grouped:
        return other, seen == ","
    return "." if separator == "," and not proven else None, False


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


def is_fraction(column: Column, mark: str) -> bool:
    """Whether a column's 12% is 0.12 rather than 12."""
    values = column.values
    scale = column.context.options.percent or column.expected.get("percent")
    if scale is None and _fitted_size(column) > 1:  # The model was fitted on 12, with no sign.
        scale = "points"
        _note_scale(column, parse(values, mark))
    if scale != "points":
        unsigned = values.filter(~values.str.contains("%", literal=True))
        if len(bare := unsigned.filter(unsigned.str.contains("[1-9]"))):
            raise column.refuse(
                (values == bare[0]).arg_true()[0],
                f"but its other values have a percent sign. Add the sign, or pass "
                f"{option('percent', 'points')} "
                "to read 12% and 12 alike.",
            )
    column.format["percent"] = "points" if scale == "points" else "fraction"
    return scale != "points"


def on_fitted_scale(column: Column, numbers: pl.Series) -> pl.Series:
    """Read 12 as 0.12 where the model was fitted on values such as 12%, and the signs are gone."""
    if column.expected.get("percent") != "fraction" or "percent" in column.format:
        return numbers
    if column.context.options.percent or typical_size(numbers) <= max(1, 10 * _fitted_size(column)):
        return numbers
    fractions = (numbers.cast(pl.String) + "e-2").cast(pl.Float64, strict=False)
    fractions = fractions.fill_null(numbers / 100)
    _note_scale(column, fractions)
    return fractions


def _note_scale(column: Column, numbers: pl.Series) -> None:
    row = numbers.abs().arg_max() or 0
    column.notes.append(
        f"In {quoted(column.name)}, {quoted(column.cells[row])} is read as {numbers[row]}, to "
        "match "
        f"the values that the model was fitted on. If that is wrong, pass "
        f"{option('percent', 'fraction')}."
    )
