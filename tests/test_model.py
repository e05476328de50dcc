"""Every answer depends on the data and the settings alone.

It does not depend on the order of the rows, on what was asked before, on whether the model was
saved in between, or on whether Python or a command asked.
"""

import inspect
import json
import pickle
import re
from contextlib import redirect_stdout
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nearwise as nw
from nearwise.cli import main
from nearwise.docstrings import entries

# The tables are random, so any notice may be given.
pytestmark = [pytest.mark.brief_learning, pytest.mark.filterwarnings("ignore::nearwise.Notice")]
ESTIMATORS = [nw.KNNRegressor, nw.KNNClassifier, nw.AutoKNNRegressor, nw.AutoKNNClassifier]
each_estimator = pytest.mark.parametrize("estimator", ESTIMATORS)
few_examples = settings(max_examples=2)


class Job(NamedTuple):
    """Rows to learn from, new rows, and the columns that have a role."""

    train: pl.DataFrame
    new: pl.DataFrame
    roles: dict
    random: np.random.Generator

    def fit(self, estimator, order=slice(None)):
        roles = dict(self.roles)
        passed = {"sample_weight": roles.pop("weight", None), "groups": roles.pop("group", None)}
        return estimator(id="ref", **roles).fit(self.train[order], "y", **passed)


@st.composite
def jobs(draw, estimator, rich=False):
    """Messy tables: ties, blanks, a category, repeated rows and a wild outcome.

    A `rich` one also has a timestamp, a place, free text and vectors.
    """
    random = np.random.default_rng(draw(st.integers(0, 10**6)))
    classifies = "Classifier" in estimator.__name__
    roles = draw(st.sets(st.sampled_from(["weight", "group", "time", "exposure"]), max_size=2))
    roles = sorted(roles - {"exposure"} if classifies else roles)
    n = 170
    size, kind = random.normal(size=n).round(1), random.choice(["a", "b", "c"], n)
    y = np.exp(size / 2 + (kind == "b") + random.normal(0, 0.3, n)).round(3)
    y[0] *= 8
    columns = {
        "size": pl.Series(np.where(random.random(n) < 0.05, np.nan, size), nan_to_null=True),
        "age": random.integers(20, 30, n) + 0.5,
        "kind": kind,
        "y": np.array(["low", "mid", "top"])[np.digitize(y, [0.9, 2.5])] if classifies else y,
    }
    extras = {
        "weight": random.integers(1, 4, n) / 2,
        "group": random.choice([f"G{number}" for number in range(40)], n),
        "time": np.datetime64("2024-01-01") + random.integers(0, 90, n),
        "exposure": random.uniform(0.5, 1, n).round(2),
    }
    if rich:
        columns |= rich_columns(np.log(y), random)
    table = pl.DataFrame(columns | {role: extras[role] for role in roles})
    table = table[[*range(4), *range(n)]].with_columns(ref=pl.format("R{}", pl.int_range(n + 4)))
    return Job(table[:150], table[150:], {role: role for role in roles}, random)


def rich_columns(signal, random):
    """Columns of every compound type, each of which tells a little of the signal."""
    n, filler = len(signal), [f"word{letter}" for letter in "abcdefghijklmnop"]
    high = signal + random.normal(0, 0.3, n) > np.median(signal)
    hours = 24 * random.integers(0, 90, n) + 12 * high + random.integers(0, 12, n)
    moods = np.where(high, "badly dented", "small scratch")
    return {
        "stamp": np.datetime64("2024-01-01T00:00", "us") + hours * np.timedelta64(1, "h"),
        "lat": (50 + signal / 10 + random.normal(0, 0.1, n)).round(4),
        "lon": random.uniform(3, 4, n).round(4),
        "description": [f"the door is {m} {' '.join(random.choice(filler, 5))}" for m in moods],
        "embedding": (signal[:, None] + random.normal(size=(n, 4))).round(3).tolist(),
    }


def by_id(table, *keys):
    """A table about training rows, without their positions."""
    positions = [name for name in table.columns if re.search(r"(^|_)rows?$", name)]
    return table.drop(positions).sort(keys)


def explained(model, job):
    why = model.explain(job.new, max_listed=len(job.train))
    # Rows that are tied in distance or influence are listed, and named, in their own order.
    listed, checks = why.neighbors.drop("rank"), why.checks.drop("^.*_id$")
    return [by_id(listed, "query", "id"), by_id(checks, "query")]


def audited(model, job):
    audit = model.audit()
    return [by_id(audit.rows, "id"), audit.columns, len(audit.duplicates), len(audit.review)]


def described(model, job):
    summary = model.describe()
    for remark in summary["remarks"]:  # which name rows by position
        remark["rows"] = len(remark["rows"])
        remark["message"] = sorted(
            re.findall(r"[\w.]*\w", re.sub(r"row \d+", "", remark["message"]))
        )
    return summary


