"""A model's scores when rows may use only other groups' rows, or only earlier ones."""

import numpy as np
from msgspec.structs import replace

from nearwise.errors import InputError
from nearwise.model.cases import Cases
from nearwise.model.fit import Fit
from nearwise.model.separation import separate
from nearwise.scoring import evaluation, metrics
from nearwise.selection.splitting import split

Scores = dict[str, float]


def stricter_scores(
    fit: Fit, cases: Cases, groups: np.ndarray | None = None, times: np.ndarray | None = None
) -> Scores | None:
    """The scores with these groups or times added to the fit's own; None if no row can be scored.

    Everything is learned again, because a distance learned from all rows has seen the answers.
    """
    if groups is None and (cases.separation in ("groups", "copies") or cases.has_groups_in_time):
        groups = cases.units.astype(np.float64)
    if times is None and cases.separation == "time":
        times = cases.keys
    keys = separate(cases.table.values, cases.outcomes, groups, times, "count")
    cases = replace(cases, separation=keys.separation, keys=keys.keys, groups=keys.groups)
    strict = Fit(fit.settings, cases, split(cases, "loo", 0), fit.recipe)
    strict.memo["spare"] = None  # the recipe is borrowed, and was spared none of these folds
    try:
        return metrics.measure(evaluation.held_out(strict), fit)
    except InputError:
        return None


def comparison(fit: Fit, stricter: Scores | None, how: str) -> tuple[str, Scores]:
    """A sentence that sets the stricter score beside the usual one, and those two figures."""
    if stricter is None:
        return f"There are too few rows to score the model {how}.", {}
    name = "misclassification" if fit.cases.response.classes else "r2"
    figures = {"usual": metrics.measure(evaluation.held_out(fit), fit)[name]}
    figures["stricter"] = stricter[name]
    title, form = ("R²", ".2f") if name == "r2" else ("the misclassification rate", ".1%")
    usual, strict = (format(figure, form) for figure in figures.values())
    against = "as it is otherwise" if usual == strict else f"against {usual} otherwise"
    return f"Predicting {how}, {title} is {strict}, {against}.", figures
