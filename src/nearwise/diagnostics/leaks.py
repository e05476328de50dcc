"""Target leakage, and other reasons to doubt a model's scores that its user would not ask about.

There are four checks: for predictors that all but are the target, IDs that several rows share,
outcomes that run in time, and a rare class that the misclassification rate ignores. The first three
rest on one cheap measure, `Likeness`. An ID or an order is confirmed by fitting the model again
under the validation that it calls for. Test rows take no part in looking.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from nearwise.data.blocks import digests
from nearwise.data.copies import separate
from nearwise.data.dataset import TEST, UNUSED, Dataset, Response, Splits
from nearwise.data.roles import named_like_id
from nearwise.data.sampling import hash_rows, sample_rows, shuffle_rows
from nearwise.data.table import Column, Field
from nearwise.errors import InputError, at_command_line, option
from nearwise.evaluate import metrics
from nearwise.evaluate.out_of_fold import scored_predictions
from nearwise.knn.curves import LearnedEncoder
from nearwise.learn.fit import Fit
from nearwise.learn.fitset import FitSet
from nearwise.learn.fitting import refit
from nearwise.learn.nested_cv import too_few_rows
from nearwise.stats import mean_and_error
from nearwise.wording import number, percent

_MIN_TELLING_ROWS = 10  # with fewer, two that meet by luck would look like a pattern

# Giveaways. These are the likeness of a copy of the target with 2% of its classes changed, or with
# a seventh of its standard deviation as noise. A diamond's weight, for its price, stays below.
_GIVES_CLASSES_AWAY, _GIVES_AMOUNTS_AWAY = 0.92, 0.98
_MANY_VALUES = 20  # a number with so many is a measurement,
_MIN_LIKENESS_ACROSS = 0.5  # whose neighbouring values, and not just equal ones, must be alike
_CLOCK_CORRELATION = 0.95  # with time, from which a column may only be keeping it
_MAX_CELLS, _MIN_ROWS, _MAX_ROWS = 2_000_000, 1_000, 100_000  # of the sample, to bound the sorting
_MAX_GIVEAWAYS = 5  # so that the other remarks are still read

# Repeated IDs
_MIN_SHARING = 0.02  # of the rows: fewer repeats could hardly move a score
_MIN_IDS = 10  # a column with fewer values is a category, whatever it is called
# Text with so many values, and so few rows to each, names things more than it describes them.
_MANY_LEVELS, _ROWS_PER_LEVEL = 30, 10
_ENTITIES = (
    *("account", "batch", "claimant", "client", "customer", "household", "lot", "member"),
    *("participant", "patient", "person", "policy", "policyholder", "subject", "user", "wafer"),
)

# Time order
_MIN_LIKENESS, _STANDARD_ERRORS = 0.1, 4.0  # less could hardly move a score, or may be chance
_MIN_DATES = 6  # validation by time takes five folds and a start
_TIME_WORDS = {"date", "day", "hour", "month", "period", "quarter", "t", "time", "week", "year"}
# A file that is sorted by its target has few runs of each outcome, or steps that seldom reverse.
_MIN_BLOCK_ROWS, _RUNS_PER_OUTCOME = 5, 2
_MAX_REVERSALS, _MAX_BLOCK_REVERSALS = 0.05, 0.25

_FLATTERED = 0.95  # of the error under stricter validation: a smaller gap calls for no action

_COMMON_SHARE = 0.75  # of the rows in one class, from which always predicting it scores well

Scores = dict[str, float]
_TITLES = {
    "r2": "R²",
    "misclassification": "the misclassification rate",
    "balanced_accuracy": "the balanced accuracy",
    "brier": "the Brier score",
    "mean_cost": "the mean cost of mistakes",
    "mean_steps": "the mean number of steps off",
}


class Finding(Struct, frozen=True):
    """Something to tell the user about one response. Each interface spells its own remedies."""

    kind: Literal["giveaway", "repeated_id", "time_order", "rare_class"]
    column: str | None  # None for the order of the file, and for a rare class
    finding: str  # whole sentences: what was seen, and why it matters
    condition: str  # when to act, as the start of a sentence
    settings: dict[str, Any]  # any one of which is a remedy, the best first
    figures: dict[str, float]
    stricter: Scores | None = None  # every score, under the validation that it calls for

    @property
    def remedy(self) -> str:
        """The best setting, as the user would type it."""
        return _spelled(*next(iter(self.settings.items())))

    @property
    def message(self) -> str:
        *others, last = (_spelled(*setting) for setting in self.settings.items())
        remedies = f"{', '.join(others)} or {last}" if others else last
        if "group" in self.settings and not at_command_line.get():
            remedies += " to fit"
        return f"{self.finding} {self.condition} pass {remedies}."

    def as_dict(self) -> dict[str, Any]:
        names = "kind", "column", "remedy", "message", "figures", "stricter"
        return {name: getattr(self, name) for name in names}


def find_leaks(fits: FitSet, response: Response) -> list[Finding]:
    """One response's findings. Each ID or order that is found costs another fit."""
    fit = fits.overall_fit(response)
    likeness = Likeness(fit.data.take(fit.splits.pool(refit=True)))
    columns = [fits.table.column(name) for name in fits.table.names]
    if "id" in fits.schema.roles:
        columns.append(fits.extras.column(fits.schema.roles["id"]))
    columns += [Column(Field(name, "number"), codes) for name, codes in fits.identifiers.items()]
    order = _find_order(fit, likeness, columns)
    return [
        *_giveaways(fit, likeness.data, order),
        *_repeated_id(fits, fit, likeness, columns),
        *_time_order(fits, fit, order),
        *_rare_class(fits, fit),
    ]


