"""Everything that the audit finds about each row of the training table."""

from typing import NamedTuple

import numpy as np

from nearwise.data.dataset import Dataset
from nearwise.data.sampling import hash_rows
from nearwise.data.table import Table
from nearwise.diagnostics.audit.amounts import AmountScorer
from nearwise.diagnostics.audit.influence import TotalInfluence
from nearwise.diagnostics.audit.isolation import Isolation, isolation_of
from nearwise.diagnostics.audit.labels import LabelScorer
from nearwise.diagnostics.audit.neighbors import RankedNeighbors, map_neighbors
from nearwise.knn.model import KNN
from nearwise.learn.fit import Fit
from nearwise.learn.fitset import FitSet


class OutcomeChecks(NamedTuple):
    """An entry for each row that was asked about."""

    scores: np.ndarray  # higher is more suspect
    flags: np.ndarray
    expected: np.ndarray  # the code of the likeliest class, or the typical amount

    @classmethod
    def blank(cls, count: int) -> "OutcomeChecks":
        return cls(np.full(count, np.nan), np.zeros(count, bool), np.full(count, np.nan))


class OutcomeChecker:
    """Calibrated on a sample of a model's rows. It then checks the outcome of any of the fit's."""

    def __init__(self, model: KNN) -> None:
        self._model = model
        self._scorer = LabelScorer(model) if model.data.response.classes else AmountScorer(model)

    def check(self, data: Dataset, influence: TotalInfluence | None = None) -> OutcomeChecks:
        """Check these rows, and add them to any `influence`, from one search."""
        checks = OutcomeChecks.blank(len(data))

        def store(neighbors: RankedNeighbors) -> None:
            for column, part in zip(checks, self._scorer.score(data, neighbors), strict=True):
                column[neighbors.queries] = part

        map_neighbors(store, self._model, data, influence)
        return checks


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


def model_to_audit(fit: Fit) -> KNN:
    """A classifier's trees move each row toward its own label, which would hide a wrong one."""
    return fit.knn.additive if fit.data.response.classes else fit.knn


def row_findings(overall: Fit, *, fits: FitSet) -> RowFindings:
    """Score each row by the fit that would predict the response of `overall`."""
    count = len(fits.table)
    outcomes, influences = np.full(count, np.nan), np.zeros(count)
    outcomes[overall.data.rows] = overall.data.outcomes
    checks = OutcomeChecks.blank(count)
    for fit, rows in fits.route(overall.data.response, fits.training_queries()):
        if len(rows := rows[~np.isnan(outcomes[rows])]):
            model = model_to_audit(fit)
            influence = TotalInfluence(model)
            data = fit.data.take(np.searchsorted(fit.data.rows, rows))
            found = OutcomeChecker(model).check(data, influence)
            for column, part in zip(checks, found, strict=True):
                column[rows] = part
            influences[fit.knn.data.rows] += influence.by_row()
    table = _with_groups(fits)
    isolation = isolation_of(table, overall.params.n_jobs)
    conflicts = conflicting_duplicates(table.values, outcomes, fits.training_queries().exposures)
    return RowFindings(table, outcomes, checks, isolation, influences, conflicts)


def ids_of(fits: FitSet) -> np.ndarray | None:
    """Every input row's ID, if the table has them. Whole numbers come as integers."""
    if "id" not in fits.schema.roles:
        return None
    field, values = fits.extras.column(fits.schema.roles["id"])
    whole = field.kind == "number" and (np.abs(values) < 2**53).all() and not (values % 1).any()
    return values.astype(np.int64) if whole else field.restore(values)


def _with_groups(fits: FitSet) -> Table:
    if "by" not in fits.schema.roles or fits.schema.roles["by"] in fits.table.names:
        return fits.table
    field, codes = fits.extras.column(fits.schema.roles["by"])
    return fits.table.with_column(field, codes)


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
