"""A mistyped outcome is named and harms no distant row, while real large amounts keep counting."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest

import nearwise as nw
from nearwise.cli import main


def line(rows, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=rows)
    return pd.DataFrame({"x": x, "y": 100 + 10 * x + random.normal(size=rows)})


def mistyped(table, values):
    table = table.copy()
    table.loc[: len(values) - 1, "y"] = values
    return table


def fit(model, table):
    """The notice about outliers, or an empty text."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit(table, "y")
    return "".join(str(each.message) for each in caught if "far outside" in str(each.message))


def notice_for(y, **columns):
    x = np.random.default_rng(1).normal(size=len(y))
    return fit(nw.KNNRegressor(3), pd.DataFrame({"x": x, "y": y} | columns))


NEW = line(1000, seed=1)


@pytest.mark.parametrize(
    ("rows", "loss", "values"),
    [
        (500, "squared", [1e6]),
        (500, "squared", [1e4, -1e5, 1e6, 1e7, 1e8]),
        (60, "squared", [1e4] * 3),
        (500, "poisson", [1e4] * 5),
        (500, "tweedie", [1e8]),
        (500, "gamma", [1e-4, 1.0]),
        (500, "huber", [-1e6, 1e6]),
    ],
)
def test_predictions_are_as_without_the_mistyped_rows(rows, loss, values):
    table, model = mistyped(line(rows), values), nw.AutoKNNRegressor(loss=loss)
    notice = fit(model, table)
    assert all(f"(row {row})" in notice for row in range(len(values)))
    without = nw.AutoKNNRegressor(loss=loss).fit(table[len(values) :], "y")
    gaps = np.abs(model.predict(NEW[["x"]]) - without.predict(NEW[["x"]]))
    assert np.median(gaps) < (0.05 if rows > 100 else 1)
    assert np.quantile(gaps, 0.99) < (1 if rows > 100 else 5)


@pytest.mark.parametrize("model", [nw.AutoKNNRegressor(), nw.KNNRegressor(10)])
def test_intervals_cover_and_stay_narrow(model):
    covers = []
    for seed in range(3):
        assert "1,000,000 (row 0)" in fit(model, mistyped(line(500, 2 * seed), [1e6]))
        low, high = np.asarray(model.predict_interval(NEW[["x"]])).T
        covers.append(np.mean((low <= NEW["y"]) & (NEW["y"] <= high)))
        assert np.median(high - low) < 4.5
    assert np.mean(covers) > 0.87


@pytest.mark.notices("outliers")
def test_out_of_fold_predictions_are_unharmed():
    table = mistyped(line(300), [1e6])
    predicted = np.asarray(nw.AutoKNNRegressor().fit(table, "y").training_predictions_)
    assert np.abs(predicted - table["y"])[1:].mean() < 1.2


@pytest.mark.notices("outliers")
@pytest.mark.parametrize("summary", ["auto", "mean"])
def test_the_explanation_shows_the_real_outcome_and_adds_up(summary):
    table = mistyped(line(300), [1e6])
    model = nw.AutoKNNRegressor(summary=summary).fit(table, "y")
    why = model.explain(table[["x"]][:1])
    found, checks = why.neighbors, why.checks.iloc[0]
    [own] = found[found["row"] == 0].itertuples()
    assert (own.outcome, own.capped, own.suspect) == (1e6, table["y"][1:].max(), True)
    assert found["weight"] @ found["capped"] == pytest.approx(checks["neighborhood"])
    assert found["weight"] @ found["adjusted"] == pytest.approx(checks["prediction"])
    assert checks["suspect_outcome"]
    assert "The 1,000,000 of row 0 is far outside" in " ".join(why.sentences())
    assert model.audit().rows["flag"][0]


@pytest.mark.parametrize("model", [nw.AutoKNNRegressor(), nw.KNNRegressor(20, credibility=20)])
def test_rates_shrink_toward_the_other_rows(model):
    random = np.random.default_rng(0)
    years = random.uniform(0.1, 1, 600)
    years[5] = 1e-4
    table = pd.DataFrame({"x": random.normal(size=600), "years": years})
    table["y"] = random.poisson(0.3 * years).astype(float)
    table.loc[[0, 5], "y"] = 1e5, 1  # the second is a huge rate, but an ordinary claim
    notice = fit(model.set_params(exposure="years"), table)
    assert "(row 0)" in notice and "(row 5)" not in notice
    assert np.median(model.predict(NEW[["x"]].assign(years=1.0))) == pytest.approx(0.3, abs=0.08)


