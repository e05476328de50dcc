"""The automatic models against CatBoost, gradient boosting and grid-searched KNN.

    python benchmarks/accuracy.py losses [--conditions labels junk] [--peers boosting]
    python benchmarks/accuracy.py tables     # each clean table, against CatBoost
    python benchmarks/accuracy.py honesty    # evaluate() against fresh rows
    python benchmarks/accuracy.py cost       # time and memory, against CatBoost

Losses and times are ratios of ours to the peer's: below 1 is better.
"""

import argparse
import multiprocessing
import resource
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from statistics import geometric_mean

import numpy as np
import pandas as pd
import public_tables
from accuracy_peers import PEERS, brier_losses, make_model
from markdown_tables import print_table, progress
from public_tables import remembered, tasks

import nearwise as nw

# Each condition's description, its loss, and whether its outcomes must be classes or must not.
CONDITIONS = {
    "clean": ("Clean", "squared error, Brier", None),
    "labels": ("20% wrong labels", "error rate", True),
    "responses": ('5% of responses × 100, `loss="absolute"`', "absolute error", False),
    "cells": ("5% of rows with one cell × 1000", "squared error, Brier", None),
    "junk": ("20 columns of noise", "squared error, Brier", None),
}
DRAW = 0.005  # losses this close are a draw


def spoil(condition, X, y, random):
    """Training rows with wrong labels, responses or cells."""
    chances = random.random(len(y))
    if condition == "labels":
        count = y.max() + 1
        return X, np.where(chances < 0.2, (y + random.integers(1, count, len(y))) % count, y)
    if condition == "responses":
        return X, np.where(chances < 0.05, 100 * y, y)
    if condition == "cells" and len(numbers := X.select_dtypes("number").columns):
        hit = random.integers(0, len(numbers), len(y))[:, None] == np.arange(len(numbers))
        return X.assign(**(X[numbers] * np.where(hit & (chances < 0.05)[:, None], 1000.0, 1))), y
    return X, y


def mean_loss(name, condition, task):
    """A model's mean loss on the test rows."""
    _, X, y, classes = task
    random, losses = np.random.default_rng(0), []
    if condition == "junk":
        X = X.join(pd.DataFrame(random.normal(size=(len(X), 20))).add_prefix("noise "))
    loss = "absolute" if condition == "responses" else "squared"
    for training, test in task.splits():
        spoiled = spoil(condition, X.iloc[training], y[training], random)
        model = make_model(name, X, classes, loss).fit(*spoiled)
        if condition == "labels":
            losses.append(np.ravel(model.predict(X.iloc[test])) != y[test])
        elif classes:
            losses.append(brier_losses(model, X.iloc[test], y[test]))
        else:
            errors = np.abs(model.predict(X.iloc[test]) - y[test])
            losses.append(errors if loss == "absolute" else errors**2)
    return np.concatenate(losses).mean()


def loss_ratios(condition, peers, options):
    """Our loss over each peer's, as a table with a row for each task."""
    ratios = {}
    for task in tasks(options, CONDITIONS[condition][2]):
        ours = mean_loss("nearwise", condition, task)
        ratios[task.name] = [ours / remembered(mean_loss)(peer, condition, task) for peer in peers]
        progress(condition, task.name, *ratios[task.name])
    return pd.DataFrame.from_dict(ratios, orient="index", columns=peers)


def losses(options):
    def row(condition):
        # CatBoost takes too long to run under every condition.
        peers = options.peers or [p for p in PEERS if p != "catboost" or condition == "clean"]
        ratios = loss_ratios(condition, peers, options)
        means = [f"{geometric_mean(ratios[p]):.2f}" if p in peers else "" for p in PEERS]
        return *CONDITIONS[condition][:2], len(ratios), *means

    headings = ["Training data", "Loss", "Tables", *PEERS.values()]
    print_table(headings, map(row, options.conditions), text=2)


