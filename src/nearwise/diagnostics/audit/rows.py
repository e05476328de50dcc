"""Everything that the audit finds about each row of the training table."""

from typing import NamedTuple

import numpy as np

from nearwise.diagnostics.audit.influence import Influence
from nearwise.diagnostics.audit.isolation import Isolation, isolation_of
from nearwise.diagnostics.audit.outcomes import OutcomeChecks, case_checks
from nearwise.model.fit import Fit, once_per_fit
from nearwise.model.fitset import FitSet
from nearwise.space.hashing import hash_rows
from nearwise.space.table import Table


class RowFindings(NamedTuple):
    """Arrays with an entry per input row. Those about outcomes are NaN where it has none."""

    table: Table  # the predictors, then the `by` column if there is one
    outcomes: np.ndarray
    checks: OutcomeChecks
    isolation: Isolation
    influences: np.ndarray
    conflicts: np.ndarray  # the first row with the same predictors, if their outcomes differ; or -1

    @property
    def flags(self) -> np.ndarray:
        return self.checks.flags | self.isolation.flags


@once_per_fit
def row_findings(overall: Fit, *, fits: FitSet) -> RowFindings:
    """Judge each row by the fit that would predict the response of `overall`."""
    count = len(fits.table)
    outcomes, influences = np.full(count, np.nan), np.zeros(count)
    outcomes[overall.cases.rows] = overall.cases.outcomes
    checks = OutcomeChecks(np.full(count, np.nan), np.zeros(count, bool), np.full(count, np.nan))
    for fit, rows in fits.route(overall.cases.response, fits.training_queries()):
        if len(rows := rows[~np.isnan(outcomes[rows])]):
            _judge(fit, rows, checks, influences)
    table = _with_groups(fits)
    isolation = _shared_isolation(fits.fits[0], table=table)
    conflicts = conflicting_duplicates(table.values, outcomes, fits.training_queries().exposures)
    return RowFindings(table, outcomes, checks, isolation, influences, conflicts)


@once_per_fit
def _shared_isolation(first: Fit, *, table: Table) -> Isolation:
    """It is the same for every response."""
    return isolation_of(table, first.settings.n_jobs)


def ids_of(fits: FitSet) -> np.ndarray | None:
    """Every input row's ID, if the table has them. Whole numbers come as integers."""
    if "id" not in fits.roles:
        return None
    field, values = fits.extras.column(fits.roles["id"])
    whole = field.kind == "number" and (np.abs(values) < 2**53).all() and not (values % 1).any()
    return values.astype(np.int64) if whole else field.restore(values)


def _judge(fit: Fit, rows: np.ndarray, checks: OutcomeChecks, influences: np.ndarray) -> None:
    influence = Influence(fit.model)
    found = case_checks(fit, np.searchsorted(fit.cases.rows, rows), influence.add, influence.rules)
    for column, part in zip(checks, found, strict=True):
        column[rows] = part
    influences[fit.model.cases.rows] += influence.by_case()


def _with_groups(fits: FitSet) -> Table:
    if "by" not in fits.roles or fits.roles["by"] in fits.table.names:
        return fits.table
    field, codes = fits.extras.column(fits.roles["by"])
    return Table((*fits.table.fields, field), np.column_stack([fits.table.values, codes]))


def conflicting_duplicates(
    values: np.ndarray, outcomes: np.ndarray, exposures: np.ndarray | None
) -> np.ndarray:
    """For rows whose predictors recur with another outcome, the first such row; otherwise -1."""
    rows = np.flatnonzero(~np.isnan(outcomes))
    hashes = hash_rows(values, *([] if exposures is None else [exposures]))[rows]
    _, first, sets = np.unique(hashes, return_index=True, return_inverse=True)
    leaders = rows[first[sets]]
    in_conflict = np.bincount(sets, outcomes[rows] != outcomes[leaders]) > 0
    conflicts = np.full(len(outcomes), -1)
    conflicts[rows] = np.where(in_conflict[sets], leaders, -1)
    return conflicts
