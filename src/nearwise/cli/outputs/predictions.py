"""The columns that `predict` adds, all from one search, and the workbook that it can write."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from nearwise import uncertainty
from nearwise.cli.inputs.options import ResultOptions
from nearwise.cli.inputs.queries import beside_input, for_response, prediction_columns
from nearwise.diagnostics.explain.far import far_readout
from nearwise.errors import InputError, notify
from nearwise.model.batches import join_rows
from nearwise.model.cases import Response
from nearwise.model.fit import Fit
from nearwise.model.fitset import FitSet, Queries
from nearwise.model.readout import Readout, Results, read_fits
from nearwise.space.frame import Frame, result_table
from nearwise.tables import Reading, typed_cells, write_workbook
from nearwise.tables.writing.xlsx import check_sheet_size

NEIGHBORS_LISTED = 10  # per row of a workbook; the rest of the weight gets one line per class
MOST_ROWS_WITH_NEIGHBORS = 20_000


class Predictions:
    """Predicts batches, and counts the rows that lie outside the training data."""

    def __init__(self, fits: FitSet, wanted: ResultOptions) -> None:
        self.fits, self._wanted = fits, wanted
        self._rows = self._far = 0
        self._flags: tuple[str, ...] = ()
        self._readouts: list[Callable[[Fit], Readout]] = [far_readout]
        if wanted.checks:
            from nearwise.diagnostics.explain.checks import FLAGS, flags_readout

            self._flags, self._readouts = FLAGS, [flags_readout]
        if wanted.interval is not None:
            uncertainty.check_level(wanted.interval, "interval")
            classifies = fits.settings.task == "classification"
            make = uncertainty.sets if classifies else uncertainty.intervals
            self._readouts.append(make(fits, wanted.interval))
        if wanted.lower is not None or wanted.upper is not None:
            if len(fits.responses) > 1:
                raise InputError("Limits belong to one target, but this model has several.")
            self._readouts.append(uncertainty.out_of_spec(fits, wanted.lower, wanted.upper))

    def beside(self, source: Reading, queries: Queries) -> pl.DataFrame:
        """The batch as it was written, followed by the new columns."""
        columns: dict[str, Any] = {}
        far = np.zeros(len(queries.values), bool)
        for response in self.fits.responses:
            results = read_fits(self.fits, response, queries, self._readouts)
            columns |= for_response(self.fits, response, self._columns(response, results))
            far |= results["far_from_data"]
        self._rows, self._far = self._rows + len(far), self._far + int(far.sum())
        return beside_input(source, columns)

    def notify_if_far(self) -> None:
        if self._far:
            advice = "" if self._flags else " --checks marks them."
            notify(
                f"Outside the training data, and so less sure: {self._far:,} of the "
                f"{self._rows:,} rows.{advice}"
            )

    def _columns(self, response: Response, results: Results) -> dict[str, Any]:
        columns = prediction_columns(response, results["estimate"], self._wanted.probabilities)
        if "interval" in results:
            columns["lower"], columns["upper"] = results["interval"].T
        if "set" in results:
            columns["prediction_set"] = _spell_sets(results["set"], response)
        if "out_of_spec" in results:
            columns["probability_out_of_spec"] = results["out_of_spec"]
        return columns | {flag: results[flag] for flag in self._flags}


def _spell_sets(members: np.ndarray, response: Response) -> Any:
    """(m, classes) booleans as "fail | retest"."""
    order = range(len(response.classes)) if response.ranks is None else np.argsort(response.ranks)
    labels = [
        pl.when(pl.Series(members[:, code])).then(pl.lit(str(response.classes[code])))
        for code in order
    ]
    return pl.select(pl.concat_str(labels, separator=" | ", ignore_nulls=True)).to_series()


def write_with_neighbors(
    predictions: Predictions, batches: Iterable[tuple[Reading, Frame]], path: Path
) -> None:
    """Write a workbook with a sheet of predictions and, for each target, one of neighbours."""
    from nearwise.diagnostics.explain.neighbors import neighbor_columns

    fits, parts, asked = predictions.fits, [], []
    for source, frame in batches:
        asked.append(fits.queries(frame))
        parts.append(typed_cells(predictions.beside(source, asked[-1]), source))
        check_sheet_size(sum(map(len, parts)), parts[0].width)
    sheets = {"predictions": pl.concat(parts, how="vertical_relaxed")}
    if len(sheets["predictions"]) > MOST_ROWS_WITH_NEIGHBORS:
        notify(f"Past {MOST_ROWS_WITH_NEIGHBORS:,} rows, a workbook has no sheet of neighbours.")
    else:
        queries = join_rows(asked)
        for number, response in enumerate(fits.responses, 1):
            columns = neighbor_columns(fits, response, queries, most=NEIGHBORS_LISTED, first=1)
            name = "neighbours" + f" {number}" * (len(fits.responses) > 1)
            sheets[name] = result_table(columns, "polars")
    write_workbook(sheets, path)
