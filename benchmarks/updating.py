"""Adding 1% more rows against fitting again, on simulated claims.

    python benchmarks/updating.py [--rows 5000 50000] [--rounds 3]

Times are of the processor, on one thread. In Python, each includes one prediction, which builds
the index. The commands each run in a new process, read their files and save the model.
"""

import argparse
import copy
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

from markdown_tables import print_table
from timing import best_times

import nearwise as nw

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
from make_claims import simulate

MODELS = {
    "automatic": (nw.AutoKNNRegressor, {}, []),
    "textbook": (nw.KNNRegressor, {}, ["--textbook"]),
    "textbook, k given": (nw.KNNRegressor, {"n_neighbors": 10}, ["--textbook", "-k", "10"]),
}


def in_python(kind, settings, table, rows, rounds):
    query = table.drop_nulls().head(1)
    model = kind(id="claim_id", n_jobs=1, **settings).fit(table[:rows], "cost")
    model.predict(query)
    copies = [copy.deepcopy(model) for _ in range(rounds)]
    return best_times(
        lambda: model.fit(table, "cost").predict(query),
        lambda: copies.pop().add_rows(table[rows:], "cost").predict(query),
        rounds=rounds,
        clock=time.process_time,
    )


def as_commands(options, table, rows, rounds):
    with tempfile.TemporaryDirectory() as folder:
        old, new, model, output = (Path(folder) / name for name in ("a.csv", "b.csv", "m", "out"))
        table[:rows].write_csv(old)
        table[rows:].write_csv(new)

        def run(*words):
            command = [sys.executable, "-m", "nearwise", *words]
            one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
            subprocess.run(command, check=True, capture_output=True, env=one_thread)

        options = ["--target", "cost", "--id", "claim_id", *options, "--model"]
        run("fit", old, *options, model)
        return best_times(
            lambda: run("fit", old, new, *options, output),
            lambda: run("update", model, new, "--output", output),
            rounds=rounds,
            clock=lambda: os.times().children_user + os.times().children_system,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, nargs="+", default=[5_000, 50_000])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    warnings.simplefilter("ignore", nw.Notice)

    def line(name, rows):
        kind, settings, flags = MODELS[name]
        job = simulate(rows + rows // 100, seed=1), rows, options.rounds
        cells = [name, f"{rows:,}"]
        for refit, update in (in_python(kind, settings, *job), as_commands(flags, *job)):
            cells += [f"{refit:.3f} s", f"{update:.3f} s", f"{refit / update:.1f}"]
        return cells

    headings = ["Model", "Rows", "`fit`", "`add_rows`", "Ratio"]
    headings += ["`nearwise fit`", "`nearwise update`", "Ratio"]
    print_table(headings, [line(name, rows) for name in MODELS for rows in options.rows])


if __name__ == "__main__":
    main()
