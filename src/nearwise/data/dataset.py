"""The rows that a model learns from, and how they are kept apart in validation."""

from collections.abc import Sequence
from typing import Any, Literal, TypeVar

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from nearwise.data.table import Field, Table, label_of
from nearwise.params import Params
from nearwise.records import require, require_array
from nearwise.search import OPEN_END, Exclusion

UNUSED, TRAINING, VALIDATION, TEST = range(4)
MAX_CLASSES = 2_000  # costs and confusions take the square of this
# Finer than `stats.RELATIVE_TIE`, which is the margin by which a threshold's costs break a tie.
_COST_TIE = 1e-12

Separation = Literal["rows", "copies", "groups", "time"]
Batch = TypeVar("Batch", bound=Any)


class Response(Struct, frozen=True):
    """The column to predict. Classes are sorted, and coded by position."""

    name: str
    classes: tuple[bool | int | float | str, ...] = ()  # none for regression
    positive: int = 1  # of two classes, the one that precision, recall and the threshold are about
    ranks: np.ndarray | None = None  # (classes,) each class's place, if they are ordered
    costs: np.ndarray | None = None  # (actual, predicted), unless the most probable class wins
    missing: tuple[float, ...] = ()  # numbers that stand for a missing outcome

    @property
    def field(self) -> Field:
        """How to read this response from another table."""
        kind: Literal["category", "number"] = "category" if self.classes else "number"
        return Field(self.name, kind, tuple(map(label_of, self.classes)), missing=self.missing)

    @property
    def order(self) -> np.ndarray:
        """The classes' codes as they are listed: from lowest to highest if they are ordered."""
        return np.arange(len(self.classes)) if self.ranks is None else np.argsort(self.ranks)

    def decide(self, estimates: np.ndarray) -> np.ndarray:
        """Amounts as they are, and probabilities as the cheapest or else most probable class."""
        if not self.classes:
            return estimates
        if self.costs is None:
            return estimates.argmax(axis=1)
        expected = estimates @ self.costs
        cheapest = expected <= expected.min(axis=1, keepdims=True) + _COST_TIE * self.costs.max()
        return np.where(cheapest, estimates, -1).argmax(axis=1)

    def restore(self, outcomes: np.ndarray) -> np.ndarray:
        """Class codes as the user's labels, and amounts as they are."""
        return np.array(self.classes)[outcomes.astype(np.int64)] if self.classes else outcomes

    def check(self) -> None:
        count = len(self.classes)
        require(count != 1 and count <= MAX_CLASSES, "the number of classes is wrong")
        require(self.positive in (0, 1), "the positive class is not a class")
        if self.ranks is not None:
            require_array(self.ranks, "i8", count, within=(0, count - 1))
        if self.costs is not None:
            require_array(self.costs, "f8", count, count, within=(0, np.inf))


class Outliers(Struct, frozen=True):
    """How an automatic model counts the few amounts that the rest cannot explain. Both are (n,)."""

    limits: np.ndarray  # what an outlier votes for: the nearest end of the other outcomes' range
    factors: np.ndarray  # of the weight: below 1 for an outlier, and 1 for any other row

    def take(self, positions: np.ndarray) -> "Outliers":
        return Outliers(self.limits[positions], self.factors[positions])


