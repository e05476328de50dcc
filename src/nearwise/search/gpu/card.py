"""Points on a GPU, and the candidates that they offer a batch of queries."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from math import inf
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
from torch import Tensor

from nearwise.errors import InputError, option
from nearwise.search.gpu.bounds import Bound, Quantization
from nearwise.search.gpu.devices import find_device, spare_bytes
from nearwise.search.gpu.kernels import CELLS, LANES, LAUNCH, QUERIES, group_minima, open_groups

PIECE_POINTS = 2**20
PIECE_CELLS = 2**27  # which also keeps the kernels' offsets within 32 bits
DEEPEST = 128  # points in a group
MIN_GROUPS = 1024
LARGEST_BATCH = 8192
_ROUNDED_AT_ONCE = 2**22
_OPEN_END = 2**31 - 1  # above every key on the card
_IN_USE = Lock()  # One batch fills a card. Meanwhile the other threads rank theirs.


class CardKeys(NamedTuple):
    """The points' least and greatest keys in 32 bits, which a card compares in one step."""

    pieces: list[Tensor]  # each (2, points)
    distinct: np.ndarray | None  # the keys, ascending, if some are so large that ranks stand in


def _narrowed(keys: np.ndarray, distinct: np.ndarray | None) -> np.ndarray:
    """Keys or limits on them, in the range of int32. A limit stays on its side of every key."""
    return keys.clip(0, _OPEN_END) if distinct is None else np.searchsorted(distinct, keys)


class FilterRequest(NamedTuple):
    """What m queries ask of the filter."""

    rows: np.ndarray  # (m, d)
    k: int
    widen: Callable[[Tensor, Tensor], Tensor]  # from k-th distances and `absolute`, to their ties'
    absolute: np.ndarray  # (m,)
    beyond: bool
    keys: CardKeys | None  # None if nothing is barred
    barred: np.ndarray  # (2, m or more) int64: low and high

    def take(self, part: slice) -> "FilterRequest":
        rows, absolute, barred = self.rows[part], self.absolute[part], self.barred[:, part]
        return self._replace(rows=rows, absolute=absolute, barred=barred)


