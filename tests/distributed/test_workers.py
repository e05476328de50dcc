"""On a real cluster of separate worker processes."""

import gc
import json
import os
import signal
import socket

import numpy as np
import polars as pl
import pytest

import nearwise as nw
from nearwise.cli import main
from nearwise.model_file import load, save

dd = pytest.importorskip("dask.dataframe")
pd = pytest.importorskip("pandas")
distributed = pytest.importorskip("distributed")

FEATURES = ["age", "size", "region"]


@pytest.fixture(scope="module")
def client():
    # Dask always serves a few health pages. These addresses keep them on loopback too.
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def test_the_cluster_listens_on_loopback_only(client):
    import psutil

    processes = [psutil.Process(pid) for pid in (os.getpid(), *client.run(os.getpid).values())]
    sockets = [each for process in processes for each in process.net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}


@pytest.mark.notices("gaps", "rows_left_out")
def test_the_commands_give_the_single_machines_answers(client, claims, tmp_path, capsys):
    table, new = claims(600)[[*FEATURES, "cost"]], claims(200, 1)
    dd.from_pandas(table, 3).to_parquet(tmp_path / "train", write_index=False)
    new.to_parquet(tmp_path / "new.parquet")
    plain = nw.KNNRegressor().fit(table, "cost")
    plain.save(tmp_path / "file")

    def run(*arguments):
        assert main([*map(str, arguments), "--scheduler", client.scheduler.address]) == 0
        return capsys.readouterr().out

    options = "--target", "cost", "--textbook", "--model", tmp_path / "folder"
    assert "596 rows in 3 partitions" in run("fit", tmp_path / "train", *options)
    for model in (tmp_path / "folder", tmp_path / "file"):
        run("predict", model, tmp_path / "new.parquet", "--output", tmp_path / "out.csv")
        predictions = pd.read_csv(tmp_path / "out.csv")["prediction"]
        np.testing.assert_allclose(predictions, plain.predict(new), rtol=1e-9)
        scores = json.loads(run("evaluate", model, tmp_path / "new.parquet", "--json"))["scores"]
        assert scores["rase"] == pytest.approx(plain.evaluate(new)["rase"])


def as_exported(rows, seed):
    """Mostly text, in which no stretch of rows shows how the whole is to be read."""
    random, row = np.random.default_rng(seed), np.arange(rows)
    late = row >= rows * 2 / 3
    day, month = random.integers(1, np.where(late, 29, 13)), random.integers(1, 13, rows)
    size = np.where(late, random.uniform(0, 9, rows).round(2), random.integers(0, 9, rows))
    region = random.choice(["North", "South", "N/A"], rows)
    cost = month + size + 5 * (region == "North") + random.normal(size=rows)

    def with_gaps(values, gap="N/A"):
        return [gap if random.random() < 0.05 else value for value in values]

    return pl.DataFrame(
        {
            "policy": [f"P{number:05}" for number in row],
            "start": with_gaps(f"{d:02}/{m:02}/2023" for d, m in zip(day, month, strict=True)),
            " size ": with_gaps(f"{value:g}" for value in size),
            "region": np.where(late & (region == "North"), "NORTH ", region),
            "share": with_gaps(f"{value}%" for value in random.integers(1, 99, rows)),
            "zone": with_gaps(map(str, random.integers(1, 4, rows))),
            "insured": with_gaps(random.choice(["TRUE", "FALSE"], rows).tolist()),
            "hour": with_gaps(f"{hour}:30" for hour in random.integers(0, 24, rows)),
            "wait": with_gaps(f"{hours}:15:00" for hours in random.integers(0, 24 + 50 * late)),
            "remark": ["N/A"] * rows,
            "cars": with_gaps(random.integers(0, 4, rows).tolist(), None),
            "renewed": pl.Series(random.integers(19000, 19900, rows)).cast(pl.Date),
            "fee": pl.Series(random.integers(0, 900, rows) / 4).cast(pl.Decimal(9, 2)),
            "plan": pl.Series(random.choice(["a", "b", "c"], rows), dtype=pl.Enum(["c", "a", "b"])),
            "cost": with_gaps(f"{value:.2f}" for value in cost),
            "large": with_gaps((cost > 12).astype(int).tolist(), None),
        }
    )


