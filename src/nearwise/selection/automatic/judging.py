"""Scoring candidate rules on rows that neither the distance nor the trend was learned from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from nearwise.model.corrections import Ratio, Shift
from nearwise.model.model import Model, QueryBatch
from nearwise.rules.rule import Rule, weighting_for
from nearwise.rules.summaries import support
from nearwise.selection.automatic.odds import OddsFitter, Powers
from nearwise.selection.losses import loss_function_for
from nearwise.selection.weighted import in_rows, mean_and_error

_EQUAL_LOSSES = 1e-9  # relative; rounding must not choose
_DOUBT = 0.5  # the standard errors that a rival must win by
CLEARLY = 1.5  # and those that tell a real gain or gap from chance


class Trial(NamedTuple):
    """One fold's model of all the cases, and the positions of those that it is judged on."""

    model: Model
    held: np.ndarray
    log_odds: np.ndarray  # (held, classes) under the fold's trend; unused for amounts
    masses: np.ndarray  # (held,) each row's say in the verdict


class Choice(NamedTuple):
    """A rule, and the share of the trend that corrects an amount."""

    rule: Rule
    strength: float = 0.0

    def but(self, **changes: object) -> "Choice":
        return Choice(replace(self.rule, **changes), self.strength)


class Verdict(NamedTuple):
    """A choice, with what the held rows say that its estimates still need."""

    choice: Choice
    powers: Powers = Powers()  # of classes
    balance: float = 0.0  # of amounts, to be added; of rates, as a share of them


