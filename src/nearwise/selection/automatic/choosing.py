"""Choosing the rule, one setting at a time. A setting that the user gave stays as given."""

from collections.abc import Sequence

import numpy as np

from nearwise.model.settings import Settings
from nearwise.rules.rule import Rule
from nearwise.selection.automatic.judging import CLEARLY, Choice, ChoiceScorer, Trial, Verdict
from nearwise.selection.automatic.sample import Sample

_KS = (1, 2, 3, 5, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 2048, 4096)
_FIRST_K, _FIRST_ROBUST_K = 128, 64  # a median costs many passes over the neighbours
_WEAK_K = 1024  # where no signal shows, so that each estimate stays near the overall one
_MOST_VOTERS = 4_200_000  # of all the held rows together, which are in memory at once
_BANDWIDTHS = tuple(2.0 ** np.arange(-7, 3.5, 0.5))
_STRENGTHS = (0.0, 0.25, 0.5, 0.7, 0.85, 1.0)
_CREDIBILITIES = (0.0, 0.25, 1.0, 4.0, 16.0, 64.0)
# None is zero, so that no neighbourhood without claims gets a rate of zero.
_RATE_CREDIBILITIES = (0.25, 1.0, 4.0, 16.0, 64.0, 256.0, 1024.0, 4096.0)
_LINEAR_K, _LINEAR_WIDTH = 64, 40  # a local fit's cost grows with k × width²
_HEAD_START = 8.0  # enough for one exact match to outweigh a hundred near ones
_MOST_OF_THE_SAY = 0.7  # of the effective number of neighbours
_SHARP_CREDIBILITY = 4.0  # with more, a narrow bandwidth would leave the neighbours no say at all
_SHORTER_LIST = 1e-3  # the share of the loss that is worth giving up for fewer neighbours
_WIDER_SEARCH = 0.03  # and the share of the signal that is worth a second, longer search


