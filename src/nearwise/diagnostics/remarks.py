"""What to say about a model's scores. The command line and the report both print these remarks.

An `Assessment` adds up the scored rows, and `remarks` weighs all that is known of them at once, so
that a poor score is given one cause and no remark contradicts another.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from msgspec import Struct

from nearwise.data.frame import Frame
from nearwise.data.missing_codes import code_setting, far_and_repeated
from nearwise.diagnostics.leaks import Finding, drifts_in_time
from nearwise.diagnostics.shift import ShiftTest, has_test_rows
from nearwise.errors import at_command_line, listed, option
from nearwise.evaluate.experience import no_verdict_message
from nearwise.evaluate.metrics import NOTABLY_LESS, Tally, aimed_score, is_priced
from nearwise.learn.fit import OVERALL, Fit
from nearwise.learn.fitset import FitSet
from nearwise.learn.losses import weighs_mistakes
from nearwise.learn.nested_cv import Predictions
from nearwise.params import LOSSES
from nearwise.stats import RELATIVE_TIE
from nearwise.wording import amount, as_given, counted, number, percent

Scores = dict[str, float]

# A few rows decide a score if they bear most of the loss, and each a tenth of it.
_MAX_DECIDING_ROWS = 10
_MIN_LOSS_RATIO = 20  # of such a row's loss to the others' mean: 4.5 standard deviations
_MIN_RELATIVE_LOSS = 0.05  # of the baseline's; where so little is left, its source is no concern
_MIN_STEADY_ROWS = 100  # on fewer, a share's standard error can pass five points
_MIN_VERDICT_ROWS = 10  # fewer may agree by luck
_AIM_NAMES = {
    "mean_cost": "mean cost of mistakes",
    "mean_steps": "mean number of steps off",
    "balanced_accuracy": "balanced accuracy",
}


class Remark(Struct, frozen=True):
    """Something to tell the user about one response's scores."""

    kind: str
    message: str
    columns: tuple[str, ...] = ()
    rows: tuple[int, ...] = ()  # counted from 1
    serious: bool = False  # whether it puts the model's use, or its scores, in doubt


class ScoredBatch(NamedTuple):
    """The batch of a given table that some scored rows come from."""

    frame: Frame
    start: int  # how many of the table's rows precede it
    is_new: bool  # False for rows that are known to be training rows


class _Row(NamedTuple):
    loss: float  # times its weight
    position: int
    place: str
    actual: float
    predicted: float


class _LargestLosses:
    """The rows with the largest losses, and the total of all others."""

    def __init__(self) -> None:
        self.rows: list[_Row] = []
        self._others = 0.0  # summed apart, since subtracting a huge loss would leave only rounding

    @property
    def total(self) -> float:
        return self._others + sum(row.loss for row in self.rows)

    def add(self, losses: np.ndarray, describe: Callable[[int, float], _Row]) -> None:
        order = np.argsort(-losses, kind="stable")
        rows = [describe(int(at), float(losses[at])) for at in order[:_MAX_DECIDING_ROWS]]
        rows = sorted(self.rows + rows, key=lambda row: -row.loss)
        self._others += losses[order[_MAX_DECIDING_ROWS:]].sum()
        self._others += sum(row.loss for row in rows[_MAX_DECIDING_ROWS:])
        self.rows = rows[:_MAX_DECIDING_ROWS]

    def deciding(self, count: int) -> list[_Row]:
        """Those that decide the score of `count` rows, if any do."""
        large = [row for row in self.rows if row.loss > self.total / _MAX_DECIDING_ROWS]
        others = self._others + sum(row.loss for row in self.rows[len(large) :])
        if others >= self.total / 2 or count < _MIN_LOSS_RATIO * len(large) / 2:
            return []
        return large if large[-1].loss * (count - len(large)) > _MIN_LOSS_RATIO * others else []


