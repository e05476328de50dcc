"""From a Dask dataframe to a partitioned model, by the steps of `learn.fitting`.

A sample stands in for the table wherever rows must be in one place: to infer the schema, and to
learn a distance. Totals come from all partitions, and k is scored against all rows.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from dask.dataframe.utils import make_meta
from dask.delayed import Delayed
from msgspec.structs import asdict, replace

from nearwise.data.dataset import Dataset, Outliers, Response
from nearwise.data.exposure import AMOUNT_ROLES
from nearwise.data.frame import Frame
from nearwise.data.outliers import extreme_rows, mark_outliers, with_outliers
from nearwise.data.schema import Schema
from nearwise.data.table import Column, Field, Table
from nearwise.data.training import notify_of_rows_left_out
from nearwise.distributed import reading, totals
from nearwise.distributed.partitioned import Partitioned
from nearwise.distributed.reading import Partitions
from nearwise.distributed.rows import Rows, TablePart
from nearwise.distributed.separating import TableKeys, resolve_copies, separate_sample, separated
from nearwise.distributed.tasks import each, keep, results
from nearwise.distributed.totals import Census, take_census
from nearwise.errors import InputError, notify, option
from nearwise.knn.model import Learned
from nearwise.learn import notices, textbook
from nearwise.learn.cross_validation import OUTER_FOLDS, folds, split
from nearwise.learn.fit import Fit, learn_fit
from nearwise.learn.fitset import FitSet
from nearwise.learn.fitting import COLUMN_LISTS, as_fitted, check_enough_rows, check_separation
from nearwise.params import Params


def fit_dataframe(X: Any, y: Any, params: Params) -> Partitioned:
    """Fit on a Dask dataframe. `y` and the roles are names of its columns, or Dask series."""
    columns, beside = Frame(make_meta(X)), {}
    by_name: dict[str, Any] = {
        name: columns.resolve_all(getattr(params, name)) for name in COLUMN_LISTS
    }
    for role in ("weight", "id", "group", "time"):
        if _is_dask_series(series := getattr(params, role)):
            beside[f"({role})"], by_name[role] = series, f"({role})"
    if _is_dask_series(y):
        name = y.name if isinstance(y.name, str) else "(y)"
        if name in columns.names:
            finding = f"X has a column named like the target, {name!r}, which is not a predictor."
            notify("target_in_table", finding, [name])
        beside[name], y = y, name
    params = replace(params, **by_name)
    _refuse_unsupported(params)
    if not isinstance(y, str):
        raise InputError(
            "With a Dask dataframe, y must be one target: a Dask series, or the name of a column "
            f"of X. It is a {type(y).__name__}."
        )
    source = Partitions(reading.with_series(X, beside), params.random_state)
    model = fit_partitions(source, [source.frame.resolve(y)], params)
    inputs = tuple(name for name in columns.names if not (columns.named and name == y))
    model.fits.schema = replace(model.fits.schema, inputs=inputs, named=columns.named)
    return model


def fit_partitions(source: Partitions, targets: Sequence[str], params: Params) -> Partitioned:
    """Fit the one target, and leave an index of each partition on the workers."""
    _refuse_unsupported(params)
    if len(targets) > 1:
        raise InputError("A model fitted on a cluster has one target. Fit each on its own.")
    training, schema, response = reading.infer_schema(source, targets[0], params)
    params = as_fitted(params, training, [response])
    shared = [schema, response, params, reading.role_fields(source, training)]
    parts = keep(each(reading.read_partition, source.parts, source.starts, shared=shared))
    ids = each(reading.read_ids, source.parts, source.starts, parts, shared=[schema])
    used, censuses, drawn = _survey(source, parts, schema, response, params)
    parts, ids = [parts[number] for number in used], [ids[number] for number in used]
    n_rows = sum(census.rows for census in censuses)
    check_enough_rows(params, n_rows)
    params, class_weights = totals.with_class_weights(params, drawn, censuses)
    copies = resolve_copies(parts, drawn, n_rows, params)
    sample, keys = separate_sample(parts, drawn, n_rows, copies)
    check_separation(sample)
    if outliers := _find_outliers(parts, drawn, n_rows, copies, params):
        sample = with_outliers(sample, *outliers)
        parts = keep(each(with_outliers, parts, shared=outliers))
        censuses = results(each(take_census, parts, shared=[params]))
    fit = _learn(sample, censuses, params)
    overall = totals.table_totals(fit, sample, parts, censuses, class_weights, source.n_rows)
    rows = keep(
        each(_shard_rows, parts, ids, shared=[keys.only_for(fit.data), overall.mean_weight])
    )
    model = Partitioned(_fit_set(schema, fit), overall, rows)
    results(each(bool, model.model.shards))  # so that any error is met here
    model.choose_rule()
    levels = {sample.table.names[j]: counts for j, counts in totals.level_counts(censuses).items()}
    notices.notify_of_limits(fit, levels)
    return model


def _is_dask_series(value: Any) -> bool:
    return hasattr(value, "to_delayed") and hasattr(value, "to_frame")


def _refuse_unsupported(params: Params) -> None:
    """Stop at whatever needs all the rows in one place."""
    asked = {
        f"a {option('validation')} other than 'loo'": str(params.validation) != "loo",
        option("by"): "by" in params.roles,
        option("metric", "mahalanobis"): params.metric == "mahalanobis",
        option("ties", "random"): params.ties == "random",
        option("cap"): params.cap is not None,
        **{option(f"within_{unit}"): True for unit in params.within or ()},
        "a column's values in place of its name": any(
            not isinstance(given, str | int | None) for given in params.roles.values()
        ),
    }
    if refused := [name for name, is_asked in asked.items() if is_asked]:
        raise InputError(
            f"A model fitted on a cluster cannot have {refused[0]}. Leave that out, or fit on one "
            "machine, on a sample if need be."
        )


def _survey(
    source: Partitions, parts: Sequence[Delayed], schema: Schema, response: Response, params: Params
) -> tuple[list[int], list[Census], Dataset]:
    """The number and census of each partition that has usable rows, and a sample of those rows."""
    seed, name = params.random_state, response.name
    hashing = each(reading.row_hashes, parts, shared=[source.n_rows, seed])
    found = results([*each(take_census, parts, shared=[params]), *hashing])
    censuses, hashed = found[: len(parts)], found[len(parts) :]
    if not (used := [number for number, census in enumerate(censuses) if census.rows]):
        columns = (column for role, column in schema.roles.items() if role in AMOUNT_ROLES)
        amounts = "".join(f" and a positive {column!r}" for column in columns)
        raise InputError(f"No row has a value of {name!r}{amounts}. A model needs at least one.")
    left_out = source.n_rows - sum(census.rows for census in censuses)
    notify_of_rows_left_out(left_out, f"no usable {name!r}, or of weight zero", [name])
    sample = reading.draw_sample([parts[number] for number in used], hashed, seed)
    return used, [censuses[number] for number in used], sample


def _find_outliers(
    parts: Sequence[Delayed], sample: Dataset, n_rows: int, copies: str, params: Params
) -> tuple[np.ndarray, Outliers] | None:
    """Any outliers' rows. The table's extremes join the sample, which would probably miss them."""
    if sample.response.classes:
        return None
    if len(sample) < n_rows:
        bare = replace(sample, table=sample.table.take(np.arange(0)))  # only outcomes need travel
        extremes = extreme_rows(
            Dataset.join(results(each(extreme_rows, parts, shared=[bare]))), sample
        )
        extremes = extremes.take(np.flatnonzero(~np.isin(extremes.rows, sample.rows)))
        sample = Dataset.join([sample, extremes])
    sample = mark_outliers(separated(sample, copies), np.arange(len(sample)))
    notices.notify_of_outliers([sample], params, "row {}".format, can_cap=False)
    found = np.flatnonzero(sample.is_outlier)
    return None if sample.outliers is None else (sample.rows[found], sample.outliers.take(found))


def _learn(sample: Dataset, censuses: Sequence[Census], params: Params) -> Fit:
    """A fit whose rows are those to score k on: a fifth of the sample, or all of a small table."""
    seed, train, test = params.random_state, sample, sample
    if sum(census.rows for census in censuses) > len(sample) and (
        fold := next(folds(sample, OUTER_FOLDS, seed), None)
    ):
        train, test = map(sample.take, fold)
    splits = split(test, "loo", seed)
    if params.automatic:
        learned = learn_fit(train, split(train, "loo", seed), replace(params, device="cpu")).learned
    else:
        encoder = totals.scaled_encoder(sample.table, censuses, params)
        learned = Learned(encoder, textbook.candidate_rules(test, splits, params)[0])
    return Fit(params, test, splits, learned)


def _shard_rows(data: Dataset, ids: np.ndarray | None, keys: TableKeys, mean_weight: float) -> Rows:
    return Rows(TablePart(**asdict(keys.applied(data)), mean_weight=mean_weight), ids)


def _fit_set(schema: Schema, fit: Fit) -> FitSet:
    """The record of the scored rows, as if they were the table."""
    data = fit.data = replace(fit.data, rows=np.arange(len(fit.data)))
    # A dataset keeps only the product of the multipliers, so the first stands for both.
    numbers = dict.fromkeys(schema.roles.values(), np.ones(len(data)))
    known = {"id": data.rows, "group": data.units, "time": data.keys, "weight": data.weights}
    numbers |= {schema.roles[role]: known[role] for role in known if role in schema.roles}
    numbers |= dict.fromkeys(schema.multipliers[:1], data.sizes)
    columns = [Column(Field(name, "number"), values) for name, values in numbers.items()]
    return FitSet(schema, data.table, Table.of(columns, len(data)), (fit,))
