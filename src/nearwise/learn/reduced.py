"""An automatic model for rows that lack some columns, derived from it and not learned anew.

In a reduced-feature model (Saar-Tsechansky and Provost, 2007), the absent columns' curves are
replaced by their ridge regression on the other columns, so a correlated column stands in for them.
The neighbours then disagree more, so the rule and the class probabilities are tuned again by
leave-one-out. Trees are left out, since they have seen the rows that it is tuned on.
An imputing model is cruder, but one serves every combination of blanks.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np
from msgspec.structs import astuple, replace

from nearwise.data.dataset import Dataset
from nearwise.data.table import Table
from nearwise.knn.corrections import Odds, Ratio, Shift, softmax
from nearwise.knn.curves import Curves, Knots, LearnedEncoder
from nearwise.knn.model import KNN, Learned, QueryBatch
from nearwise.knn.rule import Rule, estimates
from nearwise.stats import at_most

_MAX_TERMS = 300  # of the regression, whose cost is cubic in them
_MIN_NEIGHBORS = 96  # enough to average away what the absent columns did to each outcome
_PENALTIES = 4.0 ** np.arange(-1, 11)  # in rows
_WIDENINGS = (1.0, 2.0, 4.0, 8.0)  # of the bandwidth
_NARROW_BANDWIDTH = 0.5  # to widen from, where the full model has kriging weights
_CREDIBILITIES = (0.25, 4.0, 32.0, 256.0, 4096.0)  # the last leaves little but the trend
_VOTE_POWERS, _TREND_POWERS = (0.0, 0.5, 0.75, 1.0, 1.5), (0.0, 0.2, 0.4, 0.7, 1.0)
_SCALING_ROUNDS = 5
_MIN_R2 = 0.25  # beyond chance, to impute: a curve at a poor guess can be worse than its mean
_WILD_SHARE = 0.01  # of a column, at each end, is clipped so that it cannot decide a correlation


def reduced_model(full: KNN, data: Dataset, absent: Sequence[int], probe: Dataset) -> KNN:
    """A model of `data` that ignores the columns at these positions, tuned on `probe`."""
    learned, table = full.learned.without_trees(), probe.table
    encoder, correction, rule = learned.encoder, learned.correction, learned.rule
    unusable = [*absent, *_monotone(full)]
    if isinstance(encoder, LearnedEncoder):
        encoder = replace(encoder, curves=_regress_out(encoder.curves, absent, unusable, table))
    else:
        kept = ~np.isin(np.arange(len(encoder.weights)), absent)
        encoder = replace(encoder, factors=encoder.factors * kept, weights=encoder.weights * kept)
        left = [replace(p, factor=p.factor * float(kept[p.field])) for p in encoder.projections]
        encoder = replace(encoder, projections=tuple(left))
    if correction is not None:
        correction = replace(
            correction, trend=_regress_out(correction.trend, absent, unusable, table)
        )
    if isinstance(correction, Shift):  # far from this trend is no longer a sign of a gross error
        correction = replace(correction, gross=None)
    if isinstance(correction, Shift | Ratio):
        correction = replace(correction, level=None)
    if rule.weights == "kriging":
        rule = replace(rule, weights="exponential", bandwidth=_NARROW_BANDWIDTH)
    model = KNN(data, Learned(encoder, rule, correction), full.params)
    return _tune_classes(model, probe) if data.response.classes else _tune_amounts(model, probe)


def _monotone(model: KNN) -> list[int]:
    """Monotone columns stand in for no other, since that could turn their effect round."""
    return [
        j for j, name in enumerate(model.data.table.names) if name in model.params.monotonic_cst
    ]


def _regress_out(
    curves: Curves, absent: Sequence[int], unusable: Sequence[int], table: Table
) -> Curves:
    """Curves that are flat in the absent columns. Generalised cross-validation sets the penalty.

    Every coordinate shares one eigendecomposition, which is far quicker than fitting a trend.
    """
    knots, positions = curves.knots, curves.knots.locate(table.values)
    is_absent = knots.by_slot(np.isin(knots.fields, absent))
    lost = Curves(knots, curves.heights * is_absent).at(positions)
    heights = curves.heights * ~is_absent
    terms = _terms(
        knots, table, positions, np.flatnonzero(np.isin(knots.fields, unusable)).tolist()
    )
    if not terms.shape[1]:
        return Curves(knots, heights)
    design, lost = Curves(knots, terms).at(positions), lost - lost.mean(axis=0)
    variances, axes = np.linalg.eigh(design.T @ design)
    moments = axes.T @ (design.T @ lost)
    inverses = 1 / (variances + _PENALTIES[:, None])
    explained = (2 * inverses - variances * inverses**2) @ np.square(moments).sum(axis=1)
    # Counting each degree of freedom twice keeps unrelated columns from standing in by chance.
    freedom = np.maximum(len(design) - 2 * inverses @ variances, 1e-3)
    best = np.argmin((np.square(lost).sum() - explained) / freedom**2)
    return Curves(knots, heights + terms @ (axes @ (inverses[best, :, None] * moments)))


def _terms(knots: Knots, table: Table, positions: np.ndarray, absent: Sequence[int]) -> np.ndarray:
    """(slots, terms), centred: a number's value and a cubic in its rank, or common levels."""
    fields = [f for f in np.flatnonzero(np.diff(knots.starts)).tolist() if f not in absent]
    blocks = [np.zeros((len(knots.values), 0))]
    for field in fields:
        slots, most = slice(*knots.starts[field : field + 2]), max(1, _MAX_TERMS // len(fields))
        size = slots.stop - slots.start
        places = np.rint(positions[positions[:, field] >= 0, field]).astype(np.int64)
        shares = np.bincount(places, minlength=size) / len(positions)
        if table.fields[knots.fields[field]].kind == "category" or size <= 3:
            own = _indicators(shares, most)
        else:
            ranks, values = np.linspace(-1, 1, size - 1), knots.values[slots][:-1]
            own = np.column_stack(
                [ranks, (values - values[0]) / np.ptp(values), ranks**2, ranks**3]
            )[:, :most]
            own -= np.average(own, axis=0, weights=shares[:-1] + 1e-12)
            own = np.vstack([own / (np.sqrt(shares[:-1] @ own**2) + 0.01), 0 * own[0]])
        blocks.append(np.zeros((len(knots.values), own.shape[1])))
        blocks[-1][slots] = own
    return np.hstack(blocks)


def _indicators(shares: np.ndarray, most: int) -> np.ndarray:
    common = np.argsort(-shares, kind="stable")[:most]
    return 2 * ((np.arange(len(shares))[:, None] == common) - shares[common])


def _smoother_rules(model: KNN) -> list[Rule]:
    """The rules to choose from. A setting that the user gave stays as given."""
    rule, params = model.learned.rule, model.params
    if params.n_neighbors == "auto":
        most = _MIN_NEIGHBORS if params.max_neighbors == "auto" else params.max_neighbors
        rule = replace(rule, k=max(rule.k, min(_MIN_NEIGHBORS, most, len(model.data) - 1)))
    if params.summary == "auto" and rule.summary == "linear":
        rule = replace(rule, summary="mean")
    shrinks = params.credibility == "auto" and not model.data.response.classes
    return [
        replace(
            rule,
            bandwidth=rule.bandwidth * widening,
            credibility=credibility,
            exact_match_bonus=0.0,
        )
        for widening in (_WIDENINGS if rule.weights == "exponential" else (1.0,))
        for credibility in (_CREDIBILITIES if shrinks else (rule.credibility,))
    ]


def _tune_amounts(model: KNN, probe: Dataset) -> KNN:
    rules, (actual, weights) = _smoother_rules(model), probe.votes(model.params)
    models = [model] if model.learned.correction is None else [model, model.with_strength(1.0)]
    found = np.empty((len(models), len(rules), len(probe)))

    def store(batch: QueryBatch) -> None:
        for own, each in zip(found, models, strict=True):
            own[:, batch.queries] = list(each.estimates(rules, batch))

    model.map_batches(store, probe.table.values, rules, probe.excluded_from(model.data))
    losses = np.abs(found - actual) ** (1 if model.params.robust else 2) @ weights
    which, rule = np.unravel_index(_first_best(losses), losses.shape)
    return models[which].with_rule(rules[rule])


def _tune_classes(model: KNN, probe: Dataset) -> KNN:
    rules, weights = _smoother_rules(model), probe.votes(model.params)[1]
    right, prior = (np.arange(len(probe)), probe.outcomes.astype(np.int64)), model.training.prior
    votes = np.empty((len(rules), len(probe), len(prior)))

    def store(batch: QueryBatch) -> None:
        votes[:, batch.queries] = list(estimates(rules, batch.voters, model.training, batch.matrix))

    model.map_batches(store, probe.table.values, rules, probe.excluded_from(model.data))
    briers = [(np.square(vote).sum(axis=1) - 2 * vote[right] + 1) @ weights for vote in votes]
    best, odds = _first_best(np.array(briers)), model.learned.correction
    model = model.with_rule(rules[best])
    if not isinstance(odds, Odds):
        return model
    logs, trend = np.log(votes[best] + odds.floors), odds.trend(probe.table.values)
    candidates = []
    for power, strength in product(_VOTE_POWERS, _TREND_POWERS):
        logits, offsets = power * logs + strength * trend, np.zeros(len(prior))
        for _ in range(_SCALING_ROUNDS):  # iterative scaling, to each class's overall share
            shares = np.average(softmax(logits + offsets), axis=0, weights=weights)
            offsets += np.log((prior + 1e-9) / (shares + 1e-9))
        candidates.append(replace(odds, power=power, strength=strength, offsets=offsets))
    losses = [-np.log(each.restore(votes[best], trend)[right]) @ weights for each in candidates]
    model.learned = replace(model.learned, correction=candidates[_first_best(np.array(losses))])
    return model


def _first_best(losses: np.ndarray) -> int:
    """Rounding must not choose among equals."""
    return int(np.argmax(at_most(losses, losses.min())))


def imputing_model(model: KNN, columns: Sequence[int], table: Table) -> KNN:
    """The model, with blank numbers in these columns predicted from the row's other numbers."""
    present = ~np.isnan(table.heads).all(axis=0)
    present[_monotone(model)] = False
    numbers = np.flatnonzero(present & [f.is_quantity or f.kind == "ordered" for f in table.fields])
    if not len(numbers):
        return model
    limits = np.nanquantile(table.values[:, numbers], [_WILD_SHARE, 1 - _WILD_SHARE], axis=0)
    values = table.values[:, numbers].clip(*limits)
    means, scales = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
    scales[scales == 0] = np.inf
    standard = np.nan_to_num((values - means) / scales)
    chance = len(numbers) / len(values)  # the R² of noise, which also serves as the ridge penalty
    precision = np.linalg.inv(standard.T @ standard / len(values) + chance * np.eye(len(numbers)))
    explained = 1 - 1 / precision.diagonal() / (1 + chance)
    filled = np.isin(numbers, columns) & np.isfinite(scales) & (explained > _MIN_R2 + chance)
    if not filled.any():
        return model

    def imputing(curves: Curves) -> Curves:
        moments = {"limits": limits, "means": means, "scales": scales, "precision": precision}
        knots = _ImputingKnots(*astuple(curves.knots), numbers=numbers, filled=filled, **moments)
        return replace(curves, knots=knots)

    encoder, correction = model.learned.encoder, model.learned.correction
    if isinstance(encoder, LearnedEncoder):
        encoder = replace(encoder, curves=imputing(encoder.curves))
    if correction is not None:
        correction = replace(correction, trend=imputing(correction.trend))
    return KNN(model.data, Learned(encoder, model.learned.rule, correction), model.params)


class _ImputingKnots(Knots, frozen=True, kw_only=True):
    """Knots that locate a blank at its conditional mean, as if q columns were jointly normal.

    Distances, the trend and explanations all locate through here, so they agree.
    """

    numbers: np.ndarray  # (q,) the columns
    filled: np.ndarray  # (q,) whether each is imputed
    limits: np.ndarray  # (2, q)
    means: np.ndarray
    scales: np.ndarray
    precision: np.ndarray  # (q, q) of the standardised columns

    def locate(self, values: np.ndarray) -> np.ndarray:
        standard = (values[:, self.numbers].clip(*self.limits) - self.means) / self.scales
        values, blank = values.copy(), np.isnan(standard)
        counts = blank.sum(axis=1)
        for count in np.unique(counts[counts > 0]):
            rows = np.flatnonzero(counts == count)
            absent = np.nonzero(blank[rows])[1].reshape(len(rows), count)
            # Not a matrix product, whose rounding would depend on the other rows.
            known = np.einsum("ij,kj->ik", np.nan_to_num(standard[rows]), self.precision)
            blocks = self.precision[absent[:, :, None], absent[:, None]]
            found = -np.linalg.solve(blocks, np.take_along_axis(known, absent, 1)[..., None])
            scales = np.where(self.filled, self.scales, np.nan)[absent]
            values[rows[:, None], self.numbers[absent]] = (
                self.means[absent] + found[..., 0] * scales
            )
        return Knots.locate(self, values)
