"""What the estimators hold in place of a `TableModel` when X is a wide sparse matrix.

As there, each method imports what it needs, so that a dense table's prediction does not wait.
"""

import copy
import warnings
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from msgspec.structs import asdict, replace

from nearwise.data.frame import MAX_SPARSE_WIDTH as MAX_SPARSE_WIDTH
from nearwise.data.frame import Frame, fits_when_dense, require_width
from nearwise.errors import Notice
from nearwise.model import TableModel
from nearwise.params import Params


class SparseModel:
    """A textbook model of a wide sparse matrix, which it searches as it is.

    It answers what a scikit-learn pipeline asks, as `TableModel` would. Anything else is for
    `dense`, the same model of the dense matrix.
    """

    input_names = None

    def __init__(self, X: Any, y: Any, params: Params, ks: list[int] | None = None) -> None:
        from nearwise.learn import sparse

        # Copies, since their owner may change them before `dense` reads them.
        self._X, self._y = X, copy.deepcopy(y)
        self._params = replace(params, **copy.deepcopy(params.roles))
        distinct, positions = sparse.distinct_rows(X)
        model = TableModel.fit(sparse.stand_in(positions), y, sparse.stand_in_params(params))
        self._fits = sparse.with_rows(model._fits, distinct, params, ks)
        self._stand_in = TableModel(self._fits)
        self.responses, self.n_neighbors = self._stand_in.responses, self._stand_in.n_neighbors
        self.n_table_rows = int(X.shape[0])
        self.n_inputs = self.n_coordinates = int(X.shape[1])

    @classmethod
    def fit(cls, X: Any, y: Any, params: Params) -> "SparseModel | None":
        """The model, or None if X or the settings call for a `TableModel`."""
        if not hasattr(X, "toarray"):
            return None
        from nearwise.learn import sparse

        if (matrix := sparse.searchable(X, y, params)) is None:
            return None
        model = cls(matrix, y, params)
        # Which rows are copies bears on k, and is best judged from the columns themselves.
        has_copies = any(fit.data.separation != "rows" for fit in model._fits.fits)
        is_judged = params.n_neighbors == params.copies == "auto" and params.group is None
        if has_copies and is_judged and fits_when_dense(X):
            return None
        sparse.notify_if_unscaled(matrix, params)
        return model

    @cached_property
    def dense(self) -> TableModel:
        with warnings.catch_warnings(action="ignore", category=Notice):  # which fitting gave
            return TableModel.fit(self._X, self._y, self._params)

    def dumps(self) -> dict[str, Any]:
        """Plain values for a pickle. All but the choice of k is quick to do again."""
        settings = asdict(self._params)
        return {"sparse": self._X, "y": self._y, "settings": settings, "k": self.n_neighbors}

    @classmethod
    def loads(cls, state: Mapping[str, Any]) -> "SparseModel":
        with warnings.catch_warnings(action="ignore", category=Notice):
            return cls(state["sparse"], state["y"], Params(**state["settings"]), state["k"])

    def predict(self, X: Any) -> Any:
        if (asked := self._asking(X)) is None:
            return self.dense.predict(X)
        model, rows = asked
        queries = model.schema.queries(Frame(rows))
        return model._side_by_side([model._fits.predict(r, queries) for r in self.responses])

    def predict_proba(self, X: Any) -> list[Any]:
        if (asked := self._asking(X)) is None:
            return self.dense.predict_proba(X)
        model, rows = asked
        queries = model.schema.queries(Frame(rows))
        return [model._fits.estimate(response, queries) for response in self.responses]

    def truths_and_predictions(self, X: Any, y: Any, weight: Any) -> list[np.ndarray]:
        by_name = isinstance(y, str) or isinstance(weight, str)
        model, rows = (None if by_name else self._asking(X)) or (self.dense, X)
        return model.truths_and_predictions(rows, y, weight)

    def kneighbors(
        self, X: Any, n_neighbors: int | None, target: str | None
    ) -> tuple[np.ndarray, np.ndarray]:
        from nearwise.learn.sparse import sparse_knn

        if (matrix := self._read(self._X if X is None else X)) is None:
            return self.dense.kneighbors(X, n_neighbors, target)
        fit = self._fits.overall_fit(self._fits.response(target))
        k = fit.learned.rule.k if n_neighbors is None else n_neighbors
        own = np.arange(self.n_table_rows) if X is None else None
        return sparse_knn(fit).nearest(matrix, k, own)

    def scores_by_k(self) -> Any:
        return self._stand_in.scores_by_k()

    def _read(self, X: Any) -> Any:
        """X as a sparse matrix, or None if it has blanks or is no matrix of numbers."""
        from nearwise.learn.sparse import canonical

        if (matrix := canonical(X)) is None:
            return None
        require_width(matrix.shape[1], self.n_inputs)
        return matrix.astype(np.float64)

    def _asking(self, X: Any) -> tuple[TableModel, Any] | None:
        """A model, and the table for which it gives the answers for X."""
        from nearwise.learn.sparse import asking, stand_in

        if (matrix := self._read(X)) is None:
            return None
        return TableModel(asking(self._fits, matrix)), stand_in(np.arange(matrix.shape[0]))
