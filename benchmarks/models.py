"""The models and the command line against scikit-learn, in the same run.

    python benchmarks/models.py [grid] [pipeline] [shapes] [pricing] [startup] [--tables FOLDER]
    python benchmarks/models.py predicting [--tables FOLDER]

FOLDER holds letter, adult, diamonds and datacar as .csv.gz. Without it, those rows are simulated
or skipped. `predicting` sets the automatic models against CatBoost, in a table of its own.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from accuracy_peers import make_model
from markdown_tables import print_table
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from timing import best_times

import nearwise as nw

TARGETS = {"adult": "income", "diamonds": "price", "datacar": "clm"}


def simulated(rows, seed=0):
    """Eight numbers, some missing, and four categories."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(rows, 8))).add_prefix("x")
    y = table.x0 + table.x1 * table.x2 + random.normal(size=rows)
    table.loc[random.random(rows) < 0.05, "x3"] = np.nan
    for levels in (2, 4, 7, 12):
        table[f"kind{levels}"] = random.choice([f"level {i}" for i in range(levels)], rows)
    return table, y


def narrow(rows, numbers, levels):
    """So many numbers, and a category of each number of levels."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(rows, numbers))).add_prefix("x")
    for count in levels:
        table[f"kind{count}"] = random.choice([f"level {i}" for i in range(count)], rows)
    return table, pd.Series(random.normal(size=rows))


def tf_idf(rows):
    """Texts of 60 words, drawn from 50,000 by Zipf's law."""
    chances = 1 / np.arange(1, 50_001)
    words = np.random.default_rng(0).choice(50_000, (rows, 60), p=chances / chances.sum())
    return TfidfVectorizer(analyzer=list).fit_transform(words.tolist())


def friedman(rows):
    """Friedman's first function, in which five of twenty columns matter."""
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.random((rows, 20)), copy=False).add_prefix("x")
    y = X.eval("10 * sin(3.14159 * x0 * x1) + 20 * (x2 - 0.5) ** 2 + 10 * x3 + 5 * x4")
    return X, y + random.normal(size=rows)


def public(folder, names):
    for name in names if folder else ():
        X = pd.read_csv(folder / f"{name}.csv.gz").sample(frac=1, random_state=0)
        yield name, (X, X.pop(TARGETS[name]))


def row(job, ours, theirs):
    return job, f"{ours:.3g} s", f"{theirs:.3g} s", f"{theirs / ours:.3g}"


def grid(folder):
    if folder is None:
        return
    X = pd.read_csv(folder / "letter.csv.gz")
    y = X.pop("lettr")
    ours = partial(nw.KNNClassifier(max_neighbors=50, validation=5).fit, X, y)
    peer = make_pipeline(StandardScaler(), KNeighborsClassifier())
    ks = {"kneighborsclassifier__n_neighbors": range(1, 51)}
    (theirs,) = best_times(partial(GridSearchCV(peer, ks, cv=5, n_jobs=-1).fit, X, y), rounds=1)
    yield row("k from 1 to 50 by 5 folds, letter", *best_times(ours, rounds=5), theirs)


def pipeline(folder):
    tables = {"simulated": simulated(100_000), **dict(public(folder, TARGETS))}
    for name, (X, y) in tables.items():
        models, whole = pipelines(X, y)
        yield row(f"fit and predict, {name} ({len(X):,} rows)", *best_times(*whole))
        one_row = [partial(model.predict, X[-1:]) for model in models]
        yield row(f"predict one row, {name}", *(best_times(job, rounds=50)[0] for job in one_row))


def shapes(_):
    kinds = {
        "3 numbers": (3, ()),
        "8 numbers": (8, ()),
        "5 categories": (0, (3, 5, 8, 12, 20)),
        "3 numbers and 2 categories": (3, (2, 5)),
    }
    for (name, kind), rows in product(kinds.items(), (20_000, 100_000)):
        jobs = pipelines(*narrow(rows, *kind))[1]
        yield row(f"fit and predict, {name} ({rows:,} rows)", *best_times(*jobs))
    for rows in (4_000, 20_000):
        X, y, cut = tf_idf(rows), np.arange(rows) % 3, rows * 3 // 4
        models = (
            nw.KNNClassifier(5, metric="cosine"),
            KNeighborsClassifier(5, metric="cosine", n_jobs=-1),
        )
        jobs = [partial(fit_and_predict, each, X[:cut], y[:cut], X[cut:]) for each in models]
        yield row(f"fit and predict, sparse TF-IDF ({rows:,} rows)", *best_times(*jobs))


