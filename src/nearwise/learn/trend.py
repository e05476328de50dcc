"""The trend: a generalised additive model, with penalties chosen by marginal likelihood.

Each column's terms fall into groups: a number's slope, its bends, and levels. Each group has a
normal prior. Rounds of penalised iteratively reweighted least squares (IRLS) alternate with
MacKay's (1992) update of the groups' prior variances, so a useless column is shrunk away and a
straight one stays straight without any search. A category with many levels is a random effect,
fitted by backfitting.
"""

from typing import NamedTuple

import numpy as np

from nearwise.knn.corrections import inlier_weight, softmax
from nearwise.knn.curves import Curves, interpolate, totals_by_slot
from nearwise.learn.knots import ColumnKnots
from nearwise.learn.losses import deviance
from nearwise.learn.sample import GROSS_ERROR, LearningSample

_SLOPE, _BENDS, _LEVELS = range(3)

# The basis.
MAX_CLASSES = 32  # with more, the trend costs much and the neighbours leave it little to add
_MAX_TERMS = 600  # which are solved for at once, at a cost that is cubic in them
_MAX_DENSE_LEVELS = 48  # more would use up the terms, so they become a random effect
_MIN_SLOPE_SCALE = 0.3  # so that standardising does not inflate an almost constant column
_RANK_SHARE = 0.5  # of the gaps that scale the bends, so that a curve can bend where rows are dense
_SCREENING_LIMIT = 4  # in units: outcomes are clipped, so that no outlier chooses the terms

# The priors.
_INITIAL_VARIANCES = np.array([1.0, 0.3, 1.0])  # by kind, over all columns: bends start smaller
_LOG_ODDS_VARIANCE = 4  # times those, as log odds vary about twice as much as standardised amounts
_POOLING = 3.0  # degrees of freedom that a group's variance borrows from the others of its kind
_LEVEL_PENALTIES = 2.0 ** np.arange(-6, 11)  # in rows: the grid for a random effect
_MIN_EVIDENCE = 4  # twice the log likelihood ratio that a random effect needs: about the 5% level
_MIN_DISPERSION = 1e-4  # so that the priors still tell columns apart once the fit is exact
_MIN_RESIDUAL_DIVISOR = 10  # at least a tenth of the rows count as residual degrees of freedom
_ROBUST_DISPERSION = 2  # times Pearson's estimate, which Huber's weights make too small

# IRLS.
_ROUNDS = 7  # fixed, so that rounding cannot change when it stops
_MULTINOMIAL_CURVATURE = 1.5  # times the largest class's: one bound for all, so one matrix serves
_MULTINOMIAL_EXTRA_STEPS = 3  # per round, since that bound shortens each step
_MIN_CURVATURE = 1e-3  # keeps a step finite where classes are separable
# Under a log or logit link, a long Newton step can overshoot. These limit the linear predictor's
# move: its root mean square, its largest in log odds and in log rates, and that of one level.
_MAX_RMS_STEP, _MAX_LOGIT_STEP, _MAX_LOG_STEP, _MAX_LEVEL_STEP = 1.5, 6, 2, 1
_MAX_LOG_RATE = 12  # relative to the mean; its square is still finite in single precision
_MIN_HUBER_LIMIT = 0.02  # in units, for when most residuals are zero
_GRAM_ROUNDING = 2e-7  # per term, in single precision
_BLOCK_ROWS = 8192  # summed in single precision, before the blocks are added in double


class Trend(NamedTuple):
    """A fit, on the scale of the sample's outcomes, or of their logarithm or log odds."""

    curves: Curves  # centred, without the intercept
    constant: np.ndarray  # (width,) the intercept
    fitted: np.ndarray  # (n, width) the curves at every row of the sample

    @property
    def linear(self) -> np.ndarray:
        """(n, width) the linear predictor."""
        return self.fitted + self.constant

    @property
    def predictor(self) -> np.ndarray:
        """(c, n) float32: the same, with two classes as one row of log odds."""
        linear = self.linear.T
        return (np.diff(linear, axis=0) if len(linear) == 2 else linear).astype(np.float32)

    def expected(self, sample: LearningSample) -> np.ndarray:
        """(n,) amounts or rates, on the scale of the sample's outcomes."""
        return _rates(self.linear[:, 0]) if sample.family == "rates" else self.linear[:, 0]


