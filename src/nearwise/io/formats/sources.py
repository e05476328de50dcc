"""Fetching a file's bytes, and telling its format from them."""

import bz2
import gzip
import io
import lzma
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import IO, Any

from nearwise.errors import InputError
from nearwise.io.limits import check_unpacked
from nearwise.io.text import printable

Readable = str | os.PathLike[str] | IO[bytes] | IO[str]
_PACKERS: dict[bytes, tuple[str, Any]] = {
    b"\x1f\x8b": ("gzip", gzip.open),
    b"\xfd7zXZ": ("xz", lzma.open),
    **{b"BZh%d1AY" % level: ("bzip2", bz2.open) for level in range(1, 10)},
}
PACKED = tuple(_PACKERS)
_HEAD = 1 << 17  # Enough to see past the comments that open an ARFF file

# Files are often misnamed (an "xls" that is tab-separated text), so their first bytes decide.
_SIGNATURES = {
    b"PK\x03\x04": "workbook",
    b"\xd0\xcf\x11\xe0": "workbook",
    b"PAR1\x15": "Parquet",
    b"ARROW1\0\0": "Arrow",
    b"\xff\xff\xff\xff": "Arrow stream",
    b"$FL2": "SPSS",
    b"$FL3": "SPSS",
    b"<stata_dta>": "Stata",
    bytes(12) + b"\xc2\xea\x81\x60": "SAS",
    b"HEADER RECORD*******LIB": "SAS transport",
}
_OPENINGS = {
    "R": re.compile(rb"RD[XAB][23]\r?\n[XAB]\r?\n|X\n\0\0\0[\2\3]|B\n[\2\3]\0\0\0"),
    "ARFF": re.compile(rb"(?i)(?:\xef\xbb\xbf)?(?:\s*+%[^\r\n]*+)*+\s*+@relation\s"),
}
_UNSIGNED = {".dta": "Stata", ".por": "SPSS portable", ".parquet": "Parquet", ".rds": "R"}
_SAVE = "Save the table as CSV, xlsx or Parquet."
_JMP = "a JMP table", "In JMP, choose File > Export and save it as CSV or xlsx."
_MINITAB = "a Minitab file", "In Minitab, choose File > Save Worksheet As, and CSV or xlsx."
# By suffix, since several of these are zip or OLE files, as workbooks are.
_PROGRAMS = {
    ".jmp": _JMP,
    **dict.fromkeys([".mpx", ".mwx", ".mpj", ".mtw"], _MINITAB),
    **dict.fromkeys([".mdb", ".accdb"], ("an Access database", "Export the table as xlsx.")),
    ".numbers": ("a Numbers spreadsheet", "In Numbers, choose File > Export To > Excel."),
    **dict.fromkeys([".omv", ".jasp"], ("a jamovi or JASP file", "Export its data as CSV.")),
    ".docx": ("a Word document", _SAVE),
}
_FOREIGN = {
    b"%PDF-": "a PDF document",
    b"<?xml": "an XML document",
    (b"<html", b"<!doctype", b"<table", b"<HTML", b"<!DOCTYPE", b"<TABLE"): "a web page",
    b"SQLite format 3\0": "an SQLite database",
    b"\x89HDF": "an HDF5 file",
    (b"MATLAB 5.0 MAT", b"MATLAB 7.3 MAT"): "a MATLAB file",
    b"\x93NUMPY": "a NumPy array",
    (b"\x80\x04\x95", b"\x80\x05\x95"): "a Python pickle",
    b"Obj\x01": "an Avro file",
    b"\x28\xb5\x2f\xfd": "packed with zstd",
}


@dataclass(frozen=True)
class Source:
    """A file's unpacked `content`. `name` is for messages; `path` is None for a stream.

    A piece of a long file has `lines_before` it, and is `continued` if it is not the last.
    """

    name: str
    content: bytes | mmap
    format: str
    path: Path | None = None
    lines_before: int = 0
    continued: bool = False

    @cached_property
    def raw(self) -> bytes:
        return self.content[:]


@contextmanager
def opened(source: Readable) -> Iterator[tuple[str, Path | None, IO[Any]]]:
    """The name, path and open file of a path, an open file, or "-" for standard input."""
    try:
        if not isinstance(source, str | os.PathLike):
            yield "the table", None, source
        elif os.fspath(source) == "-":
            yield "standard input", None, sys.stdin.buffer
        else:
            name, path = printable(os.fspath(source)), Path(source).expanduser()
            if path.is_char_device() and not str(path).startswith(("/dev/stdin", "/dev/fd")):
                raise InputError(f"{name} is a device, not a table.")
            with path.open("rb") as file:
                yield name, path, file
    except OSError as error:
        reason = error.strerror or error
        raise InputError(f"Cannot read {printable(source)}: {reason}.") from error


def fetch(source: Readable, copy: bool) -> Source:
    """Read a whole file or, unless it must be a `copy`, map it into memory."""
    with opened(source) as (name, path, file):
        content = None
        if not copy and path and path.is_file():
            with suppress(OSError, ValueError):  # Not every drive can map, nor an empty file.
                content = mmap(file.fileno(), 0, access=ACCESS_READ)
        if content and not (head := content[:_HEAD]).startswith(PACKED):
            return Source(name, content, format_of(name, head, path), path)
        return unpacked(name, path, file.read())


def unpacked(name: str, path: Path | None, content: bytes | str) -> Source:
    """The source whose file has this content, compressed or not."""
    raw = content.encode() if isinstance(content, str) else content
    if raw.startswith(PACKED):
        plain = io.BytesIO()
        for block in unpack(name, raw, io.BytesIO(raw)):
            plain.write(block)
            check_unpacked(name, plain.tell(), len(raw), "Unpack it first.")
        raw = plain.getvalue()
    return Source(name, raw, format_of(name, raw, path), path)


def unpack(name: str, head: bytes, packed: Any) -> Iterator[bytes]:
    """The contents of a compressed stream that begins with `head`, in blocks."""
    kind, reader = next(packer for start, packer in _PACKERS.items() if head.startswith(start))
    with damage_reported(name, kind), reader(packed) as file:
        while block := file.read(1 << 20):
            yield block


def format_of(name: str, raw: bytes, path: Path | None) -> str:
    """The format of a file that begins with these bytes."""
    if path and (program := _PROGRAMS.get(path.suffix.lower())):
        raise InputError(f"{name} is {program[0]}, which nearwise does not read. {program[1]}")
    for found, opening in _OPENINGS.items():
        if opening.match(raw):
            return found
    for signature, found in _SIGNATURES.items():
        if raw.startswith(signature):
            return found
    start = raw[:200].removeprefix(b"\xef\xbb\xbf").lstrip()
    for signatures, found in _FOREIGN.items():
        if start.startswith(signatures):  # type: ignore[arg-type]
            raise InputError(f"{name} is {found}. {_SAVE}")
    if start.translate(None, b" \t\r\n\0\xfe\xff").startswith((b'{"', b'[{"')):
        return "JSON"
    return _UNSIGNED.get(path.suffix.lower(), "text") if path and raw else "text"


@contextmanager
def damage_reported(name: str, format: str) -> Iterator[None]:
    """Turn whatever a format's library raises on a damaged file into a message."""
    try:
        yield
    except InputError:
        raise
    except BaseException as error:
        # Each Rust library has a PanicException of its own, which is not an Exception.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        reason = printable(str(error).strip().split("\n")[0][:160]) or type(error).__name__
        raise InputError(
            f"{name} is not a readable {format} file ({reason}). Save or copy it again."
        ) from error
