"""From a user's table to a `FitSet`: its schema, then each target's dataset, splits and model."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from nearwise.data.arguments import Targets
from nearwise.data.blocks import digests
from nearwise.data.columns import Place
from nearwise.data.dataset import TEST, TRAINING, Dataset, Response, Splits
from nearwise.data.frame import Frame
from nearwise.data.missing_codes import given_codes
from nearwise.data.monotone import monotone_signs
from nearwise.data.outliers import mark_outliers
from nearwise.data.places import only_pair, read_degrees
from nearwise.data.predictors import no_usable_predictor, read_predictors
from nearwise.data.responses import class_code
from nearwise.data.table import Column
from nearwise.data.training import TrainingTable, read_roles
from nearwise.errors import InputError, Notice, listed, notify, option
from nearwise.knn.scaled import fit_scaled
from nearwise.knn.within import check_within
from nearwise.learn import notices
from nearwise.learn.cross_validation import split, splits_from_marks
from nearwise.learn.fit import Fit, learn_fit
from nearwise.learn.fitset import FitSet
from nearwise.params import Params, invalid
from nearwise.search import NeighborIndex

MIN_IN_GROUP = 10  # a smaller group is predicted from all rows
MAX_GROUPS = 10_000  # each has an index and a choice of k of its own
COLUMN_LISTS = ("features", "exclude", "categorical", "as_number", "free_text", "location")


def fit_table(frame: Frame, targets: Targets, params: Params) -> FitSet:
    """Fit each target, a column of `frame` or of a frame beside it.

    `params.validation` is as in `split`, or else a column of marks.
    """
    return prepare_fit(frame, targets, params)()


def prepare_fit(frame: Frame, targets: Targets, params: Params) -> Callable[[], FitSet]:
    """Read the table, and return the rest of `fit_table`, during which the frame can be freed."""
    if not frame.height or not frame.names:
        raise InputError(
            f"The table has {frame.height} sample(s) and {len(frame.names)} feature(s) "
            f"(shape=({frame.height}, {len(frame.names)})) while a minimum of 1 is required."
        )
    columns = read_roles(frame, params)
    validation: Any = params.validation
    if "split" in columns:
        validation = splits_from_marks(columns["split"], frame.place)
    test_rows = validation.rows(TEST) if isinstance(validation, Splits) else None
    training = TrainingTable(frame, targets, columns, params, test_rows)
    datasets = [training.dataset(source, name) for source, name in targets]
    params = as_fitted(params, training, [data.response for data in datasets])
    tables = training.schema, training.table, training.role_table()
    identifiers, by, place = training.repeated_identifiers(), columns.get("by"), frame.place

    def learn_targets() -> FitSet:
        fits = [
            fit for data in datasets for fit in _fit_target(data, by, place, validation, params)
        ]
        return FitSet(*tables, tuple(fits), identifiers)

    return learn_targets


def _fit_target(
    data: Dataset, by: Column | None, place: Place, validation: Any, params: Params
) -> list[Fit]:
    """The fit on all rows, and then those of any groups."""
    splits = split(data, validation, params.random_state)
    check_enough_rows(params, len(splits.pool(params.refit)))
    check_separation(data)
    fits = [learn_fit(mark_outliers(data, splits.pool(refit=True)), splits, params)]
    notices.notify_of_limits(fits[0])
    if by is not None:
        fits += fits_by_group(fits[0], by, validation)
    notices.notify_of_outliers([fit.data for fit in fits], params, place)
    return fits


def refit(data: Dataset, validation: Any, params: Params, by: Column | None) -> list[Fit]:
    """The fit of all these rows and of each group, with no notices: it is not the user's model."""
    overall = learn_fit(data, split(data, validation, params.random_state), params)
    with warnings.catch_warnings(action="ignore", category=Notice):
        return [overall, *(() if by is None else fits_by_group(overall, by, validation))]


def fits_by_group(overall: Fit, by: Column, validation: Any) -> Iterator[Fit]:
    """A fit for each group that has the rows for one."""
    data, params = overall.data, overall.params
    field, codes = by.field, by.values[data.rows]
    if len(field.levels) > MAX_GROUPS:
        raise InputError(
            f"{field.name!r} has {len(field.levels):,} groups, past the limit of {MAX_GROUPS:,} "
            f"for {option('by')}. Use it as a predictor instead."
        )
    if params.cap is not None:  # the whole portfolio bears the excess, not the unlucky group
        data = replace(data, loading=data.take(overall.pool).cap_loading(params.cap))
    min_rows = max(MIN_IN_GROUP, 0 if params.n_neighbors == "auto" else params.n_neighbors)
    order = np.argsort(codes, kind="stable")
    bounds = np.searchsorted(codes[order], np.arange(len(field.levels) + 1))
    small = []
    for group, level in enumerate(field.levels):
        part = data.take(order[bounds[group] : bounds[group + 1]])
        try:
            splits = split(part, validation, params.random_state) if len(part) else None
        except InputError:  # too few rows for the folds
            splits = None
        if splits and len(splits.rows(TRAINING)) >= min_rows and part.can_validate:
            yield learn_fit(mark_outliers(part, splits.pool(refit=True)), splits, params, group)
        elif len(part):
            small.append(level)
    if small:
        notify(
            "small_groups",
            f"The groups {listed(small)} of {field.name!r} are predicted from all rows. A model of "
            f"their own takes {min_rows} training rows that can be validated against each other.",
            columns=[field.name],
        )


