"""A latitude and a longitude are one predictor, wherever a user looks."""

import json
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics.pairwise import haversine_distances

import nearwise as nw
from nearwise.cli import main
from nearwise.data import geohash

PAIR = ["lat", "lon"]
pytestmark = pytest.mark.notices("k_at_limit")


def sales(rows=400, seed=0, east=145.0):
    random = np.random.default_rng(seed)
    north, across, size = random.uniform(-1, 1, (3, rows))
    price = 10 + 2 * np.sin(4 * north) * np.cos(4 * across) + size + random.normal(0, 0.1, rows)
    lon = (east + across / 5 + 180) % 360 - 180
    table = pd.DataFrame({"lat": north / 5 - 37.8, "size": size, "lon": lon, "price": price})
    return table.round(5)


def km(a, b):
    return 6371.0088 * haversine_distances(*(np.radians(each[PAIR]) for each in (a, b)))


def predictors(model):
    return [field.name for field in model._model.schema.fields]


@pytest.fixture(scope="module")
def model():
    return nw.AutoKNNRegressor().fit(sales(), "price")


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        found = main(line.split())
        out, err = capfd.readouterr()
        assert found == status, err
        return err if status else out

    return run


def test_codes_keep_five_decimals_and_blanks():
    degrees = np.random.default_rng(0).uniform([-90, -180], [90, 180], (1000, 2)).round(5)
    degrees[:3] = [90, 179.99999], [-90, -180], [np.nan, np.nan]
    np.testing.assert_array_equal(geohash.decode(geohash.encode(degrees)), degrees)
    assert len(set(geohash.encode(np.array([[1.0, 270], [1, -90]])))) == 1


@pytest.mark.parametrize(
    ("north", "east", "found"),
    [
        ("Lattitude", "Longtitude", True),
        ("LATITUDE", "LONGITUDE", True),
        ("pickup_lat", "pickup_lng", True),
        ("startlatitude", "startlongitude", True),
        ("Lat (deg)", "Long (deg)", True),
        ("pickup_lat", "dropoff_lon", False),
        ("flat", "long", False),
        ("altitude", "longitude", False),
    ],
)
def test_a_pair_is_found_by_name(north, east, found):
    table = sales(40).rename(columns={"lat": north, "lon": east})
    expected = [f"{north}/{east}", "size"] if found else [north, "size", east]
    assert predictors(nw.AutoKNNRegressor().fit(table, "price")) == expected


def test_columns_stay_numbers_if_they_are_metres_or_the_settings_say_so():
    table, apart = sales(40), ["lat", "size", "lon"]
    metres = table.assign(lat=table["lat"] * 1e5, lon=table["lon"] * 1e5)
    assert predictors(nw.AutoKNNRegressor().fit(metres, "price")) == apart
    assert predictors(nw.KNNRegressor().fit(table, "price")) == apart
    for settings in ({"as_number": PAIR}, {"feature_weights": {"lat": 2}}):
        assert predictors(nw.AutoKNNRegressor(**settings).fit(table, "price")) == apart
    assert predictors(nw.AutoKNNRegressor(exclude=["lon"]).fit(table, "price")) == apart[:2]
    assert predictors(nw.AutoKNNRegressor(features=PAIR).fit(table, "price")) == ["lat/lon"]


def test_a_trip_has_two_places():
    ends = sales(60, 1)[PAIR].add_prefix("dropoff_")
    table = sales(60).rename(columns={"lat": "pickup_lat", "lon": "pickup_lon"}).join(ends)
    model = nw.AutoKNNRegressor().fit(table, "price")
    assert predictors(model) == ["pickup_lat/pickup_lon", "size", "dropoff_lat/dropoff_lon"]
    assert "km away in 'dropoff_lat/dropoff_lon'" in str(model.explain(rows=0))
    given = nw.KNNRegressor(location=[("pickup_lat", "pickup_lon"), tuple(ends)])
    assert predictors(given.fit(table, "price")) == predictors(model)


