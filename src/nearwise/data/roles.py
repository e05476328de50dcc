"""Whether a column measures something, is a code for a category, or only identifies rows.

The name says how far a column of whole numbers is suspected of holding labels, and the values
settle it. Labels, whether numbers or text, are a category if they repeat and an identifier if not.
"""

import re
from collections.abc import Sequence
from typing import Literal

import numpy as np

from nearwise.data.table import Column

Role = Literal["as typed", "code", "identifier", "counter"]

_ID_WORDS = {"id", "uuid", "guid"}
_ALWAYS_LABELS = re.compile(r"(.* )?(zip( ?code| ?5)?|post(al)? ?code|fips|sku|ssn|mrn)")
# These end the names of quantities too ("cetane number"), so they need more evidence.
_NUMBERING_WORDS = {"no", "nr", "nbr", "num", "number", "key", "serial", "idx", "ref", "reference"}
_THINGS = (
    "agent|batch|branch|client|customer|dealer|emp|employee|machine|operator|participant|patient|shop"
    "|store|subject|supplier|user|vendor|wafer"
)
# Alone, these may name an amount: the claim, the order, the lot's area.
_NUMBERED = (
    "account|case|claim|contract|invoice|item|lot|member|order|part|phone|plant|policy|product"
    "|route|serial|site|ticket"
)
_NUMBERED_THING = re.compile(
    rf"{_THINGS}|(.* )?(code|({_THINGS}|{_NUMBERED}) ?(id|code|{'|'.join(_NUMBERING_WORDS)}))"
)
_ROW_NAMES = re.compile(
    r"|unnamed 0|index( level \d+)?|idx"
    r"|row ?(names?|id|num|number)?|obs|observation|record|case ?(num|id)?|seq"
)
# Such as "number of id", "sales per zip" and "ID mm", which is a bore.
_MEASURE = re.compile(r"(n|no|num|number|count|total) .*|.* (per|of) .*|.* (count|length|mm|cm|in)")
_TIME_WORDS = re.compile(r"t|time|age|(year|quarter|month|week|day|hour|minute|period|cycle)s?")
_CODE_WORDS = {"code", "type", "class", "region", "group", "category"}
_COUNTED = re.compile(r"^(n|num|number of|no of) |\bcount$|[a-z]{2}[^\Wisu]s$")  # as "bedrooms"

MIN_LABELS = 10  # fewer distinct values say little about what a column is
MIN_COUNTER_ROWS = 20  # in fewer, a real quantity may well run 1, 2, 3, ...
MIN_LONG_NUMBER = 100_000  # below this, counts are as common as IDs
MAX_SKEW = 1.5  # the upper tail over the lower: 1 for issued numbers, more for prices
MAX_TAIL_SHARE = 0.1  # of a count's rows, in the top quarter of its range; labels have a quarter
MIN_CORRELATION = 0.3  # IDs issued over the years follow other columns a little
MIN_RUNNING_CORRELATION = 0.9  # the order then says nearly all that the labels could
MIN_STANDARD_ERRORS = 3.5  # enough that one of many columns seldom correlates by chance


def role_of(
    column: Column, table: Sequence[Column], outcomes: Sequence[Column], names: Sequence[str]
) -> Role:
    """What to make of one of a table's columns.

    `table` has those that it can be compared with, the `outcomes` included. `names` is the header.
    """
    field, values = column
    if field.kind == "category":
        many = len(field.levels) >= MIN_LABELS
        return (
            "identifier" if many and _identifies(values, named_like_id(field.name)) else "as typed"
        )
    words = words_of(field.name)
    if field.name == "column 1" and not all(re.fullmatch(r"column \d+", name) for name in names):
        words = []  # as R and pandas wrote their row names
    if field.kind != "number":
        return "as typed"
    name = " ".join(words)
    if _ROW_NAMES.fullmatch(name):  # which repeat only where tables were stacked
        distinct = _whole_values(values)
        many = len(distinct) > min(MIN_COUNTER_ROWS, len(values) / 2)
        if many and (distinct[0] in (0, 1) or len(distinct) > len(values) / 2):
            return "identifier"
        return "as typed"
    if not _MEASURE.fullmatch(name) and _holds_labels(column, words, table):
        if _identifies(values, named=True):
            return "identifier"
        # A running number, as of batches that drift, places new values beside the latest ones.
        return "as typed" if any(_follows(each.values, values) for each in outcomes) else "code"
    return "counter" if counts_rows(column) else "as typed"


def named_like_id(name: str) -> bool:
    """Whether a name says that its column identifies something: policy_id, PassengerId, Lot No."""
    words = words_of(name)
    return (
        bool(_ROW_NAMES.fullmatch(" ".join(words)))
        or bool({*words[:1], *words[-1:]} & _ID_WORDS)
        or (len(words) > 1 and words[-1] in _NUMBERING_WORDS)
    )


def counts_rows(column: Column) -> bool:
    """Whether a column numbers the rows, from 0, 1 or some large number, in any order.

    One that is named for a unit of time, such as "day", measures it.
    """
    field, values = column
    if field.kind != "number" or len(values) < MIN_COUNTER_ROWS:
        return False
    if np.ptp(values) != len(values) - 1 or _names_time(words_of(field.name)):
        return False
    distinct = _whole_values(values)
    # Between those starts lie years and ages, which are real predictors.
    return len(distinct) == len(values) and (distinct[0] in (0, 1) or distinct[0] >= 10_000)


