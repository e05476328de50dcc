"""Striking out comparables: which rows the user means, and a fit that lacks them as neighbours."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from msgspec.structs import replace

from nearwise.data.dataset import TEST
from nearwise.data.table import label_of
from nearwise.diagnostics.explain.votes import row_names
from nearwise.errors import InputError, listed, option, suggestion
from nearwise.learn.fit import Fit
from nearwise.learn.fitset import FitSet
from nearwise.params import invalid, is_whole
from nearwise.wording import counted

_MAX_SUGGESTED = 20_000  # IDs searched for a near miss, so that the error comes at once


def one_or_many(given: Any) -> list[Any]:
    """`without` takes a single row or ID, as well as several."""
    return [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)


def struck_rows(fits: FitSet, given: Any, first: int) -> np.ndarray:
    """Positions in the training table, from IDs if it has any, or else numbers from `first`."""
    items = one_or_many(given)
    if "id" not in fits.schema.roles:
        last = fits.n_rows - 1 + first
        numbers = [int(n) if isinstance(n, str) and n.isdecimal() else n for n in items]
        for number in numbers:
            if not (is_whole(number) and first <= number <= last):
                wanted = f"row numbers from {first} to {last:,}, as the model has no {option('id')}"
                raise invalid("without", number, wanted)
        return np.unique(np.array(numbers, np.int64)) - first
    field, values = fits.extras.column(fits.schema.roles["id"])
    codes = [field.code(label_of(item)) for item in items]
    for item, is_known in zip(items, np.isin(codes, values), strict=True):
        if not is_known:
            hint = suggestion(label_of(item), map(label_of, field.levels[:_MAX_SUGGESTED]))
            raise InputError(
                f"{option('without')} has {label_of(item)!r}, but no training row has that "
                f"{field.name!r}. {hint or 'Give IDs as they are listed among the neighbours.'}"
            )
    return np.flatnonzero(np.isin(values, codes))


def struck_sentences(
    fits: FitSet, rows: np.ndarray, in_vain: np.ndarray, first: int
) -> Iterator[str]:
    """Say what was struck out, so that a reader knows that the comparables were picked."""
    if len(rows):
        ids = row_names(fits, rows).get("id")
        named = "" if ids is None else f": {listed(dict.fromkeys(ids))}"
        cases = counted(len(rows), "case")
        yield f"It is worked out without {cases}, struck out on request{named}."
    if len(in_vain):
        names = row_names(fits, in_vain, first)
        which = list(dict.fromkeys(names.get("id", names["row"]).tolist()))
        if "id" in names:  # an ID's other rows may have been neighbours
            used = set(row_names(fits, np.setdiff1d(rows, in_vain))["id"].tolist())
            which = [each for each in which if each not in used]
        if which:
            word = "" if "id" in names else "row " if len(which) == 1 else "rows "
            yield f"It would not have been compared with {word}{listed(which)} anyway."


def without_neighbors(fit: Fit, rows: np.ndarray) -> Fit:
    """The fit with all that it learned, in which these rows of the table are nobody's neighbour."""
    struck = np.isin(fit.data.rows, rows)
    if not struck[fit.pool].any():
        return fit
    if struck[fit.pool].all():
        raise InputError(f"{option('without')} leaves no row to compare with. Strike out fewer.")
    marks = np.where(struck, np.int8(TEST), fit.splits.marks)  # which are in no pool
    return replace(fit, splits=replace(fit.splits, marks=marks))
