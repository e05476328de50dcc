"""Reading a training table: its `Schema`, and a `Dataset` for each target."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from msgspec.structs import replace

from nearwise.data.arguments import Targets
from nearwise.data.blocks import separate_rows
from nearwise.data.copies import ValidationKeys, separate
from nearwise.data.dataset import Dataset, Response
from nearwise.data.exposure import AMOUNT_ROLES, choose_multipliers, read_amounts
from nearwise.data.frame import Frame, Place, side_frame
from nearwise.data.missing_codes import given_codes
from nearwise.data.predictors import read_predictors, with_dates
from nearwise.data.responses import read_numeric_target, read_response
from nearwise.data.roles import named_like_id
from nearwise.data.schema import Schema
from nearwise.data.table import Column, Field, Table
from nearwise.errors import InputError, notify, option
from nearwise.params import Params, invalid
from nearwise.wording import counted

_LABEL_ROLES = ("id", "by", "group", "split")
_PREDICTION_ROLES = ("by", "exposure", "offset")  # which new rows need too
_ARGUMENTS = {"weight": "sample_weight", "group": "groups", "split": "validation"}


class TrainingTable:
    """A table, or a sample of one, with the schema that is inferred from it.

    Parameters
    ----------
    frame : Frame
    targets : list of (Frame, str)
        Each target's name and where it is: in `frame`, or in a frame beside it.
    columns : mapping of str to Column
        By role, as `read_roles` gives them.
    params : Params
    test_rows : ndarray of int, optional
        These influence nothing, not even which columns are used or which classes there are.

    Attributes
    ----------
    schema : Schema
    table : Table
        The predictors of every row.
    feature_weights : dict of str to float
    missing : dict of str to tuple of float
        The codes for missing of each predictor and target that has any.
    """

    def __init__(
        self,
        frame: Frame,
        targets: Targets,
        columns: Mapping[str, Column],
        params: Params,
        test_rows: np.ndarray | None = None,
    ) -> None:
        self.frame, self.columns, self._params = frame, columns, params
        roles = {role: column.field.name for role, column in columns.items()}
        own_targets = _targets_in(frame, targets)
        _check_roles(roles, own_targets)
        self._is_test = np.zeros(frame.height, bool)
        if test_rows is not None:
            self._is_test[test_rows] = True

        outcomes = [source.column(name) for source, name in targets]
        judged = np.any([~np.isnan(values) for _, values in outcomes], axis=0) & ~self._is_test
        for role in columns.keys() & AMOUNT_ROLES:
            judged &= columns[role].values > 0
        self.table, self.feature_weights, left_out, self.missing = read_predictors(
            frame, params, own_targets, roles, np.flatnonzero(judged), outcomes
        )
        multipliers = tuple(roles[role] for role in ("offset", "exposure") if role in roles)
        if len(multipliers) == 2:
            source, name = targets[0]
            first = read_numeric_target(source, name, params, self.missing.get(name, ()))
            first = np.where(judged, first, np.nan)
            multipliers = choose_multipliers(columns["offset"], columns["exposure"], first)
        self.schema = Schema(
            inputs=tuple(name for name in frame.names if not (frame.named and name in own_targets)),
            named=frame.named,
            fields=self.table.fields,
            roles=roles,
            by=columns["by"].field if "by" in columns else None,
            multipliers=multipliers,
            left_out=left_out,
            missing=given_codes("missing", params.missing),
        )

    def dataset(self, source: Frame, name: str) -> Dataset:
        """One target's usable rows, with their units of validation. Notices count the others."""
        weighted = np.ones(self.frame.height, bool)
        if (weights := self.columns.get("weight")) and not (weighted := weights.values > 0).any():
            raise InputError(
                f"Every weight in {weights.field.name!r} is zero. Some row needs a positive one."
            )
        response, outcomes = self._read_target(source, name, weighted)
        data = self.schema.dataset(self.frame, response, outcomes, self.table, self.columns)
        if not len(data):
            raise InputError("The exposure or offset is 0 on every row. Some must be positive.")
        unknown = np.flatnonzero(weighted & np.isnan(outcomes))
        notify_of_rows_left_out(len(unknown), f"no usable {name!r}", [name], unknown)
        idle = np.setdiff1d(np.flatnonzero(~np.isnan(outcomes)), data.rows, assume_unique=True)
        reason = "an exposure or offset of 0"
        notify_of_rows_left_out(len(idle), reason, self.schema.multipliers, idle)
        keys = self._validation_keys(data)
        return replace(data, separation=keys.separation, keys=keys.keys, groups=keys.groups)

    def role_table(self) -> Table:
        """The roles' columns, each once. One with two roles is typed for the one that predicts."""
        by_need = sorted(self.columns, key=lambda role: role in _PREDICTION_ROLES)
        distinct = {self.schema.roles[role]: self.columns[role] for role in by_need}
        return Table.of(distinct.values(), self.frame.height)

    def repeated_identifiers(self) -> dict[str, np.ndarray]:
        """For each unused identifier in which a value repeats, numbers that are equal where it is.

        The search for leaks needs to know which rows share an identifier, but not the identifier.
        """
        found = {}
        excluded = filter(named_like_id, self.frame.resolve_all(self._params.exclude))
        for name in (*self.schema.left_out, *excluded):
            values = self.frame.column(name).values
            distinct, codes = np.unique(values, return_inverse=True, equal_nan=False)
            if len(distinct) < len(codes):
                found[name] = np.where(np.isnan(values), np.nan, codes)
        return found

    def _read_target(
        self, source: Frame, name: str, weighted: np.ndarray
    ) -> tuple[Response, np.ndarray]:
        """The response, as the training rows show it, and the (rows,) outcomes of all rows."""
        train, missing = weighted & ~self._is_test, self.missing.get(name, ())
        response, outcomes = read_response(source, name, self._params, train, missing)
        if (test := weighted & self._is_test).any():
            values = source.conform([response.field])[:, 0]
            unseen = (values < 0) & bool(response.classes)
            outcomes[test] = np.where(unseen, np.nan, values)[test]
            if count := int((unseen & test).sum()):
                finding = f"No training row has the class of {counted(count, 'test row')}."
                notify("unseen_class", finding, [name])
        return response, outcomes

    def _validation_keys(self, data: Dataset) -> ValidationKeys:
        rows, copies, place = data.rows, self._params.copies, self.frame.place
        roles = {role: column.values[rows] for role, column in self.columns.items() if role != "id"}

        def keys_of(predictors: np.ndarray) -> ValidationKeys:
            return separate(
                predictors,
                data.outcomes,
                roles.get("group"),
                read_times(self.columns["time"], rows, place) if "time" in roles else None,
                copies,
                ~self._is_test[rows] if self._is_test.any() else slice(None),
                (values[rows] for values in self._ids()),  # read only if rows repeat
                list(roles.values()),
            )

        keys = separate_rows(data.table, keys_of, copies == "auto")
        if keys.copies and copies == "auto":
            notify_of_copies(
                f"{keys.copies:,} rows are copies of other rows, more than coincidence explains."
            )
        if keys.ungrouped:
            notify(
                "copies_across_groups",
                f"{keys.ungrouped:,} rows have copies in other groups, which link most of them. "
                "So each is validated without its copies, in place of its group.",
                columns=[self.schema.roles["group"]],
                remedy="Check the groups.",
            )
        return keys

    def _ids(self) -> Iterator[np.ndarray]:
        if "id" in self.columns:
            yield self.columns["id"].values
        for name in sorted(self.schema.left_out):
            yield self.frame.column(name).values


