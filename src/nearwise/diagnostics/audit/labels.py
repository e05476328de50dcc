"""Judging a label: do the rows around it say otherwise, and is that more than overlap?

The score blends votes of several reaches with the trend. A flag needs more, because where classes
overlap many true labels lose their vote. Either `label_noise` finds the label likelier wrong than
right, or it is one of the few with hardly any support.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from nearwise.compiling import kernel
from nearwise.diagnostics.audit.label_noise import LEADS, chances_wrong, lead_steps
from nearwise.diagnostics.audit.surroundings import (
    CALIBRATION_ROWS,
    RANK_WEIGHTS,
    Surroundings,
    spaced_sample,
    surroundings_of,
)
from nearwise.diagnostics.audit.trend import FEWEST_FOR_TREND, CrossTrend
from nearwise.model.cases import Cases
from nearwise.model.model import Model
from nearwise.selection.automatic.trend import MOST_CLASSES

_BLOCK_CELLS = 1 << 18
_ALONE = 0.1  # of its say, for the nearest row of a class; the rest comes with the second
_TREND_LEAN = 0.35
_HOME = 0.8  # this quantile of the support for a class's rows is its support at home
_AWAY = 8.0  # a flagged label's odds are at least this many times worse than that
_STRAY_ROWS = 3  # a class with no more has no home to speak of, and may be a misspelling
_LONE_SUPPORT = 0.12
_EXPLAINED = 0.5  # of the outvoted labels, by a floor that all pairs share
# The right labels that may be flagged for lack of support alone.
_SPARE_OF_TABLE, _SPARE_OF_CLASS, _SPARE_ROWS = 0.005, 0.05, 2


class Standing(NamedTuple):
    """How m labels fare in their votes. All are (m,)."""

    given: np.ndarray
    winners: np.ndarray  # the likeliest class, which is the given one in a tie
    own: np.ndarray  # the probability of the given class,
    rival: np.ndarray  # and of the likeliest other

    @property
    def outvoted(self) -> np.ndarray:
        return self.winners != self.given

    @property
    def support(self) -> np.ndarray:
        """`own`, with ties broken by the rival's strength: among many classes, zeros abound."""
        return self.own - 1e-9 * self.rival