def test_each_group_has_its_own_tail():
    table = line(300).assign(plant=["small", "large"] * 150)
    table.loc[1::2, "y"] *= 1000
    model = nw.AutoKNNRegressor(by="plant")
    assert "50,000 (row 0)" in fit(model, mistyped(table, [5e4]))
    predicted = model.predict(NEW[["x"]].assign(plant="small"))
    assert np.median(np.abs(predicted - NEW["y"])) < 1


def test_copies_of_a_slip_count_once():
    table = mistyped(line(100), [1e4] * 3).assign(z=NEW["x"])
    table = pd.concat([table] * 3, ignore_index=True)
    assert "has 9 outcomes" in fit(nw.KNNRegressor(3), table)


@pytest.mark.notices("outliers")
def test_a_saved_model_still_limits_the_vote(tmp_path):
    model = nw.AutoKNNRegressor().fit(mistyped(line(100), [1e6]), "y")
    model.save(tmp_path / "model.nw")
    predicted = nw.load(tmp_path / "model.nw").predict(NEW[["x"]])
    assert np.array_equal(predicted, model.predict(NEW[["x"]])) and predicted.max() < 140


def test_the_advised_cap_restores_the_total():
    table = mistyped(line(300), [1e5])
    [cap] = re.findall(r"cap=([\d.]+)", fit(nw.AutoKNNRegressor(), table))
    model = nw.AutoKNNRegressor(cap=float(cap))
    assert "multiplies every prediction by 4.3" in fit(model, table)
    assert model.predict(table[["x"]]).sum() == pytest.approx(table["y"].sum(), rel=0.01)


def test_the_command_names_the_line_and_blanking_it_ends_the_notice(tmp_path, capfd):
    for value, named in ((1e6, True), (np.nan, False)):
        mistyped(line(100), [100, value]).to_csv(tmp_path / "t.csv", index=False)
        assert main(["fit", str(tmp_path / "t.csv"), "-t", "y"]) == 0
        printed = " ".join(" ".join(capfd.readouterr()).split())
        assert bool(re.search(r"1,000,000 \(\S*t.csv, line 3\)", printed)) == named


@pytest.mark.parametrize(
    "draw",
    [
        lambda random: random.lognormal(0, 2, 1000),
        lambda random: 1 + random.pareto(1.5, 1000),
        lambda random: random.lognormal(7, 1.5, 1000) * (random.random(1000) < 0.03),
        lambda random: random.poisson(0.01, 1000).astype(float),
        lambda random: 500.0 * (random.random(1000) < 0.004),
        lambda random: random.gamma(2, 50, 1000) * np.where(random.random(1000) < 0.02, 100, 1),
    ],
)
def test_real_tails_have_no_outliers(draw):
    assert not any(notice_for(draw(np.random.default_rng(seed))) for seed in range(20))


def test_a_costly_segment_is_not_an_outlier_but_a_slip_beyond_it_is():
    y = np.random.default_rng(0).gamma(9, 10, 1000)
    y[:4] *= 200
    kind = np.where(np.arange(1000) < 4, "jet", "car")
    assert "has 4 outcomes" in notice_for(y)
    assert not notice_for(y, kind=kind)
    y[9] = 1e8
    assert "has an outcome" in notice_for(y, kind=kind)


def test_a_giant_that_its_size_explains_is_not_an_outlier():
    size = np.append(np.random.default_rng(0).uniform(1, 2, 299), 500)
    y = size * np.random.default_rng(2).normal(100, 5, 300)
    assert notice_for(y) and not notice_for(y, size=size)


@pytest.mark.notices("outliers")
@pytest.mark.parametrize("mistyped", [0, 100])
def test_an_outlier_is_found_whether_it_comes_before_or_after_its_lookalike(mistyped):
    random = np.random.default_rng(0)
    X, y = np.tile(random.normal(size=(100, 2)), (2, 1)), np.tile(random.integers(1, 9, 100), 2)
    y[mistyped] = 10**8
    model = nw.KNNRegressor(3, copies="exclude").fit(X, y.astype(float))
    assert np.flatnonzero(model._model._fits.fits[0].data.is_outlier).tolist() == [mistyped]


@pytest.mark.parametrize(
    "rows",
    [[500, 503, 506], [500, 515, 530, 545, 560], [0, 200, 400, 600, 800], range(3, 900, 157)],
)
def test_slips_of_one_week_or_one_clerk_are_slips_too(rows):
    days, clerks = pd.date_range("2022-01-01", periods=1000), list("abcdefghijklmnopqrst") * 50
    table, model = line(1000).assign(day=days, clerk=clerks), nw.AutoKNNRegressor()
    table.loc[list(rows), "y"] *= 1000
    assert f"has {len(rows)} outcomes" in fit(model, table)
    new = NEW.assign(day=days, clerk=clerks)
    assert np.median(np.abs(model.predict(new) - 100 - 10 * new.x)) < 0.3
