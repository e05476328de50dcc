"""The textbook model: scale as told, then choose k by cross-validation."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from nearwise.compiling import kernel
from nearwise.data.dataset import Dataset, Splits, take_optional
from nearwise.data.sampling import hash_rows
from nearwise.knn.model import KNN, Learned, QueryBatch
from nearwise.knn.rule import Rule
from nearwise.knn.scaled import ScaledEncoder, fit_scaled
from nearwise.learn.cross_validation import sample
from nearwise.learn.losses import loss_function_for
from nearwise.params import Params
from nearwise.stats import at_most

# In average rows. None is zero, so that no neighbourhood without claims gets a rate of zero.
_CREDIBILITIES = (1.0, 4.0, 16.0, 64.0, 256.0, 1024.0)
_BLOCKS = 32  # for batch means, which then give a standard error to within about an eighth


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
        """(rules,) of each mean loss minus that of the reference rule, on the same rows.

        They come from batch means and not `mean_and_error`, since the reference is known only once
        the rows' losses are gone, and since a group's rows are not independent.
        """
        weights, used = self.blocks[-1], np.count_nonzero(self.blocks[-1])
        if used < 2:
            return np.full(len(self.rules), np.nan)
        gaps = self.blocks[:-1] - self.blocks[reference]
        residuals = gaps - np.outer(gaps.sum(axis=1), weights / weights.sum())
        return np.sqrt((residuals**2).sum(axis=1) * used / (used - 1)) / weights.sum()

    def best(self) -> Rule:
        """The first of the rules with the lowest loss."""
        losses = self.totals["loss"]
        return self.rules[int(at_most(losses, losses.min()).argmax())]

    def plus(self, other: "Sweep") -> "Sweep":
        totals = {name: self.totals.get(name, 0) + total for name, total in other.totals.items()}
        return Sweep(self.rules, totals, self.rows + other.rows, self.blocks + other.blocks)


def learn_textbook(
    data: Dataset, splits: Splits, params: Params, max_scored: int | None = None
) -> tuple[KNN, Sweep | None]:
    """The final model, and the sweep that chose its rule if there was a choice.

    With `max_scored`, each split is scored on a sample of that size.
    """
    rules = candidate_rules(data, splits, params)
    model = scaled_model(data.take(splits.pool(params.refit)), rules[0], params)
    if len(rules) == 1:
        return model, None
    models = validation_models(model, data, splits) if splits.pairs() else [(model, model.data)]
    if max_scored is not None:
        models = ((m, sample(test, max_scored, params.random_state)) for m, test in models)
    scores = sweep(models, rules)
    return model.with_rule(scores.best()), scores


def scaled_model(data: Dataset, rule: Rule, params: Params) -> KNN:
    """A model whose scaling comes from these rows alone."""
    return KNN(data, Learned(scaled_encoder(data, params), rule), params)


def scaled_encoder(data: Dataset, params: Params) -> ScaledEncoder:
    scale = params.scale
    if params.metric == "mahalanobis" and scale != "rank":
        scale = "standard"  # the same distance, in units that suit the tie tolerance
    keep = params.keeps_constants
    return fit_scaled(data.table, scale, params.feature_weights, keep_constants=keep)


def candidate_ks(splits: Splits, params: Params) -> list[int]:
    """Every k up to `max_neighbors` that each split has the rows for."""
    sizes = [len(training) for training, _ in splits.pairs()]
    available = min(sizes or [len(splits.pool(params.refit)) - 1])
    return list(range(1, max(1, min(params.largest_k, available)) + 1))


def candidate_rules(data: Dataset, splits: Splits, params: Params) -> list[Rule]:
    """The rules that the settings leave to choose from, the smallest k first."""
    given = params.n_neighbors
    ks = candidate_ks(splits, params) if given == "auto" else [given]
    credibilities: tuple[float, ...] = (0.0,) if data.exposures is None else _CREDIBILITIES
    if params.credibility != "auto":
        credibilities = (params.credibility,)
    return [
        Rule(k, params.weights, params.summary, params.ties, credibility)
        for k in ks
        for credibility in credibilities
    ]


def validation_models(model: KNN, data: Dataset, splits: Splits) -> Iterator[tuple[KNN, Dataset]]:
    """Each split's model, scaled afresh, and its validation rows. `model` is the final one."""
    for train, test in splits.pairs():
        yield rescaled(model, data.take(train)), data.take(test)


def rescaled(model: KNN, data: Dataset) -> KNN:
    """The textbook model with these rows as its neighbours."""
    if np.array_equal(data.rows, model.data.rows):
        return model
    return scaled_model(data, model.learned.rule, model.params)


def sweep(
    models: Iterable[tuple[KNN, Dataset]], rules: Sequence[Rule], own_rule: bool = False
) -> Sweep:
    """Score the rules on each model's test rows. A row that may use no row is not scored.

    With `own_rule`, each model keeps its rule, and only k is taken from `rules`.
    """
    whole, origin, unit = Sweep(rules, {}, np.zeros(4)), None, 1.0
    for model, data in models:
        if origin is None:
            origin, unit = float(model.data.outcomes.mean()), float(model.data.weights.max())
        scored_rules = (
            [replace(model.learned.rule, k=rule.k) for rule in rules] if own_rule else rules
        )
        for part in _sweep_one(model, data, scored_rules, origin, unit):
            whole = whole.plus(part)
    return whole


def _sweep_one(
    model: KNN, data: Dataset, rules: Sequence[Rule], origin: float, unit: float
) -> list[Sweep]:
    loss_function = loss_function_for(model.data, model.params)
    alike = (data.keys,) if data.separation == "groups" else (data.table.values, data.outcomes)
    all_blocks = (hash_rows(*alike) % np.uint64(_BLOCKS)).astype(np.int64)

    def score(batch: QueryBatch) -> Sweep:
        queries = batch.queries
        actual, blocks = data.outcomes[queries], all_blocks[queries]
        exposures = take_optional(data.exposures, queries)
        weights = data.weights[queries] / unit * (np.diff(batch.voters.offsets) > 0)
        sums, by_block = [], np.zeros((len(rules) + 1, _BLOCKS))
        for index, estimates in enumerate(model.estimates(rules, batch)):
            losses = loss_function.losses(actual, estimates, exposures)
            sums.append(_add_up(tuple(losses.values()), weights, blocks, by_block[index]))
        by_block[-1] = np.bincount(blocks, weights, _BLOCKS)
        moment = weights * (actual - origin)
        rows = np.sum([weights > 0, weights, moment, moment * (actual - origin)], axis=1)
        totals = dict(zip(losses, np.transpose(sums), strict=True))
        return Sweep(rules, totals, rows, by_block)

    return model.map_batches(score, data.table.values, rules, data.excluded_from(model.data))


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
