"""The two passes over float16 points. A point's score is |x|²/2 - q·x, which grows with distance.

Points come in tiles of LANES. A *group* is the points in one lane of `depth` consecutive tiles, so
the first pass takes minima between registers and never across a tile.

Both kernels take row-major matrices of WIDTH columns, a multiple of STEP. Points are padded to
whole tiles with an infinite `halves`, and queries to a multiple of QUERIES. With EXCLUDING, a
point is barred when ``low <= least`` and ``greatest < high``, all int32; otherwise those four are
not read.
"""

import triton
import triton.language as tl

LANES = 128
QUERIES = 128
CELLS = 128
LAUNCH: dict[str, int] = {"num_warps": 8, "num_stages": 2, "enable_fp_fusion": True}


@triton.jit
def group_minima(  # type: ignore[no-untyped-def]
    queries, points, halves, least, greatest, low, high, minima, tiles, depth, groups,
    WIDTH: tl.constexpr, STEP: tl.constexpr, EXCLUDING: tl.constexpr,
    QUERIES: tl.constexpr, LANES: tl.constexpr,
):  # fmt: skip
    """Fill (queries, groups) `minima` with the least score of each group's allowed points.

    The grid is (queries / QUERIES, groups / LANES).
    """
    rows = tl.program_id(0).to(tl.int64) * QUERIES + tl.arange(0, QUERIES)
    lanes, columns = tl.arange(0, LANES), tl.arange(0, STEP)
    query_cells = queries + rows[:, None] * WIDTH + columns[None, :]
    leading = tl.load(query_cells)
    if EXCLUDING:
        lows, highs = tl.load(low + rows)[:, None], tl.load(high + rows)[:, None]
    best = tl.full((QUERIES, LANES), float("inf"), tl.float32)
    first = tl.program_id(1) * depth
    for tile in range(first, tl.minimum(first + depth, tiles)):
        members = tile * LANES + lanes
        point_cells = points + members[None, :] * WIDTH + columns[:, None]
        products = tl.dot(leading, tl.load(point_cells))
        if WIDTH > STEP:
            for start in range(STEP, WIDTH, STEP):
                products = tl.dot(
                    tl.load(query_cells + start), tl.load(point_cells + start), products
                )
        scores = tl.load(halves + members)[None, :] - products
        if EXCLUDING:
            barred = lows <= tl.load(least + members)[None, :]
            barred &= tl.load(greatest + members)[None, :] < highs
            scores = tl.where(barred, float("inf"), scores)
        best = tl.minimum(best, scores)
    tl.store(minima + rows[:, None] * groups + (tl.program_id(1) * LANES + lanes)[None, :], best)


@triton.jit
def open_groups(  # type: ignore[no-untyped-def]
    queries, points, halves, least, greatest, low, high, pairs, cutoffs, passed,
    tiles, depth, count,
    WIDTH: tl.constexpr, STEP: tl.constexpr, EXCLUDING: tl.constexpr,
    CELLS: tl.constexpr, LANES: tl.constexpr,
):  # fmt: skip
    """For each (query, group) of `pairs`, mark the allowed points that score at most its cutoff.

    `passed` is (pairs, depth) int8 with `count` cells. The grid is (count / CELLS,), rounded up.
    """
    cells = tl.program_id(0) * CELLS + tl.arange(0, CELLS)
    inside = cells < count
    rows = tl.load(pairs + cells // depth * 2, inside, 0)
    group = tl.load(pairs + cells // depth * 2 + 1, inside, 0)
    tile = group // LANES * depth + cells % depth
    members = tl.minimum(tile, tiles - 1) * LANES + group % LANES
    columns = tl.arange(0, STEP)[None, :]
    products = tl.zeros((CELLS, STEP), tl.float32)
    for start in range(0, WIDTH, STEP):
        query = tl.load(queries + rows[:, None] * WIDTH + start + columns)
        point = tl.load(points + members[:, None] * WIDTH + start + columns)
        products += query.to(tl.float32) * point.to(tl.float32)
    scores = tl.load(halves + members) - tl.sum(products, 1)
    passes = (scores <= tl.load(cutoffs + rows)) & (tile < tiles)
    if EXCLUDING:
        under = tl.load(least + members) < tl.load(low + rows)
        passes &= under | (tl.load(greatest + members) >= tl.load(high + rows))
    tl.store(passed + cells, passes.to(tl.int8), inside)