class LabelJudge:
    """Calibrated on a bounded sample of a model's cases; then judges any of the fit's."""

    def __init__(self, model: Model) -> None:
        pool = model.cases
        self.labels, self.count = pool.outcomes.astype(np.int64), len(pool.response.classes)
        sample = pool.take(spaced_sample(CALIBRATION_ROWS, pool.table.values, pool.outcomes))
        around = surroundings_of(model, sample)
        has_trend = self.count <= MOST_CLASSES and len(sample) >= FEWEST_FOR_TREND
        self.trend = CrossTrend(sample) if has_trend else None
        self.blend = self._choose_blend(sample, around)
        if has_trend and model.settings.automatic:
            # A learned distance has seen the labels, which flatters its votes but not the trend.
            self.blend *= 1 - _TREND_LEAN
            self.blend[-1] += _TREND_LEAN

        standing = self._standing(sample, around)
        agreeing, outvoted = self._count_leads(sample, around)
        self.chances = chances_wrong(agreeing, outvoted, self.count)
        self.unusual_below = self._unusual_below(standing)
        if self.count <= MOST_CLASSES:
            swallowed = _swallowed(standing.given, self._chances(standing), self.count)
            self.chances[np.tile(swallowed, self.count)] = 0
        elif not _is_plain_noise(standing.outvoted, self._chances(standing)):
            self.chances[:] = 0
        unusual, chances = self._is_unusual(standing), self._chances(standing)
        self.lone_below = _lone_below(standing, unusual, chances, self.count)

    def judge(
        self, cases: Cases, around: Surroundings
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Scores, flags and suggested classes for the cases that `around` is about."""
        standing = self._standing(cases, around)
        doubtful = self._chances(standing) >= 0.5
        doubtful |= standing.support < self.lone_below[standing.given]
        scores = (1 + standing.rival - standing.own) / 2
        return scores, doubtful & self._is_unusual(standing), standing.winners

    def _opinions(
        self, cases: Cases, around: Surroundings
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """By block, (m,) labels and (opinions, m, classes): each reach's vote, then any trend's."""
        step = _BLOCK_CELLS // self.count
        for start in range(0, len(around.queries), step):
            queries, rows, ranks = (part[start : start + step] for part in around)
            opinions = _vote(self.labels[rows], ranks, RANK_WEIGHTS, self.count)
            if self.trend:
                opinions = np.concatenate([opinions, [self.trend.at(cases, queries)]])
            yield cases.outcomes[queries].astype(np.int64), opinions

    def _choose_blend(self, sample: Cases, around: Surroundings) -> np.ndarray:
        """The opinions' weights, in tenths, that have the lowest Brier score."""
        products = 0.0
        for given, errors in self._opinions(sample, around):
            errors[:, np.arange(len(given)), given] -= 1
            products = products + np.tensordot(errors, errors, ([1, 2], [1, 2]))
        blends = np.array([b for b in product(range(11), repeat=len(errors)) if sum(b) == 10]) / 10
        return blends[((blends @ products) * blends).sum(axis=1).round(9).argmin()]

    def _standing(self, cases: Cases, around: Surroundings) -> Standing:
        parts = []
        for given, opinions in self._opinions(cases, around):
            shares, rows = np.tensordot(self.blend, opinions, 1), np.arange(len(given))
            own, shares[rows, given] = shares[rows, given], -1
            rival = shares.max(axis=1)
            parts.append((given, np.where(rival > own, shares.argmax(axis=1), given), own, rival))
        return Standing(*map(np.concatenate, zip(*parts, strict=True)))

    def _pairs(self, winners: np.ndarray, losers: np.ndarray) -> np.ndarray:
        """Where classes are many, a pair has too few rows to stand alone, and all are one."""
        return (winners * self.count + losers) * (self.count <= MOST_CLASSES)

    def _count_leads(self, sample: Cases, around: Surroundings) -> np.ndarray:
        """(2, pairs, LEADS): the rows labelled with a pair's winner, and with its loser."""
        classes = np.arange(self.count)
        counts = np.zeros((2, self._pairs(classes, classes).max() + 1, LEADS))
        for given, opinions in self._opinions(sample, around):
            shares = np.tensordot(self.blend, opinions, 1)
            winners, labels = shares.argmax(axis=1)[:, None], given[:, None]
            counted = (classes != winners) & ((labels == winners) | (labels == classes))
            leads = lead_steps(shares.max(axis=1, keepdims=True), shares)
            cells = (labels == classes).astype(np.int64), self._pairs(winners, classes), leads
            np.add.at(counts, tuple(axis[counted] for axis in cells), 1)
        return counts

    def _chances(self, standing: Standing) -> np.ndarray:
        """(m,) that each label is wrong, if it is outvoted."""
        given, winners, own, rival = standing
        chances = self.chances[self._pairs(winners, given), lead_steps(np.maximum(own, rival), own)]
        return chances * standing.outvoted

    def _unusual_below(self, standing: Standing) -> np.ndarray:
        """(classes,) supports. A class that is likely nowhere, as with claims, has a tiny one."""
        homes = np.zeros(self.count)
        for label in np.unique(standing.given):
            homes[label] = np.quantile(standing.own[standing.given == label], _HOME)
        sizes = np.bincount(self.labels, minlength=self.count)
        if len(self.labels) > 2:  # of two classes, though, a tiny one is what the table is about
            homes[sizes <= (_STRAY_ROWS if self.count > 2 else 1)] = 0.5
        return homes / (homes + _AWAY * (1 - homes))

    def _is_unusual(self, standing: Standing) -> np.ndarray:
        return standing.outvoted & (standing.own < self.unusual_below[standing.given])


def _swallowed(given: np.ndarray, chances: np.ndarray, classes: int) -> np.ndarray:
    """(classes,) whether noise would be most of this class, and this class most of the noise.

    It is likelier that the class can turn up anywhere, as fraud does.
    """
    wrong = np.bincount(given, chances, classes)
    return 2 * wrong > np.maximum(np.bincount(given, minlength=classes), wrong.sum())


def _is_plain_noise(outvoted: np.ndarray, chances: np.ndarray) -> bool:
    """Whether a floor explains most outvoted labels, and the votes confirm more than it convicts.

    Pooled over pairs of unequal classes, overlap alone passes for a floor that does less.
    """
    return bool(_EXPLAINED * outvoted.sum() < chances.sum() < np.count_nonzero(~outvoted))


def _lone_below(
    standing: Standing, unusual: np.ndarray, chances: np.ndarray, classes: int
) -> np.ndarray:
    """(classes,) the support below which no more labels are likely right than can be spared."""
    order = np.argsort(standing.support)
    own, given = standing.support[order], standing.given[order]
    right = ((1 - chances) * unusual)[order]

    def limit(rows: np.ndarray, share: float, least: int) -> float:
        spent = np.cumsum(right[rows]) > max(least, share * rows.sum())
        return own[rows][spent].min(initial=_LONE_SUPPORT)

    by_class = [limit(given == label, _SPARE_OF_CLASS, _STRAY_ROWS) for label in range(classes)]
    return np.minimum(by_class, limit(given >= 0, _SPARE_OF_TABLE, _SPARE_ROWS))


@kernel
def _vote(labels: np.ndarray, ranks: np.ndarray, factors: np.ndarray, classes: int) -> np.ndarray:
    """(reaches, m, classes) shares from (m, neighbours) labels; all zero with no neighbour.

    A class's nearest row has little more say than its second nearest. So one wrong row can neither
    vouch for another nor cast doubt on its neighbours.
    """
    shares = np.zeros((len(factors), len(labels), classes))
    seen = np.zeros(classes, np.int64)
    for query in range(len(labels)):
        seen[:] = 0
        for place in range(labels.shape[1]):
            label = labels[query, place]
            seen[label] += 1
            factor = _ALONE if seen[label] == 1 else 2 - _ALONE if seen[label] == 2 else 1.0
            for reach in range(len(factors)):
                shares[reach, query, label] += factor * factors[reach, ranks[query, place]]
        for reach in range(len(factors)):
            total = shares[reach, query].sum() + 1e-300
            for label in range(classes):
                shares[reach, query, label] /= total
    return shares
