"""Neighbours and explanations of a partitioned model, by the code that serves one machine.

An *excerpt* is an ordinary `FitSet` of just the rows that some queries can reach. Its search finds
what a search of the whole table would, so all that is read off the neighbours is the same. What a
check needs to know of the table as a whole, it takes from the shards or from the scored sample.
"""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from nearwise.data.dataset import Response
from nearwise.data.schema import Queries
from nearwise.data.table import Column, Field, Table, label_of
from nearwise.diagnostics.audit.rows import OutcomeChecker
from nearwise.diagnostics.explain.checks import largest_k_tried
from nearwise.diagnostics.explain.evidence import Evidence
from nearwise.diagnostics.explain.explainer import Explainer, Explainers
from nearwise.diagnostics.explain.without import one_or_many, struck_rows
from nearwise.diagnostics.per_fit import PerFit
from nearwise.distributed.partitioned import Partitioned
from nearwise.distributed.rows import Rows
from nearwise.distributed.shards import PartialModel, Shard, ShardSpec
from nearwise.distributed.tasks import each, results
from nearwise.knn.model import KNN
from nearwise.learn.conformal.calibrator import Calibrator
from nearwise.learn.cross_validation import split
from nearwise.learn.fit import Fit
from nearwise.learn.fitset import FitSet, Found, nearest_rows
from nearwise.search.checks import require_k


class _ExcerptFit(Fit, kw_only=True):
    spec: ShardSpec

    @cached_property
    def knn(self) -> KNN:
        return PartialModel(self.data.take(self.pool), self.spec)


class Excerpt(FitSet, kw_only=True):
    """Its rows keep their numbers in the whole table, and its ranges the model's calibration."""

    model: Partitioned

    @classmethod
    def of(cls, model: Partitioned, rows: Rows) -> "Excerpt":
        data, whole, schema = rows.data, model.fit, model.fits.schema
        splits, spec = split(data, "loo", 0), model.model.spec()
        fit = _ExcerptFit(spec.params, data, splits, whole.learned, spec=spec)
        columns = []
        if rows.ids is not None:
            labels = np.unique(rows.ids[rows.ids != ""])
            codes = np.where(rows.ids == "", np.nan, np.searchsorted(labels, rows.ids))
            columns = [Column(Field(schema.roles["id"], "category", (*labels.tolist(),)), codes)]
        return cls(schema, data.table, Table.of(columns, len(data)), (fit,), model=model)

    @property
    def n_rows(self) -> int:
        return self.model.totals.table_rows

    def positions(self, rows: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.fits[0].data.rows, rows)

    def calibrator(self, fit: Fit) -> Calibrator:
        return self.model.fits.calibrator(fit)

    def route(
        self, response: Response, queries: Queries, calibrated: bool = False
    ) -> Iterator[tuple[Fit, np.ndarray]]:
        if calibrated:
            return self.model.fits.route(response, queries, calibrated)
        return super().route(response, queries)


def kneighbors(model: Partitioned, queries: Queries, k: int | None) -> Found:
    """As `nearest_rows`, a block of queries at a time."""
    k = require_k(model.fit.learned.rule.k if k is None else k, model.totals.rows, "rows")
    found = [(np.empty((0, k)), np.empty((0, k), np.int64))]
    for block in model.model.blocks(len(queries.values), k):
        asked = queries.take(block)
        excerpt = Excerpt.of(model, model.model.excerpt(asked.values, k, most=k))
        found.append(nearest_rows(excerpt, excerpt.responses[0], asked, k))
    distances, rows = map(np.concatenate, zip(*found, strict=True))
    return distances, rows


class TableExplainer:
    """Makes the explainers of each set of queries, and keeps what all of them share."""

    def __init__(self, model: Partitioned) -> None:
        self.model, self.sample = model, Explainer(model.fits.with_params(device="cpu").fits[0])

    def explainers(self, values: np.ndarray, without: Any, first: int) -> Explainers:
        """For queries with these values. `without` and `first` are as for `Explainers.without`."""
        model, ids, struck = self.model, [], np.empty(0, np.int64)
        if without is not None:
            items = one_or_many(without)
            ids = list(map(label_of, items)) if "id" in model.fits.schema.roles else []
            named = Excerpt.of(model, model.model.excerpt(values[:0], 1, ids))
            struck = struck_rows(named, items, first)
            struck = named.fits[0].data.rows[struck] if ids else struck
        k = largest_k_tried(model.fit.learned.rule) + len(struck)
        return _Explainers(Excerpt.of(model, model.model.excerpt(values, k, ids)), struck, self)

    @cached_property
    def moments(self) -> np.ndarray:
        """The means over all rows of what `_moments` sums."""
        centre, shards = self.model.totals.prior[0], self.model.model.shards
        sums = results(each(_moments, shards, shared=[centre]))
        return np.sum(sums, axis=0) / self.model.totals.rows


def _moments(shard: Shard, centre: float) -> list[float]:
    """The weighted votes' first two about a centre; the given weights, and those × exposure."""
    data, outcomes = shard.model.data, shard.model.training.outcomes
    votes = [outcomes.sample_weights @ (outcomes.values - centre) ** power for power in (1, 2)]
    return [*votes, data.weights.sum(), data.weights @ data.sizes]


class _Explainers(Explainers):
    def __init__(self, fits: Excerpt, struck: np.ndarray, table: TableExplainer) -> None:
        PerFit.__init__(self, fits, partial(_Explainer, struck=struck, table=table))


class _Explainer(Explainer):
    """An excerpt's rows lie around the queries, so they cannot show what is usual in the table."""

    def __init__(self, fit: Fit, struck: np.ndarray, table: TableExplainer) -> None:
        super().__init__(fit, struck)
        self._table, self.far = table, table.model.far_check

    @cached_property
    def usual_spread(self) -> float:
        return self._table.sample.usual_spread

    @cached_property
    def column_spreads(self) -> list[float]:
        return self._table.sample.column_spreads

    @cached_property
    def evidence(self) -> Evidence:
        mean, square, weight, exposure = self._table.moments
        return Evidence(self.fit, square - mean**2, exposure / weight)

    @cached_property
    def _checker(self) -> OutcomeChecker:
        return self._table.sample._checker