@pytest.fixture
def exports(client, tmp_path, monkeypatch, capsys):
    """Runs a command here or on the cluster, beside one table as a file and as a folder."""
    monkeypatch.chdir(tmp_path)
    table = as_exported(600, 0)
    table.write_parquet("train.parquet")
    as_exported(90, 1).write_parquet("new.parquet")
    (tmp_path / "train").mkdir()
    for number, part in enumerate([*table.iter_slices(200), table.clear()]):
        part.write_parquet(f"train/part.{number}.parquet")

    def run(command, cluster=True, status=0):
        scheduler = ["--scheduler", client.scheduler.address] if cluster else []
        ended, printed = main([*command.split(), *scheduler]), capsys.readouterr()
        assert ended == status, printed.err
        return printed.err if status else printed

    return run


@pytest.mark.parametrize(
    ("options", "sampled"),
    [
        ("-t cost --exclude large --textbook", False),
        ("-t cost --exclude large", False),
        ("-t cost --exclude large --textbook --keep-case", False),
        (
            "-t large --exclude cost --textbook --missing 3 --as-text cars --as-date start",
            False,
        ),
        ("-t cost --exclude large --textbook -k 5", True),
    ],
)
def test_parquet_is_typed_as_on_one_machine(exports, request, options, sampled):
    from nearwise.distributed import folder

    if sampled:
        request.getfixturevalue("small_samples")
    exports(f"fit train.parquet {options} --model file", cluster=False)
    exports(f"fit train {options} --model folder")
    here, there = load("file"), folder.load("folder").fits
    assert there.table.fields == here.table.fields
    assert there.table.column("start").field.kind == "date"
    assert repr(there.responses[0].classes) == repr(here.responses[0].classes)
    here.fits[0].reduces = False  # a partitioned model has no reduced models for rows with gaps
    save(here, "file")
    exports("predict file new.parquet -o here.csv", cluster=False)
    exports("predict folder new.parquet -o there.csv")
    expected, predicted = (pl.read_csv(name)["prediction"] for name in ("here.csv", "there.csv"))
    np.testing.assert_allclose(predicted, expected, rtol=1e-6)


@pytest.mark.parametrize("writer", ["pandas", "polars"])
def test_an_ordered_category_is_typed_as_on_one_machine(exports, writer):
    from nearwise.distributed import folder

    levels, random = ["low", "mid", "unused", "high"], np.random.default_rng(0)
    grades = random.choice(["low", "mid", "high"], 60)
    if writer == "pandas":
        table = pd.DataFrame({"grade": pd.Categorical(grades, levels, ordered=True)})
        table.assign(y=random.random(60)).to_parquet("grades.parquet")
    else:
        table = {"grade": pl.Series(grades, dtype=pl.Enum(levels)), "y": random.random(60)}
        pl.DataFrame(table).write_parquet("grades.parquet")
    exports("fit grades.parquet -t y --textbook --model file", cluster=False)
    exports("fit grades.parquet -t y --textbook --model folder")
    [field] = folder.load("folder").fits.table.fields
    assert (field,) == load("file").table.fields
    assert field.kind == "ordered"


def test_a_cell_outside_the_sample_gets_its_row_and_a_remedy_that_works(exports, small_samples):
    row = min(set(range(400, 600)) - set(np.random.default_rng(0).choice(600, 400, replace=False)))
    part = pl.read_parquet("train/part.2.parquet")
    part[row - 400, "start"] = "soon"
    part.write_parquet("train/part.2.parquet")
    error = exports("fit train -t cost --textbook", status=2)
    assert f"row {row + 1}: 'start' holds 'soon'" in error and "--missing soon" in error
    exports("fit train -t cost --textbook --missing soon")


