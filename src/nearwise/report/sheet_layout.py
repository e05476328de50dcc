"""A sheet's words and tables, which the HTML page and the workbook both show."""

import math
from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

from nearwise.report.blocks import Values
from nearwise.wording import amount, as_given, counted, joined, percent

_PAGE_LINES, _LINE_LETTERS = 60, 130  # that fit on A4 and on US Letter
_FIXED_LINES = 15  # for the headings and the picture
_FACT_LETTERS = 60
_MAX_DECIMALS = 12  # past these, on either side of the point, an exponent is easier to read
_RANGE_DIGITS = 3  # of a range's width; more would claim a precision that it lacks


class Cell(NamedTuple):
    text: str = ""
    value: float | None = None  # what a workbook holds in place of the text,
    format: str = ""  # and how it shows that
    note: str = ""  # in small print: the value that an adjustment is for


_BLANK = Cell()


class Line(NamedTuple):
    label: str
    cells: list[Cell]
    is_total: bool = False
    why: str = ""
    bar: tuple[float, float] = (0.0, 0.0)  # where it starts and ends, from 0 to 1


class Page(NamedTuple):
    name: str
    title: str
    estimate: str
    spread: str  # the range, or the other classes' chances
    notes: list[str]
    checks: list[Values]
    facts: list[tuple[str, str]]  # the case's values, by column
    story: str = ""
    bridge: tuple[Line, ...] = ()
    guide: str = ""
    header: tuple[str, ...] = ()
    grid: tuple[Line, ...] = ()
    strip: Values | None = None  # the picture of the adjusted comparables
    footer: str = ""

    @property
    def zoom(self) -> float:
        """How much to shrink the print so that it fits, from a count of its lines of text."""
        texts = [self.story, self.guide, " ".join(self.notes), self.spread]
        texts.append("    ".join(map(" ".join, self.facts)))
        texts += [check["question"] + check["answer"] for check in self.checks]
        lines = _FIXED_LINES + sum(math.ceil(len(text) / _LINE_LETTERS) for text in texts)
        for line in (*self.bridge, *self.grid):
            is_tall = len(line.label) > _LINE_LETTERS / 7 or any(cell.note for cell in line.cells)
            lines += any(len(cell.note) > _LINE_LETTERS / 8 for cell in line.cells)
            lines += max(1 + is_tall, math.ceil(len(line.why) / (_LINE_LETTERS / 2)))
        return round(min(1.0, _PAGE_LINES / lines), 2)


def page_of(sheet: Values, level: float) -> Page:
    """From `Explanation.sheet`."""
    notes = list(sheet["notes"])
    if sheet["actual"] is not None:
        notes.insert(0, f"Its recorded {sheet['target']} is {sheet['actual']}.")
    title = f"{'Predicted' if sheet['is_class'] else 'Estimated'} {sheet['target']}"
    facts = [(_shortened(name), _shortened(text)) for name, text in sheet["facts"]]
    page = Page(sheet["name"], title, *_headline(sheet, level), notes, sheet["checks"], facts)
    if not sheet["count"]:
        return page._replace(
            story="No past case can be compared with it, so this is the overall figure."
        )
    unit = _figure(10.0 ** -sheet["decimals"], sheet["decimals"], sheet["is_class"]).text
    return page._replace(
        story=_story(sheet),
        bridge=tuple(_bridge(sheet)),
        guide=_guide(sheet),
        header=("This case", *(each["name"] for each in sheet["comparables"])),
        grid=tuple(_grid(sheet)),
        strip=_strip(sheet),
        footer=f"Figures are rounded to the nearest {unit}, up or down so that they add up.",
    )


def _shortened(text: str) -> str:
    return text if len(text) <= _FACT_LETTERS else f"{text[: _FACT_LETTERS - 1]}…"


def _figure(value: float, decimals: int, is_share: bool = False, sign: str = "") -> Cell:
    if abs(decimals) > _MAX_DECIMALS:
        return Cell(f"{value:{sign}z.{_MAX_DECIMALS}g}", value, "0.000###E+00")
    places = max(decimals - 2 * is_share, 0)
    text = f"{value:{sign}z,.{places}{'%' if is_share else 'f'}}".replace("-", "−")
    shown = f"#,##0.{'0' * places}".rstrip(".") + ("%" if is_share else "")
    return Cell(text, value, f"+{shown};-{shown};0" if sign else shown)


