"""The short table of a query among its neighbours, as text for a terminal or a page."""

from typing import Any, NamedTuple

import numpy as np

from nearwise.diagnostics.explain.cells import outcome_text, value_text
from nearwise.diagnostics.explain.routes import Columns
from nearwise.model.fit import Fit
from nearwise.wording import amount, as_given, percent

_COLUMNS_SHOWN = 6


class Grid(NamedTuple):
    header: list[str]
    lines: list[list[str]]


def grid_of(
    fit: Fit, values: np.ndarray, unseen: dict[str, Any], outcome: Any, found: Columns
) -> Grid:
    """The query, then its neighbours, in the columns where they differ most.

    The query has (fields,) `values`, the labels `unseen` in training, and an `outcome` or None.
    """
    fields = fit.cases.table.fields
    parts = np.array([found[f"part_{field.name}"] @ found["count"] for field in fields])
    shown = np.sort(np.argsort(-parts, kind="stable")[:_COLUMNS_SHOWN])
    names = list(found)[-2 * len(fields) : -len(fields)]  # of the values, which may be renamed

    def column(name: str, own: str, texts: list[str]) -> list[str]:
        """A pooled line has no value of its own in most columns, which is not a missing one."""
        lines = zip(found["row"], texts, strict=True)
        return [name, own, *("" if row is None and t == "missing" else t for row, t in lines)]

    rows = zip(found["row"], found["count"], strict=True)
    columns = [["row", "this", *(f"{n:,} more" if row is None else str(row) for row, n in rows)]]
    if "id" in found and "id" not in names:
        columns.append(column("id", "", [as_given(each) for each in found["id"]]))
    columns.append(column("distance", "", [amount(each) for each in found["distance"]]))
    columns.append(column("weight", "", [percent(each) for each in found["weight"]]))
    own = "" if outcome is None else outcome_text(fit, outcome)
    outcomes = [outcome_text(fit, each) for each in found["outcome"]]
    columns.append(column(fit.cases.response.name, own, outcomes))
    for name in ("exposure", "rate", "capped", "adjusted"):
        if name in found and name not in names:
            columns.append(column(name, "", [outcome_text(fit, each) for each in found[name]]))
    for f in shown:
        own = value_text(fit, f, fields[f].restore(values[[f]])[0])
        texts = [value_text(fit, f, each) for each in found[names[f]]]
        columns.append(column(fields[f].name, str(unseen.get(fields[f].name, own)), texts))
    header, *lines = map(list, zip(*columns, strict=True))
    return Grid(header, lines)
