"""How often intervals and sets held the truth, on rows that took no part in calibrating them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nearwise.model.calibration import AmountCalibration, Calibration
from nearwise.model.cases import Response
from nearwise.model.fit import OVERALL, Fit
from nearwise.model.fitset import FitSet
from nearwise.model.readout import read_fits
from nearwise.model.splits import TEST
from nearwise.uncertainty import answers, readouts
from nearwise.uncertainty.calibrating import (
    FEWEST_IN_GROUP,
    groups_evidence,
    learn_calibration,
)
from nearwise.uncertainty.evidence import Evidence, held_out_evidence

# Intervals or sets, with their rows' outcomes and weights.
_Trial = tuple[np.ndarray, np.ndarray, np.ndarray]


class Coverage(NamedTuple):
    """Weighted figures for one level."""

    level: float
    covered: float  # the share of rows whose interval or set held the truth
    size: float  # the mean width, or the mean number of classes
    rows: int


def held_out_coverage(fits: FitSet, response: Response, level: float = 0.9) -> Coverage | None:
    """The coverage of the test rows if any are marked; None if rows are too few for the level.

    Without test rows, each fifth of the held-out rows is judged by a calibration on the others,
    because a calibration covers its own rows by construction.
    """
    level, overall = readouts.check_level(level), fits.overall_fit(response)
    if len(tests := overall.splits.rows(TEST)):
        cases = overall.cases.take(tests)
        name, maker = (
            ("set", readouts.sets) if response.classes else ("interval", readouts.intervals)
        )
        queries = fits.training_queries().take(cases.rows)
        read = read_fits(fits, response, queries, [maker(fits, level)])
        trials = [(read[name], cases.outcomes, cases.weights)]
    else:
        trials = list(_trials(fits, overall, level))
    if not trials:
        return None
    ranges, actual, weights = map(np.concatenate, zip(*trials, strict=True))
    if response.classes:
        hits, sizes = ranges[np.arange(len(actual)), actual.astype(np.int64)], ranges.sum(axis=1)
    else:
        hits, sizes = (ranges[:, 0] <= actual) & (actual <= ranges[:, 1]), np.ptp(ranges, axis=1)
    covered, size = (float(np.average(each, weights=weights)) for each in (hits, sizes))
    return Coverage(level, covered, size, len(actual)) if np.isfinite(size) else None


def _cross_fitted(fits: FitSet, overall: Fit) -> list[tuple[Calibration, Evidence]]:
    """Each part of the evidence, with a calibration on the others: in time order, the earlier."""
    if "cross-fitted" not in overall.memo:
        pairs = []
        for fit, evidence in _sources(fits, overall):
            parts, in_time = evidence.parts, fit.cases.separation == "time"
            for part in np.unique(parts):
                others = evidence.take(parts < part if in_time else parts != part)
                pairs.append((learn_calibration(fit, others), evidence.take(parts == part)))
        overall.memo["cross-fitted"] = pairs
    return overall.memo["cross-fitted"]


def _sources(fits: FitSet, overall: Fit) -> Iterator[tuple[Fit, Evidence]]:
    """The evidence behind each calibration. With `by`, that is the groups' own."""
    name = overall.cases.response.name
    groups = [f for f in fits.fits if f.group != OVERALL and f.cases.response.name == name]
    large = [fit for fit in groups if len(held_out_evidence(fit).actual) >= FEWEST_IN_GROUP]
    for fit in large if groups else [overall]:
        yield fit, held_out_evidence(fit)
    if len(large) < len(groups):
        yield overall, groups_evidence(fits, overall)


def _trials(fits: FitSet, overall: Fit, level: float) -> Iterator[_Trial]:
    for calibration, held in _cross_fitted(fits, overall):
        if isinstance(calibration, AmountCalibration):
            scores = answers.quantile_scores(calibration, answers.tails_of(level))
            if np.isfinite(scores).all():
                bounds = answers.quantiles_at(calibration, scores, held.readings, held.values)
                yield bounds, held.actual, held.weights
        elif np.isfinite(threshold := answers.set_threshold(calibration, level)):
            yield held.readings >= threshold, held.actual, held.weights
