"""The numbers behind the report's charts and `nearwise.plots`. Nothing here draws.

A chart is a function of a `Subject` that returns a dict of numbers, texts and arrays. `_charts_of`
lists those of the report, and `CHARTS` those that can be asked for alone. All are of out-of-fold
predictions, and every sample is drawn by the rows' content.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from nearwise.data import geohash
from nearwise.data.dataset import Dataset, Response
from nearwise.data.sampling import hash_rows, sample_rows, shuffle_rows
from nearwise.data.table import Column, Field
from nearwise.diagnostics.audit.grids import Grids
from nearwise.diagnostics.audit.result import Audit
from nearwise.diagnostics.description import (
    Leaks,
    Subject,
    Values,
    describe,
    describe_group,
    loss_score,
    provenance,
    scores_by_k,
    with_smaller_folds,
)
from nearwise.diagnostics.explain.explanation import Explanation
from nearwise.diagnostics.importance import permutation_importance
from nearwise.diagnostics.relativities import partial_dependence
from nearwise.diagnostics.remarks import headline_class
from nearwise.errors import InputError, unknown_name
from nearwise.evaluate.by_k import split_scores
from nearwise.evaluate.experience import Comparison, Experience
from nearwise.evaluate.metrics import NOTABLY_LESS, area_under, is_priced, ranked_totals, rounded
from nearwise.evaluate.uncertainty import held_out_coverage
from nearwise.knn.model import KNN, QueryBatch
from nearwise.learn.fit import OVERALL, Fit
from nearwise.learn.fitset import FitSet
from nearwise.learn.fitting import MIN_IN_GROUP
from nearwise.learn.losses import loss_name
from nearwise.params import one_of
from nearwise.stats import robust_spread
from nearwise.wording import amount, as_given, plain

# These keep a page small and legible, however large the model.
MAX_FULL, MAX_BRIEF = 5, 20  # targets with every chart; further targets or groups, with those of k
MAX_GROUPS = 200  # that are scored for the overview
MAX_STOPS = 40  # values of k at which predictions are replayed
MAX_CLASSES = 30  # beyond this the rarest are shown as one
_PAGE_DOTS, _AVERAGED_DOTS, _CURVE_POINTS = 2_000, 40, 150
_MAX_EFFECTS, _EFFECT_VALUES, _EFFECT_LEVELS, _EFFECT_CLASSES = 4, 12, 10, 4
_AREA_STEPS = (*(m * 10.0**e for e in range(-4, 1) for m in (1, 2, 5)), 10, 30)  # in degrees
_AREA_SHARE = 0.5  # of the rows, that the areas shown should hold
_MAX_FLAGGED, _MAX_INFLUENTIAL = 10, 3
MIN_AVERAGED = 5  # rows, so that an average does not give one of them away

# Samples. These keep a report's time near a fit's, and are too large for their noise to show.
_REPLAYED_ROWS = 10_000  # behind a confusion matrix, or dots that are averages
_RANKED_CELLS = 3_000_000  # rows × classes
_EFFECT_ROWS, _GRID_ROWS = 100, 100_000
COVERAGE_ROWS = 5_000  # more would move a share by half a point or less
AUDIT_LIMIT, AUDIT_SAMPLE = 50_000, 10_000
# Predictions spent on importance: fewer among many rows, where a search is slower.
_SHUFFLED, _SHUFFLED_AMONG_MANY, _MANY_ROWS = 150_000, 8_000, 50_000
_MIN_SHUFFLED_ROWS, _MAX_SHUFFLED_ROWS, _MAX_REPEATS = 150, 2_000, 5

_COVERAGE_LEVELS = (0.5, 0.8, 0.9, 0.95)
_NORMAL_95 = 1.96


def describe_with_charts(subjects: Sequence[Subject], leaks: Leaks, rows: bool) -> Values:
    """`describe`, with "provenance", and each target's "charts" and "group_results".

    The first targets get every chart. Their largest groups, and further targets, get those of k.
    Without `rows`, no chart or remark shows a single row.
    """
    fits, summary = subjects[0].fits, describe(subjects, leaks, rows)
    full, charted = min(len(subjects), MAX_FULL), min(len(subjects), MAX_FULL + MAX_BRIEF)
    groups_each = (MAX_BRIEF - (charted - full)) // full
    dots = _PAGE_DOTS // (full + bool(subjects[0].groups))
    brief_dots = _PAGE_DOTS // int(np.clip(len(fits.fits) - full, 4, MAX_BRIEF))

    def charts_of_k(subject: Subject) -> Values:
        return {"k": _charts_of_k(subject, rows, brief_dots, last_split_only=True)}

    results = summary.get("targets", [summary])
    for place, (subject, result) in enumerate(zip(subjects[:charted], results, strict=False)):
        charts = _charts_of(subject, rows, dots) if place < full else charts_of_k(subject)
        groups = [describe_group(group, rows) for group in subject.groups[:MAX_GROUPS]]
        shown = subject.groups[:groups_each] if place < full else []
        for group, described in zip(shown, groups, strict=False):
            if len(group.predicted.rows):
                described["charts"] = charts_of_k(group)
        others = len(subject.fit.data) - sum(len(group.fit.data) for group in subject.groups)
        result |= plain({"charts": charts, "group_results": groups, "ungrouped_rows": others})
    return summary | {"provenance": provenance(fits, rows)}


def _charts_of(subject: Subject, rows: bool, dots: int) -> Values:
    min_rows = 1 if rows else MIN_AVERAGED
    charts: Values = {"k": _charts_of_k(subject, rows, dots)}
    if subject.response.classes:
        charts |= {each.__name__: each(subject) for each in (confusion, rankings, calibration)}
    else:
        charts |= {"slices": slices(subject), "residuals": residuals(subject, dots if rows else 0)}
        if any(subject.comparison) or is_priced(subject.fits):
            charts["totals"] = totals(subject, min_rows)
            charts["double_lift"] = double_lift(subject, min_rows)
    charts |= {"coverage": coverage(subject), "importance": importance(subject)}
    leading = charts["importance"]["columns"][charts["importance"]["clear"]][:_MAX_EFFECTS]
    leading = [name for name in leading if not subject.fits.table.column(name).field.width]
    charts["effects"] = [effect(subject, name, min_rows) for name in leading]
    return charts | {"audit": audit(subject, rows)}


def chart(fits: FitSet, response: Response, name: str, **options: Any) -> Any:
    """One of `CHARTS` in plain values; None if there are too few rows for it."""
    one_of("name", name, CHARTS)
    return plain(CHARTS[name](Subject(fits, fits.overall_fit(response)), **options))


# The number of neighbours


def error_curves(subject: Subject) -> Values | None:
    """Each split's scores at every k, and as "stops" the places of those that are replayed."""
    fit, found = subject.fit, scores_by_k(subject)
    splits = {split: table for split, table in found["by_k"].items() if table["count"][0]}
    if (deciding := fit.deciding_split) not in splits:
        return None
    ks, in_use = splits[deciding]["k"], fit.learned.rule.k
    stops = np.arange(len(ks))
    if len(ks) > MAX_STOPS:
        ladder = np.geomspace(1, len(ks), MAX_STOPS - 2).round().astype(np.int64) - 1
        stops = np.union1d(ladder, np.searchsorted(ks, [in_use, found["best_k"]]))
    losses = splits[deciding]["loss"]
    is_beaten = losses.min() < NOTABLY_LESS * losses[ks == in_use][0]
    is_largest = not fit.params.automatic and 1 < in_use == fit.params.largest_k
    return {
        "ks": ks,
        "stops": stops,
        "splits": splits,
        "deciding": deciding,
        "score": loss_score(fit),
        "loss": loss_name(subject.response, fit.params),
        "in_use": in_use,
        "best": found["best_k"],
        "as_good": found["as_good_k"],
        "best_is_clearly_better": is_beaten and in_use not in found["as_good_k"],
        "best_is_largest": is_largest and in_use == found["best_k"],
    }


