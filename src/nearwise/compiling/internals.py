"""Checks on Numba's private names, and those names that the vector code needs."""

import sys
from contextlib import suppress
from functools import cache
from typing import Any

import numba

# What using a private name raises once it has moved, gone or taken other arguments.
CHANGED = (ImportError, AttributeError, TypeError)
CANNOT_KEEP = f"to keep the result, install an earlier Numba than {numba.__version__}"


def require(owner: Any, names: str) -> None:
    """Raise AttributeError unless `owner` has these names. Overriding a lost one is silent."""
    for name in names.split():
        getattr(owner, name)


try:
    from numba.core import cgutils as cgutils

    require(cgutils, "alloca_once_value for_range_slice get_or_insert_function")
    require(cgutils, "global_constant make_bytearray raw_memcpy")
except CHANGED as error:
    raise ImportError(
        f"nearwise cannot compile its search with Numba {numba.__version__}: {error}. "
        "Upgrade nearwise, or install an earlier Numba."
    ) from error


@cache
def announce(outlook: str) -> None:
    """Say once that kernels are being compiled, and whether that will happen again."""
    with suppress(OSError):
        print(f"nearwise is compiling for this processor; {outlook}.", file=sys.stderr)


def without_refcounts() -> dict[str, bool]:
    """The option of `numba.njit` that turns reference counting off, if there is one."""
    try:
        from numba.core.cpu import CPUTargetOptions

        require(CPUTargetOptions, "_nrt")
    except CHANGED:
        return {}
    return {"_nrt": False}


def processor_features(context: Any) -> set[str]:
    """The architecture and the features that Numba compiles for, which need not be the host's."""
    try:
        triple, _, features = context.codegen().magic_tuple()
    except (*CHANGED, ValueError):
        return set()  # which gives portable vectors
    return {triple.split("-")[0], *(name[1:] for name in features.split(",") if name[:1] == "+")}
