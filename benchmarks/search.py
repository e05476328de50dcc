"""Exact search against the fastest other library for each shape of data.

    python benchmarks/search.py --tables FOLDER    # about 6 minutes
    python benchmarks/search.py --only 'clustered|d512'
    python benchmarks/search.py --memory

Each time is index build plus query, on the same threads: the best of alternating runs.
"""

import argparse
import re
import time
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
from markdown_tables import progress
from search_peers import Peer, peers_for
from search_report import Growth, Result, draw, print_growth, print_results
from search_shapes import SHAPES, Shape, make, real_shapes
from threadpoolctl import threadpool_limits

from nearwise.search import NeighborIndex
from nearwise.threads import thread_count

ROUNDS = 3
CONTENDING = 1.6  # an entrant estimated at more than this times the best is not run in full
STILL_CONTENDING = 1.25  # and one measured at more than this is not run again
HOPELESS = 10  # past this, a rough estimate will do
OURS = ("auto", "tree", "scan")
GROWTH_SHAPES = [
    Shape("gaussian", 500_000, 100_000, 2),
    Shape("gaussian", 200_000, None, 3),
    Shape("clustered", 100_000, 10_000, 20),
    Shape("duplicates", 200_000, 20_000, 8),
    Shape("one-hot", 50_000, 5_000, 64),
    Shape("gaussian", 50_000, 2_000, 128),
]


def ours(method, X, metric, threads):
    return NeighborIndex(X, metric, n_jobs=threads, method=method).query


