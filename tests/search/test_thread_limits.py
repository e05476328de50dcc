"""The default number of threads keeps the limits that others set, on a machine of eight cores."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from nearwise import AutoKNNRegressor, threads
from nearwise.threads import serial_blas, thread_count


@pytest.fixture
def eight_cores(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr("joblib.externals.loky.backend.context._cpu_count_cgroup", lambda n: n)
    for name in ("OMP_NUM_THREADS", "LOKY_MAX_CPU_COUNT"):
        monkeypatch.delenv(name, raising=False)
    with threadpool_limits(8):
        yield


@pytest.mark.parametrize(("value", "count"), [("3", 3), ("2,1", 2), ("99", 8), ("0", 8), ("x", 8)])
def test_omp_num_threads_limits_the_default_but_not_a_given_count(
    eight_cores, monkeypatch, value, count
):
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert [thread_count(n_jobs) for n_jobs in (None, -1, -2, 5)] == [count, count, count - 1, 5]


def test_a_containers_quota_is_kept(eight_cores, monkeypatch):
    monkeypatch.setattr("joblib.externals.loky.backend.context._cpu_count_cgroup", lambda _: 3)
    assert thread_count(None) == 3


@pytest.mark.parametrize("api", [None, "openmp", "blas"])
def test_threadpoolctl_limits_threads_for_as_long_as_it_lasts(eight_cores, api):
    with threadpool_limits(3, api):
        assert thread_count(None) == 3
        with serial_blas():  # nearwise's own limit is no reason to learn on one thread
            assert thread_count(None) == 3
    assert thread_count(None) == 8


def test_the_limit_on_blas_may_be_lifted_by_another_thread(eight_cores):
    def blas_threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    first, second = serial_blas(), serial_blas()
    with ThreadPoolExecutor(1) as other:
        first.__enter__()
        other.submit(second.__enter__).result()
        first.__exit__(None, None, None)
        assert blas_threads() == {1}
        other.submit(second.__exit__, None, None, None).result()
        assert blas_threads() == {8}


def test_learning_starts_threads_only_when_it_may(eight_cores, monkeypatch):
    started, start = [], threads.start_new_thread
    monkeypatch.setattr(threads, "start_new_thread", lambda *job: started.append(start(*job)))
    X = np.random.default_rng(0).normal(size=(200, 3))
    with threadpool_limits(1):
        AutoKNNRegressor().fit(X, X[:, 0]).evaluate()
    assert not started
    AutoKNNRegressor().fit(X, X[:, 0])
    assert started


def test_a_joblib_worker_keeps_to_its_share():
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        assert joblib.Parallel(2)([joblib.delayed(thread_count)(None)]) == [1]


def test_the_command_line_holds_polars_to_the_limit(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n1,2\n3,5\n")
    script = (
        "from nearwise.cli import main; main(['inspect', 't.csv']);"
        "import polars; print(polars.thread_pool_size())"
    )
    environment = {k: v for k, v in os.environ.items() if k != "POLARS_MAX_THREADS"}
    environment |= {"OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, cwd=tmp_path, capture_output=True
    )
    assert done.stdout.split()[-1] == b"1"
