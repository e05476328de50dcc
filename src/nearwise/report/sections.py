"""The figures, tables and sentences of each part of the page.

A function in `SECTIONS` takes a target's or group's `result`, its `charts` with arrays, and the
`Page`. It is called if the chart that it needs is there.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup

from nearwise.errors import at_command_line
from nearwise.report import figures
from nearwise.report.blocks import (
    Bar,
    Bars,
    Chart,
    Code,
    Details,
    Dial,
    Heading,
    Highlight,
    Link,
    Live,
    Matrix,
    Points,
    Section,
    TableBlock,
    Text,
    Values,
)
from nearwise.report.canvas import Moves, short_apart
from nearwise.report.headline import MODELS, main_scores, results_of, score_text, scores_of, title
from nearwise.wording import amount, counted, named, number, percent, ranges_in_words

# These keep the page small and legible.
_MAX_LINES, _MAX_POINTS, _MAX_BARS = 200, 50, 12
_MAX_IMPORTANCES, _MAX_COLUMNS = 500, 2_000
_MAX_OPEN_COLUMNS, _MAX_OPEN_CLASSES = 15, 7  # a longer table opens on request
# Smaller gaps than these are not worth a sentence.
_FAR_FROM_TOTAL = 0.1
_FAR_FROM_SEGMENT = 0.03
_FALSE_ALARMS = 0.05  # the chance of naming any segment of a column by luck alone
_COVERAGE_SHORTFALL = 0.02
_VISIBLE_AREA = 0.005


_GRIDS = {
    "isolated": "This row, then the nearest rows with every column counted alike.",
    "doubtful": "This row, then the nearest of those that it was compared with.",
    "influential": "This row, then its nearest neighbours.",
}


class Page(NamedTuple):
    """What all sections of one page share."""

    svg: Callable[..., Markup]
    rows: bool  # whether individual rows appear
    table_rows: int
    chapter: str = ""

    def anchor(self, name: str) -> str:
        return f"{self.chapter}-{name}"


# Several targets or groups


def overview(
    heading: str,
    results: Sequence[Values],
    lead: Values,
    anchors: Mapping[str, str],
    count: int = 0,
) -> TableBlock:
    """A line for each result, of `count` in all, with the main score of `lead`."""
    score, models = main_scores(lead)[0], [name for name in scores_of(lead) if name != "current"]
    rows = []
    for result in results[:_MAX_LINES]:
        scores = scores_of(result) if "scores" in result else {}
        name, method = result["group" if "group" in result else "target"], result["method"]
        rows.append(
            [
                Link(name, anchors[name]) if name in anchors else name,
                f"{method['usable_rows']:,}",
                "by group" if method["group_models"] else f"{result['k']:,}",
                *(score_text(score, scores.get(model, {}).get(score)) for model in models),
                _beats(result) if scores else "–",
            ]
        )
    header = [heading, "Rows", "k", *(MODELS[model] for model in models), "Beats the baseline"]
    caption = _first_of(len(rows), count or len(results))
    return TableBlock(header, rows, title(score, lead["loss"]).name, caption, folds=True)


def _beats(result: Values) -> str:
    return "yes" if result["beats_baseline"] else "no need" if _is_settled(result) else "no"


def _is_settled(result: Values) -> bool:
    """Whether neither the baseline nor the model errs, as where a group has one class."""
    return result["baseline"]["loss"] == result["scores"]["loss"] == 0


def _first_of(listed: int, count: int) -> str:
    return f"Only the first {listed:,} are listed." if listed < count else ""


def groups(result: Values, anchors: Mapping[str, str]) -> Section | None:
    if not (count := result["method"]["group_models"]):
        return None
    by, described = result["by"], result["group_results"]
    text = f"Each of {counted(count, 'group')} has a model of its own."
    if others := result["ungrouped_rows"]:
        text += f" All groups together predict the other {counted(others, 'row')}."
    if 0 < len(anchors) < count:
        text += f" The {len(anchors):,} largest have a section below."
    weak = [
        group["group"]
        for group in described
        if _has_remark(group, "no_better") and not _is_settled(group)
    ]
    findings = []
    if weak:
        findings.append(Highlight(f"No better than the baseline where {by} is {named(weak)}."))
        text += f" {findings[0].text}"
    blocks = [Text(text), overview(by, described, result, anchors, count)]
    return Section("groups", "Groups", f"A model for each {by}", blocks, findings)


def _has_remark(result: Values, kind: str) -> bool:
    return any(remark["kind"] == kind for remark in result.get("remarks", ()))


# The number of neighbours


def neighbors(result: Values, charts: Values, page: Page) -> Section:
    """The error at each k, with a control that replays the predictions at any of them."""
    curves = charts["k"]
    ks = curves["ks"][curves["stops"]]
    stop = int(np.searchsorted(ks, curves["in_use"]))
    errors = curves["splits"][curves["deciding"]][curves["score"]][curves["stops"]]
    blocks: list[Any] = [
        Text(_k_in_words(result["method"], curves)),
        Dial(ks.tolist(), stop),
        Chart(
            "Error by k",
            "The shaded values of k are as good as the best, within noise.",
            page.svg(figures.error_by_k, curves, moves=Moves(ks[:, None], errors[:, None])),
        ),
        _live_scores(result, curves, stop),
    ]
    for split, replay in curves["replays"].items():
        shown, count = replay["rows"], curves["splits"][split]["count"][0]
        source = f"A sample of {shown:,} of the {count:,}" if shown < count else f"All {count:,}"
        source += f" {split} rows."
        if "classes" in result:
            blocks.append(_matrix(f"Confusion matrix: {split}", source, replay, stop))
        else:
            blocks += _scatter_plots(page, split, source, replay, stop)
    blocks.append(Details("Scores at every k", [_table_by_k(curves)]))
    k, best, findings = curves["in_use"], curves["best"], []
    heading = "How many neighbours?"
    if result["method"]["group_models"]:  # whose own sections say how they fare
        heading = "How many neighbours for small and new groups?"
    elif curves["best_is_clearly_better"]:
        findings = [f"k = {best:,} does clearly better than the k in use, {k:,}."]
    elif curves["best_is_largest"]:
        findings = [f"The best k, {k:,}, is the largest tried. A larger one may do better."]
    blocks[1:1] = map(Text, findings)
    return Section("k", "Neighbours", heading, blocks, [*map(Highlight, findings)])


def _k_in_words(method: Values, curves: Values) -> str:
    why = ""
    if curves["in_use"] != curves["best"]:
        why = (
            ", as it was told to" if method["k_was_given"] else ", which it chose before this check"
        )
    text = (
        "Too few neighbours follow the noise, and too many blur the pattern. "
        f"The model uses k = {curves['in_use']:,}{why}. As good as the best, within noise: "
        f"k = {ranges_in_words(curves['as_good'], curves['ks'])}."
    )
    if method["group_models"]:
        return (
            "A group without a model of its own is predicted from all groups together. This "
            f"section scores that fallback on every row, so it differs from the headline. {text}"
        )
    return text


def _score_titles(curves: Values) -> dict[str, str]:
    table = curves["splits"][curves["deciding"]]
    names = [name for name in table if name not in ("k", "split", "count", "loss", "loss_se")]
    return {name: title(name, curves["loss"]).name for name in (curves["score"], *names)}


def _live_scores(result: Values, curves: Values, stop: int) -> TableBlock:
    splits, rows = curves["splits"], []
    for name, label in _score_titles(curves).items():
        texts = ([score_text(name, v) for v in t[name][curves["stops"]]] for t in splits.values())
        rows.append([label, *(Live(each, stop) for each in texts)])
    rows.append(["Rows", *(f"{table['count'][0]:,}" for table in splits.values())])
    caption = (
        "Validation rows took no part in learning what is similar. The headline scores choose k "
        "without them too, so they can differ a little."
        if result["model"] == "automatic"
        else "The best of many values of k flatters itself, so the headline scores can be worse."
    )
    if "training" in splits:
        caption = f"A training row is predicted from the other rows. {caption}"
    header = ["", *map(str.capitalize, splits)]
    return TableBlock(header, rows, "Scores at this k", caption, half=True)  # type: ignore[arg-type]


def _scatter_plots(page: Page, split: str, source: str, dots: Values, stop: int) -> list[Chart]:
    predicted, actual = np.broadcast_arrays(dots["predicted"], dots["actual"])
    moves, residuals = Moves(predicted, actual), Moves(predicted, actual - predicted)
    if not page.rows:
        source += " Each dot averages rows with like predictions."
    return [
        Chart(
            f"Actual by predicted: {split}",
            f"{source} A perfect prediction lies on the dashed line.",
            page.svg(figures.actual_by_predicted, dots, stop, moves=moves),
        ),
        Chart(
            f"Residual by predicted: {split}",
            "Dots above the line were predicted too low, and those below it too high.",
            page.svg(figures.residual_by_predicted, dots, stop, moves=residuals),
        ),
    ]


def _table_by_k(curves: Values) -> TableBlock:
    """One split shows all its scores; several show the main one each."""
    titles, splits, ks, score = (
        _score_titles(curves),
        curves["splits"],
        curves["ks"],
        curves["score"],
    )
    if len(splits) > 1:
        columns = [(split.capitalize(), score, table[score]) for split, table in splits.items()]
    else:
        columns = [(titles[name], name, splits[curves["deciding"]][name]) for name in titles]
    lines = np.arange(len(ks)) if len(ks) <= _MAX_LINES else curves["stops"]
    marks = {curves["in_use"]: " (in use)", curves["best"]: " (best)"}
    rows = [
        [f"{k:,}{marks.get(k, '')}", *(score_text(name, each[line]) for _, name, each in columns)]
        for line, k in zip(lines, ks[lines], strict=True)
    ]
    header, name = ["k", *(each[0] for each in columns)], titles[score] if len(splits) > 1 else ""
    return TableBlock(header, rows, name, marked=int(np.searchsorted(ks[lines], curves["in_use"])))


# Amounts


def amount_errors(result: Values, charts: Values, page: Page) -> Section:
    residuals = charts["residuals"]
    caption = "If the average wanders from zero, something changes that the columns do not record."
    if 0 < (dots := len(residuals["dots"][0])) < result["scores"]["count"]:
        caption += f" The dots are a sample of {dots:,} rows."
    blocks = [
        Text(_slices_in_words(**charts["slices"])),
        Chart(
            "The pull toward the middle",
            "Each grey line is the gap between what happened and what was predicted.",
            page.svg(figures.outcome_slices, charts["slices"]),
        ),
        Chart(
            f"Residuals in {'time' if residuals['time'] else 'file'} order",
            caption,
            page.svg(figures.residuals_in_order, residuals),
        ),
    ]
    findings = []
    ratio = result["scores"].get("actual_over_expected")  # only of amounts that are never negative
    if ratio and abs(ratio - 1) > _FAR_FROM_TOTAL:
        text = f"The actual total is {percent(ratio, 1)} of the predicted total."
        findings.append(Highlight(text, anchor=page.anchor("total")))
        if "totals" not in charts:
            blocks.insert(0, Text(text, page.anchor("total")))
    return Section("errors", "Errors", "Where does it go wrong?", blocks, findings)


def _slices_in_words(actual: np.ndarray, predicted: np.ndarray) -> str:
    if actual[0] >= actual[-1]:
        return "The outcomes are too few or too alike to compare the high ones with the low."
    if actual[0] == actual[len(actual) // 2] == 0:
        return (
            "Most outcomes are 0, so the miss on one row is mostly luck. Judge the model by its "
            "totals over many rows."
        )
    ends = actual[0], actual[-1], predicted[0], predicted[-1]
    low, high, for_low, for_high = (amount(value, np.ptp(actual) / 10) for value in ends)
    share = percent(1 / len(actual))
    return (
        "Averaging neighbours pulls predictions toward the middle. "
        f"The highest {share} of outcomes average {high} and are predicted as {for_high}; "
        f"the lowest {share} average {low} and are predicted as {for_low}. "
        "Where outcomes are partly luck, even the best model shows some of this."
    )


def totals(result: Values, charts: Values, page: Page) -> Section | None:
    """Lift, and the ratios that pricing uses."""
    bands, per = charts["totals"]["lift"], result["method"]["exposure"]
    if not len(bands["rows"]):
        return None
    scored, usable = result["scores"]["count"], result["method"]["usable_rows"]
    text = f"These totals are of all {counted(usable, 'row')}."
    if scored < usable:
        which = "the test rows" if result["method"]["test_rows"] else "those that were scored"
        text = f"These totals are of {scored:,} of the {usable:,} rows: {which}."
    caption = (
        "A steep rise means that the model tells low from high. Squares near the line mean "
        f"that it is right on average. The bands hold about equal {per or 'numbers of rows'}."
    )
    blocks: list[Any] = [Chart("Lift", caption, page.svg(figures.lift, bands, per))]
    tables, findings = [_band_table("Totals", bands, per)], []
    # Only amounts that are never negative have this ratio.
    if ratio := result["scores"].get("actual_over_expected"):
        text += f" The actual total is {percent(ratio, 1)} of the predicted total."
        blocks.append(_ratios("", bands, page))
    blocks.insert(0, Text(text, page.anchor("total")))
    for place, (name, segments) in enumerate(charts["totals"]["segments"].items(), 1):
        if len(segments["rows"]):
            if text := _far_segments(name, segments):
                findings.append(Highlight(text, anchor=page.anchor(f"segment-{place}")))
                blocks.append(Text(text, findings[-1].anchor))
            blocks.append(_ratios(f" by {name}", segments, page))
            tables.append(_band_table(f"Totals by {name}", segments, per))
    double = charts["double_lift"]
    if result.get("comparable", ratio) and double and len(double["bands"]["rows"]):
        caption = (
            "The models disagree most at the ends. The better one stays nearer to the squares."
        )
        blocks.append(Chart("Double lift", caption, page.svg(figures.double_lift, double, per)))
    blocks.append(Details("Totals of each band", tables))
    return Section("totals", "Totals", "Is it right on average?", blocks, findings)


def _far_segments(name: str, segments: Values) -> str:
    """Those whose ratio is beyond noise, under Bonferroni's correction, the clearest first."""
    ratios, errors = segments["actual_over_expected"], segments["standard_error"]
    gaps, limit = np.abs(ratios - 1), NormalDist().inv_cdf(1 - _FALSE_ALARMS / 2 / len(ratios))
    far = np.flatnonzero((gaps > limit * errors) & (gaps > _FAR_FROM_SEGMENT) & (errors > 0))
    if not len(far):
        return ""
    first, *others = far[np.argsort(-gaps[far] / errors[far], kind="stable")]
    text = (
        f"Where “{name}” is “{segments['segment'][first]}”, the actual total is "
        f"{percent(ratios[first])} of the predicted, which is beyond noise."
    )
    if others:
        text += f" It is also off for {named([segments['segment'][each] for each in others])}."
    return text


