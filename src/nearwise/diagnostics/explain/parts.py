"""Each column's part of a distance."""

import numpy as np

from nearwise.model.fit import Fit, once_per_fit
from nearwise.search.metrics import Whitening, power_of, unit_rows
from nearwise.space.learned import LearnedSpace


def distance_shares(fit: Fit, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """(pairs, fields) shares of the distance between paired rows of values; 0 for equal rows.

    A share is of the sum that the metric takes: of squares, for euclidean distance.
    """
    space, metric = fit.recipe.space, fit.settings.metric
    if isinstance(space, LearnedSpace):
        return _as_shares(space.parts(a, b))
    a, b = space.encode(a), space.encode(b)
    differences = a - b
    if metric == "cosine":
        differences = (unit_rows(a) - unit_rows(b))[:, :-1]
    elif metric == "mahalanobis":
        differences = differences @ _decorrelation(fit)
    sizes = np.abs(differences)
    largest = sizes.max(axis=1, keepdims=True)
    terms = (sizes / np.where(largest > 0, largest, 1)) ** power_of(metric, float(fit.settings.p))
    by_field = np.zeros((len(fit.cases.table.fields), len(terms)))
    order = np.argsort(space.owners, kind="stable")
    fields, starts = np.unique(space.owners[order], return_index=True)
    by_field[fields] = np.add.reduceat(terms.T[order], starts)
    return _as_shares(by_field.T)


def _as_shares(terms: np.ndarray) -> np.ndarray:
    totals = terms.sum(axis=1, keepdims=True)
    return terms / np.where(totals > 0, totals, 1)


@once_per_fit
def _decorrelation(fit: Fit) -> np.ndarray:
    """Of all the whitenings, the one whose coordinates stay most like the original ones."""
    matrix = fit.recipe.space.encode(fit.model.cases.table.values)
    axes = Whitening.of(matrix).axes
    directions = axes * matrix.std(axis=0)[:, None]  # the correlations' eigenvectors, unscaled
    lengths = np.linalg.norm(directions, axis=0)
    return axes @ (directions / np.where(lengths > 0, lengths, 1)).T
