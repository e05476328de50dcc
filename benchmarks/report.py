"""The report's size, and its time against the automatic fit, on simulated tables.

    python benchmarks/report.py [--rows 1000000] [--shapes claims classes]

"Fit" is `fit` and the index. The report then pays for everything else: the honest scores,
the textbook model, the audit and the figures. A small run first compiles the kernels.
"""

import argparse
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from markdown_tables import print_table

import nearwise as nw

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
from make_claims import simulate


def claims(rows):
    """The demo's table: two categories, five numbers and a skewed cost."""
    return nw.AutoKNNRegressor, simulate(rows, seed=1).drop("claim_id"), "cost"


def classes(rows):
    """Four noisy classes that depend on six of ten normal columns."""
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, 10))
    score = x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2]) + x[:, 3:6].sum(axis=1) / 2
    labels = np.digitize(score + random.normal(0, 0.5, rows), [-1, 0, 1])
    return nw.AutoKNNClassifier, pl.DataFrame(x).with_columns(label=labels), "label"


def measure(make, rows, jobs):
    """Seconds to fit, seconds to report, and the page's bytes."""
    kind, table, target = make(rows)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "report.html"
        start = time.perf_counter()
        model = kind(n_jobs=jobs).fit(table, target)
        model.predict(table.head(1))  # the index is built on first use, and is part of fitting
        fitted = time.perf_counter()
        model.report(path)
        return fitted - start, time.perf_counter() - fitted, path.stat().st_size


def main():
    tables = {"claims": claims, "classes": classes}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--shapes", nargs="+", choices=tables, default=list(tables))
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    warnings.simplefilter("ignore", nw.Notice)

    def row(name):
        measure(tables[name], 1_000, options.jobs)
        fit, report, size = measure(tables[name], options.rows, options.jobs)
        return (
            name,
            f"{fit:.1f} s",
            f"{report:.1f} s",
            f"{report / fit:.2f}",
            f"{size / 1e6:.2f} MB",
        )

    headings = [f"{options.rows:,} rows", "Automatic fit", "Report", "Report / fit", "Page"]
    print_table(headings, map(row, options.shapes))


if __name__ == "__main__":
    main()
