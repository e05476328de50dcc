"""Sums of one piecewise-linear curve per column: the form of the learned encoder and the trend."""

from functools import cached_property
from itertools import pairwise

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from nearwise.compiling import kernel
from nearwise.data.clocks import local_clock, time_zone
from nearwise.data.table import UNSEEN, Table, stack
from nearwise.knn.forest import Forest
from nearwise.knn.projections import Projection, projected
from nearwise.knn.terms import CYCLES, VIEWS
from nearwise.records import require, require_array

_BLOCK_ROWS = 64  # whose binary searches run side by side
_LOCATED_CELLS = 2**20  # at a time, so that no table's positions are all held at once
_MIN_CELLS_A_ROW = 64  # since a few categories can give the trees many inputs


class Knots(Struct, frozen=True, dict=True):
    """Where the curves of p terms may bend.

    Term j has the *slots* ``starts[j]:starts[j + 1]``: one per knot, in ascending order, and a
    last one for "missing". Each level of a category is a knot. An unused term has no slots.
    """

    starts: np.ndarray  # (p + 1,)
    values: np.ndarray  # (slots,)
    floors: np.ndarray  # (p,) a value below this is a level that training never saw
    # Each term's field, in ascending order, and its name in `VIEWS`. None if all are plain values.
    terms: tuple[tuple[int, str], ...] | None = None
    projections: tuple[Projection, ...] = ()  # which give the terms of texts and vectors
    zones: dict[int, str] = {}  # by field, the time zone whose clock its cycles follow
    known_levels: dict[int, int] = {}  # by field that has gained levels, how many it had

    @cached_property
    def fields(self) -> np.ndarray:
        """(p,) the field that each term is read from."""
        return np.array(
            [field for field, _ in self.terms] if self.terms else range(len(self.floors))
        )

    def by_field(self, of_terms: np.ndarray) -> np.ndarray:
        """(p, ...) figures of the terms, summed over each field's."""
        return np.add.reduceat(of_terms, np.flatnonzero(np.diff(self.fields, prepend=-1)))

    def by_slot(self, of_terms: np.ndarray) -> np.ndarray:
        """(p,) figures of the terms, as a (slots, 1) column."""
        return np.repeat(of_terms, np.diff(self.starts))[:, None]

    def locate(self, values: np.ndarray) -> np.ndarray:
        """(rows, p) float32 fractional slots, counted within each term; -1 for no slot.

        A value beyond the outer knots sits on them, so no wild cell can go far.
        """
        if self.known_levels:
            values = values.copy()
            for at, count in self.known_levels.items():
                values[values[:, at] >= count, at] = UNSEEN
        if self.terms:
            terms = projected(self.projections, values)
            clocks = {at: local_clock(values[:, at], zone) for at, zone in self.zones.items()}
            for at, view in self.terms:
                if view in VIEWS and (at, view) not in terms:
                    is_local = at in clocks and view in CYCLES
                    terms[at, view] = VIEWS[view](clocks[at] if is_local else values[:, at])
            values = stack([terms[term] for term in self.terms], len(values))
        values = values[:, : len(self.floors)]  # less any blocks that are not used
        positions = np.empty(values.shape, np.float32)
        values = np.require(values, np.float64, ["C", "W"])
        _locate(values, self.starts, self.values, self.floors, positions)
        return positions

    def slots_by_term(self) -> dict[int, slice]:
        """Of the terms that have any."""
        bounds = enumerate(pairwise(self.starts.tolist()))
        return {term: slice(start, stop) for term, (start, stop) in bounds if start < stop}

    def check(self) -> None:
        require_array(self.values, "f8", None)
        require_array(self.floors, "f8", None)
        require_array(self.starts, "i8", len(self.floors) + 1, within=(0, len(self.values)))
        sizes = np.diff(self.starts)
        require(((sizes == 0) | (sizes >= 2)).all(), "a column has too few knots")
        if self.terms is not None:
            steps = np.diff(self.fields, prepend=-1)
            in_order = len(steps) == len(self.floors) and steps[0] == 1 and set(steps) <= {0, 1}
            own = {(each.field, name) for each in self.projections for name in each.names}
            known = all(term in own or term[1] in VIEWS for term in self.terms)
            require(in_order and known, "a term is unknown")
        require(set(self.known_levels) <= set(self.fields), "levels belong to no column")
        for field, zone in self.zones.items():
            require(field in self.fields and time_zone(zone), f"the time zone {zone!r} is unknown")


