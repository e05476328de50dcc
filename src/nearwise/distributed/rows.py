"""Some of a table's rows, as a shard holds, sends and saves them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import asdict

from nearwise.data.dataset import Dataset, Outliers, take_optional
from nearwise.data.sampling import hash_rows
from nearwise.data.table import Table
from nearwise.params import Params
from nearwise.records import require, require_array

_SAVED = ("rows", "outcomes", "weights", "exposures", "keys", "groups")


class TablePart(Dataset, frozen=True):
    """Rows whose weights in a vote are those that they have in the whole table."""

    mean_weight: float = 1.0  # of the table's `raw_weights`, times any class weights

    def votes(self, params: Params) -> tuple[np.ndarray, np.ndarray]:
        values, sample_weights = super().votes(params)
        raw = raw_weights(self, params)
        if params.class_weight:
            raw = raw * self.class_weights(params)[self.outcomes.astype(np.int64)]
        return values, sample_weights * (raw.mean() / self.mean_weight)


class Votes(Dataset, frozen=True):
    """Rows whose outcomes and weights are already what `votes` gave. Each may stand for many."""

    def votes(self, params: Params) -> tuple[np.ndarray, np.ndarray]:
        return self.outcomes, self.weights


def raw_weights(data: Dataset, params: Params) -> np.ndarray:
    """(n,) weight × exposure, cut for any outlier whose vote is limited."""
    weights = data.weights * data.sizes
    return weights * data.outliers.factors if data.outliers and params.automatic else weights


class Rows(NamedTuple):
    """A `TablePart` with any IDs, or `Votes` with the number of rows that each stands for."""

    data: Dataset
    ids: np.ndarray | None = None  # (n,) text, which is empty where there is none
    copies: np.ndarray | None = None  # (n,)

    @property
    def n_rows(self) -> int:
        return len(self.data) if self.copies is None else int(self.copies.sum())

    def take(self, positions: np.ndarray) -> "Rows":
        others = (take_optional(array, positions) for array in (self.ids, self.copies))
        return Rows(self.data.take(positions), *others)

    @staticmethod
    def join(parts: Sequence["Rows"]) -> "Rows":
        data, *others = zip(*parts, strict=True)
        joined = (None if arrays[0] is None else np.concatenate(arrays) for arrays in others)
        return Rows(Dataset.join(data), *joined)

    def pooled(self, params: Params, by_key: bool) -> tuple[np.ndarray, "Rows"]:
        """Identical rows as one with their mean vote, and the position of the first of each.

        Rows of different classes stay apart, as do those of different keys if `by_key`.
        """
        data, (votes, weights) = self.data, self.data.votes(params)
        apart = [votes * bool(data.response.classes), *([data.keys, data.units] if by_key else [])]
        hashes = hash_rows(data.table.values, *apart)
        _, firsts, pools = np.unique(hashes, return_index=True, return_inverse=True)
        totals = np.bincount(pools, weights)
        means = (
            votes[firsts] + np.bincount(pools, weights * (votes - votes[firsts][pools])) / totals
        )
        pool = Votes(
            data.table.take(firsts),
            data.response,
            data.rows[firsts],
            means,
            totals,
            None,
            data.separation,
            data.keys[firsts],
            take_optional(data.groups, firsts),
        )
        return firsts, Rows(pool, copies=np.bincount(pools, self.copies))

    def to_array(self) -> np.ndarray:
        """A record for each row of a `TablePart`; for `Votes`, the matrix of folder version 1."""
        data = self.data
        if self.copies is not None:
            return np.column_stack(
                [data.table.values, data.outcomes, data.weights, self.copies, data.keys]
            )
        columns = {name: getattr(data, name) for name in _SAVED}
        columns |= {"values": data.table.values, "ids": self.ids}
        columns |= asdict(data.outliers) if data.outliers else {}
        columns = {name: array for name, array in columns.items() if array is not None}
        types = [(name, array.dtype, array.shape[1:]) for name, array in columns.items()]
        return np.rec.fromarrays(list(columns.values()), types)

    @classmethod
    def from_array(cls, array: np.ndarray, like: Dataset, mean_weight: float | None) -> "Rows":
        """Undo `to_array`, for rows of the same kind as `like`. Raises ValueError if they are not.

        There is no `mean_weight` in version 1.
        """
        fields, response = like.table.fields, like.response
        if mean_weight is None:
            require_array(array, "f8", None, like.table.values.shape[1] + 4, missing=True)
            require_array(array[:, -2:], "f8", None, 2, within=(0, 2**40))
            votes, weights, copies, keys = array[:, -4:].T.copy()
            require((copies > 0).all(), "a row has no weight")
            table, places = Table(fields, array[:, :-4].copy()), np.arange(len(array))
            data = Votes(table, response, places, votes, weights, None, "rows", keys.astype(int))
            rows = cls(data, copies=copies)
        else:
            saved = {name: array[name].copy() for name in array.dtype.names or ()}
            wanted = {"values", *(name for name in _SAVED if getattr(like, name) is not None)}
            wanted |= {"limits", "factors"} if like.outliers else set()
            require(saved.keys() - {"ids"} == wanted, "it has other columns than the model")
            ids = saved.get("ids")
            require(ids is None or (ids.dtype.kind, ids.ndim) == ("U", 1), "an ID is not text")
            part = TablePart(
                Table(fields, saved["values"]),
                response,
                separation=like.separation,
                outliers=like.outliers and Outliers(saved["limits"], saved["factors"]),
                mean_weight=mean_weight,
                **{name: saved.get(name) for name in _SAVED},  # type: ignore[arg-type]
            )
            rows = cls(part, ids)
        rows.data.table.check()
        rows.data.check()
        return rows