def _figures(sheet: Values) -> Callable[..., Cell]:
    return lambda value, sign="": _figure(value, sheet["decimals"], sheet["is_class"], sign)


def _headline(sheet: Values, level: float) -> tuple[str, str]:
    if sheet["is_class"]:
        chances = "; ".join(f"{label}, {percent(chance)}" for label, chance in sheet["chances"])
        return sheet["estimate"], f"The chance of each outcome: {chances}."
    estimate, lower, upper = amount(sheet["estimate"]), sheet["lower"], sheet["upper"]
    if sheet["count"] and sheet["exposure"] is None:
        estimate = _figures(sheet)(sheet["end"]).text
    if not math.isfinite(upper - lower):
        return estimate, "There are too few past cases to give a range."
    # A range of a few whole numbers cannot be cut finely, and so covers more than was asked.
    are_whole = lower % 1 == upper % 1 == 0 and upper - lower < 10 ** (_RANGE_DIGITS - 1)
    often = f"{'at least' if are_whole else 'about'} {100 * level:g} of 100"
    often = f"In {often} such cases, the actual figure is"
    if lower == upper:
        return estimate, f"{often} {amount(lower)}."
    decimals = _RANGE_DIGITS - 1 - math.floor(math.log10(upper - lower))
    decimals = min(decimals, 0) if are_whole else decimals
    scale = 10.0**decimals  # outward, so that the range covers no less
    ends = math.floor(round(lower * scale, 6)) / scale, math.ceil(round(upper * scale, 6)) / scale
    return estimate, f"{often} between {' and '.join(_figure(e, decimals).text for e in ends)}."


def _story(sheet: Values) -> str:
    figure, count = _figures(sheet), counted(sheet["count"], "similar past case")
    text = f"It rests on {count}, the “comparables”. "
    if shared := [f"{_shortened(name)} ({_shortened(own)})" for name, own in sheet["shared"]]:
        text += f"Those that count most have the same {joined(shared)}. "
    overall = f"{figure(sheet['overall']).text} in all {counted(sheet['records'], 'record')}"
    if sheet["is_class"]:
        text += f"Each votes for its own outcome, and {figure(sheet['start']).text} of the vote "
        text += f"goes to “{sheet['estimate']}”, against {overall}."
    else:
        text += f"Their {_base_name(sheet)} averages {figure(sheet['start']).text}"
        text += f"{'' if sheet['is_even'] else ' (weighted as in the last table)'}, "
        text += f"against {overall}."
    if not any(step["amount"] for step in sheet["steps"]):
        return text
    if not any(step["amount"] and step["item"] in (None, *sheet["own"]) for step in sheet["steps"]):
        return f"{text} That is then adjusted as follows."
    return (
        f"{text} That is then adjusted for each way in which this case differs from them, by what "
        "such a difference has been worth in the records."
    )


def _base_name(sheet: Values) -> str:
    per = "" if sheet["exposure"] is None else f" per unit of {sheet['exposure_name']}"
    return sheet["target"] + per


def _bridge(sheet: Values) -> list[Line]:
    figure, steps = _figures(sheet), [step for step in sheet["steps"] if step["amount"]]
    columns = [step for step in steps if step["item"] in sheet["own"]]
    steps[: len(columns)] = sorted(columns, key=lambda step: -abs(step["amount"]))
    totals = list(accumulate([sheet["start"], *(step["amount"] for step in steps)]))
    places = [(total - min(totals)) / (max(totals) - min(totals) or 1) for total in totals]
    is_rate, blank = sheet["exposure"] is not None, [Cell()] * (sheet["exposure"] is not None)
    first, last = "Comparables' average", "Estimated rate" if is_rate else "Estimate"
    if sheet["is_class"]:
        first, last = "Share of the vote", f"Chance of “{sheet['estimate']}”"
    lines = [Line(first, [*blank, figure(sheet["start"])], True, bar=(places[0], places[0]))]
    for i, step in enumerate(steps):
        cells = [figure(step["amount"], "+")]
        if is_rate:
            factor = totals[i + 1] / totals[i] if totals[i] > 0 else None
            cells.insert(
                0, Cell() if factor is None else Cell(f"× {factor:.3f}", factor, '"× "0.000')
            )
        lines.append(Line(step["label"], cells, False, step["why"], (places[i], places[i + 1])))
    why = ""
    if is_rate:
        times = f"{as_given(sheet['exposure'])} of {sheet['exposure_name']}"
        why = f"Times this case's {times}, that makes {amount(sheet['estimate'])}"
    return [*lines, Line(last, [*blank, figure(sheet["end"])], True, why, (places[-1],) * 2)]