def neighbors(model, job):
    return model.kneighbors(job.new, 5)[0]  # rows at one distance come in their own order


def optimized(model, job):
    return model.optimize("top" if hasattr(model, "classes_") else "max")


QUESTIONS = {
    "predict": lambda model, job: model.predict(job.new),
    "predict_proba": lambda model, job: model.predict_proba(job.new),
    "predict_interval": lambda model, job: model.predict_interval(job.new, 0.8),
    "predict_quantile": lambda model, job: model.predict_quantile(job.new, [0.3, 0.6]),
    "predict_out_of_spec": lambda model, job: model.predict_out_of_spec(job.new, upper=2),
    "predict_set": lambda model, job: model.predict_set(job.new, 0.8),
    "score": lambda model, job: model.score(job.new, "y"),
    "evaluate": lambda model, job: [model.evaluate(), model.evaluate(job.new)],
    "describe": described,
    "leaks": lambda model, job: model.leaks(),
    "kneighbors": neighbors,
    "kneighbors_graph": lambda model, job: model.kneighbors_graph(job.new, 5, "distance").data,
    "transform": lambda model, job: np.linalg.norm(
        np.diff(model.transform(job.new), axis=0), axis=1
    ),
    "explain": explained,
    "audit": audited,
    "drift": lambda model, job: model.drift(job.new.with_columns(pl.col("age") + 5)).to_dict(),
    "data_value": lambda model, job: by_id(model.data_value(), "id"),
    "permutation_importance": lambda model, job: model.permutation_importance(max_rows=60),
    "relativities": lambda model, job: model.relativities(),
    "stress_test": lambda model, job: model.stress_test(levels=[0.1], max_rows=60, relearn=False),
    "profile": lambda model, job: model.profile(job.new[0]),
    "optimize": optimized,
    "actual_over_expected": lambda model, job: model.actual_over_expected(),
    "compare": lambda model, job: model.compare(np.linspace(1, 3, len(job.new)), job.new),
    "training_predictions_": lambda model, job: np.sort(model.training_predictions_),
    "scores_": lambda model, job: model.scores_,
    "n_neighbors_": lambda model, job: model.n_neighbors_,
    "feature_importances_": lambda model, job: model.feature_importances_,
    "classes_": lambda model, job: model.classes_,
    "n_features_in_": lambda model, job: model.n_features_in_,
    "feature_names_in_": lambda model, job: model.feature_names_in_,
}


def questions(estimator):
    return [name for name in QUESTIONS if hasattr(estimator, name)]


def leaves(value, path=""):
    """Each plain value within an answer, by its path."""
    if isinstance(value, pl.DataFrame):
        value = value.to_dict(as_series=False)
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return {path: value}
    return {p: v for key, part in value.items() for p, v in leaves(part, f"{path}/{key}").items()}


def answers(model, job, names):
    return leaves({name: QUESTIONS[name](model, job) for name in names})


def assert_same(found, expected, tolerance=1e-9):
    assert found.keys() == expected.keys()
    different = {}
    for path, value in expected.items():
        if isinstance(value, float):
            value = pytest.approx(value, rel=tolerance, abs=tolerance, nan_ok=True)
        if found[path] != value:
            different.setdefault(path.split("/")[1], f"{path}: {found[path]}, not {value}")
    assert not different, "\n".join(different.values())


def report_of(model, folder):
    model.report(folder / "report.html")
    return (folder / "report.html").read_text("utf-8")


@each_estimator
def test_every_public_result_is_among_the_questions(estimator):
    public = {
        name
        for base in estimator.__mro__
        if base.__module__.startswith("nearwise")
        for name, member in vars(base).items()
        if (inspect.isfunction(member) or isinstance(member, property)) and name[0] != "_"
    }
    assert public - set(QUESTIONS) == {"fit", "add_rows", "set_params", "save", "report", "sheet"}


@each_estimator
@few_examples
@given(data=st.data())
def test_no_result_depends_on_the_order_of_the_rows(estimator, data):
    job, names = data.draw(jobs(estimator)), questions(estimator)
    shuffled = job.fit(estimator, job.random.permutation(len(job.train)))
    assert_same(answers(shuffled, job, names), answers(job.fit(estimator), job, names), 1e-6)


@each_estimator
@few_examples
@given(data=st.data())
def test_no_result_depends_on_what_was_asked_before(estimator, data, tmp_path_factory):
    job, folder = data.draw(jobs(estimator)), tmp_path_factory.mktemp("order")
    names = job.random.permutation(questions(estimator)).tolist()
    first, second = job.fit(estimator), job.fit(estimator)
    report = report_of(first, folder)
    assert_same(answers(first, job, names), answers(second, job, names[::-1]))
    assert report_of(second, folder) == report


