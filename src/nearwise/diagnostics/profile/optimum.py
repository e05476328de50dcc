"""The best settings that the data support, by an evolutionary search.

Predictions have steps, so there is no gradient to follow. The search starts from real rows, and
moves the best of them by differences between rows, as in differential evolution (Storn and Price,
1997). Such moves follow the data's correlations. Every setting is a value that its column has had.
"""

from typing import Any, NamedTuple

import numpy as np

from nearwise.data.dataset import Response
from nearwise.data.table import UNSEEN, label_of
from nearwise.diagnostics.predictions import Columns
from nearwise.diagnostics.profile.profiler import Case, Profiler
from nearwise.errors import InputError, listed, notify, unknown_name
from nearwise.evaluate.uncertainty import check_level
from nearwise.io.text import unused_name
from nearwise.learn.fitset import Results
from nearwise.params import invalid, is_number, is_whole
from nearwise.wording import amount

_STARTS = 1_500  # real rows
_ROUNDS, _CHILDREN, _PARENTS = 25, 240, 24
_MIN_STEP = 0.02  # the least share of a difference that a move takes
_APART = 0.75  # standard deviations, within which two answers are the same one
_MAX_ANSWERS = 100
_MISSED = 0.05  # of the predictions' range: a wanted value so far from the best was not reached


class Goal(NamedTuple):
    """What to look for: "max", "min", a value, or with None the least chance past the limits."""

    aim: str | float | None
    code: int | None  # of the class whose probability is meant
    limits: tuple[float | None, float | None]

    def measure(self, found: Results) -> np.ndarray:
        # Single precision, so that no rounding error decides between equal predictions.
        estimates = found["estimate"] if self.code is None else found["estimate"][:, self.code]
        return _coarse(estimates)

    def costs(self, found: Results) -> list[np.ndarray]:
        """What to make least, and then what breaks its ties."""
        if self.aim is None:
            # Far inside the limits all chances are alike, and the interval's margin decides.
            (lower, upper), (low, high) = self.limits, found["interval"].T
            past = [] if lower is None else [lower - low]
            past += [] if upper is None else [high - upper]
            return [_coarse(found["out_of_spec"]), _coarse(np.max(past, axis=0))]
        if isinstance(self.aim, str):
            return [self.measure(found) * (-1 if self.aim == "max" else 1)]
        return [np.abs(self.measure(found) - self.aim)]


def read_goal(response: Response, goal: Any, of: Any, lower: Any, upper: Any) -> Goal:
    if lower is not None or upper is not None:
        if goal is not None:
            raise InputError(
                f"With a limit, the goal is the least chance of missing it. Leave out {goal!r}, "
                "or else the limits."
            )
        return Goal(None, None, (lower, upper))
    goal = "max" if goal is None else goal
    is_end = isinstance(goal, str) and goal in ("max", "min")
    if not response.classes:
        if of is not None:
            raise InputError(f"{response.name!r} is an amount, so it has no class {of!r}.")
        if not (is_end or is_number(goal)):
            raise InputError(f"The goal must be 'max', 'min' or a number, but it is {goal!r}.")
        return Goal(goal, None, (None, None))
    field = response.field
    if of is None and not is_end:
        goal, of, is_end = "max", goal, True
    if not (is_end or (is_number(goal) and 0 <= goal <= 1)):
        raise InputError(f"The goal must be 'max', 'min' or a probability, but it is {goal!r}.")
    if of is None and len(field.levels) > 2 and response.ranks is None:
        raise InputError(f"Give the class to aim for as the goal: one of {listed(field.levels)}.")
    if of is None and response.ranks is not None:  # the highest or the lowest grade
        return Goal("max", int(response.order[-1 if goal == "max" else 0]), (None, None))
    code = response.positive if of is None else field.code(label_of(of))
    if code == UNSEEN:
        raise unknown_name("class", of, field.levels)
    return Goal(goal, int(code), (None, None))


def best_settings(profiler: Profiler, goal: Goal, case: Case, count: int, level: float) -> Columns:
    """A line for each of up to `count` different answers, the best first."""
    if not (is_whole(count) and 1 <= count <= _MAX_ANSWERS):
        raise invalid("count", count, f"a whole number from 1 to {_MAX_ANSWERS}")
    check_level(level)
    profiler.check_width()
    settings, found = _search(profiler, goal, case, level)
    if not found["supported"][0]:
        raise InputError(
            f"No rows are like the fixed values of {listed(sorted(case.given))}, so the data "
            "support no settings. Fix fewer columns, or at values that occur together."
            if case.given
            else "The rows are too few or too scattered to support any settings. Add more."
        )
    if is_number(goal.aim):
        _note_if_missed(goal, goal.measure(found)[found["supported"]])
    settings = settings[_worthwhile(profiler, goal, case, level, found)]
    settings = settings[_different(profiler.support.points(settings), count)]
    columns = profiler.restored(settings, case)
    found = profiler.predict(settings, case, level, goal.limits)
    results = profiler.columns(settings, case, found)
    # Where a predictor has a result's name, such as "rate", it keeps it.
    return columns | {unused_name(name, columns): values for name, values in results.items()}


