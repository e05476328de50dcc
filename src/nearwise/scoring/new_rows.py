"""Predictions of a new table, set beside its true outcomes."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from nearwise.errors import listed, notify
from nearwise.fitting.exposure import at_risk_only
from nearwise.model.cases import Cases, Response
from nearwise.model.fit import Fit
from nearwise.model.fitset import FitSet, Queries, read_amounts
from nearwise.scoring.evaluation import Predicted
from nearwise.space.frame import Frame
from nearwise.space.hashing import hash_rows
from nearwise.space.table import UNSEEN, Column, Field


class NewRows:
    """Predicts a table's batches for scoring. Call `finish` after the last."""

    def __init__(self, fits: FitSet) -> None:
        self._fits, self._seen = fits, _SeenRows(fits.overall[0].cases)

    def predict(
        self, frame: Frame, targets: Sequence[tuple[Frame, str]], weights: np.ndarray
    ) -> list[Predicted]:
        """Each response's predictions, beside the column of `targets` that has the truth."""
        fits, queries = self._fits, self._fits.queries(frame)
        results: list[Predicted] = []
        amounts = {
            role: Column(Field(name, "number"), read_amounts(frame, name))
            for role, name in fits.roles.items()
            if role in ("exposure", "offset")
        }
        for response, target in zip(fits.responses, targets, strict=True):
            actual = at_risk_only(frame, amounts, response, read_actual(*target, response))
            if not results:
                self._seen.add(queries.values, actual)
            results.append(_predict(fits, response, queries, actual, weights))
        return results

    def finish(self) -> None:
        self._seen.notify_if_many()


def read_weights(fits: FitSet, frame: Frame, name: str | None) -> np.ndarray:
    """The named column, or else the one that weighted the training rows, if the table has it."""
    usual = fits.roles.get("weight")
    if name is None and usual in frame.names:
        name = usual
    elif name is None and usual:
        notify("The training rows were weighted, but these have no weights, so all count the same.")
    return read_amounts(frame, frame.resolve(name)) if name else np.ones(frame.height)


def read_actual(frame: Frame, name: str, response: Response) -> np.ndarray:
    """A new table's column `name` as outcomes of this response."""
    actual = frame.conform([replace(response.field, name=name)])[:, 0]
    if response.classes and len(unseen := np.flatnonzero(actual == UNSEEN)):
        labels = dict.fromkeys(frame.cells(name, unseen[:1000]))
        notify(
            f"{len(unseen):,} rows have a class that training lacked ({listed(labels, 5)}). "
            "They count as misclassified."
        )
    return actual


def _predict(
    fits: FitSet, response: Response, queries: Queries, actual: np.ndarray, weights: np.ndarray
) -> Predicted:
    """Predict the rows of a new table that have an outcome and a weight."""
    usable = ~np.isnan(actual) & (weights > 0)
    rows = np.flatnonzero(usable)
    queries = queries if usable.all() else queries.take(rows)
    estimates = fits.apply(lambda fit, part: fit.model.estimate(part.values), response, queries)

    def prior(fit: Fit, part: Queries) -> np.ndarray:
        return np.broadcast_to(fit.model.training.prior, (len(part.values), *estimates.shape[1:]))

    baseline = fits.apply(prior, response, queries)
    return Predicted(
        rows, actual[rows], estimates, baseline, weights[rows], queries.exposures, queries.at_risk
    )


class _SeenRows:
    """Counts the rows of a new table that are training rows, which would flatter its scores."""

    def __init__(self, cases: Cases) -> None:
        self._known, counts = np.unique(
            hash_rows(cases.table.values, cases.outcomes), return_counts=True
        )
        self._by_chance = counts[counts > 1].sum() / len(
            cases
        )  # as training rows repeat each other
        self._seen = self._rows = 0

    def add(self, values: np.ndarray, actual: np.ndarray) -> None:
        hashes = hash_rows(values, actual)
        nearest = self._known.take(np.searchsorted(self._known, hashes), mode="clip")
        self._seen += int((nearest == hashes).sum())
        self._rows += len(hashes)

    def notify_if_many(self) -> None:
        if self._seen > (self._by_chance + 0.1) * self._rows + 5:
            notify(
                f"{self._seen:,} of these {self._rows:,} rows are training rows. Each is its own "
                "nearest neighbour, which flatters the scores. Evaluate on new rows only."
            )
