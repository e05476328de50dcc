"""Keys of validation for every partition, so that a scored row's copies, its group and later rows
are left out of its search wherever they are.

The datasets that `reading` gives are not separated yet: any times stand in their `keys`, and any
groups are codes or hashes of labels. `data.copies` separates the sample, as it would a table,
and the other rows then look their keys up in that.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed
from msgspec.structs import replace

from nearwise.data.blocks import digests
from nearwise.data.copies import copy_keys, has_excess_copies, outcomes_identify, separate
from nearwise.data.dataset import Dataset, Separation
from nearwise.data.sampling import hash_rows
from nearwise.data.training import notify_of_copies
from nearwise.distributed.tasks import each, results
from nearwise.params import Params

# A sample of whole sets of copies may be this many times its expected size, plus this many rows,
# so that one huge set cannot fill the memory.
_MAX_EXCESS, _SPARE_ROWS = 4, 100


def resolve_copies(parts: Sequence[Delayed], sample: Dataset, n_rows: int, params: Params) -> str:
    """Settle `copies`. They seldom meet in a simple sample, so this one takes whole sets."""
    if params.copies != "auto":
        return params.copies
    if len(sample) < n_rows:
        sample = Dataset.join(results(each(_sets_of_copies, parts, shared=[len(sample) / n_rows])))
    if not has_excess_copies(digests(sample.table), sample.outcomes):
        return "count"
    notify_of_copies("More rows are copies of other rows than coincidence explains.")
    return "exclude"


def _sets_of_copies(data: Dataset, share: float) -> Dataset:
    chosen = np.flatnonzero(hash_rows(data.table.values) < share * 2.0**64)
    return data.take(chosen[: int(_MAX_EXCESS * share * len(data)) + _SPARE_ROWS])


def separated(data: Dataset, copies: str) -> Dataset:
    """The rows with the keys that they would have as a table."""
    times, roles = data.keys if data.separation == "time" else None, [data.weights, data.sizes]
    keys = separate(digests(data.table), data.outcomes, data.groups, times, copies, roles=roles)
    return replace(data, separation=keys.separation, keys=keys.keys, groups=keys.groups)


class TableKeys(NamedTuple):
    """Gives any row of the table the keys that set it apart from the sample's rows as theirs do."""

    separation: Separation
    times: np.ndarray | None  # the sample's, ascending
    identities: np.ndarray | None  # ascending; None if only time separates the rows
    units: np.ndarray  # of each identity, and then of any other row
    by_outcome: bool | None  # as `copy_keys` takes it, or None if copies count as separate rows

    def only_for(self, scored: Dataset) -> "TableKeys":
        """Rows of no scored row's unit are never left out, so they can share one and be pooled."""
        if self.identities is None:
            return self
        kept = np.isin(self.units[:-1], scored.units)
        units = self.units[np.append(kept, True)]
        return self._replace(identities=self.identities[kept], units=units)

    def applied(self, data: Dataset) -> Dataset:
        units = None
        if self.identities is not None:
            own = _identities(data, self.by_outcome)
            places = np.searchsorted(self.identities, own).clip(max=len(self.identities) - 1)
            units = self.units[np.where(self.identities[places] == own, places, -1)]
        if self.times is None:
            return replace(data, separation=self.separation, keys=units, groups=None)
        keys = (np.searchsorted(self.times, data.keys, "right") - 1).clip(0)
        return replace(data, keys=keys, groups=units)


def separate_sample(
    parts: Sequence[Delayed], sample: Dataset, n_rows: int, copies: str
) -> tuple[Dataset, TableKeys]:
    """The sample with its keys, and what gives the other rows theirs."""
    known, by_outcome, in_time = sample, None, sample.separation == "time"
    if copies == "exclude":
        by_outcome = outcomes_identify(sample.table.values, sample.outcomes)
    has_copies_elsewhere = by_outcome is not None and len(sample) < n_rows
    if has_copies_elsewhere and sample.groups is not None:  # a copy joins its group to another
        wanted = copy_keys(sample.table.values, sample.outcomes, bool(by_outcome))
        links = results(each(_copies_in_each_group, parts, shared=[wanted, by_outcome]))
        known = Dataset.join([sample, *links])
    identities, firsts = np.unique(_identities(known, by_outcome), return_index=True)
    times = np.unique(known.keys) if in_time else None
    if has_copies_elsewhere and in_time and known.groups is None:  # so that each row gets a unit
        known = replace(known, groups=np.full(len(known), np.nan))
    known = separated(known, copies)
    has_units = known.has_groups_in_time or not in_time
    units = np.append(known.units[firsts], len(known))
    keys = TableKeys(known.separation, times, identities if has_units else None, units, by_outcome)
    return known.take(np.arange(len(sample))), keys


def _copies_in_each_group(data: Dataset, wanted: np.ndarray, by_outcome: bool) -> Dataset:
    """One row from each group, for each of the `wanted` sets of copies that it has a part in."""
    found = np.flatnonzero(np.isin(copy_keys(data.table.values, data.outcomes, by_outcome), wanted))
    data = data.take(found)
    pairs = hash_rows(data.table.values, data.outcomes * by_outcome, _identities(data, None))
    return data.take(np.sort(np.unique(pairs, return_index=True)[1]))


def _identities(data: Dataset, by_outcome: bool | None) -> np.ndarray:
    """(n,) numbers that tell each row's group, or else its set of copies, or else the row."""
    if data.groups is not None:
        return np.where(np.isnan(data.groups), -1 - data.rows, data.groups)
    if by_outcome is None:
        return data.rows
    return copy_keys(data.table.values, data.outcomes, by_outcome)
