"""How search's kernels and vector primitives are declared.

Numba's own loops cannot keep a tile of distances in registers, so the innermost steps are written
as LLVM vector code. Vectors of any length compile for any processor; only a few instructions are
asked for by name, where the processor has them.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from nearwise.compiling import kernel, subroutine
from nearwise.compiling.internals import cgutils, processor_features

I1, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()
Vector = ir.VectorType
Value = Any  # an LLVM value
Pointer = Any  # in a kernel: an array, or an address within one from `at`
Record = Any  # in a kernel: one element of a structured array

# Kernels here allocate nothing, so they can skip reference counting.
entry = kernel(refcounts=False)
helper = subroutine(refcounts=False)
step = subroutine(refcounts=False, forceinline=True)


class Emitter:
    """An LLVM builder, with shorthand for vectors. Offsets and counts may be Python integers."""

    def __init__(self, builder: ir.IRBuilder, features: set[str]) -> None:
        self.builder = builder
        self.features = features
        self.x86 = self.has("x86_64")

    def __getattr__(self, name: str) -> Any:
        return getattr(self.builder, name)

    def has(self, feature: str) -> bool:
        """Whether the processor being compiled for has a feature, by LLVM's name for it."""
        return feature in self.features

    def offset(self, pointer: Value, *offsets: Value) -> Value:
        for offset in offsets:
            pointer = self.gep(pointer, [I64(offset) if isinstance(offset, int) else offset])
        return pointer

    def read(self, pointer: Value, lanes: int, *offsets: Value) -> Value:
        vector = Vector(pointer.type.pointee, lanes)
        return self.load(self.bitcast(self.offset(pointer, *offsets), vector.as_pointer()), align=1)

    def read_some(self, pointer: Value, flags: Value, *offsets: Value) -> Value:
        """Read the flagged lanes, touching no other memory. The rest are zero."""
        vector = Vector(pointer.type.pointee, flags.type.count)
        place = self.bitcast(self.offset(pointer, *offsets), vector.as_pointer())
        name = f"llvm.masked.load.v{vector.count}{vector.element.intrinsic_name}.p0"
        return self.named(name, vector, place, I32(1), flags, vector(None))

    def write(self, vector: Value, pointer: Value, *offsets: Value) -> None:
        place = self.bitcast(self.offset(pointer, *offsets), vector.type.as_pointer())
        self.store(vector, place, align=1)

    def prefetch(self, address: Value) -> None:
        byte = self.bitcast(address, I8.as_pointer())
        self.named("llvm.prefetch.p0", ir.VoidType(), byte, I32(0), I32(3), I32(1))

    def item(self, pointer: Value, *offsets: Value) -> Value:
        return self.load(self.offset(pointer, *offsets))

    def pick(self, vector: Value, lanes: Any) -> Value:
        lanes = list(lanes)
        return self.shuffle_vector(vector, vector, Vector(I32, len(lanes))(lanes))

    def splat(self, scalar: Value, lanes: int) -> Value:
        single = self.insert_element(Vector(scalar.type, 1)(ir.Undefined), scalar, I32(0))
        return self.pick(single, [0] * lanes)

    def bits(self, flags: Value) -> Value:
        """A vector of booleans as an int64 mask."""
        return self.zext(self.bitcast(flags, ir.IntType(flags.type.count)), I64)

    def named(self, name: str, returns: ir.Type, *arguments: Value) -> Value:
        """Call one of LLVM's own functions."""
        shape = ir.FunctionType(returns, [argument.type for argument in arguments])
        return self.call(cgutils.get_or_insert_function(self.module, shape, name), arguments)

    def _elementwise(self, name: str, *values: Value) -> Value:
        kind = values[0].type
        suffix = (
            kind.intrinsic_name
            if kind in (F32, F64)
            else f"v{kind.count}{kind.element.intrinsic_name}"
        )
        return self.named(f"llvm.{name}.{suffix}", kind, *values)

    def single(self, vector: Value) -> Value:
        """A vector of floats, rounded to float32 if need be."""
        return self.fptrunc(vector, Vector(F32, vector.type.count))

    def magnitude(self, value: Value) -> Value:
        return self._elementwise("fabs", value)

    def root(self, value: Value) -> Value:
        return self._elementwise("sqrt", value)

    def _whole(self, value: Value) -> bool:
        return isinstance(getattr(value.type, "element", value.type), ir.IntType)

    # Each form is one instruction on its own processors. They differ only for NaN.
    def lesser(self, a: Value, b: Value) -> Value:
        if self._whole(a):
            return self._elementwise("smin", a, b)
        if self.x86:
            return self.select(self.fcmp_ordered("<", a, b), a, b)
        return self._elementwise("minnum", a, b)

    def greater(self, a: Value, b: Value) -> Value:
        if self._whole(a):
            return self._elementwise("smax", a, b)
        if self.x86:
            return self.select(self.fcmp_ordered(">", a, b), a, b)
        return self._elementwise("maxnum", a, b)

    def multiply_add(self, a: Value, b: Value, c: Value) -> Value:
        return self._elementwise("fmuladd", a, b, c)

    def fold(self, combine: Callable[[Value, Value], Value], vector: Value) -> Value:
        """Combine a vector's lanes into one number."""
        while (half := vector.type.count // 2) > 0:
            low, high = self.pick(vector, range(half)), self.pick(vector, range(half, 2 * half))
            vector = combine(low, high)
        return self.extract_element(vector, I32(0))

    def variable(self, value: Value) -> Value:
        return cgutils.alloca_once_value(self.builder, value)

    def update(self, variable: Value, combine: Callable[..., Value], *values: Value) -> None:
        self.store(combine(self.load(variable), *values), variable)

    @contextmanager
    def loop(self, stop: Value, stride: int = 1, start: Value = None) -> Iterator[Value]:
        """A loop that LLVM leaves rolled: unrolling these only lengthens compilation."""
        first = I64(0) if start is None else start
        with cgutils.for_range_slice(self.builder, first, stop, I64(stride)) as (index, _):
            yield index
            last_block = self.block
        rolled = self.module.add_metadata(
            [ir.MetaDataString(self.module, "llvm.loop.unroll.disable")]
        )
        hint = ir.MDValue(self.module, [], name=str(len(self.module.metadata)))
        hint.operands = (hint, rolled)
        last_block.terminator.set_metadata("llvm.loop", hint)


def primitive(returns: Any = types.void) -> Callable[[Callable[..., Any]], Any]:
    """Make ``emit(emitter, *values)`` callable from kernels.

    Arrays arrive as pointers and integers as int64. `returns` is a Numba type, or a function
    from the arguments' types to one; a tuple is returned as a Python tuple of values.
    """

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Value:
            arguments = [
                context.make_array(kind)(context, builder, value).data
                if isinstance(kind, types.Array)
                else value
                for kind, value in zip(signature.args, values, strict=True)
            ]
            result = emit(Emitter(builder, processor_features(context)), *arguments)
            if isinstance(result, tuple):
                return context.make_tuple(builder, signature.return_type, result)
            return context.get_dummy_value() if result is None else result

        @wraps(emit)
        def declare(_: Any, *kinds: Any) -> Any:
            widened = [types.int64 if isinstance(kind, types.Integer) else kind for kind in kinds]
            result = returns if isinstance(returns, types.Type) else returns(*kinds)
            return result(*widened), generate

        return intrinsic(declare)

    return decorate
