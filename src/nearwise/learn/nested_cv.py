"""Nested cross-validation: models that learned nothing from the rows that they predict.

Whatever was learned from outcomes (k, or a whole distance) flatters the rows that it was learned
from. So it is learned again without each of five folds. A fold's rows are then predicted from all
the rows that validation allows them, which keeps neighbours as plentiful as the final model's.
Test rows take no part.
"""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from nearwise.data.dataset import (
    TEST,
    VALIDATION,
    Dataset,
    Splits,
    join_rows,
    take_rows,
    to_amounts,
)
from nearwise.errors import InputError
from nearwise.knn.corrections import Ratio, Shift
from nearwise.knn.model import KNN, Learned
from nearwise.learn import textbook
from nearwise.learn.cross_validation import OUTER_FOLDS, folds, outer_folds
from nearwise.learn.learners import learn, spare_fold
from nearwise.params import Params
from nearwise.threads import map_in_threads, serial_blas, thread_count

_CACHED_CELLS = 8_000_000  # the folds' models are kept for reuse if together they index no more
_LEARNING_CELLS = 20_000_000  # of the tables that are learned from at once
# No further fold is tried once there are this many rows, half of them not of the commonest outcome.
_TELLING_ROWS = 20_000


class Predictions(NamedTuple):
    """m rows. Estimates are (m, classes) probabilities, or (m,) amounts per unit of exposure."""

    rows: np.ndarray  # positions in the user's table
    actual: np.ndarray  # amounts or class codes; UNSEEN for a class that training lacked
    estimates: np.ndarray
    baseline: np.ndarray  # the estimates of a model that ignores the predictors
    weights: np.ndarray
    exposures: np.ndarray | None  # what the estimates are multiplied by
    at_risk: np.ndarray | None = None  # the exposure column, which an offset may stand in for
    # Of out-of-fold predictions: equal for rows that one model would rank alike.
    lookalikes: np.ndarray | None = None

    @property
    def sizes(self) -> np.ndarray:
        """What amounts are divided by to give the rates that a user would quote."""
        return np.ones(len(self.rows)) if self.at_risk is None else self.at_risk

    def of_amounts(self, amounts: np.ndarray) -> "Predictions":
        """The same rows, as another model predicts them."""
        estimates = amounts / (1 if self.exposures is None else self.exposures)
        return self._replace(estimates=estimates, lookalikes=None)

    @property
    def amounts(self) -> np.ndarray:
        """The estimates on the scale of the response."""
        return to_amounts(self.estimates, self.exposures)

    def take(self, chosen: np.ndarray) -> "Predictions":
        return take_rows(self, chosen)

    def locate(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where these rows of the user's table are, and which are here. Ours must be sorted."""
        places = np.searchsorted(self.rows, rows).clip(max=len(self.rows) - 1)
        return places, self.rows[places] == rows

    def lookalike_area(self, scores: np.ndarray, across: np.ndarray, up: np.ndarray) -> float:
        """What to add to the area under a curve, for pairs of lookalikes to count as ties.

        Leaving out a high outcome lowers its estimate, so such pairs come in the wrong order.
        New rows would tie, as they do in leave-pair-out cross-validation.
        """
        if self.lookalikes is None or not (across.any() and up.any()):
            return 0.0
        order = np.lexsort([scores, self.lookalikes])
        cells = np.append(0, np.cumsum(np.diff(self.lookalikes[order]) != 0))
        levels = cells + np.append(0, np.cumsum(np.diff(scores[order]) != 0))
        before = np.append(0, np.cumsum(across[order] / across.sum()))

        def twice_midrank(runs: np.ndarray) -> np.ndarray:
            return (
                before[np.searchsorted(runs, runs)] + before[np.searchsorted(runs, runs, "right")]
            )

        gaps = twice_midrank(cells) - twice_midrank(levels)
        return float(gaps @ (up[order] / up.sum()) / 2)


class Fitted(Protocol):
    """What the parts of a `Fit` need of it, without importing it."""

    params: Params
    data: Dataset
    splits: Splits
    learned: Learned
    added: int

    @property
    def pool(self) -> np.ndarray: ...

    @property
    def taught(self) -> np.ndarray: ...

    @property
    def knn(self) -> KNN: ...


class OuterFold(NamedTuple):
    """What was learned without some rows, and their positions."""

    learned: Learned
    test: np.ndarray


class _Part(Struct):
    """A fold's positions, with what was learned from `train` once that has been asked for."""

    train: np.ndarray
    test: np.ndarray
    learned: Learned | None = None


class OutOfFold:
    """The folds' models of one fit, and their predictions."""

    def __init__(self, fit: Fitted) -> None:
        self._fit = fit

    @cached_property
    def folds(self) -> list[OuterFold]:
        """One fold if nothing was learned from the validation rows, and otherwise up to five."""
        return _learn_each(self._fit, self._parts)

    @cached_property
    def _parts(self) -> list[_Part]:
        fit = self._fit
        data, splits, params = fit.data, fit.splits, fit.params
        validated = fit.pool if splits.leaves_one_out else splits.rows(VALIDATION)
        if params.automatic:
            spare = None if fit.added else spare_fold(data, splits, params)  # it has moved
            validated = validated if spare is None else validated[spare[1]]
            # A holdout by time shares its groups with the rows that were learned from.
            seen = data.has_groups_in_time or bool(np.isin(validated, fit.pool).any())
            took_part = spare is None and seen
        else:
            took_part = len(textbook.candidate_rules(data, splits, params)) > 1
        if not took_part:
            return [_Part(fit.pool, validated, fit.learned)]
        others = np.setdiff1d(
            np.flatnonzero(splits.marks[0] != TEST), validated, assume_unique=True
        )
        # What is learned from a series' first rows says little of a model that has them all.
        later_half = data.separation == "time" and not len(others)
        drawn = list(_enough_folds(data.take(validated), params.random_state, later_half))
        parts = []
        for train, test in drawn or [(np.empty(0, np.int64), np.arange(len(validated)))]:
            train = np.sort(np.concatenate([others, validated[train]]))
            if data.has_groups_in_time:
                train = train[~np.isin(data.units[train], data.units[validated[test]])]
            if len(splits.take(train).pool(params.refit)):
                parts.append(_Part(train, validated[test]))
        return parts

    @cached_property
    def _further_parts(self) -> list[_Part]:
        fit = self._fit
        drawn = folds(fit.knn.data, OUTER_FOLDS, fit.params.random_state + 1)
        return [_Part(fit.pool[train], fit.pool[test]) for train, test in drawn]

    @cached_property
    def predictions(self) -> Predictions:
        """Of the rows that scores rest on: those for validation, or enough of a large table's."""
        return join(predict_out_of_fold(model, data) for model, data in self.models())

    @cached_property
    def all_predictions(self) -> Predictions:
        """Of every neighbour."""
        others = self.further_models(self.predictions.rows)
        return join(
            [self.predictions, *(predict_out_of_fold(model, data) for model, data in others)]
        )

    def models(self) -> Iterable[tuple[KNN, Dataset]]:
        """Each model with its test rows. No row comes twice. Large ones come one at a time."""
        fit = self._fit
        cells = len(self.folds) * len(fit.splits.marks) * fit.data.table.values.size
        return self._build_models(self.folds) if cells > _CACHED_CELLS else self._cached_models

    def further_models(self, tried: np.ndarray) -> Iterator[tuple[KNN, Dataset]]:
        """Models for the neighbours that are not among the `tried` rows of the user's table."""
        fit = self._fit
        untried = ~np.isin(fit.data.rows, tried)
        parts = [part for part in self._further_parts if untried[part.test].any()]
        for learned, test in _learn_each(fit, parts):
            model = _fold_model(fit, fit.knn.data, learned, fit.data.take(test))
            yield model, fit.data.take(test[untried[test]])

    def models_for(self, rows: np.ndarray, final: bool = True) -> Iterator[tuple[KNN, Dataset]]:
        """Models, each with those of these `rows` of the user's table that it learned nothing from.

        The earliest rows in time precede all learning, so the `final` model has to serve for them.
        """

        fit = self._fit

        def every_model() -> Iterator[tuple[KNN, Dataset]]:
            parts = [part for part in self._parts if np.isin(fit.data.rows[part.test], rows).any()]
            if len(parts) == len(self._parts):
                yield from self.models()
            else:  # a few rows do not pay for every fold
                yield from self._build_models(_learn_each(fit, parts))
            yield from self.further_models(np.setdiff1d(fit.data.rows, rows))
            if final:
                yield fit.knn, fit.data

        for model, data in every_model():
            if (wanted := np.isin(data.rows, rows)).any():
                yield model, data.take(np.flatnonzero(wanted))
            if not len(rows := np.setdiff1d(rows, data.rows)):
                return

    @cached_property
    def _cached_models(self) -> list[tuple[KNN, Dataset]]:
        return list(self._build_models(self.folds))

    def _build_models(self, chosen: list[OuterFold]) -> Iterator[tuple[KNN, Dataset]]:
        fit = self._fit
        pairs = fit.splits.pairs() or [(fit.pool, fit.pool)]
        untried = np.ones(len(fit.data), bool)
        for training, validation in pairs:
            neighbours = fit.data.take(training)
            scaled = None if fit.params.automatic else textbook.rescaled(fit.knn, neighbours)
            for learned, test in chosen:
                test = np.intersect1d(test[untried[test]], validation, assume_unique=True)
                untried[test] = False
                if not len(test):
                    continue
                if learned is fit.learned and np.array_equal(training, fit.pool):
                    yield fit.knn, fit.data.take(test)
                elif scaled is None:
                    data = fit.data.take(test)
                    yield _fold_model(fit, neighbours, learned, data), data
                else:
                    yield scaled.with_rule(learned.rule), fit.data.take(test)


def predict_out_of_fold(model: KNN, data: Dataset) -> Predictions:
    """Predict training rows from the rows that they may use. One that may use none is dropped."""
    usable = data.excluded_from(model.data).allows_any()
    return predict_training_rows(model, data.take(np.flatnonzero(usable)))


def predict_training_rows(model: KNN, data: Dataset) -> Predictions:
    """Each of these must have a row that it may use."""
    estimates = model.estimate_training_rows(data)
    baseline = np.broadcast_to(model.training.prior, estimates.shape)
    return Predictions(data.rows, data.outcomes, estimates, baseline, data.weights, data.exposures)


def join(parts: Iterable[Predictions]) -> Predictions:
    """The parts as one, in the order of the user's table."""
    parts = [part for part in parts if len(part.rows)]
    if not parts:
        raise too_few_rows()
    whole = join_rows(parts)
    return whole.take(np.argsort(whole.rows))


def too_few_rows() -> InputError:
    return InputError("There are too few rows to score the model on. Add more.")


def _fold_model(fit: Fitted, neighbours: Dataset, learned: Learned, test: Dataset) -> KNN:
    """A model whose credibility shrinks toward a mean without the test groups, or later times."""
    model = KNN(neighbours, learned, fit.params)
    shrinks = learned.rule.credibility and isinstance(learned.correction, Shift | Ratio)
    if not shrinks or test.separation not in ("groups", "time"):
        return model
    in_time = test.separation == "time"
    known = neighbours.keys < test.keys.min() if in_time else ~np.isin(neighbours.keys, test.keys)
    if known.any():
        without = KNN(neighbours.take(np.flatnonzero(known)), learned, fit.params)
        model.detrended = model.detrended._replace(prior=without.detrended.prior)
    return model


def _enough_folds(
    data: Dataset, seed: int, later_half: bool
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """As few folds as give a steady score, since each is another fit. Rare events take more."""
    outcomes = np.empty(0)
    for train, test in outer_folds(data, seed, later_half):
        yield train, test
        outcomes = np.append(outcomes, data.outcomes[test])
        uncommon = len(outcomes) - np.unique(outcomes, return_counts=True)[1].max()
        if min(len(outcomes), 2 * uncommon) >= _TELLING_ROWS:
            return


def _learn_each(fit: Fitted, parts: list[_Part]) -> list[OuterFold]:
    """Learn from each part's `train` positions, unless that was done before.

    Much of learning a distance takes one thread, so as many run at once as memory allows.
    """
    threads = thread_count(fit.params.n_jobs)
    together = max(1, min(threads, len(parts), _LEARNING_CELLS // fit.data.table.values.size))
    together = together if fit.params.automatic else 1
    params = replace(fit.params, n_jobs=threads // together)

    def learn_part(part: _Part) -> OuterFold:
        if part.learned is None:  # kept without the model, whose index is then freed
            data, splits = fit.data.take(part.train), fit.splits.take(part.train)
            part.learned = learn(data, splits, params, sampled=True).learned
        return OuterFold(part.learned, part.test)

    # Some BLAS libraries keep a limit for each thread, so the caller's must set it and lift it.
    with serial_blas() if together > 1 else nullcontext():
        return map_in_threads(learn_part, parts, together)
