"""What the app holds while it is open: a private folder of files, the jobs, and the page's draft.

The page keeps nothing of its own, so a reload loses nothing.
"""

import filecmp
import re
import shutil
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from msgspec import Struct

from nearwise.app import results
from nearwise.app.commands import Command, Order, command_words
from nearwise.app.worker import Outcome, Worker
from nearwise.errors import InputError, typed, unknown_name

MAX_WAITING = 20
_MAX_NAME_BYTES = 150  # leaves room for a number within any file system's limit
# What a file system forbids, and first letters that mean an option, a home or a hidden file.
_UNSAFE = re.compile(r'[\x00-\x1f\x7f<>:"|?*]|^[-~. ]')


class Job(Struct):
    id: int
    order: Order
    line: str  # the command that repeats it
    outputs: dict[str, str]  # by option, the file's name
    status: str = "waiting"  # then running, and done, failed or cancelled
    stage: str = ""
    fraction: float | None = None
    began: float = 0.0
    seconds: float = 0.0
    result: Any = None
    notices: list[str] = []
    error: str = ""

    @property
    def is_active(self) -> bool:
        return self.status in ("waiting", "running")


class Workspace:
    """Jobs run one at a time, in order, since each may use every core."""

    def __init__(
        self, folder: Path, commands: dict[str, Command], run_command: Callable[..., Outcome]
    ) -> None:
        self.folder, self.commands, self._run_command = folder, commands, run_command
        self.files: dict[str, str] = {}  # by name, whether it was "brought" or "made"
        self.originals: dict[str, str] = {}  # of those that were brought, the user's own names
        self.jobs: list[Job] = []
        self.draft: dict[str, Any] = {}
        self._taken: set[str] = set()
        self._lock, self._queue = threading.RLock(), ThreadPoolExecutor(1)
        self._worker = Worker(folder)

    def reserve(self, wanted: str) -> str:
        """A safe name like this one, which no other file has."""
        if not wanted or re.search(r"[/\\]", wanted) or len(wanted.encode()) > _MAX_NAME_BYTES:
            raise InputError(
                f"A file's name must have 1 to {_MAX_NAME_BYTES} bytes and no slash. Rename it."
            )
        stem, dot, suffix = _UNSAFE.sub("_", wanted).partition(".")
        names = (f"{stem}{f'-{n}' if n > 1 else ''}{dot}{suffix}" for n in count(1))
        with self._lock:
            name = next(name for name in names if name.casefold() not in self._taken)
            self._taken.add(name.casefold())
        return name

    def keep(self, name: str, original: str) -> str:
        """Take in a file that was written under a reserved name, unless it was brought before."""
        for other, its_original in list(self.originals.items()):
            if its_original == original and filecmp.cmp(
                self.path(other), self.folder / name, False
            ):
                self.release(name)
                return other
        self.files[name], self.originals[name] = "brought", original
        return name

    def release(self, name: str) -> None:
        """Delete what was written under a reserved name, and free that for the next try."""
        (self.folder / name).unlink(missing_ok=True)
        self._taken.discard(name.casefold())

    def known(self, name: str) -> str:
        if name not in self.files:
            raise InputError(f"The app holds no file {name!r}. Bring it in first.")
        return name

    def path(self, name: str) -> Path:
        return self.folder / self.known(name)

    def start(self, order: Order) -> Job:
        if sum(job.is_active for job in self.jobs) >= MAX_WAITING:
            raise InputError(f"{MAX_WAITING} jobs are waiting. Let some finish, or cancel them.")
        outputs: dict[str, str] = {}

        def new(option: str, wanted: str) -> str:
            outputs[option] = self.reserve(wanted)
            return outputs[option]

        if order.command == "describe":  # a model that was not fitted here
            line, task = "", partial(results.of_model, self.known(order.files[0]))
        elif command := self.commands.get(order.command):
            words = command_words(order, command, self.known, new)
            line = typed("nearwise", *(word for word in words if word != "--json"))
            task = partial(results.of_command, self._run_command, words)
        else:
            raise unknown_name("command", order.command, self.commands)
        job = Job(len(self.jobs), order, line, outputs)
        self.jobs.append(job)
        self._queue.submit(self._run, job, task)
        return job

    def cancel(self, job: Job) -> None:
        with self._lock:
            if job.status == "running":
                self._worker.kill()
            if job.is_active:
                job.status = "cancelled"
                self._discard(job)

    def close(self) -> None:
        for job in reversed(self.jobs):
            self.cancel(job)
        self._queue.shutdown()
        self._worker.kill()

    def _discard(self, job: Job) -> None:
        for name in job.outputs.values():
            self.release(name)

    def _run(self, job: Job, task: Callable[..., Outcome]) -> None:
        def progress(stage: str, done: float, total: float | None) -> None:
            job.stage, job.fraction = stage, done / total if total else None

        with self._lock:
            if not job.is_active:
                return
            if not self._worker.is_alive:
                self._worker = Worker(self.folder)
            job.status, job.began = "running", time.time()
        outcome = self._worker.run(task, progress)
        with self._lock:
            if not job.is_active:
                return
            for name, value in outcome.items():
                setattr(job, name, value)
            if job.error:
                self._discard(job)
            else:
                self.files |= dict.fromkeys(job.outputs.values(), "made")
            job.seconds, job.status = time.time() - job.began, "failed" if job.error else "done"


@contextmanager
def opened(
    commands: dict[str, Command], run_command: Callable[..., Outcome], first: Path | None = None
) -> Iterator[Workspace]:
    """A workspace, with a copy of any `first` file. Its folder is deleted afterwards."""
    if first and not first.is_file():
        raise InputError(f"{first} is not a file. Name a table or a saved model, or nothing.")
    # By default these end the process at once, which would leave the user's data behind.
    endings = {"SIGTERM", "SIGHUP"} & set(dir(signal))
    earlier = {name: signal.signal(getattr(signal, name), _interrupt) for name in endings}
    with TemporaryDirectory(prefix="nearwise-") as folder:
        workspace = Workspace(Path(folder), commands, run_command)
        try:
            if first:
                _bring(workspace, first)
            yield workspace
        finally:
            workspace.close()
            for name, handler in earlier.items():
                signal.signal(getattr(signal, name), handler)


def _bring(workspace: Workspace, file: Path) -> None:
    name = workspace.reserve(file.name)
    try:
        shutil.copyfile(file, workspace.folder / name)
    except OSError as error:
        raise InputError(f"Cannot open {file}: {error.strerror}.") from None
    workspace.draft["first"] = workspace.keep(name, file.name)


def _interrupt(*_: Any) -> None:
    raise KeyboardInterrupt
