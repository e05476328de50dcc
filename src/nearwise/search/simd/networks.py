"""Sorting networks: they order whole vectors at once, with no branch that depends on the data."""

from typing import Any

from numba import types

from nearwise.search.simd.emitter import (
    F32,
    I1,
    I32,
    Emitter,
    Pointer,
    Value,
    Vector,
    helper,
    primitive,
)
from nearwise.search.simd.vectors import at, lanes_before

BLOCK = 16  # keys that are sorted in registers
LAST_KEY = 2**63 - 1


def _ordered(e: Emitter, a: Value, b: Value) -> tuple[Value, Value]:
    return e.lesser(a, b), e.greater(a, b)


def _flip_negatives(e: Emitter, bits: Value) -> Value:
    """Turn the bits of float32 values into integers in the same order, or back."""
    lanes = bits.type.count
    return e.xor(bits, e.lshr(e.ashr(bits, e.splat(I32(31), lanes)), e.splat(I32(1), lanes)))


def _exchange(e: Emitter, vector: Value, flip: int) -> Value:
    """Order each lane i with lane ``i ^ flip``."""
    lanes = range(vector.type.count)
    low, high = _ordered(e, vector, e.pick(vector, (lane ^ flip for lane in lanes)))
    return e.select(Vector(I1, len(lanes))([lane < lane ^ flip for lane in lanes]), low, high)


def _merged(e: Emitter, vector: Value, size: int) -> Value:
    """Sort each run of `size` lanes, given that it is bitonic: one rise and one fall."""
    while (size := size // 2) > 0:
        vector = _exchange(e, vector, size)
    return vector


def _sorted(e: Emitter, vector: Value) -> Value:
    size = 1
    while size < vector.type.count:
        vector = _merged(e, _exchange(e, vector, 2 * size - 1), size)
        size *= 2
    return vector


def _reversed(e: Emitter, vector: Value) -> Value:
    return e.pick(vector, reversed(range(vector.type.count)))


def _selection(lanes: int) -> Any:
    @primitive(types.float32)
    def select(e: Emitter, values: Value, count: Value, rank: Value) -> Value:
        nothing = e.splat(I32(2**31 - 1), lanes)
        best = e.variable(nothing)
        with e.loop(count, lanes) as first:
            block = _flip_negatives(e, e.bitcast(e.read(values, lanes, first), nothing.type))
            block = e.select(lanes_before(e, first, count, lanes), block, nothing)
            lowest, _ = _ordered(e, e.load(best), _reversed(e, _sorted(e, block)))
            e.store(_merged(e, lowest, lanes), best)
        chosen = e.extract_element(_flip_negatives(e, e.load(best)), e.sub(rank, rank.type(1)))
        return e.bitcast(chosen, F32)

    return select


# (values, count, rank) -> the float32 value of that rank, which runs from 1 to 16 or 32
select_of_16, select_of_32 = _selection(16), _selection(32)


@primitive()
def _sort_block(e: Emitter, keys: Value) -> None:
    e.write(_sorted(e, e.read(keys, BLOCK)), keys)


@primitive()
def _merge_block(e: Emitter, keys: Value) -> None:
    e.write(_merged(e, e.read(keys, BLOCK), BLOCK), keys)


def _block_exchange(mirrored: bool) -> Any:
    @primitive()
    def exchange(e: Emitter, first: Value, second: Value) -> None:
        turn = _reversed if mirrored else lambda _, vector: vector
        low, high = _ordered(e, e.read(first, BLOCK), turn(e, e.read(second, BLOCK)))
        e.write(low, first)
        e.write(turn(e, high), second)

    return exchange


_exchange_blocks, _exchange_mirrored = _block_exchange(False), _block_exchange(True)


@helper
def sort_keys(keys: Pointer, count: int) -> None:
    """Bitonic sort of int64 keys, padded with `LAST_KEY` to a multiple of `BLOCK`."""
    for first in range(0, count, BLOCK):
        _sort_block(at(keys, first))
    run = BLOCK
    while run < count:
        for upper in range(run, count, BLOCK):
            if upper & run:
                _exchange_mirrored(at(keys, upper ^ (2 * run - BLOCK)), at(keys, upper))
        gap = run >> 1
        while gap >= BLOCK:
            for upper in range(gap, count, BLOCK):
                if upper & gap:
                    _exchange_blocks(at(keys, upper - gap), at(keys, upper))
            gap >>= 1
        for first in range(0, count, BLOCK):
            _merge_block(at(keys, first))
        run *= 2
