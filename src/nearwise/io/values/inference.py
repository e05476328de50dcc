"""Giving every column of a table its type."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass

import polars as pl

from nearwise.errors import InputError, listed, option, unknown_name
from nearwise.io.grid import Body
from nearwise.io.limits import MAX_CELL_BYTES, long_cell
from nearwise.io.notes import Note
from nearwise.io.options import ReadOptions
from nearwise.io.text import quoted
from nearwise.io.values.column import Context, Format, TextColumn, Undecided
from nearwise.io.values.dates import to_dates
from nearwise.io.values.labels import as_text, to_labels, to_truths
from nearwise.io.values.numbers import to_numbers
from nearwise.io.values.numerals import typical_size
from nearwise.io.values.percentages import on_fitted_scale
from nearwise.io.values.times import to_times

Outcome = pl.Series | InputError | None  # None if the column must wait for the others
Expected = Mapping[str, Mapping[str, str | None]]

# In the order in which they are tried: 20240131 is a date before it is a number.
_CONVERTERS: dict[str, Callable[[TextColumn], pl.Series | None]] = {
    "date": to_dates,
    "number": to_numbers,
    "boolean": to_truths,
    "time": to_times,
    "duration": to_times,
    "text": to_labels,
}
_MAX_ERRORS = 4
_KINDS: dict[object, str] = {
    pl.Boolean: "boolean",
    pl.Date: "date",
    pl.Datetime: "date",
    pl.Time: "time",
    pl.Duration: "duration",
    pl.String: "text",
    pl.Categorical: "text",
    pl.Enum: "text",
}


@dataclass
class Typed:
    """Typed columns, how each was read, and what the user should know about that."""

    table: pl.DataFrame
    formats: dict[str, Format]
    notes: list[Note]
    other_notes: list[Note]
    problems: dict[str, str]


def type_columns(
    body: Body, options: ReadOptions, expected: Expected, needed: Callable[[str], bool]
) -> Typed:
    """Type each column. One that is not `needed` stays as it is if it gives any trouble."""
    cells, context = body.cells, Context(body, options)
    asked = {"number": options.as_number, "date": options.as_date, "text": options.as_text}
    wanted = {name: kind for kind, names in asked.items() for name in names}
    if unknown := [name for name in wanted if name not in cells]:
        raise unknown_name("column", unknown[0], cells.columns)
    columns = []
    for series in cells:
        known = {} if series.name in wanted else expected.get(series.name) or {}
        kind = wanted.get(series.name, known.get("type"))
        columns.append(TextColumn(series, context, known, kind if kind in _CONVERTERS else None))
    outcomes = _attempts(columns)
    context.all_seen = True
    outcomes |= _attempts([column for column in columns if outcomes[column.name] is None])
    problems = {name: str(x) for name, x in outcomes.items() if isinstance(x, InputError)}
    failed = [column for column in columns if column.name in problems]
    stopping = _by_line([column for column in failed if needed(column.name)], problems)
    if errors := list(dict.fromkeys(stopping.values())):
        if len(errors) > _MAX_ERRORS:
            errors[_MAX_ERRORS:] = [f"And so on, in {len(stopping):,} columns."]
        raise InputError("\n".join(errors))
    typed = {name: x if isinstance(x, pl.Series) else cells[name] for name, x in outcomes.items()}
    return Typed(
        pl.DataFrame(list(typed.values())),
        {column.name: _format(column, typed[column.name]) for column in columns},
        _notes([column for column in columns if needed(column.name)]),
        _notes([column for column in columns if not needed(column.name)]),
        _by_line(failed, problems),
    )


def _by_line(columns: list[TextColumn], problems: Mapping[str, str]) -> dict[str, str]:
    """Each column's error. Those that fail on the same line of a sheet or text file share one."""
    errors: dict[str, str] = {}
    for row in dict.fromkeys(column.stray_row for column in columns):
        failed = [column for column in columns if column.stray_row == row]
        body = failed[0].context.body
        if (
            row is None
            or len(failed) == 1
            or body.grid.dialect["format"] not in ("text", "workbook")
        ):
            errors |= {column.name: problems[column.name] for column in failed}
            continue
        words = list(dict.fromkeys(column.values[row][:200] for column in failed))
        names = listed((column.name for column in failed), 4)
        shared = (
            f"{body.place(row)}: {quoted(failed[0].name)} holds {quoted(words[0])}, and in all "
            f"{len(failed):,} cells do not fit their columns ({names}). "
            f"If the {body.grid.unit} is not data, pass {option('skip_line', body.line(row))}. "
            f"If it is, correct it or pass {option('missing', words[:5])}."
        )
        errors |= {column.name: shared for column in failed}
    return errors


