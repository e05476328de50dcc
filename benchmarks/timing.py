"""How the benchmarks take a time."""

import os
import subprocess
import sys
import time
from collections.abc import Callable


def best_times(
    *contestants: Callable[[], object],
    rounds: int = 3,
    clock: Callable[[], float] = time.perf_counter,
) -> list[float]:
    """Each one's fastest time. They take turns, so that noise falls on all alike."""
    best = [float("inf")] * len(contestants)
    for _ in range(rounds):
        for position, contestant in enumerate(contestants):
            start = clock()
            contestant()
            best[position] = min(best[position], clock() - start)
    return best


def run_python(*arguments: object) -> tuple[float, float]:
    """A new process's peak memory in MB, and its seconds."""
    start = time.perf_counter()
    child = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    return usage.ru_maxrss / 1024, time.perf_counter() - start
