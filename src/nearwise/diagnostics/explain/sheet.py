"""What a sheet says of one case, as plain values that add up as they are printed."""

from typing import Any

import numpy as np

from nearwise.data import geohash
from nearwise.data.table import label_of
from nearwise.diagnostics.explain.adjustments import meanings
from nearwise.diagnostics.explain.bridge import Bridge, bases, to_total
from nearwise.diagnostics.explain.neighbors import value_names
from nearwise.diagnostics.explain.sentences import Case, conditions, verdicts
from nearwise.params import ROBUST
from nearwise.wording import amount, as_given, counted, kilometres, percent

Values = dict[str, Any]
_COMPARABLES = 5  # side by side on an upright page, beside the case and the others
_ITEMS, _MIN_COLUMNS = 8, 2  # rows of the grid that fit the page, and how many are columns
_NAMED = 3  # of the other columns, on one line
_EVEN = 1e-9  # weights that differ by less are equal
_CLASSES = 5  # whose chances are given
_MIN_WEIGHT_DECIMALS = 3  # a tenth of a percentage point


def sheet_of(case: Case, name: Any, actual: Any, spread: np.ndarray) -> Values:
    """`spread` is the case's interval, or its classes' probabilities. `actual` may be None."""
    response, roles = case.fit.data.response, case.fits.schema.roles
    sheet = {
        "name": f"Row {case.checks['query']}" if name is None else label_of(name),
        "target": response.name,
        "actual": None if actual is None else as_given(actual),
        "count": int(case.checks["neighbors"]),
        "notes": list(conditions(case)),
        "exposure_name": " × ".join(case.fits.schema.multipliers),
        "exposure": None if case.query.exposures is None else float(case.query.exposures[0]),
        "is_class": bool(response.classes),
        "checks": [],
        "steps": [],
        "estimate": case.checks["prediction"],
    }
    if response.classes:
        likeliest = np.argsort(-spread, kind="stable")[:_CLASSES]
        sheet["chances"] = [(as_given(response.classes[c]), float(spread[c])) for c in likeliest]
        sheet |= {"estimate": as_given(sheet["estimate"]), "chance": case.checks["probability"]}
    else:
        sheet |= {"lower": float(spread[0]), "upper": float(spread[1])}
    if not sheet["count"]:
        return sheet
    extra = len(set(case.adjustments["item"]) - set(case.fits.table.names))
    room = max(_ITEMS - max(extra, 1), _MIN_COLUMNS)
    bridge = case.bridge(room)
    columns = _columns_shown(case, bridge, room)
    others = [item for item in bridge.steps if item not in columns]
    items: list[str | None] = [*columns, None, *others]  # None is the other columns together
    why = meanings(case.fits.table.names) | {c: _contrast(case, c) for c in columns}
    labels = {None: "Other differences"} | {item: item.capitalize() for item in others}
    places = [field.name for field in case.fits.table.fields if field.kind == "place"]
    if len(places) == 1 and "Location" not in case.fits.table.names:
        labels[places[0]] = "Location"
    sheet |= {
        "checks": [each._asdict() for each in verdicts(case, by_id="id" in roles)],
        "is_even": np.ptp(case.neighbors["weight"] / case.neighbors["count"]) < _EVEN,
        "favours_middle": case.fit.learned.rule.summary in ROBUST,
        "decimals": bridge.decimals,
        "start": bridge.size(bridge.start),
        "end": bridge.size(bridge.end),
        "own": {c: _own_value(case, c) for c in columns},
        "steps": [
            {
                "item": item,
                "label": labels.get(item, item),
                "why": _smaller(bridge, labels) if item is None else why[item],
                "amount": bridge.size(bridge.rest if item is None else bridge.steps.get(item, 0)),
            }
            for item in items
        ],
    }
    return sheet | _comparables(case, bridge, items, columns)


def _smaller(bridge: Bridge, labels: dict[Any, str]) -> str:
    names = [labels.get(name, name) for name in bridge.unnamed]
    more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
    return f"Each is smaller: {', '.join(names[:_NAMED])}{more}"


def _columns_shown(case: Case, bridge: Bridge, room: int) -> list[str]:
    """Those that move the prediction most, and then those in which the neighbours differ most."""
    names, found = case.fits.table.names, case.neighbors
    moving = [item for item in bridge.steps if item in names]
    by_distance = sorted(names, key=lambda name: -(found[f"part_{name}"] @ found["weight"]))
    return list(dict.fromkeys([*moving, *by_distance]))[: max(room, len(moving))]


