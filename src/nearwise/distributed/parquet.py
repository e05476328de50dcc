"""Parquet that the workers read for a command, typed by the code that types it on one machine."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import dask.dataframe as dd
import pandas as pd
import polars as pl
import pyarrow as pa

from nearwise.data.frame import Frame
from nearwise.distributed.internals import parquet_schema
from nearwise.distributed.reading import Partitions
from nearwise.distributed.tasks import each, keep, results
from nearwise.errors import InputError
from nearwise.io import Reading, ReadOptions
from nearwise.io.batches import learn_formats, typed_batches
from nearwise.io.formats.arrow import from_arrow
from nearwise.io.formats.parquet_batches import refuse_logged_table
from nearwise.io.formats.typed_files import typed_body
from nearwise.io.grid import Body
from nearwise.io.reading import Needed, with_types
from nearwise.io.text import printable
from nearwise.io.values.inference import Expected
from nearwise.io.values.labels import as_text

# Text that is nearly all distinct is an identifier, with too many values to bring to one machine.
_MAX_DISTINCT_SHARE = 0.9
_LABEL_OPTIONS = ("missing", "not_missing", "keep_case")
Enums = dict[str, pl.DataType]  # the categories, by column


def read_parquet(
    location: str, seed: int, options: ReadOptions, needed: Callable[[str], bool], id: str | None
) -> tuple[Partitions, Reading]:
    """A training table's typed partitions, and the reading of the sample that settled the types.

    The partitions have the `needed` columns and any `id`, which stays as it is written.
    """
    with _opened(location) as (data, enums):
        source, name = Partitions(data, seed), printable(location)
    body = _body(source.sample, name, enums)
    body.grid.lines = pl.Series(source.positions + 1)
    reading = with_types(body, options, {}, needed)
    used = list(filter(needed, reading.table.columns))
    formats = {column: reading.formats[column] for column in used}
    labels = _labels(source, reading, used, options)
    # The formats hold these types already, with what the sample showed of how to read them.
    shared = name, enums, replace(options, as_number=(), as_date=(), as_text=()), formats, labels
    kept = [column for column in reading.table.columns if column in formats or column == id]
    source.parts = keep(each(_typed, source.parts, source.starts, shared=[*shared, kept]))
    # pandas would take a column of text that is all missing for numbers.
    empty = [text.name for text in reading.table.select(pl.col(pl.String)) if not text.count()]
    source.sample = _to_pandas(reading.table.cast(dict.fromkeys(empty, pl.Categorical)))
    source.frame = Frame(source.sample, reading.place)
    return source, reading


def read_partitions(
    location: str, options: ReadOptions, expected: Expected, needed: Needed
) -> Iterator[Reading]:
    """As `io.read_batches`, with each partition as a batch."""

    def bodies() -> Iterator[tuple[Body, float]]:
        name, first = printable(location), 0
        with _opened(location) as (data, enums):
            for number, task in enumerate(tasks := data.to_delayed(), 1):
                [part] = results([task])
                if len(part):
                    yield _body(part, name, enums, first), number / len(tasks)
                first += len(part)
        if not first:
            raise InputError(f"{name} has no rows of data.")

    return typed_batches(bodies(), options, expected, needed)


@contextmanager
def _opened(location: str) -> Iterator[tuple[Any, Enums]]:
    """The Dask dataframe of a file or a folder, with every stored column in its stored type.

    The file's schema says which columns are categories, and pandas drops its metadata.
    """
    # A worker has a working directory of its own.
    where = location if "://" in location else str(Path(location).expanduser().absolute())
    refuse_logged_table(Path(where.removeprefix("file://")))
    try:
        data = dd.read_parquet(where, index=False, dtype_backend="pyarrow")
        schema = parquet_schema(data)
        types = dict(from_arrow(schema.empty_table()).schema)
        for name in [name for name, kind in types.items() if kind == pl.Enum([])]:
            # Unlike polars, pandas keeps the levels of an order with the rows.
            distinct = pd.concat(
                results(each(pd.DataFrame.drop_duplicates, data[[name]].to_delayed()))
            )
            levels = pa.Table.from_pandas(distinct, preserve_index=False)
            types[name] = from_arrow(levels.replace_schema_metadata(schema.metadata))[name].dtype
        yield data, {x: kind for x, kind in types.items() if kind in (pl.Enum, pl.Categorical)}
    except InputError:
        raise
    except (OSError, ValueError, ImportError) as error:  # Some kinds of URL need a package.
        raise InputError(
            f"Cannot read {printable(location)} as Parquet on the cluster ({error}). Give a "
            "Parquet file or folder that every worker sees at the same path or URL."
        ) from None


def _body(part: pd.DataFrame, name: str, enums: Enums, first: int = 0) -> Body:
    cells = from_arrow(pa.Table.from_pandas(part, preserve_index=False), ordered=False)
    cells = cells.with_columns(as_text(cells[column]).cast(kind) for column, kind in enums.items())
    return typed_body(name, "Parquet", cells, first)


def _to_pandas(table: pl.DataFrame) -> pd.DataFrame:
    """Whole numbers stay whole beside gaps, so that the classes 0 and 1 keep their names."""
    cells = table.to_pandas(
        types_mapper=lambda dtype: pd.ArrowDtype(dtype) if pa.types.is_integer(dtype) else None
    )
    for name, kind in table.schema.items():
        if isinstance(kind, pl.Enum):  # whose order polars 1 does not pass on
            cells[name] = cells[name].cat.set_categories(list(kind.categories), ordered=True)
    return cells


def _labels(
    source: Partitions, sample: Reading, used: list[str], options: ReadOptions
) -> dict[str, tuple[pl.Series, pl.Series]]:
    """By column of labels, every spelling in the table and the label that it stands for.

    Left to itself, each partition would merge 'North' and 'NORTH' under its own commonest spelling.
    """
    cells, is_whole = sample.cells, sample.table.height == source.n_rows
    names = [
        name
        for name in used
        if cells[name].dtype == sample.table[name].dtype == pl.String
        and (is_whole or cells[name].n_unique() <= _MAX_DISTINCT_SHARE * len(cells))
    ]
    seen = results(each(_spellings, source.parts, shared=[names]))
    labels, about_labels = {}, {key: getattr(options, key) for key in _LABEL_OPTIONS}
    for name in names:
        spellings = pl.concat([part[name] for part in seen]).unique().sort()
        written = pl.concat(
            [cells[name], spellings.filter(~spellings.is_in(cells[name].implode()))]
        )
        body = typed_body(sample.name, "Parquet", written.to_frame())
        typed = with_types(body, ReadOptions(as_text=(name,), **about_labels), {}, None).table[name]
        firsts = written.arg_unique()
        labels[name] = written.gather(firsts), typed.gather(firsts)
    return labels


def _spellings(part: pd.DataFrame, names: list[str]) -> dict[str, pl.Series]:
    cells = _body(part, "", {}).cells
    return {name: cells[name].drop_nulls().unique() for name in names}


def _typed(
    part: pd.DataFrame,
    first: int,
    name: str,
    enums: Enums,
    options: ReadOptions,
    formats: Expected,
    labels: dict[str, tuple[pl.Series, pl.Series]],
    kept: list[str],
) -> pd.DataFrame:
    """A partition's `kept` columns, typed as the sample's were."""
    body = _body(part, name, enums, first)
    reading = with_types(body, options, formats, formats.keys() - labels.keys())
    learn_formats(dict(formats), reading, {})  # which refuses a change of locale
    table = reading.table.with_columns(
        body.cells[column].replace(*pair) for column, pair in labels.items()
    )
    return _to_pandas(table[kept])
