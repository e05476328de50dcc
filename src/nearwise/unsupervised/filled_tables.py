"""Fill a dataframe's gaps, and give back a dataframe of its library with its types."""

from collections.abc import Mapping, Sequence
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_into_dataframe

from nearwise.data.frame import Frame
from nearwise.data.predictors import read_predictors
from nearwise.data.table import Table
from nearwise.errors import InputError, collecting_notices, notify
from nearwise.params import Params
from nearwise.unsupervised.imputing import Imputer
from nearwise.unsupervised.tables import Columns


class TableImputer:
    """An `Imputer` of the dataframe X, whose `columns` hold these `values`."""

    def __init__(
        self,
        X: Any,
        columns: Columns,
        values: np.ndarray,
        k: int,
        weights: Any,
        scale: str = "standard",
        n_jobs: int | None = None,
    ) -> None:
        self.columns, frame = columns, Frame(X)
        types = dict(zip(frame.names, nw.from_native(X).collect_schema().dtypes(), strict=True))
        kinds = [
            "date" if field.kind == "number" and types[field.name].is_temporal() else field.kind
            for field in columns.fields
        ]
        self.imputer = Imputer(values, k, weights, kinds, scale, n_jobs)
        # All but numbers are filled with the training table's own cells, which keeps their type.
        self.cells: dict[int, dict[float, Any]] = {}
        for position, field in enumerate(columns.fields):
            if kinds[position] != "number":
                distinct, rows = np.unique(values[:, position], return_index=True)
                cells = frame.cells(field.name, rows)
                self.cells[position] = dict(zip(distinct.tolist(), cells, strict=True))

    @classmethod
    def of_predictors(cls, X: Any, frame: Frame, params: Params) -> "TableImputer":
        """For the columns that a model would use, read as it would. `frame` is that of X."""
        table = _predictors(frame, params)
        if wide := [field.name for field in table.fields if field.width]:
            raise InputError(f"{wide[0]!r} holds vectors, which cannot be filled. Leave it out.")
        columns, k = Columns(table.fields, frame.names, frame.named), int(params.n_neighbors)
        scale = params.resolved(sparse=False).scale
        return cls(X, columns, table.values, k, params.weights, scale, params.n_jobs)

    def fill(self, X: Any) -> tuple[dict[str, Any], np.ndarray]:
        """Each column by name, as a series of X's library; and (rows, columns) its gaps."""
        if not is_into_dataframe(X):
            raise InputError("The imputer was fitted on a mixed dataframe, so X must be one too.")
        frame = self.columns.matched(X)
        values, native = frame.conform(self.columns.fields), nw.from_native(X)
        given = dict(zip(frame.names, native.iter_columns(), strict=True))
        gaps, filled, result = np.isnan(values), self.imputer.fill(values), {}
        for position, field in enumerate(self.columns.fields):
            series, rows = given[field.name], np.flatnonzero(gaps[:, position])
            if position not in self.cells and len(rows):
                series = _like(series, filled[:, position])
            elif len(rows) and self.imputer.counts[position]:
                cells = [self.cells[position][code] for code in filled[rows, position].tolist()]
                series = _with_cells(series, rows, cells)
            result[field.name] = series.to_native()
        return result, gaps


def _predictors(frame: Frame, params: Params) -> Table:
    try:
        with collecting_notices() as heard:
            return read_predictors(frame, params, [], {}, np.arange(frame.height)).table
    finally:
        for each in heard:  # A model can be told to use free text, but that cannot be filled.
            remedy = "" if each.kind == "column_left_out" else each.remedy
            notify(each.kind, each.finding, each.columns, each.rows, remedy)


def side_by_side(columns: Mapping[str, Any], X: Any) -> Any:
    """A dataframe of X's library and index, from its series or arrays, by position."""
    native = nw.from_native(X)
    table = nw.from_dict(columns, backend=native.implementation).to_native()
    return table.set_axis(X.index) if native.implementation.is_pandas() else table


def _like(series: Any, values: Any, dtype: Any = None) -> Any:
    return nw.new_series(series.name, values, dtype, backend=series.implementation)


def _with_cells(series: Any, rows: np.ndarray, cells: Sequence[Any]) -> Any:
    if len(rows) == len(series) and series.dtype not in (nw.Categorical, nw.Enum):
        return _like(series, cells)  # The type of an empty column says nothing.
    if series.implementation.is_pandas():  # whose categories, with their order, narwhals would drop
        native = series.to_native().copy()
        if hasattr(native, "cat"):
            known = native.cat.categories
            native = native.cat.add_categories([c for c in dict.fromkeys(cells) if c not in known])
        native.iloc[rows] = cells
        return nw.from_native(native, series_only=True)
    every = series.to_list()
    for row, cell in zip(rows.tolist(), cells, strict=True):
        every[row] = cell
    return _like(series, every, series.dtype)
