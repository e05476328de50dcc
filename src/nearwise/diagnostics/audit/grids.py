"""A flagged row above the rows that the audit compared it with, so that they back its reason.

Those are not the model's voters: isolation has a distance of its own, and an outcome is judged by
more neighbours than k.
"""

from typing import Any

import numpy as np

from nearwise.data import geohash
from nearwise.data.dataset import Response
from nearwise.data.table import Column, label_of
from nearwise.diagnostics.audit.amounts import is_zero_inflated
from nearwise.diagnostics.audit.isolation import N_NEIGHBORS
from nearwise.diagnostics.audit.neighbors import ranked_neighbors
from nearwise.diagnostics.audit.rows import RowFindings, ids_of
from nearwise.diagnostics.scored_rows import restore_outcomes
from nearwise.learn.fitset import FitSet
from nearwise.stats import robust_spread
from nearwise.wording import amount, as_given, kilometres

_MAX_COLUMNS = 5  # predictors, so that the grid fits a page
_ABOUT = 0.01  # of a figure, within which another is the same to a reader


class Grids:
    """Grids of text, each a "header" and "lines". `numbers` are the rows' as they are shown."""

    def __init__(
        self, fits: FitSet, response: Response, found: RowFindings, numbers: np.ndarray
    ) -> None:
        self._fits, self._response, self._found = fits, response, found
        self._numbers, self._ids = numbers, ids_of(fits)
        table = found.table
        self._columns = {
            field.name: table.column(field.name) for field in table.fields if not field.width
        }
        self._spreads = {name: _spread(column) for name, column in self._columns.items()}

    def of_isolated(self, row: int) -> dict[str, Any]:
        """The column that the reason names comes first."""
        isolation = self._found.isolation
        named = [*self._found.table.names, None][isolation.columns[row]]
        return self._grid(row, isolation.nearest[np.count_nonzero(isolation.flags[:row])], named)

    def of_doubtful(self, row: int) -> dict[str, Any]:
        """With a "caveat" to the reason, if these rows alone would not bear it out."""
        near = self._compared(row, is_doubtful=True)
        return self._grid(row, near) | {"caveat": self._caveat(row, near)}

    def of_influential(self, row: int) -> dict[str, Any]:
        return self._grid(row, self._compared(row, is_doubtful=False))

    def _compared(self, row: int, is_doubtful: bool) -> np.ndarray:
        fits, response = self._fits, self._response
        routes = fits.route(response, fits.training_queries().take(np.array([row])))
        fit = next(fit for fit, rows in routes if len(rows))
        found = ranked_neighbors(fit.knn, fit.data.take(np.flatnonzero(fit.data.rows == row)))
        near = fit.knn.data.rows[found.rows[found.weights > 0]]
        if is_doubtful and not response.classes and is_zero_inflated(fit.knn.data.outcomes):
            near = near[self._found.outcomes[near] != 0]
        return near[:N_NEIGHBORS]

    def _caveat(self, row: int, near: np.ndarray) -> str:
        """The expected outcome rests on further rows and a trend too, so these may not show it."""
        outcomes, expected = self._found.outcomes[near], self._found.checks.expected[row]
        if not len(near):
            return ""
        if self._response.classes:
            agree = np.count_nonzero(outcomes == expected)
            if 2 * agree > len(near):
                return ""
            shown = (
                f"{agree} of the nearest {len(near)} {'has' if agree == 1 else 'have'} that label"
            )
        else:
            low, median, high = np.quantile(outcomes, [0.25, 0.5, 0.75])
            if low <= expected <= high or np.isclose(median, expected, rtol=_ABOUT, atol=0):
                return ""
            shown = f"the median of the nearest {len(near)} is {amount(median, high - low)}"
        return f"That allows for further rows and for how they differ from this one; {shown}."

    def _grid(self, row: int, near: np.ndarray, named: str | None = None) -> dict[str, Any]:
        rows = np.append(row, near)

        def cells(name: str) -> list[str]:
            return [name, *_cells(self._columns[name], rows, self._spreads[name])]

        outcomes = restore_outcomes(self._response, self._found.outcomes[rows])
        columns = [["Row", *(str(number) for number in self._numbers[rows])]]
        if named in self._columns:
            columns.append(cells(named))
        columns.append([self._response.name, *map(as_given, outcomes)])
        if (exposures := self._fits.training_queries().at_risk) is not None:
            columns.append([self._fits.schema.roles["exposure"], *map(as_given, exposures[rows])])
        if self._ids is not None:
            columns.append(["ID", *map(label_of, self._ids[rows])])
        gaps = {
            name: _gap(column, rows, self._spreads[name])
            for name, column in self._columns.items()
            if name != named
        }
        others = sorted(gaps, key=gaps.__getitem__, reverse=True)
        others = [name for name in others if gaps[name]] or others
        columns += map(cells, others[: _MAX_COLUMNS - (named is not None)])
        header, *lines = map(list, zip(*columns, strict=True))
        return {"header": header, "lines": lines}


def _spread(column: Column) -> float:
    """Of a quantity in its units, and of a place in kilometres."""
    field, values = column
    values = values[~np.isnan(values)]
    if field.has_levels or not len(values):
        return 0.0
    if field.kind == "place":
        return float(np.median(geohash.km_between(values, geohash.centre(values))))
    return robust_spread(values)


def _gap(column: Column, rows: np.ndarray, spread: float) -> float:
    """How far the first row is from the others, in spreads. Another level, or a blank, is one."""
    own, others = column.values[rows[:1]], column.values[rows[1:]]
    gaps = geohash.km_between(others, own) if column.field.kind == "place" else np.abs(others - own)
    gaps = gaps / spread if spread else np.sign(gaps)
    return float(np.where(np.isnan(gaps), np.isnan(own) != np.isnan(others), gaps).sum())


def _cells(column: Column, rows: np.ndarray, spread: float) -> list[str]:
    field, values = column.field, column.values[rows]
    texts = [as_given(each, spread) for each in field.restore(values)]
    if field.kind == "place" and not np.isnan(values[0]):
        distances = geohash.km_between(values[1:], values[:1])
        texts[1:] = ["missing" if np.isnan(km) else f"{kilometres(km)} away" for km in distances]
    return texts