def _notes(columns: list[TextColumn]) -> list[Note]:
    notes = [note for column in columns for note in column.notes]
    if merged := [column for column in columns if column.merge]:
        names = tuple(column.name for column in merged)
        finding = (
            f"In {listed(names)}, labels that differ only in case or spaces are merged, such as "
            f"{merged[0].merge}."
        )
        remedy = f"If case matters, pass {option('keep_case', True)}."
        notes.append(Note("merged_labels", finding, names, remedy))
    return notes


def _attempts(columns: list[TextColumn]) -> dict[str, Outcome]:
    """Type the columns, side by side if they are long enough to gain by it."""
    names, threads = [column.name for column in columns], pl.thread_pool_size()
    if threads == 1 or len(columns) < 2 or len(columns[0].cells) < 100_000:
        return dict(zip(names, map(_attempt, columns), strict=True))
    with ThreadPoolExecutor(threads) as pool:
        tasks = [pool.submit(copy_context().run, _attempt, column) for column in columns]
        return {name: task.result() for name, task in zip(names, tasks, strict=True)}


def _attempt(column: TextColumn) -> Outcome:
    try:
        return _finished(column, _convert(column)).alias(column.name)
    except Undecided:
        return None
    except InputError as error:
        return error.with_traceback(None)  # Its frames would keep the table alive.


def kind_of(dtype: pl.DataType) -> str:
    """The name under which a model remembers a column's type."""
    if dtype.is_numeric():
        return "number"
    return _KINDS.get(dtype.base_type(), "other")


def _convert(column: TextColumn) -> pl.Series:
    if column.cells.dtype != pl.String:
        kind = kind_of(column.cells.dtype)
        if kind == "other" and column.cells.dtype != pl.Null:
            return column.cells
        if column.wanted in (None, kind) and kind != "other":
            return _already_typed(column)
        if (kind, column.wanted) == ("boolean", "number"):
            return column.cells.cast(pl.Int64)
        column.replace(as_text(column.cells))
    lengths = column.cells.str.len_bytes()
    if (lengths > MAX_CELL_BYTES).any():
        raise long_cell(column.context.body.place(lengths.arg_max() or 0))
    kinds = [column.wanted] if column.wanted else _CONVERTERS if len(column.sample) else ["text"]
    return next(typed for kind in kinds if (typed := _CONVERTERS[kind](column)) is not None)


def _already_typed(column: TextColumn) -> pl.Series:
    cells = column.cells
    if cells.dtype.is_decimal():
        return cells.cast(pl.Float64)
    if cells.dtype.is_float() and column.context.body.written:
        column.prove_mark(".")
    if not cells.dtype.is_numeric() and (missing := column.markers("missing")):
        return cells.clone().scatter(as_text(cells).is_in(list(missing)).arg_true(), None)
    return cells


def _finished(column: TextColumn, typed: pl.Series) -> pl.Series:
    if not typed.dtype.is_numeric():
        return typed
    if typed.dtype.is_float() and typed.is_nan().any():
        typed = typed.fill_nan(None)
    if missing := column.markers("missing"):  # -999 also stands for -999.0
        codes = pl.Series(list(missing)).cast(pl.Float64, strict=False).drop_nulls()
        typed = typed.clone().scatter(typed.cast(pl.Float64).is_in(list(codes)).arg_true(), None)
    return on_fitted_scale(column, typed)


def _format(column: TextColumn, typed: pl.Series) -> Format:
    kind = kind_of(typed.dtype) if typed.count() or column.wanted else None
    format = {"type": kind, **column.format}
    if kind == "number":
        format["size"] = f"{typical_size(typed):.0e}"
    if kind in ("number", "date"):
        format["separator"] = column.context.dialect.get("separator")
    for given in ("missing", "not_missing"):
        if markers := column.markers(given):
            format[given] = "\n".join(sorted(markers))
    return format
