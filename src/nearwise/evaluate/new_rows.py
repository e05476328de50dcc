"""Predictions of a given table, set beside its true outcomes.

Any training rows in it get their out-of-fold predictions, or each would be its own neighbour.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from nearwise.data.dataset import TEST, Response, take_optional
from nearwise.data.exposure import at_risk_only, read_amounts
from nearwise.data.frame import Frame
from nearwise.data.sampling import hash_rows
from nearwise.data.schema import Queries
from nearwise.data.table import UNSEEN, Column, Field
from nearwise.errors import listed, notify
from nearwise.evaluate.experience import Comparison
from nearwise.evaluate.out_of_fold import out_of_fold, scored_predictions
from nearwise.learn.fit import Fit
from nearwise.learn.fitset import BatchOutput, FitSet, fit_outputs
from nearwise.learn.nested_cv import Predictions
from nearwise.wording import counted

Targets = Mapping[str, str | tuple[Frame, str]]  # a column of the table, or of one beside it
RangeMaker = Callable[[Fit], BatchOutput]  # gives each row's "interval" or "set"
_SIGNIFICANCE = 0.01  # how seldom new rows may be taken for training rows
_MAX_COINCIDENCE = 0.05  # where fewer cases have a double, even a row's second match is no chance


class TrainingMatcher:
    """Pairs a table's rows, batch by batch, with the training rows that they equal."""

    def __init__(self, fits: FitSet, response: Response) -> None:
        fit = fits.overall_fit(response)
        data = fit.data.take(np.flatnonzero(fit.splits.marks[0] != TEST))
        hashes = fits.training_queries().take(data.rows).fingerprints(data.outcomes)
        order = np.argsort(hashes, kind="stable")
        self._rows = data.rows[order]
        self._hashes, self._starts, self._sizes = np.unique(hashes[order], True, return_counts=True)
        self._matches = np.zeros(len(self._hashes), np.int64)
        self._seen = 0
        # How many different cases each distinct row stands for: copies are one.
        sets = np.repeat(np.arange(len(self._sizes)), self._sizes)
        first = np.unique(hash_rows(sets, data.units[order]), return_index=True)[1]
        self._cases = np.bincount(sets[first])

    def match(self, queries: Queries, actual: np.ndarray) -> np.ndarray:
        """(m,) a training row that each may be, or -1. `are_training_rows` has the verdict."""
        hashes = queries.fingerprints(actual)
        self._seen += len(hashes)
        sets = np.searchsorted(self._hashes, hashes).clip(max=len(self._hashes) - 1)
        found = np.flatnonzero(self._hashes[sets] == hashes)
        found = found[np.argsort(sets[found], kind="stable")]
        sets = sets[found]
        turns = self._matches[sets] + np.arange(len(sets)) - np.searchsorted(sets, sets)
        np.add.at(self._matches, sets, 1)
        rows = np.full(len(hashes), -1)
        rows[found] = self._rows[self._starts[sets] + turns % self._sizes[sets]]
        if np.mean(self._cases > 1) > _MAX_COINCIDENCE:
            rows[found[turns >= self._sizes[sets]]] = -1
        return rows

    def are_training_rows(self) -> bool:
        """Whether more of the cases that occur once in training were met than new rows would meet.

        The Good-Turing estimate gives their chance, from the number of cases that occur twice.
        """
        once, twice = self._cases == 1, np.count_nonzero(self._cases == 2)
        if not (met := np.count_nonzero(self._matches[once])):
            return False
        from scipy.special import bdtrc

        at_most = twice + 2 * np.sqrt(twice) + 3  # an upper confidence limit of a count
        chance = -np.expm1(-self._seen * 2 * at_most / self._cases.sum() / once.sum())
        return bool(bdtrc(met - 1, once.sum(), chance) < _SIGNIFICANCE)


