"""Exact search of sparse rows that are too wide to make dense, such as TF-IDF's.

The columns that two rows share give their distance cheaply, but with cancellation. That screens
the rows, and the distances of those that may be neighbours are then summed term by term.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace
from scipy.sparse import csr_array, hstack

from nearwise.compiling import kernel
from nearwise.data.dataset import Dataset
from nearwise.knn.model import KNN, Learned, QueryBatch, Result
from nearwise.knn.rule import Rule
from nearwise.knn.voters import Detail, gather
from nearwise.params import Params
from nearwise.search import Exclusion, Neighborhoods, Tolerance
from nearwise.search.checks import require_k
from nearwise.stats import RELATIVE_TIE
from nearwise.threads import map_in_threads

_CHUNK_PAIRS = 2**20  # of queries and rows that one thread screens at a time
_SCREEN_ERROR = 1e-10  # of two rows' summed sizes: the rounding of a sum of 100,000 terms
_ROUNDING = 2.0**-52
Compressed = tuple[np.ndarray, np.ndarray, np.ndarray]  # offsets, positions and values
Pairs = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


def power_of(params: Params) -> float | None:
    """The power of a Minkowski metric, or the one that gives cosine. None for any other."""
    powers = {"manhattan": 1.0, "euclidean": 2.0, "cosine": 2.0, "minkowski": float(params.p)}
    return powers.get(params.metric)


class SparseKNN(KNN):
    """A textbook model whose table only stands in for its rows: a row's value is its position.

    Parameters
    ----------
    data, learned : those of the stand-in
    params : Params
        With the real metric, whose power is 1 or 2.
    matrix : csr_array
        The rows that the values point to, in canonical form.
    precisions : ndarray of shape (columns,)
        The relative error of storing a value, by which ties are judged as in `ScaledEncoder`.
    """

    def __init__(
        self, data: Dataset, learned: Learned, params: Params, matrix: Any, precisions: np.ndarray
    ) -> None:
        super().__init__(data, learned, replace(params, metric="euclidean", p=2))
        self.training = self.training._replace(dimensions=matrix.shape[1])
        self._is_cosine, self._power = params.metric == "cosine", int(power_of(params) or 2)
        self._precisions, self._asked = precisions, matrix
        rows = self._points(matrix[data.table.values[:, 0].astype(np.int64)])
        self._rows, self._columns = _compressed(rows), _compressed(rows.tocsc())
        self._sizes = _sizes(rows, self._power)

    def asking(self, matrix: Any) -> "SparseKNN":
        """The same model, for queries whose values point to these rows."""
        model = copy.copy(self)
        model._asked = matrix
        return model

    def map_batches(
        self,
        function: Callable[[QueryBatch], Result],
        values: np.ndarray,
        rules: Sequence[Rule],
        exclusion: Exclusion | None = None,
        detail: Detail = Detail.POOLED,
    ) -> list[Result]:
        detail = max(detail, *(rule.detail for rule in rules))
        k, training = max(rule.k for rule in rules), self.training
        asked = self._asked[values[:, 0].astype(np.int64)]
        tolerance = self._tie_tolerance(asked)

        def batch(chunk: np.ndarray) -> Result:
            queries, rows, distances, beyond = self._near(asked, chunk, k, tolerance, exclusion)
            points = training.point_of_row[rows]
            order = np.unique(queries << 32 | points, return_index=True)[1]
            order = order[np.lexsort([distances[order], queries[order]])]
            offsets = np.searchsorted(queries[order], np.arange(len(chunk) + 1))
            found = Neighborhoods(chunk, offsets, points[order], distances[order], beyond)
            voters = gather(
                found, training.outcomes, tolerance, exclusion, training.n_classes, detail
            )
            return function(self.batch_of(voters, values[chunk], values[chunk]))

        return map_in_threads(batch, self._chunks(len(values)), self.params.n_jobs)

    def nearest(self, asked: Any, k: int, own: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """(m, k) distances and rows, by (distance, row). No query gets its `own` row, if given."""
        k = require_k(
            k, len(self.data) - (own is not None), "rows" if own is None else "other rows"
        )
        exclusion = None if own is None else Exclusion(self.data.rows, own, own + 1)
        count = asked.shape[0]
        found = np.empty((count, k)), np.empty((count, k), np.int64)
        exact = Tolerance(0.0, np.zeros(count))

        def store(chunk: np.ndarray) -> None:
            queries, rows, distances, _ = self._near(asked, chunk, k, exact, exclusion)
            firsts = np.searchsorted(queries, np.arange(len(chunk)))
            picks = np.lexsort([distances, queries])[firsts[:, None] + np.arange(k)]
            found[0][chunk], found[1][chunk] = distances[picks], self.data.rows[rows[picks]]

        map_in_threads(store, self._chunks(count), self.params.n_jobs)
        return found

    def _chunks(self, count: int) -> list[np.ndarray]:
        step = max(1, _CHUNK_PAIRS // len(self.data))
        return [np.arange(start, min(start + step, count)) for start in range(0, count, step)]

    def _near(
        self,
        asked: Any,
        chunk: np.ndarray,
        k: int,
        tolerance: Tolerance,
        exclusion: Exclusion | None,
    ) -> Pairs:
        """Every pair that may be within a query's k nearest or tied, ordered by (query, row).

        Returns each pair's place in the chunk, row and distance, and each query's next distance.
        """
        points = self._points(asked[chunk])
        queries, sizes = _compressed(points), _sizes(points, self._power)
        sums = sizes[:, None] + self._sizes
        _subtract_shared(queries, self._columns, self._power, sums)
        if exclusion is not None:
            sums[exclusion.take(chunk).bars()] = np.inf
        error, k = _SCREEN_ERROR * (sizes + self._sizes.max()), min(k, len(self.data))
        kth = self._distances(np.partition(sums, k - 1)[:, k - 1] + error)
        reach = kth * (1 + tolerance.relative) + tolerance.absolute[chunk]
        limits = (2 * reach if self._is_cosine else reach**self._power) + error
        is_near = sums <= np.minimum(limits, np.finfo(float).max)[:, None]
        beyond = self._distances(sums.min(axis=1, where=~is_near, initial=np.inf))
        places, rows = np.divmod(np.flatnonzero(is_near), len(self.data))
        exact = _summed_differences(queries, self._rows, places, rows, self._power)
        return places, rows, self._distances(exact), beyond

    def _distances(self, sums: np.ndarray) -> np.ndarray:
        return sums / 2 if self._is_cosine else np.maximum(sums, 0) ** (1 / self._power)

    def _points(self, matrix: Any) -> Any:
        """Under cosine, the rows as `search.metrics.unit_rows` gives them."""
        if not self._is_cosine:
            return matrix
        matrix, counts = matrix.copy(), np.diff(matrix.indptr)
        matrix.data /= np.repeat(abs(matrix).max(axis=1).toarray(), counts)  # lest squares vanish
        matrix.data /= np.repeat(np.sqrt(_sizes(matrix, 2)), counts)
        return hstack([matrix, csr_array(1.0 * (counts == 0)[:, None])], format="csr")

    def _tie_tolerance(self, asked: Any) -> Tolerance:
        """What `KNN` allows for the same rows when they are dense."""
        errors = asked.copy()
        errors.data *= self._precisions[errors.indices] + _ROUNDING
        absolute = 4 * _sizes(errors, self._power) ** (1 / self._power)
        if self._is_cosine:
            lengths = np.sqrt(_sizes(asked, 2))
            absolute = absolute / np.where(lengths > 0, lengths, np.inf) + 2.0**-50
        return Tolerance(RELATIVE_TIE + 2 * float(self._precisions.max()), absolute)


def _sizes(matrix: Any, power: int) -> np.ndarray:
    """(rows,) the sums of the values' absolute powers."""
    return abs(matrix).power(power).sum(axis=1)


