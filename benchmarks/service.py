"""What `nearwise serve` costs beside an empty endpoint, and how it bears eight clients.

    python benchmarks/service.py [--seconds 60]

Each server is a process of its own on loopback. The client is the standard library's.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import polars as pl
import psutil
from markdown_tables import print_table

ROWS, CLIENTS, ROUNDS, REQUESTS = 10_000, 8, 10, 100
EMPTY_SERVER = """
import sys
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route
from nearwise.app.guards import Access, listen, run

async def awaited(request):
    return JSONResponse({})

def threaded(request):
    return JSONResponse({})

routes = [Route(f"/{each.__name__}", each, methods=["POST"]) for each in (awaited, threaded)]
listener = listen(Access(), 0)
print(Access().url(listener), file=sys.stderr, flush=True)
run(Starlette(routes=routes), listener)
"""


@contextmanager
def started(*arguments):
    """A server's process and port."""
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            found = (re.search(r"http://127\.0\.0\.1:(\d+)", line) for line in process.stderr)
            yield psutil.Process(process.pid), int(next(filter(None, found))[1])
        finally:
            process.terminate()


def post(connection, path, body):
    connection.request("POST", path, body, {"Content-Type": "application/json"})
    response = connection.getresponse()
    response.read()
    return response.status


def saved_model(folder):
    import nearwise as nw

    random = np.random.default_rng(0)
    X = random.normal(size=(ROWS, 8))
    table = pl.DataFrame(X).with_columns(
        line=random.choice(list("ABC"), ROWS), shift=random.choice(["day", "night"], ROWS)
    )
    y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] + (table["line"] == "B").to_numpy()
    nw.AutoKNNRegressor().fit(table, y + random.normal(0, 0.3, ROWS)).save(folder / "m.nearwise")
    return folder / "m.nearwise", table[:200].to_dicts()


def latencies(requests):
    """Each request's median seconds. They take turns, so that noise falls on all alike."""
    times = {name: [] for name in requests}
    for _ in range(ROUNDS):
        for name, (port, path, body) in requests.items():
            with closing(HTTPConnection("127.0.0.1", port)) as connection:
                for _ in range(REQUESTS):
                    start = time.perf_counter()
                    assert post(connection, path, body) == 200
                    times[name].append(time.perf_counter() - start)
    return {name: statistics.median(each) for name, each in times.items()}


def load(port, bodies, seconds):
    """The statuses that the clients get in so long."""

    def client(number):
        statuses, end = [], time.monotonic() + seconds
        with closing(HTTPConnection("127.0.0.1", port)) as connection:
            while time.monotonic() < end:
                body = bodies[(number + len(statuses)) % len(bodies)]
                statuses.append(post(connection, "/predict", body))
        return statuses

    with ThreadPoolExecutor(CLIENTS) as pool:
        return [status for each in pool.map(client, range(CLIENTS)) for status in each]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    seconds = parser.parse_args().seconds
    with tempfile.TemporaryDirectory() as folder:
        path, rows = saved_model(Path(folder))
        one, ranged, many = (
            json.dumps({"rows": rows[:count], "interval": level}).encode()
            for count, level in ((1, None), (1, 0.9), (200, 0.9))
        )
        with (
            started("-c", EMPTY_SERVER) as (_, empty),
            started("-m", "nearwise", "serve", path, "--port=0") as (process, port),
        ):
            times = latencies(
                {
                    "Empty `async def` endpoint": (empty, "/awaited", one),
                    "Empty `def` endpoint": (empty, "/threaded", one),
                    "One row": (port, "/predict", one),
                    "One row with an interval": (port, "/predict", ranged),
                }
            )
            floors = list(times.values())[:2]
            print_table(
                ["Request", "ms", "× empty `async def`", "× empty `def`"],
                (
                    [name, f"{1000 * each:.2f}", *(f"{each / floor:.1f}" for floor in floors)]
                    for name, each in times.items()
                ),
            )
            bodies = [one] * 7 + [ranged] * 2 + [many]
            load(port, bodies, seconds / 10)
            before = process.memory_info().rss
            statuses = load(port, bodies, seconds)
            memory = [f"{size / 1e6:.0f}" for size in (before, process.memory_info().rss)]
            errors = sum(status != 200 for status in statuses)
            print_table(
                ["Clients", "Seconds", "Requests", "Errors", "MB before", "MB after"],
                [[CLIENTS, f"{seconds:g}", f"{len(statuses):,}", errors, *memory]],
                text=0,
            )


if __name__ == "__main__":
    main()
