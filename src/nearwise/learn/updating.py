"""Adding rows to a fitted table without learning again.

The new rows become neighbours. k, an automatic model's distance and trend, and the calibration of
intervals stay as they were. What a fit merely reads off its rows is read again: a textbook model's
scaling, the outliers, and the keys that keep copies, groups and later rows apart.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict, replace

from nearwise.data import appending
from nearwise.data.appending import Outcomes, stacked
from nearwise.data.arguments import Targets
from nearwise.data.blocks import separate_rows
from nearwise.data.copies import ValidationKeys, separate
from nearwise.data.dataset import TEST, TRAINING, UNUSED, Dataset, Splits
from nearwise.data.exposure import at_risk_only
from nearwise.data.frame import Frame, Place
from nearwise.data.outliers import mark_outliers
from nearwise.data.table import Column, Field
from nearwise.data.training import notify_of_rows_left_out, read_times
from nearwise.errors import InputError
from nearwise.knn.curves import Knots
from nearwise.learn import notices
from nearwise.learn.cross_validation import split, splits_from_marks
from nearwise.learn.fit import OVERALL, Fit
from nearwise.learn.fitset import FitSet
from nearwise.learn.fitting import fits_by_group
from nearwise.learn.repeats import rows_to_add
from nearwise.learn.textbook import scaled_encoder


def add_rows(
    fits: FitSet, frame: Frame, targets: Targets, given: Mapping[str, Any], repeats: bool
) -> FitSet:
    """Other fits, which have the frame's rows too. `given` is as for `read_new_roles`."""
    old = _with_weights(fits) if "weight" in given else fits
    schema, params = old.schema, old.params
    if "group" in given and "group" not in schema.roles:
        raise appending.refuse_groups()
    table = appending.read_new_predictors(frame, schema.fields)
    extras = appending.read_new_roles(frame, schema, old.extras, params, given)
    roles = {role: extras.column(name) for role, name in schema.roles.items()}
    weighted = roles["weight"].values > 0 if "weight" in roles else np.ones(frame.height, bool)
    outcomes = []
    for (source, name), response in zip(targets, old.responses, strict=True):
        found = appending.read_new_outcomes(source, name, response, params, weighted)
        outcomes.append(found._replace(values=at_risk_only(frame, roles, *found)))
    if all(np.isnan(each.values).all() for each in outcomes):
        raise InputError(f"No new row has a usable value of {old.responses[0].name!r} to add.")
    marks = _marks(roles.get("split"), frame)

    kept = np.arange(frame.height) if repeats else rows_to_add(old, table, extras, outcomes, frame)
    if not len(kept):
        return fits
    table, extras = stacked(old.table, table.take(kept)), stacked(old.extras, extras.take(kept))
    by = schema.by and extras.column(schema.by.name).field
    unknown = np.full(len(kept), np.nan)  # as the identifiers themselves were never kept
    new = replace(
        old,
        schema=replace(schema, fields=table.fields, by=by),
        table=table,
        extras=extras,
        identifiers={name: np.append(codes, unknown) for name, codes in old.identifiers.items()},
    )

    def place(row: int) -> str:
        return frame.place(int(kept[row - len(old.table)]))

    grown: list[Fit] = []
    for fit, (response, values) in zip(old.overall, outcomes, strict=True):
        unusable = kept[np.isnan(values[kept]) & weighted[kept]]
        reason = f"no usable {response.name!r}" + " or no exposure" * bool(schema.multipliers)
        notify_of_rows_left_out(len(unusable), reason, [response.name], unusable)
        grown += _add_to_target(new, fit, Outcomes(response, values[kept]), marks[kept], place)
    new.fits = tuple(grown)
    new.calibrate_as(fits)
    return new


def _with_weights(fits: FitSet) -> FitSet:
    """The fits with a column of weights, in which rows that had none have 1."""
    if "weight" in fits.schema.roles:
        return fits
    field = Field("(sample_weight)", "number")
    schema = replace(fits.schema, roles=fits.schema.roles | {"weight": field.name})
    extras = fits.extras.with_column(field, np.ones(len(fits.extras)))
    return replace(fits, schema=schema, extras=extras)


def _marks(column: Column | None, frame: Frame) -> np.ndarray:
    """(rows,) the marks that the new rows come with; without any, they are training rows."""
    if column is None or column.field.name not in frame.names:
        return np.full(frame.height, TRAINING, np.int8)
    return splits_from_marks(column, frame.place).marks[0]


def _add_to_target(
    fits: FitSet, overall: Fit, outcomes: Outcomes, marks: np.ndarray, place: Place
) -> list[Fit]:
    """One response's fits. `fits` has the longer tables, but still the old fits."""
    first, params = len(fits.table) - len(marks), overall.params
    data = _dataset(fits, overall.data, outcomes)
    marks = np.append(np.full(first, UNUSED, np.int8), marks)
    data = _with_keys(fits, data, _longer(overall.splits, data, marks), place)
    grown = [_grown(overall, data, marks)]
    if by := fits.by_column:
        data = grown[0].data
        if params.cap is not None:
            data = replace(data, loading=data.take(grown[0].pool).cap_loading(params.cap))
        codes = by.values[data.rows]
        order = np.argsort(codes, kind="stable")
        bounds = np.searchsorted(codes[order], np.arange(len(by.field.levels) + 1))
        for fit in fits.fits:
            if fit.group != OVERALL and fit.data.response.name == data.response.name:
                own = order[bounds[fit.group] : bounds[fit.group + 1]]
                grown.append(_grown(fit, data.take(own), marks))
        if not params.automatic and params.n_neighbors != "auto":  # so there is nothing to learn
            grown += _new_groups(grown, by, first)
    _notify_of_outliers([fit.data for fit in grown], overall, first, place)
    return sorted(grown, key=lambda fit: fit.group)