def _ratios(by: str, bands: Values, page: Page) -> Chart:
    caption = "Above 1, predictions are too low. A bar that reaches 1 may be only noise."
    if by:
        caption += " In brackets are the rows behind it."
    svg = page.svg(figures.actual_over_expected, bands)
    return Chart(f"Actual over expected{by}", caption, svg)


def _band_table(heading: str, bands: Values, per: str) -> TableBlock:
    names = {"rows": "Rows"} | ({"exposure": per} if per else {})
    names |= {"actual": "Actual", "expected": "Predicted"}
    names |= {"actual_over_expected": "Ratio", "standard_error": "Standard error"}
    labels = bands["segment"] if "segment" in bands else bands["decile"]
    rows = [
        [str(label), *(number(bands[name][line]) for name in names)]
        for line, label in enumerate(labels)
    ]
    return TableBlock(["Band", *names.values()], rows, heading, folds=True)


# Classes


def class_errors(result: Values, charts: Values, page: Page) -> Section:
    """A classifier's mistakes, and the worth of its probabilities."""
    confusion, count = charts["confusion"], result["scores"]["count"]
    counts, labels = confusion["totals"][0], confusion["labels"]
    table: Any = _matrix(
        "Confusion matrix", f"The {count:,} rows of the headline scores.", confusion
    )
    if len(labels) > _MAX_OPEN_CLASSES:
        table = Details("Confusion matrix of the headline scores", [table])
    blocks = [
        Text(_worst_mistake(counts, labels)),
        table,
        Chart(
            "Mosaic plot",
            "Each bar is an actual class, as thick as it is common, divided by what was predicted.",
            page.svg(figures.mosaic, confusion),
        ),
        *_ranking_charts(charts["rankings"], count, page),
        Chart(
            "Calibration",
            "The probabilities can be taken at their word if the dots lie on the dashed line. The "
            "bars are 95% intervals.",
            page.svg(figures.calibration, charts["calibration"]),
        ),
    ]
    findings = []
    if text := _missed(counts, labels):
        blocks.insert(0, Text(text, page.anchor("missed")))
        if not _has_remark(result, "rare_class"):
            findings.append(Highlight(text, anchor=page.anchor("missed")))
    return Section("errors", "Errors", "Where does it go wrong?", blocks, findings)


