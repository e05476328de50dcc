"""Everything that the audit finds about the columns."""

from typing import NamedTuple

import numpy as np

from nearwise.diagnostics.audit.scales import Inflation, Rescalings, inflation_of
from nearwise.diagnostics.audit.surroundings import spaced_sample
from nearwise.fitting.notices import varying_columns
from nearwise.model.cases import Cases
from nearwise.model.fit import Fit, once_per_fit
from nearwise.model.fitset import FitSet
from nearwise.search import NeighborIndex

CONCENTRATED = 0.7  # the nearest row's distance over a typical row's
_MOST_RESCALED = 8  # columns, as each takes a search
_FEWEST_MISSING = 5
_STANDARD_ERRORS = 3.5
_SMALLEST_EFFECT = 0.2  # in standard deviations


class Missingness(NamedTuple):
    """The mean response, or one class's share, where a column is missing and where it is not."""

    label: int | None
    where_missing: float
    elsewhere: float


class ColumnFindings(NamedTuple):
    """Arrays have an entry per predictor, and dicts are keyed by its position."""

    missing: np.ndarray
    constant: np.ndarray
    inflations: dict[int, Inflation]  # the largest first
    missingness: dict[int, Missingness]
    k: int  # the size of the neighbourhoods in the next three
    changed_without: dict[int, float]
    changed_if_robust: float
    changed_if_unscaled: float
    concentration: float


@once_per_fit
def column_findings(fit: Fit, *, fits: FitSet) -> ColumnFindings:
    """Examine the predictors of a response's overall fit."""
    inflations = {
        position: found
        for position, field in enumerate(fits.table.fields)
        if not field.has_levels and (found := inflation_of(fits.table.values[:, position]))
    }
    largest = sorted(inflations, key=lambda position: -inflations[position].factor)
    rescalings = Rescalings(fit)
    return ColumnFindings(
        np.isnan(fits.table.values).sum(axis=0),
        ~varying_columns(fit),
        {position: inflations[position] for position in largest},
        telling_gaps(fit.cases),
        rescalings.k,
        {j: rescalings.without(j, inflations[j]) for j in largest[:_MOST_RESCALED]},
        rescalings.under("robust"),
        rescalings.under("none"),
        concentration_of(fit),
    )


def telling_gaps(cases: Cases) -> dict[int, Missingness]:
    """The columns whose being missing predicts the outcome, beyond chance and by enough to matter.

    Amounts are tested by their ranks, so that one large value cannot make a finding.
    """
    gaps, count = np.isnan(cases.table.values), len(cases)
    missing = gaps.sum(axis=0)
    tested = np.flatnonzero(np.minimum(missing, count - missing) >= _FEWEST_MISSING)
    if not len(tested):
        return {}
    exposures = np.ones(count) if cases.exposures is None else cases.exposures
    _, codes, sizes = np.unique(cases.outcomes / exposures, False, True, True)
    ranks = (np.cumsum(sizes) - sizes / 2)[codes]
    found = {}
    for position in tested.tolist():
        gap, rows = gaps[:, position], missing[position]
        if cases.response.classes:
            inside, outside = (cases.class_totals(part.astype(float)) for part in (gap, ~gap))
            shares = (inside + outside) / count
            deviations = np.sqrt(shares * (1 - shares))
            # Less half a row, as counts are whole and a rare class is far from normal.
            excesses = np.abs(inside - rows * shares) - 0.5 - (rows * shares < 5)
            label = int(np.argmax(excesses / (deviations + 1e-12)))
            label = int(np.argmax(inside - rows * shares)) if len(shares) == 2 else label
            excess, deviation = excesses[label], deviations[label]
            finding = Missingness(label, inside[label] / rows, outside[label] / (count - rows))
        else:
            excess, deviation = abs((ranks[gap] - ranks.mean()).sum()), ranks.std()
            amounts = cases.outcomes * cases.weights, exposures * cases.weights
            finding = Missingness(
                None,
                *(amounts[0][part].sum() / amounts[1][part].sum() for part in (gap, ~gap)),
            )
        support = rows * (count - rows) / count
        if excess > deviation * max(
            _STANDARD_ERRORS * np.sqrt(support), _SMALLEST_EFFECT * support
        ):
            found[position] = finding
    return found


def concentration_of(fit: Fit) -> float:
    """The median, over rows, of the nearest row's distance over a typical row's; NaN if unknown.

    It is measured in the model's own space. Near 1, no row is much nearer than any other.
    """
    values, index = fit.model.cases.table.values, fit.model.index
    if len(values) < 30:
        return np.nan
    points = fit.recipe.space.encode(values[spaced_sample(300, values)])
    nearest = index.query(points, 2)[0][:, 1]
    among_sample = NeighborIndex(points, index.metric, index.p, index.n_jobs)
    typical = among_sample.query(None, len(points) // 2)[0][:, -1]
    return float(np.median(nearest / np.where(typical > 0, typical, np.inf)))
