"""Interactions in the trend: gradient boosting (Friedman, 2001), started from the additive trend.

1. Each inner fold grows trees, until the loss on the folds' test rows stops falling.
2. The same rows decide how to blend the boosted trend with the additive one, and to shrink both.
3. Several runs on all the rows are averaged, which cancels much of what each owes to chance.

Trees start shallow and their steps short. Both grow after a round that clearly lowers the test
loss, and shrink after one that raises it. So a faint signal is fitted gently, and a strong one
quickly, with no search for settings.

A tree could give one mistyped amount a leaf of its own, and pass it on to rows whose neighbours do
not show it. So the few largest residuals are winsorised, which leaves a lone one to the neighbours.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from nearwise.knn.curves import Curves
from nearwise.knn.forest import MAX_DEPTH, Forest
from nearwise.learn.averaging import plausibility
from nearwise.learn.cross_validation import Fold
from nearwise.learn.sample import LearningSample
from nearwise.learn.tree_inputs import InputMaker
from nearwise.learn.trees import Binned, choose_splits, sample_gradients, step_leaves
from nearwise.learn.trend import (
    Trend,
    gradient_and_curvature,
    is_random_effect,
    row_losses,
    targets_of,
)
from nearwise.stats import mean_and_error
from nearwise.threads import map_in_threads, stop_if_abandoned

_START_SHARE = 0.4  # of the additive trend. From all of it, trees cannot undo what it got wrong.
# By pace: the learning rate and the depth of a round's trees.
_PACES = tuple(zip(np.geomspace(0.075, 0.32, 9).tolist(), (4, 5, 5, 6, 6, 7, 7, 8, 8), strict=True))
_FIRST_PACE, _CLEAR_GAIN = 1, 1.5  # in standard errors
_DEPTH, _DEPTH_ROWS = 6, (4_000, 12_000)  # each that the rows pass allows one more level
_MAX_LEAF_VALUES = 2_048  # of a tree, over all the classes
_BINS, _ROWS_PER_BIN = (64, 254), 200  # each run draws its own edges, so together they are finer
_SORTED_PER_BIN = 64
_INPUT_SHARE, _INPUT_ROOTS = 0.65, (1, 3)  # tried at each level, within multiples of their root
_SPLIT_PENALTY, _LEAF_PENALTY = 3.0, 1.5  # in rows of amounts
_CHANCE_ROWS, _MIN_CHANCE_GAIN = 50, 2.0  # as in BIC, what counts as chance grows with log(rows)
_CLASS_CURVATURE = 1 / 3  # of such a row, for a row of classes
_TAIL_RATIO = 2.0  # leaves room for a real tail, such as a few luxury cars

_ROUND_TREES, _MAX_ROUNDS = 10, 40
_PATIENCE = 2  # rounds, beyond those that the final runs need
_LONGER = 1.5  # than the folds' best, since an average of runs on all rows overfits later
_RUNS, _TREE_BUDGET = (2, 8), 900  # as many runs as the budget allows

_MIXES = np.array([0.0, 0.2, 0.4, 0.6, 0.8, 1.0, 1.2])  # past 1, so that 1 is not an edge
_SCALES = np.array([0.0, 0.3, 0.6, 0.8, 1.0, 1.2, 1.4])
_MIN_MIX = 0.2  # trees that would get less are not worth their time
_MAX_MIX, _MIN_SCALE = 0.99, 0.01  # so that the additive trend can be recovered
_MAX_BLEND_CELLS = 60_000  # test rows × classes


class Blend(NamedTuple):
    """The trend is scale × (mix × the boosted one + (1 - mix) × the additive one)."""

    mix: float
    scale: float


class Boosting:
    """Trees for one sample. Terms that are `kept_whole` stay additive."""

    def __init__(
        self,
        sample: LearningSample,
        overall: Trend,
        kept_whole: Sequence[int],
        seed: int,
    ) -> None:
        self.sample, self.overall, self.seed = sample, overall, seed
        self.kept_whole, self.targets = list(kept_whole), targets_of(sample)
        self.maker = InputMaker(sample, overall, kept_whole)
        self.signs = np.array(
            [sample.signs.get(term, 0) for term in self.maker.terms[:, 0].tolist()]
        )
        self.start_shares = np.full(len(sample.knots.floors), _START_SHARE)
        # A random effect has seen its rows' outcomes, so the trees read its ordered statistics.
        self.start_shares[[c.field for c in sample.columns if is_random_effect(c)]] = 0.0
        self.start_shares[self.kept_whole] = 1.0
        gradient, curvature = gradient_and_curvature(sample, self.targets, overall.predictor)
        # Noisy rates, such as claims, need many rows to say as much as one amount.
        noise = float(np.square(gradient, dtype=np.float64).sum() / curvature.sum())
        self.row_curvature = _CLASS_CURVATURE if sample.n_classes else max(1.0, noise)
        rows = len(sample.rows) / max(1.0, self.row_curvature)
        deepest = _DEPTH + int(np.searchsorted(_DEPTH_ROWS, rows))
        self.depth = min(deepest, MAX_DEPTH, int(np.log2(_MAX_LEAF_VALUES / len(self.targets))))
        self.chance_gain = max(float(np.log(len(sample.rows) / _CHANCE_ROWS)), _MIN_CHANCE_GAIN)
        self.paces: list[int] = []  # of the final runs' rounds
        self.blend = Blend(0.0, 1.0)

    def validate(self, folds: Sequence[Fold], trends: Sequence[Trend], n_jobs: int) -> list[Trend]:
        """Choose the number of trees and the blend, and return the folds' blended trends."""
        if not (folds and len(self.signs)):
            return list(trends)
        runs = [_Run(self, *pair, n) for n, pair in enumerate(zip(folds, trends, strict=True))]
        weights = np.concatenate([self.sample.sample_weights[fold.test] for fold in folds])
        losses = [np.concatenate([run.test_losses() for run in runs])]
        paces, best = [_FIRST_PACE], 0
        while len(paces) <= min(_MAX_ROUNDS, _LONGER * best + _PATIENCE):
            map_in_threads(lambda run: run.grow(paces[-1]), runs, n_jobs)
            losses.append(np.concatenate([run.test_losses() for run in runs]))
            gain, error = mean_and_error(losses[-2] - losses[-1], weights)
            change = int(gain > _CLEAR_GAIN * error) - int(gain < 0)
            paces.append(min(max(paces[-1] + change, 0), len(_PACES) - 1))
            best = int(np.argmin([each @ weights for each in losses]))
        rounds = max(1.0, plausibility(np.array(losses), weights) @ np.arange(len(losses)))
        self.paces = paces[: min(round(_LONGER * rounds), _MAX_ROUNDS)]
        # A fold's single run would overfit at the length that suits an average.
        forests = [self._forest([run], round(_ROUND_TREES * rounds)) for run in runs]
        self.blend = self._best_blend(folds, trends, forests)
        return [self._blended(*pair) for pair in zip(trends, forests, strict=True)]

    def final(self, n_jobs: int | None) -> Trend:
        """The blended trend of all the rows."""
        if not self.blend.mix:
            return self._blended(self.overall, None)
        every_row = Fold(np.arange(len(self.sample.rows)), np.empty(0, np.int64))

        def grow(number: int) -> "_Run":
            run = _Run(self, every_row, self.overall, -1 - number)
            for pace in self.paces:
                run.grow(pace)
            del run.binned
            return run

        trees = _ROUND_TREES * len(self.paces)
        count = int(np.clip(_TREE_BUDGET // trees // 2 * 2, *_RUNS))
        runs = map_in_threads(grow, range(count), n_jobs)
        return self._blended(self.overall, self._forest(runs, trees))

    def start(self, trend: Trend, rows: np.ndarray) -> Trend:
        """What boosting starts from, at the rows at these positions."""
        curves = trend.curves.scaled(self.start_shares)
        return Trend(curves, trend.constant, curves.at(self.sample.positions[rows]))

    def _forest(self, runs: Sequence["_Run"], trees: int) -> Forest:
        splits, thresholds, leaves = (
            np.array([each for run in runs for each in getattr(run, name)[:trees]])
            for name in ("splits", "thresholds", "leaves")
        )
        depth = int((splits >= 0).sum(axis=1).max())
        arrays = (
            splits[:, :depth].copy(),
            thresholds[:, :depth].copy(),
            leaves[..., : 2**depth].copy(),
        )
        outputs = (
            np.array([[-0.5, 0.5]]) if self.sample.n_classes == 2 else np.eye(len(self.targets))
        )
        inputs = self.maker.fitted(runs[0].train)
        return Forest(inputs, *arrays, outputs / len(runs), self.start_shares)

    def _best_blend(
        self, folds: Sequence[Fold], trends: Sequence[Trend], forests: Sequence[Forest]
    ) -> Blend:
        """The mean of a grid, weighted by how plausible each blend is as the best."""
        sample, parts, tests = self.sample, [], []
        step = 1 + sum(len(fold.test) for fold in folds) * len(self.targets) // _MAX_BLEND_CELLS
        is_whole = np.isin(np.arange(len(self.start_shares)), self.kept_whole)
        for fold, trend, forest in zip(folds, trends, forests, strict=True):
            tests.append(test := fold.test[::step])
            whole = trend.curves.scaled(is_whole).at(sample.positions[test])
            boosted = self.start(trend, test).fitted + forest.at(sample.positions[test])
            parts.append([whole + trend.constant, trend.fitted[test] - whole, boosted - whole])
        base, additive, boosted = (
            Trend(self.overall.curves, np.zeros(1), np.vstack(each)).predictor
            for each in zip(*parts, strict=True)
        )
        test = np.concatenate(tests)
        targets, weights = self.targets[:, test], sample.sample_weights[test]
        grid = np.array(list(product(_MIXES, _SCALES)), np.float32)
        losses = [
            row_losses(sample, targets, base + scale * (additive + mix * (boosted - additive)))
            for mix, scale in grid
        ]
        mix, scale = plausibility(np.array(losses), weights) @ grid
        scale = 1.0 if sample.n_classes else np.clip(scale, _MIN_SCALE, 1)  # pooling scales classes
        return Blend(min(float(mix), _MAX_MIX) if mix >= _MIN_MIX else 0.0, float(scale))

    def _blended(self, trend: Trend, forest: Forest | None) -> Trend:
        mix, scale = self.blend
        shares = scale * (1 - mix + mix * self.start_shares)
        shares[self.kept_whole] = 1.0
        curves = trend.curves.scaled(shares)
        if forest is not None and mix:
            forest = forest.times(mix * scale * np.eye(forest.outputs.shape[1]))
            curves = Curves(curves.knots, curves.heights, replace(forest, curve_shares=shares))
        return Trend(curves, trend.constant, curves.at(self.sample.positions))


class _Run:
    """One sequence of trees, on a fold's training rows. Its test rows are only predicted."""

    def __init__(self, boosting: Boosting, fold: Fold, trend: Trend, number: int) -> None:
        self._boosting, self.train = boosting, fold.train
        self._random = np.random.default_rng([boosting.seed, abs(number), number < 0])
        inputs = boosting.maker.for_training(*fold, self._random)
        self._edges = [_edges(each[: len(fold.train)], self._random) for each in inputs]
        bins = np.empty(inputs.shape, np.uint8)
        for own, values, edges in zip(bins, inputs, self._edges, strict=True):
            own[:] = edges[:-1].searchsorted(values)
        self.binned = Binned(bins, np.array([len(each) for each in self._edges]), boosting.signs)
        self._linear = np.ascontiguousarray(boosting.start(trend, np.concatenate(fold)).predictor)
        self._train, self._test = (boosting.sample.scored(rows) for rows in fold)
        self._targets = [np.ascontiguousarray(boosting.targets[:, rows]) for rows in fold]
        self.splits: list[np.ndarray] = []
        self.thresholds: list[np.ndarray] = []
        self.leaves: list[np.ndarray] = []

    def grow(self, pace: int) -> None:
        """Add a round of trees."""
        stop_if_abandoned()
        rate, depth = _PACES[pace]
        limits = None if self._train.n_classes else _gradient_limits(*self._gradients())
        for _ in range(_ROUND_TREES):
            gradient, curvature = self._gradients()
            if limits is not None:
                gradient.clip(*limits, out=gradient)
            self._add_tree(gradient, curvature, rate, min(depth, self._boosting.depth))

    def test_losses(self) -> np.ndarray:
        return row_losses(self._test, self._targets[1], self._linear[:, len(self.train) :])

    def _gradients(self) -> tuple[np.ndarray, np.ndarray]:
        linear = self._linear[:, : len(self.train)]
        return gradient_and_curvature(self._train, self._targets[0], linear)

    def _add_tree(
        self, gradient: np.ndarray, curvature: np.ndarray, rate: float, depth: int
    ) -> None:
        boosting, random, inputs = self._boosting, self._random, len(self._edges)
        output = 0
        if len(gradient) > 1:  # one class chooses the splits, the more often the more it errs
            errors = np.einsum("ij,ij->i", gradient, gradient).cumsum()
            output = int(errors[:-1].searchsorted(random.random() * errors[-1]))
        rows, packed, per_curvature, null_gain = sample_gradients(
            gradient[output], curvature[output], random.integers(2**63, dtype=np.uint64)
        )
        fewest, most = (roots * inputs**0.5 for roots in _INPUT_ROOTS)
        tried = min(round(min(max(_INPUT_SHARE * inputs, fewest, 2), most)), inputs)
        draws = random.random((2, depth, inputs))
        candidates = draws[0].argpartition(tried - 1)[:, :tried].copy()
        splits, cuts = np.full(boosting.depth, -1), np.zeros(depth, np.int64)
        penalty, chance = (
            _SPLIT_PENALTY * boosting.row_curvature * per_curvature,
            boosting.chance_gain,
        )
        leaves = choose_splits(
            self.binned,
            rows,
            packed,
            candidates,
            draws[1],
            penalty,
            null_gain,
            chance,
            splits,
            cuts,
        )
        values = np.zeros((len(gradient), 2**boosting.depth), np.float32)
        signs, penalty = boosting.signs[splits[:depth]], _LEAF_PENALTY * boosting.row_curvature
        step_leaves(leaves, gradient, curvature, signs, penalty, chance, rate, values, self._linear)
        thresholds = np.zeros(boosting.depth, np.float32)
        thresholds[:depth] = [self._edges[s][cut] for s, cut in zip(splits, cuts, strict=False)]
        self.splits.append(splits)
        self.thresholds.append(thresholds)
        self.leaves.append(values)


def _gradient_limits(gradient: np.ndarray, curvature: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(1, n) bounds, which hold Pearson residuals to a multiple of the log(n)-th largest."""
    deviations = np.sqrt(curvature)
    residuals = np.abs(gradient[0]) / (deviations[0] + 1e-30)
    rank = -1 - int(np.log(len(residuals)))
    limits = _TAIL_RATIO * np.partition(residuals, rank)[rank] * deviations
    return -limits, limits


def _edges(values: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The upper edges of bins: half at quantiles and half evenly spaced, so that tails have some.

    Each lies midway between two values, and the last above them all.
    """
    bins = min(max(len(values) // _ROWS_PER_BIN, _BINS[0]), _BINS[1])
    enough = bins * _SORTED_PER_BIN
    ordered = np.sort(random.choice(values, enough) if len(values) > enough else values)
    distinct = ordered[np.append(True, ordered[1:] > ordered[:-1])]
    above = np.arange(1, len(distinct))
    if len(distinct) > bins:
        shares = (np.arange(bins // 2) + random.random()) / (bins // 2)
        quantiles = ordered[(shares * len(ordered)).astype(np.int64)]
        wanted = np.append(quantiles, distinct[0] + shares * np.ptp(distinct))
        above = np.intersect1d(above, distinct.searchsorted(wanted, "right"))
    return np.append((distinct[above - 1] + distinct[above]) / 2, np.finfo(np.float32).max)