class Chooser:
    """What the settings leave to choose, for a model of so many rows.

    Where cases recur with the same outcome, an exact match is trusted, which validation cannot
    discover because it keeps copies apart.
    """

    def __init__(self, settings: Settings, sample: Sample, rows: int, recurs: bool) -> None:
        kind = self.kind = sample.kind
        self.settings, self.unit, self.rows = settings, sample.unit, rows
        self.corrects = settings.summary == "auto"
        limit = _KS[-1] if settings.max_neighbors == "auto" else settings.max_neighbors
        limit = max(1, min(limit, rows - 1))
        self.ks = [k for k in _KS if k < limit] + [limit]
        if settings.n_neighbors != "auto":
            self.ks = [settings.n_neighbors]
        self.weights = "exponential" if settings.weights == "auto" else settings.weights
        self.summaries = ["median", "huber"] if kind == "robust" else ["mean"]
        if not self.corrects:
            self.summaries = [settings.summary]
        # Claims that are mostly zero say too little for a slope through a few neighbours.
        dense = kind == "amounts" or (kind == "rates" and np.mean(sample.values > 0) > 0.5)
        self.tries_linear = self.corrects and dense
        self.strengths = _STRENGTHS if self.corrects and kind != "classes" else (0.0,)
        self.credibilities: Sequence[float] = (0.0,)
        if settings.credibility != "auto":
            self.credibilities = (float(settings.credibility),)
        elif kind == "rates":
            self.credibilities = _RATE_CREDIBILITIES
        elif self.corrects and kind != "classes":
            self.credibilities = _CREDIBILITIES[:2] if recurs else _CREDIBILITIES
        self.head_start = _HEAD_START if recurs and settings.weights == "auto" else 0.0

    def first_choice(self) -> Choice:
        """Where the search starts, and what stands if no rows can be held out."""
        k = self._k_up_to(_FIRST_ROBUST_K if self.settings.robust else _FIRST_K)
        ties = self.settings.ties
        rule = Rule(
            k, self.weights, self.summaries[0], ties, self.credibilities[0], 1.0, self.head_start
        )
        return Choice(rule, self.strengths[-1] * (1.0 if self.kind == "rates" else 0.7))

    def choose(self, trials: Sequence[Trial]) -> Verdict:
        """The best choice. One search serves, unless its k proves too small."""
        choice = self.first_choice()
        held = sum(len(trial.held) for trial in trials)
        while True:
            searched = choice.rule.k
            scorer = ChoiceScorer(trials, [choice.rule, self._finest(choice.rule)], self.unit)
            choice = self._refine(scorer, choice)
            signal, error = scorer.signal(choice)
            if not signal > CLEARLY * error:
                return self._without_signal(scorer, choice)
            farther = self._k_up_to(min(4 * searched, self.rows // 4, _MOST_VOTERS // held))
            at_edge = choice.rule.k == searched < farther
            if not (at_edge and self._is_cut(scorer, choice, signal)):
                return scorer.verdict(choice)
            choice = choice.but(k=farther)
            del scorer  # its voters need not share the memory with the next one's

    def _refine(self, scorer: ChoiceScorer, choice: Choice) -> Choice:
        ks = [k for k in self.ks if k <= choice.rule.k]
        choice = self._best_reach(scorer, choice, ks)
        choice = self._best_strength(scorer, choice)
        choice = scorer.best(choice, [choice.but(summary=summary) for summary in self.summaries])
        choice = self._best_reach(scorer, choice, ks)
        if self.tries_linear and len(scorer.trials[0].model.recipe.space.owners) <= _LINEAR_WIDTH:
            linear = choice.but(summary="linear", k=self._k_up_to(min(_LINEAR_K, choice.rule.k)))
            nearby = self._near(choice.rule.bandwidth, -1, 1)
            choice = scorer.best(choice, [linear.but(bandwidth=bandwidth) for bandwidth in nearby])
        if self.weights != "exponential" or choice.rule.summary == "linear":
            return choice
        return self._fewest(scorer, choice, ks)

    def _best_strength(self, scorer: ChoiceScorer, choice: Choice) -> Choice:
        return scorer.best(choice, [Choice(choice.rule, strength) for strength in self.strengths])

    def _best_reach(self, scorer: ChoiceScorer, choice: Choice, ks: list[int]) -> Choice:
        """Walk the ladder of bandwidths downhill, each at its best credibility.

        Under any other weights, k sets the reach.
        """
        if self.weights != "exponential":
            rivals = [choice.but(k=k, credibility=each) for k in ks for each in self.credibilities]
            return scorer.best(choice, rivals)
        while True:
            rivals = [
                choice.but(bandwidth=bandwidth, credibility=credibility)
                for bandwidth in self._near(choice.rule.bandwidth, -1, 1)
                for credibility in self.credibilities
                if bandwidth >= 1 or credibility <= max(_SHARP_CREDIBILITY, self.credibilities[0])
            ]
            if (better := scorer.best(choice, rivals)).rule.bandwidth == choice.rule.bandwidth:
                return better
            choice = better

    def _fewest(self, scorer: ChoiceScorer, choice: Choice, ks: list[int]) -> Choice:
        """Drop the farthest neighbours for as long as they have little say, or clearly harm."""
        longest, supports = choice, scorer.support(choice)
        for k in reversed(ks[:-1]):
            shorter = longest.but(k=k)
            gain, error = scorer.gain(longest, shorter)
            kept = np.mean((scorer.support(shorter) + 1) / (supports + 1))
            if gain - error < (-_SHORTER_LIST if kept > _MOST_OF_THE_SAY else _SHORTER_LIST):
                break
            choice = shorter
        return choice

    def _is_cut(self, scorer: ChoiceScorer, choice: Choice, signal: float) -> bool:
        """Whether the farther half of the neighbours still helps, so that more might."""
        gain, error = scorer.gain(choice.but(k=self._k_up_to(choice.rule.k // 2)), choice)
        return gain - error / 2 > max(_SHORTER_LIST, _WIDER_SEARCH * signal)

    def _without_signal(self, scorer: ChoiceScorer, choice: Choice) -> Verdict:
        """Whatever won did so by luck, so take many neighbours and weigh them almost alike.

        The trend has to earn its place, except in rates: theirs is faint, but seldom absent.
        """
        smooth = choice.but(
            bandwidth=self._near(_BANDWIDTHS[-3], 0, 0)[0],
            summary=self.summaries[0],
            credibility=self.credibilities[-1],
        )
        k = self._k_up_to(_WEAK_K)
        if self.kind != "rates":
            if len(self.credibilities) > 1:
                smooth = smooth.but(credibility=float(k))
            smooth = self._best_strength(scorer, Choice(smooth.rule, 0.0))
        return scorer.verdict(smooth)._replace(choice=smooth.but(k=k), balance=0.0)

    def _finest(self, rule: Rule) -> Rule:
        """A rule that needs the voters in as much detail as any candidate."""
        return Rule(rule.k, rule.weights, "linear" if self.tries_linear else rule.summary)

    def _near(self, bandwidth: float, first: int, last: int) -> Sequence[float]:
        """The bandwidths from `first` to `last` rungs above this one, if the weights have any."""
        if self.weights != "exponential":
            return (1.0,)
        rung = _BANDWIDTHS.index(bandwidth)
        return [float(each) for each in _BANDWIDTHS[max(0, rung + first) : rung + last + 1]]

    def _k_up_to(self, limit: int) -> int:
        return max((k for k in self.ks if k <= limit), default=self.ks[0])
