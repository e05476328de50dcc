"""All the fits of one table, and how a new table's rows reach the right one."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from threading import Lock
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from nearwise.data.dataset import Response, join_in_order, take_optional, to_amounts
from nearwise.data.schema import Queries, Schema
from nearwise.data.table import Column, Field, Table
from nearwise.errors import unknown_name
from nearwise.io.notes import Note
from nearwise.knn.model import KNN, QueryBatch
from nearwise.knn.rule import Rule
from nearwise.knn.voters import Detail
from nearwise.knn.within import WithinIndex
from nearwise.learn.calibration import with_levels
from nearwise.learn.fit import OVERALL, Fit
from nearwise.learn.gaps import Pattern
from nearwise.params import Params
from nearwise.records import require, require_array
from nearwise.search import Exclusion

if TYPE_CHECKING:
    from nearwise.learn.conformal.calibrator import Calibrator

Answer = TypeVar("Answer", np.ndarray, dict[str, np.ndarray])


class Origin(Struct, frozen=True):
    """Where the training table came from, for those who read a report or predict from a file."""

    name: str = ""
    command: str = ""
    notes: tuple[Note, ...] = ()  # on how the file was read
    formats: dict[str, dict[str, str | None]] = {}  # by column, as io.read gave them
    corrected_rows: tuple[int, ...] = ()  # where the model differs from the file

    def shareable_notes(self, rows: bool, used: Collection[str]) -> tuple[list[str], int]:
        """The notes that a report may show, and the number that it may not."""
        shown = [text for note in self.notes if (text := note.shareable(used, rows))]
        return shown, len(self.notes) - len(shown)


class FitSet(Struct, dict=True):
    """A fit per response on all rows and, with `by`, one for each group that is large enough."""

    schema: Schema
    table: Table  # the predictors of every input row
    extras: Table  # the columns that have a role
    fits: tuple[Fit, ...]
    identifiers: dict[str, np.ndarray] = {}  # as `repeated_identifiers` gives them
    origin: Origin = Origin()

    @property
    def params(self) -> Params:
        return self.fits[0].params

    @property
    def overall(self) -> list[Fit]:
        """Each response's fit on all rows."""
        return [fit for fit in self.fits if fit.group == OVERALL]

    @property
    def responses(self) -> list[Response]:
        return [fit.data.response for fit in self.overall]

    @property
    def n_rows(self) -> int:
        """In the user's table. On a cluster, `table` may be an excerpt of that."""
        return len(self.table)

    def positions(self, rows: np.ndarray) -> np.ndarray:
        """Where these rows of the user's table are in `table` and `extras`."""
        return rows

    def with_params(self, **changes: Any) -> "FitSet":
        """The same fits, with no index built, under other `n_jobs`, `device` or `weights`."""
        params, fits = replace(self.params, **changes), []
        for fit in self.fits:
            rule = replace(
                fit.learned.rule, weights=changes.get("weights", fit.learned.rule.weights)
            )
            fits.append(replace(fit, params=params, learned=replace(fit.learned, rule=rule)))
        return replace(self, fits=tuple(fits))

    def response(self, name: str | None) -> Response:
        """The response of this name; by default the first."""
        by_name = {response.name: response for response in self.responses}
        if name is not None and name not in by_name:
            raise unknown_name("target", name, by_name)
        return self.responses[0] if name is None else by_name[name]

    def overall_fit(self, response: Response) -> Fit:
        return next(fit for fit in self.overall if fit.data.response.name == response.name)

    def calibrator(self, fit: Fit) -> "Calibrator":
        """What calibrates this fit, or the one that a `GapFit` stands for."""
        self.inherit_calibrations()
        return self._calibrators[fit.data.response.name][fit.group]

    @cached_property
    def _calibrators(self) -> dict[str, dict[int, "Calibrator"]]:
        from nearwise.learn.conformal.calibrator import Calibrator

        families: dict[str, dict[int, Calibrator]] = {}
        for fit in self.fits:
            family = families.setdefault(fit.data.response.name, {})
            family[fit.group] = Calibrator(fit, family)
        return families

    @cached_property
    def sources(self) -> dict[tuple[str, int], tuple["FitSet", Fit]]:
        """By response and group, the earlier fits whose calibrations are still to be inherited."""
        return {}

    @cached_property
    def record_sources(self) -> dict[str, "FitSet"]:
        """By response, the earlier fits whose track record is still to be made and inherited."""
        return {}

    def calibrate_as(self, earlier: "FitSet") -> None:
        """Have these fits, which were given more rows, keep the `earlier` calibrations and records.

        One that has not been made yet is made when it is wanted, from the earlier rows all the
        same, so that no interval depends on whether another was asked for before the update.
        """
        classes = {response.name: response.classes for response in self.responses}
        for fit in earlier.fits:
            key = name, _ = fit.data.response.name, fit.group
            if fit.data.response.classes == classes[name]:
                self.sources[key] = earlier.sources.get(key, (earlier, fit))
                if fit.group == OVERALL and fit.track_record is None:
                    self.record_sources[name] = earlier.record_sources.get(name, earlier)
        if all(fit.calibration for _, fit in self.sources.values()):
            self.inherit_calibrations()  # which frees the earlier rows

    def inherit_calibrations(self) -> None:
        if not (sources := self.sources):
            return
        for fit in self.fits:
            if source := sources.get((fit.data.response.name, fit.group)):
                fits, earlier = source
                calibration = earlier.calibration or fits.calibrator(earlier).calibration(earlier)
                fit.calibration = with_levels(calibration, fit.data.table.fields)
        self.sources = {}

    def role_field(self, role: str) -> Field:
        return self.extras.column(self.schema.roles[role]).field

    @property
    def by_column(self) -> Column | None:
        return self.extras.column(self.schema.roles["by"]) if "by" in self.schema.roles else None

    def training_queries(self) -> Queries:
        """The training table's own rows, those without a response included."""
        groups = None if (by := self.by_column) is None else by.values
        return self.schema.with_exposures(
            self.table.values, groups, lambda name: self.extras.column(name).values
        )

    def route(
        self, response: Response, queries: Queries, calibrated: bool = False
    ) -> Iterator[tuple[Fit, np.ndarray]]:
        """Each of a response's fits with the rows that it predicts.

        A group that has no fit of its own gets the overall one. New rows with gaps get a fit for
        their pattern where it predicts otherwise, or if its calibration is wanted.
        """
        for fit, rows in self._by_group(response, queries):
            if queries.is_new is None or not (calibrated or fit.reduces):
                yield fit, rows
                continue
            values = queries.values if len(rows) == len(queries.values) else queries.values[rows]
            for pattern, own in fit.gaps.patterns(values, calibrated):
                yield fit if pattern == Pattern() else fit.with_gaps(pattern), rows[own]

    def _by_group(self, response: Response, queries: Queries) -> Iterator[tuple[Fit, np.ndarray]]:
        fits = {fit.group: fit for fit in self.fits if fit.data.response.name == response.name}
        if queries.groups is None or not len(queries.values):
            yield fits[OVERALL], np.arange(len(queries.values))
            return
        groups = np.where(np.isin(queries.groups, list(fits)), queries.groups, OVERALL)
        order = np.argsort(groups, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
            yield fits[int(groups[rows[0]])], rows

    def apply(
        self,
        function: Callable[[Fit, Queries], Answer],
        response: Response,
        queries: Queries,
        calibrated: bool = False,
    ) -> Answer:
        """Call `function` on each fit's rows, and put its results back in the queries' order."""
        parts, positions = [], []
        for fit, rows in self.route(response, queries, calibrated):
            if len(rows) == len(queries.values):
                return function(fit, queries)
            parts.append(function(fit, queries.take(rows)))
            positions.append(rows)
        return join_in_order(parts, positions)

    def estimate(self, response: Response, queries: Queries) -> np.ndarray:
        """(m,) amounts or (m, classes) probabilities."""
        estimates = self.apply(lambda fit, part: fit.knn.estimate(part.values), response, queries)
        return to_amounts(estimates, queries.exposures)

    def predict(self, response: Response, queries: Queries) -> np.ndarray:
        """(m,) amounts or labels."""
        return response.restore(self.decide(response, queries))

    def decide(self, response: Response, queries: Queries) -> np.ndarray:
        """(m,) amounts or class codes."""
        if not response.classes:
            return self.estimate(response, queries)

        def codes(fit: Fit, part: Queries) -> np.ndarray:
            return fit.knn.estimate(part.values, finish=response.decide)

        return self.apply(codes, response, queries)

    def check(self) -> None:
        require(self.overall and len(self.extras) == len(self.table), "a part is missing")
        require(self.schema.fields == self.table.fields, "the schema has other columns")
        for codes in self.identifiers.values():
            require_array(codes, "f8", len(self.table), missing=True)
        require(set(self.schema.roles.values()) <= set(self.extras.names), "a role has no column")
        require(
            set(self.schema.multipliers) <= set(self.extras.names), "a multiplier has no column"
        )
        classes = {response.name: response.classes for response in self.responses}
        groups = len(self.role_field("by").levels) if "by" in self.schema.roles else 0
        for fit in self.fits:
            response = fit.data.response
            require(classes.get(response.name) == response.classes, "the fits' classes differ")
            require(fit.data.table.fields == self.table.fields, "the fits' columns differ")
            require(fit.data.rows[-1] < len(self.table), "a row is not in the table")
            require(OVERALL <= fit.group < groups, "a fit belongs to no group")


Results = dict[str, np.ndarray]  # by name, each with a row per query


class BatchOutput(NamedTuple):
    """Something to work out from a batch, the model's estimates for it, and any exposures."""

    read: Callable[[QueryBatch, np.ndarray, np.ndarray | None], Results]
    rules: Sequence[Rule] = ()  # others that the batch must serve, such as one with a larger k
    detail: Detail = Detail.POOLED


def model_outputs(
    model: KNN,
    queries: Queries,
    readouts: Sequence[BatchOutput],
    exclusion: Exclusion | None = None,
) -> Results:
    """The readouts' results, and as "estimate" the amounts or the class probabilities."""
    own = [model.learned.rule]
    results: Results = {}
    allocating = Lock()

    def read(batch: QueryBatch) -> None:
        estimates = next(model.estimates(own, batch))
        exposures = take_optional(queries.exposures, batch.queries)
        chunk = {"estimate": to_amounts(estimates, exposures)}
        for readout in readouts:
            chunk |= readout.read(batch, estimates, exposures)
        for name, part in chunk.items():
            with allocating:
                if name not in results:
                    results[name] = np.empty((len(queries.values), *part.shape[1:]), part.dtype)
            results[name][batch.queries] = part

    rules = [*own, *(rule for readout in readouts for rule in readout.rules)]
    detail = max((readout.detail for readout in readouts), default=Detail.POOLED)
    if len(queries.values):
        model.map_batches(read, queries.values, rules, exclusion, detail)
        return results
    # With no queries, one training row still shows what the results' names and shapes are.
    sample = Queries(model.data.table.values[:1], None, None)
    return {name: part[:0] for name, part in model_outputs(model, sample, readouts).items()}


def fit_outputs(
    fits: FitSet,
    response: Response,
    queries: Queries,
    readouts: Sequence[Callable[[Fit], BatchOutput]] = (),
    calibrated: bool = True,
) -> Results:
    """`model_outputs` for a table's rows, each by the fit that `FitSet.route` gives it."""

    def read(fit: Fit, part: Queries) -> Results:
        return model_outputs(fit.knn, part, [make(fit) for make in readouts])

    return fits.apply(read, response, queries, calibrated)


Found = tuple[np.ndarray, np.ndarray]


def nearest_rows(fits: FitSet, response: Response, queries: Queries | None, k: int | None) -> Found:
    """(m, k) distances and rows. Without queries: of each training row, among the others."""
    own = queries is None
    queries = fits.training_queries() if queries is None else queries
    k = fits.overall_fit(response).learned.rule.k if k is None else k
    routes = list(fits.route(response, queries))
    parts = [
        _among_others(fit.knn, queries.values[rows], rows, k)
        if own
        else _nearest(fit.knn, queries.values[rows], k)
        for fit, rows in routes
    ]
    positions = [rows for _, rows in routes]
    distances, neighbours = (join_in_order(part, positions) for part in zip(*parts, strict=True))
    return distances, neighbours


def _nearest(model: KNN, values: np.ndarray | None, k: int) -> Found:
    queries = None if values is None else model.learned.encoder.encode(values)
    if isinstance(model.index, WithinIndex):
        distances, positions = model.index.query_within(values, queries, k)
    else:
        distances, positions = model.index.query(queries, k)
    return distances, model.data.rows[positions]


def _among_others(model: KNN, values: np.ndarray, rows: np.ndarray, k: int) -> Found:
    """For rows of the training table, of which only some may be in the model's index."""
    inside, wanted = np.isin(rows, model.data.rows), np.isin(model.data.rows, rows)
    found = np.empty((len(rows), k)), np.empty((len(rows), k), np.int64)
    found[0][~inside], found[1][~inside] = _nearest(model, values[~inside], k)
    found[0][inside], found[1][inside] = (part[wanted] for part in _nearest(model, None, k))
    return found
