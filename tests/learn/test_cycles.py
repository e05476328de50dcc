"""Hour, weekday and season are found in a bare timestamp, and only where they are there."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nearwise as nw
from nearwise.data.clocks import local_clock
from nearwise.data.table import Field
from nearwise.knn.terms import views_of

START = pd.Timestamp("2021-01-01")


def stamps(rows, days, seed=0):
    random = np.random.default_rng(seed)
    minutes = pd.to_timedelta(random.integers(0, days * 1440, rows), "min")
    return pd.Series(START + minutes, name="when"), random


def use_of(model):
    return model.describe()["columns"]["when"]


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


@pytest.fixture(scope="module")
def shifts():
    """A night shift that crosses midnight, and a rush at eight on working days only."""
    when, random = stamps(3000, 300)
    hour, works = when.dt.hour, when.dt.day_of_week < 5
    mean = (2.0 * ((hour >= 22) | (hour < 6)) + works + 3.0 * works * hour.between(8, 9)).to_numpy()
    X, y = when.to_frame(), mean + 0.5 * random.normal(size=len(when))
    return X, y, mean, nw.AutoKNNRegressor().fit(X[:2400], y[:2400])


def test_shift_and_weekday_effects_are_found_with_their_interaction(shifts):
    X, _, mean, model = shifts
    assert rmse(model.predict(X[2400:]), mean[2400:]) < 0.2 * mean.std()
    eight = pd.DataFrame({"when": pd.to_datetime(["2021-06-07 08:45", "2021-06-06 08:45"])})
    assert_allclose(model.predict(eight), [4, 0], atol=0.5)
    assert use_of(model) == "date, as elapsed time; cycles by hour and weekday"
    assert "what is usual on Mondays at 08:45" in str(model.explain(eight[:1]))


def test_a_column_is_described_by_what_any_target_reads_from_it():
    when, random = stamps(120, 20)
    causes = random.choice(["burst pipe", "kitchen fire"], len(when))
    table = pd.DataFrame({"when": when, "note": [f"{c} in flat {n}" for n, c in enumerate(causes)]})
    table["noise"] = random.normal(size=len(when))
    table["cost"] = 9 * (causes == "burst pipe") + 9 * (when.dt.hour > 12) + table["noise"]
    model = nw.AutoKNNRegressor(free_text=["note"]).fit(table, ["noise", "cost"])
    uses = model._model.describe(detail="method")["columns"]
    assert uses["note"] == "free text" and "cycles by hour" in uses["when"]


@pytest.mark.notices("gaps")
def test_cycles_survive_saving_and_blanks(shifts, tmp_path):
    X, _, _, model = shifts
    queries = pd.DataFrame({"when": [*X.when[-5:], pd.NaT]})
    model.save(tmp_path / "model")
    assert np.isfinite(model.predict(queries)).all()
    assert "usual on" not in str(model.explain(queries[-1:]))
    for copy in (nw.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.predict(queries), model.predict(queries))


def test_the_ends_of_a_day_and_of_a_year_are_neighbours():
    when, random = stamps(1500, 4 * 365)
    turns = (when.dt.hour + when.dt.minute / 60) / 24, when.dt.day_of_year / 365
    y = sum(np.sin(2 * np.pi * each) for each in turns) + 0.3 * random.normal(size=len(when))
    model = nw.AutoKNNRegressor().fit(when.to_frame(), y.to_numpy())
    assert use_of(model).endswith("cycles by hour and season")
    moments = ["2022-12-31 23:50", "2023-01-01 00:10", "2023-01-01 06:00", "2023-04-01 00:10"]
    seconds = np.array(moments, "M8[s]").astype(float)[:, None]
    points = model._model._fits.fits[0].learned.encoder.encode(seconds)
    across, *far = np.linalg.norm(points[1:] - points[0], axis=1)
    assert across < 0.2 * min(far)


def test_classes_follow_cycles():
    when, random = stamps(1500, 100)
    y = (when.dt.day_of_week >= 5) ^ (random.random(len(when)) < 0.1)
    model = nw.AutoKNNClassifier(time="when").fit(when.to_frame(), y.to_numpy())
    week = pd.DataFrame({"when": pd.date_range("2021-04-12 12:00", periods=7)})
    assert model.predict(week).tolist() == [False] * 5 + [True] * 2


@pytest.mark.parametrize("level", ["flat", "random walk"])
def test_without_cycles_a_timestamp_is_just_a_number(level):
    when, random = stamps(800, 3 * 365, seed=2)
    X = pd.DataFrame({"when": when.sort_values().to_numpy(), "x": random.normal(size=800)})
    y = X.x + random.normal(size=800) + (level != "flat") * 0.2 * random.normal(size=800).cumsum()
    plain = X.assign(when=(X.when - pd.Timestamp(0)).dt.total_seconds())
    expected = nw.AutoKNNRegressor().fit(plain, y).predict(plain)
    assert_array_equal(nw.AutoKNNRegressor().fit(X, y).predict(X), expected)


@pytest.mark.parametrize(
    ("step", "count", "cycles"),
    [
        ("h", 48, []),
        ("h", 240, ["hour"]),
        ("D", 400, ["weekday"]),
        ("W", 150, ["season"]),
        ("MS", 36, ["season"]),
        ("YS", 30, []),
    ],
)
def test_only_cycles_that_the_times_can_show_are_offered(step, count, cycles):
    seconds = pd.date_range(START, periods=count, freq=step).to_numpy("M8[s]").astype(float)
    assert views_of(Field("when", "date"), seconds) == ["value", *cycles]


@pytest.mark.parametrize("zone", ["America/New_York", "Australia/Lord_Howe", "+05:30"])
def test_the_local_clock_agrees_with_pandas(zone):
    utc = pd.date_range(START, periods=20_000, freq="37min", tz="UTC")
    seconds, local = (
        each.tz_localize(None).to_numpy("M8[s]").astype(float)
        for each in (utc, utc.tz_convert(zone))
    )
    assert_array_equal(local_clock(np.append(seconds, np.nan), zone), np.append(local, np.nan))


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas, pa.table])
def test_cycles_follow_the_local_clock_through_summer_time(library, tmp_path):
    hours = pd.date_range(START, periods=1200, freq="5h", tz="America/New_York")
    X, y = pd.DataFrame({"when": hours}), 1.0 * (hours.hour == 8)
    nw.AutoKNNRegressor().fit(library(X), y).save(tmp_path / "model")
    model = nw.load(tmp_path / "model")
    utc = pd.to_datetime(["2021-02-03 13:00", "2021-07-07 12:00", "2021-07-07 13:00"], utc=True)
    assert_allclose(model.predict(pd.DataFrame({"when": utc})), [1, 1, 0], atol=0.1)
    assert "at 08:00 (America/New_York)" in str(model.explain(pd.DataFrame({"when": utc[:1]})))


def test_dates_written_as_text_are_dates(shifts):
    X, y, _, model = shifts
    text = X.astype(str)
    found = nw.AutoKNNRegressor().fit(text[:2400], y[:2400]).predict(text[2400:])
    assert_array_equal(found, model.predict(X[2400:]))
