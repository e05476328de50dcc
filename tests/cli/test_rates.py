"""Pricing at the command line."""

import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

FIT = "fit past.csv -t claims --exposure years --features age zone --textbook --model m.nearwise"


@pytest.fixture
def policies(tmp_path):
    random = np.random.default_rng(0)
    age, years = random.integers(18, 80, 900), random.uniform(0.1, 1, 900).round(2)
    rate = np.exp((40 - age) / 30)
    table = pl.DataFrame(
        {
            "age": age,
            "zone": random.choice(["north", "south"], 900),
            "years": years,
            "old_rate": rate,
            "old_amount": rate * years,
            "claims": random.poisson(rate * years),
        }
    )
    table[:600].write_csv(tmp_path / "past.csv")
    table[600:].write_csv(tmp_path / "new.csv")
    return table


def test_predictions_come_with_the_rate_that_an_exposure_of_one_gives(run, policies):
    run(FIT, "--predictions own.csv")
    predicted, own = run("predict m.nearwise new.csv").table, pl.read_csv("own.csv")
    for table in (predicted, own):
        assert_allclose(table["rate"] * table["years"], table["prediction"])
    policies[600:].select("age", "zone").write_csv("quotes.csv")
    assert "--set years=1" in run("predict m.nearwise quotes.csv").err
    quoted = run("predict m.nearwise quotes.csv --set years=1").table
    assert_allclose(quoted["prediction"], predicted["rate"])
    explained = json.loads(run("explain m.nearwise quotes.csv --set years=1 --row 2 --json").out)
    assert explained["checks"][0]["prediction"] == pytest.approx(predicted[1, "rate"])


@pytest.mark.parametrize("command", [FIT, "evaluate m.nearwise new.csv"])
def test_the_current_model_scores_the_same_as_a_rate_or_an_amount(run, policies, command):
    run(FIT)
    rates, amounts = (run(command, f"--json --compare old_{form}") for form in ("rate", "amount"))
    assert json.loads(rates.out)["current"] == pytest.approx(json.loads(amounts.out)["current"])
    assert ("as a rate" in rates.err, "as a rate" in amounts.err) == (True, False)


@pytest.mark.parametrize(
    ("years", "form", "factor"), [(1 / 12, "rate", 1), (1 / 12, "amount", 1), (0.95, "amount", 1.3)]
)
def test_with_one_exposure_for_all_only_a_clear_gap_makes_a_rate(
    run, policies, years, form, factor
):
    table = policies.with_columns(years=years, old_amount=pl.col("old_rate") * years * factor)
    claims = np.random.default_rng(1).poisson(table["old_rate"].to_numpy() * years)
    table.with_columns(claims=claims).write_csv("past.csv")
    current = json.loads(run(FIT, f"--json --compare old_{form}").out)["current"]
    assert current["actual_over_expected"] == pytest.approx(
        claims.sum() / table["old_amount"].sum()
    )


def test_segments_take_commas(run, policies):
    assert list(json.loads(run(FIT, "--json --segment zone,age").out)["segments"]) == [
        "zone",
        "age",
    ]
