"""The sampling of large tables, with its limits lowered so that a small table crosses them."""

import numpy as np
import polars as pl
import pytest

import nearwise as nw
from nearwise.diagnostics import charts, description
from nearwise.learn.textbook import sweep


@pytest.fixture(scope="module")
def table():
    """`y` follows `x`, but every twentieth of the second half is far too high."""
    random = np.random.default_rng(0)
    x, rows = random.uniform(0, 10, 900), np.arange(900)
    y = x + random.normal(0, 0.3, 900) + 50 * ((rows % 20 == 0) & (rows >= 450))
    return pl.DataFrame({"id": [f"R{row + 1}" for row in rows], "x": x, "side": rows % 2, "y": y})


@pytest.mark.parametrize("by", [None, "side"])
def test_a_sampled_audit_numbers_rows_as_the_table_does(table, page_of, monkeypatch, by):
    monkeypatch.setattr(charts, "AUDIT_LIMIT", 500)
    monkeypatch.setattr(charts, "AUDIT_SAMPLE", 400)
    page = page_of(nw.KNNRegressor(9, features=["x"], id="id", by=by).fit(table, "y"))
    assert "a sample: 400 of the 900 rows" in page.text
    cases = [case for case in page.select(".case") if "unusually high" in case.summary.text]
    assert len(cases) >= 5
    for case in cases:
        row = int(case.b.text.split()[1])
        assert case.b.text == f"Row {row} (ID R{row})"
        assert table["y"][row - 1] > 40
        assert float(case.select(".marked td")[-1].text) == pytest.approx(table["x"][row - 1], 1e-3)


@pytest.fixture
def lowered(monkeypatch):
    monkeypatch.setattr(description, "LARGE_ROWS", 500)
    monkeypatch.setattr(description, "ROWS_AT_EACH_K", 200)
    for name, rows in {"AUDIT_LIMIT": 500, "AUDIT_SAMPLE": 400, "COVERAGE_ROWS": 300}.items():
        monkeypatch.setattr(charts, name, rows)


def test_both_models_are_scored_on_the_same_rows_and_each_k_on_a_sample(
    table, lowered, monkeypatch
):
    model = nw.AutoKNNRegressor(features=["x"], validation=0.5).fit(table, "y")
    summary, fits = model.describe(), model._model._fits
    assert summary["scores"] == model.evaluate()
    assert summary["by_k"]["validation"]["count"][0] == 200 < summary["scores"]["count"]
    subject = description.Subject(fits, fits.fits[0])
    rows = subject.predicted.rows
    np.testing.assert_array_equal(subject.textbook.rows, rows)
    swept = []
    monkeypatch.setattr(
        description, "sweep", lambda models, rules: sweep(swept.extend(models) or models, rules)
    )
    description._quick_twin(subject.fit)
    assert len(swept[0][1]) and not np.isin(swept[0][1].rows, rows).any()


@pytest.mark.parametrize("validation", ["auto", "part"])
def test_no_earlier_call_changes_the_page(table, lowered, written, tmp_path, validation):
    table = table.with_columns(part=np.where(np.arange(900) % 7, "train", "test"))
    settings = {} if validation == "auto" else {"validation": validation}
    fresh, used = (nw.AutoKNNRegressor(features=["x"], **settings).fit(table, "y") for _ in "ab")
    used.describe()
    used.audit()
    used.save(tmp_path / "model.nearwise")
    assert written(used).read_bytes() == written(fresh).read_bytes()


@pytest.mark.parametrize("rows", [True, False])
def test_the_samples_do_not_follow_the_order_of_the_rows(table, lowered, monkeypatch, rows):
    monkeypatch.setattr(charts, "_PAGE_DOTS", 100)

    def numbers(table):
        model = nw.KNNRegressor(9, features=["x"], id="id").fit(table, "y")._model
        found = model.describe(detail="charts", rows=rows)["charts"]
        dots, audit = found["k"]["replays"]["training"], found["audit"]
        ids = [case["name"].split("ID")[1] for q in audit["questions"] for case in q["cases"]]
        figures = [np.sort(dots["actual"]), found["slices"]["predicted"], [audit["doubtful"]]]
        figures += [
            np.sort(found["residuals"]["dots"][1]),
            model.chart("effect", column="x")["means"],
        ]
        return ids, np.concatenate([np.ravel(each) for each in figures])

    (ids, figures), (other_ids, others) = numbers(table), numbers(table.reverse())
    assert ids == other_ids
    assert bool(ids) == rows
    np.testing.assert_allclose(figures, others)
