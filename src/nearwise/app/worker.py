"""A process that does the long work, so that the page stays alive and Cancel is immediate."""

import multiprocessing
import os
import signal
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

Outcome = dict[str, Any]  # any of "result", "notices" and "error"
_NO_MEMORY = "The work stopped, most likely for lack of memory. Use fewer rows or columns."


class Worker:
    """It lives from task to task, since importing and loading the kernels takes seconds."""

    def __init__(self, folder: Path) -> None:
        context = multiprocessing.get_context("spawn")  # polars is unsafe after a fork
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, folder), daemon=True)
        self._process.start()
        theirs.close()
        self.is_alive = True

    def run(self, task: Callable[..., Outcome], progress: Callable[..., None]) -> Outcome:
        """Call `task` there, with a function that passes (stage, done, total) to `progress`."""
        try:
            self._pipe.send(task)
            while isinstance(message := self._pipe.recv(), tuple):
                progress(*message)
        except (EOFError, OSError):
            self.kill()
            return {"error": _NO_MEMORY}
        return message

    def kill(self) -> None:
        self.is_alive = False
        self._process.kill()
        self._process.join()


def _serve(pipe: Any, folder: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the server's to handle
    os.chdir(folder)
    import_module("nearwise.model")  # while the user chooses a file
    with suppress(EOFError, OSError):  # the server has gone
        while True:
            pipe.send(_attempt(pipe.recv(), lambda *progress: pipe.send(progress)))


def _attempt(task: Callable[..., Outcome], progress: Callable[..., None]) -> Outcome:
    try:
        return task(progress)
    except MemoryError:
        return {"error": _NO_MEMORY}
    except Exception as error:
        traceback.print_exc()
        return {"error": f"nearwise met a fault of its own: {error!r}. Its terminal has details."}
