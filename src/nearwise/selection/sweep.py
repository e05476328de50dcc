"""Scoring many rules from one search."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from nearwise.compiling import kernel
from nearwise.model.cases import Cases
from nearwise.model.model import Model, QueryBatch
from nearwise.rules.rule import Rule
from nearwise.selection.losses import loss_function_for
from nearwise.space.hashing import hash_rows

_EQUAL_SCORES = 1e-10  # relative; the order of addition must not choose k
_BLOCKS = 32  # rows are dealt into these, and the blocks' differences measure the noise


class Sweep(NamedTuple):
    """Weighted sums over the rows scored, so that the sweeps of several splits add up."""

    rules: Sequence[Rule]
    totals: dict[str, np.ndarray]  # (rules,) by loss
    rows: np.ndarray  # the count, and the sums of w, wy and wy² about the first pool's mean
    blocks: np.ndarray = np.zeros((1, _BLOCKS))  # by block: each rule's total loss, then the weight

    def mean(self, name: str) -> np.ndarray:
        with np.errstate(invalid="ignore"):  # no row could be scored
            return self.totals[name] / self.rows[1]

    def standard_errors(self, reference: int) -> np.ndarray:
        """(rules,) of each mean loss minus that of the reference rule, on the same rows."""
        weights, used = self.blocks[-1], np.count_nonzero(self.blocks[-1])
        if used < 2:
            return np.full(len(self.rules), np.nan)
        gaps = self.blocks[:-1] - self.blocks[reference]
        residuals = gaps - np.outer(gaps.sum(axis=1), weights / weights.sum())
        return np.sqrt((residuals**2).sum(axis=1) * used / (used - 1)) / weights.sum()

    def best(self) -> Rule:
        """The first of the rules with the lowest loss."""
        losses = self.totals["loss"]
        lowest = losses <= losses.min() + _EQUAL_SCORES * abs(losses.min())
        return self.rules[int(lowest.argmax())]

    def plus(self, other: "Sweep") -> "Sweep":
        totals = {name: self.totals.get(name, 0) + total for name, total in other.totals.items()}
        return Sweep(self.rules, totals, self.rows + other.rows, self.blocks + other.blocks)


def sweep(
    trials: Iterable[tuple[Model, Cases]], rules: Sequence[Rule], own_rule: bool = False
) -> Sweep:
    """Score the rules on each model's cases. A case that may use no row is not scored.

    With `own_rule`, each model keeps its rule, and only k is taken from `rules`.
    """
    whole, origin, unit = Sweep(rules, {}, np.zeros(4)), None, 1.0
    for model, cases in trials:
        if origin is None:
            origin, unit = float(model.cases.outcomes.mean()), float(model.cases.weights.max())
        tried = [replace(model.recipe.rule, k=rule.k) for rule in rules] if own_rule else rules
        for part in _sweep_one(model, cases, tried, origin, unit):
            whole = whole.plus(part)
    return whole


def _sweep_one(
    model: Model, cases: Cases, rules: Sequence[Rule], origin: float, unit: float
) -> list[Sweep]:
    loss_function = loss_function_for(model.cases, model.settings)
    alike = (cases.keys,) if cases.separation == "groups" else (cases.table.values, cases.outcomes)
    all_blocks = (hash_rows(*alike) % np.uint64(_BLOCKS)).astype(np.int64)

    def score(batch: QueryBatch) -> Sweep:
        queries = batch.queries
        actual, blocks = cases.outcomes[queries], all_blocks[queries]
        exposures = None if cases.exposures is None else cases.exposures[queries]
        weights = cases.weights[queries] / unit * (np.diff(batch.voters.offsets) > 0)
        sums, by_block = [], np.zeros((len(rules) + 1, _BLOCKS))
        for estimates, totals_by_block in zip(
            model.estimates(rules, batch), by_block, strict=False
        ):
            losses = loss_function.losses(actual, estimates, exposures)
            sums.append(_add_up(tuple(losses.values()), weights, blocks, totals_by_block))
        by_block[-1] = np.bincount(blocks, weights, _BLOCKS)
        moment = weights * (actual - origin)
        rows = np.sum([weights > 0, weights, moment, moment * (actual - origin)], axis=1)
        totals = dict(zip(losses, np.transpose(sums), strict=True))
        return Sweep(rules, totals, rows, by_block)

    return model.map_batches(score, cases.table.values, rules, cases.barred_from(model.cases))


@kernel(fastmath={"reassoc"})
def _add_up(
    losses: tuple[np.ndarray, ...], weights: np.ndarray, blocks: np.ndarray, by_block: np.ndarray
) -> np.ndarray:
    """Each loss's weighted sum. The last one is also added to its rows' blocks."""
    sums = np.empty(len(losses))
    for position in range(len(losses)):
        loss, total = losses[position], 0.0
        for row in range(len(weights)):
            total += weights[row] * loss[row]
        sums[position] = total
    for row in range(len(weights)):
        by_block[blocks[row]] += weights[row] * loss[row]
    return sums
