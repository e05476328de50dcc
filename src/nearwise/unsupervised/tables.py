"""The tables that are not plain arrays: sparse matrices, and dataframes with more than numbers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from narwhals.dependencies import is_into_dataframe, is_polars_lazyframe

from nearwise.data.frame import Frame
from nearwise.data.table import Field, Table
from nearwise.errors import InputError
from nearwise.threads import require_polars_threads

_BOOLEANS = {"false", "true"}


class Columns(NamedTuple):
    """A training table's columns, by which other tables are read."""

    fields: Sequence[Field]
    inputs: Sequence[str]  # the names of all, used or not
    named: bool

    def matched(self, X: Any) -> Frame:
        """X with these columns, by name or else by position."""
        return Frame(X).match(self.inputs, self.named)


def collected(X: Any) -> Any:
    """X, computed if it is a polars query."""
    if not is_polars_lazyframe(X):
        return X
    require_polars_threads("Call .collect()")
    return X.collect()


def read_mixed(X: Any, code: Any = None) -> tuple[Columns, np.ndarray] | None:
    """The columns and values of a dataframe with text, categories or dates. For other X, None.

    Like a blank, the number or label `code` is missing.
    """
    if not is_into_dataframe(X):
        return None
    frame = Frame(X)
    read = [frame.column(name) for name in frame.names]
    if all(f.kind == "number" or (f.levels and set(f.levels) <= _BOOLEANS) for f, _ in read):
        return None
    if not frame.height:
        raise InputError("X has no rows. Give at least one.")
    if code is not None:
        is_label = isinstance(code, str)
        read = [
            each.with_missing((code,)) if each.field.has_levels or not is_label else each
            for each in read
        ]
    table = Table.of(read, frame.height)
    return Columns(table.fields, frame.names, frame.named), table.values


def as_dense(X: Any) -> np.ndarray:
    """An array as it is, or a sparse matrix made dense, up to the models' limit."""
    if isinstance(X, np.ndarray):
        return X
    frame = Frame(X)
    return frame.conform([Field(name, "number") for name in frame.names])