def _ranking_charts(rankings: list[Values], count: int, page: Page) -> Iterator[Chart]:
    if not rankings:
        return
    scope = ties = ""
    if len(rankings) > figures.MAX_NAMED:
        scope = f" The {figures.HARDEST} hardest classes are named."
    if (ranked := rankings[0]["rows"]) < count:
        scope += f" From a sample of {ranked:,} rows."
    if any(abs(each["tie_correction"]) > _VISIBLE_AREA for each in rankings):
        ties = " The AUC counts rows with equal predictors as ties, which the curve cannot show."
    yield Chart(
        "ROC curve",
        "Each point is a threshold on the probability. The top left corner is perfect, and the "
        f"dashed line is chance.{scope}{ties}",
        page.svg(figures.roc, rankings),
    )
    yield Chart(
        "Precision and recall",
        f"Finding more of a class costs more false alarms. Higher is better.{scope}",
        page.svg(figures.precision_recall, rankings),
    )


def _matrix(heading: str, source: str, confusion: Values, stop: int = 0) -> Matrix:
    counts, caption = confusion["totals"], f"{source} Blue cells are right and amber ones wrong."
    frames = np.rint(counts).astype(np.int64)
    if not np.array_equal(counts, frames):
        caption += " Rows count by their weights."
        if (decimals := 3 - int(np.log10(counts.max()))) > 0:
            frames = counts.round(decimals)
    return Matrix(heading, caption, confusion["labels"], frames.tolist(), stop)


