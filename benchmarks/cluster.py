"""Two one-thread Dask workers against one, and the costs of one partition.

python benchmarks/cluster.py           # needs two idle cores
python benchmarks/cluster.py --costs   # processor time, in this process alone
"""

import argparse
import copy
import time
import tracemalloc

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster
from markdown_tables import print_table

import nearwise as nw
from nearwise.distributed.shards import Block, BlockModel, Shard, merge

K = 10


def partition(seed, rows, width):
    X = np.random.default_rng(seed).normal(size=(rows, width))
    return pd.DataFrame(X).add_prefix("x").assign(y=X[:, 0] * X[:, 1])


def table(seeds, rows, width):
    return dd.from_map(partition, seeds, args=(rows, width), meta=partition(0, 0, width))


def timed(function, *arguments, clock=time.perf_counter):
    began = clock()
    result = function(*arguments)
    return clock() - began, result


def on_workers(workers):
    """By kind of model, the better of two times to predict, and the predictions."""
    loopback = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs=loopback,
        ) as cluster,
        Client(cluster),
    ):
        cases = {
            "partitioned": (table(range(4), 200_000, 32), table(range(10, 18), 4_000, 32)),
            "replicated": (table([0], 30_000, 32).compute(), table(range(10, 26), 40_000, 32)),
        }
        results = {}
        for kind, (training, queries) in cases.items():
            model = nw.KNNRegressor(K, n_jobs=1).fit(training, "y")
            # A new graph for each run, or the workers would still have the answer.
            runs = [timed(model.predict(queries).compute) for _ in range(2)]
            results[kind] = min(seconds for seconds, _ in runs), runs[0][1]
        return results


def speed_up():
    one, two = on_workers(1), on_workers(2)
    for kind, (slow, expected) in one.items():
        fast, found = two[kind]
        np.testing.assert_allclose(found, expected, rtol=1e-9)
        yield kind, f"{slow:.2f} s", f"{fast:.2f} s", f"{slow / fast:.2f}"


def bytes_held(rows, spec):
    tracemalloc.start()
    shard = Shard(copy.deepcopy(rows), 0, spec)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    del shard
    return held


def costs(rows=1_000_000, queries=4096):
    """For one shard: microseconds and bytes per row to fit, and microseconds per query."""
    clock = time.process_time
    for width in (4, 8, 32):
        nw.KNNRegressor(K).fit(table([0], 2000, width), "y").predict(partition(1, 9, width))
        data = table([0, 1], rows, width).persist()
        fit, estimator = timed(nw.KNNRegressor(K).fit, data, "y", clock=clock)
        model = estimator._model._partitioned.model
        shards, spec = dask.compute(*model.shards), model.spec()
        block = Block(partition(2, queries, width).to_numpy()[:, :-1].copy(), [model.learned.rule])
        search, parts = timed(
            lambda s, b: [each.search(b) for each in s], shards, block, clock=clock
        )
        merging, found = timed(merge, K, *parts, clock=clock)
        fetched = [shard.fetch(block, found) for shard in shards]
        building, answering = timed(BlockModel, spec, found, fetched, clock=clock)
        voting, _ = timed(answering.estimate, block.values, clock=clock)
        size = bytes_held(shards[0].rows, spec) / rows
        times = fit / 2 / rows, (search + merging) / 2 / queries, (building + voting) / queries
        yield width, f"{size:.0f} B", *(f"{1e6 * seconds:.3g} µs" for seconds in times)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--costs", action="store_true")
    if parser.parse_args().costs:
        headings = ["Memory a row", "Fit a row", "Search a query and partition", "Vote a query"]
        with dask.config.set(scheduler="synchronous"):
            print_table(["Columns", *headings], costs())
    else:
        print_table(["Model", "One worker", "Two workers", "Times faster"], speed_up())
