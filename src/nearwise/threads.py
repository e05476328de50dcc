"""The one way that work is spread over threads, and how long work reports its progress.

Each call starts its own threads and ends them, so there is no shared state for a fork to break.
"""

import os
import sys
import threading
from _thread import LockType, start_new_thread
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import lru_cache
from numbers import Integral
from threading import Thread
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from nearwise.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")
Progress = Callable[[int, int], None]

_IMPORTING_PROCESS = os.getpid()
_MAX_PROBE_SECONDS = 2.0  # sorting two numbers takes microseconds, if polars has its threads
_progress: ContextVar[Progress | None] = ContextVar("progress", default=None)
_failures: ContextVar[list[BaseException] | None] = ContextVar("failures", default=None)
# By library, the limit that it had before nearwise itself lowered it.
suspended_limits: dict[str, int] = {}


@contextmanager
def reporting_progress(callback: Progress | None) -> Iterator[None]:
    """Within the block, long searches call ``callback(done, total)`` on the calling thread."""
    token = _progress.set(callback)
    try:
        yield
    finally:
        _progress.reset(token)


def stop_if_abandoned() -> None:
    """Let a long item of `map_in_threads` end early, once an error or Ctrl-C has ended the call."""
    if _failures.get():
        raise CancelledError


def thread_count(n_jobs: int | None) -> int:
    """How many threads `n_jobs` asks for: None or -1 is all that are allowed, -2 one fewer.

    >>> thread_count(3)
    3
    """
    if n_jobs is None:
        n_jobs = -1
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise InputError(
            f"n_jobs is {n_jobs!r}. Give a positive whole number, or None or -1 for every core."
        )
    if n_jobs > 0:
        return int(n_jobs)
    return max(1, _allowed_threads() + 1 + int(n_jobs))


def _allowed_threads() -> int:
    """The lowest limit in force. It is read at each use, since threadpoolctl's come and go."""
    from joblib import cpu_count  # which knows of affinity, and of a container's quota

    pools = native_pools().lib_controllers
    limits = [suspended_limits.get(pool.filepath) or pool.num_threads for pool in pools]
    return min(filter(None, [cpu_count(), environment_limit(), *limits]))


def environment_limit() -> int | None:
    """OMP_NUM_THREADS, by which joblib, Dask and batch systems give a process its share."""
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return (int(outermost) or None) if outermost.isdecimal() else None


def native_pools() -> ThreadpoolController:
    """The BLAS and OpenMP libraries that are loaded."""
    return _find_pools(len(sys.modules))


@lru_cache(maxsize=1)
def _find_pools(modules: int) -> ThreadpoolController:
    """Looking takes milliseconds, so it is repeated only after an import."""
    return ThreadpoolController()


def require_polars_threads(remedy: str) -> None:
    """Stop where a polars query would wait for ever, on threads that a fork left behind."""
    from multiprocessing import parent_process

    import polars as pl

    if os.getpid() == _IMPORTING_PROCESS and parent_process() is None:
        return
    probe = Thread(target=pl.Series([2, 1]).sort, daemon=True)
    probe.start()
    probe.join(_MAX_PROBE_SECONDS)
    if probe.is_alive():
        raise InputError(
            f"polars cannot run a query in this forked process. {remedy} before the fork, or "
            "start workers with multiprocessing.get_context('spawn')."
        )


def map_in_threads(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    n_jobs: int | None,
    *,
    report: bool = False,
) -> list[Result]:
    """Call `function` on each item, and return the results in the items' order.

    An error or Ctrl-C drops the items not yet begun, so keep each to a fraction of a second.
    With `report`, finished items are counted to the callback of `reporting_progress`.

    >>> map_in_threads(abs, [-1, 2, -3], n_jobs=2)
    [1, 2, 3]
    """
    items = list(items)
    if len(items) == 1:
        return [function(items[0])]
    callback = _progress.get() if report and items else None
    waiting = deque(enumerate(items))
    results: dict[int, Result] = {}
    failures: list[BaseException] = []

    def work(callback: Progress | None) -> None:
        while not failures:
            try:
                place, item = waiting.popleft()
            except IndexError:
                return
            results[place] = function(item)
            if callback is not None and (done := len(results)) < len(items):
                callback(done, len(items))

    def help_out(working: LockType) -> None:
        _failures.set(failures)
        try:
            work(None)
        except BaseException as failure:
            failures.append(failure)
        finally:
            working.release()

    def wait() -> None:
        for working in helpers:
            with working:
                pass

    # The calling thread works too, and at once: `Thread.start` would wait for each helper to run.
    helpers: list[LockType] = []
    threads = min(thread_count(n_jobs), len(items))
    token = _failures.set(failures)
    try:
        for _ in range(threads - 1):
            working = threading.Lock()
            working.acquire()
            start_new_thread(help_out, (working,))
            helpers.append(working)
        work(callback)
        wait()
    except BaseException as failure:
        failures.append(failure)
        wait()
    finally:
        _failures.reset(token)
    if failures:
        raise failures[0]
    if callback is not None:
        callback(len(items), len(items))
    return [results[place] for place in range(len(items))]


_lock, _limit, _users = threading.Lock(), ExitStack(), [0]


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS to one thread, since its sums depend on how it divides them.

    The limit is the whole process's, so of several fits at once the last to end lifts it.
    """
    with _lock:
        if not _users[0]:
            pools = native_pools()
            suspended_limits.update({p.filepath: p.num_threads for p in pools.lib_controllers})
            _limit.callback(suspended_limits.clear)
            blas = pools.select(user_api="blas")
            with _any_thread_may_limit(blas):
                limiter = blas.limit(limits=1)
            _limit.callback(_any_thread_may_limit(blas)(limiter.restore_original_limits))
        _users[0] += 1
    try:
        yield
    finally:
        with _lock:
            _users[0] -= 1
            if not _users[0]:
                _limit.close()


@contextmanager
def _any_thread_may_limit(pools: ThreadpoolController) -> Iterator[None]:
    """Recent threadpoolctl ignores all threads but the one that last set OpenBLAS's limit.

    Ours may be lifted by another thread than set it, so no thread is left in control.
    """
    owned = [pool for pool in pools.lib_controllers if hasattr(pool, "clear_controlling_thread")]
    for pool in owned:
        pool.clear_controlling_thread(force=True)
    yield
    for pool in owned:
        pool.clear_controlling_thread(force=True)
