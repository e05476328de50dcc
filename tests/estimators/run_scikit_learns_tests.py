"""Run scikit-learn's own tests, from the installed package, with our classes in place of its own.

    python tests/estimators/run_scikit_learns_tests.py [pytest's options]

Tests that never fit one of ours are left out of the count. A failure that is not explained below
makes the exit status 1.
"""

import os
import re
import sys
import tempfile
from collections import Counter
from functools import wraps
from importlib import import_module

import pytest

import nearwise as nw

MODULES = [
    "sklearn.neighbors.tests.test_neighbors",
    "sklearn.neighbors.tests.test_graph",
    "sklearn.neighbors.tests.test_lof",
    "sklearn.neighbors.tests.test_neighbors_pipeline",
    "sklearn.impute.tests.test_knn",
]
CLASSES = {
    "NearestNeighbors": "sklearn.neighbors",
    "KNeighborsTransformer": "sklearn.neighbors",
    "LocalOutlierFactor": "sklearn.neighbors",
    "KNNImputer": "sklearn.impute",
}
FUNCTIONS = dict.fromkeys(["kneighbors_graph", "radius_neighbors_graph"], "sklearn.neighbors")
# A pattern for "test name: message", and the reason for such a failure.
REASONS = {
    r"(A callable metric|'pyfunc') is not supported": "a callable metric",
    r"VI has one that is not": "the test's VI is not positive definite",
    r"^test_unsupervised_inputs: .*violations: \S+e-08": "our exact 0 is its brute force's 1e-8",
    r"^test_auto_algorithm: .*assert 'brute' ==": "it reads which tree scikit-learn would build",
    r"^test_neighbors_metrics: .*DID NOT RAISE": "we accept any metric with algorithm='kd_tree'",
    r"^test_k_and_radius_neighbors_(duplicates|train_is_not_query): .*not equal": (
        "it expects a radius's rows in their own order, and ours are nearest first"
    ),
}


class Tally:
    def __init__(self):
        self.ours, self.outcomes = False, Counter()

    def watch(self, cls):
        fit = cls.fit

        @wraps(fit)
        def watched(*arguments, **named):
            self.ours = True
            return fit(*arguments, **named)

        cls.fit = watched

    def pytest_runtest_setup(self, item):
        self.ours = False

    def pytest_runtest_logreport(self, report):
        if report.failed:
            name = report.nodeid.split("::")[-1].partition("[")[0]
            text = f"{name}: {report.longrepr.reprcrash.message}"
            known = (why for pattern, why in REASONS.items() if re.search(pattern, text, re.DOTALL))
            self.outcomes[next(known, "UNEXPLAINED"), name] += 1
        elif report.when == "call" and report.passed and self.ours:
            self.outcomes["passed", ""] += 1


def main():
    tally = Tally()
    ours = {name: getattr(nw, name) for name in CLASSES | FUNCTIONS}
    for name, home in (CLASSES | FUNCTIONS).items():
        setattr(import_module(home), name, ours[name])
    for name in CLASSES:
        tally.watch(ours[name])
    os.chdir(tempfile.gettempdir())  # away from this project's pytest settings
    options = ["-q", "--tb=no", "-rN", "--disable-warnings", "-p", "no:cacheprovider"]
    status = pytest.main([*options, *sys.argv[1:], "--pyargs", *MODULES], [tally])
    for (outcome, name), count in sorted(tally.outcomes.items()):
        print(f"{count:5} {name}: {outcome}" if name else f"{count:5} {outcome}")
    unexplained = any(outcome == "UNEXPLAINED" for outcome, _ in tally.outcomes)
    return int(unexplained or status > pytest.ExitCode.TESTS_FAILED)


if __name__ == "__main__":
    sys.exit(main())
