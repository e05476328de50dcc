"""Every metric as a Minkowski distance, between rows that may first be transformed."""

from dataclasses import dataclass
from math import inf
from numbers import Real

import numpy as np

from nearwise.errors import InputError, unknown_name
from nearwise.search.bits import BIT_METRICS
from nearwise.search.frame import AXES, Coordinates, project
from nearwise.search.tiles import LARGEST, MAGNITUDES, SQUARES

_POWERS = {"manhattan": 1.0, "chebyshev": inf}  # the others are euclidean, perhaps once transformed
METRICS = ("euclidean", "manhattan", "chebyshev", "minkowski", "cosine", "mahalanobis", "haversine")


def power_of(metric: str, p: float) -> float:
    """Minkowski's p for a metric, checking both."""
    if metric not in (known := (*METRICS, *BIT_METRICS)):
        raise unknown_name("metric", metric, known)
    if metric == "minkowski" and not (isinstance(p, Real) and p >= 1):
        raise InputError(f"p is {p!r}, but the minkowski metric needs a number of 1 or more.")
    return float(p) if metric == "minkowski" else _POWERS.get(metric, 2.0)


def filter_norm(power: float, width: int) -> tuple[int, float, float]:
    """The filter's nearest norm N, and (a, b) with distance <= a * N and N <= b * distance."""
    inverses = {MAGNITUDES: 1.0, SQUARES: 0.5, LARGEST: 0.0}
    norm = min(inverses, key=lambda known: abs(inverses[known] - 1 / power))
    gap = 1 / power - inverses[norm]
    return norm, width ** max(gap, 0), width ** max(-gap, 0)


def unit_rows(X: np.ndarray) -> np.ndarray:
    """Rows scaled to length 1, where half a squared distance is 1 - cos.

    Rows of zeros point along an added axis: 1 from every other row, and 0 from each other.
    """
    result = np.zeros((len(X), X.shape[1] + 1))
    directions = result[:, :-1]
    largest = np.maximum(X.max(axis=1), -X.min(axis=1))[:, None]
    np.divide(X, largest, out=directions, where=largest > 0)
    result[:, -1:] = largest == 0
    result /= np.sqrt(np.einsum("ij,ij->i", result, result))[:, None]
    return result


@dataclass(frozen=True)
class Whitening:
    """The transform under which euclidean distance is Mahalanobis distance.

    Directions in which the rows vary by no more than rounding explains are left out, as by a
    pseudo-inverse of their correlation matrix.
    """

    center: np.ndarray
    axes: np.ndarray  # (d, a multiple of AXES)
    rank: int

    @classmethod
    def of(cls, X: np.ndarray) -> "Whitening":
        low, high = X.min(axis=0), X.max(axis=0)
        varying = high / 2 - low / 2 >= np.finfo(float).tiny
        middle, reach = low / 2 + high / 2, np.where(varying, high / 2 - low / 2, 1)
        scaled = X - middle
        scaled /= reach
        mean = scaled.mean(axis=0)
        scaled -= mean
        # A triangular factor keeps the digits that a covariance matrix would lose to a wild row.
        factor = scaled[:0]
        for start in range(0, len(X), 2**14):
            factor = np.linalg.qr(np.vstack([factor, scaled[start : start + 2**14]]), mode="r")
        factor /= np.sqrt(max(len(X) - 1, 1))
        inverse = varying / np.where(varying, np.linalg.norm(factor, axis=0), 1)
        _, deviations, directions = np.linalg.svd(factor * inverse, full_matrices=False)
        rounding = np.finfo(float).eps * (np.abs(middle) * varying / reach + 1) * inverse
        kept = deviations > np.linalg.norm(directions * rounding, axis=1) + 1e-13 * deviations[0]
        rank = max(int(kept.sum()), 1)
        padded = np.zeros((X.shape[1], -(-rank // AXES) * AXES))
        whitening = directions[kept].T / deviations[kept] * (inverse / reach)[:, None]
        padded[:, : kept.sum()] = whitening
        return cls(middle + mean * reach, padded, rank)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        result, frame = np.empty((len(X), self.rank)), Coordinates(self.center, 1.0)
        for start in range(0, len(X), 2**14):
            part = slice(start, start + 2**14)
            result[part] = project(X[part], frame, self.axes)[:, : self.rank]
        return result
