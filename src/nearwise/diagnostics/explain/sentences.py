"""One query's explanation in words, with the user's column names and units."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from nearwise.data.schema import Queries
from nearwise.data.table import label_of
from nearwise.diagnostics.explain.bridge import Bridge, bases, bridge_of
from nearwise.diagnostics.explain.explainer import Explainer
from nearwise.diagnostics.explain.influence import FAR_MOVE
from nearwise.diagnostics.explain.labels import Labels
from nearwise.diagnostics.explain.neighbors import value_names
from nearwise.diagnostics.explain.votes import Columns
from nearwise.diagnostics.explain.without import struck_sentences
from nearwise.diagnostics.times import time_sentences
from nearwise.diagnostics.widening import limit_sentences
from nearwise.io.text import printable, quoted
from nearwise.learn.fit import OVERALL, Fit
from nearwise.learn.fitset import FitSet
from nearwise.params import ROBUST
from nearwise.wording import amount, as_given, counted, kilometres, percent

_NAMED = 3  # rows or columns in a sentence, so that it stays readable
_COLUMNS_SHOWN = 6  # in the grid, so that it fits a terminal
_SLIGHT = 0.001  # of the weight, below which a figure tells a reader nothing
_EXTREME = 2  # usual spreads from the prediction, past which an outcome stands apart


class Case(NamedTuple):
    """What is known of one query."""

    fits: FitSet
    explainer: Explainer
    query: Queries
    left_out: bool
    unseen: dict[str, Any]  # the query's labels that the training table lacks, by column
    checks: dict[str, Any]
    neighbors: Columns
    adjustments: Columns  # with the "line" of each neighbour
    what_if: Columns
    changes: dict[str, Any]  # what the user set, by column,
    unchanged: Any  # and the prediction without that
    struck_in_vain: np.ndarray  # rows that were struck out, but were no neighbour of it
    learned_from: bool  # as in `Route`
    first: int  # the number of the first training row
    labels: Labels = Labels()

    @property
    def fit(self) -> Fit:
        return self.explainer.fit

    def bridge(self, shown: int | list[str]) -> Bridge:
        tables = self.neighbors, self.adjustments, self.fits.table.names
        if self.fit.data.response.classes:
            return bridge_of(*tables, shown, vote=self.checks["neighborhood"])
        return bridge_of(*tables, shown, self.explainer.usual_spread)


class Verdict(NamedTuple):
    """One of the three checks, for a reader who knows no statistics."""

    question: str
    passes: bool
    answer: str


def sentences(case: Case) -> list[str]:
    """A headline, then a line for each thing worth knowing."""
    if not case.checks["neighbors"]:
        lines = [_headline(case), "No training row may serve it, so this is the overall estimate."]
    else:
        parts = _basis, conditions, _steps, _evidence, _heaviest, _shared_words, _limited
        lines = [_headline(case), *(" ".join(part(case)) for part in parts), *_warnings(case)]
    return [printable(line) for line in lines if line]


def outcome_text(explainer: Explainer, value: Any) -> str:
    """A training row's class or amount."""
    return as_given(value, 0.0 if explainer.fit.data.response.classes else explainer.usual_spread)


def prediction_text(explainer: Explainer, value: Any) -> str:
    is_class = explainer.fit.data.response.classes
    return as_given(value) if is_class else amount(value, explainer.usual_spread)


def _outcome(case: Case, value: Any, text: Callable[[Explainer, Any], str] = outcome_text) -> str:
    response = case.fit.data.response
    return _level(case, response.name, value) if response.classes else text(case.explainer, value)


def _level(case: Case, column: str, value: Any) -> str:
    return quoted(case.labels.texts.get((column, as_given(value)), label_of(value)))


def _estimate(case: Case, value: Any) -> str:
    return _outcome(case, value, prediction_text)


def _row(row: int, name: Any) -> str:
    return f"row {row}" + ("" if name is None else f" (ID {label_of(name)})")


def _neighbour(case: Case, line: int, by_id: bool = False) -> str:
    found = case.neighbors
    if found["row"][line] is None:
        return counted(found["count"][line], "more row")
    if by_id and found["id"][line] is not None:
        return label_of(found["id"][line])
    return _row(found["row"][line], found["id"][line] if "id" in found else None)


