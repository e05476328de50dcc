"""The peak memory of predicting and evaluating a long file, against one a tenth as long.

python benchmarks/streaming.py [--rows 20000000]
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from markdown_tables import print_table
from timing import run_python as run

_BLOCK = 500_000


def block(rows, seed):
    random = np.random.default_rng(seed)
    table = pl.DataFrame(random.normal(size=(rows, 3)).round(4), ["a", "b", "c"])
    kinds = pl.Series(["north", "south", "east"]).gather(random.integers(0, 3, rows))
    return table.with_columns(kind=kinds, y=(pl.col("a") + pl.col("b") ** 2).round(3))


def write(path, rows):
    """In a process of its own: a child's peak memory starts from its parent's."""
    parts = pl.concat([block(_BLOCK, 1).lazy()] * -(-rows // _BLOCK)).head(rows)
    (parts.sink_csv if path.suffix == ".csv" else parts.sink_parquet)(path)


def peaks(rows):
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        block(20_000, 0).write_csv("training.csv")
        run("-m", "nearwise", "fit", "training.csv", "--target", "y", "--textbook", "--model", "m")
        run("-m", "nearwise", "predict", "m", "training.csv")  # so that nothing compiles later
        for kind in ("csv", "parquet"):
            sizes = (rows // 10, rows)
            for size in sizes:
                run(Path(__file__).resolve(), "--write", f"{size}.{kind}", "--rows", size)
            jobs = {"predict": ["--output", f"out.{kind}"], "evaluate": []}
            for job, extra in jobs.items():
                costs = [run("-m", "nearwise", job, "m", f"{n}.{kind}", *extra) for n in sizes]
                cells = (f"{memory:.0f} MB, {seconds:.1f} s" for memory, seconds in costs)
                yield f"{job}, {kind}", *cells, f"{costs[1][0] / costs[0][0]:.2f}"


def main(rows):
    print_table(["Job", f"{rows // 10:,} rows", f"{rows:,} rows", "Memory ratio"], peaks(rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--write", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    write(options.write, options.rows) if options.write else main(options.rows)
