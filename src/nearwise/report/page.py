"""The chapters of a page, and the page."""

from nearwise import __version__
from nearwise.model.fitset import FitSet
from nearwise.report import verdict
from nearwise.report.blocks import Chapter, Finding, Fold, Section
from nearwise.report.numbers import large
from nearwise.report.numbers.subject import Subject
from nearwise.report.sections import (
    Plan,
    amounts,
    audit,
    choosing_k,
    classes,
    columns,
    overview,
    ranges,
    record,
    totals,
)
from nearwise.report.svg import Easel
from nearwise.report.templating import fill
from nearwise.scoring.experience import Comparison
from nearwise.wording import named

MOST_FULL, MOST_BRIEF = 5, 20  # chapters; what is left has a line in an overview
_DOTS = 2_000


def render(fits: FitSet, rows: bool, comparison: Comparison) -> str:
    if large.is_sampled(fits):
        fits = large.with_fewer_held_out(fits)
    subjects = [Subject(fits, fit, comparison) for fit in fits.overall]
    full, brief = subjects[:MOST_FULL], subjects[MOST_FULL:][:MOST_BRIEF]
    groups_each = (MOST_BRIEF - len(brief)) // len(full)
    plan = Plan(Easel(), rows, _DOTS // (len(full) + bool(subjects[0].groups)))
    briefs = min(len(fits.fits) - len(full), MOST_BRIEF)
    brief_plan = Plan(plan.easel, rows, _DOTS // max(briefs, 4), brief=True)
    chapters, anchors = [], {}
    for place, subject in enumerate([*full, *brief], 1):
        anchor = anchors[subject.name] = f"target-{place}"
        groups = subject.groups[: groups_each if place <= len(full) else 0]
        linked = {f"{anchor}-group-{n}": g for n, g in enumerate(groups) if len(g.predicted.rows)}
        chapters.append(
            _chapter(subject, anchor, plan if place <= len(full) else brief_plan, linked)
        )
        chapters += [_chapter(group, link, brief_plan, {}) for link, group in linked.items()]
    names = [subject.name for subject in subjects]
    return fill(
        "page.html",
        title="Predicting " + (names[0] if len(names) == 1 else named(names)),
        fits=fits,
        rows=rows,
        version=__version__,
        overview=overview.table("Target", subjects, anchors) if len(subjects) > 1 else None,
        headlines=[
            (finding._replace(text=f"{chapter.title}: {finding.text}"), chapter.anchor)
            for chapter in chapters
            if chapter.anchor in anchors.values()
            for finding, _ in chapter.findings[:2]
        ],
        chapters=chapters,
        record=record.section(fits, rows),
    )


def _chapter(subject: Subject, anchor: str, plan: Plan, groups: dict[str, Subject]) -> Chapter:
    found: list[Section | None] = []
    if subject.groups:
        found.append(overview.groups(subject, {g.name: link for link, g in groups.items()}))
    found.append(choosing_k.section(subject, plan))
    if not plan.brief:
        if subject.response.classes:
            found.append(classes.section(subject, plan))
        else:
            found += [amounts.section(subject, plan), totals.section(subject, plan)]
        found += [ranges.section(subject, plan), columns.section(subject, plan)]
        found.append(audit.section(subject, plan))
    sections = [section for section in found if section]
    findings: list[tuple[Finding, str]] = [(finding, "") for finding in verdict.findings(subject)]
    findings += [(f, f"{anchor}-{section.slug}") for section in sections for f in section.findings]
    title = subject.name
    if subject.whole:
        title = f"{subject.response.name} where {subject.fits.roles['by']} is {title}"
    return Chapter(
        anchor,
        title,
        verdict.verdict(subject),
        verdict.method(subject),
        verdict.cards(subject),
        Fold("All scores", [verdict.all_scores(subject)]),
        sorted(findings, key=lambda pair: not pair[0].serious),
        sections,
        plan.brief,
    )
