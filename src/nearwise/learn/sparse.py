"""Fitting the textbook model to a wide sparse matrix, without making it dense.

A narrow table stands in for the matrix, so outcomes, weights, groups and copies are read as ever.
"""

from typing import Any

import numpy as np
from msgspec.structs import replace
from scipy.sparse import csr_array, issparse

from nearwise.data.columns import LARGEST, number_field
from nearwise.data.frame import MAX_SPARSE_WIDTH, fits_when_dense
from nearwise.data.table import Field, Table
from nearwise.knn.sparse import SparseKNN, power_of
from nearwise.learn import notices, textbook
from nearwise.learn.fit import Fit
from nearwise.learn.fitset import FitSet
from nearwise.params import Params

_MAX_DENSITY = 0.1  # of a matrix that could be dense; past this, matrix products are quicker
# Rows that agree in several columns are not taken for lookalikes, as they might be in one.
_STAND_IN_WIDTH = 4
_SETTINGS = {  # those that read no column of the table
    *("n_neighbors", "max_neighbors", "weights", "summary", "metric", "p", "ties", "loss", "power"),
    *("class_weight", "costs", "threshold", "positive", "order", "weight", "group", "copies"),
    *("random_state", "n_jobs"),
}


def searchable(X: Any, y: Any, params: Params) -> Any:
    """X as `canonical` gives it, if these settings can search it as it is. Otherwise None."""
    if params.automatic or not issparse(X) or X.ndim != 2 or not X.shape[0]:
        return None
    is_wide = X.shape[1] > MAX_SPARSE_WIDTH and X.nnz <= _MAX_DENSITY * X.shape[0] * X.shape[1]
    if fits_when_dense(X) and not is_wide:
        return None
    bare = replace(params, weight=None, group=None, validation="loo").resolved(sparse=True)
    is_plain = isinstance(params.validation, str) and params.validation == "loo"
    if not is_plain or not bare.changed().keys() <= _SETTINGS or power_of(params) not in (1, 2):
        return None
    names_column = any(isinstance(each, str | int) for each in (y, params.weight, params.group))
    names_column |= isinstance(y, list | tuple) and len(y) != X.shape[0]
    if names_column or params.summary == "linear" or params.ties == "random":
        return None
    return canonical(X)


def canonical(X: Any) -> Any:
    """A copy as sorted CSR with no stored zero; or None, unless it is all finite numbers."""
    if not (issparse(X) or type(X) is np.ndarray) or X.ndim != 2 or X.dtype.kind not in "biuf":
        return None
    matrix = csr_array(X.astype(np.float32 if X.dtype == np.float32 else np.float64))
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix if (np.abs(matrix.data) <= np.float64(LARGEST)).all() else None


def stand_in(positions: np.ndarray) -> Any:
    """The table that stands for the rows at these positions."""
    return csr_array(np.repeat(positions[:, None], _STAND_IN_WIDTH, axis=1))


def distinct_rows(matrix: Any) -> tuple[Any, np.ndarray]:
    """The distinct rows, in an order that follows their content, and each row's place there."""
    ends = matrix.indptr[1:-1]
    parts = zip(np.split(matrix.indices, ends), np.split(matrix.data, ends), strict=True)
    keys = np.array([columns.tobytes() + values.tobytes() for columns, values in parts], object)
    _, firsts, positions = np.unique(keys, return_index=True, return_inverse=True)
    return matrix[firsts], positions


def stand_in_params(params: Params) -> Params:
    """Settings under which fitting the stand-in searches nothing."""
    k = 1 if params.n_neighbors == "auto" else params.n_neighbors
    return replace(params, n_neighbors=k, metric="euclidean", p=2)


def notify_if_unscaled(matrix: Any, params: Params) -> None:
    """As for the dense table, whose columns are judged by the mean size of what is not zero."""
    used, places, counts = np.unique(matrix.indices, return_inverse=True, return_counts=True)
    sizes = np.bincount(places, np.abs(matrix.data)) / counts
    fields = tuple(Field(f"x{column}", "number") for column in used)
    notices.notify_if_unscaled(Table(fields, sizes[None]), params, True, {})


def with_rows(fits: FitSet, distinct: Any, params: Params, ks: list[int] | None) -> FitSet:
    """The stand-in's fits, searching the real rows. Without `ks`, each chooses its k if asked."""
    precisions = np.full(distinct.shape[1], Field("", "number").precision)
    fractional = distinct.indices[distinct.data % 1 != 0]
    precisions[fractional] = number_field("", distinct.data).precision
    distinct = distinct.astype(np.float64)
    params = replace(fits.params, n_neighbors=params.n_neighbors, metric=params.metric, p=params.p)
    found = []
    for position, fit in enumerate(fits.fits):
        knn = SparseKNN(fit.knn.data, fit.learned, params, distinct, precisions)
        rules, sweep = textbook.candidate_rules(fit.data, fit.splits, params), None
        if ks is None and len(rules) > 1:
            sweep = textbook.sweep([(knn, knn.data)], rules)
        rule = sweep.best() if sweep else rules[0]
        chosen = knn.with_rule(replace(rule, k=ks[position]) if ks else rule)
        found.append(Fit(params, fit.data, fit.splits, chosen.learned))
        found[-1].knn, found[-1].sweep = chosen, sweep
        if sweep:
            notices.notify_of_limits(found[-1])
    return replace(fits, fits=tuple(found))


def asking(fits: FitSet, matrix: Any) -> FitSet:
    """The same fits, for queries that stand for the rows of this matrix."""
    found = tuple(replace(fit) for fit in fits.fits)
    for new, old in zip(found, fits.fits, strict=True):
        new.knn = sparse_knn(old).asking(matrix)
    return replace(fits, fits=found)


def sparse_knn(fit: Fit) -> SparseKNN:
    assert isinstance(fit.knn, SparseKNN)
    return fit.knn