def looks_like_codes(column: Column) -> bool:
    """Whether a quantity may yet be codes: a few small consecutive numbers, or named as a kind."""
    field, values = column
    if field.kind != "number" or len(distinct := _whole_values(values)) < 3:
        return False
    if {*(words := words_of(field.name))[-1:]} & _CODE_WORDS:
        return True
    if _COUNTED.search(" ".join(words)):
        return False
    consecutive = distinct[0] in (0, 1) and distinct[-1] - distinct[0] == len(distinct) - 1
    return bool(consecutive) and len(distinct) <= min(12, len(values) / 4)


def _identifies(labels: np.ndarray, named: bool) -> bool:
    """Whether labels repeat too seldom to learn from. Those `named` as IDs may come in pairs."""
    counts = np.unique(labels[~np.isnan(labels)], return_counts=True)[1]
    if len(counts) == len(labels):
        return named or len(counts) >= MIN_LABELS
    if named:
        return len(counts) >= max(MIN_LABELS, counts.sum() / 2)
    return len(counts) > 2 * MIN_LABELS and int((counts == 1).sum()) > len(labels) / 2


def _holds_labels(column: Column, words: list[str], table: Sequence[Column]) -> bool:
    """Whether numbers are labels. The less the name says so, the more the values must."""
    name, values = " ".join(words), column.values
    certain = bool({words[0], words[-1]} & _ID_WORDS or _ALWAYS_LABELS.fullmatch(name))
    likely = bool(_NUMBERED_THING.fullmatch(name))
    possible = (words[-1] in _NUMBERING_WORDS and not _names_time(words)) or bool(
        re.fullmatch(f"column 1|{_NUMBERED}", name)
    )
    # Two values are the same distance apart, whatever they stand for.
    if not (certain or likely or possible) or len(distinct := _whole_values(values)) < 3:
        return False
    if certain or likely:
        return certain or not _is_count(values, distinct)
    min_digits = 4 if len(words) > 1 and name != "column 1" else 5
    issued = _is_serial(values, distinct) or _look_issued(distinct, min_digits)
    return issued and not _orders_another(column, table)


def _is_count(values: np.ndarray, distinct: np.ndarray) -> bool:
    """Whether values start small and thin out toward the top, as counts do."""
    top = distinct[-1] - np.ptp(distinct) / 4
    thin = np.count_nonzero(values >= top) < MAX_TAIL_SHARE * np.count_nonzero(values == values)
    return bool(thin and distinct[0] < 100)


def _is_serial(values: np.ndarray, distinct: np.ndarray) -> bool:
    """Whether each row has a number of its own, and they fill at least half of their range."""
    dense = np.ptp(distinct) < 2 * len(distinct)
    return bool(
        dense and len(distinct) == len(values) >= MIN_COUNTER_ROWS and not _are_years(distinct)
    )


def _look_issued(distinct: np.ndarray, min_digits: int) -> bool:
    """Whether numbers are not rounded, and either have one width or are long and evenly spread."""
    if distinct[0] < 1 or _are_years(distinct) or np.mean(distinct % 10 == 0) > 0.5:
        return False
    if len(f"{distinct[0]:.0f}") == len(f"{distinct[-1]:.0f}") >= min_digits:
        return True
    low, middle, high = np.quantile(distinct, [0.05, 0.5, 0.95])
    return bool(middle >= MIN_LONG_NUMBER and high - middle < MAX_SKEW * (middle - low))


def _are_years(distinct: np.ndarray) -> bool:
    return bool(distinct[0] >= 1800 and distinct[-1] <= 2100)


def _orders_another(column: Column, table: Sequence[Column]) -> bool:
    """Whether another column rises, falls or bends with this one, by Spearman's correlation.

    Each distinct value counts once, since the rows of one label are alike whatever its number.
    """
    for field, others in table:
        both = ~np.isnan(column.values + others)
        if field.name == column.field.name or np.count_nonzero(both) < MIN_LABELS:
            continue
        _, places, counts = np.unique(column.values[both], return_inverse=True, return_counts=True)
        ranks = _centred_ranks(np.bincount(places, _centred_ranks(others[both])) / counts)
        line = _centred_ranks(np.arange(len(counts)))
        least = max(MIN_CORRELATION, MIN_STANDARD_ERRORS / np.sqrt(len(counts)))
        for shape in (line, _centred_ranks(np.abs(line))):
            if abs(shape @ ranks) > least * np.linalg.norm(shape) * np.linalg.norm(ranks):
                return True
    return False


def _follows(outcomes: np.ndarray, numbers: np.ndarray) -> bool:
    """Whether outcomes rise or fall steadily with many numbers, by Spearman's correlation."""
    both = ~np.isnan(outcomes + numbers)
    if len(np.unique(numbers[both])) < MIN_COUNTER_ROWS:
        return False
    first, second = _centred_ranks(outcomes[both]), _centred_ranks(numbers[both])
    scale = np.linalg.norm(first) * np.linalg.norm(second)
    return bool(abs(first @ second) > MIN_RUNNING_CORRELATION * scale)


def _centred_ranks(values: np.ndarray) -> np.ndarray:
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts / 2)[places] - len(values) / 2


def _names_time(words: list[str]) -> bool:
    return any(map(_TIME_WORDS.fullmatch, words))


def words_of(name: str) -> list[str]:
    name = re.sub(r"(?<=\w) ?#$", " no", name)
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W_]+", name)]


def _whole_values(values: np.ndarray) -> np.ndarray:
    """The distinct values, or none if any has a fraction."""
    present = values[~np.isnan(values)]
    return np.unique(present) if np.array_equal(present, np.rint(present)) else np.empty(0)