@pytest.mark.parametrize("scale", ["standard", "robust", "range", "rank", "none"])
def test_the_textbook_model_finds_the_nearest_on_the_ground(scale):
    table, new = sales(east=180), sales(30, 1, east=180)
    model = nw.KNNRegressor(3, location=(0, 1), scale=scale)
    model.fit(table[PAIR].to_numpy(), table["price"])
    distances, rows = model.kneighbors(new[PAIR].to_numpy())
    np.testing.assert_array_equal(rows, km(new, table).argsort(axis=1)[:, :3])
    if scale == "none":
        np.testing.assert_allclose(distances, np.sort(km(new, table))[:, :3], rtol=1e-6)


def test_places_equally_far_are_tied():
    table = pd.DataFrame({"lat": [50.0, 50.0, 51.0], "lon": [7.1, 7.3, 7.0], "y": [1.5, 3.5, 9.5]})
    model = nw.KNNRegressor(1, location=PAIR).fit(table, "y")
    assert model.predict(pd.DataFrame({"lat": [50.0], "lon": [7.2]})) == pytest.approx([2.5])


def error(table, new, **settings):
    return np.std(nw.AutoKNNRegressor(**settings).fit(table, "price").predict(new) - new["price"])


def test_the_date_line_is_no_obstacle_to_the_automatic_model():
    across, elsewhere = (error(sales(east=e), sales(seed=1, east=e)) for e in (180, 145))
    assert across < 1.2 * elsewhere < 0.5


def test_a_place_that_does_not_matter_does_no_harm():
    def noise(seed):
        table = sales(1000, seed).assign(age=sales(1000, seed + 9)["size"])
        return table.assign(
            price=4 * table["size"] * table["age"] + sales(1000, seed + 5)["size"] / 2
        )

    assert error(noise(0), noise(1)) < 1.03 * error(noise(0), noise(1), exclude=PAIR)


def test_row_order_saving_and_pickling_change_nothing(model, tmp_path):
    new, shuffled = sales(50, 1), sales().sample(frac=1, random_state=0)
    again = nw.AutoKNNRegressor().fit(shuffled, "price")
    np.testing.assert_allclose(again.predict(new), model.predict(new))
    for each in (model, nw.KNNRegressor(location=PAIR).fit(sales(), "price")):
        each.save(tmp_path / "model")
        for copy in (nw.load(tmp_path / "model"), pickle.loads(pickle.dumps(each))):
            np.testing.assert_array_equal(
                copy.predict_interval(new, 0.9), each.predict_interval(new, 0.9)
            )


def test_a_latitude_of_95_is_refused_with_remedies_that_work(model):
    table = sales(60)
    table.loc[7, "lat"] = 95
    message = "row 7: 'lat' is 95, but a latitude is from -90 to 90 degrees"
    for fresh in (nw.AutoKNNRegressor(), nw.KNNRegressor(location=PAIR)):
        with pytest.raises(nw.InputError, match=message):
            fresh.fit(table, "price")
    with pytest.raises(nw.InputError, match=message):
        model.predict(table)
    blanked = nw.AutoKNNRegressor(missing=95).fit(table, "price")
    assert blanked.describe()["columns"]["lat/lon"] == "place; 1 missing"
    assert "lat" in predictors(nw.AutoKNNRegressor(as_number=PAIR).fit(table, "price"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"location": "lat"}, "two columns"),
        ({"location": ("lat", "lat")}, "different columns"),
        ({"location": ("lon", "lat")}, "takes the latitude first"),
        ({"location": PAIR, "exclude": ["lon"]}, "left out"),
        ({"location": PAIR, "categorical": ["lon"]}, "not read as numbers"),
        ({"location": PAIR, "feature_weights": {"lat": 2}}, "same weight"),
        ({"metric": "haversine"}, "in location"),
    ],
)
def test_settings_that_make_no_place_are_refused(settings, message):
    with pytest.raises(nw.InputError, match=message):
        nw.KNNRegressor(**settings).fit(sales(30), "price")