def _worst_mistake(counts: np.ndarray, labels: list[str]) -> str:
    mistakes = counts - np.diag(np.diag(counts))
    if not mistakes.any():
        return "The matrix holds no mistake."
    actual, predicted = np.unravel_index(mistakes.argmax(), mistakes.shape)
    share = percent(mistakes[actual, predicted] / counts[actual].sum(), 1)
    return (
        f"The most common mistake is to take “{labels[actual]}” for “{labels[predicted]}”, "
        f"which happens to {share} of that class."
    )


def _missed(counts: np.ndarray, labels: list[str]) -> str:
    if not len(missed := np.flatnonzero(np.diag(counts) < 0.5 * counts.sum(axis=1))):
        return ""
    share = np.diag(counts)[missed].sum() / counts[missed].sum()
    found, names = f"only {percent(share)}" if share else "none", [labels[c] for c in missed]
    return f"The model finds {found} of the rows that are {named(names)}."


# Any model


def certainty(result: Values, charts: Values, page: Page) -> Section:
    """How far a single prediction can be relied on: its interval, or its set of classes."""
    found = charts["coverage"]
    lines = list(
        zip(*(found[name] for name in ("levels", "covered", "sizes", "rows")), strict=True)
    )
    level, covered, size, rows = min(lines, key=lambda line: abs(line[0] - 0.9))
    if "classes" in result:
        ranges, sizes, measure = "sets", "Classes in a set", f"hold {number(size, 3)} classes"
        opening = "Each prediction can come with a set of plausible classes."
    else:
        ranges, sizes, measure = "intervals", "Average width", f"are {number(size, 3)} wide"
        opening = "Each prediction can come with an interval."
    outcome = f"The {percent(level)} {ranges} held the truth for {percent(covered, 1)} of rows"
    blocks = [
        Text(f"{opening} {outcome}, and on average they {measure}."),
        Chart(
            f"Coverage of the {ranges}",
            "Dots on or above the dashed line keep the promise. The bars show the noise.",
            page.svg(figures.coverage, found),
        ),
        TableBlock(
            ["Promised", "Held the truth", sizes],
            [[percent(line[0]), percent(line[1], 1), number(line[2], 3)] for line in lines],
            "At each level",
            f"From {rows:,} rows that took no part in calibrating the {ranges}.",
            half=True,
        ),
    ]
    findings = []
    if level - covered > max(_COVERAGE_SHORTFALL, 2 * math.sqrt(level * (1 - level) / rows)):
        findings.append(Highlight(f"{outcome}, so they promise too much."))
    return Section("ranges", "Certainty", "How sure is each prediction?", blocks, findings)


