"""A page to hand on with the best settings: what they are, what they gain, and what backs them."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nearwise.io.files import PathLike, check_outputs, replacing
from nearwise.io.text import unused_name
from nearwise.model import TableModel
from nearwise.params import invalid
from nearwise.report.blocks import Values, fill
from nearwise.report.profile import draw_profile
from nearwise.report.sheet_layout import Cell, Line
from nearwise.wording import amount, as_given, joined, percent, plain

_ENDS = {"max": "highest", "min": "lowest"}
_LIMITS = "probability_out_of_spec"


def write_settings(model: TableModel, best: Any, asked: Values, path: PathLike) -> None:
    """Write the page for what `TableModel.optimize` returned for the arguments `asked`."""
    check_outputs([path], [])
    content = _page(model, best, asked).encode(errors="backslashreplace")
    with replacing(path) as file:
        file.write(content)


def _page(model: TableModel, best: Any, asked: Values) -> str:
    fixed, target, level = asked["fixed"], asked["target"], asked["level"]
    if not isinstance(fixed := {} if fixed is None else fixed, Mapping):
        raise invalid("fixed", fixed, "a dict of values by column, for a page")
    typical = model.profile_view(fixed, target, level, nearest=0)
    names = list(typical["case"])
    table = {name: _values(best[name]) for name in best.columns}
    answers = [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
    view = model.profile_view(
        {**fixed, **{n: answers[0][n] for n in names}}, target, level, first=1
    )
    # A result gives way to a predictor of its name.
    results = [
        {key: answer.get(unused_name(key, names)) for key in [*view["prediction"], _LIMITS]}
        for answer in answers
    ]
    goal, chance = _goal(model, view, asked)
    outcomes = _outcomes(view["target"], chance, [typical["prediction"], *results], level)
    at_typical, at_best = outcomes[0].cells[:2]
    settings = [
        Line(name, [_cell(case[name]) for case in [typical["case"], *answers]]) for name in names
    ]
    spans = {
        panel["column"]: (panel["curve"]["value"][0], panel["curve"]["value"][-1])
        for panel in view["panels"]
        if panel["kind"] in ("number", "date")
    }
    tried = {name: " to ".join(map(as_given, span)) for name, span in spans.items()}
    # Every setting of a column with two values is at an edge.
    edges = [
        panel["column"]
        for panel in view["panels"]
        if panel["column"] in spans.keys() - {*fixed, model.schema.roles.get("time")}
        if len(panel["curve"]["value"]) > 2
        and answers[0][panel["column"]] in spans[panel["column"]]
    ]
    return fill(
        "settings.html",
        title=f"Settings for {goal}",
        outcome=outcomes[0].label,
        at_best=at_best.text,
        at_typical=at_typical.text if typical["prediction"]["supported"] else "",
        others=[(line.label, line.cells[1].text) for line in outcomes[1:]],
        header=["Typical", "Best", *(f"Alternative {i}" for i in range(1, len(answers)))],
        lines=[*settings, *outcomes],
        notes=tried | dict.fromkeys(fixed, "kept as set"),
        edges=joined(edges) if edges else "",
        picture=_picture(view) if view["panels"] else None,
        **_nearest(view),
    )


def _values(column: Any) -> list[Any]:
    """A column of any library's table, with dates as text, as a profile has them."""
    if (values := np.asarray(column)).dtype.kind == "M":
        return [None if np.isnat(each) else as_given(each) for each in values]
    return plain(column.to_list())


def _cell(value: Any) -> Cell:
    return Cell("blank" if value is None else as_given(value))


def _goal(model: TableModel, view: Values, asked: Values) -> tuple[str, str | None]:
    """The goal in words, and the class whose chance it is about."""
    name = view["target"]
    goal = model.goal(asked["goal"], asked["of"], asked["lower"], asked["upper"], name)
    if goal.aim is None:
        sides = zip(("at least", "at most"), goal.limits, strict=True)
        limits = [f"{side} {as_given(limit)}" for side, limit in sides if limit is not None]
        return f"{name} of {' and '.join(limits)}", None
    chance = None if goal.code is None else view["classes"][goal.code]
    subject = name if chance is None else f"chance that {name} is {as_given(chance)}"
    if isinstance(goal.aim, str):
        return f"the {_ENDS[goal.aim]} {subject}", chance
    if chance is None:
        return f"{name} of {as_given(goal.aim)}", None
    return f"a {percent(goal.aim)} {subject}", chance


def _outcomes(target: str, chance: Any, results: Sequence[Values], level: float) -> list[Line]:
    """The lines under the settings, led by the one that the page announces."""
    if chance is not None:
        cells = [Cell(percent(result[f"probability_{chance}"])) for result in results]
        return [Line(f"Chance of {as_given(chance)}", cells, True)]
    ends = [(result["lower"], result["upper"]) for result in results]
    spread = 0.0 if None in ends[1] else ends[1][1] - ends[1][0]
    cells = [Cell(amount(result["prediction"], spread)) for result in results]
    lines = [Line(f"Predicted {target}", cells, True)]
    if None not in ends[1]:
        texts = [
            "" if None in pair else " to ".join(amount(e, spread) for e in pair) for pair in ends
        ]
        lines.append(Line(f"About {100 * level:g} of 100 outcomes fall in", list(map(Cell, texts))))
    if results[1][_LIMITS] is not None:
        chances = [Cell(percent(result[_LIMITS])) for result in results[1:]]
        lines.append(Line("The chance of missing a limit is", [Cell(), *chances]))
    return lines


def _nearest(view: Values) -> Mapping[str, Any]:
    """The real rows, laid out as the answers are."""
    rows = view["nearest"]
    names = [f"Row {row['row']}" if row.get("id") is None else as_given(row["id"]) for row in rows]
    lines = [
        Line(name, [_cell(value), *(_cell(row["values"].get(name)) for row in rows)])
        for name, value in view["case"].items()
    ]
    actual = Line(f"Actual {view['target']}", [Cell(), *(_cell(r["outcome"]) for r in rows)], True)
    return {"real_header": ["Best", *names], "real_lines": [*lines, actual]}


def _picture(view: Values) -> Values:
    image, figure = io.BytesIO(), draw_profile(view)
    figure.savefig(image, format="png", dpi=150)
    return {"png": base64.b64encode(image.getvalue()).decode(), "inches": figure.get_figwidth()}