def leak_table(leaks: dict[str, list[Finding]]) -> dict[str, np.ndarray]:
    """A line for each finding, led by its target if there are several."""
    found = [(target, leak) for target, each in leaks.items() for leak in each]
    table = {"target": [target for target, _ in found]} if len(leaks) > 1 else {}
    for name in ("kind", "column", "remedy", "message"):
        table[name] = [getattr(leak, name) for _, leak in found]
    return {name: np.array(cells, object if cells else str) for name, cells in table.items()}


def drifts_in_time(data: Dataset) -> bool:
    """Whether outcomes run in the order of the time that the user gave."""
    if data.separation != "time":
        return False
    likeness = Likeness(data)
    return bool(likeness.beyond_noise(likeness.sorted_by(data.keys)))


def _spelled(name: str, value: Any) -> str:
    if name == "costs" and at_command_line.get():
        [((actual, predicted), cost)] = value.items()
        value = f"{actual}:{predicted}={cost}"
    return option(name, value)


class Likeness:
    """How alike consecutive rows' outcomes are: 0 for rows in random order, and 1 if equal.

    For classes it is the share of chance disagreements that do not happen. For amounts it is the
    same of squared differences in rank, which no outlier can dominate.
    """

    def __init__(self, data: Dataset) -> None:
        self.data, self._of_classes = data, bool(data.response.classes)
        _, codes, counts = np.unique(data.outcomes, return_inverse=True, return_counts=True)
        shares = counts / len(data)
        self._codes = codes if self._of_classes else (np.cumsum(shares) - shares / 2)[codes]
        self._chance = float(1 - shares @ shares if self._of_classes else 2 * self._codes.var())
        self._hashes = hash_rows(data.table.values, data.outcomes)
        # The rows outside the commonest outcome are all that an order can be judged on.
        self.is_telling = len(data) - counts.max() >= _MIN_TELLING_ROWS

    def sorted_by(self, values: np.ndarray) -> np.ndarray:
        """Positions in ascending order, missing last. Ties are shuffled, whatever their order."""
        shuffled = shuffle_rows(self._hashes, values)
        return shuffled[np.argsort(values[shuffled], kind="stable")]

    def along(self, order: np.ndarray, counted: np.ndarray | slice = slice(None)) -> float:
        """Of each row in `order` with the next. `counted` picks some of those pairs."""
        steps = np.diff(self._codes[order])[counted]
        if not (len(steps) and np.ptp(self._codes)):
            return 0.0
        return float(1 - np.mean(steps != 0 if self._of_classes else steps**2) / self._chance)

    def beyond_noise(self, order: np.ndarray) -> float:
        """As `along`, or 0 if that is slight or within noise."""
        # Validation already keeps a group's rows apart, so their likeness is no news.
        apart = np.diff(self.data.keys[order]) != 0
        found = self.along(order, apart)
        noise = _STANDARD_ERRORS / np.sqrt(np.count_nonzero(apart) or 1)
        return found if self.is_telling and found >= max(_MIN_LIKENESS, noise) else 0.0


class TimeOrder(NamedTuple):
    """An order that outcomes follow."""

    column: str | None  # None for the file's
    times: np.ndarray  # by input row
    likeness: float


