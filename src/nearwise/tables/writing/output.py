"""Writing tables as CSV, Parquet or xlsx: whole or not at all, at once or in batches."""

import gzip
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import polars as pl
from polars.io.plugins import register_io_source

from nearwise.errors import InputError
from nearwise.files import PathLike, replacing
from nearwise.tables.reading import Reading
from nearwise.tables.text import printable
from nearwise.tables.writing.xlsx import check_sheet_size, csv_header, csv_rows, workbook

_SEPARATORS = {".csv": ",", ".txt": ",", ".tsv": "\t"}
_BLOCK_ROWS = 100_000


class Write(Protocol):
    def __call__(self, frame: pl.DataFrame, like: Reading | None = None) -> None: ...


def check_destination(path: PathLike | None) -> None:
    """Refuse a name whose suffix is not that of a format that can be written."""
    _suffix(path)


def _suffix(path: PathLike | None) -> str:
    """The suffix that decides the format; none for a stream."""
    if path is None or os.fspath(path) in ("-", "/dev/stdout", os.devnull):
        return ""
    name = Path(path).name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    if suffix in _SEPARATORS or (suffix in (".parquet", ".xlsx") and name.endswith(suffix)):
        return suffix
    raise InputError(
        f"Cannot tell what format to write {printable(path)} in. "
        "End its name with .csv, .tsv, .csv.gz, .parquet or .xlsx."
    )


def write_table(
    frame: pl.DataFrame, destination: PathLike | None, like: Reading | None = None
) -> None:
    """Write a table, whole or not at all, in the format that the name's suffix says.

    Parameters
    ----------
    frame : polars.DataFrame
    destination : path or None
        None and "-" write CSV to standard output.
    like : Reading, optional
        The reading whose `cells` are among the columns. CSV then takes its separator and decimal
        mark, and in Parquet and xlsx those cells take their types.
    """
    with writing_batches(destination) as write:
        write(frame, like)


def write_workbook(sheets: Mapping[str, pl.DataFrame], path: PathLike) -> None:
    """Write tables as the sheets of an xlsx file."""
    with replacing(path) as file:
        file.write(workbook(sheets))


@contextmanager
def writing_batches(destination: PathLike | None) -> Iterator[Write]:
    """Yield a function `write(frame, like)`, as `write_table`, that adds rows to one table.

    The file appears when the block ends without error. CSV and Parquet take constant memory.
    """
    suffix = _suffix(destination)
    if destination is None or os.fspath(destination) in ("-", "/dev/stdout"):
        yield _csv_writer(_print, "")
        return
    with replacing(destination) as file, ExitStack() as stack:
        if suffix == ".xlsx":
            yield stack.enter_context(_sheet_writer(file))
        elif suffix == ".parquet":
            yield stack.enter_context(_parquet_writer(file, Path(destination).parent))
        elif os.fspath(destination).lower().endswith(".gz"):
            packer = stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0))
            yield _csv_writer(packer.write, suffix)
        else:
            yield _csv_writer(file.write, suffix)


def _csv_writer(put: Callable[[bytes], object], suffix: str) -> Write:
    style: list[Any] = []  # The separator and whether decimals take a comma, as first written.

    def write(frame: pl.DataFrame, like: Reading | None = None) -> None:
        if not style:
            dialect, separator = like.dialect if like else {}, _SEPARATORS.get(suffix, ",")
            if separator == "," and dialect.get("separator") == ";":
                separator = ";"
            style.extend([separator, dialect.get("decimal") == ","])
            if suffix and dialect.get("encoding", "utf-8") != "utf-8":
                put(b"\xef\xbb\xbf")  # Without it, Excel reads UTF-8 as Windows-1252.
            put(csv_header(frame.columns, separator))
        for block in frame.iter_slices(_BLOCK_ROWS):
            put(csv_rows(block, *style))

    return write


def _print(text: bytes) -> None:
    try:
        if sys.stdout.isatty():
            sys.stdout.writelines(printable(line) + "\n" for line in text.decode().split("\n")[:-1])
        elif hasattr(sys.stdout, "buffer"):
            sys.stdout.flush()
            sys.stdout.buffer.write(text)
        else:
            sys.stdout.write(text.decode())
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"Cannot write to standard output: {error.strerror}.") from error


def typed_cells(frame: pl.DataFrame, like: Reading | None) -> pl.DataFrame:
    """Give their types to the columns of `frame` that are the `cells` of a reading."""
    if like is None:
        return frame
    return frame.with_columns(
        typed
        for typed, cells in zip(like.table, like.cells, strict=True)
        if typed.dtype != pl.String
        and cells.dtype == pl.String
        and not like.formats[typed.name].get("unit")  # 12 would not say what $12k does.
        and typed.name in frame
        and frame[typed.name].equals(cells)
    )


@contextmanager
def _sheet_writer(file: BinaryIO) -> Iterator[Write]:
    frames: list[pl.DataFrame] = []

    def write(frame: pl.DataFrame, like: Reading | None = None) -> None:
        frames.append(typed_cells(frame, like))
        check_sheet_size(sum(map(len, frames)), frame.width)

    yield write
    file.write(workbook({"Sheet1": pl.concat(frames or [pl.DataFrame()], how="vertical_relaxed")}))


@contextmanager
def _parquet_writer(file: BinaryIO, folder: Path) -> Iterator[Write]:
    """Batches wait in a nameless file beside the output until the last one settles the types.

    A column of whole numbers may go on with decimals, or with text.
    """
    sizes: list[int] = []
    heads: list[pl.DataFrame] = []
    with tempfile.TemporaryFile(dir=folder) as spool:

        def write(frame: pl.DataFrame, like: Reading | None = None) -> None:
            frame = typed_cells(frame, like)
            heads.append(pl.DataFrame(schema=frame.schema))
            sizes.append(spool.write(frame.write_ipc(None, compression="lz4").getbuffer()))

        yield write
        spool.seek(0)
        schema = pl.concat(heads or [pl.DataFrame()], how="vertical_relaxed").schema

        def batches(*_: object) -> Iterator[pl.DataFrame]:
            return (pl.read_ipc(spool.read(size)).cast(schema) for size in sizes)

        try:
            register_io_source(batches, schema=schema).sink_parquet(file)
        except pl.exceptions.PolarsError as error:  # Polars wraps a full disk's error too.
            raise OSError(str(error).split("\n")[0]) from error
