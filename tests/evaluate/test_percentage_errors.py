"""The median percentage error and the share within 10%."""

import numpy as np
import pytest

import nearwise as nw
from nearwise.evaluate import metrics

NAMES = {"median_percentage_error", "within_10_percent"}


@pytest.fixture
def prices():
    random = np.random.default_rng(0)
    X = random.uniform(size=(300, 2))
    return X, 100 * np.exp(X[:, 0] + random.normal(0, 0.15, 300))


@pytest.mark.parametrize("rows", [99, 100])
@pytest.mark.parametrize("most_copies", [1, 3])
def test_they_are_those_of_the_rows_repeated_by_their_weights(prices, rows, most_copies):
    X, y = prices
    model = nw.KNNRegressor(5).fit(X[:200], y[:200])
    X, y, weights = X[-rows:], y[-rows:], np.arange(rows) % most_copies + 1
    errors = np.repeat(np.abs(model.predict(X) / y - 1), weights)
    scores = model.evaluate(X, y, weights)
    assert scores["median_percentage_error"] == pytest.approx(np.median(errors))
    assert scores["within_10_percent"] == pytest.approx(np.mean(errors <= 0.1))


def test_a_miss_of_exactly_a_tenth_is_within_it():
    model = nw.KNNRegressor(1).fit([[0.0], [1.0], [2.0]], [1.1, 3.3, 9.0])
    scores = model.evaluate([[0.1], [0.9], [2.1], [2.2]], [1.0, 3.0, 10.0, 10.01])
    assert scores["within_10_percent"] == 0.75


@pytest.mark.parametrize("amount", [0.0, -1.0])
def test_only_positive_amounts_have_them(prices, amount):
    X, y = prices
    model = nw.KNNRegressor(5).fit(X[:200], y[:200])
    assert set(model.evaluate()) > NAMES
    assert not NAMES & set(model.evaluate(X[200:], np.append(y[201:], amount)))


def test_the_median_of_many_batches_stays_close(monkeypatch):
    monkeypatch.setattr(metrics, "MAX_LEVELS", 1000)
    errors, ranking = np.random.default_rng(0).exponential(size=(20, 1000)), metrics.Ranking()
    for batch in errors:
        ranking.add(batch, np.ones(1000))
    assert ranking.median() == pytest.approx(np.median(errors), rel=0.01)
