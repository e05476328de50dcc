"""Growing one oblivious tree on binned inputs, for `boosting`.

Splits are chosen on a minimal variance sample of the rows (Ibragimov and Gusev, 2019), and on a
random subset of the inputs at each level. A row's gradient and curvature are rounded into the two
halves of one integer, so a histogram takes one addition a row, and its sums are exact.

A level's one question splits every node, though it may matter in few. So only the gain beyond
what chance gives counts toward choosing it, and each node's split is shrunk by how little it gains.
The *null gain* is what a useless split gains on average.
"""

from typing import NamedTuple

import numpy as np

from nearwise.compiling import kernel, subroutine
from nearwise.data.sampling import scramble

_SAMPLED_SHARE, _MAX_SAMPLED = 0.5, 24_000  # more rows would hardly change a split
_HALF_RANGE = 2.0**30  # what the rounded gradients, or curvatures, add up to at most
# In the gains of a useless split: noise that varies the trees, and the price of many thresholds.
_GAIN_NOISE, _GAIN_PER_LOG_BIN = 1.5, 0.3
_MAX_STEP = 4.0  # under a log or logit link, a longer Newton step overshoots
_POOLING_SWEEPS = 6  # of pooling adjacent violators, before the rest is cut off


class Binned(NamedTuple):
    """q inputs of n rows."""

    bins: np.ndarray  # (q, n) uint8, with the training rows first
    sizes: np.ndarray  # (q,) how many bins each has
    signs: np.ndarray  # (q,) 1 or -1 where the trees may only rise or fall, and otherwise 0


@kernel(fastmath={"reassoc"})
def sample_gradients(
    gradient: np.ndarray, curvature: np.ndarray, seed: np.uint64
) -> tuple[np.ndarray, np.ndarray, float, np.floating]:
    """The rows drawn, their packed gradients, and in those units: curvature 1, and a null gain."""
    size = total = squares = np.float32(1e-30)
    for row in range(len(gradient)):
        size += abs(gradient[row])
        total += curvature[row]
        squares += gradient[row] * gradient[row]
    chances, chance_total = np.empty(len(gradient), np.float32), np.float32(0)
    for row in range(len(gradient)):
        chances[row] = abs(gradient[row]) + size / total * curvature[row] + np.float32(1e-30)
        chance_total += chances[row]
    scale = np.float32(min(_SAMPLED_SHARE * len(gradient), _MAX_SAMPLED) / chance_total)
    rows, count = np.empty(len(gradient) + 1, np.uint32), np.uint64(0)
    for row in range(len(gradient)):
        chances[row] = min(chances[row] * scale, np.float32(1))
        draw = np.int32(scramble(seed + np.uint64(row)) >> np.uint64(40))
        rows[count] = row
        count += np.uint64(np.float32(draw) < chances[row] * np.float32(2**24))
    rows, packed, sizes, totals = rows[:count], np.empty(count, np.int64), 1e-30, 1e-30
    for drawn in rows:
        sizes += abs(gradient[drawn]) / chances[drawn]
        totals += curvature[drawn] / chances[drawn]
    per_gradient, per_curvature = _HALF_RANGE / sizes, _HALF_RANGE / totals
    for place, drawn in enumerate(rows):
        high = np.int64(gradient[drawn] / chances[drawn] * per_gradient)
        packed[place] = (high << 32) + np.int64(curvature[drawn] / chances[drawn] * per_curvature)
    return rows, packed, per_curvature, squares / total * per_gradient**2 / per_curvature


@subroutine(fastmath={"reassoc", "contract", "nnan"})
def _best_cut(
    histogram: np.ndarray,
    bins: int,
    nodes: int,
    penalty: np.float32,
    sign: np.float32,
    by_chance: np.float32,
) -> tuple[np.float32, int]:
    """The best gain and its last bin on the left, from a (bins × nodes,) histogram."""
    for place in range(np.uint64(nodes), np.uint64(bins * nodes)):
        histogram[place] += histogram[place - np.uint64(nodes)]
    totals, best, cut = histogram[(bins - 1) * nodes :], np.float32(-1), 0
    unsplit = np.empty(nodes, np.float32)
    for node in range(nodes):
        g, h = np.float32(np.int32(totals[node] >> 32)), np.float32(np.int32(totals[node]))
        unsplit[node] = g * g / (h + penalty) + by_chance
    for last in range(bins - 1):
        lefts, gain = histogram[last * nodes :], np.float32(0)
        for node in range(np.uint64(nodes)):
            left, right = lefts[node], totals[node] - lefts[node]
            g_left, g_right = np.float32(np.int32(left >> 32)), np.float32(np.int32(right >> 32))
            h_left, h_right = np.float32(np.int32(left)), np.float32(np.int32(right))
            low, high = g_left / (h_left + penalty), g_right / (h_right + penalty)
            own = max(g_left * low + g_right * high - unsplit[node], np.float32(0))
            gain += own if sign * (high - low) >= 0 else np.float32(0)
        if gain > best:
            best, cut = gain, last
    return best, cut


