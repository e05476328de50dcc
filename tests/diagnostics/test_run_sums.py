import numpy as np

import nearwise as nw
from nearwise.diagnostics.run_sums import RunSums


def test_a_small_run_after_a_huge_one_keeps_its_digits():
    model = nw.KNNRegressor(1).fit([[0], [0], [1], [1], [1]], [0, 1, 2, 3, 4])
    sums = RunSums(np.array([1e20, 3e20, 0.1, 0.2, 0.3]), model._model._fits.fits[0].knn)
    np.testing.assert_allclose(sums(np.array([0, 2, 4]), np.array([2, 3, 1])), [4e20, 0.6, 0.3])
