import http.client
import json
import threading
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest

import nearwise as nw
from nearwise.app import guards
from nearwise.app.service import service
from nearwise.cli import main


class Client(NamedTuple):
    port: int

    def __call__(self, body=None, path="/predict", **headers):
        """The status and the JSON of a GET, or of a POST of a dict or of bytes."""
        headers = {"content-type": "application/json"} | {
            name.replace("_", "-"): value for name, value in headers.items()
        }
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            sent = json.dumps(body, default=str) if isinstance(body, dict) else body
            connection.request("GET" if body is None else "POST", path, sent, headers)
            response = connection.getresponse()
            return response.status, json.load(response)

    def table(self, rows, **wanted):
        status, answer = self({"rows": rows, **wanted})
        assert status == 200, answer
        return pl.DataFrame(answer["predictions"])


@contextmanager
def running(app):
    with guards.listen(guards.Access(), 0) as listener:
        server = guards.server(app)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield Client(listener.getsockname()[1])
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def serve():
    """Serve an estimator on a free loopback port, whatever host `access` names."""
    with ExitStack() as stack:

        def serve(model, access=None, **options):
            app = service(model._model, access or guards.Access(), **options)
            return stack.enter_context(running(app))

        yield serve


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """The model file of a European table."""
    folder, random = tmp_path_factory.mktemp("served"), np.random.default_rng(0)
    lines = ["price;share;day;zip;kind;insured;cost"]
    for price in random.uniform(1000, 9000, 300):
        written = f"{price:,.2f} €".translate(str.maketrans(",.", ".,"))
        share, day = random.integers(1, 60), random.integers(1, 29)
        cells = [written, f"{share}%", f"{day:02}/03/2024", random.choice(["01234", "56789"])]
        cells += [random.choice(["Van", "Car"]), random.choice(["true", "false"])]
        lines.append(";".join([*cells, f"{price / 100 + share + day:.0f}"]))
    (folder / "sales.csv").write_text("\n".join(lines), encoding="utf-8")
    words = ["--target=cost", "--textbook", "--missing=-999", f"--model={folder / 'm.nearwise'}"]
    assert main(["fit", str(folder / "sales.csv"), *words]) == 0
    return folder / "m.nearwise"


@pytest.fixture(scope="module")
def client(serve, saved):
    return serve(nw.load(saved))


@pytest.fixture
def row():
    typed = {"price": 2345.5, "share": 0.12, "day": "2024-03-02", "zip": "01234"}
    return typed | {"kind": "Van", "insured": True}
