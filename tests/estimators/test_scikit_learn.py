"""Agreement with scikit-learn's KNN, and life inside its tools."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from nearwise import AutoKNNClassifier, AutoKNNRegressor, KNNClassifier, KNNRegressor

pytestmark = pytest.mark.brief_learning
random = np.random.default_rng(0)
X, QUERIES = random.normal(size=(2, 200, 4)) * [1, 5, 0.2, 1] + 1
Y = X[:, 0] + X[:, 1] / 5 + random.normal(size=200)
LABELS = np.array(["low", "middle", "high"])[np.digitize(Y, [0.5, 2])]
COUNTS_ROWS = {
    f"check_sample_weight_equivalence_on_{form}_data": "k counts rows, not weight"
    for form in ("dense", "sparse")
}


@pytest.mark.notices("k_at_limit")
@parametrize_with_checks(
    [KNNRegressor(), KNNClassifier(), AutoKNNRegressor(), AutoKNNClassifier()],
    expected_failed_checks=lambda _: COUNTS_ROWS,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("weights", ["uniform", "distance", lambda d: np.exp(-d / d[:, -1:])])
@pytest.mark.parametrize(
    "metric", ["euclidean", "manhattan", "chebyshev", "minkowski", "cosine", "mahalanobis"]
)
def test_predictions_equal_scikit_learns_without_ties(weights, metric):
    ours = {"n_neighbors": 7, "weights": weights, "metric": metric}
    ours |= {"p": 3} if metric == "minkowski" else {}
    theirs, ours["scale"] = dict(ours), "none"
    if metric == "mahalanobis":
        theirs["metric_params"] = {"VI": np.linalg.inv(np.cov(X.T))}
    responses = np.column_stack([Y, Y**2])
    model, peer = KNNRegressor(**ours).fit(X, responses), KNeighborsRegressor(**theirs)
    assert_allclose(model.predict(QUERIES), peer.fit(X, responses).predict(QUERIES), atol=1e-9)
    for queries in (QUERIES, None):
        assert_allclose(model.kneighbors(queries), peer.kneighbors(queries), atol=1e-9)
    assert_allclose(
        KNNClassifier(**ours).fit(X, LABELS).predict_proba(QUERIES),
        KNeighborsClassifier(**theirs).fit(X, LABELS).predict_proba(QUERIES),
        atol=1e-9,
    )


@pytest.mark.parametrize(
    ("scale", "scaler"), [("standard", StandardScaler), ("range", MinMaxScaler)]
)
def test_each_k_scores_as_a_pipeline_refitted_per_fold(scale, scaler):
    model = KNNRegressor(max_neighbors=12, scale=scale, validation=KFold(4)).fit(X, Y)
    for row in model.scores_.filter(split="validation").iter_rows(named=True):
        peer = make_pipeline(scaler(), KNeighborsRegressor(row["k"]))
        predicted = cross_val_predict(peer, X, Y, cv=KFold(4))
        assert row["rase"] == pytest.approx(metrics.root_mean_squared_error(Y, predicted))
        assert row["r2"] == pytest.approx(metrics.r2_score(Y, predicted))
        assert row["mae"] == pytest.approx(metrics.mean_absolute_error(Y, predicted))


@pytest.mark.parametrize("labels", [LABELS, Y > 1])
def test_weighted_class_scores_equal_scikit_learns(labels):
    weights = np.random.default_rng(1).uniform(0.1, 3, 100)
    model = KNNClassifier(40, weights="distance").fit(X[:100], labels[:100])
    actual, predicted, shares = labels[100:], model.predict(X[100:]), model.predict_proba(X[100:])
    many, given = shares.shape[1] > 2, {"sample_weight": weights}
    averaged = {"average": "macro" if many else "binary", "zero_division": 0, **given}
    expected = {
        "misclassification": 1 - metrics.accuracy_score(actual, predicted, **given),
        "brier": metrics.brier_score_loss(actual, shares, scale_by_half=False, **given),
        "log_loss": metrics.log_loss(actual, shares, **given),
        "balanced_accuracy": metrics.balanced_accuracy_score(actual, predicted, **given),
        "precision": metrics.precision_score(actual, predicted, **averaged),
        "recall": metrics.recall_score(actual, predicted, **averaged),
        "roc_auc": metrics.roc_auc_score(
            actual, shares if many else shares[:, 1], multi_class="ovr", **given
        ),
    }
    scores = model.evaluate(X[100:], actual, weights)
    assert {name: scores[name] for name in expected} == pytest.approx(expected)


def test_works_in_a_grid_search_over_a_pipeline_and_survives_pickling():
    pipeline = make_pipeline(StandardScaler(), KNNClassifier(scale="none"))
    search = GridSearchCV(pipeline, {"knnclassifier__n_neighbors": [1, 15]}, cv=3).fit(X, LABELS)
    assert search.best_params_ == {"knnclassifier__n_neighbors": 15}
    expected = search.predict(QUERIES)
    assert_array_equal(pickle.loads(pickle.dumps(search)).predict(QUERIES), expected)
    assert_array_equal(clone(search.best_estimator_).fit(X, LABELS).predict(QUERIES), expected)