def _headline(case: Case) -> str:
    checks, name = case.checks, case.fit.data.response.name
    text = f"Row {checks['query']}: {quoted(name)} is predicted to be "
    text += _estimate(case, checks["prediction"])
    if "probability" in checks:
        text += f", with probability {percent(checks['probability'])}"
    elif (at_risk := case.query.at_risk) is not None and at_risk[0]:
        rate = amount(checks["prediction"] / at_risk[0])
        text += f", or {rate} per unit of {quoted(case.fits.schema.roles['exposure'])}"
    return text + "."


def _basis(case: Case) -> Iterator[str]:
    count, summary = case.checks["neighbors"], case.fit.learned.rule.summary
    text = f"Based on {counted(count, 'similar row')}"
    by_column = set(case.adjustments["item"]) & set(case.fits.table.names)
    if by_column and "probability" not in case.checks:
        text += f", {'each ' if count > 1 else ''}adjusted for how it differs from this one"
    yield f"{text}."
    if summary in ROBUST and count > 2:
        yield "Those with middling outcomes count most."


def conditions(case: Case) -> Iterator[str]:
    """What was changed, and which rows could be compared with."""
    checks, fit, fits = case.checks, case.fit, case.fits
    if case.changes:
        changes = (
            f"{quoted(case.labels.column(name))} were {case.labels.level(name, as_given(new))}"
            for name, new in case.changes.items()
        )
        yield (
            f"This is the prediction if {' and '.join(changes)}. As the row stands, it is "
            f"{_estimate(case, case.unchanged)}."
        )
    yield from time_sentences(fit, case.query.values[0])
    if "by" in fits.schema.roles:
        by = fits.role_field("by")
        name = quoted(case.labels.column(by.name))
        if fit.group == OVERALL:
            yield f"This row's {name} has no model of its own, so it is compared with all rows."
        else:
            level = _level(case, by.name, by.levels[fit.group])
            yield f"It is compared only with cases whose {name} is {level}."
    yield from limit_sentences(fit, case.query.values, checks)
    yield from struck_sentences(fits, case.explainer.struck, case.struck_in_vain, case.first)
    if len(case.explainer.struck) > len(case.struck_in_vain) and fit.params.automatic:
        yield "Striking out does not change what each difference is worth."
    if case.left_out:
        also = {"rows": "", "copies": ", with its copies", "groups": ", with its group"}
        also["time"] = ", with later rows"
        if fit.data.has_groups_in_time:
            also["time"] += " and its group"
        yield f"This row is left out of its own comparison{also[fit.data.separation]}."
    if case.learned_from:
        yield "The model had to learn from it, so the prediction may lean toward its own outcome."
    elif case.explainer.final:
        yield "The adjustments were learned again without it."


def _steps(case: Case) -> Iterator[str]:
    """From the neighbours' average or vote to the prediction, in figures that add up."""
    bridge, is_class = case.bridge(_NAMED), "probability" in case.checks
    names, unit = case.fits.table.names, "%" if is_class else ""
    if is_class:
        bridge = bridge._replace(decimals=bridge.decimals - 2)
    steps = [(quoted(item), units) for item, units in bridge.steps.items() if item in names]
    steps += [("other columns" if steps else "small differences", bridge.rest)]
    steps += [(item, units) for item, units in bridge.steps.items() if item not in names]
    if not (
        moves := [f"{bridge.text(units, '+')}{unit} for {item}" for item, units in steps if units]
    ):
        return
    start = f"They average {bridge.text(bridge.start)}"
    if is_class:
        start = f"They give it {bridge.text(bridge.start)}% of their vote"
    elif case.query.exposures is not None:
        what = "actual over expected" if "offset" in case.fits.schema.roles else "rate"
        start = f"Their {what} is {bridge.text(bridge.start)}"
    yield f"{start}. With {', '.join(moves)}, that makes {bridge.text(bridge.end)}{unit}."


