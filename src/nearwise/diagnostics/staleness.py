"""When a model that has been given more rows should be fitted again."""

from collections.abc import Iterator

import numpy as np

from nearwise.data.dataset import Dataset
from nearwise.diagnostics.times import carried_until
from nearwise.errors import at_command_line, listed, notify
from nearwise.learn.fit import Fit
from nearwise.learn.fitset import FitSet
from nearwise.learn.fitting import MIN_IN_GROUP
from nearwise.wording import amount, percent

# Reported scores come from models that learned from four fifths of the rows. Up to this growth,
# the model in use has learned from as many, so they do not flatter it.
_MAX_GROWTH = 0.25
_MIN_ROWS = 10  # fewer with a new level, or past a limit, would teach a refit little
_MAX_BEYOND = 0.05  # of the added outcomes; more, and the limits of an estimate show in its errors


def refit_reasons(fits: FitSet) -> list[str]:
    """Each reason for a refit, as a clause. None if all is well."""
    if not fits.params.automatic and fits.params.n_neighbors != "auto":
        return []  # a refit would make the same predictions
    found = (reason for fit in fits.overall if fit.added for reason in _reasons(fits, fit))
    return list(dict.fromkeys(found))


def notify_if_refit_is_due(fits: FitSet) -> None:
    if reasons := refit_reasons(fits):
        how = "Name the old and the new files in nearwise fit."
        if not at_command_line.get():
            how = "Call fit on the old and the new rows together."
        notify("refit_due", f"A refit is due: {'; '.join(reasons)}.", remedy=how)


def _reasons(fits: FitSet, fit: Fit) -> Iterator[str]:
    data, learned = fit.data, len(fit.data) - fit.added
    if fit.added > _MAX_GROWTH * learned:
        yield f"the model has {percent(fit.added / learned)} more rows than it learned from"
    if by := fits.by_column:
        modelled = [f.group for f in fits.fits if f.data.response.name == data.response.name]
        codes = by.values[data.rows[learned:]]
        if names := _common(by.field.levels, codes[~np.isin(codes, modelled)], MIN_IN_GROUP):
            yield f"{by.field.name!r} now has enough rows of {names} for a model of their own"
    if not fit.params.automatic:
        return
    for field, codes in zip(data.table.fields, data.table.heads.T, strict=True):
        if field.kind == "category":
            unseen = codes[learned:][~np.isin(codes[learned:], codes[:learned])]
            if names := _common(field.levels, unseen, _MIN_ROWS):
                yield f"the model has not learned the effect of {names} in {field.name!r}"
    if not data.response.classes:
        yield from _outcomes_beyond(data, learned)
    if (drift := fit.learned.drift) and drift.slope:
        field, times = data.table.fields[drift.field], data.table.values[learned:, drift.field]
        if np.count_nonzero(times > drift.last + drift.reach) >= _MIN_ROWS:
            yield f"the trend in {field.name!r} is carried on only to {carried_until(drift, field)}"


def _common(levels: tuple[str, ...], codes: np.ndarray, least: int) -> str:
    """The levels that have at least so many of these rows."""
    counts = np.bincount(codes[~np.isnan(codes)].astype(np.int64))
    return listed((levels[code] for code in np.flatnonzero(counts >= least)), 3)


def _outcomes_beyond(data: Dataset, learned: int) -> Iterator[str]:
    """No estimate leaves the range of the outcomes that were learned from."""
    usual = ~data.is_outlier
    old, new = data.rates[:learned][usual[:learned]], data.rates[learned:][usual[learned:]]
    count = np.count_nonzero((new < old.min()) | (new > old.max())) if len(old) else 0
    if count >= max(_MIN_ROWS, _MAX_BEYOND * len(new)):
        yield (
            f"{count:,} added rows have a {data.response.name!r} outside {amount(old.min())} to "
            f"{amount(old.max())}, the range that the model learned"
        )
