"""Rounding to float16, and what a rounded score proves about a distance.

docs/search.md derives the two inequalities used here. Distances are in quantized units.
"""

from math import expm1, inf, sqrt
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

EDGE = 2.0**15  # coordinates are clamped here, which can only shorten a distance
SMALLEST = 2.0**-14  # and flushed to zero below here, so that subnormal numbers never arise
ROUNDING = 1.01 * 2.0**-11  # float16's, with room for every float32 and float64 step around it
ADDITION = 2.0**-22  # four times float32's, because tensor cores truncate


class Quantization(NamedTuple):
    """A row x is stored as (x - center) × scale, padded with zeros to `width` columns."""

    center: Tensor
    scale: float
    width: int

    @classmethod
    def of(cls, points: np.ndarray, width: int, device: torch.device) -> "Quantization":
        """Fitted to typical points, so that a wild one cannot coarsen the rest."""
        sample = points[:: -(-len(points) // 1023)]
        center = np.sort(sample, axis=0)[len(sample) // 2]
        with np.errstate(over="ignore"):
            reaches = np.abs(sample - center).max(axis=1)
        typical = np.quantile(reaches[reaches > 0], 0.5, method="lower") if reaches.any() else 1.0
        exponent = np.clip(3 - np.ceil(np.log2(typical)), -400, 400)
        return cls(torch.tensor(center, device=device), float(2.0**exponent), width)

    def round(self, rows: np.ndarray) -> Tensor:
        """(rows, width) float16 on the card."""
        moved = torch.tensor(rows, device=self.center.device)
        moved = moved.sub_(self.center).mul_(self.scale).clamp_(-EDGE, EDGE)
        rounded = moved.masked_fill_(moved.abs() < SMALLEST, 0).half()
        return torch.nn.functional.pad(rounded, (0, self.width - rows.shape[1]))


class Bound:
    """Converts between scores and distances for m rounded queries. Tensors are (m,)."""

    def __init__(self, queries: Tensor) -> None:
        exact, width = queries.double(), queries.shape[1]
        self.squares = exact.square().sum(1)
        self.headroom = EDGE * (1 - 4 * ROUNDING) - exact.abs().amax(1)
        self.summing = 2 * expm1((width + 4) * ADDITION)
        self.moved = 2 * ROUNDING * self.squares.sqrt() + 3 * sqrt(width) * SMALLEST

    def farthest(self, scores: Tensor) -> Tensor:
        """No point with this score or less is farther. Infinite where clamping may have hid it."""
        squared = (1 + 4 * self.summing) * self.squares + 2 * scores.double()
        rounded = (squared / max(1 - self.summing, 0)).sqrt()
        distances = (rounded + self.moved) / (1 - ROUNDING)
        return torch.where(distances < self.headroom, distances, inf)

    def cutoffs(self, distances: Tensor) -> Tensor:
        """No point within this distance scores more. Finite, so that padding never passes."""
        rounded = (1 + ROUNDING) * distances + self.moved
        twice = (1 + self.summing) * rounded.square() - (1 - 4 * self.summing) * self.squares
        return (twice / 2).clamp(max=torch.finfo(torch.float32).max).float()
