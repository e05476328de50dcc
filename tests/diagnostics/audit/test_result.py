import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import nearwise as nw
from nearwise.diagnostics.audit import isolation, neighbors

pytestmark = pytest.mark.brief_learning
SCORES = ["outcome_score", "isolation_score", "influence"]


@pytest.fixture
def policies():
    rng = np.random.default_rng(0)
    age = rng.uniform(20, 70, 400)
    cost = 100 + 3 * age + 5 * rng.standard_normal(400)
    cost[7] = 9000
    return pl.DataFrame(
        {
            "policy": [f"P{n}" for n in range(400)],
            "age": age,
            "start": [datetime.date(2020, 1, 1) + datetime.timedelta(n) for n in range(400)],
            "region": rng.choice(["north", "south"], 400),
            "years": rng.uniform(0.9, 1, 400),
            "cost": cost,
            "band": np.where((age > 45) ^ (np.arange(400) == np.argmax(age)), "old", "young"),
        }
    )


@pytest.mark.notices("column_left_out", "k_at_limit", "outliers")
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("model", [nw.KNNRegressor, nw.AutoKNNRegressor])
@pytest.mark.parametrize(
    ("settings", "arguments"),
    [
        ({"id": "policy"}, {"sample_weight": "years"}),
        ({"exposure": "years"}, {}),
        ({"by": "region"}, {}),
        ({"time": "start"}, {}),
        ({"validation": 0.3}, {}),
        ({"loss": "absolute", "summary": "median", "ties": "random"}, {}),
        ({}, {"groups": np.arange(400) // 4}),
    ],
)
def test_an_extreme_response_is_found_under_every_role(policies, model, settings, arguments):
    rows = model(**settings).fit(policies.drop("band"), "cost", **arguments).audit().rows
    assert rows["row"].to_list() == list(range(400))
    assert rows["outcome_score"].arg_max() == 7
    assert rows["flag"][7]
    assert rows["flag"].sum() <= 5
    assert np.isfinite(rows.select(SCORES).to_numpy()).all()


@pytest.mark.parametrize("model", [nw.KNNClassifier, nw.AutoKNNClassifier])
def test_a_saved_model_gives_the_same_audit(policies, model, tmp_path):
    fitted = model(id="policy").fit(policies.drop("cost"), "band")
    before = fitted.predict_proba(policies)
    audit, oldest = fitted.audit(), policies["age"].arg_max()
    assert audit.review.select("id", "suggested").row(0) == (f"P{oldest}", "old")
    fitted.save(tmp_path / "model.nearwise")
    assert str(nw.load(tmp_path / "model.nearwise").audit()) == str(audit)
    assert str(pickle.loads(pickle.dumps(fitted)).audit()) == str(audit)
    np.testing.assert_array_equal(fitted.predict_proba(policies), before)


@pytest.mark.notices("column_left_out", "outliers")
def test_tables_come_back_in_the_library_that_went_in(policies):
    for table, kind in ((policies.to_pandas(), pd.DataFrame), (policies.to_arrow(), pa.Table)):
        audit = nw.KNNRegressor().fit(table, "cost").audit()
        assert {type(t) for t in (audit.rows, audit.columns, audit.duplicates, audit.review)} == {
            kind
        }


@pytest.mark.notices("column_left_out", "k_at_limit", "outliers")
def test_each_response_has_its_own_audit(policies):
    model = nw.KNNRegressor().fit(policies, ["years", "cost"])
    assert not model.audit().rows["outcome_flag"][7]
    assert model.audit(target="cost").rows["outcome_flag"][7]
    with pytest.raises(nw.InputError, match="Did you mean 'cost'"):
        model.audit(target="cots")


@pytest.mark.notices("column_left_out", "rows_left_out")
def test_rows_without_a_response_or_a_weight_keep_their_place(policies):
    policies[2, "band"] = None
    policies[2, "age"] = 900.0
    weights = np.arange(400) != 3
    rows = nw.KNNClassifier().fit(policies.drop("cost"), "band", 1.0 * weights).audit().rows
    assert rows["outcome_score"].is_null().arg_true().to_list() == [2, 3]
    assert rows["influence"][[2, 3]].to_list() == [0, 0]
    assert rows["isolation_flag"][2]


def test_only_duplicates_with_conflicting_outcomes_are_listed():
    X = [[1, np.nan], [2, 2], [1, np.nan], [2, 2], [3, 3], [1, np.nan]]
    audit = nw.KNNClassifier(1).fit(X, list("aabaaa")).audit()
    assert audit.duplicates.rows() == [(0, 0, "a"), (0, 2, "b"), (0, 5, "a")]
    assert audit.rows["conflicting_duplicate"].arg_true().to_list() == [0, 2, 5]
    assert "such as row 0 and row 2" in str(audit)


@pytest.mark.notices("column_left_out", "outliers")
def test_the_wording_never_calls_a_value_an_error_and_keeps_text_as_text(policies):
    name = "<script>\x1b[31m"
    audit = nw.KNNRegressor().fit(policies.rename({"cost": name}), name).audit()
    assert "error" not in str(audit).lower() + " ".join(audit.rows["reason"]).lower()
    assert "\x1b" not in str(audit)
    assert "<script>" not in audit._repr_html_()
    assert "&lt;script&gt;" in audit._repr_html_()


@pytest.mark.filterwarnings("error::RuntimeWarning")
@given(
    st.integers(0, 2**32), st.sampled_from([1, 2, 3, 5, 21, 60]), st.sampled_from([1, 2, 4, 1000])
)
def test_any_small_table_gets_finite_scores(seed, count, distinct):
    rng = np.random.default_rng(seed)
    units = 10.0 ** rng.choice([-100, 0, 100], 2)
    X = rng.integers(distinct, size=(count, 2)) * units[0]
    X[rng.random(X.shape) < 0.1] = np.nan
    y = (rng.integers(rng.choice([1, 2, 1000]), size=count) - rng.integers(2)) * units[1]
    models = [nw.KNNRegressor(1).fit(X, y)]
    models += [nw.KNNClassifier(1).fit(X, np.arange(count) % 3)] if count > 1 else []
    for model in models:
        audit = model.audit()
        assert np.isfinite(audit.rows.select(SCORES).to_numpy()).all()
        assert len(audit.columns) == 2
        assert "nan" not in str(audit)


@pytest.mark.notices("outliers")
def test_a_reason_shows_the_digits_that_differ_under_tight_tolerances():
    rng = np.random.default_rng(0)
    X, y = 10 + 0.001 * rng.standard_normal((200, 1)), 25.4 + 0.0001 * rng.standard_normal(200)
    y[7], X[8] = 25.404, 10.03
    reasons = nw.KNNRegressor(5).fit(X, y).audit().rows["reason"]
    assert "is 25.404, unusually high: similar rows have about 25.4." in reasons[7]
    assert "which is 10.03; its nearest rows have about 10.002" in reasons[8]


@pytest.mark.notices("k_at_limit")
@pytest.mark.parametrize("sampled", [False, True])
@pytest.mark.parametrize(
    ("model", "settings", "roles"),
    [
        (nw.KNNRegressor, {}, {}),
        (nw.KNNClassifier, {}, {}),
        (nw.AutoKNNRegressor, {}, {}),
        (nw.AutoKNNClassifier, {}, {}),
        (nw.KNNRegressor, {}, {"groups": "batch"}),
        (nw.KNNRegressor, {"time": "batch"}, {}),
        (nw.KNNRegressor, {"exposure": "batch"}, {}),
    ],
)
def test_the_audit_of_a_table_full_of_ties_is_free_of_row_order(
    model, settings, roles, sampled, monkeypatch
):
    if sampled:
        monkeypatch.setattr(neighbors, "MAX_CALIBRATION_ROWS", 150)
        monkeypatch.setattr(isolation, "MAX_REFERENCE_ROWS", 150)
    rng = np.random.default_rng(0)
    X = rng.integers(6, size=(400, 3)).astype(float)
    X[:4, 0] = 60
    y = X[:, 1] + X[:, 2] + rng.standard_normal(400)
    table = pl.DataFrame(X).with_columns(y=y > 5 if "Classifier" in model.__name__ else y)
    if settings or roles:
        table = table.with_columns(batch=rng.integers(1, 80, 400))
    order = rng.permutation(400)
    plain, shuffled = (
        model(**settings).fit(t, "y", **roles).audit() for t in (table, table[order])
    )
    assert_frame_equal(shuffled.rows.drop("row"), plain.rows[order].drop("row"))
    assert_frame_equal(
        *(audit.columns.drop("inflating_rows", "reason") for audit in (plain, shuffled))
    )
    assert sorted(order[shuffled.columns["inflating_rows"][0].to_list()]) == [0, 1, 2, 3]
