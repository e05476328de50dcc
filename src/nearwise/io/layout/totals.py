"""Telling a row of totals from a row of data. A label is never enough: Total is also a company."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from nearwise.io.grid import texts
from nearwise.io.layout.header import filled, is_value, is_word, value_columns
from nearwise.io.text import MEANS, SUMS
from nearwise.io.values.numerals import loose_numbers

_MENTIONS_SUM = re.compile(rf"(?i)\b(?:{SUMS})\b")
_STATISTICS = (
    r"median|(?:min|max)(?:imum)?|count|variance|st(?:an)?d(?:ard)?\.? ?(?:de?v|err)\w*|sd"
)
_SUMMARY = re.compile(rf"(?i)\W*(?:({SUMS})|({MEANS})|{_STATISTICS})\W*")
_Test = Callable[[float, pl.Series, float], bool]  # A stated number, the values above, a tolerance
_FIRST_GROUP = 20_000  # The first subtotal is looked for among this many rows.


@dataclass
class UsualRows:
    """A table's `cells`, its first `rows`, and the `width` of a full row."""

    cells: pl.DataFrame
    rows: list[list[str]]
    width: int

    @cached_property
    def valued(self) -> list[int]:
        """The columns of numbers or dates."""
        return value_columns(self.rows)

    def row(self, index: int) -> list[str]:
        return texts(self.cells[index])[0]

    def count(self, column: int, text: str) -> int:
        """How many cells of a column are this text."""
        cells = self.cells.to_series(column)
        if cells.dtype != pl.String:
            return 0
        cells = cells.filter(cells.str.contains(text, literal=True))
        return int((cells.str.strip_chars() == text).sum())

    def misfits(self, row: list[str]) -> bool:
        """Whether the row has a word where others have values."""
        return any(is_word(row[column]) for column in self.valued)

    def has_gaps(self, row: list[str]) -> bool:
        """Whether the row is empty in a column that ordinary rows always fill."""
        size = filled(row)
        fuller = [other for other in self.rows if filled(other) > size]
        return 2 * len(fuller) > len(self.rows) and any(
            not cell and all(other[column] for other in fuller) for column, cell in enumerate(row)
        )


def _label(row: list[str]) -> str:
    return next(filter(is_word, row), "")


def names_summary(usual: UsualRows, row: list[str]) -> bool:
    """Whether the row's label is Total or the like, and not one of its column's ordinary labels."""
    label = _label(row)
    return bool(_SUMMARY.fullmatch(label)) and usual.count(row.index(label), label) == 1


def is_total(usual: UsualRows, row: list[str], end: int, apart: bool) -> bool:
    """Whether a row at the foot of the table sums up the rows before `end`."""
    label = _label(row)
    if not label:
        # As AutoSum leaves it. Every number in the row must then be a sum.
        telling = end > 3 and (filled(row) > 1 or usual.has_gaps(row))
        return telling and _is_plain_total(usual, row, end)
    if (summary := _SUMMARY.fullmatch(label)) and names_summary(usual, row):
        if (row.index(label) in usual.valued) or apart or (summary[1] and usual.has_gaps(row)):
            return True
        if summary[2] and end > 1:
            return _agreement(usual, row, 0, end, _is_mean) > 0.5
    if end > 1 and _MENTIONS_SUM.search(label) and usual.count(row.index(label), label) == 1:
        return _agreement(usual, row, 0, end, _is_sum) >= 0.5
    # Under any other label, such as All regions, it takes more rows and every number.
    telling = end > 9 and (usual.has_gaps(row) or sum(map(is_value, row)) > 1)
    return telling and _is_plain_total(usual, row, end)


def leads_with_total(usual: UsualRows, index: int, notes: set[int]) -> bool:
    """Whether the first row sums those below it, as statistical offices print their tables."""
    row, end = usual.row(index), min(notes, default=usual.cells.height)
    if end - index < 3 or not (_MENTIONS_SUM.search(_label(row)) and names_summary(usual, row)):
        return False
    return _agreement(usual, row, index + 1, end, _is_sum) >= 0.5


def subtotals(usual: UsualRows) -> list[int]:
    """The rows labelled as totals, if each sums the rows since the last; and their grand total."""
    suspects: set[int] = set()
    for column in usual.cells[:, :2].select(pl.col(pl.String)):
        if column.head(_FIRST_GROUP).str.contains("otal|OTAL").any():
            suspects.update(column.str.contains("otal|OTAL").arg_true().head(501))
    if not 2 <= len(suspects) <= 500:
        return []
    found: list[int] = []
    for index in sorted(suspects):
        row, start = usual.row(index), found[-1] + 1 if found else 0
        label = _label(row)
        if not _MENTIONS_SUM.search(label):
            return []
        if (
            len(found) > 1
            and index == max(suspects)
            and not any(map(any, texts(usual.cells[start:index].head(5))))
        ):
            return [*found, index]
        # Beside Men and Women, a full row labelled Total is a level of the column.
        level = label.lower() == "total" and not (usual.has_gaps(row) or usual.misfits(row))
        if level or _agreement(usual, row, start, index, _is_sum) < 0.5:
            return []
        found.append(index)
    return found if found[0] > 1 else []


def _is_sum(stated: float, values: pl.Series, slack: float) -> bool:
    return abs(stated - float(values.sum())) <= slack


def _is_mean(stated: float, values: pl.Series, slack: float) -> bool:
    return _is_sum(stated * len(values), values, slack * len(values))


def _is_plain_total(usual: UsualRows, row: list[str], end: int) -> bool:
    """Whether every number in the row is a sum of those above, whatever its label."""
    columns = _numbers_in(usual, row)
    return bool(columns) and all(
        _passes(row[column], usual.cells.to_series(column).head(end), _is_plainly_sum)
        for column in columns
    )


def _is_plainly_sum(stated: float, values: pl.Series, slack: float) -> bool:
    """A sum that chance does not explain, as it would among small numbers of both signs."""
    many = (values != 0).sum() >= 4 and (values.abs() < abs(stated)).all()
    return many and _is_sum(stated, values, slack)


def _numbers_in(usual: UsualRows, row: list[str]) -> list[int]:
    return [column for column in usual.valued if is_value(row[column])][:12]


def _agreement(usual: UsualRows, row: list[str], start: int, end: int, test: _Test) -> float:
    """The share of the row's numbers that pass `test` against the rows `start` to `end`."""
    columns, above = _numbers_in(usual, row), usual.cells.slice(start, end - start)
    agreed = 0
    for seen, column in enumerate(columns, 1):
        agreed += _passes(row[column], above.to_series(column), test)
        if seen - agreed > len(columns) / 2:
            break
    return agreed / max(1, len(columns))


def _passes(cell: str, above: pl.Series, test: _Test) -> bool:
    """Whether a cell passes `test` against the cells above it, with either decimal mark."""
    for mark in ".,":
        stated = float(loose_numbers(pl.Series([cell]), mark).sum())
        if not stated:
            continue
        if (
            test is _is_plainly_sum
            and (loose_numbers(above[:1000], mark).abs() >= abs(stated)).any()
        ):
            continue  # As for most last rows, which spares a pass over the column.
        last_place = 10.0 ** -len(re.sub(r"\D", "", cell.partition(mark)[2]))
        if test(stated, loose_numbers(above, mark), 0.51 * last_place + 1e-9 * abs(stated)):
            return True
    return False
