"""Choosing the automatic model's rule: coordinate descent over grids, on the inner folds.

Dense amounts get kriging weights, and all else exponential ones. The settings are the bandwidth,
the nugget, the credibility, the share of the trend, the summary and k. All but the last two end as
an average over their grid, by how plausible each value is as the best. One neighbour search per
fold serves every candidate. A setting that the user gave stays as given.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from nearwise.data.dataset import take_optional
from nearwise.knn.corrections import Ratio, Shift
from nearwise.knn.kriging import MAX_NEIGHBORS
from nearwise.knn.model import KNN, QueryBatch
from nearwise.knn.rule import Rule, weighting_for
from nearwise.knn.summaries import support
from nearwise.learn.averaging import plausibility
from nearwise.learn.losses import loss_function_for
from nearwise.learn.pooling import LogarithmicPool, PoolingWeights
from nearwise.learn.sample import LearningSample
from nearwise.params import Params
from nearwise.stats import RELATIVE_TIE, in_rows, mean_and_error
from nearwise.threads import map_in_threads

# Margins, in paired standard errors.
SIGNIFICANT = 1.5  # tells a real gain or bias from chance
_SWITCH_MARGIN = 0.5  # by which a candidate must beat the current one, so that luck seldom does

# The grids. Scales are geometric, since the loss is about as sensitive to each doubling.
_KS = (1, 2, 3, 5, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 2048, 4096)
_BANDWIDTHS = tuple((2.0 ** np.arange(-7, 3.5, 0.5)).tolist())  # the metric was learned at 1
_STRENGTHS = (0.0, 0.25, 0.5, 0.7, 0.85, 1.0)
_CREDIBILITIES = (0.0, 0.25, 1.0, 4.0, 16.0, 64.0)
# None is zero, so that no neighbourhood without claims gets a rate of zero.
_RATE_CREDIBILITIES = (0.25, 1.0, 4.0, 16.0, 64.0, 256.0, 1024.0, 4096.0)
_MAX_NARROW_CREDIBILITY = 4.0  # with more, a narrow bandwidth would leave the neighbours no weight

# Where the search starts, and what stands if there is no signal.
_INITIAL_K, _INITIAL_ROBUST_K = 128, 64  # a median costs many passes over the neighbours
_INITIAL_STRENGTH = 0.7  # below 1, since a trend fitted to amounts is partly noise
_NO_SIGNAL_K, _NO_SIGNAL_BANDWIDTH = 1024, 4.0  # keep each estimate near the overall one
_EXACT_MATCH_BONUS = 8.0  # in bandwidths: enough for one exact match to outweigh 100 near ones

# Kriging. Beside a good trend, more neighbours gained nothing.
_KRIGING_K = 32
_LENGTHS, _NUGGETS = (0.5, 1.0, 2.0, 4.0, 8.0, 16.0), (0.004, 0.016, 0.06, 0.25, 1.0, 4.0)
_KRIGING_CREDIBILITIES = (0.01, 0.1, 0.25, 0.5, 1.0, 2.0, 5.0)
_INITIAL_KRIGING = {"bandwidth": 4.0, "nugget": 0.25, "credibility": 0.25}

# Changing k.
_NEGLIGIBLE_LOSS = 1e-3  # the share of the loss that is worth giving up for fewer neighbours
_MIN_SUPPORT_SHARE = 0.7  # of the effective number of neighbours; a deeper cut must lower the loss
_MIN_SIGNAL_SHARE = 0.03  # that the farther half must give, to be worth a longer search
_K_GROWTH = 4  # of each longer search, so that there are few of them
_MAX_K_SHARE = 0.25  # of the rows; more are hardly a neighbourhood
_MAX_VOTERS = 4_200_000  # of all the test rows together, which are in memory at once

_MAX_BALANCE = 0.2  # a larger relative bias is more likely a few large claims than the rule's


class InnerFold(NamedTuple):
    """A model of all the rows, under a metric and a trend that were learned without `test`."""

    model: KNN
    test: np.ndarray  # positions in the model's data
    log_odds: np.ndarray  # (test, classes) under the fold's trend; unused for amounts
    sample_weights: np.ndarray  # (test,)


class RuleCandidate(NamedTuple):
    """A rule, and the share of the trend by which it adjusts amounts."""

    rule: Rule
    strength: float = 0.0

    def with_settings(self, **changes: Any) -> "RuleCandidate":
        strength = changes.pop("strength", self.strength)
        return RuleCandidate(replace(self.rule, **changes), strength)


class SelectedRule(NamedTuple):
    """The winning candidate, with the calibration that its out-of-fold estimates call for."""

    candidate: RuleCandidate
    pooling: PoolingWeights = PoolingWeights()  # of classes
    balance: float = 0.0  # of amounts, to be added; of rates, as a share of them


class RuleSearch:
    """The search for a model of so many rows.

    With `trusts_copies`, an exact match gets a bonus. Validation cannot discover that it should,
    because it keeps copies apart. If the level `drifts`, the search starts from the whole trend,
    since any less leaves estimates lagging.
    """

    def __init__(
        self,
        params: Params,
        sample: LearningSample,
        rows: int,
        trusts_copies: bool,
        drifts: bool = False,
    ) -> None:
        family, automatic_summary = sample.family, params.summary == "auto"
        self.family, self.unit, self.rows = family, sample.unit, rows
        limit = _KS[-1] if params.max_neighbors == "auto" else params.max_neighbors
        limit = max(1, min(limit, rows - 1))
        self.ks = [k for k in _KS if k < limit] + [limit]
        if params.n_neighbors != "auto":
            self.ks = [params.n_neighbors]
        weights = "exponential" if params.weights == "auto" else params.weights
        self.has_bandwidth = weights == "exponential"
        self.summaries = ["median", "huber"] if family == "robust" else ["mean"]
        if not automatic_summary:
            self.summaries = [params.summary]
        adjusts = automatic_summary and family != "classes"
        is_free = params.weights == params.credibility == "auto" and adjusts
        is_dense = family != "robust" and not sample.is_sparse  # claims need hundreds of neighbours
        self.kriges = is_free and is_dense and self.ks[0] <= MAX_NEIGHBORS
        self.strengths: Sequence[float] = _STRENGTHS if adjusts else (0.0,)
        if adjusts and sample.signs:  # neighbours are not alike in a monotone column
            self.strengths = (1.0,)
        self.credibilities: Sequence[float] = (0.0,)
        if params.credibility != "auto":
            self.credibilities = (float(params.credibility),)
        elif family == "rates":
            self.credibilities = _RATE_CREDIBILITIES
        elif adjusts:
            self.credibilities = _CREDIBILITIES[:2] if trusts_copies else _CREDIBILITIES

        rule = Rule(
            k=self._k_up_to(_INITIAL_ROBUST_K if params.robust else _INITIAL_K),
            weights=weights,
            summary=self.summaries[0],
            ties=params.ties,
            credibility=self.credibilities[0],
            exact_match_bonus=_EXACT_MATCH_BONUS
            if trusts_copies and params.weights == "auto"
            else 0.0,
        )
        if self.kriges:
            rule = replace(rule, k=self._k_up_to(_KRIGING_K), weights="kriging", **_INITIAL_KRIGING)
        is_whole = family == "rates" or drifts or sample.signs
        strength = self.strengths[-1] * (1.0 if is_whole else _INITIAL_STRENGTH)
        self.initial = SelectedRule(RuleCandidate(rule, strength))

    def select(self, folds: Sequence[InnerFold]) -> SelectedRule:
        """The best rule. One neighbour search serves, unless its k proves too small."""
        if not folds:
            return self.initial
        best = self.initial.candidate
        test_rows = sum(len(fold.test) for fold in folds)
        while True:
            k = best.rule.k
            scorer = _CandidateScorer(folds, best.rule, self.unit)
            best = self._tune_kriging(scorer, best) if self.kriges else self._descend(scorer, best)
            signal, error = scorer.gain_over_baseline(best)
            if not signal > SIGNIFICANT * error:
                return self._without_signal(scorer, best)
            if self.kriges:
                return scorer.calibrate(best)
            larger_k = self._k_up_to(
                min(_K_GROWTH * k, int(_MAX_K_SHARE * self.rows), _MAX_VOTERS // test_rows)
            )
            if not (best.rule.k == k < larger_k and self._wants_larger_k(scorer, best, signal)):
                return scorer.calibrate(self._averaged(scorer, best))
            best = best.with_settings(k=larger_k)
            del scorer  # frees its voters before the next search

    def row_losses(self, folds: Sequence[InnerFold]) -> tuple[np.ndarray, np.ndarray]:
        """The test rows' losses at the best bandwidth, and their weights, to compare metrics by."""
        best = self.initial.candidate
        scorer = _CandidateScorer(folds, best.rule, self.unit)
        if self.kriges:
            best = scorer.average(best, "strength", self.strengths)
            best = scorer.average(best, "bandwidth", _LENGTHS[1::2])
        else:
            best = self._best_bandwidth(scorer, best, [k for k in self.ks if k <= best.rule.k])
        order = np.lexsort(np.hstack([[b.queries, 0 * b.queries + i] for i, b in scorer.batches]))
        return scorer.losses(best)[order], scorer.weights[order]

    def _descend(self, scorer: "_CandidateScorer", best: RuleCandidate) -> RuleCandidate:
        ks = [k for k in self.ks if k <= best.rule.k]
        best = self._best_bandwidth(scorer, best, ks)
        best = self._best_strength(scorer, best)
        best = scorer.best(best, [best.with_settings(summary=each) for each in self.summaries])
        best = self._best_bandwidth(scorer, best, ks)
        return self._smallest_k(scorer, best, ks) if self.has_bandwidth else best

    def _averaged(self, scorer: "_CandidateScorer", best: RuleCandidate) -> RuleCandidate:
        best = scorer.average(best, "strength", self.strengths)
        best = scorer.average(best, "bandwidth", self._adjacent(best.rule.bandwidth, 2))
        return scorer.average(best, "credibility", self.credibilities)

    def _tune_kriging(self, scorer: "_CandidateScorer", best: RuleCandidate) -> RuleCandidate:
        """The settings that need no new weights are cheap, so they are tuned first and last."""
        cheap = [("strength", self.strengths), ("credibility", _KRIGING_CREDIBILITIES)]
        for name, grid in [*cheap, ("bandwidth", _LENGTHS), ("nugget", _NUGGETS), *cheap]:
            best = scorer.average(best, name, grid)
        return best

    def _best_strength(self, scorer: "_CandidateScorer", best: RuleCandidate) -> RuleCandidate:
        return scorer.best(best, [RuleCandidate(best.rule, each) for each in self.strengths])

    def _best_bandwidth(
        self, scorer: "_CandidateScorer", best: RuleCandidate, ks: list[int]
    ) -> RuleCandidate:
        """Step downhill along the bandwidths, each at its best credibility.

        Under weights that have no bandwidth, k takes its place.
        """
        if not self.has_bandwidth:
            grid = [best.with_settings(k=k, credibility=c) for k in ks for c in self.credibilities]
            return scorer.best(best, grid)
        max_if_narrow = max(_MAX_NARROW_CREDIBILITY, self.credibilities[0])
        while True:
            grid = [
                best.with_settings(bandwidth=bandwidth, credibility=credibility)
                for bandwidth in self._adjacent(best.rule.bandwidth)
                for credibility in self.credibilities
                if bandwidth >= 1 or credibility <= max_if_narrow
            ]
            previous, best = best, scorer.best(best, grid)
            if best.rule.bandwidth == previous.rule.bandwidth:
                return best

    def _smallest_k(
        self, scorer: "_CandidateScorer", best: RuleCandidate, ks: list[int]
    ) -> RuleCandidate:
        """Drop the farthest neighbours for as long as they have little weight, or clearly harm."""
        longest, full_support = best, scorer.support(best)
        for k in reversed(ks[:-1]):
            shorter = longest.with_settings(k=k)
            gain, error = scorer.gain(longest, shorter)
            share = np.mean((scorer.support(shorter) + 1) / (full_support + 1))
            needed = -_NEGLIGIBLE_LOSS if share > _MIN_SUPPORT_SHARE else _NEGLIGIBLE_LOSS
            if gain - error < needed:
                break
            best = shorter
        return best

    def _wants_larger_k(
        self, scorer: "_CandidateScorer", best: RuleCandidate, signal: float
    ) -> bool:
        """Whether the farther half of the neighbours still helps, so that more might."""
        gain, error = scorer.gain(best.with_settings(k=self._k_up_to(best.rule.k // 2)), best)
        return gain - _SWITCH_MARGIN * error > max(_NEGLIGIBLE_LOSS, _MIN_SIGNAL_SHARE * signal)

    def _without_signal(self, scorer: "_CandidateScorer", best: RuleCandidate) -> SelectedRule:
        """Whatever won did so by luck, so take many neighbours and weigh them almost alike."""
        smooth = best.with_settings(
            weights="exponential" if self.kriges else best.rule.weights,
            bandwidth=_NO_SIGNAL_BANDWIDTH if self.has_bandwidth else 1.0,
            summary=self.summaries[0],
            credibility=self.credibilities[-1],
        )
        k = self._k_up_to(_NO_SIGNAL_K)
        if self.family != "rates" and len(self.credibilities) > 1:
            smooth = smooth.with_settings(credibility=float(k))
        return SelectedRule(smooth.with_settings(k=k), scorer.calibrate(smooth).pooling)

    def _adjacent(self, bandwidth: float, steps: int = 1) -> Sequence[float]:
        """This bandwidth and those next to it in the grid, if the weights have any."""
        if not self.has_bandwidth:
            return (1.0,)
        index = _BANDWIDTHS.index(bandwidth)
        return _BANDWIDTHS[max(0, index - steps) : index + steps + 1]

    def _k_up_to(self, limit: int) -> int:
        return max((k for k in self.ks if k <= limit), default=self.ks[0])


class _CandidateScorer:
    """Keeps the voters of one search per fold, and scores any candidate that they can serve."""

    def __init__(self, folds: Sequence[InnerFold], rule: Rule, unit: float) -> None:
        """Search far enough, and in enough detail, for this rule.

        Amounts are scored in `unit`s, so that no square of theirs overflows or vanishes.
        """
        data, params = folds[0].model.data, folds[0].model.params
        self.folds, self.unit = folds, unit
        self.batches: list[tuple[int, QueryBatch]] = []  # each with the number of its fold
        for index, (model, test, _, _) in enumerate(folds):
            excluded = data.excluded_from(data).take(test)
            found = model.map_batches(
                lambda batch: batch, data.table.values[test], [rule], excluded
            )
            self.batches += [(index, batch) for batch in found]
        rows, self.log_odds, sample_weights = (
            np.concatenate([getattr(folds[i], name)[batch.queries] for i, batch in self.batches])
            for name in ("test", "log_odds", "sample_weights")
        )
        self.prior = folds[0].model.training.prior
        self.exposures = take_optional(data.exposures, rows)
        self.sizes = 1.0 if self.exposures is None else self.exposures
        self.actual = data.votes(params)[0][rows] / unit * self.sizes
        self.weights = in_rows(sample_weights / self.sizes)
        self.loss_function = loss_function_for(replace(data, outcomes=data.outcomes / unit), params)
        self.pool = LogarithmicPool(self.prior, len(data)) if data.response.classes else None
        self._losses: dict[RuleCandidate, np.ndarray] = {}  # by row
        self._pooling: dict[RuleCandidate, PoolingWeights] = {}
        self._models: dict[float, list[KNN]] = {}  # for the latest strength only
        self._weightings = [  # for the latest rule only, whatever its credibility
            lru_cache(1)(
                partial(weighting_for, voters=batch.voters, training=folds[i].model.training)
            )
            for i, batch in self.batches
        ]

    def best(self, current: RuleCandidate, others: Sequence[RuleCandidate]) -> RuleCandidate:
        """The best of the others, if it beats the current one by half a standard error."""
        self._score([current, *others])
        gains = [self.gain(current, other) for other in others]
        margins = [RELATIVE_TIE, *(gain - _SWITCH_MARGIN * error for gain, error in gains)]
        return [current, *others][int(np.nanargmax(margins))]

    def average(self, current: RuleCandidate, name: str, grid: Sequence[float]) -> RuleCandidate:
        """The candidate with one setting at its mean place in a grid, weighted by plausibility."""
        if len(grid) == 1:
            return current.with_settings(**{name: grid[0]})
        self._score(candidates := [current.with_settings(**{name: value}) for value in grid])
        shares = plausibility(np.array([self._losses[each] for each in candidates]), self.weights)
        places = np.arange(len(grid))
        return current.with_settings(**{name: float(np.interp(shares @ places, places, grid))})

    def losses(self, candidate: RuleCandidate) -> np.ndarray:
        """(m,) by row."""
        self._score([candidate])
        return self._losses[candidate]

    def gain(self, current: RuleCandidate, other: RuleCandidate) -> tuple[float, float]:
        """The share of the current loss that the other candidate saves, and its standard error."""
        self._score([current, other])
        return self._relative_gain(self._losses[current], self._losses[other])

    def gain_over_baseline(self, candidate: RuleCandidate) -> tuple[float, float]:
        """As `gain`, over the estimate that ignores the predictors."""
        self._score([candidate])
        if self.pool is None:
            baseline = self._amount_losses(np.full(len(self.actual), self.prior[0]))
        else:
            baseline = -np.log(self.pool.prior)[self.actual.astype(np.int64)]
        return self._relative_gain(baseline, self._losses[candidate])

    def support(self, candidate: RuleCandidate) -> np.ndarray:
        """(m,) each row's effective number of neighbours."""
        parts = []
        for index, (voters, *_) in self.batches:
            training = self.folds[index].model.training
            parts.append(support(voters, weighting_for(candidate.rule, voters, training)))
        return np.concatenate(parts)

    def calibrate(self, candidate: RuleCandidate) -> SelectedRule:
        """Calibrate a vote, or balance a mean so that it keeps the total."""
        if self.pool is not None:
            self._score([candidate])
            return SelectedRule(candidate, self._pooling[candidate])
        model = self.folds[0].model
        exchangeable = model.data.separation in ("rows", "copies")  # test rows are like the rest
        if model.learned.correction is None or model.params.robust or not exchangeable:
            return SelectedRule(candidate)
        return SelectedRule(candidate, balance=self._balance(candidate))

    def _balance(self, candidate: RuleCandidate) -> float:
        """What the estimates lack on average: an amount, or for a `Ratio` a share of themselves.

        Some rows are neighbours more often than others, which can bias the total. It is compared
        with the trend's, which is that of all the outcomes: the test rows' would be too noisy.
        """
        models, trends = self._models_at(1.0), []
        for index, batch in self.batches:
            correction, prior = models[index].learned.correction, models[index].detrended.prior
            assert isinstance(correction, Shift | Ratio)
            trends.append(correction.unbounded(prior, batch.trend))
        [estimates] = self._estimates([candidate])
        weights = self.weights * self.sizes
        bias, error = mean_and_error((np.concatenate(trends) - estimates) / self.unit, weights)
        if abs(bias) <= SIGNIFICANT * error:
            return 0.0
        bias *= self.unit * (1 - (SIGNIFICANT * error / bias) ** 2)  # shrunk, so there is no jump
        if isinstance(correction, Shift):
            return bias
        relative = bias / np.average(estimates, weights=weights)
        return float(np.clip(relative, -_MAX_BALANCE, _MAX_BALANCE))

    def _score(self, candidates: Sequence[RuleCandidate]) -> None:
        """Find the losses of the candidates not yet scored, sharing the work that they can."""
        new = [each for each in dict.fromkeys(candidates) if each not in self._losses]
        for strength in dict.fromkeys(each.strength for each in new):
            alike = [each for each in new if each.strength == strength]
            for candidate, estimates in zip(alike, self._estimates(alike), strict=True):
                if self.pool is None:
                    self._losses[candidate] = self._amount_losses(estimates)
                else:
                    self._pooling[candidate], self._losses[candidate] = self.pool.fit(
                        estimates, self.log_odds, self.actual.astype(np.int64), self.weights
                    )

    def _estimates(self, candidates: Sequence[RuleCandidate]) -> list[np.ndarray]:
        """Of candidates that share a strength."""
        rules, models = [each.rule for each in candidates], self._models_at(candidates[0].strength)

        def estimate(number: int) -> list[np.ndarray]:
            (index, batch), weighting = self.batches[number], self._weightings[number]
            return list(
                models[index].estimates(
                    rules, batch, lambda rule: weighting(replace(rule, credibility=0.0))
                )
            )

        parts = map_in_threads(estimate, range(len(self.batches)), models[0].params.n_jobs)
        return [np.concatenate(estimates) for estimates in zip(*parts, strict=True)]

    def _models_at(self, strength: float) -> list[KNN]:
        if strength not in self._models:
            self._models = {strength: [fold.model.with_strength(strength) for fold in self.folds]}
        return self._models[strength]

    def _relative_gain(self, before: np.ndarray, after: np.ndarray) -> tuple[float, float]:
        mean = np.average(before, weights=self.weights) or 1.0
        return mean_and_error((before - after) / mean, self.weights)

    def _amount_losses(self, estimates: np.ndarray) -> np.ndarray:
        return self.loss_function.losses(self.actual, estimates / self.unit, self.exposures)["loss"]
