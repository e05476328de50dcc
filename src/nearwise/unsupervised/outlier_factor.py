"""The local outlier factor (Breunig, Kriegel, Ng and Sander, 2000), as scikit-learn defines it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nearwise.threads import map_in_threads
from nearwise.unsupervised.rows import RowSearch

_MIN_REACH = 1e-10  # keeps the density among copies finite
_PIECE = 2**16  # neighbours averaged at a time: few enough to stay in the cache


class OutlierFactors:
    """How much sparser each row's surroundings are than its k neighbours'. About 1 is usual."""

    def __init__(self, search: RowSearch, k: int) -> None:
        self.search, self.k = search, k
        distances, rows = search.nearest_in_index(None, k)
        self.kth = distances[:, -1].copy()
        self.densities = self._densities(distances, rows)
        self.of_training_rows = np.empty(len(rows))
        self.of_training_rows[search.order] = self._factors(self.densities, rows)

    def of(self, Q: Any) -> np.ndarray:
        """(m,) the factors of new rows."""
        distances, rows = self.search.nearest_in_index(Q, self.k)
        return self._factors(self._densities(distances, rows), rows)

    def _densities(self, distances: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """No neighbour counts as nearer than its own k-th neighbour is to it."""
        reach = self._means(
            lambda some: np.maximum(distances[some], self.kth.take(rows[some])), rows
        )
        return 1 / (reach + _MIN_REACH)

    def _factors(self, densities: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self._means(lambda some: self.densities.take(rows[some]), rows) / densities

    def _means(self, values: Callable[[slice], np.ndarray], rows: np.ndarray) -> np.ndarray:
        means, size = np.empty(len(rows)), max(_PIECE // self.k, 1)

        def average(first: int) -> None:
            some = slice(first, first + size)
            means[some] = np.einsum("ij->i", values(some)) / self.k

        map_in_threads(average, range(0, len(rows), size), self.search.index.n_jobs)
        return means
