"""scikit-learn's unsupervised neighbours, on nearwise's search.

Each class extends scikit-learn's own, so it has that one's parameters and their checks. The parent
does all the work where our search has nothing to offer: see `_is_for_parent`.
"""

import warnings
from math import inf
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn import neighbors
from sklearn.neighbors import _graph
from sklearn.neighbors._base import KNeighborsMixin, NeighborsBase
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from nearwise.errors import InputError, notify
from nearwise.estimators.graphs import check_mode, graph
from nearwise.params import invalid
from nearwise.sparse_model import MAX_SPARSE_WIDTH
from nearwise.unsupervised.metrics import is_supported, supported
from nearwise.unsupervised.outlier_factor import OutlierFactors
from nearwise.unsupervised.rows import MixedEncoder, RowSearch
from nearwise.unsupervised.tables import collected, read_mixed

_BY_POWER = {1: "manhattan", 2: "euclidean", inf: "chebyshev"}
_AUTO_OFFSET = -1.5  # the threshold of Breunig et al.
_COPIES_FACTOR = 1e7  # a factor beyond this comes from neighbours that are all one point


class _OwnSearch(KNeighborsMixin, NeighborsBase):
    """Takes the place of scikit-learn's trees."""

    _ties_by_content = False
    _by_parent = False
    _tree, _fit_method = None, "brute"  # for a scikit-learn model that is fitted on one of these

    def _fit(self, X: Any, y: Any = None) -> Self:
        self._by_parent = self._is_for_parent(X)
        if self._by_parent:
            return super()._fit(X, y)
        supported(self.metric)
        if isinstance(X, NeighborsBase):
            X = X._fit_X
        elif isinstance(X, neighbors.KDTree | neighbors.BallTree):
            X = np.asarray(X.data)
        X, self._encoder = collected(X), None
        if (mixed := read_mixed(X)) is None:
            self._fit_X = matrix = validate_data(self, X, accept_sparse="csr")
        else:
            self._fit_X = validate_data(self, X, skip_check_array=True)
            self._encoder = MixedEncoder(*mixed, self.metric)
            matrix = self._encoder.encode(mixed[1])
        if "p" in (self.metric_params or {}) and self.p is not None:
            message = "Parameter p is found in metric_params, so the other p is ignored."
            warnings.warn(message, SyntaxWarning, stacklevel=3)
        metric = self.effective_metric_, self.effective_metric_params_ = self._effective_metric()
        self._search = RowSearch(matrix, *metric, self.n_jobs, self._ties_by_content)
        self.n_samples_fit_ = matrix.shape[0]
        return self

    def _is_for_parent(self, X: Any) -> bool:
        """With a metric that only it has, and for wide sparse rows, such as TF-IDF."""
        metric, given = self._effective_metric()
        if callable(metric) or metric == "pyfunc":
            return False
        is_wide = issparse(X) and X.shape[-1] > MAX_SPARSE_WIDTH
        if is_wide and metric in neighbors.VALID_METRICS_SPARSE["brute"]:
            return True
        if is_supported(metric) and (metric != "minkowski" or (given["p"] or 0) >= 1):
            return False
        return metric == "precomputed" or read_mixed(collected(X)) is None

    def _effective_metric(self) -> tuple[Any, dict[str, Any]]:
        metric, given = self.metric, dict(self.metric_params or {})
        if metric == "minkowski":
            given = {"p": self.p, "w": None} | given
            if given["w"] is None and given["p"] in _BY_POWER:
                metric = _BY_POWER[given.pop("p")]
                del given["w"]
        return metric, given

    def _queries(self, X: Any) -> Any:
        check_is_fitted(self, "_search")
        if X is None:
            return None
        if self._encoder is not None:
            return self._encoder.read(X)
        return validate_data(self, collected(X), accept_sparse="csr", reset=False)

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Find exactly k neighbours of each row, nearest first.

        Parameters
        ----------
        X : array or table of shape (n_queries, n_features), optional
            By default the training rows, where no row is its own neighbour.
        n_neighbors : int, optional
            By default the constructor's.
        return_distance : bool, default True

        Returns
        -------
        distances : array of shape (n_queries, n_neighbors)
            Only with `return_distance`.
        rows : array of shape (n_queries, n_neighbors)
            Positions in the training table.
        """
        if self._by_parent:
            return super().kneighbors(X, n_neighbors, return_distance)
        queries, k = self._queries(X), self.n_neighbors if n_neighbors is None else n_neighbors
        if not isinstance(k, Integral) or int(k) < 1:
            raise invalid("n_neighbors", k, "a whole number of 1 or more")
        self._require_rows(int(k), queries)
        distances, rows = self._search.nearest(queries, int(k))
        return (distances, rows) if return_distance else rows

    def _require_rows(self, k: int, queries: Any) -> None:
        rows, own = self.n_samples_fit_, queries is None
        if k > rows - own:
            raise InputError(
                f"Expected n_neighbors {'<' if own else '<='} n_samples_fit, but n_neighbors = "
                f"{k}, n_samples_fit = {rows}, n_samples = {rows if own else queries.shape[0]}. "
                "Ask for fewer neighbours, or fit on more rows."
            )


class NearestNeighbors(_OwnSearch, neighbors.NearestNeighbors):
    """Find each row's nearest rows, or all those within a radius.

    It takes arrays, sparse matrices and dataframes. One that has text, categories or dates is read
    as the textbook models read it: numbers are standardised, and gaps are allowed.

    Parameters
    ----------
    n_neighbors : int, default 5
        The default of `kneighbors`.
    radius : float, default 1.0
        The default of `radius_neighbors`.
    algorithm, leaf_size
        Accepted, and without effect: the search is exact, and its method is chosen from the data.
    metric : str, default "minkowski"
        Or euclidean, manhattan, chebyshev, cosine, correlation, sqeuclidean, seuclidean,
        mahalanobis, haversine (in radians), hamming or jaccard. With precomputed or any other of
        its names, scikit-learn's own code runs. A callable is refused.
    p : float, default 2
        The Minkowski power.
    metric_params : dict, optional
        `w` for minkowski, `V` for seuclidean, and `V` or `VI` for mahalanobis.
    n_jobs : int, optional
        Threads. By default, every core that the process is allowed.

    Attributes
    ----------
    effective_metric_, effective_metric_params_, n_features_in_, feature_names_in_, n_samples_fit_
        As in scikit-learn.

    Examples
    --------
    >>> search = NearestNeighbors(n_neighbors=2, radius=1.5).fit([[0], [1], [5]])
    >>> search.kneighbors([[4]], return_distance=False).tolist()
    [[2, 1]]
    >>> search.radius_neighbors_graph().toarray().tolist()
    [[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 0.0, 0.0]]
    """

    def radius_neighbors(
        self,
        X: Any = None,
        radius: Any = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Find every row within a radius of each query, or on it.

        Parameters
        ----------
        X : array or table of shape (n_queries, n_features), optional
            By default the training rows, where no row is its own neighbour.
        radius : float or array of shape (n_queries,), optional
            By default the constructor's. One whose answer would not fit in memory is refused.
        return_distance : bool, default True
        sort_results : bool, default False
            Without effect: the nearest always come first.

        Returns
        -------
        distances : array of shape (n_queries,), of arrays
            Only with `return_distance`.
        rows : array of shape (n_queries,), of arrays
        """
        if self._by_parent:
            return super().radius_neighbors(X, radius, return_distance, sort_results)
        if sort_results and not return_distance:
            raise InputError("return_distance must be True if sort_results is True.")
        found = self._within(X, radius)
        rows = found.split(found.rows)
        return (found.split(found.distances), rows) if return_distance else rows

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: Any = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """As `radius_neighbors`, but as a sparse matrix of shape (n_queries, n_samples_fit).

        It holds ones or, with ``mode="distance"``, distances.
        """
        if self._by_parent:
            return super().radius_neighbors_graph(X, radius, mode, sort_results)
        check_mode(mode)
        distances, rows, offsets = self._within(X, radius)
        return graph(distances, rows, offsets, self.n_samples_fit_, mode)

    def _within(self, X: Any, radius: Any) -> Any:
        queries = self._queries(X)
        return self._search.within(queries, self.radius if radius is None else radius)