def test_the_advice_of_a_fit_on_the_cluster_works(exports):
    table = pl.read_parquet("train.parquet").drop("policy")
    pl.concat([table, table]).write_parquet("twice.parquet")
    fit = "fit twice.parquet -t cost --textbook -k 1 --json"
    assert "--ties random. Leave that out" in exports(f"{fit} --ties random", status=2)
    assert "--report needs the model on one" in exports(f"{fit} --report page.html", status=2)
    assert "--copies count" in exports(fit).err
    assert json.loads(exports(f"{fit} --copies count").out)["scores"]["rase"] == 0


def test_urls_reach_dask_unchanged(exports, tmp_path, monkeypatch):
    asked, read = [], dd.read_parquet
    monkeypatch.setattr(dd, "read_parquet", lambda url, **k: asked.append(url) or read(url, **k))
    train, new = (tmp_path / "train").as_uri(), (tmp_path / "new.parquet").as_uri()
    exports(f"fit {train} -t cost --textbook --model folder")
    assert exports(f"predict folder {train}").out == exports("predict folder train.parquet").out
    assert exports(f"evaluate folder {new}").out == exports("evaluate folder new.parquet").out
    assert asked == [train, train, new]
    assert "also an input" in exports(f"predict folder {new} -o new.parquet", status=2)
    assert f"Cannot read {new}x" in exports(f"predict folder {new}x", status=2)


def test_the_commands_refuse_plainly(client, tmp_path, capsys):
    (tmp_path / "table.csv").write_text("x,y\n1,2\n")
    fit = ["fit", str(tmp_path / "table.csv"), "--target", "y", "--scheduler"]
    assert main([*fit, client.scheduler.address]) == 2
    assert "as Parquet" in capsys.readouterr().err
    assert main(["predict", str(tmp_path), fit[1], "--interval", "0.9"]) == 2
    assert "--interval needs the model on one machine" in capsys.readouterr().err


def test_an_address_without_a_scheduler_is_a_clear_error(monkeypatch):
    from nearwise.distributed import tasks

    monkeypatch.setattr(tasks, "PATIENCE", 0.2)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # and never listens
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        with pytest.raises(nw.InputError, match="Cannot reach"), tasks.connected(address):
            pass


@pytest.mark.notices("rows_left_out")
def test_a_worker_killed_midway_changes_nothing(client, claims, small_samples, tmp_path):
    table, new = claims(3000), claims(400, 1)
    expected = nw.KNNRegressor(7, features=FEATURES).fit(table, "cost").predict(new)
    model = nw.KNNRegressor(7, features=FEATURES).fit(dd.from_pandas(table, 6), "cost")
    pids = client.run(os.getpid)
    holders = client.who_has(distributed.futures_of(model._model._partitioned.model.shards))
    victim, mark = pids[next(iter(holders.values()))[0]], tmp_path / "killed"
    assert os.getpid() not in pids.values()

    def kill_once(part, partition_info=None):
        if partition_info["number"] == 2 and not mark.exists():
            mark.touch()
            os.kill(victim, signal.SIGKILL)
        return part

    lazy = dd.from_pandas(new, 4).map_partitions(kill_once, meta=new[:0])
    np.testing.assert_allclose(model.predict(lazy).compute(), expected, rtol=1e-9)
    assert mark.exists() and victim not in client.run(os.getpid).values()
    np.testing.assert_allclose(model.predict(new), expected, rtol=1e-9)


@pytest.mark.notices("rows_left_out")
def test_a_lazy_prediction_outlives_its_model(client, claims):
    data = dd.from_pandas(claims(100), 2)
    lazy = nw.KNNRegressor(3, features=FEATURES).fit(data, "cost").predict(data)
    gc.collect()
    client.submit(len, "after the releases").result()
    assert len(lazy.compute()) == 100


@pytest.mark.notices("gaps", "rows_left_out")
def test_an_ordinary_model_predicts_on_the_workers(client, claims):
    table = claims(300)
    model = nw.KNNClassifier(3, features=FEATURES).fit(table, "kind")
    shares = model.predict_proba(dd.from_pandas(table, 3)).compute()
    np.testing.assert_allclose(shares, model.predict_proba(table))
