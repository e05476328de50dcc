"""scikit-learn's metrics, each as one of the index's between rows that may first be transformed."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from nearwise.errors import InputError, listed
from nearwise.search.sphere import EARTH_RADIUS

# By scikit-learn's name: the index's metric, and the keys that `metric_params` may have.
METRICS: dict[str, tuple[str, tuple[str, ...]]] = {
    "minkowski": ("minkowski", ("w",)),
    "euclidean": ("euclidean", ()),
    "manhattan": ("manhattan", ()),
    "chebyshev": ("chebyshev", ()),
    "cosine": ("cosine", ()),
    "correlation": ("cosine", ()),
    "sqeuclidean": ("euclidean", ()),
    "seuclidean": ("euclidean", ("V",)),
    "mahalanobis": ("euclidean", ("V", "VI")),
    "haversine": ("haversine", ()),
    "hamming": ("hamming", ()),
    "jaccard": ("jaccard", ()),
}
_SYNONYMS = {
    "p": "minkowski",
    "l2": "euclidean",
    "l1": "manhattan",
    "cityblock": "manhattan",
    "infinity": "chebyshev",
}
_ROUNDING = 1 + 2.0**-50  # so that a distance, given back as a radius, still takes in its row


class Metric(NamedTuple):
    """A metric by scikit-learn's name, with its parameters."""

    name: str
    p: float
    factors: np.ndarray | None = None  # (d,) or (d, d), which multiply the rows
    origin: np.ndarray | float = 0.0  # subtracted before that, to keep the digits

    @classmethod
    def of(cls, name: Any, given: Mapping[str, Any], X: np.ndarray) -> "Metric":
        """`given` has scikit-learn's `metric_params`, and X the training rows."""
        name = supported(name)
        given = {key: value for key, value in given.items() if value is not None}
        p = given.pop("p", 2)
        if unknown := set(given) - set(METRICS[name][1]):
            raise InputError(f"The {name} metric takes no {listed(unknown)} in metric_params.")
        if name == "seuclidean":
            given.setdefault("V", X.var(axis=0, ddof=1))
        if not given:
            return cls(name, p)
        key, value = given.popitem()
        factors = _factors(name, key, np.asarray(value, float), p, X.shape[1])
        return cls(name, p, factors, np.median(X, axis=0).astype(np.float64))

    @property
    def searched(self) -> str:
        """The index's metric."""
        estimated = self.name == "mahalanobis" and self.factors is None
        return self.name if estimated else METRICS[self.name][0]

    def rows(self, X: np.ndarray) -> np.ndarray:
        """Rows as the index takes them."""
        if self.name == "haversine":
            return np.degrees(X, dtype=np.float64)
        if self.name == "correlation":
            return X - X.mean(axis=1, keepdims=True, dtype=np.float64)
        if self.factors is None:
            return X
        if self.factors.ndim == 1:
            return (X - self.origin) * self.factors
        # BLAS would give equal rows unequal last bits.
        return np.einsum("ij,jk->ik", np.ascontiguousarray(X - self.origin), self.factors)

    def distances(self, found: np.ndarray) -> np.ndarray:
        """The index's distances as scikit-learn's."""
        if self.name == "haversine":
            return found / EARTH_RADIUS
        return np.square(found) if self.name == "sqeuclidean" else found

    def radii(self, radii: np.ndarray) -> np.ndarray:
        """scikit-learn's distances as the index's."""
        if self.name == "haversine":
            return radii * EARTH_RADIUS * _ROUNDING
        return np.sqrt(radii) * _ROUNDING if self.name == "sqeuclidean" else radii


def is_supported(name: Any) -> bool:
    return isinstance(name, str) and _SYNONYMS.get(name, name) in METRICS


def supported(name: Any) -> str:
    """A metric's usual name. Any that the index lacks is refused."""
    if not is_supported(name):
        raise unsupported(name, listed(METRICS, len(METRICS)))
    return _SYNONYMS.get(name, name)


def unsupported(metric: Any, choices: str) -> InputError:
    what = "A callable metric" if callable(metric) else f"The metric {metric!r}"
    return InputError(
        f"{what} is not supported. Use {choices}, or scikit-learn's class of the same name."
    )


def _factors(name: str, key: str, value: np.ndarray, p: float, width: int) -> np.ndarray:
    shape = (width, width) if name == "mahalanobis" else (width,)
    if value.shape != shape:
        raise InputError(f"{key} in metric_params has the shape {value.shape}, but needs {shape}.")
    with np.errstate(all="ignore"):
        if name == "mahalanobis":
            sizes, axes = np.linalg.eigh((value + value.T) / 2)
            sizes[np.abs(sizes) < 1e-15 * sizes.max()] = 0  # a pseudo-inverse's, but for rounding
            factors = axes * sizes ** (0.5 if key == "VI" else -0.5)
        else:
            factors = value**-0.5 if key == "V" else np.where(value, value ** (1 / p), 0)
    if not np.isfinite(factors).all() or (value.ndim == 1 and value.min() < 0):
        raise InputError(
            f"The {name} metric needs positive weights and variances, but {key} has one that is "
            "not. Correct it in metric_params, or leave out any constant column."
        )
    return factors
