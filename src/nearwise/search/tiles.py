"""The filter's arithmetic: four queries against a leaf, and sixteen queries against a box.

A leaf is stored column by column, in words: a float coordinate, or a pair of int16 ones.
What comes out is a *score*, which `bounds` relates to the true distance.
"""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

from numba import types

from nearwise.search.simd.emitter import F32, I1, I16, I32, I64, Emitter, Value, Vector, primitive
from nearwise.search.simd.vectors import GROUP, LEAF

TILE = 4  # queries in a tile

# How differences add up: the three norms that the filter knows.
SQUARES, MAGNITUDES, LARGEST = _NORMS = range(3)


def _accumulate(e: Emitter, norm: int, total: Value, difference: Value) -> Value:
    if norm == SQUARES:
        return e.multiply_add(difference, difference, total)
    return (e.fadd if norm == MAGNITUDES else e.greater)(total, e.magnitude(difference))


def _choose(e: Emitter, value: Value, cases: Iterable[int], emit: Callable[[int], Value]) -> Value:
    """Emit code for each case, and choose among them by `value` at run time."""
    result = e.variable(I64(0))
    for known in cases:
        with e.if_then(e.icmp_signed("==", value, I64(known))):
            e.store(emit(known), result)
    return e.load(result)


def _register_lanes(e: Emitter) -> int:
    return 16 if e.has("avx512bw") else 8 if e.has("avx2") else 4


def add_pair_products(e: Emitter, total: Value, a: Value, b: Value) -> Value:
    """Add to each int32 lane the two products of the int16 halves of `a` and `b`."""
    lanes = total.type.count
    if e.has({16: "avx512vnni", 8: "avxvnni", 4: "avxvnni"}[lanes]):
        return e.named(f"llvm.x86.avx512.vpdpwssd.{32 * lanes}", total.type, total, a, b)
    a, b = (e.bitcast(words, Vector(I16, 2 * lanes)) for words in (a, b))
    if e.x86:
        name = {16: "avx512.pmaddw.d.512", 8: "avx2.pmadd.wd", 4: "sse2.pmadd.wd"}[lanes]
        return e.add(total, e.named(f"llvm.x86.{name}", total.type, a, b))
    for half in range(2):
        x, y = (e.sext(e.pick(v, range(half, 2 * lanes, 2)), total.type) for v in (a, b))
        total = e.add(total, e.mul(x, y))
    return total


def _tile(
    e: Emitter,
    leaf: Value,
    stride: Value,
    width: Value,
    words: Value,
    queries: list[Value],
    cutoffs: Value,
    scores: Value,
    accumulate: Callable[[Value, Value, Value], Value],
    finish: Callable[[Value, Value, Value], Value],
    across: int = 4,
) -> Value:
    """Sum `accumulate` over the columns, with all the running totals held in registers."""
    lanes = _register_lanes(e)
    one_pass = lanes == 16
    across = 2 if e.x86 and not one_pass else across  # x86 has only 16 registers before AVX-512
    rows = [e.offset(words, e.mul(query, width)) for query in queries]
    hits = e.variable(I64(0))
    with e.loop(I64(1) if one_pass else stride, lanes * across) as first:
        starts = [e.add(first, I64(lanes * part)) for part in range(across)]
        zero = Vector(leaf.type.pointee, lanes)(None)
        totals = [[e.variable(zero) for _ in starts] for _ in queries]
        with e.loop(width) as column:
            block = [e.read(leaf, lanes, e.mul(column, stride), start) for start in starts]
            for row, row_totals in zip(rows, totals, strict=True):
                word = e.splat(e.item(row, column), lanes)
                for total, points in zip(row_totals, block, strict=True):
                    e.update(total, accumulate, points, word)
        results = [
            [finish(e.load(total), query, start) for total, start in zip(row, starts, strict=True)]
            for query, row in zip(queries, totals, strict=True)
        ]
        passed = [
            e.fcmp_ordered("<=", reduce(e.lesser, row), e.splat(e.item(cutoffs, query), lanes))
            for query, row in zip(queries, results, strict=True)
        ]

        def keep() -> None:
            for place, (row, flags) in enumerate(zip(results, passed, strict=True)):
                hit = e.zext(e.icmp_signed("!=", e.bits(flags), I64(0)), I64)
                e.update(hits, e.or_, e.shl(hit, I64(place)))
                for result, start in zip(row, starts, strict=True):
                    e.write(result, scores, place * LEAF, start)

        if one_pass:
            with e.if_then(e.icmp_signed("!=", e.bits(reduce(e.or_, passed)), I64(0))):
                keep()
        else:
            keep()
    return e.load(hits)


