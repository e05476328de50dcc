"""The public face of search."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from nearwise.errors import InputError, unknown_name
from nearwise.search.bits import BIT_METRICS, BitLayout, BitSearch, Packing
from nearwise.search.checks import as_matrix, as_radii, as_vector, require_finite, require_k
from nearwise.search.choosing import METHODS, choose_layout
from nearwise.search.duplicates import NO_MEMBERS, collapse
from nearwise.search.gpu import require_device, search_on
from nearwise.search.layout import PointLayout, examine
from nearwise.search.metrics import Whitening, power_of, unit_rows
from nearwise.search.nearest_rows import write_rows
from nearwise.search.neighborhoods import Exclusion, Neighborhoods, Tolerance
from nearwise.search.radius import Within, rows_within
from nearwise.search.searching import Search
from nearwise.search.sphere import EARTH_RADIUS, chords, kilometres, require_places, unit_vectors
from nearwise.threads import thread_count


class NeighborIndex:
    """Exact nearest neighbours among the rows of a matrix.

    The index can be pickled, shared between threads and used after a fork.

    Parameters
    ----------
    X : array-like of shape (n, d)
        Finite numbers.
    metric : str, default "euclidean"
        "euclidean", "manhattan", "chebyshev", "minkowski", "cosine" (1 - cos), "mahalanobis"
        (with the sample covariance of X, which may be singular), "haversine" (km between rows of
        latitude and longitude, in degrees), "hamming" (the share of columns that differ) or
        "jaccard" (that share among the columns where either row is not zero).
    p : float, default 2
        The power of the minkowski metric, 1 or more.
    n_jobs : int or None, default None
        Threads to use. None or -1 means every available core, within any limit that is set.
    method : {"auto", "tree", "scan"}, default "auto"
        Affects only the speed. "auto" chooses from the data.
    device : str, default "cpu"
        Or "cuda" or "cuda:N", for the same answers from a GPU. It needs the extra `gpu`, and serves
        the euclidean, cosine, mahalanobis and haversine metrics.
    copy : bool, default True
        With False the index may reorder X and keep it, to save memory. X must not be used again.

    Examples
    --------
    >>> index = NeighborIndex([[0, 0], [3, 4], [0, 0], [6, 8]])
    >>> distances, rows = index.query([[3, 4]], k=3)
    >>> distances.tolist(), rows.tolist()
    ([[0.0, 5.0, 5.0]], [[1, 0, 2]])
    """

    def __init__(
        self,
        X: Any,
        metric: str = "euclidean",
        p: float = 2,
        n_jobs: int | None = None,
        method: str = "auto",
        device: str = "cpu",
        copy: bool = True,
    ) -> None:
        power, threads = power_of(metric, p), thread_count(n_jobs)
        if method not in METHODS:
            raise unknown_name("method", method, METHODS)
        if device != "cpu" and metric in BIT_METRICS:
            raise InputError(f"The {metric} metric runs only on the CPU. Leave out device.")
        if device != "cpu":
            require_device(device, power)
        X = as_matrix(X, "X")
        if not len(X):
            raise InputError("X has no rows. An index needs at least one.")
        self.metric, self.p, self.n_jobs, self.device = metric, p, n_jobs, device
        self.shape: tuple[int, int] = X.shape
        self._transform: Callable[[np.ndarray], np.ndarray] | None = None
        self._layout: PointLayout | BitLayout
        self._search: Callable[..., Search | BitSearch]
        if metric in BIT_METRICS:
            packing = Packing.of(require_finite(X, "X"), metric)
            self._transform = packing.__call__
            self._layout, self._search = BitLayout.of(X, packing), BitSearch
            return
        if metric in ("cosine", "mahalanobis"):
            require_finite(X, "X")
            self._transform = unit_rows if metric == "cosine" else Whitening.of(X)
            X, copy = self._transform(X), False
        elif metric == "haversine":
            require_places(require_finite(X, "X"), "X")
            self._transform, X, copy = unit_vectors, unit_vectors(X), False
        source = examine(X, power, metric == "cosine", threads, not copy and X.flags.owndata)
        self._layout = choose_layout(source, method, threads)
        self._search = Search if device == "cpu" else search_on(device, self._layout)

    @property
    def method(self) -> str:
        """The method in use: "tree" or "scan"."""
        layout = self._layout
        return "tree" if isinstance(layout, PointLayout) and len(layout.guide.columns) else "scan"

    @property
    def points(self) -> np.ndarray:
        """The distinct rows, read-only. Metrics other than Minkowski's transform them."""
        points = self._layout.points.view()
        points.flags.writeable = False
        return points

    @cached_property
    def point_of_row(self) -> np.ndarray:
        """(n,) int64: where each row of X is in `points`."""
        return self._layout.members.point_of_row()

    def query(self, Q: Any, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Find exactly k rows for each query, ordered by (distance, row).

        Parameters
        ----------
        Q : array-like of shape (m, d), or None
            None searches for each row of X among the others, which include its duplicates.
        k : int

        Returns
        -------
        distances : ndarray of shape (m, k), float64
        rows : ndarray of shape (m, k), int64

        Examples
        --------
        >>> NeighborIndex([[0], [1], [3]]).query(None, k=1)[1].tolist()
        [[1], [0], [1]]
        """
        layout, own = self._layout, Q is None
        k = require_k(k, self.shape[0] - own, "other rows" if own else "rows")
        queries = layout.points if own else self._queries(Q)
        shape = self.shape[0] if own else len(queries), k
        distances, rows = np.empty(shape), np.empty(shape, np.int64)
        askers = layout.members if own else NO_MEMBERS
        if not own and len(queries) >= 1000 and len(layout.points) < 0.8 * self.shape[0]:
            # Where the rows repeat, so do the queries.
            askers = collapse(queries)
            queries = queries[askers.firsts]
        self._search(layout, queries, k + own).map(
            lambda chunk: write_rows(chunk, layout.members, askers, distances, rows), self.n_jobs
        )
        return kilometres(distances) if self.metric == "haversine" else distances, rows

    def query_radius(self, Q: Any, radius: Any) -> tuple[np.ndarray, np.ndarray]:
        """Find every row within a radius of each query, ordered by (distance, row).

        An answer that would not fit in the free memory is refused, usually from a small sample.

        Parameters
        ----------
        Q : array-like of shape (m, d), or None
            None searches for each row of X among the others, which include its duplicates.
        radius : float or array-like of shape (m,)
            A row at exactly this distance is included.

        Returns
        -------
        distances, rows : ndarray of shape (m,), of arrays
            For each query, float64 distances and int64 rows.

        Examples
        --------
        >>> distances, rows = NeighborIndex([[0], [1], [3]]).query_radius([[1], [9]], 1)
        >>> [each.tolist() for each in rows]
        [[1, 0], []]
        """
        found = self.query_radius_flat(Q, radius)
        return found.split(found.distances), found.split(found.rows)

    def query_radius_flat(self, Q: Any, radius: Any) -> Within:
        """As `query_radius`, but as the three arrays of a CSR matrix: distances, rows, offsets.

        Examples
        --------
        >>> found = NeighborIndex([[0], [1], [3]]).query_radius_flat([[1], [9]], 1)
        >>> [each.tolist() for each in found]
        [[0.0, 1.0], [1, 0], [0, 2, 2]]
        """
        layout, on_sphere = self._layout, self.metric == "haversine"
        queries, picks = (
            (layout.points, self.point_of_row) if Q is None else (self._queries(Q), None)
        )
        radii = as_radii(radius, len(queries if picks is None else picks))
        reach = chords(radii) if on_sphere else radii

        def search(which: np.ndarray | None, k: int, function: Callable[..., Any]) -> None:
            asked, among, limits = queries, picks, reach
            if which is not None:
                asked, among = queries[which if picks is None else picks[which]], None
                limits = reach[which]
            each = partial(_in_kilometres, function) if on_sphere else function
            if isinstance(layout, BitLayout):
                asked = asked if among is None else asked[among]
                BitSearch(layout, asked, k, limits).map(each, self.n_jobs)
            else:
                Search.within(layout, asked, k, limits, among).map(each, self.n_jobs)

        return rows_within(search, radii, layout.members, Q is None, self.n_jobs)

    def map_neighborhoods(
        self,
        function: Callable[[Neighborhoods], Any],
        Q: Any,
        k: int,
        tolerance: Tolerance,
        exclusion: Exclusion | None = None,
        beyond: bool = False,
    ) -> list[Any]:
        """Call `function` on chunks of neighbourhoods, and return its results.

        A neighbourhood holds every point with an allowed row, out to the k-th allowed row and
        whatever ties with it; with fewer than k allowed rows it holds them all. The chunks and
        their order do not depend on the number of threads.

        Parameters
        ----------
        function : callable
            Takes `Neighborhoods`. It runs on the worker threads, so that chunks do not pile up.
        Q : array-like of shape (m, d), or None
            None means the rows of X, with nothing left out but by `exclusion`.
        k : int
        tolerance : Tolerance
        exclusion : Exclusion, optional
        beyond : bool, default False
            Also find the first allowed distance past each neighbourhood.

        Examples
        --------
        >>> index = NeighborIndex([[-1], [1], [5]])
        >>> ties = Tolerance(1e-9, np.zeros(1))
        >>> [chunk] = index.map_neighborhoods(lambda c: c, [[0]], 1, ties, beyond=True)
        >>> chunk.distances.tolist(), chunk.beyond.tolist()
        ([1.0, 1.0], [5.0])
        """
        layout = self._layout
        if isinstance(layout, BitLayout):
            raise InputError(f"With the {self.metric} metric, use query or query_radius.")
        queries, picks = (
            (layout.points, self.point_of_row) if Q is None else (self._queries(Q), None)
        )
        count = len(queries if picks is None else picks)
        absolute = as_vector(tolerance.absolute, "tolerance.absolute", count, np.float64)
        if not (0 <= tolerance.relative < np.inf and (absolute >= 0).all()):
            raise InputError("A tolerance must be zero or more, and its relative part finite.")
        if exclusion is not None:
            sizes = {"keys": self.shape[0], "low": count, "high": count}
            if exclusion.groups is not None or exclusion.own is not None:
                sizes |= {"groups": self.shape[0], "own": count}
            exclusion = Exclusion(
                *(
                    as_vector(getattr(exclusion, name), f"exclusion.{name}", size, np.int64)
                    for name, size in sizes.items()
                )
            )
        if self.metric == "haversine":
            function, absolute = partial(_in_kilometres, function), absolute / EARTH_RADIUS
        tolerance = Tolerance(tolerance.relative, absolute)
        search = self._search(layout, queries, require_k(k), tolerance, exclusion, beyond, picks)
        return search.map(function, self.n_jobs)

    def _queries(self, Q: Any) -> np.ndarray:
        queries = require_finite(as_matrix(Q, "Q", self.shape[1]), "Q")
        if self.metric == "haversine":
            require_places(queries, "Q")
        if self._transform is None:
            return queries
        return require_finite(self._transform(queries), "Once transformed, Q")


def _in_kilometres(function: Callable[[Neighborhoods], Any], chunk: Neighborhoods) -> Any:
    distances, beyond = kilometres(chunk.distances), kilometres(chunk.beyond)
    return function(chunk._replace(distances=distances, beyond=beyond))
