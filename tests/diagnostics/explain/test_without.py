"""`explain(without=...)` equals a model that lacks those rows as neighbours."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import nearwise as nw

pytestmark = pytest.mark.notices("small_groups")


def sales(seed, count):
    random = np.random.default_rng(seed)
    a, b, north, east = random.normal(size=(4, count)).round(1)
    return pl.DataFrame(
        {
            "ref": [f"S{n}" for n in range(count)],
            "a": a,
            "b": b,
            "lat": north / 100,
            "lon": east / 100,
            "type": random.choice(["flat", "house"], count),
            "price": 100 + 10 * a + random.normal(size=count),
        }
    )


@settings(max_examples=15)
@given(
    st.integers(0, 10**6),
    st.sampled_from([nw.KNNRegressor, nw.KNNClassifier]),
    st.sampled_from([None, {"km": 1}]),
    st.sampled_from([None, "type"]),
    st.sampled_from(["uniform", "distance", "triangular"]),
)
def test_it_equals_a_model_fitted_without_the_rows(seed, kind, within, by, weights):
    table, cases = sales(seed, 90), sales(seed + 1, 4)
    if kind is nw.KNNClassifier:
        table = table.with_columns(pl.col("price") > 100)
    model = kind(4, scale="none", id="ref", within=within, by=by, weights=weights)
    struck = model.fit(table, "price").explain(cases).neighbors["id"][::3]
    why = model.explain(cases, without=struck)
    expected = model.fit(table.filter(~pl.col("ref").is_in(list(struck))), "price").explain(cases)
    assert_frame_equal(why.neighbors.drop("row"), expected.neighbors.drop("row"))
    assert_frame_equal(*(each.checks.drop("influential_row") for each in (why, expected)))
    assert_frame_equal(why.what_if, expected.what_if)


def test_an_automatic_model_keeps_its_distance_and_is_left_as_it_was():
    table, cases = sales(0, 200), sales(1, 2).with_columns(a=pl.Series([0.5, None]))
    model = nw.AutoKNNRegressor(6, id="ref").fit(table, "price")
    for case in (cases[:1], cases[1:]):  # the second has a reduced model
        before = model.explain(case)
        struck, kept = before.neighbors["id"][:2], before.neighbors[2:]["id", "distance"]
        after = model.explain(case, without=struck)
        assert_frame_equal(after.neighbors[: len(kept)]["id", "distance"], kept)
        assert len(after.neighbors) >= 6 and after.neighbors["weight"].sum() == pytest.approx(1)
        assert after.checks["prediction"][0] != before.checks["prediction"][0]
        assert_frame_equal(model.explain(case).checks, before.checks)
    assert "without 2 cases, struck out on request: 'S" in " ".join(after.sentences())
    with pytest.raises(nw.InputError, match="Did you mean 'S123'"):
        model.explain(cases, without="S 123")


def test_rows_go_by_number_without_an_id_and_a_training_row_stays_left_out():
    model = nw.KNNRegressor(2).fit([[0.0], [1.0], [3.0], [7.0], [15.0]], [1, 2, 3, 4, 5])
    assert model.explain(rows=0, without=1).neighbors["row"].to_list() == [2, 3]
    assert model.explain(rows=2, without=[0, 2]).neighbors["row"].to_list() == [1, 3]
    assert model.explain(rows=0, without=[]).neighbors["row"].to_list() == [1, 2]
    for wrong in (5, -1, "S1", 1.5, [True]):
        with pytest.raises(nw.InputError, match="row numbers from 0 to 4"):
            model.explain(without=wrong)
    with pytest.raises(nw.InputError, match="Strike out fewer"):
        model.explain(without=range(5)).checks  # noqa: B018


def test_an_id_strikes_every_row_that_has_it():
    table = pl.DataFrame({"ref": [7, 7, 0, 1], "x": [0.1, 1.2, 3.3, 7.4], "y": [1.5, 2, 3, 4]})
    model = nw.KNNRegressor(1, id="ref").fit(table, "y")
    for spelling in (7, "7", np.array([7.0])):
        assert model.explain(table[:1], without=spelling).neighbors["row"].to_list() == [2]
    with pytest.raises(nw.InputError, match="has '2', but no training row has that 'ref'"):
        model.explain(without=[0, 2])


def test_it_says_which_struck_rows_were_no_neighbours():
    table = pl.DataFrame({"ref": [*"abcdb"], "x": [0.0, 1, 3, 7, 15.5], "y": [1.5, 2, 3, 4, 5]})
    named, plain = (
        nw.KNNRegressor(2, **k).fit(table, "y") for k in ({"id": "ref"}, {"features": ["x"]})
    )
    assert "compared with 'd' anyway" in str(named.explain(rows=0, without=["b", "d"]))
    assert "anyway" not in str(named.explain(rows=0, without=["b", "c"]))
    assert "compared with rows 2, 4 anyway" in str(plain.explain(table[:1], without=[1, 2, 4]))