class Dataset(Struct, frozen=True):
    """n rows with a response and a positive weight. All arrays are (n,).

    In validation, a row may not use the rows of its *unit*: itself, its copies or its group. Under
    "time", keys are times, and it may use only earlier ones. Otherwise the keys number the units.
    """

    table: Table
    response: Response
    rows: np.ndarray  # positions in the user's table
    outcomes: np.ndarray  # float64: the amount, or the class's code
    weights: np.ndarray
    exposures: np.ndarray | None  # exposure × offset: what a rate is multiplied by
    separation: Separation
    keys: np.ndarray
    groups: np.ndarray | None = None  # the units, if there are both times and groups or copies
    loading: float | None = None  # what spreads the excess over a cap, if not these rows' own
    outliers: Outliers | None = None  # found once for a fit, so that all its folds agree

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def sizes(self) -> np.ndarray:
        """(n,) the exposures, or ones if there are none."""
        return np.ones(len(self)) if self.exposures is None else self.exposures

    @property
    def rates(self) -> np.ndarray:
        """(n,) the outcomes per unit of any exposure."""
        return self.outcomes / self.sizes

    @property
    def contents(self) -> tuple[np.ndarray, ...]:
        """The predictors, outcomes and any exposures: what to hash or sample the rows by."""
        exposures = () if self.exposures is None else (self.exposures,)
        return self.table.values, self.outcomes, *exposures

    @property
    def can_validate(self) -> bool:
        """Whether any row may use another."""
        return bool(self.excluded_from(self).allows_any().any())

    @property
    def has_groups_in_time(self) -> bool:
        return self.groups is not None

    @property
    def units(self) -> np.ndarray:
        return self.keys if self.groups is None else self.groups

    @property
    def is_outlier(self) -> np.ndarray:
        """(n,) whether each outcome is one that the table's tail cannot explain."""
        if self.outliers is None:
            return np.zeros(len(self), bool)
        return self.outliers.factors < 1

    def set_aside(self, cap: float | None) -> np.ndarray:
        """(n,) the outliers that nothing is learned from. A cap declares those above it real."""
        found = self.is_outlier
        if cap is not None:
            found &= self.outcomes <= cap
        if found.all():  # a small fold may hold nothing else
            found[:] = False
        return found

    def limited(self, params: Params) -> np.ndarray:
        """(n,) the outliers whose votes are limited. A textbook model limits none."""
        return self.set_aside(params.cap) & params.automatic

    def take(self, positions: np.ndarray) -> "Dataset":
        """The rows at these ascending positions."""
        if len(positions) == len(self):
            return self
        return replace(
            self,
            table=self.table.take(positions),
            rows=self.rows[positions],
            outcomes=self.outcomes[positions],
            weights=self.weights[positions],
            exposures=take_optional(self.exposures, positions),
            keys=self.keys[positions],
            groups=take_optional(self.groups, positions),
            outliers=None if self.outliers is None else self.outliers.take(positions),
        )

    @staticmethod
    def join(parts: Sequence["Dataset"]) -> "Dataset":
        """The rows of several datasets of one schema."""
        first = parts[0]
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in ("rows", "outcomes", "weights", "exposures", "keys", "groups")
            if getattr(first, name) is not None
        }
        if marks := [(p.outliers.limits, p.outliers.factors) for p in parts if p.outliers]:
            arrays["outliers"] = Outliers(*np.hstack(marks))
        table = Table(first.table.fields, np.concatenate([part.table.values for part in parts]))
        return replace(first, table=table, **arrays)

    def excluded_from(self, pool: "Dataset") -> Exclusion:
        """Which of the pool's rows each of these rows may not use."""
        if self.separation != "time":
            return Exclusion(pool.keys, self.keys, self.keys + 1)
        ends = np.full(len(self), OPEN_END)
        return Exclusion(pool.keys, self.keys, ends, pool.groups, self.groups)

    def apart_from(self, pool: "Dataset") -> Exclusion:
        """As `excluded_from`, but later rows of other units are allowed."""
        if not pool.has_groups_in_time:
            return Exclusion(pool.keys, self.keys, self.keys + 1)
        return self.excluded_from(pool)._replace(low=np.full(len(self), OPEN_END))

    def class_weights(self, params: Params) -> np.ndarray:
        """(classes,) what `class_weight` multiplies each class's rows by."""
        given = params.class_weight
        if given == "balanced":
            totals = self.class_totals(self.weights)
            return totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)
        labels = self.response.field.levels
        return np.array([given.get(label, 1.0) if given else 1.0 for label in labels])

    def class_totals(self, weights: np.ndarray) -> np.ndarray:
        return np.bincount(self.outcomes.astype(np.int64), weights, len(self.response.classes))

    def votes(self, params: Params) -> tuple[np.ndarray, np.ndarray]:
        """What each row votes for (a class, an amount or a rate), and its weight, which averages 1.

        Weighting rates by exposure makes their mean total claims over total exposure.
        """
        values, sample_weights = self.outcomes, self.weights / self.weights.max()
        if params.class_weight:
            sample_weights = sample_weights * self.class_weights(params)[values.astype(np.int64)]
        if self.outliers is not None:
            limited = self.limited(params)
            values = np.where(limited, self.outliers.limits, values)
            sample_weights = sample_weights * np.where(limited, self.outliers.factors, 1)
        if params.cap is not None:
            values = np.minimum(values, params.cap) * self.cap_loading(params.cap)
        if self.exposures is not None:
            values, sample_weights = values / self.exposures, sample_weights * self.exposures
        return values, sample_weights / sample_weights.mean()

    def cap_loading(self, cap: float) -> float:
        """What capped outcomes are multiplied by to restore the total."""
        weights = self.weights * ~self.set_aside(cap)
        capped = np.average(np.minimum(self.outcomes, cap), weights=weights)
        own = np.average(self.outcomes, weights=weights) / capped if capped > 0 else 1.0
        return self.loading or float(own)

    def check(self) -> None:
        count, classes = len(self.table), len(self.response.classes)
        require(count, "there are no training rows")
        positive = (np.finfo(float).smallest_subnormal, np.inf)
        limits = (0, classes - 1) if classes else None
        require_array(self.outcomes, "f8", count, within=limits)
        require_array(self.weights, "f8", count, within=positive)
        if self.exposures is not None:
            require(not classes, "classes have no exposure")
            require_array(self.exposures, "f8", count, within=positive)
        if self.outliers is not None:
            require(not classes, "classes have no outliers")
            require_array(self.outliers.limits, "f8", count)
            require_array(self.outliers.factors, "f8", count, within=(positive[0], 1))
        require_array(self.rows, "i8", count, within=(0, 2**40))
        for array in (self.keys, self.units):
            require_array(array, "i8", count, within=(0, 2**31 - 1))
        require(self.groups is None or self.separation == "time", "there are groups but no times")
        require((np.diff(self.rows) > 0).all(), "the rows are out of order")


