"""Which columns only identify rows, and which numbers look like codes."""

import re
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from nearwise.space.table import Column

_ID_WORDS = {"id", "uuid", "guid"}
# These end the names of quantities too ("heat index", "cycle number"), so they need more evidence.
_NUMBERING_WORDS = {"no", "nr", "num", "number", "key", "serial", "index", "idx"}
_ROW_NAMES = re.compile(
    r"|unnamed 0|index( level \d+)?|idx"
    r"|row ?(names?|id|num|number)?|obs|observation|record|case ?(num|id)?|seq"
)
_CODE_WORDS = {"code", "type", "class", "zip", "postcode", "region", "group", "category"}


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W_]+", name)]


def named_like_id(name: str) -> bool:
    """Whether a name says that its column identifies something: policy_id, PassengerId, Lot No."""
    words = _words(name)
    return _plainly_id(name) or (len(words) > 1 and words[-1] in _NUMBERING_WORDS - {"index"})


def _plainly_id(name: str) -> bool:
    words = _words(name)
    return bool(_ROW_NAMES.fullmatch(" ".join(words))) or bool(
        {*words[:1], *words[-1:]} & _ID_WORDS
    )


def identifies_rows(column: Column, names: Sequence[str] = ()) -> bool:
    """Whether a column, of a table with these `names`, names its rows instead of describing them.

    Text does when most rows have a value of their own. Whole numbers need a name that says so.
    """
    field, values = column
    if field.name == "column 1" and not all(re.fullmatch(r"column \d+", name) for name in names):
        field = replace(field, name="")  # as R and pandas wrote their row names
    if field.kind == "category":
        if len(field.levels) < 10:
            return False
        counts = np.bincount(values[~np.isnan(values)].astype(np.int64))
        counts = counts[counts > 0]
        mostly_single = np.count_nonzero(counts == 1) > len(values) / 2
        if mostly_single and (len(counts) > 20 or len(counts) == len(values) >= 10):
            return True
        return named_like_id(field.name) and len(counts) >= max(10, len(values) / 3)
    by_name = named_like_id(field.name) or field.name.lower() in _NUMBERING_WORDS
    if field.kind != "number" or not by_name:
        return False
    distinct = _whole_values(values)
    if _plainly_id(field.name):
        is_diameter = _words(field.name)[-1:] in (["mm"], ["cm"], ["in"])  # as in "ID mm"
        return not is_diameter and len(distinct) > min(20, len(values) / 2)
    # A quantity such as a cetane number repeats, and is small.
    serial = len(distinct) >= 0.9 * len(values) or (len(distinct) and distinct[0] >= 1000)
    return bool(serial) and len(distinct) > max(10, len(values) / 3)


def counts_rows(column: Column) -> bool:
    """Whether a column numbers the rows, from 0, 1 or some large number, in any order."""
    field, values = column
    if field.kind != "number" or len(values) < 20 or np.ptp(values) != len(values) - 1:
        return False
    distinct = _whole_values(values)
    # Between those starts lie years and ages, which are real predictors.
    return len(distinct) == len(values) and (distinct[0] in (0, 1) or distinct[0] >= 10_000)


def looks_like_codes(column: Column) -> bool:
    """Whether numbers may stand for categories: a few small consecutive ones, or named as codes."""
    field, values = column
    if field.kind != "number" or len(distinct := _whole_values(values)) < 3:
        return False
    if {*_words(field.name)[-1:]} & (_CODE_WORDS | _ID_WORDS):
        return True
    consecutive = distinct[0] in (0, 1) and distinct[-1] - distinct[0] == len(distinct) - 1
    return bool(consecutive) and len(distinct) <= min(12, len(values) / 4)


def _whole_values(values: np.ndarray) -> np.ndarray:
    """The distinct values, or none if any has a fraction."""
    present = values[~np.isnan(values)]
    return np.unique(present) if np.array_equal(present, np.rint(present)) else np.empty(0)
