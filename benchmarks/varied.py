"""The automatic models on harder tables: their error, what each part adds, and their time.

    python benchmarks/varied.py [errors] [claims] [libraries] --tables FOLDER

FOLDER/../varied holds NAME.csv.gz, already shuffled, and an index.csv with each table's name, use
(tune or confirm), target, task, categorical and dates (names with | between), and the stored errors
catboost and skrub. FOLDER/../freMTPL2.csv.gz holds the motor policies.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy_peers import make_model
from markdown_tables import print_table, progress
from sklearn.metrics import log_loss, mean_poisson_deviance, roc_auc_score
from sklearn.model_selection import KFold, StratifiedKFold

import nearwise as nw
from nearwise.knn.corrections import Ratio, softmax

PARTS = ["Additive trend", "With neighbours", "With trees instead", "Whole model"]


def read(folder, entry):
    def names(cell):
        return cell.split("|") if isinstance(cell, str) else []

    path, types = folder / f"{entry.name}.csv.gz", dict.fromkeys(names(entry.categorical), "str")
    blanks = {"keep_default_na": False, "na_values": [""], "low_memory": False}
    X = pd.read_csv(path, dtype=types, parse_dates=names(entry.dates), **blanks)
    y = X.pop(entry.target)
    return X, y.to_numpy(float) if entry.task == "regression" else pd.factorize(y, sort=True)[0]


def error(task, y, estimates):
    if task == "regression":
        return np.sqrt(np.mean((estimates - y) ** 2))
    if task == "binary":
        return 1 - roc_auc_score(y, estimates[:, 1])
    return log_loss(y, estimates, labels=range(estimates.shape[1]))


def trend_alone(knn, values):
    """The trend's estimates, with the intercept that gives the training rows their totals."""
    correction, y = knn.learned.correction, knn.data.outcomes
    known, new = correction.trend(knn.data.table.values), correction.trend(values)
    if knn.data.response.classes:
        offsets = np.zeros(known.shape[1])
        for _ in range(30):
            offsets += np.log(knn.training.prior / softmax(known + offsets).mean(axis=0))
        return softmax(new + offsets)
    if isinstance(correction, Ratio):
        estimates = np.exp(np.minimum(new, known.max())) * y.sum() / np.exp(known).sum()
    else:
        estimates = new + y.mean() - known.mean()
    return estimates[:, 0].clip(y.min(), y.max())


def timed(model, X, y, new):
    start = time.perf_counter()
    estimates = getattr(model.fit(X, y), "predict_proba", model.predict)(new)
    return estimates, time.perf_counter() - start


def for_peers(X):
    """Dates as numbers, and a level for missing."""
    X = X.assign(**{name: X[name].astype("int64") for name in X.select_dtypes("datetime")})
    return X.fillna(dict.fromkeys(X.select_dtypes(exclude="number"), "(missing)"))


def score(X, y, task):
    """The errors of PARTS, and on the first split our seconds and CatBoost's."""
    classes, found = task != "regression", []
    splits = list((StratifiedKFold if classes else KFold)(3).split(X, y))
    for train, test in reversed(splits[: 3 if len(X) < 2500 else 1]):
        model = make_model("nearwise", X, classes)
        whole, ours = timed(model, X.iloc[train], y[train], X.iloc[test])
        knn, values = model._model._fits.overall[0].knn, model._model._queries(X.iloc[test]).values
        parts = trend_alone(knn.additive, values), knn.additive.estimate(values)
        found.append([error(task, y[test], e) for e in (*parts, trend_alone(knn, values), whole)])
    X = for_peers(X)
    theirs = timed(make_model("catboost", X, classes), X.iloc[train], y[train], X.iloc[test])[1]
    return *np.mean(found, axis=0), ours, theirs


def geometric_mean(values):
    return np.exp(np.log(values).mean())