def _evidence(case: Case) -> Iterator[str]:
    checks, fit = case.checks, case.fit
    if case.query.exposures is None:
        return
    size = " × ".join(map(quoted, case.fits.schema.multipliers))
    capped = "" if fit.params.cap is None else ", after the cap,"
    yield (
        f"The evidence is {amount(checks['claims'])} of {quoted(fit.data.response.name)}{capped} "
        f"on {amount(checks['exposure'])} of {size}, which has {percent(checks['credibility'])} "
        f"credibility. This row's {size} is {amount(case.query.exposures[0])}."
    )


def _heaviest(case: Case) -> Iterator[str]:
    found = case.neighbors
    single = np.flatnonzero([row is not None for row in found["row"]])
    lines = single[np.argsort(-found["weight"][single].round(12), kind="stable")[:_NAMED]]
    named = [
        f"{_neighbour(case, line)} has {_outcome(case, found['outcome'][line])} "
        f"({_where(case, line)}{percent(found['weight'][line])} of the weight)"
        for line in lines
        if found["weight"][line] or line == lines[0]
    ]
    yield f"Neighbours: {'; '.join(named)}."


def _where(case: Case, line: int) -> str:
    """How far a neighbour is in each place, to go before its weight."""
    fields, found = case.fits.table.fields, case.neighbors
    pairs = zip(fields, value_names(found, len(fields)), strict=True)
    kms = {field.name: found[name][line] for field, name in pairs if field.kind == "place"}
    return "".join(
        f"{_away(km)}{f' in {quoted(name)}' if len(kms) > 1 else ''}, "
        for name, km in kms.items()
        if not np.isnan(km)
    )


def _away(km: float) -> str:
    return "unknown" if np.isnan(km) else f"{kilometres(km)} away"


def _shared_words(case: Case) -> Iterator[str]:
    found = case.neighbors
    fields, line = case.fits.table.fields, int(np.argmax(found["weight"]))
    for field, name in zip(fields, list(found)[-2 * len(fields) :], strict=False):
        if field.kind == "text" and found[name][line] and found[f"part_{field.name}"].any():
            words = found[name][line]
            yield f"In {quoted(field.name)}, it shares with {_neighbour(case, line)}: {words}."


def _limited(case: Case) -> Iterator[str]:
    checks, found = case.checks, case.neighbors
    data = case.fit.knn.data
    limited = set((data.rows[data.limited(case.fit.params)] + case.first).tolist())
    lines = [line for line, row in enumerate(found["row"]) if row in limited]
    unit = "a rate of " if "rate" in found else ""
    for line in lines[:_NAMED]:
        vote = amount(found["capped"][line])
        yield (
            f"The {_outcome(case, found['outcome'][line])} of {_neighbour(case, line)} is far "
            f"outside the other outcomes, so it counts as {unit}{vote}, with less weight."
        )
    if not lines and "probability" not in checks and "claims" not in checks:
        yield from _damped(case)


def _damped(case: Case) -> Iterator[str]:
    """Credit the rule where it damps the most extreme outcome, which would move a plain mean."""
    found, rule = case.neighbors, case.fit.learned.rule
    gaps = np.nan_to_num(np.abs(found["outcome"] - case.checks["neighborhood"]))
    line = int(np.argmax(gaps * (found["count"] == 1)))
    spread = case.explainer.usual_spread
    mean = case.what_if["prediction"][case.what_if["rule"] == "mean"][0]
    move = (mean - case.checks["neighborhood"]) / spread
    if found["count"][line] > 1 or gaps[line] <= _EXTREME * spread or abs(move) <= FAR_MOVE / 2:
        return
    if (move > 0) != (found["outcome"][line] > mean):
        return
    if rule.summary in ROBUST:
        by = "by the summary"
    elif rule.weights != "uniform" and found["weight"][line] < 0.5 / rule.k:
        by = f"by its distance to {percent(found['weight'][line])} of the weight"
    else:
        return
    yield (
        f"The {_outcome(case, found['outcome'][line])} of {_neighbour(case, line)} stands apart, "
        f"but is damped {by}: the plain mean would be {_estimate(case, mean)}."
    )


