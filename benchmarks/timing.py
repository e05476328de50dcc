"""How the benchmarks take a time."""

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
