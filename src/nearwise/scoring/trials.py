"""Models that never saw the outcomes of the rows that they are tried on.

Whatever was learned from outcomes (k, or a whole distance) flatters the rows that it was learned
from. So it is learned again without each of five folds. The fold's rows are then predicted under
that recipe from all the rows that validation allows them, which keeps the neighbours as plentiful
as the final model's. Test rows take no part.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from nearwise.model.cases import Cases
from nearwise.model.fit import Fit, once_per_fit
from nearwise.model.model import Model
from nearwise.model.recipe import Recipe
from nearwise.model.splits import TEST, VALIDATION
from nearwise.selection import textbook
from nearwise.selection.learning import learn_fit, spare_fold
from nearwise.selection.splitting import TRIAL_FOLDS, folds, trial_folds

_KEPT_CELLS = 8_000_000  # the trials' models are kept for reuse if together they index no more
# No further fold is tried once there are this many rows, half of them not of the commonest outcome.
_TELLING_ROWS = 20_000


class HeldOutRecipe(NamedTuple):
    """A recipe, and the positions of cases that took no part in learning it."""

    recipe: Recipe
    held: np.ndarray


def trials(fit: Fit) -> Iterable[tuple[Model, Cases]]:
    """Models, each with cases to try it on. No case comes twice. Large ones come one at a time."""
    cells = len(held_out_recipes(fit)) * len(fit.splits.marks) * fit.cases.table.values.size
    return _build_trials(fit) if cells > _KEPT_CELLS else _kept_trials(fit)


def further_trials(fit: Fit, tried: np.ndarray) -> Iterator[tuple[Model, Cases]]:
    """Trials of the neighbours that are not among the `tried` rows of the user's table.

    A score needs only some rows: those for validation, or enough of a large table's.
    """
    pool = fit.model.cases
    for kept, held in folds(pool, TRIAL_FOLDS, fit.settings.random_state + 1):
        if len(untried := held[~np.isin(pool.rows[held], tried)]):
            yield Model(pool, _learn_from(fit, fit.pool[kept]), fit.settings), pool.take(untried)


@once_per_fit
def held_out_recipes(fit: Fit) -> list[HeldOutRecipe]:
    return list(_relearn(fit))


@once_per_fit
def _kept_trials(fit: Fit) -> list[tuple[Model, Cases]]:
    return list(_build_trials(fit))


def _build_trials(fit: Fit) -> Iterator[tuple[Model, Cases]]:
    pairs = fit.splits.pairs() or [(fit.pool, fit.pool)]
    untried = np.ones(len(fit.cases), bool)
    for training, validation in pairs:
        neighbours = fit.cases.take(training)
        scaled = None if fit.settings.automatic else textbook.rescaled(fit.model, neighbours)
        for recipe, held in held_out_recipes(fit):
            held = np.intersect1d(held[untried[held]], validation, assume_unique=True)
            untried[held] = False
            if not len(held):
                continue
            if recipe is fit.recipe and np.array_equal(training, fit.pool):
                yield fit.model, fit.cases.take(held)
            elif scaled is None:
                yield Model(neighbours, recipe, fit.settings), fit.cases.take(held)
            else:
                yield scaled.with_rule(recipe.rule), fit.cases.take(held)


def _relearn(fit: Fit) -> Iterator[HeldOutRecipe]:
    cases, splits, settings = fit.cases, fit.splits, fit.settings
    validated = fit.pool if splits.leaves_one_out else splits.rows(VALIDATION)
    if settings.automatic:
        spare = fit.memo["spare"] if "spare" in fit.memo else spare_fold(cases, splits, settings)
        validated = validated if spare is None else validated[spare[1]]
        # A holdout by time shares its groups with the rows that were learned from.
        seen = cases.has_groups_in_time or bool(np.isin(validated, fit.pool).any())
        took_part = spare is None and seen
    else:
        took_part = len(textbook.candidate_rules(cases, splits, settings)) > 1
    if not took_part:
        yield HeldOutRecipe(fit.recipe, validated)
        return
    others = np.setdiff1d(np.flatnonzero(splits.marks[0] != TEST), validated, assume_unique=True)
    parts = list(_telling_folds(cases.take(validated), settings.random_state))
    for kept, held in parts or [(np.empty(0, np.int64), np.arange(len(validated)))]:
        kept = np.sort(np.concatenate([others, validated[kept]]))
        if cases.has_groups_in_time:
            kept = kept[~np.isin(cases.units[kept], cases.units[validated[held]])]
        if len(splits.take(kept).pool(settings.refit)):
            yield HeldOutRecipe(_learn_from(fit, kept), validated[held])


def _telling_folds(cases: Cases, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """As few folds as give a steady score, since each is another fit. Rare events take more."""
    outcomes = np.empty(0)
    for kept, held in trial_folds(cases, seed):
        yield kept, held
        outcomes = np.append(outcomes, cases.outcomes[held])
        uncommon = len(outcomes) - np.unique(outcomes, return_counts=True)[1].max()
        if min(len(outcomes), 2 * uncommon) >= _TELLING_ROWS:
            return


def _learn_from(fit: Fit, kept: np.ndarray) -> Recipe:
    """Only the recipe is returned, so that one fold's index is freed before the next is built."""
    return learn_fit(fit.cases.take(kept), fit.splits.take(kept), fit.settings, sampled=True).recipe