class Assessment:
    """The scored rows of a fit, added up batch by batch."""

    def __init__(self, fits: FitSet, fit: Fit) -> None:
        self.fits, self.fit = fits, fit
        overall = fits.overall_fit(fit.data.response)
        self.model, self.baseline = Tally(overall), Tally(overall)
        self.largest = {"baseline": _LargestLosses(), "model": _LargestLosses()}
        self.shift: ShiftTest | None = None  # only of test rows, or of another table
        self._tested, self._has_training_rows = has_test_rows(overall), False

    def add(self, predicted: Predictions, source: ScoredBatch | None = None) -> Self:
        """Without a `source`, the rows are those of the training table."""
        frame, start, is_new = source or (None, 0, False)
        if not len(predicted.rows):
            return self
        baseline = self.model.baseline_of(predicted)
        self.model.add(predicted)
        self.baseline.add(baseline)
        if is_new or self._tested:
            queries = self.fits.schema.queries(frame) if frame else self.fits.training_queries()
            self.shift = self.shift or ShiftTest(self.fits, self.fit)
            self.shift.add(queries.take(predicted.rows), predicted.actual)
        else:
            self._has_training_rows = True
        if self.fit.data.response.classes:
            return self
        amounts = predicted.amounts

        def describe(at: int, loss: float) -> _Row:
            row = int(predicted.rows[at])
            place = frame.place(row) if frame else f"row {row + 1:,}"
            return _Row(loss, start + row, place, float(predicted.actual[at]), float(amounts[at]))

        for name, each in {"baseline": baseline, "model": predicted}.items():
            self.largest[name].add(self.model.weighted_losses(each), describe)
        return self

    @property
    def is_comparable(self) -> bool:
        """Whether the rows are new to another model too, as far as can be known."""
        return not (self._has_training_rows or self.shift is None or self.shift.repeats_training)


def remarks(
    assessed: Assessment,
    rivals: dict[str, Scores],
    leaks: Sequence[Finding] = (),
    name_rows: bool = True,
) -> list[Remark]:
    """All that there is to say, the gravest first.

    `rivals` holds any "textbook" and "current" model's scores. Any row may be named if
    `name_rows`.
    """
    beats = assessed.model.beats_baseline()
    deciding = list(_deciding_rows(assessed, name_rows))
    found = [*deciding, *_shift(assessed)]
    if not beats and assessed.shift is None and drifts_in_time(assessed.fit.data):
        name = assessed.fit.data.response.name
        message = (
            f"{name!r} drifts over time, so earlier rows are a poor guide to later ones, while the "
            "baseline has the benefit of all rows. Add a column that records what changes."
        )
        found.append(Remark("drift", message, (name,), serious=True))
    if not (beats or deciding):
        found += _likely_codes(assessed.fit)
    for leak in leaks:
        columns = (leak.column,) if leak.column else ()
        found.append(Remark(leak.kind, leak.message, columns, serious=leak.kind != "rare_class"))
    if not deciding:  # or those few rows would pick the winner too
        found += _better_rivals(assessed, rivals)
    explained = any(remark.serious or remark.kind in rivals for remark in found)
    if not beats and assessed.baseline.scores()["loss"] == assessed.model.scores()["loss"] == 0:
        message = (
            "This model is no better than the baseline, which already makes no mistake on these "
            "rows."
        )
        found.insert(0, Remark("no_better", message, serious=assessed.fit.group == OVERALL))
    elif not (beats or deciding):
        words = baseline_in_words(assessed.fits, assessed.fit)
        message = (
            f"Within noise, this model is no better than the baseline: no better than {words}."
        )
        weighs = weighs_mistakes(assessed.fit.data.response, assessed.fit.params)
        if not weighs and assessed.model.ranks_above_chance():  # as it may for a rare class
            message += " It does rank the rows better than chance."
        elif not explained and assessed.shift is None and assessed.fit.params.automatic:
            short_of = "show in this many rows"
            if weighs:
                short_of = "lower the cost of mistakes under this setting"  # yet it may rank well
            message += f" Any pattern in these predictors is too weak to {short_of}."
            # Without a pattern, no setting would find a rare class.
            found = [remark for remark in found if remark.kind != "rare_class"]
        found.insert(0, Remark("no_better", message, serious=True))
    if not explained and (count := assessed.model.count) < _MIN_STEADY_ROWS:
        message = f"The scores rest on only {counted(count, 'row')}, so they are rough."
        found.append(Remark("few_rows", message))
    if "current" in rivals and not assessed.is_comparable:
        found.append(Remark("no_verdict", no_verdict_message()))
    return sorted(found, key=lambda remark: not remark.serious)