class Curves(Struct, frozen=True):
    """A vector at each slot. A row's value is the sum of its interpolated vectors and any trees."""

    knots: Knots
    heights: np.ndarray  # (slots, width)
    forest: Forest | None = None

    def scaled(self, by_term: np.ndarray) -> "Curves":
        """Each term's curve times its (p,) factor, without the trees."""
        return Curves(self.knots, self.heights * self.knots.by_slot(by_term))

    def times(self, matrix: np.ndarray) -> "Curves":
        """The curves whose values are these, multiplied by a (width, any) matrix."""
        return Curves(self.knots, self.heights @ matrix, self.forest and self.forest.times(matrix))

    def beside(self, other: "Curves") -> "Curves":
        """These curves, which have no trees, and then another's values as further columns."""
        width, added = self.heights.shape[1], other.heights.shape[1]
        forest = other.times(np.eye(added, width + added, width)).forest if added else None
        return Curves(self.knots, np.hstack([self.heights, other.heights]), forest)

    def differences(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """(pairs, fields, width): each field's part of the change between paired rows of values."""
        first, last = self.knots.locate(start), self.knots.locate(end)
        fields = range(self.knots.fields[-1] + 1)
        parts = np.array([self.of_field(last, j) - self.of_field(first, j) for j in fields])
        if self.forest:
            parts += self.knots.by_field(self.forest.differences(first, last).swapaxes(0, 1))
        return parts.swapaxes(0, 1)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """(rows, p) values as (rows, width) sums."""
        sums = np.empty((len(values), self.heights.shape[1]))
        step = max(1, _LOCATED_CELLS // max(values.shape[1], _MIN_CELLS_A_ROW))
        for start in range(0, len(values), step):
            sums[start : start + step] = self.at(self.knots.locate(values[start : start + step]))
        return sums

    def at(self, positions: np.ndarray) -> np.ndarray:
        """The sums at positions that `Knots.locate` gave."""
        sums = np.zeros((len(positions), self.heights.shape[1]))
        _add_heights(positions, self.knots.starts, np.ascontiguousarray(self.heights), sums)
        return sums + self.forest.at(positions) if self.forest else sums

    def of_field(self, positions: np.ndarray, field: int) -> np.ndarray:
        """(rows, width): one field's curves, without the trees, at these positions."""
        first, stop = np.searchsorted(self.knots.fields, [field, field + 1])
        return self.of_terms(positions, first, stop)

    def of_terms(self, positions: np.ndarray, first: int, stop: int) -> np.ndarray:
        """(rows, width): the part of a run of terms."""
        alone = replace(self.knots, starts=self.knots.starts[first : stop + 1])
        return Curves(alone, self.heights).at(np.ascontiguousarray(positions[:, first:stop]))

    def variances(self, positions: np.ndarray) -> np.ndarray:
        """(p, width): the variance of each term's curve over these rows, from moments by slot."""
        variances = np.zeros((positions.shape[1], self.heights.shape[1]))
        for term, slots in self.knots.slots_by_term().items():
            placed = positions[:, term][positions[:, term] >= 0]
            below, heights = placed.astype(np.int64), self.heights[slots]
            share, rises = placed - below, np.diff(heights, axis=0, append=heights[-1:])
            counts, first, second = (np.bincount(below, share**i, len(heights)) for i in range(3))
            mean = (counts @ heights + first @ rises) / len(positions)
            heights = heights - mean
            squares = counts @ heights**2 + 2 * first @ (heights * rises) + second @ rises**2
            squares += (len(positions) - len(placed)) * mean**2  # an unseen level's term is zero
            variances[term] = np.maximum(squares, 0) / len(positions)
        return variances

    def check(self) -> None:
        require_array(self.heights, "f8", len(self.knots.values), None)
        require(0 < self.heights.shape[1] <= 256, "the curves have the wrong width")
        if self.forest:
            shape = len(self.forest.curve_shares), self.forest.outputs.shape[1]
            require(shape == (len(self.knots.floors), self.heights.shape[1]), "trees do not fit")

    def check_fields(self, table: Table) -> None:
        for projection in self.knots.projections:
            projection.check_fields(table)
        require(
            len(set(self.knots.fields)) == len(table.fields), "the curves do not fit the columns"
        )


class LearnedEncoder(Struct, frozen=True, tag="learned"):
    """Coordinates that mix the columns, so only `parts` can tell what each adds to a distance."""

    curves: Curves
    owners: np.ndarray  # (width,) the term that moves each coordinate most

    def encode(self, values: np.ndarray) -> np.ndarray:
        """(rows, p) values as (rows, width) coordinates."""
        return self.curves(values)

    def rounding(self, matrix: np.ndarray, p: float) -> tuple[float, np.ndarray]:
        """No allowance for ties: under learned curves, only equal values are equally far."""
        return 0.0, np.zeros(len(matrix))

    def variances(self, values: np.ndarray) -> np.ndarray:
        """(p,) the total variance of the coordinates that each field causes among these rows."""
        knots = self.curves.knots
        return knots.by_field(self.curves.variances(knots.locate(values)).sum(axis=1))

    def reads(self, field: int) -> bool:
        """Whether a field's block is used."""
        return any(each.field == field for each in self.curves.knots.projections)

    def parts(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """(pairs, p): each field's part of the squared Euclidean distance between paired rows.

        The parts add up to it. They are in proportion to the squared distances that the fields
        would make alone, so none is negative even where two fields' moves cancel.
        """
        curves = self.curves
        first, second = curves.knots.locate(a), curves.knots.locate(b)
        alone = np.zeros((len(a), curves.knots.fields[-1] + 1))
        for field in range(alone.shape[1]):
            move = curves.of_field(first, field) - curves.of_field(second, field)
            alone[:, field] = np.einsum("ij,ij->i", move, move)
        squared = np.square(curves.at(first) - curves.at(second)).sum(axis=1)
        totals = alone.sum(axis=1)
        return alone * (squared / np.where(totals > 0, totals, 1))[:, None]

    def check_fields(self, table: Table) -> None:
        self.curves.check_fields(table)
        width = self.curves.heights.shape[1]
        require_array(self.owners, "i8", width, within=(0, len(self.curves.knots.floors) - 1))


def totals_by_slot(positions: np.ndarray, amounts: np.ndarray | float, slots: slice) -> np.ndarray:
    """(slots,) totals of the rows' amounts, each split between the two slots around its row."""
    size = slots.stop - slots.start
    below = positions.astype(np.int64)
    share = positions - below
    totals = np.bincount(below, amounts * (1 - share), size)
    return totals + np.bincount(below + 1, amounts * share, size + 1)[:size]


@kernel
def interpolate(positions: np.ndarray, heights: np.ndarray, values: np.ndarray) -> None:
    """Fill (n, d) `values` with d separate curves, in single precision, for learning's inner loops.

    `heights` is (d, slots), with one slot more than any row reaches. `values` may be `positions`.
    """
    for row in range(len(positions)):
        for axis in range(len(heights)):
            below = np.uint32(positions[row, axis])
            share = positions[row, axis] - np.float32(below)
            low, high = heights[axis, below], heights[axis, below + np.uint32(1)]
            values[row, axis] = low + share * (high - low)


@kernel
def interpolate_transposed(positions: np.ndarray, gradient: np.ndarray, totals: np.ndarray) -> None:
    """Backpropagate through `interpolate`: add an (n, d) gradient into (d, slots) `totals`."""
    for row in range(len(positions)):
        for axis in range(len(totals)):
            below = np.uint32(positions[row, axis])
            upper = (positions[row, axis] - np.float32(below)) * gradient[row, axis]
            totals[axis, below] += gradient[row, axis] - upper
            totals[axis, below + np.uint32(1)] += upper


@kernel
def _locate(
    values: np.ndarray,
    starts: np.ndarray,
    knots: np.ndarray,
    floors: np.ndarray,
    positions: np.ndarray,
) -> None:
    """Fill `positions`, which has the shape of `values`.

    A block of rows takes each step of its binary searches together, so that their waits overlap.
    """
    cells, lows = np.empty(_BLOCK_ROWS), np.empty(_BLOCK_ROWS, np.uint64)
    for top in range(0, len(values), _BLOCK_ROWS):
        rows = range(
            np.uint64(min(_BLOCK_ROWS, len(values) - top))
        )  # unsigned: no index wraps round
        block, placed = values[top:], positions[top:]
        for field in range(np.uint64(len(floors))):
            first, last = starts[field], starts[field + np.uint64(1)] - 2
            for row in rows:
                cells[row], lows[row] = block[row, field], first
            span = last - first
            while span > 1:
                half = np.uint64(span // 2)
                for row in rows:
                    lows[row] += half * np.uint64(knots[lows[row] + half] <= cells[row])
                span -= span // 2
            for row in rows:
                value, low = cells[row], lows[row]
                if last < first or value < floors[field]:
                    position = -1.0
                elif value != value:
                    position = last + 1.0 - first
                elif value >= knots[last]:
                    position = float(last - first)
                else:
                    share = (value - knots[low]) / (knots[low + np.uint64(1)] - knots[low])
                    position = np.int64(low) - first + (share if 0 <= share <= 1 else 0.0)
                    position *= value > knots[first]
                placed[row, field] = position


@kernel
def _add_heights(
    positions: np.ndarray, starts: np.ndarray, heights: np.ndarray, sums: np.ndarray
) -> None:
    """Add to (rows, width) `sums`. No row's bits depend on the other rows, as BLAS's would.

    A block of rows takes each term together, so that a wide table's heights stay in the cache.
    """
    for top in range(0, len(positions), _BLOCK_ROWS):
        rows = range(np.uint64(top), np.uint64(min(top + _BLOCK_ROWS, len(positions))))
        for field in range(positions.shape[1]):
            first, last = starts[field], starts[field + 1] - 1
            for row in rows:
                position = positions[row, field]
                if position >= 0:
                    share, slot = np.float64(position) - int(position), first + int(position)
                    low, high = np.uint64(slot), np.uint64(min(slot + 1, last))
                    for axis in range(heights.shape[1]):
                        below, above = heights[low, axis], heights[high, axis]
                        sums[row, axis] += below + share * (above - below)  # flat where equal
