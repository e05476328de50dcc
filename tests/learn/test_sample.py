import numpy as np
import pytest

from nearwise import KNNRegressor
from nearwise.learn.sample import inner_folds


@pytest.mark.parametrize("separation", ["groups", "time"])
def test_folds_keep_test_rows_apart_from_their_group_and_from_later_rows(
    mixed, sample_of, separation
):
    table, y, _ = mixed
    keys = np.arange(len(y)) // 10
    estimator = KNNRegressor(1, time=keys if separation == "time" else None)
    sample, data = sample_of(estimator, table, y, groups=keys if separation == "groups" else None)
    folds = inner_folds(sample, data, 0)
    assert len(folds) == (1 if separation == "time" else 4)
    for fold in folds:
        train, test = keys[sample.rows[fold.train]], keys[sample.rows[fold.test]]
        assert not set(train) & set(test)
        assert separation == "groups" or train.max() < test.min()
