"""Places as unit vectors, between which the chord orders rows as the great circle does."""

from collections.abc import Callable

import numpy as np

from nearwise.errors import InputError

EARTH_RADIUS = 6371.0088  # the mean, in km
RANGES = {"latitude": (-90, 90), "longitude": (-180, 360)}  # some tables count only eastward


def out_of_range(degrees: np.ndarray) -> np.ndarray:
    """(n, 2) which of these latitudes and longitudes no place has. A blank is not among them."""
    lows, highs = np.transpose(list(RANGES.values()))
    return (degrees < lows) | (degrees > highs)


def require_degrees(degrees: np.ndarray, cell: Callable[[int, int], str], remedy: str) -> None:
    """Refuse the first value out of range. `cell` names it by its row and column."""
    if (wrong := out_of_range(degrees)).any():
        row, column = divmod(int(wrong.argmax()), 2)
        what, (low, high) = list(RANGES.items())[column]
        raise InputError(
            f"{cell(row, column)} is {degrees[row, column]:.12g}, but a {what} is from {low} to "
            f"{high} degrees. {remedy}"
        )


def require_places(matrix: np.ndarray, name: str) -> None:
    """Refuse a matrix whose rows are not a latitude and a longitude."""
    if matrix.shape[1] != 2:
        raise InputError(
            f"{name} has {matrix.shape[1]} columns, but the haversine metric needs two. "
            "Give the latitude and then the longitude, in degrees."
        )
    remedy = "Correct it, and check that the latitude comes first."
    require_degrees(matrix, lambda row, column: f"{name}[{row}, {column}]", remedy)


def unit_vectors(degrees: np.ndarray) -> np.ndarray:
    """(n, 2) latitudes and longitudes as (n, 3) points on the unit sphere."""
    north, east = degrees.T
    # A place with several spellings, at a pole or past 180°, gets one vector.
    radius = np.cos(np.radians(north)) * (np.abs(north) != 90)
    east = np.radians(np.where(east >= 180, east - 360, east))
    return np.column_stack(
        [radius * np.cos(east), radius * np.sin(east), np.sin(np.radians(north))]
    )


def chords(distances: np.ndarray) -> np.ndarray:
    """Chords of the unit sphere that are no shorter than those under these great-circle km."""
    return 2 * np.sin(np.minimum(distances / (2 * EARTH_RADIUS), np.pi / 2)) * (1 + 2.0**-40)


def kilometres(chords: np.ndarray) -> np.ndarray:
    """The great-circle distances under chords of the unit sphere. Infinity stays infinite."""
    arcs = 2 * EARTH_RADIUS * np.arcsin(np.minimum(chords / 2, 1))
    return np.where(np.isinf(chords), chords, arcs)
