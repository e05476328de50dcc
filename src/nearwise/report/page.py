"""The page: a chapter for each target or group that has charts, and how the model was made."""

from nearwise.report import headline, sections
from nearwise.report.blocks import Chapter, Details, Section, Values, fill
from nearwise.report.canvas import SvgWriter, with_arrays
from nearwise.wording import named


def render(summary: Values, rows: bool) -> str:
    """The HTML of a description that has charts. `rows` is whether it holds individual rows."""
    page, results = (
        sections.Page(SvgWriter().svg, rows, summary["rows"]),
        headline.results_of(summary),
    )
    anchors, chapters = {}, []
    for place, result in enumerate(results, 1):
        if "charts" not in result:
            continue
        anchors[result["target"]] = anchor = f"target-{place}"
        groups = {
            f"{anchor}-group-{number}": group
            for number, group in enumerate(result["group_results"])
            if "charts" in group
        }
        overview = sections.groups(result, {g["group"]: link for link, g in groups.items()})
        chapters.append(_chapter(result, anchor, page, overview))
        chapters += [_chapter(group, link, page) for link, group in groups.items()]
    names = [result["target"] for result in results]
    return fill(
        "page.html",
        title="Predicting " + (names[0] if len(names) == 1 else named(names)),
        summary=summary,
        model=results[0]["model"],
        rows=rows,
        version=summary["provenance"]["version"],
        overview=sections.overview("Target", results, results[0], anchors) if names[1:] else None,
        headlines=[
            finding._replace(
                text=f"{chapter.title}: {finding.text}", anchor=finding.anchor or chapter.anchor
            )
            for chapter in chapters
            if chapter.anchor in anchors.values()
            for finding in chapter.findings[:2]
        ],
        chapters=chapters,
        record=sections.provenance(summary),
    )


def _chapter(
    result: Values, anchor: str, page: sections.Page, groups: Section | None = None
) -> Chapter:
    charts, page = with_arrays(result["charts"]), page._replace(chapter=anchor)
    found = [make(result, charts, page) for needs, make in sections.SECTIONS if charts.get(needs)]
    parts = [section for section in (groups, *found) if section]
    findings = headline.findings(result, page.table_rows)
    findings += [
        each._replace(anchor=each.anchor or page.anchor(part.slug))
        for part in parts
        for each in part.findings
    ]
    title = result["target"]
    if "group" in result:
        title += f" where {result['by']} is {result['group']}"
    return Chapter(
        anchor,
        title,
        result["answer"],
        headline.method_in_words(result),
        headline.cards(result),
        Details("All scores", [headline.all_scores(result)]),
        sorted(findings, key=lambda finding: not finding.serious),
        parts,
        brief=list(charts) == ["k"],
    )
