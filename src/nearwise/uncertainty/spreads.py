"""The *readings* of an amount's neighbours: how their outcomes spread, and how far they are."""

import numpy as np
from msgspec.structs import replace

from nearwise.compiling import kernel
from nearwise.model.calibration import (
    DISTANCE,
    ESTIMATE,
    EXPOSURE,
    NEAR_SPREAD,
    READINGS,
    SKEW,
    SPREAD,
)
from nearwise.model.corrections import Ratio
from nearwise.model.model import Model, QueryBatch
from nearwise.rules.outcomes import Outcomes, run_totals
from nearwise.rules.rule import Rule, weighting_for
from nearwise.rules.voters import Detail, Voters
from nearwise.rules.weights import Weighting

AMOUNT_DETAIL = Detail.RUNS  # pooled voters would hide how their rows disagree
_MOST_READ = 64  # neighbours
_SAMPLED = 16  # rows stand for a longer run of identical ones, which keeps masses of ties cheap


def reading_rule(model: Model, final: Model) -> Rule:
    """Whose outcomes are read. Every trial reads as many as the final model, to be comparable."""
    return replace(model.recipe.rule, k=min(final.recipe.rule.k, _MOST_READ))


def amount_readings(
    model: Model, rule: Rule, batch: QueryBatch, estimates: np.ndarray, exposures: np.ndarray | None
) -> np.ndarray:
    """(m, READINGS) for a batch of at least AMOUNT_DETAIL. Spreads are per root of exposure."""
    correction = model.recipe.correction
    # What a trend explains is no reason for doubt, so outcomes are read as it corrects them.
    outcomes = (model.training if correction is None else model.detrended).outcomes
    weighting = weighting_for(rule, batch.voters, model.training)
    sizes = np.empty(0) if model.cases.exposures is None else model.cases.exposures
    readings = np.empty((len(READINGS), len(estimates))).T  # each reading in one piece, for speed
    has_long_runs = len(outcomes.sums) > 0 and rule.ties != "random"
    points = model.index.point_of_row[: None if has_long_runs else 0]
    are_ratios = isinstance(correction, Ratio)
    _read(batch.voters, weighting, outcomes, points, sizes, are_ratios, readings.T)
    readings[:, EXPOSURE] = 1.0 if exposures is None else exposures
    readings[:, ESTIMATE] = estimates if exposures is None else estimates * exposures
    return readings


@kernel
def _read(
    voters: Voters,
    weighting: Weighting,
    outcomes: Outcomes,
    point_of_row: np.ndarray,
    exposures: np.ndarray,
    are_ratios: bool,
    readings: np.ndarray,
) -> None:
    """Fill in (READINGS, m): the voters' mean distance, and how their outcomes deviate.

    NEAR_SPREAD weights the deviations as the weighting does. SPREAD and SKEW give near and far the
    same say, which is steadier. `exposures` is by row, or empty. Deviations of ratios to a trend
    are turned back into amounts. With `point_of_row` empty, every row is read.
    """
    factors, counts, starts, first = weighting.factors, voters.counts, voters.starts, outcomes.first
    values, masses, sums, rows = outcomes.values, outcomes.masses, outcomes.sums, outcomes.rows
    for query in range(readings.shape[1]):
        # Unsigned indices spare each access a test for counting from the end.
        own = range(np.uint64(voters.offsets[query]), np.uint64(weighting.stops[query]))
        plain_votes = distance = votes = moment = 0.0
        for voter in own:
            vote = factors[voter] * voters.masses[voter]
            plain_votes += vote
            distance += vote * voters.distances[voter]
            place = np.uint64(starts[voter])
            mass, total = masses[place], masses[place] * values[place]
            if counts[voter] > 1:
                stop = starts[voter] + counts[voter]
                mass, total = run_totals(values, masses, sums, starts[voter], stop)
            votes += factors[voter] * mass
            moment += factors[voter] * total
        if not (votes > 0 and plain_votes > 0):
            readings[:, query] = 0.0
            continue

        mean = moment / votes
        total = spread = near = squares = lean = 0.0
        for voter in own:
            position, stride, stop = float(starts[voter]), 1.0, starts[voter] + counts[voter]
            if len(point_of_row):
                # The sample is fixed by the whole point. One fixed by the run would depend on where
                # the row that is left out cuts it, and so on that row's outcome.
                point = point_of_row[rows[starts[voter]]]
                stride = max(1.0, (first[point + 1] - first[point]) / _SAMPLED)
                turn = np.ceil((position - first[point]) / stride - 0.5)
                position = max(position, first[point] + (turn + 0.5) * stride)
            while position < stop:
                place = np.uint64(np.int64(position))
                position += stride
                mass, deviation = stride * masses[place], values[place] - mean
                if len(exposures):
                    deviation *= np.sqrt(exposures[rows[place]])
                size = mass * abs(deviation)
                total += mass
                spread += size
                near += factors[voter] * size
                squares += size * abs(deviation)
                lean += size * deviation
        unit = votes / plain_votes if are_ratios else 1.0  # a ratio's mass has its trend in it
        readings[DISTANCE, query] = distance / plain_votes
        readings[SPREAD, query] = unit * spread / total if total > 0 else 0.0
        readings[NEAR_SPREAD, query] = unit * near / votes
        readings[SKEW, query] = lean / squares if 0 < squares < np.inf else 0.0
