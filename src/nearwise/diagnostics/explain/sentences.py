"""One query's explanation in words, with the user's column names and units."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from nearwise.data.schema import Queries
from nearwise.data.table import label_of
from nearwise.diagnostics.description import rule_in_words
from nearwise.diagnostics.explain.explainer import Explainer
from nearwise.diagnostics.explain.influence import FAR_MOVE
from nearwise.diagnostics.explain.neighbors import value_names
from nearwise.diagnostics.explain.votes import Columns, trend_correction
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
_EXTREME = 2  # usual spreads from the prediction, past which an outcome stands apart
_NEARLY_EQUAL = 0.95  # effective rows per row, from which weights are not worth a sentence


class Case(NamedTuple):
    """What is known of one query."""

    fits: FitSet
    explainer: Explainer
    query: Queries
    left_out: bool
    unseen: dict[str, Any]  # the query's labels that the training table lacks, by column
    checks: dict[str, Any]
    neighbors: Columns
    what_if: Columns

    @property
    def fit(self) -> Fit:
        return self.explainer.fit


def sentences(case: Case) -> list[str]:
    """A headline, then a line for each thing worth knowing."""
    if not case.checks["neighbors"]:
        lines = [_headline(case), "No training row may serve it, so this is the overall estimate."]
    else:
        parts = _method, _evidence, _heaviest, _differences, _outcomes, _distance, _influence
        lines = [_headline(case), *(" ".join(part(case)) for part in (*parts, _what_if))]
    return [printable(line) for line in lines if line]


def outcome_text(explainer: Explainer, value: Any) -> str:
    """A training row's class or amount."""
    return as_given(value, 0.0 if explainer.fit.data.response.classes else explainer.usual_spread)


def prediction_text(explainer: Explainer, value: Any) -> str:
    is_class = explainer.fit.data.response.classes
    return as_given(value) if is_class else amount(value, explainer.usual_spread)


def _outcome(case: Case, value: Any, text: Callable[[Explainer, Any], str] = outcome_text) -> str:
    is_class = case.fit.data.response.classes
    return quoted(label_of(value)) if is_class else text(case.explainer, value)


def _estimate(case: Case, value: Any) -> str:
    return _outcome(case, value, prediction_text)


def _row(row: int, name: Any) -> str:
    return f"row {row}" + ("" if name is None else f" (ID {label_of(name)})")


def _neighbour(case: Case, line: int) -> str:
    found = case.neighbors
    if found["row"][line] is None:
        return counted(found["count"][line], "more row")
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


def _method(case: Case) -> Iterator[str]:
    checks, fit, fits = case.checks, case.fit, case.fits
    yield f"The model takes {rule_in_words(fit)}."
    yield from time_sentences(fit, case.query.values[0])
    if "by" in fits.schema.roles:
        by = fits.role_field("by")
        if fit.group == OVERALL:
            yield f"This row's {quoted(by.name)} has no model of its own, so all rows serve."
        else:
            yield f"Only rows whose {quoted(by.name)} is {quoted(by.levels[fit.group])} serve."
    yield from limit_sentences(fit, case.query.values, checks)
    yield from struck_sentences(fits, case.explainer.struck)
    if case.left_out:
        also = {"rows": "", "copies": ", with its copies", "groups": ", with its group"}
        also["time"] = ", with later rows"
        if fit.data.has_groups_in_time:
            also["time"] += " and its group"
        yield f"This training row is left out{also[fit.data.separation]}."
        if fit.params.automatic:
            yield "The distance may have been learned with it."
    if checks["neighbors"] > fit.learned.rule.k:
        yield f"With ties, {checks['neighbors']:,} rows take part."
    if checks["effective_neighbors"] < _NEARLY_EQUAL * checks["neighbors"]:
        effective = round(float(checks["effective_neighbors"]), 1)
        rows = "row" if effective == 1 else "rows"
        yield f"They count as {amount(effective)} {rows} of equal weight."
    if checks["correction"] and "probability" in checks:
        shares = percent(checks["neighborhood"]), percent(checks["probability"])
        yield "The class has {} of the vote, which the model corrects to {}.".format(*shares)
    elif checks["correction"] and "claims" not in checks:
        verb = "adds" if checks["correction"] > 0 else "takes off"
        yield (
            f"The neighbours alone give {_estimate(case, checks['neighborhood'])}; the model's "
            f"correction {verb} {amount(abs(checks['correction']))}."
        )


