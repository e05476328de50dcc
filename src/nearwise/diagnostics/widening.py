"""Which cases had too few comparables under `within`, and the limits that they got instead."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from nearwise.data.dataset import Response
from nearwise.data.schema import Queries
from nearwise.errors import notify
from nearwise.io.text import quoted
from nearwise.knn.within import UNITS, WithinIndex
from nearwise.learn.fit import Fit
from nearwise.learn.fitset import FitSet, Results
from nearwise.search import Exclusion
from nearwise.wording import counted, limits_in_words


def applied_limits(fit: Fit, queries: Queries, exclusion: Exclusion | None = None) -> Results:
    """The flag "widened", and each limit as it applied, or NaN. Nothing without `within`."""
    if not (within := fit.params.within):
        return {}
    index = cast(WithinIndex, fit.knn.index)
    limits = index.limits(queries.values, exclusion)
    shown = zip(UNITS, np.where(np.isinf(limits), np.nan, limits).T, strict=True)
    return {"widened": index.are_widened(limits)} | {
        f"within_{unit}": column for unit, column in shown if unit in within
    }


def widened_rows(fits: FitSet, response: Response, queries: Queries) -> np.ndarray:
    """(m,) whether each new row's limits are widened. The model must have `within`."""
    return fits.apply(applied_limits, response, queries)["widened"]


def notify_if_widened(fits: FitSet, queries: Queries) -> None:
    """For results that have no room for a flag: a notice whose `rows` are the flagged ones."""
    if not (within := fits.params.within):
        return
    flags = np.any([widened_rows(fits, response, queries) for response in fits.responses], axis=0)
    if len(rows := np.flatnonzero(flags)):
        notify(
            "widened",
            f"The limits were widened for {len(rows):,} of {counted(len(flags), 'row')}, for lack "
            f"of comparables {limits_in_words(within)}.",
            rows=rows,
        )


def limit_sentences(fit: Fit, values: np.ndarray, checks: dict[str, float]) -> Iterator[str]:
    """The limits on the comparables of one case, which has these (1, fields) values and checks."""
    if not (within := fit.params.within):
        return
    asked = limits_in_words(within)
    if not checks["widened"]:
        yield f"It is compared only with cases {asked}."
        return
    index, reason = cast(WithinIndex, fit.knn.index), f"too few cases are {asked}"
    if blank := [field.name for field in index.blank_fields(values[0])]:
        reason = f"this case has no {' or '.join(map(quoted, blank))}"
    used = limits_in_words({unit: checks.get(f"within_{unit}", np.nan) for unit in UNITS})
    instead = f"it is compared with cases {used}" if used else "no limit applies"
    yield f"Widened: {reason}, so {instead}."