def columns(result: Values, charts: Values, page: Page) -> Section:
    """Which columns matter, and how the prediction moves with them."""
    effects = charts["effects"]
    blocks = list(_importance(result, charts["importance"]))
    if effects:
        text = (
            f"Below, {effects[0]['rows']} rows are all given the same value of one column, and "
            "their predictions are averaged. This shows what the model does, not what causes what."
        )
        blocks.append(Text(text))
    for effect in effects:
        if not (shown := len(effect["values"])):
            continue
        notes = []
        if shown < effect["levels"]:
            notes.append(f"The most common {shown} of {effect['levels']:,} levels.")
        if 1 < len(effect["classes"]) < len(result.get("classes", ())):
            notes.append(f"The {len(effect['classes'])} classes that move the most.")
        blocks.append(Chart(effect["column"], " ".join(notes), page.svg(figures.effect, effect)))
    return Section("columns", "Columns", "Which columns matter?", blocks)


def _importance(result: Values, found: Values) -> Iterator[Any]:
    def rise_text(value: float, sign: str = "+") -> str:
        text = percent(value) if found["relative"] else number(value, 3)
        return sign + text if value > 0 else text

    score, largest = result["method"]["loss_score"], found["rises"][0]
    error = "squared" if score == "rase" else f"the score “{title(score, result['loss']).name}”"
    source = f"The error here is {error}"
    if found["rows"] < result["method"]["usable_rows"]:
        source += f", on a sample of up to {found['rows']:,} held-out rows"
    if not largest > 0:
        yield Text(f"No column stands out: shuffling any one of them adds no error. {source}.")
        return
    top = [name for name, clear in zip(found["columns"], found["clear"], strict=True) if clear]
    yield Text(
        f"The model leans most on {named(top[:3])}." if top else "The rises are within noise."
    )
    lines = list(zip(*(found[n] for n in ("columns", "rises", "errors", "clear")), strict=True))
    bars = [
        Bar(name, max(rise, 0) / largest, rise_text(rise), clear)
        for name, rise, _, clear in lines[:_MAX_BARS]
    ]
    caption = "Grey bars may be only noise. Two columns that say the same can hide each other."
    yield Bars("Rise in error when a column is shuffled", f"{caption} {source}.", bars)
    if len(lines) > _MAX_BARS:
        rows = [[name, rise_text(rise), rise_text(noise, "±")] for name, rise, noise, _ in lines]
        table = TableBlock(["Column", "Rise in error", "Standard error"], rows[:_MAX_IMPORTANCES])
        which = "The top" if len(rows) > _MAX_IMPORTANCES else "All"
        yield Details(f"{which} {len(table.rows):,} columns", [table])


