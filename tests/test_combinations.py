"""Features in combination: every pair of them meets in a job, whose answers must all agree."""

from collections import ChainMap
from datetime import datetime, timedelta
from functools import cache
from itertools import chain, combinations

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_equal
from sklearn.base import clone, is_classifier

import nearwise as nw
from nearwise.cli import main

pytestmark = [pytest.mark.brief_learning, pytest.mark.filterwarnings("ignore::nearwise.Notice")]

PAST, ADDED, NEW = 80, 12, 8
KM, DAYS = 5, 6
# By feature: its columns, its settings, and the same as options.
FEATURES = {
    "text": (["note"], {"free_text": ["note"]}, "--free-text note"),
    "place": (["lat", "lon"], {"location": ("lat", "lon")}, "--location lat lon"),
    "dates": (["when"], {}, ""),
    "within": ([], {"within": {"km": KM, "days": DAYS}}, f"--within-km {KM} --within-days {DAYS}"),
    "monotone": ([], {"monotonic_cst": {"heat": 1}}, "--increasing heat"),
    "added": ([], {}, ""),
    "weights": (["weight"], {}, "--weight weight"),
    "groups": (["lot"], {}, "--group lot"),
    "time": (["when"], {"time": "when"}, "--time when"),
    "by": (["plant"], {"by": "plant"}, "--by plant"),
    "exposure": (["years"], {"exposure": "years"}, "--exposure years"),
    "targets": ([], {}, ""),
}
COLUMNS = "text place dates within added"
# `by` and several targets multiply an automatic model's fits, so a holdout replaces its folds.
JOBS = {
    "textbook rates": (nw.KNNRegressor(), f"{COLUMNS} weights groups time by exposure targets", pl),
    "textbook classes": (nw.KNNClassifier(7), f"{COLUMNS} weights groups time by targets", pd),
    "learned rates": (
        nw.AutoKNNRegressor(),
        f"{COLUMNS} monotone weights groups time exposure",
        pd,
    ),
    "learned classes": (nw.AutoKNNClassifier(validation=0.25), "monotone by targets", pl),
}


def simulated(rows, seed, first_day, days):
    random = np.random.default_rng(seed)
    heat, noise = random.normal(size=(2, rows)).round(2)
    years, hours = random.uniform(0.2, 1, rows).round(2), random.integers(0, 24 * days, rows)
    causes = random.choice(["burst pipe", "kitchen fire"], rows)
    size = heat + (causes == "burst pipe") + np.sin(hours / 24 * 2 * np.pi)
    return pl.DataFrame(
        {
            "heat": heat,
            "make": random.choice(["a", "b"], rows),
            "note": [f"{cause} in flat {random.integers(9)}" for cause in causes],
            "lat": random.uniform(51, 51.1, rows).round(4),
            "lon": random.uniform(0, 0.1, rows).round(4),
            "when": [datetime(2024, 1, first_day) + timedelta(hours=int(h)) for h in hours],
            "weight": random.choice([0.5, 1, 3], rows),
            "lot": [f"{seed}/{row // 3}" for row in range(rows)],
            "plant": np.resize(["east", "west"], rows),
            "years": years,
            "claims": random.poisson(9 * years * np.exp(size / 3)),
            "calls": random.poisson(9 * years * np.exp(heat / 3)),
            "grade": np.where(size + noise > 0.5, "top", "low"),
            "result": np.where(heat + noise > 0, "pass", "fail"),
        }
    )


def as_polars(table):
    return pl.from_pandas(table) if isinstance(table, pd.DataFrame) else table