def test_weights_and_importances_go_by_the_two_columns(model):
    north, size, east = model.feature_importances_
    assert north == east > 0 and north + size + east == pytest.approx(1)
    without = nw.AutoKNNRegressor(feature_weights={"lat": 0, "lon": 0}).fit(sales(), "price")
    assert without.feature_importances_.tolist() == [0, 1, 0]
    assert sorted(model.permutation_importance()["column"]) == ["lat/lon", "size"]


def test_an_explanation_is_in_km_and_adds_up(model):
    table, new = sales(), sales(5, 1)
    explanation = model.explain(new)
    lines = explanation.neighbors
    queries, rows = lines["query"].to_numpy(int), lines["row"].to_numpy(int)
    np.testing.assert_allclose(lines["km"], km(new, table)[queries, rows], rtol=1e-6)
    np.testing.assert_array_equal(lines[PAIR], table[PAIR].iloc[rows])
    np.testing.assert_allclose(lines["part_lat/lon"] + lines["part_size"], lines["distance"])
    assert re.search(r"\(\d\.\d+ km away, ", str(explanation))
    header, (own, first, *_) = explanation.neighbor_grid(2)
    assert own[header.index("lat/lon")] == "{}, {}".format(*new.loc[2, PAIR])
    assert first[header.index("lat/lon")].endswith("km away")


def test_another_city_is_far_from_the_data(model):
    assert not model.explain(sales(20, 1)).checks["outside"].notna().any()
    sydney = sales(1).assign(lat=-33.87, lon=151.21)
    with pytest.warns(nw.Notice, match=r"outside its training area, within \d\d km of -37\."):
        explanation = model.explain(sydney)
        model.predict(sydney)
    assert "'lat/lon' is -33.87, 151.21, and the training rows are within" in str(explanation)


@pytest.mark.notices("gaps")
def test_half_a_place_is_a_missing_place(model):
    new = sales(20, 1)
    found = model.predict(new.assign(lat=np.nan))
    np.testing.assert_array_equal(found, model.predict(new.assign(lon=np.nan)))
    assert np.corrcoef(found, new["size"])[0, 1] > 0.8


def test_the_audit_finds_a_misplaced_row():
    table = sales()
    table.loc[5, PAIR] = 0
    said = str(nw.AutoKNNRegressor().fit(table, "price").audit())
    assert re.search(r"Far from .*\n  Row 5: 'lat/lon' is 0, 0; .* about 14,\d+ km away", said)


def test_the_report_shows_it_once(model, tmp_path):
    model.report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "lat/lon" in page and re.search(r"-37\.\d+, 14\d", page) and ">lat<" not in page
    assert list(model.describe()["columns"]) == ["lat/lon", "size", "price"]


def test_the_commands_fit_predict_and_inspect(run, model):
    sales().to_csv("sales.csv", index=False)
    assert "place, with lon" in run("inspect sales.csv")
    summary = json.loads(run("fit sales.csv -t price --model m --json"))
    assert summary["columns"] == {"lat/lon": "place", "size": "number", "price": "target"}
    sales(9, 1).to_csv("new.csv", index=False)
    run("predict m new.csv -o out.csv")
    np.testing.assert_allclose(pd.read_csv("out.csv")["prediction"], model.predict(sales(9, 1)))
    assert "km away" in run("explain m --set lat=-37.8 --set lon=145 --set size=0")
    assert "lat/lon" in run("fit sales.csv -t price --textbook --features size --location lat,lon")


