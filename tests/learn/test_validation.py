"""How k is chosen, and that the reported error is that of new rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import LeaveOneOut, ShuffleSplit, TimeSeriesSplit

from nearwise import InputError, KNNClassifier, KNNRegressor, Notice

random = np.random.default_rng(0)
X = random.normal(size=(240, 3))
Y = X[:, 0] ** 2 + random.normal(size=240)
MARKS = np.array(["train"] * 140 + ["validation"] * 50 + ["test"] * 50)


@pytest.mark.parametrize(
    "validation", ["loo", 4, 0.3, MARKS, ShuffleSplit(3, random_state=0), TimeSeriesSplit(3)]
)
def test_the_best_validation_score_wins(validation):
    model = KNNRegressor(validation=validation).fit(X, Y)
    scores = model.scores_.filter(split="training" if str(validation) == "loo" else "validation")
    assert scores["k"].to_list() == list(range(1, 31))
    assert model.n_neighbors_ == scores["rase"].arg_min() + 1
    assert 0 < model.evaluate()["count"] <= scores["count"][0]


def test_the_smallest_k_wins_a_tie_and_the_largest_gets_a_notice():
    assert KNNClassifier().fit(X + 99 * (Y > 1)[:, None], Y > 1).n_neighbors_ == 1
    with pytest.warns(Notice, match="edge of the range"):
        KNNRegressor(max_neighbors=2).fit(X, Y)


def test_a_leave_one_out_splitter_is_leave_one_out():
    assert (
        KNNRegressor(validation=LeaveOneOut())
        .fit(X, Y)
        .scores_.equals(KNNRegressor().fit(X, Y).scores_)
    )


@pytest.mark.parametrize(("refit", "rows"), [(False, 140), (True, 190)])
def test_holdout_rows_are_neighbours_only_after_a_refit(refit, rows):
    model = KNNRegressor(validation=MARKS, refit=refit).fit(X, Y)
    direct = KNNRegressor(model.n_neighbors_).fit(X[:rows], Y[:rows])
    assert_allclose(model.predict(X), direct.predict(X))
    scores, fresh = model.evaluate(), direct.evaluate(X[190:], Y[190:])
    assert scores == pytest.approx({name: fresh[name] for name in scores})


@pytest.mark.notices("gaps", "other_units")
def test_test_rows_influence_nothing():
    table = pd.DataFrame(X).add_prefix("x").assign(kind=["a", "b"] * 120, set=MARKS)
    changed, y = table.copy(), np.where(MARKS == "test", 1e6, Y)
    changed.loc[190:, ["x0", "kind"]] = [1e6, "c"]
    first, second = (
        KNNRegressor(validation="set").fit(*data) for data in ((table, Y), (changed, y))
    )
    assert_array_equal(first.predict(changed), second.predict(changed))
    assert first.scores_.query("split != 'test'").equals(second.scores_.query("split != 'test'"))


def test_an_unknown_mark_is_refused():
    with pytest.raises(InputError, match=r"row 0: .* holds 'tarin'"):
        KNNRegressor(validation=["tarin", *MARKS[1:]]).fit(X, Y)


@pytest.mark.notices("k_at_limit")
@pytest.mark.parametrize("validation", ["loo", 5])
def test_coin_flips_are_reported_as_coin_flips_though_the_best_k_looks_better(validation):
    reported, best = [], []
    for seed in range(30):
        flips = np.random.default_rng(seed)
        model = KNNClassifier(validation=validation)
        model.fit(flips.normal(size=(200, 3)), flips.integers(0, 2, 200))
        reported.append(model.evaluate()["misclassification"])
        best.append(model.scores_["misclassification"][-30:].min())
    assert np.mean(best) < 0.47 < 0.485 < np.mean(reported) < 0.53


@pytest.mark.notices("unseen_class")
def test_log_loss_of_a_confident_miss_is_clipped():
    model = KNNClassifier(1).fit([[0], [9]], ["a", "b"])
    assert model.evaluate([[0]], ["b"])["log_loss"] == pytest.approx(-np.log(1e-15))
    assert model.evaluate([[0], [9]], ["a", "new"])["misclassification"] == 0.5


def test_the_noise_in_a_score_is_that_of_its_gap_to_the_best_k():
    model = KNNRegressor().fit(X, Y)
    best, first = (KNNRegressor(k).fit(X, Y).training_predictions_ for k in (model.n_neighbors_, 1))
    gaps = (first - Y) ** 2 - (best - Y) ** 2
    assert model.scores_["loss_se"][0] == pytest.approx(gaps.std() / len(Y) ** 0.5, rel=0.3)
    assert model.scores_["loss_se"][model.n_neighbors_ - 1] == 0


@pytest.mark.notices("copies")
def test_a_table_pasted_twice_gets_the_folds_of_the_original():
    once = KNNRegressor(1, validation=5).fit(X, Y).evaluate()
    twice = KNNRegressor(1, validation=5).fit(np.tile(X, (2, 1)), np.tile(Y, 2)).evaluate()
    assert twice["rase"] == pytest.approx(once["rase"])
