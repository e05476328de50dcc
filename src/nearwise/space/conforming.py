"""A new table's column, coded as the training table's was."""

import datetime

import numpy as np

from nearwise.errors import InputError, at_command_line
from nearwise.space.columns import LARGEST, Place, to_seconds
from nearwise.space.table import Column, Field


def conform_column(column: Column, field: Field, place: Place) -> np.ndarray:
    """A column's values as `field` stores them."""
    given, values = column
    if not given.has_levels:
        if given.kind != field.kind and not np.isnan(values).all():
            raise InputError(
                f"{field.name!r} holds {given.kind}s, but it held {field.kind}s in training. "
                "Convert the column."
            )
        return values
    meanings = [np.nan] * (len(given.levels) + 1)
    for code, label in enumerate(given.levels):
        try:
            meanings[code] = field.code(label) if field.has_levels else _parse(label, field)
        except ValueError:
            hint = "" if at_command_line.get() else " nearwise.read_table reads most spellings."
            raise InputError(
                f"{place(int(np.argmax(values == code)))}: {field.name!r} holds {label!r}, but the "
                f"model needs {field.kind}s. Correct it, or blank it to make it missing.{hint}"
            ) from None
    return np.array(meanings)[np.fmin(values, len(given.levels)).astype(np.int64)]


def _parse(label: str, field: Field) -> float:
    if field.kind == "date":
        return to_seconds(datetime.datetime.fromisoformat(label))
    number = float({"true": "1", "false": "0"}.get(label, label))
    if abs(number) > LARGEST:
        raise ValueError(label)
    return number
