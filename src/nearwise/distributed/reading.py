"""From the partitions of a Dask dataframe to datasets of one schema, and samples of both."""

from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.dataframe.utils import make_meta
from dask.delayed import Delayed
from msgspec.structs import replace

from nearwise.data.dataset import Dataset, Response, Separation
from nearwise.data.frame import Frame
from nearwise.data.predictors import with_dates
from nearwise.data.responses import read_numeric_target, read_response
from nearwise.data.sampling import hash_rows, sample_rows
from nearwise.data.schema import Schema
from nearwise.data.table import UNSEEN, Column, Field
from nearwise.data.training import TrainingTable, read_roles, read_times
from nearwise.distributed.internals import share_partitions
from nearwise.distributed.tasks import each, keep, results
from nearwise.errors import InputError, at_command_line
from nearwise.params import Params

SAMPLE_ROWS = 100_000  # that columns are judged on, and a distance or a quantile is learned from
MAX_HASHES = 10_000_000  # that one machine gathers and sorts to draw a sample: 160 MB with rows
_SPARE_BITS = np.uint64(11)  # of a hash, which a float64 cannot hold


class Partitions:
    """A dataframe's partitions, kept on the workers, and a sample of its rows to type columns by.

    This sample is drawn by position, since cells can be hashed alike only once they are typed.
    """

    def __init__(self, data: Any, seed: int) -> None:
        self.parts = keep(data.to_delayed())
        lengths = results(each(len, self.parts))
        *self.starts, self.n_rows = np.cumsum([0, *lengths]).tolist()
        if not self.n_rows:
            raise InputError("The table has no rows. A model needs at least one.")
        size = min(SAMPLE_ROWS, self.n_rows)
        self.positions = np.sort(np.random.default_rng(seed).choice(self.n_rows, size, False))
        by_part = np.split(self.positions, np.searchsorted(self.positions, self.starts[1:]))
        own = [positions - start for positions, start in zip(by_part, self.starts, strict=True)]
        drawn = results(each(pd.DataFrame.take, self.parts, own))
        self.sample = pd.concat([part for part in drawn if len(part)], ignore_index=True)
        self.frame = Frame(self.sample, lambda row: f"row {self.positions[row]}")


def infer_schema(
    source: Partitions, target: str, params: Params
) -> tuple[TrainingTable, Schema, Response]:
    """The sample as a training table, and its schema and response with all rows' levels."""
    frame = Frame(_with_counters_closed(source), source.frame.place)
    training = TrainingTable(frame, [(frame, target)], read_roles(frame, params), params)
    schema, sample = training.schema, source.sample.set_axis(frame.names, axis=1)

    classifies = params.task == "classification"
    single = [field for field in schema.fields if not field.sources]
    unsure = [f for f in single if f.has_levels or _may_be_text(sample[f.name])]
    shared = [f.name for f in unsure], target if classifies else None, schema.roles.get("weight")
    seen = results(each(_distinct, source.parts, shared=shared))
    fields = {field.name: field for field in schema.fields}
    for field in unsure:
        distinct = Frame(_joined(seen, field.name).to_frame())
        column = distinct.column(field.name, field.kind == "category")
        fields[field.name] = column.with_missing(field.missing).field
    response = Response(target, missing=training.missing.get(target, ()))
    if classifies:
        # Twice each, or else a few fractional labels would look like a continuous column.
        labels = Frame(_joined(seen, target).repeat(2).to_frame())
        weighted = np.ones(labels.height, bool)
        response = read_response(labels, target, params, weighted, response.missing)[0]
    return training, replace(schema, fields=tuple(fields.values())), response


def role_fields(source: Partitions, training: TrainingTable) -> dict[str, Field]:
    """How every partition reads any times, and any groups if the sample has all their labels."""
    fields = {}
    if column := training.columns.get("time"):
        read_times(column, np.empty(0, np.int64), training.frame.place)  # which refuses other text
        fields["time"] = with_dates(column).field
    if "group" in training.columns and len(source.sample) == source.n_rows:
        fields["group"] = training.columns["group"].field
    return fields


def read_partition(
    part: pd.DataFrame,
    start: int,
    schema: Schema,
    response: Response,
    params: Params,
    fields: Mapping[str, Field],
) -> Dataset:
    """A partition's usable rows, as `separating` takes them.

    `start` is its first row's position in the whole table, and `fields` are from `role_fields`.
    """
    first = start + 1 if at_command_line.get() else start  # Commands count rows from 1.
    frame = Frame(part, lambda row: f"row {first + row}")
    outcomes = frame.conform([response.field])[:, 0]  # which places a cell that is not a number
    if not response.classes:
        outcomes = read_numeric_target(frame, response.name, params, response.missing)
    data = schema.dataset(frame, response, outcomes)
    keys, groups, time = data.rows + start, None, fields.get("time")
    if time is not None and time.name in frame.names:  # or else the rows' order is their time
        times = frame.conform([time])[:, 0]
        times = np.where(time.has_levels & (times == UNSEEN), np.nan, times)
        keys = read_times(Column(time, times), data.rows, frame.place)
    if "group" in fields:
        groups = frame.conform([fields["group"]])[data.rows, 0]
    elif "group" in schema.roles:
        # Hashes agree between partitions, though no machine has seen all the labels.
        labels = _labels(frame, schema, "group")[data.rows]
        groups = np.where(labels == "", np.nan, pd.util.hash_array(labels) >> _SPARE_BITS)
    separation: Separation = "rows" if time is None else "time"
    return replace(data, rows=data.rows + start, separation=separation, keys=keys, groups=groups)