def _guide(sheet: Values) -> str:
    text = "The more alike a comparable is, the more it tends to count: that is its weight. "
    if sheet["favours_middle"]:
        text = "Those with middling outcomes count most: that is their weight. "
    elif sheet["is_even"]:
        text = "A comparable's weight is how much it counts. "
    if sheet["is_class"]:
        return text + "The last row adds up to the share of the vote."
    if any(any(each["amounts"]) for each in sheet["comparables"]):
        text = (
            "Read down a column: in grey is what that comparable has, and under it what is added "
            f"or taken off to make it like this case. {text}"
        )
    return text + "The last row adds up to the estimate, at its left."


def _grid(sheet: Values) -> list[Line]:
    figure, comparables = _figures(sheet), sheet["comparables"]

    def line(
        label: str, cell: Callable[[Values], Cell], own: Cell = _BLANK, total: bool = False
    ) -> Line:
        return Line(label, [own, *map(cell, comparables)], total)

    lines = []
    if sheet["is_class"] or sheet["exposure"] is not None:
        lines.append(line(sheet["target"], lambda c: Cell(c["outcome"]), total=sheet["is_class"]))
    if sheet["exposure"] is not None:
        own = Cell(as_given(sheet["exposure"]))
        lines.append(line(sheet["exposure_name"], lambda c: Cell(c["exposure"]), own))
    if not sheet["is_class"]:
        label = sheet["target"] if sheet["exposure"] is None else "Rate"
        lines.append(line(label, lambda c: figure(c["start"]), total=True))
    for i, step in enumerate(sheet["steps"]):
        cells = [Cell(note=sheet["own"].get(step["item"], ""))]
        for each in comparables:
            cell = figure(each["amounts"][i], "+") if each["amounts"][i] else Cell()
            notes = [each["values"].get(step["item"], "")]
            if step["item"] is None and cell.text and each["chiefly"]:
                notes.append(f"e.g. {each['chiefly']}")
            if (factor := each["factors"].get(step["item"])) is not None:
                notes.append(f"(× {factor:.2f})")
            cells.append(cell._replace(note=" ".join(notes).strip()))
        if any(cell.text or cell.note for cell in cells):
            lines.append(Line(step["label"], cells))
    weight = line("Weight", lambda c: _figure(c["weight"], sheet["weight_decimals"], True))
    if sheet["is_class"]:
        label, total = f"Vote for “{sheet['estimate']}”", figure(sheet["start"])
        return [*lines, weight, line(label, lambda c: figure(c["part"]), total, True)]
    adjusted = line("Adjusted", lambda c: figure(c["end"]), total=True)
    parts = line("Adjusted × weight", lambda c: figure(c["part"]), figure(sheet["end"]), True)
    return [*lines, adjusted, weight, parts]


def _strip(sheet: Values) -> Values | None:
    """The adjusted comparables along a line, with the estimate and its range, from 0 to 1."""
    dots = [(value, weight) for value, weight in sheet["dots"] if weight > 0]
    if len(dots) < 2 or sheet["exposure"] is not None:  # most rates are 0, which shows nothing
        return None
    ends = [
        sheet[end] for end in ("lower", "upper") if math.isfinite(sheet["upper"] - sheet["lower"])
    ]
    marks = [*ends, sheet["end"], *(value for value, _ in dots)]
    low, high, heaviest = min(marks), max(marks), max(weight for _, weight in dots)
    if low == high:
        return None

    def place(value: float) -> float:
        return (value - low) / (high - low)

    from matplotlib.ticker import MaxNLocator

    ticks = [t for t in MaxNLocator(6).tick_values(low, high) if low <= t <= high]
    return {
        "dots": [(place(value), math.sqrt(weight / heaviest)) for value, weight in dots],
        "band": list(map(place, ends)),
        "estimate": place(sheet["end"]),
        "ticks": [(place(tick), as_given(float(f"{tick:z.12g}"))) for tick in ticks],
    }
