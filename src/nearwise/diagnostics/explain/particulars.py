"""A case's own values in words, and how its comparables agree with them or differ."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nearwise.data import geohash
from nearwise.data.table import Table
from nearwise.diagnostics.explain.neighbors import value_names
from nearwise.diagnostics.explain.sentences import Case
from nearwise.wording import amount, as_given, counted, kilometres, percent

_FACTS = 24  # columns, which fill about three lines
_SHARED, _MIN_AGREEMENT = 4, 0.75  # columns in a sentence, and the weight that must agree in each
_MAX_DECIMALS = 4  # of a value that is shown as it was given
_MIN_BLANK = 0.1  # of the weight; from here on, gaps may account for an adjustment
_MIN_PAIRED = 0.5  # of the rows must share their level, or it names a row and not an area
_MAX_LOCAL_SPREAD = 0.5  # of the km between any two rows; more, and a level is not a locality


def facts(case: Case, texts: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The case's values, in the table's order. `texts` has those that the model cannot show."""
    fields, by = case.fits.table.fields, case.fits.schema.by
    heeded = set(case.explainer.by_importance[:_FACTS])
    found = {name: as_given(text) for name, text in texts.items() if text is not None}
    if by and case.query.groups is not None and case.query.groups[0] >= 0:
        found[by.name] = _text(case, by.name, by.restore(case.query.groups)[0])
    for field, value in zip(fields, case.query.values[0], strict=False):
        if field.name in heeded and not (field.width or np.isnan(value)):
            found[field.name] = own_value(case, field.name)
    more = [("Not shown", counted(len(fields) - _FACTS, "column"))] if len(fields) > _FACTS else []
    return [*found.items(), *more]


def blanks(case: Case) -> list[str]:
    """The columns that the case lacks though most rows have them, by importance."""
    table = case.explainer.sample
    is_usual = np.isnan(table.heads).mean(axis=0) < 0.5
    own = zip(table.names, case.query.values[0], is_usual, strict=False)
    lacking = {name for name, value, usual in own if usual and np.isnan(value)}
    return [name for name in case.explainer.by_importance if name in lacking]


def shared_values(case: Case) -> list[tuple[str, str]]:
    """What the case has in common with most comparables but not with most rows, by importance."""
    found, table = case.neighbors, case.explainer.sample
    listed = np.array([row is not None for row in found["row"]])
    shared = []
    for name in case.explainer.by_importance:
        (field, held), value = table.column(name), case.query.values[0, [table.names.index(name)]]
        if field.width or field.kind == "place" or field.restore(value)[0] is None:
            continue
        agrees = listed & (neighbor_values(case, name) == field.restore(value)[0])
        if found["weight"] @ agrees >= _MIN_AGREEMENT > np.mean(held == value):
            shared.append((name, own_value(case, name)))
    return shared[:_SHARED]


def where_and_when(case: Case) -> list[str]:
    """The columns by which a reader places a comparable, whether or not they move the estimate."""
    fields, time = case.fits.table.fields, case.fits.schema.roles.get("time")
    places = [field.name for field in fields if field.kind == "place"][:1]
    times = [field.name for field in fields if field.name == time]
    dates = [field.name for field in fields if field.kind == "date"]
    return [
        *(_locality(case.explainer.sample, places[0]) if places else []),
        *places,
        *(times or dates)[:1],
    ]


def _locality(table: Table, place: str) -> list[str]:
    """The category, such as a suburb, whose rows lie nearest to others of their level, if any."""
    codes = table.column(place).values
    table = table.take(np.flatnonzero(~np.isnan(codes)))
    if len(codes := codes[~np.isnan(codes)]) < 2:
        return []
    turns = np.random.default_rng(0).permutation(len(codes))
    usual = geohash.km_between(codes[turns], np.roll(codes[turns], 1)).mean()
    spreads = {}
    for field, levels in zip(table.fields, table.heads.T, strict=True):
        if field.kind == "category":
            order = turns[np.argsort(levels[turns], kind="stable")]
            km = geohash.km_between(codes[order[1:]], codes[order[:-1]])
            paired = np.diff(levels[order]) == 0
            if paired.mean() >= _MIN_PAIRED and km[paired].mean() < _MAX_LOCAL_SPREAD * usual:
                spreads[field.name] = km[paired].mean()
    return sorted(spreads, key=spreads.__getitem__)[:1]


def neighbor_values(case: Case, column: str) -> np.ndarray:
    names = case.fits.table.names
    return case.neighbors[value_names(case.neighbors, len(names))[names.index(column)]]


def value_text(case: Case, column: str, value: Any) -> str:
    position = case.fits.table.names.index(column)
    if case.fits.table.fields[position].kind == "place":
        return "missing" if np.isnan(value) else f"{kilometres(value)} away"
    return _text(case, column, value, case.explainer.column_spreads[position])


def own_value(case: Case, column: str) -> str:
    position = case.fits.table.names.index(column)
    field, value = case.fits.table.fields[position], case.query.values[0, [position]]
    if field.kind == "place" and not np.isnan(value[0]):
        return "{:.3f}, {:.3f}".format(*geohash.decode(value)[0])
    shown = case.unseen.get(column, field.restore(value)[0])
    return _text(case, column, shown, case.explainer.column_spreads[position])


def _text(case: Case, column: str, value: Any, spread: float = 0.0) -> str:
    """A value under its label. A long fraction, as from a change of units, is rounded."""
    if isinstance(value, float) and round(value, _MAX_DECIMALS) != value:
        return amount(value, spread)
    return case.labels.level(column, as_given(value, spread))


def _is_flag(case: Case, column: str) -> bool:
    """Whether a number has only two values, such as 0 and 1, whose average would puzzle."""
    field, values = case.explainer.sample.column(column)
    return field.kind == "number" and len(np.unique(values[~np.isnan(values)])) == 2


def contrast(case: Case, column: str) -> str:
    """How the case differs from the listed neighbours, as weighted."""
    position, found = case.fits.table.names.index(column), case.neighbors
    field, own = case.fits.table.fields[position], own_value(case, column)
    listed = np.array([row is not None for row in found["row"]]) & (found["weight"] > 0)
    values, weights = neighbor_values(case, column)[listed], found["weight"][listed]
    if field.width or not listed.any():
        return "Its content differs" if field.width else f"{own} here"
    if field.has_levels or case.labels.has_levels(column) or _is_flag(case, column):
        labels = np.array([_text(case, column, value) for value in values])
        if not (differs := labels != own).any():
            return f"“{own}” here"
        kinds, share = np.unique(labels[differs]), percent(np.average(differs, weights=weights))
        theirs = f"“{kinds[0]}”" if len(kinds) == 1 else "something else"
        return f"“{own}” here, but {theirs} in {share} of them"
    if not (known := ~np.isnan(values)).any():
        return f"{own} here, and missing in them all"
    if field.kind == "date":
        days = np.average(values[known].astype(float), weights=weights[known])
        mean = as_given(np.datetime64(int(days), "us").astype("datetime64[D]"))
    else:
        average = np.average(values[known], weights=weights[known])
        if field.kind == "place":
            return f"They are {kilometres(average)} away on average"
        spread = case.explainer.column_spreads[position] or abs(average) or 1.0
        mean = amount(round(average, 1 - int(np.floor(np.log10(spread)))), spread)
    blank = np.average(~known, weights=weights)
    gaps = f" (missing in {percent(blank)})" if blank >= _MIN_BLANK else ""
    if mean == own and len(set(values[known])) > 1:
        return f"{own} here; they average the same, but some are above and some below{gaps}"
    return f"{own} here, against their average of {mean}{gaps}"
