"""No diagnostic depends on row order, the number of threads or what was asked before."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import nearwise as nw
from nearwise.diagnostics import extent, leaks, per_fit, shapley
from nearwise.diagnostics.explain import explainer

ROWS = 1200  # more than any of the samples that these tests draw
FEATURES = ["size", "age", "kind"]


@pytest.fixture
def table(random):
    size, kind = random.gamma(2, size=ROWS), random.choice(list("abc"), ROWS)
    price = 3 * size + (kind == "b") + random.normal(size=ROWS)
    return pl.DataFrame(
        {
            "name": [f"N{row:04}" for row in range(ROWS)],
            "size": size,
            "age": random.integers(8, size=ROWS),
            "kind": kind,
            "site": random.integers(150, size=ROWS),
            "price": price,
            "dear": price > 7,
        }
    )


@pytest.fixture(params=["amounts", "classes", "groups"])
def pair(request, table):
    """The same model, of the table and of its rows in another order."""
    make, target = (
        (nw.KNNClassifier, "dear") if request.param == "classes" else (nw.KNNRegressor, "price")
    )
    roles = {"groups": "site"} if request.param == "groups" else {}
    return [
        make(5, features=FEATURES, id="name").fit(rows, target, **roles)
        for rows in (table, table.sample(fraction=1, shuffle=True, seed=1))
    ]


def assert_same(one, other):
    assert_frame_equal(one, other, rel_tol=1e-9, abs_tol=1e-12)


def test_far_from_data_and_the_digits_shown_are_free_of_row_order(pair, table):
    queries = table[:200].with_columns(pl.col("size") * 1.7)
    one, other = (model.explain(queries).checks.drop("influential_row") for model in pair)
    assert 0 < one["distant"].sum() < 200
    assert_same(one.drop("^influential_.*$"), other.drop("^influential_.*$"))
    one, other = (explainer.Explainer(model._model._fits.fits[0]) for model in pair)
    assert one.column_spreads == other.column_spreads


def test_importance_is_free_of_the_order_of_training_and_given_rows(pair, table):
    assert_same(*(model.permutation_importance(max_rows=300) for model in pair))
    new = table[:400].with_columns(pl.col("size") + 0.01)
    one, other = pair
    assert_same(
        one.permutation_importance(new, max_rows=100),
        other.permutation_importance(new.reverse(), max_rows=100),
    )


def test_the_stress_test_is_free_of_row_order(pair):
    assert_same(*(model.stress_test(levels=[0.1], max_rows=200) for model in pair))


def test_data_value_and_the_audit_are_free_of_row_order(pair):
    assert_same(*(model.data_value(depth=30).drop("row").sort("id") for model in pair))
    one, other = (model.audit().rows.drop("row").sort("id") for model in pair)
    assert_frame_equal(one, other, rel_tol=1e-5, abs_tol=1e-5)  # the trend is in single precision


def test_leaks_are_free_of_row_order(table, monkeypatch):
    monkeypatch.setattr(leaks, "_MAX_ROWS", 1000)
    by_site = (pl.col(n).first().over("site") + pl.col(n) / 100 for n in ("size", "price"))
    table = table.select("site", *by_site)
    table = table.with_columns(band=(pl.col("price") * 3).round())
    found = []
    for rows in (table, table.sample(fraction=1, shuffle=True, seed=1)):
        fits = nw.KNNRegressor(5).fit(rows.rename({"site": "lot"}), "price")._model._fits
        found.append({f.kind: f.figures for f in leaks.find_leaks(fits, fits.responses[0])})
    assert list(found[0]) == ["giveaway", "repeated_id"]
    assert found[0] == {kind: pytest.approx(each, rel=1e-9) for kind, each in found[1].items()}


def test_data_value_is_the_same_to_the_bit_under_any_threads_and_blocks(table, monkeypatch):
    def values(n_jobs):
        model = nw.KNNRegressor(5, features=FEATURES, n_jobs=n_jobs).fit(table, "price")
        return model.data_value()["value"].to_numpy()

    alone = values(1)
    np.testing.assert_array_equal(values(3), alone)
    monkeypatch.setattr(shapley, "_BLOCK_PAIRS", 500 * ROWS)
    np.testing.assert_array_equal(values(2), alone)


def test_an_explanation_is_the_same_after_an_audit(table):
    fresh, used = (nw.KNNRegressor(5, features=FEATURES).fit(table, "price") for _ in range(2))
    assert used.audit().headline and len(used.explain().checks)
    assert used.explain(rows=[3, 4]).checks.equals(fresh.explain(rows=[3, 4]).checks)


def test_a_model_prepares_its_ranges_and_its_explainer_once(table, monkeypatch):
    made = []
    for owner in (extent.Extent, explainer.Explainer):

        def counted(self, *arguments, init=owner.__init__, **named):
            made.append(type(self).__name__)
            init(self, *arguments, **named)

        monkeypatch.setattr(owner, "__init__", counted)
    model = nw.KNNRegressor(5, features=FEATURES).fit(table, "price")
    for row in range(3):
        model.predict(table[row])
    assert made == ["Extent"]
    for row in range(3):
        assert len(model.explain(table[row]).checks)
    assert made == ["Extent", "Explainer", "Extent"]


def test_the_least_recently_used_fit_is_dropped_when_there_is_no_room(table, monkeypatch):
    monkeypatch.setattr(per_fit, "_MAX_REDUCED_CELLS", 0)
    models = (nw.KNNRegressor(k, features=FEATURES).fit(table, "price") for k in (1, 2, 3))
    sets = [model._model._fits for model in models]
    made = []
    each = per_fit.PerFit(sets[0], lambda fit: made.append(fit.learned.rule.k) or fit)
    for position in (0, 1, 0, 2, 0, 1):
        each(sets[position].fits[0])
    assert made == [1, 2, 3, 2]
