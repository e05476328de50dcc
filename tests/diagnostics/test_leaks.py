import numpy as np
import pandas as pd
import polars as pl
import pytest

import nearwise as nw
from nearwise.diagnostics.leaks import find_leaks
from nearwise.errors import at_command_line


def findings(model, table, **roles):
    fits = model.fit(table, "y", **roles)._model._fits
    return {found.kind: found for found in find_leaks(fits, fits.responses[0])}


@pytest.fixture
def clean(random):
    table = pd.DataFrame(random.normal(size=(600, 3)), columns=["a", "b", "c"])
    table["kind"] = random.choice(list("pqrs"), 600)
    table["education_num"] = random.integers(16, size=600)
    table["row_id"] = random.permutation(600)
    table["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.permutation(600), "D")
    return table.assign(y=table.a + table.b + random.normal(size=600))


@pytest.fixture
def drifting(random):
    walks = random.normal(size=(400, 9)).cumsum(axis=0)
    return pd.DataFrame(walks, columns=[*"abcdefgh", "y"])


@pytest.fixture
def lots(random):
    """Five rows to a lot, whose outcome no predictor explains."""
    lot = random.permutation(600) // 5
    values = random.normal(size=(120, 4))[lot] + random.normal(scale=0.01, size=(600, 4))
    return pd.DataFrame(values, columns=[*"abc", "y"]).assign(lot_id=lot)


@pytest.mark.notices("column_left_out")
def test_a_clean_table_has_no_finding_shuffled_or_sorted_by_its_target(clean):
    by_kind = clean.sort_values(["kind", "y"])
    for table in (clean, clean.sort_values("y"), clean.sort_values("y")[::-1], by_kind):
        assert not findings(nw.KNNRegressor(), table)
        assert not findings(nw.KNNRegressor(), table.assign(y=table.y.round()))
    classes = clean.assign(y=pd.qcut(clean.y, 3, labels=False).map({0: "m", 1: "z", 2: "a"}))
    for table in (classes, classes.sort_values("y")):
        assert not findings(nw.KNNClassifier(), table)


def test_small_random_tables_have_no_finding(random):
    for rows in [3, 5, 10, 20, 30, 50] * 5:
        table = pd.DataFrame(random.normal(size=(rows, 6)), columns=[*"abcde", "y"])
        assert not findings(nw.KNNRegressor(1), table)


@pytest.mark.parametrize("make", [nw.KNNRegressor, nw.AutoKNNRegressor])
def test_outcomes_in_file_order_get_the_figure_that_time_would_give(make, drifting):
    found = findings(make(), drifting)["time_order"]
    timed = make(time="row")
    assert "time_order" not in findings(timed, drifting)
    assert found.stricter == pytest.approx(timed.evaluate())
    assert found.column is None and found.figures["stricter"] < found.figures["usual"]
    assert f"R² is {found.stricter['r2']:.2f}" in found.message and "time='row'" in found.message


def test_outcomes_in_date_order_are_found_in_a_shuffled_file(drifting):
    table = drifting.assign(made=pd.date_range("2024-01-01", periods=400))
    table = table.sample(frac=1, random_state=0)
    assert findings(nw.KNNRegressor(), table)["time_order"].column == "made"
    classes = table.assign(y=table.y > table.y.median())
    assert "misclassification" in findings(nw.KNNClassifier(25), classes)["time_order"].message


def test_chem_yield_is_far_worse_from_earlier_rows(shared):
    table = pd.read_csv(shared / "data/real/chem_yield.csv").rename(columns={"yield": "y"})
    figures = findings(nw.KNNRegressor(), table)["time_order"].figures
    assert figures["usual"] > 0.45 and figures["stricter"] < 0.2


@pytest.mark.notices("codes_as_categories", "pooled_levels")
@pytest.mark.parametrize("role", ["left out", "id", "predictor"])
def test_a_repeating_id_gets_the_figure_that_groups_would_give(role, lots):
    name = {"left out": "lot_id", "id": "tray", "predictor": "source"}[role]
    table = lots.drop(columns="lot_id")
    table[name] = lots.lot_id if role == "left out" else "T" + lots.lot_id.astype(str)
    found = findings(nw.KNNRegressor(id=name if role == "id" else None), table)
    assert list(found) == ["repeated_id"]
    assert found["repeated_id"].column == name
    assert f"groups={name!r} to fit" in found["repeated_id"].message
    assert found["repeated_id"].figures["usual"] > 0.9 > 0.1 > found["repeated_id"].stricter["r2"]


@pytest.mark.notices("k_at_limit")
def test_given_groups_settle_the_repeats_and_the_runs_within_them(lots):
    assert not findings(nw.KNNRegressor(), lots.sort_values("lot_id"), groups="lot_id")


@pytest.mark.notices("column_left_out", "copies")
def test_ids_that_repeat_only_in_copies_are_no_news(clean):
    assert not findings(nw.KNNRegressor(), pd.concat([clean] * 2).sort_values("row_id"))
    assert not findings(nw.KNNRegressor(), pd.concat([clean] * 60))


@pytest.mark.notices("column_left_out")
@pytest.mark.parametrize(
    "leak",
    [
        lambda y, noise: 1.2 * y + 0.03 * noise,
        lambda y, _: np.exp(-y),
        lambda y, _: pd.qcut(y, 20, labels=False).astype(str),
    ],
)
def test_a_predictor_that_gives_an_amount_away_is_named(leak, clean):
    table = clean.assign(billed=leak(clean.y, clean.c))
    assert findings(nw.KNNRegressor(), table)["giveaway"].column == "billed"


def test_in_time_order_a_column_that_only_keeps_time_gives_nothing_away(random):
    days = np.arange(600)
    table = pd.DataFrame({"population": days**1.1, "y": np.sin(days / 40) + days / 300})
    table["billed"] = 1.2 * table.y
    fits = nw.KNNRegressor(3, time="row").fit(table, "y")._model._fits
    found = find_leaks(fits, fits.responses[0])
    assert [leak.column for leak in found if leak.kind == "giveaway"] == ["billed"]


SETTINGS = [
    {},
    {"validation": 4},
    {"validation": 0.3},
    {"validation": "part"},
    {"by": "half"},
    {"features": ["a", "b", "c"]},
]


def with_roles(table, settings):
    marks = np.where(np.arange(len(table)) % 5, "train", "test")
    roles = {"part": marks, "half": ["p", "q"] * (len(table) // 2)}
    return table.assign(**{n: v for n, v in roles.items() if n in settings.values()})


@pytest.mark.notices("k_at_limit")
@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_time_gives_what_was_promised_under_any_validation(settings, drifting):
    table = with_roles(drifting, settings)
    plain, timed = nw.KNNRegressor(**settings), nw.KNNRegressor(**settings, time="row")
    found = findings(plain, table)["time_order"]
    assert "time_order" not in findings(timed, table)
    assert found.stricter == pytest.approx(timed.evaluate())
    assert found.figures["usual"] == pytest.approx(plain.evaluate()["r2"])


@pytest.mark.notices("k_at_limit")
@pytest.mark.parametrize(
    ("make", "settings"),
    [
        *((nw.KNNRegressor, settings) for settings in SETTINGS[:-1]),
        (nw.KNNRegressor, {"features": ["a", "lot"]}),
        (nw.KNNRegressor, {"time": "row"}),
        (nw.AutoKNNRegressor, {}),
        (nw.AutoKNNRegressor, {"validation": "part"}),
    ],
)
def test_groups_give_what_was_promised_when_the_id_was_a_predictor(make, settings, lots):
    table = with_roles(lots.drop(columns="lot_id"), settings)
    table["lot"] = "T" + (lots.lot_id // 3).astype(str)
    found, grouped = findings(make(**settings), table)["repeated_id"], make(**settings)
    assert "repeated_id" not in findings(grouped, table, groups="lot")
    assert found.stricter == pytest.approx(grouped.evaluate())


def test_a_year_that_the_file_is_sorted_by_is_a_time_and_no_giveaway(random):
    table = pd.DataFrame({"year": np.arange(1960, 2020), "noise": random.normal(size=60)})
    table["y"] = 1.05 ** (table.year - 1960)
    found = findings(nw.KNNRegressor(features=["year", "noise"]), table)
    assert {kind: each.column for kind, each in found.items()} == {"time_order": "year"}


@pytest.mark.notices("column_left_out")
@pytest.mark.parametrize("otherwise", [0.0, np.nan])
def test_a_predictor_that_gives_a_class_away_is_named(otherwise, clean):
    claimed = clean.y > 2
    table = clean.assign(y=claimed, paid=np.where(claimed, np.exp(clean.c), otherwise))
    assert findings(nw.KNNClassifier(), table)["giveaway"].column == "paid"


@pytest.mark.notices("column_left_out")
def test_a_rare_class_that_is_never_worth_predicting_is_pointed_out(clean, random):
    table = clean.assign(y=np.where(random.uniform(size=600) < 0.08, "fail", "pass"))
    found = findings(nw.KNNClassifier(), table)["rare_class"]
    assert found.figures["always_common"] == pytest.approx(np.mean(table.y == "fail"))
    assert "Always predicting 'pass'" in found.message and "'balanced'" in found.message
    for remedy in ({"class_weight": "balanced"}, {"threshold": 0.9}, {"costs": [[0, 9], [1, 0]]}):
        assert not findings(nw.KNNClassifier(**remedy), table)


def test_a_rare_class_that_is_found_needs_no_remedy(clean):
    assert not findings(
        nw.KNNClassifier(features=["a", "b"]), clean.assign(y=clean.a + clean.b > 2)
    )


@pytest.mark.notices("column_left_out")
def test_one_finding_is_worded_for_each_interface(clean, random):
    table = clean.assign(y=np.where(random.uniform(size=600) < 0.08, "fail", "pass"))
    found = findings(nw.KNNClassifier(), table)["rare_class"]
    assert found.remedy == "class_weight='balanced'" and "{('fail', 'pass'): " in found.message
    token = at_command_line.set(True)
    try:
        assert found.remedy == "--class-weight balanced" and "--costs fail:pass=" in found.message
    finally:
        at_command_line.reset(token)


@pytest.mark.notices("column_left_out", "copies")
def test_the_refit_knows_copies_by_their_id_as_the_fit_does(random):
    """Coarse rows look alike by chance, so only the ID shows which of them are copies."""
    table = pd.DataFrame(random.integers(4, size=(300, 3)), columns=[*"abc"])
    table["b"] = np.arange(300) // 20
    table["y"] = (random.normal(size=300).cumsum() / 3 + table.a).round()
    table["sample_id"] = random.permutation(300) + 1000
    table = pd.concat([table, table[::2]], ignore_index=True)
    table = table.loc[np.argsort(np.r_[:300, 40:340:2], kind="stable")]
    timed = nw.KNNRegressor(3, time="row").fit(table, "y")
    assert timed._model._fits.fits[0].data.has_groups_in_time
    found = findings(nw.KNNRegressor(3), table)["time_order"]
    assert found.stricter == pytest.approx(timed.evaluate())


def test_the_remedy_for_a_giveaway_keeps_what_was_excluded(random):
    y = random.normal(size=200)
    X = pl.DataFrame({"x": random.normal(size=200), "first": 2 * y, "second": y + 1})
    found = nw.KNNRegressor(5, exclude=["first"]).fit(X, y).leaks()
    assert found["remedy"].to_list() == ["exclude=['first', 'second']"]


def test_an_excluded_id_is_still_found_to_repeat(random):
    customers = random.integers(40, size=200)
    X = pl.DataFrame({"customer_id": customers, "x": random.normal(size=40)[customers]})
    y = random.normal(size=40)[customers] + random.normal(0, 0.1, 200)
    found = nw.KNNRegressor(3, exclude=["customer_id"]).fit(X, y).leaks()
    assert "groups='customer_id'" in found["remedy"].to_list()


def test_a_repeat_or_an_order_that_flatters_no_score_is_no_finding(random):
    table = pd.DataFrame({"x": np.sin(np.arange(2000) / 3), "tray": random.permutation(2000) // 2})
    table["y"] = table.x + random.normal(0, 0.3, 2000)
    assert not findings(nw.KNNRegressor(5, id="tray"), table)


def test_repeats_that_flatter_only_the_probabilities_are_found(lots):
    table = lots.assign(y=lots.y.groupby(lots.lot_id).transform("mean") > 1.3)
    found = findings(nw.KNNClassifier(40, id="lot_id"), table)["repeated_id"]
    assert "the Brier score is" in found.message
