"""A Parquet file, or a folder of them, a batch of rows at a time."""

from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import polars as pl
import pyarrow as pa

from nearwise.errors import InputError
from nearwise.io.formats.arrow import from_arrow, open_parquet
from nearwise.io.formats.sources import damage_reported
from nearwise.io.formats.typed_files import typed_body
from nearwise.io.grid import Body
from nearwise.io.limits import check_shape
from nearwise.io.text import printable
from nearwise.io.values.numerals import cast

# These keep the files of deleted and rewritten rows, and only their logs say which are current.
_LOGS = {"_delta_log": "a Delta", "metadata/*.metadata.json": "an Iceberg", ".hoodie": "a Hudi"}
_NO_KEY = "__HIVE_DEFAULT_PARTITION__"


def parquet_bodies(source: Path, batch_cells: int) -> Iterator[tuple[Body, float]]:
    """Each batch, with the fraction of all rows that is read."""
    folder, files = (source, _files_in(source)) if source.is_dir() else (source.parent, [source])
    total = done = 0
    for path in files:
        with damage_reported(name := printable(path), "Parquet"), open_parquet(path) as file:
            check_shape(name, 0, len(file.schema_arrow), 0)
            total += file.metadata.num_rows
    if not total:
        raise InputError(f"{printable(files[0])} has no rows of data.")
    keys = _hive_keys([path.parent.relative_to(folder) for path in files])
    for index, path in enumerate(files):
        start = 0
        for cells in _batches(path, batch_cells):
            cells = cells.with_columns(
                key.new_from_index(index, cells.height) for key in keys if key.name not in cells
            )
            done += cells.height
            yield typed_body(printable(path), "Parquet", cells, start), done / total
            start += cells.height


def _batches(path: Path, batch_cells: int) -> Iterator[pl.DataFrame]:
    with damage_reported(printable(path), "Parquet"), open_parquet(path) as file:
        for batch in file.iter_batches(max(1, batch_cells // max(1, len(file.schema_arrow)))):
            yield from_arrow(pa.Table.from_batches([batch]), ordered=False)


def _hive_keys(folders: list[Path]) -> list[pl.Series]:
    """The columns that names such as year=2024 stand for, each of one type over all folders."""
    rows = [dict(part.split("=", 1) for part in x.parts if "=" in part[1:]) for x in folders]
    keys = []
    for name in dict.fromkeys(name for row in rows for name in row):
        values = [unquote(row.get(name, _NO_KEY)) for row in rows]
        text = pl.Series(unquote(name), values).replace(_NO_KEY, None)
        readings = (cast(text), text.str.to_date("%F", strict=False))
        is_code = text.str.contains("^0[0-9]{2}|^[0-9]{19}").any()
        typed = (x for x in readings if x.count() == text.count() and not is_code)
        keys.append(next(typed, text.cast(pl.Categorical)))
    return keys


def refuse_logged_table(folder: Path) -> None:
    """Refuse a folder that is, or is a part of, a table whose files also hold its past rows."""
    root = folder.resolve()
    while "=" in root.name:
        root = root.parent
    for log, kind in _LOGS.items():
        if any(root.glob(log)) or (root.name == "data" and any(root.parent.glob(log))):
            raise InputError(
                f"{printable(folder)} is {kind} table, whose files also hold rows that were "
                "deleted or changed. Export its current rows as Parquet, and read those."
            )


def _files_in(folder: Path) -> list[Path]:
    refuse_logged_table(folder)
    files = [
        path
        for path in folder.rglob("*.parquet")
        if path.is_file() and not any(part[0] in "._" for part in path.relative_to(folder).parts)
    ]
    if not files:
        raise InputError(f"{printable(folder)} is a folder with no .parquet files in it.")
    # By length first, so that part.10 follows part.9.
    return sorted(files, key=lambda path: (path.parent, len(path.name), path.name))
