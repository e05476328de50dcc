"""Which training outcomes are doubtful, for the audit and for explanations."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearwise.diagnostics.audit.amounts import AmountJudge
from nearwise.diagnostics.audit.labels import LabelJudge
from nearwise.diagnostics.audit.surroundings import Surroundings, map_surroundings
from nearwise.model.fit import Fit, once_per_fit
from nearwise.model.model import QueryBatch
from nearwise.rules.rule import Rule


class OutcomeChecks(NamedTuple):
    """An entry for each row that was asked about."""

    scores: np.ndarray  # higher is more suspect
    flags: np.ndarray
    expected: np.ndarray  # the code of the likeliest class, or the typical amount


def outcome_checks(fit: Fit, positions: np.ndarray | None = None) -> OutcomeChecks:
    """Judge the rows at these positions of ``fit.model.cases``; by default all of them.

    Rows are judged once and remembered. It searches, so do not call it from a search's thread.
    """
    return case_checks(fit, fit.pool if positions is None else fit.pool[positions])


@once_per_fit
def checks_so_far(fit: Fit) -> tuple[LabelJudge | AmountJudge, OutcomeChecks]:
    """The fit's judge, and a check for each case, whose score is NaN until it is judged."""
    count = len(fit.cases)
    judge = LabelJudge(fit.model) if fit.cases.response.classes else AmountJudge(fit.model)
    return judge, OutcomeChecks(np.full(count, np.nan), np.zeros(count, bool), np.empty(count))


def case_checks(
    fit: Fit,
    positions: np.ndarray,
    also: Callable[[QueryBatch], None] | None = None,
    rules: tuple[Rule, ...] = (),
) -> OutcomeChecks:
    """As `outcome_checks`, for positions of ``fit.cases``, which include held-out rows.

    `also` is called on all those rows' batches for `rules`, so that one search can serve both.
    """
    judge, checks = checks_so_far(fit)
    wanted = np.unique(positions if also else positions[np.isnan(checks.scores[positions])])
    cases = fit.cases.take(wanted)

    def store(around: Surroundings) -> None:
        for column, part in zip(checks, judge.judge(cases, around), strict=True):
            column[wanted[around.queries]] = part

    if len(wanted):
        map_surroundings(store, fit.model, cases, also, rules)
    return OutcomeChecks(*(column[positions] for column in checks))
