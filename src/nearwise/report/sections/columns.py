"""Which columns matter, and how the prediction moves with them."""

from typing import Any

from nearwise.report.blocks import Bar, Bars, Chart, Fold, Section, Table, Text
from nearwise.report.figures import columns as figures
from nearwise.report.numbers import effects
from nearwise.report.numbers.by_k import loss_score
from nearwise.report.numbers.importance import Importance, importance
from nearwise.report.numbers.subject import Subject
from nearwise.report.numbers.thinning import FEWEST_AVERAGED
from nearwise.report.sections import Plan
from nearwise.report.titles import title
from nearwise.wording import named, number, percent

_BARS, _EFFECTS, _MOST_LINES = 12, 4, 500


def section(subject: Subject, plan: Plan) -> Section:
    found = importance(subject)
    top = [name for name, clear in zip(found.columns, found.clear, strict=True) if clear][:_EFFECTS]
    score = loss_score(subject.fit)
    error = "squared error" if score == "rase" else title(score, subject.fit).name
    source = f"The error here is the score “{error}”"
    if found.rows < len(subject.fit.cases):
        source += f", on a sample of up to {found.rows:,} held-out rows"
    if not found.rises[0] > 0:
        text = f"No column stands out: shuffling any one of them adds no error. {source}."
        return Section("columns", "Columns", "Which columns matter?", [Text(text)])
    texts = [_rise(found, rise) for rise in found.rises]
    bars = [
        Bar(name, max(rise, 0) / found.rises[0], text, clear)
        for name, rise, text, clear in zip(
            found.columns, found.rises, texts, found.clear, strict=True
        )
    ]
    caption = "Grey bars may be only noise. Two columns that say the same can hide each other."
    caption += f" {source}."
    blocks: list[Any] = [
        Text(
            f"The model leans most on {named(top[:3])}." if top else "The rises are within noise."
        ),
        Bars("Rise in error when a column is shuffled", caption, bars[:_BARS]),
    ]
    if len(bars) > _BARS:
        lines = list(
            zip(found.columns, texts, (_rise(found, e, "±") for e in found.errors), strict=True)
        )
        table = Table(["Column", "Rise in error", "Standard error"], lines[:_MOST_LINES])
        which = "The top" if len(lines) > _MOST_LINES else "All"
        blocks.append(Fold(f"{which} {len(table.rows):,} columns", [table]))
    if top:
        rows = min(effects.ROWS, len(subject.fit.cases))
        blocks.append(
            Text(
                f"Below, {rows} rows are all given the same value of one column, and their "
                "predictions are averaged. This shows what the model does, not what causes what."
            )
        )
    per = " × ".join(subject.fits.multipliers)
    for name in top:
        effect = effects.effect(subject, name, 1 if plan.rows else FEWEST_AVERAGED)
        if len(effect.values):
            some = 1 < len(effect.classes) < len(subject.response.classes)
            caption = f"The {len(effect.classes)} classes that move the most." * some
            blocks.append(Chart(name, caption, plan.easel.svg(figures.effect, effect, per)))
    return Section("columns", "Columns", "Which columns matter?", blocks)


def _rise(found: Importance, value: float, sign: str = "+") -> str:
    text = percent(value) if found.relative else number(value, 3)
    return sign + text if value > 0 else text
