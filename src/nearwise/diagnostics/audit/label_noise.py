"""The chance that an outvoted label is wrong, and not just a case where classes overlap.

Take the rows where class A wins the vote, in order of its lead over class B. Overlap puts B labels
among them at a rate that fades as the lead grows. Wrong labels add a *floor*: a rate that stays the
same however great the lead. Each pair of classes gets a posterior over floors and curves of
overlap, so that weak evidence gives a small chance, and not a leap to a floor that is not there.
"""

from functools import cache
from itertools import product
from math import isqrt
from statistics import NormalDist

import numpy as np

LEADS = 128  # the steps in which a lead is measured
_CLOSE = 22  # the steps of a close vote: odds of up to 1.6 to 1
_BINS = 16  # of a pair's rows, by lead
_FLOORS = np.r_[0, np.geomspace(0.001, 0.3, 24)]
# Curves of overlap. Two classes that border each other start at even odds, and their true leads are
# spread as half a normal distribution. If a third class lies between them, as among grades, or one
# is so rare that few rows come near the border, the leads are spread as a whole one.
_BORDERING = np.geomspace(0.1, 200, 24)  # the standard deviation, in log odds
_PARTED = list(product([1.5, 2.5, 3.5, 4.5, 5.5, 7], [0.4, 0.8, 1.5, 2.5]))  # the mean, and that
_MOST_PARTED = 0.6  # of the prior
_LOPSIDED = 10  # the ratio of the votes that two classes win, from which one is rare
_FLOOR_COST = 200  # in the log prior, times the floor and the share of close votes
_SEPARATE_FLOORS = 0.5  # the prior odds against one floor for all pairs
_MOST_TRUSTED = 2000  # rows' worth of evidence from one pair, as the curves are only roughly true


def lead_steps(winning: np.ndarray, losing: np.ndarray) -> np.ndarray:
    """The lead of one probability over another, in whole steps that are finest near a tie."""
    log_odds = np.log(winning + 1e-12) - np.log(losing + 1e-12)
    return np.minimum(32 * np.sqrt(log_odds), LEADS - 1).astype(np.int64)


def chances_wrong(agreeing: np.ndarray, outvoted: np.ndarray, classes: int) -> np.ndarray:
    """(pairs, LEADS), from such counts of the rows labelled with the winner and with the loser.

    The pairs are a square, flattened, with a line per winner.
    """
    rows = agreeing + outvoted
    totals, close = np.maximum(rows.sum(axis=1), 1), rows[:, :_CLOSE].sum(axis=1)
    by_winner = totals.reshape(isqrt(len(rows)), -1)
    lopsided = (by_winner > _LOPSIDED * by_winner.T).ravel()
    ranks = (rows.cumsum(axis=1) - rows / 2) / totals[:, None]
    bins = np.minimum(ranks * _BINS, _BINS - 1).astype(np.int64)
    in_bin = np.eye(_BINS)[bins]
    agreeing, outvoted = (np.einsum("pl,plb->bp", each, in_bin) for each in (agreeing, outvoted))

    rates, wrong = _rates()
    logs = np.log(rates) @ outvoted + np.log1p(-rates) @ agreeing  # (floors, curves, pairs)
    logs /= 1 + totals / _MOST_TRUSTED
    logs += np.log(_curve_prior(close.sum() / totals.sum(), classes, lopsided))
    # The more two classes mingle, the more easily their overlap passes for a high floor.
    logs -= _FLOOR_COST * _FLOORS[:, None, None] * close / totals
    by_floor = np.logaddexp.reduce(logs, axis=1)
    posterior = np.exp(logs + (_log_floor_posterior(by_floor) - by_floor)[:, None])
    return np.take_along_axis(np.tensordot(posterior, wrong, ([0, 1], [0, 1])), bins, axis=1)


@cache
def _rates() -> tuple[np.ndarray, np.ndarray]:
    """(floors, curves, bins): the rate of outvoted labels, and the share of them that are wrong."""
    quantiles, ranks = np.vectorize(NormalDist().inv_cdf), (np.arange(4 * _BINS) + 0.5) / _BINS / 4
    bordering = np.outer(_BORDERING, quantiles((1 + ranks) / 2))
    parted = [mean + deviation * quantiles(ranks) for mean, deviation in _PARTED]
    overlaps = 1 / (1 + np.exp(np.vstack([bordering, parted]).clip(0, 30)))
    overlaps, floors = overlaps.reshape(-1, _BINS, 4).mean(axis=2), _FLOORS[:, None, None]
    rates = floors * (1 - overlaps) + (1 - floors) * overlaps
    return rates, floors * (1 - overlaps) / rates


def _curve_prior(close_share: float, classes: int, lopsided: np.ndarray) -> np.ndarray:
    """(curves, pairs). Overlap reaches across a third class only where many votes are close."""
    across = np.clip(40 * close_share**2 * (classes > 2), 1e-9, _MOST_PARTED)
    parted, sizes = np.where(lopsided, _MOST_PARTED, across), (len(_BORDERING), len(_PARTED))
    return np.repeat([(1 - parted) / sizes[0], parted / sizes[1]], sizes, axis=0)


def _log_floor_posterior(logs: np.ndarray) -> np.ndarray:
    """(floors, pairs), from such log likelihoods. The pairs share a floor, or each has its own."""
    prior = np.log(np.where(_FLOORS > 0, 0.5 / (len(_FLOORS) - 1), 0.5))[:, None]
    shared = prior + logs.sum(axis=1, keepdims=True)
    by_pair = np.logaddexp.reduce(prior + logs)
    separate = np.log(_SEPARATE_FLOORS) + prior + logs + by_pair.sum() - by_pair
    either = np.logaddexp(shared, separate)
    return either - np.logaddexp.reduce(either)
