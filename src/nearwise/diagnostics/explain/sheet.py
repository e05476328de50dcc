"""What a sheet says of one case, as plain values that add up as they are printed."""

from collections import Counter, defaultdict
from typing import Any, cast

import numpy as np

from nearwise.data.table import label_of
from nearwise.diagnostics.explain.adjustments import meanings
from nearwise.diagnostics.explain.bridge import Bridge, bases, to_total
from nearwise.diagnostics.explain.labels import read_labels
from nearwise.diagnostics.explain.particulars import (
    blanks,
    contrast,
    facts,
    neighbor_values,
    own_value,
    shared_values,
    value_text,
    where_and_when,
)
from nearwise.diagnostics.explain.sentences import Case, conditions, verdicts
from nearwise.io.text import unused_name
from nearwise.params import ROBUST
from nearwise.wording import as_given, counted, joined, percent

Values = dict[str, Any]
_COMPARABLES = 5  # side by side on an upright page, beside the case and the others
_ITEMS, _MIN_COLUMNS = 10, 2  # rows of the grid that fit the page, and how many are columns
_NAMED = 3  # of the other columns, on one line
_EVEN = 1e-9  # weights that differ by less are equal
_CLASSES = 5  # whose chances are given
_MIN_WEIGHT_DECIMALS = 3  # a tenth of a percentage point


def sheet_of(
    case: Case, name: Any, texts: Values, actual: Any, spread: np.ndarray, words: Any = None
) -> Values:
    """`spread` is the case's interval, or its classes' probabilities. `actual` may be None.

    `texts` is as for `facts`, and `words` as for `read_labels`.
    """
    response, roles = case.fit.data.response, case.fits.schema.roles
    fields = [*case.fits.extras.fields, *case.fits.table.fields, response.field]
    case = case._replace(labels=read_labels(words, fields))
    places = [field.name for field in case.fits.table.fields if field.kind == "place"]
    labels: dict[Any, str] = {}
    if len(places) == 1 and "Location" not in case.fits.table.names:
        labels[places[0]] = "Location"
    labels |= case.labels.texts
    sheet = {
        "name": f"Row {case.checks['query']}" if name is None else label_of(name),
        "facts": [(labels.get(name, name), text) for name, text in facts(case, texts)],
        "target": case.labels.column(response.name),
        "actual": None if actual is None else _outcome(case, actual),
        "count": int(case.checks["neighbors"]),
        "notes": [*_blanks_in_words(case, labels), *conditions(case)],
        "exposure_name": " × ".join(map(case.labels.column, case.fits.schema.multipliers)),
        "exposure": None if case.query.exposures is None else float(case.query.exposures[0]),
        "is_class": bool(response.classes),
        "checks": [],
        "steps": [],
        "estimate": case.checks["prediction"],
    }
    if response.classes:
        likeliest = np.argsort(-spread, kind="stable")[:_CLASSES]
        sheet["chances"] = [
            (_outcome(case, response.classes[c]), float(spread[c])) for c in likeliest
        ]
        sheet |= {"estimate": _outcome(case, sheet["estimate"])}
        sheet["chance"] = case.checks["probability"]
    else:
        sheet |= {"lower": float(spread[0]), "upper": float(spread[1])}
    if not sheet["count"]:
        return sheet
    extra = len(set(case.adjustments["item"]) - set(case.fits.table.names))
    columns = _columns_shown(case, _ITEMS - max(extra, 1))
    bridge = case.bridge(columns)
    others = [item for item in bridge.steps if item not in columns]
    items: list[str | None] = [*columns, None, *others]  # None is the other columns together
    why = meanings(case.fits.table.names) | {c: contrast(case, c) for c in columns}
    labels |= {item: item.capitalize() for item in others}
    labels[None] = (
        "Smaller adjustments" if len(columns) < len(case.fits.table.names) else "Rounding"
    )
    if (credibility := unused_name("credibility", case.fits.table.names)) in others:
        labels[credibility] = "Second opinion"
        why[credibility] = _credibility_in_words(case, bridge, credibility) or why[credibility]
    prior = case.fit.knn.training.prior[response.decide(spread[None])[0] if response.classes else 0]
    sheet |= {
        "checks": [each._asdict() for each in verdicts(case, by_id="id" in roles)],
        "is_even": np.ptp(case.neighbors["weight"] / case.neighbors["count"]) < _EVEN,
        "favours_middle": case.fit.learned.rule.summary in ROBUST,
        "shared": [(labels.get(name, name), text) for name, text in shared_values(case)],
        "records": len(case.fit.pool),
        "overall": bridge.size(round(prior * 10.0**bridge.decimals)),
        "decimals": bridge.decimals,
        "start": bridge.size(bridge.start),
        "end": bridge.size(bridge.end),
        "own": {c: "" if c in places else own_value(case, c) for c in columns},
        "steps": [
            {
                "item": item,
                "label": labels.get(item, item),
                "why": _others_in_words(case, bridge, labels) if item is None else why[item],
                "amount": bridge.size(bridge.rest if item is None else bridge.steps.get(item, 0)),
            }
            for item in items
        ],
    }
    return sheet | _comparables(case, bridge, items, labels)


