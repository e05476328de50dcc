"""Fitting `Odds`: how far to trust the vote, the trend and the labels, judged on held-out rows."""

from typing import NamedTuple

import numpy as np

from nearwise.model.corrections import Odds, softmax
from nearwise.space.curves import Curves

_FLOOR = 0.02  # of a class's overall share, added to its share of a vote
_USUAL = np.array([0.6, 0.4, 1.0])  # the powers of the vote, the trend and the overall shares
_USUAL_WEIGHT = 2.0  # what holds a small table's powers near them
_LOWEST, _HIGHEST = np.array([0.0, 0.0, 0.0]), np.array([5.0, 5.0, 3.0])
_NOISES = np.array([0.0, 0.003, 0.01, 0.03, 0.1, 0.2, 0.3, 0.4])
_NOISE_COST = 5.0


class Powers(NamedTuple):
    """The powers of the vote, the trend and the overall shares; and the chance of a wrong label."""

    values: np.ndarray = _USUAL
    noise: float = 0.0


class OddsFitter:
    """For classes with these overall shares among so many rows."""

    def __init__(self, shares: np.ndarray, rows: int) -> None:
        self.shares = (shares * rows + 0.5) / (rows + 0.5 * len(shares))
        self.least_noise = 0.5 / (rows + 1)  # no table can show a label to be more certain

    def odds(self, fitted: Powers, trend: Curves, constant: np.ndarray) -> Odds:
        """The correction, for a trend with this (classes,) constant."""
        power, strength, overall = fitted.values.tolist()
        logs = np.log(self.shares)
        offsets = (overall - power) * logs + strength * self._tilts(constant[None])[0]
        noise = max(fitted.noise, self.least_noise)
        return Odds(trend, strength, power, _FLOOR * self.shares, offsets, noise)

    def fit(
        self, votes: np.ndarray, trend: np.ndarray, labels: np.ndarray, masses: np.ndarray
    ) -> tuple[Powers, np.ndarray]:
        """Fit to (m, classes) shares of the vote and log odds. Also returns the (m,) log losses."""
        terms = np.empty((3, *votes.T.shape))
        terms[0] = np.log(votes / self.shares + _FLOOR).T
        terms[1], terms[2] = self._tilts(trend).T, np.log(self.shares)[:, None]
        rows, noises = np.arange(len(labels)), np.maximum(_NOISES, self.least_noise)[:, None]
        actual = terms[:, labels, rows]
        best, lowest, by_row = Powers(), np.inf, np.zeros(len(labels))
        powers, step = _USUAL, np.zeros(3)
        for _ in range(12):
            chances = softmax(np.tensordot(powers, terms, 1), 0)
            meant = (1 - noises) * chances[labels, rows]
            likelihoods = meant + noises / len(self.shares)
            losses = _NOISE_COST * noises[:, 0] - np.log(likelihoods) @ masses
            likeliest = losses.argmin()
            loss = (
                losses[likeliest] + _USUAL_WEIGHT * np.sum((powers - _USUAL) ** 2)
            ) / masses.sum()
            gain = lowest - loss
            if gain >= 0:
                best, lowest = Powers(powers, float(noises[likeliest, 0])), loss
                by_row = -np.log(likelihoods[likeliest])
                weights = masses * meant[likeliest] / likelihoods[likeliest]
                step = _newton_step(terms, actual, chances, weights, powers)
            else:
                step = step / 3
            if abs(gain) < 1e-4 * loss:
                break
            powers = np.clip(best.values + step, _LOWEST, _HIGHEST)
        return best, by_row

    def _tilts(self, trend: np.ndarray) -> np.ndarray:
        """What the trend's log odds add to the overall ones. With too many classes, nothing."""
        return trend - np.log(self.shares) if trend.shape[1] > 1 else 0 * trend


def _newton_step(
    terms: np.ndarray,
    actual: np.ndarray,
    chances: np.ndarray,
    weights: np.ndarray,
    powers: np.ndarray,
) -> np.ndarray:
    """For a weighted softmax regression on (3, classes, m) terms. A power at its limit stays."""
    expected = np.einsum("tcm,cm->tm", terms, chances)
    slope = (actual - expected) @ weights - 2 * _USUAL_WEIGHT * (powers - _USUAL)
    spread = ((terms - expected[:, None]) * np.sqrt(chances * weights)).reshape(3, -1)
    curvature = spread @ spread.T + 2 * _USUAL_WEIGHT * np.eye(3)
    free = np.where(slope < 0, powers > _LOWEST, powers < _HIGHEST)
    step = np.zeros(3)
    step[free] = np.linalg.solve(curvature[np.ix_(free, free)], slope[free])
    return step
