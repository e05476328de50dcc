"""Exact distances: float64 sums of coordinate differences.

Terms are added in the order that `numpy.sum` uses, so that near-ties fall the same way on every
processor and as in plain NumPy.
"""

from collections.abc import Callable
from math import inf, sqrt
from typing import Any

from llvmlite import ir
from numba import types

from nearwise.search.simd.emitter import (
    F64,
    I32,
    I64,
    Emitter,
    Pointer,
    Record,
    Value,
    Vector,
    helper,
    primitive,
    step,
)
from nearwise.search.simd.vectors import at, prefetch

_TINY = 2.0**-900  # a sum below this may have lost terms to underflow
_LONGEST_RUN = 128  # NumPy halves longer sums

Term = Callable[[Emitter, Value], Value]


def _sum_run(e: Emitter, term: Term, a: Value, b: Value, width: Value, factor: Value) -> Value:
    """Eight running totals, added in pairs, and then what is left over."""

    def terms(first: Value, lanes: int) -> Value:
        difference = e.fsub(e.read(a, lanes, first), e.read(b, lanes, first))
        return term(e, e.fmul(difference, e.splat(factor, lanes)))

    whole, total = e.and_(width, I64(-8)), e.variable(F64(0))
    with e.if_then(e.icmp_signed(">", whole, I64(0))):
        eight = e.variable(Vector(F64, 8)(None))
        with e.loop(whole, 8) as first:
            e.update(eight, e.fadd, terms(first, 8))
        sums = e.load(eight)
        for lanes in (8, 4, 2):
            sums = e.fadd(e.pick(sums, range(0, lanes, 2)), e.pick(sums, range(1, lanes, 2)))
        e.store(e.extract_element(sums, I32(0)), total)
    with e.loop(width, start=whole) as first:
        e.update(total, e.fadd, e.extract_element(terms(first, 1), I32(0)))
    return e.load(total)


def _sum(e: Emitter, term: Term, halves: ir.Function, *arguments: Value) -> Value:
    a, b, width, factor = arguments
    total = e.variable(F64(0))
    with e.if_else(e.icmp_signed(">", width, I64(_LONGEST_RUN))) as (long, short):
        with long:
            half = e.and_(e.lshr(width, I64(1)), I64(-8))
            rest = e.offset(a, half), e.offset(b, half), e.sub(width, half), factor
            e.store(e.fadd(e.call(halves, (a, b, half, factor)), e.call(halves, rest)), total)
        with short:
            e.store(_sum_run(e, term, *arguments), total)
    return e.load(total)


def _pairwise_sum(term: Term) -> Any:
    """A primitive for the sum of ``term((a - b) * factor)`` over `width` coordinates."""

    @primitive(types.float64)
    def pairwise_sum(e: Emitter, a: Value, b: Value, width: Value, factor: Value) -> Value:
        shape = ir.FunctionType(F64, [a.type, b.type, I64, F64])
        halves = ir.Function(e.module, shape, e.module.get_unique_name("pairwise_sum"))
        halves.linkage = "internal"
        inner = Emitter(ir.IRBuilder(halves.append_basic_block()), e.features)
        inner.ret(_sum(inner, term, halves, *halves.args))
        return _sum(e, term, halves, a, b, width, factor)

    return pairwise_sum


_sum_squares = _pairwise_sum(lambda e, difference: e.fmul(difference, difference))
_sum_magnitudes = _pairwise_sum(Emitter.magnitude)


@helper
def _careful_distance(a: Pointer, b: Pointer, width: int, power: float) -> float:
    """Any Minkowski distance, rescaled where its powers would overflow or underflow."""
    largest = 0.0
    for column in range(width):
        largest = max(largest, abs(a[column] - b[column]))
    if power == inf or largest == 0 or largest == inf:
        return largest
    if power == 2:
        factor = 2.0**600 if largest < 1 else 2.0**-600
        return sqrt(_sum_squares(a, b, width, factor)) / factor
    unit = 1.0 if _TINY < largest**power < 1 / _TINY else largest
    total = 0.0
    if power <= 8 and 2 * power == int(2 * power):  # Products and a root are far faster than pow.
        for column in range(width):
            gap = abs(a[column] - b[column]) / unit
            term = 1.0 if power == int(power) else sqrt(gap)
            for _ in range(int(power)):
                term *= gap
            total += term
    else:
        for column in range(width):
            total += (abs(a[column] - b[column]) / unit) ** power
    return unit * total ** (1 / power)


@step
def measure(
    params: Record,
    query: Pointer,
    points: Pointer,
    width: int,
    chosen: Pointer,
    count: int,
    out: Pointer,
) -> None:
    """Write the distances from a query to `count` chosen points."""
    power, cosine = params.power, params.cosine
    for index in range(count):
        if width > 8:
            coming = at(points, chosen[min(index + 3, count - 1)] * width)
            for column in range(0, width + 7, 8):
                prefetch(at(coming, column))
        point = at(points, chosen[index] * width)
        if power == 2:
            total = _sum_squares(query, point, width, 1.0)
            if cosine or _TINY < total < inf:
                out[index] = total / 2 if cosine else sqrt(total)
                continue
        out[index] = _sum_magnitudes(query, point, width, 1.0)
        if power != 1 and out[index]:  # A row is often its own query.
            out[index] = _careful_distance(query, point, width, power)
