"""Every public method and command on growing tables, to find what grows faster than its job.

    python benchmarks/methods.py [--rows 1000 100000 1000000] [--shapes narrow wide] [--cpu]
    python benchmarks/methods.py --columns 100 1000 [--rows 100] [--cpu]

Each cell is seconds, in one process and in this order, so a later method reuses what an earlier one
worked out. Queries are a tenth as many new rows. scikit-learn's boosting is the peer for scale.
A column is abandoned at the first step that takes more than --limit seconds.
With --columns it is the width that grows, and a ratio follows: the last time over the first.
The stress test then tries one level and does not learn again, which would only repeat "fit".
"""

import argparse
import contextlib
import io
import multiprocessing
import queue
import resource
import tempfile
import time
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
from markdown_tables import print_table, progress


def narrow(random, rows):
    X = random.standard_t(5, (rows, 5))
    return pl.DataFrame(X), np.sin(X[:, 0]) + X[:, 1] * X[:, 2] / 3


def wide(random, rows):
    """Sixty columns that measure eight things."""
    causes = random.normal(size=(rows, 8))
    X = causes @ random.normal(size=(8, 60)) + random.normal(0, 0.3, (rows, 60))
    return pl.DataFrame(X), causes[:, 0] + np.abs(causes[:, 1])


def categorical(random, rows):
    codes = {f"c{n}": np.minimum(random.geometric(2 / n, rows), n) for n in (3, 5, 8, 20, 60)}
    signal = sum(random.normal(0, 0.5, 61)[code] for code in codes.values())
    levels = pl.DataFrame(codes).select(pl.format("v{}", name).alias(name) for name in codes)
    return levels.with_columns(x=random.normal(size=rows)), signal


def duplicates(random, rows):
    """Five hundred distinct rows, one of which is half the table."""
    points = random.normal(size=(500, 6))
    X = points[random.integers(0, 500, rows) * (random.random(rows) < 0.5)]
    return pl.DataFrame(X), X[:, 0]


def numbers(random, rows, columns):
    """Two of the columns matter."""
    X = random.normal(size=(rows, columns))
    return pl.DataFrame(X), 2 * X[:, 0] + np.abs(X[:, 1])


def levels(random, rows, columns):
    """Four levels in each column, and again two that matter."""
    codes = random.integers(0, 4, (rows, columns))
    return pl.DataFrame(np.array(list("abcd"))[codes]), codes[:, 0] + (codes[:, 1] == 0)


LONG, WIDE = (narrow, wide, categorical, duplicates), (numbers, levels)
SHAPES = {shape.__name__: shape for shape in LONG + WIDE}


