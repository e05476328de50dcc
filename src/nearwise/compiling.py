"""The one way that kernels are compiled, and cached for later runs.

Numba keeps the cache beside the source, or in the user's cache folder where that is read-only
(or in ``NUMBA_CACHE_DIR``), with an entry per processor. It checks only the kernel's own file
for changes, so the cache here also checks every file of the package that this file imports.
"""

import hashlib
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba import config, njit
from numba.core.caching import FunctionCache, NullCache
from numba.core.runtime import rtsys

_PACKAGE = Path(__file__).parent
_IMPORT = re.compile(r"^from nearwise([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile on first call as a serial, cached function that releases the GIL.

    Options go to `numba.njit`.
    """
    settings = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True} | options
    cached = settings.pop("cache", True) and not config.DISABLE_JIT  # type: ignore[attr-defined]

    def decorate(function: Callable[..., Any]) -> Any:
        dispatcher = njit(**settings)(function)  # type: ignore[call-overload]
        if cached:
            try:
                dispatcher._cache = _KernelCache(function)
            except RuntimeError:  # No folder can be written.
                dispatcher._cache = _NoCache()
        return dispatcher

    return decorate if function is None else decorate(function)


class _KernelCache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        index = self._cache_file
        index._source_stamp = _stamp(Path(function.__code__.co_filename))
        # Numba compares the version before it unpickles an index, and the stamp only after. An
        # earlier release's index may name types that are gone, so it must not get that far.
        index._version = f"{index._version} {index._source_stamp.hex()}"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba would first import all that it knows how to compile, which takes longer than
        # a small prediction. Finished machine code needs only the runtime.
        rtsys.initialize(target_context)
        with suppress(OSError):
            if (loaded := self._load_overload(sig, target_context)) is not None:
                return loaded
        _announce_compiling("later runs reuse the result")
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # A full disk must not stop the work.
            super().save_overload(sig, data)


class _NoCache(NullCache):
    def load_overload(self, sig: Any, target_context: Any) -> None:
        _announce_compiling("set NUMBA_CACHE_DIR to a writable folder to keep the result")


@cache
def _announce_compiling(outlook: str) -> None:
    print(f"nearwise is compiling for this processor; {outlook}.", file=sys.stderr)


@cache
def _stamp(source: Path) -> bytes:
    """A digest of a file and of the package's files that it imports, directly or not."""
    files = [source]
    for file in files:
        files.extend(found for found in _read(file)[1] if found not in files)
    return hashlib.sha256(b"".join(_read(file)[0] for file in files)).digest()


@cache
def _read(file: Path) -> tuple[bytes, list[Path]]:
    """A file's digest, and the package's files that it imports."""
    text = file.read_text(encoding="utf-8") if file.is_file() else ""
    candidates = []
    for module, names in _IMPORT.findall(text):
        place = _PACKAGE.joinpath(*module.split("."))
        if place.is_dir():
            candidates += [
                place / f"{name}.py" for name in ["__init__", *re.findall(r"\w+", names)]
            ]
        else:
            candidates.append(place.with_suffix(".py"))
    return hashlib.sha256(text.encode()).digest(), [path for path in candidates if path.is_file()]
