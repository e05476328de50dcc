"""The unsupervised estimators against scikit-learn's, and radius search against SciPy and napf.

    python benchmarks/unsupervised.py --tables FOLDER    # about 5 minutes
    python benchmarks/unsupervised.py --only 'narrow|letter' --cpu-time

Each time is to fit a table and then answer all its rows, on all cores. Ours is the best of up to
three full runs. A slow peer is fitted in full, and its time on evenly spaced rows is scaled up.
"""

import argparse
import re
import time
import warnings
from functools import partial
from pathlib import Path

import napf
import numpy as np
from markdown_tables import print_table, progress
from scipy.spatial import cKDTree
from search_shapes import encoded_table
from sklearn import impute, neighbors
from timing import best_times

import nearwise as nw
from nearwise.threads import thread_count

BUDGET = 1.0  # seconds of a peer's queries that are enough to scale up from
MIN_QUERIES = 512  # scikit-learn's threads take 256 each
IN_RADIUS = 30  # the median query's neighbours
GAPS = 0.1  # of the cells


def simulated(rows, width, clusters=1):
    random = np.random.default_rng(0)
    centres = 3 * random.normal(size=(clusters, width))
    return centres[random.integers(clusters, size=rows)] + random.normal(size=(rows, width))


def tables(folder):
    yield "narrow", partial(simulated, 20_000, 3)
    yield "narrow", partial(simulated, 500_000, 3)
    yield "clustered", partial(simulated, 100_000, 10, 50)
    yield "wide", partial(simulated, 20_000, 20)
    yield "wide", partial(simulated, 20_000, 100)
    yield "wide, clustered", partial(simulated, 50_000, 50, 50)
    for name in ("california", "letter", "diamonds", "adult") if folder else ():
        yield name, partial(encoded_table, folder, name)


class Contest:
    """Times on one table. A peer is a function of X that returns a function of queries."""

    def __init__(self, X, clock):
        self.X, self.clock = X, clock

    def ours(self, job):
        job(self.X[:: len(self.X) // 5000])  # which loads the kernels
        [seconds] = best_times(partial(job, self.X), rounds=1, clock=self.clock)
        rounds = 2 if seconds < 2 * BUDGET else 0
        return min(seconds, *best_times(partial(job, self.X), rounds=rounds, clock=self.clock))

    def theirs(self, peer):
        """Its seconds, and whether they were scaled up."""
        start = self.clock()
        answer, rows, count = peer(self.X), len(self.X), MIN_QUERIES
        fitting = self.clock() - start
        while True:
            Q = self.X[np.arange(count) * rows // count]
            [seconds] = best_times(partial(answer, Q), rounds=1, clock=self.clock)
            if count == rows or (seconds > BUDGET / 2 and seconds * rows / count > 2 * BUDGET):
                return fitting + seconds * rows / count, count < rows
            count = min(max(2 * count, int(count * BUDGET / seconds)), rows)

    def cell(self, job, peer):
        return self.against(job, *self.theirs(peer))

    def against(self, job, theirs, scaled):
        ours = self.ours(job)
        progress(self.X.shape, ours, theirs)
        return f"{ours:.3g} s, **{theirs / ours:.1f}×**" + ("†" if scaled else "")


def nearest(home, X, **settings):
    return home.NearestNeighbors(n_neighbors=10, n_jobs=-1, **settings).fit(X).kneighbors


def transformer(home, X):
    return home.KNeighborsTransformer(n_neighbors=30, n_jobs=-1).fit(X).transform


def outlier_search(X):
    """The search that scikit-learn's `LocalOutlierFactor.fit` makes, which cannot be sampled."""
    return neighbors.NearestNeighbors(n_neighbors=21, n_jobs=-1).fit(X).kneighbors


def scipy_lists(radius, X):
    return partial(cKDTree(X, balanced_tree=False).query_ball_point, r=radius, workers=-1)


def scipy_pairs(radius, X):
    tree = cKDTree(X, balanced_tree=False)
    return lambda Q: cKDTree(Q).sparse_distance_matrix(tree, radius, output_type="ndarray")


def napf_lists(radius, X):
    tree = napf.KDT(X, nthread=thread_count(None))
    return lambda Q: tree.radius_search(Q, radius**2, False, thread_count(None))


def row_of(name, X, clock):
    contest = Contest(X, clock)
    radius = np.median(nw.NeighborIndex(X).query(X[::100], IN_RADIUS)[0][:, -1])
    gappy = np.where(np.random.default_rng(0).random(X.shape) < GAPS, np.nan, X)
    peers = (partial(peer, radius) for peer in (scipy_lists, scipy_pairs, napf_lists))
    within = min(map(contest.theirs, peers))
    return (
        name,
        f"{len(X):,} × {X.shape[1]}",
        contest.cell(lambda X: nearest(nw, X)(X), partial(nearest, neighbors)),
        contest.cell(lambda X: transformer(nw, X)(X), partial(transformer, neighbors)),
        contest.cell(lambda X: nw.LocalOutlierFactor().fit(X), outlier_search),
        Contest(gappy, clock).cell(
            nw.KNNImputer().fit_transform, lambda X: impute.KNNImputer().fit(X).transform
        ),
        contest.against(lambda X: nw.NeighborIndex(X).query_radius(X, radius), *within),
        contest.against(lambda X: nw.NeighborIndex(X).query_radius_flat(X, radius), *within),
    )


def bit_row(metric, levels, width, clock):
    X = np.random.default_rng(0).integers(levels, size=(20_000, width))
    X = X == 0 if metric == "jaccard" else X
    peer = partial(nearest, neighbors, metric=metric)
    cell = Contest(X, clock).cell(lambda X: nearest(nw, X, metric=metric)(X), peer)
    return metric, f"{len(X):,} × {width}", cell, "", "", "", "", ""


def rows(options):
    clock = time.process_time if options.cpu_time else time.perf_counter
    for name, make in tables(options.tables):
        if re.search(options.only, name):
            yield row_of(name, make(), clock)
    for metric, levels, width in (("hamming", 5, 20), ("jaccard", 8, 256)):
        if re.search(options.only, metric):
            yield bit_row(metric, levels, width, clock)


def main():
    warnings.simplefilter("ignore", nw.Notice)  # of the copies in real tables
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=Path, help="the folder of real tables")
    parser.add_argument("--only", default="", help="a regular expression for the tables' names")
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is not idle")
    headings = ["Table", "Size", "NearestNeighbors", "KNeighborsTransformer", "LocalOutlierFactor"]
    print_table(
        [*headings, "KNNImputer", "query_radius", "query_radius_flat"], rows(parser.parse_args())
    )


if __name__ == "__main__":
    main()