def steps(shape, size, folder):
    """(name, job) pairs, for a size of (rows,) or (rows, columns). Some tables are classified."""
    from sklearn import ensemble

    import nearwise as nw
    from nearwise.cli import main

    rows, *columns = size
    random = np.random.default_rng(rows)
    X, signal = SHAPES[shape](random, rows + rows // 10, *columns)
    y, task = signal + random.normal(0, 0.5, len(X)), "Regressor"
    if shape in ("categorical", "duplicates", "levels"):
        y, task = (
            np.array(["low", "mid", "top"])[np.digitize(y, np.quantile(y, [0.5, 0.8]))],
            "Classifier",
        )
    X, y, new, new_y = X[:rows], y[:rows], X[rows:], y[rows:]
    data, queries, saved, out = (str(folder / name) for name in ("d.csv", "q.csv", "m", "o.csv"))
    X.with_columns(y=y).write_csv(data, float_precision=5)
    new.with_columns(y=new_y).write_csv(queries, float_precision=5)
    peer = getattr(ensemble, f"HistGradientBoosting{task}")()
    coded = X.with_columns(pl.col(pl.String).cast(pl.Categorical))
    textbook, model = getattr(nw, f"KNN{task}")(), getattr(nw, f"AutoKNN{task}")()
    stress = {"levels": [0.1], "relearn": False} if columns else {}

    def command(*arguments):
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            assert main(arguments) == 0 or arguments[0] == "drift"  # whose status is its verdict

    return {
        "boosting's fit (peer)": lambda: peer.fit(coded, y),
        "read_table": lambda: nw.read_table(data),
        "textbook fit": lambda: textbook.fit(X, y),
        "textbook predict": lambda: textbook.predict(new),
        "textbook evaluate": lambda: textbook.evaluate(),
        "fit": lambda: model.fit(X, y),
        "predict": lambda: model.predict(new),
        "kneighbors": lambda: model.kneighbors(new, 10),
        "evaluate": lambda: model.evaluate(),
        "evaluate(X, y)": lambda: model.evaluate(new, new_y),
        "interval or set": lambda: (getattr(model, "predict_set", None) or model.predict_interval)(
            new
        ),
        "explain, 100 rows": lambda: model.explain(new[:100]).checks,
        "sheet": lambda: model.sheet(folder / "s.html", new[:1]),
        "save and load": lambda: (model.save(saved), nw.load(saved).predict(new[:1])),
        "leaks": lambda: model.leaks(),
        "report": lambda: model.report(folder / "r.html"),
        "permutation_importance": lambda: model.permutation_importance(),
        "stress_test": lambda: model.stress_test(**stress),
        "training_predictions_": lambda: model.training_predictions_,
        "scores_": lambda: model.scores_,
        "audit": lambda: model.audit().rows,
        "data_value": lambda: model.data_value(),
        "drift": lambda: str(model.drift(new, new_y)),
        "profile": lambda: model.profile(),
        "optimize": lambda: model.optimize("max", of=None if task == "Regressor" else "top"),
        "relativities": lambda: model.relativities(),
        "textbook report": lambda: textbook.report(folder / "r.html"),
        "nearwise inspect": lambda: command("inspect", data),
        "nearwise fit": lambda: command("fit", data, "--target", "y", "--model", saved),
        "nearwise predict": lambda: command("predict", saved, queries, "--output", out),
        "nearwise evaluate": lambda: command("evaluate", saved, queries),
        "nearwise explain": lambda: command("explain", saved, queries, "--row", "1"),
        "nearwise drift": lambda: command("drift", saved, queries),
        "nearwise update": lambda: command("update", saved, queries),
        "nearwise impute": lambda: command("impute", data, "--output", out),
        "nearwise neighbors": lambda: command("neighbors", data, "--exclude", "y", "--output", out),
        "nearwise audit": lambda: command("audit", data, "--target", "y"),
    }.items()


def measure(shape, size, options, results):
    from nearwise import InputError

    warnings.simplefilter("ignore")
    clock = time.process_time if options.cpu else time.perf_counter
    with tempfile.TemporaryDirectory() as folder:
        for tried in ((100, 20) if size[1:] else (400,), size):  # the first loads the kernels
            for name, job in steps(shape, tried, Path(folder)):
                if options.only and name not in ("fit", *options.only):
                    continue
                start = clock()
                try:
                    job()
                except InputError:  # a documented limit, as profiles have on the columns
                    continue
                results.put((name, clock() - start) if tried is size else ())
    results.put(("peak memory, GB", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6))
    results.put(None)


def column(shape, size, options):
    context = multiprocessing.get_context("spawn")
    results, cells = context.Queue(), {}
    worker = context.Process(target=measure, args=(shape, size, options, results))
    worker.start()
    with contextlib.suppress(queue.Empty):
        while (result := results.get(timeout=options.limit)) is not None:
            if result:
                cells.update([result])
                progress(shape, *size, *result)
    worker.kill()
    return cells


def shown(figure):
    if figure is None:
        return "-"
    return (
        "<0.01"
        if figure < 0.005
        else f"{figure:.{0 if figure >= 10 else 1 if figure >= 1 else 2}f}"
    )


def cells(name, sizes, with_ratio):
    figures = [found.get(name) for found in sizes]
    yield " / ".join(map(shown, figures))
    if with_ratio:
        yield shown(figures[-1] / figures[0] if all(figures) else None)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+")
    parser.add_argument("--columns", type=int, nargs="+")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES)
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--limit", type=float, default=300)
    parser.add_argument("--cpu", action="store_true", help="processor time, for a busy machine")
    options = parser.parse_args()
    widens = bool(options.columns)
    if widens:
        sizes = list(product(options.rows or [100], options.columns))
    else:
        sizes = list(product(options.rows or [1000, 100_000, 1_000_000]))
    names = options.shapes or [shape.__name__ for shape in (WIDE if widens else LONG)]
    shapes = [[column(name, size, options) for size in sizes] for name in names]
    print_table(
        ["", *(title for name in names for title in ([name, "Ratio"] if widens else [name]))],
        (
            (name, *(cell for found in shapes for cell in cells(name, found, widens)))
            for name in shapes[0][0]
        ),
    )
