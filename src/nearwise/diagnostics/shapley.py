"""What each training row is worth: its exact Shapley value in a k-nearest-neighbour game.

The rows are the players. For one test row, a coalition is represented by its k nearest, and earns

- for classes, the share of those k that have the test row's class (Jia et al., 2019);
- for amounts, minus the squared error of their mean. The overall mean stands in for any that a
  small coalition lacks, so that the values do not depend on the response's origin.

Either is a sum of small games, each about one row, or one pair, being among the k nearest. Those
have closed forms that depend only on a rank, so one pass over the sorted neighbours values them
all. Tied rows take every order equally often. A row's value is its mean over the test rows.
"""

from functools import partial

import numpy as np

from nearwise.compiling import kernel, subroutine
from nearwise.data.dataset import Response
from nearwise.diagnostics.explain.votes import Columns, row_names
from nearwise.diagnostics.run_sums import RunSums
from nearwise.diagnostics.scored_rows import ScoredRows, given_rows, own_rows, restore_outcomes
from nearwise.errors import notify, option
from nearwise.evaluate.new_rows import ToScore
from nearwise.knn.model import QueryBatch
from nearwise.knn.rule import Rule
from nearwise.knn.voters import Detail, Voters
from nearwise.learn.fitset import FitSet
from nearwise.params import invalid, is_whole

EXACT_PAIRS = 25_000_000  # of a test row and a training row: a few seconds
MIN_DEPTH = 100  # for classes, no value is then off by more than 0.01
_BLOCK_PAIRS = 1 << 20  # valued at a time, which bounds the memory


def data_value(
    fits: FitSet, response: Response, table: ToScore | None = None, depth: int | str = "auto"
) -> Columns:
    """A line per row of the training table; the value is NaN if the row is nobody's neighbour.

    The test rows are `table`'s, or else the training rows. Only the `depth` nearest of each play.
    """
    if depth not in ("auto", "all") and not (is_whole(depth) and int(depth) >= 1):
        raise invalid("depth", depth, "'auto', 'all' or a whole number from 1 up")
    parts = given_rows(fits, response, table) or own_rows(fits, response)
    if depth == "auto" and sum(len(p.data) * len(p.fit.pool) for p in parts) > EXACT_PAIRS:
        depth = max(MIN_DEPTH, *(3 * scored.fit.learned.rule.k for scored in parts))
        notify(
            "sampled",
            f"On a table this large, only the {depth:,} nearest rows of each test row are valued.",
            remedy=f"For the exact values, pass {option('depth', 'all')}.",
        )
    count, total = len(fits.table), sum(scored.data.weights.sum() for scored in parts)
    values, outcomes = np.full(count, np.nan), np.full(count, np.nan)
    data = fits.overall_fit(response).data
    values[data.rows[fits.overall_fit(response).pool]], outcomes[data.rows] = 0, data.outcomes
    for scored in parts:
        rows = scored.fit.knn.data.rows
        nearest = len(rows) if isinstance(depth, str) else min(depth, len(rows))
        values[rows] = np.nan_to_num(values[rows]) + _total_values(scored, nearest) / total
    labels = restore_outcomes(response, outcomes)
    return row_names(fits, np.arange(count)) | {"outcome": labels, "value": values}


