"""A prediction with all that stands beside it in a table: rate, range, chances and flags."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nearwise.data.dataset import Response
from nearwise.data.frame import Frame
from nearwise.data.schema import Queries
from nearwise.diagnostics.extent import Extent, Unfamiliar
from nearwise.diagnostics.widening import widened_rows
from nearwise.errors import InputError, notify
from nearwise.evaluate import uncertainty
from nearwise.evaluate.out_of_fold import training_estimates
from nearwise.learn.fit import Fit
from nearwise.learn.fitset import BatchOutput, FitSet, Results, fit_outputs

Columns = dict[str, Any]


@dataclass
class BatchPredictor:
    """Predicts a table's batches, each from one search. Call `finish` after the last.

    `flags` gives a fit's readout of "far_from_data" or, with `checks`, of all three flags.
    """

    fits: FitSet
    extent: Extent
    flags: Callable[[Fit], BatchOutput]
    probabilities: bool = False
    interval: float | None = None
    lower: float | None = None
    upper: float | None = None
    checks: bool = False
    estimates_only: bool = False  # as on a cluster, where nothing else can be read off a search
    _rows: int = field(default=0, init=False)
    _far: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        self._readouts = [] if self.estimates_only else self._wanted_readouts()
        self._unfamiliar = Unfamiliar(self.extent)

    def predict(self, frame: Frame) -> dict[str, Columns]:
        """By response, the new columns. "prediction_set" is (rows, classes) booleans."""
        fits, columns, queries = self.fits, {}, self.fits.schema.queries(frame)
        calibrated = any(each is not None for each in (self.interval, self.lower, self.upper))
        far = np.zeros(frame.height, bool)
        self._unfamiliar.add(queries.values)
        for response in fits.responses:
            if self._readouts:
                results = fit_outputs(fits, response, queries, self._readouts, calibrated)
                far |= results["far_from_data"]
            else:
                results = {"estimate": fits.estimate(response, queries)}
            columns[response.name] = prediction_columns(
                response, queries, results, self.probabilities
            )
            if fits.params.within:
                columns[response.name]["widened"] = widened_rows(fits, response, queries)
            if self.checks:
                from nearwise.diagnostics.explain.explainer import FLAGS

                columns[response.name] |= {flag: results[flag] for flag in FLAGS}
        self._rows, self._far = self._rows + len(far), self._far + int(far.sum())
        return columns

    def finish(self) -> None:
        """Say which columns and how many rows were unlike the training table's."""
        self._unfamiliar.notify()
        if self._far == self._rows == 1:
            notify("far_from_data", "This row is outside the training data, and so less sure.")
        elif self._far:
            notify(
                "far_from_data",
                f"Outside the training data, and so less sure: {self._far:,} of the "
                f"{self._rows:,} rows.",
                remedy="" if self.checks else "--checks marks them.",
            )

    def _wanted_readouts(self) -> list[Callable[[Fit], BatchOutput]]:
        fits, readouts = self.fits, [self.flags]
        if self.interval is not None:
            uncertainty.check_level(self.interval, "interval")
            make = (
                uncertainty.sets if fits.params.task == "classification" else uncertainty.intervals
            )
            readouts.append(make(fits, self.interval))
        if self.lower is not None or self.upper is not None:
            if len(fits.responses) > 1:
                raise InputError("Limits belong to one target, but this model has several.")
            readouts.append(uncertainty.out_of_spec(fits, self.lower, self.upper))
        return readouts


def out_of_fold_columns(fits: FitSet) -> dict[str, Columns]:
    """By response, each training row as predicted from the others."""
    queries = fits.training_queries()
    return {
        r.name: prediction_columns(
            r, queries, {"estimate": training_estimates(fits, r)}, probabilities=True
        )
        for r in fits.responses
    }


def prediction_columns(
    response: Response, queries: Queries, results: Results, probabilities: bool
) -> Columns:
    estimates = results["estimate"]
    columns = {"prediction": response.restore(response.decide(estimates))}
    if queries.at_risk is not None:
        columns["rate"] = estimates / np.where(queries.at_risk > 0, queries.at_risk, np.nan)
    if probabilities and response.classes:
        labels = response.field.levels
        columns |= {f"probability_{label}": p for label, p in zip(labels, estimates.T, strict=True)}
    if "interval" in results:
        columns["lower"], columns["upper"] = results["interval"].T
    if "set" in results:
        columns["prediction_set"] = results["set"]
    if "out_of_spec" in results:
        columns["probability_out_of_spec"] = results["out_of_spec"]
    return columns
