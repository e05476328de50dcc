"""The fitted KNN model: it encodes queries, finds their neighbours, and makes estimates."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple, TypeVar

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from nearwise.data.dataset import Dataset
from nearwise.data.sampling import hash_rows
from nearwise.knn.corrections import Odds, Ratio, Shift
from nearwise.knn.curves import LearnedEncoder
from nearwise.knn.drift import Drift
from nearwise.knn.outcomes import arrange, with_votes
from nearwise.knn.rule import Rule, TrainingData, estimates
from nearwise.knn.scaled import ScaledEncoder
from nearwise.knn.voters import Detail, Voters, draw_ties, gather
from nearwise.knn.within import WithinIndex
from nearwise.params import ROBUST, Params
from nearwise.records import require
from nearwise.search import Exclusion, Neighborhoods, NeighborIndex, Tolerance
from nearwise.stats import RELATIVE_TIE

_EXACT_MATCH_SHARE = 0.9  # of a probability, where copies agree; the rest allows for lookalikes
_BLOCK_CELLS = 1 << 24  # of queries encoded at a time, which bounds the memory of a wide encoder
Result = TypeVar("Result")


class Learned(Struct, frozen=True):
    """What fitting learned: the encoder, the neighbours' rule, and any correction by a trend.

    It holds nothing per row, so it can index rows that it never saw.
    """

    encoder: ScaledEncoder | LearnedEncoder
    rule: Rule
    correction: Shift | Ratio | Odds | None = None
    drift: Drift | None = None  # whose slope the correction already has

    def check_data(self, data: Dataset) -> None:
        """Raise ValueError unless a loaded record can be applied to this dataset."""
        self.encoder.check_fields(data.table)
        require(not self.drift or self.drift.field < len(data.table.fields), "a drift has no time")
        if (correction := self.correction) is not None:
            correction.trend.check_fields(data.table)
            classes = len(correction.floors) if isinstance(correction, Odds) else 0
            require(classes == len(data.response.classes), "the correction fits another response")


class QueryBatch(NamedTuple):
    """A chunk of m queries with their voters, from which any rule can make an estimate."""

    voters: Voters
    values: np.ndarray  # (m, fields) the queries as in the table
    matrix: np.ndarray  # (m, width) and encoded

    @property
    def queries(self) -> np.ndarray:
        """(m,) which of the caller's queries these are."""
        return self.voters.queries


