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
from http.client import HTTPConnection, HTTPException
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
    """A server's process, its port, and the path of its link."""
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            links = (re.search(r"127\.0\.0\.1:(\d+)([\w/-]*)", line) for line in process.stderr)
            port, path = next(filter(None, links)).groups()
            yield psutil.Process(process.pid), int(port), path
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
                try:
                    statuses.append(post(connection, "/predict", body))
                except (OSError, HTTPException):  # an error too; the next request connects again
                    statuses.append(None)
                    connection.close()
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
            started("-c", EMPTY_SERVER) as (_, empty, _),
            started("-m", "nearwise", "serve", path, "--port=0") as (process, port, _),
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
            statuses, sizes = [], [process.memory_info().rss]
            for _ in range(2):  # a leak would go on growing, where a cache that fills would not
                statuses += load(port, bodies, seconds / 2)
                sizes.append(process.memory_info().rss)
            memory = [f"{size / 1e6:.0f}" for size in sizes]
            errors = sum(status != 200 for status in statuses)
            print_table(
                ["Clients", "Seconds", "Requests", "Errors", "MB before", "Halfway", "After"],
                [[CLIENTS, f"{seconds:g}", f"{len(statuses):,}", errors, *memory]],
                text=0,
            )


if __name__ == "__main__":
    main()
