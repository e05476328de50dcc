"""Numbers and lists as they are read, in sentences, at the terminal and in the report."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

_TYPED_DIGITS = 10  # a longer number was computed, and its last digits mean nothing to a reader
_EXACT_WHOLES = 1e15


def number(value: Any, digits: int = 4) -> str:
    """A score or a count for a table: so many digits, zeros included, or its whole part.

    >>> [number(value) for value in (12345.6, 0.5, -0.012345, 0.00123456, 7, None)]
    ['12,346', '0.5000', '-0.0123', '0.00123', '7', '-']
    """
    if value is None or value != value:
        return "-"
    if hasattr(value, "__index__") or 10 ** (digits - 1) <= abs(value) < _EXACT_WHOLES:
        return f"{value:,.0f}"
    if abs(value) < 1e-14:  # nothing but rounding
        return f"{0:.{digits}f}"
    # One digit fewer keeps most scores under 1 to the same number of decimals.
    return f"{value:#.{min(digits, 3) if abs(value) < 0.1 else digits}g}".rstrip(".")


def amount(value: float, spread: float = 0.0) -> str:
    """An estimate in a sentence: four digits, or as many as show a tenth of `spread`.

    >>> [amount(value) for value in (200.0, 32.7241, 123456.7, float("nan"))]
    ['200', '32.72', '123,457', 'missing']
    >>> amount(25.400312, spread=0.001), amount(25.400312, spread=3.0)
    ('25.4003', '25.4')
    """
    if value != value:
        return "missing"
    digits = 4
    if 0 < abs(value) < math.inf:
        whole = math.floor(math.log10(abs(value))) + 1
        if abs(value) < _EXACT_WHOLES:
            digits = max(digits, whole)
        if 0 < spread < abs(value):
            digits = max(digits, whole + 1 - math.floor(math.log10(spread)))
    return _grouped(float(f"{value:.{digits}g}"))


def as_given(value: Any, spread: float = 0.0) -> str:
    """One of the user's own values, so that it can be found in the table.

    Only a number too long to have been typed is rounded, as an `amount`.

    >>> [as_given(value) for value in (2019.0, 123456.78, 10.0012, 1 / 3, True, None)]
    ['2019', '123,456.78', '10.0012', '0.3333', 'true', 'missing']
    """
    import numpy as np  # the commands start without it

    if value is None or value != value:
        return "missing"
    if isinstance(value, np.datetime64):
        return np.datetime_as_string(value, "auto").replace("T", " ")
    if isinstance(value, float):
        typed = float(f"{value:.{_TYPED_DIGITS}g}") == value
        return _grouped(value) if typed else amount(value, spread)
    return str(value).lower() if isinstance(value, bool | np.bool_) else str(value)


def kilometres(km: float) -> str:
    """A distance on the ground.

    >>> [kilometres(km) for km in (0.034, 1.23, 1234.5)]
    ['0.03 km', '1.2 km', '1,234 km']
    """
    return f"{km:,.{2 if km < 1 else 1 if km < 10 else 0}f} km"


def limits_in_words(within: Mapping[str, float]) -> str:
    """The limits on comparables. NaN is no limit.

    >>> limits_in_words({"km": 2, "days": 365})
    'within 2 km and up to 365 days earlier'
    """
    km, days = within.get("km", math.nan), within.get("days", math.nan)
    phrases = [] if math.isnan(km) else [f"within {km:,.10g} km"]
    if not math.isnan(days):
        phrases.append(f"up to {days:,.10g} {'day' if days == 1 else 'days'} earlier")
    return " and ".join(phrases)


def _grouped(value: float) -> str:
    """Every digit. Four of them may be a year, so commas begin at five."""
    return f"{value:z{',' if abs(value) >= 10_000 else ''}.15g}"


def percent(share: float, decimals: int = 0) -> str:
    """A share, which reads as none or all only if it is.

    >>> percent(0.256), percent(0.256, 1), percent(0.052), percent(0.00012), percent(0.998)
    ('26%', '25.6%', '5.2%', '0.012%', '>99%')
    """
    step = 0.01 / 10**decimals
    if not math.isfinite(share):
        return "-"
    if 1e-14 < share < 1e-6:
        return "<0.0001%"
    if 1e-6 <= abs(share) < 9.5 * step:
        return f"{100 * share:.2g}%"
    if 1 - step / 2 <= share < 1 - 1e-9:
        return f">{1 - step:.{decimals}%}"
    return f"{share:z,.{decimals}%}"


def counted(count: int, noun: str) -> str:
    """'1 row', '2,000 rows'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def named(names: Sequence[object], most: int = 3) -> str:
    """The first few names, for a sentence.

    >>> named("ab"), named("abcde")
    ('“a” and “b”', '“a”, “b”, “c” and 2 more')
    """
    parts = [f"“{name}”" for name in names[:most]]
    if len(names) > most:
        parts.append(f"{len(names) - most:,} more")
    return joined(parts)


def joined(parts: Sequence[str]) -> str:
    """A list as a sentence gives it.

    >>> joined("a"), joined("abc")
    ('a', 'a, b and c')
    """
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def ranges_in_words(chosen: Iterable[int], tried: Iterable[int]) -> str:
    """The stretches of `tried` that are chosen.

    >>> ranges_in_words([3, 5, 7, 11], [1, 3, 5, 7, 9, 11])
    '3 to 7; 11'
    """
    stretches = [list(ks) for is_in, ks in groupby(tried, set(chosen).__contains__) if is_in]
    return "; ".join(f"{s[0]:,} to {s[-1]:,}" if len(s) > 1 else f"{s[0]:,}" for s in stretches)


def plain(value: Any) -> Any:
    """Arrays and polars tables, at any depth, as JSON holds them. An undefined number is None."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if hasattr(value, "to_dicts"):
        value = value.cast({c.name: str for c in value if c.dtype.is_temporal()}).to_dicts()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
