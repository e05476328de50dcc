"""The one way that kernels are compiled, and the only part that knows Numba's private names.

`pipeline` shortens compiling, `cache` keeps the result for later runs, and `ahead` has a second
process compile too. Where Numba lacks a name that they need, kernels do without them, which costs
only time. `internals` has those checks, and the names that search's vector code needs.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numba

from nearwise.compiling.internals import CANNOT_KEEP, CHANGED, announce, without_refcounts

_DEFAULTS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
with suppress(*CHANGED):
    from nearwise.compiling.pipeline import QuickCompiler

    _DEFAULTS["pipeline_class"] = QuickCompiler


def kernel(
    function: Callable[..., Any] | None = None,
    *,
    cache: bool = True,
    refcounts: bool = True,
    **options: Any,
) -> Any:
    """Compile on first call as a serial, cached function that releases the GIL.

    A kernel that allocates nothing can do without `refcounts`. Other options go to `numba.njit`.
    """
    params: dict[str, Any] = _DEFAULTS | ({} if refcounts else without_refcounts()) | options

    def decorate(function: Callable[..., Any]) -> Any:
        dispatcher = numba.njit(**params)(function)
        if cache and dispatcher is not function:  # It is the same under NUMBA_DISABLE_JIT.
            try:
                from nearwise.compiling.cache import keep_on_disk

                keep_on_disk(dispatcher, function)
            except CHANGED:
                announce(CANNOT_KEEP)
        return dispatcher

    return decorate if function is None else decorate(function)


# For a function that only kernels may call. It has no entry from Python, and no machine code
# but in its callers, which saves most of its compiling.
subroutine: Any = partial(kernel, cache=False, no_cpython_wrapper=True)