class Job:
    """A fitted model, new rows for it, and its copy from a file. Questions are of one target."""

    def __init__(self, estimator, features, library, folder):
        self.features, self.library, self.folder = features.split(), library, folder
        self.classes = is_classifier(estimator)
        self.targets = ["grade", "result"] if self.classes else ["claims", "calls"]
        self.targets = self.targets[: 2 if self.has("targets") else 1]
        self.target = self.targets[-1]
        columns, settings, options = zip(*(FEATURES[name] for name in self.features), strict=True)
        names = list(dict.fromkeys(["heat", "make", *chain(*columns), *self.targets]))
        self.options = " ".join([*options, *(f"--target {name}" for name in self.targets)])
        self.past = simulated(PAST, 0, 1, 12)[names]
        self.added = simulated(ADDED, 1, 13, 2)[names]
        self.new = simulated(NEW, 2, 15, 1)[names]
        self.rows = pl.concat([self.past, self.added]) if self.has("added") else self.past

        self.model = clone(estimator).set_params(n_jobs=1, **ChainMap(*settings))
        self.model.fit(
            self.given(self.past),
            self.targets,
            sample_weight="weight" if self.has("weights") else None,
            groups="lot" if self.has("groups") else None,
        )
        if self.has("added"):
            self.model.add_rows(self.given(self.added))
        self.model.save(folder / "model.nearwise")
        self.loaded = nw.load(folder / "model.nearwise", n_jobs=1)

    def has(self, feature):
        return feature in self.features

    def given(self, table):
        return table.to_pandas() if self.library is pd else table

    def ask(self, method, table, *arguments, model=None):
        answer = getattr(model or self.model, method)(self.given(table), *arguments)
        return answer[-1] if isinstance(answer, list) else answer[:, -1]

    def estimates(self, table, model=None):
        """Amounts, or the chances of the last class."""
        if self.classes:
            return self.ask("predict_proba", table, model=model)[:, -1]
        return self.ask("predict", table, model=model)

    def ranges(self, table, level=0.9, model=None):
        method = "predict_set" if self.classes else "predict_interval"
        return self.ask(method, table, level, model=model)

    def assert_predicts(self, cases, answers):
        """A table of answers has the model's own for these cases."""
        column = f"probability_{self.rows[self.target].max()}" if self.classes else "prediction"
        assert_allclose(answers[column], self.estimates(cases), rtol=1e-6)
        if not self.classes:
            assert_allclose(answers["lower", "upper"].to_numpy(), self.ranges(cases))

    def explain(self, table=None, model=None, **options):
        X = None if table is None else self.given(table)
        return (model or self.model).explain(X, target=self.target, max_listed=99, **options)


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    return cache(lambda name: Job(*JOBS[name], tmp_path_factory.mktemp("job")))


@pytest.fixture(scope="module", params=JOBS)
def job(request, jobs):
    return jobs(request.param)


def test_the_jobs_cover_every_pair_of_features():
    for pair in combinations(FEATURES, 2):
        assert any(set(pair) <= set(features.split()) for _, features, _ in JOBS.values()), pair


def test_a_loaded_model_gives_the_same_answers(job):
    def answers(model):
        return [
            job.estimates(job.new, model),
            job.ranges(job.new, model=model),
            job.explain(job.new[:1], model).sentences(),
            str(model.audit(target=job.target)),
            str(model.drift(job.given(job.new), target=job.target)),
        ]

    assert_equal(answers(job.loaded), answers(job.model))


def test_a_higher_level_widens_the_interval_or_set(job):
    narrow, wide = (job.ranges(job.new, level) for level in (0.3, 0.9))
    if job.classes:
        assert (narrow <= wide).all() and narrow.sum() < wide.sum()
    else:
        assert (wide[:, 0] <= narrow[:, 0]).all() and (narrow[:, 1] <= wide[:, 1]).all()
        assert np.ptp(narrow, axis=1).mean() < np.ptp(wide, axis=1).mean() < np.inf


def test_an_explanation_and_its_sheet_add_up_to_the_prediction(job):
    why = job.explain(job.new)
    assert {type(why.neighbors), type(why.checks)} == {job.library.DataFrame}
    lines, steps, checks = map(as_polars, (why.neighbors, why.adjustments, why.checks))
    queries, weights = lines["query"].to_numpy(), lines["weight"].to_numpy()
    assert_allclose(np.bincount(queries, weights), 1)
    assert_allclose(lines.select("^part_.*$").sum_horizontal(), lines["distance"], rtol=1e-5)
    if job.classes:
        assert checks["prediction"].to_list() == job.ask("predict", job.new).tolist()
        votes = (lines["outcome"] == checks["prediction"][queries]).to_numpy()
        moves = np.bincount(steps["query"], steps["amount"], NEW)
        assert_allclose(np.bincount(queries, weights * votes) + moves, checks["probability"])
    else:
        moves = steps.group_by("query", "row").agg(pl.col("amount").sum())
        grid = lines.join(moves, ["query", "row"], "left", nulls_equal=True).fill_null(0)
        assert_allclose(grid["rate"] + grid["amount"], grid["adjusted"], atol=1e-9)
        rates = np.bincount(queries, weights * lines["adjusted"].to_numpy())
        assert_allclose(rates * job.new["years"].to_numpy(), job.estimates(job.new))
    sheet = why.sheet(0)
    assert_allclose(sheet["start"] + sum(step["amount"] for step in sheet["steps"]), sheet["end"])
    end = checks["probability"][0] if job.classes else rates[0]
    assert abs(sheet["end"] - end) <= 10.0 ** -sheet["decimals"]


