"""Numba's compiler, without the work that no kernel gains from.

Numba optimises every function and turns it into machine code, down to each `min` and `np.empty`,
and then does both again in each caller, whose copy is the only one that runs. It also optimises the
wrapper that unpacks Python's arguments, which is often longer than the kernel.
"""

import gc
from contextlib import ExitStack
from typing import Any

import numba
from numba.core.codegen import JITCodeLibrary, JITCPUCodegen
from numba.core.compiler import Compiler

from nearwise.compiling.internals import require

# This relies on the order of Numba's steps as well as on their names, so it is used only with
# the releases that the tests have passed on.
_TESTED = {"0.68"}
_WRAPPER_PREFIX = "_ZN7cpython"

if ".".join(numba.__version__.split(".")[:2]) not in _TESTED:
    raise ImportError(f"not tested with Numba {numba.__version__}")
require(Compiler, "compile_extra")
require(JITCPUCodegen, "_library_class _function_pass_manager set_env")
require(JITCodeLibrary, "finalize get_pointer_to_function codegen")
require(JITCodeLibrary, "_optimize_functions _optimize_final_module _finalize_final_module")


class QuickCompiler(Compiler):
    """Compiles a kernel and all that it calls into lazy libraries. Numba's lock is held."""

    def compile_extra(self, func: Any) -> Any:
        codegen = self.state.targetctx.codegen()
        with ExitStack() as undo:
            undo.callback(setattr, codegen, "_library_class", codegen._library_class)
            codegen._library_class = _LazyLibrary
            if gc.isenabled():  # It would go through the compiler's many objects again and again.
                undo.callback(gc.enable)
                gc.disable()
            return super().compile_extra(func)


class _LazyLibrary(JITCodeLibrary):
    """A function's code, which becomes machine code only when its address is asked for."""

    _pending = False

    def finalize(self) -> None:
        self._pending = True
        super().finalize()

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        if self._pending and any(each.name == name for each in self.get_defined_functions()):
            self._pending = False
            self._optimize_final_module()
            self._finalize_final_module()
        return 0 if self._pending else super().get_pointer_to_function(name)

    @property
    def codegen(self) -> Any:
        return self if self._pending else self._codegen

    def set_env(self, name: str, environment: Any) -> None:
        """In place of the code generator's, since there is no machine code to write into."""

    def _optimize_functions(self, ll_module: Any) -> None:
        ll_module.data_layout = self._codegen._data_layout
        for function in ll_module.functions:
            if function.name.startswith(_WRAPPER_PREFIX):
                function.add_function_attribute("noinline")  # which `optnone` needs
                function.add_function_attribute("optnone")
            elif not function.is_declaration:
                passes, builder = self._codegen._function_pass_manager()
                passes.run(function, builder)

    def _optimize_final_module(self) -> None:
        if not self._pending:
            super()._optimize_final_module()

    def _finalize_final_module(self) -> None:
        if self._pending:
            self._finalized = True
        else:
            super()._finalize_final_module()
