"""Turn the caller's arrays into what the kernels take, or say what is wrong with them."""

from numbers import Integral
from typing import Any

import numpy as np

from nearwise.errors import InputError

MAX_ROWS = 2**30


class _Alias:
    """A read-only array without that flag, for which Numba would compile its readers again."""

    def __init__(self, array: np.ndarray) -> None:
        self.owner = array
        self.__array_interface__ = array.__array_interface__ | {"data": (array.ctypes.data, False)}


def as_matrix(values: Any, name: str, width: int | None = None) -> np.ndarray:
    """A C-ordered float64 matrix with at least one column, copied only if need be."""
    try:
        if type(values) is not np.ndarray and np.ma.isMaskedArray(values) and values.mask.any():
            raise ValueError("it has masked cells")
        matrix = np.asarray(values)
        if matrix.dtype.kind in "cmM":
            raise TypeError(f"it holds {matrix.dtype}")
        matrix = np.asarray(matrix, np.float64, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be a dense matrix of real numbers: {error}") from error
    if matrix.ndim != 2 or matrix.shape[1] == 0:
        raise InputError(
            f"{name} has the shape {matrix.shape}, but needs rows and at least one column. "
            "Write one row as [row], and one column as column[:, None]."
        )
    if width is not None and matrix.shape[1] != width:
        raise InputError(
            f"{name} has {matrix.shape[1]} columns, but the index has {width}. "
            "Give the same columns in the same order."
        )
    if len(matrix) > MAX_ROWS:
        raise InputError(f"{name} has {len(matrix):,} rows, but the limit is {MAX_ROWS:,}.")
    if not matrix.flags.aligned:
        return matrix.copy()
    return matrix if matrix.flags.writeable else np.asarray(_Alias(matrix))


def require_finite(matrix: np.ndarray, name: str) -> np.ndarray:
    """Refuse NaN and infinity, naming the first."""
    finite = np.isfinite(matrix)
    if not finite.all():
        row, column = np.unravel_index(finite.argmin(), matrix.shape)
        raise InputError(
            f"{name}[{row}, {column}] is {matrix[row, column]}, but distances need finite numbers. "
            "Fill it in or drop the row."
        )
    return matrix


def require_k(k: Any, most: int | None = None, rows: str = "rows") -> int:
    """Refuse a k that is not a whole number from 1 to `most`."""
    if not isinstance(k, Integral) or isinstance(k, bool) or k < 1:
        raise InputError(f"k is {k!r}, but it must be a whole number of 1 or more.")
    if most is not None and int(k) > most:
        raise InputError(f"k is {k}, but the index has only {most:,} {rows}. Ask for fewer.")
    return int(k)


def as_radii(radius: Any, count: int) -> np.ndarray:
    """(count,) radii, from one for all queries or one for each."""
    given = np.asarray(radius)
    if given.dtype.kind not in "iuf" or not (given >= 0).all():
        raise InputError(f"radius is {radius!r}, but it must be a number of 0 or more.")
    return as_vector(given if given.ndim else np.full(count, given), "radius", count, np.float64)


def as_vector(values: Any, name: str, length: int, dtype: type) -> np.ndarray:
    vector: np.ndarray = np.asarray(values, dtype)
    if vector.shape != (length,):
        raise InputError(f"{name} has the shape {vector.shape}, but needs {length:,} values.")
    return vector