def _warnings(case: Case) -> list[str]:
    """Only the checks that fail, or else one line."""
    found = {
        "Suspect outcome": _suspects(case) if case.checks["suspect_outcome"] else "",
        "Far from the data": _far_reasons(case),
        "Dominated": _dominance(case) if case.checks["dominated"] else "",
    }
    fine = "This case is well within the data, and no doubtful outcome or single row decides it."
    return [f"{label}: {text}" for label, text in found.items() if text] or [fine]


def verdicts(case: Case, by_id: bool) -> list[Verdict]:
    """The three checks. If `by_id`, a row that has an ID is called by that alone."""
    checks, far = case.checks, _far_reasons(case, "recorded")
    sound = "Yes. None looks mistaken or extreme."
    if checks["suspect_outcome"]:
        sound = f"Not all: {_suspects(case, by_id)}"
    elif checks["suspect_weight"]:
        weight = _suspect_weight(case)
        share = f"only {percent(weight)}" if weight >= _SLIGHT else "almost none"
        sound = f"Yes. Doubtful ones have {share} of the weight."
    row, without = _influential(case, by_id)
    shared = f"Yes. Without the one that matters most, {row}, it would be {without}."
    if checks["dominated"]:
        shared = f"No: {_dominance(case, by_id)}"
    alike = f"No: {far}" if far else "Yes. This case is well within the past ones."
    return [
        Verdict("Are the comparables like this case?", not far, alike),
        Verdict("Do their outcomes look sound?", not checks["suspect_outcome"], sound),
        Verdict("Would it stand if any one were left out?", not checks["dominated"], shared),
    ]


def _suspects(case: Case, by_id: bool = False) -> str:
    found, kind = case.neighbors, "doubtful" if "probability" in case.checks else "extreme"
    line = int(np.argmax((found["weight"] + 1e-300) * found["suspect"]))
    example = f"{_neighbour(case, line, by_id)} with {_outcome(case, found['outcome'][line])}"
    example = f", such as {example}," if found["suspect"][line] else ""
    text = f"{kind} outcomes{example} hold {percent(_suspect_weight(case))} of the weight. "
    if case.fit.learned.correction and case.fit.learned.correction.strength:
        text += "The adjustments were learned from them too, so if one is wrong, correct it and "
        return text + "fit again."
    return text + "Check that they are right."


def _suspect_weight(case: Case) -> float:
    """Under the weights that are listed, unless those leave some suspects unnamed or out."""
    found = case.neighbors
    if case.fit.learned.rule.summary in ROBUST or None in found["row"]:
        return case.checks["suspect_weight"]
    return float(found["weight"] @ found["suspect"])


def _far_reasons(case: Case, past: str = "training") -> str:
    checks, extent = case.checks, case.explainer.far.extent(case.left_out)
    reasons = []
    for position in np.flatnonzero(extent.outside(case.query.values)[0])[:_NAMED]:
        field, value = case.fits.table.fields[position], case.query.values[0, position]
        if np.isnan(value):
            reason = f"is missing, as in no {past} row"
        elif field.has_levels:
            label = field.levels[int(value)] if value >= 0 else case.unseen.get(field.name)
            level = "a level" if label is None else _level(case, field.name, label) + ","
            reason = f"is {level} which no {'other ' if case.left_out else ''}{past} row has"
        elif np.isnan(extent.lows[position]):
            continue
        elif field.kind == "place":
            [label] = field.restore(np.array([value]))
            reason = f"is {label}, and the {past} rows are {extent.area(position)}"
        else:
            three = field.restore(np.array([value, extent.lows[position], extent.highs[position]]))
            texts = [as_given(each, case.explainer.column_spreads[position]) for each in three]
            reason = f"is {texts[0]}, outside the {past} range of {texts[1]} to {texts[2]}"
        reasons.append(f"{quoted(case.labels.column(field.name))} {reason}")
    if checks["distant"]:
        reasons.append("even the most similar rows are unusually unlike it")
    return f"{'; '.join(reasons)}. Treat the prediction as a rough guide." if reasons else ""


