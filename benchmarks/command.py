"""The whole of `nearwise fit --model` on a long table, against the fit alone of boosting.

python benchmarks/command.py [--rows 800000] [--columns 50]
"""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
from markdown_tables import print_table
from timing import run_python


def amounts(random, rows, columns):
    """Friedman's first function of five columns; the others are noise."""
    X = random.random((rows, columns))
    y = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + X[:, 3:5] @ [10, 5]
    return X, y + random.normal(size=rows)


def classes(random, rows, columns):
    """Every column measures some of twelve causes, which decide between two classes."""
    causes = random.normal(size=(rows, 12))
    X = causes @ random.normal(size=(12, columns)) + random.normal(size=(rows, columns))
    odds = causes[:, :6].sum(axis=1) + causes[:, 6] * causes[:, 7] + random.logistic(size=rows)
    return X, np.where(odds > 0, "yes", "no")


def write_and_boost(kind, rows, columns, folder):
    """Write the table, and return the seconds that boosting takes on its arrays."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    X, y = kind(np.random.default_rng(0), rows, columns)
    table = pl.DataFrame(X.round(5)).with_columns(y=y)
    table.head(20_000).write_csv(folder / "short.csv")
    table.write_csv(folder / "long.csv")
    table.write_parquet(folder / "long.parquet")
    peer = HistGradientBoostingRegressor if kind is amounts else HistGradientBoostingClassifier
    start = time.perf_counter()
    peer(random_state=0).fit(X, y)
    return time.perf_counter() - start


def costs(rows, columns, folder):
    def fit(name):
        return run_python(
            "-m", "nearwise", "fit", folder / name, "--target", "y", "--model", folder / "model"
        )

    for kind in (amounts, classes):
        # In a process of its own: a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            boosting = fresh.submit(write_and_boost, kind, rows, columns, folder).result()
        fit("short.csv")  # so that nothing compiles later
        for form in ("csv", "parquet"):
            peak, seconds = fit(f"long.{form}")
            times = f"{seconds:.1f} s", f"{boosting:.1f} s", f"{seconds / boosting:.1f}"
            yield f"{kind.__name__}, {form}", *times, f"{peak * 2**20 / (8 * rows * columns):.1f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=800_000)
    parser.add_argument("--columns", type=int, default=50)
    options = parser.parse_args()
    headings = ["The command", "Boosting's fit", "Ratio", "Peak memory / the table"]
    with tempfile.TemporaryDirectory() as folder:
        found = costs(options.rows, options.columns, Path(folder))
        print_table([f"{options.rows:,} × {options.columns}", *headings], found)
