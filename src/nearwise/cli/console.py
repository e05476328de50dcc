"""What reaches the terminal: results on standard output, notices and progress on standard error."""

import errno
import io
import json
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from contextvars import ContextVar
from typing import Any, TextIO

from nearwise.errors import InputError, Notice, at_command_line, typed
from nearwise.io.text import printable
from nearwise.wording import number, plain

_QUIET_SECONDS = 0.5  # shorter work gets no progress bar
command_line = ContextVar("command_line", default="")
# In place of a bar, the app's function of (description, done, total).
follower: ContextVar[Callable[..., None] | None] = ContextVar("follower", default=None)


def say(*lines: object) -> None:
    """Print results."""
    for line in lines or [""]:
        print(printable(line))


def tell(message: object) -> None:
    """Print a notice or an error."""
    for line in str(message).split("\n"):
        print(printable(line), file=sys.stderr)


def say_json(content: Any) -> None:
    """Print plain values, arrays and polars tables as strict JSON. An undefined number is null."""

    print(json.dumps(plain(content), indent=2))


def by_target(results: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The only target's results, or a list of them under "targets"."""
    return results[0] if len(results) == 1 else {"targets": results}


def say_columns(columns: Mapping[str, Any]) -> None:
    """Print a table that is given as an array by heading."""
    say_table(list(columns), zip(*(list(column) for column in columns.values()), strict=True))


def say_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns, numbers to the right. Nothing is cut, so it can be copied or piped."""
    from rich.cells import cell_len

    rows = list(rows)
    to_left = [all(isinstance(row[i], str) for row in rows) for i in range(len(header))]
    cells = [[_cell(cell) for cell in row] for row in (header, *rows)]
    widths = [max(cell_len(row[i]) for row in cells) for i in range(len(header))]
    for row in cells:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        padded = [
            c + gap if left else gap + c for c, gap, left in zip(row, gaps, to_left, strict=True)
        ]
        print(("  " + "  ".join(padded)).rstrip())


def _cell(value: Any) -> str:
    value = value.item() if hasattr(value, "item") else value
    is_number = value is None or type(value) in (int, float)
    return number(value) if is_number else printable(value)


class _Output(io.FileIO):
    """A standard stream that records its first failure, and drops what is written after that."""

    failure: OSError | None = None
    holds_results = False  # a lost result stops the work, and a lost note does not

    def write(self, data: Any) -> int:
        if self.failure:
            return len(data)
        try:
            return super().write(data)
        except OSError as error:
            self.failure = error
        if not self.holds_results:
            return len(data)
        if isinstance(self.failure, BrokenPipeError):
            raise self.failure
        reason = "it is closed" if self.failure.errno == errno.EBADF else self.failure.strerror
        raise InputError(f"Cannot write to standard output: {reason}. Send it somewhere else.")


@contextmanager
def guarded_streams() -> Iterator[list[OSError]]:
    """Within the block, failing to write a result is an InputError. Nothing is left to flush.

    After the block, the list holds the streams' failures, other than a reader that has left.
    """
    failures: list[OSError] = []
    with (
        _guarded(sys.stdout, True, failures) as results,
        _guarded(sys.stderr, False, failures) as notes,
        redirect_stdout(results),
        redirect_stderr(notes),
    ):
        yield failures


@contextmanager
def _guarded(stream: Any, holds_results: bool, failures: list[OSError]) -> Iterator[TextIO]:
    raw: _Output | None = None
    if stream is None:  # closed: fill its place with a file that refuses writes too
        raw = _Output(os.open(os.devnull, os.O_RDONLY), "w")
    elif isinstance(getattr(stream, "buffer", None), io.BufferedWriter | io.FileIO):
        stream.flush()
        raw = None if stream.isatty() else _Output(stream.fileno(), "w", closefd=False)
    if raw is None:
        yield stream
        return
    raw.holds_results = holds_results
    by_line = not holds_results or getattr(stream, "write_through", False)
    encoding = getattr(stream, "encoding", None)
    text = io.TextIOWrapper(
        io.BufferedWriter(raw), encoding, "backslashreplace", line_buffering=by_line
    )
    try:
        yield text
    finally:
        with suppress(InputError, BrokenPipeError):
            text.flush()
        if raw.failure and not isinstance(raw.failure, BrokenPipeError):
            failures.append(raw.failure)


@contextmanager
def speaking(arguments: Sequence[str]) -> Iterator[None]:
    """Within the block, messages name options as flags, and notices are printed once each."""
    for stream in (sys.stdout, sys.stderr):
        getattr(stream, "reconfigure", dict)(errors="backslashreplace")
    command_line.set(typed("nearwise", *arguments))
    told: set[str] = set()

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        if str(message) not in told:
            told.add(str(message))
            tell(f"note: {message}")

    token = at_command_line.set(True)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", Notice)
            warnings.showwarning = show
            yield
    finally:
        at_command_line.reset(token)


@contextmanager
def progress(description: str) -> Iterator[None]:
    """Show a bar for the long searches within the block."""
    from nearwise.threads import reporting_progress

    with progress_bar(description) as advance, reporting_progress(advance):
        yield


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[float, float | None], None]]:
    """A function of (done, total) that draws a bar, if standard error is a terminal."""
    if follow := follower.get():
        yield lambda done, total: follow(description, done, total)
        return
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    task, began = bar.add_task(description, total=None), time.monotonic()

    def advance(done: float, total: float | None) -> None:
        if time.monotonic() - began > _QUIET_SECONDS:
            bar.start()
        if done < bar.tasks[0].completed:  # another search has begun
            bar.reset(task)
        bar.update(task, completed=done, total=total)

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()
