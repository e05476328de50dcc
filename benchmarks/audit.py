"""How well the audit finds planted faults, and what it costs.

python benchmarks/audit.py ranking [--faults label response]
python benchmarks/audit.py flags
python benchmarks/audit.py cost
"""

import argparse
import contextlib
import io
import resource
import warnings
from functools import partial

import numpy as np
import pandas as pd
import public_tables
from accuracy_peers import our_model
from markdown_tables import print_table, progress
from public_tables import remembered, tasks
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import average_precision_score
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.neighbors import LocalOutlierFactor
from timing import best_times

import nearwise as nw

FOLDS = KFold(5, shuffle=True, random_state=0)


def flip_labels(X, y, rng):
    hit = rng.random(len(y)) < 0.10
    classes = y.max() + 1
    return X, np.where(hit, (y + rng.integers(1, classes, len(y))) % classes, y), hit


def triple_responses(X, y, rng):
    hit = rng.random(len(y)) < 0.02
    return X, np.where(hit, 3 * y, y), hit


def plant_predictors(kind, X, y, rng):
    """Spoil 2% of rows: one cell's unit, one cell's place, or every number of the row."""
    numbers = [name for name in X.select_dtypes("number") if X[name].nunique() > 2]
    values = X[numbers].to_numpy(float, copy=True)
    low, high, deviations = np.nanmin(values, 0), np.nanmax(values, 0), np.nanstd(values, 0)
    hit = rng.random(len(y)) < 0.02
    for row in np.flatnonzero(hit):
        usable = np.flatnonzero(np.abs(values[row]) > 0)
        column = rng.choice(usable) if len(usable) else 0
        if kind in ("times 10", "times 1000"):
            values[row, column] *= int(kind.split()[1])
        elif kind == "6 deviations":
            values[row, column] += rng.choice([-6, 6]) * deviations[column]
        elif kind == "anywhere in range":
            values[row] = rng.uniform(low, high)
        else:
            values[row] = values[rng.integers(len(y), size=len(numbers)), range(len(numbers))]
    return X.assign(**dict(zip(numbers, values.T, strict=True))), y, hit


def as_categories(X):
    return X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))


@remembered
def cleanlab_scores(X, y):
    from cleanlab.rank import get_label_quality_scores

    boosting = HistGradientBoostingClassifier(random_state=0)
    probabilities = cross_val_predict(
        boosting, as_categories(X), y, cv=FOLDS, method="predict_proba"
    )
    return -get_label_quality_scores(y, probabilities)


@remembered
def residual_scores(X, y):
    boosting = HistGradientBoostingRegressor(random_state=0)
    return np.abs(y - cross_val_predict(boosting, as_categories(X), y, cv=FOLDS))


@remembered
def lof_scores(X, y):
    numbers = X.select_dtypes("number")
    scaled = ((numbers - numbers.mean()) / numbers.std()).fillna(0)
    matrix = pd.get_dummies(X.assign(**scaled), dtype=float).to_numpy()
    return -LocalOutlierFactor().fit(matrix).negative_outlier_factor_


# What is planted: how, in tables of classes or of amounts or in both, and the peer.
FAULTS = {
    "10% of labels flipped": (flip_labels, True, cleanlab_scores),
    "2% of responses tripled": (triple_responses, False, residual_scores),
    **{
        fault: (partial(plant_predictors, kind), None, lof_scores)
        for fault, kind in {
            "In 2% of rows, one cell × 1000": "times 1000",
            "One cell × 10": "times 10",
            "One cell moved by 6 deviations": "6 deviations",
            "Every number drawn anywhere in its range": "anywhere in range",
            "Every number taken from another row": "mixed rows",
        }.items()
    },
}


def contest(fault, options):
    """The mean average precision of the audit and of the peer, and who is ahead how often."""
    plant, classes, peer = FAULTS[fault]
    results = []
    for task in tasks(options, classes, options.rows):
        X, y, hit = plant(task.X, task.y, np.random.default_rng(options.seed))
        if not hit.any():
            continue
        if classes is None:  # isolation does not depend on the model, so the quickest fit serves
            scores = nw.KNNRegressor(n_neighbors=1).fit(X, y).audit().rows["isolation_score"]
        else:
            scores = our_model(classes, options).fit(X, y).audit().rows["outcome_score"]
        results.append([average_precision_score(hit, each) for each in (scores, peer(X, y))])
        progress(fault, task.name, *results[-1])
    ours, theirs = np.transpose(results)
    lost = (ours.round(3) < theirs.round(3)).sum()
    return fault, len(ours), f"{ours.mean():.3f}", f"{theirs.mean():.3f}", lost


