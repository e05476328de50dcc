"""Keeping a numbered copy of a file that is about to be replaced."""

import re
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nearwise.errors import InputError
from nearwise.io.files import replacing


@contextmanager
def keeping_copy(path: Path) -> Iterator[Path]:
    """Copy a.model to a.old-1.model, or to the number after the highest, and yield that.

    No file is overwritten. If the block fails with an InputError, as `replacing` does when it
    leaves the original in place, the copy is removed.
    """
    numbered = re.compile(rf"{re.escape(path.stem)}\.old-([0-9]+){re.escape(path.suffix)}")
    try:
        taken = [
            int(m[1]) for each in path.parent.iterdir() if (m := numbered.fullmatch(each.name))
        ]
        copy = path.with_name(f"{path.stem}.old-{max(taken, default=0) + 1}{path.suffix}")
        # The name is reserved, with the original's permissions, since that may be private.
        copy.touch(stat.S_IMODE(path.stat().st_mode) | stat.S_IWUSR, exist_ok=False)
    except OSError as error:
        raise InputError(f"Cannot keep a copy of {path}: {error.strerror}.") from error
    try:
        with replacing(copy) as file, path.open("rb") as original:
            shutil.copyfileobj(original, file)
        yield copy
    except InputError:
        copy.unlink()
        raise
