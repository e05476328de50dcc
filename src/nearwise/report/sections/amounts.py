"""Where a regression's errors lie, and whether its totals are right."""

from typing import Any

import numpy as np

from nearwise.report.blocks import Chart, Finding, Fold, Section, Table, Text
from nearwise.report.figures import amounts as figures
from nearwise.report.figures import lift as lift_figures
from nearwise.report.numbers import amounts, lift
from nearwise.report.numbers.subject import Subject
from nearwise.report.numbers.thinning import FEWEST_AVERAGED
from nearwise.report.sections import Plan
from nearwise.scoring.experience import Rows
from nearwise.wording import amount, number, percent

_FAR_FROM_TOTAL = 0.1


def errors(subject: Subject, plan: Plan) -> Section:
    pull, count = amounts.pull(subject), len(subject.predicted.rows)
    drift = amounts.drift(subject, plan.dots if plan.rows else 0)
    sampled = f" The dots are a sample of {plan.dots:,} rows." * (plan.rows and plan.dots < count)
    blocks: list[Any] = [
        Text(pull_in_words(pull)),
        Chart(
            "The pull toward the middle",
            "Each grey line is the gap between what happened and what was predicted.",
            plan.easel.svg(figures.pull, pull),
        ),
        Chart(
            f"Residuals in {'time' if drift.along else 'file'} order",
            "If the average wanders from zero, something changes that the columns do not "
            f"record.{sampled}",
            plan.easel.svg(figures.drift, drift),
        ),
    ]
    return Section("errors", "Errors", "Where does it go wrong?", blocks)


def pull_in_words(pull: amounts.Pull) -> str:
    if pull.actual[0] >= pull.actual[-1]:
        return "The outcomes are too few or too alike to compare the high ones with the low."
    spread = np.ptp(pull.actual) / 10
    (low, high), (for_low, for_high) = ([amount(v, spread) for v in side[[0, -1]]] for side in pull)
    share = percent(1 / len(pull.actual))
    return (
        "Averaging neighbours pulls predictions toward the middle. "
        f"The highest {share} of outcomes average {high} and are predicted as {for_high}; "
        f"the lowest {share} average {low} and are predicted as {for_low}. "
        "Where outcomes are partly luck, even the best model shows some of this."
    )


def totals(subject: Subject, plan: Plan) -> Section | None:
    """Lift, and for amounts that are never negative, the ratios that pricing uses."""
    svg, experience = plan.easel.svg, lift.experience(subject)
    bands, per = _sharable(experience.lift(), plan), subject.exposure
    if not len(bands["rows"]):
        return None
    blocks: list[Any] = [
        Chart(
            "Lift",
            "A steep rise means that the model tells low from high. Squares near the line mean "
            f"that it is right on average. The bands hold about equal {per or 'numbers of rows'}.",
            svg(lift_figures.lift, bands, per),
        )
    ]
    ratio = subject.scores["model"].get("actual_over_expected", 0)
    findings = []
    if ratio > 0:
        total = f"The actual total is {percent(ratio, 1)} of the predicted total."
        blocks.insert(0, Text(total))
        findings += [Finding(total)] * (abs(ratio - 1) > _FAR_FROM_TOTAL)
    by_column = {f" by {name}": _sharable(r, plan) for name, r in experience.segments().items()}
    for suffix, rows in (({"": bands} if ratio > 0 else {}) | by_column).items():
        if len(rows["rows"]):
            caption = "Above 1, predictions are too low. A bar that reaches 1 may be only noise."
            chart = svg(lift_figures.actual_over_expected, rows)
            blocks.append(Chart(f"Actual over expected{suffix}", caption, chart))
    double = lift.double_lift(subject) if ratio > 0 else None
    if double and len(
        (double := double._replace(bands=_sharable(double.bands, plan))).bands["rows"]
    ):
        caption = (
            "The two models disagree most at the ends. The better one stays nearer to the squares."
        )
        blocks.append(Chart("Double lift", caption, svg(lift_figures.double_lift, double, per)))
    tables = [_table(f"Totals{by}", rows, per) for by, rows in ({"": bands} | by_column).items()]
    blocks.append(Fold("Totals of each band", tables))
    return Section("totals", "Totals", "Is it right on average?", blocks, findings)


def _sharable(bands: Rows, plan: Plan) -> Rows:
    """Without `rows`, only the bands that are too large to give a record away."""
    kept = bands["rows"] >= (1 if plan.rows else FEWEST_AVERAGED)
    return {name: column[kept] for name, column in bands.items()}


def _table(title: str, bands: Rows, per: str) -> Table:
    names = {"rows": "Rows"} | ({"exposure": per} if per else {})
    names |= {"actual": "Actual", "expected": "Predicted"}
    names |= {"actual_over_expected": "Ratio", "standard_error": "Standard error"}
    labels = bands["segment"] if "segment" in bands else bands["decile"]
    rows = [
        [str(label), *(number(bands[name][line]) for name in names)]
        for line, label in enumerate(labels)
    ]
    return Table(["Band", *names.values()], rows, title)
