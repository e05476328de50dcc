"""Scores of a set of predictions. All are weighted, and can be added up batch by batch."""

from collections import defaultdict
from typing import Any, Self

import numpy as np

from nearwise.data.dataset import Response
from nearwise.errors import InputError
from nearwise.learn.fit import OVERALL, Fit
from nearwise.learn.fitset import FitSet
from nearwise.learn.losses import deviance, weighs_mistakes
from nearwise.learn.nested_cv import Predictions
from nearwise.params import PRICING_SCORES
from nearwise.stats import RELATIVE_TIE

MAX_LEVELS = 2**16  # of a ranking, which then fixes an area to five decimals
NOTABLY_LESS = 0.98  # of a loss: a smaller gain is not worth a remark
_CLOSE = 0.1  # of the actual amount: the margin that valuers quote a hit rate for
_MIN_BIAS = 0.5  # of the RASE; a mean error this large is a quarter of the squared error
_BIAS_ERRORS = 4.0  # standard errors, which skewed amounts seldom pass by chance
_MIN_BIAS_ROWS = 10  # fewer may agree by luck


class Ranking:
    """Amounts summed by score, in bounded memory however many batches are added.

    One batch is kept exactly. Past that, neighbouring scores are merged down to MAX_LEVELS.
    """

    def __init__(self) -> None:
        self.scores = np.empty(0)  # (levels,) ascending
        self.totals = np.empty((0, 0))  # (amounts, levels)

    def add(self, scores: np.ndarray, *amounts: np.ndarray) -> Self:
        columns = np.array(amounts, dtype=np.float64)
        merging = len(self.scores) > 0
        if merging:
            scores, columns = np.append(self.scores, scores), np.hstack([self.totals, columns])
        self.scores, levels = np.unique(scores, return_inverse=True)
        if merging and len(self.scores) > MAX_LEVELS:
            # By weight, the first amount, so that repeated merging cannot snowball.
            bands = _bands(np.bincount(levels, np.abs(columns[0])), MAX_LEVELS)
            self.scores = self.scores[np.flatnonzero(np.diff(bands, prepend=-1))]
            levels = bands[levels]
        self.totals = np.array([np.bincount(levels, column) for column in columns])
        return self

    def from_the_top(self) -> np.ndarray:
        """(amounts, levels + 1): running totals from 0, the highest score first."""
        return np.pad(np.cumsum(self.totals[:, ::-1], axis=1), ((0, 0), (1, 0)))

    def median(self) -> float:
        """Of the scores, weighted by the first amount. An even split gives the midpoint."""
        shares = np.cumsum(self.totals[0]) / self.totals[0].sum()
        middle = np.searchsorted(shares, [0.5 - RELATIVE_TIE, 0.5 + RELATIVE_TIE])
        return float(self.scores[middle].mean())

    def bands(self, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Up to `count` bands with equal parts of the first amount: lows, highs and totals."""
        bands = _bands(self.totals[0], count)
        starts = np.flatnonzero(np.diff(bands, prepend=-1))
        ends = np.append(starts[1:], len(bands)) - 1
        return self.scores[starts], self.scores[ends], np.add.reduceat(self.totals, starts, axis=1)


def _bands(sizes: np.ndarray, count: int) -> np.ndarray:
    """A band number for each level, consecutive from 0. Equal scores are never parted."""
    middles = (np.cumsum(sizes) - sizes / 2) / sizes.sum()
    return np.unique(np.minimum(middles * count, count - 1).astype(int), return_inverse=True)[1]


def rounded(scores: np.ndarray) -> np.ndarray:
    """Scores without the last bits, in which tied votes and the order of addition differ."""
    fractions, exponents = np.frexp(scores)  # float32's precision, without its narrow range
    return np.ldexp(fractions.astype(np.float32).astype(np.float64), exponents)


def area_under(across: np.ndarray, up: np.ndarray) -> float:
    """The area under one running total against another, both scaled to end at 1."""
    if not (across[-1] and up[-1]):
        return np.nan
    return float(np.trapezoid(up / up[-1], across / across[-1]))


def _tie_breaks(fit: Fit) -> np.ndarray:
    """(classes,) factors just over 1, the largest for the commonest class."""
    data, pool = fit.data, fit.pool
    totals = np.bincount(
        data.outcomes[pool].astype(int), data.weights[pool], len(data.response.classes)
    )
    return 1 + RELATIVE_TIE * np.argsort(np.argsort(totals, kind="stable"))


class Tally:
    """Running totals of predictions of a response; `fit` is its overall one."""

    def __init__(self, fit: Fit) -> None:
        self._response, self._power = fit.data.response, fit.params.power
        self._loss_function = fit.loss_function
        self._weighs_mistakes = weighs_mistakes(self._response, fit.params)
        # What the model is set against the baseline by.
        self._aim = self._loss_function
        if self._weighs_mistakes:
            self._aim = self._aim._replace(loss="error")
        self._tie_breaks = _tie_breaks(fit) if fit.params.class_weight else 1.0
        self._sums: dict[str, float] = defaultdict(float)
        self._rankings: dict[int, Ranking] = defaultdict(Ranking)  # by class; one for amounts
        self._tied: dict[int, float] = defaultdict(float)  # likewise: see `lookalike_area`
        self._relative_errors = Ranking()
        self._origin = self._unit = 0.0  # from the first batch, to keep the sums well scaled
        self._gain_unit = 0.0
        self.count = 0
        self.confusion = np.zeros((len(self._response.classes),) * 2)

    def add(self, predicted: Predictions) -> Self:
        if not len(predicted.rows):
            return self
        if not self.count:
            self._origin, self._unit = float(predicted.actual[0]), float(predicted.weights.max())
        self.count += len(predicted.rows)
        weights, actual = predicted.weights / self._unit, predicted.actual
        terms = self._loss_function.losses(actual, predicted.estimates, predicted.exposures)
        ours = terms["loss"]
        if self._weighs_mistakes:
            ours = terms["cost"] = self._aim.losses(actual, predicted.estimates, None)["loss"]
        baseline = self.baseline_of(predicted).estimates
        gains = self._aim.losses(actual, baseline, predicted.exposures)["loss"]
        self._gain_unit = self._gain_unit or float(gains.max())  # or their squares may overflow
        gains = (gains - ours) / (self._gain_unit or 1.0)
        terms |= {"one": np.ones(len(actual)), "weight": weights, "gain": gains}
        terms |= {"weighted_gain": weights * gains, "weighted_square": weights * gains**2}
        if self._response.classes:
            self._add_classes(predicted, weights)
        else:
            terms |= self._amount_terms(predicted, weights)
        for name, term in terms.items():
            self._sums[name] += float(np.sum(weights * term))
        return self

    def scores(self) -> dict[str, float]:
        """Every score. "loss" is the one that the model was asked to minimise."""
        if not self.count:
            raise InputError(
                f"No row has a value of {self._response.name!r} and a positive weight."
            )
        means = {name: total / self._sums["one"] for name, total in self._sums.items()}
        scores = headline(means, means.get("square", 0) - means.get("centred", 0) ** 2)
        if self._response.classes:
            scores |= self._class_scores()
        else:
            scores |= self._percentage_scores(means) | self._pricing_scores(means)
        if self._weighs_mistakes:
            scores["mean_cost"] = means["cost"]
        scores["loss"] = means["loss"]
        return {"count": self.count, **{name: float(score) for name, score in scores.items()}}

    def baseline_of(self, predicted: Predictions) -> Predictions:
        """The same rows under the best constant prediction.

        Balanced weights tie the classes. The commonest then wins, and not a rounding error.
        """
        return predicted._replace(estimates=predicted.baseline * self._tie_breaks)

    def weighted_losses(self, predicted: Predictions) -> np.ndarray:
        losses = self._aim.losses(predicted.actual, predicted.estimates, predicted.exposures)
        return predicted.weights / self._unit * losses["loss"]

    def beats_baseline(self) -> bool:
        """Whether the loss is below the baseline's by more than two paired standard errors."""
        gain, error = self._gain()
        return gain > 2 * error

    def gain(self) -> tuple[float, float]:
        """As `_gain`, in the loss's own units."""
        gain, error = self._gain()
        unit = self._gain_unit or 1.0
        return gain * unit, error * unit

    def ranks_above_chance(self) -> bool:
        """Whether the ROC area passes a half by three of the Mann-Whitney test's errors."""
        area = self.scores().get("roc_auc", np.nan)
        if len(self._response.classes) != 2 or not area > 0.5:
            return False
        share = self.confusion[0].sum() / self.confusion.sum()
        return bool((area - 0.5) * np.sqrt(12 * self.count * share * (1 - share)) > 3)

    def loses_to_baseline(self) -> bool:
        gain, error = self._gain()
        return gain < -2 * error

    def bias(self) -> float:
        """The mean of actual minus predicted amounts if that is much of the error, or else 0."""
        if self._response.classes:
            return 0.0
        sums = self._sums
        bias, rase = sums["residual"] / sums["one"], np.sqrt(sums["squared"] / sums["one"])
        spread = np.sqrt(max(rase**2 - bias**2, 0) * sums["weight"]) / sums["one"]
        is_clear = abs(bias) > max(_MIN_BIAS * rase, _BIAS_ERRORS * spread)
        # A near-perfect model's errors do not matter.
        variance = sums["square"] / sums["one"] - (sums["centred"] / sums["one"]) ** 2
        matters = self.count >= _MIN_BIAS_ROWS and bias**2 > (1 - NOTABLY_LESS) * variance
        return bias if is_clear and matters else 0.0

    def _gain(self) -> tuple[float, float]:
        """The baseline's mean loss minus the model's, and its paired standard error.

        This is `stats.mean_and_error` from running totals, since the batches are not kept.
        """
        sums = self._sums
        gain = sums["gain"] / sums["one"]
        spread = (
            sums["weighted_square"] - 2 * gain * sums["weighted_gain"] + gain**2 * sums["weight"]
        )
        return gain, float(np.sqrt(max(spread, 0)) / sums["one"])

    def _add_classes(self, predicted: Predictions, weights: np.ndarray) -> None:
        self.confusion += confusion(predicted, self._response)
        count = len(self._response.classes)
        for code in [self._response.positive] if count == 2 else range(count):
            hits = weights * (predicted.actual == code)
            scores = rounded(predicted.estimates[:, code])
            self._rankings[code].add(scores, weights, hits)
            self._tied[code] += predicted.lookalike_area(scores, weights - hits, hits)

    def _amount_terms(self, predicted: Predictions, weights: np.ndarray) -> dict[str, np.ndarray]:
        actual, expected, sizes = predicted.actual, predicted.amounts, predicted.sizes
        terms = {"centred": actual - self._origin, "square": (actual - self._origin) ** 2}
        terms |= {"negative": actual < 0, "zero": actual == 0, "residual": actual - expected}
        if actual.min() < 0:
            return terms
        if actual.all():
            with np.errstate(over="ignore"):
                relative = np.abs(actual - expected) / actual
            self._relative_errors.add(relative, weights)
            terms["close"] = relative <= _CLOSE * (1 + RELATIVE_TIE)
        curve = rounded(expected / sizes), weights * sizes, weights * actual
        self._rankings[0].add(*curve)
        self._tied[0] += predicted.lookalike_area(*curve)
        floored = np.maximum(predicted.estimates, self._loss_function.smallest_rate)
        rates = predicted._replace(estimates=floored).amounts / sizes
        powers = {"poisson": 1.0, "tweedie": self._power} | ({"gamma": 2.0} if actual.all() else {})
        for name, power in powers.items():
            terms[f"{name}_deviance"] = sizes * deviance(actual / sizes, rates, power)
        return terms | {"actual": actual, "expected": expected}

    def _percentage_scores(self, means: dict[str, float]) -> dict[str, float]:
        """Errors as shares of the actual amounts, if all of those are positive."""
        if means["negative"] or means["zero"]:
            return {}
        median = self._relative_errors.median()
        return {"median_percentage_error": median, "within_10_percent": means["close"]}

    def _pricing_scores(self, means: dict[str, float]) -> dict[str, float]:
        """Only amounts that are never negative have these, and only positive ones have gamma."""
        if means["negative"]:
            return {}
        means["actual_over_expected"] = means["actual"] / (means["expected"] or np.nan)
        means["gini"] = 2 * (area_under(*self._rankings[0].from_the_top()) + self._tied[0]) - 1
        return {name: means[name] for name in PRICING_SCORES[: -1 if means["zero"] else None]}

    def _class_scores(self) -> dict[str, float]:
        """Precision, recall and AUC are of the positive class, or averaged over three or more."""
        response, matrix = self._response, self.confusion
        hits, actual, chosen = np.diag(matrix), matrix.sum(axis=1), matrix.sum(axis=0)
        present = np.flatnonzero(actual).tolist()
        if not present:
            return {}
        scored = [response.positive] if len(response.classes) == 2 else present
        with np.errstate(invalid="ignore"):
            recalls, precisions = hits / actual, np.nan_to_num(hits / chosen)
        curves = (self._rankings[code].from_the_top() for code in scored)
        scores = {
            "balanced_accuracy": recalls[present].mean(),
            "precision": precisions[scored].mean(),
            "recall": recalls[scored].mean(),
            "roc_auc": np.mean([area_under(every - found, found) for every, found in curves])
            + np.mean([self._tied[code] for code in scored]),
        }
        if response.ranks is not None:
            steps = np.abs(np.subtract.outer(response.ranks, response.ranks))
            scores["mean_steps"] = (matrix * steps).sum() / matrix.sum()
        return scores


def is_priced(fits: FitSet) -> bool:
    """Whether the fit was asked for as a price would be, so that PRICING_SCORES are of interest."""
    return bool(fits.schema.multipliers or fits.params.cap or fits.params.variance_power)


def aimed_score(fits: FitSet, fit: Fit) -> str | None:
    """The score that costs, a threshold, an order or class weights aim at; None without them."""
    response, class_weight = fit.data.response, fit.params.class_weight
    if not weighs_mistakes(response, fit.params):
        return None
    if response.costs is None and class_weight == "balanced":
        return "balanced_accuracy"
    has_costs = fits.params.costs is not None or fits.params.threshold is not None
    return "mean_cost" if has_costs or class_weight else "mean_steps"


def headline(means: dict[str, Any], variance: float) -> dict[str, Any]:
    """Mean losses, one or one per k, under the names that users see."""
    if "error" in means:
        return {
            "misclassification": means["error"],
            "brier": means["brier"],
            "log_loss": means["log_loss"],
        }
    r2 = 1 - means["squared"] / variance if variance > 0 else means["squared"] * np.nan
    return {"rase": np.sqrt(means["squared"]), "r2": r2, "mae": means["absolute"]}


def measure(predicted: Predictions, fit: Fit) -> dict[str, float]:
    """Every score of the predictions; `fit` is the response's overall one."""
    return Tally(fit).add(predicted).scores()


def measure_groups(fits: FitSet, overall: Fit, predicted: Predictions) -> list[dict[str, Any]]:
    """The rows, k and scores of each `by` group."""
    levels, groups = fits.role_field("by").levels, []
    for fit, rows in fits.route(overall.data.response, fits.training_queries()):
        part = predicted.take(np.isin(predicted.rows, rows))
        name = "(the others)" if fit.group == OVERALL else levels[fit.group]
        measured = measure(part, overall) if len(part.rows) else {}
        groups.append(
            {"group": name, "rows": len(rows), "k": fit.learned.rule.k, "scores": measured}
        )
    return groups


def confusion(predicted: Predictions, response: Response) -> np.ndarray:
    """(actual, predicted) total weights, of the rows whose class training had."""
    count, known = len(response.classes), predicted.actual >= 0
    cells = predicted.actual.astype(np.int64) * count + response.decide(predicted.estimates)
    return np.bincount(cells[known], predicted.weights[known], count**2).reshape(count, count)


def ranked_totals(scores: np.ndarray, *amounts: np.ndarray) -> np.ndarray:
    """Each amount's running total from 0, from the highest score down, with ties taken together."""
    return Ranking().add(rounded(scores), *amounts).from_the_top()
