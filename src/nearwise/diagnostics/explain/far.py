"""Is a query far from the data: its neighbours unusually distant, or a value like none seen?

Distance is that of the k-th neighbour (Ramaswamy et al., 2000) in the model's own space, so it is
read off the search that predicts. `audit.isolation` asks another question, of the training rows
and without trusting that space, and pays for an index of its own.
"""

from functools import cached_property

import numpy as np

from nearwise.diagnostics.extent import Extent
from nearwise.diagnostics.scored_rows import shuffled
from nearwise.knn.model import QueryBatch
from nearwise.knn.rule import Rule
from nearwise.knn.voters import Voters
from nearwise.learn.fit import Fit
from nearwise.learn.fitset import BatchOutput, Results

_SAMPLE_ROWS = 256  # whose neighbours show what distance is usual; five lie past the quantile
_RANK = 5  # the neighbour whose distance counts: not the first, which may be an outlier too
_USUAL_QUANTILE = 0.98  # this quantile, plus its lead over the median, is the limit


class FarCheck:
    """Judges the queries of one fit, at the cost of one small search.

    `extent` is that of its rows, if they are not all here.
    """

    def __init__(self, fit: Fit, extent: Extent | None = None) -> None:
        self._fit, self.rank = fit, min(_RANK, fit.learned.rule.k)
        if extent is not None:
            self._extent = extent

    def readout(self, leaving_out: bool = False) -> BatchOutput:
        """Gives "far_from_data" and its reasons. "outside" is the first such predictor, or -1."""
        extent, limit = self.extent(leaving_out), self._distance_limit

        def read(batch: QueryBatch, *_: object) -> Results:
            voters = batch.voters
            distances, outside = _distance_at(voters, self.rank), extent.outside(batch.values)
            if extent.horizons and not leaving_out:
                distances = self._less_lateness(batch.values, distances, distances > limit)
            any_outside = outside.any(axis=1)
            distant = ~(distances <= limit * (1 + voters.relative) + voters.slack)
            return {
                "far_from_data": distant | any_outside,
                "distance": distances,
                "distance_limit": np.full(len(distances), limit),
                "distant": distant,
                "outside": np.where(any_outside, outside.argmax(axis=1), -1),
            }

        return BatchOutput(read)

    def _less_lateness(
        self, values: np.ndarray, distances: np.ndarray, distant: np.ndarray
    ) -> np.ndarray:
        """Later rows are all far in time, so theirs are measured as at the end of training."""
        moved = self._extent.not_later(values)
        if len(rows := np.flatnonzero(distant & (moved < values).any(axis=1))):

            def measure(batch: QueryBatch) -> None:
                distances[rows[batch.queries]] = _distance_at(batch.voters, self.rank)

            self._fit.knn.map_batches(measure, moved[rows], [Rule(self.rank)])
        return distances

    def extent(self, leaving_out: bool) -> Extent:
        return self._extent_of_others if leaving_out else self._extent

    @cached_property
    def _extent(self) -> Extent:
        fit = self._fit
        return Extent(fit.knn.data.table, fit.params, added=len(fit.pool) - len(fit.taught))

    @cached_property
    def _extent_of_others(self) -> Extent:
        return Extent(self._fit.knn.data.table, self._fit.params, leaving_out=True)

    @cached_property
    def _distance_limit(self) -> float:
        """The distance past which neighbours are unusually far, judged by a sample of the rows."""
        model = self._fit.knn
        order = shuffled(model.data, model.params.random_state)
        sample = model.data.take(np.sort(order[:_SAMPLE_ROWS]))
        # Counting a row as its own first neighbour spares the search a pass over every row's key.
        excluded = None if sample.separation == "rows" else sample.excluded_from(model.data)
        rank = self.rank + (excluded is None)

        def measure(batch: QueryBatch) -> np.ndarray:
            return np.array([_distance_at(batch.voters, rank), batch.voters.beyond])

        looking_beyond = [Rule(rank, "triangular")]
        parts = model.map_batches(measure, sample.table.values, looking_beyond, excluded)
        distances, beyond = np.hstack(parts)
        # Among replicates the distance is 0, and the step to the next setting says what is usual.
        distances = np.where(distances == 0, beyond, distances)
        distances = distances[np.isfinite(distances)]
        if not len(distances):
            return np.inf
        median, usual = np.quantile(distances, [0.5, _USUAL_QUANTILE])
        return float(2 * usual - median)


def _distance_at(voters: Voters, rank: int) -> np.ndarray:
    """(m,) the distance to each query's neighbour of this rank, or its last; NaN without any."""
    if not len(voters.counts):
        return np.full(len(voters.queries), np.nan)
    starts, stops = voters.offsets[:-1], voters.offsets[1:]
    rows = np.cumsum(voters.counts)
    before = np.where(starts > 0, rows[starts - 1], 0)
    found = np.minimum(np.searchsorted(rows, before + rank), stops - 1)
    return np.where(starts < stops, voters.distances[found], np.nan)
