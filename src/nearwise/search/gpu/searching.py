"""A search whose filter runs on a card, and whose ranking is the CPU's."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from nearwise.search.candidates import DROPPED, new_candidates
from nearwise.search.gpu.card import Card, CardKeys, FilterRequest
from nearwise.search.neighborhoods import Neighborhoods
from nearwise.search.searching import Search
from nearwise.threads import map_in_threads


class CardSearch(Search):
    """Queries that float16 cannot narrow down (masses of ties, wild values) go to the CPU."""

    def __init__(self, card: Card, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.card = card

    def map(self, function: Callable[[Neighborhoods], Any], threads: int | None) -> list[Any]:
        if self.exclusion is not None and self.exclusion.groups is not None:
            return super().map(function, threads)  # the card's kernels know only ranges of keys
        count = len(self.Q if self.picks is None else self.picks)
        k = int(self.params[0]["k"])
        size = self.card.batch_size(k)
        keys = None
        if self.exclusion is not None:
            keys = self.card.spread_keys(self.keys.of_points[:2, : len(self.layout.points)])
        answered = np.zeros(count, bool)

        def answer(first: int) -> list[Any]:
            chunk = self._answer(np.arange(first, min(first + size, count)), k, keys)
            answered[chunk.queries] = True
            return [function(chunk)] if len(chunk.queries) else []

        parts = map_in_threads(answer, range(0, count, size), threads, report=True)
        if not answered.all():
            parts.append(self._on_processor(function, np.flatnonzero(~answered), threads))
        return [result for part in parts for result in part]

    def _answer(self, which: np.ndarray, k: int, keys: CardKeys | None) -> Neighborhoods:
        """The neighbourhoods of those queries that the card could narrow down."""
        rows = self.rows(which)
        batch = self.encode(rows, which, np.zeros_like(which))
        beyond = bool(self.params[0]["beyond"])
        counts, points = self.card.candidates(
            FilterRequest(rows, k, self._widen, batch.absolute, beyond, keys, batch.barred)
        )
        kept = counts >= 0
        found = new_candidates(len(rows), len(points))
        found.points[: len(points)] = points
        found.queries["count"] = np.where(kept, counts, DROPPED)
        found.queries["start"] = np.cumsum(counts * kept) - counts * kept
        found.queries["absolute"] = batch.absolute
        chunk = self.rank(rows, batch, found, which)
        offsets = np.append(0, chunk.offsets[1:][kept])
        return chunk._replace(queries=which[kept], offsets=offsets, beyond=chunk.beyond[kept])

    def _widen(self, kth: Tensor, absolute: Tensor) -> Tensor:
        """The farthest that a tie with the k-th can be, both in the card's units."""
        scale, stretch = self.card.grid.scale, 1 + float(self.params[0]["relative"])
        if self.params[0]["cosine"]:  # whose distances are half the squares
            return (kth.square() * stretch + 2 * absolute * scale * scale).sqrt()
        return kth * stretch + absolute * scale

    def _on_processor(
        self, function: Callable[[Neighborhoods], Any], which: np.ndarray, threads: int | None
    ) -> list[Any]:
        tolerance, exclusion, params = self.tolerance, self.exclusion, self.params[0]
        if tolerance is not None:
            tolerance = tolerance._replace(absolute=tolerance.absolute[which])
        if exclusion is not None:
            exclusion = exclusion.take(which)
        search = Search(
            self.layout, self.rows(which), int(params["k"]), tolerance, exclusion, params["beyond"]
        )
        return search.map(lambda c: function(c._replace(queries=which[c.queries])), threads)
