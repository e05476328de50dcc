"""What `within` costs: CPU time to fit and predict, as a ratio to the same model without it.

    python benchmarks/within.py [--rows 20000 200000]

The sales are simulated, over about 100 km by 100 km and ten years, with four other predictors.
"""

import argparse
import time
import warnings
from functools import partial

import numpy as np
import polars as pl
from timing import best_times

import nearwise as nw

RULES = [{"km": 2, "days": 365}, {"km": 2}, {"days": 365}, {"km": 500}]


def sales(count, seed):
    random = np.random.default_rng(seed)
    table = pl.DataFrame(random.normal(size=(count, 5)), ["a", "b", "c", "d", "price"])
    sold = np.datetime64("2015-01-01") + random.integers(0, 3650, count)
    lat, lon = random.uniform(0, 0.9, (2, count))
    return table.with_columns(lat=lat, lon=lon, sold=sold)


def fit_and_predict(table, cases, within):
    model = nw.KNNRegressor(10, location=("lat", "lon"), within=within, n_jobs=1)
    return model.fit(table, "price").predict(cases)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[20_000, 200_000])
    warnings.simplefilter("ignore", nw.Notice)
    print("| Rows, and as many cases | No limits |", " | ".join(f"`{r}`" for r in RULES), "|")
    print("|---" * (2 + len(RULES)) + "|")
    for count in parser.parse_args().rows:
        tables = sales(count, 0), sales(count, 1)
        runs = [partial(fit_and_predict, *tables, within) for within in (None, *RULES)]
        free, *bound = best_times(*runs, rounds=2, clock=time.process_time)
        ratios = " | ".join(f"{each / free:.1f}×" for each in bound)
        print(f"| {count:,} | {free:.2f} s | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
