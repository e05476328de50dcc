"""How often `drift` raises a false alarm on real tables, and how often it names a spoiled column.

    python benchmarks/drift.py [--tables FOLDER] [--only NAME ...] [--splits N] [--automatic]

Each split holds back 200 random rows, or a third of a small table. They are checked as they are,
with their outcomes. Then one random column of numbers is spoiled in each of three ways.
"""

import argparse
import warnings

import numpy as np
import public_tables
from markdown_tables import print_table, progress

import nearwise as nw

NEW_ROWS, MAX_ROWS = 200, 3_000
FAULTS = {
    "Shifted by ½ SD": lambda new, old: new + old.std() / 2,
    "Frozen": lambda new, old: old.median(),
    "Times 2.2": lambda new, old: new * 2.2,
}
MAX_TIED = 0.9  # a column that is nearly constant already cannot be seen to freeze


def trial(task, seed, automatic):
    """Whether the columns, the outcomes and either raised an alarm, and each fault was named."""
    random = np.random.default_rng(seed)
    new, old = np.split(random.permutation(len(task.X)), [min(NEW_ROWS, len(task.X) // 3)])
    train, X = task.X.iloc[old], task.X.iloc[new]
    name = ("Auto" if automatic else "") + ("KNNClassifier" if task.classes else "KNNRegressor")
    model = getattr(nw, name)().fit(train, task.y[old])
    report = model.drift(X, task.y[new])
    results = [report.columns["shifted"].any(), bool(report.outcomes["alarms"]), report.drifted]
    numbers = [
        name
        for name in train.select_dtypes("number")
        if name in set(report.columns["column"])
        and train[name].value_counts(normalize=True).max() < MAX_TIED
    ]
    if not numbers:
        return results + [np.nan] * len(FAULTS)
    column = random.choice(numbers)
    for spoil in FAULTS.values():
        found = model.drift(X.assign(**{column: spoil(X[column], train[column])})).columns
        results.append(column in set(found["column"][found["shifted"]]))
        if not results[-1]:
            progress(task.name, "missed", column)
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    public_tables.add_options(parser)
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--automatic", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore", nw.Notice)
    trials = {True: [], False: []}
    for task in public_tables.tasks(options, rows=MAX_ROWS):
        results = [trial(task, seed, options.automatic) for seed in range(options.splits)]
        trials[len(task.X) // 3 >= NEW_ROWS] += results
        progress(task.name, *np.mean(results, axis=0))
    print_table(
        ["New rows", "Splits", "False alarm: columns", "Outcomes", "Either", *FAULTS],
        (
            [label, len(found), *(f"{x:.1%}" for x in np.nanmean(np.array(found, float), axis=0))]
            for label, found in {"200": trials[True], "Fewer": trials[False]}.items()
            if found
        ),
    )


if __name__ == "__main__":
    main()