def _evidence(case: Case) -> Iterator[str]:
    checks, fit = case.checks, case.fit
    if case.query.exposures is None:
        return
    size, exposure = " × ".join(map(quoted, case.fits.schema.multipliers)), case.query.exposures[0]
    is_offset = case.fits.schema.roles.get("offset") in case.fits.schema.multipliers
    rate = "actual over expected" if is_offset else "rate"
    capped = "" if fit.params.cap is None else ", after the cap"
    yield (
        f"As weighted, the neighbours' {quoted(fit.data.response.name)} totals "
        f"{amount(checks['claims'])}"
        f"{capped} on {amount(checks['exposure'])} of {size}: {'an' if is_offset else 'a'} {rate} "
        f"of {amount(checks['rate'])}, with a standard error of {amount(checks['standard_error'])}."
        f" Their credibility is {percent(checks['credibility'])}, and the overall {rate} is "
        f"{amount(fit.knn.training.prior[0])}."
    )
    if exposure:
        yield (
            f"{'With its trend, the' if trend_correction(fit) else 'The'} model settles on "
            f"{amount(checks['prediction'] / exposure)}, times this row's "
            f"{amount(exposure)}."
        )
    else:
        yield f"This row's {size} is 0."


def _heaviest(case: Case) -> Iterator[str]:
    found = case.neighbors
    single = np.flatnonzero([row is not None for row in found["row"]])
    lines = single[np.argsort(-found["weight"][single].round(12), kind="stable")[:_NAMED]]
    named = [
        f"{_neighbour(case, line)} has {_outcome(case, found['outcome'][line])} "
        f"({_where(case, line)}{percent(found['weight'][line])} of the weight)"
        for line in lines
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


def _differences(case: Case) -> Iterator[str]:
    found, names = case.neighbors, case.fits.table.names
    parts = np.array([found["weight"] @ found[f"part_{name}"] for name in names])
    if not parts.any():
        yield "Those with any weight are at distance 0."
    elif len(names) > 1:
        largest = [field for field in np.argsort(-parts, kind="stable")[:_NAMED] if parts[field]]
        named = [f"{quoted(names[f])} ({percent(parts[f] / parts.sum())})" for f in largest]
        yield f"Their distance comes most from {', '.join(named)}."
    fields, line = case.fits.table.fields, int(np.argmax(found["weight"]))
    for field, name in zip(fields, list(found)[-2 * len(fields) :], strict=False):
        if field.kind == "text" and found[name][line] and found[f"part_{field.name}"].any():
            words = found[name][line]
            yield f"In {quoted(field.name)}, it shares with {_neighbour(case, line)}: {words}."


def _outcomes(case: Case) -> Iterator[str]:
    checks, found = case.checks, case.neighbors
    kind = "doubtful label" if "probability" in checks else "extreme response"
    if not checks["suspect_weight"]:
        yield f"Outcomes: the audit finds no {kind} among the neighbours."
    else:
        share = percent(checks["suspect_weight"])
        line = int(np.argmax(found["weight"] * found["suspect"]))
        example = f"{_neighbour(case, line)} with {_outcome(case, found['outcome'][line])}"
        example = f", such as {example}," if found["suspect"][line] else ""
        if checks["suspect_outcome"]:
            yield f"Suspect outcome: {kind}s{example} hold {share} of the weight."
        else:
            yield f"Outcomes: {kind}s{example} hold only {share} of the weight."
    data = case.fit.knn.data
    limited = set(data.rows[data.limited(case.fit.params)].tolist())
    lines = [line for line, row in enumerate(found["row"]) if row in limited]
    unit = "a rate of " if "rate" in found else ""
    for line in lines[:_NAMED]:
        vote = amount(found["rate" if "rate" in found else "capped"][line])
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


def _distance(case: Case) -> Iterator[str]:
    checks, extent = case.checks, case.explainer.far.extent(case.left_out)
    reasons = []
    for position in np.flatnonzero(extent.outside(case.query.values)[0])[:_NAMED]:
        field, value = case.fits.table.fields[position], case.query.values[0, position]
        if np.isnan(value):
            reason = "is missing, as in no training row"
        elif field.has_levels:
            label = field.levels[int(value)] if value >= 0 else case.unseen.get(field.name)
            level = "a level" if label is None else quoted(label_of(label)) + ","
            reason = f"is {level} which no {'other ' if case.left_out else ''}training row has"
        elif np.isnan(extent.lows[position]):
            continue
        elif field.kind == "place":
            [label] = field.restore(np.array([value]))
            reason = f"is {label}, and the training rows are {extent.area(position)}"
        else:
            three = field.restore(np.array([value, extent.lows[position], extent.highs[position]]))
            texts = [as_given(each, case.explainer.column_spreads[position]) for each in three]
            reason = "is {}, outside the training range of {} to {}".format(*texts)
        reasons.append(f"{quoted(field.name)} {reason}")
    which = ("", "second ", "third ", "fourth ", "fifth ")[case.explainer.far.rank - 1]
    gap = f"the {which}nearest row is {amount(checks['distance'])} away, where up to "
    gap += f"{amount(checks['distance_limit'])} is usual"
    if checks["distant"]:
        reasons.append(gap)
    if reasons:
        yield f"Far from the data: {'; '.join(reasons)}."
    elif np.isfinite(checks["distance_limit"]):
        yield f"Distance: {gap}, and no value is far out of range."


def _influence(case: Case) -> Iterator[str]:
    checks, found = case.checks, case.neighbors
    row = _row(checks["influential_row"], checks.get("influential_id"))
    without = _estimate(case, checks["prediction_without"])
    if "probability" in checks:
        label = _estimate(case, checks["prediction"])
        without += f" ({percent(checks['probability_without'])} for {label})"
    if not checks["dominated"]:
        yield f"Influence: without its most influential neighbour, {row}, it would be {without}."
        return
    outcome = found["outcome"][found["row"] == checks["influential_row"]]
    holding = f", with {_outcome(case, outcome[0])}," if len(outcome) else ""
    yield (
        f"Dominated: {row}{holding} holds {percent(checks['influential_weight'])} of the weight. "
        f"Without it the prediction would be {without}."
    )


def _what_if(case: Case) -> Iterator[str]:
    rules: dict[str, list[str]] = {}  # by the prediction that they give
    for rule, value in zip(case.what_if["rule"][1:], case.what_if["prediction"][1:], strict=True):
        if rule != "median" or case.query.exposures is None:  # the median rate is mostly 0
            words = "a plain vote" if rule == "vote" else rule
            rules.setdefault(_estimate(case, value), []).append(words)
    yield f"What if: {'; '.join(f'{y} under ' + ', '.join(names) for y, names in rules.items())}."


class NeighborGrid(NamedTuple):
    header: list[str]
    lines: list[list[str]]


def grid_of(
    explainer: Explainer, values: np.ndarray, unseen: dict[str, Any], outcome: Any, found: Columns
) -> NeighborGrid:
    """The query, then its neighbours, in the columns where they differ most.

    The query has (fields,) `values`, the labels `unseen` in training, and an `outcome` or None.
    """
    data = explainer.fit.data
    fields = data.table.fields
    parts = np.array([found[f"part_{field.name}"] @ found["count"] for field in fields])
    shown = np.sort(np.argsort(-parts, kind="stable")[:_COLUMNS_SHOWN])
    names = value_names(found, len(fields))

    def column(name: str, own: str, texts: list[str]) -> list[str]:
        """A pooled line has no value of its own in most columns, which is not a missing one."""
        lines = zip(found["row"], texts, strict=True)
        return [name, own, *("" if row is None and t == "missing" else t for row, t in lines)]

    rows = zip(found["row"], found["count"], strict=True)
    columns = [["row", "this", *(f"{n:,} more" if row is None else str(row) for row, n in rows)]]
    if "id" in found and "id" not in names:
        columns.append(column("id", "", [as_given(each) for each in found["id"]]))
    columns.append(column("distance", "", [amount(each) for each in found["distance"]]))
    columns.append(column("weight", "", [percent(each) for each in found["weight"]]))
    own = "" if outcome is None else outcome_text(explainer, outcome)
    outcomes = [outcome_text(explainer, each) for each in found["outcome"]]
    columns.append(column(data.response.name, own, outcomes))
    for name in ("exposure", "rate", "capped", "adjusted"):
        if name in found and name not in names:
            columns.append(
                column(name, "", [outcome_text(explainer, each) for each in found[name]])
            )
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