def _comparables(case: Case, bridge: Bridge, items: list[str | None], columns: list[str]) -> Values:
    """The lines with most weight, and one for all the others."""
    found, steps, is_class = case.neighbors, case.adjustments, case.fit.data.response.classes
    weights, scale = found["weight"], 10.0**bridge.decimals
    by_weight = np.argsort(-weights.round(12), kind="stable").tolist()
    single = [line for line in by_weight if found["row"][line] is not None]
    groups = [[line] for line in single[: _COMPARABLES + (len(weights) == _COMPARABLES + 1)]]
    if rest := [line for line in by_weight if [line] not in groups]:
        groups.append(rest)
    amounts = np.zeros((len(weights), len(items)))
    if is_class:
        starts = ends = 1.0 * (found["outcome"] == case.checks["prediction"])
    else:
        starts, ends = bases(found), found["adjusted"]
        places = [items.index(item if item in items else None) for item in steps["item"]]
        np.add.at(amounts, (steps["line"], np.array(places, np.int64)), steps["amount"])

    # The weights get the digits that it takes for weight × adjusted to be right as printed.
    shares = [weights[lines] + 1e-300 * found["count"][lines] for lines in groups]
    lasts = [
        round(np.average(ends[g], weights=s) * scale) for g, s in zip(groups, shares, strict=True)
    ]
    digits = _MIN_WEIGHT_DECIMALS if is_class else max(len(str(max(map(abs, lasts)))), 3)
    printed = to_total(np.array([weights[g].sum() for g in groups]) * 10**digits, 10**digits)
    parts = np.array(printed, float) * np.array(lasts, float) / 10**digits
    parts = np.array(to_total(parts, bridge.start if is_class else bridge.end), float)
    comparables = []
    for lines, share, last, weight, part in zip(groups, shares, lasts, printed, parts, strict=True):
        first = round(np.average(starts[lines], weights=share) * scale)
        moves = to_total(np.average(amounts[lines], 0, share) * scale, last - first)
        figures = {"start": first, "end": last, "part": part}
        comparables.append(
            {name: bridge.size(units) for name, units in figures.items()}
            | {"weight": weight / 10**digits, "amounts": list(map(bridge.size, moves))}
            | (_others(case, lines) if lines is rest else _comparable(case, lines[0], columns))
        )
    dots = [] if is_class else list(zip(ends.tolist(), weights.tolist(), strict=True))
    return {"comparables": comparables, "weight_decimals": digits, "dots": dots}


def _others(case: Case, lines: list[int]) -> Values:
    name = counted(int(case.neighbors["count"][lines].sum()), "other")
    return {"name": name, "outcome": "", "exposure": "", "values": {}, "factors": {}}


def _comparable(case: Case, line: int, columns: list[str]) -> Values:
    found, roles = case.neighbors, case.fits.schema.roles
    name = found["id"][line] if "id" in roles else None
    steps, own = case.adjustments, case.adjustments["line"] == line
    factors = (
        zip(steps["item"][own], steps["factor"][own], strict=True) if "factor" in steps else ()
    )
    return {
        "factors": {item: float(factor) for item, factor in factors if not np.isnan(factor)},
        "name": f"Row {found['row'][line]}" if name is None or name != name else label_of(name),
        "outcome": as_given(found["outcome"][line]),
        "exposure": as_given(found["exposure"][line]) if case.fits.schema.multipliers else "",
        "values": {c: _text(case, c, _values(case, c)[line]) for c in columns},
    }


def _values(case: Case, column: str) -> np.ndarray:
    names = case.fits.table.names
    return case.neighbors[value_names(case.neighbors, len(names))[names.index(column)]]


def _text(case: Case, column: str, value: Any) -> str:
    position = case.fits.table.names.index(column)
    if case.fits.table.fields[position].kind == "place":
        return "missing" if np.isnan(value) else f"{kilometres(value)} away"
    return as_given(value, case.explainer.column_spreads[position])


def _own_value(case: Case, column: str) -> str:
    position = case.fits.table.names.index(column)
    field, value = case.fits.table.fields[position], case.query.values[0, [position]]
    if field.kind == "place" and not np.isnan(value[0]):
        return "{:.3f}, {:.3f}".format(*geohash.decode(value)[0])
    shown = case.unseen.get(column, field.restore(value)[0])
    return as_given(shown, case.explainer.column_spreads[position])


def _contrast(case: Case, column: str) -> str:
    """How the case differs from the listed neighbours, as weighted."""
    position, found = case.fits.table.names.index(column), case.neighbors
    field, own = case.fits.table.fields[position], _own_value(case, column)
    listed = np.array([row is not None for row in found["row"]]) & (found["weight"] > 0)
    values, weights = _values(case, column)[listed], found["weight"][listed]
    if field.width or not listed.any():
        return "Its content differs" if field.width else f"{own} here"
    if field.has_levels:
        labels = np.array([as_given(value) for value in values])
        if not (differs := labels != own).any():
            return f"{own} here"
        kinds, codes = np.unique(labels[differs], return_inverse=True)
        usual = kinds[np.bincount(codes, weights[differs]).argmax()]
        share = percent(np.average(differs, weights=weights))
        if len(kinds) == 1:
            return f"{own} here, but {usual} in {share} of the comparables"
        return f"{own} here, but not in {share} of the comparables (such as {usual})"
    if not (known := ~np.isnan(values)).any():
        return f"{own} here, and missing in the comparables"
    if field.kind == "date":
        days = np.average(values[known].astype(float), weights=weights[known])
        mean = as_given(np.datetime64(int(days), "us").astype("datetime64[D]"))
    else:
        average = np.average(values[known], weights=weights[known])
        if field.kind == "place":
            return f"The comparables are {kilometres(average)} away on average"
        spread = case.explainer.column_spreads[position] or abs(average) or 1.0
        mean = amount(round(average, 1 - int(np.floor(np.log10(spread)))), spread)
    return f"{own} here, against {mean} on average"