def _influential(case: Case, by_id: bool) -> tuple[str, str]:
    """The most influential neighbour, and the prediction without it."""
    checks, name = case.checks, case.checks.get("influential_id")
    row = label_of(name) if by_id and name is not None else _row(checks["influential_row"], name)
    without = _estimate(case, checks["prediction_without"])
    if "probability" in checks:
        label = _estimate(case, checks["prediction"])
        without += f" ({percent(checks['probability_without'])} for {label})"
    elif case.query.exposures is None and (bridge := case.bridge(0)).decimals < 0:
        without = bridge.text(checks["prediction_without"] * 10.0**bridge.decimals)
    return row, without


def _dominance(case: Case, by_id: bool = False) -> str:
    checks, found, (row, without) = case.checks, case.neighbors, _influential(case, by_id)
    lines = np.flatnonzero(found["row"] == checks["influential_row"])
    holding = f", with {_outcome(case, found['outcome'][lines[0]])}," if len(lines) else ""
    weight = checks["influential_weight"]
    if len(lines) and case.fit.learned.rule.summary not in ROBUST:
        weight = found["weight"][lines[0]]
    as_what = " as a neighbour," if case.fit.params.automatic else ""  # it was learned from too
    return (
        f"{row}{holding} holds {percent(weight)} of the weight. "
        f"Without it{as_what} the prediction would be {without}."
    )


class NeighborGrid(NamedTuple):
    header: list[str]
    lines: list[list[str]]


def grid_of(
    explainer: Explainer, values: np.ndarray, unseen: dict[str, Any], outcome: Any, found: Columns
) -> NeighborGrid:
    """The query, then its neighbours, in the columns where they differ most.

    Monotone columns are shown too: they have no part in the distance, but are adjusted for.
    The query has (fields,) `values`, the labels `unseen` in training, and an `outcome` or None.
    """
    data = explainer.fit.data
    fields = data.table.fields
    parts = np.array([found[f"part_{field.name}"] @ found["count"] for field in fields])
    is_monotone = np.array([field.name in explainer.fit.params.monotonic_cst for field in fields])
    widest = np.lexsort([-parts, is_monotone])[:_COLUMNS_SHOWN]
    shown = np.union1d(widest, np.flatnonzero(is_monotone))
    names = value_names(found, len(fields))

    def column(name: str, own: str, texts: list[str]) -> list[str]:
        """A pooled line has no value of its own in most columns, which is not a missing one."""
        lines, blanks = zip(found["row"], texts, strict=True), ("missing", "unknown")
        return [name, own, *("" if row is None and t in blanks else t for row, t in lines)]

    rows = zip(found["row"], found["count"], strict=True)
    columns = [["row", "this", *(f"{n:,} more" if row is None else str(row) for row, n in rows)]]
    if "id" in found and "id" not in names:
        columns.append(column("id", "", [as_given(each) for each in found["id"]]))
    columns.append(column("distance", "", [amount(each) for each in found["distance"]]))
    columns.append(column("weight", "", [percent(each) for each in found["weight"]]))
    own = "" if outcome is None else outcome_text(explainer, outcome)
    outcomes = [outcome_text(explainer, each) for each in found["outcome"]]
    columns.append(column(data.response.name, own, outcomes))
    is_adjusted = not data.response.classes and not np.allclose(
        found["adjusted"], bases(found), 1e-9, 0
    )
    # With an offset, a row's "exposure" is what the other model expected of it.
    titles = (
        {} if explainer.fit.params.offset is None else {"exposure": "expected", "rate": "ratio"}
    )
    for name in ("exposure", "rate", "capped", "adjusted"):
        if name in found and name not in names and (is_adjusted or name != "adjusted"):
            texts = [outcome_text(explainer, each) for each in found[name]]
            columns.append(column(titles.get(name, name), "", texts))
    for f in shown:
        own = as_given(fields[f].restore(values[[f]])[0], explainer.column_spreads[f])
        texts = [as_given(each, explainer.column_spreads[f]) for each in found[names[f]]]
        if fields[f].kind == "text" and not np.isnan(values[f]):
            own = "(shared words)"
        if fields[f].kind == "place":
            texts = [_away(km) for km in found[names[f]]]
        columns.append(column(fields[f].name, str(unseen.get(fields[f].name, own)), texts))
    header, *lines = map(list, zip(*columns, strict=True))
    return NeighborGrid(header, lines)