def training_rows(
    fits: FitSet, frame: Frame, targets: Targets | None = None, blanks: bool = True
) -> np.ndarray | None:
    """If this is the training table, in any order: which of its rows each one is.

    `targets` names the frame's column of outcomes, by response. Those tell apart rows with the same
    predictors, and the training table from a repeat of its settings with other results. With
    `blanks`, the frame may lack some. In the training table's own order, the rows that were
    corrected for the fit may differ.
    """
    count = len(fits.table)
    if frame.height != count:
        return None
    ours, theirs = fits.training_queries(), fits.schema.queries(frame)
    our_keys, their_keys = ours.fingerprints(), theirs.fingerprints()
    learned, given = _outcomes(fits, frame, targets or {})

    def agree(rows: np.ndarray) -> np.ndarray:
        alike = (
            np.isclose(learned[rows], given, rtol=2**-23, atol=0)
            | np.isnan(learned[rows])
            | (blanks & np.isnan(given))
        )
        return (our_keys[rows] == their_keys) & alike.all(axis=1)

    rows = np.arange(count)
    same = agree(rows)
    if same.any() and np.isin(rows[~same], fits.origin.corrected_rows).all():
        return rows
    if our_keys.sum() != their_keys.sum():  # spares most other tables the sorting
        return None
    rows[:] = -1
    _pair(rows, ours.fingerprints(*learned.T), theirs.fingerprints(*given.T))
    _pair(rows, our_keys, their_keys)
    return rows if (rows >= 0).all() and agree(rows).all() else None


def _outcomes(fits: FitSet, frame: Frame, targets: Targets) -> tuple[np.ndarray, np.ndarray]:
    """(rows, targets) outcomes in training and in the frame, with NaN where there is none."""
    learned, given = np.full((2, frame.height, len(targets)), np.nan)
    for position, (name, target) in enumerate(targets.items()):
        source, column = (frame, target) if isinstance(target, str) else target
        data = fits.overall_fit(fits.response(name)).data
        learned[data.rows, position] = data.outcomes
        given[:, position] = source.conform([replace(data.response.field, name=column)])[:, 0]
    return learned, given


def _pair(rows: np.ndarray, our_keys: np.ndarray, their_keys: np.ndarray) -> None:
    """Where `rows` is -1, put an unused training row that has the same key, while any is left."""
    ours, theirs = np.setdiff1d(np.arange(len(rows)), rows), np.flatnonzero(rows < 0)
    ours = ours[np.argsort(our_keys[ours], kind="stable")]
    theirs = theirs[np.argsort(their_keys[theirs], kind="stable")]
    offered, wanted = our_keys[ours], their_keys[theirs]
    earlier_twins = np.arange(len(wanted)) - np.searchsorted(wanted, wanted)
    places = np.searchsorted(offered, wanted) + earlier_twins
    found = places < np.searchsorted(offered, wanted, side="right")
    rows[theirs[found]] = ours[places[found]]


class ToScore(NamedTuple):
    """A table, or one batch of it."""

    frame: Frame
    targets: Sequence[tuple[Frame, str]]  # by response, the column that has the truth
    weights: np.ndarray | None = None  # if any were asked for
    comparison: Comparison = Comparison()  # passed on with its rows


class Scored(NamedTuple):
    """Some rows of one batch."""

    response: Response
    predicted: Predictions  # whose rows are positions in the batch
    table: ToScore
    start: int  # how many rows precede the batch
    training_rows: np.ndarray | None = None  # which each is, unless they are new
    ranges: np.ndarray | None = None  # of new rows, if they were asked for


def as_training_table(fits: FitSet, table: ToScore) -> list[Scored] | None:
    """The predictions that `fit` reports, if this is the training table with all its outcomes."""
    names = [response.name for response in fits.responses]
    targets = dict(zip(names, table.targets, strict=True))
    rows = training_rows(fits, table.frame, targets, blanks=False)
    if rows is None:
        return None
    notify(
        "training_rows",
        "This is the training table, so each row is left out of its own prediction.",
    )
    results, places = [], rows.argsort()
    for response in fits.responses:
        part = scored_predictions(fits, response)
        part = part._replace(rows=places[part.rows])
        if table.weights is not None:
            weights = table.weights[part.rows]
            part = part._replace(weights=weights).take(weights > 0)
        results.append(Scored(response, part, table, 0, rows[part.rows]))
    return results


