"""New rows with *gaps*: blanks that training could not learn from, and levels that it never saw.

Rows that share a pattern of gaps share a calibration and, for an automatic model, a reduced model.
Each pattern takes time to prepare, so gaps that hardly matter are left out of it. A wide table
could still have a pattern for every row, so there only the *major* columns are told apart. Gaps in
the others are imputed, and calibrated by their total cost.
"""

from collections.abc import Iterator
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from nearwise.data.dataset import Dataset
from nearwise.data.sampling import sample_rows, shuffle_rows
from nearwise.data.table import UNSEEN, Table
from nearwise.knn.model import KNN
from nearwise.learn.nested_cv import Fitted

MIN_BLANKS = 10  # fewer cannot show that being blank tells anything
# Training learns what a blank means from this share of the rows, kept within these counts.
_LEARNED_SHARE, _LEARNED_BLANKS = 0.1, (50, 200)
_INFORMATIVE = 3.3  # standard errors, which chance passes once in a thousand
_NEGLIGIBLE = 0.08  # a rise in the squared error that costs a 90% interval about one point
_PROBE_ROWS, _MIN_PROBE_CLASS_ROWS = 1_000, 50  # which fix a coverage to one point, and to four
_MAX_NEIGHBOR_ROWS = 30_000  # of a reduced model, whose noise more rows would hardly average away
_MAX_CACHED_PATTERNS, _MAX_CACHED_CELLS = 256, 30_000_000  # which bound the memory
_MAX_NARROW_COLUMNS = 8  # have at most 256 patterns of blanks, so all of them are major
_MAX_MAJOR, _MAJOR_SHARE = 3, 0.1  # columns of an automatic model, and their share of its distance
_MAJOR_COST = 0.25  # for a textbook model, whose distance says nothing of what matters
_SEVERITY_STEP = 1.3  # in the squared error, so that a rounded width is within 7%
_KINDS = _UNSEEN, _BLANK, _LEARNED = 1, 2, 3


class Pattern(NamedTuple):
    """What is told apart about a row's gaps."""

    gaps: tuple[tuple[int, bool], ...] = ()  # each one's column, and whether it is an unseen level
    imputed: bool = False  # whether an automatic model has minor gaps to impute
    severity: int = 0  # minor gaps multiply the squared error by _SEVERITY_STEP to this power
    blanks: tuple[int, ...] = ()  # learned ones, in a row with more than training can speak for

    @property
    def needs_calibration(self) -> bool:
        return bool(self.gaps or self.severity or self.blanks)