def _charts_of_k(
    subject: Subject, rows: bool, dots: int, last_split_only: bool = False
) -> Values | None:
    """The error curves with, by split, a confusion matrix or dots at each stop."""
    if (curves := error_curves(subject)) is None:
        return None
    splits, replays = list(curves["splits"])[-1 if last_split_only else 0 :], {}
    size = dots // len(splits) if rows and not subject.response.classes else _REPLAYED_ROWS
    for split in splits:
        found = replay(subject.fit_for_k, split, curves["ks"][curves["stops"]], size)
        positions, actual, weights, predicted = found
        if not len(actual):
            continue
        if subject.response.classes:
            shown = _confusions(subject.fit.data, actual, predicted, weights)
        elif rows:
            shown = {"predicted": predicted, "actual": actual}
        else:
            ties = shuffle_rows(subject.fits.table.values[positions], actual)
            means = [
                slice_means(rounded(each), ties, weights, _AVERAGED_DOTS, each, actual)
                for each in predicted
            ]
            shown = dict(zip(("predicted", "actual"), np.swapaxes(means, 0, 1), strict=True))
        replays[split] = shown | {"rows": len(actual)}
    return curves | {"replays": replays}


class Replay(NamedTuple):
    """m rows of one split, predicted again at several values of k."""

    rows: np.ndarray  # (m,) positions in the user's table
    actual: np.ndarray  # (m,) amounts or class codes
    weights: np.ndarray  # (m,)
    predicted: np.ndarray  # (ks, m)