def audit(result: Values, charts: Values, page: Page) -> Section:
    """The audit under its three questions. Each flagged row opens to show its neighbours."""
    found, among = charts["audit"], ""
    text = "A prediction can go wrong in three places. What is unusual may well be valid, and "
    text += "nothing was changed or removed."
    if found["rows"] < page.table_rows:
        text += f" This audit is of a sample: {found['rows']:,} of the {page.table_rows:,} rows."
        among = f" in a sample of {found['rows']:,}"
    blocks: list[Any] = [Text(text)]
    for each in found["questions"]:
        blocks.append(Heading(each["question"]))
        for topic, answers in each["answers"].items():
            if answers:
                blocks.append(Points(answers, page.anchor(topic)))
            if topic == each["cases_of"]:
                blocks += [_case(case, _GRIDS[topic]) for case in each["cases"]]
    listed = sum(len(each["cases"]) for each in found["questions"][:2])
    if among or listed < found["isolated"] + found["doubtful"]:
        how = "nearwise audit --review FILE" if at_command_line.get() else "model.audit().review"
        blocks.append(Text(f"For every flagged row, run {how}."))

    doubt = "an outcome far from that of similar rows"
    if "classes" in result:
        doubt = "a label that similar rows contradict"
    flags = {"doubtful": doubt, "isolated": "values far from those of all other rows"}
    texts = {
        flag: f"{counted(count, 'row')}{among} {'has' if count == 1 else 'have'} {what}."
        for flag, what in flags.items()
        if (count := found[flag])
    }
    if names := found["inflated"]:
        texts["inflated"] = f"A few extreme values inflate the spread of {named(names)}."
    if names := found["missing_predicts"]:
        texts["missing"] = f"Merely being missing predicts the outcome in {named(names)}."
    findings = [Highlight(text, anchor=page.anchor(topic)) for topic, text in texts.items()]
    return Section("audit", "Audit", "Can the data be trusted?", blocks, findings)


