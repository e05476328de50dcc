"""A value means the same whatever type holds it, and however many rows come with it."""

import datetime as dt
import itertools
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nearwise import InputError, KNNClassifier, KNNRegressor
from nearwise.data.frame import Frame
from nearwise.data.table import UNSEEN, Field

pytestmark = pytest.mark.brief_learning
# Each column has three values in turn, and then a gap. Twelve rows a value fit a `by` model.
CODES = np.tile(np.arange(4), 12)
Y = np.array([10.0, 20.0, 40.0, 80.0])[CODES] + np.arange(48) / 100
UNITS = ("s", "ms", "us", "ns")
ZONES = ("UTC", "Asia/Kolkata")
LIBRARIES = {pd.Series: pd.DataFrame, pl.Series: pl.DataFrame}


def held(values, arrow_types, pandas_types=(), polars_types=()):
    """The values in each of these types, by name: plain, as categories and in every library."""
    cells = [[*values, None][code] for code in CODES]
    columns = {"objects": pd.Series(cells, dtype=object)}
    for kind in arrow_types:
        array = pa.array(cells).cast(kind) if pa.types.is_floating(kind) else pa.array(cells, kind)
        columns[f"arrow {kind}"] = pa.chunked_array([array[:5], array[5:]])
        columns[f"pandas arrow {kind}"] = pd.Series(array, dtype=pd.ArrowDtype(kind))
        columns[f"polars {kind}"] = pl.Series(array)
        indices = pa.array(CODES, mask=CODES == 3)
        for ordered in (False, True):
            coded = pa.DictionaryArray.from_arrays(indices, array[:3], ordered=ordered)
            columns[f"dictionary {kind} {ordered}"] = coded
    for kind in pandas_types:
        columns[f"pandas {kind}"] = series = pd.Series(cells, dtype=kind)
        if kind != "float16":  # pandas has no such categories
            columns[f"category {kind}"] = series.astype("category")
            columns[f"ordered {kind}"] = series.astype("category").cat.as_ordered()
    return columns | {f"polars {kind}": pl.Series(cells, dtype=kind) for kind in polars_types}


MOMENTS = [
    dt.datetime(2020, 1, 1),
    dt.datetime(2020, 1, 1, 10, 30),
    dt.datetime(2021, 5, 6, 0, 0, 7),
]
FAMILIES = {
    "floats": held(
        [0.1, 2.0, 39.9],
        [pa.float16(), pa.float32(), pa.float64()],
        ["float16", "float32", "float64", "Float32", "Float64", "Sparse[float64]"],
    ),
    "decimals": held([Decimal("0.10"), Decimal("2.00"), Decimal("39.90")], [pa.decimal128(9, 2)]),
    "integers": held(
        [-3, 2, 10], [pa.int8(), pa.int64()], ["Int8", "Int64", "float32"], [pl.Int128]
    ),
    "long codes": held(
        [2**62 + 1, 2**62 + 2, 5], [pa.int64(), pa.uint64()], ["Int64"], [pl.Int128]
    ),
    "moments": held(MOMENTS, map(pa.timestamp, UNITS), [f"datetime64[{u}]" for u in UNITS]),
    "zones": held(
        [moment.replace(tzinfo=dt.UTC) for moment in MOMENTS],
        [pa.timestamp(unit, zone) for unit, zone in zip(("ms", "ns"), ZONES, strict=True)],
        [f"datetime64[us, {zone}]" for zone in ZONES],
    ),
    "dates": held([dt.date(2020, 1, d) for d in (1, 2, 30)], [pa.date32(), pa.date64()], ["M8[s]"]),
    "times": held(
        [dt.time(0), dt.time(9, 30), dt.time(17, 0, 1)], [pa.time32("s"), pa.time64("ns")]
    ),
    "durations": held(
        [dt.timedelta(seconds=seconds) for seconds in (-90, 3600, 200_000)],
        map(pa.duration, UNITS),
        [f"timedelta64[{unit}]" for unit in UNITS],
    ),
    "periods": held(pd.period_range("2020Q1", periods=3, freq="Q-MAR"), [], ["period[Q-MAR]"]),
    "intervals": held(pd.interval_range(0, 3), [], ["interval[float64, right]"]),
    "booleans": held([True, False, True], [], ["boolean"], [pl.Boolean]),
    "text": held(
        ["a", "B", "é"],
        [pa.string(), pa.large_string(), pa.string_view()],
        ["string"],
        [pl.Categorical, pl.Enum(["é", "a", "B"])],
    ),
}


def table(column):
    return LIBRARIES.get(type(column), pa.table)({"c": column, "x": np.arange(48) % 5 / 50})


