"""What explaining needs to know of each fit, worked out once, and which queries each answers."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from nearwise.data.dataset import Response
from nearwise.data.sampling import sample_rows, shuffle_rows
from nearwise.data.schema import Queries
from nearwise.data.table import Table
from nearwise.diagnostics.audit.rows import OutcomeChecker, model_to_audit
from nearwise.diagnostics.explain.evidence import Evidence, Suspects
from nearwise.diagnostics.explain.far import FarCheck
from nearwise.diagnostics.explain.influence import FAR_MOVE, Influence
from nearwise.diagnostics.explain.shares import Shares
from nearwise.diagnostics.explain.votes import Columns, vote_of
from nearwise.diagnostics.explain.without import struck_rows, without_neighbors
from nearwise.diagnostics.per_fit import PerFit
from nearwise.knn.model import KNN, QueryBatch
from nearwise.knn.voters import Detail
from nearwise.learn.automatic import importances
from nearwise.learn.fit import Fit
from nearwise.learn.fitset import BatchOutput, FitSet, Results
from nearwise.search import Exclusion
from nearwise.search.metrics import Whitening
from nearwise.stats import robust_spread

FLAGS = ("suspect_outcome", "far_from_data", "dominated")
_DIGITS_ROWS = 1_000  # enough to show how many digits a column needs
_SAMPLE_ROWS = 2_000  # which show what names a locality, and what the distance heeds
_NO_ROWS = np.empty(0, np.int64)


class Explainer:
    """The checks of one fit's predictions. Each is prepared when it is first used.

    Its `fit` lacks as neighbours the `struck` rows of the training table. If that fit is one
    fold's, `final` explains the model that the user has, whose audit says what is suspect.
    """

    def __init__(
        self, fit: Fit, struck: np.ndarray = _NO_ROWS, final: "Explainer | None" = None
    ) -> None:
        self.fit, self.struck, self.final = without_neighbors(fit, struck), struck, final
        self.far, self._unstruck = FarCheck(self.fit), fit

    def readout(self) -> BatchOutput:
        """Gives the three FLAGS. The first call judges every training outcome."""
        suspects, influence, far = self._all_suspects, self.influence, self.far.readout()

        def read(batch: QueryBatch, estimates: np.ndarray, exposures: np.ndarray | None) -> Results:
            vote = vote_of(self.fit.knn, batch)
            found = suspects.read(vote) | far.read(batch, estimates, exposures)
            found |= influence.read(batch, vote, estimates)
            return {flag: found[flag] for flag in FLAGS}

        return BatchOutput(read, [influence.wider], Detail.RUNS)

    def suspects_near(self, values: np.ndarray, exclusion: Exclusion | None) -> Suspects:
        """Enough of the suspects for these queries, so that a few do not pay for a whole audit."""
        model, rule, count = self.fit.knn, self.fit.learned.rule, len(self.fit.pool)
        if not 0 < len(values) * rule.k < count:
            return self._all_suspects
        near, flags = _voting_rows(model, values, exclusion), np.zeros(count, bool)
        flags[near] = self.are_suspect(near)
        return Suspects(model, flags, FAR_MOVE * self.usual_spread)

    def struck_in_vain(self, values: np.ndarray, own: np.ndarray | None) -> np.ndarray:
        """The struck rows that were no neighbour of these queries, which may be rows `own`."""
        if not len(self.struck):
            return self.struck
        fit = self._unstruck
        near = _voting_rows(fit.knn, values, None if own is None else excluded_for(fit, own))
        return np.setdiff1d(self.struck, fit.knn.data.rows[near])

    def are_suspect(self, positions: np.ndarray) -> np.ndarray:
        """Whether the audit flags the outcome at each of these positions of ``fit.knn.data``."""
        if not len(positions):
            return np.zeros(0, bool)
        distinct, places = np.unique(positions, return_inverse=True)
        if 2 * len(distinct) > len(self.fit.pool):
            return self._all_suspects.flags[positions]
        return self._checker.check(self.fit.knn.data.take(distinct)).flags[places]

    @cached_property
    def influence(self) -> Influence:
        return Influence(self.fit, FAR_MOVE * self.usual_spread)

    @cached_property
    def shares(self) -> Shares:
        return Shares(self.fit.knn)

    @cached_property
    def evidence(self) -> Evidence:
        return Evidence(self.fit)

    @cached_property
    def usual_spread(self) -> float:
        """The quartile spread of the outcomes, or their standard deviation if that is smaller."""
        outcomes = self.fit.knn.training.outcomes
        values, weights = outcomes.values, outcomes.sample_weights
        variance = np.average((values - np.average(values, weights=weights)) ** 2, weights=weights)
        return min(robust_spread(values), float(np.sqrt(variance))) or np.inf

    @cached_property
    def column_spreads(self) -> list[float]:
        """Each predictor's spread, which sets the digits that its values are shown to."""
        values = self.fit.knn.data.table.values
        present = (x[~np.isnan(x)] for x in values[sample_rows(_DIGITS_ROWS, values)].T)
        return [robust_spread(column) if len(column) else 0.0 for column in present]

    @cached_property
    def sample(self) -> Table:
        """Some training rows, in an order that follows their content."""
        table = self.fit.knn.data.table
        return table.take(shuffle_rows(table.values)[:_SAMPLE_ROWS])

    @cached_property
    def by_importance(self) -> list[str]:
        """The predictors, with those that the distance heeds most first."""
        shares = importances(self.fit.learned.encoder, self.sample)
        return [self.sample.names[j] for j in np.argsort(-shares.round(9), kind="stable")]

    @cached_property
    def decorrelation(self) -> np.ndarray:
        """Of all the whitenings, the one whose coordinates stay most like the original ones."""
        matrix = self.fit.learned.encoder.encode(self.fit.knn.data.table.values)
        axes = Whitening.of(matrix).axes
        directions = axes * matrix.std(axis=0)[:, None]  # the correlations' eigenvectors, unscaled
        lengths = np.linalg.norm(directions, axis=0)
        return axes @ (directions / np.where(lengths > 0, lengths, 1)).T

    @cached_property
    def _checker(self) -> OutcomeChecker:
        return self.final._checker if self.final else OutcomeChecker(model_to_audit(self.fit))

    @cached_property
    def _all_suspects(self) -> Suspects:
        flags = self._checker.check(self.fit.knn.data).flags
        return Suspects(self.fit.knn, flags, FAR_MOVE * self.usual_spread)