def _dataset(fits: FitSet, old: Dataset, new: Outcomes) -> Dataset:
    """The usable rows, old and new, as yet without their keys."""
    usable, before = np.flatnonzero(~np.isnan(new.values)), old.outcomes
    rows = np.append(old.rows, len(fits.table) - len(new.values) + usable)
    if new.response.classes != old.response.classes:
        codes = np.array([new.response.classes.index(each) for each in old.response.classes], float)
        before = codes[before.astype(np.int64)]
    weight, exposures = fits.schema.roles.get("weight"), fits.training_queries().exposures
    return Dataset(
        table=fits.table if len(rows) == len(fits.table) else fits.table.take(rows),
        response=new.response,
        rows=rows,
        outcomes=np.append(before, new.values[usable]),
        weights=fits.extras.column(weight).values[rows] if weight else np.ones(len(rows)),
        exposures=None if exposures is None else exposures[rows],
        separation="rows",
        keys=rows,
    )


def _with_keys(fits: FitSet, data: Dataset, splits: Splits, place: Place) -> Dataset:
    """As `TrainingTable` finds them, from what the model has kept of each column."""
    rows, copies = data.rows, fits.params.copies
    columns = {role: fits.extras.column(name) for role, name in fits.schema.roles.items()}
    roles = {role: column.values[rows] for role, column in columns.items()}
    times = read_times(columns["time"], rows, place) if "time" in columns else None
    ids = [roles.pop("id")] if "id" in roles else []
    unique = np.arange(len(fits.table))  # stands for an identifier that never repeats
    ids += [fits.identifiers.get(name, unique)[rows] for name in sorted(fits.schema.left_out)]
    judged = splits.marks[0] != TEST

    def keys_of(values: np.ndarray) -> ValidationKeys:
        apart = roles.get("group"), times, copies, slice(None) if judged.all() else judged
        return separate(values, data.outcomes, *apart, ids, [*roles.values()])

    keys = separate_rows(data.table, keys_of, copies == "auto")
    return replace(data, separation=keys.separation, keys=keys.keys, groups=keys.groups)


def _longer(splits: Splits, data: Dataset, marks: np.ndarray) -> Splits:
    """With marks for the data's new rows. A user's several splits never named those."""
    new, count = marks[data.rows[splits.marks.shape[1] :]], len(splits.marks)
    block = new[None] if count == 1 else np.full((count, len(new)), UNUSED, np.int8)
    return replace(splits, marks=np.hstack([splits.marks, block]))


def _grown(fit: Fit, data: Dataset, marks: np.ndarray) -> Fit:
    """The fit with these rows, which begin with its own."""
    params, splits = fit.params, _longer(fit.splits, data, marks)
    # Folds are drawn again. A holdout is not, or it would take in rows that were learned from.
    if isinstance(splits.setting, int):
        splits = split(data, splits.setting, params.random_state)
    data = mark_outliers(data, splits.pool(refit=True))
    if params.automatic:
        pairs = enumerate(zip(fit.data.table.fields, data.table.fields, strict=True))
        known = {j: len(old.levels) for j, (old, new) in pairs if old.levels != new.levels}
        learned = _knowing_only(fit.learned, known) if known else fit.learned
    else:
        encoder = scaled_encoder(data.take(splits.pool(params.refit)), params)
        learned = replace(fit.learned, encoder=encoder)
    if data.response.classes != fit.data.response.classes:
        fit = replace(fit, track_record=None)  # which has a term for each class
    added = fit.added + len(data) - len(fit.data)
    return replace(fit, data=data, splits=splits, learned=learned, calibration=None, added=added)


def _knowing_only(record: Any, levels: dict[int, int]) -> Any:
    """What was learned, with all its curves told how many of these fields' levels they know."""
    if isinstance(record, Knots):
        return replace(record, known_levels=levels | record.known_levels)
    if not isinstance(record, Struct):
        return record
    return replace(record, **{k: _knowing_only(part, levels) for k, part in asdict(record).items()})


def _new_groups(fits: list[Fit], by: Column, first: int) -> Iterator[Fit]:
    """Fits for the groups that had none, and have gained rows from number `first` on."""
    overall = fits[0]
    wanted = np.setdiff1d(by.values[first:], [fit.group for fit in fits])
    marks = np.full((len(overall.splits.marks), len(by.values)), UNUSED, np.int8)
    marks[:, overall.data.rows] = overall.splits.marks
    validation = overall.splits.setting or Splits(marks, overall.splits.description)
    codes = np.where(np.isin(by.values, wanted), by.values, np.nan)
    return fits_by_group(overall, Column(by.field, codes), validation)


def _notify_of_outliers(parts: list[Dataset], fit: Fit, first: int, place: Place) -> None:
    """Of the new rows only, as the others were named when they came."""
    named = np.concatenate([part.rows[part.is_outlier & (part.rows < first)] for part in parts])
    parts = [part.take(np.flatnonzero(~np.isin(part.rows, named))) for part in parts]
    notices.notify_of_outliers(parts, fit.params, place)
