"""An int8 first pass, which spares most queries the int16 tile of a leaf.

VNNI multiplies bytes twice as fast as int16. Each row's int16 integers are rounded again, to
bytes X with an error e, and get the margin m = (129 |e|² + |X|² / 128) / 2. Rounding lowers the
product of two rows by at most the sum of their margins, so with those added, a score from bytes
is never above the int16 one. docs/search.md has the proof.

The bytes are made during the walk, which costs a leaf as much as a dozen more queries would, and
the index no memory. They are kept in *blocks* of 16 rows: a vector of margins, one of units, and
one for each four columns. Processors without AVX-512 VNNI get no code from here.
"""

from collections.abc import Callable
from functools import reduce
from math import inf

import numpy as np
from numba import types

from nearwise.search.simd.emitter import F32, I1, I16, I32, I64, Emitter, Value, Vector, primitive
from nearwise.search.simd.vectors import GROUP, LEAF, lanes_before
from nearwise.search.tiles import TILE, add_pair_products, tile_queries

_WORDS, _HALVES, _FLOATS = Vector(I32, GROUP), Vector(I16, 2 * GROUP), Vector(F32, GROUP)
_MARGINS, _UNITS, _BYTES = range(0, 3 * GROUP, GROUP)  # where a block's parts start
_PARTS = LEAF // GROUP  # a leaf's blocks come first, and then the queries'
_BALANCE = 128  # the usual ratio of a row's length to its error, at which margins are tightest


