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
from functools import partial, reduce
from math import inf

import numpy as np
from numba import types

from nearwise.search.simd.emitter import (
    F32,
    I1,
    I8,
    I16,
    I32,
    I64,
    Emitter,
    Value,
    Vector,
    entry,
    primitive,
)
from nearwise.search.simd.vectors import GROUP, LEAF, lanes_before
from nearwise.search.tiles import TILE, add_pair_products, tile_queries

_FEATURE = "avx512vnni"
_WORDS, _HALVES, _FLOATS = Vector(I32, GROUP), Vector(I16, 2 * GROUP), Vector(F32, GROUP)
_MARGINS, _UNITS, _BYTES = range(0, 3 * GROUP, GROUP)  # where a block's parts start
_PARTS = LEAF // GROUP  # a leaf's blocks come first, and then the queries'
_BALANCE = 128  # the usual ratio of a row's length to its error, at which margins are tightest

Reader = Callable[[Value], Value]  # from a column of words to those of 16 rows


def screen_space(queries: int, width: int) -> np.ndarray:
    """Room for the blocks of a leaf and of some queries, whose int16 rows have `width` words."""
    return np.empty((queries + LEAF + 2 * GROUP) * (width // 2 + 3), np.int32)


@primitive(types.boolean)
def can_screen(e: Emitter) -> Value:
    return I1(e.has(_FEATURE))


@entry
def processor_screens() -> bool:
    """`can_screen`, outside a kernel."""
    return can_screen()


def _byte_words(e: Emitter, width: Value) -> Value:
    """The words of bytes in a block."""
    return e.mul(e.lshr(e.add(width, I64(1)), I64(1)), I64(GROUP))


def _block(e: Emitter, space: Value, width: Value, number: Value) -> Value:
    return e.offset(space, e.mul(number, e.add(_byte_words(e, width), I64(_BYTES))))


def _query_lane(e: Emitter, space: Value, width: Value, query: Value) -> Value:
    block = _block(e, space, width, e.add(e.lshr(query, I64(4)), I64(_PARTS)))
    return e.offset(block, e.and_(query, I64(GROUP - 1)))


def _factors(e: Emitter, readers: list[Reader], width: Value) -> Value:
    """For each lane, what brings its rows' largest integer to 127, in 2⁻¹⁵ths."""
    peaks = e.variable(_HALVES(128))
    with e.loop(width) as column:
        pairs = [e.bitcast(read(column), _HALVES) for read in readers]
        e.update(peaks, e.greater, reduce(e.greater, (e.greater(p, e.neg(p)) for p in pairs)))
    peak = e.greater(*(e.pick(e.load(peaks), range(half, 2 * GROUP, 2)) for half in range(2)))
    return e.fptosi(e.fdiv(_FLOATS(127 * 2.0**15), e.sitofp(peak, _FLOATS)), peak.type)


def _round_block(
    e: Emitter, read: Reader, width: Value, factors: Value, units: Value, block: Value, points: bool
) -> None:
    """Fill a block from 16 int16 points or queries.

    The instruction takes one side unsigned. Points therefore have 128 added to their bytes, and
    a query's margin takes off what that adds to its products. Its unit takes in the score's -2.
    """

    def add_products(total: Value, a: Value, b: Value) -> Value:
        return add_pair_products(e, total, e.bitcast(a, _WORDS), e.bitcast(b, _WORDS))

    paired = e.pick(factors, (lane // 2 for lane in range(2 * GROUP)))
    squares, errors, sums = (e.variable(_WORDS(None)) for _ in range(3))
    with e.loop(width, 2) as first:
        second = e.add(first, I64(1))
        real = e.icmp_signed("<", second, width)
        last = e.select(real, read(e.select(real, second, first)), _WORDS(None))
        both = [e.bitcast(words, _HALVES) for words in (read(first), last)]
        low, high = (e.named("llvm.x86.avx512.pmul.hr.sw.512", _HALVES, p, paired) for p in both)
        # The bits that rounding dropped, in 128ths, rounded down.
        dropped = [e.ashr(e.mul(pairs, e.add(paired, paired)), _HALVES(9)) for pairs in both]
        for total, (a, b) in (squares, (low, high)), (errors, dropped):
            e.update(total, e.add, add_products(add_products(_WORDS(None), a, a), b, b))
        e.update(sums, add_products, e.add(low, high), _HALVES(128))
        packed = e.or_(e.and_(low, _HALVES(255)), e.shl(high, _HALVES(8)))
        packed = e.xor(packed, _HALVES(0x8080)) if points else packed
        e.write(e.bitcast(packed, _WORDS), block, _BYTES, e.mul(first, I64(GROUP // 2)))

    # A 128th more in each of 2 × width columns covers what `dropped` lost.
    lost = e.splat(e.root(e.sitofp(e.add(width, width), F32)), GROUP)
    error = e.fadd(e.root(e.uitofp(e.load(errors), _FLOATS)), lost)
    margin = e.fadd(
        e.fmul(e.fmul(error, error), _FLOATS((_BALANCE + 1) / 128**2)),
        e.fmul(e.sitofp(e.load(squares), _FLOATS), _FLOATS(1 / _BALANCE)),
    )
    # The extra hundredth covers float32's rounding, here and in both scores.
    margin = e.fptosi(e.multiply_add(margin, _FLOATS(1.01 / 2), _FLOATS(1.0)), _WORDS)
    e.write(margin if points else e.sub(margin, e.load(sums)), block, _MARGINS)
    steps = e.fdiv(_FLOATS(2.0**15 if points else -(2.0**16)), e.sitofp(factors, _FLOATS))
    e.write(e.bitcast(e.fmul(units, steps), _WORDS), block, _UNITS)


@primitive()
def round_queries(
    e: Emitter, words: Value, width: Value, units: Value, count: Value, space: Value
) -> None:
    """Fill the blocks of `count` int16 queries."""
    if not e.has(_FEATURE):
        return
    words = e.bitcast(words, I32.as_pointer())
    starts = e.mul(_WORDS(list(range(GROUP))), e.splat(e.trunc(width, I32), GROUP))
    with e.loop(count, GROUP) as first:
        real, rows = lanes_before(e, first, count), e.offset(words, e.mul(first, width))

        def read(column: Value) -> Value:
            name, place = "llvm.x86.avx512.mask.gather.dpi.512", e.offset(rows, column)
            return e.named(name, _WORDS, _WORDS(None), place, starts, real, I32(4))

        factors, block = _factors(e, [read], width), _query_lane(e, space, width, first)
        _round_block(e, read, width, factors, e.read_some(units, real, first), block, points=False)


def _round_leaf(
    e: Emitter, leaf: Value, size: Value, stride: Value, width: Value, units: Value, space: Value
) -> None:
    """Fill a leaf's four blocks. Those that a short leaf lacks repeat the first."""

    def start(part: Value) -> Value:
        first = e.mul(part, I64(GROUP))
        return e.select(e.icmp_signed("<", first, size), first, I64(0))

    def read(part: Value, column: Value) -> Value:
        return e.read(leaf, GROUP, e.mul(column, stride), start(part))

    factors = _factors(e, [partial(read, I64(part)) for part in range(_PARTS)], width)
    with e.loop(I64(_PARTS)) as part:
        own, block = e.read(units, GROUP, start(part)), _block(e, space, width, part)
        _round_block(e, partial(read, part), width, factors, own, block, points=True)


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
    if not e.has(_FEATURE):
        return I64(0)
    leaf, stride = e.bitcast(leaf, I32.as_pointer()), e.and_(e.add(size, I64(15)), I64(-GROUP))
    _round_leaf(e, leaf, size, stride, width, units, space)
    blocks = [_block(e, space, width, I64(part)) for part in range(_PARTS)]
    margins = [e.read(block, GROUP, _MARGINS) for block in blocks]
    steps = [e.bitcast(e.read(block, GROUP, _UNITS), _FLOATS) for block in blocks]
    terms = [
        e.select(lanes_before(e, I64(first), size), e.read(squares, GROUP, first), _FLOATS(inf))
        for first in range(0, LEAF, GROUP)
    ]

    def score(total: Value, step: Value, term: Value, unit: Value) -> Value:
        return e.multiply_add(e.fmul(e.sitofp(total, _FLOATS), step), unit, term)

    def least_of_each(totals: list[Value], unit: Value) -> Value:
        raised = map(e.add, totals, margins)
        return reduce(e.lesser, map(score, raised, steps, terms, [unit] * _PARTS))

    # Where the four points of a lane are about equally long, as in a scan, one score bounds all.
    shortest, longest = reduce(e.lesser, terms), reduce(e.greater, terms)
    margin, step = reduce(e.greater, margins), reduce(e.greater, steps)
    unlike = e.fcmp_unordered(">=", longest, e.fmul(shortest, _FLOATS(1 + 4 / _BALANCE)))

    def least_of_all(totals: list[Value], unit: Value) -> Value:
        raised = e.greater(e.add(reduce(e.greater, totals), margin), _WORDS(None))
        return score(raised, step, shortest, unit)

    following = e.offset(leaf, e.mul(width, stride))
    with e.if_else(e.icmp_signed("==", e.bits(unlike), I64(0))) as branches:
        for branch, least in zip(branches, (least_of_all, least_of_each), strict=True):
            with branch:
                _flag_queries(e, space, width, active, count, cutoffs, least, following, passed)
    return _list_flagged(e, active, count, passed)


def _flag_queries(
    e: Emitter,
    space: Value,
    width: Value,
    active: Value,
    count: Value,
    cutoffs: Value,
    least: Callable[[list[Value], Value], Value],
    following: Value,
    flags: Value,
) -> None:
    """Flag each active query for which a ``least(products, unit)`` is within the cutoff."""

    def add_products(total: Value, points: Value, word: Value) -> Value:
        return e.named("llvm.x86.avx512.vpdpbusd.512", _WORDS, total, points, word)

    blocks = [_block(e, space, width, I64(part)) for part in range(_PARTS)]
    # The following leaf is fetched meanwhile, a little at each step.
    ahead = e.variable(e.bitcast(following, I8.as_pointer()))
    pace = e.add(e.sdiv(I64(8 * TILE * LEAF), count), I64(1))
    with e.loop(count, TILE) as first:
        queries = tile_queries(e, e.offset(active, first))
        rows = [_query_lane(e, space, width, query) for query in queries]
        totals = [
            [e.variable(e.splat(e.item(row, _MARGINS), GROUP)) for _ in blocks] for row in rows
        ]
        with e.loop(_byte_words(e, width), GROUP) as column:
            e.prefetch(e.load(ahead))
            e.update(ahead, e.offset, pace)
            points = [e.read(block, GROUP, _BYTES, column) for block in blocks]
            for row, row_totals in zip(rows, totals, strict=True):
                word = e.splat(e.item(row, _BYTES, column), GROUP)
                for total, some in zip(row_totals, points, strict=True):
                    e.update(total, add_products, some, word)
        for place, (query, row, row_totals) in enumerate(zip(queries, rows, totals, strict=True)):
            unit = e.splat(e.bitcast(e.item(row, _UNITS), F32), GROUP)
            scores = least([e.load(total) for total in row_totals], unit)
            near = e.fcmp_ordered("<=", scores, e.splat(e.item(cutoffs, query), GROUP))
            e.store(e.trunc(e.bits(near), I32), e.offset(flags, first, place))


def _list_flagged(e: Emitter, active: Value, count: Value, flags: Value) -> Value:
    """Replace the flags with their queries. Done inside the tiles, each would wait for the last."""
    kept = e.variable(I64(0))
    with e.loop(count, GROUP) as first:
        near = e.icmp_signed("!=", e.read(flags, GROUP, first), _WORDS(None))
        near, numbers = e.and_(near, lanes_before(e, first, count)), e.read(active, GROUP, first)
        listed = e.named("llvm.x86.avx512.mask.compress.v16i32", _WORDS, numbers, numbers, near)
        e.write(listed, flags, e.load(kept))
        e.update(kept, e.add, e.ctpop(e.bits(near)))
    e.write(e.splat(e.item(active), TILE), flags, e.load(kept))
    return e.load(kept)
