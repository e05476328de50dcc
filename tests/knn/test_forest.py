"""Stored trees and kriging weights, against plain NumPy and SciPy."""

import numpy as np
import pytest
from scipy.optimize import nnls
from scipy.spatial.distance import cdist

import nearwise as nw
from nearwise.knn.forest import Forest, TreeInputs, level_keys
from nearwise.knn.rule import Rule, weighting_for
from nearwise.knn.voters import Detail

random = np.random.default_rng(0)
# Two numbers with a blank at position 9, and two categories that are also read as a pair.
POSITIONS = np.column_stack([random.uniform(0, 8, (700, 2)), random.integers(-1, 4, (700, 2))])
POSITIONS[::13, 0] = 9
POSITIONS = POSITIONS.astype(np.float32)
CELLS = np.array([(a, b) for a in range(4) for b in range(3)], np.float32)
STATISTICS = random.uniform(0, 8, len(CELLS)).astype(np.float32)


@pytest.fixture(scope="module")
def forest():
    inputs = TreeInputs(
        terms=np.array([[0, 0], [1, 1], [2, 3]]),
        blanks=np.array([9, 9], np.float32),
        fills=np.array([4, 9], np.float32),
        keys=level_keys(CELLS, np.array([[0, 1]]), 2)[0],
        statistics=STATISTICS,
    )
    splits = random.integers(0, 3, (20, 3))
    splits[:5, 2] = -1
    thresholds = random.uniform(0, 8, splits.shape).astype(np.float32)
    leaves = random.normal(size=(20, 2, 8)).astype(np.float32)
    return Forest(inputs, splits, thresholds, leaves, random.normal(size=(2, 3)), np.ones(4))


def test_trees_give_the_sum_of_their_leaves(forest):
    known = dict(zip(map(tuple, CELLS.tolist()), STATISTICS, strict=True))
    expected = np.zeros((len(POSITIONS), 2))
    for row, (a, b, *pair) in enumerate(POSITIONS.tolist()):
        inputs = [4 if a == 9 else a, b, known.get(tuple(pair), 0)]
        for splits, limits, leaves in zip(
            forest.splits, forest.thresholds, forest.leaves, strict=True
        ):
            above = [s >= 0 and inputs[s] > t for s, t in zip(splits, limits, strict=True)]
            expected[row] += leaves[:, np.dot(above, [1, 2, 4])]
    np.testing.assert_allclose(forest.at(POSITIONS), expected @ forest.outputs, atol=1e-12)


def test_a_few_rows_get_the_values_that_they_have_among_many(forest):
    few = [forest.at(POSITIONS[start : start + 3]) for start in range(0, 30, 3)]
    np.testing.assert_array_equal(np.vstack(few), forest.at(POSITIONS)[:30])


def test_differences_add_up_and_belong_to_the_terms_that_differ(forest):
    start, end = POSITIONS[:350], POSITIONS[350:].copy()
    same = random.random(start.shape) < 0.4
    end[same] = start[same]
    parts = forest.differences(start, end)
    np.testing.assert_allclose(parts.sum(axis=1), forest.at(end) - forest.at(start), atol=1e-12)
    assert not parts[same].any()
    np.testing.assert_allclose(forest.differences(end, start), -parts, atol=1e-12)


def kriged(X, queries, length, nugget):
    """(queries, rows) weights over all of X, and each query's coverage."""
    model = nw.KNNRegressor(len(X), scale="none").fit(X, np.arange(len(X)) + 0.5)
    knn = model._model._fits.overall[0].knn
    rule = Rule(len(X), "kriging", bandwidth=length, nugget=nugget)
    weights, coverage = np.zeros((len(queries), len(X))), np.zeros(len(queries))

    def store(batch):
        voters, weighting = batch.voters, weighting_for(rule, batch.voters, knn.training)
        rows = knn.training.outcomes.rows[voters.starts]
        weights[np.repeat(batch.queries, np.diff(voters.offsets)), rows] = weighting.factors
        coverage[batch.queries] = weighting.coverage

    knn.map_batches(store, queries, [rule], detail=Detail.RUNS)
    return weights, coverage


@pytest.mark.parametrize("rows", [5, 30, 32, 33, 70])
def test_kriging_comes_near_the_best_weights_that_are_not_negative(rows):
    def covariance(a, b):
        inverse = 1 / (1 + cdist(a, b) / 4)
        return inverse**4 * (1 + cdist(a, b) * inverse)

    rng = np.random.default_rng(1)
    X, queries = rng.normal(size=(rows, 4)), rng.normal(size=(20, 4))
    between, targets = covariance(X, X) + 0.2 * np.eye(rows), covariance(queries, X)
    root = np.linalg.cholesky(between)
    best = np.array([nnls(root.T, np.linalg.solve(root, each))[0] for each in targets])
    weights, coverage = kriged(X, queries, 1.0, 0.2)
    np.testing.assert_allclose(weights, best / best.sum(axis=1, keepdims=True), atol=0.04)
    np.testing.assert_allclose(coverage, best.sum(axis=1).clip(max=1), atol=0.04)


def test_a_cluster_shares_the_weight_of_one_neighbour():
    X = np.array([[-1.0], [1.0], [1.001], [1.002], [1.003]])
    assert kriged(X, np.zeros((1, 1)), 1.0, 0.01)[0][0, 0] == pytest.approx(0.5, abs=0.03)


def test_only_an_exact_match_has_nearly_all_the_weight():
    X = np.array([[0.0], [5.0], [6.0], [7.0]])
    near, exact = kriged(X, np.array([[0.001], [0.0]]), 1.0, 0.004)[0][:, 0]
    assert near == pytest.approx(0.8) and exact > 0.95