def _outcome(case: Case, value: Any) -> str:
    return case.labels.level(case.fit.data.response.name, as_given(value))


def _blanks_in_words(case: Case, labels: dict[Any, str]) -> list[str]:
    names = [labels.get(name, name) for name in blanks(case)]
    if len(names) > _NAMED + 1:
        names[_NAMED:] = [f"{len(names) - _NAMED:,} more"]
    return [f"No value was given for {joined(names)}, so this is less sure."] if names else []


def _others_in_words(case: Case, bridge: Bridge, labels: dict[Any, str]) -> str:
    """What makes up the smaller adjustments, in figures that add up to them."""
    names, sizes = [labels.get(name, name) for name in bridge.unnamed], [*bridge.unnamed.values()]
    if not names:
        return "Rounding"
    if len(names) > _NAMED + 1:
        names[_NAMED:], sizes[_NAMED:] = [f"{len(names) - _NAMED:,} more"], [sum(sizes[_NAMED:])]
    parts = zip(names, to_total(np.array(sizes), bridge.rest), strict=True)
    unit = "%" if case.fit.data.response.classes else ""
    bridge = bridge._replace(decimals=bridge.decimals - 2) if unit else bridge
    texts = ((name, bridge.text(units, "+").replace("-", "−")) for name, units in parts if units)
    return "; ".join(f"{name} {text}{unit}" for name, text in texts)


def _credibility_in_words(case: Case, bridge: Bridge, item: str) -> str | None:
    """The two figures that credibility blends, and their shares."""
    trust, steps = case.checks.get("credibility", 1.0), case.adjustments
    if not 0 < trust < 1:
        return None
    items = list(meanings(case.fits.table.names))
    later = np.isin(steps["item"], items[items.index(item) + 1 :])
    amounts = steps["amount"] * case.neighbors["weight"][steps["line"]]
    blend = case.neighbors["weight"] @ case.neighbors["adjusted"] - amounts[later].sum()
    wider = blend + amounts[steps["item"] == item].sum() * trust / (1 - trust)
    term = "" if case.query.exposures is None else " (their credibility)"  # as actuaries say
    return (
        f"A few cases can mislead, so they decide only {percent(trust)}{term}. The rest comes from "
        f"all the records, which suggest {bridge.text(wider * 10.0**bridge.decimals)} for this case"
    )


def _columns_shown(case: Case, room: int) -> list[str]:
    """Where and when, the largest adjustments, and then where the neighbours differ most.

    Adjustments count in full even if they cancel, or one comparable's would hide in the rest.
    """
    names, found, steps = case.fits.table.names, case.neighbors, case.adjustments
    sizes = np.abs(steps["amount"])
    if not case.fit.data.response.classes:
        sizes = sizes * found["weight"][steps["line"]]
    moves = defaultdict[str, float](float)
    for item, size in zip(steps["item"].tolist(), sizes.tolist(), strict=True):
        moves[item] += size
    ranked = sorted(names, key=lambda n: (-moves[n], -(found[f"part_{n}"] @ found["weight"])))
    placing = where_and_when(case)
    others = [name for name in ranked if name not in placing]
    room = max(room - len(placing), _MIN_COLUMNS)
    return [*placing, *others[: room + (len(others) == room + 1)]]


def _comparables(
    case: Case, bridge: Bridge, items: list[str | None], labels: dict[Any, str]
) -> Values:
    """The lines with most weight, and one for all the others."""
    columns = cast(list[str], items[: items.index(None)])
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
            | {"chiefly": _chiefly(case, lines, share, items, labels)}
            | (_others(case, lines) if lines is rest else _comparable(case, lines[0], columns))
        )
    dots = [] if is_class else list(zip(ends.tolist(), weights.tolist(), strict=True))
    return {"comparables": comparables, "weight_decimals": digits, "dots": dots}


def _chiefly(
    case: Case, lines: list[int], shares: np.ndarray, items: list[Any], labels: dict[Any, str]
) -> str:
    """The column that adds most to these lines' smaller adjustments, in their direction."""
    steps, weights = case.adjustments, np.zeros(len(case.neighbors["weight"]))
    weights[lines], totals = shares, Counter[str]()
    for item, line, size in zip(steps["item"], steps["line"], steps["amount"], strict=True):
        if line >= 0 and weights[line] and item not in items:
            totals[item] += size * weights[line]
    sign = np.sign(sum(totals.values()))
    name = max(totals, key=lambda item: sign * totals[item], default="")
    return labels.get(name, name)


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
        "outcome": _outcome(case, found["outcome"][line]),
        "exposure": as_given(found["exposure"][line]) if case.fits.schema.multipliers else "",
        "values": {c: value_text(case, c, neighbor_values(case, c)[line]) for c in columns},
    }
