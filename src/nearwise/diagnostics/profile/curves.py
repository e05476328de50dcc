"""A case's profile: its prediction as each column moves in turn, and the real rows nearest it."""

from typing import Any

import numpy as np

from nearwise.data.table import UNSEEN, Field
from nearwise.diagnostics.explain.votes import row_names
from nearwise.diagnostics.predictions import Columns
from nearwise.diagnostics.profile.profiler import Case, Profiler, user_columns
from nearwise.diagnostics.scored_rows import restore_outcomes
from nearwise.errors import InputError
from nearwise.learn.fitset import nearest_rows
from nearwise.wording import as_given

_POINTS = 21  # along a number's range, and the most levels that a category shows
_ALL_POINTS, _MIN_POINTS = 2_100, 3  # each reads every column, so a wide table's numbers get fewer
_SECONDS_IN_DAY = 86_400


class Curves:
    """Each column's values to try are fixed, so that the axes stay still as a case moves."""

    def __init__(self, profiler: Profiler) -> None:
        self.profiler = profiler
        points = int(np.clip(_ALL_POINTS // len(profiler.fields), _MIN_POINTS, _POINTS))
        self._grids = {
            position: _grid(field, profiler.sample.values[:, position], points)
            for position, field in enumerate(profiler.fields)
            if (field.is_quantity or field.has_levels) and len(profiler.seen[position]) > 1
        }

    def table(self, case: Case, level: float) -> Columns:
        """A line for each value of each column."""
        if not (panels := self.panels(case, level)[1]):
            raise InputError("The model has no number, date or category that varies to profile.")
        names = [panel["column"] for panel in panels]
        lines = {
            name: np.concatenate([panel["curve"][name] for panel in panels])
            for name in panels[0]["curve"]
        }
        return {"column": np.repeat(names, [len(p["curve"]["value"]) for p in panels]), **lines}

    def panels(self, case: Case, level: float) -> tuple[Columns, list[Columns]]:
        """The case's own prediction, and each column's curve through it, from one search."""
        profiler, own = self.profiler, case.settings
        profiler.check_width()
        grids = {
            j: np.union1d(grid, own[[j]]) if _is_known(profiler.fields[j], own[j]) else grid
            for j, grid in self._grids.items()
        }
        ends = np.cumsum([1, *map(len, grids.values())])
        rows = dict(zip(grids, map(slice, ends[:-1], ends[1:]), strict=True))
        settings = np.tile(own, (ends[-1], 1))
        for j, grid in grids.items():
            settings[rows[j], j] = grid
        columns = profiler.columns(settings, case, profiler.predict(settings, case, level))
        panels = []
        for j, grid in grids.items():
            field, at = profiler.fields[j], np.flatnonzero(grid == own[j])
            curve = {name: column[rows[j]] for name, column in columns.items()}
            panels.append(
                {
                    "column": field.name,
                    "kind": field.kind,
                    "current": int(at[0]) if len(at) else None,
                    "curve": {"value": as_plain(field.restore(grid)), **curve},
                }
            )
        return {name: column[0] for name, column in columns.items()}, panels

    def view(self, case: Case, level: float, nearest: int, first: int) -> Columns:
        """All that a picture of the profile shows. Rows are counted from `first`."""
        profiler, (prediction, panels) = self.profiler, self.panels(case, level)
        return {
            "target": profiler.response.name,
            "classes": list(profiler.response.field.levels),
            "case": case_values(profiler, case),
            "prediction": prediction,
            "panels": panels,
            "nearest": self._nearest(case, nearest, first) if nearest else [],
        }

    def _nearest(self, case: Case, count: int, first: int) -> list[Columns]:
        fits, response = self.profiler.fits, self.profiler.response
        queries = self.profiler.queries(case.settings[None], case)
        [(fit, _)] = fits.route(response, queries)
        data = fit.knn.data
        [distances], [rows] = nearest_rows(fits, response, queries, min(count, len(data)))
        outcomes = restore_outcomes(response, data.outcomes[np.searchsorted(data.rows, rows)])
        about = row_names(fits, rows, first) | {"distance": distances, "outcome": outcomes}
        values = user_columns(fits.table.take(rows))
        for name in fits.extras.names:
            if name in fits.schema.needed:
                field, column = fits.extras.column(name)
                values[name] = field.restore(column[rows])
        return [_line(about, i) | {"values": _line(values, i)} for i in range(len(rows))]


def case_values(profiler: Profiler, case: Case) -> dict[str, Any]:
    """The case by column, as it can be given again."""
    return _line(profiler.restored(case.settings[None], case), 0)


def as_plain(values: np.ndarray) -> np.ndarray:
    """Dates as ISO text, so that they can share a column with numbers, or go into JSON."""
    if values.dtype.kind != "M":
        return values
    return np.array([None if np.isnat(each) else as_given(each) for each in values], dtype=object)


def _line(columns: Columns, row: int) -> dict[str, Any]:
    return {name: as_plain(column[row : row + 1]).tolist()[0] for name, column in columns.items()}


def _is_known(field: Field, value: float) -> bool:
    return not (np.isnan(value) or (field.has_levels and value == UNSEEN))


def _grid(field: Field, values: np.ndarray, points: int) -> np.ndarray:
    """The commonest levels, the few values there are, or round steps across the range."""
    seen, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if field.has_levels or len(seen) <= points:
        return np.sort(seen[np.argsort(-counts, kind="stable")[:_POINTS]])
    unit = _SECONDS_IN_DAY if field.kind == "date" and not (seen % _SECONDS_IN_DAY).any() else 1
    steps = np.linspace(seen[0], seen[-1], points)[1:-1] / unit
    decimals = 1 - int(np.floor(np.log10(np.ptp(seen) / unit / points)))
    steps = steps.round(decimals if (seen % unit).any() else min(decimals, 0))
    return np.union1d(steps * unit, seen[[0, -1]])
