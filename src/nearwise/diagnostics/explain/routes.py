"""Taking each query to its fit, with a training row left out of its own neighbourhood."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nearwise.model.cases import Response
from nearwise.model.fit import Fit
from nearwise.model.fitset import FitSet, Queries
from nearwise.search import Exclusion

Columns = dict[str, np.ndarray]


class Route(NamedTuple):
    """The queries that one fit answers."""

    fit: Fit
    positions: np.ndarray  # among the caller's queries
    queries: Queries
    exclusion: Exclusion | None


def routes(
    fits: FitSet, response: Response, queries: Queries, own: np.ndarray | None
) -> Iterator[Route]:
    """`own` is (m,): the rows of the training table that the queries are, if they are."""
    for fit, positions in fits.route(response, queries):
        barred = None if own is None or not len(own) else _barred(fit, own[positions])
        yield Route(fit, positions, queries.take(positions), barred)


def in_order(parts: Sequence[Columns]) -> Columns:
    """The parts as one table, sorted by its "query" column, which comes first."""
    order = np.argsort(np.concatenate([part["query"] for part in parts]), kind="stable")
    names = dict.fromkeys(["query", *parts[0]])
    return {name: np.concatenate([part[name] for part in parts])[order] for name in names}


def row_names(fits: FitSet, rows: np.ndarray, first: int = 0, prefix: str = "") -> Columns:
    """Training rows by number, counted from `first`, and by ID. Row -1 is missing in both."""
    names = {"row": rows + first}
    if "id" in fits.roles:
        field, values = fits.extras.column(fits.roles["id"])
        names["id"] = field.restore(values[rows])
    if (rows < 0).any():
        names = {name: np.where(rows < 0, None, column) for name, column in names.items()}
    return {prefix + name: column for name, column in names.items()}


def _barred(fit: Fit, rows: np.ndarray) -> Exclusion:
    """What validation bars for these rows. One with no response is nobody's neighbour anyway."""
    barred = fit.cases.barred_from(fit.model.cases)
    positions = np.searchsorted(fit.cases.rows, rows).clip(max=len(fit.cases) - 1)
    return barred.take(positions).lifted(fit.cases.rows[positions] != rows)
