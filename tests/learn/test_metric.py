import numpy as np
import pytest

from nearwise import KNNClassifier, KNNRegressor
from nearwise.learn.metric import FeatureAxes, MetricLearner, NCALoss, leave_one_out_loss
from nearwise.learn.trend import fit_trend


@pytest.mark.parametrize("task", ["amounts", "classes", "groups"])
def test_the_gradient_matches_finite_differences(mixed, sample_of, task):
    table, y, _ = mixed
    random = np.random.default_rng(1)
    estimator, y = (
        (KNNClassifier(1), np.digitize(y, [0, 2])) if task == "classes" else (KNNRegressor(1), y)
    )
    groups = random.integers(0, 5, len(y)) if task == "groups" else None
    weights = random.uniform(0.5, 2, len(y))
    sample, _ = sample_of(estimator, table, y, sample_weight=weights, groups=groups)
    trend, axes = fit_trend(sample, np.arange(len(y))), FeatureAxes(sample)
    positions, batch = axes.positions(), random.permutation(len(y))[:300]
    projection = axes.initial_projection(positions, trend)

    def at(flat):
        learner = MetricLearner(axes, positions, projection, trend, adjusts=True)
        return learner.loss_and_gradient(learner.unpack(flat.astype(np.float32)), batch)

    stops = MetricLearner(axes, positions, projection, trend, adjusts=True).stops
    point = 0.1 * random.normal(size=stops[-1])
    gradient = at(point)[1]
    for start, stop in zip([0, *stops[:-1]], stops, strict=True):
        step = np.zeros_like(point)
        step[start:stop] = 0.01 * gradient[start:stop] / np.linalg.norm(gradient[start:stop])
        change = (at(point + step)[0] - at(point - step)[0]) / 2
        assert change == pytest.approx(gradient @ step, rel=0.02, abs=2e-6)


def test_a_row_is_never_predicted_from_its_own_group(sample_of):
    labels = np.repeat([0, 1], 20)
    sample, _ = sample_of(KNNClassifier(1), labels[:, None] * 1.0, labels, groups=labels)
    coordinates = 10 * sample.positions
    loss, _, _ = leave_one_out_loss(sample, NCALoss(sample), np.arange(40), coordinates, 0.0)
    assert loss == pytest.approx(-np.log(0.25), abs=1e-4)  # only the chance of noise is left