def _deciding_rows(assessed: Assessment, name_rows: bool) -> Iterator[Remark]:
    """The baseline's losses come first: the model's also fall on an extreme row's neighbours."""
    baseline, model = assessed.largest["baseline"], assessed.largest["model"]
    name, count = assessed.fit.data.response.name, assessed.model.count
    rows, losses, whose = baseline.deciding(count), baseline, "baseline's"
    of_model = model.deciding(count) if model.total > _MIN_RELATIVE_LOSS * baseline.total else []
    if not rows or {row.position for row in rows} == {row.position for row in of_model}:
        rows, losses, whose = of_model, model, "model's"
    if not rows:
        return
    share = percent(sum(row.loss for row in rows) / losses.total)
    who = "One row decides" if len(rows) == 1 else f"{len(rows)} rows decide"
    message = f"{who} these scores, with {share} of the {whose} {_loss_name(assessed.fit)}"
    if not assessed.model.beats_baseline():
        message += ", so they cannot show whether the model beats the baseline"
    message += "."
    if name_rows:
        each = (
            f"{as_given(row.actual)} at {row.place} (predicted {amount(row.predicted)})"
            for row in rows
        )
        message += f" {name!r} is {'; '.join(each)}."
    message += " Correct what is a mistake. If it is real, expect the scores to swing widely."
    positions = tuple(row.position + 1 for row in rows) if name_rows else ()
    yield Remark("deciding_rows", message, (name,), positions, serious=True)


def _shift(assessed: Assessment) -> Iterator[Remark]:
    """New rows often differ harmlessly, so this is said only where the scores suffer."""
    tally, name = assessed.model, assessed.fit.data.response.name
    bias = tally.bias()
    if assessed.shift is None or (tally.beats_baseline() and not bias):
        return
    # Later rows always have later dates.
    dates = {field.name for field in assessed.fits.table.fields if field.kind == "date"}
    columns = [column for column in assessed.shift.columns() if bias or column not in dates]
    sentences = []
    if columns:
        sentences.append(f"These rows have shifted from the training rows in {listed(columns, 5)}.")
    elif bias or (assessed.fit.params.automatic and tally.loses_to_baseline()):
        sentences.append(f"The way that {name!r} follows the predictors has shifted in these rows.")
    if bias:
        side = "higher" if bias > 0 else "lower"
        sentences.append(f"On average {name!r} is {amount(abs(bias))} {side} than predicted.")
    if sentences:
        sentences.append("Add rows like these to the training table, and fit again.")
        yield Remark("shift", " ".join(sentences), tuple(columns or [name]), serious=True)


def _likely_codes(fit: Fit) -> Iterator[Remark]:
    """A code for missing that was left among the outcomes hides whatever pattern there is."""
    response, real = fit.data.response, fit.params.not_missing or ()
    for code, _ in () if response.classes else far_and_repeated(fit.data.outcomes):
        if code not in real:
            message = (
                f"{as_given(code)} in {response.name!r} is probably a code for missing, and "
                f"decides these scores. If so, pass {code_setting('missing', code)}."
            )
            yield Remark("missing_code", message, (response.name,), serious=True)


