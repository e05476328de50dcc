"""How long a move of the profiler takes, and how near `optimize` comes to a known best.

python benchmarks/profiler.py [--rows 100000]
"""

import argparse
import time

import numpy as np
from markdown_tables import print_table
from timing import best_times

import nearwise as nw

COLUMNS = 20


def truth(X):
    """Its best is 0, where the first four columns are 0.5, -0.5, 1 and 0."""
    return -((X[:, :4] - [0.5, -0.5, 1, 0]) ** 2).sum(axis=1)


def measure(estimator, X, y):
    model = estimator.fit(X, y)
    model.profile()
    view, cases = model._model.profile_view, iter(X)
    points = X[: len(model.profile(X[0]))] + 0.1
    move, batch = best_times(
        lambda: view(next(cases)), lambda: model.predict_interval(points), rounds=7
    )
    start = time.perf_counter()
    best = model.optimize("max").to_numpy()[:1, :COLUMNS]
    seconds, short = time.perf_counter() - start, -truth(best)[0] / y.std()
    cells = f"{1000 * move:.0f}", f"{move / batch:.1f}", f"{seconds:.1f}", f"{short:.3f}"
    return type(estimator).__name__, *cells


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
            "× `predict_interval` of as many rows",
            "`optimize`, s",
            "Short of the true best, in standard deviations",
        ],
        (measure(each, X, y) for each in (nw.AutoKNNRegressor(), nw.KNNRegressor(20))),
    )


if __name__ == "__main__":
    main()