class Gaps:
    """How one fit answers rows with gaps. If it `reduces`, they have models of their own."""

    def __init__(self, fit: Fitted, reduces: bool) -> None:
        self._fit, self._reduces = fit, reduces
        cells = len(fit.pool) * (len(fit.data.table.fields) + len(fit.learned.encoder.owners))
        self.capacity = _MAX_CACHED_PATTERNS  # how many patterns' models are kept for later calls
        # A sample would lose most of the few rows that `within` allows.
        self._max_rows = len(fit.pool) if fit.params.within else _MAX_NEIGHBOR_ROWS
        if reduces:
            cells = min(cells, cells // len(fit.pool) * self._max_rows)
            self.capacity = min(self.capacity, 1 + _MAX_CACHED_CELLS // cells)
        self._model = lru_cache(self.capacity)(self._build_model)
        self._cost = cache(self._measure_cost)

    def patterns(
        self, values: np.ndarray, calibrated: bool
    ) -> Iterator[tuple[Pattern, np.ndarray]]:
        """Divide (m, predictors) rows by pattern. Severity and blanks are only if `calibrated`."""
        values = values[:, : len(self._fit.data.table.fields)]
        unseen = self._unseen_levels(values)
        gaps = np.isnan(values) | unseen
        if not gaps.any():
            yield Pattern(), np.arange(len(values))
            return
        # Rows that are mostly gaps share their few neighbours, so there every gap counts.
        mostly = 2 * gaps.sum(axis=1, keepdims=True) > gaps.shape[1]
        columns = np.flatnonzero(gaps.any(axis=0))
        gaps, unseen = gaps[:, columns], unseen[:, columns]
        learned = gaps & ~unseen & [self._is_learned(column) for column in columns.tolist()]
        unusual = mostly & calibrated & (gaps.sum(axis=1, keepdims=True) > self._usual_blanks)
        gaps &= ~learned
        minor = gaps & ~mostly & [not self._is_major(column) for column in columns.tolist()]
        # A row's cheapest gaps are passed over, for as long as they are negligible together.
        costs = self._costs(columns, gaps & ~minor & ~mostly, unseen)
        order = np.argsort(costs, axis=1, kind="stable")
        totals = np.take_along_axis(costs, order, 1).cumsum(axis=1)
        counted = (np.take_along_axis(totals, order.argsort(axis=1), 1) > _NEGLIGIBLE) | mostly
        minor_costs = self._costs(columns, minor & calibrated, unseen).sum(axis=1)
        severities = np.rint(np.log1p(minor_costs) / np.log(_SEVERITY_STEP))
        kinds = np.select([counted & unseen & gaps, counted & gaps, learned & unusual], _KINDS)
        codes = np.column_stack([kinds, minor.any(axis=1) & self._reduces, severities])
        order = np.lexsort(codes.T)
        for rows in np.split(order, np.flatnonzero(np.diff(codes[order], axis=0).any(axis=1)) + 1):
            *own, imputed, severity = codes[rows[0]].tolist()
            pairs = list(zip(columns.tolist(), own, strict=True))
            told = tuple((c, kind == _UNSEEN) for c, kind in pairs if kind in (_UNSEEN, _BLANK))
            blanks = tuple(c for c, kind in pairs if kind == _LEARNED)
            yield Pattern(told, bool(imputed), int(severity), blanks), rows

    def model(self, pattern: Pattern) -> KNN:
        """The model that predicts rows of this pattern."""
        absent = tuple(c for c, unseen in pattern.gaps if not (unseen and c in self._often_new))
        if not (self._reduces and (absent or pattern.imputed)):
            return self._fit.knn
        return self._model(absent, pattern.imputed)

    @cached_property
    def _often_new(self) -> set[int]:
        """The columns with so many levels of one row that the folds met new levels.

        Trees and probabilities allow for those already, and a reduced model would do worse.
        """
        if not (self._fit.data.response.classes or self._fit.learned.has_trees):
            return set()
        table, found = self._fit.knn.data.table, set()
        enough = _enough_to_learn(len(table))
        for column, field in enumerate(table.fields):
            if len(field.levels) >= enough:
                counts = np.unique(table.values[:, column], return_counts=True)[1]
                if np.count_nonzero(counts == 1) >= enough:
                    found.add(column)
        return found

    def probe_with(self, pattern: Pattern) -> Dataset:
        """Training rows with these gaps, each with minor ones at random up to their severity."""
        probe = self._probe
        values = probe.table.values.copy()
        for column, is_unseen in pattern.gaps:
            values[:, column] = UNSEEN if is_unseen else np.nan
        values[:, list(pattern.blanks)] = np.nan
        if pattern.severity:
            wanted = _SEVERITY_STEP**pattern.severity - 1
            minor = np.array([c for c in range(len(probe.table.fields)) if not self._is_major(c)])
            costs = np.array([self._cost(column, False) for column in minor.tolist()])
            costs[costs > 2 * wanted] = 0.0
            draws = np.tile(np.arange(len(minor)), (len(probe), 1))
            draws = np.random.default_rng(0).permuted(draws, axis=1)
            drawn = costs[draws]
            rows, turns = np.nonzero((drawn > 0) & (drawn.cumsum(axis=1) - drawn / 2 <= wanted))
            shuffled = shuffle_rows(self._used(probe.table), probe.outcomes)
            values[shuffled[rows], minor[draws[rows, turns]]] = np.nan
        return replace(probe, table=Table(probe.table.fields, values))

    @cached_property
    def reduced_rows(self) -> np.ndarray:
        """The positions, in the fit's data, of a reduced model's neighbours."""
        data = self._fit.knn.data
        return self._fit.pool[sample_rows(self._max_rows, self._used(data.table), data.outcomes)]

    def _used(self, table: Table) -> np.ndarray:
        """The values to sample rows by. A text that the model ignores must not change the draw."""
        reads = self._fit.learned.encoder.reads
        return table.without(
            [j for j, f in enumerate(table.fields) if f.width and not reads(j)]
        ).values

    def _build_model(self, absent: tuple[int, ...], imputed: bool) -> KNN:
        from nearwise.learn.reduced import imputing_model, reduced_model

        fit = self._fit
        if not imputed:
            return reduced_model(fit.knn, fit.data.take(self.reduced_rows), absent, self._probe)
        columns = [c for c in range(len(fit.data.table.fields)) if not self._is_learned(c)]
        model = self._model(absent, False) if absent else fit.knn
        return imputing_model(model, columns, self._probe.table)

    def _unseen_levels(self, values: np.ndarray) -> np.ndarray:
        """(m, predictors) which values are levels that the fit has no effect for."""
        columns, starts, seen = self._seen_levels
        unseen = np.zeros(values.shape, bool)
        if len(columns):
            # Each column's flags are for a blank, for UNSEEN, and then for its levels.
            codes = np.fmax(values[:, columns], UNSEEN - 1).astype(np.int64)
            unseen[:, columns] = ~seen[starts + codes]
        return unseen

    @cached_property
    def _seen_levels(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The columns with levels, where each one's code 0 is in the flags, and the flags."""
        table, columns, flags = self._fit.data.table, [], []
        for column, field in enumerate(table.fields):
            if field.has_levels:
                codes = table.values[self._fit.taught, column]
                seen = np.isin(np.arange(len(field.levels)), codes)
                columns.append(column)
                # An ordered level has its place between the others, whether or not a row has it.
                flags.append(np.append([True, False], seen | (field.kind == "ordered")))
        starts = np.cumsum([2, *map(len, flags)])[:-1]
        return np.array(columns, np.int64), starts, np.concatenate([np.zeros(0, bool), *flags])

    @cached_property
    def _probe(self) -> Dataset:
        """Training rows to try gaps on: as many of each class, weighted to stand for them all."""
        data = self._fit.knn.data
        usable = np.flatnonzero(data.excluded_from(data).allows_any())
        data = data.take(usable) if len(usable) else data
        classes = len(data.response.classes)
        strata = data.outcomes.astype(np.int64) if classes else np.zeros(len(data), np.int64)
        most = max(_PROBE_ROWS // max(1, classes), _MIN_PROBE_CLASS_ROWS)
        sizes = np.bincount(strata)
        order = shuffle_rows(self._used(data.table), data.outcomes)
        order = order[np.argsort(strata[order], kind="stable")]
        chosen = [members[:most] for members in np.split(order, np.cumsum(sizes)[:-1])]
        weights = data.weights * np.maximum(sizes / most, 1)[strata]
        return replace(data, weights=weights).take(np.sort(np.concatenate(chosen)))

    # How much a gap matters

    def _is_major(self, column: int) -> bool:
        if len(self._fit.data.table.fields) <= _MAX_NARROW_COLUMNS:
            return True
        return column in self._leading if self._reduces else self._cost(column, False) > _MAJOR_COST

    @cached_property
    def _leading(self) -> list[int]:
        from nearwise.learn.automatic import importances

        shares = importances(self._fit.learned.encoder, self._probe.table)
        best = np.argsort(-shares, kind="stable")[:_MAX_MAJOR]
        return best[shares[best] >= _MAJOR_SHARE].tolist()

    def _is_learned(self, column: int) -> bool:
        return self._blanks[column] >= MIN_BLANKS and not self._cost(column, False)

    @cached_property
    def _blanks(self) -> np.ndarray:
        """(predictors,) how many of the neighbours are blank."""
        return np.isnan(self._fit.knn.data.table.values).sum(axis=0)

    @cached_property
    def _usual_blanks(self) -> int:
        """The most blanks in one row that enough of the neighbours have, to have learned from."""
        counts = np.sort(np.isnan(self._fit.knn.data.table.values).sum(axis=1))
        return int(counts[-1 - min(int(_LEARNED_SHARE * len(counts)), _LEARNED_BLANKS[0])])

    def _costs(self, columns: np.ndarray, gaps: np.ndarray, unseen: np.ndarray) -> np.ndarray:
        """(m, columns) the cost of each of these gaps, and 0 elsewhere."""
        costs = np.zeros(gaps.shape)
        for is_unseen in (False, True):
            found = gaps & (unseen == is_unseen)
            for place in np.flatnonzero(found.any(axis=0)):
                costs[found[:, place], place] = self._cost(int(columns[place]), is_unseen)
        return costs

    def _measure_cost(self, column: int, is_unseen: bool) -> float:
        """The share by which a gap raises the squared error. It is 0 only for learned blanks."""
        model, blanks = self._fit.knn.additive, 0 if is_unseen else self._blanks[column]
        if blanks >= _enough_to_learn(len(model.data)):
            return 0.0
        usual = self._usual_errors
        errors = _errors(model, self.probe_with(Pattern(((column, is_unseen),))))
        # A few wild outcomes must not hide what happens to the rest.
        sizes = np.abs([usual, errors]).sum(axis=2)
        before, after = np.minimum(sizes, np.quantile(sizes[1], 0.95)).mean(axis=1)
        cost = (after / (before + 1e-3 * after)) ** 2 - 1 if after else 0.0
        if self._reduces:  # in noisy data, a gap can undo the signal and barely raise the error
            signal = (_actual(model, self._probe) - usual).var(axis=0).sum()
            moved = np.square(errors - usual).sum(axis=1).mean()
            cost = max(cost, moved / (signal + 1e-3 * moved) if moved else 0.0)
        if blanks < MIN_BLANKS or cost <= 0:
            return max(cost, 1e-9)
        return 0.0 if self._is_informative(column) else cost

    def _is_informative(self, column: int) -> bool:
        """Whether rows that were blank in training err otherwise than rows that are made blank."""
        pattern, data, probe = Pattern(((column, False),)), self._fit.knn.data, self._probe
        model = self.model(pattern).additive
        blank = data.take(np.flatnonzero(np.isnan(data.table.values[:, column])))
        errors = _errors(model, self.probe_with(pattern))
        mean = np.average(errors, axis=0, weights=probe.weights)
        variance = np.average((errors - mean) ** 2, axis=0, weights=probe.weights)
        shift = _errors(model, blank).mean(axis=0) - mean
        chance = _INFORMATIVE**2 * variance * (1 / len(blank) + 1 / len(probe))
        return bool((shift**2 > chance).any())

    @cached_property
    def _usual_errors(self) -> np.ndarray:
        return _errors(self._fit.knn.additive, self._probe)


def _errors(model: KNN, data: Dataset) -> np.ndarray:
    """Leave-one-out errors: (m, 1) of amounts or rates, or (m, classes) of probabilities."""
    return _actual(model, data) - model.estimate_training_rows(data).reshape(len(data), -1)


def _actual(model: KNN, data: Dataset) -> np.ndarray:
    values, classes = data.votes(model.params)[0][:, None], len(data.response.classes)
    return (values == np.arange(classes)).astype(float) if classes else values


def _enough_to_learn(rows: int) -> float:
    """How many of so many rows must have a gap, for training to learn what it means."""
    return float(np.clip(_LEARNED_SHARE * rows, *_LEARNED_BLANKS))