def replay(fit: Fit, split: str, ks: Sequence[int], size: int) -> Replay:
    """About `size` of the rows behind a split's scores, predicted as they were for those."""
    share = size / split_scores(fit, split)["count"][0]
    parts = []
    for model, data in fit.models_of(split):
        chosen = sample_rows(math.ceil(share * len(data)), data.table.values, data.outcomes)
        parts.append(_predict_at(model, data.take(chosen), ks))
    return Replay(*(np.concatenate(each, axis=-1) for each in zip(*parts, strict=True)))


def _predict_at(model: KNN, data: Dataset, ks: Sequence[int]) -> Replay:
    rules = [replace(model.learned.rule, k=int(k)) for k in ks]
    predicted, has_neighbors = np.empty((len(ks), len(data))), np.empty(len(data), bool)

    def store(batch: QueryBatch) -> None:
        has_neighbors[batch.queries] = np.diff(batch.voters.offsets) > 0
        for row, estimates in zip(predicted, model.estimates(rules, batch), strict=True):
            row[batch.queries] = data.response.decide(estimates)

    model.map_batches(store, data.table.values, rules, data.excluded_from(model.data))
    if data.exposures is not None:
        predicted *= data.exposures
    arrays = data.rows, data.outcomes, data.weights, predicted
    return Replay(*(each[..., has_neighbors] for each in arrays))


# Amounts


def dots(subject: Subject, size: int, split: str | None = None) -> Values | None:
    """Outcomes and (1, rows) predictions of the headline scores' rows, or of a split's."""
    if split is None:
        scored = subject.predicted.take(_sample_scored(subject, size))
        return {"predicted": scored.amounts[None], "actual": scored.actual}
    if (curves := error_curves(subject)) is None:
        return None
    one_of("split", split, curves["splits"])
    found = replay(subject.fit_for_k, split, [curves["in_use"]], size)
    return {"predicted": found.predicted, "actual": found.actual}


def slices(subject: Subject) -> Values:
    """Mean outcomes and predictions by decile of the outcome: the regression to the mean."""
    scored = subject.predicted
    actual, predicted = slice_means(
        scored.actual, _shuffle_scored(subject), scored.weights, 10, scored.actual, scored.amounts
    )
    return {"actual": actual, "predicted": predicted}