def _worthwhile(
    profiler: Profiler, goal: Goal, case: Case, level: float, found: Results
) -> np.ndarray:
    """Which settings are supported and, after the best, no worse than the typical ones."""
    chosen = found["supported"].copy()
    typical = profiler.predict(case.settings[None], case, level, goal.limits)
    if typical["supported"][0]:
        limit = goal.costs(typical)[0][0]
        if is_number(goal.aim):  # any that reach the wanted value will do
            limit = max(limit, _MISSED * np.ptp(goal.measure(found)[chosen]))
        chosen[1:] &= goal.costs(found)[0][1:] <= limit
    return chosen


def _search(profiler: Profiler, goal: Goal, case: Case, level: float) -> tuple[np.ndarray, Results]:
    """All the settings that were tried, with their results. Supported ones first, by cost."""
    free = [
        j
        for j, field in enumerate(profiler.fields)
        if len(profiler.seen[j]) and not field.width
        if field.name not in case.given and field.name != profiler.time
    ]
    rows = profiler.sample.values[:, free]
    unusable = np.isnan(rows)
    for i, j in enumerate(free):
        # One row's level, such as a remark, is no setting.
        if profiler.fields[j].kind == "category":
            levels, counts = np.unique(rows[:, i], return_counts=True)
            unusable[:, i] |= np.isin(rows[:, i], levels[counts == 1])
    rows = np.where(unusable, case.settings[free], rows)
    seen = {i: profiler.seen[j] for i, j in enumerate(free) if profiler.fields[j].is_quantity}

    def whole(choices: np.ndarray) -> np.ndarray:
        settings = np.tile(case.settings, (len(choices), 1))
        settings[:, free] = choices
        return settings

    random = np.random.default_rng(profiler.fits.params.random_state)
    known: set[bytes] = set()
    tried, proposed, parts = rows[:0], rows[:_STARTS], []
    for _ in range(_ROUNDS):
        if new := {key: row for row in proposed if (key := row.tobytes()) not in known}:
            known |= new.keys()
            choices = np.array(list(new.values()))
            ranged = level if goal.aim is None else None
            parts.append(profiler.predict(whole(choices), case, ranged, goal.limits))
            tried = np.vstack([tried, choices])
        found = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        remoteness = _coarse(found["remoteness"])
        excess = np.where(found["supported"], 0, remoteness)
        order = np.lexsort([remoteness, *goal.costs(found)[::-1], excess])
        proposed = _children(tried[order[:_PARENTS]], rows, seen, random)
    return whole(tried[order]), {name: values[order] for name, values in found.items()}


def _children(
    parents: np.ndarray, rows: np.ndarray, seen: dict[int, np.ndarray], random: np.random.Generator
) -> np.ndarray:
    """Moves from the parents. `seen` has each number's sorted values; other columns are codes."""
    shape = _CHILDREN, rows.shape[1]

    def drawn(source: np.ndarray) -> np.ndarray:
        return source[random.integers(len(source), size=_CHILDREN)]

    def sometimes(share: float | np.ndarray) -> np.ndarray:
        return random.random((_CHILDREN, 1)) < share

    # Differences between real rows explore, and those between parents close in.
    explores = sometimes(0.5)
    one, other = (np.where(explores, drawn(rows), drawn(parents)) for _ in range(2))
    steps = _MIN_STEP ** (random.random((_CHILDREN, 1)) * np.where(explores, 1, 0.25))
    # Half move every number at once, which keeps sums and correlations. The rest move a few.
    few = random.random(shape) < min(0.5, 2 / max(1, shape[1]))
    starts = drawn(parents)
    moved = starts + steps * (one - other) * (few | sometimes(0.5))
    children = np.where(few & sometimes(0.5), one, starts)
    for column, values in seen.items():
        nearest = np.searchsorted((values[1:] + values[:-1]) / 2, moved[:, column])
        children[:, column] = values[nearest]
    return children


def _different(points: np.ndarray, count: int) -> list[int]:
    """The first rows that are each apart from all those before."""
    chosen: list[int] = []
    apart = np.ones(len(points), bool)
    while len(chosen) < count and apart.any():
        chosen.append(int(apart.argmax()))
        apart &= np.linalg.norm(points - points[chosen[-1]], axis=1) > _APART
    return chosen


def _note_if_missed(goal: Goal, reached: np.ndarray) -> None:
    if abs(reached[0] - goal.aim) > _MISSED * np.ptp(reached) + 1e-6 * abs(reached[0]):
        notify(
            "goal_not_reached",
            f"No settings that the data support give {goal.aim:g}. The nearest give "
            f"{amount(reached[0])}.",
        )


def _coarse(values: np.ndarray) -> np.ndarray:
    fractions, exponents = np.frexp(values)
    return np.ldexp(fractions.astype(np.float32).astype(np.float64), exponents)
