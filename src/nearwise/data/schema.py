"""Each column's type and role, by which any table becomes a `Dataset` or `Queries`."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from nearwise.data.dataset import Dataset, Response, take_rows
from nearwise.data.exposure import AMOUNT_ROLES, at_risk_only, read_amounts
from nearwise.data.frame import Frame
from nearwise.data.predictors import LEFT_OUT
from nearwise.data.sampling import hash_rows
from nearwise.data.table import Column, Field, Table
from nearwise.errors import InputError, at_command_line, option, suggestion
from nearwise.params import ROLES
from nearwise.records import require


class Queries(NamedTuple):
    """m rows to predict."""

    values: np.ndarray  # (m, predictors)
    exposures: np.ndarray | None  # (m,) what each row's rate is multiplied by
    groups: np.ndarray | None  # (m,) codes of the `by` column
    at_risk: np.ndarray | None = None  # (m,) the exposure column, which an offset may stand in for
    is_new: np.ndarray | None = None  # (m,) True for a new table; None for the training table

    def take(self, rows: np.ndarray | slice) -> "Queries":
        return take_rows(self, rows)

    def fingerprints(self, *also: np.ndarray) -> np.ndarray:
        """(m,) hashes, equal for rows that must get the same prediction and agree in `also`."""
        arrays = [array for array in self._replace(is_new=None) if array is not None]
        return hash_rows(*map(_coarsened, [*arrays, *also]))


def _coarsened(values: np.ndarray) -> np.ndarray:
    """Without the last digits, which a workbook or a float32 column loses. Whole numbers stay."""
    with np.errstate(over="ignore"):
        return np.where(np.abs(values) < 2**24, values.astype(np.float32), np.rint(values))


class Schema(Struct, frozen=True):
    """Each column's type and role, by which any table is read as the training table was."""

    inputs: tuple[str, ...]  # the names of the training table's columns, in order
    named: bool  # False if those names were made up for an array
    fields: tuple[Field, ...]  # the predictors
    roles: dict[str, str]  # a column's name, by role
    by: Field | None  # the column whose levels each have a model
    multipliers: tuple[str, ...]  # the exposure, the offset or both
    left_out: dict[str, str]  # why, by column
    flat: bool = True  # whether y was one-dimensional
    missing: tuple[float, ...] = ()  # the user's codes for missing, which no weight or exposure is

    @property
    def needed(self) -> list[str]:
        """The columns that a table must have to be predicted."""
        routing = [self.roles[role] for role in ("by", "exposure", "offset") if role in self.roles]
        return [*(name for field in self.fields for name in field.inputs), *routing]

    @property
    def naming(self) -> list[str]:
        """The ID column, or else those that were left out because they identify rows."""
        if "id" in self.roles:
            return [self.roles["id"]]
        return [name for name, why in self.left_out.items() if why == LEFT_OUT["identifier"]]

    def amounts(self, frame: Frame) -> dict[str, Column]:
        """By role, a table's weights, exposures and offsets."""
        return {
            role: Column(Field(name, "number"), read_amounts(frame, name, self.missing))
            for role, name in self.roles.items()
            if role in AMOUNT_ROLES
        }

    def dataset(
        self,
        frame: Frame,
        response: Response,
        outcomes: np.ndarray,
        table: Table | None = None,
        amounts: Mapping[str, Column] | None = None,
    ) -> Dataset:
        """The rows of a table or a partition that have an outcome, a weight and an exposure.

        Its predictors (`table`) and its `amounts` are read unless they are given. Each row is its
        own unit of validation.
        """
        amounts = self.amounts(frame) if amounts is None else amounts
        weights = amounts["weight"].values if "weight" in amounts else np.ones(frame.height)
        outcomes = at_risk_only(frame, amounts, response, np.where(weights > 0, outcomes, np.nan))
        rows = np.flatnonzero(~np.isnan(outcomes))
        table = Table(self.fields, frame.conform(self.fields)) if table is None else table
        table = table if len(rows) == len(table) else table.take(rows)
        by_name = {
            amounts[role].field.name: amounts[role] for role in AMOUNT_ROLES if role in amounts
        }
        exposures = self._exposures(lambda name: by_name[name].values[rows])
        return Dataset(
            table, response, rows, outcomes[rows], weights[rows], exposures, "rows", rows
        )

    def queries(self, frame: Frame) -> Queries:
        """Read a new table as the training table was read."""
        values, _, groups, _, is_new = self.search_queries(frame)
        if (name := self.roles.get("exposure")) and name not in frame.names:
            hint = suggestion(name, sorted(set(frame.names) - set(self.needed)))
            ones = option("set", f"{name}=1") if at_command_line.get() else "a column of ones"
            raise InputError(
                f"The model needs the exposure {name!r}, which this table lacks. "
                f"{hint or f'Add it, or {ones} to predict rates.'}"
            )
        if (name := self.roles.get("offset")) and name not in frame.names:
            hint = suggestion(name, sorted(set(frame.names) - set(self.needed)))
            raise InputError(
                f"The model needs the offset {name!r}, which this table lacks. "
                f"{hint or 'Add the predictions of the model that this one adjusts.'}"
            )
        queries = self.with_exposures(
            values, groups, lambda name: read_amounts(frame, name, self.missing)
        )
        return queries._replace(is_new=is_new)

    def search_queries(self, frame: Frame) -> Queries:
        """Only what finds a new table's neighbours, so without an exposure or an offset."""
        frame.match(self.inputs, self.named)
        values = frame.conform(self.fields, are_predictors=True)
        groups = None if self.by is None else frame.conform([self.by])[:, 0]
        return Queries(values, None, groups, is_new=np.ones(len(values), bool))

    def with_exposures(
        self, values: np.ndarray, groups: np.ndarray | None, read: Callable[[str], np.ndarray]
    ) -> Queries:
        """Queries whose exposures come from the columns that `read` gives by name."""
        at_risk = read(self.roles["exposure"]) if "exposure" in self.roles else None
        exposures = self._exposures(read)
        if exposures is not None and at_risk is not None:
            exposures = exposures * (at_risk > 0)  # whatever an offset says
        return Queries(values, exposures, groups, at_risk)

    def _exposures(self, read: Callable[[str], np.ndarray]) -> np.ndarray | None:
        return np.prod(list(map(read, self.multipliers)), axis=0) if self.multipliers else None

    def check(self) -> None:
        require(set(self.roles) <= set(ROLES), "a role is unknown")
        require(set(self.needed) <= set(self.inputs), "a predictor is not an input")
        require(self.roles.get("by") == (self.by and self.by.name), "the groups have no column")