class ChoiceScorer:
    """Keeps the voters of one search per fold, and scores any choice that they can serve."""

    def __init__(self, trials: Sequence[Trial], rules: Sequence[Rule], unit: float) -> None:
        """Search far enough, and in enough detail, for each of the rules.

        Amounts are scored in `unit`s, so that no square of theirs overflows or vanishes.
        """
        cases, settings = trials[0].model.cases, trials[0].model.settings
        self.trials, self.batches = trials, [_batches(trial, rules) for trial in trials]
        asked = [np.concatenate([batch.queries for batch in batches]) for batches in self.batches]
        pairs = list(zip(trials, asked, strict=True))
        rows = np.concatenate([trial.held[queries] for trial, queries in pairs])
        self.log_odds = np.concatenate([trial.log_odds[queries] for trial, queries in pairs])
        self.prior = trials[0].model.training.prior
        self.exposures = None if cases.exposures is None else cases.exposures[rows]
        self.sizes = 1.0 if self.exposures is None else self.exposures
        self.unit, self.actual = unit, cases.votes(settings)[0][rows] / unit * self.sizes
        masses = np.concatenate([trial.masses[queries] for trial, queries in pairs])
        self.weights = in_rows(masses / self.sizes)
        self.loss_function = loss_function_for(
            replace(cases, outcomes=cases.outcomes / unit), settings
        )
        self.odds = OddsFitter(self.prior, len(cases)) if cases.response.classes else None
        self.losses: dict[Choice, np.ndarray] = {}  # by row
        self.powers: dict[Choice, Powers] = {}
        self._models: dict[float, list[Model]] = {}

    def best(self, standing: Choice, rivals: Sequence[Choice]) -> Choice:
        """The rival that beats the standing choice by most, once each has paid for its luck."""
        self.score([standing, *rivals])
        gains = [self.gain(standing, rival) for rival in rivals]
        merits = [_EQUAL_LOSSES, *(gain - _DOUBT * error for gain, error in gains)]
        return [standing, *rivals][int(np.nanargmax(merits))]

    def gain(self, standing: Choice, rival: Choice) -> tuple[float, float]:
        """The share of the standing choice's loss that the rival saves, and its standard error."""
        self.score([standing, rival])
        return self._gain(self.losses[standing], self.losses[rival])

    def support(self, choice: Choice) -> np.ndarray:
        """(m,) how many equal votes each row's neighbours are worth."""
        return np.concatenate(
            [
                support(
                    batch.voters, weighting_for(choice.rule, batch.voters, trial.model.training)
                )
                for trial, batches in zip(self.trials, self.batches, strict=True)
                for batch in batches
            ]
        )

    def signal(self, choice: Choice) -> tuple[float, float]:
        """The share of the overall estimate's loss that the choice saves, and its error."""
        self.score([choice])
        if self.odds is None:
            flat = self._amount_losses(np.full(len(self.actual), self.prior[0]))
        else:
            flat = -np.log(self.odds.shares)[self.actual.astype(np.int64)]
        return self._gain(flat, self.losses[choice])

    def verdict(self, choice: Choice) -> Verdict:
        """Calibrate a vote, or balance a mean so that it keeps the total."""
        if self.odds is not None:
            self.score([choice])
            return Verdict(choice, self.powers[choice])
        model = self.trials[0].model
        typical = model.cases.separation in ("rows", "copies")  # held rows are like the rest
        if model.recipe.correction is None or model.settings.robust or not typical:
            return Verdict(choice)
        return Verdict(choice, balance=self._shortfall(choice))

    def _shortfall(self, choice: Choice) -> float:
        """What the estimates lack on average: an amount, or for a `Ratio` a share of themselves.

        Some rows are neighbours more often than others, which can tilt the total. It is held
        against the trend's, which is that of all the outcomes: the held rows' would be too noisy.
        """
        trends = []
        for trial, batches in zip(self.trials, self.batches, strict=True):
            model = trial.model.with_strength(1.0)
            correction, prior = model.recipe.correction, model.detrended.prior
            assert isinstance(correction, Shift | Ratio)
            trends += [
                correction.unbounded(prior, correction.trend(batch.values)) for batch in batches
            ]
        [estimates] = self._estimates([choice])
        masses = self.weights * self.sizes
        gap, error = mean_and_error((np.concatenate(trends) - estimates) / self.unit, masses)
        if abs(gap) <= CLEARLY * error:
            return 0.0
        gap *= self.unit * (1 - (CLEARLY * error / gap) ** 2)
        if isinstance(correction, Shift):
            return gap
        return float(np.clip(gap / np.average(estimates, weights=masses), -0.2, 0.2))

    def score(self, choices: Sequence[Choice]) -> None:
        """Find the losses of the choices not yet scored, sharing the work that they can."""
        new = [choice for choice in dict.fromkeys(choices) if choice not in self.losses]
        for strength in dict.fromkeys(choice.strength for choice in new):
            alike = [choice for choice in new if choice.strength == strength]
            for choice, estimates in zip(alike, self._estimates(alike), strict=True):
                if self.odds is None:
                    self.losses[choice] = self._amount_losses(estimates)
                    continue
                self.powers[choice], self.losses[choice] = self.odds.fit(
                    estimates, self.log_odds, self.actual.astype(np.int64), self.weights
                )

    def _gain(self, standing: np.ndarray, rival: np.ndarray) -> tuple[float, float]:
        usual = np.average(standing, weights=self.weights) or 1.0
        return mean_and_error((standing - rival) / usual, self.weights)

    def _estimates(self, choices: Sequence[Choice]) -> list[np.ndarray]:
        rules, strength = [choice.rule for choice in choices], choices[0].strength
        if strength not in self._models:
            self._models = {
                strength: [trial.model.with_strength(strength) for trial in self.trials]
            }
        parts = [
            list(model.estimates(rules, batch))
            for model, batches in zip(self._models[strength], self.batches, strict=True)
            for batch in batches
        ]
        return [np.concatenate(estimates) for estimates in zip(*parts, strict=True)]

    def _amount_losses(self, estimates: np.ndarray) -> np.ndarray:
        return self.loss_function.losses(self.actual, estimates / self.unit, self.exposures)["loss"]


def _batches(trial: Trial, rules: Sequence[Rule]) -> list[QueryBatch]:
    cases = trial.model.cases
    barred = cases.barred_from(cases).take(trial.held)
    return trial.model.map_batches(
        lambda batch: batch, cases.table.values[trial.held], rules, barred
    )
