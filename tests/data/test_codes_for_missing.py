"""A repeated value far outside the rest is named, and read as missing where columns share it."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.neighbors import KNeighborsRegressor

import nearwise as nw

pytestmark = pytest.mark.brief_learning
random = np.random.default_rng(0)
CLEAN = pd.DataFrame({"a": random.uniform(-5, 25, 300), "b": random.uniform(10, 30, 300)}).round(1)
CLEAN["y"] = CLEAN.a + CLEAN.b + random.normal(size=300)
ROWS = np.arange(300)


def coded(code, *names):
    """The table with the code in these columns, and the same with blanks."""
    gaps = pd.DataFrame({n: (j == ROWS % 20) & (n in names) for j, n in enumerate(CLEAN)})
    return CLEAN.mask(gaps, code), CLEAN.mask(gaps)


def fit(model, *data):
    """The model, and what it said about codes for missing."""
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        model.fit(*data)
    return model, " ".join(str(w.message) for w in said if "missing" in str(w.message))


@pytest.mark.notices("rows_left_out")
@pytest.mark.parametrize("code", [-200, -99, -999.25, 999, 9999, 99999, 32767, -1e30])
@pytest.mark.parametrize("name", ["a", "y"])
def test_a_code_in_one_column_is_named_with_a_remedy_that_works(code, name):
    table, blank = coded(code, name)
    _, said = fit(nw.KNNRegressor(5), table, "y")
    assert f"repeats in {name!r}" in said
    remedy = float(said.partition("pass missing=")[2].removesuffix("."))
    model, said = fit(nw.KNNRegressor(5, missing=remedy), table, "y")
    assert not said
    assert model.evaluate() == nw.KNNRegressor(5).fit(blank, "y").evaluate()


@pytest.mark.notices("gaps", "rows_left_out")
@pytest.mark.parametrize("estimator", [nw.KNNRegressor, nw.AutoKNNRegressor])
@pytest.mark.parametrize(("code", "dtype"), [(-200, "f8"), (9999, "f8"), (-99.9, "f4")])
def test_a_shared_code_is_missing_in_training_and_in_new_rows(estimator, code, dtype, tmp_path):
    table, blank = (each.astype(dtype) for each in coded(code, "a", "y"))
    model, said = fit(estimator(), table[:200], "y")
    assert f"{code} is read as missing in 'a', 'y'" in said and f"not_missing={code}" in said
    model.save(tmp_path / "model")
    expected = estimator().fit(blank[:200], "y")
    new, new_blank = (each.astype(dtype)[200:] for each in coded(code, "a", "b", "y"))
    for each in (model, nw.load(tmp_path / "model")):
        assert_array_equal(each.predict(new), expected.predict(new_blank))
        assert_array_equal(each.predict(new[:2]), expected.predict(new_blank[:2]))
        assert each.evaluate(new) == expected.evaluate(new_blank)


@pytest.mark.notices("possible_missing_code")
def test_not_missing_keeps_the_number():
    table = coded(-200, "a", "b")[0]
    model, said = fit(nw.KNNRegressor(5, not_missing=-200), table, "y")
    X = table[["a", "b"]].to_numpy()
    assert not said
    assert_array_equal(model.predict(table), nw.KNNRegressor(5).fit(X, table.y).predict(X))


def test_a_shared_code_stays_real_in_a_column_whose_values_surround_it():
    profit = np.where(ROWS < 3, -200, random.normal(0, 300, 300).round())
    table, blank = (each.assign(profit=profit) for each in coded(-200, "a", "b"))
    model, said = fit(nw.KNNRegressor(5), table, "y")
    assert "in 'a', 'b'," in said and "profit" not in said
    assert_array_equal(model.predict(table), nw.KNNRegressor(5).fit(blank, "y").predict(blank))


def test_several_codes_do_not_hide_each_other():
    table = CLEAN.copy()
    for place, code in enumerate([-999, 9998, 9999]):
        table.loc[place == ROWS % 30, ["a", "b"]] = code
    said = fit(nw.KNNRegressor(5), table, "y")[1]
    assert said.count("is read as missing") == 3


@pytest.mark.notices("missing_code", "rows_left_out")
def test_a_negative_code_is_found_among_wide_ranging_amounts_and_before_the_loss_is_checked():
    table = pd.DataFrame(random.lognormal(5, 1, (300, 2)), columns=["x", "y"])
    table.loc[:9, "x"] = table.loc[5:19, "y"] = -200
    model = nw.KNNRegressor(5, loss="gamma").fit(table, "y")
    assert model.evaluate()["count"] == 285


@pytest.mark.notices("rows_left_out", "training_rows")
def test_a_given_code_is_neither_a_level_nor_a_class():
    table = CLEAN.assign(zone=ROWS % 3, y=CLEAN.y // 20, open=ROWS % 2 == 0)
    gaps = pd.DataFrame({n: j == ROWS % 20 for j, n in enumerate(["zone", "y"])})
    blank = table.assign(**table[["zone", "y"]].mask(gaps))
    model = nw.KNNClassifier(5, categorical="zone", missing=[-9]).fit(blank.fillna(-9), "y")
    expected = nw.KNNClassifier(5, categorical="zone").fit(blank, "y")
    assert -9 not in model.classes_
    assert model.evaluate(blank.fillna(-9)) == expected.evaluate(blank)
    with pytest.raises(nw.InputError, match="missing must be a number"):
        nw.KNNClassifier(missing="unknown").fit(table, "y")


@pytest.mark.parametrize(
    "values",
    [
        np.where(ROWS % 3, 0, random.normal(5000, 10, 300)),
        np.minimum(random.lognormal(10, 1.2, 300), 250_000).round(),
        np.minimum(random.lognormal(10, 1, 300), 99_999).round(),
        np.maximum(random.normal(0, 100, 300), -200).round(),
        random.choice([0, 1], 300),
        random.choice([-1, 1], 300),
        random.choice([1, 2, 5, 999], 300),
        random.integers(-1, 40, 300),
        np.where(ROWS == 0, -999, random.normal(size=300)),
    ],
    ids=["zeros", "limit", "top-code", "floor", "0/1", "signs", "few", "adjacent", "once"],
)
def test_real_heaps_are_not_codes(values):
    assert not fit(nw.KNNRegressor(5), CLEAN.assign(u=values, v=values[::-1]), "y")[1]


def test_total_losses_at_a_round_limit_are_never_dropped_unasked():
    model, said = fit(nw.KNNRegressor(5), coded(1_000_000, "a", "y")[0], "y")
    assert "probably" in said and model.evaluate()["count"] == 300


def test_textbook_arrays_keep_their_values_and_sparse_matrices_have_no_codes():
    X, y = coded(-200, "a", "b")[0][["a", "b"]].to_numpy(), CLEAN.y.to_numpy()
    queries = X + random.normal(0, 0.01, X.shape) * (X != -200)
    model, said = fit(nw.KNNRegressor(1, scale="none"), X, y)
    assert "missing=-200" in said and "not_missing" not in said
    theirs = KNeighborsRegressor(1).fit(X, y)
    assert_allclose(model.kneighbors(queries)[0], theirs.kneighbors(queries)[0], atol=1e-9)
    model, said = fit(nw.AutoKNNRegressor(), X, y)
    model.predict(X)
    assert "is read as missing" in said and (X == -200).sum() == 30
    assert not fit(nw.AutoKNNRegressor(), sparse.csr_array(X), y)[1]


@pytest.mark.notices("possible_missing_code")
@pytest.mark.parametrize("price", [999, 99.99, -50])
def test_a_price_and_the_amount_paid_are_one_witness(price):
    random = np.random.default_rng(0)
    listed = np.where(ROWS % 20, random.uniform(5, 12, 300).round(2), price)
    paid = np.where(ROWS % 20, (listed * random.uniform(0.9, 1, 300)).round(2), price)
    model = nw.KNNRegressor(5).fit(pd.DataFrame({"listed": listed}), paid)
    assert model.predict(pd.DataFrame({"listed": [price]})) == pytest.approx([price])


@pytest.mark.notices("missing_code")
@pytest.mark.parametrize("code", [-999, 99])
def test_a_code_among_ratings_is_found(code):
    ratings = pd.DataFrame(np.random.default_rng(0).integers(1, 6, (300, 2)), columns=["a", "b"])
    gaps, y = np.column_stack([ROWS % 20 == 0, ROWS % 20 == 1]), ratings.sum(axis=1)
    coded_model, blank = (nw.KNNRegressor(5).fit(ratings.mask(gaps, c), y) for c in (code, np.nan))
    assert_allclose(coded_model.predict(ratings), blank.predict(ratings))


@pytest.mark.parametrize("role", ["weight", "exposure", "offset"])
def test_a_given_code_is_no_weight_or_exposure(role, tmp_path):
    good = CLEAN.assign(y=CLEAN.y.abs(), size=1.0 + ROWS % 3)
    bad = good.assign(size=np.where(ROWS == 7, 9999, good["size"]))
    model = nw.KNNRegressor(3, missing=9999, **({} if role == "weight" else {role: "size"}))
    weight = "size" if role == "weight" else None
    with pytest.raises(nw.InputError, match="row 7: 'size' is missing"):
        model.fit(bad, "y", weight)
    model.fit(good, "y", weight).save(tmp_path / "model")
    loaded = nw.load(tmp_path / "model")
    with pytest.raises(nw.InputError, match="row 7: 'size' is missing"):
        loaded.evaluate(bad[:50]) if weight else loaded.predict(bad)