class KNN:
    """An immutable fitted model. Its estimates are class probabilities, amounts or rates."""

    def __init__(self, data: Dataset, learned: Learned, params: Params) -> None:
        self.data, self.learned, self.params = data, learned, params
        index_type = partial(WithinIndex, data.table, params) if params.within else NeighborIndex
        self.index: NeighborIndex = index_type(
            learned.encoder.encode(data.table.values),
            metric=params.metric,
            p=float(params.p),
            n_jobs=params.n_jobs,
            device=params.device,
            copy=False,
        )
        values, sample_weights = data.votes(params)
        n_classes = len(data.response.classes)
        groups = np.empty(0, np.int64) if data.groups is None else data.groups
        # Keys of single rows follow the outcomes already, and a random draw needs no order.
        in_blocks = data.separation != "rows" and params.ties != "random"
        in_blocks &= params.robust or params.summary in ROBUST
        point_of_row = self.index.point_of_row
        outcomes = arrange(
            point_of_row, data.keys, groups, values, sample_weights, n_classes > 0, in_blocks
        )
        points = self.index.points
        if params.metric in ("cosine", "mahalanobis"):  # whose index holds transformed points
            points = learned.encoder.encode(data.table.values[outcomes.rows[outcomes.first[:-1]]])
        self.training = TrainingData(
            outcomes=outcomes,
            prior=overall_estimate(data, params),
            n_classes=n_classes,
            dimensions=len(set(learned.encoder.owners.tolist())),
            points=points,
            point_of_row=point_of_row,
            floor=0.0 if values.min() >= 0 else -np.inf,
        )

    def with_rule(self, rule: Rule) -> "KNN":
        """The same index under another rule."""
        model = copy.copy(self)
        model.learned = replace(self.learned, rule=rule)
        return model

    def with_strength(self, strength: float) -> "KNN":
        """The same index, with more or less of the trend in its correction."""
        if self.learned.correction is None or self.learned.correction.strength == strength:
            return self
        model = copy.copy(self)
        correction = replace(self.learned.correction, strength=strength)
        model.learned = replace(self.learned, correction=correction)
        model.trend_by_place = self.trend_by_place
        vars(model).pop("detrended", None)
        return model

    def estimate(
        self,
        values: np.ndarray,
        exclusion: Exclusion | None = None,
        finish: Callable[[np.ndarray], np.ndarray] = np.asarray,
    ) -> np.ndarray:
        """Estimates for (m, fields) values: (m,), or (m, classes). `finish` maps each chunk's."""
        rules = [self.learned.rule]
        prior = self.training.prior
        sample = finish(prior[None] if self.training.n_classes else prior)
        results = np.empty((len(values), *sample.shape[1:]), sample.dtype)

        def store(batch: QueryBatch) -> None:
            results[batch.queries] = finish(next(self.estimates(rules, batch)))

        self.map_batches(store, values, rules, exclusion)
        return results

    def estimate_training_rows(self, data: Dataset) -> np.ndarray:
        """Estimates for training rows, each from the rows that it is allowed to use."""
        return self.estimate(data.table.values, data.excluded_from(self.data))

    def estimates(self, rules: Sequence[Rule], batch: QueryBatch) -> Iterator[np.ndarray]:
        """Each rule's estimates for a batch that was taken for those rules."""
        correction, voters, training = self.learned.correction, batch.voters, self.training
        if correction is None:
            return estimates(rules, voters, training, batch.matrix)
        if not isinstance(correction, Odds):
            voter_trends = self.trend_by_place[voters.starts]
            values, weights = correction.remove(voters.values, voters.sample_weights, voter_trends)
            voters = voters._replace(values=values, sample_weights=weights)
            training = self.detrended
        trend = correction.trend(batch.values)
        summaries = estimates(rules, voters, training, batch.matrix)
        if not (isinstance(correction, Odds) and rules[0].exact_match_bonus):
            return (correction.restore(summary, trend) for summary in summaries)
        # The calibration was fitted without copies, so it would understate an exact match.
        matches = np.diff(np.append(0, np.cumsum(voters.distances == 0))[voters.offsets])
        share = _EXACT_MATCH_SHARE * (matches > 0)[:, None]
        return (share * vote + (1 - share) * correction.restore(vote, trend) for vote in summaries)

    @cached_property
    def trend_by_place(self) -> np.ndarray:
        """(n,) the trend, ordered as the outcomes are. Rows that share a point share their mean."""
        assert self.learned.correction is not None
        trend = self.learned.correction.trend(self.data.table.values)
        points = self.index.point_of_row
        means = np.bincount(points, trend[:, 0]) / np.bincount(points)
        return means[points[self.training.outcomes.rows]]

    @cached_property
    def detrended(self) -> TrainingData:
        """The training data whose outcomes have had the trend removed."""
        assert isinstance(self.learned.correction, Shift | Ratio)
        old = self.training.outcomes
        values, sample_weights = self.learned.correction.remove(
            old.values, old.sample_weights, self.trend_by_place
        )
        counted = ~self.data.set_aside(self.params.cap)[old.rows]
        return self.training._replace(
            outcomes=with_votes(old, values, sample_weights),
            prior=_central_value(values[counted], sample_weights[counted], self.params),
            floor=self.training.floor if isinstance(self.learned.correction, Ratio) else -np.inf,
        )

    def map_batches(
        self,
        function: Callable[[QueryBatch], Result],
        values: np.ndarray,
        rules: Sequence[Rule],
        exclusion: Exclusion | None = None,
        detail: Detail = Detail.POOLED,
    ) -> list[Result]:
        """Search once, for all the rules, and call `function` on each chunk in a worker thread."""
        detail = max(detail, *(rule.detail for rule in rules))
        if isinstance(self.learned.correction, Shift | Ratio):
            detail = max(detail, Detail.RUNS)  # each point has a trend of its own
        if values is self.data.table.values and self.params.metric != "cosine":
            return self._map_block(function, values, None, rules, exclusion, detail)
        step = max(1024, _BLOCK_CELLS // len(self.learned.encoder.owners))
        results: list[Result] = []
        for start in range(0, len(values), step):
            block = slice(start, start + step)
            excluded = exclusion and exclusion.take(block)
            results += self._map_block(function, values[block], start, rules, excluded, detail)
        return results

    def _map_block(
        self,
        function: Callable[[QueryBatch], Result],
        values: np.ndarray,
        start: int | None,
        rules: Sequence[Rule],
        exclusion: Exclusion | None,
        detail: Detail,
    ) -> list[Result]:
        """The queries from number `start` on or, with None, the index's own encoded rows."""
        if start is None:
            queries, matrix, picks = None, self.training.points, self.index.point_of_row
        else:
            queries = matrix = self.learned.encoder.encode(values)
            picks = np.arange(len(values))
        relative, absolute = self._tolerance(matrix)
        tolerance = Tolerance(relative, absolute[picks])
        k = min(max(rule.k for rule in rules), len(self.data))
        outcomes, n_classes = self.training.outcomes, self.training.n_classes

        def batch(chunk: Neighborhoods) -> Result:
            voters = gather(chunk, outcomes, tolerance, exclusion, n_classes, detail)
            asked = values[chunk.queries]
            if rules[0].ties == "random":
                seeds = hash_rows(asked, seed=self.params.random_state)
                voters = draw_ties(voters, outcomes, k, seeds)
            voters = voters._replace(queries=chunk.queries + (start or 0))
            return function(QueryBatch(voters, asked, matrix[picks[chunk.queries]]))

        beyond = any(rule.looks_beyond for rule in rules)
        if isinstance(index := self.index, WithinIndex):
            return index.map_within(batch, values, matrix[picks], k, tolerance, exclusion, beyond)
        return index.map_neighborhoods(batch, queries, k, tolerance, exclusion, beyond)

    def _tolerance(self, matrix: np.ndarray) -> Tolerance:
        metric = self.params.metric
        p = {"manhattan": 1.0, "minkowski": float(self.params.p)}.get(metric, 2.0)
        relative, absolute = self.learned.encoder.rounding(matrix, p)
        if metric == "cosine":  # only the direction counts, and 1 - cos loses a few ulps of 1
            lengths = np.linalg.norm(matrix, axis=1)
            absolute = absolute / np.where(lengths > 0, lengths, np.inf) + 2.0**-50
        return Tolerance(RELATIVE_TIE + relative, absolute)


def overall_estimate(data: Dataset, params: Params) -> np.ndarray:
    """The estimate that ignores the predictors: the classes' shares, or (1,) a mean or median."""
    values, sample_weights = data.votes(params)
    if data.response.classes:
        return data.class_totals(sample_weights) / sample_weights.sum()
    counted = ~data.set_aside(params.cap)
    return _central_value(values[counted], sample_weights[counted], params)


def _central_value(values: np.ndarray, sample_weights: np.ndarray, params: Params) -> np.ndarray:
    if params.robust:
        return np.quantile(values, [0.5], weights=sample_weights, method="inverted_cdf")
    return np.array([np.average(values, weights=sample_weights)])
