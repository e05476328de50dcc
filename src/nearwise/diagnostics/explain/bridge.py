"""From the neighbours' average to the prediction, in figures that add up once they are rounded."""

import math
from typing import NamedTuple

import numpy as np

from nearwise.diagnostics.explain.votes import Columns

_DIGITS = 4  # of an estimate, as in a sentence
_CHANCE_DECIMALS = 3  # a tenth of a percentage point
_MAX_DIGITS = 12  # that a sum of floats can be trusted to


class Bridge(NamedTuple):
    """Amounts, rates or probabilities, as whole numbers of a unit of 10 ** -`decimals`."""

    decimals: int
    start: int
    steps: dict[str, int]  # by item: the columns, largest first, and then the others
    rest: int  # the other columns together
    end: int
    unnamed: dict[str, float]  # those columns, largest first, and not rounded

    def size(self, units: float) -> float:
        return round(float(units) * 10.0**-self.decimals, self.decimals)

    def text(self, units: float, sign: str = "") -> str:
        if abs(self.decimals) > _MAX_DIGITS:  # an exponent is then easier to read
            return f"{self.size(units):{sign}z.{_MAX_DIGITS}g}"
        return f"{self.size(units):{sign}z,.{max(self.decimals, 0)}f}"


def bases(neighbors: Columns) -> np.ndarray:
    """What each line's adjustments are added to."""
    return neighbors["rate" if _are_rates(neighbors) else "outcome"]


def _are_rates(neighbors: Columns) -> bool:
    """A predictor may have the name too, but those come after "adjusted"."""
    names = list(neighbors)
    return "rate" in names[: names.index("adjusted")]


def bridge_of(
    neighbors: Columns,
    adjustments: Columns,
    columns: list[str],
    shown: int | list[str],
    spread: float = 0.0,
    vote: float | None = None,
) -> Bridge:
    """One query's bridge, which names the `shown` of the `columns`, or up to so many.

    It starts from a class's share of the `vote`, if that is given. `spread` is as for `amount`.
    """
    weights, amounts = neighbors["weight"], adjustments["amount"]
    if vote is None:
        start, amounts = weights @ bases(neighbors), amounts * weights[adjustments["line"]]
    else:
        start = vote
    items, is_column = adjustments["item"], set(columns)
    codes = {item: code for code, item in enumerate(dict.fromkeys(items))}
    coded = np.fromiter(map(codes.get, items), np.int64, len(items))
    totals = dict(zip(codes, np.bincount(coded, amounts), strict=True))
    end = start + amounts.sum()
    decimals = _CHANCE_DECIMALS if vote is not None else _decimals(start, end, spread)
    scale = 10.0**decimals
    by_size = sorted((c for c in totals if c in is_column), key=lambda c: -abs(totals[c]))
    if isinstance(shown, int):
        shown = by_size[: shown + (len(by_size) == shown + 1)]
        shown = [c for c in shown if abs(totals[c]) * scale >= 1]
    named = [c for c in by_size if c in shown]
    unnamed = {c: totals[c] * scale for c in by_size if c not in named}
    named += [item for item in totals if item not in is_column]
    first, last = round(start * scale), round(end * scale)
    sizes = np.array([*map(totals.get, named), sum(totals[c] for c in unnamed)])
    *steps, rest = to_total(sizes * scale, last - first)
    return Bridge(decimals, first, dict(zip(named, steps, strict=True)), rest, last, unnamed)


def _decimals(start: float, end: float, spread: float) -> int:
    size = max(abs(end), abs(start) / 10) or (spread if 0 < spread < math.inf else 1.0)
    first = math.floor(math.log10(size))
    decimals = _DIGITS - 1 - first
    if 0 < spread < math.inf:  # enough to tell outcomes apart, and no more near zero
        of_spread = -math.floor(math.log10(spread))
        decimals = min(max(decimals, of_spread + 1), of_spread + 2 * _DIGITS)
    return min(decimals, _MAX_DIGITS - first)


def to_total(parts: np.ndarray, total: int) -> list[int]:
    """Whole numbers near the parts that add up to the total: the largest remainder method.

    >>> to_total(np.array([1.4, 1.3, 0.0, -0.6]), 3)
    [2, 1, 0, 0]
    """
    wholes = [round(part) for part in parts.tolist()]
    movable = [i for i, part in enumerate(parts) if part] or [len(parts) - 1]
    gap = total - sum(wholes)
    movable.sort(key=lambda i: (wholes[i] - parts[i]) * np.sign(gap))
    each, extra = divmod(abs(gap), len(movable))
    for rank, i in enumerate(movable):
        wholes[i] += (each + (rank < extra)) * (1 if gap > 0 else -1)
    return wholes