@kernel
def choose_splits(
    binned: Binned,
    rows: np.ndarray,
    packed: np.ndarray,
    candidates: np.ndarray,
    noises: np.ndarray,
    penalty: float,
    null_gain: float,
    chance_gain: float,
    splits: np.ndarray,
    cuts: np.ndarray,
) -> np.ndarray:
    """Fill (depth,) `splits` and `cuts`, and return the (n,) leaves of all the rows.

    `candidates` is (depth, any) inputs to try, and `noises` has a uniform number for each.
    `chance_gain` is in null gains.
    """
    leaves, nodes_of = np.zeros(binned.bins.shape[1], np.uint8), np.zeros(len(rows), np.uint8)
    histogram = np.empty(256 << len(candidates), np.int64)
    for level in range(len(candidates)):
        best, nodes, shift = -np.inf, 1 << level, np.uint32(level)
        for turn, split in enumerate(candidates[level]):
            bins, size = binned.bins[split], binned.sizes[split]
            for place in range(size * nodes):
                histogram[place] = 0
            for place in range(len(rows)):
                cell = (np.uint32(bins[rows[place]]) << shift) + np.uint32(nodes_of[place])
                histogram[cell] += packed[place]
            sign = np.float32(binned.signs[split])
            gain, cut = _best_cut(
                histogram,
                size,
                nodes,
                np.float32(penalty),
                sign,
                np.float32(null_gain * chance_gain),
            )
            luck = _GAIN_NOISE * noises[level, turn] - _GAIN_PER_LOG_BIN * np.log(size)
            if turn == 0 or gain + luck * null_gain * np.sqrt(nodes) > best:
                best = gain + luck * null_gain * np.sqrt(nodes)
                splits[level], cuts[level] = split, cut
        bins, last, bit = binned.bins[splits[level]], np.uint8(cuts[level]), np.uint8(nodes)
        for row in range(len(leaves)):
            leaves[row] |= bit if bins[row] > last else np.uint8(0)
        for place in range(len(rows)):
            nodes_of[place] = leaves[rows[place]]
    return leaves


@kernel
def step_leaves(
    leaves: np.ndarray,
    gradient: np.ndarray,
    curvature: np.ndarray,
    signs: np.ndarray,
    penalty: float,
    chance_gain: float,
    rate: float,
    values: np.ndarray,
    linear: np.ndarray,
) -> None:
    """Fill the (c, leaves) `values` with Newton steps, and add them to the (c, n) `linear`.

    `signs` is by level. Where it is not 0, the values do not fall, or rise, with that bit.
    """
    count = 1 << len(signs)
    for output in range(len(linear)):
        sums, sizes, squares = np.zeros(2 * count), np.zeros(2 * count), 0.0
        leaf_sums, leaf_sizes, steps = sums[count:], sizes[count:], np.zeros(count)
        for row in range(gradient.shape[1]):
            leaf_sums[leaves[row]] += gradient[output, row]
            leaf_sizes[leaves[row]] += curvature[output, row]
            squares += gradient[output, row] ** 2
        _shrunken_steps(sums, sizes, len(signs), penalty, chance_gain * squares, steps)
        _pool_violators(steps, leaf_sizes, signs)
        own, predicted = values[output], linear[output]
        for leaf in range(count):
            own[leaf] = rate * max(-_MAX_STEP, min(steps[leaf], _MAX_STEP))
        for row in range(len(leaves)):
            predicted[row] += own[leaves[row]]


@subroutine
def _shrunken_steps(
    sums: np.ndarray, sizes: np.ndarray, depth: int, penalty: float, noise: float, steps: np.ndarray
) -> None:
    """Fill the leaves' steps, from the root down. Node i of a level is at 2^level + i.

    `sums` and `sizes` come with the leaves' gradients and curvatures. A split that gains `noise`
    over the total curvature keeps half of its effect.
    """
    for level in range(depth - 1, -1, -1):
        nodes = 1 << level
        for node in range(nodes, 2 * nodes):
            sums[node] = sums[node + nodes] + sums[node + 2 * nodes]
            sizes[node] = sizes[node + nodes] + sizes[node + 2 * nodes]
    steps[0], by_chance = sums[1] / (sizes[1] + penalty), noise / (sizes[1] + 1e-30) + 1e-30
    for level in range(depth):
        nodes = 1 << level
        for node in range(nodes):
            left, right = 2 * nodes + node, 3 * nodes + node
            both = sums[nodes + node] / (sizes[nodes + node] + penalty)
            low = sums[left] / (sizes[left] + penalty) - both
            high = sums[right] / (sizes[right] + penalty) - both
            gain = sizes[left] * low**2 + sizes[right] * high**2
            steps[nodes + node] = steps[node] + high * gain / (gain + by_chance)
            steps[node] += low * gain / (gain + by_chance)


@subroutine
def _pool_violators(steps: np.ndarray, sizes: np.ndarray, signs: np.ndarray) -> None:
    """Make the steps monotone in each level that has a sign. The last sweep makes that exact."""
    for sweep in range(_POOLING_SWEEPS + 1):
        for level in range(len(signs)):
            for upper in range(len(steps) if signs[level] else 0):
                lower = upper ^ (1 << level)
                if (upper > lower) == (signs[level] > 0) and steps[lower] > steps[upper]:
                    if sweep < _POOLING_SWEEPS:
                        share = (sizes[upper] + 1e-9) / (sizes[upper] + sizes[lower] + 2e-9)
                        steps[lower] -= (steps[lower] - steps[upper]) * share
                    steps[upper] = steps[lower]
