"""`explain` in Python."""

import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from bs4 import BeautifulSoup

import nearwise as nw
from nearwise.diagnostics.audit.rows import OutcomeChecker
from nearwise.diagnostics.explain import neighbors

FEATURES = ["heat", "speed", "supplier"]


@pytest.fixture
def model(lots):
    return nw.KNNRegressor(3, id="lot", features=FEATURES).fit(lots, "strength")


def test_neighbours_are_the_training_rows_with_their_own_values(lots, model):
    lines = model.explain(lots[:20]).neighbors
    source = lots[lines["row"]]
    assert lines["row"].to_list() == model.kneighbors(lots[:20])[1].ravel().tolist()
    assert lines["id"].to_list() == source["lot"].to_list()
    assert lines.select(FEATURES).equals(source.select(FEATURES))


@pytest.mark.parametrize(
    ("convert", "kind"), [(pl.DataFrame.to_pandas, pd.DataFrame), (pl.DataFrame.to_arrow, pa.Table)]
)
def test_tables_come_back_in_the_user_s_library(lots, convert, kind):
    model = nw.KNNClassifier(3, features=FEATURES).fit(convert(lots), "grade")
    for why in (model.explain(convert(lots[:2]), max_listed=2), model.explain(rows=0)):
        assert all(isinstance(table, kind) for table in (why.neighbors, why.checks, why.what_if))
    assert isinstance(model.data_value(), kind)


def test_a_loaded_model_explains_in_the_same_way(lots, model, tmp_path):
    model.save(tmp_path / "m")
    before, after = model.explain(lots[:9]), nw.load(tmp_path / "m").explain(lots[:9])
    assert before.neighbors.equals(after.neighbors)
    assert before.checks.equals(after.checks)
    assert str(before) == str(after)


def test_target_chooses_the_response(lots):
    model = nw.KNNRegressor(3, features=FEATURES).fit(lots, ["strength", "faults"])
    checks = model.explain(lots[:5], target="faults").checks
    assert checks["prediction"].to_list() == pytest.approx(model.predict(lots[:5])[:, 1])
    with pytest.raises(nw.InputError, match="Did you mean 'faults'"):
        model.explain(lots, target="fault")


@pytest.mark.notices("rows_left_out")
def test_training_rows_are_left_out_with_their_groups(lots):
    lots[5, "strength"] = None
    model = nw.KNNRegressor(3, features=FEATURES).fit(lots, "strength", groups=np.arange(240) % 7)
    why = model.explain(rows=[9, 5])
    assert why.checks["query"].to_list() == [9, 5]
    assert why.checks["prediction"].to_list() == pytest.approx(model.training_predictions_[[9, 5]])
    assert (why.neighbors.filter(query=9)["row"] % 7 != 2).all()
    with pytest.warns(nw.Notice, match="without X"):
        model.explain(lots)


def test_the_first_row_in_time_has_no_neighbours(lots):
    model = nw.KNNRegressor(3, time="row", features=FEATURES).fit(lots, "strength")
    why = model.explain(rows=0)
    assert why.neighbors.is_empty()
    assert "No training row may serve it" in str(why)
    assert "No training row may serve it" in why._repr_html_()


def test_no_rows_give_empty_tables_with_the_usual_columns(lots, model):
    none, one = model.explain(lots[:0]), model.explain(lots[:1])
    for name in ("neighbors", "checks", "what_if"):
        assert getattr(none, name).shape == (0, getattr(one, name).width)
    assert "0 rows" in str(none)


def test_columns_named_like_the_table_s_own_are_kept_apart():
    day = datetime.datetime(2024, 3, 1)
    table = pl.DataFrame({"weight": [1.0, 5.0], "row": [day, day.replace(month=9)], "y": [1, 2]})
    why = nw.KNNRegressor(1).fit(table, "y").explain(table[1:])
    assert why.neighbors.select("weight", "row", "value_weight").row(0) == (1, 1, 5)
    assert why.neighbors["value_row"][0] == day.replace(month=9)
    assert "<td>2024-09-01</td>" in why._repr_html_()


def test_users_text_stays_text():
    name, label = "<script>x</script>", "<img src=x>\x1b[31m"
    table = pl.DataFrame({name: [label, label, "b", "b"], "y": [label, label, "c", "c"]})
    model = nw.KNNClassifier(2, id=[label, "2", "3", "4"]).fit(table, "y")
    why = model.explain(pl.DataFrame({name: [label, "<b>new</b>"]}))
    page = BeautifulSoup(why._repr_html_(), "html.parser")
    assert not page.find(["script", "img", "b"])
    assert name in page.text
    assert "\x1b" not in str(why)