def _giveaways(fit: Fit, data: Dataset, order: TimeOrder | None) -> Iterator[Finding]:
    """The strongest first."""
    if data.separation == "copies":
        firsts = np.unique(np.c_[data.keys, data.outcomes], axis=0, return_index=True)[1]
        data = data.take(np.sort(firsts))
    size = int(np.clip(_MAX_CELLS // len(data.table.fields), _MIN_ROWS, _MAX_ROWS))
    data = data.take(sample_rows(size, data.table.values, data.outcomes))
    if not (likeness := Likeness(data)).is_telling:
        return
    times = data.keys if data.separation == "time" else order and order.times[data.rows]
    found, varying = {}, 0
    for field, values in zip(data.table.fields, _sortable(fit, data).T, strict=True):
        ascending = likeness.sorted_by(values)
        alike = likeness.along(ascending)
        varying += len(np.unique(values[ascending[[0, -1]]])) > 1
        if alike < (_GIVES_CLASSES_AWAY if data.response.classes else _GIVES_AMOUNTS_AWAY):
            continue
        if times is not None and _is_a_clock(likeness, times, ascending, alike):
            continue
        # A measurement that only tells its own lot from the others is no copy of the target.
        differ = np.diff(values[ascending]) > 0
        is_fine = not field.has_levels and np.count_nonzero(differ) >= _MANY_VALUES
        if not is_fine or likeness.along(ascending, differ) >= _MIN_LIKENESS_ACROSS:
            found[field.name] = alike
    # The last predictor is the model itself, and excluding it would leave nothing to fit.
    most = min(_MAX_GIVEAWAYS, max(varying - 1, 0))
    for name in sorted(found, key=found.__getitem__, reverse=True)[:most]:
        yield Finding(
            "giveaway",
            name,
            f"{name!r} gives {data.response.name!r} away: alone, it accounts for "
            f"{found[name]:.1%} of the differences between rows.",
            "If it is worked out from the target or known only afterwards, the scores mean "
            "nothing:",
            {"exclude": [*(fit.params.exclude or ()), *data.table.column(name).field.inputs]},
            {"likeness": found[name]},
        )


def _sortable(fit: Fit, data: Dataset) -> np.ndarray:
    """(n, fields) the values, with a text or a vector as its cross-fitted score if it has one."""
    values, encoder = digests(data.table), fit.learned.encoder
    for each in encoder.curves.knots.projections if isinstance(encoder, LearnedEncoder) else ():
        if each.scores.shape[2]:
            values[:, each.field] = each(data.table.values)[:, 0]
    return values


def _is_a_clock(likeness: Likeness, times: np.ndarray, order: np.ndarray, alike: float) -> bool:
    """Whether a column's order is all but that of time, and does not halve what time leaves."""
    if (
        not np.ptp(times)
        or abs(np.corrcoef(times[order], np.sort(times))[0, 1]) <= _CLOCK_CORRELATION
    ):
        return False
    return 2 * (1 - alike) >= 1 - likeness.along(likeness.sorted_by(times))


def _repeated_id(
    fits: FitSet, fit: Fit, likeness: Likeness, columns: Sequence[Column]
) -> Iterator[Finding]:
    """The finding for the repeating ID whose rows are most alike, unless groups were given."""
    if "group" in fits.schema.roles:
        return
    data, known, found = likeness.data, {*fits.identifiers, fits.schema.roles.get("id")}, []
    for column in (each for each in columns if each.field.name in known or _may_be_id(each)):
        ids = column.values[data.rows]
        order = likeness.sorted_by(ids)
        same = np.diff(ids[order]) == 0
        distinct = np.count_nonzero(~np.isnan(ids)) - np.count_nonzero(same)
        if data.separation == "copies":  # those are kept apart already
            same &= np.diff(data.keys[order]) != 0
        sharing = int(np.count_nonzero(np.append(same, False) | np.append(False, same)))
        if distinct >= _MIN_IDS and sharing >= _MIN_SHARING * len(data):
            found.append((likeness.along(order, same), sharing, column))
    if not found:
        return
    alike, sharing, group = max(found, key=lambda each: each[0] * each[1])
    if again := _stricter(fits, fit, "group", group):
        name, (words, figures, scores) = group.field.name, again
        yield Finding(
            "repeated_id",
            name,
            f"{name!r} repeats: {sharing:,} of {len(data):,} rows share theirs with another row, "
            "and these scores let such rows predict each other. Predicted from another "
            f"{name!r} only, {words}.",
            f"If the rows that you will predict have a new {name!r},",
            {"group": name if name != "(id)" else None},  # whose values were passed beside X
            {"rows": sharing, "likeness": alike, **figures},
            scores,
        )


def _may_be_id(column: Column) -> bool:
    field, values = column
    words = re.findall(r"[a-z]+", field.name.lower())
    named = (len(words) == 1 and words[0] in _ENTITIES) or named_like_id(field.name)
    if field.kind == "category":
        return named or len(field.levels) >= max(_MANY_LEVELS, len(values) / _ROWS_PER_LEVEL)
    if field.kind != "number" or not named:
        return False
    distinct = np.unique(values[~np.isnan(values)])
    # "lot_no" is an ID, but "education_num" with its 16 values is a quantity.
    is_quantity = len(distinct) < _MANY_LEVELS and {"id", *_ENTITIES}.isdisjoint(words)
    return np.array_equal(distinct, np.rint(distinct)) and not is_quantity


def _time_order(fits: FitSet, fit: Fit, order: TimeOrder | None) -> Iterator[Finding]:
    """The finding, unless there are too few rows to validate in that order."""
    if order is None:
        return
    times = Column(Field(order.column or "row", "number"), order.times)
    if again := _stricter(fits, fit, "time", times):
        words, figures, scores = again
        yield Finding(
            "time_order",
            order.column,
            f"{fit.data.response.name!r} runs in the order of "
            f"{'the file' if order.column is None else repr(order.column)}: consecutive rows are "
            f"alike (correlation {order.likeness:.2f}), and these scores let later rows predict "
            f"earlier ones. Predicted from earlier rows only, {words}.",
            "If that order is time and you will predict later rows,",
            {"time": times.field.name},
            {"likeness": order.likeness, **figures},
            scores,
        )


def _find_order(fit: Fit, likeness: Likeness, columns: Sequence[Column]) -> TimeOrder | None:
    """The time column that outcomes follow most, or failing any, the file's order."""
    data, orders = likeness.data, []
    if data.separation == "time" or not likeness.is_telling:
        return None
    for field, times in columns:
        if _is_time(field, times[fit.data.rows]):
            found = likeness.beyond_noise(likeness.sorted_by(times[data.rows]))
            orders += [TimeOrder(field.name, times, found)] if found else []
    if orders or _sorted_by_target(data):
        return max(orders, key=lambda order: order.likeness, default=None)
    found = likeness.beyond_noise(np.arange(len(data)))
    return TimeOrder(None, np.arange(fit.data.rows[-1] + 1), found) if found else None


def _is_time(field: Field, times: np.ndarray) -> bool:
    """Whether it is a date, or a number named like a time that the file is sorted by."""
    if field.kind == "number" and _TIME_WORDS & set(re.findall(r"[a-z]+", field.name.lower())):
        steps = np.diff(times)
        if (steps < 0).any() and (steps > 0).any():
            return False
    elif field.kind != "date":
        return False
    return not np.isnan(times).any() and len(np.unique(times)) >= _MIN_DATES


def _sorted_by_target(data: Dataset) -> bool:
    """Whether each outcome lies in a block of its own, or amounts nearly always step one way."""
    steps = np.diff(data.outcomes)
    changes, rises = np.count_nonzero(steps), np.count_nonzero(steps > 0)
    in_blocks = bool(data.response.classes) or changes < len(steps) / _MIN_BLOCK_ROWS
    if in_blocks and changes < _RUNS_PER_OUTCOME * len(np.unique(data.outcomes)):
        return True
    limit = _MAX_BLOCK_REVERSALS if in_blocks else _MAX_REVERSALS
    return not data.response.classes and bool(min(rises, changes - rises) / changes <= limit)


def _rare_class(fits: FitSet, fit: Fit) -> Iterator[Finding]:
    """The finding, unless the user has already said what the classes are worth."""
    response = fit.data.response
    decided = fits.params.threshold is not None or fits.params.costs is not None
    if not response.classes or decided or fit.params.class_weight:
        return
    totals = fit.data.class_totals(fit.data.weights / fit.data.weights.max())
    if totals.max() < _COMMON_SHARE * totals.sum():  # which spares predicting
        return
    predicted = scored_predictions(fits, response)
    weights, actual = predicted.weights / predicted.weights.sum(), predicted.actual
    shares = np.bincount(actual.astype(np.int64), weights)
    common = int(shares.argmax())
    if shares[common] < _COMMON_SHARE or not (others := actual != common).any():
        return
    wrong = response.decide(predicted.estimates) != actual
    gain, error = mean_and_error(others.astype(np.float64) - wrong, weights)
    if gain > 2 * error:
        return
    figures = {
        "always_common": float(weights @ others),
        "misclassification": float(weights @ wrong),
        "rare_found": float(np.average(~wrong[others], weights=weights[others])),
    }
    settings: dict[str, Any] = {"class_weight": "balanced"}
    usual, which = response.classes[common], "the other classes"
    if len(response.classes) == 2:
        which = repr(rare := response.classes[1 - common])
        settings["threshold"] = float(f"{shares[response.positive]:.3g}")
        # The cost at which the two kinds of mistake weigh the same in all.
        settings["costs"] = {(rare, usual): round(shares[common] / (1 - shares[common]))}
    finding = (
        f"Always predicting {usual!r} misclassifies {figures['always_common']:.1%} of the rows, "
        f"and within noise this model does no better ({figures['misclassification']:.1%}): it "
        f"finds {figures['rare_found']:.0%} of the rows of {which}."
    )
    condition = "If those matter, judge by ROC AUC and recall, and"
    yield Finding("rare_class", None, finding, condition, settings, figures)


def _stricter(
    fits: FitSet, fit: Fit, role: str, column: Column
) -> tuple[str, Scores, Scores] | None:
    """The main score with a column in this role beside the usual one, in words and in figures.

    Last come all the stricter scores. None if no row can be scored so, or they are about as good.
    """
    response = fit.data.response
    try:
        again = _refit(fits, fit, role, column)
        scores = metrics.measure(scored_predictions(again, response), again.fits[0])
    except InputError:
        return None
    usual = metrics.measure(scored_predictions(fits, response), fit)
    # A rare class may never be predicted either way, so the probabilities are judged too.
    names = [metrics.aimed_score(fits, fit) or "misclassification", "brier"]
    for name in names if response.classes else ["r2"]:
        pair = usual[name], scores[name]
        errors = [1 - each for each in pair] if name in ("r2", "balanced_accuracy") else pair
        before, after = _score_texts(name, *pair)
        if errors[0] < _FLATTERED * errors[1] and before != after:
            words = f"{_TITLES[name]} is {after}, not {before}"
            return words, {"usual": usual[name], "stricter": scores[name]}, scores
    return None


def _score_texts(name: str, *figures: float) -> list[str]:
    if name == "r2":  # which near 1 needs more digits to show a far larger error
        digits = 2 if max(figures) - min(figures) >= 0.01 else 4
        return [f"{figure:.{digits}f}" for figure in figures]
    is_share = name in ("misclassification", "balanced_accuracy")
    return [percent(figure, 1) if is_share else number(figure, 3) for figure in figures]


def _refit(fits: FitSet, fit: Fit, role: str, column: Column) -> FitSet:
    """The steps of `fit_table` with one more role, and the fit's own settings and validation."""
    table, params, rows, name = fits.table, fit.params, fit.data.rows, column.field.name
    if role == "group" and not params.features:  # a group column predicts only if named there
        table = table.without([j for j, other in enumerate(table.names) if other == name])
    if role == "time":
        params = replace(params, time=name)
    roles = {each: fits.extras.column(n).values[rows] for each, n in fits.schema.roles.items()}
    roles[role] = column.values[rows]
    ids = [roles.pop("id")] if "id" in roles else []
    unique = np.arange(len(table))  # stands for an identifier that never repeats, and is not saved
    ids += [
        fits.identifiers.get(n, unique)[rows] for n in sorted(fits.schema.left_out) if n != name
    ]
    data, judged = replace(fit.data, table=table.take(rows)), fit.splits.marks[0] != TEST
    # The keys, since a time that was given as text has its order only there.
    times = data.keys if data.separation == "time" else roles.get("time")
    apart = roles.get("group"), times, params.copies
    keys = separate(digests(data.table), data.outcomes, *apart, judged, ids, [*roles.values()])
    data = replace(data, separation=keys.separation, keys=keys.keys, groups=keys.groups)
    if not (table.fields and data.can_validate):
        raise too_few_rows()
    marks = np.full((len(fit.splits.marks), len(table)), UNUSED, np.int8)
    marks[:, rows] = fit.splits.marks
    validation = fit.splits.setting or Splits(marks, fit.splits.description)
    return replace(fits, table=table, fits=tuple(refit(data, validation, params, fits.by_column)))