def ranking(options):
    chosen = [fault for fault in FAULTS if any(word in fault for word in options.faults)]
    headings = ["Planted", "Tables", "nearwise", "Peer", "Tables lost"]
    print_table(headings, (contest(fault, options) for fault in chosen))


def simulations(rng, rows):
    """Clean tables, each with a function that gives its rows' outcomes as gross errors."""
    X = rng.standard_normal((rows, 5))
    signal = 2 * X[:, 0] + np.sin(2 * X[:, 1]) + X[:, 2] * X[:, 3] / 2
    skewed = np.column_stack([X[:, :3], np.exp(X[:, 3]), rng.exponential(size=rows)])
    size, signs = np.exp(7 + X[:, 0] / 2), rng.choice([-1, 1], rows)
    claimed = rng.random(rows) < 0.2
    for name, noise in (("normal", rng.standard_normal(rows)), ("t(4)", rng.standard_t(4, rows))):
        yield f"{name} noise", False, X, signal + noise, signal + 15 * signs
    for name, claims in (
        ("lognormal claims", size * rng.lognormal(0, 1, rows)),
        ("gamma claims", size * rng.gamma(2, 1, rows)),
        ("Pareto claims", size * (1 + rng.pareto(2.5, rows))),
        ("80% zero claims", size * rng.gamma(2, 1, rows) * claimed),
    ):
        yield name, False, skewed, claims, 100 * np.where(claims > 0, claims, size)
    counts = rng.poisson(np.exp(X[:, 0] / 2)).astype(float)
    yield "Poisson counts", False, X, counts, counts + 30
    labels = rng.integers(3, size=rows)
    yield "three clusters", True, X + 4 * np.eye(5)[labels], labels, (labels + 1) % 3
    odds = 3 * X[:, 0] + X[:, 1]
    labels = (rng.logistic(size=rows) < odds).astype(int)
    yield "overlapping", True, X, labels, np.where(abs(odds) > 3, odds < 0, labels)


def flagged_shares(options, rows=2000):
    """Of clean rows, and of gross outcomes and far cells planted in 2% of rows."""
    rng = np.random.default_rng(options.seed)
    for name, classes, X, y, gross in simulations(rng, rows):
        wrong = rng.choice(np.flatnonzero(gross != y), rows // 50, replace=False)
        far = rng.choice(np.flatnonzero(abs(X[:, 0]) > 0.1), rows // 50, replace=False)
        spoiled_X, spoiled_y = X.copy(), y.copy()
        spoiled_y[wrong] = gross[wrong]
        spoiled_X[far, 0] *= 100
        clean, outcomes, cells = (
            our_model(classes, options).fit(*table).audit().rows["flag"]
            for table in ((X, y), (X, spoiled_y), (spoiled_X, y))
        )
        shares = outcomes[wrong].mean(), cells[far].mean()
        yield name, f"{clean.mean():.2%}", *(f"{share:.0%}" for share in shares)


def flags(options):
    print_table(["Flagged", "Clean rows", "Gross outcomes", "Cells × 100"], flagged_shares(options))


def large_table(rows, columns):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, columns))
    return X, (X[:, 0] + X[:, 1] * X[:, 2] + rng.logistic(size=rows) / 2 > 0).astype(int)


def race_datalab(columns, options):
    from cleanlab import Datalab

    X, y = large_table(50_000, columns)
    model = our_model(True, options).fit(X, y)

    def datalab():
        with contextlib.redirect_stdout(io.StringIO()):
            Datalab({"y": y}, label_name="y").find_issues(features=X)

    ours, theirs = best_times(model.audit, datalab, rounds=1)  # a second audit would be remembered
    return f"50,000 × {columns}", f"{ours:.2f} s", f"{theirs:.2f} s", f"{theirs / ours:.1f}"


def cost(options):
    # Memory first, while the process's peak is still ours. This also loads the kernels.
    our_model(True, options).fit(*large_table(1_000_000, 20)).audit()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print_table(
        ["Audit of a fitted model", "nearwise", "Datalab", "Times faster"],
        (race_datalab(columns, options) for columns in (20, 3)),
    )
    print(f"Fitting and auditing 1,000,000 × 20 peaks at {peak:.1f} GB.")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (ranking, flags, cost)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    public_tables.add_options(parser)
    parser.add_argument("--faults", nargs="+", default=[""], help="words of the faults' names")
    parser.add_argument("--rows", type=int, default=5000, help="the most rows of each table")
    parser.add_argument("--textbook", action="store_true", help="audit the textbook models")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    parts[options.part](options)
