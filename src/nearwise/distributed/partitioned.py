"""A model whose neighbours are on the workers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np
from dask.delayed import Delayed
from msgspec.structs import replace

from nearwise.data.dataset import Dataset
from nearwise.data.table import Table
from nearwise.diagnostics.explain.far import FarCheck
from nearwise.diagnostics.extent import Extent
from nearwise.distributed.rows import Rows
from nearwise.distributed.shards import (
    Block,
    BlockModel,
    Found,
    Shard,
    ShardSpec,
    Totals,
    merge,
    require_room,
)
from nearwise.distributed.tasks import constant, each, keep, results, task
from nearwise.errors import InputError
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
from nearwise.learn.nested_cv import OutOfFold, Predictions, join, predict_training_rows
from nearwise.learn.textbook import Sweep, sweep
from nearwise.search import Exclusion

BLOCK_ENTRIES = 2**20  # neighbours that one shard returns at a time
_WIDE = 64  # columns; wider rows make for smaller blocks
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
        params = replace(self.params, n_jobs=self.params.n_jobs or 1, device=device)
        return ShardSpec(self.learned, params, self.totals)

    def blocks(self, queries: int, k: int) -> list[slice]:
        """So many queries, cut so that one block's neighbours take little memory."""
        step = max(1, BLOCK_ENTRIES // k // max(1, self.data.table.values.shape[1] // _WIDE))
        return [slice(start, start + step) for start in range(0, queries, step)]

    def search_task(self, block: Delayed, k: int) -> Delayed:
        """A task for the block's `Found` in all the shards."""
        found = each(Shard.search, self.shards, shared=[block])
        while len(found) > 1:
            found = [task(merge, k, *found[i : i + FAN_IN]) for i in range(0, len(found), FAN_IN)]
        return found[0]

    def fetch_tasks(self, block: Delayed, found: Delayed) -> list[Delayed]:
        return each(Shard.fetch, self.shards, shared=[block, found])

    def excerpt(
        self, values: np.ndarray, k: int, ids: Sequence[str] = (), most: int | None = None
    ) -> Rows:
        """The queries' k nearest rows with their ties, and the rest of what `Shard.excerpt` adds.

        Under weights that look beyond the neighbours, the next nearest rows come too.
        """
        self._require_whole_rows()
        none, needed = np.empty(0, np.int64), k
        entries, beyond = [(none, none)], self.learned.rule.looks_beyond and most is None
        k += beyond
        while len(values):
            short = []
            for part in self.blocks(len(values), k):
                block = Block(values[part], [Rule(k)])
                [found] = results([self.search_task(constant(block), k)])
                entries.append((found.points, found.counts.clip(max=most)))
                points, counts = np.hstack(entries)
                require_room(points, counts, values.shape[1])
                short.append(beyond & (k < self.totals.rows) & (_before_last_tie(found) < needed))
            values, k = values[np.concatenate(short)], 2 * k
        points = np.unique(np.hstack(entries)[0])
        return Rows.join(results(each(Shard.excerpt, self.shards, shared=[points, most, ids])))

    def _require_whole_rows(self) -> None:
        if self.totals.mean_weight is None:
            raise InputError(
                "This folder is from nearwise 0.3 or earlier, which saved too little of each row "
                "for neighbours, explanations and intervals. Fit the model again."
            )

    def map_batches(
        self,
        function: Callable[[QueryBatch], Result],
        values: np.ndarray,
        rules: Sequence[Rule],
        exclusion: Exclusion | None = None,
        detail: Detail = Detail.POOLED,
    ) -> list[Result]:
        """Search on the workers, a block at a time, and call `function` here."""
        if detail > Detail.POOLED:
            self._require_whole_rows()
        return [
            result
            for part in self.blocks(len(values), max(rule.k for rule in rules))
            for result in self._map_part(function, values, part, rules, exclusion, detail)
        ]

    def holder(self, batch: QueryBatch) -> KNN:
        assert isinstance(batch, _BlockBatch)
        return batch.model

    def estimates(
        self,
        rules: Sequence[Rule],
        batch: QueryBatch,
        weigh_by: Callable[[Rule], Weighting] | None = None,
    ) -> Iterator[np.ndarray]:
        return self.holder(batch).estimates(rules, batch, weigh_by)

    def _map_part(
        self,
        function: Callable[[QueryBatch], Result],
        values: np.ndarray,
        part: slice,
        rules: Sequence[Rule],
        exclusion: Exclusion | None,
        detail: Detail,
    ) -> list[Result]:
        excluded = exclusion and exclusion.take(part)._replace(keys=np.empty(0), groups=None)
        block = Block(values[part], rules, excluded, detail)
        sent = constant(block)
        found = self.search_task(sent, max(rule.k for rule in rules))
        if detail > Detail.POOLED:
            found = task(_if_room, found, values.shape[1])
        merged, *rows = results([found, *self.fetch_tasks(sent, found)])
        answering = BlockModel(self.spec(), merged, rows)

        def call(plain: QueryBatch) -> Result:
            batch = _BlockBatch(
                plain.voters._replace(queries=plain.queries + part.start), *plain[1:]
            )
            batch.model = answering
            return function(batch)

        return answering.map_batches(call, block.values, rules, excluded, detail)


def _if_room(found: Found, width: int) -> Found:
    require_room(found.points, found.counts, width)
    return found


def _before_last_tie(found: Found) -> np.ndarray:
    """(m,) how many of each query's rows are nearer than those that tie for its last place."""
    last = np.zeros(len(found.slack))
    np.maximum.at(last, found.queries, found.distances)
    is_nearer = found.distances < (last * (1 - found.relative) - found.slack)[found.queries]
    return np.bincount(found.queries, found.counts * is_nearer, len(last))


class _ScoredFolds(OutOfFold):
    """The models and rows that intervals are calibrated on: those that the scores come from."""

    def __init__(self, model: "Partitioned") -> None:
        super().__init__(model.fit)
        self._model = model

    def models(self) -> Iterable[tuple[KNN, Dataset]]:
        return self._model.fold_models()


class Partitioned:
    """A fitted model and its scores. `fits` can predict, but its table is only the sample.

    Parameters
    ----------
    fits : FitSet
        One fit, whose rows are those that k is scored on.
    totals : Totals
    rows : sequence of Delayed
        Each partition's `Rows`.
    """

    def __init__(self, fits: FitSet, totals: Totals, rows: Sequence[Delayed]) -> None:
        self.fits, self.totals, self.fit = fits, totals, fits.fits[0]
        self.model = self.fit.knn = ShardedModel(self.fit, totals, rows)
        self.fit.out_of_fold = _ScoredFolds(self)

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
        # Every row of a fold may use the rest of the sample.
        return join(predict_training_rows(model, data) for model, data in self.fold_models())

    def fold_models(self) -> Iterable[tuple[KNN, Dataset]]:
        """Each fold of the sample, with a model whose k the other folds chose."""
        if self._whole is not None:
            return self._whole.fits[0].out_of_fold.models()
        if len(self._candidates()) == 1 or len(self._sweeps) < 2:
            return [(self.model, self.fit.data)]
        models = []
        for fold, test in enumerate(self._folds):
            others = (part for other, part in self._sweeps.items() if other != fold)
            rule = reduce(Sweep.plus, others).best()
            models.append((self.model.with_rule(rule), self.fit.data.take(test)))
        return models

    @cached_property
    def extent(self) -> Extent:
        """Of all the rows: the sample's, and the shards' that show an extreme, blank or level."""
        table = self.fit.data.table
        extent = Extent(table, self.fit.params)
        if len(table) == self.totals.rows:
            return extent
        found = np.vstack(results(each(_shard_edges, self.model.shards, shared=[extent])))
        values = np.vstack([table.values, _edges(found, extent)])
        return Extent(Table(table.fields, values), self.fit.params)

    @cached_property
    def far_check(self) -> FarCheck:
        return FarCheck(self.fit, self.extent)

    @cached_property
    def _whole(self) -> FitSet | None:
        """The ordinary model, if the table is so small that the sample is all of it."""
        if len(self.fit.data) < self.totals.rows:
            return None
        return self.fits.with_params(device="cpu")

    @cached_property
    def _folds(self) -> list[np.ndarray]:
        """Of the scored rows, which may all be of one time or group. Folds only choose k."""
        data, seed = self.fit.data, self.fit.params.random_state
        keys = data.groups if data.separation == "time" else data.keys
        if keys is None or not np.ptp(keys):
            keys = np.arange(len(data))
        if keys is not data.keys:
            data = replace(data, separation="groups", keys=keys, groups=None)
        return [test for _, test in folds(data, OUTER_FOLDS, seed)]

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


def _shard_edges(shard: Shard, extent: Extent) -> np.ndarray:
    return _edges(shard.model.data.table.values, extent)


def _edges(values: np.ndarray, extent: Extent) -> np.ndarray:
    """A few of the rows, which between them have each column's ends, levels and a blank."""
    chosen = []
    for field, column in zip(extent.table.fields, extent.measured(values).T, strict=True):
        is_blank = np.isnan(column)
        if field.has_levels:
            chosen += np.unique(column, return_index=True)[1].tolist()
        elif not is_blank.all():
            chosen += [np.nanargmin(column), np.nanargmax(column)]
        chosen.append(is_blank.argmax())
    return values[np.unique(chosen)]