def test_the_neighbors_command_measures_km(run):
    table, new = sales(50, east=180), sales(5, 1, east=180)
    table.to_csv("sales.csv", index=False)
    new.to_csv("new.csv", index=False)
    for options in ("--metric haversine", "--location lat lon --features lat --scale none"):
        run(f"neighbors sales.csv --query new.csv -k 1 -o out.csv {options}")
        found = pd.read_csv("out.csv")["distance"]
        np.testing.assert_allclose(found, km(new, table).min(axis=1), rtol=1e-6)
    table.rename(columns={"lat": "a"}).to_csv("unnamed.csv", index=False)
    assert "--location" in run("neighbors unnamed.csv --metric haversine", 2)
    run("neighbors unnamed.csv --metric haversine --location a lon")
    table.assign(lat=table["lat"].mask(table.index == 1)).to_csv("blank.csv", index=False)
    assert "line 3: 'lat' is missing" in run("neighbors blank.csv --metric haversine", 2)


@pytest.mark.parametrize("kind", [nw.AutoKNNRegressor, nw.KNNRegressor])
def test_dask_fits_and_predicts(kind):
    dask, dd = pytest.importorskip("dask"), pytest.importorskip("dask.dataframe")
    new, alone = sales(50, 1), kind(5, location=PAIR).fit(sales(), "price")
    with dask.config.set(scheduler="synchronous"):
        model = kind(5, location=PAIR).fit(dd.from_pandas(sales(), npartitions=3), "price")
        for each in (model, alone):
            found = each.predict(dd.from_pandas(new, npartitions=2)).compute()
            np.testing.assert_allclose(found, alone.predict(new))


@pytest.mark.notices("column_left_out", "codes_as_categories", "gaps", "other_units")
def test_comparable_houses_are_nearby_with_no_more_error(shared):
    table = pd.read_csv(shared / "data/varied/melbourne_housing.csv.gz", parse_dates=["Date"])
    table = table.rename(columns={"Lattitude": "lat", "Longtitude": "lon", "Price": "price"})
    new, table = table[: len(table) // 3], table[len(table) // 3 :]
    model = nw.AutoKNNRegressor().fit(table, "price")
    rows = model.kneighbors(new[:500], 10)[1]
    assert np.median(np.take_along_axis(km(new[:500], table), rows, axis=1)) <= 2
    assert np.std(model.predict(new) - new["price"]) <= error(table, new, as_number=PAIR)


def test_lateral_and_longitudinal_measurements_are_no_place(random):
    table = pd.DataFrame(random.normal(size=(100, 3)), columns=["lat_accel", "long_accel", "y"])
    assert nw.AutoKNNRegressor().fit(table, "y").describe()["columns"]["lat_accel"] == "number"


def test_a_place_in_a_review_list_can_be_blanked_but_not_cut_into_bands(random, tmp_path, capfd):
    table = pd.DataFrame(random.normal([-37.8, 145, 9], 0.1, (200, 3)), columns=["lat", "lon", "y"])
    table.loc[9, "lon"] = 14.5
    data, review, saved = (str(tmp_path / name) for name in ("t.csv", "review.csv", "model"))
    table.to_csv(data, index=False)
    assert main(["audit", data, "-t", "y", "--output", review]) == 0
    lines = pd.read_csv(review, dtype=str)
    lines.loc[(lines["row"] == "10") & (lines["column"] == "lat/lon"), "action"] = "blank"
    lines.to_csv(review, index=False)
    assert main(["fit", data, "-t", "y", "--corrections", review, "--model", saved]) == 0
    assert "blanked 2 cells" in capfd.readouterr().err
    with pytest.raises(nw.InputError, match="is a place, which has no bands"):
        nw.load(saved).actual_over_expected(by="lat/lon")


def test_a_wild_cell_leaves_a_found_pair_as_two_numbers_until_it_is_blanked(random):
    table = pd.DataFrame(random.normal([-37.8, 145, 9], 0.1, (100, 3)), columns=["lat", "lon", "y"])
    table.loc[9, "lon"] *= 1000
    with pytest.warns(nw.Notice, match="row 9: 'lon' is 14.*no angle"):
        assert "lon" in nw.AutoKNNRegressor().fit(table, "y").describe()["columns"]
    table.loc[9, "lon"] = np.nan
    assert "lat/lon" in nw.AutoKNNRegressor().fit(table, "y").describe()["columns"]
