"""A sheet to send: a page for each case, with its estimate and the comparables behind it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nearwise.errors import InputError
from nearwise.io.files import PathLike, replacing
from nearwise.model import TableModel

MAX_CASES = 200  # each takes several searches, and a page
KINDS = ("html", "xlsx")


def sheet_kind(path: PathLike) -> str:
    """One of KINDS, from a file's name."""
    if (kind := Path(path).suffix.lower().removeprefix(".")) not in KINDS:
        raise InputError(f"Cannot write a sheet to {path}. End its name in .html or .xlsx.")
    return kind


def sheet_bytes(
    model: TableModel,
    X: Any = None,
    kind: str = "html",
    *,
    rows: Any = None,
    target: str | None = None,
    level: float = 0.9,
    labels: Any = None,
    **asked: Any,
) -> bytes:
    """The file, with a page for each case and target. `asked` goes to `TableModel.explain`."""
    targets = [each.name for each in model.responses] if target is None else [target]
    explanations = [model.explain(X, rows, name, **asked) for name in targets]
    return pages_of(explanations, kind, level, labels)


def pages_of(explanations: Sequence[Any], kind: str, level: float, labels: Any) -> bytes:
    """The file for explanations of the same cases."""
    from nearwise.report import sheet_layout, sheet_workbook
    from nearwise.report.blocks import fill

    if kind not in KINDS:
        raise InputError(f"A sheet is 'html' or 'xlsx', but not {kind!r}.")
    if not 0 < (count := len(explanations[0])) <= MAX_CASES:
        raise InputError(
            f"A file of sheets holds 1 to {MAX_CASES} cases, a page each, but there are "
            f"{count:,}. Say which rows you want."
        )
    sheets = (why.sheet(i, level, labels) for i in range(count) for why in explanations)
    pages = [sheet_layout.page_of(sheet, level) for sheet in sheets]
    if kind == "xlsx":
        return sheet_workbook.workbook(pages)
    return fill("sheet.html", pages=pages).encode(errors="backslashreplace")


def write_sheets(explanations: Sequence[Any], path: PathLike, level: float, labels: Any) -> None:
    content = pages_of(explanations, sheet_kind(path), level, labels)
    with replacing(path) as file:
        file.write(content)