def residuals(subject: Subject, size: int) -> Values:
    """Residuals along the time column, or rows counted from 1: (2, n) "dots" and "means"."""
    fits, scored = subject.fits, subject.predicted
    field, places = None, scored.rows + 1.0
    if "time" in fits.schema.roles:
        field, times = fits.extras.column(fits.schema.roles["time"])
        places = times[scored.rows]
    points = np.array([places, scored.actual - scored.amounts])
    count = int(np.clip(len(places) // 20, 4, 25))  # some 20 rows steady a mean
    return {
        "time": field and field.name,
        "kind": field.kind if field else "number",
        "dots": points[:, _sample_scored(subject, size)],
        "means": slice_means(places, _shuffle_scored(subject), scored.weights, count, *points),
    }


def slice_means(
    key: np.ndarray, ties: np.ndarray, weights: np.ndarray, most: int, *values: np.ndarray
) -> np.ndarray:
    """(values, slices) weighted means over up to `most` equal slices of the rows, sorted by `key`.

    Equal keys are taken in the order `ties`, because a file may be sorted by its outcome.
    """
    count = int(np.clip(len(key) // MIN_AVERAGED, 1, most))
    slices = np.empty(len(key), np.int64)
    slices[ties[np.argsort(key[ties], kind="stable")]] = np.arange(len(key)) * count // len(key)
    sums = np.bincount(slices, weights)
    return np.array([np.bincount(slices, weights * value) / sums for value in values])


def totals(subject: Subject, min_rows: int = 1) -> Values:
    """Actual against expected by decile and by segment, in bands of at least `min_rows`."""
    segments = Comparison(None, subject.comparison.segments)
    experience = Experience(subject.fit).add(subject.predicted, segments)
    by_segment = {name: _large(bands, min_rows) for name, bands in experience.segments().items()}
    return {"lift": _large(experience.lift(), min_rows), "segments": by_segment}


def double_lift(subject: Subject, min_rows: int = 1) -> Values | None:
    """Against the user's current model, or else the offset, or else the textbook model."""
    fits, ours, rival = subject.fits, subject.predicted, subject.comparison.current
    if rival is None:
        name, theirs = "Textbook model", None
        if "offset" in fits.schema.roles:
            name = fits.schema.roles["offset"]
            theirs = ours._replace(estimates=np.ones(len(ours.rows)))
        if not (theirs := theirs or subject.textbook):
            return None
        rival = Column(Field(name, "number"), np.full(len(fits.table), np.nan))
        rival.values[theirs.rows] = theirs.amounts
        ours = ours.take(np.isin(ours.rows, theirs.rows))
    if not len(ours.rows):
        return None
    bands = Experience(subject.fit).add(ours, Comparison(rival)).double_lift()
    return {"rival": rival.field.name, "bands": _large(bands, min_rows)}


def _large(bands: Values, min_rows: int) -> Values:
    return {name: column[bands["rows"] >= min_rows] for name, column in bands.items()}


# Classes


def confusion(subject: Subject) -> Values:
    scored = subject.predicted
    predicted = subject.response.decide(scored.estimates)[None]
    return _confusions(subject.fit.data, scored.actual, predicted, scored.weights)


def _confusions(
    data: Dataset, actual: np.ndarray, predicted: np.ndarray, weights: np.ndarray
) -> Values:
    """The "labels" and (ks, actual, predicted) "totals" of (ks, rows) predictions.

    Rare classes are pooled before counting: `metrics.confusion` may have millions of cells a k.
    """
    classes, codes = data.response.classes, _shown_classes(data)
    labels = [str(classes[code]) for code in codes]
    if len(codes) < len(classes):
        labels.append(f"({len(classes) - len(codes):,} others)")
    places, size = np.full(len(classes), len(codes)), len(labels)
    places[codes] = np.arange(len(codes))
    cells = places[actual.astype(np.int64)] * size + places[predicted.astype(np.int64)]
    sums = [np.bincount(row, weights, size * size) for row in cells]
    return {"labels": labels, "totals": np.reshape(sums, (-1, size, size))}


def _shown_classes(data: Dataset) -> np.ndarray:
    """The codes of the most common classes, in the classes' order."""
    order = data.response.order
    most = MAX_CLASSES if len(order) <= MAX_CLASSES else MAX_CLASSES - 1
    common = np.argsort(-data.class_totals(data.weights), kind="stable")[:most]
    return order[np.isin(order, common)]


def _labels(subject: Subject, codes: Sequence[int]) -> list[str]:
    """The classes that a page may name, in order. They settle each one's colour and short name."""
    order = subject.response.order
    shown = np.isin(order, np.append(_shown_classes(subject.fit.data), codes))
    return [str(subject.response.classes[code]) for code in order[shown]]


def rankings(subject: Subject) -> list[Values]:
    """ROC and precision-recall curves: of each class against the rest.

    Of two, only the positive class has them, and the other if the headline speaks of it.
    """
    response, curves = subject.response, []
    size = _RANKED_CELLS // min(len(response.classes), MAX_CLASSES)
    scored = subject.predicted.take(_sample_scored(subject, size))
    codes = _shown_classes(subject.fit.data).tolist()
    if len(response.classes) == 2:
        totals = np.bincount(
            subject.predicted.actual.astype(np.int64), subject.predicted.weights, 2
        )
        codes = [*dict.fromkeys([response.positive, headline_class(subject.fit, totals)])]
    among = _labels(subject, [])
    for code in codes:
        if not (inside := scored.actual == code).any() or inside.all():
            continue
        scores = rounded(scored.estimates[:, code])
        negatives, positives = scored.weights * ~inside, scored.weights * inside
        alarms, hits = ranked_totals(scores, negatives, positives)
        recall, false_alarms = hits / hits[-1], alarms / alarms[-1]
        precision = hits[1:] / (hits + alarms)[1:]
        steps = np.searchsorted(recall + false_alarms, np.linspace(0, 2, _CURVE_POINTS))
        drawn = np.union1d(steps, steps[1:] - 1)  # both ends of each long step
        tie_correction = scored.lookalike_area(scores, negatives, positives)
        curves.append(
            {
                "label": str(response.classes[code]),
                "among": among,
                "rows": len(scored.rows),
                "share": hits[-1] / scored.weights.sum(),
                "area": area_under(alarms, hits) + tie_correction,
                "tie_correction": tie_correction,
                "false_alarms": false_alarms[drawn],
                "recall": recall[drawn],
                "precision": np.append(precision[0], precision)[drawn],
            }
        )
    return curves


def calibration(subject: Subject) -> Values:
    """A reliability diagram: of the positive class or, with more, of each row's likeliest."""
    response, scored = subject.response, subject.predicted
    label, codes = None, scored.estimates.argmax(axis=1)
    if len(response.classes) == 2:
        label, codes[:] = str(response.classes[response.positive]), response.positive
    stated = rounded(scored.estimates[np.arange(len(codes)), codes])
    weights = scored.weights / scored.weights.max()

    # Halfway between equal widths and equal counts suits rare classes and sure models alike.
    levels = np.linspace(0, 1, np.clip(len(stated) // 15, 2, 10) + 1)[1:-1]
    edges = (np.quantile(stated, levels) + stated.min() + levels * np.ptp(stated)) / 2
    bins = np.unique(np.searchsorted(edges, stated), return_inverse=True)[1]
    sums = np.bincount(bins, weights)
    observed = np.bincount(bins, weights * (scored.actual == codes)) / sums
    found: Values = {"stated": np.bincount(bins, weights * stated) / sums, "observed": observed}
    found |= {"label": label, "among": _labels(subject, [])}
    return found | _wilson(observed, sums**2 / np.bincount(bins, weights**2))


def _wilson(share: np.ndarray, count: np.ndarray) -> Values:
    """The 95% Wilson score interval of a share seen among `count` rows."""
    prior = _NORMAL_95**2 / count
    centre, margin = share + prior / 2, np.sqrt(prior * share * (1 - share) + prior**2 / 4)
    return {"low": (centre - margin) / (1 + prior), "high": (centre + margin) / (1 + prior)}


# Intervals and sets


def coverage(subject: Subject) -> Values | None:
    """How often they held the truth, at each level that the rows are enough for."""
    fits = subject.fits
    if len(fits.table) > 2 * COVERAGE_ROWS:
        share = COVERAGE_ROWS / len(fits.table)
        fits = replace(fits, fits=tuple(with_smaller_folds(fit, share) for fit in fits.fits))
    tried = (held_out_coverage(fits, subject.response, level) for level in _COVERAGE_LEVELS)
    if not (found := [each for each in tried if each]):
        return None
    levels, covered, sizes, rows = map(np.array, zip(*found, strict=True))
    result = {"levels": levels, "covered": covered, "sizes": sizes, "rows": rows}
    return result | _wilson(covered, rows)


# Columns


def importance(subject: Subject) -> Values:
    """Permutation importance, as shares of the loss unless that is zero. The largest is first."""
    budget = _SHUFFLED_AMONG_MANY if len(subject.fit.pool) > _MANY_ROWS else _SHUFFLED
    each = budget // len(subject.fits.table.fields)
    rows = int(np.clip(each // 2, _MIN_SHUFFLED_ROWS, _MAX_SHUFFLED_ROWS))
    rows = min(rows, len(subject.fit.data))
    repeats = int(np.clip(each // rows, 1, _MAX_REPEATS))
    found = permutation_importance(
        subject.fits, subject.response, None, repeats, rows, limited=True
    )
    rises, errors, shares = found["importance"], found["standard_error"], found["relative"]
    relative = bool(rises[0] > 0 and np.isfinite(shares[0]))
    scale = shares[0] / rises[0] if relative else 1.0
    return {
        "columns": found["column"],
        "rises": scale * rises,
        "errors": scale * errors,
        "clear": rises > 2 * errors,
        "relative": relative,
        "rows": rows,
    }


def effect(subject: Subject, column: str, min_rows: int = 1) -> Values:
    """Partial dependence: the mean prediction when every row is given one value of a column.

    "means" is (lines, values) amounts, rates or probabilities. A level, or one of a few numbers,
    needs `min_rows` rows to be shown.
    """
    fits, data, classes = subject.fits, subject.fit.data, subject.response.classes
    column = next((f.name for f in data.table.fields if column in f.sources), column)
    if column not in data.table.names:
        raise unknown_name("predictor", column, data.table.names)
    if data.table.column(column).field.width:
        raise InputError(f"{column!r} is text or a vector, so it has no axis to plot along.")
    field, grid = data.table.column(column).field, _grid(data.table.column(column), min_rows)
    position = data.table.names.index(column)
    means, codes = partial_dependence(fits, subject.response, position, grid, _EFFECT_ROWS).T, []
    if len(classes) == 2:
        codes = [subject.response.positive]
    elif classes:
        moves = means.max(axis=1, initial=0) - means.min(axis=1, initial=1)  # the grid may be empty
        codes = np.sort(np.argsort(-moves, kind="stable")[:_EFFECT_CLASSES]).tolist()
    return {
        "column": column,
        "kind": "category" if field.kind == "place" else field.kind,
        "levels": len(field.levels),
        "values": grid if field.is_quantity else field.restore(grid),
        "means": means[codes] if classes else means,
        "classes": [str(classes[code]) for code in codes],
        "among": _labels(subject, codes) if classes else [],
        "per": " × ".join(fits.schema.multipliers),
        "rows": min(_EFFECT_ROWS, len(data)),
    }


def _grid(column: Column, min_rows: int) -> np.ndarray:
    """The most common levels, or values that occur between the 2nd and the 98th percentile."""
    values = column.values[sample_rows(_GRID_ROWS, column.values)]
    if column.field.kind == "place":
        values = _areas(values)
    distinct, counts = np.unique(values, return_counts=True)
    if not column.field.is_quantity or np.isnan(distinct[0]):
        common = np.argsort(-counts, kind="stable")[:_EFFECT_LEVELS]
        return np.sort(distinct[common[counts[common] >= min_rows]])
    if len(distinct) <= _EFFECT_VALUES:
        return distinct[~np.isnan(distinct) & (counts >= min_rows)]
    shares = np.linspace(0.02, 0.98, _EFFECT_VALUES)
    grid = np.unique(np.nanquantile(values, shares, method="nearest"))
    if len(grid) < _EFFECT_VALUES // 2:  # one value fills most of the column
        grid = np.union1d(grid, np.nanquantile(distinct, shares[::2], method="nearest"))
    return grid


def _areas(places: np.ndarray) -> np.ndarray:
    """Places rounded to cells so large that the commonest cover much of the table."""
    degrees = geohash.decode(places)
    for step in _AREA_STEPS:
        cells = geohash.encode(np.round(degrees / step) * step)
        counts = np.sort(np.unique(cells[~np.isnan(cells)], return_counts=True)[1])
        if counts[-_EFFECT_LEVELS:].sum() >= _AREA_SHARE * counts.sum():
            break
    return cells


# Rows


def audit(subject: Subject, rows: bool) -> Values:
    """The audit's answers, of a sample if the table is large, each with its foremost rows."""
    fits, positions = subject.fits, np.arange(len(subject.fits.table))
    if len(positions) > AUDIT_LIMIT:
        data = subject.fit.data.take(subject.fit.pool)
        positions = data.rows[sample_rows(AUDIT_SAMPLE, data.table.values, data.outcomes)]
        fits = _of_rows(subject, positions)
    found = Audit(fits, subject.response)
    table, review, columns = found.row_columns(), found.review_columns(), found.columns
    is_isolated, ties = review["problem"] == "isolated row", hash_rows(fits.table.values)
    wording = found.answers(positions + 1, rows)
    grids = Grids(fits, subject.response, wording.rows, wording.numbers)

    def foremost(among: np.ndarray, scores: np.ndarray, most: int) -> np.ndarray:
        return np.lexsort([ties[among], -scores])[: most if rows else 0]

    def cases(
        chosen: np.ndarray, reasons: Iterable[str], grid: Callable[[int], Values]
    ) -> list[Values]:
        return [
            {"name": wording.row_name(row), "reason": reason} | grid(row)
            for row, reason in zip(chosen, reasons, strict=True)
        ]

    listed = {}
    for topic, flags, grid in (
        ("isolated", is_isolated, grids.of_isolated),
        ("doubtful", ~is_isolated, grids.of_doubtful),
    ):
        lines = np.flatnonzero(flags)
        lines = lines[foremost(review["row"][lines], review["score"][lines], _MAX_FLAGGED)]
        listed[topic] = cases(review["row"][lines], review["reason"][lines], grid)
    moving = np.flatnonzero(table["influence"] > 0)
    moving = moving[foremost(moving, table["influence"][moving], _MAX_INFLUENTIAL)]
    what = "probabilities" if subject.response.classes else "predictions"
    sizes = map(amount, table["influence"][moving])
    reasons = (f"Among the most influential: it moves others' {what} by {n} in all." for n in sizes)
    listed["influential"] = cases(moving, reasons, grids.of_influential)

    topics = wording.topics(examples=False)
    inflated = columns.filter(columns["inflation"] != 1).sort("inflation", descending=True)
    return {
        "rows": len(positions),
        "questions": [
            {"question": question, "answers": answers, "cases": listed[topic], "cases_of": topic}
            for (question, answers), topic in zip(topics.items(), listed, strict=True)
        ],
        "isolated": is_isolated.sum(),
        "doubtful": (~is_isolated).sum(),
        "inflated": inflated["column"].to_list() if wording.scales_by_extremes else [],
        "missing_predicts": columns["column"].filter(columns["missing_predicts_outcome"]).to_list(),
    }


def _of_rows(subject: Subject, rows: np.ndarray) -> FitSet:
    """What was learned, on these ascending rows alone. Groups left too small join the rest."""
    fits, parts = subject.fits, []
    for fit in (each.fit for each in (subject, *subject.groups)):
        positions = np.flatnonzero(np.isin(fit.data.rows, rows))
        data, splits = fit.data.take(positions), fit.splits.take(positions)
        data = replace(data, rows=np.searchsorted(rows, data.rows))
        if fit.group == OVERALL or len(splits.pool(fit.params.refit)) >= MIN_IN_GROUP:
            parts.append(Fit(fit.params, data, splits, fit.learned, fit.group))
    return replace(fits, table=fits.table.take(rows), extras=fits.extras.take(rows), fits=(*parts,))


def neighborhood(explanation: Explanation, position: int) -> Values:
    """One prediction and its neighbours. With an exposure, the "outcomes" and "level" are rates."""
    if not isinstance(explanation, Explanation):
        raise InputError("The neighbourhood plot takes the result of model.explain(X).")
    case = explanation.case(position)
    found, response, level = case.neighbors, case.fit.data.response, case.checks["prediction"]
    if response.classes:
        prediction = as_given(level)
    else:
        prediction = amount(level, robust_spread(np.append(found["outcome"], level)))
    if case.query.exposures is not None:
        level /= case.query.exposures[0] or np.nan
    return plain(
        {
            "target": response.name,
            "is_class": bool(response.classes),
            "is_rate": "rate" in found,
            "prediction": prediction,
            "level": level,
            "outcomes": found.get("rate", found["outcome"]),
            "names": [
                f"{found['count'][line]:,} tied rows" if row is None else f"row {row}"
                for line, row in enumerate(found["row"])
            ],
        }
        | {name: found[name] for name in ("distance", "weight", "suspect")}
    )


def _sample_scored(subject: Subject, size: int) -> np.ndarray:
    scored = subject.predicted
    return sample_rows(size, subject.fits.table.values[scored.rows], scored.actual)


def _shuffle_scored(subject: Subject) -> np.ndarray:
    scored = subject.predicted
    return shuffle_rows(subject.fits.table.values[scored.rows], scored.actual)


CHARTS: dict[str, Callable[..., Any]] = {
    each.__name__: each
    for each in (
        *(error_curves, coverage, importance, effect),
        *(dots, slices, residuals, totals, double_lift),
        *(confusion, rankings, calibration),
    )
}