@pytest.mark.parametrize("settings", [{}, {"categorical": ["c"]}, {"by": "c"}], ids=str)
@pytest.mark.parametrize("family", FAMILIES)
def test_one_row_is_predicted_as_it_is_among_many(family, settings):
    for name, column in FAMILIES[family].items():
        X = table(column)
        model = KNNRegressor(3, **settings).fit(X, Y)
        whole = model.predict(X)
        alone = np.concatenate([model.predict(X[row : row + 1]) for row in range(4)])
        assert_array_equal(alone, whole[:4], err_msg=name)
        assert_array_equal(model.predict(X[:7]), whole[:7], err_msg=name)
        if settings and family != "booleans":
            assert_allclose(whole[CODES < 3], Y[CODES < 3], atol=0.5, err_msg=name)


@pytest.mark.parametrize(
    "families", [*FAMILIES, "floats, decimals", "moments, zones"], ids=lambda names: names
)
def test_a_level_is_the_same_in_every_type_that_holds_it(families):
    tables = {
        (family, name): table(column)
        for family in families.split(", ")
        for name, column in FAMILIES[family].items()
    }
    trained = {Frame(X).column("c", as_levels=True).field: X for X in tables.values()}
    for (field, X), (name, other) in itertools.product(trained.items(), tables.items()):
        codes = Frame(X).column("c", as_levels=True).values
        assert len(field.levels) == (2 if families == "booleans" else 3)
        assert_array_equal(Frame(other).conform([field])[:, 0], codes, err_msg=f"{name} {field}")
        assert Frame(other[1:2]).conform([field])[0, 0] == codes[1], (name, field)


@pytest.mark.parametrize("family", ["floats", "moments", "durations", "periods"])
def test_categories_of_quantities_are_quantities_to_a_model_of_quantities(family):
    for name, column in FAMILIES[family].items():
        if name.startswith("category"):
            field, values = Frame(table(column.astype(column.cat.categories.dtype))).column("c")
            assert_array_equal(Frame(table(column)).conform([field])[:, 0], values, err_msg=name)


def test_levels_match_at_the_coarser_precision_and_only_where_that_leaves_no_doubt():
    def codes(trained, asked):
        field = Frame(trained[:, None]).column("x0", as_levels=True).field
        return Frame(asked[:, None]).conform([field])[:, 0].tolist()

    thirds = np.array([1 / 3, 2 / 3])
    narrow = thirds.astype(np.float32)
    assert codes(thirds, narrow) == codes(narrow, thirds) == codes(narrow, narrow.astype(float))
    assert codes(thirds, narrow) == [0, 1]
    assert codes(thirds, thirds + 1e-12) == [UNSEEN, UNSEEN]
    assert codes(np.array([1 / 3, 1 / 3 + 1e-12]), narrow[:1]) == [UNSEEN]


@pytest.mark.parametrize(
    ("family", "level"),
    [
        ("moments", "2020-01-01T10:30:00.000000000"),
        ("moments", "2020-01-01 10:30:00"),
        ("zones", "2020-01-01 16:00:00+05:30"),
        ("dates", "2020-01-02T00:00:00"),
        ("durations", "3600000000 microseconds"),
        ("durations", "0 days 01:00:00"),
        ("times", "09:30:00"),
        ("periods", "2019-07-01T00:00:00.000000"),
        ("periods", "2020Q2"),
        ("decimals", "2.00"),
    ],
)
def test_a_level_is_found_as_any_library_spelled_it_in_a_saved_model(family, level):
    field = Field("c", "category", ("other", level))
    for name, column in FAMILIES[family].items():
        for rows in (3, 48):
            codes = Frame(table(column)[:rows]).conform([field])[:3, 0]
            assert codes.tolist() == [UNSEEN, 1, UNSEEN], name


@pytest.mark.notices("rows_left_out")
@pytest.mark.parametrize("family", ["moments", "durations", "floats"])
def test_classes_of_any_type_are_recognised_in_scoring(family):
    X = CODES[:, None] * 1.0
    for name, y in FAMILIES[family].items():
        assert KNNClassifier(1).fit(X, y).score(X[:3], y[:3]) == 1, name


def test_columns_whose_labels_are_the_same_as_text_are_refused():
    clashing = pd.DataFrame(np.arange(96.0).reshape(48, 2), columns=[1, "1"])
    fine = clashing.set_axis(["1", "b"], axis=1)
    model = KNNRegressor(1).fit(fine, Y)
    for call in (
        lambda: KNNRegressor(1).fit(clashing, Y),
        lambda: KNNRegressor(1).fit({1: Y, "1": Y}, Y),
        lambda: KNNRegressor(1).fit(fine, clashing),
        lambda: model.predict(clashing.assign(b=0.0)),
    ):
        with pytest.raises(InputError, match="More than one column is called 1, '1'"):
            call()
    with pytest.raises(InputError, match="More than one column is called 'b'"):
        model.predict(pa.table([Y, Y, Y], names=["1", "b", "b"]))
