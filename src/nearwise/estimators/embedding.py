"""How the four models hand their distance on, to t-SNE, UMAP or clustering."""

from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from nearwise.estimators.base import BaseKNN
from nearwise.estimators.documenting import methods_documented
from nearwise.estimators.graphs import check_mode, graph


@methods_documented
class Embedding(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseKNN):
    """The model's distance, as coordinates or as a graph."""

    def transform(self, X: Any, *, target: str | None = None) -> np.ndarray:
        """Give each row the coordinates between which the model's `metric` measures distance.

        With `by`, they are those of the model of all groups.

        Returns
        -------
        array of shape (n_rows, n_coordinates)

        Examples
        --------
        >>> from nearwise import KNNRegressor
        >>> KNNRegressor(1).fit([[10], [20], [30]], [1, 2, 4]).transform([[40]])
        array([[2.]])
        """
        return self._model.transform(X, target)

    def kneighbors_graph(
        self,
        X: Any = None,
        n_neighbors: int | None = None,
        mode: str = "connectivity",
        *,
        target: str | None = None,
    ) -> Any:
        """Give the neighbours of `kneighbors` as a graph, for ``metric="precomputed"``.

        Parameters
        ----------
        X : array or table of shape (n_rows, n_features), optional
            By default the training table, where no row is its own neighbour.
        n_neighbors : int, default `n_neighbors_`
            How many to link each row to.
        mode : {"connectivity", "distance"}, default "connectivity"
            Whether the graph holds ones or distances.

        Returns
        -------
        sparse matrix of shape (n_rows, n_samples)

        Examples
        --------
        >>> from nearwise import KNNRegressor
        >>> KNNRegressor(1).fit([[10], [20], [40]], [1, 2, 4]).kneighbors_graph().indices.tolist()
        [1, 0, 1]
        """
        check_mode(mode)
        distances, rows = self.kneighbors(X, n_neighbors, target=target)
        offsets = np.arange(len(rows) + 1) * rows.shape[1]
        return graph(distances, rows, offsets, self._predictor.n_table_rows, mode)

    @property
    def _n_features_out(self) -> int:
        return self._predictor.n_coordinates
