"""Arrays that have a row per query, held together: taking some rows, and joining several."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

Batch = TypeVar("Batch", bound=Any)


def take_rows(batch: Batch, rows: np.ndarray | slice) -> Batch:
    return type(batch)(*(None if array is None else array[rows] for array in batch))


def join_rows(batches: Sequence[Batch]) -> Batch:
    fields = zip(*batches, strict=True)
    return type(batches[0])(*(None if part[0] is None else np.concatenate(part) for part in fields))


def join_in_order(parts: Sequence[Any], positions: Sequence[np.ndarray]) -> Any:
    """Arrays, or dicts of arrays, joined so that each part's rows are at its positions."""
    if isinstance(parts[0], dict):
        return {name: join_in_order([part[name] for part in parts], positions) for name in parts[0]}
    joined = np.concatenate(parts)
    ordered = np.empty_like(joined)
    ordered[np.concatenate(positions)] = joined
    return ordered
