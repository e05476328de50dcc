"""KNNImputer: scikit-learn's on numbers, and its own on mixed tables."""

import datetime as dt
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context, impute

import nearwise as nw


def days(*numbers):
    return [None if day is None else dt.date(2024, 1, day) for day in numbers]


CELLS = {
    "size": [1000, 1100, 1200, 1150, 9000, 9100, 9300, None],
    "kind": ["a", "a", "b", None, "c", "c", "c", "c"],
    "open": [True, True, True, None, False, False, False, False],
    "day": days(1, 2, 9, None, 20, 21, 22, 23),
    "wait": [None if h is None else dt.timedelta(hours=h) for h in (1, 2, 5, None, 8, 8, 8, 8)],
}
FILLED = {"size": (7, 27400 / 3), "kind": (3, "a"), "open": (3, True), "day": (3, days(2)[0])}
FILLED["wait"] = 3, dt.timedelta(hours=2)


def with_gaps(random, shape, share):
    return np.where(random.random(shape) < share, np.nan, random.normal(size=shape))


@pytest.mark.parametrize("weights", ["uniform", "distance", lambda d: np.exp(-d)])
@pytest.mark.parametrize(("width", "share"), [(2, 0.3), (12, 0.1), (8, 0.7)])
def test_values_equal_scikit_learns(weights, width, share, random):
    X, Q = with_gaps(random, (2, 300, width + 1), share)
    X[:, -1] = np.nan
    for keep in (False, True):
        settings = {"weights": weights, "add_indicator": True, "keep_empty_features": keep}
        ours, theirs = nw.KNNImputer(**settings).fit(X), impute.KNNImputer(**settings).fit(X)
        assert_allclose(ours.transform(Q), theirs.transform(Q), rtol=0, atol=1e-9)
        assert len(ours.get_feature_names_out()) == ours.transform(Q[:1]).shape[1]
        if not keep:  # where scikit-learn leaves out the name of a column that it keeps
            assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())
    assert ours.get_params() == theirs.get_params()


def test_a_code_a_dataframe_of_numbers_and_copy_are_as_in_scikit_learn(random):
    X = np.nan_to_num(with_gaps(random, (80, 3), 0.2), nan=-9)
    expected = impute.KNNImputer(missing_values=-9).fit_transform(X)
    assert_allclose(nw.KNNImputer(missing_values=-9).fit_transform(pd.DataFrame(X)), expected)
    assert (X == -9).any()
    nw.KNNImputer(missing_values=-9, copy=False).fit_transform(X)
    assert_allclose(X, expected)


def test_no_value_depends_on_row_order_or_on_other_queries(random):
    X, order = with_gaps(random, (400, 4), 0.2).round(), random.permutation(400)
    imputer = nw.KNNImputer().fit(X)
    filled = imputer.transform(X)
    assert_array_equal(nw.KNNImputer().fit_transform(X[order]), filled[order])
    assert_array_equal([imputer.transform(row[None])[0] for row in X[:20]], filled[:20])


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table, pl.LazyFrame])
def test_a_mixed_table_comes_back_filled_in_its_own_library(make):
    imputer = pickle.loads(pickle.dumps(nw.KNNImputer(n_neighbors=3).fit(make(CELLS))))
    filled = imputer.transform(make(CELLS))
    assert type(filled) is (pl.DataFrame if make is pl.LazyFrame else type(make(CELLS)))
    found = pl.DataFrame(filled).to_dict(as_series=False)
    for name, (row, value) in FILLED.items():
        expected = [*CELLS[name][:row], value, *CELLS[name][row + 1 :]]
        assert found[name] == (pytest.approx(expected) if name == "size" else expected)
    alone = imputer.transform(make({name: cells[3:4] for name, cells in CELLS.items()}))
    assert pl.DataFrame(alone).row(0)[:3] == (1150, "a", True)


def test_pandas_keeps_its_index_and_categories_and_is_not_changed():
    table = pd.DataFrame(CELLS, index=[5, 5, 3, 9, 1, 0, 8, 7]).assign(empty=np.nan)
    table["kind"] = pd.Categorical(table["kind"], ["c", "b", "a"], ordered=True)
    before = table.copy()
    imputer = nw.KNNImputer(n_neighbors=3, add_indicator=True)
    filled = imputer.fit_transform(table)
    pd.testing.assert_frame_equal(table, before)
    assert filled["kind"].dtype == table["kind"].dtype
    assert list(filled.columns) == [*CELLS, *(f"missingindicator_{name}" for name in table)]
    assert filled.loc[9, ["kind", "missingindicator_kind"]].tolist() == ["a", True]
    assert not filled.isna().any(axis=None)
    imputer.set_params(keep_empty_features=True).set_output(transform="pandas")
    assert imputer.fit_transform(table)["empty"].tolist() == [0] * 8
    with pytest.raises(nw.InputError, match="must be one too"):
        imputer.transform(table.to_numpy())


@pytest.mark.parametrize(("code", "column"), [("?", "kind"), (-1, "size")])
def test_a_code_is_missing_in_a_mixed_table(code, column):
    cells = CELLS | {column: [code if cell is None else cell for cell in CELLS[column]]}
    filled = nw.KNNImputer(n_neighbors=3, missing_values=code).fit_transform(pl.DataFrame(cells))
    assert filled.equals(nw.KNNImputer(n_neighbors=3).fit_transform(pl.DataFrame(CELLS)))


def test_a_callable_metric_is_refused_by_name():
    with pytest.raises(nw.InputError, match="callable metric"):
        nw.KNNImputer(metric=lambda a, b, missing_values: 0).fit([[1.0]])


@pytest.mark.parametrize("given", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("wanted", ["pandas", "polars"])
def test_a_mixed_frame_keeps_its_types_in_the_library_that_is_set(given, wanted):
    table = given({"x": [1.0, None, 4.0], "kind": ["a", "a", "b"]})
    with config_context(transform_output=wanted):
        filled = nw.KNNImputer(n_neighbors=1, add_indicator=True).fit_transform(table)
    assert type(filled).__module__.startswith(wanted)
    assert filled["x"].to_numpy().dtype == float and list(filled["x"]) == [1, 1, 4]
    assert list(filled["missingindicator_x"]) == [False, True, False]


def test_a_query_of_numbers_is_collected():
    query = pl.LazyFrame({"x": [1.0, 2.0, 9.0], "z": [5.0, None, 7.0]})
    assert nw.KNNImputer(n_neighbors=1).fit_transform(query)[1, 1] == 5
    assert (
        nw.NearestNeighbors().fit(query.select("x")).kneighbors(query.select("x"), 1)[0].max() == 0
    )
