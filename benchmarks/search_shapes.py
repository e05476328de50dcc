"""The data that the search benchmark runs on: simulated shapes and encoded real tables."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import search_embeddings


class Shape(NamedTuple):
    """One benchmark case. Without a number of queries, every row is searched among the others."""

    kind: str
    rows: int
    queries: int | None
    width: int
    k: int = 10
    metric: str = "euclidean"

    @property
    def name(self) -> str:
        queries = "self" if self.queries is None else self.queries
        return f"{self.kind}-{self.rows}-{queries}-d{self.width}-k{self.k}-{self.metric}"


def gaussian(random, rows, width):
    return random.standard_normal((rows, width))


def clustered(random, rows, width, latent=6):
    """Thirty clusters in six latent dimensions, mixed into every column, with slight noise."""
    centers = 3 * random.standard_normal((30, latent))
    hidden = centers[random.integers(30, size=rows)] + random.standard_normal((rows, latent))
    mixed = hidden @ random.standard_normal((latent, width))
    return mixed + 0.05 * random.standard_normal((rows, width))


def heavy_tailed(random, rows, width):
    return random.standard_t(1.5, (rows, width))


def one_hot(random, rows, width):
    """Indicators of categories that have eight levels each, some common and some rare."""
    shares = 1 / np.arange(1, 9)
    levels = random.choice(8, (rows, width // 8), p=shares / shares.sum())
    return np.eye(8)[levels].reshape(rows, width)


def mixed(random, rows, width, levels=(2, 4, 7, 12)):
    """Numbers, and the indicators of four categories."""
    indicators = [np.eye(count)[random.integers(count, size=rows)] for count in levels]
    return np.hstack([gaussian(random, rows, width - sum(levels)), *indicators])


def binary(random, rows, width):
    """Independent yes-or-no columns, from rare to even."""
    return (random.random((rows, width)) < np.linspace(0.05, 0.5, width)).astype(float)


def small_integers(random, rows, width):
    return random.integers(0, 5, (rows, width)).astype(float)


def duplicates(random, rows, width):
    return gaussian(random, rows // 10, width)[random.integers(rows // 10, size=rows)]


SIMULATED: dict[str, Callable] = {
    "gaussian": gaussian,
    "clustered": clustered,
    "heavy-tailed": heavy_tailed,
    "one-hot": one_hot,
    "mixed": mixed,
    "binary": binary,
    "small-integers": small_integers,
    "duplicates": duplicates,
    "sorted": gaussian,
    "wild-row": gaussian,
    "far-queries": gaussian,
}

# The response of each real table, which is not a predictor.
RESPONSES = {
    "adult": "income",
    "diamonds": "price",
    "datacar": "clm",
    "california": "median_house_value",
    "letter": "lettr",
    "optdigits": "digit",
}

manhattan = partial(Shape, metric="manhattan")
SHAPES = [
    Shape("gaussian", 10_000, 10_000, 2, k=1),
    Shape("gaussian", 1_000_000, 500_000, 2, k=1),
    Shape("gaussian", 1_000_000, 200_000, 3),
    Shape("gaussian", 5_000_000, 200_000, 3),
    Shape("gaussian", 200_000, 20_000, 3, k=200),
    Shape("gaussian", 200_000, None, 3),
    Shape("gaussian", 200_000, 20_000, 8),
    Shape("gaussian", 100_000, 10_000, 12, k=1),
    Shape("gaussian", 100_000, 10_000, 20),
    Shape("gaussian", 10_000, None, 32),
    Shape("gaussian", 50_000, 5_000, 32, k=200),
    Shape("gaussian", 100_000, 5_000, 64),
    Shape("gaussian", 50_000, 5_000, 128, k=1),
    Shape("gaussian", 30_000, 4_000, 512),
    Shape("clustered", 200_000, 20_000, 20),
    Shape("clustered", 100_000, 10_000, 64),
    Shape("clustered", 50_000, 5_000, 256, k=200),
    Shape("heavy-tailed", 200_000, 50_000, 4),
    Shape("heavy-tailed", 100_000, 10_000, 32),
    Shape("one-hot", 50_000, 10_000, 64),
    Shape("binary", 50_000, 5_000, 128),
    Shape("mixed", 75_000, 25_000, 33, k=5),
    Shape("small-integers", 200_000, 50_000, 4),
    Shape("small-integers", 100_000, 10_000, 16),
    Shape("duplicates", 200_000, 20_000, 8),
    Shape("sorted", 1_000_000, 200_000, 3),
    Shape("sorted", 100_000, 10_000, 32),
    Shape("wild-row", 200_000, 50_000, 4),
    Shape("wild-row", 100_000, 10_000, 32),
    Shape("far-queries", 200_000, 20_000, 4),
    Shape("far-queries", 100_000, 10_000, 32),
    manhattan("gaussian", 500_000, 100_000, 3),
    manhattan("gaussian", 50_000, 5_000, 16),
    manhattan("gaussian", 30_000, 3_000, 128),
    manhattan("clustered", 100_000, 10_000, 20),
]


def encoded_table(folder: Path, name: str) -> np.ndarray:
    """A real table's predictors: numbers standardised, and an indicator for each level of text."""
    import pandas as pd

    table = pd.read_csv(folder / f"{name}.csv.gz").drop(columns=RESPONSES[name])
    numbers = table.select_dtypes("number")
    scaled = ((numbers - numbers.mean()) / numbers.std()).fillna(0)
    encoded = pd.get_dummies(scaled.join(table.select_dtypes(exclude="number")))
    return np.ascontiguousarray(encoded.to_numpy(float))


def real_shapes(folder: Path) -> list[Shape]:
    """Every row against the others in each real table, two under manhattan too, and sentences."""
    sizes = {name: encoded_table(folder, name).shape for name in RESPONSES}
    shapes = [Shape(name, rows, None, width) for name, (rows, width) in sizes.items()]
    again = [shape for shape in shapes if shape.kind in ("california", "letter")]
    shapes += [shape._replace(metric="manhattan") for shape in again]
    if (folder / search_embeddings.REVIEWS).exists():
        shapes.append(
            Shape("sentences", search_embeddings.SENTENCES, None, search_embeddings.WIDTH)
        )
    return shapes


def make(shape: Shape, folder: Path | None = None) -> tuple[np.ndarray, np.ndarray | None]:
    """The rows and the queries of a shape."""
    if shape.kind in RESPONSES:
        return encoded_table(folder, shape.kind), None
    if shape.kind == "sentences":
        return search_embeddings.review_embeddings(folder), None
    random = np.random.default_rng(0)
    both = SIMULATED[shape.kind](random, shape.rows + (shape.queries or 0), shape.width)
    X, Q = both[: shape.rows], both[shape.rows :]
    if shape.kind == "sorted":
        X, Q = X[np.argsort(X[:, 0])], Q[np.argsort(Q[:, 0])]
    elif shape.kind == "wild-row":
        X[len(X) // 3] *= 1e6
    elif shape.kind == "far-queries":
        Q = 100 * Q
    return X, None if shape.queries is None else Q
