"""Compiled kernels on disk, for later runs.

Numba keeps the cache beside the source, or in the user's cache folder where that is read-only
(or in ``NUMBA_CACHE_DIR``), with an entry per processor. It checks only the kernel's own file
for changes, so the cache here also checks every file of the package that this file imports.
"""

import hashlib
import pickle
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile, NullCache
from numba.core.runtime import rtsys

from nearwise.compiling import ahead
from nearwise.compiling.internals import CANNOT_KEEP, CHANGED, announce, require

_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(r"^from nearwise([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)

# If Numba no longer called an override, it would run code whose source has changed.
require(IndexDataCacheFile, "save load _load_index _save_index _load_data _save_data")
require(FunctionCache, "load_overload save_overload _load_overload")
require(rtsys, "initialize")


def keep_on_disk(dispatcher: Any, function: Callable[..., Any]) -> None:
    """Give the dispatcher of `function` a cache."""
    require(dispatcher, "_cache")
    try:
        dispatcher._cache = _KernelCache(function)
    except RuntimeError:  # No folder can be written.
        dispatcher._cache = _NoCache()


class _CheckedFiles(IndexDataCacheFile):
    """A kernel's index and data files, each with a checksum of its content and of the source.

    Numba writes the index first and reuses the data files' names. After a failed write, or a race
    between processes, an index can thus point at the code of another release or signature.
    """

    def save(self, key: Any, data: Any) -> None:
        super().save(key, (key, data))

    def load(self, key: Any) -> Any:
        saved_key, data = super().load(key) or (None, None)
        return data if saved_key == key else None

    def _load_index(self) -> dict[Any, str]:
        return self._load_data(self._index_name) or {}

    def _save_index(self, overloads: dict[Any, str]) -> None:
        self._save_data(self._index_name, overloads)

    def _load_data(self, name: str) -> Any:
        try:
            content = Path(self._data_path(name)).read_bytes()
        except OSError:
            return None
        size = len(self._checksum(b""))
        checksum, payload = content[:size], content[size:]
        return pickle.loads(payload) if checksum == self._checksum(payload) else None

    def _save_data(self, name: str, data: Any) -> None:
        payload = self._dump(data)
        with self._open_for_write(self._data_path(name)) as file:
            file.write(self._checksum(payload) + payload)

    def _checksum(self, payload: bytes) -> bytes:
        # Pickled, so that Numba's own reader takes it for another version and reads no further.
        digest = hashlib.sha256(self._version.encode() + self._source_stamp + payload).digest()
        return pickle.dumps(digest)


class _KernelCache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        require(self, "_cache_file")
        self._full_name = f"{function.__module__}.{function.__qualname__}"
        stamp = _stamp(Path(function.__code__.co_filename))
        self._cache_file = _CheckedFiles(self._cache_path, self._impl.filename_base, stamp)
        require(self._cache_file, "_index_name _data_path _dump _open_for_write")
        require(self._cache_file, "_version _source_stamp")

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        ahead.role.before_loading(self._full_name)
        # Numba would first import all that it knows how to compile, which takes longer than
        # a small prediction. Finished machine code needs only the runtime.
        try:
            rtsys.initialize(target_context)
            loaded = self._load_overload(sig, target_context)
        except CHANGED:
            announce(CANNOT_KEEP)
            return None
        if loaded is None:
            announce("later runs reuse the result")
            ahead.role.compiling(self._full_name)
        return loaded

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError, *CHANGED):  # A full disk must not stop the work.
            super().save_overload(sig, data)
        ahead.role.saved()


class _NoCache(NullCache):
    def load_overload(self, sig: Any, target_context: Any) -> None:
        announce("set NUMBA_CACHE_DIR to a writable folder to keep the result")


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
