"""Compiling side by side.

Numba compiles one kernel at a time in a process. So a second process runs `nearwise.rehearsal`,
and the first finds the results in the cache. The second prints the name of the kernel that it is
on, so that the first does not start on that too. Whatever it has not reached, or if it fails, the
first compiles for itself.
"""

import os
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from threading import Condition, Thread

from nearwise.threads import thread_count

_COMMAND = ("-P", "-m", "nearwise.rehearsal")
_MAX_WAIT_SECONDS = 30.0  # ten times what the largest kernel takes


class Alone:
    """What the cache tells of each kernel. A process that compiles alone does nothing about it."""

    def before_loading(self, name: str) -> None:
        """The kernel is about to be looked for."""

    def compiling(self, name: str) -> None:
        """It was not found, and the cache can be written to."""

    def saved(self) -> None:
        """It is compiled."""


role = Alone()


class _First(Alone):
    """Starts the second process when a kernel is first missing, and has `ending` end it."""

    def __init__(self, n_jobs: int | None, ending: ExitStack) -> None:
        self._n_jobs, self._ending = n_jobs, ending
        self._tried = False
        self._under_way = ""
        self._changed = Condition()

    def before_loading(self, name: str) -> None:
        with self._changed:
            if not self._changed.wait_for(lambda: self._under_way != name, _MAX_WAIT_SECONDS):
                self._under_way = ""

    def compiling(self, name: str) -> None:
        tried, self._tried = self._tried, True
        if not tried and min(thread_count(self._n_jobs), thread_count(None)) > 1:
            with suppress(OSError, RuntimeError):  # The system has no process or thread to spare.
                self._start()

    def _start(self) -> None:
        # `python -m` adds the user's folder. In PYTHONPATH, its sitecustomize.py would even be run.
        unwanted = {Path.cwd()} - {Path(__file__).resolve().parents[2]}
        path = [str(each) for each in sys.path if Path(each).resolve() not in unwanted]
        process = subprocess.Popen(
            [sys.executable, *_COMMAND],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(path), "OMP_NUM_THREADS": "1"},
        )
        self._ending.enter_context(process)
        self._ending.callback(process.kill)
        Thread(target=self._listen, args=[process.stdout], daemon=True).start()

    def _listen(self, lines: Iterable[bytes]) -> None:
        with suppress(ValueError):  # The block has ended, and closed the pipe.
            for line in lines:
                self._note(line.decode(errors="replace").strip())
        self._note("")

    def _note(self, name: str) -> None:
        with self._changed:
            self._under_way = name
            self._changed.notify_all()


class _Second(Alone):
    def compiling(self, name: str) -> None:
        print(name, flush=True)

    def saved(self) -> None:
        print(flush=True)


@contextmanager
def compiling_ahead(n_jobs: int | None) -> Iterator[None]:
    """Within the block, a missing kernel starts the second process, if it can have a core.

    Only a command should use this: in somebody else's program, `sys.executable` need not be Python.
    """
    global role
    with ExitStack() as ending:
        role = _First(n_jobs, ending)
        try:
            yield
        finally:
            role = Alone()


def become_second() -> None:
    """Report to the first process, and end when it does, even if it is killed."""
    global role
    role = _Second()

    def watch() -> None:
        os.read(0, 1)  # Nothing is ever written, so this returns when the pipe closes.
        os._exit(0)

    Thread(target=watch, daemon=True).start()
