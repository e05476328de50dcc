"""The search among rows with gaps, against all pairs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nearwise.search.donors import MISMATCH, DonorIndex

TABLES = {
    "narrow": lambda random: random.normal(size=(3000, 2)),
    "ties": lambda random: random.integers(3, size=(900, 5)).astype(float),
    "wide": lambda random: random.normal(size=(500, 30)),
    "far clusters": lambda random: (
        random.normal(size=(900, 3)) + 1e9 * (np.arange(900) % 3)[:, None]
    ),
    "tiny": lambda random: random.normal(size=(300, 3)) * 1e-100,
    "wild": lambda random: random.standard_cauchy(size=(900, 3)) ** 9,
    "few": lambda random: random.normal(size=(3, 3)),
}


@pytest.mark.parametrize("levels", [0, 1])
@pytest.mark.parametrize("share", [0.05, 0.6])
@pytest.mark.parametrize("name", TABLES)
def test_each_gap_gets_its_nearest_donors(name, share, levels, random):
    X, k = TABLES[name](random), 3
    is_level = np.arange(X.shape[1]) < levels
    X[:, is_level] = random.integers(5, size=(len(X), levels))
    X[random.random(X.shape) < share] = np.nan
    Q = X[:150].copy()
    Q[random.random(Q.shape) < 0.2] = np.nan
    distances, rows = DonorIndex(X, is_level).query(Q, np.isnan(Q), k)

    squares = (Q[:, None] - X) ** 2
    squares[..., is_level] = MISMATCH * np.sign(squares[..., is_level])
    with np.errstate(invalid="ignore"):
        means = np.nan_to_num(squares).cumsum(axis=2)[..., -1] / (squares >= 0).sum(axis=2)
    queries, columns = np.isnan(Q).nonzero()
    means = np.where(np.isnan(X.T[columns] + means[queries]), np.inf, means[queries])
    expected = np.sqrt(np.sort(means)[:, :k] * X.shape[1])
    assert_allclose(distances, expected, rtol=1e-14)
    order = np.argsort(means, kind="stable")[:, :k]
    assert_array_equal(rows, np.where(expected < np.inf, order, -1))
