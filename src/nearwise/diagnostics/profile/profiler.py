"""One response's predictions for made-up settings, with whether the data support them."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nearwise.data import geohash
from nearwise.data.dataset import Response
from nearwise.data.exposure import read_amounts
from nearwise.data.frame import Frame
from nearwise.data.sampling import shuffle_rows
from nearwise.data.schema import Queries
from nearwise.data.table import Field, Table, spans
from nearwise.diagnostics.explain.far import FarCheck
from nearwise.diagnostics.predictions import Columns, prediction_columns
from nearwise.diagnostics.profile.support import Support, without_wild_values
from nearwise.errors import InputError, unknown_name
from nearwise.evaluate import uncertainty
from nearwise.learn.fit import Fit
from nearwise.learn.fitset import FitSet, Results, fit_outputs

_SAMPLE_ROWS = 4_000  # stand for a larger table, so that judging support takes milliseconds
MAX_COLUMNS = 1_000  # judging a setting's support costs the square of the columns


class Case(NamedTuple):
    """A value for every column that the model needs."""

    settings: np.ndarray  # a row of `Profiler.sample`
    amounts: dict[str, float]  # any exposure and offset
    given: frozenset[str]  # the names of the fields that the user set


class Profiler:
    """Settings are rows of the predictors and, after those, of any `by` column."""

    def __init__(self, fits: FitSet, response: Response, far: Callable[[Fit], FarCheck]) -> None:
        self.fits, self.response, self._far = fits, response, far
        data, by = fits.overall_fit(response).knn.data, fits.by_column
        table = data.table
        if by is not None and by.field.name not in table.names:
            table = table.with_column(by.field, by.values[data.rows])
        order = shuffle_rows(table.values, seed=fits.params.random_state)
        self.sample = without_wild_values(table.take(order[:_SAMPLE_ROWS]))
        self.fields, self.time = table.fields, fits.schema.roles.get("time")
        self.seen = [np.unique(column[~np.isnan(column)]) for column in self.sample.heads.T]
        self._typical = np.zeros(table.values.shape[1])
        for position, (field, column) in enumerate(zip(table.fields, table.heads.T, strict=True)):
            self._typical[position] = _typical(field, column, field.name == self.time)
        roles = {fits.schema.roles.get(role, "") for role in ("exposure", "offset")} - {""}
        self._amounts = {
            name: _typical(Field(name, "number"), fits.extras.column(name).values[data.rows])
            for name in sorted(roles - set(table.names))
        }
        if "offset" not in fits.schema.roles:  # so that the prediction is the rate
            self._amounts = dict.fromkeys(self._amounts, 1.0)

    @cached_property
    def support(self) -> Support:
        """It does not judge the time, since new cases come after the training rows."""
        return Support(self.sample, [self.time or ""], self.fits.params.n_jobs)

    def check_width(self) -> None:
        if len(self.fields) > MAX_COLUMNS:
            raise InputError(
                f"Settings can be tried for up to {MAX_COLUMNS:,} predictors, but the model has "
                f"{len(self.fields):,}. Fit one on the columns that matter most."
            )

    def case(self, given: Any, strict: bool = False) -> Case:
        """Read one row. Columns that it lacks are typical. If `strict`, it may have no others."""
        settings, amounts = self._typical.copy(), dict(self._amounts)
        if (frame := self._frame(given)) is None:
            return Case(settings, amounts, frozenset())
        needed = self.fits.schema.needed
        known = needed if strict else [*self.fits.schema.inputs, self.response.name]
        # A whole row may bring other columns along, but beside a part they may be misspellings.
        unknown = [name for name in frame.names if name not in known]
        absent = set(needed) - {*frame.names, *(f.name for f in self.fields if f.width)}
        if unknown and (strict or absent):
            raise unknown_name("predictor", unknown[0], needed)
        chosen = [j for j, f in enumerate(self.fields) if set(f.inputs) & set(frame.names)]
        fields, cells = [self.fields[j] for j in chosen], spans(self.fields)
        if fields:
            places = [*chosen, *(cell for j in chosen for cell in cells[j][1:])]
            settings[places] = frame.conform(fields)[0]
        for name in amounts.keys() & frame.names:
            amounts[name] = read_amounts(frame, name, self.fits.schema.missing)[0]
        return Case(settings, amounts, frozenset(field.name for field in fields))

    def _frame(self, given: Any) -> Frame | None:
        schema = self.fits.schema
        if hasattr(given, "iloc") and given.ndim == 1:  # a row of a pandas table
            given = given.to_dict()
        if given is None or isinstance(given, Mapping):
            if not given:
                return None
            scalars = (given.get(f.name, 0) for f in self.fields if f.kind != "vector")
            is_table = any(map(np.ndim, scalars))  # columns of one value each
            frame = Frame(dict(given) if is_table else [given], lambda _: "The case")
        else:
            is_row = isinstance(given, list | tuple | np.ndarray) and len(given) > 0
            is_row = is_row and np.ndim(given[0]) == 0 and not isinstance(given[0], Mapping)
            frame = given if isinstance(given, Frame) else Frame([given] if is_row else given)
        if frame.height != 1:
            raise InputError(f"A case is one row, but this table has {frame.height:,}. Choose one.")
        if not frame.named or not (schema.named or set(frame.names) & set(schema.inputs)):
            frame.match(schema.inputs, named=False)
        return frame

    def queries(self, settings: np.ndarray, case: Case) -> Queries:
        schema, names = self.fits.schema, self.sample.names

        def read(name: str) -> np.ndarray:
            if name in names:
                return settings[:, names.index(name)].copy()
            return np.full(len(settings), case.amounts[name])

        values = np.delete(settings, range(len(schema.fields), len(names)), axis=1)
        groups = None if schema.by is None else read(schema.by.name)
        queries = schema.with_exposures(np.ascontiguousarray(values), groups, read)
        return queries._replace(is_new=np.ones(len(values), bool))

    def predict(
        self,
        settings: np.ndarray,
        case: Case,
        level: float | None,
        limits: tuple[float | None, float | None] = (None, None),
    ) -> Results:
        """From one search: `fit_outputs`' results, "remoteness" and "supported"."""
        readouts: list[uncertainty.Maker] = [lambda fit: self._far(fit).readout()]
        if level is not None and not self.response.classes:
            readouts.append(uncertainty.intervals(self.fits, level))
        if limits != (None, None):
            readouts.append(uncertainty.out_of_spec(self.fits, *limits))
        queries = self.queries(settings, case)
        found = fit_outputs(self.fits, self.response, queries, readouts, len(readouts) > 1)
        unseen = (settings[:, [j for j, f in enumerate(self.fields) if f.has_levels]] < 0).any(1)
        remoteness = self.support.remoteness(settings) + (found["distant"] | unseen)
        return found | {"remoteness": remoteness, "supported": remoteness <= 1}

    def columns(self, settings: np.ndarray, case: Case, found: Results) -> Columns:
        """What `predict` found, named as in every other table of predictions."""
        columns = prediction_columns(self.response, self.queries(settings, case), found, True)
        return columns | {"supported": found["supported"]}

    def restored(self, settings: np.ndarray, case: Case) -> Columns:
        """The settings as the user's columns. A text or a vector cannot be restored."""
        columns = user_columns(Table(self.fields, settings))
        return columns | {name: np.full(len(settings), x) for name, x in case.amounts.items()}


def user_columns(table: Table) -> Columns:
    """A table's columns as they were given, less its texts and vectors."""
    columns: Columns = {}
    for field, values in zip(table.fields, table.heads.T, strict=True):
        if field.kind == "place":
            columns |= dict(zip(field.sources, geohash.decode(values).T, strict=True))
        elif not field.width:
            columns[field.name] = field.restore(values)
    return columns


def _typical(field: Field, values: np.ndarray, is_time: bool = False) -> float:
    """The median, the commonest level, the most central place or the latest time; no text."""
    if field.width or not len(present := np.sort(values[~np.isnan(values)])):
        return np.nan
    if field.kind == "place":
        return present[geohash.km_between(present, geohash.centre(present)).argmin()]
    if is_time or field.is_quantity:
        return present[-1 if is_time else len(present) // 2]
    counts = np.bincount(present.astype(np.int64))
    # Most rows of a column of remarks have none, and no remark is typical of those.
    return np.nan if len(present) < len(values) / 2 else float(counts.argmax())
