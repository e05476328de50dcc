import numpy as np
import pytest

import nearwise as nw
from nearwise.diagnostics.audit.amounts import local_summary


def slope(rows=600, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, 3))
    return X, 50 + 5 * X[:, 0] + rng.standard_normal(rows)


def claims(kind, rng, rows=2000):
    X = np.column_stack([rng.standard_normal((rows, 3)), rng.lognormal(size=rows)])
    sizes = {
        "lognormal": rng.lognormal(0, 1, rows),
        "gamma": rng.gamma(1.5, 1, rows),
        "pareto": 1 + rng.pareto(2.5, rows),
        "mostly zero": rng.gamma(2, 1, rows) * (rng.random(rows) < 0.2),
    }
    return X, np.exp(7 + X[:, 0] / 2) * sizes[kind]


@pytest.mark.parametrize("kind", ["lognormal", "gamma", "pareto", "mostly zero"])
def test_skewed_claims_are_left_alone_but_gross_errors_in_them_are_flagged(kind):
    rng = np.random.default_rng(1)
    X, y = claims(kind, rng)
    assert nw.KNNRegressor(10).fit(X, y).audit().rows["flag"].mean() < 0.01
    wrong = rng.choice(np.flatnonzero(y), 20, replace=False)
    y[wrong] *= 100
    assert nw.KNNRegressor(10).fit(X, y).audit().rows["outcome_flag"][wrong].mean() >= 0.8


def test_long_tailed_noise_is_mostly_left_alone_but_gross_errors_in_it_are_flagged():
    shares = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((2000, 3))
        y = 2 * X[:, 0] + rng.standard_t(4, 2000)
        y[:10] += 25
        flags = nw.KNNRegressor(10).fit(X, y).audit().rows["outcome_flag"]
        assert flags[:10].all()
        shares.append(flags[10:].mean())
    assert np.mean(shares) < 0.01


def test_a_response_is_measured_against_the_scatter_around_it():
    rng = np.random.default_rng(3)
    x = np.linspace(0, 1, 1000)
    y = rng.standard_normal(1000) * np.where(x < 0.5, 1, 20)
    y[[200, 800]] = 15
    rows = nw.KNNRegressor().fit(x[:, None], y).audit().rows
    assert rows["outcome_flag"][[200, 800]].to_list() == [True, False]
    assert rows["flag"].mean() < 0.01


@pytest.mark.notices("k_at_limit")
def test_one_odd_value_in_a_constant_response_is_the_only_flag():
    X, y = slope(100)[0], np.full(100, 7.0)
    y[5] = 70
    assert nw.KNNRegressor().fit(X, y).audit().rows["outcome_flag"].arg_true().to_list() == [5]


@pytest.mark.notices("k_at_limit", "outliers")
def test_a_common_surcharge_is_described_and_only_gross_errors_beside_it_are_flagged():
    X, y = slope(1500)
    y += 10 * X[:, 1] + 12 * (np.arange(1500) % 9 == 4)
    y[:3] *= 10
    audit = nw.KNNRegressor().fit(X, y).audit()
    assert audit.rows["outcome_flag"][:3].all()
    assert audit.rows["outcome_flag"].mean() < 0.01
    assert "look for a column that explains them" in str(audit)


@pytest.mark.notices("k_at_limit", "outliers")
def test_a_wild_cell_and_a_steep_slope_do_not_get_the_ends_of_the_range_flagged():
    others = 0
    for seed in range(5):
        X, y = slope(300, seed)
        y += 100 + 25 * X[:, 0]
        y[0], X[1, 0] = 98765, 54321
        others += nw.KNNRegressor().fit(X, y).audit().rows["outcome_flag"][2:].sum()
    assert others < 0.007 * 5 * 300


def test_gross_errors_in_a_tenth_of_the_claims_are_flagged_among_zeros():
    for seed in range(5):
        rng = np.random.default_rng(seed)
        X, y = claims("mostly zero", rng)
        wrong = rng.choice(np.flatnonzero(y), 40, replace=False)
        y[wrong] *= 100
        assert nw.KNNRegressor(30).fit(X, y).audit().rows["outcome_flag"][wrong].mean() >= 0.7


def test_a_local_mean_ignores_gross_and_missing_values():
    values = np.tile(np.linspace(9, 11, 48), (3, 1))
    values[1, :5], values[2] = 1e9, np.nan
    local = local_summary(values, np.ones(values.shape))
    np.testing.assert_allclose(local.means, [10, values[1, 5:].mean(), 0], atol=0.02)
    np.testing.assert_allclose(local.counts, [48, 48, 0])


def test_a_single_claim_is_not_too_low_where_others_have_none():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((400, 2))
    y = rng.poisson(20, 400) * (rng.random(400) < 0.8)
    y[:2] = 1, 80
    rows = nw.KNNRegressor(10).fit(X, y).audit().rows
    assert rows["outcome_flag"][:2].to_list() == [False, True]
