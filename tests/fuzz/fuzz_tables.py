"""Fuzz the table reader: python tests/fuzz/fuzz_tables.py SECONDS [FIRST_SEED]

Each seed makes one file, either by damaging a valid one or from awkward cells. Reading it must end
in a table or an InputError, and a table must be writable. The seeds run in a child process with
capped memory and time, so that a crash or hang inside a library is reported too.
"""

import faulthandler
import gzip
import io
import random
import subprocess
import sys
import tempfile
import time
import traceback
import zipfile
from datetime import date
from functools import cache
from pathlib import Path

import polars as pl
import xlsxwriter

from nearwise import InputError
from nearwise.io import ReadOptions, batches, large_text, read, writing_batches
from nearwise.io.formats import streams

SECONDS_A_CASE, MEMORY = 20, 2 * 10**9
FAMILIES = [
    ["1", "20", "-3", "007", "+4", "0", "9" * 19, "9" * 400, "١٢"],
    ["1.5", "1,5", "1.234", "1,234", "1,234.5", "1.234,5", "1 234", "1e9", "1e999", "inf", ".5"],
    ["$5", "($1,200)", "5 €", "R$ 1,50", "$ -", "12%", "(5%)", "5-", "kr 3", "12 kg", "- USD 1"],
    ["2024-01-31", "01/02/2024", "31.1.24", "Feb 30, 2024", "20240131", "0000-00-00", "45352"],
    ["2024-01-31 10:00:00", "1/2/24 1:05 PM", "9999-12-31T23:59-11:00", "10:30", "99:59:59.9"],
    ["2019", "2020", "(1)", "V2", "[kg]", "15-64", "***", "3.5*", "10.45.00", "01.02.03", ",,"],
    ["true", "FALSE", "yes", "WAHR"],
    ["a", "A ", "b c", "Total", "Mean", "Source: x", "Süd", "İ", "=1", '5"', "a\nb", "#", "----"],
    ["", " ", "NA", "?", "-", "#N/A", "nan", "\x1b", "\x1c", "\ufeff", "\xa0", "\r", "^a$", "*"],
]
OPTIONS = {
    "separator": [",", "space", "none", "a", "|"],
    "quote": ["none", "'"],
    "encoding": ["utf-16", "cp1250", "hex", "unicode_escape"],
    "header": [True, False],
    "skip_top": [0, 1, 999],
    "skip_bottom": [0, 1, 999],
    "skip_line": [1, 2],
    "decimal": ["point", "comma"],
    "percent": ["points", "fraction"],
    "date_order": ["dmy", "mdy", "ymd"],
    "missing": ["1", "a"],
    "not_missing": ["NA"],
    "as_number": ["c0"],
    "as_date": ["c1"],
    "as_text": ["c2"],
    "sheet": ["1", "x"],
}
KINDS = ["number", "date", "boolean", "time", "duration", "text", "other", None]


@cache
def valid_files() -> dict[str, bytes]:
    table = pl.DataFrame(
        {"c0": [1.5, None, 3], "c1": [date(2024, 1, 31)] * 3, "c2": ["a", "b", "Süd"]}
    )
    files = {}
    for format in ("csv", "excel", "parquet", "ipc", "ipc_stream", "ndjson", "json"):
        getattr(table, f"write_{format}")(file := io.BytesIO())
        files[format] = file.getvalue()
    samples = Path(__file__).parents[1] / "files"
    for name in ("small.arff", "aligned.txt", "titles-then-years.csv", "one-label.sav"):
        files[name] = (samples / name).read_bytes()
    files["rda"] = gzip.decompress((samples / "visits.rda").read_bytes())
    with xlsxwriter.Workbook(file := io.BytesIO()) as book:
        table.write_excel(book, sheet := book.add_worksheet())
        sheet.merge_range("D2:D4", "merged")
        sheet.write_formula("E2", "=A2", None, "#N/A")
    files["merged"] = file.getvalue()
    try:
        import pyreadstat
    except ImportError:
        return files
    with tempfile.TemporaryDirectory() as folder:
        for format in ("sav", "dta", "xport"):
            getattr(pyreadstat, f"write_{format}")(table, path := Path(folder, format))
            files[format] = path.read_bytes()
    return files