def _better_rivals(assessed: Assessment, rivals: dict[str, Scores]) -> Iterator[Remark]:
    fit, score = assessed.fit, aimed_score(assessed.fits, assessed.fit) or "loss"

    def loss(scores: Scores) -> float:
        return 1 - scores[score] if score == "balanced_accuracy" else scores[score]

    ours = loss(assessed.model.scores())
    if "textbook" in rivals and loss(rivals["textbook"]) < NOTABLY_LESS * ours:
        name = _AIM_NAMES.get(score) or _loss_name(fit)
        message = f"The textbook model does better here, by its {name}."
        if fit.data.separation == "time":
            message += " That holds only if it is fitted again after every new row."
        yield Remark("textbook", f"{message} To use it, {_textbook_remedy(fit)}.")
    if "current" in rivals and assessed.is_comparable:
        yield _verdict(rivals["current"], _loss_name(fit))


def _verdict(current: Scores, name: str) -> Remark:
    """By two paired standard errors, and no margin: where claims are mostly luck, 1% is much."""
    excess, error = current["excess_loss"], current["excess_loss_se"]
    if current["count"] < _MIN_VERDICT_ROWS:
        return Remark("ties_current", "These rows are too few to show which model does better.")
    if excess > 2 * error:
        kind, message = "beats_current", f"This model beats the current one, by its {name}."
    elif excess < -2 * error:
        kind, message = "current", f"The current model does better here, by its {name}."
    else:
        kind = "ties_current"
        message = f"Within noise, this model and the current one have the same {name}."
    if abs(excess) > RELATIVE_TIE * current["loss"] > 0:
        gap, noise = (percent(each / current["loss"], 1) for each in (abs(excess), 2 * error))
        side = "lower" if excess > 0 else "higher"
        message += f" This model's is {gap} {side}, where chance could explain {noise}."
    return Remark(kind, message)


def _textbook_remedy(fit: Fit) -> str:
    """The textbook model that was scored has its own defaults for these settings."""
    names = ("n_neighbors", "max_neighbors", "weights", "summary", "scale")
    given = [option(name) for name in names if getattr(fit.params, name) != "auto"]
    estimator = "KNNClassifier" if fit.data.response.classes else "KNNRegressor"
    remedy = "pass --textbook" if at_command_line.get() else f"fit a {estimator}"
    return f"{remedy}, without {' or '.join(given)}" if given else remedy


def _loss_name(fit: Fit) -> str:
    return LOSSES[fit.params.task][fit.params.loss][0]


def baseline_in_words(fits: FitSet, fit: Fit) -> str:
    if weighs_mistakes(fit.data.response, fit.params):
        words = "always giving the answer that costs least"
    elif fit.data.response.classes:
        words = "always giving the same answer"
    elif "offset" in fits.schema.roles:
        words = "the offset alone"
    elif "exposure" in fits.schema.roles:
        words = "one flat rate"
    else:
        words = f"a plain {'median' if fit.params.robust else 'average'}"
    is_split = "by" in fits.schema.roles and fit is fits.overall_fit(fit.data.response)
    return f"{words} within each group" if is_split else words


def answer_in_words(assessed: Assessment, lift: dict[str, Any] | None) -> str:
    """How good the predictions are, in the target's units. A model of prices has a `lift` table."""
    if aim := aim_in_words(assessed):
        return aim
    response, baseline = assessed.fit.data.response, _baseline_answer(assessed)
    ours, theirs = assessed.model.scores(), assessed.baseline.scores()
    subject = f"Predictions of {response.name!r}"
    if response.classes:
        right = [percent(1 - each["misclassification"], 1) for each in (ours, theirs)]
        answer = f"{subject} are right for {right[0]} of rows, against {right[1]} for {baseline}."
        return answer + _one_class(assessed)
    if lift and is_priced(assessed.fits) and "within_10_percent" not in ours:
        # Where many rows have no claim, the miss on one row says little about a price.
        scored, rows = assessed.model.count, len(assessed.fit.data)
        if assessed.shift is None and scored < rows:
            subject += f" for {scored:,} of the {rows:,} rows"
        if weight := assessed.fits.schema.roles.get("weight"):  # or no column would add up so
            subject += f", weighted by {weight!r},"
        return f"{subject} {_totals_in_words(lift)}"
    misses = amount(ours["mae"]), amount(theirs["mae"])
    answer = f"{subject} are off by {misses[0]} on average, against {misses[1]} for {baseline}."
    if "within_10_percent" in ours:
        median, close = percent(ours["median_percentage_error"]), percent(ours["within_10_percent"])
        answer += f" Half are within {median} of the true value"
        answer += "." if median == "10%" else f", and {close} are within 10%."
    return answer


