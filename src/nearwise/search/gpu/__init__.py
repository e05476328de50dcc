"""Exact search with a GPU as the filter. This is the only package that imports torch or Triton.

`devices` finds a card. `card` holds the points in float16 and lists each query's candidates, with
the `kernels` and under the `bounds`. `searching` hands those to the CPU's ranking, so the answers
are the CPU's own. docs/search.md derives the bound.
"""

import re
from collections.abc import Callable
from functools import partial

from nearwise.errors import InputError, option
from nearwise.search.layout import PointLayout
from nearwise.search.searching import Search


def require_device(device: object, power: float) -> None:
    """Refuse a device that cannot search under Minkowski's `power` on this machine."""
    asked, instead = option("device", device), option("device", "cpu")
    if not (isinstance(device, str) and re.fullmatch(r"cuda(:(0|[1-9][0-9]*))?", device)):
        raise InputError(f"{asked} is unknown. Choose 'cpu', 'cuda', or a card such as 'cuda:1'.")
    if power != 2:
        raise InputError(
            f"{asked} searches by a matrix product, which serves only the euclidean, cosine and "
            f"mahalanobis metrics. Choose one of those, or {instead}."
        )
    try:
        from nearwise.search.gpu.devices import find_device
    except ImportError as error:
        raise InputError(
            f"{asked} needs PyTorch and Triton ({error}). Run pip install torch triton, or "
            f"choose {instead}."
        ) from None
    find_device(device)


def search_on(device: str, layout: PointLayout) -> Callable[..., Search]:
    """Copy a layout's points to a card. The result takes the arguments of `Search`."""
    from nearwise.search.gpu.card import Card
    from nearwise.search.gpu.searching import CardSearch

    return partial(CardSearch, Card(layout.points, device))
