"""How much weighted rows tell, whatever the unit of their weights."""

import numpy as np


def effective_count(weights: np.ndarray) -> float:
    """How many rows of equal weight would be as informative (Kish, 1965)."""
    if not len(weights):
        return 0.0
    weights = weights / weights.max()
    return float(weights.sum() ** 2 / (weights @ weights))


def in_rows(weights: np.ndarray) -> np.ndarray:
    """The weights, scaled to add up to their effective count."""
    if not len(weights):
        return weights
    weights = weights / weights.max()
    return weights * weights.sum() / (weights @ weights)


def mean_and_error(values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """The weighted mean, and its standard error."""
    shares = weights / weights.sum()
    mean = float(values @ shares)
    return mean, float(np.linalg.norm((values - mean) * shares))
