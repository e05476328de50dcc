"""A model whose neighbours are on the workers."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np
from dask.delayed import Delayed
from msgspec.structs import replace

from nearwise.distributed.shards import Block, BlockModel, Shard, ShardSpec, Totals, merge
from nearwise.distributed.tasks import constant, each, keep, results, task
from nearwise.evaluate import by_k as scores
from nearwise.evaluate.out_of_fold import scored_predictions
from nearwise.knn.model import KNN, QueryBatch, Result
from nearwise.knn.rule import Rule
from nearwise.knn.voters import Detail
from nearwise.knn.weights import Weighting
from nearwise.learn import textbook
from nearwise.learn.cross_validation import OUTER_FOLDS, folds
from nearwise.learn.fit import Fit
from nearwise.learn.fitset import FitSet
from nearwise.learn.nested_cv import Predictions, join, predict_out_of_fold
from nearwise.learn.textbook import Sweep, sweep
from nearwise.search import Exclusion

BLOCK_ENTRIES = 2**20  # neighbours that one shard returns at a time
FAN_IN = 8  # lists of neighbours that one task merges


class _BlockBatch(QueryBatch):
    model: BlockModel


class ShardedModel(KNN):
    """Its `data` are only the sample that is scored. Its neighbours are all the table's rows."""

    def __init__(self, fit: Fit, totals: Totals, rows: Sequence[Delayed]) -> None:
        self.data, self.learned, self.params = fit.data, fit.learned, fit.params
        self.totals = totals
        own = KNN(fit.data, fit.learned, self.spec().params).training
        self.training = own._replace(prior=np.array(totals.prior))
        spec = self.spec(fit.params.device)
        self.shards = keep(each(Shard, rows, range(len(rows)), shared=[spec]))

    def spec(self, device: str = "cpu") -> ShardSpec:
        """Dask runs a task on every core, so each takes one thread unless told otherwise."""
        params, data = self.params, self.data
        params = replace(params, n_jobs=params.n_jobs or 1, device=device)
        return ShardSpec(data.table.fields, data.response, self.learned, params, self.totals)

    def search_tasks(self, block: Delayed, k: int) -> tuple[Delayed, list[Delayed]]:
        """Tasks for the last two arguments of the block's `BlockModel`."""
        found = each(Shard.search, self.shards, shared=[block])
        while len(found) > 1:
            found = [task(merge, k, *found[i : i + FAN_IN]) for i in range(0, len(found), FAN_IN)]
        return found[0], each(Shard.rows_found, self.shards, shared=found)

    def map_batches(
        self,
        function: Callable[[QueryBatch], Result],
        values: np.ndarray,
        rules: Sequence[Rule],
        exclusion: Exclusion | None = None,
        detail: Detail = Detail.POOLED,
    ) -> list[Result]:
        """Search on the workers, a block at a time, and call `function` here."""
        step = max(1, BLOCK_ENTRIES // max(rule.k for rule in rules))
        return [
            result
            for start in range(0, len(values), step)
            for result in self._map_part(
                function, values, slice(start, start + step), rules, exclusion, detail
            )
        ]

    def estimates(
        self,
        rules: Sequence[Rule],
        batch: QueryBatch,
        weigh_by: Callable[[Rule], Weighting] | None = None,
    ) -> Iterator[np.ndarray]:
        assert isinstance(batch, _BlockBatch)
        return batch.model.estimates(rules, batch, weigh_by)

    def _map_part(
        self,
        function: Callable[[QueryBatch], Result],
        values: np.ndarray,
        part: slice,
        rules: Sequence[Rule],
        exclusion: Exclusion | None,
        detail: Detail,
    ) -> list[Result]:
        excluded = exclusion and exclusion.take(part)
        block = Block(values[part], rules, excluded and (excluded.low, excluded.high))
        found, fetched = self.search_tasks(constant(block), max(rule.k for rule in rules))
        merged, *rows = results([found, *fetched])
        answering = BlockModel(self.spec(), merged, rows)

        def call(plain: QueryBatch) -> Result:
            batch = _BlockBatch(
                plain.voters._replace(queries=plain.queries + part.start), *plain[1:]
            )
            batch.model = answering
            return function(batch)

        return answering.map_batches(call, block.values, rules, excluded, detail)


class Partitioned:
    """A fitted model and its scores. `fits` can predict, but its table is only the sample.

    Parameters
    ----------
    fits : FitSet
        One fit, whose rows are those that k is scored on.
    totals : Totals
    rows : sequence of Delayed
        Each partition's matrix of rows, as `shards` lays it out.
    """

    def __init__(self, fits: FitSet, totals: Totals, rows: Sequence[Delayed]) -> None:
        self.fits, self.totals, self.fit = fits, totals, fits.fits[0]
        self.model = self.fit.knn = ShardedModel(self.fit, totals, rows)

    def choose_rule(self) -> None:
        """Score k on the sample, with all rows as its neighbours, and keep the best."""
        if len(self._candidates()) > 1 and self._sweeps:
            choice = reduce(Sweep.plus, self._sweeps.values())
            self.model = self.fit.knn = self.model.with_rule(choice.best())  # type: ignore[assignment]
            self.fit.learned, self.fit.sweep = self.model.learned, choice

    def summary(self) -> tuple[int, int, Predictions]:
        """The numbers of rows and of partitions, and the sample's out-of-fold predictions."""
        return self.totals.rows, len(self.model.shards), self.held_out

    def score_table(self) -> dict[str, Any]:
        if self._whole is not None:
            return scores.score_table(self._whole)
        return scores.split_scores(self.fit, "training")

    @cached_property
    def held_out(self) -> Predictions:
        """The sample's predictions, each under a k that the other folds chose."""
        if self._whole is not None:
            return scored_predictions(self._whole, self.fit.data.response)
        if len(self._candidates()) == 1 or not self._sweeps:
            return predict_out_of_fold(self.model, self.fit.data)
        parts = []
        for fold, test in enumerate(self._folds):
            others = (part for other, part in self._sweeps.items() if other != fold)
            rule = reduce(Sweep.plus, others).best()
            parts.append(predict_out_of_fold(self.model.with_rule(rule), self.fit.data.take(test)))
        return join(parts)

    @cached_property
    def _whole(self) -> FitSet | None:
        """The ordinary model, if the table is so small that the sample is all of it."""
        if len(self.fit.data) < self.totals.rows:
            return None
        return self.fits.with_params(device="cpu")

    @cached_property
    def _folds(self) -> list[np.ndarray]:
        seed = self.fit.params.random_state
        return [test for _, test in folds(self.fit.data, OUTER_FOLDS, seed)]

    @cached_property
    def _sweeps(self) -> dict[int, Sweep]:
        rules, parts = self._candidates(), map(self.fit.data.take, self._folds)
        return {fold: sweep([(self.model, data)], rules) for fold, data in enumerate(parts)}

    def _candidates(self) -> list[Rule]:
        fit, params = self.fit, self.fit.params
        if not params.automatic:
            return textbook.candidate_rules(fit.data, fit.splits, params)
        if params.n_neighbors != "auto" or self._whole is not None:
            return [fit.learned.rule]
        limit = np.inf if params.max_neighbors == "auto" else params.max_neighbors
        return [rule for rule in fit.rules_by_k() if rule.k <= limit]
