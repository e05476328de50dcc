"""Each neighbour's final share of an estimate, so that every summary is a weighted mean.

A trend can change the weights of the vote, and a robust summary moves them toward the middle
outcomes. Runs of identical rows are cut only where their rows fare differently.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from nearwise.diagnostics.explain.votes import Vote, spread_out
from nearwise.diagnostics.run_sums import RunSums
from nearwise.knn import robust
from nearwise.knn.corrections import Ratio, Shift
from nearwise.knn.model import KNN, QueryBatch
from nearwise.params import ROBUST

_NONE = np.empty(0, np.int64)


class Pieces(NamedTuple):
    """Stretches of a vote's runs, in its order."""

    members: np.ndarray  # positions in the vote
    queries: np.ndarray  # and in the batch
    starts: np.ndarray  # places in Outcomes
    counts: np.ndarray
    weights: np.ndarray  # a query's add up to 1
    is_named: np.ndarray  # whether it is one of the rows that were asked for


class Shares:
    """Cuts one model's votes into pieces, and knows what those hold."""

    def __init__(self, model: KNN) -> None:
        self._model, correction = model, model.learned.correction
        self._correction = correction if isinstance(correction, Shift | Ratio) else None
        self._summary = "mean" if model.training.n_classes else model.learned.rule.summary
        # A robust summary removes the trend from each row, and any other from each voter.
        by_row = self._correction and self._summary in ROBUST
        self._outcomes = (model.detrended if by_row else model.training).outcomes
        self._weights = RunSums(self._outcomes.sample_weights, model)

    def pieces(
        self,
        batch: QueryBatch,
        vote: Vote,
        members: np.ndarray = _NONE,
        places: np.ndarray = _NONE,
        alike: bool = False,
    ) -> Pieces:
        """The rows at `places`, of these `members` of the vote, are pieces of their own.

        If `alike`, the rows of a piece agree even in columns that the distance ignores.
        """
        every, stops = np.arange(len(vote.starts)), vote.starts + vote.counts
        cuts = [(every, vote.starts), (every, stops), (members, places), (members, places + 1)]
        if alike:
            first, counts = self.unlike_rows(vote)
            cut, ranks = spread_out(counts)
            cuts.append((cut, self._unlike[first[cut] + ranks]))
        if self._summary in ROBUST:
            kind = ROBUST.index(self._summary)
            bands = robust.bands(batch.voters, vote.weighting, self._outcomes, kind)
            for bounds in (*bands.T, *np.nextafter(bands.T, np.inf)):
                found = _first_at_least(self._outcomes.values, vote, bounds[vote.queries])
                cuts.append((every, found))
        span = len(self._outcomes.rows) + 1
        keys = np.unique(np.concatenate([cut * span + at for cut, at in cuts]))
        opens = np.flatnonzero(np.diff(keys // span) == 0)
        (owners, starts), counts = np.divmod(keys[opens], span), np.diff(keys)[opens]
        queries, weights = vote.queries[owners], vote.factors[owners]
        weights = _shares(weights * self._weights(starts, counts), queries)
        named = np.isin(keys[opens], members * span + places)
        pieces = Pieces(owners, queries, starts, counts, weights, named)
        if self._summary in ROBUST:
            values = self._means(self._summed, pieces), self._outcomes.values[starts]
            weights = _robust_weights(self._summary, pieces, *values, bands)
        elif self._correction:
            trend = self._model.trend_by_place[starts]
            weights = self._correction.remove(vote.values[owners], weights, trend)[1]
        return pieces._replace(weights=_shares(weights, queries))

    def unlike_rows(self, vote: Vote) -> tuple[np.ndarray, np.ndarray]:
        """For each voter, where its rows that differ from the one before begin, and how many."""
        first = np.searchsorted(self._unlike, vote.starts + 1)
        return first, np.searchsorted(self._unlike, vote.starts + vote.counts) - first

    def stages(self, pieces: Pieces) -> np.ndarray:
        """(5, pieces) mean amounts or rates: as given, limited, capped, loaded, and as voted."""
        return np.array([self._means(stage, pieces) for stage in self._stages])

    def mean_votes(self, batch: QueryBatch, vote: Vote) -> np.ndarray:
        """(m,) the votes before any trend, under the final weights."""
        pieces = self.pieces(batch, vote)
        votes = pieces.weights * self._means(self._stages[-2], pieces)
        return np.bincount(pieces.queries, votes, len(batch.queries))

    def _means(self, of: tuple[np.ndarray, RunSums], pieces: Pieces) -> np.ndarray:
        (values, sums), runs = of, (pieces.starts, pieces.counts)
        weights = self._weights(*runs)
        is_run = (pieces.counts > 1) & (weights > 0)
        return np.divide(sums(*runs), weights, out=values[pieces.starts], where=is_run)

    def _with_sums(self, values: np.ndarray) -> tuple[np.ndarray, RunSums]:
        return values, RunSums(values * self._outcomes.sample_weights, self._model)

    @cached_property
    def _summed(self) -> tuple[np.ndarray, RunSums]:
        return self._with_sums(self._outcomes.values)

    @cached_property
    def _stages(self) -> list[tuple[np.ndarray, RunSums]]:
        data, params = self._model.data, self._model.params
        limited = data.outcomes
        if data.outliers is not None:
            limited = np.where(data.limited(params), data.outliers.limits, limited)
        capped = limited if params.cap is None else np.minimum(limited, params.cap)
        stages = [
            (each / data.sizes)[self._outcomes.rows] for each in (data.outcomes, limited, capped)
        ]
        stages += [data.votes(params)[0][self._outcomes.rows], self._model.training.outcomes.values]
        return [self._with_sums(each) for each in stages]

    @cached_property
    def _unlike(self) -> np.ndarray:
        """The places whose row shares a point with the one before it, but not all its values."""
        rows, values = self._outcomes.rows, self._model.data.table.heads
        shared = np.flatnonzero(np.diff(self._model.training.point_of_row[rows]) == 0) + 1
        these, before = values[rows[shared]], values[rows[shared - 1]]
        return shared[((these != before) & ~(np.isnan(these) & np.isnan(before))).any(axis=1)]


def _shares(weights: np.ndarray, queries: np.ndarray) -> np.ndarray:
    totals = np.bincount(queries, weights)[queries]
    return weights / np.where(totals > 0, totals, 1)


def _first_at_least(values: np.ndarray, vote: Vote, bounds: np.ndarray) -> np.ndarray:
    """A binary search of each voter's ascending values, for its own bound."""
    low, high = vote.starts.copy(), vote.starts + vote.counts
    while len(left := np.flatnonzero(low < high)):
        middle = (low[left] + high[left]) // 2
        is_less = values[middle] < bounds[left]
        low[left[is_less]], high[left[~is_less]] = middle[is_less] + 1, middle[~is_less]
    return low


def _robust_weights(
    summary: str, pieces: Pieces, means: np.ndarray, firsts: np.ndarray, bands: np.ndarray
) -> np.ndarray:
    """Weights whose mean is the summary. `firsts` is each piece's first value."""
    (low, high), queries, weights = bands[pieces.queries].T, pieces.queries, pieces.weights

    def total(chosen: np.ndarray) -> np.ndarray:
        return np.bincount(queries, weights * chosen)[queries]

    ends = [_shares(weights * (firsts == end), queries) for end in (low, high)]
    if summary == "trimmed":
        at_low, at_high = (total(side) - robust.TRIM for side in (firsts <= low, firsts >= high))
        inner = weights * ((low < firsts) & (firsts < high))
        return inner + ends[0] * at_low.clip(0) + ends[1] * at_high.clip(0)
    if summary == "median":
        return ends[0] + ends[1]
    # Huber's weights: past the limit, an outcome pulls no harder than one at the limit.
    limits, gaps = (high - low) / 2, np.abs(means - (low / 2 + high / 2))
    is_outside = (firsts < low) | (firsts > high)
    return weights * np.divide(limits, gaps, out=1.0 - is_outside, where=is_outside & (gaps > 0))
