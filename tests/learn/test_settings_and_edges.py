import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nearwise as nw
from nearwise import AutoKNNClassifier, AutoKNNRegressor


@pytest.mark.notices("gaps")
def test_a_given_rule_is_applied_as_it_is(mixed):
    table, y, _ = mixed
    model = AutoKNNRegressor(5, weights="uniform", summary="mean").fit(table[:800], y[:800])
    rows = model.kneighbors(table[800:], return_distance=False)
    assert model.n_neighbors_ == 5
    np.testing.assert_allclose(model.predict(table[800:]), y[rows].mean(axis=1))


@pytest.mark.parametrize(
    "setting",
    [
        {"max_neighbors": 7},
        {"weights": "triangular"},
        {"weights": lambda distances: 1 / (1 + distances)},
        {"summary": "trimmed"},
        {"summary": "linear"},
        {"scale": "robust"},
        {"metric": "manhattan"},
        {"metric": "cosine"},
        {"ties": "random"},
        {"credibility": 2.0},
    ],
    ids=lambda setting: next(iter(setting)),
)
def test_a_given_setting_is_kept_and_the_rest_are_learned(mixed, setting):
    table, y, _ = mixed
    model = AutoKNNRegressor(**setting).fit(table[:700], y[:700])
    rule = model._model._fits.fits[0].learned.rule
    [(name, value)] = setting.items()
    assert getattr(rule, name, value) == value
    assert rule.k <= setting.get("max_neighbors", 700)
    assert model.score(table[700:], y[700:]) > 0.7


def test_with_no_column_to_go_by_it_gives_the_overall_estimate():
    X, y = np.column_stack([np.arange(40.0), np.ones(40)]), np.arange(40) % 4 == 0
    chances = AutoKNNClassifier(feature_weights=[0, 1]).fit(X, y).predict_proba(X[:1])
    assert chances[0] == pytest.approx([0.75, 0.25], abs=0.02)
    assert AutoKNNRegressor(feature_weights=[0, 1]).fit(X, 4.0 * y).predict(X[:1]) == pytest.approx(
        [1]
    )


@pytest.mark.notices("gaps")
def test_a_column_of_weight_zero_has_no_effect(mixed):
    table, y, _ = mixed
    model = AutoKNNRegressor(feature_weights={"size": 0}).fit(table, y)
    assert model.feature_importances_[0] == 0
    np.testing.assert_array_equal(model.predict(table), model.predict(table.assign(size=7.0)))


@pytest.mark.notices("gaps")
def test_the_units_of_columns_outcomes_and_weights_do_not_matter(mixed):
    table, y, _ = mixed
    weights = np.random.default_rng(0).integers(1, 4, len(y))
    plain = AutoKNNRegressor().fit(table, y, sample_weight=weights).predict(table)
    other = table.assign(size=table["size"] * 1e-30, angle=table["angle"] * 1e30)
    scaled = AutoKNNRegressor().fit(other, y * 1e40, sample_weight=weights * 0.1).predict(other)
    np.testing.assert_allclose(scaled / 1e40, plain, atol=1e-3)


@pytest.mark.notices("gaps")
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("loss", ["squared", "huber", "tweedie"])
def test_responses_too_small_to_square_are_learned_like_any_others(mixed, loss):
    table, y = mixed[0][:300], np.abs(mixed[1][:300])
    plain, tiny = (
        AutoKNNRegressor(loss=loss).fit(table, y * unit).predict(table) / unit
        for unit in (1, 1e-200)
    )
    np.testing.assert_allclose(tiny, plain, atol=1e-3)


def test_heavy_rows_decide_what_is_learned():
    X = np.random.default_rng(0).normal(size=(800, 2))
    heavy = np.arange(800) < 400
    y = np.where(heavy, X[:, 0], X[:, 1])
    model = AutoKNNRegressor().fit(X, y, sample_weight=np.where(heavy, 1000, 1))
    assert model.feature_importances_[0] > 0.8
    assert model.score(X, X[:, 0]) > 0.98


@pytest.mark.notices("gaps", "other_units")
def test_unseen_levels_and_new_gaps_get_an_ordinary_prediction(mixed):
    table, y, _ = mixed
    model = AutoKNNRegressor().fit(table, y)
    odd = table[:40].assign(shop="new", grade="new", size=np.nan, junk=1e90)
    assert np.abs(model.predict(odd) - y.mean()).max() < 2 * y.std()


@pytest.mark.notices("gaps")
@pytest.mark.parametrize("loss", ["squared", "absolute", "poisson", "brier"])
@pytest.mark.brief_learning
def test_a_saved_model_predicts_the_same(mixed, tmp_path, loss):
    table, y, _ = mixed
    estimator, y = (AutoKNNClassifier, y > 1) if loss == "brier" else (AutoKNNRegressor, np.abs(y))
    model = estimator(loss=loss).fit(table[:300], y[:300])
    model.save(tmp_path / "model.nearwise")
    loaded = nw.load(tmp_path / "model.nearwise")
    method = "predict_proba" if loss == "brier" else "predict"
    np.testing.assert_array_equal(getattr(loaded, method)(table), getattr(model, method)(table))
    np.testing.assert_array_equal(loaded.feature_importances_, model.feature_importances_)


@pytest.mark.notices("outliers")
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("loss", ["squared", "huber", "poisson", "brier"])
@given(seed=st.integers(0, 10_000))
@pytest.mark.brief_learning
def test_tiny_and_degenerate_tables_give_finite_estimates_in_range(loss, seed):
    random = np.random.default_rng(seed)
    rows = int(random.choice([2, 3, 4, 7, 20]))
    pools = [[1.0], [np.nan], [0.0, 1], [2.0, np.nan], [0, 0, 0, 1e90], np.arange(9.0), ["a", "b"]]
    chosen = random.integers(0, len(pools), random.integers(1, 4))
    table = pd.DataFrame({f"x{i}": random.choice(pools[j], rows) for i, j in enumerate(chosen)})
    table["varies"] = np.arange(rows) % 2 * 1.0
    weights = random.choice([1, 1, 1e-9], rows) if seed % 3 == 0 else None
    if loss == "brier":
        y = np.append([0, 1], random.integers(0, 3, rows - 2))
        chances = AutoKNNClassifier().fit(table, y, sample_weight=weights).predict_proba(table)
        np.testing.assert_allclose(chances.sum(axis=1), 1)
        assert chances.min() > 0
    else:
        y = random.choice([0, 0, 1, 5, 1e6][: random.integers(1, 6)], rows) + 1.0 * (seed % 2)
        model = AutoKNNRegressor(loss=loss).fit(table, y, sample_weight=weights)
        assert (np.abs(model.predict(table) - y.max() / 2) <= 0.7 * y.max()).all()
