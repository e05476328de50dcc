import datetime

import numpy as np
import polars as pl
import pytest

import nearwise as nw


@pytest.fixture
def table(random):
    columns = {
        "size": pl.Series(random.normal(size=80)).scatter(range(0, 80, 4), None),
        "kind": random.choice(["a", "b"], 80),
        "new": random.random(80) < 0.5,
        "day": [datetime.date(2024, 1, 1 + day % 28) for day in range(80)],
    }
    return pl.DataFrame(columns).with_columns(y=random.normal(size=80))


@pytest.mark.parametrize("library", ["polars", "pandas"])
def test_a_row_alone_is_read_as_it_is_among_many(table, library):
    table = table.with_columns(
        single=pl.col("size").cast(pl.Float32),
        count=(pl.col("size") * 10).cast(pl.Int16),
        grade=pl.col("kind").cast(pl.Enum(["b", "a"])),
        spelled=pl.when("new").then(pl.col("kind")).cast(pl.Categorical),
    )
    table = table if library == "polars" else table.to_pandas()
    model = nw.KNNRegressor(5).fit(table, "y")
    alone = [model.transform(table[row : row + 1]) for row in range(8)]
    np.testing.assert_array_equal(np.vstack(alone), model.transform(table)[:8])


@pytest.mark.parametrize("features", [None, ["size", "kind"]])
@pytest.mark.parametrize("rows", [slice(1, 2), slice(3), slice(40)])
def test_a_list_of_dicts_is_its_table(table, features, rows):
    model, records = nw.KNNRegressor(5, features=features).fit(table, "y"), table[rows].to_dicts()
    sparse = [{k: v for k, v in reversed(row.items()) if v is not None} for row in records]
    for given in (records, sparse):
        assert (model.predict(given) == model.predict(table[rows])).all()
        assert (model.predict_interval(given) == model.predict_interval(table[rows])).all()


def test_they_can_be_fitted(table):
    expected = nw.KNNRegressor(5).fit(table, "y").predict(table)
    assert (nw.KNNRegressor(5).fit(table.to_dicts(), "y").predict(table) == expected).all()


def test_an_arrays_columns_are_known_by_their_keys(random):
    X = random.normal(size=(50, 2))
    model = nw.KNNRegressor(1).fit(X, np.arange(50))
    assert model.predict([{"x1": X[7, 1], "x0": X[7, 0]}]) == [7]


def test_mistakes_name_their_row(table):
    model, row = nw.KNNRegressor(5, features=["size"]).fit(table, "y"), {"size": 1}
    for rows, message in [
        ([row, [1]], "row 1 is a list"),
        ([row, {"size": "big"}], "row 1: 'size' holds 'big'"),
        ([row, {"size": np.inf}], "row 1: 'size' holds inf"),
        ([{"sise": 1}], "Did you mean 'sise'"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(rows)
