"""Each column's effect on the predictions, as partial dependence (Friedman, 2001)."""

import numpy as np

from nearwise.data.dataset import Response
from nearwise.data.sampling import sample_rows
from nearwise.data.table import Column
from nearwise.diagnostics.predictions import Columns
from nearwise.diagnostics.profile.curves import as_plain
from nearwise.errors import InputError
from nearwise.knn.corrections import Ratio
from nearwise.learn.fitset import FitSet

_MAX_VALUES, _BANDS = 120, 40  # a number with more values than ages have is cut into bands
_ROWS = (10, 300)  # that each value is tried on: as many as the budget allows
_PREDICTIONS = 300_000  # in all, since a category can have thousands of levels
_MAX_LINES = 100_000


def partial_dependence(
    fits: FitSet, response: Response, position: int, grid: np.ndarray, rows: int
) -> np.ndarray:
    """(values, classes or 1): a sample of rows' mean estimate, given each value of a field."""
    data = fits.overall_fit(response).data
    chosen = sample_rows(rows, data.table.values, data.outcomes)
    queries = fits.training_queries().take(np.tile(data.rows[chosen], len(grid)))
    queries.values[:, position] = np.repeat(grid, len(chosen))
    estimates = fits.estimate(response, queries._replace(exposures=None, at_risk=None))
    estimates = estimates.reshape(len(grid), len(chosen), len(response.classes) or 1)
    return np.average(estimates, axis=1, weights=(data.weights * data.sizes)[chosen])


def relativities(fits: FitSet, response: Response) -> Columns:
    """A line for each value of each number, date and category, against its commonest value."""
    fit = fits.overall_fit(response)
    data, classes = fit.data, response.classes
    columns = {
        position: data.table.column(field.name)
        for position, field in enumerate(data.table.fields)
        if field.is_quantity or field.has_levels
    }
    grids = {position: _grid(column) for position, column in columns.items()}
    lines = sum(len(grid) for grid, _ in grids.values())
    if not 0 < lines <= _MAX_LINES:
        raise InputError(
            f"Relativities take 1 to {_MAX_LINES:,} values of numbers, dates and categories, and "
            f"this model has {lines:,}. Fit on other columns."
        )
    rows = int(np.clip(_PREDICTIONS // lines, *_ROWS))
    multiplies = data.exposures is not None or isinstance(fit.learned.correction, Ratio)
    kind = "odds ratio" if classes else "factor" if multiplies else "difference"
    codes = [response.positive] if len(classes) == 2 else list(range(len(classes) or 1))
    parts = []
    for position, (grid, members) in grids.items():
        field, sizes = columns[position].field, np.bincount(members, data.weights * data.sizes)
        means = partial_dependence(fits, response, position, grid, rows)
        base = int(np.argmax(np.where(np.isnan(grid), 0, sizes)))
        for code in codes:
            part = {"column": np.full(len(grid), field.name, object)}
            part["value"] = as_plain(field.restore(grid)).astype(object)
            part["value"][np.isnan(grid)] = None
            part["effect"] = _effects(means[:, code], base, kind)
            part["effect_is"] = np.full(len(grid), kind, object)
            if classes:
                part["class"] = response.restore(np.full(len(grid), code))
            part |= {"average": means[:, code], "rows": np.bincount(members)}
            parts.append(part | ({} if data.exposures is None else {"exposure": sizes}))
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _effects(means: np.ndarray, base: int, kind: str) -> np.ndarray:
    if kind == "difference":
        return means - means[base]
    with np.errstate(divide="ignore", invalid="ignore"):  # a textbook model can predict 0
        sizes = means / (1 - means) if kind == "odds ratio" else means
        return sizes / sizes[base]


def _grid(column: Column) -> tuple[np.ndarray, np.ndarray]:
    """Values that occur, with any blank last, and which of them stands for each row."""
    values, is_blank = column.values, np.isnan(column.values)
    grid = np.unique(values[~is_blank])
    if column.field.is_quantity and len(grid) > _MAX_VALUES:
        grid = np.unique(np.nanquantile(values, np.linspace(0, 1, _BANDS + 1), method="nearest"))
    grid += 0.0  # which makes -0 into 0
    nearest = np.searchsorted(grid[:-1] + np.diff(grid) / 2, values)
    return np.append(grid, [np.nan] * is_blank.any().item()), np.where(is_blank, len(grid), nearest)