def screen_space(queries: int, width: int) -> np.ndarray:
    """Room for the blocks of a leaf and of some queries, whose int16 rows have `width` words."""
    return np.empty((queries + LEAF + 2 * GROUP) * (width // 2 + 3), np.int32)


@primitive(types.boolean)
def can_screen(e: Emitter) -> Value:
    return I1(e.has("avx512vnni"))


def _byte_words(e: Emitter, width: Value) -> Value:
    return e.lshr(e.add(width, I64(1)), I64(1))


def _block(e: Emitter, space: Value, width: Value, number: Value) -> Value:
    to_cache_line = e.lshr(e.and_(e.neg(e.ptrtoint(space, I64)), I64(63)), I64(2))
    size = e.add(e.mul(_byte_words(e, width), I64(GROUP)), I64(_BYTES))
    return e.offset(space, to_cache_line, e.mul(number, size))


def _round_block(
    e: Emitter,
    read: Callable[[Value], Value],
    width: Value,
    units: Value,
    block: Value,
    unsigned: bool,
) -> None:
    """Fill a block from 16 int16 rows, whose words ``read(column)`` gives.

    The instruction takes one side unsigned. Points therefore have 128 added to their bytes, and
    a query's margin takes off what that adds to its products.
    """

    def halves(value: int) -> Value:
        return e.splat(I16(value), 2 * GROUP)

    def floats(value: float) -> Value:
        return e.splat(F32(value), GROUP)

    def larger(a: Value, b: Value) -> Value:
        return e.named("llvm.smax.v32i16", _HALVES, a, b)

    def add_products(total: Value, a: Value, b: Value) -> Value:
        return add_pair_products(e, total, e.bitcast(a, _WORDS), e.bitcast(b, _WORDS))

    peaks = e.variable(halves(128))
    with e.loop(width) as column:
        pairs = e.bitcast(read(column), _HALVES)
        e.update(peaks, larger, larger(pairs, e.neg(pairs)))
    peak = larger(e.load(peaks), e.pick(e.load(peaks), (lane ^ 1 for lane in range(2 * GROUP))))
    peak = e.sitofp(e.pick(peak, range(0, 2 * GROUP, 2)), _FLOATS)
    factor = e.fptosi(e.fdiv(floats(127 * 2**15), peak), Vector(I16, GROUP))  # in 2⁻¹⁵ths
    factors = e.pick(factor, (lane // 2 for lane in range(2 * GROUP)))

    squares, errors, sums = (e.variable(_WORDS(None)) for _ in range(3))
    with e.loop(width, 2) as first:
        second = e.add(first, I64(1))
        real = e.icmp_signed("<", second, width)
        last = e.select(real, read(e.select(real, second, first)), _WORDS(None))
        both = []
        for pairs in (e.bitcast(words, _HALVES) for words in (read(first), last)):
            rounded = e.named("llvm.x86.avx512.pmul.hr.sw.512", _HALVES, pairs, factors)
            # The bits that rounding dropped, in 128ths, rounded down.
            error = e.ashr(e.mul(pairs, e.add(factors, factors)), halves(9))
            e.update(squares, add_products, rounded, rounded)
            e.update(errors, add_products, error, error)
            e.update(sums, add_products, rounded, halves(128))
            both.append(rounded)
        packed = e.or_(e.and_(both[0], halves(255)), e.shl(both[1], halves(8)))
        packed = e.xor(packed, halves(-0x7F80)) if unsigned else packed
        e.write(e.bitcast(packed, _WORDS), block, _BYTES, e.mul(first, I64(GROUP // 2)))

    # A 128th more in each of 2 × width columns covers what `error` lost.
    lost = e.splat(e.root(e.sitofp(e.add(width, width), F32)), GROUP)
    error = e.fadd(e.root(e.uitofp(e.load(errors), _FLOATS)), lost)
    margin = e.fadd(
        e.fmul(e.fmul(error, error), floats((_BALANCE + 1) / 128**2)),
        e.fmul(e.sitofp(e.load(squares), _FLOATS), floats(1 / _BALANCE)),
    )
    # The extra hundredth covers float32's rounding, here and in both scores.
    margin = e.fptosi(e.multiply_add(margin, floats(1.01 / 2), floats(1)), _WORDS)
    e.write(margin if unsigned else e.sub(margin, e.load(sums)), block, _MARGINS)
    units = e.fdiv(e.fmul(units, floats(2**15 if unsigned else -(2**16))), e.sitofp(factor, _FLOATS))
    e.write(e.bitcast(units, _WORDS), block, _UNITS)


@primitive()
def round_queries(
    e: Emitter, words: Value, width: Value, units: Value, count: Value, space: Value
) -> None:
    """Fill the blocks of `count` int16 queries. Their units take in the score's factor of -2."""
    if not e.has("avx512vnni"):
        return
    words = e.bitcast(words, I32.as_pointer())
    with e.loop(count, GROUP) as first:
        real, rows = lanes_before(e, first, count), e.offset(words, e.mul(first, width))
        starts = e.mul(_WORDS(list(range(GROUP))), e.splat(e.trunc(width, I32), GROUP))

        def read(column: Value) -> Value:
            name, place = "llvm.x86.avx512.mask.gather.dpi.512", e.offset(rows, column)
            return e.named(name, _WORDS, _WORDS(None), place, starts, real, I32(4))

        block = _block(e, space, width, e.add(e.lshr(first, I64(4)), I64(_PARTS)))
        _round_block(e, read, width, e.read_some(units, real, first), block, unsigned=False)


@primitive(types.int64)
def screen_leaf(
    e: Emitter,
    leaf: Value,
    size: Value,
    width: Value,
    squares: Value,
    units: Value,
    active: Value,
    count: Value,
    cutoffs: Value,
    space: Value,
    passed: Value,
) -> Value:
    """List in `passed` the active queries that may have an int16 score within their cutoffs.

    The leaf has `size` points. Returns how many queries there are. Both lists are padded to whole
    tiles with numbers of queries.
    """
    if not e.has("avx512vnni"):
        return I64(0)
    leaf, stride = e.bitcast(leaf, I32.as_pointer()), e.and_(e.add(size, I64(15)), I64(-GROUP))
    with e.loop(I64(_PARTS)) as part:
        first = e.mul(part, I64(GROUP))
        first = e.select(e.icmp_signed("<", first, size), first, I64(0))
        _round_block(
            e,
            lambda column: e.read(leaf, GROUP, e.mul(column, stride), first),
            width,
            e.read(units, GROUP, first),
            _block(e, space, width, part),
            unsigned=True,
        )
    blocks = [_block(e, space, width, I64(part)) for part in range(_PARTS)]
    terms = [
        e.select(
            lanes_before(e, I64(first), size), e.read(squares, GROUP, first), _FLOATS([inf] * GROUP)
        )
        for first in range(0, LEAF, GROUP)
    ]

    def add_products(total: Value, points: Value, word: Value) -> Value:
        return e.named("llvm.x86.avx512.vpdpbusd.512", _WORDS, total, points, word)

    kept = e.variable(I64(0))
    with e.loop(count, TILE) as first:
        queries = tile_queries(e, e.offset(active, first))
        rows = [
            e.offset(
                _block(e, space, width, e.add(e.lshr(query, I64(4)), I64(_PARTS))),
                e.and_(query, I64(GROUP - 1)),
            )
            for query in queries
        ]
        totals = [
            [
                e.variable(e.add(e.read(block, GROUP), e.splat(e.item(row), GROUP)))
                for block in blocks
            ]
            for row in rows
        ]
        with e.loop(e.mul(_byte_words(e, width), I64(GROUP)), GROUP) as column:
            points = [e.read(block, GROUP, _BYTES, column) for block in blocks]
            for row, row_totals in zip(rows, totals, strict=True):
                word = e.splat(e.item(row, _BYTES, column), GROUP)
                for total, some in zip(row_totals, points, strict=True):
                    e.update(total, add_products, some, word)
        point_units = [e.bitcast(e.read(block, GROUP, _UNITS), _FLOATS) for block in blocks]
        for place, (query, row, row_totals) in enumerate(zip(queries, rows, totals, strict=True)):
            factor = e.splat(e.bitcast(e.item(row, _UNITS), F32), GROUP)
            scores = [
                e.multiply_add(e.fmul(e.sitofp(e.load(total), _FLOATS), unit), factor, term)
                for total, unit, term in zip(row_totals, point_units, terms, strict=True)
            ]
            cutoff = e.splat(e.item(cutoffs, query), GROUP)
            near = e.bits(e.fcmp_ordered("<=", reduce(e.lesser, scores), cutoff))
            real = e.icmp_signed("<", e.add(first, I64(place)), count)
            e.store(e.trunc(query, I32), e.offset(passed, e.load(kept)))
            e.update(kept, e.add, e.zext(e.and_(real, e.icmp_signed("!=", near, I64(0))), I64))
    e.write(e.splat(e.item(active), TILE), passed, e.load(kept))
    return e.load(kept)