def tables(options):
    for peer in options.peers or ["catboost"]:
        ratios = loss_ratios("clean", [peer], options)[peer].sort_values()
        ends = [ratios[:4], ratios[::-1][:4]]
        wins, defeats = (ratios < 1 - DRAW).sum(), (ratios > 1 + DRAW).sum()
        print_table(
            [f"Against {PEERS[peer]}", f"{len(ratios)} tables"],
            [
                ("Geometric mean, median", f"{geometric_mean(ratios):.2f}, {ratios.median():.2f}"),
                ("Wins, draws, losses", f"{wins}, {len(ratios) - wins - defeats}, {defeats}"),
                ("Best", ", ".join(f"{name} {ratio:.2f}" for name, ratio in ends[0].items())),
                ("Worst", ", ".join(f"{name} {ratio:.2f}" for name, ratio in ends[1].items())),
            ],
            text=2,
        )


def honesty(options):
    results = []
    for task in tasks(options, classes=False):
        _, X, y, _ = task
        model, reported, fresh = nw.AutoKNNRegressor(), [], []
        for training, test in task.splits():
            reported.append(model.fit(X.iloc[training], y[training]).evaluate()["rase"])
            fresh.append(model.evaluate(X.iloc[test], y[test])["rase"])
        shuffled = model.fit(X, np.random.default_rng(0).permutation(y)).evaluate()["r2"]
        results.append([np.linalg.norm(reported) / np.linalg.norm(fresh), shuffled])
        progress(task.name, *results[-1])
    names = ["RASE from `evaluate()` over that on fresh rows", "R² reported for shuffled outcomes"]
    print_table(
        [f"{len(results)} regression tables", "Mean", "Least", "Most"],
        [
            (name, *(f"{summary(values):.3f}" for summary in (np.mean, min, max)))
            for name, values in zip(names, np.transpose(results), strict=True)
        ],
    )


def fit_large(name, rows):
    """Seconds to fit and to predict 10,000 rows, their RASE, and this process's peak in GB."""
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.random((rows + 10_000, 20)), copy=False).add_prefix("x")
    # Friedman's first function: five columns matter, and the noise is 1.
    y = X.eval("10 * sin(3.14159 * x0 * x1) + 20 * (x2 - 0.5) ** 2 + 10 * x3 + 5 * x4").to_numpy()
    y = y + random.normal(size=len(y))
    start = time.perf_counter()
    model = make_model(name, X, False).fit(X[:rows], y[:rows])
    model.predict(X[rows : rows + 1])  # an index may be built on first use
    fitted = time.perf_counter()
    rase = np.sqrt(np.mean((model.predict(X[rows:]) - y[rows:]) ** 2))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e9 if sys.platform == "darwin" else 1e6
    )
    return fitted - start, time.perf_counter() - fitted, rase, peak


def cost(options):
    figures = []
    for name in ("nearwise", "catboost"):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            figures.append(fresh.submit(fit_large, name, options.rows).result())
    jobs = [
        f"Fit {options.rows:,} simulated rows × 20, seconds",
        "Predict 10,000 more, seconds",
        "Their RASE, where the noise is 1",
        "Peak memory with the table, GB",
    ]
    print_table(
        ["", "nearwise", "CatBoost", "Ratio"],
        [
            (job, f"{ours:.3g}", f"{theirs:.3g}", f"{ours / theirs:.2f}")
            for job, ours, theirs in zip(jobs, *figures, strict=True)
        ],
    )


def warm_up():
    """Compile, so that no timing includes it."""
    X = np.random.default_rng(0).normal(size=(200, 3))
    for loss in ("squared", "absolute"):
        nw.AutoKNNRegressor(loss=loss).fit(X, X[:, 0] * X[:, 1]).predict(X)
    nw.AutoKNNClassifier().fit(X, X[:, 0] > 0).predict(X)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (losses, tables, honesty, cost)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    public_tables.add_options(parser)
    parser.add_argument("--conditions", nargs="+", choices=CONDITIONS, default=list(CONDITIONS))
    parser.add_argument("--peers", nargs="+", choices=PEERS)
    parser.add_argument("--rows", type=int, default=1_000_000, help="of the simulated table")
    options = parser.parse_args()
    warnings.simplefilter("ignore", nw.Notice)
    warm_up()
    parts[options.part](options)
