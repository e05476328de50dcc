"""Where a regression's errors lie."""

from typing import Any

import numpy as np

from nearwise.report.blocks import Chart, Section, Text
from nearwise.report.figures import amounts as figures
from nearwise.report.numbers import amounts
from nearwise.report.numbers.subject import Subject
from nearwise.report.sections import Plan
from nearwise.wording import amount, percent


def section(subject: Subject, plan: Plan) -> Section:
    pull, count = amounts.pull(subject), len(subject.predicted.rows)
    drift = amounts.drift(subject, plan.dots if plan.rows else 0)
    sampled = f" The dots are a sample of {plan.dots:,} rows." * (plan.rows and plan.dots < count)
    blocks: list[Any] = [
        Text(_pull_in_words(pull)),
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


def _pull_in_words(pull: amounts.Pull) -> str:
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