@pytest.mark.parametrize("own", [False, True], ids=["new rows", "training rows"])
def test_neighbours_keep_every_rule(job, own):
    why = job.explain(rows=[50, 51, len(job.rows) - 1]) if own else job.explain(job.new)
    lines = as_polars(why.neighbors).drop_nulls("row")
    cases, near = (job.rows if own else job.new)[lines["query"]], job.rows[lines["row"]]
    assert (near[job.target] == lines["outcome"]).all()
    assert not job.has("by") or (near["plant"] == cases["plant"]).all()
    if not own:
        assert (lines["row"] >= PAST).any() == job.has("added")
    else:
        assert (lines["row"] != lines["query"]).all()
        assert not job.has("groups") or (near["lot"] != cases["lot"]).all()
        assert not job.has("time") or (near["when"] < cases["when"]).all()
    if job.has("within"):
        north, east = (near[name] - cases[name] for name in ("lat", "lon"))
        km = 111.2 * np.hypot(north.to_numpy(), east.to_numpy() * np.cos(np.radians(51.05)))
        hours = (cases["when"] - near["when"]).dt.total_hours().to_numpy()
        limited = lines["query"].is_in(
            as_polars(why.checks).filter(widened=False)["query"].to_list()
        )
        is_within = (km < 1.01 * KM) & (hours >= 0) & (hours <= 24 * DAYS)
        assert limited.any() and is_within[limited.to_numpy()].all()


def test_the_audit_scores_every_row(job):
    rows = job.model.audit(target=job.target).rows
    assert isinstance(rows, job.library.DataFrame)
    assert list(rows["row"]) == list(range(len(job.rows)))
    assert np.isfinite(as_polars(rows)["outcome_score", "isolation_score", "influence"]).all()


def test_drift_names_only_the_column_that_changed(job):
    later = simulated(40, 3, 15, 2)[job.new.columns].with_columns(pl.col("heat") + 50)
    columns = as_polars(job.model.drift(job.given(later), target=job.target).columns)
    assert columns.filter("shifted")["column"].to_list() == ["heat"]


def test_profiles_and_best_settings_are_the_models_own_predictions(job):
    case = job.new.drop(job.targets)[:1]
    curve = job.loaded.profile(case, target=job.target).filter(column="heat")
    heats = curve.select(heat=pl.col("value").cast(pl.Float64))
    job.assert_predicts(heats.join(case.drop("heat"), how="cross"), curve)
    fixed = case.drop("heat", "weight", "lot", strict=False).row(0, named=True)
    best = job.loaded.optimize("max", fixed, target=job.target, count=1)
    job.assert_predicts(case.with_columns(heat=best["heat"]), best)


def test_a_monotone_column_is_so_for_every_row_and_in_the_relativities(job):
    effects = job.loaded.relativities(job.target).filter(column="heat")["effect"]
    assert effects[0] < effects[-1]
    if job.has("monotone"):
        cases = job.new.drop("heat").join(
            pl.DataFrame({"heat": np.arange(-3, 3, 0.5)}), how="cross"
        )
        assert np.diff(job.estimates(cases).reshape(NEW, -1)).min() > -1e-12
        assert np.diff(effects).min() > -1e-12


@pytest.mark.parametrize(
    "name", ["textbook classes", "learned rates"]
)  # between them, all features
def test_the_report_has_every_target_and_group(jobs, name):
    job = jobs(name)
    job.loaded.report(job.folder / "report.html")
    page = (job.folder / "report.html").read_text(encoding="utf-8")
    for subject in [*job.targets, *(["east", "west"] if job.has("by") else [])]:
        assert f"“{subject}”" in page


def test_the_commands_give_pythons_answers(job, monkeypatch):
    monkeypatch.chdir(job.folder)
    for name in ("past", "added", "new"):
        getattr(job, name).write_csv(f"{name}.csv")
    commands = []
    if not job.has("monotone"):  # an automatic model is too slow to learn twice
        task = "classification --k 7" if job.classes else "regression"
        commands.append(
            f"fit past.csv --textbook --task {task} {job.options} --model model.nearwise"
        )
        commands.append("update model.nearwise added.csv")
    wanted = "--probabilities" if job.classes else "--interval 0.9"
    for command in [*commands, f"predict model.nearwise new.csv {wanted} --output found.csv"]:
        assert main(command.split()) == 0
    found = pl.read_csv("found.csv").drop(job.new.columns, strict=False)
    job.assert_predicts(job.new, found.rename(lambda name: name.replace(f"_{job.target}", "")))


def test_arrays_give_the_answers_of_a_table():
    past = simulated(PAST, 0, 1, 12)
    columns, targets = ["heat", "lat", "years"], ["claims", "calls"]
    named = nw.KNNRegressor(7, exposure="years")
    named.fit(past[[*columns, *targets, "weight", "lot"]], targets, "weight", "lot")
    X, y, weights, lots = (past[each].to_numpy() for each in (columns, targets, "weight", "lot"))
    plain = nw.KNNRegressor(7, exposure=2).fit(X, y, weights, lots)
    assert_equal(plain.training_predictions_, named.training_predictions_)
    assert_equal(plain.predict_interval(X[:NEW]), named.predict_interval(past[:NEW]))