def _voting_rows(model: KNN, values: np.ndarray, exclusion: Exclusion | None) -> np.ndarray:
    """The positions in ``model.data`` of these queries' neighbours."""

    def runs(batch: QueryBatch) -> np.ndarray:
        vote = vote_of(model, batch)
        return np.unique([vote.starts, vote.starts + vote.counts], axis=1)

    found = np.hstack(model.map_batches(runs, values, [model.learned.rule], exclusion, Detail.RUNS))
    opened, closed = (np.bincount(ends, minlength=len(model.data) + 1) for ends in found)
    return model.training.outcomes.rows[np.cumsum(opened - closed)[:-1] > 0]


class Route(NamedTuple):
    """The queries that one fit answers."""

    explainer: Explainer
    positions: np.ndarray  # among the caller's queries
    queries: Queries
    exclusion: Exclusion | None
    learned_from: bool = False  # whether they are training rows that no model could be kept from


class Explainers(PerFit[Explainer]):
    """The explainers of all of a table's fits."""

    def __init__(self, fits: FitSet, struck: np.ndarray = _NO_ROWS) -> None:
        super().__init__(fits, partial(Explainer, struck=struck))

    def without(self, given: Any, first: int) -> "Explainers":
        """Those that lack the training rows with these IDs, or else these numbers from `first`."""
        struck = _NO_ROWS if given is None else struck_rows(self.fits, given, first)
        return Explainers(self.fits, struck) if len(struck) else self

    def routes(self, response: Response, queries: Queries) -> list[Route]:
        """Those of new rows."""
        found = self.fits.route(response, queries)
        return [Route(self(fit), rows, queries.take(rows), None) for fit, rows in found]


class LeftOut:
    """Routes these `rows` of the training table so that their own outcomes play no part.

    An automatic model's trend remembers its rows, so each is explained by the model of its fold,
    which also makes its out-of-fold prediction.
    """

    def __init__(self, explainers: Explainers, response: Response, rows: np.ndarray) -> None:
        self._explainers, self._response, self._rows = explainers, response, rows
        self._folds: dict[int, list[tuple[Explainer, np.ndarray]]] = {}  # by group

    def routes(self, queries: Queries, own: np.ndarray) -> list[Route]:
        """`own` is (m,): which of the rows the queries are."""
        if not len(own):
            return self._explainers.routes(self._response, queries)
        routes = []
        for fit, positions in self._explainers.fits.route(self._response, queries):
            for explainer, chosen, learned_from in self._divide(fit, own[positions]):
                if len(some := positions[chosen]):
                    excluded = excluded_for(explainer.fit, own[some])
                    routes.append(
                        Route(explainer, some, queries.take(some), excluded, learned_from)
                    )
        return routes

    def _divide(self, fit: Fit, rows: np.ndarray) -> Iterator[tuple[Explainer, np.ndarray, bool]]:
        final, left = self._explainers(fit), np.ones(len(rows), bool)
        if fit.params.automatic and len(fit.pool) > 1:
            if fit.group not in self._folds:
                self._folds[fit.group] = list(self._folds_of(fit, final))
            for explainer, held_out in self._folds[fit.group]:
                yield explainer, (chosen := np.isin(rows, held_out)), False
                left &= ~chosen
            yield final, (chosen := left & np.isin(rows, fit.knn.data.rows)), True
            left &= ~chosen
        yield final, left, False

    def _folds_of(self, fit: Fit, final: Explainer) -> Iterator[tuple[Explainer, np.ndarray]]:
        if not len(rows := np.intersect1d(self._rows, fit.knn.data.rows)):
            return
        for model, data in fit.out_of_fold.models_for(rows, final=False):
            if model is fit.knn:
                yield final, data.rows
                continue
            others = np.setdiff1d(fit.data.rows, model.data.rows)
            fold = replace(without_neighbors(fit, others), learned=model.learned)
            fold.knn = model
            yield Explainer(fold, final.struck, final), data.rows


def in_order(parts: Sequence[Columns]) -> Columns:
    """The parts as one table, sorted by its "query" column, which comes first."""
    order = np.argsort(np.concatenate([part["query"] for part in parts]), kind="stable")
    names = dict.fromkeys(["query", *parts[0]])
    return {name: np.concatenate([part[name] for part in parts])[order] for name in names}


def excluded_for(fit: Fit, rows: np.ndarray) -> Exclusion:
    """What validation excludes for these rows. One with no response is nobody's neighbour."""
    excluded = fit.data.excluded_from(fit.knn.data)
    positions = np.searchsorted(fit.data.rows, rows).clip(max=len(fit.data) - 1)
    return excluded.take(positions).lifted(fit.data.rows[positions] != rows)
