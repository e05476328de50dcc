"""Build a k-d tree over the guide coordinates, and find each query's home leaf in it."""

from typing import NamedTuple

import numpy as np

from nearwise.search.frame import coordinate
from nearwise.search.simd.emitter import Pointer, entry, step
from nearwise.search.simd.order_statistics import value_of_rank
from nearwise.search.simd.vectors import (
    LEAF,
    PAD,
    as_floats,
    at,
    compress,
    copy_words,
    count_bits,
    extent,
    first_bits,
    leaf_at_most,
    spread,
    survey,
)
from nearwise.threads import map_in_threads

# Nodes are in preorder: a node's left child follows it, and its subtree runs up to `end`.
NODE = np.dtype(
    [
        ("start", "i4"),  # the node holds the points start:stop
        ("stop", "i4"),
        ("column", "i4"),  # -1 in a leaf
        ("cut", "f4"),  # guides up to this value go left
        ("right", "i4"),
        ("end", "i4"),
        ("place", "i8"),  # where a leaf is stored, in lanes
    ]
)
SMALLEST_LEAF = 8
_COUNTED = 2048  # nodes up to this size are cut at an exact rank, so that leaves come out full
_SAMPLE = 256  # larger ones are cut at the median of a sample


class Tree(NamedTuple):
    nodes: np.ndarray  # NODE
    boxes: np.ndarray  # (nodes, guide columns, 2) float32 or float64: low and high ends
    height: int


@step
def lanes_of(count: int) -> int:
    """A leaf's columns are stored this far apart, so that each starts on a cache line."""
    return (count + 15) & -16


def flat_tree(points: int) -> Tree:
    """A root directly above full leaves, which makes a walk a plain scan."""
    starts = np.arange(0, points, LEAF)
    nodes = np.zeros(len(starts) + 1, NODE)
    nodes[0] = 0, points, 0, 0, 0, len(nodes), 0
    leaves = nodes[1:]
    leaves["start"] = leaves["place"] = starts
    leaves["stop"] = np.minimum(starts + LEAF, points)
    leaves["column"], leaves["end"] = -1, np.arange(2, len(nodes) + 1)
    return Tree(nodes, np.empty((len(nodes), 0, 2), np.float32), 1)


