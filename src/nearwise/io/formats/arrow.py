"""Parquet and Arrow files, with the types that their dataframe had.

pyarrow reads them, since polars drops the order of categories, cannot open a file whose time zone
is +05:30, and turns Spark's dates past 2262 into that year.
"""

import json
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from nearwise.io.formats.sources import Source
from nearwise.io.limits import check_shape
from nearwise.io.values.labels import as_text

# Constant columns pack into almost nothing, so these files get more room than text does.
_CELLS_PER_BYTE = 100
# Polars takes no offset of a part of an hour. These zones keep to one all year; others become UTC.
_ZONES = {
    "+03:30": "Asia/Tehran",
    "+04:30": "Asia/Kabul",
    "+05:30": "Asia/Kolkata",
    "+05:45": "Asia/Kathmandu",
    "+06:30": "Asia/Yangon",
    "+08:45": "Australia/Eucla",
    "+09:30": "Australia/Darwin",
    "-09:30": "Pacific/Marquesas",
}
# pandas numbers its periods from 1970. For each frequency: NumPy's unit, a length and a start.
_PERIODS = {
    **{unit: (unit, 1, 0) for unit in ("M", "D", "h", "s")},
    **{"Y-DEC": ("Y", 1, 0), "A-DEC": ("Y", 1, 0), "Q-DEC": ("M", 3, 0)},
    **{"W-SUN": ("D", 7, -10), "min": ("m", 1, 0)},
}
_INDEXES = ("__index_level_0__", "__null_dask_index__")


def open_parquet(file: Any) -> pq.ParquetFile:
    return pq.ParquetFile(file, coerce_int96_timestamp_unit="us", pre_buffer=False)


def read_columnar(source: Source) -> pl.DataFrame:
    """A whole Parquet or Arrow file."""
    raw, room = pa.py_buffer(source.raw), _CELLS_PER_BYTE * len(source.raw)
    if source.format == "Parquet":
        file = open_parquet(pa.BufferReader(raw))
        rows = sum(file.metadata.row_group(i).num_rows for i in range(file.num_row_groups))
        check_shape(source.name, rows, len(file.schema_arrow), room)
        return from_arrow(file.read())
    if source.format == "Arrow":
        from pyarrow.dataset import IpcFileFormat

        fragment = IpcFileFormat().make_fragment(raw)
        check_shape(source.name, fragment.count_rows(), len(fragment.physical_schema), room)
    table = (pa.ipc.open_file if source.format == "Arrow" else pa.ipc.open_stream)(raw).read_all()
    table.validate(full=True)  # Arrow's buffers are used as they are stored.
    return from_arrow(table)


def from_arrow(table: pa.Table, ordered: bool = True) -> pl.DataFrame:
    """The table in polars. Batches are not `ordered`, since each may know of other levels."""
    about = json.loads((table.schema.metadata or {}).get(b"pandas", "{}")).get("columns", [])
    by_name = {column.get("field_name"): column for column in about}
    columns = [
        _series(field, chunks, by_name.get(field.name, {}), ordered)
        for field, chunks in zip(table.schema, table.columns, strict=True)
        if not (field.name in _INDEXES and pa.types.is_integer(field.type))  # Only row numbers
    ]
    return pl.DataFrame(columns)


def _series(field: pa.Field, chunks: pa.ChunkedArray, about: dict, ordered: bool) -> pl.Series:
    """One column. `about` is what pandas noted of its type."""
    kind, period = field.type, str(about.get("numpy_type")).removeprefix("period[")[:-1]
    zone = getattr(kind, "tz", None) or ""
    if zone.startswith(("+", "-")) and not zone.endswith(":00"):
        field = field.with_type(pa.timestamp(kind.unit, _ZONES.get(zone, "UTC")))
        chunks = chunks.cast(field.type)
    if period in _PERIODS:
        unit, length, start = _PERIODS[period]
        counts = pl.Series(field.name, chunks.cast(pa.int64()))
        starts = (counts.fill_null(0).to_numpy() * length + start).astype(f"M8[{unit}]")
        return pl.Series(field.name, starts.astype("M8[us]")).set(counts.is_null(), None)
    cells = pl.DataFrame(pa.table([chunks], pa.schema([field]))).to_series().alias(field.name)
    is_coded = pa.types.is_dictionary(kind)
    if cells.dtype == pl.Enum or not (is_coded or about.get("pandas_type") == "categorical"):
        return cells
    if not ordered or not (kind.ordered if is_coded else about["metadata"]["ordered"]):
        return as_text(cells).cast(pl.Categorical)
    # Parquet keeps the order only of text, so numbers go by size.
    levels = pl.Series(chunks.combine_chunks().dictionary) if is_coded else cells.unique().sort()
    return as_text(cells).cast(pl.Enum(as_text(levels).drop_nulls()))
