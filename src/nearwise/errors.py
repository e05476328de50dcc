"""How nearwise tells its user that something is wrong, or worth knowing."""

import re
import shlex
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from inspect import currentframe
from itertools import takewhile
from traceback import walk_stack

at_command_line = ContextVar("at_command_line", default=False)
_collected: ContextVar[list["Notice"] | None] = ContextVar("notices", default=None)
_KEYWORDS = {"group": "groups", "weight": "sample_weight"}  # where Python spells a flag otherwise
_KEYWORDS |= {"within_km": "within['km']", "within_days": "within['days']"}
_KEYWORDS |= dict.fromkeys(("increasing", "decreasing"), "monotonic_cst")


class InputError(ValueError):
    """A mistake that the user can correct. The message gives the place, value and remedy."""


class Notice(UserWarning):
    """Something nearwise decided or noticed. The command line prints it on standard error.

    Attributes
    ----------
    kind : str
        A name for what happened, such as ``"rows_left_out"``, by which a program can tell it.
    finding : str
        What happened, in words.
    columns : tuple of str
        The columns concerned, if it is about columns.
    rows : tuple of int
        The positions of the rows concerned, if it names rows.
    remedy : str
        What to do about it, if anything.
    """

    def __init__(
        self,
        kind: str,
        finding: str,
        columns: Iterable[str] = (),
        rows: Iterable[int] = (),
        remedy: str = "",
    ) -> None:
        self.kind, self.finding, self.remedy = kind, finding, remedy
        self.columns, self.rows = tuple(columns), tuple(map(int, rows))
        super().__init__(kind, finding, self.columns, self.rows, remedy)

    def __str__(self) -> str:
        return f"{self.finding} {self.remedy}".rstrip()


@contextmanager
def collecting_notices() -> Iterator[list[Notice]]:
    """Gather this thread's notices in place of warnings, which all a server's threads share."""
    heard: list[Notice] = []
    token = _collected.set(heard)
    try:
        yield heard
    finally:
        _collected.reset(token)


def notify(
    kind: str, finding: str, columns: Iterable[str] = (), rows: Iterable[int] = (), remedy: str = ""
) -> None:
    """Issue a `Notice`, from the line of the user's code that led to it."""
    if (heard := _collected.get()) is not None:
        heard.append(Notice(kind, finding, columns, rows, remedy))
        return
    # Python 3.11 lacks the `skip_file_prefixes` of `warnings.warn`.
    modules = (frame.f_globals.get("__package__") or "" for frame, _ in walk_stack(currentframe()))
    ours = takewhile(lambda package: package.partition(".")[0] == "nearwise", modules)
    warnings.warn(Notice(kind, finding, columns, rows, remedy), stacklevel=len(list(ours)) + 1)


def option(name: str, value: object = None) -> str:
    """Spell a setting as its user would type it: ``--max-neighbors 50`` or ``max_neighbors=50``."""
    if not at_command_line.get():
        name = _KEYWORDS.get(name, name)
        return name if value is None else f"{name}={value!r}"
    flag = ("--no-" if value is False else "--") + name.replace("_", "-")
    if value is None or isinstance(value, bool):
        return flag
    texts = map(str, value if isinstance(value, list) else [value])
    return " ".join(flag + ("=" if text.startswith("-") else " ") + typed(text) for text in texts)


def typed(*words: str) -> str:
    """Words as they are typed at this system's command line."""
    if sys.platform != "win32":
        return shlex.join(words)
    # Its prompt knows only double quotes, and PowerShell reads a comma or an @ as its own.
    return " ".join(
        word if re.fullmatch(r"[\w./:=+\\-]+", word) else '"{}"'.format(word.replace('"', '""'))
        for word in words
    )


def listed(names: Iterable[object], most: int = 8) -> str:
    """Quote the first few names for a message."""
    shown = [repr(name) for name in names]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def unknown_name(what: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, suggesting the nearest."""
    hint = suggestion(name, known := list(known)) or f"Choose from {listed(known, 20)}."
    return InputError(f"There is no {what} {name!r}. {hint}")


def suggestion(name: object, known: Iterable[str]) -> str:
    """A question that names the nearest of `known`, or nothing if none is near."""
    by_folded = {option.casefold(): option for option in known}
    near = get_close_matches(str(name).casefold(), by_folded, n=1)
    return f"Did you mean {by_folded[near[0]]!r}?" if near else ""
