import http.client
import json
import shutil
import socket
import subprocess
import threading
import time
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


class Firefox:
    """Driven over Marionette, its own protocol, since Playwright drives only a build of its own."""

    PATIENCE = 300  # seconds, since the first fit may compile the kernels

    def __init__(self, folder):
        self._folder = folder
        port = int(self.wait_for("MarionetteActivePort").read_text())
        with socket.create_connection(("127.0.0.1", port), self.PATIENCE + 10) as connection:
            self._stream = connection.makefile("rwb")
        self._receive()
        self.ask("NewSession", timeouts={"implicit": 1000 * self.PATIENCE})

    def ask(self, command, **arguments):
        message = json.dumps([0, 1, f"WebDriver:{command}", arguments]).encode()
        self._stream.write(b"%d:%b" % (len(message), message))
        self._stream.flush()
        *_, error, result = self._receive()
        assert not error, error
        return result

    def find(self, xpath):
        [element] = self.ask("FindElement", using="xpath", value=xpath)["value"].values()
        return element

    def click(self, xpath):
        self.ask("ElementClick", id=self.find(xpath))

    def type(self, xpath, text):
        self.ask("ElementSendKeys", id=self.find(xpath), text=str(text))

    def wait_for(self, pattern):
        """A file that Firefox writes, such as a download."""
        for _ in range(10 * self.PATIENCE):
            for path in self._folder.glob(pattern):
                if path.stat().st_size:
                    return path
            time.sleep(0.1)
        raise TimeoutError(pattern)

    def _receive(self):
        size = b""
        while (digit := self._stream.read(1)).isdigit():
            size += digit
        return json.loads(self._stream.read(int(size)))


@pytest.fixture
def firefox(tmp_path):
    if not (program := shutil.which("firefox-esr")):
        pytest.skip("needs firefox-esr on PATH")
    wanted = {"marionette.port": 0, "browser.download.folderList": 2}
    wanted |= {"browser.download.dir": str(tmp_path)}
    lines = [f'user_pref("{name}", {json.dumps(value)});' for name, value in wanted.items()]
    (tmp_path / "user.js").write_text("\n".join(lines))
    command = [program, "--headless", "--marionette", "--no-remote", "--profile", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            yield Firefox(tmp_path)
        finally:
            process.terminate()