def fit_trend(sample: LearningSample, train: np.ndarray) -> Trend:
    """Fit on the rows at these positions of the sample. Classes get a column each."""
    if sample.n_classes > MAX_CLASSES:
        heights, constant = np.zeros((len(sample.knots.values), 1)), np.zeros(1)
    else:
        rows = sample.scored(train)._replace(positions=sample.positions[train])
        heights, constant = _IRLS(rows).run()
        for column in sample.columns:
            if sign := sample.signs.get(column.field):
                _make_monotone(heights[column.slots][:-1, 0], column.shares[:-1], sign)
    if sample.n_classes == 2:
        heights, constant = heights * [-0.5, 0.5], constant * [-0.5, 0.5]
    curves = Curves(sample.knots, heights)
    return Trend(curves, constant, curves.at(sample.positions))


def _make_monotone(heights: np.ndarray, shares: np.ndarray, sign: int) -> None:
    """Replace a curve by its isotonic regression, which keeps its mean."""
    from scipy.optimize import isotonic_regression

    heights[:] = isotonic_regression(heights, weights=shares + 1e-9, increasing=sign > 0).x


def working_residuals(sample: LearningSample, trend: Trend) -> tuple[np.ndarray, np.ndarray]:
    """(n,) the residuals of amounts on the trend's own scale, and their weights in IRLS."""
    gradient, weights = _gradient_and_weights(sample, sample.outcomes[None], trend.linear.T)
    weights = np.maximum(weights, 1e-30, dtype=np.float64)
    return gradient[0] / weights, weights


class _TermGroup(NamedTuple):
    """Terms of one column that share a prior variance. "Missing" counts as a level."""

    column: ColumnKnots
    kind: int
    heights: np.ndarray  # (slots, terms), centred