def read_times(column: Column, rows: np.ndarray, place: Place) -> np.ndarray:
    """The times of these rows, which must all have one."""
    field = column.field
    try:
        times = with_dates(column).values[rows]
    except InputError:
        raise InputError(
            f"{field.name!r} holds text, such as {field.levels[0]!r}, which has no order "
            f"in time. Use dates or numbers, or {option('time', 'row')} for row order."
        ) from None
    if len(bad := rows[np.isnan(times)]):
        raise InputError(f"{place(bad[0])}: the time {field.name!r} is missing. Fill it in.")
    return times


def read_roles(frame: Frame, params: Params) -> dict[str, Column]:
    """The column of each role that has one. A `validation` of marks has the role "split"."""
    roles, marks = params.roles, params.validation
    if (marks != "loo" and frame.named) if isinstance(marks, str) else hasattr(marks, "__len__"):
        roles["split"] = marks
    if isinstance(params.time, str) and params.time == "row" and "row" not in frame.names:
        roles["time"] = np.arange(frame.height)
    columns = {}
    for role, given in roles.items():
        source, name = _locate(frame, role, given)
        codes = given_codes("missing", params.missing) if source is frame else ()
        if role in AMOUNT_ROLES:
            columns[role] = Column(Field(name, "number"), read_amounts(source, name, codes))
        else:
            columns[role] = source.column(name, as_levels=role in _LABEL_ROLES).with_missing(codes)
    return columns


def _locate(frame: Frame, role: str, given: Any) -> tuple[Frame, str]:
    """Where a role's column is: in the table, if it is named or is one of the table's series."""
    if isinstance(given, str | int):
        return frame, frame.resolve(given)
    name: Any = getattr(given, "name", None)
    may_be_own = frame.named and name in frame.names and len(given) == frame.height
    if may_be_own and _holds(frame, side_frame(given, name, frame.height), name):
        return frame, name
    if role in _PREDICTION_ROLES:
        raise invalid(role, type(given), "the name of a column of X, which new rows have too")
    argument = _ARGUMENTS.get(role, role)
    side = side_frame(given, argument, frame.height)
    if len(side.names) != 1:
        raise InputError(f"The {role} of each row must be one value, not a table.")
    name = f"({argument})"  # in brackets, so that it is never taken for a column of X
    return side.match([name], named=False), name


def _holds(frame: Frame, side: Frame, name: str) -> bool:
    return np.array_equal(frame.column(name).values, side.column(name).values, equal_nan=True)


def _targets_in(frame: Frame, targets: Targets) -> list[str]:
    """The targets that are columns of the table, even if they were also passed beside it."""
    names = []
    for source, name in targets:
        if source is frame:
            names.append(name)
        elif frame.named and name in frame.names and _holds(frame, source, name):
            finding = f"X holds the target, {name!r}, which is not used as a predictor."
            notify("target_in_table", finding, [name])
            names.append(name)
    return names


def _check_roles(roles: Mapping[str, str], targets: list[str]) -> None:
    for role, name in roles.items():
        if name in targets:
            raise InputError(f"{name!r} cannot be both the target and the {role} column.")
    if "by" in roles and roles["by"] in (roles.get("exposure"), roles.get("offset")):
        raise InputError(f"{roles['by']!r} cannot both split the model and multiply it. Copy it.")


def notify_of_rows_left_out(
    count: int, reason: str, columns: Iterable[str], rows: Iterable[int] = ()
) -> None:
    if count:
        notify("rows_left_out", f"Left out {counted(count, 'row')} with {reason}.", columns, rows)


def notify_of_copies(finding: str) -> None:
    notify(
        "copies",
        f"{finding} They stay in the model, but may not predict each other in validation.",
        remedy=f"If they are separate cases, pass {option('copies', 'count')}.",
    )