def read_ids(part: pd.DataFrame, start: int, data: Dataset, schema: Schema) -> np.ndarray | None:
    """Any IDs of the rows that `read_partition` gave, as `Rows` holds them."""
    if "id" not in schema.roles:
        return None
    return _labels(Frame(part), schema, "id")[data.rows - start].astype(str)


def _labels(frame: Frame, schema: Schema, role: str) -> np.ndarray:
    """(rows,) objects: a role's column as text, which is empty where it is missing."""
    field, codes = frame.column(schema.roles[role], as_levels=True).with_missing(schema.missing)
    return np.where(np.isnan(codes), "", field.restore(codes))


def row_hashes(data: Dataset, n_rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """A partition's rows and their hashes. Past `MAX_HASHES` in all, of a random share only."""
    if n_rows > MAX_HASHES:
        random = np.random.default_rng([seed, *data.rows[:1]])
        data = data.take(np.flatnonzero(random.random(len(data)) < MAX_HASHES / n_rows))
    roles = [data.keys if data.separation == "time" else None, data.groups]
    return data.rows, hash_rows(*data.contents, data.weights, *(r for r in roles if r is not None))


def draw_sample(
    parts: Sequence[Delayed], hashed: Sequence[tuple[np.ndarray, np.ndarray]], seed: int
) -> Dataset:
    """A simple random sample, drawn by content from the partitions' `row_hashes`.

    Keeping each partition's smallest hashes would send less, but it takes all of a row's copies or
    none, which on a table of a few categories is no sample.
    """
    rows, hashes = map(np.concatenate, zip(*hashed, strict=True))
    chosen = rows[sample_rows(SAMPLE_ROWS, hashes, seed=seed)]
    return Dataset.join(results(each(_take, parts, shared=[chosen])))


def _take(data: Dataset, rows: np.ndarray) -> Dataset:
    return data.take(np.flatnonzero(np.isin(data.rows, rows)))


def _may_be_text(column: pd.Series) -> bool:
    return column.dtype.kind == "O" and bool(column.isna().all())


def _distinct(
    part: pd.DataFrame, names: list[str], target: str | None, weight: str | None
) -> dict[str, pd.Series]:
    part = part.rename(columns=str)
    distinct = {name: part[name].drop_duplicates() for name in names}
    if target is not None:
        weighted = part[target] if weight is None else part[target][part[weight] != 0]
        distinct[target] = weighted.dropna().drop_duplicates()
    return distinct


def _joined(seen: Sequence[dict[str, pd.Series]], name: str) -> pd.Series:
    parts = [part[name] for part in seen if len(part[name])] or [seen[0][name]]
    return pd.concat(parts, ignore_index=True).drop_duplicates()


def _with_counters_closed(source: Partitions) -> pd.DataFrame:
    """The sample, without the gaps that sampling made in any column that numbers the rows."""
    sample, skipped = source.sample.copy(), source.positions - np.arange(len(source.positions))
    for name, column in sample.select_dtypes("number", exclude="timedelta").items():
        if (column - source.positions).nunique(dropna=False) == 1:
            sample[name] = column - skipped
    return sample


def with_series(data: Any, series: Mapping[str, Any]) -> Any:
    """A dataframe with Dask series as further columns.

    Those from another source are paired partition by partition. Dask would shuffle them by index,
    which pairs the wrong rows where labels repeat, as when the index starts again in each file.
    """
    related = {name: s for name, s in series.items() if share_partitions(data, s)}
    data = data.assign(**related) if related else data
    for name, values in series.items():
        if name in related:
            continue
        divisions = data.divisions if data.known_divisions else None
        if divisions and itemgetter(0, -1)(values.divisions) == itemgetter(0, -1)(divisions):
            values = values.repartition(divisions=divisions)
        # Optimising would join some small partitions, and not the same ones on both sides.
        parts, others = (side.to_delayed(optimize_graph=False) for side in (data, values))
        if len(parts) != len(others):
            raise _unpaired(name)
        meta = _paired(make_meta(data), make_meta(values), name)
        paired = each(_paired, parts, others, shared=[name])
        data = dd.from_delayed(paired, meta, divisions, verify_meta=False)
    return data


def _paired(part: pd.DataFrame, values: pd.Series, name: str) -> pd.DataFrame:
    if len(part) + len(values) and not part.index.equals(values.index):
        raise _unpaired(name)
    return part.assign(**{name: values.array})


def _unpaired(name: str) -> InputError:
    return InputError(
        f"The rows of X do not pair up with those of {name!r}. Give that series the index and "
        "partitions of X, or make it a column of X and give its name."
    )
