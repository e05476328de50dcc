"""The setting `within`: only rows that are near the case, and recent, may be its neighbours."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nearwise.data import geohash
from nearwise.data.table import Field, Table
from nearwise.errors import InputError, listed, notify, option
from nearwise.params import Params
from nearwise.search import Exclusion, Neighborhoods, Tolerance
from nearwise.search.checks import require_k
from nearwise.search.limited import LimitedIndex
from nearwise.search.sphere import EARTH_RADIUS
from nearwise.stats import RELATIVE_TIE

UNITS = ("km", "days")
MIN_COMPARABLES = 5  # unless k is given: about as few as a valuer would rest a price on
_DAY = 86_400  # seconds, in which dates are stored
_WIDENINGS = 2.0 ** np.arange(21)  # the last takes 20 m round the globe, and an hour to a century
_BLANK_SITE = (4.0, 4.0, 4.0, 1e18)  # beyond any limit: off the globe, and after every date


class WithinIndex(LimitedIndex):
    """The index of a model with `within`, whose training rows are `table`, encoded as X.

    How far a case's limits are widened depends on the settings, and not on the k of one search,
    so that every k, interval and check is worked out from the same comparables.
    """

    def __init__(self, table: Table, params: Params, X: np.ndarray, **options: Any) -> None:
        self._place, self._date = limited_fields(table.fields, params)
        self.given = km, days = np.array([(params.within or {}).get(u, np.inf) for u in UNITS])
        needed = MIN_COMPARABLES if params.n_neighbors == "auto" else params.n_neighbors
        self.needed, self._table = min(needed, len(table)), table
        sites = self._sites(table.values)
        spans = np.array([*[km / EARTH_RADIUS] * 3, days * _DAY])
        super().__init__(X, np.where(np.isnan(sites), _BLANK_SITE, sites), spans, **options)

    def limits(
        self, values: np.ndarray, exclusion: Exclusion | None = None, needed: int | None = None
    ) -> np.ndarray:
        """(m, 2) the km and the days that apply to each case. Infinity is no limit.

        Both double until enough rows qualify. If too few are earlier at all, the km are tried
        alone, and at last no limit. A case with no place, or no date, has no such limit.
        """
        sites, steps = self._sites(values), np.outer(_WIDENINGS, self.given)
        if np.isfinite(self.given).all():
            steps = np.vstack([steps, steps * [1, np.inf]])
        limits, short = np.full((len(values), 2), np.inf), np.arange(len(values))
        for step in steps:
            tried = np.where(np.isnan(sites[short, 2:]), np.inf, step)
            reaches, excluded = _reaches(sites[short], tried), exclusion and exclusion.take(short)
            enough = self.reaches_enough(reaches, needed or self.needed, excluded)
            limits[short[enough]], short = tried[enough], short[~enough]
            if not len(short):
                break
        return limits

    def are_widened(self, limits: np.ndarray) -> np.ndarray:
        return np.count_nonzero(limits > self.given, axis=1) > 0

    def blank_fields(self, case: np.ndarray) -> list[Field]:
        """The limited fields that one case's values lack."""
        limited = (j for j in (self._place, self._date) if j is not None)
        return [self._table.fields[j] for j in limited if np.isnan(case[j])]

    def map_within(
        self,
        function: Callable[[Neighborhoods], Any],
        values: np.ndarray,
        Q: np.ndarray,
        k: int,
        tolerance: Tolerance,
        exclusion: Exclusion | None,
        beyond: bool,
    ) -> list[Any]:
        """As `map_neighborhoods`, for cases with these `values`, encoded as Q."""
        reaches = _reaches(self._sites(values), self.limits(values, exclusion))
        return self.map_reached(function, Q, reaches, k, tolerance, exclusion, beyond)

    def query_within(
        self, values: np.ndarray | None, Q: np.ndarray | None, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `query`. Since it gives exactly k rows, the limits are widened until there are k."""
        own = values is None
        k = require_k(k, self.shape[0] - own, "other rows" if own else "rows")
        values, needed = self._table.values if values is None else values, max(k, self.needed)
        limits = self.limits(values, needed=needed + own)
        if self.are_widened(limits).any():
            notify(
                "widened",
                f"Some rows do not have {needed:,} neighbours within the limits, so theirs were "
                "widened.",
            )
        return self.query_reached(Q, _reaches(self._sites(values), limits), k)

    def _sites(self, values: np.ndarray) -> np.ndarray:
        """(m, 4) each row's point on the unit sphere and its date; NaN if blank or not limited."""
        sites = np.full((len(values), 4), np.nan)
        if self._place is not None:
            sites[:, :3] = geohash.vectors(values[:, self._place])
        if self._date is not None:
            sites[:, 3] = values[:, self._date]
        return sites


def _reaches(sites: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """(m, 6) as `search.limited` takes them. A row exactly at a limit is within it."""
    (km, days), sites = limits.T, np.nan_to_num(sites)
    chords = 2 * np.sin(np.minimum(km / EARTH_RADIUS, np.pi) / 2) * (1 + RELATIVE_TIE)
    radii, last = np.where(np.isinf(limits), np.inf, np.column_stack([chords, sites[:, 3]])).T
    return np.column_stack([sites[:, :3], radii, sites[:, 3] - days * _DAY, last])


def limited_fields(fields: Sequence[Field], params: Params) -> tuple[int | None, int | None]:
    """The positions of the place and of the date that `within` limits, if there are such."""
    within, first_named = params.within or {}, tuple(params.location or ())[:2]
    places = [j for j, field in enumerate(fields) if field.kind == "place" and "km" in within]
    dates = [j for j, field in enumerate(fields) if field.kind == "date" and "days" in within]
    return (
        min(places, key=lambda j: fields[j].sources != first_named, default=None),
        min(dates, key=lambda j: fields[j].name != params.time, default=None),
    )


def check_within(fields: Sequence[Field], params: Params) -> None:
    """Raise InputError unless it is plain which place and which date `within` limits."""
    within = params.within or {}
    places, dates = ([f.name for f in fields if f.kind == kind] for kind in ("place", "date"))
    if "km" in within and len(places) != 1 and not params.location:
        found = f"there are several: {listed(places)}" if places else "none was found"
        raise InputError(
            f"{option('within_km')} needs one place, but {found}. Name its latitude and its "
            f"longitude in {option('location')}."
        )
    if "days" not in within or params.time in dates:
        return
    if params.time is not None:
        raise InputError(
            f"{option('within_days')} counts back in {option('time', params.time)}, which is not "
            "a predictor that holds dates. Name a column of dates, and do not leave it out. To "
            f"keep it out of the distance, give it 0 in {option('feature_weights')}."
        )
    if len(dates) != 1:
        found = f"there are several: {listed(dates)}" if dates else "no predictor holds dates"
        raise InputError(
            f"{option('within_days')} needs one column of dates, but {found}. Name it in "
            f"{option('time')}."
        )
