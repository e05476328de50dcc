"""Files that declare their types: those of dataframes, of Weka, R and SPSS."""

import bz2
import gzip
import io
import lzma
from datetime import UTC, date, datetime, timedelta, timezone
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nearwise import InputError, KNNRegressor, read_table
from nearwise.io import read, read_batches

SAMPLES = Path(__file__).parents[1] / "files"


@pytest.fixture(scope="module")
def frame():
    random, rows = np.random.default_rng(0), 120
    india = timezone(timedelta(minutes=330))
    hours = pd.to_timedelta(random.integers(0, 9000, rows), "h")
    return pd.DataFrame(
        {
            "x": random.normal(size=rows).round(6),
            "count": random.integers(0, 50, rows),
            "town": random.choice(["Ayr", "Bath", "Cork"], rows),
            "open": random.random(rows) > 0.5,
            "seen": pd.Timestamp("2023-01-01") + hours,
            "y": random.normal(size=rows).round(6),
            "size": pd.Categorical.from_codes(random.choice([0, 1, 3], rows), list("SMLX"), True),
            "shop": pd.Categorical(random.choice([1, 2, 10], rows)),
            "grade": pd.Categorical(random.choice([1, 2, 10], rows), ordered=True),
            "local": pd.Timestamp("2023-01-01", tz=india) + hours[::-1],
            "month": pd.period_range("2001-01", periods=rows, freq="M")[random.permutation(rows)],
        },
        random.permutation(rows),
    )


def save_xlsx(frame, path):
    frame.to_excel(path, index=False)


def save_csv(frame, path):
    frame.to_csv(path, index=False)


@pytest.mark.parametrize(
    ("name", "save", "typed"),
    [
        ("a.parquet", pd.DataFrame.to_parquet, 11),
        ("a.arrow", pd.DataFrame.to_feather, 11),
        ("a.xlsx", save_xlsx, 6),
        ("a.csv", save_csv, 6),
    ],
)
def test_a_saved_dataframe_gives_the_same_model(frame, tmp_path, name, save, typed):
    frame = frame.iloc[:, :typed]
    save(frame, tmp_path / name)
    table = read_table(tmp_path / name)
    direct = KNNRegressor(n_neighbors=5).fit(frame.drop(columns="y"), frame["y"])
    saved = KNNRegressor(n_neighbors=5).fit(table.drop("y"), table["y"])
    assert table.columns == list(frame)
    np.testing.assert_allclose(saved.training_predictions_, direct.training_predictions_)
    np.testing.assert_allclose(saved.predict(frame), direct.predict(table))


@pytest.mark.parametrize("frequency", ["Y", "Q", "M", "W", "D", "h", "min"])
def test_a_period_is_its_start(reading, frequency):
    periods = pd.Series([pd.Period("2024-05-17 10:30", frequency), None])
    table = reading(periods.to_frame("p").to_parquet()).table
    assert table["p"].to_list() == [periods[0].start_time, None]


def test_sparks_timestamps_reach_the_year_9999(tmp_path):
    table = pa.table({"until": [datetime(9999, 12, 31), datetime(1500, 1, 1)]})
    path = tmp_path / "a.parquet"
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)
    for found in (read(path), *read_batches(path)):
        assert found.table["until"].to_list() == table["until"].to_pylist()


def test_any_offset_keeps_its_instant(reading):
    moment = datetime(2024, 1, 1, tzinfo=timezone(-timedelta(minutes=210)))
    assert reading(pd.DataFrame({"t": [moment]}).to_parquet()).table.item() == moment


def test_polars_own_order_is_kept(reading):
    table = pl.DataFrame({"a": ["hi", "lo"]}, {"a": pl.Enum(["lo", "mid", "hi"])})
    table.write_parquet(file := io.BytesIO())
    assert reading(file.getvalue()).table.schema == table.schema


@pytest.mark.parametrize(
    ("keys", "values"),
    [
        (["01234", "A1"], ["01234", "A1"]),
        (["1.5", "a%2Fb"], ["1.5", "a/b"]),
        (["1", "2.5", "__HIVE_DEFAULT_PARTITION__"], [1, 2.5, None]),
        (["2024-01-31"], [date(2024, 1, 31)]),
    ],
)
def test_a_folders_key_has_one_type(tmp_path, keys, values):
    for key in keys:
        pl.DataFrame({"x": [1]}).write_parquet(tmp_path / f"key={key}/0.parquet", mkdir=True)
    assert pl.concat(part.table for part in read_batches(tmp_path))["key"].to_list() == values


@pytest.mark.parametrize("part", ["", "key=1"])
@pytest.mark.parametrize("log", ["_delta_log/0.json", "metadata/v1.metadata.json"])
def test_a_folder_that_keeps_removed_rows_is_refused(tmp_path, log, part):
    pl.DataFrame({"x": [1]}).write_parquet(tmp_path / "key=1/0.parquet", mkdir=True)
    (tmp_path / log).parent.mkdir()
    (tmp_path / log).touch()
    with pytest.raises(InputError, match="rows that were deleted"):
        next(read_batches(tmp_path / part))


