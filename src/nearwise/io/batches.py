"""Reading a file of any length in constant memory, as a series of readings."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import polars as pl

from nearwise.errors import InputError, listed, option
from nearwise.io.formats.decoding import with_byte_newlines
from nearwise.io.formats.sources import Readable, Source, format_of, opened, unpacked
from nearwise.io.formats.streams import BLOCK, Stream, pieces
from nearwise.io.grid import Body
from nearwise.io.layout.body import NoRows
from nearwise.io.options import ReadOptions
from nearwise.io.reading import Needed, Reading, find_table, with_types
from nearwise.io.text import quoted
from nearwise.io.values.inference import Expected

BATCH_BYTES, BATCH_CELLS = 8 << 20, 1_000_000
_LOCALE = {"decimal": "decimal", "order": "date_order"}  # Entries of a format, and their options
_MARKS = {".": "point", ",": "comma"}  # A bare mark would be lost in the sentence.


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
    return typed_batches(_bodies(source, options, expected), options, expected, needed)


def typed_batches(
    bodies: Iterable[tuple[Body, float | None]],
    options: ReadOptions,
    expected: Expected,
    needed: Needed,
) -> Iterator[Reading]:
    """Type each batch as the first was. It comes with the fraction of the table that is read."""
    formats, names = dict(expected), None
    for body, done in bodies:
        if names is not None:
            _conform(body, names)
        reading = replace(with_types(body, options, formats, needed), fraction_done=done)
        names = reading.table.columns
        learn_formats(formats, reading, expected)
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


def learn_formats(formats: dict, reading: Reading, fitted: Expected) -> None:
    """Have later batches typed as this one was, and refuse a file that changes its locale."""
    for name, format in reading.formats.items():
        known = formats.get(name) or {}
        if not known.get("type"):
            formats[name] = format
            continue
        for key in _LOCALE.keys() & format.keys():
            if known is not fitted.get(name) and known.get(key, format[key]) != format[key]:
                remedy = option(_LOCALE[key], _MARKS.get(str(format[key]), format[key]))
                raise InputError(
                    f"{reading.place(0)}: from about here on {quoted(name)} cannot be read as in "
                    "the rows before. If those can be read as these are, pass "
                    f"{remedy}. If not, write them all one way."
                )
            formats[name] = {**known, key: format[key], "separator": format.get("separator")}


def _bodies(
    source: Readable, options: ReadOptions, expected: Expected
) -> Iterator[tuple[Body, float | None]]:
    """Each batch's cells, with the fraction of the file that is read."""
    if isinstance(source, str | os.PathLike) and os.fspath(source) != "-" and Path(source).is_dir():
        yield from _parquet_bodies(Path(source))
        return
    with opened(source) as (name, path, file):
        head = file.read(BLOCK)
        size = path.stat().st_size if path and path.is_file() else None
        if path and size and format_of(name, head, path) == "Parquet":
            yield from _parquet_bodies(path)
        elif len(head) < BLOCK or isinstance(head, str):
            yield find_table(unpacked(name, path, head + file.read()), options, expected), 1.0
        else:
            stream = Stream(name, head, file)
            stream.check_head()
            for body in _stream_bodies(stream, path, options, expected):
                done = min(stream.done / size, 0.999) if size else None
                yield body, done if body.grid.continued else 1.0


def _parquet_bodies(path: Path) -> Iterator[tuple[Body, float]]:
    from nearwise.io.formats.parquet_batches import parquet_bodies  # pyarrow loads slowly.

    return parquet_bodies(path, BATCH_CELLS)


def _stream_bodies(
    stream: Stream, path: Path | None, options: ReadOptions, expected: Expected
) -> Iterator[Body]:
    """Each later piece is read under a copy of the header, with the first one's guesses fixed."""
    name, blocks = stream.name, stream.blocks()
    first = next(blocks, b"")
    blocks = chain([first], blocks)
    if format_of(name, first, path) != "text":
        yield find_table(unpacked(name, path, b"".join(blocks)), options, expected)
        return
    blocks = with_byte_newlines(name, blocks, options.encoding)
    options = replace(options, encoding=None)
    header, names, lines = b"", None, 0
    for piece, continued in pieces(name, blocks, BATCH_BYTES, options.quote_char.encode()):
        before = lines - len(header.splitlines())
        source = Source(name, header + piece, "text", path, before, continued)
        try:
            body = find_table(source, options, expected, names)
        except NoRows:
            if not lines:
                raise
        else:
            if not lines:
                start, end = body.header_lines
                header = b"".join(piece[: 4 * BLOCK].splitlines(True)[start - 1 : end - 1])
                names, separator = body.header, body.grid.dialect["separator"]
                options = replace(options, separator=separator, header=end > start, skip_top=0)
            yield body
        lines += piece.count(b"\n") or piece.count(b"\r")