class Entrant:
    """One library on one shape."""

    def __init__(self, name: str, peer: Peer, shape: Shape, X, Q, threads: int):
        self.build = partial(peer.build, metric=shape.metric, threads=threads)
        self.dtype, self.data, self.k = peer.dtype, (X, Q), shape.k
        # Other libraries leave a row out by finding one more neighbour.
        self.adds_self = Q is None and name not in OURS
        self.spins = name not in OURS
        self.seconds, self.measured, self.answer = np.inf, False, None

    def inputs(self):
        X, Q = (None if a is None else a.astype(self.dtype, copy=False) for a in self.data)
        return X, X if self.adds_self else Q

    def estimate(self, best: float) -> None:
        """Build in full, and scale up the time of ever more queries until they take a while."""
        X, Q = self.inputs()
        Q = X if Q is None else Q
        start = time.perf_counter()
        query = self.build(X)
        building, count = time.perf_counter() - start, 32
        while True:
            some = np.ascontiguousarray(Q[:: max(1, len(Q) // count)])
            start = time.perf_counter()
            query(some, self.k + self.adds_self)
            taken = time.perf_counter() - start
            self.seconds = building + taken * len(Q) / len(some)
            enough = 0.04 if self.seconds > HOPELESS * best else 0.08 if count >= 512 else 0.2
            if len(some) == len(Q) or taken > enough:
                break
            count *= 4

    def run(self) -> None:
        """Time the whole job; a short one several times."""
        X, Q = self.inputs()
        until = time.perf_counter() + 0.12
        for attempt in range(20):
            self.answer = None
            start = time.perf_counter()
            self.answer = self.build(X)(Q, self.k + self.adds_self)
            taken = time.perf_counter() - start
            self.seconds, self.measured = min(self.seconds, taken) if self.measured else taken, True
            if time.perf_counter() > until and (attempt or taken > 0.25):
                break
        if self.spins:
            time.sleep(0.12)  # Another library's threads go on spinning for a while.


def check(shape: Shape, X, Q, entrants: dict[str, Entrant]) -> dict[str, float]:
    """Our answers must equal NumPy's. Returns how often each peer has the k-th distance right."""
    queries = X if Q is None else Q
    checked = np.linspace(0, len(queries) - 1, np.clip(5 * 10**7 // X.size, 8, 40), dtype=int)
    right = {name: 0.0 for name, entrant in entrants.items() if entrant.measured}
    for query in checked:
        gaps = np.abs(X - queries[query])
        exact = np.sqrt((gaps**2).sum(axis=1)) if shape.metric == "euclidean" else gaps.sum(axis=1)
        others = exact.copy()
        if Q is None:
            others[query] = np.inf
        near = np.flatnonzero(others <= np.partition(others, shape.k - 1)[shape.k - 1])
        near = near[np.argsort(others[near], kind="stable")[: shape.k]]
        for name in right:
            distances, rows = (part[query] for part in entrants[name].answer)
            if name in OURS and not ((rows == near).all() and (distances == exact[near]).all()):
                raise SystemExit(f"{shape.name}: method {name!r} is wrong on query {query}")
            right[name] += (exact[rows].max() <= 1.001 * exact[near[-1]]) / len(checked)
    return right


def race(shape: Shape, tables: Path | None, threads: int) -> Result:
    X, Q = make(shape, tables)
    peers = peers_for(shape.metric, shape.width)
    methods = {method: Peer("nearwise", partial(ours, method), np.float64) for method in OURS}
    entrants = {n: Entrant(n, peer, shape, X, Q, threads) for n, peer in (peers | methods).items()}
    for group in (peers, OURS):
        for name in group:
            entrants[name].estimate(min(entrants[other].seconds for other in group))

    def contenders(names):
        best = min(entrants[name].seconds for name in names)
        slack = {False: CONTENDING, True: STILL_CONTENDING}
        return [n for n in names if entrants[n].seconds <= slack[entrants[n].measured] * best]

    running = ["auto", *contenders(peers), *contenders(OURS[1:])]
    for _ in range(ROUNDS):
        for name in running:
            entrants[name].run()
        running = ["auto", *contenders(peers), *contenders(OURS[1:])]
    if not entrants["scikit-learn"].measured and entrants["scikit-learn"].seconds < 1:
        entrants["scikit-learn"].run()
    right = check(shape, X, Q, entrants)
    fastest = min((name for name in peers if name in right), key=lambda n: entrants[n].seconds)
    return Result(
        shape,
        NeighborIndex(X, shape.metric, n_jobs=threads).method,
        entrants["auto"].seconds,
        min(entrants[method].seconds for method in OURS[1:]),
        fastest,
        entrants[fastest].seconds,
        right[fastest],
        entrants["scikit-learn"].seconds,
        entrants["scikit-learn"].measured,
    )


def grow(shape: Shape, threads: int) -> Growth:
    """Time and peak memory at the shape's size, and at ten times the rows."""
    seconds, peaks = [], []
    for rows in (shape.rows, 10 * shape.rows):
        X, Q = make(shape._replace(rows=rows))
        entrant = Entrant(
            "auto", Peer("nearwise", partial(ours, "auto"), float), shape, X, Q, threads
        )
        for _ in range(ROUNDS):
            entrant.run()
        # The kernels allocate nothing, so Python's tracer sees every byte, touched or not.
        tracemalloc.start()
        output = sum(part.nbytes for part in ours("auto", X, shape.metric, threads)(Q, shape.k))
        peaks.append((tracemalloc.get_traced_memory()[1] - output, X.nbytes))
        tracemalloc.stop()
        seconds.append(entrant.seconds)
    return Growth(shape, seconds, peaks)


def warm_up(threads: int) -> None:
    """Import every library and compile every kernel before any clock starts."""
    for kind, width in [("duplicates", 3), ("clustered", 16)]:
        X, _ = make(Shape(kind, 5000, None, width))
        for metric in ("euclidean", "manhattan"):
            ours("auto", X, metric, threads)(X, 2)
            for peer in peers_for(metric, width).values():
                peer.build(X.astype(peer.dtype), metric, threads)(X[:9].astype(peer.dtype), 2)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--only", default="", help="a regular expression for the shapes' names")
    parser.add_argument("--tables", type=Path, help="the folder with adult.csv.gz and the others")
    parser.add_argument("--threads", type=int, default=thread_count(None))
    parser.add_argument("--memory", action="store_true", help="peak memory and growth with rows")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the ratios in")
    options = parser.parse_args()
    shapes = GROWTH_SHAPES if options.memory else SHAPES
    if options.tables and not options.memory:
        shapes = shapes + real_shapes(options.tables)
    shapes = [shape for shape in shapes if re.search(options.only, shape.name)]
    if not shapes:
        parser.error(f"no shape's name matches {options.only!r}")
    warm_up(options.threads)
    measure = grow if options.memory else partial(race, tables=options.tables)
    results = []
    with threadpool_limits(options.threads):
        for shape in shapes:
            results.append(measure(shape, threads=options.threads))
            progress(*results[-1].cells())
    (print_growth if options.memory else print_results)(results)
    if options.chart:
        draw(results, options.chart)


if __name__ == "__main__":
    main()