class KNeighborsTransformer(_OwnSearch, neighbors.KNeighborsTransformer):
    """Turn rows into a sparse graph of their neighbours, for ``metric="precomputed"``.

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default "distance"
        Whether the graph holds distances or ones.
    n_neighbors : int, default 5
        With distances there is one more, since a training row is its own nearest.
    algorithm, leaf_size, metric, p, metric_params, n_jobs
        As in `NearestNeighbors`, whose attributes it also has.

    Examples
    --------
    >>> KNeighborsTransformer(n_neighbors=1).fit_transform([[0], [1], [5]]).toarray().tolist()
    [[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 4.0, 0.0]]
    """


class LocalOutlierFactor(_OwnSearch, neighbors.LocalOutlierFactor):
    """Score each row by how much sparser its surroundings are than its neighbours' are.

    Parameters
    ----------
    n_neighbors : int, default 20
    algorithm, leaf_size, metric, p, metric_params, n_jobs
        As in `NearestNeighbors`, whose attributes it also has.
    contamination : "auto" or float, default "auto"
        The share of training rows to call outliers. "auto" takes those with a factor over 1.5.
    novelty : bool, default False
        True offers `predict`, `decision_function` and `score_samples` for new rows, in place of
        `fit_predict`.

    Attributes
    ----------
    negative_outlier_factor_ : array of shape (n_samples,)
        About -1 for a usual row, and lower for an outlier.
    offset_ : float
        A row that scores below this is an outlier.
    n_neighbors_ : int
        The k in use.

    References
    ----------
    Breunig, Kriegel, Ng and Sander (2000), LOF: identifying density-based local outliers.

    Examples
    --------
    >>> LocalOutlierFactor(2).fit_predict([[0.1], [0.2], [0.3], [9]]).tolist()
    [1, 1, 1, -1]
    """

    _ties_by_content = True

    def fit(self, X: Any, y: Any = None) -> Self:
        """Score the rows of an array or a table. `y` is ignored."""
        self._validate_params()
        if self._is_for_parent(X):
            return super().fit(X, y)
        rows = self._fit(X).n_samples_fit_
        self._require_rows(1, None)
        if self.n_neighbors > rows:
            notify(
                "k_at_limit",
                f"n_neighbors ({self.n_neighbors}) is more than the {rows} rows, so n_neighbors "
                "will be set to (n_samples - 1).",
            )
        self.n_neighbors_ = min(self.n_neighbors, rows - 1)
        self._factors = OutlierFactors(self._search, self.n_neighbors_)
        scores = self.negative_outlier_factor_ = _scores(
            self._factors.of_training_rows, self._fit_X
        )
        self.offset_ = _AUTO_OFFSET
        if self.contamination != "auto":
            self.offset_ = np.percentile(scores, 100 * self.contamination)
        if scores.min() < -_COPIES_FACTOR and not self.novelty:
            notify(
                "copies",
                "Duplicate values are leading to incorrect results.",
                remedy="Increase the number of neighbors for more accurate results.",
            )
        return self

    @available_if(neighbors.LocalOutlierFactor._check_novelty_score_samples)
    def score_samples(self, X: Any) -> np.ndarray:
        """Give new rows their negative outlier factors, of shape (n_queries,)."""
        if self._by_parent:
            return super().score_samples(X)
        queries = self._queries(X)
        return _scores(self._factors.of(queries), queries)


