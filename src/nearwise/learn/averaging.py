"""Averaging settings over a grid, which is steadier than taking the one that happened to win."""

import numpy as np

from nearwise.stats import RELATIVE_TIE


def plausibility(losses: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(candidates,) shares, from their (candidates, rows) losses on rows of these weights.

    A candidate that trails the best by z paired standard errors counts as exp(-z² / 2). Near a
    smooth minimum, that is the setting's normal posterior under a sandwich variance.
    """
    shares = weights / weights.sum(dtype=np.float64)
    losses = np.nan_to_num(losses.astype(np.float64), nan=1e100, posinf=1e100)
    means = losses @ shares
    gaps, best = means - means.min(), losses[means.argmin()]
    errors = np.linalg.norm((losses - best - gaps[:, None]) * shares, axis=1)
    # Gaps of the size of rounding are ties, however steady they are.
    z = gaps / (errors + RELATIVE_TIE**0.5 * np.abs(best) @ shares + 1e-300)
    odds = np.exp(-np.square(np.minimum(z, 30)) / 2)
    return odds / odds.sum()
