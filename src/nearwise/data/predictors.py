"""Which of a training table's columns are predictors, and how each is read."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from nearwise.data.blocks import text_columns
from nearwise.data.conforming import conform_column
from nearwise.data.frame import Frame
from nearwise.data.missing_codes import find_missing_codes, given_codes
from nearwise.data.places import given_pairs, with_places
from nearwise.data.roles import Role, counts_rows, role_of
from nearwise.data.table import Column, Field, Table
from nearwise.data.text import looks_like_text
from nearwise.errors import InputError, listed, notify, option
from nearwise.params import Params, invalid

LEFT_OUT = {"counter": "it numbers the rows", "identifier": "it identifies rows"}
_FREE_TEXT = "it is free text"  # which only an automatic model reads unasked
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


class Predictors(NamedTuple):
    table: Table
    weights: dict[str, float]
    left_out: dict[str, str]  # why, by column
    missing: dict[str, tuple[float, ...]]  # the codes of each predictor and target that has any


def read_predictors(
    frame: Frame,
    params: Params,
    targets: Sequence[str],
    roles: Mapping[str, str],
    rows: np.ndarray,
    outcomes: Sequence[Column] = (),
) -> Predictors:
    """Choose and read the predictors, judging columns by these `rows` only.

    `targets` are those among the frame's columns, and `outcomes` the values of all. A column that
    has one of the `roles`, other than the time, is a predictor only if named as a feature.
    """
    features, categorical = (
        frame.resolve_all(params.features),
        frame.resolve_all(params.categorical),
    )
    if both := [name for name in targets if name in features]:
        raise InputError(f"{listed(both)} cannot be both the target and a predictor.")
    taken = [] if features else [name for role, name in roles.items() if role != "time"]
    excluded = {*frame.resolve_all(params.exclude), *targets, *taken}
    located = [name for pair in given_pairs(frame, params) for name in pair]
    chosen = dict.fromkeys([*features, *located] if features else frame.names)
    names = [name for name in chosen if name not in excluded]
    weights = by_column(frame, "feature_weights", params.feature_weights, names)
    free_text = frame.resolve_all(params.free_text)
    if both := [name for name in free_text if name in categorical]:
        raise InputError(f"{listed(both)} cannot be both free text and a category.")
    table = frame.table(names, [*categorical, *free_text])
    read = list(map(Column, table.fields, table.values.T))
    columns = dict(zip(names, read, strict=True))
    if params.automatic:
        columns = {n: each if n in categorical else _if_dates(each) for n, each in columns.items()}

    settled = {*categorical, *frame.resolve_all(params.as_number), roles.get("time"), *located}
    asked_for = {*features, *(name for name, weight in weights.items() if weight)}
    texts = text_columns(columns, rows, free_text, {*names} - settled if params.automatic else ())
    columns |= texts
    found = column_roles(frame, list(columns.values()), outcomes, rows, {*settled, *texts})
    left_out = {n: LEFT_OUT[r] for n, r in found.items() if r in LEFT_OUT and n not in asked_for}
    left_out |= {name: _FREE_TEXT for name in left_out if looks_like_text(columns[name])}
    codes = [name for name, role in found.items() if role == "code"]
    notify_of_roles(left_out, codes)
    columns = {name: column for name, column in columns.items() if name not in left_out}
    columns |= {name: frame.column(name, as_levels=True) for name in codes}
    if (time := roles.get("time")) in columns and time not in categorical:
        with suppress(InputError):  # Other text is refused where the times are put in order.
            columns[time] = with_dates(columns[time])

    missing = _missing_codes(frame, [*columns.values(), *outcomes], rows, params)
    final = [column.with_missing(missing.get(name, ())) for name, column in columns.items()]
    by_name = dict(zip(columns, final, strict=True))
    final, weights = with_places(frame, by_name, weights, params, rows, {*settled, *roles.values()})
    if len(final) < len(read) or any(new is not old for new, old in zip(final, read, strict=True)):
        table = Table.of(final, frame.height)
    if not table.fields or np.isnan(np.fmax.reduce(table.values, axis=None)):
        raise no_usable_predictor()
    if not any(weights.get(name, 1.0) for name in table.names):
        raise invalid("feature_weights", params.feature_weights, "positive for some predictor")
    if any(field.width for field in table.fields):
        plain = table.values[:, [not field.width for field in table.fields]]
        table = Table(table.fields, frame.with_blocks(table.fields, plain))
    return Predictors(table, weights, left_out, missing)


def column_roles(
    frame: Frame,
    columns: Sequence[Column],
    outcomes: Sequence[Column],
    rows: np.ndarray,
    settled: Collection[str | None],
) -> dict[str, Role]:
    """The role of each column that the user has not `settled`. An array's numbers are numbers."""
    unsure = [
        position
        for position, (field_, _) in enumerate(columns)
        if field_.name not in settled and (frame.named or field_.kind != "number")
    ]
    table = [column.take(rows) for column in (*columns, *outcomes)] if unsure else []
    roles: dict[str, Role] = {}
    for position in unsure:
        whole = columns[position]  # rows that are left out break a count, but not its meaning
        judged = whole if counts_rows(whole) else table[position]
        role = role_of(judged, table, table[len(columns) :], frame.names)
        if role != "counter" or len(columns) > 1:
            roles[whole.field.name] = role
    return roles


