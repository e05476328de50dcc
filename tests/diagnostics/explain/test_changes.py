"""What if a row had other values."""

import polars as pl
import pytest
from numpy.testing import assert_allclose

import nearwise as nw
from nearwise.wording import amount


@pytest.fixture
def model(lots):
    settings = {"by": "line", "exposure": "hours", "features": ["heat", "supplier"]}
    return nw.KNNRegressor(9, credibility=0, **settings).fit(lots[:200], "strength")


@pytest.mark.parametrize(
    "changes", [{"heat": 75}, {"supplier": "B", "hours": 2.0}, {"line": "north"}], ids=str
)
def test_a_change_gives_the_prediction_of_the_changed_row(lots, model, changes):
    changed = lots.with_columns(pl.lit(value).alias(name) for name, value in changes.items())
    why = model.explain(lots[200:], changes=changes)
    assert_allclose(why.checks["prediction"], model.predict(changed[200:]))
    assert f"it is {amount(model.predict(lots[200])[0])}." in " ".join(why.sentences())
    own = model.explain(rows=7, changes=changes).checks["prediction"]
    assert_allclose(own, model.explain(changed[7], without=7).checks["prediction"])


def test_a_new_level_is_named_and_an_unknown_column_is_refused(model):
    assert "'supplier' is 'Z'" in str(model.explain(rows=0, changes={"supplier": "Z"}))
    with pytest.raises(nw.InputError, match="no predictor 'haet'"):
        model.explain(rows=0, changes={"haet": 75})