def _total_values(scored: ScoredRows, depth: int) -> np.ndarray:
    """(n,) the value of each of the model's rows, summed over the weighted test rows."""
    model, k, test = scored.fit.knn, scored.fit.learned.rule.k, scored.data
    outcomes, classes = model.training.outcomes, bool(model.training.n_classes)
    centre = np.average(outcomes.values, weights=outcomes.sample_weights)
    sizes = np.ones(len(outcomes.rows)) if classes else (outcomes.values - centre) / k
    targets, weights = test.outcomes if classes else test.outcomes - centre, test.weights
    if model.data.exposures is not None and test.exposures is not None:
        # A row moves the rate by its claims less those expected, over an average exposure.
        sizes *= model.data.exposures[outcomes.rows] / model.data.exposures.mean()
        targets, weights = test.outcomes / test.exposures - centre, weights * test.exposures
    sums, squares = RunSums(sizes, model), RunSums(sizes**2, model)
    # A row's value is a quadratic in its size. Runs of rows are added up as steps.
    totals, steps = np.zeros((2, len(sizes) + 1, 3))
    exclusion, step = scored.excluded_from(model.data), max(1, _BLOCK_PAIRS // depth)

    def value(start: int, batch: QueryBatch) -> tuple[np.ndarray, ...]:
        voters, asked = batch.voters, start + batch.queries
        moments = sums(voters.starts, voters.counts), squares(voters.starts, voters.counts)
        terms = np.zeros((len(voters.counts), 3))
        _value(voters, *moments, targets[asked], weights[asked], k, depth, classes, terms)
        return asked, np.diff(voters.offsets), voters.starts, voters.counts, terms

    for start in range(0, len(test), step):
        block = slice(start, start + step)
        search = test.table.values[block], [Rule(depth)], exclusion and exclusion.take(block)
        chunks = model.map_batches(partial(value, start), *search, Detail.RUNS)
        asked, lengths, *by_voter = map(np.concatenate, zip(*chunks, strict=True))
        # Adding in the test rows' order gives the same rounding under any number of threads.
        _add(np.argsort(asked), np.append(0, np.cumsum(lengths)), *by_voter, totals, steps)
    constant, linear, quadratic = (totals + steps.cumsum(axis=0))[:-1].T
    values = np.empty(len(sizes))
    values[outcomes.rows] = constant + sizes * (linear + sizes * quadratic)
    return values


@subroutine
def _chances(nearer: int, tied: int, k: int, depth: int) -> tuple[float, ...]:
    """What the small games pay, averaged over the orders of `tied` rows that follow `nearer`.

    In the game of the row at rank r being a neighbour, it gets `own` and each nearer row loses
    `cost`. In that of it and a nearer row both being so, each gets `pair` and the other nearer rows
    lose `pair_cost`. The sums ending in 1 or 2 weight a rank by the chance that so many given tied
    rows precede it.
    """
    own = cost = cost_1 = pair = pair_1 = pair_cost = pair_cost_1 = pair_cost_2 = 0.0
    for before in range(min(tied, depth - nearer)):
        rank = nearer + before + 1.0
        inside = min(k, rank)
        one = before / max(tied - 1, 1)
        two = one * (before - 1) / max(tied - 2, 1)
        both = inside * (inside - 1) / (2 * rank * max(rank - 1, 1))
        own += inside / rank
        pair += both
        pair_1 += both * one
        if rank > k:
            displaced, split = k / (rank * (rank - 1)), 2 * both / max(rank - 2, 1)
            cost += displaced
            cost_1 += displaced * one
            pair_cost += split
            pair_cost_1 += split * one
            pair_cost_2 += split * two
    share = 1 / tied
    return (
        own * share, cost * share, cost_1 * share, pair * share, pair_1 * share,
        pair_cost * share, pair_cost_1 * share, pair_cost_2 * share,
    )  # fmt: skip


@kernel
def _value(
    voters: Voters,
    sums: np.ndarray,
    squares: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    k: int,
    depth: int,
    classes: bool,
    terms: np.ndarray,
) -> None:
    """Fill `terms`, so that a voter's row of size z is worth ``terms @ (1, z, z²)``.

    `sums` and `squares` are of each voter's sizes. Neighbours earn 2tz - z² each for a target t,
    and -2zz' a pair; of classes, 1/k if they match.
    """
    distances, counts = voters.distances, voters.counts
    for query in range(len(targets)):
        first, stop = voters.offsets[query], voters.offsets[query + 1]
        target, weight = targets[query], weights[query]
        nearer, ahead = 0, 0.0
        for voter in range(first, stop):
            nearer += counts[voter]
            ahead += sums[voter]
        later = later_per_size = 0.0  # what the farther rows' games pay a nearer row
        while stop > first:
            limit = distances[stop - 1] * (1 - voters.relative) - voters.slack[query]
            start, tied, total, square, earned = stop, 0, 0.0, 0.0, 0.0
            while start > first and distances[start - 1] >= limit:
                start -= 1
                tied += counts[start]
                total += sums[start]
                square += squares[start]
                if classes and voters.values[start] == target:
                    earned += counts[start] / k
            nearer -= tied
            ahead -= total
            own, cost, cost_1, pair, pair_1, pair_cost, pair_cost_1, pair_cost_2 = _chances(
                nearer, tied, k, depth
            )
            if classes:
                for voter in range(start, stop):
                    mine = (voters.values[voter] == target) / k
                    terms[voter, 0] = weight * (mine * own - (earned - mine) * cost_1 + later)
                later -= earned * cost
            else:
                earned, pairs = 2 * target * total - square, total * total - square
                constant = (
                    later
                    - earned * cost_1
                    + 2 * (ahead * total * pair_cost_1 + pairs * pair_cost_2)
                )
                linear = later_per_size + 2 * target * (own + cost_1)
                linear -= 2 * ahead * (pair + pair_cost_1) + 4 * total * (pair_1 + pair_cost_2)
                quadratic = 4 * (pair_1 + pair_cost_2) - own - cost_1
                for voter in range(start, stop):
                    terms[voter, 0], terms[voter, 1] = weight * constant, weight * linear
                    terms[voter, 2] = weight * quadratic
                later += 2 * (ahead * total * pair_cost + pairs * pair_cost_1) - earned * cost
                later_per_size -= 2 * total * (pair + pair_cost)
            stop = start


@kernel
def _add(
    queries: np.ndarray,
    offsets: np.ndarray,
    starts: np.ndarray,
    counts: np.ndarray,
    terms: np.ndarray,
    totals: np.ndarray,
    steps: np.ndarray,
) -> None:
    """Add each voter's terms to its place in `totals` or, for a run, to both its ends' `steps`."""
    for query in queries:
        for voter in range(offsets[query], offsets[query + 1]):
            start, count = starts[voter], counts[voter]
            for power in range(3):
                if count == 1:
                    totals[start, power] += terms[voter, power]
                else:
                    steps[start, power] += terms[voter, power]
                    steps[start + count, power] -= terms[voter, power]
