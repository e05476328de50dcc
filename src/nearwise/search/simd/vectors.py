"""Vector primitives for kernels: masks, compression and order statistics.

A mask is an int64 whose bit i stands for element i. Primitives read whole vectors, so every
array that they touch ends in `PAD` spare elements.
"""

from functools import reduce
from math import inf
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from nearwise.compiling.internals import cgutils
from nearwise.search.simd.emitter import (
    F32,
    F64,
    I1,
    I8,
    I32,
    I64,
    Emitter,
    Value,
    Vector,
    primitive,
)

LEAF = 64  # points in a leaf: one mask
GROUP = 16  # queries tested against a box at once
PAD = 64


def padded(count: int, dtype: Any) -> np.ndarray:
    """Room for `count` elements, starting on a cache line, with `PAD` zeros after them."""
    size = np.dtype(dtype).itemsize
    block = np.empty(count + PAD + 64 // size, dtype)
    skip = -block.ctypes.data % 64 // size
    block[skip + count :] = 0
    return block[skip : skip + count + PAD]


@primitive(lambda array, _: types.CPointer(array.dtype))
def at(e: Emitter, array: Value, offset: Value) -> Value:
    """The address of an element, counting through the array as if it were flat."""
    return e.offset(array, offset)


@primitive(lambda array: types.CPointer(array.dtype))
def aligned(e: Emitter, words: Value) -> Value:
    """The first of an array's 32-bit words that starts a cache line: up to 15 are skipped."""
    return e.offset(words, e.lshr(e.and_(e.neg(e.ptrtoint(words, I64)), I64(63)), I64(2)))


@primitive()
def prefetch(e: Emitter, address: Value) -> None:
    e.prefetch(address)


@primitive()
def copy_words(e: Emitter, target: Value, source: Value, count: Value) -> None:
    """Copy `count` 32-bit words."""
    cgutils.raw_memcpy(e.builder, target, source, count, 4)


@primitive(types.int64)
def float_bits(e: Emitter, value: Value) -> Value:
    return e.bitcast(value, I64)


@primitive(types.int64)
def count_bits(e: Emitter, mask: Value) -> Value:
    return e.ctpop(mask)


@primitive(types.int64)
def bit_length(e: Emitter, number: Value) -> Value:
    return e.sub(I64(64), e.ctlz(number, I1(0)))


@primitive(types.int64)
def lowest_bit(e: Emitter, mask: Value) -> Value:
    """The position of the lowest set bit of a mask that is not zero."""
    return e.cttz(mask, I1(1))


@primitive(types.int64)
def first_bits(e: Emitter, count: Value) -> Value:
    """The mask of the first `count` elements: none below 0, all above 64."""
    partial = e.sub(e.shl(I64(1), e.and_(count, I64(63))), I64(1))
    some = e.select(e.icmp_signed(">", count, I64(63)), I64(-1), partial)
    return e.select(e.icmp_signed("<", count, I64(0)), I64(0), some)


def _comparison(operator: str, lanes: int) -> Any:
    @primitive(types.int64)
    def compare(e: Emitter, values: Value, bound: Value) -> Value:
        block, bounds = e.read(values, lanes), e.splat(bound, lanes)
        if bound.type == F32:
            return e.bits(e.fcmp_ordered(operator, e.single(block), bounds))
        return e.bits(e.icmp_signed(operator, block, bounds))

    return compare


# (values, bound) -> mask, for a float32 or int64 bound
leaf_at_most = _comparison("<=", LEAF)
leaf_below = _comparison("<", LEAF)
leaf_equal = _comparison("==", LEAF)
group_at_most = _comparison("<=", GROUP)
group_equal = _comparison("==", GROUP)


def _compress(e: Emitter, target: Value, source: Any, mask: Value, total: int) -> None:
    """Write the words that `mask` keeps; ``source(first, lanes)`` gives them as int32."""
    target = e.bitcast(target, I32.as_pointer())
    if not e.has("avx2"):
        rest = e.variable(mask)
        with e.loop(e.ctpop(mask)) as written:
            bits = e.load(rest)
            e.write(source(e.cttz(bits, I1(1)), 1), target, written)
            e.store(e.and_(bits, e.sub(bits, I64(1))), rest)
        return
    lanes = 16 if e.has("avx512f") else 8
    for first in range(0, total, lanes):
        words = source(I64(first), lanes)
        bits = e.trunc(e.lshr(mask, I64(first)), ir.IntType(lanes))
        if lanes == 16:
            flags = e.bitcast(bits, Vector(I1, 16))
            name = "llvm.x86.avx512.mask.compress.v16i32"
            kept = e.named(name, words.type, words, words, flags)
        else:
            order = e.read(_set_bit_positions(e), 8, e.mul(e.zext(bits, I64), I64(8)))
            kept = e.named("llvm.x86.avx2.permd", words.type, words, e.zext(order, words.type))
        e.write(kept, target, e.ctpop(e.and_(mask, I64((1 << first) - 1))))


def _set_bit_positions(e: Emitter) -> Value:
    """A constant table: for each byte, the positions of its set bits, padded to eight."""
    table = bytearray()
    for byte in range(256):
        table += bytes(bit for bit in range(8) if byte >> bit & 1).ljust(8, b"\0")
    name = e.module.get_unique_name("set_bit_positions")
    constant = cgutils.global_constant(e.module, name, cgutils.make_bytearray(table))
    return e.bitcast(constant, I8.as_pointer())


@primitive()
def compress(e: Emitter, target: Value, source: Value, mask: Value) -> None:
    """Pack the masked ones of 64 words into `target`, which may lie at or before `source`.

    Up to 16 words after the packed ones are overwritten.
    """
    words = e.bitcast(source, I32.as_pointer())
    _compress(e, target, lambda first, lanes: e.read(words, lanes, first), mask, LEAF)


def _positions(total: int) -> Any:
    @primitive()
    def positions(e: Emitter, target: Value, start: Value, mask: Value) -> None:
        def counting(first: Value, lanes: int) -> Value:
            base = e.splat(e.trunc(e.add(start, first), I32), lanes)
            return e.add(base, Vector(I32, lanes)(list(range(lanes))))

        _compress(e, target, counting, mask, total)

    return positions


# (target, start, mask): as `compress`, for the int32 numbers start, start + 1, ...
leaf_positions = _positions(LEAF)
group_positions = _positions(GROUP)


def lanes_before(e: Emitter, first: Value, count: Value, lanes: int = 16) -> Value:
    """Which of the elements from `first` on come before `count`."""
    left = e.splat(e.trunc(e.sub(count, first), I32), lanes)
    return e.icmp_signed("<", Vector(I32, lanes)(list(range(lanes))), left)


@primitive(types.UniTuple(types.float32, 2))
def extent(e: Emitter, values: Value, count: Value) -> tuple[Value, Value]:
    """The least and greatest of `count` float32 values."""
    least, most = e.variable(e.splat(F32(inf), 16)), e.variable(e.splat(F32(-inf), 16))
    with e.loop(count, 16) as first:
        block, real = e.read(values, 16, first), lanes_before(e, first, count)
        e.store(e.select(real, e.lesser(e.load(least), block), e.load(least)), least)
        e.store(e.select(real, e.greater(e.load(most), block), e.load(most)), most)
    return e.fold(e.lesser, e.load(least)), e.fold(e.greater, e.load(most))


@primitive(types.Tuple([types.int64, types.float32, types.float32]))
def survey(e: Emitter, values: Value, count: Value, bound: Value) -> tuple[Value, Value, Value]:
    """How many float32 values are at most `bound`, the greatest of those, and the least other."""
    under, over = e.variable(e.splat(F32(-inf), 16)), e.variable(e.splat(F32(inf), 16))
    total = e.variable(I64(0))
    with e.loop(count, 16) as first:
        block, real = e.read(values, 16, first), lanes_before(e, first, count)
        low = e.and_(real, e.fcmp_ordered("<=", block, e.splat(bound, 16)))
        high = e.and_(real, e.fcmp_ordered(">", block, e.splat(bound, 16)))
        e.update(total, e.add, e.ctpop(e.bits(low)))
        e.store(e.select(low, e.greater(e.load(under), block), e.load(under)), under)
        e.store(e.select(high, e.lesser(e.load(over), block), e.load(over)), over)
    return e.load(total), e.fold(e.greater, e.load(under)), e.fold(e.lesser, e.load(over))


def _sum_products(e: Emitter, factors: Any, a: Value, b: Value, count: Value) -> Value:
    total = e.variable(Vector(F64, 8)(None))
    with e.loop(count, 8) as first:
        real = lanes_before(e, first, count, 8)
        x, y = factors(e.read_some(a, real, first), e.read_some(b, real, first))
        e.store(e.multiply_add(x, y, e.load(total)), total)
    return e.fold(e.fadd, e.load(total))


@primitive(types.float64)
def dot(e: Emitter, a: Value, b: Value, count: Value) -> Value:
    """The dot product of two float64 rows, which need no padding."""
    return _sum_products(e, lambda x, y: (x, y), a, b, count)


@primitive(types.float64)
def squared_distance(e: Emitter, a: Value, b: Value, count: Value) -> Value:
    """Between two float64 rows, which need no padding."""
    return _sum_products(e, lambda x, y: (e.fsub(x, y),) * 2, a, b, count)


@primitive(types.float32)
def spread(e: Emitter, values: Value, count: Value) -> Value:
    """How well a cut at the mean would separate 64 among `count` >= 64 float32 values.

    This is their absolute deviation, plus a reward for an empty gap at the cut, as in a 0/1 column:
    a gap keeps every query on one side away from the other.
    """
    stride = e.sdiv(e.sub(count, I64(16)), I64(3))
    runs = [e.read(values, 16, e.mul(stride, I64(run))) for run in range(4)]

    def total(combine: Any, vectors: Any) -> Value:
        return e.fold(combine, reduce(combine, vectors))

    mean = e.splat(e.fmul(total(e.fadd, runs), F32(1 / 64)), 16)
    deviations = [e.fsub(run, mean) for run in runs]
    sides = [(e.fcmp_ordered(">", run, mean), run) for run in runs]
    over = total(e.lesser, (e.select(high, run, e.splat(F32(2.0**60), 16)) for high, run in sides))
    under = total(
        e.greater, (e.select(high, e.splat(F32(-(2.0**60)), 16), run) for high, run in sides)
    )
    highs = reduce(e.add, (e.ctpop(e.bits(high)) for high, _ in sides))
    pairs = e.sitofp(e.mul(highs, e.sub(I64(64), highs)), F32)
    gaps = e.fmul(e.fmul(pairs, F32(1 / 16)), e.fsub(over, under))
    return e.fadd(total(e.fadd, map(e.magnitude, deviations)), gaps)


@primitive(types.CPointer(types.float32))
def as_floats(e: Emitter, words: Value) -> Value:
    return e.bitcast(words, F32.as_pointer())
