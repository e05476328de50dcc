import json
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.request import ProxyHandler, build_opener

import numpy as np
import polars as pl
import pytest

import nearwise as nw
from nearwise.app.messages import MAX_ROWS


@pytest.mark.parametrize("count", [1, 30])
def test_the_numbers_are_pythons(client, saved, count):
    model, new = nw.load(saved), nw.read_table(saved.with_name("sales.csv"), as_text="zip")[:count]
    assert client.table(new.to_dicts()).to_dict(as_series=False) == {
        "prediction": model.predict(new).tolist()
    }
    found = client.table(new.to_dicts(), interval=0.8, upper=100, checks=True)
    assert (found["lower", "upper"].to_numpy() == model.predict_interval(new, 0.8)).all()
    assert list(found["probability_out_of_spec"]) == list(model.predict_out_of_spec(new, upper=100))
    assert found["dominated"].equals(model.explain(new).checks["dominated"])


def test_classes_rates_targets_and_arrays(serve, random):
    X = random.uniform(1, 2, (200, 3))
    table = pl.DataFrame(X, ["a", "b", "years"]).with_columns(n=random.poisson(3 * X[:, 0]))
    rows = table[:5].to_dicts()

    model = nw.KNNClassifier(9).fit(table["a", "b"], np.where(table["n"] > 4, "many", "few"))
    found = serve(model).table(rows, interval=0.7)
    assert list(found["prediction"]) == list(model.predict(rows))
    chances = found["probability_few", "probability_many"].to_numpy()
    assert (chances == model.predict_proba(rows)).all()
    sets = [model.classes_[members].tolist() for members in model.predict_set(rows, 0.7)]
    assert found["prediction_set"].to_list() == sets

    model = nw.AutoKNNRegressor(exposure="years").fit(table, "n")
    np.testing.assert_allclose(serve(model).table(rows)["rate"], model.predict(rows) / X[:5, 2])

    model = nw.KNNRegressor(9).fit(table, ["n", "b"])
    found = serve(model).table(rows)["prediction_n", "prediction_b"]
    assert (found.to_numpy() == model.predict(rows)).all()

    model = nw.KNNRegressor(9, features=[0, 2]).fit(X, table["n"])
    found = serve(model).table([{"x2": X[0, 2], "x0": str(X[0, 0])}])
    assert found["prediction"][0] == model.predict(X[:1])[0]


def test_cells_are_read_as_the_training_file_was(client, row):
    written = {"price": "2.345,50 €", "share": "12%", "day": "02/03/2024", "zip": 1234}
    written |= {"kind": " van ", "insured": "yes", "unused": {"any": ["thing"]}}
    assert client.table([written, row])["prediction"].n_unique() == 1
    blanks = [row | {"price": blank} for blank in (None, "", "n/a", -999, "-999")]
    status, answer = client({"rows": blanks})
    assert status == 200 and len({each["prediction"] for each in answer["predictions"]}) == 1
    assert [(each["kind"], each["columns"]) for each in answer["notices"]] == [("gaps", ["price"])]
    assert client({"rows": []}) == (200, {"predictions": []})


def test_malformed_requests_get_the_place_and_the_reason(client, row):
    for body, status, message in [
        (b"{", 400, "JSON"),
        (b'{"rows": [{"a": "\xff"}]}', 400, "JSON"),
        (b'{"rows": [{"a": ' + b"[" * 100_000, 400, "JSON"),
        (b'{"rows": [{"price": NaN}]}', 400, "JSON"),
        (b"[]", 422, "Expected `object`"),
        ({"rows": [row], "intervals": 0.9}, 422, "intervals"),
        ({"rows": [row], "interval": 90}, 422, "interval"),
        ({"rows": [row], "lower": 2, "upper": 1}, 422, "above the upper limit"),
        ({"rows": [{}] * (MAX_ROWS + 1)}, 422, str(MAX_ROWS)),
        ({"rows": [{"prize": 1}]}, 422, "Did you mean 'prize'"),
        ({"rows": [row, row | {"price": "dear"}]}, 422, "rows[1]: 'price' holds 'dear'"),
        ({"rows": [row | {"price": [1]}]}, 422, "rows[0]: 'price' holds a list"),
        ({"rows": [row | {"price": 1e300}]}, 422, "too large"),
        ({"rows": [row | {"day": "2024-02-30"}]}, 422, "'2024-02-30'"),
    ]:
        found, answer = client(body)
        assert found == status and message in answer["error"], answer
    assert client({"rows": [row]}, content_type="text/plain")[0] == 415
    assert [client(path=path)[0] for path in ("/predict", "/docs", "/health")] == [405, 404, 200]


def test_training_rows_are_shown_only_if_asked_for(client, serve, saved, row):
    assert client({"rows": [row]}, "/explain")[0] == 404
    assert "Van" not in json.dumps(client(path="/openapi.json")[1])
    model = nw.load(saved)
    status, answer = serve(model, show_rows=True)({"rows": [row], "max_listed": 2}, "/explain")
    assert status == 200
    assert answer["neighbors"][0]["row"] == model.kneighbors([row], 1)[1][0, 0] + 1


def test_eight_clients_get_their_own_answers_and_notices(client, row):
    def ask(number):
        return client({"rows": [row | {"price": None if number % 2 else 1000 + number}] * number})

    numbers = [1, 2, 7, 8, 9, 20] * 8
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(ask, numbers))
    assert answers == [ask(number) for number in numbers]
    assert [("notices" in answer) for _, answer in answers] == [n % 2 == 1 for n in numbers]


@pytest.mark.parametrize("count", [1, 50])
def test_a_slow_request_stalls_neither_health_nor_other_rows(serve, random, count):
    is_slow, began, may_end = threading.Event(), threading.Event(), threading.Event()

    def weights(distances):
        if is_slow.is_set():
            is_slow.clear()
            began.set()
            may_end.wait()
        return np.ones_like(distances)

    X = random.normal(size=(40, 1))
    client = serve(nw.KNNRegressor(3, weights=weights).fit(X, X[:, 0]))
    is_slow.set()
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(client, {"rows": [{"x0": 0}] * count})
        try:
            assert began.wait(60)
            assert client(path="/health")[0] == client({"rows": [{"x0": 1}]})[0] == 200
            assert not slow.done()
        finally:
            may_end.set()
    assert slow.result()[0] == 200


def test_schemathesis_finds_no_server_error_and_no_undescribed_answer(serve, saved, tmp_path):
    pytest.importorskip("schemathesis")
    url = f"http://127.0.0.1:{serve(nw.load(saved), show_rows=True).port}/openapi.json"
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    words = [url, f"--checks={checks}", "--phases=fuzzing", "--max-examples=15", "--seed=0"]
    command = [sys.executable, "-m", "schemathesis.cli", "run", *words]
    environment = os.environ | {"NO_PROXY": "127.0.0.1"}
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


def test_the_command_serves_until_it_is_stopped(saved):
    command = [sys.executable, "-m", "nearwise", "serve", saved, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", process.stderr.readline())[0]
            with build_opener(ProxyHandler({})).open(f"{url}/health") as response:
                assert json.load(response) == {"status": "ok"}
                assert response.headers["X-Content-Type-Options"] == "nosniff"
        finally:
            process.terminate()
        assert process.stderr.read() == ""


def test_no_other_command_loads_the_framework():
    code = "import sys, nearwise.cli; assert not {'starlette', 'uvicorn'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
