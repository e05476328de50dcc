import numpy as np
import pytest

from nearwise.data.table import Field, Table
from nearwise.diagnostics.extent import Extent
from nearwise.params import Params


@pytest.mark.parametrize("rows", [5, 64, 200])
def test_ranges_and_blanks_count_every_row(rows):
    values = np.random.default_rng(0).normal(size=(rows, 3))
    values[::2, 1], values[-1, 2] = np.nan, 9
    extent = Extent(
        Table(tuple(Field(name, "number") for name in "abc"), values), Params(task="regression")
    )
    np.testing.assert_array_equal(extent.lows, np.nanmin(values, axis=0))
    np.testing.assert_array_equal(extent.highs, np.nanmax(values, axis=0))
    np.testing.assert_array_equal(extent.blanks, np.isnan(values).sum(axis=0))
