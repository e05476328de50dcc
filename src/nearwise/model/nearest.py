"""Exactly k neighbours of each row, as positions in the training table."""

import numpy as np

from nearwise.model.batches import join_in_order
from nearwise.model.cases import Response
from nearwise.model.fitset import FitSet, Queries
from nearwise.model.model import Model

Found = tuple[np.ndarray, np.ndarray]


def nearest_rows(fits: FitSet, response: Response, queries: Queries | None, k: int | None) -> Found:
    """(m, k) distances and rows. Without queries: of each training row, among the others."""
    own = queries is None
    queries = fits.training_queries() if queries is None else queries
    k = fits.overall_fit(response).recipe.rule.k if k is None else k
    routes = list(fits.route(response, queries))
    parts = [
        _among_others(fit.model, queries.values[rows], rows, k)
        if own
        else _nearest(fit.model, queries.values[rows], k)
        for fit, rows in routes
    ]
    positions = [rows for _, rows in routes]
    distances, neighbours = (join_in_order(part, positions) for part in zip(*parts, strict=True))
    return distances, neighbours


def _nearest(model: Model, values: np.ndarray | None, k: int) -> Found:
    queries = None if values is None else model.recipe.space.encode(values)
    distances, positions = model.index.query(queries, k)
    return distances, model.cases.rows[positions]


def _among_others(model: Model, values: np.ndarray, rows: np.ndarray, k: int) -> Found:
    """For rows of the training table, of which only some may be in the model's index."""
    inside, wanted = np.isin(rows, model.cases.rows), np.isin(model.cases.rows, rows)
    found = np.empty((len(rows), k)), np.empty((len(rows), k), np.int64)
    found[0][~inside], found[1][~inside] = _nearest(model, values[~inside], k)
    found[0][inside], found[1][inside] = (part[wanted] for part in _nearest(model, None, k))
    return found
