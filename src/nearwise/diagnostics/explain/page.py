"""Explanations for a notebook, and the short table of neighbours that the command prints too."""

from collections.abc import Sequence
from html import escape

import numpy as np

from nearwise.diagnostics.explain.routes import Columns
from nearwise.diagnostics.explain.sentences import Case, outcome_text, sentences, value_text
from nearwise.space.table import label_of
from nearwise.wording import amount, percent

_COLUMNS_SHOWN = 6


def neighbor_grid(case: Case, found: Columns) -> tuple[list[str], list[list[str]]]:
    """A header and lines of text: the query, then its neighbours, in the columns that differ."""
    fields = case.fits.table.fields
    parts = np.array([found[f"part_{field.name}"] @ found["count"] for field in fields])
    shown = np.sort(np.argsort(-parts, kind="stable")[:_COLUMNS_SHOWN])
    names = list(found)[-2 * len(fields) : -len(fields)]  # of the values, which may be renamed
    extras = [
        name
        for name in ("exposure", "rate", "capped", "adjusted")
        if name in found and name not in names
    ]
    ids = ["id"] if "id" in case.fits.roles else []
    header = ["row", *ids, "distance", "weight", case.fit.cases.response.name, *extras]
    asked = [field.restore(case.query.values[:, f])[0] for f, field in enumerate(fields)]
    asked = [value_text(case, f, value) for f, value in enumerate(asked)]
    asked = [str(case.unseen.get(f.name, text)) for f, text in zip(fields, asked, strict=True)]
    lines = [["this", *[""] * (len(header) - 1), *(asked[f] for f in shown)]]
    for line, row in enumerate(found["row"]):
        cells = [label_of(found["id"][line] if row is not None else "") for _ in ids] + [
            amount(found["distance"][line])
        ]
        cells += [percent(found["weight"][line])]
        cells += [outcome_text(case, found[name][line]) for name in ("outcome", *extras)]
        cells += [value_text(case, f, found[names[f]][line]) for f in shown]
        if row is None:
            cells = ["" if cell == "missing" else cell for cell in cells]
        lines.append([f"{found['count'][line]:,} more" if row is None else str(row), *cells])
    return [*header, *(fields[f].name for f in shown)], lines


def case_html(case: Case, found: Columns) -> str:
    """The sentences and the table of neighbours. All text is escaped."""
    headline, *lines = sentences(case)
    header, rows = neighbor_grid(case, found)
    body = "".join(f"<tr>{_each('td', row)}</tr>" for row in rows)
    return (
        f"<p>{_each('strong', [headline])}</p><ul>{_each('li', lines)}</ul>"
        f"<table><thead><tr>{_each('th', header)}</tr></thead><tbody>{body}</tbody></table>"
    )


def _each(tag: str, texts: Sequence[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)
