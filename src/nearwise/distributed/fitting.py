"""From a Dask dataframe to a partitioned model, by the steps of `learn.fitting`.

A sample stands in for the table wherever rows must be in one place: to infer the schema, and to
learn a distance. Totals come from all partitions, and k is scored against all rows.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from dask.delayed import Delayed
from msgspec.structs import replace

from nearwise.data.blocks import digests
from nearwise.data.copies import copy_keys, has_excess_copies, outcomes_identify, separate
from nearwise.data.dataset import Dataset, Outliers, Response
from nearwise.data.frame import Frame
from nearwise.data.outliers import extreme_rows, mark_outliers, with_outliers
from nearwise.data.sampling import hash_rows
from nearwise.data.schema import Schema
from nearwise.data.table import Column, Field, Table
from nearwise.data.training import notify_of_copies, notify_of_rows_left_out
from nearwise.distributed import reading, totals
from nearwise.distributed.partitioned import Partitioned
from nearwise.distributed.reading import Partitions
from nearwise.distributed.shards import pooled
from nearwise.distributed.tasks import each, keep, results
from nearwise.distributed.totals import Census, take_census
from nearwise.errors import InputError, notify, option
from nearwise.knn.model import Learned
from nearwise.learn import notices, textbook
from nearwise.learn.cross_validation import OUTER_FOLDS, folds, split
from nearwise.learn.fit import Fit, learn_fit
from nearwise.learn.fitset import FitSet
from nearwise.learn.fitting import COLUMN_LISTS, as_fitted, check_enough_rows
from nearwise.params import ROBUST, Params

# A sample of whole sets of copies may be this many times its expected size, plus this many rows,
# so that one huge set cannot fill the memory.
_MAX_EXCESS, _SPARE_ROWS = 4, 100


def fit_dataframe(X: Any, y: Any, params: Params) -> Partitioned:
    """Fit on a Dask dataframe. `y` and the roles are names of its columns, or Dask series."""
    columns, beside = Frame(X._meta), {}
    by_name: dict[str, Any] = {
        name: columns.resolve_all(getattr(params, name)) for name in COLUMN_LISTS
    }
    for role in ("weight", "id"):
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
    parts, censuses, sample = _read(source, schema, response, params)
    n_rows = sum(census.rows for census in censuses)
    check_enough_rows(params, n_rows)
    params, class_weights = totals.with_class_weights(params, sample, censuses)
    copies = _resolve_copies(parts, sample, n_rows, params)
    sample = _separated(sample, copies)
    if outliers := _find_outliers(parts, sample, n_rows, copies, params):
        sample = with_outliers(sample, *outliers)
        parts = keep(each(with_outliers, parts, shared=outliers))
        censuses = results(each(take_census, parts, shared=[params]))
    fit = _learn(sample, censuses, params)

    # Each partition's mean weight, over the whole table's.
    weights = np.array([census.weights @ class_weights for census in censuses])
    scales = weights / [census.rows for census in censuses] / (weights.sum() / n_rows)
    shared = (
        params,
        _ScoredKeys.of(fit.data, sample, copies),
        fit.learned.rule.summary not in ROBUST,
    )
    rows = keep(each(_shard_rows, parts, scales.tolist(), shared=shared))
    overall = totals.table_totals(fit, sample, parts, censuses, class_weights)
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
        **{option(role): role in params.roles for role in ("by", "group", "time")},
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


def _read(
    source: Partitions, schema: Schema, response: Response, params: Params
) -> tuple[list[Delayed], list[Census], Dataset]:
    """The dataset and census of each partition that has usable rows, and a sample of those rows."""
    seed, name = params.random_state, response.name
    parts = keep(
        each(reading.read_partition, source.parts, source.starts, shared=[schema, response, params])
    )
    hashing = each(reading.row_hashes, parts, shared=[source.n_rows, seed])
    found = results([*each(take_census, parts, shared=[params]), *hashing])
    censuses, hashed = found[: len(parts)], found[len(parts) :]
    parts = [part for part, census in zip(parts, censuses, strict=True) if census.rows]
    if not parts:
        amounts = "".join(f" and a positive {column!r}" for column in schema.roles.values())
        raise InputError(f"No row has a value of {name!r}{amounts}. A model needs at least one.")
    left_out = source.n_rows - sum(census.rows for census in censuses)
    notify_of_rows_left_out(left_out, f"no usable {name!r}, or of weight zero", [name])
    return parts, [c for c in censuses if c.rows], reading.draw_sample(parts, hashed, seed)


def _resolve_copies(parts: Sequence[Delayed], sample: Dataset, n_rows: int, params: Params) -> str:
    """Settle `copies`. They seldom meet in a simple sample, so this one takes whole sets."""
    if params.copies != "auto":
        return params.copies
    if len(sample) < n_rows:
        sample = Dataset.join(results(each(_sets_of_copies, parts, shared=[len(sample) / n_rows])))
    if not has_excess_copies(digests(sample.table), sample.outcomes):
        return "count"
    notify_of_copies("More rows are copies of other rows than coincidence explains.")
    return "exclude"


def _sets_of_copies(data: Dataset, share: float) -> Dataset:
    chosen = np.flatnonzero(hash_rows(data.table.values) < share * 2.0**64)
    return data.take(chosen[: int(_MAX_EXCESS * share * len(data)) + _SPARE_ROWS])


def _separated(data: Dataset, copies: str) -> Dataset:
    keys = separate(digests(data.table), data.outcomes, None, None, copies)
    return replace(data, separation=keys.separation, keys=keys.keys)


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
        sample = _separated(Dataset.join([sample, extremes]), copies)
    sample = mark_outliers(sample, np.arange(len(sample)))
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


class _ScoredKeys(NamedTuple):
    """Gives the scored rows, and their copies in any partition, their keys of validation.

    Only those are ever excluded from a search, so all other rows share a key and can be pooled.
    """

    identities: np.ndarray  # ascending
    keys: np.ndarray  # of each identity, and then of any other row
    by_outcome: bool | None  # as `copy_keys` takes it, or None if copies count as separate rows

    @classmethod
    def of(cls, scored: Dataset, sample: Dataset, copies: str) -> "_ScoredKeys":
        by_outcome = None
        if copies == "exclude":
            by_outcome = outcomes_identify(sample.table.values, sample.outcomes)
        identities, firsts = np.unique(_identities(scored, by_outcome), return_index=True)
        return cls(identities, np.append(scored.keys[firsts], len(sample)), by_outcome)

    def look_up(self, data: Dataset) -> np.ndarray:
        own = _identities(data, self.by_outcome)
        places = np.searchsorted(self.identities, own).clip(max=len(self.identities) - 1)
        return self.keys[np.where(self.identities[places] == own, places, -1)]


def _identities(data: Dataset, by_outcome: bool | None) -> np.ndarray:
    return (
        data.rows if by_outcome is None else copy_keys(data.table.values, data.outcomes, by_outcome)
    )


def _shard_rows(
    data: Dataset, scale: float, params: Params, scored: _ScoredKeys, pools: bool
) -> np.ndarray:
    """A partition as the matrix that a `Shard` is made from."""
    votes, weights = data.votes(params)
    columns = data.table.values, votes, weights * scale, np.ones(len(data)), scored.look_up(data)
    rows = np.column_stack(columns)
    return pooled(rows, bool(data.response.classes)) if pools else rows


def _fit_set(schema: Schema, fit: Fit) -> FitSet:
    """The record of the scored rows, as if they were the table."""
    data = fit.data = replace(fit.data, rows=np.arange(len(fit.data)))
    # A dataset keeps only the product of the multipliers, so the first stands for both.
    amounts = dict.fromkeys(schema.roles.values(), np.ones(len(data)))
    if "weight" in schema.roles:
        amounts[schema.roles["weight"]] = data.weights
    amounts |= dict.fromkeys(schema.multipliers[:1], data.sizes)
    columns = [Column(Field(name, "number"), values) for name, values in amounts.items()]
    return FitSet(schema, data.table, Table.of(columns, len(data)), (fit,))
