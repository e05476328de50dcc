"""Leave-one-out influence: how far each row moves the other rows' predictions, in total.

For every prediction that a row votes in, the change when the row is removed and the next one takes
its place is added up. One search for k + 1 neighbours gives all those changes. They are exact for
a plain or weighted mean. A robust summary is approximated by clipping the outcomes, and a local
fit, shrinkage and calibration are left out.

`explain.influence` is exact under every rule, but predicts again for each row that it removes. That
suits a shortlist for one query. For all k neighbours of all rows, only a closed form is affordable.
"""

from threading import Lock

import numpy as np
from msgspec.structs import replace

from nearwise.compiling import kernel
from nearwise.diagnostics.run_sums import RunSums
from nearwise.knn.corrections import Ratio, Shift
from nearwise.knn.model import KNN, QueryBatch
from nearwise.knn.rule import weighting_for
from nearwise.knn.voters import Voters
from nearwise.knn.weights import Weighting
from nearwise.params import ROBUST

# Identical rows past this count are credited together, to first order, so that ties stay cheap.
_LONG_RUN = 16
# The weightings of a query's voters: as they are, and three for when a row has been removed.
_AS_IS, _TIES_CLOSE_UP, _NEXT_ENTERS, _ALL_EQUAL = range(4)


class TotalInfluence:
    """Adds up batches, from any thread. They must be taken for `rules`, and not be POOLED."""

    def __init__(self, model: KNN) -> None:
        self._model, self._adding = model, Lock()
        rule, outcomes = model.learned.rule, model.training.outcomes
        rule = replace(rule, ties="share" if rule.ties == "random" else rule.ties)
        self.rules = rule, replace(rule, k=rule.k + 1)
        self._votes, self._run_sums = (outcomes.values, outcomes.sample_weights), None
        if isinstance(correction := model.learned.correction, Shift | Ratio):
            values, sample_weights = self._votes = correction.remove(
                *self._votes, model.trend_by_place
            )
            self._run_sums = RunSums(sample_weights, model), RunSums(sample_weights * values, model)
        self._totals = np.zeros((3, len(outcomes.rows) + 1))

    def add(self, batch: QueryBatch) -> None:
        model, voters = self._model, batch.voters
        weightings = [weighting_for(rule, voters, model.training) for rule in self.rules]
        if self._run_sums:  # the voters without the trend
            sample_weights, moments = (
                sums(voters.starts, voters.counts) for sums in self._run_sums
            )
            voters = voters._replace(
                values=moments / np.where(sample_weights, sample_weights, 1),
                sample_weights=sample_weights,
            )
        units = np.ones(len(batch.queries))
        if isinstance(correction := model.learned.correction, Ratio):
            units = correction.unbounded(units, batch.trend)
        bounds = np.tile([-np.inf, np.inf], (len(units), 1))
        if self.rules[0].summary in ROBUST:
            bounds = _central_range(voters, weightings[0])
        params = self.rules[0].k, model.training.n_classes, self.rules[0].ties == "share"
        with self._adding:
            _add_changes(voters, *weightings, *self._votes, units, bounds, *params, self._totals)

    def by_row(self) -> np.ndarray:
        """(n,) for the model's rows, in the response's units or as a sum of probabilities."""
        training, (values, sample_weights) = self._model.training, self._votes
        shares, moments = np.cumsum(self._totals[1:, :-1], axis=1)
        together = sample_weights * np.abs(shares * (1 if training.n_classes else values) - moments)
        influences = np.empty(len(values))
        influences[training.outcomes.rows] = self._totals[0, :-1] + together
        return influences