def score_batches(
    fits: FitSet,
    batches: Iterable[ToScore],
    partitioned: bool = False,
    left_out: bool = True,
    ranges: Callable[[Response], RangeMaker | None] | None = None,
) -> Iterator[Scored]:
    """Any other table's rows. Those that equal training rows wait until all have been counted.

    A `partitioned` model holds only a sample of its rows here, so it can but warn of them.
    Without `left_out`, training rows are dropped instead of being predicted out of fold. Any
    `ranges` are read off the search that predicts.
    """
    matchers = [TrainingMatcher(fits, response) for response in fits.responses]
    waiting: list[list[Scored]] = [[] for _ in matchers]
    count = 0
    for table in batches:
        frame, targets, weights, _ = table
        queries, start, count = fits.schema.queries(frame), count, count + frame.height
        weights = _usual_weights(fits, frame) if weights is None else weights
        amounts = {
            role: Column(Field(name, "number"), read_amounts(frame, name))
            for role, name in fits.schema.roles.items()
            if role in ("exposure", "offset")
        }
        each = zip(fits.responses, targets, matchers, waiting, strict=True)
        for response, target, matcher, parts in each:
            actual = at_risk_only(frame, amounts, response, read_actual(*target, response))
            maker = ranges(response) if ranges else None
            predicted, found = _predict(fits, response, queries, actual, weights, maker)
            own = matcher.match(queries.take(predicted.rows), predicted.actual)
            new, old = (
                Scored(
                    response, predicted.take(rows), table, start, None, take_optional(found, rows)
                )
                for rows in (own < 0, own >= 0)
            )
            yield new
            if (own >= 0).any():
                parts.append(old._replace(training_rows=own[own >= 0]))
    for matcher, parts in zip(matchers, waiting, strict=True):
        are_training_rows = matcher.are_training_rows()
        if are_training_rows and not left_out:
            notify("training_rows", "The outcomes of the training rows among these are not used.")
            continue
        if are_training_rows and not partitioned:
            yield from _left_out(fits, parts, count)
            continue
        if are_training_rows:
            notify(
                "training_rows",
                "These rows include training rows. Each is its own nearest neighbour, which "
                "flatters the scores.",
                remedy="Evaluate on new rows only.",
            )
        yield from (part._replace(training_rows=None) for part in parts)


def _left_out(fits: FitSet, parts: list[Scored], count: int) -> Iterator[Scored]:
    """Training rows, predicted out of fold instead."""
    owns = [part.training_rows for part in parts if part.training_rows is not None]
    notify(
        "training_rows",
        f"{sum(map(len, owns)):,} of these {count:,} rows are training rows, so each of those is "
        "left out of its own prediction.",
    )
    found = out_of_fold(fits, parts[0].response, np.concatenate(owns))
    for part, own in zip(parts, owns, strict=True):
        places, kept = found.locate(own)
        predicted = part.predicted._replace(estimates=found.estimates[places])
        yield part._replace(predicted=predicted.take(kept), training_rows=own[kept], ranges=None)


def _usual_weights(fits: FitSet, frame: Frame) -> np.ndarray:
    """The column that weighted the training rows, if the table has it."""
    name = fits.schema.roles.get("weight")
    if name in frame.names:
        return read_amounts(frame, name, fits.schema.missing)
    if name:
        notify(
            "no_weights",
            "The training rows were weighted, but these have no weights, so all count the same.",
            columns=[name],
        )
    return np.ones(frame.height)


def read_actual(frame: Frame, name: str, response: Response) -> np.ndarray:
    """A new table's column `name` as outcomes of this response."""
    actual = frame.conform([replace(response.field, name=name)])[:, 0]
    if response.classes and len(unseen := np.flatnonzero(actual == UNSEEN)):
        labels = dict.fromkeys(frame.cells(name, unseen[:1000]))
        notify(
            "unseen_class",
            f"A class that training lacked ({listed(labels, 5)}) counts as misclassified, in "
            f"{counted(len(unseen), 'row')}.",
            columns=[name],
            rows=unseen,
        )
    return actual


def _predict(
    fits: FitSet,
    response: Response,
    queries: Queries,
    actual: np.ndarray,
    weights: np.ndarray,
    maker: RangeMaker | None,
) -> tuple[Predictions, np.ndarray | None]:
    """Predict the rows of a new table that have an outcome and a weight, with any ranges."""
    usable = ~np.isnan(actual) & (weights > 0)
    rows = np.flatnonzero(usable)
    queries = queries if usable.all() else queries.take(rows)
    if maker is None:  # a model on a cluster can only estimate
        ranges = None
        estimates = fits.apply(lambda fit, part: fit.knn.estimate(part.values), response, queries)
    else:
        unscaled = BatchOutput(lambda _, estimates, __: {"unscaled": estimates})
        found = fit_outputs(fits, response, queries, [lambda _: unscaled, maker])
        estimates, ranges = found["unscaled"], found["set" if response.classes else "interval"]

    def prior(fit: Fit, part: Queries) -> np.ndarray:
        return np.broadcast_to(fit.knn.training.prior, (len(part.values), *estimates.shape[1:]))

    baseline = fits.apply(prior, response, queries)
    predicted = Predictions(
        rows, actual[rows], estimates, baseline, weights[rows], queries.exposures, queries.at_risk
    )
    return predicted, ranges
