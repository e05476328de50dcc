"""Which rows the automatic model is tried on, and by models that learned from which."""

import numpy as np
import pytest

from nearwise import AutoKNNRegressor, KNNRegressor
from nearwise.learn import nested_cv

pytestmark = pytest.mark.brief_learning


@pytest.mark.notices("k_at_limit")
@pytest.mark.parametrize(("claiming", "folds"), [(1.0, 1), (0.35, 2), (0.02, 5)])
def test_folds_are_tried_until_enough_outcomes_tell(claiming, folds, monkeypatch):
    monkeypatch.setattr(nested_cv, "_TELLING_ROWS", 400)
    random = np.random.default_rng(0)
    X, y = random.normal(size=(2000, 2)), random.random(2000) * (random.random(2000) < claiming)
    assert len(KNNRegressor().fit(X, y)._model._fits.fits[0].out_of_fold.folds) == folds


def test_further_models_cover_the_other_rows_without_having_learned_from_them():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(150, 3)), random.normal(size=150)
    fit = AutoKNNRegressor().fit(X, y)._model._fits.fits[0]
    found = list(fit.out_of_fold.further_models(tried=np.arange(100)))
    assert sorted(np.concatenate([data.rows for _, data in found])) == list(range(100, 150))
    # A correction's range is that of the outcomes that it was learned from.
    fit = AutoKNNRegressor().fit(X, np.r_[y[:-1], 9])._model._fits.fits[0]
    [(model, _)] = fit.out_of_fold.further_models(tried=np.arange(149))
    assert model.learned.correction.high < 9 == fit.learned.correction.high


@pytest.mark.parametrize("validation", ["loo", 0.2])
def test_no_training_prediction_has_seen_its_own_outcome(validation, monkeypatch):
    monkeypatch.setattr(nested_cv, "_TELLING_ROWS", 50)  # as for a large table, one fold is scored
    random = np.random.default_rng(0)
    X, noise = random.normal(size=(300, 60)), random.normal(size=300)
    model = AutoKNNRegressor(5, validation=validation).fit(X, X[:, 0] + noise)
    assert np.corrcoef(model.training_predictions_ - X[:, 0], noise)[0, 1] < 0.12