@each_estimator
@few_examples
@given(data=st.data())
def test_no_result_changes_when_the_model_is_saved_or_pickled(estimator, data, tmp_path_factory):
    job, names = data.draw(jobs(estimator)), questions(estimator)
    model, path = job.fit(estimator), tmp_path_factory.mktemp("saved") / "model.nearwise"
    unpickled = pickle.loads(pickle.dumps(model))
    model.save(path)
    expected = answers(model, job, names)
    assert_same(answers(unpickled, job, names), expected)
    assert_same(answers(nw.load(path), job, names), expected)


@each_estimator
@few_examples
@given(data=st.data())
def test_python_and_the_commands_agree(estimator, data, tmp_path_factory):
    job, folder = data.draw(jobs(estimator)), tmp_path_factory.mktemp("commands")
    train, new, saved, out = (str(folder / name) for name in ("t.csv", "n.csv", "m", "out.csv"))
    job.train.write_csv(train)
    job.new.write_csv(new)

    def printed(*words):
        with (folder / "printed").open("w") as file, redirect_stdout(file):
            assert main([*words, "--json"]) == 0
        return json.loads((folder / "printed").read_text())

    options = [f"--{role}={name}" for role, name in job.roles.items()]
    options += [] if "Auto" in estimator.__name__ else ["--textbook"]
    summary = printed("fit", train, "--target=y", "--id=ref", "--model", saved, *options)
    model = job.fit(estimator)
    names = [name for name in questions(estimator) if name != "describe"]
    expected = model.describe()
    for each in (summary, expected):  # which are worded for their interface, or name the file
        each["remarks"] = [remark["kind"] for remark in each["remarks"]]
        each.pop("file", None)
    assert_same(leaves(summary), leaves(expected))
    assert_same(answers(nw.load(saved), job, names), answers(model, job, names))

    assert main(["predict", saved, new, "--output", out]) == 0
    assert_same(leaves(pl.read_csv(out)["prediction"].to_list()), leaves(model.predict(job.new)))
    scores = printed("evaluate", saved, new)["scores"]
    assert_same(leaves(scores), leaves(model.evaluate(job.new)))


@pytest.mark.parametrize("estimator", ESTIMATORS[2:])
@few_examples
@given(data=st.data())
def test_all_that_holds_of_compound_columns(estimator, data, tmp_path_factory):
    job, names = data.draw(jobs(estimator, rich=True)), questions(estimator)
    model, folder = job.fit(estimator), tmp_path_factory.mktemp("rich")
    columns = model.describe()["columns"]
    assert [columns[name].split()[0] for name in ("lat/lon", "description")] == ["place", "free"]
    job.fit(estimator, job.random.permutation(len(job.train))).save(folder / "model")
    found = answers(nw.load(folder / "model"), job, names[::-1])
    assert_same(found, answers(model, job, names), 1e-6)
    assert "lat/lon" in report_of(model, folder)
    assert_same(leaves(model.predict(job.new[:1])), leaves(model.predict(job.new)[:1]))


@settings(max_examples=1)
@given(job=jobs(nw.AutoKNNRegressor))
def test_a_stress_test_that_learns_again_is_free_of_row_order_and_saving(job):
    model = job.fit(nw.AutoKNNRegressor)
    other = pickle.loads(pickle.dumps(job.fit(nw.AutoKNNRegressor, job.random.permutation(150))))
    tables = (each.stress_test(levels=[0.1], max_rows=60) for each in (model, other))
    assert_same(*map(leaves, tables), 1e-6)


@each_estimator
def test_every_parameter_and_attribute_is_documented(estimator):
    def documented(owner, section):
        return set(entries(owner.__doc__, section))

    assert documented(estimator, "Parameters") == set(estimator().get_params())
    attributes = {name for name in questions(estimator) if name.endswith("_")}
    assert documented(estimator, "Attributes") == attributes
    for name in {*questions(estimator), "fit", "add_rows", "save", "report", "sheet"} - attributes:
        method = getattr(estimator, name)
        signature = inspect.signature(method)
        assert documented(method, "Parameters") == set(signature.parameters) - {"self"}, name
        assert ("Returns\n" in method.__doc__) == (signature.return_annotation is not None), name


@pytest.mark.parametrize("seed", range(4))
def test_chances_do_not_depend_on_the_order_of_identical_rows(seed):
    random = np.random.default_rng(seed)
    X, order = random.integers([4, 3], size=(300, 2)), random.permutation(300)
    y = (2 * X[:, 0] + X[:, 1] + random.normal(size=300) * (1 + X[:, 1])).round()
    models = (nw.KNNRegressor(10).fit(X[rows], y[rows]) for rows in (order, slice(None)))
    assert_same(*(leaves(model.predict_out_of_spec(X, upper=5)) for model in models))
