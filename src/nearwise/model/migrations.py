"""What was read from a file in an earlier format, brought up to date."""

import numpy as np
from msgspec.structs import replace

from nearwise.model.fit import Fit
from nearwise.model.fitset import FitSet
from nearwise.model.separation import separate
from nearwise.model.splits import TEST


def migrate(fits: FitSet, version: int) -> FitSet:
    """The fits, which have passed their checks, as today's format would hold them."""
    if version < 2:
        for overall in fits.overall:
            if overall.cases.separation == "time":
                _restore_groups(fits, overall)
    return fits


def _restore_groups(fits: FitSet, overall: Fit) -> None:
    """Version 1 kept only when each row's group first appears, so find the groups again."""
    cases = overall.cases
    given = fits.extras.column(fits.roles["group"]).values if "group" in fits.roles else None
    groups = separate(
        cases.table.values,
        cases.outcomes,
        None if given is None else given[cases.rows],
        cases.keys,
        overall.settings.copies,
        overall.splits.marks[0] != TEST,
    ).groups
    if groups is None:
        return
    by_row = np.zeros(len(fits.table), np.int64)
    by_row[cases.rows] = groups
    for fit in fits.fits:
        if fit.cases.response.name == cases.response.name and fit.cases.separation == "time":
            fit.cases = replace(fit.cases, groups=by_row[fit.cases.rows])
