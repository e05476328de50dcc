"""The neighbours of an array's or a mixed table's rows, under scikit-learn's metrics."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nearwise.data.sampling import hash_rows
from nearwise.data.table import Table
from nearwise.errors import InputError
from nearwise.knn.scaled import fit_scaled
from nearwise.search import NeighborIndex
from nearwise.search.checks import as_radii
from nearwise.search.radius import Within
from nearwise.unsupervised.metrics import Metric
from nearwise.unsupervised.tables import Columns, as_dense


class MixedEncoder:
    """Turns tables like this one into numbers, as the textbook models do."""

    def __init__(self, columns: Columns, values: np.ndarray, metric: Any) -> None:
        if metric in ("haversine", "jaccard"):
            name = next(field.name for field in columns.fields if field.kind != "number")
            raise InputError(
                f"The {metric} metric needs numbers, but {name!r} holds none. Leave it out."
            )
        self.columns = columns
        # Sums follow the rows' order in their last bits, which would then decide ties.
        table = Table(tuple(columns.fields), values[np.argsort(hash_rows(values))])
        self.scaled = None if metric == "hamming" else fit_scaled(table, "standard", {})

    def read(self, X: Any) -> np.ndarray:
        return self.encode(self.columns.matched(X).conform(self.columns.fields))

    def encode(self, values: np.ndarray) -> np.ndarray:
        if self.scaled is None:  # Hamming asks only what is equal, and one blank equals another.
            return np.nan_to_num(values, nan=np.finfo(float).max)
        return self.scaled.encode(values)


class RowSearch:
    """An index of an array or a sparse matrix.

    With `by_content`, rows at one distance come in an order that their values decide. The index
    then holds row ``order[i]`` as its row i.
    """

    def __init__(
        self, X: Any, metric: Any, given: Mapping[str, Any], n_jobs: int | None, by_content: bool
    ) -> None:
        X = as_dense(X)
        self.metric = own = Metric.of(metric, given, X)
        self.order = np.argsort(hash_rows(X)) if by_content else None
        rows = own.rows(X if self.order is None else X.take(self.order, axis=0))
        self.index = NeighborIndex(rows, own.searched, own.p, n_jobs, copy=rows is X)

    def nearest_in_index(self, Q: Any, k: int) -> tuple[np.ndarray, np.ndarray]:
        """(m, k) distances, and rows as the index numbers them."""
        distances, rows = self.index.query(self._queries(Q), k)
        return self.metric.distances(distances), rows

    def nearest(self, Q: Any, k: int) -> tuple[np.ndarray, np.ndarray]:
        """(m, k) distances and rows. With None, of each row among the others."""
        distances, rows = self.nearest_in_index(Q, k)
        if self.order is None:
            return distances, rows
        places = np.argsort(self.order) if Q is None else slice(None)
        return distances[places], self.order[rows[places]]

    def within(self, Q: Any, radius: Any) -> Within:
        assert self.order is None
        radii = as_radii(radius, self.index.shape[0] if Q is None else Q.shape[0])
        found = self.index.query_radius_flat(self._queries(Q), self.metric.radii(radii))
        return found._replace(distances=self.metric.distances(found.distances))

    def _queries(self, Q: Any) -> np.ndarray | None:
        return None if Q is None else self.metric.rows(as_dense(Q))