def errors(folder):
    index = pd.read_csv(folder / "varied/index.csv")
    for task in ("regression", "binary"):  # so that no time is spent on compiling
        X, y = read(folder / "varied", next(index.query("task == @task").itertuples()))
        timed(make_model("nearwise", X, task == "binary"), X[:900], y[:900], X[:9])
    for entry in index.itertuples():
        found = score(*read(folder / "varied", entry), entry.task)
        index.loc[entry.Index, [*PARTS, "ours", "theirs"]] = found
        progress(entry.name, *found)
    index[PARTS] = index[PARTS].div(np.fmin(index.catboost, index.skrub), axis=0)
    groups = {
        "Kept out of the design": index.use == "confirm",
        "Used in the design": index.use == "tune",
        "Two classes": index.task == "binary",
        "Amounts": index.task == "regression",
        "All": index.rows > 0,
    }
    rows = (
        [name, chosen.sum(), *(f"{geometric_mean(index[p][chosen]):.3f}" for p in PARTS)]
        for name, chosen in groups.items()
    )
    print_table(["Error over the better peer's", "Tables", *PARTS], rows)
    ratios, times = index.set_index("name")[PARTS[-1]].sort_values(), index.ours / index.theirs
    best, worst = (
        ", ".join(f"{name} {ratio:.2f}" for name, ratio in each.items())
        for each in (ratios[:3], ratios[:-4:-1])
    )
    print(f"Best: {best}. Worst: {worst}.\n")
    shares = index.ours.sum() / index.theirs.sum(), geometric_mean(times), times.min(), times.max()
    print_table(
        ["Time to fit and predict", "In total", "Geometric mean", "Least", "Most"],
        [["Over CatBoost's", *(f"{each:.2f}" for each in shares)]],
    )


def claims(folder):
    policies = pd.read_csv(folder / "freMTPL2.csv.gz")
    train, test = (policies[policies.set == s].drop(columns="set") for s in ("train", "test"))

    def quotes(rows, new, **settings):
        return (
            nw.AutoKNNRegressor(exposure="Exposure", **settings).fit(rows, "ClaimNb").predict(new)
        )

    def deviance(**settings):
        return f"{100 * mean_poisson_deviance(test.ClaimNb, quotes(train, test, **settings)):.3f}"

    rising = deviance(monotonic_cst={"BonusMalus": 1})
    print_table(
        ["freMTPL2", "Free", "Rising in BonusMalus"], [["Test deviance × 100", deviance(), rising]]
    )

    def moved(size):
        rows, new = train.sample(size, random_state=size + 1), test[::8]
        first = quotes(rows, new)
        others = quotes(rows, new, random_state=1), quotes(rows[size // 1000 :], new)
        return f"{size:,} policies", *(f"{np.mean(abs(e / first - 1) > 0.1):.1%}" for e in others)

    headings = ["Quotes that move by over 10%", "Another seed", "A row in 1,000 dropped"]
    print_table(headings, map(moved, (20_000, 40_000, 60_000)))


def libraries(folder):
    """The libraries that install by pip alone, growing the trees of one of our fits."""
    from catboost import CatBoostRegressor
    from sklearn.ensemble import HistGradientBoostingRegressor

    index = pd.read_csv(folder / "varied/index.csv").set_index("name", drop=False)

    def row(name):
        X, y = read(folder / "varied", next(index.loc[[name]].itertuples()))
        X = X.select_dtypes("number")
        ours = min(timed(nw.AutoKNNRegressor(), X, y, X[:9])[1] for _ in range(2))
        peers = (
            HistGradientBoostingRegressor(max_iter=400, max_leaf_nodes=64, early_stopping=False),
            CatBoostRegressor(400, depth=6, verbose=0, allow_writing_files=False),
        )
        return name, *(f"{3 * timed(peer, X, y, X[:9])[1] / ours:.1f}" for peer in peers)

    headings = ["Three runs of 400 trees, over our whole fit", "scikit-learn", "CatBoost"]
    print_table(headings, map(row, ["airfoil_self_noise", "miami_housing", "gas_turbine_nox"]))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (errors, claims, libraries)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--tables", type=Path)
    options = parser.parse_args()
    warnings.simplefilter("ignore", nw.Notice)
    for name in options.parts if options.tables else ():
        parts[name](options.tables.parent)