def headline_class(fit: Fit, totals: np.ndarray) -> int:
    """Of two classes with these totals, the rarer, unless the user has named the positive one."""
    positive = fit.data.response.positive
    is_named = fit.params.positive is not None or weighs_mistakes(fit.data.response, fit.params)
    return positive if is_named or totals[positive] <= totals[1 - positive] else 1 - positive


def _one_class(assessed: Assessment) -> str:
    """Of two classes, the share of all rows that are right hides how the one of interest fares."""
    classes, confusion = assessed.fit.data.response.classes, assessed.model.confusion
    actual, chosen = confusion.sum(axis=1), confusion.sum(axis=0)
    if len(classes) != 2 or not actual.all():
        return ""
    code = headline_class(assessed.fit, actual)
    label, found = repr(classes[code]), confusion[code, code]
    if not chosen[code]:
        return f" The model never predicts {label}."
    return (
        f" The model finds {percent(found / actual[code])} of the rows that are {label}, and when "
        f"it predicts {label} it is right {percent(found / chosen[code])} of the time."
    )


def _totals_in_words(lift: dict[str, Any]) -> str:
    actual, expected = np.asarray(lift["actual"]), np.asarray(lift["expected"])
    words = f"add up to {amount(expected.sum())}, and the true values to {amount(actual.sum())}."
    if len(actual) < 2:
        return words
    low, high = (amount(actual[band] / lift["exposure"][band]) for band in (0, -1))
    return (
        f"{words} From the lowest to the highest of {len(actual)} bands of the predicted rate, the "
        f"true rate goes from {low} to {high}."
    )


def _baseline_answer(assessed: Assessment) -> str:
    """The baseline in words, with its class if it always gives the same one."""
    answers = np.flatnonzero(assessed.baseline.confusion.sum(axis=0))
    if len(answers) == 1:
        return f"always predicting {assessed.fit.data.response.classes[answers[0]]!r}"
    return baseline_in_words(assessed.fits, assessed.fit)


def aim_in_words(assessed: Assessment) -> str | None:
    """The setting that weighs mistakes, if any, and the score that it aims at."""
    fits, fit, response = assessed.fits, assessed.fit, assessed.fit.data.response
    if (score := aimed_score(fits, fit)) is None:
        return None
    ours, theirs = assessed.model.scores(), assessed.baseline.scores()
    figures = [
        percent(each[score], 1) if score == "balanced_accuracy" else number(each[score], 3)
        for each in (ours, theirs)
    ]
    sentence = (
        f"With {' and '.join(_settings_in_words(fits, fit))}, the {_AIM_NAMES[score]} is "
        f"{figures[0]}, against {figures[1]} for {_baseline_answer(assessed)}."
    )
    if len(response.classes) == 2 and np.isfinite(ours["recall"]):
        positive = response.classes[response.positive]
        sentence += f" The model finds {percent(ours['recall'])} of the rows that are {positive!r}."
    return sentence


def _settings_in_words(fits: FitSet, fit: Fit) -> Iterator[str]:
    if (threshold := fits.params.threshold) is not None:
        costs = f"a miss costs {1 - threshold:g} and a false alarm {threshold:g}"
        yield f"{option('threshold', float(threshold))} ({costs})"
    elif fits.params.costs is not None:
        yield f"your {option('costs')}"
    elif fit.data.response.costs is not None:
        yield f"your {option('order')}" if fits.params.order is not None else "the classes in order"
    if fit.params.class_weight == "balanced":
        yield option("class_weight", "balanced")
    elif fit.params.class_weight:
        yield f"your {option('class_weight')}"
