"""A second opinion on each outcome: the automatic models' additive trend, cross-fitted.

Neighbours are poor judges where columns are many or the signal is faint, which is where a trend is
good. A model's own cannot serve: a textbook model has none, and an automatic one's has seen the
very outcomes in question. So each row gets the trend that was fitted without its fold.
"""

import numpy as np
from msgspec.structs import replace

from nearwise.model.cases import Cases
from nearwise.model.corrections import softmax
from nearwise.model.settings import Settings
from nearwise.selection.automatic.blas import serial_blas
from nearwise.selection.automatic.sample import draw_sample
from nearwise.selection.automatic.trend import fit_trend
from nearwise.space.hashing import hash_rows
from nearwise.space.table import Field, Table

FEWEST_FOR_TREND = 20  # rows
_BLOCK_CELLS = 1 << 20
_OF_CLASSES, _OF_AMOUNTS = (
    Settings(task="classification"),
    Settings(task="regression", loss="huber"),
)


class CrossTrend:
    """Fitted to some cases' classes or, robustly, to their amounts. Every row counts alike."""

    def __init__(self, cases: Cases, folds: int = 3) -> None:
        """With one fold, the trend is fitted once, and has seen every outcome."""
        table = _predictors(cases, np.arange(len(cases)))
        plain = replace(cases, table=table, weights=np.ones(len(cases)), exposures=None)
        sample = draw_sample(plain, _OF_CLASSES if cases.response.classes else _OF_AMOUNTS)
        own = _folds_of(cases, sample.rows, sample.positions, folds)
        kept = [np.flatnonzero((own != fold) | (own == fold).all()) for fold in range(folds)]
        with serial_blas():
            self._sample, self._trends = sample, [fit_trend(sample, rows) for rows in kept]

    def at(self, cases: Cases, rows: np.ndarray) -> np.ndarray:
        """(rows, classes) probabilities, or (rows,) amounts, at these positions of any cases."""
        blocks = np.array_split(rows, 1 + len(rows) * len(cases.table.fields) // _BLOCK_CELLS)
        linear, sample = np.vstack([self._linear(cases, block) for block in blocks]), self._sample
        return softmax(linear) if sample.n_classes else sample.centre + sample.unit * linear[:, 0]

    def _linear(self, cases: Cases, rows: np.ndarray) -> np.ndarray:
        positions = self._sample.knots.locate(_predictors(cases, rows).values)
        own = _folds_of(cases, rows, positions, len(self._trends))
        linear = np.empty((len(rows), max(self._sample.n_classes, 1)))
        for fold, trend in enumerate(self._trends):
            linear[own == fold] = trend.curves.at(positions[own == fold]) + trend.constant
        return linear


def _folds_of(cases: Cases, rows: np.ndarray, positions: np.ndarray, folds: int) -> np.ndarray:
    """A group stays together, and so do copies. Units and the order of columns have no part."""
    if cases.separation == "groups" or cases.has_groups_in_time:
        return cases.units[rows] % folds
    return hash_rows(np.sort(positions, axis=1)) % np.uint64(folds)


def _predictors(cases: Cases, rows: np.ndarray) -> Table:
    """The table's columns, and then the exposure if there is one."""
    table = cases.table.take(rows)
    if cases.exposures is None:
        return table
    values = np.column_stack([table.values, np.log(cases.exposures[rows])])
    return Table((*table.fields, Field("exposure", "number")), values)
