"""Which pairs of columns are a latitude and a longitude, and so one predictor: a place."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping

import numpy as np

from nearwise.data import geohash
from nearwise.data.frame import Frame
from nearwise.data.roles import words_of
from nearwise.data.table import Column, Field
from nearwise.errors import InputError, listed, notify, option
from nearwise.params import Params, invalid
from nearwise.search.sphere import out_of_range, require_degrees

Pair = tuple[str, str]  # the names of a latitude and a longitude

# Spelled out, these may be misspelt, and run into another word: "Longtitude", "startlatitude".
_WORDS = (
    re.compile(r"(.*)lat+[aei]t+ud[ei]?n?s?|lat"),
    re.compile(r"(.*)l[ao]n?g+t?[aeiu]?t+ud[ei]?n?s?|lon|long|lng"),
)
_FULL_TURN = 360.0
_MIN_IN_RANGE = 0.9  # of the rows. With fewer the columns have another unit, and not some mistakes.


def given_pairs(frame: Frame, params: Params) -> list[Pair]:
    """The pairs that `location` names."""
    names = list(map(frame.resolve, params.location or ()))
    if len(set(names)) < len(names):
        raise invalid("location", names, "a latitude and a longitude in different columns")
    return list(zip(names[::2], names[1::2], strict=True))


def found_pairs(
    columns: Mapping[str, Column], rows: np.ndarray, settled: Collection[str | None]
) -> list[Pair]:
    """Numbers whose names differ only in saying latitude or longitude, and that are degrees."""
    by_rest: dict[tuple[str, ...], tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for name, (field, _) in columns.items():
        words = words_of(name) if field.kind == "number" and name not in settled else []
        for axis, pattern in enumerate(_WORDS):
            for at, word in enumerate(words):
                if match := pattern.fullmatch(word):
                    by_rest[*words[:at], match[1] or "", *words[at + 1 :]][axis].append(name)
    pairs: list[Pair] = []
    for north, east in by_rest.values():
        taken = {name for pair in pairs for name in pair}
        if len(north) == len(east) == 1 and len({*north, *east} - taken) == 2:
            degrees = np.column_stack([columns[name].values[rows] for name in (*north, *east)])
            degrees = degrees[~np.isnan(degrees).any(axis=1)]
            # Lateral and longitudinal measurements, as in "long_accel", swing about zero.
            words = words_of(east[0])
            swings = ((degrees < 0).any(axis=0) & (degrees > 0).any(axis=0)).all()
            if swings and "long" in words[:-1]:
                continue
            if len(degrees) and (~out_of_range(degrees).any(axis=1)).mean() >= _MIN_IN_RANGE:
                pairs.append((north[0], east[0]))
    return pairs


def with_places(
    frame: Frame,
    columns: Mapping[str, Column],
    weights: Mapping[str, float],
    params: Params,
    rows: np.ndarray,
    settled: Collection[str | None],
) -> tuple[list[Column], dict[str, float]]:
    """The predictors with each place where its first column was, and their weights.

    Only automatic models and `within` look for places, among the columns that are not `settled`.
    """
    given = given_pairs(frame, params)
    for pair in given:
        _check_given(pair, columns, weights)
    looks = params.automatic or "km" in (params.within or ())
    found = found_pairs(columns, rows, settled) if looks else []
    # Columns that were given different weights are meant to count apart.
    found = [pair for pair in found if len({weights.get(name, 1.0) for name in pair}) == 1]
    merged, weights = dict(columns), dict(weights)
    for pair in (*given, *(each for each in found if not _has_wild_cell(frame, each, columns))):
        remedy = f"Correct it, blank it or name it in {option('missing')}."
        if pair in found:
            remedy += f" If these are not degrees, pass {option('as_number', list(pair))}."
        else:
            remedy += f" {option('location')} takes the latitude first."
        degrees = np.column_stack([columns[name].values for name in pair])
        require_degrees(degrees, frame.cell_names(pair), remedy)
        name = "/".join(pair)
        while name in frame.names:
            name += "_"
        missing = tuple(dict.fromkeys(c for each in pair for c in columns[each].field.missing))
        field = Field(name, "place", missing=missing, sources=pair)
        first, second = sorted(pair, key=frame.names.index)
        merged[first] = Column(field, frame.conform([field])[:, 0])
        del merged[second]
        if pair[0] in weights:
            weights.setdefault(name, weights[pair[0]])
    return list(merged.values()), weights


def _has_wild_cell(frame: Frame, pair: Pair, columns: Mapping[str, Column]) -> bool:
    """Whether a value is no angle at all, as when a decimal point was lost. A notice says so.

    Plain numbers withstand such cells. A latitude of 95 is refused, as the columns may be swapped.
    """
    degrees = np.column_stack([columns[name].values for name in pair])
    if len(wild := np.argwhere(np.abs(degrees) > _FULL_TURN)):
        row, column = wild[0]
        notify(
            "not_a_place",
            f"{frame.cell_names(pair)(row, column)} is {degrees[row, column]:,.12g}, which is no "
            f"angle, so {listed(pair)} count as two numbers.",
            pair,
            np.unique(wild[:, 0]),
            "To make them one place, correct or blank such values.",
        )
    return bool(len(wild))


def _check_given(pair: Pair, columns: Mapping[str, Column], weights: Mapping[str, float]) -> None:
    for name in pair:
        if name not in columns:
            raise InputError(
                f"{name!r} is in {option('location')}, but is left out of the predictors or has "
                "another role. Make both columns predictors, or neither."
            )
        if columns[name].field.kind != "number":
            raise InputError(
                f"{name!r} is in {option('location')}, but is not read as numbers. Give decimal "
                "degrees, such as -37.8."
            )
    if len({weights.get(name, 1.0) for name in pair}) > 1:
        raise InputError(
            f"{listed(pair)} are one place, but {option('feature_weights')} weights them "
            "differently. Give both the same weight."
        )


def only_pair(frame: Frame, params: Params) -> Pair:
    """What the haversine metric measures: the place given, or found, or the only two columns."""
    unwanted = {*frame.resolve_all(params.exclude), params.id}
    names = frame.resolve_all(params.location or params.features) or frame.names
    columns = {name: frame.column(name) for name in names if name not in unwanted}
    pairs = given_pairs(frame, params) or found_pairs(columns, np.arange(frame.height), ())
    if not pairs and len(columns) == 2:
        first, second = columns
        is_reversed = any(map(_WORDS[1].fullmatch, words_of(first)))
        pairs = [(second, first) if is_reversed else (first, second)]
    if len(pairs) != 1:
        raise InputError(
            f"The haversine metric needs one latitude and one longitude, but {len(pairs)} such "
            f"pairs were found. Name the two columns in {option('location')}."
        )
    return pairs[0]


def read_degrees(frame: Frame, pair: Pair, missing: tuple[float, ...]) -> np.ndarray:
    """(rows, 2) a place's columns in full precision, none of them blank."""
    degrees = frame.degrees(Field("", "place", missing=missing, sources=pair))
    if len(blank := np.argwhere(np.isnan(degrees))):
        raise InputError(
            f"{frame.cell_names(pair)(*blank[0])} is missing, so the row has no distance in km. "
            "Fill it in or drop the row."
        )
    return degrees


def coordinates_of(place: Column) -> dict[str, Column]:
    """A place's latitude and longitude, as the numbers that they were."""
    both = zip(place.field.sources, geohash.decode(place.values).T, strict=True)
    return {name: Column(Field(name, "number"), values) for name, values in both}
