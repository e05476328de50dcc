"""How long a move of the profiler takes, and how near `optimize` comes to a known best.

python benchmarks/profiler.py [--rows 100000]

A move is a request to a running `nearwise app`, as its page sends one.
"""

import argparse
import json
import statistics
import tempfile
import time
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
from markdown_tables import print_table
from service import post, started
from timing import best_times

import nearwise as nw

COLUMNS, MOVES = 20, 40


def truth(X):
    """Its best is 0, where the first four columns are 0.5, -0.5, 1 and 0."""
    return -((X[:, :4] - [0.5, -0.5, 1, 0]) ** 2).sum(axis=1)


def move_times(model, cases):
    """The seconds of each move after the first, which opens the model."""
    with tempfile.TemporaryDirectory() as folder:
        model.save(file := Path(folder) / "m.nearwise")
        with (
            started("-m", "nearwise", "app", file, "--no-browser") as (_, port, path),
            closing(HTTPConnection("127.0.0.1", port)) as connection,
        ):
            times = []
            for row in cases:
                case = {f"x{column}": value for column, value in enumerate(row)}
                body, start = json.dumps({"model": file.name, "case": case}), time.perf_counter()
                assert post(connection, f"{path}api/profile", body) == 200
                times.append(time.perf_counter() - start)
    return times[1:]


def measure(estimator, X, y):
    model = estimator.fit(X, y)
    moves = move_times(model, X[: MOVES + 1])
    points = X[: len(model.profile(X[0]))] + 0.1
    [batch] = best_times(lambda: model.predict_interval(points), rounds=7)
    start = time.perf_counter()
    best = model.optimize("max").to_numpy()[:1, :COLUMNS]
    seconds, short = time.perf_counter() - start, -truth(best)[0] / y.std()
    times = (f"{1000 * each:.0f}" for each in (statistics.median(moves), max(moves), batch))
    return type(estimator).__name__, *times, f"{seconds:.1f}", f"{short:.3f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    random, rows = np.random.default_rng(0), parser.parse_args().rows
    X = random.normal(size=(rows, COLUMNS))
    y = truth(X) + random.normal(size=rows)
    print_table(
        [
            f"{rows:,} × {COLUMNS}",
            "A move, ms",
            f"Slowest of {MOVES}",
            "`predict_interval` of as many rows, ms",
            "`optimize`, s",
            "Short of the true best, in standard deviations",
        ],
        (measure(each, X, y) for each in (nw.AutoKNNRegressor(), nw.KNNRegressor(20))),
    )


if __name__ == "__main__":
    main()