def tile_queries(e: Emitter, active: Value) -> list[Value]:
    return [e.zext(e.item(active, place), I64) for place in range(TILE)]


@primitive(types.int64)
def difference_tile(
    e: Emitter,
    leaf: Value,
    stride: Value,
    width: Value,
    words: Value,
    active: Value,
    cutoffs: Value,
    scores: Value,
    sums: Value,
    norm: Value,
) -> Value:
    """Score the queries ``active[:4]`` against a float leaf, by coordinate differences.

    `words` is (queries, width). Bit i of the result is set if query i may have a score within
    its cutoff; ``scores[64 * i:]`` then holds its scores.

    Since |x - q| = x + q - 2 min(x, q), which takes one step fewer, the float32 score for
    `MAGNITUDES` is Σx - 2 Σmin(x, q). `sums` holds each point's Σx.
    """
    queries = tile_queries(e, active)

    def emit(known: int) -> Value:
        def accumulate(total: Value, points: Value, word: Value) -> Value:
            return _accumulate(e, known, total, e.fsub(points, word))

        def add_least(total: Value, points: Value, word: Value) -> Value:
            return e.multiply_add(e.lesser(points, word), e.splat(F32(-2), total.type.count), total)

        def from_least(total: Value, _: Value, start: Value) -> Value:
            return e.fadd(total, e.read(sums, total.type.count, start))

        shared = leaf, stride, width, words, queries, cutoffs, scores
        if known == MAGNITUDES and leaf.type.pointee == F32:
            return _tile(e, *shared, add_least, from_least)
        return _tile(e, *shared, accumulate, lambda total, *_: e.single(total))

    return _choose(e, norm, _NORMS, emit)


@primitive(types.int64)
def product_tile(
    e: Emitter,
    leaf: Value,
    stride: Value,
    width: Value,
    words: Value,
    active: Value,
    cutoffs: Value,
    scores: Value,
    squares: Value,
    units: Value,
    query_units: Value,
) -> Value:
    """As `difference_tile` for an int16 leaf, whose score is |x|² - 2 x·q.

    A row's integers count in its own unit, and `squares` holds each point's |x|².
    """
    leaf, words = (e.bitcast(pointer, I32.as_pointer()) for pointer in (leaf, words))

    def finish(total: Value, query: Value, start: Value) -> Value:
        lanes = total.type.count
        product = e.fmul(e.sitofp(total, Vector(F32, lanes)), e.read(units, lanes, start))
        factor = e.splat(e.fmul(e.item(query_units, query), F32(-2)), lanes)
        return e.multiply_add(product, factor, e.read(squares, lanes, start))

    def accumulate(*values: Any) -> Value:
        return add_pair_products(e, *values)

    shared = leaf, stride, width, words, tile_queries(e, active), cutoffs, scores
    if _register_lanes(e) < 16:
        return _tile(e, *shared, accumulate, finish)
    # Cuts between categories leave many leaves part empty, and narrower tiles skip that part.
    parts = e.lshr(e.sub(stride, I64(1)), I64(4))
    return _choose(e, parts, range(4), lambda last: _tile(e, *shared, accumulate, finish, last + 1))


@primitive(types.int64)
def near_box(
    e: Emitter, box: Value, width: Value, guide: Value, stride: Value, cutoffs: Value, norm: Value
) -> Value:
    """The mask of the 16 queries that are within their cutoffs of a box.

    `box` is (width, 2), the low and high end of each column. `guide` is (width, stride).
    """

    def emit(known: int) -> Value:
        def add_column(total: Value, column: Value) -> None:
            position = e.read(guide, GROUP, e.mul(column, stride))
            low, high = (e.splat(e.item(box, column, column, end), GROUP) for end in range(2))
            gap = e.fsub(position, e.lesser(e.greater(position, low), high))
            e.store(_accumulate(e, known, e.load(total), gap), total)

        # Two running totals, so that one addition need not wait for the last.
        even, odd = (e.variable(Vector(box.type.pointee, GROUP)(None)) for _ in range(2))
        last = e.sub(width, I64(1))
        with e.loop(last, 2) as column:
            add_column(even, column)
            add_column(odd, e.add(column, I64(1)))
        with e.if_then(e.trunc(width, I1)):
            add_column(even, last)
        total = (e.greater if known == LARGEST else e.fadd)(e.load(even), e.load(odd))
        return e.bits(e.fcmp_ordered("<=", e.single(total), e.read(cutoffs, GROUP)))

    return _choose(e, norm, _NORMS, emit)
