"""Batches with some queries, or one row of each neighbourhood, taken out."""

from typing import Any

import numpy as np

from nearwise.compiling import kernel
from nearwise.diagnostics.explain.votes import spread_out
from nearwise.model.model import QueryBatch
from nearwise.rules.outcomes import Outcomes, run_totals
from nearwise.rules.voters import Voters


def part_of(batch: QueryBatch, chosen: np.ndarray) -> QueryBatch:
    """The batch of some of its queries."""
    voters = batch.voters
    sizes = np.diff(voters.offsets)[chosen]
    queries, ranks = spread_out(sizes)
    kept = voters.offsets[chosen][queries] + ranks
    arrays = {name: getattr(voters, name)[chosen] for name in ("queries", "beyond", "slack")}
    for name in ("distances", "counts", "masses", "values", "starts"):
        arrays[name] = getattr(voters, name)[kept]
    voters = voters._replace(offsets=np.append(0, np.cumsum(sizes)), **arrays)
    return QueryBatch(voters, batch.values[chosen], batch.matrix[chosen])


def without_rows(
    voters: Voters, outcomes: Outcomes, cut: np.ndarray, places: np.ndarray, are_classes: bool
) -> Voters:
    """Each query's voters, with the row at `places` taken out of voter `cut`; -1 takes none."""
    offsets = np.zeros_like(voters.offsets)
    distances, masses, values = np.empty((3, len(voters.counts) + len(cut)))
    counts, starts = np.empty((2, len(distances)), np.int64)
    arrays: dict[str, Any] = {
        "distances": distances,
        "counts": counts,
        "masses": masses,
        "values": values,
        "starts": starts,
    }
    _cut(voters, outcomes, cut, places, are_classes, voters._replace(offsets=offsets, **arrays))
    used = {name: array[: offsets[-1]] for name, array in arrays.items()}
    return voters._replace(offsets=offsets, **used)


@kernel
def _cut(
    voters: Voters,
    outcomes: Outcomes,
    cut: np.ndarray,
    places: np.ndarray,
    are_classes: bool,
    rest: Voters,
) -> None:
    """Fill `rest`, which has room for one more voter a query: a run may be cut in two."""
    row_values, row_masses, sums = outcomes.values, outcomes.masses, outcomes.sums
    size = 0
    for query in range(len(cut)):
        for voter in range(voters.offsets[query], voters.offsets[query + 1]):
            first, end = voters.starts[voter], voters.starts[voter] + voters.counts[voter]
            gap = places[query] if voter == cut[query] else end
            for start, stop in ((first, gap), (gap + 1, end)):
                if start >= stop:
                    continue
                mass, value = voters.masses[voter], voters.values[voter]
                if gap < end:
                    mass, moment = run_totals(row_values, row_masses, sums, start, stop)
                    if not are_classes and mass > 0:
                        value = moment / mass
                rest.distances[size], rest.counts[size] = voters.distances[voter], stop - start
                rest.masses[size], rest.values[size], rest.starts[size] = mass, value, start
                size += 1
        rest.offsets[query + 1] = size
