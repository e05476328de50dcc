"""Neighbours as the sparse graphs that scikit-learn takes."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn import get_config

from nearwise.errors import InputError


def check_mode(mode: str) -> None:
    if mode not in ("connectivity", "distance"):
        raise InputError(  # in scikit-learn's words, as `NearestNeighbors.kneighbors_graph` has
            'Unsupported mode, must be one of "connectivity", or "distance" '
            f'but got "{mode}" instead'
        )


def graph(distances: Any, rows: np.ndarray, offsets: np.ndarray, width: int, mode: str) -> Any:
    """A CSR matrix of ones or distances, of the kind that scikit-learn is set to use."""
    is_array = get_config().get("sparse_interface") == "sparray"
    kind = sparse.csr_array if is_array else sparse.csr_matrix
    values = distances.ravel() if mode == "distance" else np.ones(rows.size)
    return kind((values, rows.ravel(), offsets), shape=(len(offsets) - 1, width))