class _IRLS:
    """The state of one fit. Arrays by row are (width, n), which keeps sums over classes fast."""

    def __init__(self, sample: LearningSample) -> None:
        self.sample = sample
        self.groups: list[_TermGroup] = []
        self.random_columns = []
        for column in sample.columns:
            if is_random_effect(column):
                self.random_columns.append(column)
            else:
                self.groups += _term_groups(column)
        if sum(group.heights.shape[1] for group in self.groups) > _MAX_TERMS:
            self.groups = _screened(self.groups, sample)
        sizes = [group.heights.shape[1] for group in self.groups]
        self.group_of_term = np.repeat(np.arange(len(sizes)), sizes)
        self.design = self._design_matrix()

        self.targets, intercept = targets_of(sample), np.zeros(1)
        if classes := sample.n_classes:
            intercept = np.log(np.bincount(sample.outcomes, sample.sample_weights, classes) + 0.5)
            intercept = np.diff(intercept) if classes == 2 else intercept
        width = len(self.targets)
        self.coefficients = np.zeros((width, self.design.shape[1]))
        self.coefficients[:, -1] = intercept
        self.linear = np.repeat(intercept[:, None], len(sample.rows), axis=1).astype(np.float32)
        self.kinds = np.array([group.kind for group in self.groups], np.int64)
        scale = _LOG_ODDS_VARIANCE if classes else 1
        self.variances = _INITIAL_VARIANCES[self.kinds] * scale / len(sample.columns)
        self.random_effects = [np.zeros((width, len(c.shares))) for c in self.random_columns]
        self.effective_df = 0.0  # the degrees of freedom that the terms have used

    def run(self) -> tuple[np.ndarray, np.ndarray]:
        """The (slots, width) heights and the (width,) intercept."""
        random_effects = list(zip(self.random_columns, self.random_effects, strict=True))
        for iteration in range(_ROUNDS):
            random_df = sum(self._backfit(*effect) for effect in random_effects if iteration)
            gradient, weights = self._gradient_and_weights()
            if iteration == 0 or self.sample.family != "amounts":  # whose weights never change
                gram = _gram(self.design, weights)
            dispersion = self._dispersion(gradient, weights, random_df)
            penalties = np.append(dispersion / self.variances[self.group_of_term], 1e-6)
            # The least penalty outweighs the rounding in `gram`, so an exact fit cannot diverge.
            penalties = penalties + _GRAM_ROUNDING * (len(gram) + 10) * gram.diagonal()
            inverse = np.linalg.inv(gram + np.diag(penalties))
            self._newton_step(gradient, inverse, penalties)
            if len(self.targets) > 1:
                for _ in range(_MULTINOMIAL_EXTRA_STEPS):
                    self._newton_step(self._gradient_and_weights()[0], inverse, penalties)
            self._update_variances((1 - penalties * inverse.diagonal())[:-1])

        heights = np.zeros((len(self.sample.knots.values), len(self.targets)))
        for index, group in enumerate(self.groups):
            terms = self.coefficients[:, :-1][:, self.group_of_term == index]
            heights[group.column.slots] += group.heights @ terms.T
        for column, effects in random_effects:
            heights[column.slots] = effects.T
        return heights, self.coefficients[:, -1]

    def _design_matrix(self) -> np.ndarray:
        """(n, terms + 1) float32: each term at each row, and then the intercept."""
        slots = max((len(group.heights) for group in self.groups), default=0)
        heights = np.zeros((len(self.group_of_term), slots + 1), np.float32)
        for index, group in enumerate(self.groups):
            heights[self.group_of_term == index, : len(group.heights)] = group.heights.T
        fields = [self.groups[index].column.field for index in self.group_of_term]
        design = self.sample.positions.take([*fields, 0], axis=1)
        interpolate(design, heights, design)
        design[:, -1] = 1
        return design

    def _gradient_and_weights(self) -> tuple[np.ndarray, np.ndarray]:
        return _gradient_and_weights(self.sample, self.targets, self.linear)

    def _dispersion(self, gradient: np.ndarray, weights: np.ndarray, random_df: float) -> float:
        if self.sample.n_classes:
            return 1.0
        rows = len(weights)
        residual_df = max(rows - self.effective_df - random_df, rows / _MIN_RESIDUAL_DIVISOR)
        dispersion = max(_pearson(gradient, weights) / residual_df, _MIN_DISPERSION)
        return dispersion * (_ROBUST_DISPERSION if self.sample.family == "robust" else 1)

    def _newton_step(
        self, gradient: np.ndarray, inverse: np.ndarray, penalties: np.ndarray
    ) -> None:
        step = (gradient @ self.design - penalties * self.coefficients) @ inverse
        move = step.astype(np.float32) @ self.design.T
        damping = 1.0
        if self.sample.family in ("classes", "rates"):
            limit = _MAX_LOGIT_STEP if self.sample.n_classes else _MAX_LOG_STEP
            rms = np.sqrt(np.mean(move**2))
            damping = float(max(1, rms / _MAX_RMS_STEP, np.abs(move).max() / limit))
        self.coefficients += step / damping
        self.linear += move / damping

    def _update_variances(self, df_by_term: np.ndarray) -> None:
        """MacKay's update: a group's sum of squares over its effective degrees of freedom."""
        groups, kinds = self.group_of_term, self.kinds
        self.effective_df = float(df_by_term.sum())
        df = np.bincount(groups, np.maximum(df_by_term, 0))
        by_term = np.square(self.coefficients[:, :-1]).sum(axis=0) / max(len(self.targets) - 1, 1)
        squares = np.bincount(groups, by_term)
        pooled = ((np.bincount(kinds, squares) + 1e-5) / (np.bincount(kinds, df) + 0.01))[kinds]
        # A group that is already small borrows less, so that it can go on shrinking.
        borrowed = np.minimum(pooled, np.sqrt(pooled * self.variances))
        self.variances = (squares + _POOLING * borrowed) / (df + _POOLING)

    def _backfit(self, column: ColumnKnots, effects: np.ndarray) -> float:
        """Refit a random effect in place, to partial residuals. Returns its degrees of freedom.

        Its penalty has the highest marginal likelihood. Unless the levels clearly differ they stay
        at zero, so that a rare level cannot recall its own outcome.
        """
        codes = self.sample.positions[:, column.field].astype(np.int64)
        gradient, weights = self._gradient_and_weights()
        gradient = gradient + weights * effects[:, codes]
        totals = np.bincount(codes, weights, effects.shape[1])
        sums = np.array([np.bincount(codes, row, effects.shape[1]) for row in gradient])
        penalties = _LEVEL_PENALTIES[:, None] * weights.mean()
        gains = (np.square(sums).sum(axis=0) / (totals + penalties)).sum(axis=1)
        if not self.sample.n_classes:  # with the dispersion profiled out
            gains = -len(codes) * np.log(np.maximum(1 - gains / _pearson(gradient, weights), 1e-9))
        evidence = gains - max(len(gradient) - 1, 1) * np.log1p(totals / penalties).sum(axis=1)
        penalty = penalties[evidence.argmax(), 0] if evidence.max() > _MIN_EVIDENCE else np.inf
        change = sums / (totals + penalty) - effects
        if self.sample.family in ("classes", "rates"):
            change = np.clip(change, -_MAX_LEVEL_STEP, _MAX_LEVEL_STEP)
        effects += change
        self.linear += change[:, codes]
        return float((totals / (totals + penalty)).sum())