def as_fitted(params: Params, training: TrainingTable, responses: Sequence[Response]) -> Params:
    """The settings as a model keeps them: in plain values, by the columns' and classes' names.

    The scale is resolved here, with a notice if it suits the table badly.
    """
    frame, roles, response = training.frame, training.schema.roles, responses[0]
    if params.metric == "haversine":
        raise InputError(
            f"A model takes no {option('metric', 'haversine')}. Leave that out, and name the "
            f"latitude and the longitude in {option('location')} to measure them on the globe."
        )
    notices.notify_if_unscaled(training.table, params, frame.sparse, training.feature_weights)
    params = params.resolved(frame.sparse)
    notices.notify_if_encoded(training.table, params)
    notices.notify_if_wide(training.table, params, frame.sparse)
    plain: dict[str, Any] = {"feature_weights": training.feature_weights}
    for name in COLUMN_LISTS:
        plain[name] = frame.resolve_all(getattr(params, name)) or None
    for name in ("missing", "not_missing"):
        plain[name] = list(given_codes(name, getattr(params, name))) or None
    for role in params.roles:
        plain[role] = roles[role] if roles[role] in frame.names else None
    if isinstance(params.time, str):
        plain["time"] = params.time  # which may be "row"
    if not isinstance(params.validation, str | int | float):
        plain["validation"] = roles["split"] if roles.get("split") in frame.names else "loo"
    if params.positive is not None:
        plain["positive"] = response.classes[response.positive]
    if params.order is not None and response.ranks is not None:
        plain["order"] = [response.classes[code] for code in response.order]
    if params.costs is not None and response.costs is not None:
        plain["costs"] = response.costs.tolist()
    if isinstance(params.class_weight, dict):
        plain["class_weight"] = {
            each.field.levels[class_code(each, label)]: weight
            for each in responses
            for label, weight in params.class_weight.items()
        }
        if not all(plain["class_weight"].values()):
            raise invalid("class_weight", params.class_weight, "positive for every class")
    params = replace(params, **plain)
    params = replace(params, monotonic_cst=monotone_signs(frame, training.table, responses, params))
    params.check()
    check_within(training.table.fields, params)
    return params


def check_enough_rows(params: Params, rows: int) -> None:
    if params.n_neighbors != "auto" and params.n_neighbors > rows:
        raise InputError(
            f"{option('n_neighbors', params.n_neighbors)} is more than the {rows:,} "
            f"training rows (n_samples = {rows}). Choose at most that, or 'auto'."
        )


def check_separation(data: Dataset) -> None:
    if data.separation in ("groups", "time") and not data.can_validate:
        reason = "one group" if data.separation == "groups" else "no earlier rows"
        if data.has_groups_in_time:
            reason += " of another group"
        raise InputError(f"No row can be validated, as the table has {reason}. Check that column.")


def similar_rows(
    frame: Frame, params: Params, k: int, read_queries: Callable[[list[str]], Any] | None
) -> tuple[np.ndarray, np.ndarray]:
    """A search under the textbook distance, as `TableModel.similar_rows` describes."""
    roles = {role: frame.resolve(name) for role, name in params.roles.items()}
    if not 1 <= k <= (most := frame.height - (read_queries is None)):
        raise invalid("k", k, f"from 1 to {most:,}, the number of rows to choose from")
    if params.metric == "haversine":
        pair, codes = only_pair(frame, params), given_codes("missing", params.missing)
        degrees = read_degrees(frame, pair, codes)
        index = NeighborIndex(degrees, "haversine", n_jobs=params.n_jobs, device=params.device)
        return index.query(read_queries and read_degrees(read_queries([*pair]), pair, codes), k)
    table, weights, *_ = read_predictors(frame, params, [], roles, np.arange(frame.height))
    notices.notify_if_unscaled(table, params, frame.sparse, weights)
    params = params.resolved(frame.sparse)
    encoder = fit_scaled(table, params.scale, weights, keep_constants=params.keeps_constants)
    if not (matrix := encoder.encode(table.values)).any():
        raise no_usable_predictor()
    index = NeighborIndex(
        matrix, params.metric, float(params.p), params.n_jobs, device=params.device
    )
    if read_queries is None:
        return index.query(None, k)
    queries = read_queries([name for field in table.fields for name in field.inputs])
    return index.query(encoder.encode(queries.conform(table.fields)), k)


def varying_columns(fit: Fit) -> np.ndarray:
    """(predictors,) whether each column takes more than one value among the neighbours."""
    values = digests(fit.data.take(fit.pool).table)
    low, high = np.fmin.reduce(values, axis=0), np.fmax.reduce(values, axis=0)
    levels = np.array([field.has_levels for field in fit.data.table.fields])
    if not (undecided := levels & (low == high)).any():
        return low < high
    return (low < high) | (undecided & np.isnan(values).any(axis=0))


def textbook_twin(fits: FitSet) -> FitSet:
    """The default textbook model on the same rows and splits, to compare an automatic one with."""
    return replace(fits, fits=tuple(fit.textbook_twin for fit in fits.fits))