def _scores(factors: np.ndarray, X: Any) -> np.ndarray:
    return (-factors).astype(np.float32 if getattr(X, "dtype", None) == np.float32 else np.float64)


def kneighbors_graph(
    X: Any,
    n_neighbors: int,
    *,
    mode: str = "connectivity",
    include_self: bool | str = False,
    **settings: Any,
) -> Any:
    """Link each row of X to its k nearest, in a sparse matrix of shape (n_samples, n_samples).

    Parameters
    ----------
    X : array or table of shape (n_samples, n_features), or a fitted `NearestNeighbors`
    n_neighbors : int
    mode : {"connectivity", "distance"}, default "connectivity"
        Whether the graph holds ones or distances.
    include_self : bool or "auto", default False
        Whether a row is its own first neighbour. "auto" means only with ones.
    settings : metric, p, metric_params, n_jobs
        As in `NearestNeighbors`.

    Examples
    --------
    >>> kneighbors_graph([[0], [1], [5]], 1).indices.tolist()
    [1, 0, 1]
    """
    return _graph.kneighbors_graph(
        _fitted(X, settings), n_neighbors, mode=mode, include_self=include_self, **settings
    )


def radius_neighbors_graph(
    X: Any,
    radius: float,
    *,
    mode: str = "connectivity",
    include_self: bool | str = False,
    **settings: Any,
) -> Any:
    """As `kneighbors_graph`, but link each row to all those within a radius.

    Examples
    --------
    >>> radius_neighbors_graph([[0], [1], [5]], 2).indices.tolist()
    [1, 0]
    """
    return _graph.radius_neighbors_graph(
        _fitted(X, settings), radius, mode=mode, include_self=include_self, **settings
    )


def _fitted(X: Any, settings: dict[str, Any]) -> Any:
    return X if hasattr(X, "kneighbors") else NearestNeighbors(**settings).fit(X)
