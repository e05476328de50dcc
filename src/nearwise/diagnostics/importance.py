"""Permutation importance (Breiman, 2001): the rise in loss when a column's values are shuffled."""

from collections.abc import Iterator, Sequence
from math import ceil

import numpy as np

from nearwise.data.dataset import Response, take_optional
from nearwise.data.table import spans
from nearwise.diagnostics.scored_rows import ScoredRows, given_rows, own_rows, shuffled
from nearwise.evaluate.new_rows import ToScore
from nearwise.knn.model import KNN
from nearwise.learn.fitset import FitSet
from nearwise.learn.losses import loss_function_for
from nearwise.learn.nested_cv import too_few_rows
from nearwise.params import invalid, is_whole
from nearwise.stats import mean_and_error

# Another row tells more than another shuffle of the same one, so only small tables are repeated.
_ENOUGH_SHUFFLED, _MAX_REPEATS = 3_000, 5
# Each column takes predictions that each read every column. A limit on their number keeps the cost
# linear: past it, all columns are screened on fewer rows, and the leading ones measured on all.
_MAX_PREDICTIONS, _MAX_CELLS = 200_000, 60_000_000  # the second is predictions × columns
_LEADING, _MIN_SCREENING_ROWS = 30, 10
_BLOCK_CELLS = 1 << 21  # of shuffled rows that are predicted at a time


def permutation_importance(
    fits: FitSet,
    response: Response,
    table: ToScore | None = None,
    repeats: int | str = "auto",
    max_rows: int = 3_000,
    limited: bool = False,
) -> dict[str, np.ndarray]:
    """A line per predictor, the most important first.

    Training rows, given or by default, are scored by models that learned nothing from them.
    A wide table is screened if `repeats` is "auto", or if the cost is to be `limited` all the same.
    """
    if repeats != "auto" and not (is_whole(repeats) and int(repeats) >= 1):
        raise invalid("repeats", repeats, "'auto' or a whole number from 1 up")
    if not (is_whole(max_rows) and max_rows >= 1):
        raise invalid("max_rows", max_rows, "a whole number from 1 up")
    parts = list(_with_models(fits, response, table))
    if not (total := sum(len(scored.data) for _, scored in parts)):
        raise too_few_rows()
    seed, sampled = fits.params.random_state, min(total, max_rows)
    times = min(ceil(_ENOUGH_SHUFFLED / sampled), _MAX_REPEATS) if repeats == "auto" else repeats
    columns, times = np.arange(len(fits.table.fields)), int(times)
    figures = np.empty((len(columns), 2))
    limit = min(_MAX_PREDICTIONS, _MAX_CELLS // len(columns))
    is_wide = len(columns) > 2 * _LEADING and len(columns) * sampled * times > limit
    if is_wide and (limited or repeats == "auto"):
        each = max(limit // 2 // len(columns), _MIN_SCREENING_ROWS)
        weights, _, rises = _rises(parts, columns, min(each, sampled), each // sampled or 1, seed)
        figures[:] = [mean_and_error(own, weights) for own in rises]
        # On a few rows, the size of the changes tells more surely than their sign.
        columns = np.argsort(-(np.abs(rises) @ weights), kind="stable")[:_LEADING]
    weights, intact, rises = _rises(parts, columns, sampled, times, seed)
    figures[columns] = [mean_and_error(own, weights) for own in rises]
    importances, errors = figures.T
    order = np.argsort(-importances, kind="stable")
    return {
        "column": np.array(fits.table.names, dtype=object)[order],
        "importance": importances[order],
        "standard_error": errors[order],
        "relative": importances[order] / (np.average(intact, weights=weights) or np.nan),
    }


def _with_models(
    fits: FitSet, response: Response, table: ToScore | None
) -> Iterator[tuple[KNN, ScoredRows]]:
    """The rows to score, divided among the models that may predict them."""
    given = given_rows(fits, response, table)
    for scored in given or own_rows(fits, response):
        fit, data, is_new = scored
        if is_new:
            yield fit.knn, scored
            continue
        folds = fit.out_of_fold
        for model, test in folds.models_for(data.rows) if given else folds.models():
            if len(positions := np.flatnonzero(np.isin(data.rows, test.rows))):
                yield model, ScoredRows(fit, data.take(positions))


def _rises(
    parts: Sequence[tuple[KNN, ScoredRows]], columns: np.ndarray, size: int, repeats: int, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A sample of about `size` rows: their weights, losses, and (columns, rows) rises in loss."""
    random, results = np.random.default_rng(seed), []
    total = sum(len(scored.data) for _, scored in parts)
    for model, scored in parts:
        count = len(scored.data)
        rows = shuffled(scored.data, seed)[: ceil(count * size / total)]
        donors = scored.data if scored.is_new else model.data
        # Every column gets the same shuffles, which makes their differences steadier.
        order, scarce = shuffled(donors, seed), len(donors) < len(rows)
        draws = np.concatenate([random.choice(order, len(rows), scarce) for _ in range(repeats)])
        losses = _shuffled_losses(model, scored, rows, columns, donors.table.values[draws])
        results.append(np.vstack([scored.data.weights[rows] * (count / len(rows)), *losses]))
    found = np.hstack(results)
    return found[0], found[1], found[2:]


def _shuffled_losses(
    model: KNN, scored: ScoredRows, rows: np.ndarray, columns: np.ndarray, donated: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The rows' losses, and their (columns, rows) mean rises with each of these columns replaced.

    `donated` has the replacements for all the rows, once for each repeat.
    """
    data, exclusion = scored.data, scored.excluded_from(model.data)
    loss_function = loss_function_for(model.data, model.params)

    def losses(values: np.ndarray, which: np.ndarray) -> np.ndarray:
        estimates = model.estimate(values, exclusion and exclusion.take(which))
        exposures = take_optional(data.exposures, which)
        return loss_function.losses(data.outcomes[which], estimates, exposures)["loss"]

    intact, repeats = losses(data.table.values[rows], rows), len(donated) // len(rows)
    repeated, cells = data.table.values[np.tile(rows, repeats)], spans(data.table.fields)
    differs = (donated != repeated) & ~(np.isnan(donated) & np.isnan(repeated))
    rises, step = np.zeros((len(columns), len(rows))), max(1, _BLOCK_CELLS // repeated.size)
    for start in range(0, len(columns), step):
        block = [cells[column] for column in columns[start : start + step]]
        lines, changed = np.nonzero([differs[:, span].any(axis=1) for span in block])
        if len(changed):
            values, places = repeated[changed], changed % len(rows)
            for line, span in enumerate(block):
                own = slice(*np.searchsorted(lines, [line, line + 1]))
                values[own, span] = donated[changed[own, None], span]
            found = losses(values, rows[places]) - intact[places]
            np.add.at(rises, (start + lines, places), found / repeats)
    return intact, rises