def awkward_text(draw: random.Random) -> bytes:
    separator, noise = draw.choice(",,;\t |"), draw.choice([0, 0, 0.02, 0.3])
    columns = [
        draw.sample(draw.choice(FAMILIES), draw.randint(1, 3)) for _ in range(draw.randint(1, 5))
    ]
    rows = [[f"c{index}" for index in range(len(columns))]][: draw.random() < 0.8]
    for _ in range(draw.choice([0, 1, 2, 5, 30, 150])):
        pools = [draw.choice(FAMILIES) if draw.random() < noise else pool for pool in columns]
        rows.append([draw.choice(pool) for pool in pools])
    for _ in range(draw.choice([0, 0, 1, 3])):
        odd = [draw.choice(draw.choice(FAMILIES)) for _ in range(draw.randint(0, len(columns) + 1))]
        place = draw.choice([0, len(rows), draw.randint(0, len(rows))])
        rows.insert(place, draw.choice([odd, odd, *rows[:1]]))

    def cell(text: str) -> str:
        special = any(mark in text for mark in (separator, '"', "\n", "\r"))
        return '"' + text.replace('"', '""') + '"' if special and draw.random() >= noise else text

    text = draw.choice(["\n", "\n", "\r\n", "\r"]).join(separator.join(map(cell, r)) for r in rows)
    return text.encode(draw.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16", "cp1252"]), "replace")


def damaged(raw: bytes, draw: random.Random) -> bytes:
    if raw.startswith(b"PK") and draw.random() < 0.8:  # Inside the zip, past its checksums.
        with (
            zipfile.ZipFile(io.BytesIO(raw)) as old,
            zipfile.ZipFile(file := io.BytesIO(), "w") as new,
        ):
            victim = draw.choice([name for name in old.namelist() if name.startswith("xl/")])
            for name in old.namelist():
                new.writestr(
                    name, damaged(old.read(name), draw) if name == victim else old.read(name)
                )
        return file.getvalue()
    data = bytearray(raw)
    for _ in range(draw.choice([1, 1, 2, 8])):
        start = draw.randint(0, len(data))
        patch = draw.choice([draw.randbytes(1), b"\xff\xff\xff\x7f", b"\0", b'"', b"9" * 9])
        data[start : start + draw.choice([len(patch)] * 4 + [0, 9, len(data)])] = patch
    return bytes(data)


def make_case(seed: int) -> tuple[bytes, ReadOptions, dict]:
    """A file, options, and the formats that a model might expect."""
    draw = random.Random(seed)
    if draw.random() < 0.3:
        raw = damaged(draw.choice(list(valid_files().values())), draw)
    else:
        raw = awkward_text(draw)
        raw = gzip.compress(raw, mtime=0) if draw.random() < 0.05 else raw
        raw = damaged(raw, draw) if draw.random() < 0.15 else raw
    names = draw.sample(list(OPTIONS), draw.choice([0, 0, 0, 1, 2]))
    formats = {
        f"c{index}": {"type": draw.choice(KINDS), "size": "1e+03", "percent": "fraction"}
        for index in range(draw.choice([0, 0, 3]))
    }
    return raw, ReadOptions(**{name: draw.choice(OPTIONS[name]) for name in names}), formats


def run_case(seed: int, folder: Path) -> bool:
    """Whether the seed's file could be read. Any error but InputError is a fault."""
    raw, options, formats = make_case(seed)
    arguments = io.BytesIO(raw), options, formats, () if seed % 3 else None
    suffix = ("csv", "csv", "parquet", "csv", "xlsx")[seed % 5]
    try:
        with writing_batches(folder / f"out.{suffix}") as write:
            for reading in [read(*arguments)] if seed % 4 else batches.read_batches(*arguments):
                assert reading.cells.shape == reading.table.shape
                assert reading.place(reading.table.height - 1).startswith("the table")
                write(reading.cells, reading)
    except InputError:
        return False
    return True


def work(seed: int, deadline: float) -> None:
    """Print each seed before trying it, so that the parent knows which one killed the process."""
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    large_text.HEAD_BYTES, large_text.HEAD_LINES = 100, 10
    batches.BATCH_BYTES, batches.BLOCK, streams.BLOCK = 600, 400, 400
    with tempfile.TemporaryDirectory() as folder:
        while time.time() < deadline:
            print("seed", seed, flush=True)
            faulthandler.dump_traceback_later(SECONDS_A_CASE, exit=True)
            try:
                print("read" if run_case(seed, Path(folder)) else "refused")
            except BaseException:
                print("fault", seed, repr(traceback.format_exc()))
            seed += 1


def main(seconds: float, seed: int = 0) -> int:
    deadline, faults, outcomes = time.time() + seconds, [], []
    while time.time() < deadline:
        command = [sys.executable, __file__, "--work", str(seed), str(deadline)]
        child = subprocess.run(command, capture_output=True, text=True, errors="replace")
        lines = child.stdout.splitlines()
        seed = max([seed - 1] + [int(line[5:]) for line in lines if line.startswith("seed ")]) + 1
        outcomes += [line for line in lines if line in ("read", "refused")]
        faults += [line for line in lines if line.startswith("fault")]
        if child.returncode:
            faults.append(f"fault {seed - 1} exit {child.returncode} {child.stderr[-300:]!r}")
    print(*faults, sep="\n")
    print(
        f"{outcomes.count('read')} read, {outcomes.count('refused')} refused, {len(faults)} faults"
    )
    return bool(faults)


if __name__ == "__main__":
    if sys.argv[1] == "--work":
        work(int(sys.argv[2]), float(sys.argv[3]))
    else:
        sys.exit(main(float(sys.argv[1]), *map(int, sys.argv[2:])))
