"""How long the demo's commands wait for compiling, against an earlier commit in the same run.

    python benchmarks/first_run.py [--commit COMMIT] [--rounds N]

The wait is the commands' time with an empty kernel cache, less their time with a full one.
"""

import argparse
import io
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

from markdown_tables import print_table, progress

ROOT = Path(__file__).resolve().parents[1]
COMMANDS = [
    "fit simulated-claims.csv --target cost --id claim_id --model m.nearwise --report report.html",
    "predict m.nearwise new-claims.csv --interval 0.9",
    "explain m.nearwise new-claims.csv --row 1",
]


def python(*arguments, folder, **variables):
    command = [sys.executable, *map(str, arguments)]
    subprocess.run(command, cwd=folder, env=os.environ | variables, check=True, capture_output=True)


def cold_and_warm(source, folder):
    times = []
    with tempfile.TemporaryDirectory() as cache:
        variables = {"PYTHONPATH": str(source), "NUMBA_CACHE_DIR": cache}
        for _ in range(2):
            start = time.perf_counter()
            for command in COMMANDS:
                python("-m", "nearwise", *command.split(), folder=folder, **variables)
            times.append(time.perf_counter() - start)
    progress(source, *times)
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commit", default="4848c5e", help="by default, release 0.3.0")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        archive = ["git", "archive", "--format=zip", options.commit, "src"]
        zipfile.ZipFile(io.BytesIO(subprocess.check_output(archive, cwd=ROOT))).extractall(folder)
        python(ROOT / "examples" / "make_claims.py", folder, folder=folder)
        sources = {options.commit: Path(folder, "src"), "this version": ROOT / "src"}
        runs = {name: [] for name in sources}
        for source in sources.values():  # as pip does, so that only kernels are left to compile
            python("-m", "compileall", source, folder=folder)
        for _ in range(options.rounds):
            for name, source in sources.items():
                runs[name].append(cold_and_warm(source, folder))
    best = {name: [min(times) for times in zip(*runs[name], strict=True)] for name in runs}
    waits = {name: cold - warm for name, (cold, warm) in best.items()}
    rows = (
        [name, *(f"{t:.1f} s" for t in (*best[name], wait)), f"{wait / waits[options.commit]:.2f}"]
        for name, wait in waits.items()
    )
    print_table(["Code", "First run", "Second run", "Compiling", "Ratio"], rows)


if __name__ == "__main__":
    main()
