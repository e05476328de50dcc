"""A model whose neighbours are on the workers."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, reduce
from typing import Any, NoReturn

import numpy as np
from dask.delayed import Delayed
from msgspec.structs import replace

from nearwise.cluster.block_model import BlockModel
from nearwise.cluster.shards import Block, Shard, ShardSpec, Totals, merge
from nearwise.cluster.tasks import constant, each, keep, results, task
from nearwise.errors import InputError
from nearwise.model.file import on_machine
from nearwise.model.fit import Fit
from nearwise.model.fitset import FitSet
from nearwise.model.model import Model, QueryBatch, Result
from nearwise.rules.rule import Rule
from nearwise.rules.voters import Detail
from nearwise.scoring import evaluation, scores
from nearwise.search import Exclusion
from nearwise.selection import textbook
from nearwise.selection.splitting import TRIAL_FOLDS, folds
from nearwise.selection.sweep import Sweep, sweep

BLOCK_ENTRIES = 2**20  # neighbours that one shard returns at a time
FAN_IN = 8


class _BlockBatch(QueryBatch):
    model: BlockModel


class ShardedModel(Model):
    """Its `cases` are only the sample that is scored. Its neighbours are all the table's rows."""

    def __init__(self, fit: Fit, totals: Totals, rows: Sequence[Delayed]) -> None:
        self.cases, self.recipe, self.settings = fit.cases, fit.recipe, fit.settings
        self.totals = totals
        own = Model(fit.cases, fit.recipe, self.spec().settings).training
        self.training = own._replace(prior=np.array(totals.prior))
        spec = self.spec(fit.settings.device)
        self.shards = keep(each(Shard, rows, range(len(rows)), shared=[spec]))

    def spec(self, device: str = "cpu") -> ShardSpec:
        """Dask runs a task on every core, so each takes one thread unless told otherwise."""
        settings, cases = self.settings, self.cases
        settings = replace(settings, n_jobs=settings.n_jobs or 1, device=device)
        return ShardSpec(cases.table.fields, cases.response, self.recipe, settings, self.totals)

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

    def estimates(self, rules: Sequence[Rule], batch: QueryBatch) -> Iterator[np.ndarray]:
        assert isinstance(batch, _BlockBatch)
        return batch.model.estimates(rules, batch)

    def _map_part(
        self,
        function: Callable[[QueryBatch], Result],
        values: np.ndarray,
        part: slice,
        rules: Sequence[Rule],
        exclusion: Exclusion | None,
        detail: Detail,
    ) -> list[Result]:
        barred = exclusion and exclusion.take(part)
        block = Block(values[part], rules, barred and (barred.low, barred.high))
        found, fetched = self.search_tasks(constant(block), max(rule.k for rule in rules))
        merged, *rows = results([found, *fetched])
        answering = BlockModel(self.spec(), merged, rows)

        def call(plain: QueryBatch) -> Result:
            batch = _BlockBatch(
                plain.voters._replace(queries=plain.queries + part.start), *plain[1:]
            )
            batch.model = answering
            return function(batch)

        return answering.map_batches(call, block.values, rules, barred, detail)


class Partitioned:
    """A fitted model and its scores. `fits` can predict, but its table is only the sample."""

    def __init__(self, fits: FitSet, totals: Totals, rows: Sequence[Delayed]) -> None:
        self.fits, self.totals, self.fit = fits, totals, fits.fits[0]
        self.model = self.fit.model = ShardedModel(self.fit, totals, rows)

    def __reduce__(self) -> NoReturn:
        raise InputError(
            "A model fitted on a Dask dataframe cannot be pickled or copied, because its rows are "
            "on the workers. Save it to a folder and load that."
        )

    def choose_rule(self) -> None:
        """Score k on the sample, with all rows as its neighbours, and keep the best."""
        if len(self._candidates()) > 1 and self._sweeps:
            choice = reduce(Sweep.plus, self._sweeps.values())
            self.model = self.fit.model = self.model.with_rule(choice.best())  # type: ignore[assignment]
            self.fit.recipe, self.fit.memo["choice"] = self.model.recipe, choice

    def score_table(self) -> dict[str, Any]:
        if self._whole is not None:
            return scores.score_table(self._whole)
        return scores.split_scores(self.fit, "training")

    @cached_property
    def held_out(self) -> evaluation.Predicted:
        """The sample's predictions, each under a k that the other folds chose."""
        if self._whole is not None:
            return evaluation.honest(self._whole, self.fit.cases.response)
        if len(self._candidates()) == 1 or not self._sweeps:
            return evaluation.try_on(self.model, self.fit.cases)
        parts = []
        for fold, held in enumerate(self._folds):
            others = (part for other, part in self._sweeps.items() if other != fold)
            rule = reduce(Sweep.plus, others).best()
            parts.append(evaluation.try_on(self.model.with_rule(rule), self.fit.cases.take(held)))
        return evaluation.join(parts)

    @cached_property
    def _whole(self) -> FitSet | None:
        """The ordinary model, if the table is so small that the sample is all of it."""
        if len(self.fit.cases) < self.totals.rows:
            return None
        return on_machine(self.fits, self.fit.settings.n_jobs)

    @cached_property
    def _folds(self) -> list[np.ndarray]:
        seed = self.fit.settings.random_state
        return [held for _, held in folds(self.fit.cases, TRIAL_FOLDS, seed)]

    @cached_property
    def _sweeps(self) -> dict[int, Sweep]:
        rules, parts = self._candidates(), map(self.fit.cases.take, self._folds)
        return {fold: sweep([(self.model, cases)], rules) for fold, cases in enumerate(parts)}

    def _candidates(self) -> list[Rule]:
        fit, settings = self.fit, self.fit.settings
        if not settings.automatic:
            return textbook.candidate_rules(fit.cases, fit.splits, settings)
        if settings.n_neighbors != "auto" or self._whole is not None:
            return [fit.recipe.rule]
        most = np.inf if settings.max_neighbors == "auto" else settings.max_neighbors
        return [rule for rule in scores.rules_by_k(fit) if rule.k <= most]
