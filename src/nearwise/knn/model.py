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
from nearwise.knn.rule import Rule, TrainingData, estimates, has_exact_match, weighting_for
from nearwise.knn.scaled import ScaledEncoder
from nearwise.knn.voters import Detail, Voters, draw_ties, gather
from nearwise.knn.weights import Weighting
from nearwise.knn.within import WithinIndex
from nearwise.params import ROBUST, Params
from nearwise.records import require
from nearwise.search import Exclusion, Neighborhoods, NeighborIndex, Tolerance
from nearwise.stats import RELATIVE_TIE
from nearwise.threads import map_in_threads

_EXACT_MATCH_SHARE = 0.9  # of a probability, where copies agree; the rest allows for lookalikes
_BLOCK_CELLS = 1 << 24  # of queries encoded at a time, which bounds the memory of a wide encoder
_TREND_ROWS = 8192  # whose trend one thread works out at a time
Result = TypeVar("Result")


class Learned(Struct, frozen=True):
    """What fitting learned: the encoder, the neighbours' rule, and any correction by a trend.

    It holds nothing per row, so it can index rows that it never saw.
    """

    encoder: ScaledEncoder | LearnedEncoder
    rule: Rule
    correction: Shift | Ratio | Odds | None = None
    drift: Drift | None = None  # whose slope the correction already has

    @property
    def has_trees(self) -> bool:
        return bool(self.correction and self.correction.trend.forest)

    def without_trees(self) -> "Learned":
        """With the whole additive trend in place of its blend with the trees."""
        encoder, correction = self.encoder, self.correction
        if correction is None or (forest := correction.trend.forest) is None:
            return self
        if isinstance(encoder, LearnedEncoder) and encoder.curves.forest:
            encoder = replace(encoder, curves=replace(encoder.curves, forest=None))
        correction = replace(correction, trend=correction.trend.scaled(1 / forest.curve_shares))
        if not isinstance(correction, Odds):
            correction = replace(correction, level=None)
        return replace(self, encoder=encoder, correction=correction)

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
    trend: np.ndarray  # (m, any) and under the model's trend, if it has one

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
        arranged = partial(arrange, point_of_row, data.keys, groups)
        outcomes = arranged(values, sample_weights, n_classes > 0, in_blocks)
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
        shift = learned.correction
        if isinstance(shift, Shift) and params.monotonic_cst and params.robust:
            # A point's rows share their mean trend, which suits a mean. For a median, each must
            # first be moved there from its own.
            rows, moved = outcomes.rows, values.copy()
            own = shift.trend(data.table.values)[rows, 0]
            moved[rows] += shift.strength * (self.trend_by_place - own)
            outcomes = arranged(moved, sample_weights, False, in_blocks)
            self.training = self.training._replace(outcomes=outcomes)

    def with_rule(self, rule: Rule) -> "KNN":
        """The same index under another rule."""
        return self._with(replace(self.learned, rule=rule))

    def with_strength(self, strength: float) -> "KNN":
        """The same index, with more or less of the trend in its correction."""
        if self.learned.correction is None or self.learned.correction.strength == strength:
            return self
        correction = replace(self.learned.correction, strength=strength)
        model = self._with(replace(self.learned, correction=correction))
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

    def estimates(
        self,
        rules: Sequence[Rule],
        batch: QueryBatch,
        weigh_by: Callable[[Rule], Weighting] | None = None,
    ) -> Iterator[np.ndarray]:
        """Each rule's estimates for a batch that was taken for those rules.

        `weigh_by` gives the batch's weighting under a rule, for a caller that keeps them.
        """
        correction, voters, training = self.learned.correction, batch.voters, self.training
        weigh_by = weigh_by or partial(weighting_for, voters=voters, training=training)
        trend, priors = batch.trend, None
        if isinstance(correction, Shift | Ratio):
            voter_trends = self.trend_by_place[voters.starts]
            values, weights = correction.remove(voters.values, voters.sample_weights, voter_trends)
            voters = voters._replace(values=values, sample_weights=weights)
            training, priors = self.detrended, correction.priors(trend)
        summaries = estimates(rules, voters, training, batch.matrix, weigh_by, priors)
        if correction is None:
            return summaries
        if not (isinstance(correction, Odds) and rules[0].exact_match_bonus):
            return (correction.restore(summary, trend) for summary in summaries)
        # The calibration was fitted without copies, so it would understate an exact match.
        share = _EXACT_MATCH_SHARE * has_exact_match(voters)[:, None]
        return (share * vote + (1 - share) * correction.restore(vote, trend) for vote in summaries)

    def holder(self, batch: QueryBatch) -> "KNN":
        """The model that holds a batch's voters: this one, unless its rows are on a cluster."""
        return self

    def batch_of(self, voters: Voters, values: np.ndarray, matrix: np.ndarray) -> QueryBatch:
        """Queries with their voters, and their trend."""
        correction = self.learned.correction
        trend = correction.trend(values) if correction else values[:, :0]
        return QueryBatch(voters, values, matrix, trend)

    @property
    def additive(self) -> "KNN":
        """The model without trees, which remember their rows too well to be tried on them."""
        return self._without_trees if self.learned.has_trees else self

    @cached_property
    def _without_trees(self) -> "KNN":
        learned = self.learned.without_trees()
        if learned.encoder is not self.learned.encoder:
            return KNN(self.data, learned, self.params)
        model = self._with(learned)
        for name in ("trend_by_place", "detrended"):
            vars(model).pop(name, None)
        return model

    def _with(self, learned: Learned) -> "KNN":
        model = copy.copy(self)
        model.learned = learned
        vars(model).pop("_without_trees", None)
        return model

    @cached_property
    def trend_by_place(self) -> np.ndarray:
        """(n,) the trend, ordered as the outcomes are. Rows that share a point share their mean.

        They differ only in columns that the distance ignores, such as monotone ones.
        """
        correction, values = self.learned.correction, self.data.table.values
        assert correction is not None
        blocks = np.array_split(values, 1 + len(values) // _TREND_ROWS)
        outcomes = self.training.outcomes
        trend = np.vstack(map_in_threads(correction.trend, blocks, self.params.n_jobs))
        trend, points = trend[outcomes.rows, 0], self.index.point_of_row[outcomes.rows]
        first, weights = trend[outcomes.first[points]], outcomes.sample_weights + 1e-300
        is_log = isinstance(correction, Ratio)
        gaps = np.expm1(trend - first) if is_log else trend - first
        means = (np.bincount(points, weights * gaps) / np.bincount(points, weights))[points]
        return first + (np.log1p(means) if is_log else means)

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
            _ = self.detrended  # or else every worker would work it out at once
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
                seeds = hash_rows(self._without_monotone(asked), seed=self.params.random_state)
                voters = draw_ties(voters, outcomes, k, seeds)
            voters = voters._replace(queries=chunk.queries + (start or 0))
            return function(self.batch_of(voters, asked, matrix[picks[chunk.queries]]))

        beyond = any(rule.looks_beyond for rule in rules)
        if isinstance(index := self.index, WithinIndex):
            return index.map_within(batch, values, matrix[picks], k, tolerance, exclusion, beyond)
        return index.map_neighborhoods(batch, queries, k, tolerance, exclusion, beyond)

    def _without_monotone(self, values: np.ndarray) -> np.ndarray:
        """What may decide who a row's neighbours are."""
        names = self.data.table.names
        return np.delete(values, [names.index(name) for name in self.params.monotonic_cst], axis=1)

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