def test_arff_has_its_declared_types(reading):
    table = read_table(SAMPLES / "small.arff")
    assert table.shape == (40, 3) and table.dtypes == [pl.Float64, pl.Float64, pl.Categorical]
    text = (
        "% A long comment\n" * 999 + "@RELATION two words\n@ATTRIBUTE\t'the size'\tINTEGER [1,9]\n"
        "@attribute class{0, 1} % remark\n@attribute name string\n"
        '@attribute day date "yyyy-MM-dd"\n@DATA\n'
        "3, 0, 'Süd, a', 2024-01-31\n% remark\n?,1,?,?\n{1 1, 2 b, 3 2024-02-01}\n"
    )
    assert reading(text.replace("\n", "\r\n")).table.to_dict(as_series=False) == {
        "the size": [3, None, 0],
        "class": ["0", "1", "1"],
        "name": ["Süd, a", None, "b"],
        "day": [date(2024, 1, 31), None, date(2024, 2, 1)],
    }
    with pytest.raises(InputError, match=r"line 1010: .*bad nominal value.*4,2,c"):
        reading(text + "4,2,c,?\n")
    loose = reading(text + "4 1\t'5% off' , ?, % remark\n").table
    assert loose.row(-1) == (4, "1", "5% off", None)


@pytest.mark.parametrize("packer", [None, gzip, bz2, lzma])
@pytest.mark.parametrize("suffix", ["rds", "rda"])
def test_rs_files_are_read(tmp_path, suffix, packer):
    """The sample was saved by R: see files/visits.R."""
    pytest.importorskip("rdata")
    raw = gzip.decompress((SAMPLES / f"visits.{suffix}").read_bytes())
    (path := tmp_path / "data").write_bytes(packer.compress(raw) if packer else raw)
    table = read(path).table
    assert table.schema["size"] == pl.Enum(["low", "mid", "high"])
    assert table.row(1) == ("b", *[None] * 11)
    assert table.row(0, named=True) == {
        "column 1": "a",
        "x": 1.5,
        "n": 2,
        "open": True,
        "town": "Süd",
        "shop": "10",
        "size": "high",
        "day": date(2024, 1, 31),
        "seen": datetime(2024, 1, 31, 9, tzinfo=UTC),
        "wait": timedelta(minutes=90),
        "band.1": 0.5,
        "band.2": 2.5,
    }


def test_one_of_several_data_frames_is_chosen_as_a_sheet():
    pytest.importorskip("rdata")
    assert "'other'" in str(read(SAMPLES / "visits.rda").notes[0])
    assert read_table(SAMPLES / "visits.rda", sheet="other").rows() == [(1,), (2,), (3,)]


@pytest.mark.parametrize(
    ("name", "start", "advice"),
    [
        ("a.jmp", b"\xff\xff\0\0\7\0", "JMP.*Export"),
        ("a.MPX", b"PK\3\4", "Minitab.*Save Worksheet As"),
        ("a.mtw", b"\xd0\xcf\x11\xe0", "Minitab"),
        ("a.db", b"SQLite format 3\0", "SQLite.*CSV"),
    ],
)
def test_a_format_that_is_not_read_is_named(tmp_path, name, start, advice):
    (tmp_path / name).write_bytes(start + bytes(99))
    for attempt in (read_table, lambda path: next(read_batches(path))):
        with pytest.raises(InputError, match=advice):
            attempt(tmp_path / name)


def test_a_labelled_quantity_stays_a_number():
    pytest.importorskip("pyreadstat")
    found = read(SAMPLES / "one-label.sav")
    assert (found.table["months"] == 0).sum() == 5
    assert "--missing 'no experience'" in str(found.notes[0])
    assert read_table(SAMPLES / "one-label.sav", missing="no experience")["months"].count() == 55
    assert read_table(SAMPLES / "whole-classes.sav")["late"].dtype == pl.Int64


def test_an_ordinal_variable_keeps_its_order_and_a_scale_its_numbers(tmp_path):
    write = pytest.importorskip("pyreadstat").write_sav
    table = pl.DataFrame({"pain": [10.0, 2, 1, 9, 2], "agree": [1.0, 2, 3, 4, 5]})
    labels = {"pain": {1: "no", 2: "mild", 9: "?", 10: "bad"}, "agree": {1: "not", 5: "fully"}}
    about = {"variable_value_labels": labels, "variable_measure": {"pain": "ordinal"}}
    write(table, path := tmp_path / "a.sav", **about)
    found = read(path)
    assert found.table.schema == {"pain": pl.Enum(["no", "mild", "bad"]), "agree": pl.Int64}
    write(table[:1], path, **about)  # In one row, every value has a label.
    assert read(path, expected=found.formats).table.rows() == [("bad", 1)]