class Card:
    """Piece p of P holds the points p, p + P, p + 2P, ..., so that each is a fair sample.

    Pieces that do not fit on the card stay in main memory, and visit it once for each batch.
    Other programs may take memory at any time, so whatever runs out of it is tried again smaller.
    """

    def __init__(self, points: np.ndarray, name: str) -> None:
        self._source = points, name
        self.device = find_device(name)
        self._most_queries = LARGEST_BATCH  # that there has been memory for at once
        columns = points.shape[1]
        self.step = max(16, triton.next_power_of_2(columns)) if columns <= 128 else 64
        width = triton.cdiv(columns, self.step) * self.step
        size, keeps = min(len(points), PIECE_POINTS, max(1, PIECE_CELLS // width)), True
        while not self._load(points, width, size, keeps):
            if size <= LANES and not keeps:
                raise self._no_memory()
            size, keeps = max(size // 2, LANES), False

    def _load(self, points: np.ndarray, width: int, size: int, keeps: bool) -> bool:
        """Round the points in pieces of `size`, of which the card `keeps` some. True if done."""
        pieces = triton.cdiv(len(points), size)
        self.tiles = triton.cdiv(triton.cdiv(len(points), pieces), LANES)
        self.pieces: list[tuple[Tensor, ...]] = []
        with suppress(torch.cuda.OutOfMemoryError):
            self.grid = Quantization.of(points, width, self.device)
            room = spare_bytes(self.device) if keeps else 0
            self._on_card = 0  # how many of the first pieces stay there
            for first in range(pieces):
                piece = self._round_piece(points[first::pieces])
                room -= sum(part.nbytes for part in piece) + 8 * len(piece[0])  # with its keys
                self._on_card += room >= 0
                self.pieces.append(piece if room >= 0 else tuple(part.cpu() for part in piece))
                del piece  # before the next is made
        return len(self.pieces) == pieces

    def _no_memory(self) -> InputError:
        return InputError(
            f"{option('device', self._source[1])} has too little free memory for even the smallest "
            f"step. Stop other programs that use the card, or choose {option('device', 'cpu')}."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Card, self._source

    def _round_piece(self, points: np.ndarray) -> tuple[Tensor, Tensor]:
        """The points in float16, and half of each one's squared length."""
        size, width = self.tiles * LANES, self.grid.width
        rounded = torch.zeros((size, width), dtype=torch.float16, device=self.device)
        halves = torch.full((size,), inf, dtype=torch.float32, device=self.device)
        step = max(1, _ROUNDED_AT_ONCE // width)
        for start in range(0, len(points), step):
            part = slice(start, min(start + step, len(points)))
            rounded[part] = self.grid.round(points[part])
            halves[part] = rounded[part].double().square().sum(1) / 2
        return rounded, halves

    def spread_keys(self, keys: np.ndarray) -> CardKeys:
        """The points' (2, points) least and greatest keys, by piece and, with room, beside it."""
        distinct = np.unique(keys) if keys.max() >= _OPEN_END else None
        keys, count = _narrowed(keys, distinct), len(self.pieces)
        spread = [_padded(keys[:, first::count], self.tiles * LANES) for first in range(count)]
        with suppress(torch.cuda.OutOfMemoryError):
            for number in range(self._on_card):
                spread[number] = spread[number].to(self.device)
        return CardKeys(spread, distinct)

    def depth(self, k: int) -> int:
        """Points per group: few enough that a query's k nearest seldom share one."""
        return max(1, min(DEEPEST, self.tiles * LANES // max(8 * k, MIN_GROUPS)))

    def batch_size(self, k: int) -> int:
        """As many queries as keep the working memory to about 2 GB."""
        groups = triton.cdiv(self.tiles, self.depth(k)) * LANES
        cells = max(groups, _most_groups(k) * self.depth(k) // 2, 16 * self.grid.width, 64 * k)
        size = min(LARGEST_BATCH, 2**27 // cells)
        return size // QUERIES * QUERIES or max(size, 1)

    def candidates(self, request: FilterRequest) -> tuple[np.ndarray, np.ndarray]:
        """(m,) how many candidates each query has, and their points, query by query.

        They include every allowed point of the neighbourhood, and the next if `beyond` is asked.
        A query that would have too many gets none, and a count of -1.
        """
        found, done = [], 0
        with _IN_USE, self._selected():
            while done < len(request.rows):
                part = request.take(slice(done, done + self._most_queries))
                # Past this block the error is gone, and with it the tensors of the failed try.
                with suppress(torch.cuda.OutOfMemoryError):
                    found.append(self._candidates(part))
                    done += len(part.rows)
                    continue
                self._use_less_memory(len(part.rows))
        counts, points = map(np.concatenate, zip(*found, strict=True))
        return counts, points

    def _use_less_memory(self, queries: int) -> None:
        """After so many ran out: take half as many or, at one tile of them, give up a piece."""
        if queries > QUERIES:
            self._most_queries = triton.cdiv(queries, 2 * QUERIES) * QUERIES
        elif self._on_card:
            self._on_card -= 1
            self.pieces[self._on_card] = tuple(part.cpu() for part in self.pieces[self._on_card])
        else:
            raise self._no_memory()

    def _selected(self) -> AbstractContextManager[Any]:
        return torch.cuda.device(self.device) if self.device.type == "cuda" else nullcontext()

    def _candidates(self, request: FilterRequest) -> tuple[np.ndarray, np.ndarray]:
        device, count, k, depth = self.device, len(request.rows), request.k, self.depth(request.k)
        padded = triton.cdiv(count, QUERIES) * QUERIES
        queries = torch.nn.functional.pad(self.grid.round(request.rows), (0, 0, 0, padded - count))
        bound, absolute = Bound(queries[:count]), torch.tensor(request.absolute, device=device)
        keys = request.keys
        barred = _narrowed(request.barred[:, :count], keys.distinct if keys else None)
        ranges = _padded(barred, padded).to(device)
        best = torch.full((count, k), inf, dtype=torch.float32, device=device)
        cutoffs = best[:, 0].clone()
        counts = torch.zeros(count, dtype=torch.int64, device=device)
        crowded = torch.zeros(count, dtype=torch.bool, device=device)
        found = []
        for first, piece in enumerate(self.pieces):
            spans = keys.pieces[first].to(device) if keys else ranges
            arrays = queries, *(part.to(device) for part in piece), *spans, *ranges
            minima = self._minima(arrays, depth, bool(keys))[:count]

            # Each minimum is the score of a point of its own, so the k-th bounds the k-th row's.
            least = minima.topk(min(k, minima.shape[1]), largest=False, sorted=False).values
            best = torch.cat([best, least], 1).topk(k, largest=False, sorted=False).values
            limits = bound.cutoffs(request.widen(bound.farthest(best.amax(1)), absolute))
            if request.beyond:  # The best of those surely outside bounds the first one beyond.
                outside = torch.where(minima > limits[:, None], minima, inf).amin(1)
                limits = bound.cutoffs(bound.farthest(outside))
            cutoffs = torch.minimum(cutoffs, limits)

            hits = minima <= cutoffs[:, None]
            crowded |= hits.sum(1, dtype=torch.int32) > _most_groups(k)
            pairs = hits.masked_fill_(crowded[:, None], False).nonzero().contiguous()
            passed = self._open(arrays, pairs, cutoffs, depth, bool(keys))
            counts.index_add_(0, pairs[:, 0], passed.sum(1, dtype=torch.int32).long())
            crowded |= counts > 8 * _most_groups(k)
            pair, level = passed.masked_fill_(crowded[pairs[:, :1]], 0).nonzero().unbind(1)
            rows, groups = pairs[pair].unbind(1)
            members = (groups // LANES * depth + level) * LANES + groups % LANES
            found.append(rows << 32 | members * len(self.pieces) + first)
        entries = torch.cat(found)
        if len(found) > 1:
            entries = entries[~crowded[entries >> 32]].sort().values
        points = (entries & 2**32 - 1).int()
        return counts.masked_fill_(crowded, -1).cpu().numpy(), points.cpu().numpy()

    def _minima(self, arrays: tuple[Tensor, ...], depth: int, excluding: bool) -> Tensor:
        queries, runs = len(arrays[0]), triton.cdiv(self.tiles, depth)
        minima = torch.empty((queries, runs * LANES), dtype=torch.float32, device=self.device)
        group_minima[queries // QUERIES, runs](
            *arrays, minima, self.tiles, depth, runs * LANES,
            self.grid.width, self.step, excluding, QUERIES, LANES, **LAUNCH,
        )  # fmt: skip
        return minima

    def _open(
        self,
        arrays: tuple[Tensor, ...],
        pairs: Tensor,
        cutoffs: Tensor,
        depth: int,
        excluding: bool,
    ) -> Tensor:
        passed = torch.empty((len(pairs), depth), dtype=torch.int8, device=self.device)
        if len(pairs):
            open_groups[(triton.cdiv(passed.numel(), CELLS),)](
                *arrays, pairs, cutoffs, passed, self.tiles, depth, passed.numel(),
                self.grid.width, min(self.step, 64), excluding, CELLS, LANES, **LAUNCH,
            )  # fmt: skip
        return passed


def _most_groups(k: int) -> int:
    """A query that has to open more groups than this in one piece is better off on the CPU."""
    return 4 * k + 128


def _padded(pairs: np.ndarray, size: int) -> Tensor:
    """A (2, n) array as a (2, size) int32 tensor in main memory."""
    padded = np.zeros((2, size), np.int32)
    padded[:, : pairs.shape[1]] = pairs
    return torch.from_numpy(padded)
