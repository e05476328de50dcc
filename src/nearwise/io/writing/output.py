"""Writing tables as CSV, Parquet or xlsx: whole or not at all, at once or in batches."""

import gzip
import os
import sys
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Protocol

import polars as pl

from nearwise.errors import InputError
from nearwise.io.files import PathLike, replacing
from nearwise.io.reading import Reading
from nearwise.io.text import printable
from nearwise.io.writing.delimited import csv_writer
from nearwise.io.writing.parquet import parquet_writer
from nearwise.io.writing.xlsx import Formats, sheet_writer, workbook

_SEPARATORS = {".csv": ",", ".txt": ",", ".tsv": "\t"}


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
        mark, and in Parquet and xlsx those cells take their types. The empty rows of a spreadsheet
        are put back, so that the output lines up with it.
    """
    with writing_batches(destination) as write:
        write(frame, like)


def write_workbook(
    sheets: Mapping[str, pl.DataFrame], path: PathLike, formats: Formats | None = None
) -> None:
    """Write tables as the sheets of an xlsx file, with any number formats by sheet and column."""
    with replacing(path) as file:
        file.write(workbook(sheets, formats))


@contextmanager
def writing_batches(destination: PathLike | None) -> Iterator[Write]:
    """Yield a function `write(frame, like)`, as `write_table`, that adds rows to one table.

    The file appears when the block ends without error. CSV and Parquet take constant memory.
    """
    suffix = _suffix(destination)
    if destination is None or os.fspath(destination) in ("-", "/dev/stdout"):
        yield _as_written(_print, "")
        return
    with replacing(destination) as file, ExitStack() as stack:
        if suffix == ".xlsx":
            yield _as_typed(stack.enter_context(sheet_writer(file)))
        elif suffix == ".parquet":
            yield _as_typed(stack.enter_context(parquet_writer(file, Path(destination).parent)))
        elif os.fspath(destination).lower().endswith(".gz"):
            packer = stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0))
            yield _as_written(packer.write, suffix)
        else:
            yield _as_written(file.write, suffix)


def _as_written(put: Callable[[bytes], object], suffix: str) -> Write:
    """Write CSV, in the locale of the first batch's reading."""
    add = None

    def write(frame: pl.DataFrame, like: Reading | None = None) -> None:
        nonlocal add
        if add is None:
            dialect, separator = like.dialect if like else {}, _SEPARATORS.get(suffix, ",")
            if separator == "," and dialect.get("separator") == ";":
                separator = ";"
            if suffix and dialect.get("encoding", "utf-8") != "utf-8":
                put(BOM_UTF8)  # Without it, Excel reads UTF-8 as Windows-1252.
            add = csv_writer(put, separator, dialect.get("decimal") == ",", frame.columns)
        add(like.lined_up(frame) if like and _lacks_empty_rows(frame, like) else frame)

    return write


def _as_typed(add: Callable[[pl.DataFrame], None]) -> Write:
    def write(frame: pl.DataFrame, like: Reading | None = None) -> None:
        typed = typed_cells(frame, like)
        add(like.lined_up(typed) if like and _lacks_empty_rows(frame, like) else typed)

    return write


def _lacks_empty_rows(frame: pl.DataFrame, like: Reading) -> bool:
    """Whether the file had some, and the frame is all its other rows in order, with new columns."""
    names = like.table.columns
    return (
        like.has_empty_rows and set(names) <= set(frame.columns) and frame[names].equals(like.cells)
    )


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
    if like is None or not (written := like.cells).width:  # they may have been freed
        return frame
    return frame.with_columns(
        typed
        for typed, cells in zip(like.table, written, strict=True)
        if typed.dtype != pl.String
        and cells.dtype == pl.String
        and not like.formats[typed.name].get("unit")  # 12 would not say what $12k does.
        and typed.name in frame
        and frame[typed.name].equals(cells)
    )
