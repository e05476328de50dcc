"""The libraries that search is compared with, behind one interface.

A peer takes (X, metric, threads), builds its index and returns a function of (Q, k).
Peers that are faster in float32 are given float32, converted before the clock starts.
"""

from collections.abc import Callable
from functools import partial
from importlib.metadata import packages_distributions
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np


class Peer(NamedTuple):
    module: str
    build: Callable
    dtype: type
    metrics: tuple[str, ...] = ("euclidean", "manhattan")
    widest: float = np.inf
    narrowest: int = 1


def scikit_learn(X, metric, threads):
    from sklearn.neighbors import NearestNeighbors

    return NearestNeighbors(metric=metric, n_jobs=threads).fit(X).kneighbors


def intelex(X, metric, threads, algorithm="brute"):
    from sklearnex.neighbors import NearestNeighbors

    return NearestNeighbors(metric=metric, algorithm=algorithm, n_jobs=threads).fit(X).kneighbors


def faiss_flat(X, metric, threads):
    import faiss

    faiss.omp_set_num_threads(threads)
    code = faiss.METRIC_L2 if metric == "euclidean" else faiss.METRIC_L1
    index = faiss.IndexFlat(X.shape[1], code)
    index.add(X)
    return index.search


def usearch_exact(X, metric, threads):
    from usearch.index import MetricKind, search

    def query(Q, k):
        # It holds 16 bytes for every pair, so it gets a few hundred megabytes' worth at a time.
        parts = np.array_split(Q, -(-len(Q) * len(X) // 2**24))
        found = [search(X, part, k, MetricKind.L2sq, exact=True, threads=threads) for part in parts]
        return np.vstack([f.distances for f in found]), np.vstack([f.keys for f in found])

    return query


def scipy_tree(X, metric, threads):
    from scipy.spatial import cKDTree

    tree = cKDTree(X, balanced_tree=False)
    return lambda Q, k: tree.query(Q, k, p=2 if metric == "euclidean" else 1, workers=threads)


def pykdtree(X, metric, threads):
    from pykdtree.kdtree import KDTree

    return KDTree(X).query


def napf(X, metric, threads):
    from napf import KDT

    tree = KDT(X, metric=2 if metric == "euclidean" else 1, nthread=threads)
    return lambda Q, k: tree.knn_search(Q, k, nthread=threads)


PEERS = {
    "scikit-learn": Peer("sklearn", scikit_learn, np.float64),
    "intelex": Peer("sklearnex", intelex, np.float32),
    "intelex tree": Peer(
        "sklearnex", partial(intelex, algorithm="kd_tree"), np.float32, ("euclidean",), 15
    ),
    "FAISS": Peer("faiss", faiss_flat, np.float32),
    "USearch": Peer("usearch", usearch_exact, np.float32, ("euclidean",), narrowest=16),
    "cKDTree": Peer("scipy", scipy_tree, np.float64),
    "pykdtree": Peer("pykdtree", pykdtree, np.float32, ("euclidean",), 127),
    "napf": Peer("napf", napf, np.float32),
}


def installed_distributions() -> list[str]:
    """The names under which the peers are installed."""
    known = packages_distributions()
    return list({name: None for peer in PEERS.values() for name in known.get(peer.module, [])})


def peers_for(metric: str, width: int) -> dict[str, Peer]:
    """The installed peers that support the case."""
    return {
        name: peer
        for name, peer in PEERS.items()
        if find_spec(peer.module)
        and metric in peer.metrics
        and peer.narrowest <= width <= peer.widest
    }