def is_random_effect(column: ColumnKnots) -> bool:
    return bool(column.scores is None and np.count_nonzero(column.shares) > _MAX_DENSE_LEVELS)


def targets_of(sample: LearningSample) -> np.ndarray:
    """(c, n) float32: the outcomes, or an indicator of each class but the first of two."""
    if not sample.n_classes:
        return sample.outcomes[None]
    classes = np.arange(sample.n_classes == 2, sample.n_classes)
    return (sample.outcomes == classes[:, None]).astype(np.float32)


def row_losses(sample: LearningSample, targets: np.ndarray, linear: np.ndarray) -> np.ndarray:
    """(n,) the negative log likelihood of (c, n) targets under a linear predictor."""
    if len(linear) > 1:
        return -np.log((softmax(linear, 0) * targets).sum(axis=0) + 1e-15)
    if sample.n_classes:
        return np.logaddexp(0, linear[0] * (1 - 2 * targets[0]))
    if sample.family == "rates":
        return deviance(targets[0], _rates(linear[0]), sample.power)
    errors = np.abs(targets - linear)[0]
    return np.minimum(errors, GROSS_ERROR) if sample.family == "robust" else errors**2


def _gradient_and_weights(
    sample: LearningSample, targets: np.ndarray, linear: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The gradient, and the (n,) weights of IRLS, which all the classes share."""
    gradient, curvature = gradient_and_curvature(sample, targets, linear)
    bound = _MULTINOMIAL_CURVATURE if len(linear) > 1 else 1
    floor = _MIN_CURVATURE * sample.sample_weights if sample.n_classes else 0
    return gradient, curvature.max(axis=0) * bound + floor


def gradient_and_curvature(
    sample: LearningSample, targets: np.ndarray, linear: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Of the log likelihood in the linear predictor. All are (c, n)."""
    if sample.n_classes:
        means = softmax(linear, 0) if len(linear) > 1 else (1 + np.tanh(linear / 2)) / 2
        gradient, weights = targets - means, means * (1 - means)
    elif sample.family == "rates":
        means = _rates(linear)
        gradient = (targets - means) * means ** (1 - sample.power)
        weights = means ** (2 - sample.power)
    else:
        gradient, weights = targets - linear, np.ones_like(linear)
    if sample.family == "robust":
        # Huber's weights, made redescending so that gross errors have no influence at all.
        sizes = np.abs(gradient)
        limit = max(float(np.quantile(sizes, 0.75)), _MIN_HUBER_LIMIT)
        weights = inlier_weight(sizes / GROSS_ERROR) / np.maximum(sizes / limit, 1)
        gradient = gradient * weights
    return gradient * sample.sample_weights, weights * sample.sample_weights


def _term_groups(column: ColumnKnots) -> list[_TermGroup]:
    slots, shares = len(column.shares), column.shares
    if (angles := column.angles) is not None:
        # Harmonics of these sizes make the prior a random walk that ends where it began.
        orders = np.arange(1, (len(angles) + 1) // 2)
        waves = np.stack([wave(np.outer(angles, orders)) / orders for wave in (np.cos, np.sin)], 2)
        waves = column.centred(np.pad(waves.reshape(len(angles), -1), [(0, 1), (0, 0)]))
        return [_TermGroup(column, _SLOPE, waves[:, :2]), _TermGroup(column, _BENDS, waves[:, 2:])]
    if column.scores is None:
        return [_TermGroup(column, _LEVELS, column.centred(np.eye(slots)[:, shares > 0]))]

    def at_knots(heights: np.ndarray) -> np.ndarray:
        """Centred, with a missing value at the centre."""
        centred = heights - np.average(heights, axis=0, weights=shares[:-1])
        return np.vstack([centred, np.zeros_like(centred[0])])

    slope = at_knots(column.scores[:, None])
    scale = max(np.sqrt(shares @ slope[:, 0] ** 2), _MIN_SLOPE_SCALE)
    groups = [_TermGroup(column, _SLOPE, slope / scale)]
    if slots > 3:
        # Ramps of these heights make the prior a random walk along the column.
        ramps = np.tri(slots - 1, slots - 2, -1) * np.sqrt(np.abs(column.gaps(_RANK_SHARE)))
        groups.append(_TermGroup(column, _BENDS, at_knots(ramps)))
    if shares[-1]:
        missing = (np.arange(slots) == slots - 1)[:, None] - shares[-1]
        groups.append(_TermGroup(column, _LEVELS, missing))
    return groups


def _screened(groups: list[_TermGroup], sample: LearningSample) -> list[_TermGroup]:
    """Marginal screening: the groups that explain the most on their own, for their size."""
    outcomes = sample.outcomes
    if sample.n_classes:
        targets = (outcomes == np.unique(outcomes)[:, None]).astype(np.float64)
    else:
        targets = np.clip(outcomes[None], -_SCREENING_LIMIT, _SCREENING_LIMIT).astype(np.float64)
    targets -= targets.mean(axis=1, keepdims=True)
    scores = []
    for column, _, heights in groups:
        positions = sample.positions[:, column.field]
        sums = np.array([totals_by_slot(positions, row, column.slots) for row in targets])
        explained = np.square(sums @ heights).sum() / (column.shares @ heights**2 + 1e-12).sum()
        scores.append(explained / np.sqrt(heights.shape[1]))
    order = np.argsort(-np.array(scores), kind="stable")
    within_limit = np.cumsum([groups[index].heights.shape[1] for index in order]) <= _MAX_TERMS
    return [groups[index] for index in np.sort(order[within_limit])]


def _rates(logs: np.ndarray) -> np.ndarray:
    return np.exp(np.clip(logs, -_MAX_LOG_RATE, _MAX_LOG_RATE))


def _pearson(gradient: np.ndarray, weights: np.ndarray) -> float:
    """Pearson's statistic: the weighted sum of squared residuals. Never zero."""
    squares = np.square(gradient[0], dtype=np.float64)
    return float((squares / np.maximum(weights, 1e-30)).sum()) + 1e-9


def _gram(design: np.ndarray, weights: np.ndarray) -> np.ndarray:
    gram = np.zeros((design.shape[1], design.shape[1]))
    for start in range(0, len(design), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        block = design[rows] * np.sqrt(weights[rows, None])
        gram += block.T @ block
    return gram
