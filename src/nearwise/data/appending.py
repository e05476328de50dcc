"""Reading more rows for a training table, whose columns keep their types and their codes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from nearwise.data.dataset import MAX_CLASSES, Response
from nearwise.data.exposure import AMOUNT_ROLES, read_amounts
from nearwise.data.frame import Frame, side_frame
from nearwise.data.responses import read_numeric_target, read_response
from nearwise.data.schema import Schema
from nearwise.data.table import UNSEEN, Column, Field, Table
from nearwise.errors import InputError, notify, option, suggestion
from nearwise.params import Params

_OPTIONAL_ROLES = ("id", "split")  # a row without them has no name, and is a training row
_ARGUMENTS = {"weight": "sample_weight", "group": "groups"}


class Outcomes(NamedTuple):
    """One target's (rows,) outcomes. The response has any new classes among its own."""

    response: Response
    values: np.ndarray


def stacked(old: Table, new: Table) -> Table:
    """The rows of both, under the fields of `new`, which have at least the levels of `old`."""
    return Table(new.fields, np.concatenate([old.values, new.values]))


def read_new_predictors(frame: Frame, fields: tuple[Field, ...]) -> Table:
    """As for a prediction, but a new level gets a code, after those in use."""
    values, grown = frame.conform(fields).copy(), list(fields)
    for position, field in enumerate(fields):
        if field.has_levels:
            column = Column(field, values[:, position])
            grown[position], values[:, position] = _with_new_levels(column, frame, field.name)
    return Table(tuple(grown), values)


def _with_new_levels(column: Column, frame: Frame, name: str) -> Column:
    field, values = column
    if not len(rows := np.flatnonzero(values == UNSEEN)):
        return column
    given, codes = frame.column(name, as_levels=True)
    new, places = np.unique(codes[rows].astype(np.int64), return_inverse=True)
    if field.kind == "ordered":
        label = given.levels[int(codes[rows[0]])]
        raise _needs_refit(frame.place(rows[0]), field, label, "has no place in its order")
    values = values.copy()
    values[rows] = len(field.levels) + places
    labels = (given.levels[code] for code in new.tolist())
    return Column(replace(field, levels=(*field.levels, *labels)), values)


def read_new_roles(
    frame: Frame, schema: Schema, extras: Table, params: Params, given: Mapping[str, Any]
) -> Table:
    """The columns of `extras`. `given` has any weights and groups, as names or values, by role."""
    columns = []
    for field in extras.fields:
        roles = {role for role, name in schema.roles.items() if name == field.name}
        source, name = frame, field.name
        for role in roles & given.keys():
            source, name = _locate(frame, given[role], _ARGUMENTS[role])
        if name in source.names:
            columns.append(_read_role(source, name, field, roles, schema))
        elif roles == {"time"} and params.time == "row":
            columns.append(Column(field, len(extras) + np.arange(frame.height, dtype=np.float64)))
        elif roles.issubset(_OPTIONAL_ROLES):
            columns.append(Column(field, np.full(frame.height, np.nan)))
        else:
            raise _lacks(frame, name, min(roles.difference(_OPTIONAL_ROLES)), schema)
    return Table.of(columns, frame.height)


def _locate(frame: Frame, given: Any, argument: str) -> tuple[Frame, str]:
    if isinstance(given, str):
        return frame, frame.resolve(given)
    side = side_frame(given, argument, frame.height)
    if len(side.names) != 1:
        raise InputError(f"{argument} must be one value for each row, not a table.")
    return side, side.names[0]


def _read_role(frame: Frame, name: str, field: Field, roles: set[str], schema: Schema) -> Column:
    if not (field.has_levels or roles.isdisjoint(AMOUNT_ROLES)):
        return Column(field, read_amounts(frame, name, schema.missing))
    if not field.has_levels:
        return Column(field, frame.conform([replace(field, name=name)])[:, 0])
    if roles == {"id"}:  # matched as written, since trying each one's other spellings is slow
        given, codes = frame.column(name, as_levels=True).with_missing(field.missing)
        known = dict.fromkeys(given.levels, UNSEEN)
        if not known.keys().isdisjoint(field.levels):
            known |= {level: code for code, level in enumerate(field.levels) if level in known}
        values = np.array([*known.values(), np.nan])[np.nan_to_num(codes, nan=-1).astype(np.int64)]
    else:
        values = frame.conform([replace(field, name=name)])[:, 0]
    # Only a time's levels need an order.
    field = field if "time" in roles else replace(field, kind="category")
    return _with_new_levels(Column(field, values), frame, name)


def _lacks(frame: Frame, name: str, role: str, schema: Schema) -> InputError:
    if name in schema.inputs:
        hint = suggestion(name, sorted(set(frame.names) - set(schema.inputs)))
        return InputError(
            f"The new rows lack {name!r}, the model's {role} column. {hint or 'Add or rename it.'}"
        )
    remedy = f"Pass {_ARGUMENTS.get(role)} to add_rows."
    if role not in _ARGUMENTS:
        remedy = "Make it a column of X, and fit again."
    return InputError(f"Each training row was given a {role}, so new rows need one too. {remedy}")


def read_new_outcomes(
    frame: Frame, name: str, response: Response, params: Params, weighted: np.ndarray
) -> Outcomes:
    """A target's column, with NaN for the rows that are not `weighted`."""
    if not response.classes:
        uncapped = replace(params, cap=None)  # whose checks are about a whole table
        values = read_numeric_target(frame, name, uncapped, response.missing)
        return Outcomes(response, np.where(weighted, values, np.nan))
    field = replace(response.field, name=name)
    values = np.where(weighted, frame.conform([field])[:, 0], np.nan)
    if not len(rows := np.flatnonzero(values == UNSEEN)):
        return Outcomes(response, values)
    cells = frame.cells(name, rows)
    place, label = frame.place(rows[0]), cells[0]
    # Whatever was learned or given by class has no entry for another.
    by_class = response.costs, response.ranks, params.positive
    if params.automatic or any(each is not None for each in by_class):
        raise _needs_refit(place, field, label, "is not one of the model's classes")
    labels = np.array([[*response.classes, *cells]], object).T
    if len(set(cells)) + len(response.classes) > MAX_CLASSES:
        raise _needs_refit(place, field, label, f"would pass the limit of {MAX_CLASSES:,} classes")
    if len({isinstance(cell, str) for cell in labels[:, 0]}) > 1:
        raise _needs_refit(place, field, label, "is not of the same type as the model's classes")
    source = Frame(labels, lambda _: place).match([response.name], named=False)
    every = np.ones(len(labels), bool)
    response = read_response(source, response.name, params, every, response.missing)[0]
    notify(
        "new_class",
        f"{place}: {name!r} holds {label!r}, a new class. The model now has "
        f"{len(response.classes):,}.",
        columns=[name],
        rows=rows,
        remedy="Check the spelling.",
    )
    values = frame.conform([replace(response.field, name=name)])[:, 0]
    return Outcomes(response, np.where(weighted, values, np.nan))


def _needs_refit(place: str, field: Field, label: Any, reason: str) -> InputError:
    hint = suggestion(label, field.levels)
    return InputError(
        f"{place}: {field.name!r} holds {label!r}, which {reason}. "
        f"{hint and f'{hint} '}Correct it, or fit again on the old and new rows together."
    )


def refuse_groups() -> InputError:
    return InputError(
        f"The model was fitted without {option('group')}, so new rows can have none. Leave them "
        "out, or fit again on the old and new rows together."
    )
