"""The audit's findings, of a sample where the table is large."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from nearwise.diagnostics.audit.columns import ColumnFindings, column_findings
from nearwise.diagnostics.audit.rows import RowFindings, row_findings
from nearwise.fitting.by_group import FEWEST_IN_GROUP
from nearwise.model.fit import OVERALL, Fit
from nearwise.model.fitset import FitSet
from nearwise.report.numbers.subject import Subject
from nearwise.report.numbers.thinning import sample

WHOLE_UP_TO, SAMPLE = 50_000, 10_000


class Audited(NamedTuple):
    fit: Fit
    numbers: np.ndarray  # each audited row's position in the user's table
    rows: RowFindings
    columns: ColumnFindings


def audited(subject: Subject) -> Audited:
    fits, numbers = subject.fits, np.arange(len(subject.fits.table))
    if len(numbers) > WHOLE_UP_TO and row_findings not in subject.fit.memo:
        pool = subject.fit.cases.rows[subject.fit.pool]
        numbers = pool[sample(len(pool), SAMPLE)]
        fits = _of_rows(subject, numbers)
    fit = fits.overall_fit(subject.response)
    return Audited(fit, numbers, row_findings(fit, fits=fits), column_findings(fit, fits=fits))


def _of_rows(subject: Subject, rows: np.ndarray) -> FitSet:
    """The same recipes on these ascending rows alone. Groups left too small join the rest."""
    fits, kept = subject.fits, []
    for fit in (subject.fit, *(group.fit for group in subject.groups)):
        positions = np.flatnonzero(np.isin(fit.cases.rows, rows))
        cases, splits = fit.cases.take(positions), fit.splits.take(positions)
        cases = replace(cases, rows=np.searchsorted(rows, cases.rows))
        if fit.group == OVERALL or len(splits.pool(fit.settings.refit)) >= FEWEST_IN_GROUP:
            kept.append(Fit(fit.settings, cases, splits, fit.recipe, fit.group))
    return replace(fits, table=fits.table.take(rows), extras=fits.extras.take(rows), fits=(*kept,))