@pytest.mark.parametrize("rows", [240, -1, [0.5], "3"])
def test_a_row_that_is_not_there_is_refused(model, rows):
    with pytest.raises(nw.InputError, match="a row number from 0 to 239"):
        model.explain(rows=rows)


def test_a_huge_table_of_neighbours_is_refused_and_the_checks_are_not(model, monkeypatch):
    monkeypatch.setattr(neighbors, "MAX_CELLS", 1000)
    why = model.explain()
    assert len(why.checks) == 240
    assert "Of all 240 rows" in str(why)
    with pytest.raises(nw.InputError, match="Explain fewer rows"):
        why.neighbors  # noqa: B018


def test_ties_count_toward_that_limit(monkeypatch):
    monkeypatch.setattr(neighbors, "MAX_CELLS", 5000)
    why = nw.KNNRegressor(1).fit(np.zeros((100, 1)), np.arange(100)).explain()
    with pytest.raises(nw.InputError, match="Explain fewer rows"):
        why.neighbors  # noqa: B018


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("kind", [nw.KNNRegressor, nw.AutoKNNRegressor])
@pytest.mark.parametrize(
    ("X", "y"),
    [
        ([[1.0], [2.0]], [1, 5]),
        ([[1.0], [2.0], [4.0]], [0.1] * 3),
        ([[1.0, np.nan], [2.0, np.nan], [np.nan, np.nan]], [1e50, -1e50, 0]),
        ([[1.0, 7], [1.0, 7], [2.0, 7]], [1e-200, 2e-200, 3e-200]),
    ],
)
def test_degenerate_tables_are_explained(kind, X, y):
    model = kind().fit(X, y)
    for why in (model.explain(), model.explain(np.full((1, len(X[0])), 1e9))):
        assert why.neighbors["weight"].sum() == pytest.approx(len(why))
        assert "Based on" in why._repr_html_()
    assert why.checks["far_from_data"][0]
    assert model.data_value()["value"].is_finite().all()
    assert pickle.loads(pickle.dumps(model)).explain().checks.equals(model.explain().checks)


def test_an_explanation_can_be_pickled_after_it_was_read(lots, model):
    why = model.explain(lots[:2])
    text = repr(why)
    assert repr(pickle.loads(pickle.dumps(why))) == text


def test_a_training_row_is_listed_with_its_own_outcome_above_its_neighbours():
    model = nw.KNNRegressor(1, scale="none").fit([[0.0], [1.0], [5.0]], [10.0, 20.0, 70.0])
    header, (this, nearest) = model.explain(rows=[2]).neighbor_grid()
    assert header[:3] == ["row", "distance", "weight"]
    assert (this, nearest) == (["this", "", "", "70", "5"], ["1", "4", "100%", "20", "1"])
    assert model.explain([[4.0]]).neighbor_grid().lines[0] == ["this", "", "", "", "4"]


def test_a_monotone_column_is_in_the_grid_though_not_in_the_distance():
    table = pl.DataFrame(np.random.default_rng(0).normal(size=(120, 8)), list("abcdefgh"))
    model = nw.AutoKNNRegressor(monotonic_cst={"h": 1}).fit(table, table.sum_horizontal())
    why = model.explain(table[:1].with_columns(h=0.5))
    header, (this, *_) = why.neighbor_grid()
    assert not why.neighbors["part_h"].sum()
    assert (header[-1], this[-1]) == ("h", "0.5")
    assert len(set(header) & set("abcdefg")) == 6


def test_a_few_queries_judge_only_their_own_neighbours(monkeypatch):
    judged, check = [], OutcomeChecker.check
    monkeypatch.setattr(
        OutcomeChecker, "check", lambda self, data: judged.append(len(data)) or check(self, data)
    )
    random = np.random.default_rng(0)
    model = nw.KNNRegressor(30).fit(random.normal(size=(500, 2)), random.normal(size=500))
    near = model.explain([[0.0, 0.0], [2.0, 2.0]])
    assert near.checks["neighbors"].to_list() == [30, 30]
    assert 30 <= sum(judged) <= 60


def test_with_an_exposure_the_headline_gives_the_rate():
    policies = pl.DataFrame({"age": [1.0, 2, 3, 4], "years": [2.0] * 4, "claims": [0, 0, 0, 4]})
    model = nw.KNNRegressor(4, exposure="years").fit(policies, "claims")
    lines = model.explain(pl.DataFrame({"age": [2.0], "years": [0.5]})).sentences()
    assert lines[0].endswith("predicted to be 0.25, or 0.5 per unit of 'years'.")