def notify_of_roles(left_out: Mapping[str, str], codes: list[str]) -> None:
    """Say which columns are left out and which numbers are categories, and how to undo it."""
    for name, reason in left_out.items():
        remedy = f"To use it, name it and the other predictors in {option('features')}."
        if reason == _FREE_TEXT:
            remedy = f"To compare rows by its words, pass {option('free_text', [name])}."
        notify("column_left_out", f"{name!r} is left out because {reason}.", [name], remedy=remedy)
    if codes:
        notify(
            "codes_as_categories",
            f"The numbers in {listed(codes)} look like codes, so they count as categories.",
            columns=codes,
            remedy=f"If they are quantities, pass {option('as_number', codes)}.",
        )


def _missing_codes(
    frame: Frame, columns: Sequence[Column], rows: np.ndarray, params: Params
) -> dict[str, tuple[float, ...]]:
    """By column, the codes for missing: those given, and those found in these rows."""
    given = given_codes("missing", params.missing)
    codes = dict.fromkeys((column.field.name for column in columns if given), given)
    if frame.sparse:  # which an encoder made, from numbers that meant something else
        return codes
    judged = [column.take(rows).with_missing(given) for column in columns]
    real = given_codes("not_missing", params.not_missing)
    # On a plain array, the textbook model is scikit-learn's, and changes no value.
    found = find_missing_codes(judged, real, may_blank=frame.named or params.automatic)
    return codes | {name: given + own for name, own in found.items()}


def with_dates(column: Column) -> Column:
    """A column of times, as dates if it is text."""
    if column.field.kind != "category":
        return column
    dates = Field(column.field.name, "date")
    return Column(dates, conform_column(column, dates, str))


def _if_dates(column: Column) -> Column:
    """Text as dates, if all of it is written as 2024-03-01, with or without a time."""
    levels = column.field.levels
    if levels and all(_ISO_DATE.match(level) for level in levels):
        with suppress(InputError):
            return with_dates(column)
    return column


def no_usable_predictor() -> InputError:
    return InputError(
        "There is no usable predictor: every other column is empty, constant, an identifier or "
        "left out. Add a column that describes the rows."
    )


def by_column(frame: Frame, setting: str, given: Any, names: list[str]) -> dict[str, Any]:
    """A setting that is given by name, or for each of these columns or of the frame's."""
    if hasattr(given, "items"):
        pairs = [(frame.resolve(name), weight) for name, weight in given.items()]
    elif np.ndim(given) == 1 and len(given) in (len(names), len(frame.names)):
        pairs = list(zip(names if len(given) == len(names) else frame.names, given, strict=True))
    else:
        raise invalid(setting, given, f"a number by name, or {len(names)} numbers")
    return dict(pairs)