def _compressed(matrix: Any) -> Compressed:
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data


@kernel
def _subtract_shared(
    queries: Compressed, columns: Compressed, power: int, sums: np.ndarray
) -> None:
    """Turn each pair's summed sizes into its summed differences, by the columns that it shares."""
    offsets, rows, values = columns
    for query in range(len(sums)):
        for entry in range(queries[0][query], queries[0][query + 1]):
            column, a = queries[1][entry], queries[2][entry]
            for other in range(offsets[column], offsets[column + 1]):
                b = values[other]
                shared = 2 * a * b if power == 2 else abs(a) + abs(b) - abs(a - b)
                sums[query, rows[other]] -= shared


@kernel
def _summed_differences(
    left: Compressed, right: Compressed, lefts: np.ndarray, rights: np.ndarray, power: int
) -> np.ndarray:
    """(pairs,) the sum of the absolute powers of two rows' differences."""
    sums = np.zeros(len(lefts))
    for pair in range(len(lefts)):
        i, i_stop = left[0][lefts[pair]], left[0][lefts[pair] + 1]
        j, j_stop = right[0][rights[pair]], right[0][rights[pair] + 1]
        while i < i_stop or j < j_stop:
            in_left = j == j_stop or (i < i_stop and left[1][i] <= right[1][j])
            in_right = i == i_stop or (j < j_stop and right[1][j] <= left[1][i])
            gap = (left[2][i] if in_left else 0.0) - (right[2][j] if in_right else 0.0)
            sums[pair] += gap * gap if power == 2 else abs(gap)
            i, j = i + in_left, j + in_right
    return sums