def pipelines(X, y):
    """Our model and the peer, and for each the job of fitting and predicting a quarter."""
    classes, cut = y.nunique() == 2, len(X) * 3 // 4
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    levels = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    encoder = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        (levels, make_column_selector(dtype_exclude="number")),
    )
    peer = (KNeighborsClassifier if classes else KNeighborsRegressor)(5, n_jobs=-1)
    models = (nw.KNNClassifier if classes else nw.KNNRegressor)(5), make_pipeline(encoder, peer)
    return models, [partial(fit_and_predict, each, X[:cut], y[:cut], X[cut:]) for each in models]


def predicting(folder, queries=10_000):
    """CatBoost learns from a sample, to save time. It grows its 1,000 trees all the same."""
    tables = {"Friedman": friedman(1_000_000 + queries)}
    tables |= public(folder, ["adult", "diamonds"])
    if folder is None:
        X, y = simulated(50_000)
        tables["simulated classes"] = X, y > 0
    for name, (X, y) in tables.items():
        X = X.fillna(dict.fromkeys(X.select_dtypes(exclude="number"), "blank"))  # as CatBoost asks
        classes, new = y.nunique() == 2, X[-queries:]
        calls = []
        for model, rows in {"nearwise": len(X) - queries, "catboost": 3_000}.items():
            fitted = make_model(model, X, classes).fit(X[:rows], y[:rows])
            calls.append(fitted.predict_proba if classes else fitted.predict)
        jobs = {
            f"{queries:,} rows": (new, 7),
            "one row of pandas": (new[:1], 200),
            "one row of polars": (pl.from_pandas(new[:1]), 200),
        }
        for job, (asked, rounds) in jobs.items():
            ours, theirs = best_times(*(partial(call, asked) for call in calls), rounds=rounds)
            figures = f"{ours * 1e3:.3g}", f"{theirs * 1e3:.3g}", f"{ours / theirs:.2f}"
            yield f"{name} ({len(X) - queries:,} rows), {job}", *figures


def fit_and_predict(model, X, y, queries):
    return model.fit(X, y).predict(queries)


def pricing(_):
    X, y = simulated(100_000)
    X = X.assign(years=np.random.default_rng(1).uniform(0.1, 1, len(X)))
    y = np.exp(y / 2) * X.years
    for name, kind in {"textbook": nw.KNNRegressor, "automatic": nw.AutoKNNRegressor}.items():
        priced = kind(exposure="years", cap=float(y.quantile(0.99)))
        jobs = (
            partial(fit_and_predict, priced, X, y, X),
            partial(fit_and_predict, kind(), X, y, X),
        )
        yield row(f"{name} with exposure, credibility and cap; peer: without", *best_times(*jobs))


def startup(_):
    def run(*arguments, **variables):
        command = [sys.executable, *map(str, arguments)]
        subprocess.run(command, check=True, capture_output=True, env=os.environ | variables)

    with tempfile.TemporaryDirectory() as folder:
        X, y = simulated(1000)
        data, model = Path(folder, "data.csv"), Path(folder, "model.nearwise")
        X.assign(y=y).to_csv(data, index=False)
        simulated(1000, seed=1)[0].to_csv(new := Path(folder, "new.csv"), index=False)
        peer = partial(run, "-c", "import sklearn.neighbors")
        yield row(
            "--help; peer: its import",
            *best_times(partial(run, "-m", "nearwise", "--help"), peer, rounds=5),
        )
        for name, flags in {"textbook": ["--textbook"], "automatic": []}.items():
            fit = partial(
                run, "-m", "nearwise", "fit", data, "--target", "y", "--model", model, *flags
            )
            fit()
            start = time.perf_counter()
            fit(NUMBA_CACHE_DIR=str(Path(folder, name)))
            yield f"first ever {name} fit", f"{time.perf_counter() - start:.3g} s", "", ""
            predict = partial(run, "-m", "nearwise", "predict", model, new)
            yield row(
                f"predict 1,000 rows, {name}; peer: its import",
                *best_times(predict, peer, rounds=5),
            )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (grid, pipeline, shapes, pricing, startup)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--tables", type=Path)
    options = parser.parse_args()
    warnings.simplefilter("ignore", nw.Notice)
    if options.parts == ["predicting"]:
        headings = ["Predicting", "nearwise, ms", "CatBoost, ms", "Ratio"]
        print_table(headings, predicting(options.tables))
    else:
        rows = (row for name in options.parts for row in parts[name](options.tables))
        print_table(["Job", "nearwise", "Peer", "Times faster"], rows)
