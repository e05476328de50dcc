"""Reading a file of any length in constant memory, as a series of readings."""

import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import polars as pl

from nearwise.errors import InputError, listed, option
from nearwise.tables.formats.sources import (
    Readable,
    Source,
    damage_reported,
    format_of,
    opened,
    whole,
)
from nearwise.tables.formats.streams import BLOCK, Stream, cuttable, pieces
from nearwise.tables.formats.typed_files import typed_body
from nearwise.tables.grid import Body
from nearwise.tables.layout.body import NoRows
from nearwise.tables.limits import check_shape
from nearwise.tables.options import ReadOptions
from nearwise.tables.reading import Needed, Reading, find_table, with_types
from nearwise.tables.text import printable, quoted
from nearwise.tables.values.inference import Expected

BATCH_BYTES, BATCH_CELLS = 8 << 20, 1_000_000
_LOCALE = {"decimal": "decimal", "order": "date_order"}  # Entries of a format, and their options


def read_batches(
    source: Readable,
    options: ReadOptions | None = None,
    expected: Expected | None = None,
    needed: Needed = None,
) -> Iterator[Reading]:
    """Read a table as `read` does, a batch of rows at a time.

    Separated text (also gzipped, or on standard input), a Parquet file and a folder of Parquet
    files are cut into batches. Small files and other formats come as one. Every batch has the same
    columns, is typed as the first was, and says in `fraction_done` how far the file is read.
    """
    options, expected = options or ReadOptions(), expected or {}
    formats, names = dict(expected), None
    for name, body, done in _bodies(source, options, expected):
        if names is not None:
            _conform(body, names)
        reading = replace(with_types(name, body, options, formats, needed), fraction_done=done)
        names = reading.table.columns
        _learn(formats, reading, expected)
        yield reading


def _conform(body: Body, names: list[str]) -> None:
    """Give a batch the columns of the first."""
    if body.cells.columns == names:
        return
    cells, absent = body.all_written(), [name for name in names if name not in body.cells]
    named = [name for name in absent if not name.startswith("column ")]
    if differing := named + [name for name in cells.columns if name not in names]:
        raise InputError(
            f"{body.place(0)}: from about here on the columns are not those of the rows before, "
            f"in {listed(differing)}. Give all parts of the table the same columns."
        )
    cells = cells.with_columns(pl.lit(None, pl.String).alias(name) for name in absent)
    body.cells, body.written = cells.select(names), None


def _learn(formats: dict, reading: Reading, fitted: Expected) -> None:
    """Have later batches typed as this one was, and refuse a file that changes its locale."""
    for name, format in reading.formats.items():
        known = formats.get(name) or {}
        if not known.get("type"):
            formats[name] = format
            continue
        for key in _LOCALE.keys() & format.keys():
            if known is not fitted.get(name) and known.get(key, format[key]) != format[key]:
                raise InputError(
                    f"{reading.place(0)}: from about here on {quoted(name)} cannot be read as in "
                    f"the rows before. Pass {option(_LOCALE[key], format[key])}, or correct it."
                )
            formats[name] = {**known, key: format[key], "separator": format.get("separator")}


def _bodies(
    source: Readable, options: ReadOptions, expected: Expected
) -> Iterator[tuple[str, Body, float | None]]:
    if isinstance(source, str | os.PathLike) and os.fspath(source) != "-" and Path(source).is_dir():
        yield from _parquet_bodies(Path(source), _parquet_files(Path(source)))
        return
    with opened(source) as (name, path, file):
        head = file.read(BLOCK)
        size = path.stat().st_size if path and path.is_file() else None
        if path and size and format_of(name, head, path) == "Parquet":
            yield from _parquet_bodies(path.parent, [path])
        elif len(head) < BLOCK or isinstance(head, str):
            yield name, find_table(whole(name, path, head + file.read()), options, expected), 1.0
        else:
            stream = Stream(name, head, file)
            stream.check_head()
            for body, continued in _stream_bodies(stream, path, options, expected):
                yield (
                    name,
                    body,
                    1.0 if not continued else min(stream.done / size, 0.999) if size else None,
                )


def _stream_bodies(
    stream: Stream, path: Path | None, options: ReadOptions, expected: Expected
) -> Iterator[tuple[Body, bool]]:
    """Each later piece is read under a copy of the header, with the first one's guesses fixed."""
    name, blocks = stream.name, stream.blocks()
    first = next(blocks, b"")
    blocks = chain([first], blocks)
    if format_of(name, first, path) != "text":
        yield find_table(whole(name, path, b"".join(blocks)), options, expected), False
        return
    blocks, options = cuttable(name, blocks, options.encoding), replace(options, encoding=None)
    header, lines = b"", 0
    for piece, continued in pieces(name, blocks, BATCH_BYTES, options.quote_char.encode()):
        before = lines - len(header.splitlines())
        source = Source(name, header + piece, "text", path, before, continued)
        try:
            body = find_table(source, options, expected)
        except NoRows:
            if not lines:
                raise
        else:
            if not lines:
                start, end = body.header_lines
                header = b"".join(piece[: 4 * BLOCK].splitlines(True)[start - 1 : end - 1])
                separator = body.grid.dialect["separator"]
                options = replace(options, separator=separator, header=end > start, skip_top=0)
            yield body, continued
        lines += piece.count(b"\n") or piece.count(b"\r")


def _parquet_files(folder: Path) -> list[Path]:
    files = [
        path
        for path in folder.rglob("*.parquet")
        if path.is_file() and not any(part[0] in "._" for part in path.relative_to(folder).parts)
    ]
    if not files:
        raise InputError(f"{printable(folder)} is a folder with no .parquet files in it.")
    # By length first, so that part.10 follows part.9.
    return sorted(files, key=lambda path: (path.parent, len(path.name), path.name))


def _parquet_bodies(folder: Path, files: list[Path]) -> Iterator[tuple[str, Body, float | None]]:
    scans = []
    for path in files:
        with damage_reported(name := printable(path), "Parquet"):
            partitioned = "=" in str(path.parent.relative_to(folder))
            scan = pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=partitioned)
            rows, columns = scan.select(pl.len()).collect().item(), len(scan.collect_schema())
        check_shape(name, 0, columns, 0)
        scans.append((name, scan, rows, max(1, BATCH_CELLS // max(1, columns))))
    total, done = sum(rows for _, _, rows, _ in scans), 0
    if not total:
        raise InputError(f"{printable(files[0])} has no rows of data.")
    for name, scan, rows, step in scans:
        for start in range(0, rows, step):
            with damage_reported(name, "Parquet"):
                cells = scan.slice(start, step).collect()
            done += cells.height
            yield name, typed_body(name, "Parquet", cells, start), done / total
