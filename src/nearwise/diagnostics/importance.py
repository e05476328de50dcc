"""What each column is worth: how much the loss rises when its values are shuffled."""

from collections.abc import Iterator

import numpy as np

from nearwise.diagnostics.judging import Judges, Labelled, judges
from nearwise.errors import InputError
from nearwise.model.cases import Response
from nearwise.model.fitset import FitSet
from nearwise.model.model import Model
from nearwise.model.settings import invalid, is_whole
from nearwise.scoring.trials import trials
from nearwise.selection.losses import grader_for


def permutation_importance(
    fits: FitSet,
    response: Response,
    tests: Labelled | None = None,
    repeats: int = 5,
    max_rows: int = 2_000,
) -> dict[str, np.ndarray]:
    """A line per predictor, the most important first.

    Without `tests`, the rows are training rows, under models that learned nothing from them.
    """
    for name, count in (("repeats", repeats), ("max_rows", max_rows)):
        if not (is_whole(count) and count >= 1):
            raise invalid(name, count, "a whole number from 1 up")
    random = np.random.default_rng(fits.settings.random_state)
    results = []
    for model, panel, donors, share in _batches(fits, response, tests, max_rows):
        count = len(panel.actual)
        rows = np.sort(random.choice(count, int(np.ceil(count * min(share, 1))), replace=False))
        losses = _shuffled_losses(model, panel, rows, donors, repeats, random)
        results.append(np.vstack([panel.weights[rows] * (count / len(rows)), losses]))
    if not results:
        raise InputError("There are too few rows to score the model on. Add more.")
    table = np.hstack(results)
    weights, intact, rises = table[0] / table[0].sum(), table[1], table[2:] - table[1]
    importances, loss = rises @ weights, intact @ weights
    errors = np.linalg.norm((rises - importances[:, None]) * weights, axis=1)
    order = np.argsort(-importances, kind="stable")
    return {
        "column": np.array(fits.table.names, dtype=object)[order],
        "importance": importances[order],
        "standard_error": errors[order],
        "relative": importances[order] / (loss or np.nan),
    }


def _batches(
    fits: FitSet, response: Response, tests: Labelled | None, max_rows: int
) -> Iterator[tuple[Model, Judges, np.ndarray, float]]:
    """Models, each with rows to try, rows to take shuffled values from, and the share to try."""
    if tests is not None:
        panels = list(judges(fits, response, tests))
        share = max_rows / sum(len(panel.actual) for panel in panels)
        yield from ((panel.fit.model, panel, panel.values, share) for panel in panels)
        return
    held = [
        (fit, model, cases.take(np.flatnonzero(np.isin(cases.rows, rows))))
        for fit, rows in fits.route(response, fits.training_queries())
        for model, cases in trials(fit)
    ]
    share = max_rows / max(1, sum(len(cases) for _, _, cases in held))
    for fit, model, cases in held:
        if len(cases):
            yield model, Judges.of_cases(fit, cases, model.cases), model.cases.table.values, share


def _shuffled_losses(
    model: Model,
    panel: Judges,
    rows: np.ndarray,
    donors: np.ndarray,
    repeats: int,
    random: np.random.Generator,
) -> np.ndarray:
    """(1 + fields, rows) losses: as the rows are, and the mean with each field shuffled."""
    grader = grader_for(model.cases, model.settings)

    def losses(values: np.ndarray, which: np.ndarray) -> np.ndarray:
        barred = panel.exclusion and panel.exclusion.take(which)
        exposures = None if panel.exposures is None else panel.exposures[which]
        found = grader.losses(panel.actual[which], model.estimate(values, barred), exposures)
        return found["loss"]

    intact = losses(panel.values[rows], rows)
    results = np.tile(intact, (1 + donors.shape[1], 1))
    repeated, scarce = np.tile(rows, repeats), len(donors) < len(rows)
    # Every column gets the same shuffles, which makes their differences steadier.
    givers = np.concatenate([random.choice(len(donors), len(rows), scarce) for _ in range(repeats)])
    values = panel.values[repeated]
    for field in range(donors.shape[1]):
        values[:, field] = donors[givers, field]
        results[1 + field] += (losses(values, repeated).reshape(repeats, -1) - intact).mean(axis=0)
        values[:, field] = panel.values[repeated, field]
    return results