def _case(case: Values, caption: str) -> Details:
    names = short_apart(case["header"], 30)
    columns = [short_apart(column, 20) for column in zip(*case["lines"], strict=True)]
    lines = [
        [shown[cell] for shown, cell in zip(columns, line, strict=True)] for line in case["lines"]
    ]
    caption += " The predictors shown are those in which they differ most."
    table = TableBlock([names[name] for name in case["header"]], lines, caption=caption, marked=0)
    return Details(case["name"], [table], f"{case['reason']} {case.get('caveat', '')}".strip())


SECTIONS: tuple[tuple[str, Callable[[Values, Values, Page], Section | None]], ...] = (
    ("totals", totals),  # only of prices or comparisons, whose reader looks for it first
    ("k", neighbors),
    ("slices", amount_errors),
    ("confusion", class_errors),
    ("coverage", certainty),
    ("importance", columns),
    ("audit", audit),
)


# The whole model


def provenance(summary: Values) -> Section:
    """How the model was made: the rows, the file, the columns and the settings."""
    made, uses = summary["provenance"], list(summary["columns"].items())
    results = results_of(summary)[:_MAX_POINTS]
    blocks: list[Any] = [Points([_rows_in_words(each, summary["rows"]) for each in results])]
    if summary["file"]:
        notes = made["notes"][:_MAX_POINTS]
        if withheld := made["notes_withheld"] + len(made["notes"]) - len(notes):
            notes += [f"Shown only at the command line: {counted(withheld, 'note')} quoting cells."]
        plainly = f"{summary['file']} was read as it stands, with nothing to guess or skip."
        blocks += [Heading("How the file was read"), Points(notes or [plainly])]
    caption = _first_of(_MAX_COLUMNS, len(uses))
    table: Any = TableBlock(["Column", "Use"], uses[:_MAX_COLUMNS], caption=caption, words=2)
    if len(uses) > _MAX_OPEN_COLUMNS:
        table = Details(f"All {len(uses):,} columns", [table])
    blocks += [Heading("What happened to each column"), table]
    blocks += [Heading("To make this model again"), Code(made["command"])]
    if made["omits_values"]:
        blocks.append(Text("Each “...” stands for values that were passed beside the table."))
    settings = TableBlock(["Setting", "Value"], list(made["settings"].items()), words=2)
    blocks.append(Details("All settings", [settings]))
    return Section("record", "Method", "How was it made?", blocks)


def _rows_in_words(result: Values, table_rows: int) -> str:
    method = result["method"]
    scheme = "held-out folds" if method["nested_folds"] else result["validation"]
    rule = f"{result['in_words']}, out of {counted(method['training_rows'], 'row')}"
    if count := method["group_models"]:
        rule = (
            f"a model for each {result['by']}: {count:,} in all, each with its own k. Small and "
            f"new groups fall back on {rule}"
        )
    text = f"“{result['target']}” is predicted by {rule}. Validation: {scheme}. "
    if added := method["added_rows"]:
        text += f"Added as neighbours since it was fitted: {counted(added, 'row')}. "
    if absent := table_rows - method["usable_rows"]:
        lacking = "outcome, weight or exposure" if method["exposure"] else "outcome or weight"
        return text + f"Left out: {counted(absent, 'row')} with no {lacking}."
    return text + "No row was left out."