def grow_tree(guide: np.ndarray, rows: np.ndarray, threads: int) -> Tree:
    """Split until every leaf fits a mask, moving `guide`'s columns and `rows` into leaf order.

    `guide` is (g, points + PAD) float32 and `rows` is (points + PAD,) int32. The tree is the same
    for any number of threads.
    """
    points = len(rows) - PAD
    threads = threads if guide.size > 2**17 else 1
    share = min(points // threads * 5 // 4, 2**24 // len(guide))

    def split(span: tuple[int, int]) -> np.ndarray:
        size = span[1] - span[0]
        # A large span is split only once, so that its halves can go to different threads.
        once = size > max(share, _COUNTED)
        nodes = np.empty(3 if once else 2 * size // SMALLEST_LEAF + 1, NODE)
        nodes[0] = *span, -1, 0, 0, 0, 0
        masks = np.empty(size // LEAF + 1, np.int64)
        spare = np.empty(max(size, _SAMPLE) + 2 * PAD, np.float32)
        return nodes[: _split_nodes(guide, rows, nodes, once, masks, spare)]

    finished, spans = [], [(0, points)]
    while spans:
        parts, spans = map_in_threads(split, spans, threads), []
        for nodes in parts:
            waiting = len(nodes) == 3 and nodes["stop"][0] - nodes["start"][0] > _COUNTED
            finished.append(nodes[:1] if waiting else nodes)
            if waiting:
                spans += nodes[["start", "stop"]][1:].tolist()
    nodes = np.concatenate([part.view("V32") for part in finished]).view(NODE)
    nodes = nodes.take(np.argsort((nodes["start"].astype(np.int64) << 32) - nodes["stop"]))
    boxes = np.empty((len(nodes), len(guide), 2), np.float32)
    return Tree(nodes, boxes, _link_nodes(guide, nodes, boxes, np.empty(len(nodes), np.int64)))


@step
def _choose_cut(values: Pointer, size: int, spare: Pointer) -> np.float32:
    """A cut near the middle that keeps equal values together."""
    if size > _COUNTED:
        for index in range(_SAMPLE):
            spare[index] = values[(2 * index + 1) * size // (2 * _SAMPLE)]
        values, size, rank, slack = spare, _SAMPLE, _SAMPLE // 2, 2
    else:
        leaves = (size + LEAF - 1) // LEAF
        rank = size * (leaves // 2) // leaves
        slack = (leaves // 2 * LEAF - rank) // 2
    value, through, below = value_of_rank(values, size, rank, slack)
    if through > rank + slack and below > 0 and (through == size or rank - below < through - rank):
        value = np.nextafter(value, np.float32(-np.inf))
    _, under, over = survey(values, size, value)
    middle = np.float32(0.5) * (under + over)
    return middle if middle < over else under


@step
def _partition(values: Pointer, size: int, masks: Pointer, left: int, spare: Pointer) -> None:
    """Move the `left` words that the masks mark to the front, keeping their order."""
    kept, moved = 0, left + PAD
    for block in range((size + LEAF - 1) // LEAF):
        source = at(values, block * LEAF)
        others = ~masks[block] & first_bits(size - block * LEAF)
        compress(at(spare, kept), source, masks[block])
        compress(at(spare, moved), source, others)
        kept += count_bits(masks[block])
        moved += count_bits(others)
    copy_words(values, spare, left)
    copy_words(at(values, left), at(spare, left + PAD), size - left)


@entry
def _split_nodes(
    guide: np.ndarray,
    rows: np.ndarray,
    nodes: np.ndarray,
    once: bool,
    masks: np.ndarray,
    spare: np.ndarray,
) -> int:
    """Split ``nodes[0]`` and its descendants, depth first. Returns how many nodes there are.

    Until the nodes are linked, `end` chains those that wait to be split.
    """
    width, stride = guide.shape
    count, waiting = 1, 0
    nodes[0].end = -1
    while waiting >= 0:
        node = nodes[waiting]
        waiting = node.end
        start, size = np.int64(node.start), node.stop - node.start
        if size <= LEAF or (once and count > 1):
            continue
        widest = np.float32(-1)
        for column in range(width):
            deviation = spread(at(guide, column * stride + start), size)
            if deviation > widest:
                widest, node.column = deviation, column
        values = at(guide, node.column * stride + start)
        node.cut = _choose_cut(values, size, at(spare, 0))
        left = np.int64(0)  # For a literal, Numba would compile `_partition` twice.
        for block in range((size + LEAF - 1) // LEAF):
            low = leaf_at_most(at(values, block * LEAF), node.cut)
            masks[block] = low & first_bits(size - block * LEAF)
            left += count_bits(masks[block])
        for column in range(width + 1):
            values = (
                at(guide, column * stride + start) if column < width else as_floats(at(rows, start))
            )
            _partition(values, size, at(masks, 0), left, at(spare, 0))
        if min(left, size - left) < SMALLEST_LEAF:
            left = size // 2  # Any split is correct, since the search trusts only the boxes.
        first, second = nodes[count], nodes[count + 1]
        first.start, first.stop, first.column, first.end = start, start + left, -1, count + 1
        second.start, second.stop, second.column = start + left, start + size, -1
        second.end, waiting = waiting, count
        count += 2
    return count


@entry
def _link_nodes(
    guide: np.ndarray, nodes: np.ndarray, boxes: np.ndarray, heights: np.ndarray
) -> int:
    """Fill in the links, places and boxes of nodes in preorder. Returns the tree's height."""
    width, stride = guide.shape
    place = 0
    for index in range(len(nodes)):
        node = nodes[index]
        node.place = place
        if node.column < 0:
            place += lanes_of(node.stop - node.start)
    for index in range(len(nodes) - 1, -1, -1):
        node, box = nodes[index], at(boxes, 2 * width * index)
        if node.column < 0:
            node.right, node.end, node.cut, heights[index] = index, index + 1, -np.inf, 1
            for column in range(width):
                values = at(guide, column * stride + node.start)
                box[2 * column], box[2 * column + 1] = extent(values, node.stop - node.start)
        else:
            node.right = nodes[index + 1].end
            node.end = nodes[node.right].end
            heights[index] = 1 + max(heights[index + 1], heights[node.right])
            left, right = at(box, 2 * width), at(boxes, 2 * width * node.right)
            for end in range(0, 2 * width, 2):
                box[end] = min(left[end], right[end])
                box[end + 1] = max(left[end + 1], right[end + 1])
    return heights[0]


@entry
def enclose_finely(
    nodes: np.ndarray,
    points: np.ndarray,
    center: np.ndarray,
    scale: float,
    columns: np.ndarray,
    boxes: np.ndarray,
) -> None:
    """Fill float64 boxes around the chosen columns of points in leaf order."""
    for index in range(len(nodes) - 1, -1, -1):
        node = nodes[index]
        for place, column in enumerate(columns):
            low, high = np.inf, -np.inf
            if node.column < 0:
                for point in range(node.start, node.stop):
                    value = coordinate(points[point, column], center[column], scale)
                    low, high = min(low, value), max(high, value)
            else:
                low = min(boxes[index + 1, place, 0], boxes[node.right, place, 0])
                high = max(boxes[index + 1, place, 1], boxes[node.right, place, 1])
            boxes[index, place, 0], boxes[index, place, 1] = low, high


@entry
def find_homes(nodes: np.ndarray, guide: np.ndarray, homes: np.ndarray) -> None:
    """Follow the cuts down to a leaf for each query. `guide` is (g, at least queries).

    Many queries descend in step, so that their waits for memory overlap. A leaf is its own
    right child, with a cut that nothing is under.
    """
    stride = guide.shape[1]
    for first in range(0, len(homes), LEAF):
        places = at(homes, first)
        count = min(LEAF, len(homes) - first)
        for query in range(count):
            places[query] = 0
        moved = True
        while moved:
            moved = False
            for query in range(count):
                index = places[query]
                node = nodes[np.uint64(index)]
                value = at(guide, max(node.column, 0) * stride + first)[query]
                places[query] = node.right + (np.float32(value) <= node.cut) * (
                    index + 1 - node.right
                )
                moved |= node.column >= 0