class Splits(Struct, frozen=True):
    """`marks` is (splits, rows) int8. With no validation row, k is chosen by leave-one-out."""

    marks: np.ndarray
    description: str
    setting: int | float | None = None  # the number of folds, or the holdout share

    @property
    def leaves_one_out(self) -> bool:
        return not (self.marks == VALIDATION).any()

    def rows(self, mark: int) -> np.ndarray:
        """The positions of the rows that have this mark in some split."""
        return np.flatnonzero((self.marks == mark).any(axis=0))

    def pairs(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each usable split's training and validation positions."""
        pairs = [
            (np.flatnonzero(m == TRAINING), np.flatnonzero(m == VALIDATION)) for m in self.marks
        ]
        return [(train, test) for train, test in pairs if len(train) and len(test)]

    def pool(self, refit: bool) -> np.ndarray:
        """The positions of the rows that the final model uses as neighbours."""
        if len(self.marks) > 1 or refit:
            return np.flatnonzero(self.marks[0] != TEST)
        return self.rows(TRAINING)

    def take(self, positions: np.ndarray) -> "Splits":
        return Splits(self.marks[:, positions], self.description, self.setting)

    def check(self) -> None:
        require_array(self.marks, "i1", None, None, within=(UNUSED, TEST))
        require(len(self.marks) and len(self.pool(refit=False)), "there are no training rows")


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


def to_amounts(estimates: np.ndarray, exposures: np.ndarray | None) -> np.ndarray:
    """(m, ...) estimates times any (m,) exposures: rates become amounts, and all else stays."""
    return estimates if exposures is None else (estimates.T * exposures).T


def take_optional(values: np.ndarray | None, rows: np.ndarray | slice) -> np.ndarray | None:
    return None if values is None else values[rows]