def _central_range(voters: Voters, weighting: Weighting) -> np.ndarray:
    """(m, 2) the quartiles of each query's voters."""
    sizes = weighting.stops - voters.offsets[:-1]
    owners = np.repeat(np.arange(len(sizes)), np.diff(voters.offsets))
    values = np.where(np.arange(len(owners)) < weighting.stops[owners], voters.values, np.inf)
    ascending = np.append(values[np.lexsort([values, owners])], 0.0)
    # With few voters these close in on the median, so that a lone extreme value stays outside.
    inset = np.minimum((sizes + 1) // 4, (sizes - 1) // 2)
    return ascending[np.column_stack([voters.offsets[:-1] + inset, weighting.stops - 1 - inset])]


@kernel
def _add_changes(
    voters: Voters,
    now: Weighting,
    wider: Weighting,
    values: np.ndarray,
    sample_weights: np.ndarray,
    units: np.ndarray,
    bounds: np.ndarray,
    k: int,
    n_classes: int,
    sharing: bool,
    totals: np.ndarray,
) -> None:
    """Add to (3, places + 1) totals: changes by place, and for long runs two rows of differences.

    `now` and `wider` weigh for k and k + 1. `values` and `sample_weights` are by place. `units`
    multiply each query's changes, and its outcomes are clipped to its (m, 2) `bounds`.
    """
    sums, weights, factors = np.zeros((4, max(n_classes, 1))), np.zeros(4), np.zeros(4)
    for query in range(len(units)):
        start, stop, end = voters.offsets[query], now.stops[query], wider.stops[query]
        if start == stop:
            continue
        low, high = bounds[query]
        edge = voters.distances[stop - 1] * (1 - voters.relative) - voters.slack[query]
        tied = rows = 0
        for voter in range(start, stop):
            rows += voters.counts[voter]
            tied += voters.counts[voter] * (voters.distances[voter] >= edge)
        spare = rows > k  # more rows tie than there are places, so none enters from outside
        growth = tied / (tied - 1) if spare and sharing and tied > 1 else 1.0

        sums[:], weights[:] = 0.0, 0.0
        for summing in (True, False):
            for voter in range(start, end if summing else stop):
                is_tied = spare and voters.distances[voter] >= edge
                factors[_AS_IS] = now.factors[voter] if voter < stop else 0.0
                factors[_TIES_CLOSE_UP] = factors[_AS_IS] * (growth if is_tied else 1.0)
                factors[_NEXT_ENTERS], factors[_ALL_EQUAL] = wider.factors[voter], 1.0
                label = int(voters.values[voter]) if n_classes else 0
                value = 1.0 if n_classes else min(max(voters.values[voter], low), high)
                if summing:
                    for weighting in range(4):
                        weights[weighting] += factors[weighting] * voters.sample_weights[voter]
                        sums[weighting, label] += (
                            factors[weighting] * voters.sample_weights[voter] * value
                        )
                    continue
                if not factors[_AS_IS] * weights[_AS_IS] > 0:
                    continue
                before = sums[_AS_IS, label] / weights[_AS_IS]
                removed = _TIES_CLOSE_UP if is_tied else _NEXT_ENTERS
                first, count = voters.starts[voter], voters.counts[voter]
                if count > _LONG_RUN:
                    left = (
                        weights[removed] - factors[removed] * voters.sample_weights[voter] / count
                    )
                    share = units[query] * factors[removed] / left
                    drift = sums[removed, label] - before * weights[removed]
                    moment = (
                        share * before
                        + units[query] * drift / left * count / voters.sample_weights[voter]
                    )
                    totals[1, first] += share
                    totals[1, first + count] -= share
                    totals[2, first] += moment
                    totals[2, first + count] -= moment
                    continue
                for place in range(first, first + count):
                    value = 1.0 if n_classes else min(max(values[place], low), high)
                    # An exact match under 1/d has all the weight, so without it all are equal.
                    for weighting in (removed, _ALL_EQUAL):
                        left = weights[weighting] - factors[weighting] * sample_weights[place]
                        if left > 1e-9 * weights[weighting]:
                            after = (
                                sums[weighting, label]
                                - factors[weighting] * sample_weights[place] * value
                            ) / left
                            totals[0, place] += units[query] * abs(after - before)
                            break
