"""What if: rows as they would be with other values in some columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nearwise.data.exposure import read_amounts
from nearwise.data.frame import Frame
from nearwise.data.schema import Queries
from nearwise.data.table import spans
from nearwise.errors import InputError, listed, unknown_name
from nearwise.learn.fitset import FitSet
from nearwise.params import invalid


def with_changes(
    fits: FitSet, queries: Queries, changes: Mapping[str, Any], source: Frame | np.ndarray
) -> Queries:
    """The queries with these values. They are a frame's rows, or these of the training table."""
    schema = fits.schema
    if not isinstance(changes, Mapping):
        raise invalid("changes", changes, "a dict of values by column")
    for name in changes:
        if name not in schema.needed:
            raise unknown_name("predictor", name, schema.needed)
    given, values = Frame([dict(changes)], lambda _: "the changes"), queries.values.copy()
    for field, cells in zip(schema.fields, spans(schema.fields), strict=True):
        if all(name in changes for name in field.inputs):
            values[:, cells] = given.conform([field])
        elif any(name in changes for name in field.inputs):
            raise InputError(f"A place changes as a whole. Give both of {listed(field.inputs)}.")
    groups = queries.groups
    if schema.by is not None and schema.by.name in changes:
        groups = np.repeat(given.conform([schema.by])[0], len(values))

    def read(name: str) -> np.ndarray:
        if name in changes:
            return np.repeat(read_amounts(given, name, schema.missing), len(values))
        if isinstance(source, Frame):
            return read_amounts(source, name, schema.missing)
        return fits.extras.column(name).values[source]

    return schema.with_exposures(values, groups, read)._replace(is_new=queries.is_new)
