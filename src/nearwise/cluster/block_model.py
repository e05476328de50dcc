"""The rows that a block of queries needs, from all shards, as a small ordinary model."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from nearwise.cluster.shards import COPIES, Found, ShardSpec
from nearwise.model.model import Model, QueryBatch, Result
from nearwise.rules.rule import Rule, TrainingData
from nearwise.rules.voters import Detail, gather
from nearwise.search import Exclusion, Neighborhoods, Tolerance

_BATCH_QUERIES = 4096


class BlockModel(Model):
    """It answers only the block that its rows were fetched for, without another search."""

    def __init__(
        self, spec: ShardSpec, found: Found, fetched: Sequence[tuple[np.ndarray, np.ndarray]]
    ) -> None:
        origins, rows = (np.concatenate(column) for column in zip(*fetched, strict=True))
        super().__init__(spec.cases(rows), spec.recipe, spec.settings)
        self.totals, self.copies, self.found = spec.totals, rows[:, COPIES].copy(), found
        self.training = self.training._replace(
            prior=np.array(self.totals.prior), floor=0.0 if self.totals.never_negative else -np.inf
        )
        # Several entries can name one point: it may have several classes, or be in several shards.
        points = self.index.point_of_row[np.searchsorted(origins, found.points)]
        self.entries = np.sort(np.unique(found.queries << 32 | points, return_index=True)[1])
        self.points = points[self.entries]

    def map_batches(
        self,
        function: Callable[[QueryBatch], Result],
        values: np.ndarray,
        rules: Sequence[Rule],
        exclusion: Exclusion | None = None,
        detail: Detail = Detail.POOLED,
    ) -> list[Result]:
        found, outcomes, n_classes = self.found, self.training.outcomes, self.training.n_classes
        detail = max(Detail.RUNS, detail, *(rule.detail for rule in rules))
        offsets = np.searchsorted(found.queries[self.entries], np.arange(len(values) + 1))
        distances, tolerance = found.distances[self.entries], Tolerance(found.relative, found.slack)
        copies_before = np.append(0, self.copies[outcomes.rows].cumsum()).astype(np.int64)
        results = []
        for start in range(0, len(values), _BATCH_QUERIES):
            queries = np.arange(start, min(start + _BATCH_QUERIES, len(values)))
            own = offsets[start : queries[-1] + 2]
            part = slice(own[0], own[-1])
            chunk = Neighborhoods(
                queries, own - own[0], self.points[part], distances[part], found.beyond[queries]
            )
            voters = gather(chunk, outcomes, tolerance, exclusion, n_classes, detail)
            counts = copies_before[voters.starts + voters.counts] - copies_before[voters.starts]
            asked = values[queries]
            matrix = self.recipe.space.encode(asked)
            results.append(function(QueryBatch(voters._replace(counts=counts), asked, matrix)))
        return results

    @cached_property
    def trend_by_place(self) -> np.ndarray:
        """As in `Model`, but a pooled row counts once for each of its copies."""
        assert self.recipe.correction is not None
        trend, points = (
            self.recipe.correction.trend(self.cases.table.values),
            self.index.point_of_row,
        )
        means = np.bincount(points, trend[:, 0] * self.copies) / np.bincount(points, self.copies)
        return means[points[self.training.outcomes.rows]]

    @cached_property
    def detrended(self) -> TrainingData:
        return super().detrended._replace(prior=np.array(self.totals.detrended_prior))
