"""Predicting on the workers: a Dask dataframe lazily, or rows in memory by a replicated model."""

import math
from collections.abc import Callable
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.dataframe.utils import make_meta
from dask.delayed import Delayed

from nearwise.data.dataset import Response, to_amounts
from nearwise.data.frame import Frame
from nearwise.data.schema import Queries
from nearwise.distributed.partitioned import Partitioned
from nearwise.distributed.shards import Block, BlockModel, Found, ShardSpec
from nearwise.distributed.tasks import constant, each, keep, results, task
from nearwise.errors import InputError
from nearwise.knn.model import KNN
from nearwise.learn.fitset import FitSet
from nearwise.search import Exclusion

_TASK_QUERIES = 4096  # enough work to outweigh the cost of a task
_ENTRIES_PER_ROW = 16  # that a shard returns for one block, per row of the whole partition
Estimates = list[np.ndarray]  # by response: amounts or class probabilities


def _for_workers(fits: FitSet) -> FitSet:
    """Without its indexes, which each worker builds once, and with one thread for each task."""
    return fits.with_params(n_jobs=fits.params.n_jobs or 1)


def replicate(fits: FitSet) -> FitSet:
    """The same fits, whose estimates of new rows are made on the workers."""
    [copy], here = keep([constant(_for_workers(fits))]), fits.with_params(device="cpu")
    for number, fit in enumerate(here.fits):
        fit.knn = model = _Replicated(fit.data.take(fit.pool), fit.learned, fit.params)
        model.copy, model.number = copy, number
    return here


class _Replicated(KNN):
    copy: Delayed
    number: int

    def estimate(
        self,
        values: np.ndarray,
        exclusion: Exclusion | None = None,
        finish: Callable[[np.ndarray], np.ndarray] = np.asarray,
    ) -> np.ndarray:
        if exclusion is not None:
            return super().estimate(values, exclusion, finish)
        blocks = np.array_split(values, len(values) // _TASK_QUERIES + 1)
        parts = results(each(_estimate, blocks, shared=[self.copy, self.number]))
        return finish(np.concatenate(parts))


def _estimate(values: np.ndarray, fits: FitSet, number: int) -> np.ndarray:
    return fits.fits[number].knn.estimate(values)


def predict(model: FitSet | Partitioned, data: Any) -> Any:
    """A series, or a dataframe with a column per response, under `data`'s index."""
    return _lazily(model, data, _predictions)


def predict_proba(model: FitSet | Partitioned, data: Any) -> list[Any]:
    """By response, a dataframe with a column per class."""
    fits = model.fits if isinstance(model, Partitioned) else model
    return [_lazily(model, data, _probabilities, i) for i in range(len(fits.responses))]


def _lazily(model: FitSet | Partitioned, data: Any, present: Any, *arguments: Any) -> Any:
    fits = model.fits if isinstance(model, Partitioned) else model
    empty = make_meta(data)
    fits.schema.queries(Frame(empty))  # so that a missing column is met now
    shipped, responses = constant(_for_workers(fits)), fits.responses
    nothing = [np.empty((0, len(r.classes)) if r.classes else 0) for r in responses]
    meta = present(nothing, empty, responses, *arguments)
    answered = None
    if isinstance(model, Partitioned):
        parts, spec = data.to_delayed(), constant(model.model.spec())
        queries = each(_read, parts, range(len(parts)), shared=[shipped])
        estimates = [_across_shards(model, spec, asked) for asked in queries]
        if data.known_divisions:
            shown = each(present, estimates, parts, shared=[responses, *arguments])
            return dd.from_delayed(shown, meta, data.divisions, verify_meta=False)
        answered = task(_by_fingerprint, *each(_fingerprinted, queries, estimates))
    # Dask then knows that the partitions match. Otherwise `assign` would join them by index, and
    # pair the wrong rows wherever files each start again at 0.
    return data.map_partitions(
        _answer, shipped, answered, present, *arguments, meta=meta, enforce_metadata=False
    )


def _answer(
    part: pd.DataFrame,
    fits: FitSet,
    answered: tuple[np.ndarray, np.ndarray] | None,
    present: Any,
    *arguments: Any,
    partition_info: Any = None,
) -> Any:
    queries = _read(part, partition_info["number"], fits)
    if answered is None:
        estimates = [fits.estimate(response, queries) for response in fits.responses]
    else:
        (known, answers), wanted = answered, queries.fingerprints()
        places = np.searchsorted(known, wanted)
        if not np.array_equal(known.take(places, mode="clip"), wanted):
            raise InputError("The table changed while it was being predicted. Persist it first.")
        estimates = [answers[places]]
    return present(estimates, part, fits.responses, *arguments)


def _fingerprinted(queries: Queries, estimates: Estimates) -> tuple[np.ndarray, np.ndarray]:
    return queries.fingerprints(), estimates[0]


def _by_fingerprint(*parts: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """By content and not by position, because Dask may later fuse the partitions differently."""
    fingerprints, estimates = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    known, first = np.unique(fingerprints, return_index=True)
    return known, estimates[first]


def _read(part: pd.DataFrame, number: int, fits: FitSet) -> Queries:
    return fits.schema.queries(Frame(part, lambda row: f"partition {number}, row {row}"))


def _across_shards(model: Partitioned, spec: Delayed, queries: Delayed) -> Delayed:
    """A partition's length is not known yet, but a larger k can cut it into more blocks."""
    rule, blocks = model.fit.learned.rule, []
    count = math.ceil(rule.k / _ENTRIES_PER_ROW)
    for number in range(count):
        block = task(_block, queries, number, count, spec)
        found = model.model.search_task(block, rule.k)
        fetched = model.model.fetch_tasks(block, found)
        blocks.append(task(_estimate_block, spec, block, found, *fetched))
    return task(_amounts, queries, *blocks)


def _block(queries: Queries, number: int, count: int, spec: ShardSpec) -> Block:
    return Block(np.array_split(queries.values, count)[number], [spec.learned.rule])


def _estimate_block(spec: ShardSpec, block: Block, found: Found, *fetched: Any) -> np.ndarray:
    return BlockModel(spec, found, fetched).estimate(block.values)


def _amounts(queries: Queries, *blocks: np.ndarray) -> Estimates:
    return [to_amounts(np.concatenate(blocks), queries.exposures)]


def _predictions(estimates: Estimates, part: pd.DataFrame, responses: list[Response]) -> Any:
    columns = {r.name: r.restore(r.decide(e)) for r, e in zip(responses, estimates, strict=True)}
    table = pd.DataFrame(columns, part.index)
    return table if len(responses) > 1 else table.iloc[:, 0].rename("prediction")


def _probabilities(
    estimates: Estimates, part: pd.DataFrame, responses: list[Response], which: int
) -> pd.DataFrame:
    return pd.DataFrame(estimates[which], part.index, list(responses[which].classes))
